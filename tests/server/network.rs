//! Where the server listens: Unix sockets, IPv6 and host names.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::lifecycle::assert_fails_in_one_line;
use crate::support::*;

fn cli(options: &str) -> String {
    output_of(redis_program("redis-cli", options))
}

/// Returns the places that it names when it is ready.
fn start(options: &str) -> (Process, String) {
    let mut process = Process::spawn(quorate(&format!("--shards 2 {options}")));
    let places = process.await_output("Ready to accept connections on ").expect("it starts");
    (process, places)
}

#[test]
fn a_unix_socket_serves_alone_with_its_permissions_and_goes_with_the_server() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("q.sock").display().to_string();
    let (mut process, places) = start(&format!("--port 0 --unixsocket {path} --unixsocketperm 760"));
    assert_eq!(places, path);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o760);
    let row = cli(&format!("-s {path} CLIENT INFO"));
    assert!(row.contains(&format!(" addr={path}:0 laddr={path}:0 ")) && row.contains(" flags=U "), "{row}");
    let load = format!("-s {path} -q -c 5 -P 8 -n 2000 -d 100000 -t set,get");
    assert!(output_of(redis_program("redis-benchmark", &load)).contains("GET: "));
    assert_eq!(cli(&format!("-s {path} STRLEN key:__rand_int__")), "100000");
    process.signal(Signal::TERM);
    assert!(process.await_exit().success() && !fs::exists(&path).unwrap());
}

#[test]
fn only_the_socket_of_a_dead_server_is_replaced() {
    let dir = TempDir::new().unwrap();
    let [path, file] = ["q.sock", "notes"].map(|name| dir.path().join(name).display().to_string());
    let on = |path: &str| format!("--port 0 --unixsocket {path}");
    let first = start(&on(&path));
    fs::write(&file, "kept").unwrap();
    for taken in [&path, &file] {
        assert_fails_in_one_line(quorate(&on(taken)), "cannot listen", "choose another path");
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "kept");
    assert_eq!(cli(&format!("-s {path} PING")), "PONG");
    drop(first);
    assert!(fs::exists(&path).unwrap());
    let _second = start(&on(&path));
    assert_eq!(cli(&format!("-s {path} PING")), "PONG");
}

#[test]
fn clients_and_replicas_come_over_ipv6() {
    let (_primary, places) = start("--port 0 --bind ::1");
    let port = places.strip_prefix("[::1]:").unwrap();
    let replica = Server::start_with(1, &format!("--replicaof ::1 {port}"));
    assert_eq!(cli(&format!("-h ::1 -p {port} SET over 6")), "OK");
    replica.client().check_eventually("GET over", "6");
    assert!(
        cli(&format!("-h ::1 -p {port} INFO replication")).contains(&format!("ip=::1,port={}", replica.port))
    );
    assert!(cli(&format!("-h ::1 -p {port} CLIENT INFO")).contains(&format!(" laddr=[::1]:{port} ")));
}

#[test]
fn a_host_name_serves_for_bind_and_replicaof() {
    let primary = Server::start_with(2, "--bind localhost 127.0.0.1");
    primary.check("CONFIG GET bind", "[bind, localhost 127.0.0.1]");
    let replica = Server::start_with(1, &format!("--replicaof localhost {}", primary.port));
    primary.await_replica(&replica);
}

#[test]
fn tcp_backlog_and_keepalive_reach_the_sockets() {
    let server = Server::start_with(1, "--tcp-backlog 77 --tcp-keepalive 0");
    let sockets = |state: &str| {
        let mut command = Command::new("ss");
        command.args(["-Hnto4", "state", state, "sport", "=", &server.port.to_string()]);
        output_of(command)
    };
    assert_eq!(sockets("listening").split_whitespace().nth(1), Some("77"));
    let mut unprobed = server.client();
    unprobed.check("CONFIG SET tcp-keepalive 700", "OK");
    let mut probed = server.client();
    probed.check("PING", "PONG");
    eventually("one of the two has the timer", || {
        let listed = sockets("established");
        listed.matches("keepalive").count() == 1 && listed.contains("(keepalive,11min")
    });
}
