//! `sync-replicas`, `sync-timeout` and `min-replicas-to-write`.

use crate::support::*;

#[test]
fn a_reply_means_that_the_replica_has_the_write() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "");
        let (mut c, mut reader) = (pair.primary.client(), pair.replica.client());
        for round in 0..200 {
            c.check(format!("MSET a {round} b {round}"), "OK");
            reader.check("MGET a b", &format!("[{round}, {round}]"));
        }
    }
}

#[test]
fn a_pipeline_runs_on_and_keeps_its_order() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "");
        pair.stall();
        let mut c =
            pair.write(&["ECHO first", "INCR a", "PING", "GET other", "INCR a", "CLIENT SETNAME done"]);
        c.expect("first");
        eventually("the rest has run", || {
            pair.primary.client().call("CLIENT LIST").to_string().contains("name=done")
        });
        c.expect_silence();
        pair.proxy.resume();
        ["1", "PONG", "(nil)", "2", "OK"].into_iter().for_each(|reply| c.expect(reply));
    }
}

#[test]
fn nobody_learns_of_an_unconfirmed_write_but_other_keys_are_served() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "");
        pair.primary.client().pipeline(["MSET other 1 gone 1 secret old", "HSET hash field old"]);
        let mut watcher = pair.primary.client();
        watcher.check("WATCH secret", "OK");
        pair.stall();
        let _writers = [
            pair.write(&["MSET secret new created 1"]),
            pair.write(&["DEL gone"]),
            pair.write(&["HSET hash field new"]),
        ];
        let script = |key| Request::from(["EVAL", "return redis.call('GET', ARGV[1])", "0", key]);
        let dependent: [(Request, &str); 8] = [
            ("GET secret".into(), "new"),
            ("MGET other secret".into(), "[1, new]"),
            ("EXISTS gone".into(), "0"),
            ("HGET hash field".into(), "new"),
            ("KEYS creat*".into(), "[created]"),
            ("DBSIZE".into(), "4"),
            ("SETNX created 2".into(), "0"),
            (script("secret"), "new"),
        ];
        let mut readers = dependent.map(|(request, reply)| {
            let mut c = pair.primary.client();
            c.send(request);
            (c, reply)
        });
        assert_eq!(watcher.pipeline(["MULTI", "GET other"]).len(), 2);
        watcher.send("EXEC");
        readers.iter_mut().map(|(c, _)| c).chain([&mut watcher]).for_each(Client::expect_silence);

        pair.proxy.disconnect();
        pair.primary.await_info("connected_slaves", "0");
        let mut c = pair.primary.client();
        c.check("MGET other missing", "[1, (nil)]");
        c.check(script("other"), "1");
        c.pipeline(["SELECT 1"]);
        c.check("GET secret", "(nil)");
        readers[0].0.expect_silence();

        pair.proxy.connect_to(&pair.primary);
        readers.iter_mut().for_each(|(c, reply)| c.expect(reply));
        watcher.expect("(nil)");
    }
}

#[test]
fn woken_pops_and_pushes_are_held_but_a_bare_publish_is_not() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "--notify-keyspace-events El");
        let subscriber = |channel| {
            let mut c = pair.primary.client();
            c.call(["SUBSCRIBE", channel]);
            c
        };
        let [mut events, mut news, mut hello] = ["__keyevent@0__:rpush", "news", "hello"].map(subscriber);
        let mut popper = pair.primary.client();
        popper.send("BLPOP jobs 0");
        pair.primary.await_info("blocked_clients", "1");
        pair.stall();
        let _writer = pair.write(&["MULTI", "PUBLISH news queued", "RPUSH jobs job", "EXEC"]);
        pair.primary.check("PUBLISH hello there", "1");
        hello.expect("[message, hello, there]");
        [&mut events, &mut news, &mut popper].into_iter().for_each(Client::expect_silence);
        pair.proxy.resume();
        popper.expect("[jobs, job]");
        news.expect("[message, news, queued]");
        events.expect("[message, __keyevent@0__:rpush, jobs]");
    }
}

