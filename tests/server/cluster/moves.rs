//! Moves that nothing disturbs but clients.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::tripwire::{Step, Wires};
use super::{HIGH, LOW, cluster_info, contents, moved, of_move};
use crate::support::*;

const MOVE_HIGH: &str = "CLUSTER MIGRATESLOTS SLOTSRANGE 8192 16383 NODE g1";

/// Two groups of one, and a move from the first to the second that has been stopped at the step.
fn stopped_at(step: Step, prepare: impl FnOnce(&Cluster)) -> (Cluster, Wires) {
    let (mut cluster, wires) = (Cluster::empty("--group-timeout 10000"), Wires::default());
    (0..2).for_each(|_| cluster.add_group(1, |port| wires.lay(port)));
    prepare(&cluster);
    wires.arm(step);
    cluster[(0, 0)].check(MOVE_HIGH, "OK");
    wires.await_trip();
    (cluster, wires)
}

#[test]
fn every_kind_of_value_follows_its_slot_through_growth_restarts_and_shrinking() {
    let plain = Server::start(1);
    populate(&plain, 300);
    fill(&plain, "key", 5000, 100);
    let mut client = plain.client();
    client.pipeline((0..40).map(|round| {
        Request(
            ["RPUSH".into(), "huge".into()]
                .into_iter()
                .chain((0..1000).map(|item| format!("{round:050}{item}").into()))
                .collect(),
        )
    }));
    client.pipeline(["SETRANGE wide 5000000 x", "HSET session a 1 b 2", "HEXPIRE session 10000 FIELDS 1 a"]);
    (1..16).for_each(|db| _ = client.pipeline([format!("SELECT {db}"), "FLUSHDB".into()]));
    let mut cluster = Cluster::start(&[2, 2, 1], "");
    let (mut from, mut to) = (plain.client(), cluster[(0, 0)].client());
    for key in from.call("KEYS *").items().iter().map(Reply::bytes) {
        let [payload, deadline] = [&b"DUMP"[..], b"PEXPIRETIME"].map(|command| from.call([command, key]));
        to.check(
            [b"RESTORE", key, deadline.integer().max(0).to_string().as_bytes(), payload.bytes(), b"ABSTTL"],
            "OK",
        );
    }
    to.check(
        ["FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('seven', function() return 7 end)"],
        "lib",
    );
    let expected = contents(&cluster);

    cluster.order("CLUSTER REBALANCE");
    assert!(contents(&cluster) == expected && cluster.key_counts().iter().all(|&count| count > 1000));
    assert_eq!([0, 1, 2].map(|group| cluster[(group, 0)].number("cluster_slots_owned")), [5462, 5461, 5461]);
    (0..2).for_each(|group| assert_same_data(&cluster[(group, 0)], &cluster[(group, 1)]));
    cluster[(2, 0)].check("FCALL seven 0", "7");
    cluster[(2, 0)].compact();
    [(0, 0, 3), (0, 1, 1), (1, 0, 4), (1, 1, 2), (2, 0, 5)]
        .into_iter()
        .for_each(|(group, member, shards)| cluster.restart(group, member, shards));
    cluster.await_whole();
    assert!(contents(&cluster) == expected);

    cluster[(2, 0)].client().check_prefix(
        format!("GROUP FORGET 127.0.0.1:{}", cluster[(2, 0)].port),
        "-ERR the group still has slots",
    );
    cluster.order("CLUSTER DRAIN g2");
    cluster[(2, 0)].check(&format!("GROUP FORGET 127.0.0.1:{}", cluster[(2, 0)].port), "OK");
    let _left = cluster.groups.pop();
    eventually("it has left", || cluster_info(&cluster[(0, 0)], "known_nodes") == "4");
    assert!(contents(&cluster) == expected);
}

#[test]
fn writers_see_no_error_and_lose_nothing_while_their_slots_go_back_and_forth() {
    let (cluster, is_over) = (Cluster::start(&[2, 2], ""), AtomicBool::new(false));
    fill(&cluster[(0, 0)], "ballast", 4000, 50);
    let write = |tag: usize| {
        let (mut router, mut count) = (cluster.router(), 0);
        while !is_over.load(SeqCst) {
            count += 1;
            router.check(&format!("RPUSH {{{tag}}}list {count}"), &count.to_string());
            router.check(&format!("RENAME {{{tag}}}list {{{tag}}}aside"), "OK");
            router.check(&format!("APPEND {{{tag}}}text x"), &count.to_string());
            router.check(&format!("RENAME {{{tag}}}aside {{{tag}}}list"), "OK");
        }
        assert!(router.redirections >= 4);
    };
    thread::scope(|scope| {
        (0..6).for_each(|tag| _ = scope.spawn(move || write(tag)));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (0..5).for_each(|round| cluster.order(&format!("CLUSTER DRAIN g{}", round % 2)))
        }));
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
    assert_eq!(cluster.key_counts(), [0, 4012]);
    assert_same_data(&cluster[(1, 0)], &cluster[(1, 1)]);
}

