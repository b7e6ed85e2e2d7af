//! `FAILOVER` and `CLIENT PAUSE`.

use std::thread::scope;

use crate::support::*;

/// Counts up until the server refuses, and gives the last count that it was told.
pub fn count_until_refused(mut c: Client, key: &str) -> i64 {
    let mut told = 0;
    while let Some([Reply::Integer(count)]) = c.try_pipeline([["INCR", key]]).as_deref() {
        told = *count;
    }
    told
}

/// Three switches under writes, of which none that was answered may be lost. `second` ends as the primary.
pub fn fail_over_back_and_forth(first: &Server, second: &Server) {
    let keys = ["a", "b", "c", "d"];
    for (old, new) in [(first, second), (second, first), (first, second)] {
        old.check("MSET a 0 b 0 c 0 d 0", "OK");
        let told = scope(|scope| {
            let writers = keys.map(|key| scope.spawn(move || count_until_refused(old.client(), key)));
            eventually("all are writing", || {
                !old.client().call("MGET a b c d").items().iter().any(|count| count.bytes() == b"0")
            });
            old.check(&format!("FAILOVER TO 127.0.0.1 {}", new.port), "OK");
            writers.map(|writer| writer.join().unwrap().to_string())
        });
        old.await_info("master_failover_state", "no-failover");
        assert_eq!((old.info("role"), new.info("role")), ("slave".into(), "master".into()));
        new.check("MGET a b c d", &format!("[{}]", told.join(", ")));
        assert_same_data(new, old);
    }
}

#[test]
fn a_planned_switch_under_load_loses_no_write_and_needs_no_full_sync() {
    let first = Server::start(3);
    let second = first.replica(2);
    let third = first.replica(1);
    fail_over_back_and_forth(&first, &second);
    assert_same_data(&second, &third);
    assert_eq!((first.syncs().0, second.syncs().0), (2, 0));
}

#[test]
fn with_no_target_it_takes_a_replica_that_has_everything() {
    let primary = Server::start(1);
    let ((_behind, proxy), current) = (primary.proxied_replica(1), primary.replica(2));
    proxy.stall(0);
    primary.client().pipeline(["SET a 1", "FAILOVER"]);
    current.await_info("role", "master");
    current.check("GET a", "1");
}

#[test]
fn it_can_time_out_be_aborted_or_be_forced() {
    let primary = Server::start(1);
    let (replica, proxy) = primary.proxied_replica(2);
    let (mut c, mut writer) = (primary.client(), primary.client());
    proxy.stall(0);
    c.pipeline(["SET a 1", "FAILOVER TIMEOUT 50"]);
    writer.check("INCR a", "2");
    c.check("FAILOVER", "OK");
    assert_eq!(primary.info("master_failover_state"), "waiting-for-sync");
    c.check("FAILOVER", "-ERR FAILOVER already in progress.");
    c.check("REPLICAOF NO ONE", "-ERR REPLICAOF not allowed while failing over.");
    writer.send("INCR a");
    writer.expect_silence();
    c.check("GET a", "2");
    c.check("FAILOVER ABORT", "OK");
    writer.expect("3");

    // The replica is behind, and fetches the rest before it takes over.
    c.check(format!("FAILOVER TO 127.0.0.1 {} FORCE TIMEOUT 10", replica.port), "OK");
    replica.await_info("role", "master");
    replica.check("GET a", "3");
    assert_same_data(&replica, &primary);
}

#[test]
fn a_switch_to_a_replica_that_has_died_can_be_aborted() {
    let primary = Server::start(2);
    let mut replica = primary.replica(1);
    replica.process.pause();
    primary
        .client()
        .pipeline(["SET a 1", &format!("FAILOVER TO 127.0.0.1 {} FORCE TIMEOUT 1", replica.port)]);
    primary.await_info("master_failover_state", "failover-in-progress");
    replica.process.kill();
    primary.check("FAILOVER ABORT", "OK");
    primary.check("INCR a", "2");
}

#[test]
fn the_errors_are_redis_s() {
    let (redis, server) = (Server::redis(), Server::start(1));
    for request in [
        "FAILOVER",
        "FAILOVER ABORT",
        "FAILOVER TIMEOUT 0",
        "FAILOVER TIMEOUT x",
        "FAILOVER TO a",
        "FAILOVER TO a b",
        "FAILOVER FORCE FORCE",
        "CLIENT PAUSE -1",
        "CLIENT PAUSE x",
        "CLIENT PAUSE 1 READ",
        "CLIENT PAUSE 0",
        "CLIENT UNPAUSE",
    ] {
        server.check(request, &redis.client().call(request).to_string());
    }
    let replica = server.replica(1);
    server.check("FAILOVER TO 127.0.0.1 1", "-ERR FAILOVER target HOST and PORT is not a replica.");
    server.check(
        "FAILOVER FORCE",
        "-ERR FAILOVER with force option requires both a timeout and target HOST and IP.",
    );
    replica.check("FAILOVER", "-ERR FAILOVER is not valid when server is a replica.");
}

#[test]
fn a_write_pause_holds_whatever_could_change_the_data_or_the_offset() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let mut c = server.client();
        c.pipeline(["SET a 1", "SET fleeting 1 PX 20", "CLIENT PAUSE 100000 WRITE"]);
        let (offset, keys) = (server.info("master_repl_offset"), c.call("DBSIZE").to_string());
        let held: [&[&str]; 4] = [
            &["GET a", "SET b 1"],
            &["PUBLISH channel message"],
            &["EVAL return(1) 0"],
            &["MULTI", "SET c 1", "EXEC"],
        ];
        let mut clients = held.map(|requests| {
            let mut c = server.client();
            c.send_all(requests.iter().copied());
            requests[1..].iter().for_each(|_| drop(c.read()));
            c.expect_silence();
            c
        });
        server.await_info("blocked_clients", "4");
        c.check("MGET a fleeting", "[1, (nil)]");
        c.check("DBSIZE", &keys);
        assert_eq!(server.info("master_repl_offset"), offset);
        c.check("CLIENT UNPAUSE", "OK");
        clients.iter_mut().zip(["OK", "0", "1", "[OK]"]).for_each(|(c, reply)| c.expect(reply));
    }
}

#[test]
fn no_write_slips_in_after_the_reply_to_a_pause() {
    let server = Server::start(4);
    let mut c = server.client();
    let offset = |c: &mut Client| c.call("ROLE").items()[1].integer();
    while_writing(&server, || {
        while_writing(&server, || {
            for _ in 0..100 {
                let paused_at = c.pipeline(["MULTI", "CLIENT PAUSE 100000 WRITE", "ROLE", "EXEC"])[3].items()
                    [1]
                .items()[1]
                    .integer();
                assert_eq!([offset(&mut c), offset(&mut c)], [paused_at; 2]);
                c.check("CLIENT UNPAUSE", "OK");
            }
        })
    });
}

#[test]
fn a_full_pause_holds_reads_too_and_ends_by_itself() {
    let server = Server::start(2);
    let mut c = server.client();
    server.check("CLIENT PAUSE 100000", "OK");
    c.send("PING");
    c.expect_silence();
    server.check("CLIENT UNPAUSE", "OK");
    c.expect("PONG");
    let began = std::time::Instant::now();
    assert_eq!(c.pipeline(["CLIENT PAUSE 150 ALL", "GET a"])[1].to_string(), "(nil)");
    assert!(began.elapsed().as_millis() >= 150);
}
