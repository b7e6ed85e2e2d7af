//! This build beside the released one, which `tests/run` builds from git history.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::failover::fail_over_back_and_forth;
use crate::support::*;

const MANY: &str = "--databases 1000";
const ADVICE: &str = "upgrade the replica";
const LIBRARY: &str = "#!lua name=lib\n\
    redis.register_function{function_name='answer', callback=function() return 42 end, flags={'no-writes'}}";

fn released_program(options: &str) -> Command {
    let built = || Path::new(env!("CARGO_MANIFEST_DIR")).join("target/released/quorate-6d5ead9");
    let path = std::env::var_os("QUORATE_RELEASED").map_or_else(built, PathBuf::from);
    assert!(path.exists(), "{} is missing: use tests/run, or set QUORATE_RELEASED", path.display());
    let mut command = Command::new(path);
    command.args(options.split_whitespace());
    command
}

/// `Server::restart` upgrades it.
fn released(shards: usize, options: &str) -> Server {
    Server::run(released_program(&format!("--port {} --shards {shards} {options}", fixed_port())))
}

fn following(port: u16) -> String {
    format!("--replicaof 127.0.0.1 {port}")
}

fn released_replica(primary: &Server, shards: usize) -> Server {
    let replica = released(shards, &following(primary.port));
    primary.await_replica(&replica);
    replica
}

/// Every type, and every kind of effect and edit.
fn write_everything(server: &Server) {
    let mut c = server.client();
    c.check("FLUSHALL", "OK");
    c.check("FUNCTION FLUSH", "OK");
    populate(server, 20);
    c.check(["FUNCTION", "LOAD", LIBRARY], "lib");
    let requests = "SETRANGE padded 5 x; PEXPIREAT hash 9000000000000; PFADD hll a b; SETBIT bits 99 1; \
        GEOADD geo 13 38 here; HDEL hash field; SREM set a; ZREM zset a; ZREMRANGEBYRANK large-zset 0 1; LPOP list; \
        LSET list 0 x; LINSERT list AFTER x y; LREM list 1 x; XACK stream g 2-0; XTRIM stream MAXLEN 15; \
        XGROUP SETID stream unread 3-0; XGROUP DELCONSUMER stream g bob; XGROUP DESTROY unused g; DEL int8; \
        PUBLISH channel message; COPY large-hash copy DB 15; SWAPDB 15 14; SELECT 15; SET last 1 PXAT 9000000000000";
    assert_eq!(c.pipeline(requests.split(';')).iter().find(|reply| matches!(reply, Reply::Error(_))), None);
}

fn in_database_16(server: &Server, request: &str) -> Client {
    let mut c = server.client();
    c.check("SELECT 16", "OK");
    assert!(!matches!(c.call(request), Reply::Error(_)));
    c
}

/// Both have said why, and the replica is not let back in however often it tries.
#[track_caller]
fn assert_refused(primary: &Server, replica: &Server) {
    eventually("the replica has been told", || replica.process.output().contains(ADVICE));
    assert!(replica.info("master_link_down_reason").contains(ADVICE));
    let syncs = primary.syncs();
    let attempts = || primary.client().call("INFO errorstats").to_string();
    for _ in 0..2 {
        let before = attempts();
        eventually("the replica has tried again", || attempts() != before);
    }
    assert_eq!(primary.syncs(), syncs);
    assert_eq!(replica.info("master_link_status"), "down");
    let name = format!("127.0.0.1:{} knows only version 1: {ADVICE}", replica.port);
    assert_eq!(primary.process.output().matches(&name).count(), 1);
    assert!(!replica.process.output().contains("malformed"));
}

#[test]
fn a_new_server_follows_a_released_one_and_leads_it() {
    let first = released(3, "");
    write_everything(&first);
    let middle = first.replica(2);
    let last = released_replica(&middle, 1);
    assert_same_data(&first, &middle);
    assert_same_data(&middle, &last);
    write_everything(&first);
    assert_same_data(&first, &middle);
    assert_same_data(&middle, &last);

    middle.promote();
    first.follow(middle.port);
    middle.check("CONFIG SET notify-keyspace-events KEA", "OK");
    write_everything(&middle);
    middle.check("SET fleeting 1 PX 1", "OK");
    middle.await_info("expired_keys", "1");
    while_writing(&middle, || {
        middle.client().call("CLIENT KILL TYPE replica");
        middle.await_info("connected_slaves", "2");
    });
    for replica in [&first, &last] {
        assert_same_data(&middle, replica);
        replica.check("FCALL_RO answer 0", "42");
        assert!(!replica.process.output().contains("malformed"));
    }
    assert_eq!(middle.syncs().0, 1, "only the first sync was a full one");
}

