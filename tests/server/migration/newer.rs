//! Field expiry and the newer parts of streams, to and from the peers.

use super::*;

const FAR: &str = "4102444800000";

fn write_newer_data(server: &Server) {
    let mut client = server.client();
    for (key, fields) in [("small", 3), ("large", 700)] {
        client.pipeline((0..fields).map(|field| format!("HSET {key} f{field} {field}")));
        client.check(format!("HPEXPIREAT {key} {FAR} FIELDS 1 f0"), "[1]");
        client.check(format!("HPEXPIREAT {key} 4102444800777 FIELDS 1 f2"), "[1]");
    }
}

/// Leaves an entry released, and gives the id of one that a producer has sent.
fn write_newer_stream(server: &Server) -> String {
    let mut client = server.client();
    client.pipeline([
        "XADD s 1 f v",
        "XADD s 2 f v",
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g c STREAMS s >",
    ]);
    client.check("XNACK s g FAIL IDS 1 2", "1");
    client.check("XCFGSET s IDMP-DURATION 5000", "OK");
    client.call("XADD s IDMPAUTO p * a 1 bb 2").to_string()
}

#[track_caller]
fn assert_has_newer_stream(server: &Server, sent: &str) {
    server.check("XPENDING s g IDLE 999999 - + 9", "[[2-0, , -1, 1]]");
    server.check("XADD s IDMPAUTO p * bb 2 a 1", sent);
}

#[test]
fn all_commands_reach_redis_8_and_valkey_and_come_back() {
    let (primary, peers) = (Server::start(3), Server::peers(AT_ONCE).skip(1).collect::<Vec<_>>());
    write_newer_data(&primary);
    peers.iter().for_each(|peer| join(peer, primary.port));
    write_from(differential::generator_of_all(differential::seed()), &primary, 400);
    for peer in &peers {
        primary.await_replica(peer);
        let hashes =
            |server| dump(server).into_iter().filter(|(_, stored)| stored.kind != "stream").collect::<Dump>();
        assert_eq!(hashes(&primary).keys().collect::<Vec<_>>(), hashes(peer).keys().collect::<Vec<_>>());
        assert!(
            hashes(&primary)
                .values()
                .zip(hashes(peer).values())
                .all(|(ours, theirs)| ours.field_deadlines == theirs.field_deadlines)
        );
        assert_eq!(peer.number("unexpected_error_replies"), 0, "{}", peer.process.output());
    }
    assert_eq!(primary.number("sync_full"), 2);
    for peer in &peers {
        peer.promote();
        write_newer_data(peer);
        assert_alike(peer, &follower_of(peer.port, 2, ""));
    }
}

#[test]
fn producers_and_released_entries_cross_a_link_both_ways() {
    for is_in_snapshot in [false, true] {
        let (ours, redis) = (Server::start(2), peer(1, AT_ONCE));
        let (others_replica, valkey) = (Server::start(2), peer(2, ""));
        let link_to_us = || [&redis, &valkey].into_iter().for_each(|peer| join(peer, ours.port));
        (!is_in_snapshot).then(link_to_us);
        let sent = write_newer_stream(&ours);
        is_in_snapshot.then(link_to_us);
        settle(&ours, 2);
        // Valkey has nothing released, so there the entry waits with a consumer of no name.
        assert!(valkey.client().call("XPENDING s g IDLE 999999 - + 9").to_string().starts_with("[[2-0, , "));
        redis.promote();
        assert_has_newer_stream(&redis, &sent);
        redis.check("FLUSHALL", "OK");
        (!is_in_snapshot).then(|| join(&others_replica, redis.port));
        let sent = write_newer_stream(&redis);
        is_in_snapshot.then(|| join(&others_replica, redis.port));
        settle(&redis, 1);
        others_replica.promote();
        assert_has_newer_stream(&others_replica, &sent);
    }
}

#[test]
fn payloads_and_dumps_carry_them_to_each_peer() {
    let server = Server::start(2);
    write_newer_data(&server);
    let sent = write_newer_stream(&server);
    for (index, audience, magic) in [(1, "redis", "REDIS0014"), (2, "valkey", "VALKEY080")] {
        let target = peer(index, "");
        server.check(&format!("MIGRATE 127.0.0.1 {} small 0 9000 COPY", target.port), "OK");
        target.check("HPEXPIRETIME small FIELDS 2 f0 f1", &format!("[{FAR}, -1]"));
        let payload = target.client().call("DUMP small");
        server.client().check([&b"RESTORE"[..], b"small", b"0", payload.bytes(), b"REPLACE"], "OK");
        server.client().pipeline([format!("CONFIG SET rdb-audience {audience}"), "SAVE".into()]);
        assert!(std::fs::read(server.path("dump.rdb")).unwrap().starts_with(magic.as_bytes()));
        let loaded = peer(index, &format!("--dir {}", server.path("").display()));
        loaded.check("HPEXPIRETIME large FIELDS 3 f0 f1 f2", &format!("[{FAR}, -1, 4102444800777]"));
        loaded.check("HPEXPIRETIME small FIELDS 1 f0", &format!("[{FAR}]"));
        (index == 1).then(|| assert_has_newer_stream(&loaded, &sent));
    }
    let old = peer(0, "");
    let refusal = server.client().call(format!("MIGRATE 127.0.0.1 {} small 0 9000", old.port));
    assert!(refusal.to_string().contains("payload version"), "{refusal}");
    server.check("HLEN small", "3");
}

#[test]
fn a_replica_too_old_for_field_expiry_is_told_so_and_gets_no_such_value() {
    let (primary, mut old) = (Server::start(2), peer(0, ""));
    join(&old, primary.port);
    settle(&primary, 1);
    let mut client = primary.client();
    client.check(format!("HSETEX session PXAT {FAR} FIELDS 1 token secret"), "1");
    client.check("WAIT 1 300", "0");
    assert!(old.process.await_output("hash fields that expire").is_some());
    old.check("MGET settled session", "[1, (nil)]");
    old.check("EXISTS session", "0");
    client.check("HPERSIST session FIELDS 1 token", "[1]");
    settle(&primary, 1);
    old.check("HGET session token", "secret");
}

#[test]
fn redis_cli_fetches_only_the_functions() {
    let server = Server::start(2);
    write_newer_data(&server);
    server.client().check(["FUNCTION", "LOAD", LIBRARY], "lib");
    let folder = tempfile::tempdir().unwrap();
    output_of(redis_program(
        "redis-cli",
        &format!("-p {} --functions-rdb {}/dump.rdb", server.port, folder.path().display()),
    ));
    let loaded = peer(0, &format!("--dir {}", folder.path().display()));
    loaded.check("DBSIZE", "0");
    loaded.check("FCALL bump 2 times bumps", "1");
}
