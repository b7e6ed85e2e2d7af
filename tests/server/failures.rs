//! Ways in which replicated servers have failed their users, each kept with its right result.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

#[test]
fn nothing_past_a_stalled_link_is_applied_or_confirmed() {
    let primary = Server::start(4);
    let (replica, proxy) = primary.proxied_replica(3);
    for stalled in 0..4 {
        let mut c = primary.client_on((stalled + 1) % 4);
        let (first, second) = (key_on("first", stalled, 4), key_on("second", (stalled + 1) % 4, 4));
        proxy.stall(stalled);
        primary.client_on(stalled).check(format!("SET {first} 1"), "OK");
        c.check(format!("SET {second} 2"), "OK");
        c.check("WAIT 1 50", "0");
        replica.check(&format!("EXISTS {first} {second}"), "0");
        proxy.resume();
        c.check("WAIT 1 0", "1");
        replica.check(&format!("MGET {first} {second}"), "[1, 2]");
    }
}

#[test]
fn of_two_replicas_ahead_on_different_links_the_larger_offset_holds_more() {
    let primary = Server::start(2);
    let ((behind, slow), (ahead, fast)) = (primary.proxied_replica(2), primary.proxied_replica(3));
    let keys = [key_on("a", 0, 2), key_on("b", 1, 2), key_on("c", 1, 2), key_on("d", 1, 2)];
    slow.stall(0);
    fast.stall(1);
    for (key, shard) in keys.iter().zip([0, 1, 1, 1]) {
        primary.client_on(shard).check(format!("SET {key} 1"), "OK");
    }
    primary.check("WAIT 1 50", "0");
    ahead.client().check_eventually(format!("MGET {}", keys.join(" ")), "[1, (nil), (nil), (nil)]");
    behind.check("DBSIZE", "0");
    assert!(ahead.number("slave_repl_offset") > behind.number("slave_repl_offset"));
}

#[test]
fn half_of_a_write_across_shards_is_never_shown() {
    for replica_shards in [1, 2, 3] {
        let primary = Server::start(2);
        let ((replica, proxy), mut c) = (primary.proxied_replica(replica_shards), primary.client());
        let (a, b) = (key_on("a", 0, 2), key_on("b", 1, 2));
        c.check(format!("MSET {a} old {b} old"), "OK");
        c.check("WAIT 1 0", "1");
        proxy.stall(1);
        // A small write may travel whole on one link.
        let new = "n".repeat(100_000);
        c.check(["MSET", &a, &new, &b, &new], "OK");
        eventually("just one half has arrived", || proxy.delivered(0) / new.len() == 1);
        c.check("WAIT 1 50", "0");
        proxy.refuse_new_links();
        drop(primary);
        replica.await_info("master_link_status", "down");
        replica.check(&format!("MGET {a} {b}"), "[old, old]");
        replica.promote();
        replica.check(&format!("MGET {a} {b}"), "[old, old]");
    }
}

#[test]
fn a_sibling_behind_the_promoted_replica_resumes_and_one_ahead_starts_over() {
    let primary = Server::start(4);
    let [(behind, first), (promoted, second), (ahead, third)] = [3, 2, 1].map(|n| primary.proxied_replica(n));
    for (replica, proxy) in [(&behind, &first), (&promoted, &second), (&ahead, &third)] {
        while_writing(&primary, || ());
        primary.await_replica(replica);
        proxy.disconnect();
    }
    drop(primary);
    promoted.check("CONFIG SET catch-up-timeout 0", "OK");
    promoted.promote();
    while_writing(&promoted, || {
        behind.follow(promoted.port);
        promoted.await_info("sync_partial_ok", "1");
        ahead.follow(promoted.port);
        promoted.await_info("sync_full", "1");
    });
    assert_same_data(&promoted, &behind);
    assert_same_data(&promoted, &ahead);
    assert_eq!(promoted.syncs(), (1, 1));
}

#[test]
fn a_chain_resumes_below_a_promoted_replica() {
    let primary = Server::start(3);
    let middle = primary.replica(2);
    let leaf = middle.replica(4);
    while_writing(&primary, || middle.promote());
    while_writing(&middle, || middle.await_info("sync_partial_ok", "1"));
    assert_same_data(&middle, &leaf);
    assert_eq!(middle.syncs(), (1, 1));
    assert_eq!(leaf.info("master_replid"), middle.info("master_replid"));
}

#[test]
fn a_full_sync_under_heavy_writes_happens_once() {
    for shards in SHARD_COUNTS {
        let (primary, replica) = (Server::start_with(shards, "--repl-backlog-size 16kb"), Server::start(3));
        fill(&primary, "key", 30_000, 600);
        let proxy = Proxy::to(&primary);
        proxy.stall_after(500_000);
        while_writing(&primary, || {
            replica.follow(proxy.port);
            proxy.await_stall();
            fill(&primary, "key", 10_000, 300);
            fill(&primary, "new", 20_000, 10);
            proxy.resume();
            replica.await_info("master_link_status", "up");
        });
        assert_same_data(&primary, &replica);
        assert_eq!(primary.syncs(), (1, 0));
    }
}

#[test]
fn a_snapshot_for_a_slow_replica_is_no_second_copy_of_the_data() {
    for shards in SHARD_COUNTS {
        let (primary, replica) = (Server::start(shards), Server::start(1));
        fill(&primary, "key", 20_000, 5000);
        let (before, proxy) = (primary.number("used_memory"), Proxy::to(&primary));
        proxy.stall_after(1_000_000);
        replica.follow(proxy.port);
        proxy.await_stall();
        fill(&primary, "key", 500, 5000);
        primary.check("WAIT 1 200", "0");
        let during = primary.number("used_memory");
        assert!(during < before * 3 / 2, "from {before} to {during} bytes");
        proxy.resume();
        primary.check("WAIT 1 0", "1");
        replica.check("DBSIZE", "20000");
    }
}

#[test]
fn a_replica_that_stops_reading_is_dropped_at_its_limit_while_clients_go_on() {
    for shards in SHARD_COUNTS {
        let options = "--repl-backlog-size 1mb --client-output-buffer-limit replica 2mb 0 0";
        let primary = Server::start_with(shards, options);
        let replica = primary.replica(2);
        replica.process.pause();
        (0..100).for_each(|_| fill(&primary, "key", 100, 10_000));
        primary.await_info("connected_slaves", "0");
        eventually("the 100 MB written are not held", || primary.number("used_memory") < 50_000_000);
        replica.process.resume();
        assert_same_data(&primary, &replica);
    }
}

#[test]
fn five_thousand_waiters_are_released_each_by_its_own_position() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let primary = Server::start(2);
    let (replica, proxy) = primary.proxied_replica(2);
    replica.check("CONFIG SET repl-timeout 1000", "OK");
    let mut groups = [0, 1].map(|shard| {
        proxy.stall(shard);
        let key = key_on("key", shard, 2);
        let mut waiters: Vec<_> = (0..2500).map(|_| primary.client_on(shard)).collect();
        waiters.iter_mut().for_each(|c| c.send_bytes(format!("SET {key} 1\r\nWAIT 1 0\r\n")));
        waiters.iter_mut().for_each(|c| c.expect("OK"));
        waiters
    });
    primary.await_info("blocked_clients", "5000");
    for (shard, still_blocked) in [(0, 2500), (1, 0)] {
        proxy.release(shard);
        groups[shard].iter_mut().for_each(|c| c.expect("1"));
        assert_eq!(primary.number("blocked_clients"), still_blocked);
    }
}
