//! Syncs, resyncs, and what a replica shows meanwhile.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::support::*;

#[test]
fn shard_counts_may_differ_down_a_chain() {
    for [top, middle, bottom] in [[1, 4, 1], [4, 1, 3], [3, 5, 2], [2, 2, 2]] {
        let primary = Server::start(top);
        fill(&primary, "key", 2000, 20);
        primary.client().pipeline(["SELECT 15", "SET far 1 EX 100000"]);
        let (middle, bottom) = (Server::start(middle), Server::start(bottom));
        while_writing(&primary, || {
            for (upper, lower) in [(&primary, &middle), (&middle, &bottom)] {
                lower.follow(upper.port);
                lower.await_info("master_link_status", "up");
            }
            primary.client().pipeline(["SELECT 3", "MSET a 1 b 2 c 3", "FLUSHDB", "SET d 4", "MOVE d 4"]);
        });
        assert_same_data(&primary, &middle);
        assert_same_data(&middle, &bottom);
        assert_eq!(bottom.info("slave_repl_offset"), primary.info("master_repl_offset"));
        assert_eq!((primary.syncs(), middle.syncs()), ((1, 0), (1, 0)));
    }
}

#[test]
fn any_cut_link_leads_to_a_partial_resync() {
    for shards in SHARD_COUNTS {
        let primary = Server::start(shards);
        let (replica, proxy) = primary.proxied_replica(3);
        for shard in 0..shards {
            while_writing(&primary, || {
                proxy.cut(shard);
                primary.await_info("sync_partial_ok", &(shard + 1).to_string());
            });
            assert_same_data(&primary, &replica);
        }
        assert_eq!(primary.syncs(), (1, shards as i64));
    }
}

#[test]
fn a_replica_further_behind_than_the_backlog_syncs_in_full() {
    for shards in SHARD_COUNTS {
        let primary = Server::start_with(shards, "--repl-backlog-size 64kb");
        let (replica, proxy) = primary.proxied_replica(2);
        primary.check("SET gone 1", "OK");
        primary.await_replica(&replica);
        proxy.disconnect();
        primary.await_info("connected_slaves", "0");
        primary.check("DEL gone", "1");
        fill(&primary, "key", 2000, 500);
        proxy.connect_to(&primary);
        assert_same_data(&primary, &replica);
        assert_eq!((primary.syncs(), primary.number("sync_partial_err")), ((2, 0), 1));
    }
}

#[test]
fn diverged_histories_sync_in_full_even_at_equal_offsets_and_so_does_the_chain_below() {
    let old = Server::start(2);
    let (new, leaf) = (old.replica(3), old.replica(1));
    new.promote();
    old.check("SET only-old 1", "OK");
    new.check("SET only-new 1", "OK");
    old.await_replica(&leaf);
    assert_eq!(old.info("master_repl_offset"), new.info("master_repl_offset"));
    old.follow(new.port);
    assert_same_data(&new, &old);
    assert_same_data(&old, &leaf);
    leaf.check("MGET only-old only-new", "[(nil), 1]");
    assert_eq!(new.syncs(), (1, 0));
}

#[test]
fn a_failed_full_sync_leaves_the_old_data_whole() {
    for shards in SHARD_COUNTS {
        let (primary, replica) = (Server::start(2), Server::start(shards));
        fill(&primary, "new", 4000, 500);
        fill(&replica, "old", 100, 10);
        let (before, proxy) = (dump(&replica), Proxy::to(&primary));
        proxy.stall_after(300_000);
        replica.follow(proxy.port);
        proxy.await_stall();
        replica.await_info("master_sync_in_progress", "1");
        assert_eq!(dump(&replica), before);
        proxy.disconnect();
        replica.await_info("master_sync_in_progress", "0");
        assert_eq!(dump(&replica), before);

        proxy.connect_to(&primary);
        replica.await_info("master_sync_in_progress", "1");
        replica.promote();
        assert_eq!(dump(&replica), before);

        proxy.resume();
        replica.follow(proxy.port);
        assert_same_data(&primary, &replica);
    }
}

