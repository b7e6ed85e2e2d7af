//! A server keeps the writes that it gives up in a full sync, where an operator can read and replay them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::support::*;

fn inspect(file: &Path, options: &str) -> std::process::Output {
    quorate(&format!("--inspect {} {options}", file.display())).output().unwrap()
}

fn listing(file: &Path) -> Vec<String> {
    let mut lines: Vec<_> =
        String::from_utf8(inspect(file, "").stdout).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}

pub fn replay(file: &Path, into: &Server) {
    let commands = into.path("commands");
    fs::write(&commands, inspect(file, "--commands").stdout).unwrap();
    let mut pipe = redis_program("redis-cli", &format!("-p {} --pipe", into.port));
    let report = pipe.stdin(File::open(commands).unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&report.stdout).contains("errors: 0,"), "{report:?}");
}

#[track_caller]
pub fn await_file(server: &mut Server) -> PathBuf {
    let rest = server.process.await_output(" are kept in ").unwrap();
    let file = PathBuf::from(rest.split(' ').next().unwrap());
    server.await_info("last_discarded_file", file.to_str().unwrap());
    file
}

/// A primary with `shared` writes, and a replica that has only those and has been promoted.
fn diverged(options: &str, shared: &[&str]) -> (Server, Server) {
    let old = Server::start_at_fixed_port(3, options);
    let new = old.replica(2);
    old.client().pipeline(shared.iter().copied());
    old.await_replica(&new);
    new.promote();
    (old, new)
}

#[test]
fn confirmed_writes_that_a_promoted_server_lacks_can_be_replayed() {
    let mut a = Server::start_at_fixed_port(3, "");
    let options = format!("--replicaof 127.0.0.1 {}", a.port);
    let [mut b, mut c] = [2, 1].map(|shards| Server::start_at_fixed_port(shards, &options));
    a.await_replica(&b);
    a.client().pipeline(["MSET shared 1 changed 1 gone 1", "RPUSH jobs a"]);
    a.await_replica(&c);
    c.process.kill();
    let mut client = a.client();
    populate(&a, 300);
    client.call([&b"SET"[..], b"odd\r\n\xff key", b"value", b"PXAT", b"99999999999999"]);
    let writes =
        ["DEL gone", "RPUSH jobs b", "SET changed 2", "SELECT 3", "SET elsewhere 1", "WAITAOF 1 1 0"];
    assert_eq!(client.pipeline(writes)[5].to_string(), "[1, 1]");
    let expected = dump(&a);
    [&mut a, &mut b].into_iter().for_each(|server| server.process.kill());

    c.restart(1, &options);
    c.promote();
    let options = format!("--replicaof 127.0.0.1 {}", c.port);
    for server in [&mut a, &mut b] {
        server.restart(2, &options);
        let lines = listing(&await_file(server));
        for line in [
            r#"db0 "gone" deleted"#,
            r#"db0 "jobs" list of 2"#,
            r#"db3 "elsewhere" string "1""#,
            r#"db0 "odd\r\n\xff key" string "value", expires at 99999999999999"#,
        ] {
            assert!(lines.iter().any(|listed| listed == line), "{line} is not in {lines:?}");
        }
        assert_same_data(&c, server);
    }
    replay(&await_file(&mut b), &c);
    assert_holds(&c, &expected);
}

