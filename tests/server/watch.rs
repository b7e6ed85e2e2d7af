//! What breaks a `WATCH`, compared with Redis 8.8 on a primary and on its replica.

use std::collections::BTreeMap;

use crate::differential::{generator, seed};
use crate::support::*;

fn lines(script: &str) -> impl Iterator<Item = &str> {
    script.split(';').filter(|line| !line.trim().is_empty())
}

fn is_broken(watcher: &mut Client) -> bool {
    watcher.pipeline(["MULTI", "EXEC"])[1].to_string() == "(nil)"
}

/// Where `k` is watched: what comes before, what comes after, and whether that breaks the watch.
const CASES: &[(&str, &str, bool)] = &[
    ("SET k 1 PXAT 1", "FLUSHALL", false),
    ("SET k 1 PXAT 1", "FLUSHDB", false),
    ("SET k 1 PXAT 1", "SWAPDB 0 1", false),
    ("SET k 1 PXAT 1", "DEL k; GETDEL k; PERSIST k; EXPIRE k 100; LPOP k; SET k 1 XX", false),
    ("SET k 1 PXAT 1", "SET k 2 PXAT 1", false),
    ("SET k 1 PXAT 1", "SET k 2", true),
    ("SET k 1 PXAT 1; SELECT 1; SET k 2; SELECT 0", "SWAPDB 0 1", true),
    ("SELECT 1; SET k 1 PXAT 1; SELECT 0", "SWAPDB 0 1; SWAPDB 1 0", false),
    ("", "SET k 1 PXAT 1", false),
    ("", "SET k 1 EXAT 1 NX GET", false),
    ("", "SET k 1 PXAT 1; SET k 2", true),
    ("", "SET k 1; DEL k", true),
    ("", "SET k 1 PX 1", true),
    ("", "SUNIONSTORE k a b; BITOP AND k a; SORT a STORE k", false),
    ("", "XGROUP CREATE k g 0 MKSTREAM", true),
    ("SET k 1", "SET k 1 PXAT 1", true),
    ("SET k 1", "GETEX k PXAT 1", true),
    ("SET k 1", "SWAPDB 0 0; SWAPDB 1 2; RENAME k k; PERSIST k; GETEX k PERSIST", false),
    ("SET k 1", "SWAPDB 0 1; SWAPDB 0 1", true),
];

#[test]
fn an_expired_key_is_as_good_as_a_missing_one() {
    for server in [Server::redis_8(), Server::start(1), Server::start(4)] {
        let mut client = server.client();
        for &(before, after, breaks) in CASES {
            // One pipeline, which leaves no time for a sweep.
            let script = format!("FLUSHALL; {before}; WATCH k; {after}; MULTI; EXEC");
            let outcome = client.pipeline(lines(&script)).pop().unwrap();
            assert_eq!(outcome.to_string() == "(nil)", breaks, "port {}: {script}", server.port);
        }
    }
}

#[test]
fn on_a_replica_a_watch_outlasts_expired_keys_and_consumer_groups() {
    let primary = Server::start(2);
    let replica = primary.replica(3);
    let (mut writer, mut watcher) = (primary.client(), replica.client());
    let groups = "XGROUP CREATE k g 0; XREADGROUP GROUP g c STREAMS k >; XCLAIM k g d 0 1-1; XACK k g 1-1; \
                  XGROUP SETID k g 0; XGROUP DELCONSUMER k g c; XGROUP DESTROY k g";
    for (before, after, breaks) in [
        ("", "SET k 1 PXAT 1; DEL k", false),
        ("SET k 1 PXAT 1", "FLUSHALL", false),
        ("XADD k 1-1 f v", groups, false),
        ("XADD k 1-1 f v", "XDEL k 1-1", true),
        ("", "XGROUP CREATE k g 0 MKSTREAM", true),
    ] {
        writer.pipeline(lines(&format!("FLUSHALL; {before}; WAIT 1 0")));
        watcher.check("WATCH k", "OK");
        writer.pipeline(lines(&format!("{after}; WAIT 1 0")));
        assert_eq!(is_broken(&mut watcher), breaks, "{before}: {after}");
    }
}

#[test]
fn random_commands_break_the_watches_that_they_break_in_redis() {
    let (redis, primary) = (Server::redis_8(), Server::start(3));
    let (model, replica) = (Server::redis_8(), primary.replica(2));
    redis.check("CONFIG SET repl-diskless-sync-delay 0", "OK");
    model.follow(redis.port);
    model.await_info("master_link_status", "up");
    let mut writers = [&redis, &primary].map(Server::client);
    let mut watchers = [&redis, &model, &primary, &replica].map(Server::client);
    let (mut generator, mut differences) = (generator(seed()), BTreeMap::new());
    for _ in 0..6000 {
        let request = generator.request();
        // The last two can change a string without Redis counting that.
        if request.0.len() < 2 || ["SELECT", "BITFIELD", "PFDEBUG"].contains(&&*request.name()) {
            continue;
        }
        let watch = Request([b"WATCH".to_vec()].into_iter().chain(request.0[1..].iter().cloned()).collect());
        watchers.iter_mut().for_each(|watcher| watcher.check(watch.clone(), "OK"));
        let [theirs, ours] = writers.each_mut().map(|writer| writer.call(request.clone()));
        writers.iter_mut().for_each(|writer| writer.check("WAIT 1 0", "1"));
        let broken = watchers.each_mut().map(is_broken);
        if theirs != ours
            && (broken.contains(&true)
                || matches!((&theirs, &ours), (Reply::Error(_), _) | (_, Reply::Error(_))))
        {
            // Redis 8 takes some arguments that Redis 7.2 does not, so their data may have parted.
            writers.iter_mut().for_each(|writer| drop(writer.pipeline(["FLUSHALL", "WAIT 1 0"])));
        } else if broken[..2] != broken[2..] {
            differences
                .entry((request.name(), broken))
                .or_insert(format!("{request}: {ours:.80} {broken:?}\n"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.into_values().collect::<String>());
}
