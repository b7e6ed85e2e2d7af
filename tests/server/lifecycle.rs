//! Starting, failing to start, and stopping.

use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

#[track_caller]
pub fn assert_fails_in_one_line(command: Command, cause: &str, cure: &str) {
    let mut process = Process::spawn(command);
    assert_eq!(process.await_exit().code(), Some(1));
    let output = process.output();
    assert!(output.lines().count() == 1 && output.contains(cause) && output.contains(cure), "{output}");
}

#[test]
fn a_port_in_use_is_not_shared() {
    let first = Server::start(1);
    let cause = format!("cannot listen on 127.0.0.1:{}", first.port);
    assert_fails_in_one_line(
        quorate(&format!("--port {}", first.port)),
        &cause,
        "choose another with --port",
    );
}

#[test]
fn a_bad_option_is_named_with_its_cure() {
    for (options, cause, cure) in [
        ("--shard 2", "--shard", "did you mean --shards"),
        ("--zzz", "--zzz", "--help"),
        ("--shards", "--shards", "--help"),
        ("--shards 0", "--shards", "between 1 and 128"),
        ("--port 65536", "--port", "between 0 and 65535"),
        ("--replicaof localhost", "--replicaof", "port"),
        ("--dir missing", "--dir", "create it"),
        ("--appendfsync sometimes", "--appendfsync", "everysec, always, no"),
        ("--demo --bind 127.0.0.1", "--demo", "leave out --bind"),
    ] {
        assert_fails_in_one_line(quorate(&format!("--port 0 {options}")), cause, cure);
    }
}

#[test]
fn where_io_uring_is_blocked_the_server_runs_on_epoll_and_says_so_once() {
    let mut command = quorate("--port 0 --shards 4");
    seccomp::block_io_uring(&mut command);
    let primary = Server::run(command);
    let _replica = primary.replica(2);
    assert_eq!(
        Reply::Array(primary.client().pipeline(["SET key 1", "WAITAOF 1 1 0"])).to_string(),
        "[OK, [1, 1]]"
    );
    assert_eq!(
        (primary.info("multiplexing_api"), primary.process.output().matches("epoll").count()),
        ("epoll".into(), 1)
    );
    assert_eq!(Server::start_with(1, "--io-backend epoll").info("multiplexing_api"), "epoll");
}

#[test]
fn blocked_io_uring_that_was_asked_for_is_named_with_its_cure() {
    let mut command = quorate("--port 0 --io-backend io_uring");
    seccomp::block_io_uring(&mut command);
    assert_fails_in_one_line(command, "io_uring is not available", "seccomp profile");
}

/// More threads than cores start at once, so that some are held up at every step of the way.
#[test]
fn every_shard_comes_up_on_a_crowded_machine() {
    let start_some = || (0..10).for_each(|_| Server::start(4).replica(2).check("DBSIZE", "0"));
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(start_some))));
}

#[test]
fn help_lists_every_setting() {
    let mut process = Process::spawn(quorate("--help"));
    assert!(process.await_exit().success());
    let help = process.output();
    quorate::config::SETTINGS.iter().for_each(|setting| {
        assert!(help.split_whitespace().any(|word| word == format!("--{}", setting.name)))
    });
}

#[test]
fn shutdown_sends_the_earlier_replies_and_ends_the_process() {
    for shards in SHARD_COUNTS {
        let mut server = Server::start(shards);
        let mut c = server.client();
        c.check("SHUTDOWN SAVE NOSAVE", "-ERR syntax error");
        c.send_all(["SET a 1", "SHUTDOWN NOSAVE"]);
        c.expect("OK");
        c.expect_closed();
        assert!(server.process.await_exit().success());
    }
}

#[test]
fn a_signal_ends_a_server_that_has_waiters_and_replicas() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start(4);
        let ((_replica, proxy), mut c) = (server.proxied_replica(1), server.client());
        proxy.refuse_new_links();
        c.send("WAIT 2 0");
        server.await_info("blocked_clients", "1");
        server.process.signal(signal);
        assert!(server.process.await_exit().success());
        c.expect_closed();
    }
}

#[test]
fn the_demo_plays_its_exchange_serves_on_and_leaves_nothing_behind() {
    let mut demo = Process::spawn(quorate("--demo"));
    demo.await_output("Press Ctrl-C").expect("it runs");
    let [primary, replica] = ["primary:  redis-cli -p ", "replica:   redis-cli -p "]
        .map(|label| demo.await_output(label).unwrap().split(' ').next().unwrap().parse::<u16>().unwrap());
    let (prompt, output) = (format!("127.0.0.1:{primary}>"), demo.output());
    let exchange = format!(
        "{prompt} SET foo bar\nOK\n{prompt} WAIT 1 0\n(integer) 1\n{prompt} WAIT 2 1000\n(integer) 1\n("
    );
    assert!(output.contains(&exchange), "{output}");
    let mut clients = [primary, replica].map(Client::connect);
    clients.iter_mut().for_each(|c| c.check("GET foo", "bar"));
    demo.signal(Signal::TERM);
    assert!(demo.await_exit().success());
    clients.iter_mut().for_each(Client::expect_closed);
    assert_eq!(demo.dir.path().read_dir().unwrap().count(), 0);
    assert_eq!(demo.output(), output);
}
