//! Whole RDB files, to and from real servers.

use std::fs;
use std::path::Path;

use quorate::rdb;
use quorate::store::Thresholds;
use serde_json::json;

use crate::support::*;

const LIBRARY: &str = "#!lua name=moved\nredis.register_function('answer', function() return 42 end)";

fn populate_all(server: &Server, size: usize) {
    populate(server, size);
    let mut c = server.client();
    c.check(["FUNCTION", "LOAD", LIBRARY], "moved");
    c.pipeline(["PEXPIREAT hash 99999999999999", "SELECT 15", "SET far away PXAT 88888888888888"]);
}

fn saved(server: &Server) -> Vec<u8> {
    server.check("SAVE", "OK");
    fs::read(server.path("dump.rdb")).unwrap()
}

fn stopped_with(dump: &[u8]) -> Server {
    let mut server = Server::start_with(1, "--appendonly no --save=");
    server.process.kill();
    fs::write(server.path("dump.rdb"), dump).unwrap();
    server
}

#[test]
fn dumps_go_to_and_from_redis_and_valkey() {
    let original = Server::start(4);
    populate_all(&original, 1500);
    let (expected, ours) = (dump(&original), saved(&original));
    assert!(ours.starts_with(b"REDIS0010"));
    // The policy makes them write each key's frequency too.
    for peer in
        Server::peers(&format!("--dir {} --maxmemory-policy allkeys-lfu", original.path("").display()))
    {
        peer.check("FCALL answer 0", "42");
        peer.check("SAVE", "OK");
        let mut server = stopped_with(&fs::read(original.path("dump.rdb")).unwrap());
        fs::write(original.path("dump.rdb"), &ours).unwrap();
        for shards in [3, 1] {
            server.restart(shards, "");
            assert_holds(&server, &expected);
            server.check("FCALL answer 0", "42");
        }
    }
}

#[test]
fn every_encoding_that_the_peers_choose_is_read() {
    for options in
        ["--maxmemory-policy allkeys-lru", "--rdbcompression no --rdbchecksum no --list-compress-depth 1"]
    {
        for (peer, size) in Server::peers(options).zip([1500, 10, 1500]) {
            let same = Server::start(1);
            [&peer, &same].into_iter().for_each(|server| populate_all(server, size));
            let mut server = stopped_with(&saved(&peer));
            server.restart(2, "");
            assert_holds(&server, &dump(&same));
        }
    }
}

/// Redis 5.0.14 and 6.2.6 made these from `commands.txt`, with settings that give lists and streams several nodes.
#[test]
fn dumps_of_redis_5_and_6_are_read() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/old-redis");
    let same = Server::start(1);
    let mut c = same.client();
    for line in fs::read_to_string(fixtures.join("commands.txt")).unwrap().lines() {
        c.send_bytes(format!("{line}\r\n"));
        assert!(!matches!(c.read(), Reply::Error(_)), "{line}");
    }
    for name in ["5.0.rdb", "6.2.rdb"] {
        let mut server = stopped_with(&fs::read(fixtures.join(name)).unwrap());
        let options = format!("--dir {}", server.path("").display());
        // Their streams lack the counters of later versions, so those must be as Redis 7.2 guesses them.
        let mut guessed = dump(&Server::peers(&options).next().unwrap());
        let mut expected = dump(&same);
        for (place, stored) in expected.iter_mut().filter(|(_, stored)| stored.kind == "stream") {
            *stored = guessed.remove(place).unwrap();
            // Except for the first id of an empty one, which is 0-0 everywhere else.
            let Reply::Array(fields) = &mut stored.value else { panic!("XINFO gives an array") };
            for field in fields.iter_mut().filter(|field| field.to_string() == format!("{0}-{0}", u64::MAX)) {
                *field = Reply::Bulk("0-0".into());
            }
        }
        server.restart(3, "");
        assert_holds(&server, &expected);
    }
}