#[test]
fn only_the_keys_of_the_lost_writes_are_kept() {
    for options in ["", "--appendonly no"] {
        let (mut old, new) = diverged(options, &["MSET same 1 newer 1"]);
        old.client().pipeline(["SET lost 1", "SELECT 2", "FLUSHDB"]);
        new.check("SET newer 2", "OK");
        old.follow(new.port);
        let file = await_file(&mut old);
        let heading = format!("Writes that 127.0.0.1:{} lacked had left these keys as follows.", new.port);
        let flushed = "They had also flushed or swapped db2, which --commands does not repeat.";
        assert_eq!(listing(&file), ["1 keys", flushed, &heading, r#"db0 "lost" string "1""#]);
        replay(&file, &new);
        new.check("MGET same newer lost", "[1, 2, 1]");
    }
}

#[test]
fn where_the_writes_are_unknown_whatever_differs_is_kept() {
    for (mut old, new) in [
        diverged("--repl-backlog-size 16kb", &["SET same 1"]),
        (Server::start(3), Server::start(2)),
        (Server::start(2), Server::redis()),
    ] {
        fill(&old, "same", 2000, 100);
        fill(&new, "same", 2000, 100);
        for (server, order) in [(&old, [0, 1]), (&new, [1, 0])] {
            let half =
                |half| (0..300).map(|number| format!(" f{half}-{number} {number}")).collect::<String>();
            server.client().pipeline(
                order.into_iter().flat_map(|which| {
                    [format!("HSET hash{}", half(which)), format!("SADD set{}", half(which))]
                }),
            );
        }
        old.client().pipeline(["SET lost 1", "SADD other a b"]);
        new.client().pipeline(["SET newer 1", "SADD other a c"]);
        old.follow(new.port);
        let lines = listing(&await_file(&mut old));
        assert_eq!(lines[2..], [r#"db0 "lost" string "1""#, r#"db0 "other" set of 2"#]);
    }
}

#[test]
fn a_full_sync_that_loses_nothing_keeps_nothing() {
    let primary = Server::start_with(2, "--repl-backlog-size 16kb");
    let (replica, proxy) = primary.proxied_replica(2);
    fill(&primary, "key", 100, 10);
    primary.await_replica(&replica);
    proxy.disconnect();
    fill(&primary, "key", 2000, 100);
    proxy.connect_to(&primary);
    assert_same_data(&primary, &replica);
    assert_eq!(primary.syncs().0, 2);

    // Nor does one after which only messages and expiries are missing.
    let (old, new) = diverged("", &["SET a 1", "SET fleeting 1 PX 300"]);
    old.await_info("expired_keys", "1");
    let cache = Server::start_with(1, "--replica-keep-data no --appendonly no");
    cache.client().call(["CONFIG", "SET", "save", ""]);
    cache.check("SET cached 1", "OK");
    cache.follow(new.port);
    new.await_replica(&cache);
    old.check("PUBLISH channel message", "0");
    old.follow(new.port);
    new.await_replica(&old);
    assert!([&replica, &old, &cache].iter().all(|server| !server.path("quorate-discarded").exists()));
}

#[test]
fn the_old_files_stay_until_the_copy_is_made() {
    let (mut old, new) = diverged("", &["SET a 1"]);
    old.check("SET lost 1", "OK");
    fs::write(old.path("quorate-discarded"), "in the way").unwrap();
    old.follow(new.port);
    old.process.await_output("the discarded writes cannot be kept").unwrap();
    old.client().check_prefix("SAVE", "-ERR the discarded writes cannot be kept");
    new.check("WAIT 1 100", "0");
    old.restart(2, "");
    old.check("GET lost", "1");

    old.follow(new.port);
    old.process.await_output("the discarded writes cannot be kept").unwrap();
    fs::remove_file(old.path("quorate-discarded")).unwrap();
    assert_eq!(listing(&await_file(&mut old))[2], r#"db0 "lost" string "1""#);
    new.await_replica(&old);
}

#[test]
fn files_go_only_once_they_are_older_than_the_setting() {
    let (mut old, new) = diverged("--keep-discarded-days 2", &["SET a 1"]);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let aged = |hours: u128| old.path(&format!("quorate-discarded/{}.rdb", now - hours * 3_600_000));
    let files = [aged(47), aged(49), old.path("quorate-discarded/notes.txt")];
    fs::create_dir(old.path("quorate-discarded")).unwrap();
    files.iter().for_each(|file| fs::write(file, "").unwrap());
    old.check("SET lost 1", "OK");
    old.follow(new.port);
    await_file(&mut old);
    assert_eq!(files.map(|file| file.exists()), [true, false, true]);
}

#[test]
fn a_damaged_file_prints_no_command() {
    let server = Server::start(1);
    fill(&server, "key", 10, 10);
    server.check("SAVE", "OK");
    let file = server.path("dump.rdb");
    assert_eq!(listing(&file).len(), 11);
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, &bytes[..bytes.len() - 20]).unwrap();
    let output = inspect(&file, "--commands");
    assert!(output.stdout.is_empty() && !output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("dump.rdb: it is cut short"));
}
