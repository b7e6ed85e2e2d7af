//! Moving the role of primary between Quorate and its peers.

use std::sync::mpsc::{self, TryRecvError};

use super::*;

/// Runs `switch` while a client counts on whichever server takes writes. Every count must follow the last.
fn while_counting(servers: [&Server; 2], switch: impl FnOnce()) {
    std::thread::scope(|scope| {
        let (running, stopped) = mpsc::channel::<()>();
        scope.spawn(move || {
            let (mut clients, mut current, mut last) = (servers.map(Server::client), 0, 0);
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                match clients[current].try_pipeline(["INCR counted"]).as_deref() {
                    Some([Reply::Integer(count)]) => {
                        assert_eq!(*count, std::mem::replace(&mut last, *count) + 1)
                    }
                    _ => (clients[current], current) = (servers[current].client(), 1 - current),
                }
            }
        });
        let _running = running;
        switch();
    });
}

fn await_more_counts(server: &Server) {
    let count = || server.client().call("GET counted").to_string().parse().unwrap_or(0);
    let before = count();
    eventually("the count goes on", || count() > before + 10);
}

#[test]
fn failover_moves_in_and_back_out_under_writes_and_loses_none() {
    for peer in Server::peers(AT_ONCE) {
        populate(&peer, 50);
        let ours = follower_of(peer.port, 3, "");
        let below = follower_of(ours.port, 2, "");
        while_counting([&peer, &ours], || {
            for (seed, (from, to)) in
                [(&peer, &ours), (&ours, &peer), (&peer, &ours), (&ours, &peer)].into_iter().enumerate()
            {
                let mut client = from.client();
                client.check(["FUNCTION", "LOAD", "REPLACE", LIBRARY], "lib");
                client.pipeline([
                    ["EVAL", SCRIPT, "0"].into(),
                    "FCALL bump 2 times bumps".into(),
                    Request::from(format!("SET turn{seed} 1 EX 1000")),
                ]);
                await_more_counts(from);
                client.check_eventually(format!("FAILOVER TO 127.0.0.1 {}", to.port), "OK");
                to.await_info("role", "master");
                from.await_info("master_link_status", "up");
                await_more_counts(to);
            }
        });
        settle(&peer, 1);
        assert_alike(&peer, &ours);
        eventually("the chain catches up", || below.client().call("GET settled").to_string() == "1");
        assert_alike(&ours, &below);
        assert_eq!((peer.syncs(), peer.number("unexpected_error_replies")), ((1, 2), 0));
    }
}

#[test]
fn a_forced_failover_to_a_peer_that_lags_ends_with_equal_data() {
    let (ours, peer) = (Server::start(2), Server::peers(AT_ONCE).next().unwrap());
    ours.check("SET early 1", "OK");
    join(&peer, ours.port);
    settle(&ours, 1);
    peer.process.pause();
    fill(&ours, "late", 3000, 10_000);
    ours.check(&format!("FAILOVER TO 127.0.0.1 {} FORCE TIMEOUT 10", peer.port), "OK");
    ours.await_info("role", "slave");
    peer.process.resume();
    ours.await_info("master_link_status", "up");
    settle(&peer, 1);
    assert_alike(&peer, &ours);
    assert_eq!(peer.syncs(), (1, 0));
}

fn sentinel_of(primary: &Server) -> (Server, tempfile::NamedTempFile) {
    let (file, port) = (tempfile::NamedTempFile::new().unwrap(), fixed_port());
    let settings = format!(
        "port {port}\nbind 127.0.0.1\nsentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1500\n",
        primary.port
    );
    std::fs::write(&file, settings).unwrap();
    let mut process = Process::spawn(redis_program("redis-sentinel", file.path().to_str().unwrap()));
    assert!(process.await_output("+monitor").is_some());
    (Server { port, process }, file)
}

#[test]
fn sentinel_does_not_prefer_a_redis_that_it_knew_as_the_primary() {
    let peer = Server::peers(AT_ONCE).next().unwrap();
    let [mut first, mut second] = [2, 1].map(|shards| Server::start_at_fixed_port(shards, ""));
    [&first, &second].into_iter().for_each(|ours| join(ours, peer.port));
    fill(&peer, "key", 1000, 1000);
    settle(&peer, 2);
    let (sentinel, _file) = sentinel_of(&peer);
    let mut asker = sentinel.client();
    let mut leader = move || asker.call("SENTINEL GET-MASTER-ADDR-BY-NAME main").items()[1].to_string();
    sentinel.client().check_eventually("SENTINEL FAILOVER main", "OK");
    eventually("a Quorate leads", || leader() != peer.port.to_string());
    if leader() == second.port.to_string() {
        std::mem::swap(&mut first, &mut second);
    }
    // Sentinel would do the same, but only after eight seconds.
    peer.client().check_prefix(format!("REPLICAOF 127.0.0.1 {}", first.port), "OK");
    settle(&first, 2);
    fill(&first, "more", 1000, 1000);
    settle(&first, 2);
    assert!(peer.number("slave_repl_offset") > second.number("master_repl_offset"));
    eventually("Sentinel has seen both as replicas", || {
        let replicas = sentinel.client().call("SENTINEL REPLICAS main").to_string();
        replicas.matches(&format!("master-port, {}", first.port)).count() == 2
    });
    first.process.kill();
    eventually("another leads", || leader() != first.port.to_string());
    assert_eq!(leader(), second.port.to_string());
    assert!(second.client().call("GET more:999").bytes().ends_with(b"999"));
}

#[test]
fn a_replica_outranks_its_redis_sibling_even_after_a_restart_without_the_primary() {
    let (mut primary, peer) = (Server::start(2), Server::redis());
    let mut replica = primary.replica(2);
    assert_eq!(replica.info("slave_repl_offset"), replica.info("master_repl_offset"));
    join(&peer, primary.port);
    fill(&primary, "key", 100, 1000);
    settle(&primary, 2);
    eventually("it outranks", || replica.number("slave_repl_offset") > peer.number("slave_repl_offset"));
    primary.process.kill();
    replica.terminate();
    replica.restart(2, &format!("--replicaof 127.0.0.1 {}", primary.port));
    assert!(replica.number("slave_repl_offset") > peer.number("slave_repl_offset"));
}

#[test]
fn both_directions_run_over_tls_with_a_password() {
    let (authority, [their_port, our_port]) = (Authority::new(), [fixed_port(), fixed_port()]);
    let options = |port| {
        let files = authority.server_options();
        format!("--tls-port {port} {files} --tls-replication yes --masteruser copier --masterauth secret")
    };
    let peer = Server::peers(&format!("{AT_ONCE} {}", options(their_port))).next().unwrap();
    let ours = Server::start_with(2, &format!("--port any {}", options(our_port)));
    for server in [&peer, &ours] {
        server.check("ACL SETUSER copier on >secret +psync +replconf +ping", "OK");
    }
    populate(&peer, 50);
    join(&ours, their_port);
    for (from, to, port) in [(&peer, &ours, our_port), (&ours, &peer, their_port)] {
        from.client().check_eventually(format!("FAILOVER TO 127.0.0.1 {port}"), "OK");
        to.await_info("role", "master");
        fill(to, &port.to_string(), 100, 10_000);
        settle(to, 1);
        assert_alike(&peer, &ours);
    }
}
