//! What an operator sees of a group, and may do to it.

use std::path::Path;

use super::{await_counter, await_status, count_up, with_a_member_left_behind};
use crate::monitoring::http;
use crate::support::server::peer_program;
use crate::support::{Etcd, Group, Process, Server, eventually, fixed_port, quorate};

#[test]
fn roles_are_not_given_by_hand() {
    let group = Group::start(2, "");
    for (member, request) in [(0, "REPLICAOF 127.0.0.1 1"), (1, "REPLICAOF NO ONE"), (1, "SLAVEOF NO ONE")] {
        let reply = group[member].client().call(request).to_string();
        assert!(
            reply.starts_with("-ERR this server is in a group") && reply.contains("GROUP PROMOTE"),
            "{reply}"
        );
    }
    group[1]
        .client()
        .check_prefix("GROUP PROMOTE FORCE", &format!("-ERR {} is the primary, and is up", group.address(0)));
    let status = await_status(&group[1], "Each is confirmed by 1 of 1 voters");
    assert!(
        status.contains(&format!("The primary is {}", group.address(0)))
            && status.contains("voter, this server, at offset")
    );
    let outsider = Server::start(1);
    outsider.client().check_prefix("GROUP STATUS", "-ERR this server is in no group");
    assert_eq!(outsider.info("group_enabled"), "0");
}

#[test]
fn a_forgotten_member_stays_out_until_it_is_told_to_join() {
    let mut group = Group::start(3, "");
    let forget = format!("GROUP FORGET {}", group.address(2));
    group[1].client().check_prefix(forget.as_str(), "-ERR send GROUP FORGET to the primary");
    group[0].client().check_prefix("GROUP FORGET 10.0.0.1 1", "-ERR '10.0.0.1' is no member");
    group[0]
        .client()
        .check_prefix(format!("GROUP FORGET {}", group.address(0)), "-ERR the primary cannot forget itself");
    group[0].check(&forget, "OK");
    group[0].await_info("group_members", "2");
    group.restart(2);
    group[2].await_info("group_excluded", "forgotten");
    count_up(&group[0], 3);
    group.await_voters(0, 1);
    group[2].check("GROUP JOIN FORCE", "OK");
    group.await_voters(0, 2);
    await_counter(&group, &[2], 3);
}

#[test]
fn force_is_the_way_out_and_first_names_what_may_be_lost() {
    let mut group = with_a_member_left_behind();
    [0, 1].into_iter().for_each(|member| group[member].process.kill());
    group.restart(2);
    group[2].await_info("group_stopped", "no-witness");
    let warning = group[2].client().call("GROUP PROMOTE").to_string();
    assert!(
        [0, 1].iter().all(|&member| warning.contains(&group.address(member)))
            && warning.contains("would be lost"),
        "{warning}"
    );
    assert_eq!(group[2].info("role"), "slave");
    group[2].check("GROUP PROMOTE FORCE", "OK");
    group[2].client().check_eventually("GET counter", "3");
    group.restart(1);
    group.await_voters(2, 1);
    assert_eq!(count_up(&group[2], 1), 4);
    group[1].await_info("discarded_files", "1");
}

#[test]
fn the_metrics_port_says_who_is_the_primary_and_a_name_stays_text() {
    let (name, ports) = (r#"a"}\{b/ü"#, [fixed_port(), fixed_port(), fixed_port()]);
    let mut group = Group::unfounded(Etcd::start(), &format!("--group {name}"));
    for port in ports {
        let member = group.add(&format!("--metrics-port {port}"));
        group[member].await_info("group_primary_up", "1");
    }
    group.await_voters(0, 2);
    let probe = |member: usize| {
        ["GET /primary", "OPTIONS /replica", "HEAD /health"]
            .map(|request| http(ports[member], &format!("{request} HTTP/1.0\r\n\r\n"))[9..12].to_string())
    };
    eventually("each knows its role", || {
        probe(0) == ["200", "503", "200"] && probe(1) == ["503", "200", "200"]
    });
    let page = http(ports[1], "GET /metrics HTTP/1.0\r\n\r\n");
    assert!(page.contains(r#"quorate_group_writable{group="a\"}\\{b/ü"} 1"#), "{page}");
    assert!(group.etcd.get(&format!("/quorate/groups/{name}")).is_some());
    [1, 2].into_iter().for_each(|replica| group[replica].process.pause());
    eventually("its lease has run out", || probe(0) == ["503", "503", "200"]);
    eventually("the metrics say why", || {
        http(ports[0], "GET /metrics HTTP/1.0\r\n\r\n").contains(r#"topic="stopped",kind="no-lease"} 1"#)
    });
}

#[test]
fn the_demo_of_a_group_kills_a_primary_under_writes_and_leaves_nothing_behind() {
    play_demo("group", "Writes were back after");
}

#[test]
fn the_demo_of_a_cluster_rebalances_and_kills_a_primary_under_writes() {
    play_demo("cluster", "took over its slots");
}

fn play_demo(which: &str, recovery: &str) {
    let demo = |path: &Path| {
        let mut command = quorate(&format!("--demo {which} --group-timeout 1000 --shards 2 --dir ."));
        command.env("PATH", path);
        Process::spawn(command)
    };
    let etcd = peer_program("QUORATE_ETCD_DIR", "etcd", "etcd");
    let mut played = demo(Path::new(etcd.get_program()).parent().unwrap());
    assert!(played.await_exit().success());
    let output = played.output();
    assert!(output.contains(recovery) && output.contains("confirmed writes, 0 were lost"), "{output}");
    assert_eq!(played.dir.path().read_dir().unwrap().count(), 0);
    let mut lacking = demo(played.dir.path());
    assert!(!lacking.await_exit().success() && lacking.output().contains("needs etcd on PATH"));
}
