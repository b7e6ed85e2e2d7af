//! One server with its log on, under memtier_benchmark as people first run it.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::memtier::{COMMAND_P99, PROGRAM};
use super::{RATE, Suite, output_of};
use crate::report::Report;
use crate::servers::{Contender, Server};
use crate::setup::Setup;

/// All keep its mix of one `SET` to ten `GET`s.
const ROWS: [(&str, &str); 5] = [
    ("stock options", ""),
    ("1x1", "--threads=1 --clients=1"),
    ("50x1", "--threads=1 --clients=50"),
    ("50x32", "--threads=1 --clients=50 --pipeline=32"),
    ("16 KB values", "--threads=1 --clients=50 --data-size=16384 --key-maximum=10000"),
];

pub struct Stock;

impl Suite for Stock {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let servers = contenders.iter().map(Server::start).collect::<Result<Vec<_>>>()?;
        for (row, flags) in ROWS {
            for (column, server) in setup.turns(row, &servers) {
                let (results, seconds) =
                    (tempfile::NamedTempFile::new()?, setup.length().as_secs_f64().ceil());
                let flags = format!(
                    "--port={} --test-time={seconds} --hide-histogram {flags}",
                    server.target.address.port()
                );
                output_of(
                    Command::new(PROGRAM)
                        .args(flags.split_whitespace())
                        .arg("--json-out-file")
                        .arg(results.path()),
                )?;
                ensure!(server.info()?.get::<u64>("total_error_replies")? == 0, "the server has sent errors");
                let results: Value = serde_json::from_reader(results.as_file())?;
                let totals = &results["ALL STATS"]["Totals"];
                for (metric, figure) in
                    [(RATE, &totals["Ops/sec"]), (COMMAND_P99, &totals["Percentile Latencies"]["p99.00"])]
                {
                    report.add(metric, row, column, figure.as_f64().context("cannot read its results")?);
                }
                server.await_log()?;
            }
        }
        Ok(())
    }
}
