//! A running Valkey Cluster moves in.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::{HIGH, cluster_info, contents};
use crate::support::*;

/// With the port of its bus.
fn valkey_node() -> (Server, String) {
    let bus = fixed_port().to_string();
    let server = Server::peer(|| {
        let mut command = server::peer_program("QUORATE_VALKEY_DIR", "valkey", "valkey-server");
        command.args(["--cluster-enabled", "yes", "--cluster-port", &bus, "--repl-diskless-sync-delay", "0"]);
        command.args(["--enable-debug-command", "local"]);
        command
    });
    (server, bus)
}

/// Three primaries with uneven and interleaved slots.
fn valkey_cluster() -> Vec<Server> {
    let start = |ranges: &str| {
        let (server, bus) = valkey_node();
        server.check(&format!("CLUSTER ADDSLOTSRANGE {ranges}"), "OK");
        (server, bus)
    };
    let servers = ["0 999 9000 12000", "1000 8999", "12001 16383"].map(start);
    for (epoch, (server, _)) in (1..).zip(&servers) {
        server.check(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"), "OK");
    }
    servers[1..].iter().for_each(|(other, bus)| {
        servers[0].0.check(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port), "OK")
    });
    eventually("Valkey's cluster is up", || {
        servers.iter().all(|(server, _)| cluster_info(server, "state") == "ok")
    });
    servers.into_iter().map(|(server, _)| server).collect()
}

#[track_caller]
fn await_status(cluster: &Cluster, expected: &str) {
    cluster
        .primary(0)
        .client()
        .check_eventually("CLUSTER IMPORT STATUS", &format!("[g0, {expected}, g1, {expected}]"));
}

#[test]
fn a_valkey_cluster_of_another_size_is_followed_under_writes_and_cut_over_with_nothing_lost() {
    let (source, mut cluster) = (valkey_cluster(), Cluster::balanced(&[3, 1], ""));
    let new_router = || Router::new(source.iter().map(|server| server.port).collect());
    let mut router = new_router();
    (0..3000).for_each(|key| router.check(&format!("SET key:{key} {key} EX 10000"), "OK"));
    router.check("HSETEX session EX 10000 FIELDS 1 a 1", "1");
    let library = "#!lua name=lib\nredis.register_function('seven', function() return 7 end)";
    source.iter().for_each(|server| server.client().check(["FUNCTION", "LOAD", library], "lib"));
    let rounds = AtomicUsize::new(0);
    let (mut writer, mut expected) = (new_router(), Dump::new());
    writer.patience = Duration::from_secs(2);
    thread::scope(|scope| {
        // It ends with the first write that the cut-over holds.
        scope.spawn(|| {
            let commands = [
                "INCR counter:N",
                "RPUSH list:N x",
                "ZINCRBY scores:N 1 m",
                "XADD stream:N * a b",
                "SORT list:N BY nosort STORE {list:N}sorted",
            ];
            let mut write = |round: usize| {
                commands.iter().all(|command| {
                    writer.attempt(&command.replace(":N", &format!(":{}", round % 50)).into()).is_some()
                })
            };
            while write(rounds.fetch_add(1, SeqCst)) && rounds.load(SeqCst) < 20_000 {
                thread::sleep(Duration::from_millis(1));
            }
        });
        cluster[(1, 0)].check(&format!("CLUSTER IMPORT FROM 127.0.0.1 {}", source[1].port), "OK");
        await_status(&cluster, "following");
        cluster.router().check("GET key:7", "7");
        cluster[(1, 0)].client().check_prefix(format!("SET {HIGH} 1"), "-READONLY the cluster is importing");
        cluster[(1, 0)].client().check_prefix("CLUSTER DRAIN g0", "-ERR an import is under way");
        assert_eq!(source[2].client().pipeline([&format!("SET {HIGH} 1"), "WAIT 1 700"])[1].integer(), 0);

        cluster[(0, 0)].process.kill();
        let before = rounds.load(SeqCst);
        eventually("the source goes on", || rounds.load(SeqCst) > before + 100);
        cluster.primary(0).client().check_eventually("CLUSTER IMPORT FINISH", "OK");
        source.iter().for_each(|server| expected.append(&mut dump(server)));
    });
    await_status(&cluster, "finished");
    assert!(contents(&cluster) == expected && expected.len() > 3200);
    cluster[(1, 0)].check("FCALL seven 0", "7");
    cluster[(1, 0)].check(&format!("INCR {HIGH}"), "2");
}

