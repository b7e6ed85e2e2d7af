//! Iteration and expiry.

use std::collections::HashSet;

use crate::support::*;

#[test]
fn scan_gives_every_lasting_key_while_the_table_grows_and_shrinks() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        fill(&server, "lasting", 2000, 1);
        let (mut c, mut cursor, mut seen) = (server.client(), 0, HashSet::new());
        for step in 0.. {
            let reply = c.call(format!("SCAN {cursor} COUNT 20"));
            seen.extend(reply.items()[1].items().iter().map(Reply::to_string));
            cursor = reply.items()[0].integer();
            assert!(cursor < 1 << 53 && step < 10_000);
            if cursor == 0 {
                assert!(step > 60, "COUNT bounds each step");
                break;
            }
            match step {
                0..30 => fill(&server, &format!("passing{step}"), 1000, 1),
                30..60 => drop(c.pipeline((0..1000).map(|n| format!("DEL passing{}:{n}", step - 30)))),
                _ => {}
            }
        }
        assert_eq!(seen.iter().filter(|key| key.starts_with("lasting:")).count(), 2000);
    }
}

#[test]
fn expired_keys_are_deleted_without_being_touched() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let (replica, mut c) = (server.replica(2), server.client());
        for db in [0, 9] {
            c.check(format!("SELECT {db}"), "OK");
            c.pipeline((0..5000).map(|n| format!("SET short{n} 1 PX {}", 50 + n % 100)));
            c.pipeline(["SET long 1 EX 100000", "SET lasting 1"]);
        }
        server.await_info("expired_keys", "10000");
        c.check("DBSIZE", "2");
        assert!(server.info("db0").starts_with("keys=2,expires=1,avg_ttl="));
        assert_same_data(&server, &replica);
        replica.check("DBSIZE", "2");
    }
}

#[test]
fn a_key_past_its_deadline_is_gone_for_every_command() {
    let cases = [
        ("GET a", "(nil)"),
        ("EXISTS a b", "0"),
        ("TTL a", "-2"),
        ("KEYS *", "[]"),
        ("SCAN 0", "[0, []]"),
        ("RANDOMKEY", "(nil)"),
        ("RENAME a b", "-ERR no such key"),
        ("PERSIST a", "0"),
        ("DEL a", "0"),
        ("APPEND a x", "1"),
        ("INCR a", "1"),
        ("SET a 1 KEEPTTL GET", "(nil)"),
        ("SETRANGE a 0 x", "1"),
    ];
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let (replica, mut c) = (server.replica(2), server.client());
        for (request, reply) in cases {
            c.check("SET a 100 PX 1", "OK");
            std::thread::sleep(std::time::Duration::from_millis(3));
            c.check(request, reply);
            assert_same_data(&server, &replica);
        }
    }
}
