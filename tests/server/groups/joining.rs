//! Founding a group, and who may come in with what.

use super::{await_counter, await_status, count_up};
use crate::support::{
    Authority, Etcd, Group, Server, assert_same_data, files_in, fixed_port, output_of, populate, quorate,
};

fn primary_and_replicas(options: &str) -> Vec<Server> {
    let primary = Server::start_at_fixed_port(2, options);
    let follow = format!("{options} --replicaof 127.0.0.1 {}", primary.port);
    let replicas = [1, 3].map(|shards| Server::start_at_fixed_port(shards, &follow));
    populate(&primary, 10);
    count_up(&primary, 7);
    replicas.iter().for_each(|replica| primary.await_replica(replica));
    [primary].into_iter().chain(replicas).collect()
}

#[test]
fn a_primary_and_its_replicas_are_restarted_into_a_group_in_any_order() {
    let mut group = Group::unfounded(Etcd::start(), "");
    group.members = primary_and_replicas("");
    group.restart(1);
    group[1].await_info("group_stopped", "not-founded");
    // With its old setting, one goes on following until there is a group.
    let options = format!("{} --replicaof 127.0.0.1 {}", group.options, group[0].port);
    group[2].restart(2, &options);
    count_up(&group[0], 1);
    await_counter(&group, &[2], 8);
    group.restart(1);
    group[1].await_info("group_stopped", "not-founded");
    assert_eq!(group.etcd.get(Group::KEY), None);
    group.restart(0);
    group.await_voters(0, 2);
    assert_eq!(count_up(&group[0], 1), 9);
    group.await_voters(0, 2);
    [1, 2].into_iter().for_each(|replica| assert_same_data(&group[0], &group[replica]));
    assert_eq!(group[0].syncs().0, 0);
}

#[test]
fn running_servers_that_store_nothing_join_by_config_set() {
    let mut group = Group::unfounded(Etcd::start(), "");
    group.members = primary_and_replicas("--appendonly no --save \"\"");
    group[0]
        .client()
        .check_prefix("CONFIG SET group orders", "-ERR CONFIG SET failed - group and etcd go together");
    for member in [2, 1, 0] {
        group[member].check(&format!("CONFIG SET etcd {} group orders", group.etcd.endpoints()), "OK");
    }
    group.await_voters(group.await_primary(&[0]), 2);
    group[0]
        .client()
        .check_prefix("CONFIG SET group other", "-ERR CONFIG SET failed - a member cannot change");
    group[0].terminate();
    assert_eq!(count_up(&group[group.await_primary(&[1, 2])], 1), 8);
}

#[test]
fn foreign_data_is_kept_until_the_server_is_told_to_join() {
    let mut group = Group::start(2, "");
    count_up(&group[0], 3);
    group.members.push(Server::start_at_fixed_port(1, ""));
    group[2].check("SET mine precious", "OK");
    group.restart(2);
    group[2].process.await_output("this server has data that the group is not known to have").unwrap();
    await_status(&group[2], "GROUP JOIN FORCE");
    group[2].check("GET mine", "precious");
    group[2].client().check_prefix("SET mine other", "-READONLY");
    group[2].client().check_prefix("GROUP PROMOTE FORCE", "-ERR");
    group[2].client().check_prefix("GROUP JOIN", "-ERR joining replaces this server's data");
    assert_eq!(group[0].number("connected_slaves"), 1);
    group[2].check("GROUP JOIN FORCE", "OK");
    group.await_voters(0, 2);
    group[2].check("MGET mine counter", "[(nil), 3]");
    group[2].await_info("discarded_files", "1");
}

#[test]
fn a_name_that_another_group_has_taken_is_left_to_it() {
    let (first, mut second) = (Group::start(2, ""), Group::start(2, ""));
    count_up(&first[0], 1);
    count_up(&second[0], 5);
    second.await_voters(0, 1);
    let record = first.etcd.get(Group::KEY);
    second[1].restart(2, &first.options);
    second[0].process.kill();
    second[1].process.await_output("the name is taken").unwrap();
    assert_eq!(first.etcd.get(Group::KEY), record);
    second[1].check("GROUP JOIN FORCE", "OK");
    first.await_voters(0, 2);
    second[1].check("GET counter", "1");
    second[1].await_info("discarded_files", "1");
}

#[test]
fn a_server_that_announces_a_live_member_s_address_stays_out() {
    let mut group = Group::start(2, "");
    count_up(&group[0], 3);
    for taken in [0, 1] {
        let twin = group.add(&format!("--replica-announce-port {}", group[taken].port));
        let cause = format!("another server answers at {}", group.address(taken));
        assert!(
            group[twin].process.await_output(&cause).unwrap().contains("Cure: give each member an address")
        );
    }
    assert_eq!(count_up(&group[0], 1), 4);
    assert_eq!(["group_epoch", "group_voters", "group_members"].map(|name| group[0].number(name)), [1, 1, 2]);
}

