//! What a start does with files that are torn, damaged, missing, foreign or in use.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use quorate::log::format::{HEAD_LEN, Identity, decode_head, encode_head};

use crate::support::*;

const FIRST_LOG: &str = "quorate-log/1-0.log";

fn overwrite(server: &Server, name: &str, at: u64, bytes: &[u8]) {
    File::options().write(true).open(server.path(name)).unwrap().write_all_at(bytes, at).unwrap();
}

fn len_of(server: &Server, name: &str) -> u64 {
    server.path(name).metadata().unwrap().len()
}

fn cut(server: &Server, name: &str, len: u64) {
    File::options().write(true).open(server.path(name)).unwrap().set_len(len).unwrap();
}

/// Two shards, and ten keys of the first that its log is known to have synced. Nothing more is synced unasked.
fn with_synced_keys() -> (Server, Client) {
    let server = Server::start_with(2, "--appendfsync no --save=");
    let mut c = server.client_on(0);
    (0..10)
        .for_each(|number| c.check(format!("SET {} value", key_on(&format!("synced{number}:"), 0, 2)), "OK"));
    c.check("WAITAOF 1 0 0", "[1, 0]");
    eventually("the sync is marked", || {
        let bytes = fs::read(server.path(FIRST_LOG)).unwrap();
        decode_head(bytes.first_chunk().unwrap()).unwrap().1 == bytes.len() as u64
    });
    (server, c)
}

pub fn run_tool(server: &Server, options: &str) -> (bool, String) {
    let mut process = Process::spawn(quorate(&format!("--dir {} {options}", server.path("").display())));
    (process.await_exit().success(), process.output())
}

#[test]
fn a_torn_tail_is_dropped_with_all_that_came_after_it_on_any_shard() {
    let tears: [fn(&Server, u64); 3] = [
        |server, start| cut(server, FIRST_LOG, start + 20),
        |server, start| overwrite(server, FIRST_LOG, start, &[0; 30]),
        |server, start| overwrite(server, FIRST_LOG, start + 5, &[0xff; 8]),
    ];
    for tear in tears {
        let (mut server, mut c) = with_synced_keys();
        let [first, second, elsewhere] =
            [("first", 0), ("second", 0), ("elsewhere", 1)].map(|(name, shard)| key_on(name, shard, 2));
        let start = len_of(&server, FIRST_LOG);
        [&first, &second].into_iter().for_each(|key| c.check(format!("SET {key} 1"), "OK"));
        server.client_on(1).check(format!("SET {elsewhere} 1"), "OK");
        server.process.kill();
        tear(&server, start);
        server.restart(2, "");
        assert!(server.process.output().contains("unsynced bytes is dropped from"));
        server.check("DBSIZE", "10");
        // The offsets that were cut are used again, and must not bring back what had them before.
        (0..5).for_each(|_| drop(server.client().call("INCR later")));
        server.restart(2, "");
        server.check(&format!("MGET later {first} {second} {elsewhere}"), "[5, (nil), (nil), (nil)]");
    }
}

