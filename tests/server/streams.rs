//! Streams on real servers: replication, blocking, events, and trimming as Redis does it.

use std::thread;

use crate::support::*;

/// Everything about a stream, times included.
fn exact_state(server: &Server, key: &str) -> Reply {
    stream_info::without_layout(server.client().call(format!("XINFO STREAM {key} FULL COUNT 0")))
}

fn run_all(client: &mut Client, requests: impl IntoIterator<Item: Into<Request>>) {
    let replies = client.pipeline(requests);
    assert_eq!(replies.iter().find(|reply| matches!(reply, Reply::Error(_))), None);
}

fn work(client: &mut Client, rng: &mut fastrand::Rng) {
    let requests = (0..200).map(|_| {
        let (group, consumer, id) = (rng.u8(..2), rng.u8(..200), format!("1-{}", rng.u32(..20_000)));
        match rng.u8(..12) {
            0 => format!("XDEL log {id}"),
            1 => format!("XADD log MAXLEN ~ 19000 * trimmed {id}"),
            2 => format!("XACK log g{group} {id}"),
            3 => format!("XAUTOCLAIM log g{group} c{consumer} 1 {id} COUNT 3"),
            4 => format!("XCLAIM log g{group} c{consumer} 0 {id} FORCE IDLE 5000"),
            5 => format!("XREADGROUP GROUP g{group} c{consumer} COUNT 2 STREAMS log 0"),
            6 => format!("XGROUP DELCONSUMER log g{group} c{consumer}"),
            7..10 => format!("XREADGROUP GROUP g{group} c{consumer} COUNT 9 STREAMS log >"),
            _ => format!("XADD log * a {id} b {consumer}"),
        }
    });
    run_all(client, requests);
}

#[test]
fn a_replica_with_other_thresholds_has_the_same_entries_groups_and_times() {
    let (primary, replica) = (Server::start(3), Server::start_with(2, "--stream-node-max-entries 7"));
    let (mut client, mut rng) = (primary.client(), fastrand::Rng::with_seed(1));
    run_all(&mut client, (0..20_000).map(|number| format!("XADD log 1-* number {number}")));
    run_all(
        &mut client,
        ["XGROUP CREATE log g0 0", "XGROUP CREATE log g1 1-9000", "XADD empty MAXLEN 0 7 a b"],
    );
    (0..10).for_each(|_| work(&mut client, &mut rng));
    thread::scope(|scope| {
        replica.follow(primary.port);
        let syncing = scope.spawn(|| replica.await_info("master_link_status", "up"));
        while !syncing.is_finished() {
            work(&mut client, &mut rng);
        }
    });
    (0..10).for_each(|_| work(&mut client, &mut rng));
    assert_same_data(&primary, &replica);
    assert!(exact_state(&primary, "log") == exact_state(&replica, "log"));
    assert_eq!(primary.syncs(), (1, 0));
}

#[test]
fn approximate_trims_remove_what_redis_removes() {
    let (redis, server, mut rng) = (Server::redis(), Server::start(1), fastrand::Rng::with_seed(2));
    for (entries, bytes) in [(100, 4096), (10, 0), (0, 500), (0, 0)] {
        let mut requests = vec![
            format!("CONFIG SET stream-node-max-entries {entries} stream-node-max-bytes {bytes}"),
            "DEL log".into(),
        ];
        requests.extend((1..3000).map(|ms| match rng.u8(..40) {
            0 => format!("XTRIM log MAXLEN ~ {}", rng.u32(..300)),
            1 => format!("XTRIM log MINID ~ {} LIMIT 150", ms - rng.u32(..ms.min(300))),
            2 => format!("XDEL log {}", ms - 1),
            3..20 => format!("XADD log {ms} text {}", "x".repeat(rng.usize(1..200))),
            _ => format!("XADD log {ms}-{} number {}", rng.u8(..), rng.i64(..) >> rng.u8(..64)),
        }));
        let [theirs, ours] = [&redis, &server].map(|server| server.client().pipeline(requests.clone()));
        for ((request, theirs), ours) in requests.iter().zip(theirs).zip(ours) {
            assert_eq!(theirs, ours, "{request}, with nodes of {entries} entries and {bytes} bytes");
        }
    }
}

