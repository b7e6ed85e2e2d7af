//! A running Valkey Cluster moves in.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::{HIGH, cluster_info, contents};
use crate::support::*;

/// Three primaries with uneven and interleaved slots.
fn valkey_cluster() -> Vec<Server> {
    let start = |ranges: &str| {
        let bus = fixed_port().to_string();
        let server = Server::peer(|| {
            let mut command = server::peer_program("QUORATE_VALKEY_DIR", "valkey", "valkey-server");
            command.args([
                "--cluster-enabled",
                "yes",
                "--cluster-port",
                &bus,
                "--repl-diskless-sync-delay",
                "0",
            ]);
            command
        });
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
        cluster.primary(0).check("CLUSTER IMPORT FINISH", "OK");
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
        "[g0, following, g1, failed: it has keys, and an import needs an empty cluster]",
    );
    client.check("CLUSTER IMPORT CANCEL", "OK");
    await_status(&cluster, "cancelled");
    client.check("KEYS *", &format!("[{HIGH}ours]"));

    client.check("FLUSHALL", "OK");
    client.check(start.as_str(), "OK");
    client.check_eventually("KEYS *", &format!("[{HIGH}theirs]"));
    source[2].client().pipeline(["FLUSHALL".into(), format!("SET {HIGH}later 1")]);
    client.check_eventually("KEYS *", &format!("[{HIGH}later]"));
    client.check("CLUSTER IMPORT CANCEL", "OK");
    client.check_eventually(format!("SET {HIGH} 1"), "OK");
    client.check("DBSIZE", "1");
}
