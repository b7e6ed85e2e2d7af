//! Runs the suites on a few keys, and checks what they write. Nothing here depends on speed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const BENCH: &str = env!("CARGO_BIN_EXE_quorate-bench");

struct Run {
    output: Output,
    out: TempDir,
}

fn peer(variable: &str, name: &str, program: &str) -> PathBuf {
    let installed = || Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../target/peers/{name}/bin"));
    let path = std::env::var_os(variable).map_or_else(installed, PathBuf::from).join(program);
    assert!(path.exists(), "{} is missing: use tests/run, or set {variable}", path.display());
    path
}

impl Run {
    fn of(words: &str) -> Run {
        let quorate = Path::new(BENCH).with_file_name("quorate");
        assert!(quorate.exists(), "{} is missing: use tests/run, or cargo build", quorate.display());
        let (out, scratch) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let mut command = Command::new(BENCH);
        command.args(words.split(' ')).args("--keys 1000 --seconds 0.05 --shards 2".split(' '));
        let redis = peer("QUORATE_REDIS8_DIR", "redis8", "redis-server");
        command.arg("--quorate").arg(quorate).arg("--peer").arg(redis).arg("--out").arg(out.path());
        let output = command.env("TMPDIR", scratch.path()).output().unwrap();
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0, "it left files behind");
        Run { output, out }
    }

    fn errors(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into()
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.out.path().join(name))
            .unwrap_or_else(|_| panic!("no {name}: {}", self.errors()))
    }

    fn results(&self, suite: &str) -> Value {
        assert!(self.output.status.success(), "{}", self.errors());
        serde_json::from_str(&self.file(&format!("{suite}.json"))).unwrap()
    }
}

/// By contender.
fn samples(results: &Value, title: &str, row: &str) -> Vec<Vec<f64>> {
    let find = |list: &Value, field: &str, start: &str| {
        let found =
            list.as_array().unwrap().iter().find(|item| item[field].as_str().unwrap().starts_with(start));
        found.unwrap_or_else(|| panic!("no {start} in {list}")).clone()
    };
    let row = find(&find(&results["tables"], "title", title)["rows"], "name", row);
    let cells = row["cells"].as_array().unwrap().iter();
    cells.map(|cell| serde_json::from_value(cell["samples"].clone()).unwrap()).collect()
}

#[track_caller]
fn assert_measured(samples: Vec<Vec<f64>>, contenders: usize, rounds: usize) {
    assert_eq!(samples.iter().map(Vec::len).collect::<Vec<_>>(), vec![rounds; contenders]);
    assert!(samples.iter().flatten().all(|&sample| sample > 0.0), "{samples:?}");
}

#[test]
fn the_comparison_writes_a_table_json_and_plots() {
    let run = Run::of(
        "replicated wait:2x1 pairs:2x4 batch:2x4 get:2x4 mset:2x2 sync:2x4 --curves pairs:2x4 --rounds 2",
    );
    let (results, table) = (run.results("replicated"), run.file("replicated.md"));
    for row in ["wait 2x1", "pairs 2x4", "batch 2x4", "get 2x4", "mset 2x2", "sync 2x4"] {
        assert_measured(samples(&results, "Operations per second", row), 2, 2);
        assert!(table.lines().any(|line| line.starts_with(&format!("| {row} |")) && line.contains("**")));
    }
    assert_eq!(table.as_bytes(), run.output.stdout);
    assert!(run.errors().contains("get 2x4 (4 of 6), round 2 of 2"));
    for plot in ["percentiles-wait-2x1.svg", "throughput-p99-pairs-2x4.svg"] {
        let svg = run.file(plot);
        assert!(table.contains(plot) && svg.contains("Redis 8.8") && svg.contains("Quorate, 2 shards"));
    }
}

#[test]
fn a_wrong_reply_fails_the_run_and_keeps_the_earlier_rows() {
    let run = Run::of("replicated set:1x1 waitaof:1x1 --only peers --rounds 1");
    assert!(
        !run.output.status.success() && run.errors().contains("the server replied \"-ERR"),
        "{}",
        run.errors()
    );
    assert!(run.file("replicated.md").contains("| set 1x1 |"));
}

#[test]
fn the_suites_in_memory_fill_their_tables() {
    let run = |words: &str| Run::of(&format!("{words} --rounds 1")).results(words.split(' ').next().unwrap());
    assert_eq!(samples(&run("memory"), "Resident", "64-byte values, mean").concat().len(), 2);
    assert_measured(samples(&run("scripts"), "Operations per second", "beside listeners"), 2, 1);
    assert_measured(samples(&run("sizes"), "Bytes per key", "full sync"), 2, 1);
    assert_measured(samples(&run("churn"), "Resident", "peak"), 2, 1);
    assert_measured(samples(&run("growth"), "Longest trip", "up to 10.0k keys"), 2, 1);
    assert_measured(samples(&run("waiters 5 20"), "CPU time per waiter", "20 waiters"), 2, 1);
    assert_measured(
        samples(&run("shards set:8x128 --per-shard --only quorate"), "Messages", "set 8x128"),
        1,
        1,
    );
}

#[test]
fn the_suites_on_disk_fill_their_tables() {
    let run = |words: &str| {
        let words = format!("{words} --rounds 1 --setting appendfsync=always");
        Run::of(&words).results(words.split(' ').next().unwrap())
    };
    assert_measured(samples(&run("snapshot"), "Peak memory", "during BGSAVE"), 2, 1);
    assert_measured(samples(&run("log --fsync always"), "Median latency", "waitaof 1x1, always"), 2, 1);
    assert_measured(samples(&run("restart"), "Restart time", "10.0k keys, after BGREWRITEAOF"), 2, 1);
}

#[test]
fn a_group_is_measured_against_plain_replication() {
    let etcd = peer("QUORATE_ETCD_DIR", "etcd", "etcd");
    let run = Run::of(&format!("group set:2x4 --rounds 2 --etcd {}", etcd.display()));
    assert_measured(samples(&run.results("group"), "Operations per second", "set 2x4"), 2, 2);
}

#[test]
fn an_etcd_that_ends_at_once_fails_the_run() {
    let run = Run::of("group set:2x4 --etcd false");
    assert!(!run.output.status.success() && run.errors().contains("etcd did not start"), "{}", run.errors());
}

#[test]
fn a_cluster_is_measured_against_a_group_and_in_a_move() {
    let etcd = peer("QUORATE_ETCD_DIR", "etcd", "etcd");
    let run = |suite: &str| Run::of(&format!("{suite} --rounds 1 --etcd {}", etcd.display()));
    assert_measured(
        samples(&run("group set:2x4 --cluster").results("group"), "Operations per second", "set 2x4"),
        2,
        1,
    );
    assert_measured(samples(&run("moves").results("moves"), "Time to move", "idle"), 1, 1);
}

#[test]
fn three_servers_are_measured_as_deployed() {
    let results = Run::of("deployed sync:2x4 --rounds 2").results("deployed");
    assert_measured(samples(&results, "Operations per second", "sync 2x4"), 2, 2);
}

#[test]
fn job_queues_are_measured() {
    let results = Run::of("queues --jobs 50 --rounds 1 --clients ../target/clients").results("queues");
    for row in ["BullMQ", "Sidekiq"] {
        assert_measured(samples(&results, "Jobs per second", row), 2, 1);
    }
}

#[test]
fn single_commands_and_scripts_are_measured() {
    let results = Run::of("commands limiter job --rounds 1").results("commands");
    for row in ["limiter", "job"] {
        assert_measured(samples(&results, "Operations per second of CPU time", row), 2, 1);
    }
}
