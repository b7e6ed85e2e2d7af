//! The archive: restores to a time or an offset, across compactions, crashes and failovers, and its faults.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::*;

struct Archive(TempDir);

impl Archive {
    fn new() -> Archive {
        Archive(TempDir::new().unwrap())
    }

    fn option(&self) -> String {
        format!("--archive-dir {}", self.0.path().display())
    }

    fn run(&self, options: &str) -> (bool, Process) {
        let mut process = Process::spawn(quorate(&format!("{} {options}", self.option())));
        (process.await_exit().success(), process)
    }

    #[track_caller]
    fn print(&self, options: &str) -> String {
        let (succeeded, process) = self.run(options);
        assert!(succeeded, "{}", process.output());
        process.output()
    }

    /// A new server with the data of that point.
    #[track_caller]
    fn restore(&self, point: &str) -> Server {
        let (succeeded, process) = self.run(&format!("--restore {point}"));
        assert!(succeeded, "{}", process.output());
        let mut server = Server { port: 0, process };
        server.restart(3, "");
        server
    }

    #[track_caller]
    fn refusal(&self, options: &str) -> String {
        let (succeeded, process) = self.run(options);
        assert!(!succeeded && files_in(process.dir.path()).is_empty(), "{}", process.output());
        process.output()
    }

    /// What `--search` gives to undo the last write that it lists.
    fn point_before_last(&self, pattern: &str) -> String {
        let listing = self.print(&format!("--search {pattern}"));
        listing.rsplit_once("(--restore ").expect(&listing).1.trim_end_matches([')', '\n']).into()
    }

    fn files(&self, pattern: &str) -> Vec<PathBuf> {
        glob::glob(self.0.path().join(pattern).to_str().unwrap()).unwrap().map(Result::unwrap).collect()
    }
}

pub fn await_archived(server: &Server) {
    // The marks go by the server's state as of its last tick.
    let since = Instant::now() + Duration::from_millis(250);
    eventually("the archive has it all", || {
        (server.number("archive_lag_ms") as u128) < since.elapsed().as_millis()
    });
}

/// With no write shortly before or after it.
fn quiet_moment() -> String {
    sleep(Duration::from_millis(400));
    let now = jiff::Timestamp::now();
    sleep(Duration::from_millis(5));
    now.to_string()
}

