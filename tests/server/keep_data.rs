//! A replica gives up its data only for good reason, and a primary that has lost its own stands down.

use std::fs;

use crate::support::*;

fn pair(replica_options: &str) -> (Server, Server) {
    let primary = Server::start_at_fixed_port(2, "");
    let replica = Server::start_with(2, &format!("--replicaof 127.0.0.1 {} {replica_options}", primary.port));
    primary.check("SET precious 1", "OK");
    primary.await_replica(&replica);
    (primary, replica)
}

#[track_caller]
fn await_refusal(replica: &Server) {
    let mut c = replica.client();
    eventually("it says why", || {
        c.call("INFO").to_string().contains("master_link_down_reason:it lacks data that this replica has")
    });
    assert!(replica.process.output().contains("repeat REPLICAOF"));
    replica.check("GET precious", "1");
}

#[test]
fn a_primary_that_restarts_empty_stands_down_and_wipes_nothing() {
    let (mut primary, replica) = pair("");
    primary.restart_empty(2, "");
    await_refusal(&replica);
    ["PING", "GET precious", "SET a 1"]
        .into_iter()
        .for_each(|request| primary.client().check_prefix(request, "-STOODDOWN"));
    assert_eq!(primary.info("stood_down"), "1");
    replica.promote();
    primary.follow(replica.port);
    assert_same_data(&replica, &primary);
    primary.check("GET precious", "1");
}

#[test]
fn the_operator_can_choose_the_empty_primary() {
    let (mut primary, replica) = pair("");
    primary.restart_empty(2, "");
    await_refusal(&replica);
    primary.promote();
    primary.check("SET new 1", "OK");
    replica
        .check(&format!("REPLICAOF 127.0.0.1 {}", primary.port), "OK Already connected to specified master");
    assert_same_data(&primary, &replica);
    replica.check("KEYS *", "[new]");
}

#[test]
fn repeating_replicaof_on_a_working_link_allows_nothing_later() {
    let (mut primary, replica) = pair("");
    replica
        .check(&format!("REPLICAOF 127.0.0.1 {}", primary.port), "OK Already connected to specified master");
    primary.restart_empty(2, "");
    await_refusal(&replica);
}

#[test]
fn a_primary_restored_from_a_backup_neither_wipes_nor_is_overruled() {
    let (mut primary, replica) = pair("");
    primary.client().pipeline(["SAVE", "SET later 1", "WAIT 1 0"]);
    let backup = fs::read(primary.path("dump.rdb")).unwrap();
    primary.process.kill();
    fs::remove_dir_all(primary.path("quorate-log")).unwrap();
    fs::write(primary.path("restored"), backup).unwrap();
    fs::rename(primary.path("restored"), primary.path("dump.rdb")).unwrap();
    primary.restart(2, "");
    await_refusal(&replica);
    replica.check("GET later", "1");
    primary.promote();
    primary.check("KEYS *", "[precious]");
}

#[test]
fn an_option_at_start_is_no_consent_and_a_stray_takes_down_no_established_primary() {
    let (primary, _replica) = pair("");
    let mut stray = Server::start(1);
    stray.check("SET precious 1", "OK");
    stray.restart(1, &format!("--replicaof 127.0.0.1 {}", primary.port));
    await_refusal(&stray);
    primary.check("PING", "PONG");
}

#[test]
fn a_cache_can_switch_it_off() {
    let (mut primary, replica) = pair("--replica-keep-data no");
    primary.restart_empty(2, "");
    primary.check("SET new 1", "OK");
    assert_same_data(&primary, &replica);
    replica.check("KEYS *", "[new]");
}

#[test]
fn an_old_primary_gives_up_its_last_writes_for_a_promoted_one() {
    let (mut primary, replica) = pair("");
    replica.promote();
    primary.check("SET lost 1", "OK");
    primary.restart(2, &format!("--replicaof 127.0.0.1 {}", replica.port));
    assert_same_data(&replica, &primary);
    primary.check("KEYS *", "[precious]");
}
