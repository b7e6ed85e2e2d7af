//! What a failover leaves behind: who follows whom, after restarts too, and with which `sync-replicas`.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::support::*;

fn following(primary: &Server) -> String {
    format!("--replicaof 127.0.0.1 {}", primary.port)
}

fn replica_at_fixed_port(primary: &Server, options: &str) -> Server {
    let replica = Server::start_at_fixed_port(2, &format!("{} {options}", following(primary)));
    primary.await_replica(&replica);
    replica
}

#[track_caller]
fn await_following(replica: &Server, primary: &Server) {
    primary.await_info("role", "master");
    replica.await_info("master_port", &primary.port.to_string());
    primary.await_replica(replica);
}

#[track_caller]
fn fail_over(old: &Server, new: &Server) {
    old.check(&format!("FAILOVER TO 127.0.0.1 {}", new.port), "OK");
    await_following(old, new);
}

#[test]
fn after_a_planned_switch_every_replica_follows_the_new_primary() {
    let mut old = Server::start_with(2, "--sync-replicas 1");
    let [new, third, mut absent] = [(); 3].map(|()| replica_at_fixed_port(&old, ""));
    let behind_third = third.replica(1);
    old.check("SET a 1", "OK");
    absent.terminate();
    fail_over(&old, &new);
    let options = following(&old);
    old.terminate();
    await_following(&third, &new);
    new.check("INCR a", "2");
    absent.restart(2, &options);
    await_following(&absent, &new);
    behind_third.client().check_eventually("GET a", "2");
    assert_eq!(behind_third.number("master_port"), i64::from(third.port));

    // An operator may still build a chain.
    absent.follow(third.port);
    third.await_replica(&absent);
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(absent.number("master_port"), i64::from(third.port));
}

#[test]
fn the_roles_outlive_restarts_with_the_old_command_lines() {
    for is_clean in [false, true] {
        let mut old = Server::start_at_fixed_port(2, "");
        let [mut new, mut third] = [(); 2].map(|()| replica_at_fixed_port(&old, ""));
        let options = following(&old);
        fail_over(&old, &new);
        await_following(&third, &new);
        assert_eq!(new.client().pipeline(["SET a 1", "WAIT 2 0"])[1].integer(), 2);
        for (server, options) in [(&mut new, &*options), (&mut old, ""), (&mut third, &options)] {
            if is_clean {
                server.terminate();
            }
            server.restart(3, options);
        }
        await_following(&old, &new);
        await_following(&third, &new);
        new.check("INCR a", "2");
        assert_same_data(&new, &old);

        // A setting that has been changed since is a new order.
        old.restart(1, &following(&third));
        third.await_replica(&old);
    }
}

#[test]
fn without_a_log_the_config_files_keep_the_roles() {
    let start =
        |lines: &str| Configured::start(|| quorate(""), &[], &format!("shards 2\nappendonly no\n{lines}"));
    let mut old = start("");
    let mut new = start(&format!("replicaof 127.0.0.1 {}", old.port));
    old.await_replica(&new);
    old.check("SET a 1", "OK");
    fail_over(&old, &new);
    eventually("both are rewritten", || {
        old.config_file().contains("replicaof") && !new.config_file().contains("replicaof")
    });
    new.await_info("rdb_saves", "1");
    new.start_again();
    old.start_again();
    await_following(&old, &new);
    new.check("GET a", "1");
}

#[test]
fn a_new_primary_that_has_forgotten_its_role_gives_it_back() {
    let old = Server::start(2);
    let [mut new, third] = [(); 2].map(|()| replica_at_fixed_port(&old, ""));
    fail_over(&old, &new);
    await_following(&third, &new);
    assert_eq!(new.client().pipeline(["SET a 1", "WAIT 2 0"])[1].integer(), 2);
    new.restart_empty(2, &following(&old));
    await_following(&new, &old);
    await_following(&third, &old);
    new.check("GET a", "1");
}

#[test]
fn a_stored_promotion_gives_way_to_a_later_one() {
    let first = Server::start(2);
    let mut second = replica_at_fixed_port(&first, "");
    fail_over(&first, &second);
    second.client().pipeline(["SET a 1", "WAIT 1 0"]);
    second.process.kill();
    first.promote();
    first.check("INCR a", "2");
    second.restart(2, &following(&first));
    await_following(&second, &first);
    second.check("GET a", "2");
}

#[test]
fn a_replica_keeps_the_sync_replicas_of_its_primary() {
    let mut primary = Server::start_with(2, "--sync-replicas 2");
    let mut replica = replica_at_fixed_port(&primary, "");
    let chained = replica.replica(1);
    chained.await_info("sync_replicas", "2");
    primary.check("CONFIG SET sync-replicas 1", "OK");
    chained.client().check_eventually("CONFIG GET sync-replicas", "[sync-replicas, 1]");
    primary.check("SET a 1", "OK");
    let options = following(&primary);
    primary.process.kill();
    drop(chained);
    replica.restart(1, &options);
    replica.promote();
    replica.client().check_prefix("SET a 2", "-NOREPLICAS");
    assert!(!primary.process.output().contains("has sync-replicas"));
}

#[test]
fn a_replica_with_a_sync_replicas_of_its_own_keeps_it_and_both_say_so() {
    let mut primary = Server::start_with(2, "--sync-replicas 1");
    let mut replica = replica_at_fixed_port(&primary, "--sync-replicas 0");
    for own in [0, 3] {
        replica.check(&format!("CONFIG SET sync-replicas {own}"), "OK");
        primary
            .process
            .await_output(&format!(
                "Replica 127.0.0.1:{} has sync-replicas {own}, and this server 1",
                replica.port
            ))
            .unwrap();
        replica
            .process
            .await_output(&format!("This replica has sync-replicas {own}, and its primary 1"))
            .unwrap();
        assert_eq!(replica.number("sync_replicas"), own);
    }
    replica.client().check(["CONFIG", "SET", "sync-replicas", ""], "OK");
    assert_eq!(replica.number("sync_replicas"), 1);
}