#[test]
fn a_replica_refuses_writes_and_serves_stale_data_only_if_allowed() {
    let primary = Server::start(2);
    primary.check("SET a 1", "OK");
    let (replica, proxy) = primary.proxied_replica(4);
    for write in ["SET a 2", "MSET a 2 b 2", "DEL a", "RENAME a b", "GETEX a", "FLUSHALL"] {
        replica.check(write, "-READONLY You can't write against a read only replica.");
    }
    proxy.disconnect();
    replica.await_info("master_link_status", "down");
    replica.check("GET a", "1");
    replica.check("CONFIG SET replica-serve-stale-data no", "OK");
    for read in ["GET a", "MGET a b", "DBSIZE", "PING"] {
        replica
            .check(read, "-MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.");
    }
    assert!(replica.number("master_link_down_since_seconds") >= 0);
    proxy.connect_to(&primary);
    replica.client().check_eventually("GET a", "1");
}

#[test]
fn a_primary_drops_a_silent_replica() {
    let primary = Server::start(2);
    let replica = primary.replica(2);
    primary.check("CONFIG SET repl-timeout 1", "OK");
    replica.process.pause();
    primary.await_info("connected_slaves", "0");
    primary.check("CONFIG SET repl-timeout 60", "OK");
    primary.check("SET a 1", "OK");
    replica.process.resume();
    assert_same_data(&primary, &replica);
    assert_eq!(primary.number("sync_full"), 1);
}

#[test]
fn a_replica_leaves_a_silent_primary_and_comes_back() {
    let primary = Server::start(2);
    let replica = primary.replica(2);
    replica.check("CONFIG SET repl-timeout 1", "OK");
    primary.process.pause();
    replica.await_info("master_link_status", "down");
    replica.check("CONFIG SET repl-timeout 60", "OK");
    primary.process.resume();
    primary.check("SET a 1", "OK");
    assert_same_data(&primary, &replica);
    assert_eq!(primary.number("sync_full"), 1);
}

#[test]
fn heartbeats_keep_idle_links_up() {
    let primary = Server::start(3);
    let replica = primary.replica(2);
    [&primary, &replica].iter().for_each(|server| server.check("CONFIG SET repl-timeout 3", "OK"));
    primary.check("WAIT 2 4000", "1");
    assert_eq!(primary.syncs(), (1, 0));
}

#[test]
fn a_value_larger_than_the_backlog_and_the_output_limit_is_replicated() {
    for shards in SHARD_COUNTS {
        let options = "--repl-backlog-size 64kb --client-output-buffer-limit replica 1mb 0 0";
        let (primary, value) = (Server::start_with(shards, options), vec![b'v'; 20 << 20]);
        let (early, mut c) = (primary.replica(2), primary.client());
        c.check([&b"SET"[..], b"big", &value], "OK");
        c.check("WAIT 1 0", "1");
        for replica in [&early, &primary.replica(1)] {
            assert!(replica.client().call("GET big").bytes() == value);
        }
        assert_eq!(primary.syncs(), (2, 0));
    }
}

#[test]
fn a_replica_hides_an_expired_key_and_leaves_deleting_it_to_the_primary() {
    let primary = Server::start(4);
    let ((replica, proxy), mut c) = (primary.proxied_replica(2), primary.client());
    c.pipeline(["SET short 1 PX 1500", "SET long 1 EX 100000", "WAIT 1 0"]);
    proxy.stall_after(0);
    replica.client().check_eventually("GET short", "(nil)");
    replica.check("KEYS *", "[long]");
    replica.check("DBSIZE", "2");
    proxy.resume();
    replica.client().check_eventually("DBSIZE", "1");
    assert_same_data(&primary, &replica);
}

#[test]
fn a_primary_may_be_named_by_host() {
    let (primary, replica) = (Server::start_with(2, "--bind 127.0.0.1"), Server::start(1));
    primary.check("SET a 1", "OK");
    let request = format!("SLAVEOF localhost {}", primary.port);
    replica.check(&request, "OK");
    assert_same_data(&primary, &replica);
    assert_eq!(replica.info("master_host"), "localhost");
    replica.check(&request, "OK Already connected to specified master");
}

