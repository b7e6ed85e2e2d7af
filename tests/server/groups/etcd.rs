//! An etcd that is down, lost, restored, locked or full.

use super::{await_status, count_up};
use crate::support::{Etcd, EtcdSetup, Group, eventually};

#[test]
fn a_healthy_group_does_without_etcd_even_if_a_replica_fails() {
    let mut group = Group::start(3, "");
    group.etcd.kill();
    group[2].process.kill();
    group[0].process.await_output("etcd is unreachable").unwrap();
    assert_eq!(count_up(&group[0], 10), 10);
    group[0].client().check_prefix("FAILOVER", "-ERR etcd is unreachable");
    group.restart(2);
    group.await_voters(0, 2);
    group[1].process.kill();
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(count_up(&group[0], 1), 11);

    group[0].process.kill();
    group.restart(1);
    await_status(&group[2], "there is no primary, and etcd is unreachable");
    group.etcd.restart();
    assert_eq!(count_up(&group[group.await_primary(&[1, 2])], 1), 12);
}

#[test]
fn an_etcd_that_hangs_holds_nothing_up() {
    let group = Group::start(3, "");
    group.etcd.freeze();
    group[0].await_info("group_etcd_up", "0");
    assert_eq!((count_up(&group[0], 3), group[0].number("group_writable")), (3, 1));
    group.etcd.thaw();
    group[0].await_info("group_etcd_up", "1");
    assert_eq!(group[0].number("group_epoch"), 1);
}

#[test]
fn a_server_waits_for_an_etcd_that_is_not_up_yet() {
    let mut group = Group::unfounded(Etcd::start(), "--sync-replicas 0");
    group.etcd.kill();
    group.add("");
    let complaint = group[0].process.await_output("etcd is unreachable").unwrap();
    assert!(complaint.contains(&group.etcd.endpoints()) && complaint.contains("keeps trying"), "{complaint}");
    group[0].client().check_prefix("SET key value", "-READONLY");
    group.etcd.restart();
    assert_eq!(count_up(&group[group.await_primary(&[0])], 1), 1);
}

#[test]
fn any_endpoint_of_three_will_do() {
    let mut group = Group::start_on(Etcd::trio(), 3, "");
    count_up(&group[0], 3);
    group.etcd.members[0].pause();
    group[0].process.kill();
    let primary = group.await_primary(&[1, 2]);
    group.etcd.members[0].resume();
    group.etcd.members[1].kill();
    group.restart(0);
    group.await_voters(primary, 2);
    assert_eq!(count_up(&group[primary], 1), 4);
}

#[test]
fn etcd_may_ask_for_tls_a_certificate_and_a_password() {
    let setup = EtcdSetup {
        has_tls: true,
        wants_client_certificate: true,
        password: Some("sesame"),
        ..EtcdSetup::default()
    };
    let mut group = Group::start_on(Etcd::start_with(setup), 3, "");
    count_up(&group[0], 3);
    // A restart of etcd ends every token.
    group.etcd.restart();
    group[0].process.kill();
    let primary = group.await_primary(&[1, 2]);
    assert_eq!(count_up(&group[primary], 1), 4);

    let refused = group.add("--etcd-password guessed");
    let complaint = group[refused].process.await_output("etcd refuses the login").unwrap();
    assert!(complaint.contains("etcd-password") && !group[refused].process.output().contains("guessed"));
    group[refused].check("CONFIG SET etcd-password sesame", "OK");
    group.await_voters(primary, 2);

    let other = crate::support::Authority::new();
    let doubting = group.add(&format!("--etcd-ca-cert-file {}", other.path("ca.crt")));
    assert!(
        group[doubting]
            .process
            .await_output("TLS with etcd has failed")
            .unwrap()
            .contains("etcd-ca-cert-file")
    );
}

#[test]
fn the_members_write_the_record_back_into_a_wiped_etcd() {
    let mut group = Group::start(3, "");
    count_up(&group[0], 3);
    group.etcd.wipe();
    eventually("the record is back", || group.etcd.get(Group::KEY).is_some());
    assert_eq!((count_up(&group[0], 1), group[0].number("group_epoch")), (4, 1));

    group.members.iter().for_each(|member| member.process.pause());
    group.members.iter_mut().for_each(|member| member.process.kill());
    group.etcd.wipe();
    // An empty server that gets there first gives way.
    let early = group.add("");
    group[early].await_info("group_primary_up", "1");
    [1, 2].into_iter().for_each(|member| group.restart(member));
    group[early].process.await_output("In step with").unwrap();
    group[early].client().check_eventually("GET counter", "4");
}

#[test]
fn a_restored_etcd_does_not_let_a_stale_voter_take_over() {
    let mut group = Group::start(2, "");
    let only_voter_is_the_second = group.etcd.snapshot();
    group.add("");
    // Without this, and with the newcomer below, it is the case that docs/guarantees.md rules out.
    group.await_stored_voters(1, 2);
    group.await_voters(0, 2);
    group[1].process.kill();
    group.await_voters(0, 1);
    group.await_stored_voters(2, 1);
    count_up(&group[0], 9);
    [0, 2].into_iter().for_each(|member| group[member].process.pause());
    group.etcd.restore(&only_voter_is_the_second);
    group.restart(1);
    let newcomer = group.add("");
    group[1].await_info("group_stopped", "no-witness");
    group[2].process.resume();
    assert_eq!(count_up(&group[group.await_primary(&[1, 2, newcomer])], 1), 10);
}

#[test]
fn a_record_that_cannot_be_read_is_left_alone() {
    let mut group = Group::start(2, "");
    for (value, cause) in
        [("not JSON", "it is not the record of a group"), (r#"{"format":2}"#, "it has format 2")]
    {
        group.etcd.put(Group::KEY, value);
        let newcomer = group.add("");
        assert!(group[newcomer].process.await_output(cause).unwrap().contains("Cure: upgrade this server"));
        await_status(&group[0], cause);
        count_up(&group[0], 1);
        assert_eq!(group.etcd.get(Group::KEY).as_deref(), Some(value));
    }
    group.etcd.delete(Group::KEY);
    group.await_voters(0, 3);
    group[3].check("GET counter", "2");
}

#[test]
fn a_full_etcd_is_named_and_stops_no_write() {
    let mut group =
        Group::start_on(Etcd::start_with(EtcdSetup { quota: 1 << 20, ..EtcdSetup::default() }), 3, "");
    group.etcd.fill();
    group[2].process.kill();
    assert!(group[0].process.await_output("etcd is full").unwrap().contains("disarm"));
    assert_eq!(count_up(&group[0], 1), 1);
}
