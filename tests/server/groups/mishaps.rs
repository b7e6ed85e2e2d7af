//! Slips of operators and of their platforms, which must neither lose a write nor stop a group for good.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use super::{await_status, count_up, with_a_member_left_behind};
use crate::support::{Client, Group, Server, eventually, files_in, fill, fixed_port};

const STORES_NOTHING: &str = "--appendonly no --save \"\"";

#[test]
fn a_member_that_is_writing_its_last_dump_cannot_be_kept_running() {
    let mut group = Group::start(3, "--appendonly no");

    fill(&group[0], "key", 20_000, 200);
    let (mut stopper, mut other) = (group[1].client(), group[1].client());
    stopper.send("SHUTDOWN SAVE");
    eventually("it saves or has stopped", || {
        other
            .try_pipeline(["INFO persistence"])
            .is_none_or(|info| info[0].to_string().contains("rdb_bgsave_in_progress:1"))
    });
    let reply = other.try_pipeline(["SHUTDOWN ABORT"]).map(|replies| replies[0].to_string());
    assert!(reply.as_ref().is_none_or(|reply| reply.contains("its shutdown goes on")), "{reply:?}");
    assert!(group[1].process.await_exit().success());
}

#[test]
fn a_server_of_another_group_at_the_primary_s_address_does_not_replace_it() {
    let mut group = with_a_member_left_behind();
    group[0].process.kill();
    group.restart_empty(1);
    let options = format!("--port {} --shards 1 {} --group other", group[0].port, group.options);
    let stranger = Server::run(crate::support::quorate(&options));
    group.restart(2);
    await_status(&group[2], "a server of another group answers there");
    sleep(Duration::from_millis(2500));
    assert_eq!(group[2].info("group_stopped"), "no-witness");
    drop(stranger);
    group.restart(0);
    group[group.await_primary(&[0, 1, 2])].check("GET counter", "5");
}

#[test]
fn a_server_on_a_snapshot_of_a_live_member_s_disk_is_a_new_member() {
    for original in [0, 1] {
        let mut group = Group::start(2, "--appendfsync always");
        count_up(&group[0], 3);
        let twin = group.add("--group other");
        group[twin].await_info("group_primary_up", "1");
        group[twin].process.kill();
        let path = group[twin].path("quorate-member");
        let read = || serde_json::from_slice::<Value>(&fs::read(&path).unwrap()).unwrap();
        let own = read();
        fs::remove_dir_all(group[twin].path("quorate-log")).unwrap();
        for (file, bytes) in files_in(&group[original].path("")) {
            let copy =
                group[twin].path(file.strip_prefix(group[original].path("")).unwrap().to_str().unwrap());
            fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::write(copy, bytes)).unwrap();
        }
        // A snapshot of the block device would keep the directory's inode.
        let mut copied = read();
        copied["home"] = own["home"].clone();
        fs::write(&path, copied.to_string()).unwrap();
        group.restart(twin);
        group.await_voters(0, 2);
        assert!(
            group[twin].process.output().contains(&format!("a copy of that of {}", group.address(original)))
        );
        assert_eq!((count_up(&group[0], 1), group[0].number("group_epoch")), (4, 1));
    }
}

#[test]
fn the_first_takeover_succeeds_when_two_members_come_back_empty() {
    let mut group = Group::start(3, STORES_NOTHING);
    count_up(&group[0], 3);
    group.await_voters(0, 2);
    [0, 1].into_iter().for_each(|member| group[member].process.kill());
    [0, 1].into_iter().for_each(|member| group.restart(member));
    group[group.await_primary(&[0, 1, 2])].check("GET counter", "3");
    for member in &group.members {
        assert!(!member.process.output().contains("too few members have stored"));
    }
}

#[test]
fn a_primary_that_comes_back_empty_does_not_say_that_keys_are_missing() {
    let mut group = Group::start(3, "");
    count_up(&group[0], 3);
    group.restart_empty(0);
    let mut client = group[0].client();
    eventually("it is in step", || {
        // Its connections are closed if it is made a replica.
        let Some(replies) = client.try_pipeline(["GET counter"]) else {
            client = group[0].client();
            return false;
        };
        let reply = replies[0].to_string();
        assert!(reply == "3" || reply.starts_with("-MASTERDOWN") || reply.starts_with("-LOADING"), "{reply}");
        reply == "3"
    });
}

#[test]
fn switches_that_are_called_off_one_after_another_do_not_hold_writes_for_good() {
    let group = Group::start(3, "");
    group[2].process.pause();
    group.await_voters(0, 1);
    let mut client = group[0].client();
    for _ in 0..200 {
        client.pipeline(vec![format!("FAILOVER TO 127.0.0.1 {}", group[2].port); 20]);
    }
    assert_eq!(count_up(&group[0], 1), 1);
    group[2].process.resume();
}

/// Connects until the server is full.
fn crowd(server: &Server) -> Vec<Client> {
    let seated = || {
        let mut client = server.client();
        let reply = client.call("PING").to_string();
        assert!(["PONG", "-ERR max number of clients reached"].contains(&reply.as_str()), "{reply}");
        (reply == "PONG").then_some(client)
    };
    std::iter::from_fn(seated).collect()
}

#[test]
fn members_that_are_full_of_clients_still_fail_over() {
    let mut group = Group::start(3, "--maxclients 20");
    count_up(&group[0], 3);
    let mut crowds = [1, 2].map(|member| crowd(&group[member]));
    group[0].process.kill();
    eventually("a write is taken", || {
        crowds.iter_mut().any(|crowd| crowd[0].call("SET key value").to_string() == "OK")
    });
}

#[test]
fn a_member_that_is_stuck_in_a_script_is_passed_over() {
    let group = Group::start(3, "");
    group[1].check("CONFIG SET replica-priority 1", "OK");
    let mut stuck = group[1].client();
    stuck.send(["EVAL_RO", "while true do end", "0"]);
    sleep(Duration::from_millis(500));
    group[0].check("FAILOVER", "OK");
    group[2].await_info("role", "master");
    assert_eq!(count_up(&group[group.await_primary(&[2])], 1), 1);
    assert_eq!(group[2].number("group_epoch"), 2);
}

#[test]
fn a_primary_that_nobody_can_call_is_replaced() {
    let group = Group::start(3, "");
    count_up(&group[0], 3);
    group[0].check(&format!("CONFIG SET replica-announce-port {}", fixed_port()), "OK");
    assert_eq!(count_up(&group[group.await_primary(&[1, 2])], 1), 4);
}

#[test]
fn a_new_password_or_a_shorter_timeout_on_the_replicas_first_causes_no_failover() {
    let group = Group::start(3, "--group-timeout 20000");
    let mut clients = [0, 1, 2].map(|member| group[member].client());
    clients.iter_mut().for_each(|client| client.check("AUTH default any", "OK"));
    for client in &mut clients[1..] {
        client.check("CONFIG SET masterauth new requirepass new group-timeout 1000", "OK");
    }
    sleep(Duration::from_millis(3000));
    clients[0].check("SET key value", "OK");
    assert!(clients[0].call("INFO group").to_string().contains("group_epoch:1\r"));
}

#[test]
fn wait_counts_no_write_that_a_takeover_could_miss() {
    let group = Group::start(3, "--sync-replicas 2 --group-timeout 60000");
    group[0].await_info("group_need", "2");
    group[2].process.pause();
    let mut client = group[0].client();
    client.send_all(["CLIENT REPLY SKIP", "SET key value", "WAIT 1 300"]);
    sleep(Duration::from_millis(600));
    group[2].process.resume();
    client.expect("0");
}