#[test]
fn only_the_moving_slots_wait_and_then_each_kind_of_client_is_told() {
    let mut clients = Vec::new();
    let (cluster, wires) = stopped_at(Step::BeforeCommit, |cluster| {
        clients.extend((0..4).map(|_| cluster[(0, 0)].client()));
        clients[0].send(format!("BLPOP {HIGH}queue 0"));
        clients[1].check(format!("SSUBSCRIBE {HIGH}"), &format!("[ssubscribe, {HIGH}, 1]"));
        clients[2].check(format!("WATCH {HIGH}"), "OK");
        clients[3].pipeline(["HELLO 3".into(), "CLIENT TRACKING on".into(), format!("GET {HIGH}")]);
    });
    let (source, target) = (&cluster[(0, 0)], &cluster[(1, 0)]);
    let (mut writer, mut flusher) = (source.client(), source.client());
    writer.send(format!("SET {HIGH} 1"));
    writer.expect_silence();
    source.check(&format!("SET {LOW} 1"), "OK");
    flusher.send("FLUSHALL");
    flusher.expect_silence();
    clients[3].expect("[invalidate, (nil)]");
    wires.release();
    writer.expect(&moved(HIGH, target));
    flusher.expect("OK");
    clients[0].expect(&moved(HIGH, target));
    clients[1].expect(&format!("[sunsubscribe, {HIGH}, 0]"));
    clients[1].check("PING", "PONG");
    assert_eq!(clients[2].pipeline(["MULTI", "PING", "EXEC"])[2].to_string(), "(nil)");
}

#[test]
fn keys_on_their_way_in_are_hidden_and_neither_expire_nor_are_evicted() {
    let (cluster, wires) = stopped_at(Step::Sync, |cluster| {
        cluster[(0, 0)]
            .client()
            .pipeline([format!("SET {HIGH}brief 1 PX 1500"), format!("SET {HIGH}lasting 1 PX 1500")]);
    });
    let (source, target) = (&cluster[(0, 0)], &cluster[(1, 0)]);
    source.check(&format!("PERSIST {HIGH}lasting"), "1");
    assert_eq!(
        (of_move(source, "state"), of_move(source, "keys_sent"), of_move(source, "keys_total")),
        ("copying".into(), "2".into(), "2".into())
    );
    source.check("CLUSTER MIGRATESLOTS SLOTSRANGE 9000 9000 NODE g1", "-ERR slot 9000 is in another move");
    for (request, reply) in [
        ("DBSIZE", "0"),
        ("KEYS *", "[]"),
        ("SCAN 0", "[0, []]"),
        ("RANDOMKEY", "(nil)"),
        ("CLUSTER COUNTKEYSINSLOT 15495", "0"),
    ] {
        target.check(request, reply);
    }
    target.check("CONFIG SET maxmemory-policy allkeys-random maxmemory 1", "OK");
    source.await_info("expired_keys", "1");
    thread::sleep(std::time::Duration::from_millis(300));
    target.check("CONFIG SET maxmemory 0", "OK");
    assert_eq!(target.number("cluster_hidden_keys"), 2);
    wires.release();
    cluster.await_moves();
    target.check("KEYS *", &format!("[{HIGH}lasting]"));
    assert_eq!(of_move(target, "state"), "success");
}

#[test]
fn a_flush_at_either_end_has_the_move_start_over() {
    for (flushed, left) in [(0, 1), (1, 2)] {
        let (cluster, wires) =
            stopped_at(Step::Sync, |cluster| cluster[(0, 0)].check(&format!("SET {HIGH}old 1"), "OK"));
        cluster[(flushed, 0)].check("FLUSHALL", "OK");
        cluster[(0, 0)].check(&format!("SET {HIGH}new 1"), "OK");
        wires.release();
        cluster.await_moves();
        assert_eq!(cluster.key_counts(), [0, left]);
    }
}

#[test]
fn a_cancelled_move_leaves_nothing_behind() {
    let (cluster, wires) = stopped_at(Step::Sync, |cluster| fill(&cluster[(0, 0)], "key", 1000, 10));
    cluster[(0, 0)].check("CLUSTER CANCELSLOTMIGRATIONS", "OK");
    wires.release();
    cluster.await_moves();
    assert_eq!(
        (cluster.key_counts(), of_move(&cluster[(1, 0)], "state")),
        (vec![1000, 0], "cancelled".into())
    );
}

#[test]
fn a_target_that_stands_still_costs_the_source_bounded_memory() {
    let (cluster, wires) = stopped_at(Step::Sync, |_| {});
    let (source, value) = (&cluster[(0, 0)], "v".repeat(500_000));
    let mut client = source.client();
    (0..400).for_each(|_| client.check(["SET", HIGH, &value], "OK"));
    assert!(source.number("used_memory") < 150 << 20);
    client.check(["SET", HIGH, "last"], "OK");
    wires.release();
    cluster.await_moves();
    cluster[(1, 0)].check(&format!("GET {HIGH}"), "last");
    assert!(source.process.output().contains("written faster than the target takes them"));
}

