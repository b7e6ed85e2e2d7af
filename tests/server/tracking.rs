//! Client-side caching.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::applications::run_script;
use crate::support::*;

fn tracker(server: &Server, options: &str) -> Client {
    let mut client = server.client();
    client.call("HELLO 3");
    client.check(format!("CLIENT TRACKING on {options}"), "OK");
    client
}

/// What has been pushed up to now.
fn pushes(client: &mut Client) -> String {
    client.send("PING");
    let replies =
        std::iter::repeat_with(|| client.read()).take_while(|reply| matches!(reply, Reply::Push(_)));
    replies.map(|push| push.items()[1].to_string()).collect()
}

#[test]
fn each_mode_tracks_what_it_says() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let [mut all, mut opt_in, mut opt_out, mut quiet, mut prefixed] =
            ["", "OPTIN", "OPTOUT", "NOLOOP", "BCAST PREFIX a PREFIX z"]
                .map(|options| tracker(&server, options));
        all.pipeline(["MGET a b".into(), Request::from(["EVAL", "return redis.call('GET', 'c')", "0"])]);
        opt_in.pipeline(["GET a", "CLIENT CACHING yes", "MULTI", "GET b", "GET c", "EXEC", "GET d"]);
        opt_out.pipeline(["CLIENT CACHING no", "GET a", "GET d"]);
        quiet.pipeline(["GET own", "SET own 1", "MULTI", "SET d 0", "GET d", "EXEC"]);
        assert_eq!((pushes(&mut quiet), pushes(&mut opt_out)), ("".into(), "[d]".into()));
        server.client().pipeline(["SET a 1", "SET b 1", "SET c 1", "SET d 1", "SET a 2"]);
        let heard = [&mut all, &mut opt_in, &mut opt_out, &mut quiet, &mut prefixed].map(pushes);
        assert_eq!(heard, ["[a][b][c]", "[b][c]", "", "[d]", "[a][a]"]);
        server.check("FLUSHALL", "OK");
        assert_eq!([&mut all, &mut prefixed].map(pushes), ["(nil)", "(nil)"]);
        all.pipeline([
            "HSETEX h PX 300 FIELDS 1 f v",
            "HSET h other v",
            "SET k v PX 600",
            "HGET h f",
            "GET k",
        ]);
        all.expect("[invalidate, [h]]");
        all.expect("[invalidate, [k]]");
        all.pipeline(["GET a", "RESET", "HELLO 3"]);
        server.check("SET a 3", "OK");
        assert_eq!(pushes(&mut all), "");
    }
}

#[test]
fn invalidations_go_to_another_connection_until_that_closes() {
    let server = Server::start(4);
    let mut target = server.client_on(3);
    let id = target.call("CLIENT ID");
    let mut client = tracker(&server, &format!("REDIRECT {id}"));
    target.call("SUBSCRIBE __redis__:invalidate");
    client.pipeline(["MGET a b", "SET a 1"]);
    target.expect("[message, __redis__:invalidate, [a]]");
    server.check(&format!("CLIENT KILL ID {id}"), "1");
    target.expect_closed();
    server.check("SET b 1", "OK");
    client.expect(&format!("[tracking-redir-broken, {id}]"));
    client.check(
        "CLIENT TRACKINGINFO",
        &format!("{{flags: [on, broken_redirect], redirect: {id}, prefixes: []}}"),
    );
}

#[test]
fn a_replica_invalidates_for_its_primarys_writes_and_for_a_full_sync() {
    let (primary, other) = (Server::start(3), Server::start(1));
    let replica = primary.replica(2);
    let mut client = tracker(&replica, "");
    client.call("MGET a b");
    primary.check("SET b 1", "OK");
    client.expect("[invalidate, [b]]");
    primary.check("FLUSHDB", "OK");
    client.expect("[invalidate, (nil)]");
    client.call("GET a");
    other.check("SET a 1", "OK");
    replica.follow(other.port);
    client.expect("[invalidate, (nil)]");
}

#[test]
fn the_table_stays_within_its_limit_and_tells_of_each_key_that_it_gives_up() {
    let server = Server::start_with(2, "--tracking-table-max-keys 100");
    let mut client = tracker(&server, "");
    let sent = client.send_all((0..1000).map(|key| format!("GET {key}")));
    let (mut replies, mut dropped) = (0, 0);
    while replies < sent {
        *(if matches!(client.read(), Reply::Push(_)) { &mut dropped } else { &mut replies }) += 1;
    }
    assert_eq!(
        (dropped + pushes(&mut client).matches('[').count(), server.number("tracking_total_keys")),
        (900, 100)
    );
    server.check("CONFIG SET tracking-table-max-keys 10", "OK");
    server.await_info("tracking_total_keys", "10");
}

#[test]
fn a_script_that_is_undone_invalidates_once() {
    let server = Server::start(4);
    let (home, far) = (key_on("home", 0, 4), key_on("far", 3, 4));
    let (mut client, source) =
        (tracker(&server, "BCAST"), "redis.call('INCR', KEYS[1]) return redis.call('GET', ARGV[1])");
    server.client().call(["SCRIPT", "LOAD", source]);
    server.client().call(["EVAL", source, "1", &home, &far]);
    assert_eq!((pushes(&mut client), server.number("scripts_run_again")), (format!("[{home}]"), 1));
}

/// After any reply, the cache must have what the server had when the request was sent.
#[test]
fn a_cache_is_never_stale_while_other_shards_write() {
    let (server, is_over) = (Server::start_with(4, "--sync-replicas 1"), AtomicBool::new(false));
    let _replica = server.replica(2);
    let keys = [0, 1, 2, 3].map(|shard| key_on("key", shard, 4));
    thread::scope(|scope| {
        let (keys, is_over, mut writer) = (&keys, &is_over, server.client_on(1));
        scope.spawn(move || {
            while !is_over.load(Ordering::Relaxed) {
                writer.pipeline((0..3).map(|_| format!("INCR {}", fastrand::choice(keys).unwrap())));
            }
        });
        let (mut client, mut witness, mut cache) =
            (tracker(&server, ""), server.client_on(2), [None, None, None, None]);
        let value_of = |reply: Reply| reply.to_string().parse::<i64>().unwrap_or(0);
        let mut stale = None;
        for round in 0..2000 {
            let (read, checked) = (round % 4, round / 4 % 4);
            let at_least = value_of(witness.call(["GET", &keys[checked]]));
            client.send(["GET", &keys[read]]);
            cache[read] = loop {
                match client.read() {
                    Reply::Push(push) => {
                        cache[keys.iter().position(|key| *key == push[1].items()[0].to_string()).unwrap()] =
                            None
                    }
                    reply => break Some(value_of(reply)),
                }
            };
            stale = stale.or(cache[checked].filter(|&cached| cached < at_least));
        }
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(stale, None);
    });
}

#[test]
fn the_caches_of_redis_py_and_node_redis_work() {
    for script in ["redis_py_cache.py", "node_redis_cache.js"] {
        let server = Server::start(4);
        run_script(script, &[("PORT", server.port.to_string())]);
    }
}