#[test]
fn an_import_needs_an_empty_cluster_and_leaves_one_if_it_is_cancelled() {
    let (source, cluster) = (valkey_cluster(), Cluster::balanced(&[1, 1], ""));
    let (mut client, start) =
        (cluster[(1, 0)].client(), format!("CLUSTER IMPORT FROM 127.0.0.1 {}", source[0].port));
    source[2].check(&format!("SET {HIGH}theirs 1"), "OK");
    client.check(format!("SET {HIGH}ours 1"), "OK");
    client.check(start.as_str(), "OK");
    client.check_eventually(
        "CLUSTER IMPORT STATUS",
        "[g0, following, g1, failed: it has keys or functions, and an import needs an empty cluster]",
    );
    client.check_prefix("CLUSTER IMPORT FINISH", "-ERR group \"g1\" is not following yet");
    client.check("CLUSTER IMPORT CANCEL", "OK");
    await_status(&cluster, "cancelled");
    client.check("KEYS *", &format!("[{HIGH}ours]"));

    client.check("FLUSHALL", "OK");
    client.check(start.as_str(), "OK");
    client.check_eventually("KEYS *", &format!("[{HIGH}theirs]"));
    let library = "#!lua name=lib\nredis.register_function('seven', function() return 7 end)";
    source[2].client().check(["FUNCTION", "LOAD", library], "lib");
    client.check_eventually(
        "FCALL_RO seven 0",
        "-ERR Can not execute a script with write flag using *_ro command.",
    );
    source[2].client().pipeline([
        "FLUSHALL".into(),
        "FUNCTION DELETE lib".into(),
        format!("SET {HIGH}later 1"),
    ]);
    client.check_eventually("KEYS *", &format!("[{HIGH}later]"));
    client.check("FUNCTION LIST", "[]");
    client.check("CLUSTER IMPORT CANCEL", "OK");
    client.check_eventually(format!("SET {HIGH} 1"), "OK");
    client.check("DBSIZE", "1");
}

#[test]
fn an_import_needs_a_source_with_all_slots_and_outlasts_its_moves() {
    let (source, cluster, (stranger, _)) = (valkey_cluster(), Cluster::balanced(&[1, 1], ""), valkey_node());
    let mut client = cluster[(1, 0)].client();
    client.check(format!("CLUSTER IMPORT FROM 127.0.0.1 {}", stranger.port), "OK");
    eventually("it says why it waits", || {
        client.call("CLUSTER IMPORT STATUS").to_string().contains("knows no primary for slots 8192-16383")
    });
    client.check_prefix("CLUSTER IMPORT FINISH", "-ERR group");
    client.check("CLUSTER IMPORT CANCEL", "OK");

    fill(&source[2], HIGH, 20, 20_000);
    client.check(format!("CLUSTER IMPORT FROM 127.0.0.1 {}", source[0].port), "OK");
    await_status(&cluster, "following");
    // The move then takes two seconds.
    source[2].check("CONFIG SET rdb-key-save-delay 100000", "OK");
    let target = source[0].client().call("CLUSTER MYID");
    source[2].check(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE 15000 16383 NODE {target}"), "OK");
    eventually("the slots have moved", || {
        source[0].client().call(format!("SET {HIGH} 1")).to_string() == "OK"
    });
    client.check_eventually("DBSIZE", "21");
    client.check_eventually("CLUSTER IMPORT FINISH", "OK");
    client.check("DBSIZE", "21");
}

#[test]
fn a_cut_over_takes_the_writes_of_a_primary_that_has_replaced_the_one_it_follows() {
    let (source, cluster, (heir, bus)) = (valkey_cluster(), Cluster::balanced(&[1, 1], ""), valkey_node());
    source
        .iter()
        .for_each(|server| server.check(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", heir.port), "OK"));
    heir.client()
        .check_eventually(format!("CLUSTER REPLICATE {}", source[2].client().call("CLUSTER MYID")), "OK");
    heir.await_info("master_link_status", "up");
    let mut client = cluster[(1, 0)].client();
    client.check(format!("CLUSTER IMPORT FROM 127.0.0.1 {}", source[2].port), "OK");
    await_status(&cluster, "following");
    // It hears nothing of its cluster any more.
    source[2].check("DEBUG DROP-CLUSTER-PACKET-FILTER -2", "OK");
    heir.check("CLUSTER FAILOVER TAKEOVER", "OK");
    heir.client().check_eventually(format!("SET {HIGH} later"), "OK");
    client.check("CLUSTER IMPORT FINISH", "OK");
    client.check(format!("GET {HIGH}"), "later");
}