#[test]
fn failover_both_ways_under_writes_loses_nothing() {
    let first = released(3, "");
    let second = first.replica(2);
    fail_over_back_and_forth(&first, &second);
    assert_eq!((first.syncs().0, second.syncs().0), (1, 0));
}

#[test]
fn a_pair_is_upgraded_one_server_at_a_time_without_a_full_sync() {
    let mut first = released(2, "");
    let mut second = released_replica(&first, 2);
    write_everything(&first);
    first.await_replica(&second);
    second.terminate();
    first.check("SET meanwhile 1", "OK");
    second.restart(2, &following(first.port));
    first.await_replica(&second);

    first.check("FAILOVER", "OK");
    second.await_info("role", "master");
    second.await_replica(&first);
    assert_eq!(first.syncs().0, 1);
    let expected = dump(&first);
    first.terminate();
    first.restart(2, &following(second.port));
    second.await_replica(&first);
    assert_eq!(second.syncs().0, 0);
    [&first, &second].into_iter().for_each(|server| assert_holds(server, &expected));
}

#[test]
fn wait_and_sync_replicas_count_across_versions() {
    for (primary, replica) in [(released(2, ""), Server::start(3)), (Server::start(2), released(3, ""))] {
        replica.follow(primary.port);
        primary.await_replica(&replica);
        let mut c = primary.client();
        c.check("SET a 1", "OK");
        c.check("WAIT 1 0", "1");
        c.check("WAITAOF 1 1 0", "[1, 1]");
        replica.check("GET a", "1");

        replica.process.pause();
        c.check("SET a 2", "OK");
        c.check("WAIT 1 20", "0");
        c.check("CONFIG SET sync-replicas 1", "OK");
        c.send("SET a 3");
        c.expect_silence();
        replica.process.resume();
        c.expect("OK");
        replica.check("GET a", "3");
    }
}

#[test]
fn the_files_of_the_release_open_whole() {
    for (options, is_compacted) in
        [("--appendfsync always", false), ("--appendfsync always", true), ("--appendonly no", false)]
    {
        for is_killed in [true, false] {
            let mut server = released(3, options);
            write_everything(&server);
            if is_compacted {
                server.compact();
                server.check("RPUSH after-the-base a", "1");
            }
            let expected = dump(&server);
            match is_killed {
                true if options.contains("appendonly") => server.check("SAVE", "OK"),
                true => {}
                false => server.terminate(),
            }
            server.restart(2, options);
            assert_holds(&server, &expected);
            server.check("FCALL answer 0", "42");
            // What it adds must fit what it found.
            server.check("SET added 1", "OK");
            let expected = dump(&server);
            server.terminate();
            server.restart(3, options);
            assert_holds(&server, &expected);
        }
    }
}

#[test]
fn a_released_replica_stops_at_a_write_that_it_cannot_take_until_it_is_upgraded() {
    // The second is a frame that is shared with the backlog, and not copied.
    for (shards, write) in [(1, "SET new 1"), (3, "SETRANGE new 0 LARGE")] {
        let primary = Server::start_with(shards, MANY);
        let (mut old, new) = (released_replica(&primary, 2), primary.replica(1));
        primary.check("SET a before", "OK");
        primary.await_replica(&old);
        let mut c = in_database_16(&primary, &write.replace("LARGE", &"x".repeat(300_000)));
        c.pipeline(["SELECT 0", "SET a after"]);
        c.check("WAIT 1 0", "1");
        c.check("WAIT 2 20", "1");
        assert_refused(&primary, &old);
        old.check("GET a", "before");
        assert_same_data(&primary, &new);
        primary.check(
            &format!("FAILOVER TO 127.0.0.1 {} FORCE TIMEOUT 1", old.port),
            "-ERR FAILOVER target HOST and PORT is not a replica.",
        );

        old.terminate();
        old.restart(2, &format!("{MANY} {}", following(primary.port)));
        c.check("WAIT 2 0", "2");
        in_database_16(&old, "PING").check("EXISTS new", "1");
        assert_eq!(primary.syncs().0, 2, "it went on from where it stopped");
    }
}

#[test]
fn a_released_replica_is_never_sent_a_field_without_its_deadline() {
    let primary = Server::start(2);
    let replica = released_replica(&primary, 1);
    primary.check("HSETEX session EX 1000 FIELDS 1 token secret", "1");
    assert_refused(&primary, &replica);
    replica.check("EXISTS session", "0");
}

