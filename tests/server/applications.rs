//! Real clients and job queues, from `tests/clients`, run unchanged and leave an exact replica.

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Runs one of `tests/clients` to its end.
#[track_caller]
pub fn run_script(script: &str, variables: &[(&str, String)]) {
    let mut process = start_script(script, variables);
    assert!(process.await_exit().success() && process.output().lines().any(|line| line == "done"));
}

#[track_caller]
pub fn start_script(script: &str, variables: &[(&str, String)]) -> Process {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let installed = root.join("target/clients");
    assert!(installed.exists(), "the clients are missing: use tests/run");
    let mut command = Command::new(match script.rsplit('.').next() {
        Some("py") => installed.join("python/bin/python"),
        Some("rb") => installed.join("ruby/bin/ruby"),
        _ => "node".into(),
    });
    command.arg(root.join("tests/clients").join(script)).envs(variables.iter().cloned());
    command.env("NODE_PATH", installed.join("node_modules")).env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("RUBYLIB", installed.join("gems"));
    Process::spawn(command)
}

#[track_caller]
fn run(script: &str) {
    let primary = Server::start(4);
    let replica = primary.replica(3);
    run_script(script, &[("PORT", primary.port.to_string())]);

    // Keys that are about to expire would go between the two readings.
    let mut client = primary.client();
    for db in 0..2 {
        client.check(format!("SELECT {db}"), "OK");
        let keys = client.call("KEYS *");
        let is_fleeting = |left: &Reply| (0..120).contains(&left.integer());
        for key in keys.items().iter().map(Reply::bytes) {
            if is_fleeting(&client.call([b"TTL", key])) {
                client.call([b"PERSIST", key]);
            }
        }
    }
    assert!(!dump(&primary).is_empty());
    assert_same_data(&primary, &replica);
    assert_eq!(primary.syncs(), (1, 0));
}

#[test]
fn redis_py_connects_with_its_defaults() {
    run("redis_py.py");
}

#[test]
fn ioredis_connects_with_its_defaults() {
    run("ioredis.js");
}

#[test]
fn redis_py_logs_in_and_reads_the_reports() {
    run("redis_py_access.py");
}

#[test]
fn rq_works_through_its_jobs() {
    run("rq_jobs.py");
}

#[test]
fn celery_works_through_its_tasks() {
    run("celery_jobs.py");
}

#[test]
fn bullmq_works_through_its_jobs() {
    run("bullmq.js");
}
