//! Runs redis-benchmark and reads its results.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::servers::Server;
use crate::table::Sample;

/// redis-benchmark's default tests in its own order, and then a script.
pub const TESTS: [&str; 21] = [
    "ping_inline",
    "ping_mbulk",
    "set",
    "get",
    "incr",
    "lpush",
    "rpush",
    "lpop",
    "rpop",
    "sadd",
    "hset",
    "spop",
    "zadd",
    "zpopmin",
    "lrange_100",
    "lrange_300",
    "lrange_500",
    "lrange_600",
    "mset",
    "xadd",
    "evalsha",
];

pub fn run(program: &Path, server: &Server, test: &str, requests: usize, depth: usize) -> Result<Sample> {
    let mut command = Command::new(program);
    command.args([
        "--csv",
        "-p",
        &server.address.port().to_string(),
        "-n",
        &requests.to_string(),
        "-P",
        &depth.to_string(),
    ]);
    if test == "evalsha" {
        let script = "return redis.call('set', KEYS[1], ARGV[1])";
        let sha: String = redis::cmd("SCRIPT").arg("LOAD").arg(script).query(&mut server.connect()?)?;
        command.args(["-r", "100000", "EVALSHA", &sha, "1", "key:__rand_int__", "value"]);
    } else {
        command.args(["-t", test]);
    }
    let output = command.output().with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "{test} failed: {}", String::from_utf8_lossy(&output.stderr));
    // The last line is the test's own: name, rate, then the mean, least, p50, p95, p99 and most in milliseconds.
    let csv = String::from_utf8_lossy(&output.stdout);
    let numbers: Vec<f64> =
        csv.lines().last().unwrap_or_default().split('"').filter_map(|field| field.parse().ok()).collect();
    let [rate, _, _, _, _, p99, _] = numbers[..] else {
        anyhow::bail!("cannot read the result of {test}: {csv}")
    };
    Ok(Sample { rate, p99_micros: p99 * 1000.0 })
}
