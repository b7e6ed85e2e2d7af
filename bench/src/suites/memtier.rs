//! The replicated comparison with memtier_benchmark as the generator.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::Value;

use super::replicated::WORKLOADS;
use super::{RATE, Suite, output_of, start_pairs};
use crate::load::{MAX_KEYS, Mode, VALUE_SIZE, Workload};
use crate::report::{Metric, Report};
use crate::servers::{Contender, Server};
use crate::setup::Setup;

pub const PROGRAM: &str = "memtier_benchmark";
/// It does not pad numbers, so only from here on are its keys as long as ours.
const FIRST_KEY: usize = 1_000_000;
pub const COMMAND_P99: Metric = Metric::cost("99th percentile of a single command's latency, ms");

#[derive(Args)]
pub struct Options {
    /// As for the replicated suite.
    #[arg(default_values = WORKLOADS)]
    workloads: Vec<Workload>,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        which::which(PROGRAM).with_context(|| format!("{PROGRAM} is not on PATH"))?;
        ensure!(FIRST_KEY + setup.keys <= MAX_KEYS, "this suite takes --keys up to {}", MAX_KEYS - FIRST_KEY);
        let pairs = start_pairs(contenders, FIRST_KEY..FIRST_KEY + setup.keys)?;
        for workload in self.workloads {
            for (column, pair) in setup.turns(workload, &pairs) {
                let (rate, p99) = pair.serve(workload, |workload| run(setup, &pair.primary, workload))?;
                report.add(RATE, workload, column, rate);
                report.add(COMMAND_P99, workload, column, p99);
            }
        }
        Ok(())
    }
}

/// Its pipeline is a sliding window of commands, `WAIT`s included.
fn shape(Workload { mode, depth, .. }: Workload) -> Result<Vec<String>> {
    let confirmed = |sets_per_wait: usize, window: usize| {
        // It sends a WAIT once the SETs per WAIT exceed the quotient of these, both rounded down.
        let ratio = if sets_per_wait == 1 { "1:2".into() } else { format!("{}:1", sets_per_wait - 1) };
        format!(
            "--ratio=1:0 --wait-ratio={ratio} --num-slaves=1-1 --wait-timeout=5000-5000 --pipeline={window}"
        )
    };
    let flags = match mode {
        Mode::Set | Mode::Sync => format!("--ratio=1:0 --pipeline={depth}"),
        Mode::Get => format!("--ratio=0:1 --pipeline={depth}"),
        Mode::Wait => confirmed(depth, depth),
        Mode::Batch => confirmed(depth, depth + 1),
        Mode::Pairs => confirmed(1, depth * 2),
        Mode::Mset => {
            let command = format!("--command=MSET{}", " __key__ __data__".repeat(4));
            return Ok(vec![command, format!("--pipeline={depth}")]);
        }
        Mode::WaitAof => bail!("{PROGRAM} has no such mode"),
    };
    Ok(flags.split(' ').map(String::from).collect())
}

fn run(setup: &Setup, server: &Server, workload: Workload) -> Result<(f64, f64)> {
    let (results, seconds) = (tempfile::NamedTempFile::new()?, setup.length().as_secs_f64().ceil());
    let flags = format!(
        "--server=127.0.0.1 --port={} --threads=1 --clients={} --test-time={seconds} --data-size={VALUE_SIZE} \
         --key-prefix=key: --key-minimum={FIRST_KEY} --key-maximum={} --distinct-client-seed --hide-histogram",
        server.target.address.port(),
        workload.connections,
        FIRST_KEY + setup.keys - 1,
    );
    server.call::<()>(&["CONFIG", "RESETSTAT"])?;
    output_of(
        Command::new(PROGRAM)
            .args(flags.split(' '))
            .args(shape(workload)?)
            .arg("--json-out-file")
            .arg(results.path()),
    )?;
    // It does not check replies, so the server's own counts have to do.
    let info = server.info()?;
    for name in ["total_error_replies", "keyspace_misses"] {
        ensure!(info.get::<u64>(name)? == 0, "the run left {name} above 0");
    }
    read(&serde_json::from_reader(results.as_file())?, workload.mode).context("cannot read its results")
}

/// Its totals count the `WAIT`s as operations, so the rate is that of the other command.
fn read(results: &Value, mode: Mode) -> Option<(f64, f64)> {
    let command = match mode {
        Mode::Get => "Gets",
        Mode::Mset => "Msets",
        _ => "Sets",
    };
    let stats = &results["ALL STATS"];
    Some((stats[command]["Ops/sec"].as_f64()?, stats["Totals"]["Percentile Latencies"]["p99.00"].as_f64()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_has_room_for_the_waits() {
        for (workload, ratio, window) in
            [("wait:1x1", "1:2", 1), ("pairs:50x16", "1:2", 32), ("batch:50x16", "15:1", 17)]
        {
            let flags = shape(workload.parse().unwrap()).unwrap();
            assert_eq!(
                [&flags[1], &flags[4]],
                [&format!("--wait-ratio={ratio}"), &format!("--pipeline={window}")]
            );
        }
    }

    #[test]
    fn waits_are_not_operations() {
        let results = serde_json::json!({"ALL STATS": {
            "Sets": {"Ops/sec": 50.0},
            "Totals": {"Ops/sec": 100.0, "Percentile Latencies": {"p99.00": 1.5}},
        }});
        assert_eq!([Mode::Pairs, Mode::Get].map(|mode| read(&results, mode)), [Some((50.0, 1.5)), None]);
    }
}