#[test]
fn a_rewrite_does_not_make_an_inherited_sync_replicas_the_replicas_own() {
    let primary = Server::start_with(2, "--sync-replicas 1");
    let mut replica =
        Configured::start(|| quorate(""), &[], &format!("shards 1\nreplicaof 127.0.0.1 {}", primary.port));
    replica.await_info("sync_replicas", "1");
    replica.check("CONFIG REWRITE", "OK");
    assert!(!replica.config_file().contains("sync-replicas"));
    replica.client().pipeline(["REPLICAOF NO ONE", "CONFIG REWRITE"]);
    assert!(replica.config_file().contains("sync-replicas 1"));
    replica.client().pipeline(["CONFIG SET sync-replicas 0", "CONFIG REWRITE"]);
    replica.start_again();
    replica.client().check_eventually("SET a 1", "OK");
}

#[test]
fn any_replica_that_a_forgetful_primary_wants_to_follow_takes_over() {
    let first = Server::start(2);
    let [second, mut third] = [(); 2].map(|()| replica_at_fixed_port(&first, ""));
    fail_over(&first, &second);
    await_following(&third, &second);
    fail_over(&second, &third);
    await_following(&first, &third);
    assert_eq!(third.client().pipeline(["SET a 1", "WAIT 2 0"])[1].integer(), 2);
    third.restart_empty(2, &following(&first));
    [&second, &third].into_iter().for_each(|replica| await_following(replica, &first));
    third.check("GET a", "1");
}

#[test]
fn no_replica_takes_over_beside_a_sibling_that_is_the_primary() {
    let mut old = Server::start_at_fixed_port(2, "");
    let [mut new, third] = [(); 2].map(|()| replica_at_fixed_port(&old, ""));
    fail_over(&old, &new);
    await_following(&third, &new);
    assert_eq!(new.client().pipeline(["SET a 1", "WAIT 2 0"])[1].integer(), 2);
    old.await_info("known_siblings", &format!("127.0.0.1:{}", third.port));
    old.terminate();
    new.process.kill();
    third.promote();
    new.restart_empty(2, &following(&old));
    old.restart(2, "");
    await_following(&old, &third);
}

#[test]
fn without_a_log_a_later_change_of_a_stored_role_is_saved_too() {
    let primary = Server::start(2);
    let mut replica = replica_at_fixed_port(&primary, "--appendonly no");
    replica.promote();
    replica.await_info("rdb_saves", "1");
    replica.client().pipeline(["SET own 1", "SAVE"]);
    replica.follow(primary.port);
    replica.await_info("rdb_saves", "3");
    replica.restart(2, &format!("{} --appendonly no", following(&primary)));
    assert_eq!(replica.info("role"), "slave");
}

#[test]
fn a_refusal_ends_a_failover_only_if_no_earlier_request_may_have_been_granted() {
    for (is_first_answer_lost, state, role) in
        [(false, "no-failover", "master"), (true, "failover-in-progress", "slave")]
    {
        // The old primary takes this for the replica's port.
        let heir = TcpListener::bind("127.0.0.1:0").unwrap();
        let (old, port) = (Server::start(2), heir.local_addr().unwrap().port());
        let _replica = Server::start_with(1, &format!("{} --replica-announce-port {port}", following(&old)));
        old.client().check_eventually("WAIT 1 100", "1");
        old.check("FAILOVER", "OK");
        let answer = |reply: &[u8]| {
            let (mut link, _) = heir.accept().unwrap();
            assert!(link.read(&mut [0; 4096]).unwrap() > 0);
            link.write_all(reply).unwrap();
        };
        if is_first_answer_lost {
            answer(b"");
            answer(b"-ERR max number of clients reached\r\n");
        }
        answer(b"-ERR max number of clients reached\r\n");
        old.await_info("master_failover_state", state);
        assert_eq!(old.info("role"), role);
    }
}

#[test]
fn a_replica_that_slept_through_a_failover_catches_up_when_a_person_promotes_it() {
    let mut first = Server::start(2);
    let [mut second, witness, mut sleeper] = [(); 3].map(|()| replica_at_fixed_port(&first, ""));
    assert_eq!(first.client().pipeline(["SET a 1", "WAIT 3 0"])[1].integer(), 3);
    sleeper.terminate();
    fail_over(&first, &second);
    await_following(&witness, &second);
    first.terminate();
    assert_eq!(second.client().pipeline(["SET a 2", "WAIT 1 0"])[1].integer(), 1);
    let options = following(&second);
    second.terminate();
    sleeper.restart(2, &options);
    sleeper.promote();
    sleeper.check("GET a", "2");
}

#[test]
fn a_sibling_with_the_confirmed_writes_goes_before_a_copy_that_was_promoted_apart() {
    let mut primary = Server::start(2);
    let [mut heir, witness, apart] = [(); 3].map(|()| replica_at_fixed_port(&primary, ""));
    assert_eq!(primary.client().pipeline(["SET a 1", "WAIT 3 0"])[1].integer(), 3);
    heir.terminate();
    apart.promote();
    (0..5).for_each(|_| apart.check("SET a apart", "OK"));
    assert_eq!(primary.client().pipeline(["SET a 2", "WAIT 1 0"])[1].integer(), 1);
    witness.client().check_eventually("GET a", "2");
    let (port, options) = (primary.port, following(&primary));
    primary.terminate();
    apart.follow(port);
    heir.restart(2, &options);
    heir.promote();
    heir.check("GET a", "2");
}
