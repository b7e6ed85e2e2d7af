//! Redis or Valkey as the replica of Quorate.

use super::*;

#[test]
fn every_kind_of_write_reaches_each_peer_without_an_error() {
    for shards in SHARD_COUNTS {
        let (primary, peers) = (Server::start(shards), Server::peers("").collect::<Vec<_>>());
        let middle = primary.replica(2);
        populate(&primary, 300);
        primary.client().check(["FUNCTION", "LOAD", LIBRARY], "lib");
        peers[1].check("CONFIG SET repl-diskless-load swapdb", "OK");
        let sources = [&primary, &primary, if shards == 1 { &primary } else { &middle }];
        while_writing(&primary, || {
            peers.iter().zip(sources).for_each(|(peer, source)| join(peer, source.port))
        });
        for round in 0..6 {
            write_at_random(&primary, 100 * shards as u64 + round, 100);
            primary.await_replica(&middle);
            for (peer, source) in peers.iter().zip(sources) {
                source.await_replica(peer);
                assert_alike(&primary, peer);
                assert_eq!(peer.number("unexpected_error_replies"), 0, "{}", peer.process.output());
            }
        }
        assert_eq!(primary.number("sync_full") + middle.number("sync_full"), 4, "one for each replica");
    }
}

#[test]
fn what_has_no_plain_command_is_still_copied() {
    let (primary, peers) = (Server::start(2), Server::peers("").collect::<Vec<_>>());
    peers.iter().for_each(|peer| join(peer, primary.port));
    populate(&primary, 3000);
    let (mut client, mut subscriber) = (primary.client(), peers[0].client());
    subscriber.call("SUBSCRIBE news");
    for key in ["stream", "emptied", "unused", "large-hash", "large-list"] {
        let payload = client.call(["DUMP", key]);
        client.check([b"RESTORE", format!("{key}-copy").as_bytes(), b"900000", payload.bytes()], "OK");
    }
    let library = |name: &str, function: &str| {
        format!("#!lua name={name}\nredis.register_function('{function}', function() return 1 end)")
    };
    let load = |client: &mut Client, functions: [&str; 2]| {
        client.check("FUNCTION FLUSH", "OK");
        client.check(["FUNCTION", "LOAD", &library("a", functions[0])], "a");
        client.check(["FUNCTION", "LOAD", &library("b", functions[1])], "b");
        client.call("FUNCTION DUMP")
    };
    let traded = load(&mut client, ["one", "two"]);
    load(&mut client, ["two", "one"]);
    client.check([&b"FUNCTION"[..], b"RESTORE", traded.bytes(), b"REPLACE"], "OK");
    client.check(["APPEND", "empty", ""], "0");
    client.pipeline([
        "FUNCTION DELETE a",
        "BITFIELD grown OVERFLOW FAIL INCRBY u2 800 9",
        "PUBLISH news hello",
    ]);
    client.pipeline(["SET brief 1 PX 20", "SELECT 2", "SET a 1", "MOVE a 3", "SWAPDB 3 4", "SELECT 0"]);
    subscriber.expect("[message, news, hello]");
    client.pipeline([
        "XGROUP CREATE stream late 1-9 ENTRIESREAD 1",
        "XREADGROUP GROUP g carol COUNT 2 STREAMS stream >",
    ]);
    peers[0]
        .client()
        .check_eventually("XINFO GROUPS stream", &client.call("XINFO GROUPS stream").to_string());
    // Reading the count on a replica caches it there.
    for round in 0..3 {
        client.pipeline((0..2000).map(|item| format!("PFADD sketch {round}:{item}")));
        settle(&primary, 3);
        let count = client.call("PFCOUNT sketch");
        peers.iter().for_each(|peer| assert_eq!(peer.client().call("PFCOUNT sketch"), count));
    }
    for peer in &peers {
        eventually("the expiry arrives", || peer.client().call("DBSIZE") == client.call("DBSIZE"));
        assert_alike(&primary, peer);
        assert_eq!(peer.number("unexpected_error_replies"), 0, "{}", peer.process.output());
    }
}

#[test]
fn a_batch_is_atomic_there_and_batches_keep_their_order() {
    let (primary, peer) = (Server::start(4), Server::redis());
    let keys: Vec<_> = (0..4).map(|shard| key_on("k", shard, 4)).collect();
    join(&peer, primary.port);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut client = primary.client();
            for round in 1..=1000 {
                client.check(format!("MSET {} {round}", keys.join(&format!(" {round} "))), "OK");
            }
        });
        let (mut reader, mut last) = (peer.client(), 0);
        while !writer.is_finished() || last < 1000 {
            let values = reader.call(format!("MGET {}", keys.join(" ")));
            assert!(values.items().iter().all(|value| *value == values.items()[0]), "{values}");
            let round = values.items()[0].to_string().parse().unwrap_or(0);
            assert!(round >= std::mem::replace(&mut last, round));
        }
    });
}