#[test]
fn a_released_replica_gets_no_sync_of_data_that_it_cannot_take() {
    let primary = Server::start_with(2, MANY);
    let proxy = Proxy::to(&primary);
    let away = released(2, &following(proxy.port));
    primary.await_replica(&away);
    proxy.refuse_new_links();
    proxy.disconnect();
    primary.await_info("connected_slaves", "0");
    in_database_16(&primary, "SET new 1");
    proxy.connect_to(&primary);
    assert_refused(&primary, &away);
    drop(away);
    assert_refused(&primary, &released(1, &following(primary.port)));
    assert_eq!(primary.syncs(), (1, 0));
}

#[test]
fn a_write_during_a_full_sync_ends_it_and_no_other_follows() {
    let primary = Server::start_with(1, MANY);
    fill(&primary, "key", 2000, 1000);
    let proxy = Proxy::to(&primary);
    proxy.stall_after(100_000);
    let replica = released(1, &following(proxy.port));
    proxy.await_stall();
    // The data no longer shows it, as with a queue that is mostly empty.
    in_database_16(&primary, "SET new 1").check("DEL new", "1");
    proxy.resume();
    assert_refused(&primary, &replica);
    assert_eq!(primary.syncs(), (1, 0));
}

#[test]
fn once_the_newer_data_is_gone_a_restarted_replica_gets_past_the_backlog_by_a_full_sync() {
    let primary = Server::start_with(2, MANY);
    let mut replica = released_replica(&primary, 2);
    primary.check("SET a 1", "OK");
    primary.await_replica(&replica);
    in_database_16(&primary, "SET new 1").check("FLUSHDB", "OK");
    primary.check("SET a 2", "OK");
    assert_refused(&primary, &replica);
    replica.terminate();
    replica.process.respawn(released_program(&format!(
        "--port {} {}",
        replica.port,
        following(primary.port)
    )));
    assert_same_data(&primary, &replica);
    assert_eq!(primary.syncs(), (2, 0));
}

#[test]
fn down_a_chain_the_server_that_feeds_the_released_replica_refuses_it() {
    let primary = Server::start_with(2, MANY);
    let middle = primary.replica(3);
    let last = released_replica(&middle, 2);
    primary.check("SET a before", "OK");
    last.client().check_eventually("GET a", "before");
    primary.client().pipeline(["COPY a a DB 256", "SET a after"]);
    assert_refused(&middle, &last);
    last.check("GET a", "before");
    assert_same_data(&primary, &middle);
}

#[test]
fn a_released_server_catches_up_from_a_new_one_with_all_or_says_why_not() {
    for (request, found) in [("DEL new", "after"), ("GET new", "before")] {
        let mut primary = Server::start_with(2, MANY);
        let (sibling, heir) = (primary.replica(2), released_replica(&primary, 1));
        heir.await_info("known_siblings", &format!("127.0.0.1:{}", sibling.port));
        primary.check("SET a before", "OK");
        primary.await_replica(&heir);
        in_database_16(&primary, "SET new 1").pipeline([request, "SELECT 0", "SET a after"]);
        primary.await_replica(&sibling);
        primary.process.kill();
        heir.promote();
        heir.check("GET a", found);
        let output = heir.process.output();
        let has_said_why =
            output.lines().any(|line| line.contains("Cannot catch up") && line.contains(ADVICE));
        assert_eq!([has_said_why, sibling.process.output().contains(ADVICE)], [found == "before"; 2]);
    }
}

#[test]
fn a_forced_failover_never_hands_over_to_a_replica_that_cannot_take_the_rest() {
    let mut primary = Server::start_with(2, MANY);
    let replica = released_replica(&primary, 1);
    let failover = format!("FAILOVER TO 127.0.0.1 {} FORCE TIMEOUT 1", replica.port);
    primary.client().pipeline(["SELECT 16", "MULTI", "SET new 1", &failover, "EXEC"]);
    primary.process.await_output("The failover is given up").unwrap();
    assert_eq!([primary.info("role"), replica.info("role")], ["master", "slave"]);
    in_database_16(&primary, "INCR new").check("GET new", "2");
}

#[test]
fn the_old_primary_of_a_failover_is_put_off_and_not_refused() {
    let primary = Server::start_with(1, MANY);
    in_database_16(&primary, "SET new 1");
    let position = format!("0 {}", primary.info("master_replid"));
    let open = |intent, word| {
        let words = ["REPLSYNC", "OPEN", "1", &"1".repeat(40), "", "1", &position, intent, "later", word];
        primary.client().call(words).to_string()
    };
    assert!(open("unguarded", "effects=999").starts_with("1 full "));
    assert_eq!(open("unguarded", "effects=0"), "-ERR syntax error");
    for (intent, code) in [("switch", "-CATCHINGUP "), ("unguarded", "-UPGRADE ")] {
        let refusal = open(intent, "effects=1");
        assert!(refusal.starts_with(code) && refusal.ends_with(ADVICE), "{refusal}");
    }
}
