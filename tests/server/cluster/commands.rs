//! What clients see of a cluster whose slots stay where they are.

use super::{HIGH, LOW, cluster_info, moved};
use crate::support::*;

#[test]
fn replies_are_those_of_a_redis_cluster_of_one() {
    let redis = Server::peer(|| {
        let mut command = server::peer_program("QUORATE_REDIS8_DIR", "redis8", "redis-server");
        command.args(["--cluster-enabled", "yes", "--cluster-port", &fixed_port().to_string()]);
        command
    });
    redis.check("CLUSTER ADDSLOTSRANGE 0 16383", "OK");
    eventually("Redis serves", || cluster_info(&redis, "state") == "ok");
    let cluster = Cluster::start(&[1], "");
    let mut clients = [&redis, &cluster[(0, 0)]].map(Server::client);
    let script = "MSET a 1 b 2; MSET {a}1 1 {a}2 2; MGET {a}1 {a}2; DEL a b; RENAME {a}1 b; RENAME {a}1 {a}3; BLPOP a b 1
        SELECT 0; SELECT 1; SWAPDB 0 1; MOVE {a}2 1; COPY {a}2 {a}4 DB 1; COPY {a}2 {a}4 DB 0; ASKING; READONLY; READWRITE
        MULTI; SET a 1; SET b 1; EXEC; EXEC; MULTI; MSET a 1 b 1; SET a 1; EXEC; MULTI; SET a 1; INCR {a}2; PING; EXEC; WATCH a b
        CLUSTER KEYSLOT foo; CLUSTER COUNTKEYSINSLOT 15495; CLUSTER COUNTKEYSINSLOT 1; CLUSTER GETKEYSINSLOT 15495 0; CLUSTER NOPE
        SET foo 1; CLUSTER GETKEYSINSLOT 12182 5; CLUSTER REPLICAS nobody; CLUSTER FAILOVER; CLUSTER LINKS; DBSIZE
        RPUSH {a}l 2; SORT {a}l BY x*; SORT {a}l GET x*; SORT {a}l BY {a}* GET {a}* GET #; SORT {a}l BY *{a}; SORT {a}l STORE b
        EVAL return^1 2 a b; EVAL return^redis.call('get','b') 1 a; EVAL return^redis.pcall('mget','a','b')[1] 0
        EVAL #!lua~return^redis.pcall('get','b').err 1 a; EVAL #!lua^flags=allow-cross-slot-keys~return^redis.call('get','b') 1 a
        EVAL #!lua^flags=no-cluster~return^1 0; SPUBLISH a m; SSUBSCRIBE a b; XREAD STREAMS a b 0 0; FLUSHALL";
    for line in script.split([';', '\n']).map(str::trim) {
        let request =
            Request(line.split(' ').map(|word| word.replace('^', " ").replace('~', "\n").into()).collect());
        let [theirs, ours] = clients.each_mut().map(|client| client.call(request.clone()));
        assert_eq!(ours, theirs, "{line}");
    }
    let [theirs, ours] = clients.each_mut().map(|client| client.call("COMMAND"));
    let policies = |command: &Reply| {
        Vec::from_iter(
            command.items()[7].items().iter().map(Reply::to_string).filter(|tip| tip.contains("policy")),
        )
    };
    for command in ours.items() {
        if let Some(same) = theirs.items().iter().find(|other| other.items()[0] == command.items()[0]) {
            assert_eq!(policies(command), policies(same), "{}", command.items()[0]);
        }
    }
    assert!(clients[1].call("HELLO").to_string().contains("mode, cluster"));
    assert_eq!(cluster[(0, 0)].info("redis_mode"), "cluster");
}