#[test]
fn redis_cli_fetches_a_dump_while_writes_go_on() {
    let server = Server::start(4);
    populate_all(&server, 1500);
    fill(&server, "stable", 20_000, 200);
    let mut cli = while_writing(&server, || {
        let mut cli =
            Process::spawn(redis_program("redis-cli", &format!("-p {} --rdb fetched.rdb", server.port)));
        assert!(cli.await_exit().success());
        cli
    });
    assert!(cli.await_output("Transfer finished with success").is_some());
    let redis = Server::peers(&format!("--dir {} --dbfilename fetched.rdb", cli.dir.path().display()))
        .next()
        .unwrap();
    redis.check("EXISTS stable:0 stable:19999 large-zset", "3");
}

#[test]
fn a_client_that_stops_reading_its_dump_is_dropped() {
    let server = Server::start_with(2, "--repl-timeout 1 --appendonly no");
    fill(&server, "key", 4000, 10_000);
    let mut c = server.client();
    c.send("SYNC");
    eventually("the snapshot ends", || {
        server.process.output().contains("A snapshot was not sent to the end")
    });
    server.check("DBSIZE", "4000");
}

#[test]
fn what_cannot_be_held_is_refused_by_name() {
    let redis = Server::redis_8();
    redis.client().pipeline(["SET plain 1", "ARSET sessions 0 a"]);
    let message = stopped_with(&saved(&redis)).fail_to_restart("");
    assert!(message.contains("dump.rdb: it holds an array (key \"sessions\" of database 0)"), "{message}");
    for (file, cause) in [
        (
            &b"REDIS0009\x07\x03doc\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03"[..],
            "module type ReJSON-RL (key \"doc\"",
        ),
        (b"REDIS0099\xff", "RDB version 99"),
        (b"REDIS0009\x00\x01a\x01b\xff12345678", "checksum"),
        (b"REDIS0009\x00\x01a\x80\x7f\xff\xff\xff", "cut short"),
        (b"", "not an RDB file"),
    ] {
        let message = stopped_with(file).fail_to_restart("");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn an_offset_that_leaves_no_room_to_count_on_is_not_taken_from_a_dump() {
    let position = json!({ "history": { "id": "a".repeat(40), "ancestors": [] }, "offset": u64::MAX });
    let standing = json!({ "position": position, "replicas": [], "siblings": [] });
    let label =
        json!({ "version": 1, "standing": standing, "is_clean": true, "file": { "inode": 0, "born": 0 } });
    let mut writer = rdb::FileWriter::new(Vec::new(), rdb::Dialect::Redis70);
    writer.field("quorate", &label.to_string());
    let mut server = stopped_with(&writer.finish().unwrap());
    server.restart(2, "");
    server.check("SET a 1", "OK");
    assert_eq!(server.info("master_repl_offset"), "1");
}

#[test]
fn no_change_to_a_file_makes_the_reader_panic_or_pass_it() {
    let mut rng = fastrand::Rng::with_seed(9);
    let read = |file: &[u8]| rdb::read_file(file, &Thresholds::default(), |_| Ok(()));
    for peer in Server::peers("") {
        populate_all(&peer, 10);
        let file = saved(&peer);
        read(&file).unwrap();
        for _ in 0..1500 {
            let (mut changed, at) = (file.clone(), rng.usize(9..file.len()));
            changed[at] ^= rng.u8(1..);
            assert!(read(&changed).is_err() && read(&file[..at]).is_err(), "byte {at}");
        }
    }
}

#[test]
fn dumps_and_full_syncs_are_compressed_unless_that_is_turned_off() {
    let sizes = ["yes", "no"].map(|switch| {
        let server = Server::start_with(2, &format!("--rdbcompression {switch}"));
        server.client().pipeline((0..5000).map(|i| format!("SET key:{i} {}", "x".repeat(200))));
        let replica = server.replica(3);
        assert_same_data(&server, &replica);
        (saved(&server).len() as i64, replica.number("total_net_repl_input_bytes"))
    });
    let [(small_file, short_sync), (file, sync)] = sizes;
    assert!(small_file * 4 < file && short_sync * 4 < sync, "{sizes:?}");
}