#[test]
fn a_primary_refuses_an_older_protocol_and_offers_its_own_to_a_newer() {
    let (primary, id) = (Server::start(1), "0".repeat(40));
    primary.check(
        &format!("REPLSYNC OPEN 0 {id} 1 {id} 0"),
        "-ERR this primary needs replication protocol version 1: upgrade the replica",
    );
    assert_eq!(primary.syncs(), (0, 0));
    let grant = primary
        .client()
        .call(["REPLSYNC", "OPEN", "2", &id, "", "1", &format!("0 {id}"), "unguarded", "more"])
        .to_string();
    assert!(grant.starts_with("1 full "), "{grant}");
}

#[test]
fn a_replica_says_why_it_cannot_follow_and_keeps_its_data() {
    let (listener, mut replica) = (TcpListener::bind("127.0.0.1:0").unwrap(), Server::start(2));
    replica.check("SET a 1", "OK");
    replica.follow(listener.local_addr().unwrap().port());
    let (mut link, _) = listener.accept().unwrap();
    assert!(link.read(&mut [0; 1024]).unwrap() > 0);
    link.write_all(b"+2 full\r\n").unwrap();
    assert!(replica.process.await_output("replication protocol version 2").is_some());
    let (mut link, _) = listener.accept().unwrap();
    assert!(link.read(&mut [0; 1024]).unwrap() > 0);
    link.write_all(b"HTTP/1.1 400 Bad Request\r\n").unwrap();
    assert!(replica.process.await_output("it is not a Quorate server").is_some());
    replica.check("GET a", "1");
}

#[test]
fn info_and_role_describe_both_ends() {
    let primary = Server::start(4);
    let (replica, mut c) = (primary.replica(2), primary.client());
    c.pipeline(["SET a 1", "WAIT 1 0", "WAIT 2 30"]);
    let (offset, history) = (primary.number("master_repl_offset"), primary.info("master_replid"));
    primary.check("ROLE", &format!("[master, {offset}, [[127.0.0.1, {}, {offset}]]]", replica.port));
    replica.check("ROLE", &format!("[slave, 127.0.0.1, {}, connected, {offset}]", primary.port));
    let line = format!("ip=127.0.0.1,port={},state=online,offset={offset},lag=", replica.port);
    assert!(primary.info("slave0").strip_prefix(&line).unwrap().parse::<u32>().is_ok());
    assert_eq!([primary.info("role"), replica.info("role")], ["master", "slave"]);
    assert_eq!(replica.number("master_port"), i64::from(primary.port));
    assert_eq!((replica.number("slave_repl_offset"), &replica.info("master_replid")), (offset, &history));

    let percentiles = primary.info("latency_percentiles_usec_wait");
    let (names, micros): (Vec<_>, Vec<_>) =
        percentiles.split(',').filter_map(|pair| pair.split_once('=')).unzip();
    assert_eq!(names, ["p50", "p99", "p99.9"]);
    assert!(micros[2].parse::<f64>().unwrap() >= 30_000.0, "{percentiles}");
    assert_eq!((primary.number("wait_calls"), primary.number("wait_timeouts")), (2, 1));

    replica.promote();
    assert_ne!(replica.info("master_replid"), history);
    assert_eq!((replica.info("master_replid2"), replica.number("second_repl_offset")), (history, offset + 1));
    primary.await_info("connected_slaves", "0");
}

#[test]
fn client_kill_cuts_a_replica_from_either_end() {
    let primary = Server::start(4);
    let replica = primary.replica(2);
    for (server, kind, resyncs) in [(&primary, "replica", "1"), (&replica, "master", "2")] {
        server.check(&format!("CLIENT KILL TYPE {kind}"), "1");
        primary.await_info("sync_partial_ok", resyncs);
        primary.await_replica(&replica);
    }
}