#[test]
fn it_counts_in_every_guarantee_only_for_what_it_has() {
    for peer in Server::peers("--appendonly yes --masteruser copier --masterauth secret") {
        let primary = Server::start_with(2, "--min-replicas-to-write 1");
        let mut client = primary.client();
        client.check("ACL SETUSER copier on >secret +psync +replconf +ping", "OK");
        client.check_prefix("SET a 0", "-NOREPLICAS");
        join(&peer, primary.port);
        client.check_eventually("SET a 1", "OK");
        client.check("WAIT 1 0", "1");
        assert_eq!(client.call("WAITAOF 0 1 0").items()[1].integer(), 1);
        assert!(client.call("CLIENT LIST TYPE replica").to_string().contains("user=copier"));
        peer.process.pause();
        client.check("SET a 2", "OK");
        client.check("WAIT 1 100", "0");
        assert_eq!(client.call("WAITAOF 0 1 100").items()[1].integer(), 0);
        client.check("CONFIG SET sync-replicas 1", "OK");
        client.send("SET a 3");
        client.expect_silence();
        peer.process.resume();
        client.expect("OK");
        peer.check("GET a", "3");
    }
}

#[test]
fn it_resumes_after_a_cut_as_far_as_the_backlog_reaches() {
    for peer in Server::peers("") {
        let primary = Server::start_with(3, "--repl-backlog-size 200mb");
        let proxy = Proxy::to(&primary);
        join(&peer, proxy.port);
        while_writing(&primary, || {
            primary.client().check_eventually("CLIENT KILL TYPE replica", "1");
            primary.await_info("sync_partial_ok", "1");
            settle(&primary, 1);
            proxy.abandon_links();
            primary.await_info("sync_partial_ok", "2");
        });
        settle(&primary, 1);
        assert_alike(&primary, &peer);
        assert_eq!(primary.syncs(), (1, 2));
        proxy.disconnect();
        primary.check("CONFIG SET repl-backlog-size 16kb", "OK");
        fill(&primary, "more", 1000, 1000);
        proxy.connect_to(&primary);
        settle(&primary, 1);
        assert_alike(&primary, &peer);
        assert_eq!(primary.syncs(), (2, 2));
    }
}

#[test]
fn one_that_stops_reading_is_dropped_at_the_output_limit() {
    let (primary, peer) = (Server::start_with(2, "--appendonly no"), Server::redis());
    primary.client().check(["CONFIG", "SET", "client-output-buffer-limit", "replica 1mb 0 0"], "OK");
    join(&peer, primary.port);
    primary.client().check(["SET", "large", &"x".repeat(20 << 20)], "OK");
    settle(&primary, 1);
    assert_eq!(primary.syncs(), (1, 0));
    peer.process.pause();
    eventually("it is dropped", || {
        fill(&primary, "key", 100, 10_000);
        primary.number("connected_slaves") == 0
    });
    assert!(primary.process.output().contains("further behind than client-output-buffer-limit"));
}

#[test]
fn redis_cli_can_listen_to_the_stream_and_confirms_nothing() {
    let primary = Server::start(2);
    let mut listener = Process::spawn(redis_program("redis-cli", &format!("-p {} --replica", primary.port)));
    let mut client = primary.client();
    eventually("it shows a write", || {
        client.call("INCR n");
        listener.output().contains("\"SET\",\"n\"")
    });
    client.check("WAIT 1 50", "0");
    listener.kill();
    primary.await_info("connected_slaves", "0");
}

#[test]
fn a_bad_handshake_or_acknowledgement_changes_nothing() {
    let primary = Server::start(2);
    let mut link = primary.client();
    link.check_prefix("PSYNC ? -1", "-ERR PSYNC needs REPLCONF capa eof");
    link.check_prefix("REPLCONF listening-port 70000", "-ERR value is not an integer");
    link.check_prefix(["REPLCONF", "ip-address", "a\r\nb"], "-ERR");
    link.check("REPLCONF capa eof", "OK");
    link.check_prefix("PSYNC ? x", "-ERR value is not an integer");
    link.check("PSYNC ? -1 FAILOVER", "-ERR PSYNC FAILOVER can't be sent to a master.");
    link.check_prefix("PSYNC ? -1", "FULLRESYNC");
    eventually("it is dropped", || {
        let _ = std::io::Write::write_all(&mut link.socket(), b"REPLCONF ACK 999999\r\n");
        primary.number("connected_slaves") == 0
    });
    primary.check("WAIT 1 10", "0");
}
