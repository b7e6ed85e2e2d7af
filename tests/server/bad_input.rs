//! Clients that break the protocol or misbehave harm only themselves.

use std::net::Shutdown;

use crate::support::*;

#[test]
fn a_protocol_error_gets_the_message_of_redis_and_closes_that_connection_alone() {
    let (redis, server, long) = (Server::redis(), Server::start(2), "1".repeat(64 * 1024));
    let mut bystander = server.client();
    let short = ["*x\r\n", "*2147483648\r\n", "*1\r\n+a\r\n", "*1\r\n\r\n", "*1\r\n$-1\r\n", "*1\r\n$x\r\n"];
    let more = ["*1\r\n$536870913\r\n", "GET \"a\r\n", "GET 'a'b\r\n", "*01\r\n", "*1\r\n$+1\r\n"];
    let endless = [format!("a{long}"), format!("*{long}"), format!("*1\r\n${long}")];
    for input in short.into_iter().chain(more).map(String::from).chain(endless) {
        let [theirs, ours] = [&redis, &server].map(|server| {
            let mut c = server.client();
            c.send_bytes(format!("SET a 1\r\n{input}"));
            c.expect("OK");
            let error = c.read();
            c.expect_closed();
            error
        });
        assert_eq!(ours, theirs);
        bystander.check("GET a", "1");
    }
}

#[test]
fn a_bulk_without_its_line_end_is_an_error_and_does_not_run() {
    let server = Server::start(1);
    let mut c = server.client();
    c.send_bytes("*3\r\n$3\r\nSET\r\n$1\r\na\r\n$1\r\nabc\r\n");
    c.expect("-ERR Protocol error: invalid CRLF in request");
    c.expect_closed();
    server.check("EXISTS a", "0");
}

#[test]
fn empty_and_inline_requests_work_byte_by_byte() {
    let server = Server::start(2);
    let mut c = server.client();
    b"\r\n*0\r\n*-1\r\nSET 'a b' \"\\x41\\n\"\n*2\r\n$3\r\nGET\r\n$3\r\na b\r\n"
        .iter()
        .for_each(|&byte| c.send_bytes([byte]));
    c.expect("OK");
    c.expect("A\n");
}

#[test]
fn a_claimed_length_allocates_nothing() {
    let server = Server::start(2);
    let before = server.number("used_memory");
    let mut clients = [(); 8].map(|()| server.client());
    for c in &mut clients {
        c.send_bytes("*2000000000\r\n$500000000\r\nabc");
        c.expect_silence();
    }
    assert!(server.number("used_memory") - before < 100_000_000);
}

#[test]
fn a_client_that_does_not_read_holds_up_only_itself() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        fill(&server, "key", 1, 10_000);
        let mut c = server.client();
        c.send_all(std::iter::repeat_n("GET key:0", 20_000));
        c.send("SET done 1");
        server.check("WAIT 1 200", "0");
        server.check("EXISTS done", "0");
        assert!(server.number("used_memory") < 100_000_000, "200 MB of replies are not made ahead");
        (0..20_000).for_each(|_| assert_eq!(c.read().bytes().len(), 10_000));
        c.expect("OK");
    }
}

#[test]
fn a_client_that_half_closes_still_gets_its_replies() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let mut c = server.client();
        c.send_all((0..20_000).map(|n| format!("INCR key{}", n % 10)));
        c.send_bytes("*3\r\n$3\r\nSET\r\n$4\r\nhalf\r\n");
        c.socket().shutdown(Shutdown::Write).unwrap();
        (0..20_000).for_each(|n| assert_eq!(c.read().integer(), n / 10 + 1));
        c.expect_closed();
        server.check("EXISTS half", "0");
    }
}

#[test]
fn a_huge_pipeline_may_be_written_before_any_reply_is_read() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let value = |n: usize| format!("{n:0200}");
        let replies =
            server.client().pipeline((0..150_000).map(|n| format!("GETSET key{} {}", n % 7, value(n))));
        assert!(replies[7..].iter().enumerate().all(|(n, reply)| reply.bytes() == value(n).as_bytes()));
    }
}

#[test]
fn clients_that_vanish_in_mid_pipeline_leave_nothing_behind() {
    let server = Server::start(4);
    for _ in 0..100 {
        server.client().send_all(["MSET a 1 b 2 c 3", "RENAME a d", "INFO", "KEYS *", "WAIT 1 0"].repeat(20));
    }
    server.await_info("connected_clients", "1");
    server.await_info("blocked_clients", "0");
}
