//! One server under redis-benchmark.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};
use clap::Args;

use super::{P99, RATE, Suite, output_of};
use crate::report::Report;
use crate::servers::{Contender, Server};
use crate::setup::Setup;

/// redis-benchmark's default tests in its own order, and then a script.
const TESTS: [&str; 21] = [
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

#[derive(Args)]
pub struct Options {
    #[arg(long, value_name = "PROGRAM", default_value = "redis-benchmark")]
    redis_benchmark: PathBuf,
    /// Requests per test.
    #[arg(long, default_value_t = 20_000)]
    requests: usize,
    /// Requests in flight on each connection.
    #[arg(long, default_value_t = 1)]
    depth: usize,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let servers = contenders.iter().map(Server::start).collect::<Result<Vec<_>>>()?;
        for test in TESTS {
            for (column, server) in setup.turns(test, &servers) {
                let (rate, p99) = self.measure(server, test)?;
                report.add(RATE, test, column, rate);
                report.add(P99, test, column, p99);
            }
        }
        Ok(())
    }
}

impl Options {
    fn measure(&self, server: &Server, test: &str) -> Result<(f64, f64)> {
        let mut command = Command::new(&self.redis_benchmark);
        command.args(["--csv", "-p", &server.target.address.port().to_string()]);
        command.args(["-n", &self.requests.to_string(), "-P", &self.depth.to_string()]);
        if test == "evalsha" {
            let sha: String =
                server.call(&["SCRIPT", "LOAD", "return redis.call('set', KEYS[1], ARGV[1])"])?;
            command.args(["-r", "100000", "EVALSHA", &sha, "1", "key:__rand_int__", "value"]);
        } else {
            command.args(["-t", test]);
        }
        // The last line is the test's own: name, rate, then the mean, least, p50, p95, p99 and most in milliseconds.
        let csv = output_of(&mut command)?;
        let numbers: Vec<f64> = csv
            .lines()
            .last()
            .unwrap_or_default()
            .split('"')
            .filter_map(|field| field.parse().ok())
            .collect();
        let [rate, _, _, _, _, p99, _] = numbers[..] else {
            bail!("cannot read the result of {test}: {csv}")
        };
        Ok((rate, p99))
    }
}