#[test]
fn a_flush_is_found_and_undone_although_a_compaction_and_a_crash_follow_at_once() {
    let archive = Archive::new();
    let mut server = Server::start_with(4, &archive.option());
    populate(&server, 200);
    server.compact();
    while_writing(&server, || server.compact());
    let before = dump(&server);
    server.check("FLUSHALL", "OK");
    server.compact();
    server.check("SET later 1", "OK");
    server.restart(2, &archive.option());
    await_archived(&server);
    assert_holds(&archive.restore(&archive.point_before_last("")), &before);
    assert_holds(&archive.restore("LATEST"), &dump(&server));
    assert!(archive.print("--search l*r").contains(r#"db0 "later" set"#));
    assert_eq!(server.path("quorate-archiving").read_dir().unwrap().count(), 1);
}

#[test]
fn a_time_after_a_crash_has_the_last_writes_before_it() {
    let archive = Archive::new();
    let mut server = Server::start_with(2, &archive.option());
    await_archived(&server);
    server.check("SET last 1", "OK");
    server.process.kill();
    let down = quiet_moment();
    server.restart(2, &archive.option());
    server.check("SET later 1", "OK");
    await_archived(&server);
    archive.restore(&down).check("KEYS *", "[last]");
}

#[test]
fn every_offset_gives_a_whole_prefix() {
    let archive = Archive::new();
    let mut server = Server::start_with(4, &archive.option());
    let keys = [0, 1, 2, 3].map(|shard| key_on("k", shard, 4));
    let mut offsets = Vec::new();
    for round in 0..12 {
        server
            .client()
            .call(format!("MSET {}", keys.each_ref().map(|key| format!("{key} {round}")).join(" ")));
        offsets.push(server.number("master_repl_offset"));
        match round {
            3 | 4 => server.compact(),
            7 => server.restart(4, &archive.option()),
            _ => {}
        }
    }
    server.terminate();
    for (round, offset) in offsets.iter().enumerate() {
        archive
            .restore(&offset.to_string())
            .check(&format!("MGET {}", keys.join(" ")), &format!("{:?}", [round; 4]));
    }
    assert!(archive.refusal("--restore 1000").contains("It has offsets 0 to"));
    assert!(archive.refusal("--restore 2001-01-01T00:00Z").contains("does not have that point"));
    assert!(archive.refusal("--restore 2026-01-01T10:00").contains("a time with its zone"));
}

#[test]
fn a_restore_follows_failovers_and_no_member_undoes_it() {
    let archive = Archive::new();
    let mut group = Group::start(3, &archive.option());
    populate(&group[0], 200);
    let (early, early_data) = (quiet_moment(), dump(&group[0]));
    await_archived(&group[0]);
    group[0].process.kill();
    let primary = group.await_primary(&[1, 2]);
    while_writing(&group[primary], || ());
    let (late, late_data) = (quiet_moment(), dump(&group[primary]));
    group[primary].client().pipeline(["FLUSHALL", "SELECT 9", "SET stray 1"]);
    await_archived(&group[primary]);
    assert_holds(&archive.restore(&early), &early_data);

    archive.print(&format!("--restore {late} --into {}", group.address(3 - primary)));
    assert_holds(&group[primary], &late_data);
    group.restart(0);
    group.await_voters(primary, 2);
    group[primary].process.kill();
    assert_holds(&group[group.await_primary(&[0, 3 - primary])], &late_data);
}

#[test]
fn writes_that_a_failover_has_dropped_are_left_out_unless_their_volume_is_named() {
    let archive = Archive::new();
    let mut old = Server::start_with(2, &archive.option());
    let new = Server::start_with(1, &format!("{} --replicaof 127.0.0.1 {}", archive.option(), old.port));
    old.check("SET kept 1", "OK");
    old.await_replica(&new);
    new.promote();
    (0..3).for_each(|_| drop(old.client().call("INCR dropped")));
    let dropped = old.number("master_repl_offset");
    new.check("SET later 1", "OK");
    await_archived(&new);
    old.terminate();
    archive.restore("latest").check("MGET kept dropped later", "[1, (nil), 1]");
    archive.refusal(&format!("--restore {dropped}"));
    let volume = archive.files("*")[0].file_name().unwrap().to_str().unwrap().to_owned();
    archive.restore(&format!("{dropped}@{volume}")).check("MGET kept dropped later", "[1, 3, (nil)]");
}

#[test]
fn damage_is_named_and_nothing_is_written_or_replaced() {
    let archive = Archive::new();
    let mut server = Server::start_with(1, &archive.option());
    fill(&server, "first", 100, 50);
    server.compact();
    fill(&server, "second", 100, 50);
    server.terminate();
    let (target, volume) = (Server::start(1), archive.files("*").pop().unwrap());
    target.check("SET own 1", "OK");
    for name in ["2.rdb", "2-0.log", "times", "index"] {
        let (path, sound) = (volume.join(name), fs::read(volume.join(name)).unwrap());
        let mut flipped = sound.clone();
        flipped[sound.len() - 20] ^= 1;
        for damaged in [Some(&flipped[..]), Some(&sound[..sound.len() - 20]), None] {
            damaged.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            for into in [String::new(), format!("--into 127.0.0.1:{}", target.port)] {
                let refusal = archive.refusal(&format!("--restore latest {into}"));
                assert!(refusal.contains(path.to_str().unwrap()), "{refusal}");
            }
        }
        fs::write(&path, sound).unwrap();
    }
    target.check("KEYS *", "[own]");
    assert!(
        archive
            .refusal(&format!("--restore latest --dir {}", target.path("").display()))
            .contains("is not empty")
    );
    let small = Server::start_with(1, "--maxmemory 1");
    assert!(archive.refusal(&format!("--restore latest --into 127.0.0.1:{}", small.port)).contains("OOM"));
    small.check("CONFIG SET maxmemory 10mb maxmemory-policy allkeys-lru", "OK");
    small.check("SET own 1", "OK");
    small.check(&format!("CONFIG SET maxmemory {}", small.number("used_memory") + 1000), "OK");
    let refusal = archive.refusal(&format!("--restore latest --into 127.0.0.1:{}", small.port));
    assert!(refusal.contains("it would evict keys"), "{refusal}");
    target.check("ACL SETUSER narrow on >secret ~* +@all db=0", "OK");
    let login = format!("--masteruser narrow --masterauth secret --into 127.0.0.1:{}", target.port);
    assert!(archive.refusal(&format!("--restore latest {login}")).contains("No permissions"));
    target.check("KEYS *", "[own]");
    // As a full disk leaves one.
    fs::create_dir(archive.0.path().join("0000000000001-00000000")).unwrap();
    archive.restore("latest").check("DBSIZE", "200");
}

#[test]
fn a_restore_that_fails_half_way_leaves_nothing_behind() {
    let archive = Archive::new();
    let mut server = Server::start_with(1, &archive.option());
    fill(&server, "key", 100, 50);
    server.check("SETRANGE large 3000000 x", "3000001");
    server.terminate();
    let target = Server::start_with(2, "--proto-max-bulk-len 1mb");
    let restore = format!("--restore latest --into 127.0.0.1:{}", target.port);
    target.check("SET own 1", "OK");
    let before = dump(&target);
    // As one that was killed leaves it.
    target.client().pipeline(["SELECT 15", "MSET quorate:spare-for-restore 1 key 1"]);
    assert!(archive.refusal(&restore).contains("has not been replaced"));
    assert_holds(&target, &before);
    target.check("CONFIG SET proto-max-bulk-len 512mb", "OK");
    archive.print(&restore);
    assert_holds(&target, &dump(&archive.restore("latest")));
}

#[test]
fn latest_does_not_choose_between_unrelated_data_but_follows_a_copy_of_a_redis() {
    let (archive, redis) = (Archive::new(), Server::redis());
    let mut server = Server::start_with(1, &archive.option());
    server.check("SET own 1", "OK");
    let before = quiet_moment();
    redis.check("SET theirs 1", "OK");
    sleep(Duration::from_millis(200));
    server.check("SET own 2", "OK");
    server.follow(redis.port);
    server.client().check_eventually("KEYS *", "[theirs]");
    server.await_info("master_link_status", "up");
    await_archived(&server);
    archive.restore(&before).check("MGET own theirs", "[1, (nil)]");
    archive.restore("latest").check("KEYS *", "[theirs]");

    server.restart_empty(1, &archive.option());
    server.check("SET anew 1", "OK");
    await_archived(&server);
    let refusal = archive.refusal("--restore latest");
    let older = refusal.rsplit_once("), ").expect(&refusal).1.split(' ').next().unwrap();
    archive.restore(older).check("KEYS *", "[theirs]");
    assert!(archive.refusal("--restore latest --group absent").contains("has no volume"));
}

#[test]
fn an_archive_that_is_away_stops_no_write_and_then_gets_them_all() {
    let (archive, aside) = (Archive::new(), TempDir::new().unwrap());
    let server = Server::start_with(2, &archive.option());
    server.check("SET first 1", "OK");
    await_archived(&server);
    fs::rename(archive.0.path(), aside.path()).unwrap();
    eventually("it is logged", || server.process.output().contains("The archive is falling behind"));
    server.check("SET second 1", "OK");
    server.check("DEL first", "1");
    server.compact();
    eventually("it shows", || {
        server.number("archive_backlog_bytes") > 0 && server.number("archive_lag_ms") > 1000
    });
    assert!(server.info("archive_fault").contains("cannot create"));
    fs::rename(aside.path(), archive.0.path()).unwrap();
    await_archived(&server);
    archive.restore(&archive.point_before_last("first")).check("MGET first second", "[1, 1]");
}

#[test]
fn an_archive_that_hangs_stops_neither_writes_nor_a_shutdown() {
    let archive = Archive::new();
    let mut server = Server::start_with(1, &archive.option());
    await_archived(&server);
    // Opening it waits for a reader that never comes.
    let times = archive.files("*/times").remove(0);
    fs::remove_file(&times).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &times, rustix::fs::Mode::RWXU).unwrap();
    eventually("it lags", || {
        server.client().call("INCR count").integer() > 0 && server.number("archive_lag_ms") > 2500
    });
    server.compact();
    let count = server.client().call("GET count").to_string();
    server.terminate();
    fs::remove_file(&times).unwrap();
    server.restart(1, &archive.option());
    await_archived(&server);
    archive.restore("latest").check("GET count", &count);
}

#[test]
fn old_volumes_go_but_the_last_of_any_data_and_other_files_stay() {
    let archive = Archive::new();
    let mut other = Server::start_with(1, &archive.option());
    other.check("SET its last", "OK");
    other.terminate();
    let mut server = Server::start_with(1, &archive.option());
    for round in 0..2 {
        server.check(&format!("SET key {round}"), "OK");
        server.compact();
    }
    server.terminate();
    let indexes = archive.files("*/index");
    for (path, days) in indexes.iter().zip([9, 8, 6]) {
        let mut index: serde_json::Value =
            serde_json::from_str(fs::read_to_string(path).unwrap().split_once('\n').unwrap().1).unwrap();
        index["written_at"] = (index["written_at"].as_i64().unwrap() - days * 86_400_000).into();
        fs::write(
            path,
            format!("quorate-archive 1 {:08x}\n{index}", crc32fast::hash(index.to_string().as_bytes())),
        )
        .unwrap();
    }
    fs::create_dir(archive.0.path().join("notes")).unwrap();
    server.restart(1, &archive.option());
    await_archived(&server);
    assert_eq!(
        (archive.files("*/index"), archive.files("notes").len()),
        ([&indexes[..1], &indexes[2..]].concat(), 1)
    );
}

#[test]
fn a_group_of_a_cluster_is_restored_while_it_has_the_same_slots() {
    let archive = Archive::new();
    let cluster = Cluster::balanced(&[1, 1], &archive.option());
    let mut router = cluster.router();
    (0..100).for_each(|key| drop(router.call(format!("SET {key} 1"))));
    let (counts, time) = (cluster.key_counts(), quiet_moment());
    cluster.primary(1).check("FLUSHALL", "OK");
    cluster.servers().for_each(await_archived);
    let into = format!("--into 127.0.0.1:{}", cluster.primary(1).port);
    assert!(archive.refusal(&format!("--restore latest {into}")).contains("give --group"));
    assert!(archive.refusal(&format!("--restore latest --group g0 {into}")).contains("had slots 0-8191"));
    archive.print(&format!("--restore {time} --group g1 {into}"));
    assert_eq!(cluster.key_counts(), counts);
}
