//! Who counts, and how many must.

use super::{await_counter, await_status, count_up};
use crate::support::{Group, Server, eventually};

#[test]
fn a_founder_answers_reads_but_confirms_nothing_until_it_has_a_voter() {
    let mut group = Group::start(1, "");
    group[0].check("GET key", "(nil)");
    group[0].client().check_prefix("SET key value", "-NOREPLICAS");
    await_status(&group[0], "the primary needs 1 of its voters and has 0");
    let outsider = group[0].replica(1);
    group[0].check("WAIT 1 50", "0");
    group.add("");
    group.await_voters(0, 1);
    group[0].check("SET key value", "OK");
    outsider.client().check_eventually("GET key", "value");
    group[0].check("WAIT 2 50", "1");
}

#[test]
fn all_and_majority_stand_for_the_replicas_that_there_are() {
    let group = Group::start(4, "--group-timeout 60000");
    let mut client = group[0].client();
    client.check("WAIT ALL 0", "3");
    [2, 3].into_iter().for_each(|replica| group[replica].process.pause());
    client.check("SET key value", "OK");
    client.send("WAIT majority 0");
    client.expect_silence();
    group[2].process.resume();
    client.expect("2");
    client.check("WAIT all 50", "2");

    let primary = Server::start(1);
    primary.check("WAIT ALL 0", "0");
    let _replicas = [primary.replica(1), primary.replica(2)];
    primary.check("SET key value", "OK");
    primary.check("WAIT ALL 0", "2");
}

#[test]
fn dead_voters_are_dropped_so_that_the_group_outlives_one_failure_after_another() {
    let mut group = Group::start(4, "");
    group[3].process.kill();
    group.await_voters(0, 2);
    (0..3).for_each(|member| group.await_stored_voters(member, 2));
    count_up(&group[0], 5);
    group[0].process.kill();
    let primary = group.await_primary(&[1, 2]);
    assert_eq!(count_up(&group[primary], 1), 6);
}

#[test]
fn a_primary_without_voters_stops_and_goes_on_with_a_new_one() {
    let mut group = Group::start(2, "");
    count_up(&group[0], 5);
    group[1].process.kill();
    let mut client = group[0].client();
    group[0].await_info("group_stopped", "no-lease");
    client.check_prefix("GET counter", "-MASTERDOWN");
    client.check_prefix("INCR counter", "-NOREPLICAS");
    client.check("PING", "PONG");
    await_status(&group[0], &format!("out of reach: {}", group.address(1)));
    group.add("");
    client.check_eventually("GET counter", "5");
    client.check_eventually("INCR counter", "6");
}

#[test]
fn a_held_write_outlasts_a_freeze_of_every_voter_while_etcd_names_the_primary() {
    let group = Group::start(3, "");
    [1, 2].into_iter().for_each(|replica| group[replica].process.pause());
    let mut client = group[0].client();
    client.send("INCR counter");
    group[0].await_info("group_stopped", "no-lease");
    std::thread::sleep(std::time::Duration::from_millis(600));
    [1, 2].into_iter().for_each(|replica| group[replica].process.resume());
    client.expect("1");
    assert_eq!(group[0].number("group_epoch"), 1);
}

#[test]
fn need_follows_the_setting_and_outlives_a_failover() {
    let mut group = Group::start(4, "");
    group[0].check("CONFIG SET sync-replicas 2", "OK");
    (0..4).for_each(|member| group[member].await_info("group_need", "2"));
    count_up(&group[0], 5);
    [0, 3].into_iter().for_each(|member| group[member].process.pause());
    await_status(&group[1], "a new one would need 2 voters and have 1");
    group[3].process.resume();
    let primary = group.await_primary(&[1, 2, 3]);
    assert_eq!((count_up(&group[primary], 1), group[primary].number("group_need")), (6, 2));
    group[0].process.kill();
    group[primary].check("CONFIG SET sync-replicas 0", "OK");
    group[primary].await_info("group_need", "1");
}

#[test]
fn a_pair_that_may_degrade_goes_on_alone_and_only_the_newer_one_may_lead() {
    let mut group = Group::start(2, "--group-degrade yes");
    // etcd is the last to hear of the first voter.
    eventually("etcd has the voter", || {
        let entry: serde_json::Value = serde_json::from_str(&group.etcd.get(Group::KEY).unwrap()).unwrap();
        entry["record"]["reign"]["terms"]["need"] == 1
    });
    count_up(&group[0], 5);
    group[0].process.kill();
    assert_eq!(group.await_primary(&[1]), 1);
    assert_eq!(count_up(&group[1], 1), 6);
    await_status(&group[1], "by the primary alone");
    group[1].process.kill();
    group.restart(0);
    group[0].await_info("group_stopped", "no-witness");
    group.restart(1);
    let primary = group.await_primary(&[0, 1]);
    group.await_voters(primary, 1);
    await_counter(&group, &[0, 1], 6);
    group[1 - primary].process.pause();
    assert_eq!(count_up(&group[primary], 1), 7);
}