#[test]
fn a_target_that_lacks_the_room_refuses_and_the_source_keeps_everything() {
    let cluster = Cluster::start(&[1, 1], "");
    fill(&cluster[(0, 0)], "key", 4000, 5000);
    cluster[(1, 0)]
        .check(&format!("CONFIG SET maxmemory {}", cluster[(1, 0)].number("used_memory") + (2 << 20)), "OK");
    cluster.order(MOVE_HIGH);
    assert_eq!((cluster.key_counts(), of_move(&cluster[(1, 0)], "state")), (vec![4000, 0], "failed".into()));
    assert!(of_move(&cluster[(1, 0)], "message").contains("the target lacks the memory"));
    cluster[(1, 0)].check("CONFIG SET maxmemory 0", "OK");
    cluster.order(MOVE_HIGH);
    assert!(cluster.key_counts()[1] > 1500);
}

#[test]
fn a_wiped_or_restored_etcd_loses_no_key() {
    let mut cluster = Cluster::start(&[2, 2], "");
    fill(&cluster[(0, 0)], "key", 1000, 10);
    let (expected, before) = (contents(&cluster), cluster.etcd.snapshot());
    cluster.order("CLUSTER REBALANCE");
    cluster.etcd.restore(&before);
    cluster.add_group(1, |_| String::new());
    cluster.order("CLUSTER REBALANCE");
    cluster.etcd.wipe();
    cluster.add_group(1, |_| String::new());
    cluster.order("CLUSTER REBALANCE");
    assert!(contents(&cluster) == expected && cluster.key_counts().iter().all(|&count| count > 150));
}

#[test]
fn the_slots_of_a_lost_group_are_taken_by_force_and_it_gives_way_if_it_returns() {
    let mut cluster = Cluster::balanced(&[1, 1], "");
    cluster.router().check(&format!("SET {HIGH} old"), "OK");
    cluster[(1, 0)].process.kill();
    cluster[(0, 0)].check("CLUSTER TAKESLOTS 8192 16383 FORCE", "OK");
    cluster[(0, 0)].check(&format!("SET {HIGH} new"), "OK");
    cluster[(0, 0)].client().check_eventually("CLUSTER FORGET g1", "OK");
    eventually("it is not listed", || cluster_info(&cluster[(0, 0)], "known_nodes") == "1");
    cluster.restart(1, 0, 2);
    cluster[(1, 0)].client().check_eventually(format!("GET {HIGH}"), &moved(HIGH, &cluster[(0, 0)]));
    cluster[(1, 0)].await_info("cluster_slots_owned", "0");
    assert_eq!(
        (cluster[(1, 0)].number("cluster_hidden_keys"), cluster_info(&cluster[(1, 0)], "slots_stranded")),
        (1, "8192".into())
    );
}

#[test]
fn a_late_group_of_a_large_cluster_has_the_map_from_another_and_from_etcd_if_need_be() {
    let mut cluster = Cluster::start(&[1; 10], "--shards 1");
    let feeder = |server: &Server| {
        let info = server.client().call("CLUSTER INFO").to_string();
        info.split_whitespace()
            .find_map(|line| line.strip_prefix("cluster_map_from:127.0.0.1:")?.parse::<u16>().ok())
    };
    let feeders: Vec<_> = cluster.servers().map(feeder).collect();
    assert_eq!(feeders, [vec![None; 8], vec![Some(cluster[(0, 0)].port); 2]].concat());
    cluster.order("CLUSTER DRAIN g0");
    cluster[(0, 0)].process.kill();
    cluster.primary(1).check("CLUSTER MIGRATESLOTS SLOTSRANGE 16383 16383 NODE g8", "OK");
    cluster[(9, 0)].await_info("cluster_slots_owned", "1819");
}

#[test]
fn a_group_that_starts_from_the_dump_of_another_serves_none_of_its_slots() {
    let cluster = Cluster::start(&[1], "");
    cluster.router().check(&format!("SET {HIGH} 1"), "OK");
    cluster[(0, 0)].check("SAVE", "OK");
    let dir = tempfile::TempDir::new().unwrap();
    std::fs::copy(cluster[(0, 0)].path("dump.rdb"), dir.path().join("dump.rdb")).unwrap();
    let options = format!(
        "{} --group copy --sync-replicas 0 --cluster-enabled yes --dir {}",
        cluster.etcd.options(),
        dir.path().display()
    );
    let copy = Server::start_with(1, &options);
    copy.await_info("group_writable", "1");
    eventually("it is left out", || {
        copy.client().call("CLUSTER INFO").to_string().contains("cluster_excluded")
    });
    copy.client().check_prefix(format!("SET {HIGH} 2"), "-CLUSTERDOWN");
}
