//! Real cluster clients at their defaults, through moves and failovers. Each script checks its own results.

use crate::group_clients::{Application, await_progress};
use crate::support::*;

fn run(scripts: &[(&str, &str)]) {
    let mut cluster = Cluster::start(&[3, 3], "");
    let ports: Vec<_> = cluster.servers().map(|server| server.port).collect();
    let applications: Vec<_> = scripts
        .iter()
        .map(|(script, library)| Application::start(script, &ports, &[("LIBRARY", library)]))
        .collect();
    for order in ["CLUSTER REBALANCE", "CLUSTER DRAIN g0", "CLUSTER REBALANCE"] {
        await_progress(&applications);
        cluster.order(order);
    }
    await_progress(&applications);
    cluster[(0, 1)].check("CLUSTER FAILOVER", "OK");
    cluster[(0, 1)].await_info("role", "master");
    await_progress(&applications);
    cluster[(1, 0)].process.kill();
    cluster.primary_of(1);
    await_progress(&applications);
    applications.into_iter().for_each(Application::finish);
}

#[test]
fn redis_py_and_glide_lose_no_write() {
    run(&[("cluster_python.py", "redis-py"), ("cluster_python.py", "glide")]);
}

#[test]
fn ioredis_and_node_redis_lose_no_write() {
    run(&[("cluster_node.js", "ioredis"), ("cluster_node.js", "node-redis")]);
}

#[test]
fn bullmq_loses_no_job() {
    run(&[("group_bullmq.js", "cluster")]);
}
