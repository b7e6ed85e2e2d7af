//! `WAITAOF`. Under `appendfsync no` nothing is synced unasked, so every confirmation here was asked for.

use crate::support::*;

const UNASKED: &str = "--appendfsync no";

fn replica_of(port: u16, options: &str) -> Server {
    Server::start_with(3, &format!("--replicaof 127.0.0.1 {port} {options}"))
}

#[test]
fn a_waiter_asks_for_the_sync_here_and_on_replicas() {
    for shards in SHARD_COUNTS {
        let primary = Server::start_with(shards, UNASKED);
        let replica = replica_of(primary.port, UNASKED);
        let mut c = primary.client();
        c.send_all(["MSET a 1 b 2 c 3 d 4", "WAITAOF 1 1 0"]);
        c.expect("OK");
        c.expect("[1, 1]");
        for round in 0..20 {
            c.check(format!("SET key:{round} 1"), "OK");
            c.check("WAIT 1 0", "1");
            if round > 10 {
                c.check("WAITAOF 0 0 0", "[0, 0]");
                c.check("WAITAOF 0 1 0", "[0, 1]");
            }
            c.check("WAITAOF 1 1 0", "[1, 1]");
            assert_eq!(replica.info("aof_synced_offset"), primary.info("master_repl_offset"));
        }
    }
}

#[test]
fn a_replica_with_no_log_counts_only_once_it_has_one() {
    let primary = Server::start_with(2, UNASKED);
    let replica = replica_of(primary.port, "--appendonly no");
    let mut c = primary.client();
    c.check("SET a 1", "OK");
    c.check("WAIT 1 0", "1");
    c.check("WAITAOF 1 0 0", "[1, 0]");
    c.check("WAITAOF 1 1 30", "[1, 0]");
    c.send("WAITAOF 1 1 0");
    c.expect_silence();
    primary.await_info("blocked_clients", "1");
    replica.check("CONFIG SET appendonly yes", "OK");
    c.expect("[1, 1]");
    replica.check("CONFIG SET appendonly no", "OK");
    c.check_eventually("WAITAOF 0 0 0", "[1, 0]");
}

#[test]
fn it_is_not_stuck_after_a_write_that_changes_nothing_or_during_a_rewrite() {
    let server = Server::start_with(4, UNASKED);
    fill(&server, "key", 20_000, 100);
    let mut c = server.client();
    c.check("WAITAOF 1 0 0", "[1, 0]");
    for request in
        ["SET key:1 other NX", "DEL missing", "PUBLISH channel message", "BGREWRITEAOF", "SET a 1", "SET b 2"]
    {
        assert_eq!(c.pipeline([request, "WAITAOF 1 0 0"])[1].to_string(), "[1, 0]", "{request}");
    }
}

#[test]
fn many_waiters_on_all_shards_are_released() {
    let server = Server::start_with(4, UNASKED);
    let mut clients: Vec<_> = (0..40).map(|_| server.client()).collect();
    for round in 0..5 {
        for (index, c) in clients.iter_mut().enumerate() {
            c.send_all([format!("SET key:{index} {round}"), "WAITAOF 1 0 0".into()]);
        }
        clients.iter_mut().for_each(|c| ["OK", "[1, 0]"].into_iter().for_each(|reply| c.expect(reply)));
    }
}

#[test]
fn it_never_blocks_in_a_transaction_or_a_script() {
    let server = Server::start_with(2, UNASKED);
    let mut c = server.client();
    c.pipeline(["SET a 0", "WAITAOF 1 0 0", "SET a 1"]);
    assert_eq!(c.pipeline(["MULTI", "WAITAOF 1 1 0", "EXEC"])[2].to_string(), "[[0, 0]]");
    c.check(["EVAL", "return redis.call('WAITAOF', 1, 0, 0)", "0"], "[0, 0]");
}

#[test]
fn everysec_syncs_by_itself_and_always_before_it_replies() {
    let server = Server::start(4);
    let mut c = server.client();
    c.check("MSET a 1 b 2 c 3", "OK");
    c.check_eventually("WAITAOF 0 0 0", "[1, 0]");
    c.check("CONFIG SET appendfsync always", "OK");
    for _ in 0..20 {
        c.check("MSET a 1 b 2 c 3", "OK");
        c.check("WAITAOF 0 0 0", "[1, 0]");
    }
}

#[test]
fn its_errors_are_redis_s() {
    let (redis, server) = (Server::redis(), Server::start_with(1, "--appendonly no"));
    for request in [
        "WAITAOF 1 0 0",
        "WAITAOF 2 0 0",
        "WAITAOF x 0 0",
        "WAITAOF 0 -1 0",
        "WAITAOF 0 0 -1",
        "WAITAOF 0 0 0",
    ] {
        server.check(request, &redis.client().call(request).to_string());
    }
    server
        .replica(1)
        .client()
        .check_prefix("WAITAOF 0 0 0", "-ERR WAITAOF cannot be used with replica instances.");
}
