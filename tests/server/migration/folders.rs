//! The data directory of a Redis or Valkey, opened as it is.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use quorate::protocol::encode_request;

use super::*;
use crate::damage::run_tool;

/// Under `everysec`, Redis puts off writing while a sync is slow, and a kill would lose that.
const LOGGING: &str = "--appendonly yes --appendfsync no --auto-aof-rewrite-percentage 0";
const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";

/// A server that is not running, with an empty directory.
fn vacant() -> Server {
    let mut server = Server::start_with(1, "--appendonly no --save=");
    server.process.kill();
    server
}

/// The same with a copy of another's files, whose times say that the dump is the newest or the oldest.
fn copy_of(original: &Server, is_dump_last: bool) -> Server {
    let copy = vacant();
    for (path, bytes) in files_in(&original.path("")) {
        let path = copy.path("").join(path.strip_prefix(original.path("")).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        let age = if path.ends_with("dump.rdb") == is_dump_last { 0 } else { 1000 };
        File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
    }
    copy
}

fn run(server: &Server, requests: &str) {
    let mut client = server.client();
    for request in requests.split("; ") {
        assert!(!matches!(client.call(request), Reply::Error(_)), "{request}");
    }
}

fn await_rewrite(redis: &Server) {
    redis.await_info("aof_rewrite_scheduled", "0");
    redis.await_info("aof_rewrite_in_progress", "0");
}

fn await_next_second() {
    let second = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    // Redis reads a clock that can be a little behind.
    let later = SystemTime::UNIX_EPOCH + Duration::from_millis(1000 * second() + 1050);
    eventually("a second passes", || SystemTime::now() > later);
}

fn commands(lines: &str) -> Vec<u8> {
    lines.split("; ").flat_map(|line| encode_request(&line.split(' ').collect::<Vec<_>>())).collect()
}

fn with_files(files: &[(&str, &[u8])]) -> Server {
    let server = vacant();
    for (name, bytes) in files {
        fs::create_dir_all(server.path(name).parent().unwrap()).unwrap();
        fs::write(server.path(name), bytes).unwrap();
    }
    server
}

#[test]
fn the_append_only_files_give_what_their_own_server_loads_from_them() {
    for (index, is_killed) in (0..3).flat_map(|index| [(index, true), (index, false)]) {
        let base = if is_killed { "" } else { "--aof-use-rdb-preamble no --aof-timestamp-enabled yes" };
        let mut redis = peer(index, &format!("{LOGGING} {base}"));
        populate(&redis, 200);
        write_at_random(&redis, 100 + index as u64, 30);
        run(&redis, "BGREWRITEAOF");
        await_rewrite(&redis);
        write_at_random(&redis, 110 + index as u64, 60);
        run(&redis, "SAVE");
        write_at_random(&redis, 120 + index as u64, 60);
        run(&redis, "SET last 1");
        if !is_killed {
            redis.client().send("SHUTDOWN NOSAVE");
            redis.process.await_exit();
        }
        redis.process.kill();

        let mut server = copy_of(&redis, is_killed);
        let theirs = files_in(&server.path("appendonlydir"));
        let (is_sound, report) = run_tool(&server, "--inspect");
        assert!(is_sound && report.contains("incr.aof: ") && !report.contains("dump.rdb: "), "{report}");
        let twin = peer(index, &format!("{LOGGING} --dir {}", redis.path("").display()));
        server.restart(3, "");
        assert_alike(&twin, &server);
        [&twin, &server].into_iter().for_each(|server| run(server, "INCR last"));
        for options in ["", "--appendonly no", "--appendonly no", ""] {
            server.restart(2, options);
            server.check("SAVE", "OK");
        }
        assert_alike(&twin, &server);
        assert!(files_in(&server.path("appendonlydir")) == theirs);
    }
}

#[test]
fn the_directory_of_a_clean_stop_opens_without_a_warning() {
    for index in 0..3 {
        let mut redis = peer(index, LOGGING);
        populate(&redis, 200);
        run(&redis, "SET brief 1 PX 1; CONFIG SET shutdown-on-sigterm save");
        redis.client().check_eventually("EXISTS brief", "0");
        let expected = portable_dump(&redis);
        redis.terminate();
        for options in ["", "--appendonly no"] {
            let mut server = copy_of(&redis, false);
            server.restart(2, options);
            assert!(!server.process.output().contains("WARN"), "{}", server.process.output());
            assert!(portable_dump(&server).keys().eq(expected.keys()));
        }
    }
}

#[test]
fn a_kill_in_the_middle_of_a_rewrite_loses_nothing() {
    for index in 0..3 {
        // The manifest quotes such a name.
        let names = "--appendfilename café.aof --appenddirname logs";
        let redis = peer(index, &format!("{LOGGING} {names}"));
        run(
            &redis,
            "INCR n; CONFIG SET rdb-key-save-delay 3000000; BGREWRITEAOF; SELECT 2; INCR n; SELECT 0; INCR n",
        );
        let mut server = copy_of(&redis, true);
        // That ends the child too.
        run(&redis, "CONFIG SET appendonly no");
        server.restart(1, "--appendonly no --save=");
        assert!(
            server
                .process
                .output()
                .contains("is not read, as appendfilename and appenddirname do not name it")
        );
        server.restart(2, names);
        assert_eq!(
            Reply::Array(server.client().pipeline(["GET n", "SELECT 2", "GET n"])).to_string(),
            "[2, OK, 1]"
        );
    }
}

#[test]
fn an_old_dump_gives_way_whatever_the_file_times_say() {
    for (index, is_in_base) in (0..3).flat_map(|index| [(index, true), (index, false)]) {
        let mut redis = peer(index, if is_in_base { "" } else { LOGGING });
        run(&redis, "SET a old; HSET h f old; SAVE; SET a newer");
        if is_in_base {
            await_next_second();
            run(&redis, "CONFIG SET appendonly yes");
            await_rewrite(&redis);
        }
        run(&redis, "HSET h f new");
        redis.process.kill();
        let (mut server, old) = (copy_of(&redis, true), fs::read(redis.path("dump.rdb")).unwrap());
        assert!(server.fail_to_restart("--appendonly no").contains("appendonlydir has newer data than"));
        assert!(run_tool(&server, "--check --port 0 --appendonly no").1.contains("has newer data than"));
        assert!(!run_tool(&server, "--inspect --appendonly no").0);
        server.restart(2, "");
        server.check("HGET h f", "new");
        server.check("SAVE", "OK");
        // Only one that the append-only files do not pass through could hold anything else.
        assert_eq!(fs::read(server.path("dump.rdb.unloaded-1")).ok(), is_in_base.then_some(old));
    }
}

#[test]
fn append_only_files_that_were_switched_off_give_way_to_a_later_dump() {
    let changes = ["HSET h f new", "DEL a", "PEXPIREAT a 99999999999999"];
    for (index, waits) in (0..3).flat_map(|index| [(index, true), (index, false)]) {
        let mut redis = peer(index, LOGGING);
        run(&redis, "SET a 1; BGREWRITEAOF");
        await_rewrite(&redis);
        run(&redis, "HSET h f old; RPUSH l 1; RPUSH m 1; CONFIG SET appendonly no");
        waits.then(await_next_second);
        run(&redis, &format!("{}; SAVE", changes[index]));
        let expected = dump(&redis);
        redis.process.kill();
        for options in ["", "--appendonly no"] {
            let mut server = copy_of(&redis, false);
            server.restart(2, options);
            assert!(server.process.output().contains("appendonlydir is not loaded, as"));
            assert_holds(&server, &expected);
            server.terminate();
            server.restart(1, "");
            assert!(!server.process.output().contains("appendonlydir"));
            assert_holds(&server, &expected);
        }
    }
}

#[test]
fn a_change_that_redis_has_not_logged_does_not_make_an_old_dump_pass_for_newer() {
    let mut redis = peer(0, LOGGING);
    fill(&redis, "key", 100, 10);
    await_next_second();
    // It lengthens the string before it finds that it has nothing to write.
    run(&redis, "SET bits x; BITFIELD bits OVERFLOW FAIL INCRBY u2 100 9; SAVE; SET key:0 later; SET new 1");
    redis.check("STRLEN bits", "13");
    redis.restart(2, "");
    redis.check("MGET key:0 new bits", "[later, 1, x]");
    assert!(redis.process.output().contains("is not known to be older"));
}

#[test]
fn writes_that_redis_has_made_since_are_not_passed_over() {
    let mut redis = peer(1, LOGGING);
    run(&redis, "SET a 1");
    redis.restart(2, "");
    let mut server = redis;
    run(&server, "SET ours 1");
    server.terminate();
    let options = format!("{LOGGING} --dir {}", server.path("").display());
    peer(1, &options).terminate();
    server.restart(2, "");
    server.check("MGET a ours", "[1, 1]");
    server.terminate();

    run(&peer(1, &options), "SET a 2");
    let message = server.fail_to_restart("");
    assert!(message.contains("Redis has written to") && message.contains("quorate-log away"), "{message}");
    for tool in ["--inspect", "--check --port 0"] {
        let (passes, report) = run_tool(&server, tool);
        assert!(!passes && report.contains("Redis has written to"), "{report}");
    }
    fs::rename(server.path("quorate-log"), server.path("old-log")).unwrap();
    assert!(server.fail_to_restart("--appendonly no").contains("has newer data than"));
    server.restart(2, "");
    server.check("MGET a ours", "[2, (nil)]");
    assert!(server.process.output().contains("dump.rdb is not loaded"));
    assert!(server.path("dump.rdb.unloaded-1").exists());
}

#[test]
fn a_backup_is_restored_beside_the_files_that_redis_has_left() {
    let (mut server, other) = (peer(0, LOGGING), Server::start(1));
    fill(&server, "key", 100, 10);
    fill(&other, "key", 50, 10);
    await_next_second();
    run(&other, "SET other 1; SAVE");
    server.process.kill();
    fs::copy(other.path("dump.rdb"), server.path("dump.rdb")).unwrap();
    server.restart(2, "");
    assert_holds(&server, &dump(&other));
}

#[test]
fn a_last_command_or_transaction_that_is_cut_short_is_left_out() {
    let (whole, tail) = (commands("SET a 1"), commands("MULTI; INCR a; SET b 1; EXEC"));
    for len in [1, 3, 15, 30, tail.len() - 14, tail.len() - 1] {
        let file = [&whole, &b"#TS:1700000000\r\n"[..], &tail[..len]].concat();
        let mut server = with_files(&[("appendonly.aof", &file)]);
        assert!(
            server.fail_to_restart("--aof-load-truncated no").contains("appendonly.aof: it is cut short")
        );
        server.restart(2, "");
        assert!(server.process.output().contains(&format!("The last {len} bytes of")));
        server.check("MGET a b", "[1, (nil)]");
        assert_eq!(fs::read(server.path("appendonly.aof")).unwrap(), file);
    }
}

#[test]
fn the_single_file_of_redis_6_is_read_with_its_scripts() {
    let preamble =
        fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/old-redis/6.2.rdb")).unwrap();
    let script = "return(redis.call('RPUSH',KEYS[1],math.random(1000)))";
    let sha = Server::start(1).client().call(["SCRIPT", "LOAD", script]);
    let tail = commands(&format!(
        "SELECT 0; SET n 5; PEXPIREAT n 1000; INCR n; PERSIST n; SET gone 1; EXPIREAT gone 1; INCR gone; HMSET h a 1; \
        RPUSH from x; RPOPLPUSH from to; EVAL {script} 1 drawn; MULTI; EVALSHA {sha} 1 drawn; GETSET g 1; EXEC"
    ));
    for start in [&[][..], &preamble] {
        let mut before = with_files(&[("dump.rdb", &preamble)]);
        before.restart(1, "");
        let held = if start.is_empty() { 0 } else { dump(&before).len() };
        // The second is how Redis 7 leaves it if it is killed while it takes the file over.
        for manifest in [&[][..], &[(MANIFEST, &b"file appendonly.aof seq 1 type b\n"[..])]] {
            let mut server =
                with_files(&[&[("appendonly.aof", &[start, &tail].concat()[..])], manifest].concat());
            server.restart(3, "");
            server.check("MGET n gone g", "[6, (nil), 1]");
            server.check("LRANGE drawn 0 -1", "[171, 171]");
            assert_eq!(dump(&server).len(), held + 5);
        }
    }
}

#[test]
fn damage_names_the_file_and_what_comes_before_it_can_be_salvaged() {
    let manifest = b"# A comment\nfile gone.aof seq 1 type h\nfile \"b 1\" seq 2 type b\nfile i seq 2 type i startoffset 5\n";
    let (base, first) = (commands("SET a 1; SELECT 1"), commands("SET b 1"));
    let after = |rest: &[u8]| [&first, rest].concat();
    let cases = [
        (after(&[0; 100]), "i: it is damaged at byte 27"),
        (after(b"*1\r\n$2\r\nPING\r\n"), "i: it is damaged at byte 27"),
        (after(&[b"*2\r\n$3\r\nDEL\r\n$900\r\nb\r\n", &first[..]].concat()), "i: it is damaged at byte 27"),
        (after(&commands("MULTI; SET c 1; ARSET h 0 a; EXEC")), "i: its command ARSET cannot"),
        (after(&commands(&format!("EVALSHA {} 0", "a".repeat(40)))), "NOSCRIPT"),
        (after(&commands("SELECT 16; SET c 1")), "its command SELECT cannot"),
    ];
    for (increment, cause) in cases {
        let mut server = with_files(&[
            (MANIFEST, manifest),
            ("appendonlydir/b 1", &base),
            ("appendonlydir/i", &increment),
        ]);
        let mut rescued = vacant();
        let salvage = format!("--salvage {}", rescued.path("dump.rdb").display());
        assert!(server.fail_to_restart("").contains(cause), "{}", server.process.output());
        for (tool, passes) in [("--check --port 0", false), ("--inspect", false), (&salvage, true)] {
            let (has_passed, report) = run_tool(&server, tool);
            assert!(has_passed == passes && report.contains(cause), "{report}");
        }
        rescued.restart(1, "");
        rescued.check("MGET a b c", "[1, 1, (nil)]");
    }
    type Files<'a> = &'a [(&'a str, &'a [u8])];
    let cases: [(Files, &str); 6] = [
        (&[(MANIFEST, manifest), ("appendonlydir/i", &first)], "b 1: No such file"),
        (
            &[(MANIFEST, manifest), ("appendonlydir/b 1", &base[..30]), ("appendonlydir/i", &first)],
            "not the last file",
        ),
        (
            &[(MANIFEST, manifest), ("appendonlydir/b 1", b"REDIS0011\0"), ("appendonlydir/i", &first)],
            "b 1: it is cut short",
        ),
        (&[(MANIFEST, b"file ../x seq 1 type b\n")], "manifest: it is damaged in line 1"),
        (&[(MANIFEST, b"")], "manifest: it is cut short"),
        (&[("appendonlydir/appendonly.aof.1.incr.aof", &first)], "manifest is missing"),
    ];
    for (files, cause) in cases {
        let mut server = with_files(&[files, &[("dump.rdb", b"REDIS0003\x00\x01a\x01b\xff")]].concat());
        assert!(server.fail_to_restart("").contains(cause), "{}", server.process.output());
        assert!(!run_tool(&server, "--inspect").0);
        // Redis would not look at them either.
        server.restart(1, "--appendonly no");
        assert!(server.process.output().contains(cause));
        server.check("GET a", "b");
    }
}

#[test]
fn sorts_and_searches_in_the_files_store_what_they_did() {
    for index in 0..3 {
        let redis = peer(index, LOGGING);
        super::results::store_pages_and_places(&redis, index as u64);
        let mut server = copy_of(&redis, true);
        server.restart(2, "");
        assert_alike(&redis, &server);
    }
}