#[test]
fn blocked_readers_are_served_in_turn_across_shards() {
    for shards in SHARD_COUNTS {
        let primary = Server::start(shards);
        let replica = primary.replica(2);
        let (a, b) = (key_on("a", 0, shards), key_on("b", shards - 1, shards));
        let mut writer = primary.client();
        run_all(&mut writer, [&a, &b].map(|key| format!("XGROUP CREATE {key} g $ MKSTREAM")));
        writer.check(format!("XADD {b} 1 old 0"), "1-0");
        writer.check(format!("XGROUP SETID {b} g $"), "OK");
        primary.await_replica(&replica);
        let block = |server: &Server, request: String, count: &str| {
            let mut client = server.client();
            client.send(format!(
                "{request} BLOCK 0 STREAMS {a} {b} {0} {0}",
                if request == "XREAD" { '$' } else { '>' }
            ));
            server.await_info("blocked_clients", count);
            client
        };
        let mut first = block(&primary, "XREADGROUP GROUP g first".into(), "1");
        let mut second = block(&primary, "XREADGROUP GROUP g second".into(), "2");
        let mut plain = block(&primary, "XREAD".into(), "3");
        let mut on_replica = block(&replica, "XREAD".into(), "1");
        assert_eq!(primary.number("total_blocking_keys_on_nokey"), 2);

        writer.check(format!("XADD {b} 2 new 1"), "2-0");
        for client in [&mut first, &mut plain, &mut on_replica] {
            client.expect(&format!("[[{b}, [[2-0, [new, 1]]]]]"));
        }
        first.check("WAIT 1 0", "1");
        replica.check(&format!("XPENDING {b} g"), "[1, 2-0, 2-0, [[first, 1]]]");
        second.expect_silence();
        writer.check(format!("XGROUP DESTROY {a} g"), "1");
        second.expect(&format!(
            "-NOGROUP No such key '{a}' or consumer group 'g' in XREADGROUP with GROUP option"
        ));
        second.check(format!("XREADGROUP GROUP g second BLOCK 1 STREAMS {b} >"), "(nil)");
        assert_eq!(primary.number("total_blocking_keys"), 0);
        primary.await_replica(&replica);
        assert_eq!(exact_state(&primary, &b), exact_state(&replica, &b));
    }
}

#[test]
fn events_and_watches_follow_redis() {
    const SCRIPT: &str = "XGROUP CREATE s g 0 MKSTREAM; XADD s 1 a b; XADD s 2 a b; XADD s MAXLEN 2 3 a b
        XREADGROUP GROUP g c STREAMS s >; XREADGROUP GROUP g d STREAMS s >; XCLAIM s g e 0 2; XCLAIM s g f 0 9
        XAUTOCLAIM s g h 0 0; XACK s g 2; XGROUP CREATECONSUMER s g i; XGROUP CREATECONSUMER s g i
        XGROUP DELCONSUMER s g i; XGROUP DELCONSUMER s g i; XGROUP SETID s g 0; XGROUP CREATE s other $; XSETID s 9
        XDEL s 2; XDEL s 2; XTRIM s MAXLEN 5; XTRIM s MAXLEN 0; XGROUP DESTROY s g; XGROUP DESTROY s g";
    let [theirs, ours] = [Server::redis(), Server::start(2)].map(|server| {
        let (mut client, mut watcher, mut listener) = (server.client(), server.client(), server.client());
        client.check("CONFIG SET notify-keyspace-events KAn", "OK");
        listener.call("SUBSCRIBE __keyspace@0__:s");
        let observe = |request: &str| {
            watcher.check("WATCH s", "OK");
            run_all(&mut client, [request, "PUBLISH __keyspace@0__:s done"]);
            let events = std::iter::repeat_with(|| listener.read().items()[2].to_string());
            let events: Vec<_> = events.take_while(|event| event != "done").collect();
            format!("{request}: {events:?}, EXEC {}", watcher.pipeline(["MULTI", "EXEC"])[1])
        };
        SCRIPT.split([';', '\n']).map(observe).collect::<Vec<_>>()
    });
    theirs.iter().zip(&ours).for_each(|(theirs, ours)| assert_eq!(theirs, ours));
}

#[test]
fn extreme_numbers_get_the_replies_of_redis() {
    const SCRIPT: &str = "XADD s 1 a b; XADD s 1-TOP a b; XADD s 1-* a b; XGROUP CREATE s g 1 ENTRIESREAD MOST
        XSETID s 5 ENTRIESADDED MOST; XADD s TOP-* a b; XADD s * a b; XADD s TOP-TOP a b; XADD s * a b
        XREAD COUNT MOST STREAMS s TOP-TOP; XREAD COUNT LEAST STREAMS s TOP; XREAD BLOCK MOST STREAMS s 0
        XREADGROUP GROUP g c COUNT MOST STREAMS s >; XREADGROUP GROUP g c STREAMS s TOP-TOP; XINFO GROUPS s
        XRANGE s - + COUNT MOST; XREVRANGE s + - COUNT LEAST; XPENDING s g + - MOST; XPENDING s g IDLE MOST - + MOST
        XCLAIM s g c LEAST TOP-TOP IDLE LEAST RETRYCOUNT MOST; XCLAIM s g c 0 TOP-TOP TIME MOST; XCLAIM s g c MOST TOP-TOP
        XAUTOCLAIM s g c 0 0 COUNT MOST; XAUTOCLAIM s g c 0 + COUNT 1000000; XAUTOCLAIM s g c LEAST - COUNT 1
        XTRIM s MAXLEN ~ MOST LIMIT MOST; XTRIM s MINID TOP-TOP; XDEL s TOP-TOP; XINFO GROUPS s";
    let script = SCRIPT.replace("TOP", &u64::MAX.to_string()).replace("LEAST", &i64::MIN.to_string());
    let (redis, server) = (Server::redis_8(), Server::start(1));
    for request in script.replace("MOST", &i64::MAX.to_string()).split([';', '\n']) {
        server.check(request, &redis.client().call(request).to_string());
    }
}
