//! The log and the dump across restarts, and when the disk fails.

use std::fs;
use std::path::Path;

use crate::support::*;

const NO_DUMPS: &str = "--save=";
const LIBRARY: &str = "#!lua name=kept\nredis.register_function('answer', function() return 42 end)";

fn log_size(server: &Server) -> usize {
    files_in(&server.path("quorate-log")).values().map(Vec::len).sum()
}

#[test]
fn everything_comes_back_after_a_kill_whatever_the_shard_count() {
    let mut server = Server::start(4);
    populate(&server, 300);
    let mut c = server.client();
    c.check(["FUNCTION", "LOAD", LIBRARY], "kept");
    c.pipeline([
        "SELECT 3",
        "SET volatile v EX 100000",
        "SET gone v",
        "FLUSHDB",
        "SET after v PX 99999999",
        "SWAPDB 3 5",
    ]);
    for (round, shards) in [1, 3, 4, 2].into_iter().enumerate() {
        while_writing(&server, || ());
        if round == 2 {
            server.compact();
        }
        let (before, offset) = (dump(&server), server.info("master_repl_offset"));
        server.restart(shards, "");
        assert_eq!(server.info("master_repl_offset"), offset);
        assert_holds(&server, &before);
        server.check("FCALL answer 0", "42");
    }
}

#[test]
fn a_write_that_was_answered_survives_an_immediate_kill() {
    for policy in ["always", "everysec", "no"] {
        let options = format!("--appendfsync {policy}");
        let mut server = Server::start_with(4, &options);
        for round in 1..=4 {
            server.check("INCR count", &round.to_string());
            server.restart(4, &options);
        }
    }
}

#[test]
fn a_key_that_expired_while_the_server_was_down_stays_gone() {
    let mut server = Server::start(2);
    server.client().pipeline(["RPUSH list a", "PEXPIRE list 300"]);
    server.compact();
    server.client().call("RPUSHX list b");
    server.process.kill();
    std::thread::sleep(std::time::Duration::from_millis(300));
    server.restart(2, "");
    server.check("EXISTS list", "0");
    server.check("RPUSH list c", "1");
    server.restart(2, "");
    server.check("LRANGE list 0 -1", "[c]");
}

#[test]
fn the_log_is_compacted_as_it_grows_and_as_the_data_shrinks() {
    let mut server = Server::start_with(2, "--auto-aof-rewrite-min-size 1mb");
    (0..40).for_each(|_| fill(&server, "key", 200, 1000));
    eventually("the log is small again", || {
        server.info("aof_rewrite_in_progress") == "0" && server.number("aof_current_size") < 2 << 20
    });
    assert!(server.number("aof_rewrites") > 0);
    fill(&server, "large", 60, 1 << 20);
    server.compact();
    server.check("FLUSHALL", "OK");
    server.check("SET last 1", "OK");
    eventually("the base has shrunk", || {
        server.number("aof_base_size") < 1 << 20 && server.info("aof_rewrite_in_progress") == "0"
    });
    assert!(log_size(&server) < 1 << 20);
    server.restart(2, "");
    server.check("KEYS *", "[last]");
}

#[test]
fn messages_to_subscribers_stay_off_the_disk() {
    let mut server = Server::start(2);
    server.client().pipeline(["MULTI", "PUBLISH channel whispered", "SET key kept", "EXEC"]);
    let holds = |text: &[u8]| {
        files_in(&server.path("")).values().any(|bytes| bytes.windows(text.len()).any(|part| part == text))
    };
    assert!(holds(b"kept") && !holds(b"whispered"));
    server.restart(2, "");
    server.check("GET key", "kept");
}

#[test]
fn a_dump_holds_the_moment_of_its_command() {
    let mut server = Server::start_with(4, "--appendonly no");
    fill(&server, "key", 20_000, 20);
    let before = dump(&server);
    let mut c = server.client();
    c.send_all(["BGSAVE", "SET key:1 changed", "DEL key:2", "SET new 1", "FLUSHALL"]);
    c.expect("Background saving started");
    server.await_info("rdb_saves", "1");
    assert!(server.number("rdb_changes_since_last_save") >= 3);
    server.restart(2, "--appendonly no");
    assert_holds(&server, &before);
}