#[test]
fn damage_to_synced_data_stops_the_start_and_changes_nothing() {
    type Case = (fn(&Server), &'static str, &'static str);
    let cases: [Case; 8] = [
        (
            |server| overwrite(server, FIRST_LOG, len_of(server, FIRST_LOG) - 2, b"?"),
            FIRST_LOG,
            "is damaged at byte",
        ),
        (
            |server| cut(server, FIRST_LOG, HEAD_LEN as u64),
            FIRST_LOG,
            "ends at byte 4096, although it was synced",
        ),
        (|server| cut(server, FIRST_LOG, 0), FIRST_LOG, "it is cut short"),
        (|server| fs::remove_file(server.path("quorate-log/1-1.log")).unwrap(), "1-1.log", "No such file"),
        (|server| overwrite(server, FIRST_LOG, 8, &[2]), FIRST_LOG, "format version 2"),
        (|server| overwrite(server, "quorate-log/manifest", 12, b"7"), "manifest", "format version 7"),
        (|server| overwrite(server, "quorate-log/manifest", 40, b"?"), "manifest", "it is damaged"),
        (|server| fs::remove_file(server.path("quorate-log/manifest")).unwrap(), "manifest", "No such file"),
    ];
    for (damage, file, cause) in cases {
        let (mut server, _) = with_synced_keys();
        server.process.kill();
        damage(&server);
        let message = server.fail_to_restart("");
        assert!([file, cause, "--inspect"].iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn damage_is_found_in_a_base_and_in_a_log_that_was_closed() {
    let mut server = Server::start_with(1, "--save=");
    fill(&server, "key", 100, 100);
    server.compact();
    server.check("SET last 1", "OK");
    server.terminate();
    let log = fs::read(server.path("quorate-log/2-0.log")).unwrap();
    cut(&server, "quorate-log/2-0.log", log.len() as u64 - 1);
    assert!(server.fail_to_restart("").contains("2-0.log"));
    fs::write(server.path("quorate-log/2-0.log"), log).unwrap();
    overwrite(&server, "quorate-log/2.rdb", len_of(&server, "quorate-log/2.rdb") - 30, b"?");
    assert!(server.fail_to_restart("").contains("2.rdb: it is damaged"));
}

#[test]
fn the_operator_can_inspect_and_salvage() {
    let (mut server, _) = with_synced_keys();
    assert!(run_tool(&server, "--inspect").1.contains("another server holds it"));
    server.process.kill();
    let (is_sound, report) = run_tool(&server, "--inspect");
    assert!(is_sound && report.contains("The files are sound, and hold 10 keys."), "{report}");
    overwrite(&server, FIRST_LOG, len_of(&server, FIRST_LOG) - 2, b"?");
    for has_manifest in [true, false] {
        if !has_manifest {
            fs::remove_file(server.path("quorate-log/manifest")).unwrap();
        }
        let (before, (is_sound, report)) = (files_in(&server.path("")), run_tool(&server, "--inspect"));
        assert!(!is_sound && report.contains("up to offset 9 can be read, which gives 9 keys"), "{report}");
        let mut rescued = Server::start_with(1, "--appendonly no --save=");
        let salvage = format!("--salvage {}", rescued.path("dump.rdb").display());
        assert!(run_tool(&server, &salvage).0 && !run_tool(&server, &salvage).0, "it overwrites no file");
        assert!(files_in(&server.path("")) == before);
        rescued.restart(2, "");
        rescued.check("DBSIZE", "9");
    }
}

#[test]
fn a_directory_has_one_server() {
    let server = Server::start(1);
    let (has_started, message) = run_tool(&server, "--port 0");
    assert!(!has_started && message.contains("another server holds it"), "{message}");
    let cache = Server::start_with(1, "--appendonly no --save=");
    Server::start_with(1, &format!("--appendonly no --save= --dir {}", cache.path("").display()))
        .check("PING", "PONG");
}

#[test]
fn a_dump_put_beside_the_log_stops_the_start_and_says_how_to_choose() {
    let mut server = Server::start(2);
    server.client().pipeline(["SET a backed-up", "SAVE", "SET a later"]);
    let backup = fs::read(server.path("dump.rdb")).unwrap();
    server.restart(2, "");
    server.check("GET a", "later");

    // Even the very dump that was there counts, once somebody has put it back.
    server.process.kill();
    fs::write(server.path("dump.rdb"), &backup).unwrap();
    let message = server.fail_to_restart("");
    assert!(
        message.contains("dump.rdb was put beside the log") && message.contains("To start from the dump"),
        "{message}"
    );
    fs::rename(server.path("quorate-log"), server.path("old-log")).unwrap();
    server.restart(2, "");
    server.check("GET a", "backed-up");
    server.restart(2, "");
    server.check("GET a", "backed-up");
}

#[test]
fn writes_keep_their_history_when_only_the_older_file_has_lost_its_tail() {
    let mut server = Server::start_with(1, "--save=");
    server.restart(1, "--save=");
    let history = server.info("master_replid");
    // The compaction gets as far as a new file, and cannot write its base.
    fs::create_dir(server.path("quorate-log/3.rdb")).unwrap();
    server.client().call("BGREWRITEAOF");
    server.await_info("aof_last_bgrewrite_status", "err");
    server.check("SET a 1", "OK");
    server.process.kill();
    cut(&server, "quorate-log/2-0.log", 0);
    overwrite(
        &server,
        "quorate-log/2-0.log",
        0,
        &encode_head(Identity { generation: 2, shard: 0, shards: 1 }),
    );
    server.restart(1, "--save=");
    server.check("GET a", "1");
    assert_eq!(server.info("master_replid2"), history);
}

#[test]
fn a_copy_of_the_whole_directory_starts_again_and_again_with_the_log_off() {
    let mut original = Server::start(2);
    original.client().pipeline(["SET a 1", "SAVE", "SET b 2"]);
    original.process.kill();
    let mut copy = Server::start_with(1, "--appendonly no --save=");
    fs::create_dir(copy.path("quorate-log")).unwrap();
    for (path, bytes) in files_in(&original.path("")) {
        fs::write(copy.path("").join(path.strip_prefix(original.path("")).unwrap()), bytes).unwrap();
    }
    for options in ["--appendonly no", "--appendonly no", ""] {
        copy.restart(3, options);
        copy.check("EXISTS a b", "2");
    }
}
