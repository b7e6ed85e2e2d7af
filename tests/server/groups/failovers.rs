//! Replacing a primary: planned, after a fault, and not at all when it is only busy.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{await_counter, await_status, count_up, others};
use crate::support::{Group, assert_same_data, fill, populate, while_writing};

#[test]
fn a_killed_primary_is_replaced_and_rejoins_as_a_voter() {
    let mut group = Group::start(3, "");
    populate(&group[0], 20);
    count_up(&group[0], 50);
    let mut subscriber = group[1].client();
    subscriber.check("SUBSCRIBE +switch-master", "[subscribe, +switch-master, 1]");
    group[0].process.kill();
    let primary = group.await_primary(&[1, 2]);
    let (old, new) = (group[0].port, group[primary].port);
    subscriber.expect(&format!("[message, +switch-master, orders 127.0.0.1 {old} 127.0.0.1 {new}]"));
    assert_eq!(count_up(&group[primary], 1), 51);
    group.restart(0);
    group.await_voters(primary, 2);
    others(&group, primary)
        .into_iter()
        .for_each(|replica| assert_same_data(&group[primary], &group[replica]));
    assert_eq!(group[0].info("master_port"), new.to_string());
}

#[test]
fn a_planned_switch_keeps_even_unconfirmed_writes_and_closes_the_old_connections() {
    let group = Group::start(3, "--sync-replicas 0");
    let (mut client, mut blocked) = (group[0].client(), group[0].client());
    blocked.send("BLPOP queue 0");
    group[0].await_info("blocked_clients", "1");
    let mut requests = vec!["INCR counter".to_string(); 500];
    requests.push(format!("FAILOVER TO 127.0.0.1 {}", group[2].port));
    assert_eq!(client.pipeline(requests).last().unwrap().to_string(), "OK");
    client.expect_closed();
    blocked.expect_prefix("-UNBLOCKED");
    assert_eq!(group.await_primary(&[0, 1, 2]), 2);
    group[2].check("GET counter", "500");
    group.await_voters(2, 2);
    assert_eq!(group[2].syncs(), (0, 2));
    group[0].client().check_prefix("SET key value", "-READONLY");
}

#[test]
fn a_primary_that_is_stopped_hands_over_first_to_the_best_priority() {
    let mut group = Group::start(1, "--group-timeout 60000");
    ["0", "50", "10"]
        .into_iter()
        .for_each(|priority| _ = group.add(&format!("--replica-priority {priority}")));
    group.await_voters(0, 3);
    count_up(&group[0], 10);
    group[0].terminate();
    assert_eq!(group[3].info("role"), "master");
    assert_eq!(count_up(&group[3], 1), 11);
    group[3].client().send("SHUTDOWN");
    assert!(group[3].process.await_exit().success());
    assert_eq!(group[2].info("role"), "master");
    group[2]
        .client()
        .check_prefix("FAILOVER", "-ERR FAILOVER requires a member that is in step and can take over");
}

#[test]
fn a_frozen_primary_answers_nothing_stale_when_it_wakes() {
    let group = Group::start(3, "");
    let mut client = group[0].client();
    client.check("SET key old", "OK");
    group[0].process.pause();
    let primary = group.await_primary(&[1, 2]);
    group[primary].check("SET key new", "OK");
    client.send_all(["GET key", "SET key stale"]);
    group[0].process.resume();
    for reply in client.try_pipeline(["PING"; 2]).into_iter().flatten() {
        assert!(
            ["-MASTERDOWN", "-NOREPLICAS", "-READONLY"]
                .iter()
                .any(|code| reply.to_string().starts_with(code)),
            "{reply}"
        );
    }
    group.await_voters(primary, 2);
    group[0].check("GET key", "new");
}

#[test]
fn what_the_old_primary_had_alone_is_kept_in_a_file() {
    let mut group = Group::start(3, "--sync-replicas 0 --group-timeout 2000");
    group[0].check("SET kept yes", "OK");
    group.await_voters(0, 2);
    [1, 2].into_iter().for_each(|replica| group[replica].process.kill());
    group[0].check("SET unconfirmed yes", "OK");
    group[0].process.kill();
    [1, 2].into_iter().for_each(|replica| group.restart(replica));
    let primary = group.await_primary(&[1, 2]);
    group.restart(0);
    group.await_voters(primary, 2);
    group[0].check("MGET kept unconfirmed", "[yes, (nil)]");
    group[0].await_info("discarded_files", "1");
    let file = group[0].info("last_discarded_file");
    assert!(group[0].process.output().contains(&file));
    assert!(String::from_utf8_lossy(&std::fs::read(group[0].path(&file)).unwrap()).contains("unconfirmed"));
}

