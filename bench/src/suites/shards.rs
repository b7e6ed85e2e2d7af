//! What crossing shards costs. With more shards than cores the rates say little, but the costs still count.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::{Suite, measure_pair, start_pairs};
use crate::load::Workload;
use crate::report::{Metric, Report};
use crate::servers::{Contender, Info};
use crate::setup::Setup;

const BUSIEST: [Metric; 2] = [
    Metric::cost("CPU time of the primary's busiest thread per operation, µs"),
    Metric::cost("CPU time of the replica's busiest thread per operation, µs"),
];
const PER_BATCH: [(&str, Metric); 7] = [
    ("total_commands_processed", Metric::fact("Commands per batch")),
    ("shard_messages", Metric::fact("Messages between shards per batch")),
    ("shard_sleeps", Metric::fact("Sleeps per batch")),
    ("shard_wakeups", Metric::fact("Wake-ups by another thread per batch")),
    ("batches_alone", Metric::fact("Share of batches that ran alone")),
    ("batches_divided", Metric::fact("Share of batches that ran divided")),
    ("batches_joint", Metric::fact("Share of batches that ran jointly")),
];

#[derive(Args)]
pub struct Options {
    /// As for the replicated suite.
    #[arg(default_values = ["set:50x32", "get:50x32", "mset:50x8", "pairs:50x16", "wait:50x1"])]
    workloads: Vec<Workload>,
    /// Multiply the connections by the shards.
    #[arg(long)]
    per_shard: bool,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let pairs = start_pairs(contenders, 0..setup.keys)?;
        for workload in self.workloads {
            for (column, pair) in setup.turns(workload, &pairs) {
                let thread_times =
                    || [&pair.primary, &pair.replica].map(|server| server.process.thread_cpu_times());
                let factor = if self.per_shard { pair.primary.info()?.get("shards").unwrap_or(1) } else { 1 };
                let sent = Workload { connections: workload.connections * factor, ..workload };
                let before = thread_times();
                let outcome = measure_pair(setup, pair, (workload, sent), column, report)?;
                for ((metric, before), after) in BUSIEST.into_iter().zip(before).zip(thread_times()) {
                    report.add(metric, workload, column, outcome.micros_each(busiest(&before?, &after?)));
                }
                if !pair.primary.contender.is_peer {
                    add_counters(&pair.primary.info()?, workload, column, report)?;
                }
            }
        }
        Ok(())
    }
}

fn busiest(before: &HashMap<i32, Duration>, after: &HashMap<i32, Duration>) -> Duration {
    let used = after
        .iter()
        .map(|(thread, time)| time.saturating_sub(before.get(thread).copied().unwrap_or_default()));
    used.max().unwrap_or_default()
}

fn add_counters(info: &Info, workload: Workload, column: usize, report: &mut Report) -> Result<()> {
    let ways = PER_BATCH.iter().filter(|(name, _)| name.starts_with("batches_"));
    let batches = ways.map(|(name, _)| info.get::<f64>(name)).sum::<Result<f64>>()?;
    for (name, metric) in PER_BATCH {
        report.add(metric, workload, column, info.get::<f64>(name)? / batches);
    }
    Ok(())
}