#[test]
fn save_rules_and_shutdown_write_the_dump() {
    let mut server = Server::start_with(2, "--appendonly no --save 1 3");
    server.check("MSET a 1 b 2 c 3", "OK");
    server.await_info("rdb_changes_since_last_save", "0");
    server.restart(2, "--appendonly no");
    server.check("INCR a", "2");
    server.terminate();
    server.restart(2, "--appendonly no");
    let mut c = server.client();
    c.send_all(["INCR a", "SHUTDOWN NOSAVE"]);
    c.expect("3");
    assert!(server.process.await_exit().success());
    server.restart(2, "--appendonly no");
    server.check("GET a", "2");
}

#[test]
fn the_log_can_be_switched_on_and_off() {
    let mut server = Server::start_with(3, "--appendonly no --save=");
    fill(&server, "key", 5000, 50);
    assert!(files_in(&server.path("")).is_empty());
    server.check("BGREWRITEAOF", "-ERR there is no log to rewrite, as appendonly is off");
    let mut c = server.client();
    c.send_all(["CONFIG SET appendonly yes", "SET during 1", "WAITAOF 1 0 0"]);
    ["OK", "OK", "[1, 0]"].into_iter().for_each(|reply| c.expect(reply));
    server.restart(3, NO_DUMPS);
    server.check("DBSIZE", "5001");

    server.client().pipeline(["CONFIG SET appendonly no", "SET unlogged 1", "SAVE"]);
    assert!(!server.path("quorate-log").exists());
    server.restart(3, "");
    server.check("DBSIZE", "5002");
}

#[test]
fn a_log_is_loaded_even_with_appendonly_off() {
    let mut server = Server::start(2);
    server.client().pipeline(["SET a old", "SAVE", "SET a new"]);
    server.restart(2, "--appendonly no");
    server.check("GET a", "new");
}

#[test]
fn replicas_resume_after_a_restart_of_either_side() {
    let mut primary = Server::start_at_fixed_port(3, "");
    let (mut replica, follows) = (primary.replica(2), format!("--replicaof 127.0.0.1 {}", primary.port));
    while_writing(&primary, || ());
    replica.await_info("aof_rewrites", "1");
    while_writing(&primary, || replica.restart(4, &follows));
    assert_same_data(&primary, &replica);
    assert_eq!(primary.syncs(), (1, 1));

    replica.terminate();
    while_writing(&primary, || ());
    let history = primary.info("master_replid");
    primary.terminate();
    primary.restart(2, "");
    replica.restart(1, &follows);
    assert_same_data(&primary, &replica);
    assert_eq!((primary.syncs(), primary.info("master_replid2")), ((0, 1), history));
}

#[test]
fn a_shutdown_waits_for_replicas_and_can_be_given_up() {
    let mut primary = Server::start(2);
    let (replica, proxy) = primary.proxied_replica(2);
    (0..2).for_each(|link| proxy.stall(link));
    let (mut stopper, mut writer) = (primary.client(), primary.client());
    stopper.send_all(["SET a 1", "SHUTDOWN"]);
    stopper.expect("OK");
    primary.process.await_output("Shutting down");
    primary.check("GET a", "1");
    writer.send("SET b 2");
    writer.expect_silence();
    primary.check("SHUTDOWN ABORT", "OK");
    stopper.expect("-ERR Errors trying to SHUTDOWN. Check logs.");
    writer.expect("OK");

    primary.process.signal(rustix::process::Signal::TERM);
    writer.expect_silence();
    proxy.resume();
    assert!(primary.process.await_exit().success());
    replica.check("MGET a b", "[1, 2]");
}

#[test]
fn a_full_disk_refuses_writes_and_confirms_nothing_until_there_is_room() {
    for shards in SHARD_COUNTS {
        let mut server = Server::start_with(shards, NO_DUMPS);
        let mut c = server.client();
        c.check("SET before 1", "OK");
        server.process.limit_file_size(Some(64 * 1024));
        c.check_prefix(["SET", "large", &"x".repeat(100_000)], "-UNCONFIRMED the write could not be stored");
        c.check("WAITAOF 1 0 50", "[0, 0]");
        c.check_prefix("SET refused 1", "-MISCONF Errors writing to the AOF file");
        c.check_prefix("PING", "-MISCONF");
        c.check("GET before", "1");
        assert_eq!(server.info("aof_last_write_status"), "err");

        server.process.limit_file_size(None);
        c.check_eventually("SET after 1", "OK");
        c.check("WAITAOF 1 0 0", "[1, 0]");
        server.restart(shards, "");
        server.check("EXISTS before large after refused", "3");
    }
}

