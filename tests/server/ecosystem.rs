//! Redis's own tools and a client library work unchanged.

use std::io::Write;

use crate::support::*;

#[track_caller]
fn run(program: &str, server: &Server, options: &str) -> String {
    let mut process = Process::spawn(redis_program(program, &format!("-p {} {options}", server.port)));
    assert!(process.await_exit().success());
    process.output()
}

#[test]
fn redis_cli_works() {
    let server = Server::start(4);
    assert_eq!(run("redis-cli", &server, "SET a 1"), "OK\n");
    assert_eq!(run("redis-cli", &server, "-3 --no-raw MGET a b"), "1) \"1\"\n2) (nil)\n");
    assert_eq!(run("redis-cli", &server, "--scan"), "a\n");
    assert!(run("redis-cli", &server, "--bigkeys").contains("1 strings with 1 bytes"));
}

#[test]
fn redis_cli_pipes_in_bulk() {
    let (server, mut input) = (Server::start(4), tempfile::NamedTempFile::new().unwrap());
    input.write_all("INCR a\r\n".repeat(1000).as_bytes()).unwrap();
    let mut command = redis_program("redis-cli", &format!("-p {} --pipe", server.port));
    let output = command.stdin(input.reopen().unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("errors: 0, replies: 1000"), "{output:?}");
    server.check("GET a", "1000");
}

#[test]
fn redis_benchmark_runs_its_string_tests() {
    let server = Server::start(4);
    let output = run("redis-benchmark", &server, "-t ping,set,get,incr,mset -n 2000 -c 10 -P 4 --csv");
    assert_eq!(output.lines().count(), 7, "a header, six results and no warning: {output}");
    assert!(server.client().call("GET counter:__rand_int__").integer() >= 2000);
}

#[test]
fn the_redis_crate_connects_with_either_protocol() {
    let primary = Server::start(2);
    let _replica = primary.replica(1);
    for protocol in ["resp2", "resp3"] {
        let url = format!("redis://127.0.0.1:{}/3?protocol={protocol}", primary.port);
        let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
        let mut pipeline = redis::pipe();
        pipeline.set("a", protocol).ignore().cmd("WAIT").arg(1).arg(0).get("a");
        assert_eq!(pipeline.query::<(i64, String)>(&mut connection).unwrap(), (1, protocol.into()));
    }
}
