//! What a new primary takes from the other copies, after a promotion or a crash.

use std::fs;
use std::thread::{scope, sleep};
use std::time::Duration;

use crate::failover::count_until_refused;
use crate::support::*;

/// A primary with two replicas, of which `behind` has missed `SET confirmed 1` and much else.
struct Trio {
    primary: Server,
    behind: Server,
    ahead: Server,
    _proxy: Proxy,
}

fn trio(options: &str) -> Trio {
    let primary = Server::start_with(2, "");
    let (behind, proxy) = primary.proxied_replica(3);
    let ahead = Server::start_with(1, &format!("--replicaof 127.0.0.1 {} {options}", primary.port));
    primary.check("SET shared 1", "OK");
    [&behind, &ahead].into_iter().for_each(|replica| primary.await_replica(replica));
    (0..2).for_each(|link| proxy.stall(link));
    fill(&primary, "key", 2000, 100);
    let mut c = primary.client();
    c.check("SET confirmed 1", "OK");
    c.check("WAIT 1 0", "1");
    Trio { primary, behind, ahead, _proxy: proxy }
}

fn promote_as_sentinel(server: &Server) {
    assert_eq!(
        server.client().pipeline(["CLIENT SETNAME sentinel-0123abcd-cmd", "SLAVEOF NO ONE"])[1].to_string(),
        "OK"
    );
}

#[test]
fn the_replica_that_is_behind_first_takes_what_its_sibling_has() {
    for (options, syncs) in [("", (0, 1)), ("--repl-backlog-size 16kb", (1, 0))] {
        let Trio { mut primary, behind, ahead, .. } = trio(options);
        primary.process.kill();
        assert_eq!(behind.client().pipeline(["REPLICAOF NO ONE", "INCR confirmed"])[1].to_string(), "2");
        behind.check("DBSIZE", "2002");
        assert_eq!((ahead.syncs(), behind.info("catch_up_unreachable")), (syncs, "".into()));
        ahead.follow(behind.port);
        assert_same_data(&behind, &ahead);
        assert_eq!(behind.syncs(), (0, 1));
    }
}

#[test]
fn until_then_it_holds_writes_and_still_shows_as_a_replica() {
    let Trio { primary: _primary, behind, ahead, _proxy } = trio("");
    behind.check("CONFIG SET catch-up-timeout 100000", "OK");
    ahead.process.pause();
    behind.check("REPLICAOF NO ONE", "OK");
    let mut writer = behind.client();
    writer.send("INCR confirmed");
    writer.expect_silence();
    behind.client().pipeline(["PUBLISH hello there", "PING"]);
    behind.check("GET shared", "1");
    assert_eq!((behind.info("role"), behind.info("catch_up_in_progress")), ("slave".into(), "1".into()));
    ahead.process.resume();
    writer.expect("2");
    assert_eq!(behind.info("role"), "master");
}

#[test]
fn a_sibling_that_cannot_be_reached_costs_a_bounded_wait_and_is_named() {
    let Trio { primary: _primary, behind, ahead, _proxy } = trio("");
    behind.check("CONFIG SET catch-up-timeout 100", "OK");
    ahead.process.pause();
    behind.promote();
    behind.check("INCR confirmed", "1");
    let address = format!("127.0.0.1:{}", ahead.port);
    assert_eq!(behind.info("catch_up_unreachable"), address);
    assert!(behind.process.output().contains(&format!("Cannot catch up from {address}")));
}

#[test]
fn time_in_which_it_stands_still_itself_is_not_held_against_the_sibling() {
    let Trio { primary: _primary, behind, ahead, _proxy } = trio("");
    behind.check("CONFIG SET catch-up-timeout 3000", "OK");
    ahead.process.pause();
    behind.check("REPLICAOF NO ONE", "OK");
    behind.process.pause();
    sleep(Duration::from_millis(3100));
    behind.process.resume();
    let mut writer = behind.client();
    writer.send("INCR confirmed");
    writer.expect_silence();
    ahead.process.resume();
    writer.expect("2");
}