#[test]
fn a_failed_save_keeps_the_old_dump_and_stops_writes() {
    let mut server = Server::start_with(2, "--appendonly no");
    let mut c = server.client();
    c.pipeline(["SET a 1", "SAVE"]);
    let saved = files_in(&server.path(""));
    fill(&server, "key", 100, 2000);
    server.process.limit_file_size(Some(64 * 1024));
    c.check_prefix("SAVE", "-ERR cannot write");
    c.check_prefix("SET b 2", "-MISCONF");
    c.check_eventually("SHUTDOWN", "-ERR Errors trying to SHUTDOWN. Check logs.");
    assert_eq!(fs::read(server.path("dump.rdb")).ok().as_ref(), saved.values().next());
    server.process.limit_file_size(None);
    c.check_eventually("SET b 2", "OK");
    server.restart(2, "");
    server.check("EXISTS a key:99", "2");
}

#[test]
fn a_failed_compaction_leaves_the_log_working() {
    let mut server = Server::start_with(4, NO_DUMPS);
    fill(&server, "key", 200, 1000);
    server.process.limit_file_size(Some(150_000));
    server.check("BGREWRITEAOF", "Background append only file rewriting started");
    server.await_info("aof_last_bgrewrite_status", "err");
    server.check("SET after 1", "OK");
    server.restart(4, "");
    server.check("DBSIZE", "201");
}

#[test]
fn clients_are_told_to_wait_while_it_loads() {
    let mut server = Server::start_with(1, "--appendonly no --save=");
    // Opening it blocks until somebody writes.
    let (dump, port) = (server.path("dump.rdb"), fixed_port());
    rustix::fs::mkfifoat(rustix::fs::CWD, &dump, rustix::fs::Mode::RWXU).unwrap();
    server.process.respawn(quorate(&format!("--port {port} --shards 2 --appendonly no --save=")));
    server.process.await_output("Answering LOADING on");
    server.port = port;
    ["PING", "GET a", "SET a 1", "REPLICAOF NO ONE"]
        .into_iter()
        .for_each(|request| server.client().check_prefix(request, "-LOADING"));
    assert_eq!((server.info("loading"), server.info("loading_loaded_perc")), ("1".into(), "0.00".into()));
    fs::write(dump, b"REDIS0003\x00\x01a\x01b\xff").unwrap();
    server.client().check_eventually("GET a", "b");
}

/// The files are never made again. A new format adds a directory beside them.
#[test]
fn the_files_of_every_released_format_open() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let expected = Server::start(1);
    let script = fs::read_to_string(fixtures.join("commands.txt")).unwrap();
    let mut c = expected.client();
    for line in script.lines().filter(|line| !["BGREWRITEAOF", "SAVE"].contains(line)) {
        c.send_bytes(format!("{line}\r\n"));
        assert!(!matches!(c.read(), Reply::Error(_)), "{line}");
    }
    // A consumer's times are those of the day on which the files were made.
    let timeless = |server: &Server| {
        let mut c = server.client();
        let groups = c.call("XINFO GROUPS stream");
        let pending = c.call("XPENDING stream group");
        c.check("XGROUP DELCONSUMER stream group reader", "1");
        (groups, pending, dump(server))
    };
    let expected = timeless(&expected);
    for files in [&["dump.rdb"][..], &["dump.rdb", "quorate-log"]] {
        let mut server = Server::start_with(1, "--appendonly no --save=");
        for (path, bytes) in files_in(&fixtures) {
            let relative = path.strip_prefix(&fixtures).unwrap();
            if files.iter().any(|name| relative.starts_with(name)) {
                fs::create_dir_all(server.path("").join(relative).parent().unwrap()).unwrap();
                fs::write(server.path("").join(relative), bytes).unwrap();
            }
        }
        server.restart(3, "");
        assert_eq!(timeless(&server), expected);
        server.check("FCALL answer 0", "42");
    }
}