#[test]
fn clients_are_sent_to_the_primary_of_a_slot_unless_they_may_read_from_a_replica() {
    let cluster = Cluster::balanced(&[2, 2], "");
    let (mut primary, mut replica) = (cluster[(0, 0)].client(), cluster[(0, 1)].client());
    primary.check(format!("SET {LOW} 1"), "OK");
    primary.check(format!("GET {HIGH}"), &moved(HIGH, &cluster[(1, 0)]));
    replica.check(format!("GET {LOW}"), &moved(LOW, &cluster[(0, 0)]));
    replica.check("READONLY", "OK");
    replica.check(format!("GET {LOW}"), "1");
    replica.check(format!("SET {LOW} 2"), &moved(LOW, &cluster[(0, 0)]));
    replica.check(format!("GET {HIGH}"), &moved(HIGH, &cluster[(1, 0)]));
    let replies = primary.pipeline(["MULTI".into(), format!("SET {HIGH} 1"), "EXEC".into()]);
    assert!(replies[1].to_string().starts_with("-MOVED") && replies[2].to_string().starts_with("-EXECABORT"));
    primary.check_prefix(
        ["EVAL", "return redis.call('get', '{a}')", "0"],
        "-ERR Script attempted to access a non local key",
    );

    let ids: Vec<_> =
        cluster.servers().map(|server| server.client().call("CLUSTER MYID").to_string()).collect();
    let node =
        |index: usize| format!("[127.0.0.1, {}, {}, []]", cluster[(index / 2, index % 2)].port, ids[index]);
    let slots = format!("[[0, 8191, {}, {}], [8192, 16383, {}, {}]]", node(0), node(1), node(2), node(3));
    cluster.servers().for_each(|server| server.check("CLUSTER SLOTS", &slots));
    assert!(
        replica
            .call(format!("CLUSTER REPLICAS {}", ids[2]))
            .to_string()
            .contains(&format!("slave {}", ids[2]))
    );
    assert_eq!(primary.call("CLUSTER SHARDS").items().len(), 2);
    let shard_ids: Vec<_> =
        cluster.servers().map(|server| server.client().call("CLUSTER MYSHARDID")).collect();
    assert!(shard_ids[0] == shard_ids[1] && shard_ids[1] != shard_ids[2]);

    let mut check =
        redis_program("redis-cli", &format!("--cluster check 127.0.0.1:{}", cluster[(1, 1)].port));
    let report = String::from_utf8(check.output().unwrap().stdout).unwrap();
    assert!(report.contains("All nodes agree") && report.contains("All 16384 slots covered"), "{report}");
    assert_eq!(
        output_of(redis_program("redis-cli", &format!("-c -p {} GET {LOW}", cluster[(1, 1)].port))),
        "1"
    );
}

#[test]
fn a_failover_is_announced_and_ids_outlive_restarts() {
    let mut cluster = Cluster::balanced(&[1, 3], "");
    let id = cluster[(1, 2)].client().call("CLUSTER MYID").to_string();
    cluster.router().check(&format!("SET {HIGH} 1"), "OK");
    cluster[(1, 2)].check("CLUSTER FAILOVER", "OK");
    cluster[(0, 0)].client().check_eventually(format!("GET {HIGH}"), &moved(HIGH, &cluster[(1, 2)]));
    cluster.await_whole();
    cluster[(1, 2)].process.kill();
    let heir = cluster.primary(1);
    cluster[(0, 0)].client().check_eventually(format!("GET {HIGH}"), &moved(HIGH, heir));
    heir.check(&format!("GET {HIGH}"), "1");
    cluster.restart(1, 2, 3);
    cluster.await_whole();
    cluster[(1, 2)].check("CLUSTER MYID", &id);
}

#[test]
fn one_groups_outage_and_etcds_stop_no_other_slots() {
    let mut cluster = Cluster::balanced(&[1, 1], "");
    cluster[(1, 0)].process.kill();
    cluster.etcd.kill();
    cluster[(0, 0)].check(&format!("SET {LOW} 1"), "OK");
    cluster[(0, 0)].check(&format!("GET {HIGH}"), &moved(HIGH, &cluster[(1, 0)]));
    cluster[(0, 0)].client().check_prefix("CLUSTER DRAIN g0", "-ERR etcd is unreachable");
}

#[test]
fn a_message_reaches_every_server_once_and_in_order() {
    let cluster = Cluster::start(&[2, 2], "");
    let mut subscribers: Vec<_> = cluster.servers().map(Server::client).collect();
    subscribers.iter_mut().for_each(|subscriber| subscriber.check("SUBSCRIBE news", "[subscribe, news, 1]"));
    for server in cluster.servers() {
        let replies = server.client().pipeline((0..100).map(|number| format!("PUBLISH news {number}")));
        assert!(replies.iter().all(|reply| reply.integer() == 1));
        for subscriber in &mut subscribers {
            (0..100).for_each(|number| subscriber.expect(&format!("[message, news, {number}]")));
        }
    }
    subscribers.iter_mut().for_each(Client::expect_silence);
}