#[test]
fn a_person_s_promotion_leaves_the_primary_and_the_sibling_alone() {
    let Trio { primary, behind, ahead, _proxy } = trio("");
    behind.promote();
    behind.check("INCR confirmed", "2");
    let mut c = primary.client();
    c.check("SET confirmed 7", "OK");
    c.check("WAIT 1 0", "1");
    assert_same_data(&primary, &ahead);
    assert_eq!(primary.syncs(), (2, 0));
}

#[test]
fn nothing_is_taken_from_a_copy_that_was_detached() {
    let primary = Server::start(1);
    let [detached, its_replica, heir] = [1, 2, 3].map(|shards| primary.replica(shards));
    detached.promote();
    its_replica.follow(detached.port);
    (0..5).for_each(|_| detached.check("SET scratch 1", "OK"));
    detached.await_replica(&its_replica);
    primary.check("SET real 1", "OK");
    primary.await_replica(&heir);
    promote_as_sentinel(&heir);
    heir.await_info("role", "master");
    heir.check("KEYS *", "[real]");
    assert_eq!(
        (detached.info("role"), its_replica.number("master_port")),
        ("master".into(), detached.port.into())
    );
}

#[test]
fn under_sentinel_a_healthy_primary_hands_over_and_loses_no_answered_write() {
    let primary = Server::start(3);
    let (heir, sibling) = (primary.replica(2), primary.replica(1));
    heir.await_info("known_siblings", &format!("127.0.0.1:{}", sibling.port));
    let told = scope(|scope| {
        let writers = ["a", "b", "c"].map(|key| scope.spawn(|| count_until_refused(primary.client(), key)));
        primary.client().check_eventually("EXISTS a b c", "3");
        promote_as_sentinel(&heir);
        writers.map(|writer| writer.join().unwrap().to_string())
    });
    heir.await_info("role", "master");
    heir.check("MGET a b c", &format!("[{}]", told.join(", ")));
    [&primary, &sibling].into_iter().for_each(|replica| assert_same_data(&heir, replica));
    assert_eq!(heir.syncs(), (0, 2));
}

#[test]
fn under_sentinel_the_sibling_stops_confirming_a_primary_that_is_cut_off() {
    let Trio { primary, behind, ahead, _proxy: proxy } = trio("");
    proxy.disconnect();
    promote_as_sentinel(&behind);
    behind.check("INCR confirmed", "2");
    let mut c = primary.client();
    c.check("SET doomed 1", "OK");
    c.check("WAIT 1 100", "0");
    assert_same_data(&behind, &ahead);
}

#[test]
fn a_crashed_primary_takes_back_what_its_disk_had_not_got() {
    for options in ["--appendfsync no", "--appendonly no"] {
        let mut primary = Server::start_at_fixed_port(2, options);
        let replica = primary.replica(3);
        primary.client().pipeline(["SET stored 1", "SAVE"]);
        let earlier = files_in(&primary.path(""));
        fill(&primary, "key", 1000, 100);
        primary.await_replica(&replica);
        primary.process.kill();
        earlier
            .iter()
            .filter(|(path, _)| !path.ends_with("dump.rdb"))
            .for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        primary.restart(4, options);
        primary.check("DBSIZE", "1001");
        assert_same_data(&primary, &replica);
        assert_eq!(primary.syncs(), (0, 1));
    }
}

#[test]
fn a_replica_that_a_restarted_primary_left_out_takes_what_was_confirmed_since() {
    let mut primary = Server::start_at_fixed_port(2, "");
    let ((left_out, its_proxy), (sibling, proxy)) = (primary.proxied_replica(3), primary.proxied_replica(1));
    primary.check("SET before 1", "OK");
    primary.await_replica(&sibling);
    proxy.disconnect();
    // As if the primary had died between sending this write and logging it.
    let earlier = files_in(&primary.path(""));
    (0..5).for_each(|_| primary.check("SET unlogged 1", "OK"));
    primary.await_replica(&left_out);
    its_proxy.disconnect();
    primary.process.kill();
    earlier.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());

    left_out.process.pause();
    primary.restart(2, "--catch-up-timeout 50");
    proxy.connect_to(&primary);
    assert_eq!(primary.client().pipeline(["SET confirmed 1", "WAIT 1 0"])[1].to_string(), "1");
    primary.process.kill();
    left_out.process.resume();
    promote_as_sentinel(&left_out);
    left_out.await_info("role", "master");
    left_out.check("MGET before unlogged confirmed", "[1, (nil), 1]");
    assert_same_data(&left_out, &sibling);
}