#[test]
fn every_kind_of_write_is_refused_without_enough_replicas() {
    for options in ["sync-replicas", "min-replicas-to-write"] {
        let server = Server::start(4);
        let mut c = server.client();
        c.pipeline(["SET a 1", "RPUSH list x", "XADD stream 1-1 a b", "XGROUP CREATE stream group 0"]);
        let before = dump(&server);
        c.pipeline(["MULTI", "SET a 2"]);
        server.check(&format!("CONFIG SET {options} 1"), "OK");
        assert!(c.call("EXEC").to_string().contains("NOREPLICAS"));
        for request in [
            "SET a 2",
            "MSET a 2 b 2 c 2",
            "BLPOP list 0",
            "FLUSHALL",
            "GETEX a EX 5",
            "XREADGROUP GROUP group me STREAMS stream >",
            "FUNCTION FLUSH",
        ] {
            c.check_prefix(request, "-NOREPLICAS");
        }
        for script in ["return redis.call('SET', 'a', 2)", "#!lua\nreturn redis.call('SET', 'a', 2)"] {
            c.check_prefix(["EVAL", script, "0"], "-NOREPLICAS");
        }
        c.check("PUBLISH channel message", "0");
        assert_holds(&server, &before);
        let _replica = server.replica(1);
        c.check("SET a 2", "OK");
    }
}

#[test]
fn a_replica_that_has_gone_quiet_is_not_a_good_one() {
    let primary = Server::start_with(2, "--min-replicas-to-write 1 --min-replicas-max-lag 1");
    let replica = primary.replica(1);
    replica.process.pause();
    primary.client().check_eventually("SET a 1", "-NOREPLICAS Not enough good replicas to write.");
    replica.process.resume();
    primary.client().check_eventually("SET a 1", "OK");
}

#[test]
fn after_sync_timeout_each_held_reply_becomes_an_error() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "--sync-timeout 100");
        pair.stall();
        let mut c = pair.write(&["SET a 1", "ECHO between", "MGET b a", "GET b", "MSET c 1 d 2"]);
        for reply in ["-UNCONFIRMED", "between", "-UNCONFIRMED", "(nil)", "-UNCONFIRMED"] {
            c.expect_prefix(reply);
        }
        pair.primary.check("CONFIG SET sync-timeout 0", "OK");
        pair.proxy.resume();
        c.check("INCR a", "2");
    }
}

#[test]
fn a_held_reply_is_never_confirmed_by_a_change_of_role_but_is_by_the_setting() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "");
        pair.stall();
        let mut c = pair.write(&["SET a 1"]);
        pair.primary.check("CONFIG SET sync-replicas 0", "OK");
        c.expect("OK");
        pair.primary.check("CONFIG SET sync-replicas 1", "OK");
        let mut c = pair.write(&["SET a 2"]);
        pair.primary.follow(fixed_port());
        c.expect_prefix("-UNCONFIRMED this server is no longer the primary");
    }
}

#[test]
fn two_replicas_must_both_have_it() {
    let pair = Pair::new(2, "");
    let _second = pair.primary.replica(1);
    pair.primary.check("CONFIG SET sync-replicas 2", "OK");
    pair.stall();
    let mut c = pair.write(&["SET a 1"]);
    c.expect_silence();
    pair.proxy.resume();
    c.expect("OK");
}

#[test]
fn a_promoted_replica_serves_reads_before_it_has_a_replica() {
    let pair = Pair::new(2, "");
    pair.replica.check("CONFIG SET sync-replicas 1", "OK");
    pair.primary.check("SET a 1", "OK");
    let replies = pair.replica.client().pipeline([
        "MULTI",
        "REPLICAOF NO ONE",
        "CLIENT KILL TYPE pubsub",
        "EXEC",
        "GET a",
        "DBSIZE",
        "SET a 2",
    ]);
    let replies: Vec<_> = replies[3..].iter().map(Reply::to_string).collect();
    assert_eq!(replies, ["[OK, 0]", "1", "1", "-NOREPLICAS Not enough good replicas to write."]);
}

#[test]
fn asking_for_more_replicas_does_not_hold_reads_of_what_was_confirmed() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "");
        let mut c = pair.primary.client();
        c.pipeline(["FLUSHALL", "SET a 1"]);
        c.check("CONFIG SET sync-replicas 2", "OK");
        c.check_prefix("SET a 2", "-NOREPLICAS");
        c.check("GET a", "1");
        c.check("DBSIZE", "1");
    }
}