#[test]
fn announced_addresses_and_tls_ports_are_given_to_the_clients_that_use_them() {
    let authority = Authority::new();
    authority.issue("server", |_| {});
    let [cert, key, ca] = ["server.crt", "server.key", "ca.crt"].map(|file| authority.path(file));
    let tls =
        format!("--tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {ca} --tls-replication yes");
    let (mut cluster, ports) = (Cluster::empty(&tls), [fixed_port(), fixed_port()]);
    cluster.add_group(1, |_| format!("--tls-port {}", ports[0]));
    cluster.add_group(1, |_| format!("--tls-port {} --cluster-announce-ip 10.1.2.3 --cluster-announce-port 7 --cluster-announce-hostname far", ports[1]));
    cluster[(0, 0)].check("CLUSTER REBALANCE", "OK");
    let mut client = cluster[(0, 0)].client();
    client.check_eventually(format!("GET {HIGH}"), "-MOVED 15495 10.1.2.3:7");
    client.check("CONFIG SET cluster-preferred-endpoint-type hostname", "OK");
    let over_tls = format!("--tls --cert {cert} --key {key} --cacert {ca} -p {} GET {HIGH}", ports[0]);
    assert_eq!(output_of(redis_program("redis-cli", &over_tls)), format!("MOVED 15495 far:{}", ports[1]));
}

#[test]
fn bad_orders_get_a_clear_error_and_change_nothing() {
    let cluster = Cluster::start(&[1], "");
    let mut client = cluster[(0, 0)].client();
    for (request, error) in [
        ("MIGRATESLOTS SLOTSRANGE 0 16384 NODE g0", "Invalid or out of range slot"),
        ("MIGRATESLOTS SLOTSRANGE 9 1 NODE g0", "Start slot number 9 is greater"),
        ("MIGRATESLOTS SLOTSRANGE 0 5 5 9 NODE g0", "Slot 5 specified multiple times"),
        ("MIGRATESLOTS SLOTSRANGE 0 5 NODE g0 SLOTSRANGE 5 5 NODE g0", "Slot 5 specified multiple times"),
        ("MIGRATESLOTS SLOTSRANGE 0 5 NODE nobody", "Unknown node name: nobody"),
        ("MIGRATESLOTS SLOTSRANGE 0 5 NODE g0", "slot 0 belongs to that node already"),
        ("MIGRATESLOTS SLOTSRANGE 0 5 NODE", "syntax error"),
        ("DRAIN g0", "that is the last group"),
        ("DRAIN g7", "the cluster has no group"),
        ("FORGET g0", "that group has slots"),
        ("TAKESLOTS 0 5", "this takes the slots without their keys"),
        ("CANCELSLOTMIGRATIONS", "No migrations ongoing"),
        ("IMPORT FINISH", "no import is under way"),
        ("MEET 127.0.0.1 1", "the cluster is not edited by hand"),
        ("SETSLOT 1 STABLE", "the cluster is not edited by hand"),
    ] {
        client.check_prefix(format!("CLUSTER {request}"), &format!("-ERR {error}"));
    }
    client.check("CLUSTER GETSLOTMIGRATIONS", "[]");
    assert!(
        output_of(quorate("--port 0 --cluster-enabled yes")).contains("cluster-enabled needs group and etcd")
    );
}

#[test]
fn a_group_becomes_a_cluster_one_member_at_a_time_with_its_data_in_place() {
    let mut group = Group::start(3, "");
    fill(&group[0], "key", 2000, 20);
    let expected = dump(&group[0]);
    group[0].client().pipeline(["SELECT 3", "SET elsewhere 1"]);
    let plain = group.options.clone();
    let restart = |group: &mut Group, member: usize, options: &str| {
        group[member].terminate();
        group[member].restart(3, options);
        group.await_voters(group.await_primary(&[0, 1, 2]), 2);
    };
    let hand_to = |group: &Group, member: usize| {
        let primary = group.await_primary(&[0, 1, 2]);
        group[primary]
            .client()
            .check_eventually(format!("FAILOVER TO 127.0.0.1 {}", group[member].port), "OK");
        group.await_voters(group.await_primary(&[member]), 2);
    };
    restart(&mut group, 1, &format!("{plain} --cluster-enabled yes"));
    hand_to(&group, 1);
    group[1].process.await_output("database 3 has keys").unwrap();
    group[1].client().check_prefix("GET key", "-CLUSTERDOWN database 3 has keys");
    hand_to(&group, 0);
    group[0].client().pipeline(["SELECT 3", "FLUSHDB"]);
    hand_to(&group, 1);
    eventually("it is a cluster", || cluster_info(&group[1], "state") == "ok");
    group[1].check("DEL none", "0");
    [2, 0]
        .into_iter()
        .for_each(|member| restart(&mut group, member, &format!("{plain} --cluster-enabled yes")));
    (0..3).for_each(|member| assert_holds(&group[member], &expected));
}