#[test]
fn a_sibling_saves_its_new_primary_only_once_that_no_longer_waits_for_it() {
    let primary = Server::start(1);
    let heir = primary.replica(1);
    let line = |port| format!("replicaof 127.0.0.1 {port}");
    let sibling = Configured::start(|| quorate(""), &[], &format!("shards 1\n{}", line(primary.port)));
    primary.await_replica(&sibling);
    heir.await_info("known_siblings", &format!("127.0.0.1:{}", sibling.port));
    heir.check("CONFIG SET catch-up-timeout 100000", "OK");
    primary.process.pause();
    promote_as_sentinel(&heir);
    sibling.await_info("master_port", &heir.port.to_string());
    assert!(sibling.config_file().contains(&line(primary.port)));
    primary.process.resume();
    eventually("the file is rewritten", || sibling.config_file().contains(&line(heir.port)));
}

#[test]
fn its_wait_for_a_replica_that_is_gone_is_bounded() {
    let mut primary = Server::start(2);
    let replica = primary.replica(1);
    primary.check("SET a 1", "OK");
    replica.process.pause();
    primary.restart(2, "--catch-up-timeout 50");
    primary.check("INCR a", "2");
    assert_eq!(primary.info("catch_up_unreachable"), format!("127.0.0.1:{}", replica.port));
}

#[test]
fn every_link_logs_in_and_goes_to_the_announced_address() {
    let options = "--requirepass secret --masterauth secret";
    let log_in = |server: &Server| {
        let mut c = server.client();
        c.check("AUTH secret", "OK");
        c
    };
    let primary = Server::start_with(3, options);
    let follows = |more: &str| {
        Server::start_with(2, &format!("{options} --replicaof 127.0.0.1 {} {more}", primary.port))
    };
    let (heir, _sibling, mut stranger) =
        (follows(""), follows("--replica-announce-ip localhost"), follows("--masterauth wrong"));
    let mut c = log_in(&primary);
    c.check("SET a 1", "OK");
    c.check("WAIT 2 0", "2");
    assert!(c.call("INFO replication").to_string().contains("ip=localhost,"));
    assert!(
        stranger.process.await_output("WRONGPASS").is_some() && !stranger.process.output().contains("wrong")
    );
    let mut c = log_in(&heir);
    assert_eq!(
        c.pipeline(["CLIENT SETNAME sentinel-1", "REPLICAOF NO ONE", "INCR a", "WAIT 2 0"])[3].to_string(),
        "2"
    );
}

#[test]
fn a_replica_that_was_cut_off_before_its_sibling_joined_still_catches_up() {
    let mut primary = Server::start(2);
    let (heir, proxy) = primary.proxied_replica(1);
    proxy.disconnect();
    let newcomer = primary.replica(2);
    assert_eq!(primary.client().pipeline(["SET confirmed 1", "WAIT 1 0"])[1].to_string(), "1");
    heir.await_info("known_siblings", &format!("127.0.0.1:{}", newcomer.port));
    primary.process.kill();
    promote_as_sentinel(&heir);
    heir.check("INCR confirmed", "2");
}

#[test]
fn a_catch_up_that_a_shutdown_cuts_short_is_made_again() {
    let Trio { primary: _primary, mut behind, ahead, _proxy } = trio("");
    ahead.process.pause();
    behind.client().pipeline(["CONFIG SET catch-up-timeout 100000", "REPLICAOF NO ONE"]);
    behind.terminate();
    ahead.process.resume();
    behind.restart(2, "");
    behind.check("INCR confirmed", "2");
}