#[test]
fn a_copy_of_a_member_s_directory_is_a_new_member() {
    let mut group = Group::start(2, "");
    count_up(&group[0], 3);
    group[1].terminate();
    group.members.push(Server::start_at_fixed_port(1, ""));
    group[2].process.kill();
    std::fs::remove_dir_all(group[2].path("quorate-log")).unwrap();
    for (path, bytes) in files_in(&group[1].path("")) {
        let copy = group[2].path(path.strip_prefix(group[1].path("")).unwrap().to_str().unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).and_then(|()| std::fs::write(copy, bytes)).unwrap();
    }
    [1, 2].into_iter().for_each(|member| group.restart(member));
    group.await_voters(0, 2);
    assert!(group[2].process.output().contains("has been copied from another directory"));
}

#[test]
fn members_log_in_as_replicas_do_and_nobody_else_may_speak_for_one() {
    let users = "--user app on >app ~* &* +@all -@admin --user peer on >peer +psync +replconf +ping";
    let mut group = Group::start(2, &format!("{users} --masteruser peer --masterauth peer"));
    let mut client = group[0].client();
    client.check("AUTH app app", "OK");
    for request in ["REPLSYNC GROUP", "GROUP PROMOTE FORCE", "GROUP FORGET x", "GROUP JOIN FORCE", "FAILOVER"]
    {
        client.check_prefix(request, "-NOPERM");
    }
    client.check_prefix("GROUP STATUS", "Group orders is in epoch 1");
    // From here on the default user, which a failed login leaves them with, may not replicate.
    [0, 1].into_iter().for_each(|member| group[member].check("ACL SETUSER default -psync", "OK"));
    let stranger = group.add("--masterauth wrong");
    await_status(&group[stranger], "set masteruser and masterauth");
    assert_eq!((count_up(&group[group.await_primary(&[0])], 1), group[0].number("group_members")), (1, 2));
}

#[test]
fn a_link_that_sends_nonsense_is_closed() {
    let group = Group::start(2, "");
    for nonsense in [b"{}\n".to_vec(), vec![b'x'; 100_000]] {
        let mut client = group[0].client();
        client.check("REPLSYNC GROUP", "OK");
        let mut socket = client.socket().try_clone().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(100));
        let _ = std::io::Write::write_all(&mut socket, &nonsense);
        let outcome = std::io::Read::read_to_end(&mut socket, &mut Vec::new());
        assert!(outcome.is_ok() || outcome.unwrap_err().kind() == std::io::ErrorKind::ConnectionReset);
    }
    assert_eq!(count_up(&group[0], 1), 1);
    Server::start(1).client().check_prefix("REPLSYNC GROUP", "-ERR this server is in no group");
}

#[test]
fn members_speak_tls_to_one_another_and_go_by_host_names() {
    let (authority, mut group) = (Authority::new(), Group::unfounded(Etcd::start(), ""));
    let tls = format!("{} --tls-replication yes --replica-announce-ip localhost", authority.server_options());
    for _ in 0..3 {
        let member = group.add(&format!("{tls} --tls-port {}", fixed_port()));
        group[member].await_info("group_primary_up", "1");
    }
    group.await_voters(0, 2);
    assert!(group[0].info("group_primary").starts_with("localhost:"));
    count_up(&group[0], 3);
    group[0].process.kill();
    assert_eq!(count_up(&group[group.await_primary(&[1, 2])], 1), 4);
}

#[test]
fn settings_that_cannot_work_stop_the_start() {
    for (options, cause) in [
        ("--group orders", "group and etcd go together"),
        ("--etcd 127.0.0.1:1", "group and etcd go together"),
        ("--group orders --etcd ftp://127.0.0.1:1", "is not a URL such as"),
        ("--group orders --etcd 127.0.0.1:1 --etcd-user root", "etcd-user and etcd-password go together"),
        (
            "--group orders --etcd https://127.0.0.1:1 --etcd-ca-cert-file none.pem",
            "cannot read etcd-ca-cert-file",
        ),
        ("--group orders --etcd 127.0.0.1:1 --group-timeout 0", "group-timeout"),
        ("--group a\u{7}b --etcd 127.0.0.1:1", "no space or control character"),
    ] {
        let output = output_of(quorate(&format!("--port 0 {options}")));
        assert!(output.contains(cause), "{options}: {output}");
    }
}