#[test]
fn a_busy_primary_is_not_replaced() {
    let group = Group::start(3, "--group-timeout 600 --busy-reply-threshold 100");
    fill(&group[0], "key", 20_000, 10);
    let mut client = group[0].client();
    client.send(["EVAL", "while true do end", "0"]);
    sleep(Duration::from_millis(1500));
    group[0].check("SCRIPT KILL", "OK");
    client.expect_prefix("-ERR");
    // Unlike a script, these give their shard no turn.
    let began = Instant::now();
    client.check("KEYS *nothing*", "[]");
    let count = Duration::from_millis(1500).div_duration_f64(began.elapsed()) as usize + 1;
    let scans =
        ["MULTI"].into_iter().chain(vec!["KEYS *nothing*"; count]).chain(["BGSAVE", "FLUSHALL", "EXEC"]);
    assert_eq!(client.pipeline(scans).last().unwrap().items().len(), count + 2);
    client.check_eventually("SET key value", "OK");
    assert_eq!([0, 1, 2].map(|member| group[member].number("group_epoch")), [1; 3]);
}

#[test]
fn with_no_witness_the_group_stops_and_says_why_until_one_is_back() {
    let mut group = Group::start(3, "");
    group[2].process.kill();
    group.await_voters(0, 1);
    group.await_stored_voters(1, 1);
    count_up(&group[0], 20);
    group[1].process.pause();
    group[0].process.kill();
    group.restart(2);
    let status = await_status(&group[2], "confirmed writes may be only on");
    assert!(
        status.contains(&group.address(1)) && status.contains("Cure: bring one of them back"),
        "{status}"
    );
    assert_eq!(
        ["group_writable", "group_stopped", "role"].map(|name| group[2].info(name)),
        ["0", "no-witness", "slave"]
    );
    group[2].client().check_prefix("GET counter", "-MASTERDOWN");
    group[1].process.resume();
    let primary = group.await_primary(&[1, 2]);
    assert_eq!(count_up(&group[primary], 1), 21);
}

#[test]
fn a_wiped_voter_is_no_witness() {
    let mut group = Group::start(3, "");
    group[2].process.pause();
    group.await_voters(0, 1);
    group.await_stored_voters(1, 1);
    count_up(&group[0], 20);
    group[0].process.pause();
    group.restart_empty(1);
    group[2].process.resume();
    [1, 2].into_iter().for_each(|member| group[member].await_info("group_stopped", "no-witness"));
    group[0].process.resume();
    group.await_voters(0, 2);
    await_counter(&group, &[0, 1, 2], 20);
    group[0].await_info("group_members", "3");
}

#[test]
fn all_members_may_be_killed_at_once() {
    let mut group = Group::start(3, "");
    count_up(&group[0], 30);
    group.members.iter().for_each(|member| member.process.pause());
    group.members.iter_mut().for_each(|member| member.process.kill());
    [1, 2].into_iter().for_each(|member| group.restart(member));
    let primary = group.await_primary(&[1, 2]);
    assert_eq!(count_up(&group[primary], 1), 31);
    assert!(!group[primary].process.output().contains("may be lost"));
}

#[test]
fn after_a_power_loss_every_member_is_waited_for_unless_disks_were_synced() {
    for (fsync, needs_all) in [("everysec", true), ("always", false)] {
        let mut group = Group::start(3, &format!("--appendfsync {fsync}"));
        count_up(&group[0], 30);
        group.members.iter().for_each(|member| member.process.pause());
        for member in &mut group.members {
            member.process.kill();
            let mut file: serde_json::Value =
                serde_json::from_slice(&std::fs::read(member.path("quorate-member")).unwrap()).unwrap();
            file["membership"]["boot"] = "an earlier boot".into();
            std::fs::write(member.path("quorate-member"), file.to_string()).unwrap();
        }
        [1, 2].into_iter().for_each(|member| group.restart(member));
        if needs_all {
            group[1].await_info("group_stopped", "no-witness");
            await_status(&group[1], "may have lost writes in a restart");
            group.restart(0);
        }
        let primary = group.await_primary(&[0, 1, 2]);
        assert_eq!(count_up(&group[primary], 1), 31);
        assert_eq!(group[primary].process.output().contains("no disk had synced may be lost"), needs_all);
    }
}

#[test]
fn members_that_store_nothing_fail_over_too() {
    let mut group = Group::start(3, "--appendonly no --save \"\"");
    count_up(&group[0], 10);
    group.restart(0);
    let primary = group.await_primary(&[0, 1, 2]);
    assert_ne!(primary, 0);
    group.await_voters(primary, 2);
    await_counter(&group, &[0, 1, 2], 10);
    assert!(crate::support::files_in(&group[0].path("")).is_empty());
}

#[test]
fn a_primary_whose_disk_is_full_gives_way() {
    let group = Group::start(3, "");
    count_up(&group[0], 10);
    group[0].process.limit_file_size(Some(1));
    group[0].client().send("SET key value");
    let primary = group.await_primary(&[1, 2]);
    assert_eq!(count_up(&group[primary], 1), 11);
    group[0].process.limit_file_size(None);
    group.await_voters(primary, 2);
}

#[test]
fn a_member_that_joins_under_writes_causes_no_failover() {
    let mut group = Group::start(2, "");
    fill(&group[0], "key", 30_000, 100);
    let mut primary = group.members.remove(0);
    while_writing(&primary, || {
        group.add("");
        primary.await_info("group_voters", "2");
    });
    assert_eq!(primary.number("group_epoch"), 1);
    primary.terminate();
    let next = group.await_primary(&[0, 1]);
    group[next].await_replica(&group[1 - next]);
    assert_same_data(&group[0], &group[1]);
}
