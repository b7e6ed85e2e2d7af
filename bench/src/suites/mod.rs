//! The comparisons, and what they have in common.

pub mod churn;
pub mod commands;
pub mod deployed;
pub mod group;
pub mod growth;
pub mod log;
pub mod memory;
pub mod memtier;
pub mod moves;
pub mod queues;
pub mod replicated;
pub mod restart;
pub mod scripts;
pub mod shards;
pub mod sizes;
pub mod snapshot;
pub mod standard;
pub mod stock;
pub mod waiters;

use std::fmt::Display;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::load::{Generator, Load, Outcome, Workload};
use crate::report::{Better, Metric, Report};
use crate::servers::{Contender, Pair, Server};
use crate::setup::Setup;

pub trait Suite {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()>;
}

const RATE: Metric = Metric { title: "Operations per second", better: Better::Higher };
const P50: Metric = Metric::cost("Median latency, ms");
const P99: Metric = Metric::cost("99th percentile of latency, ms");
const CPU: Metric = Metric::cost("CPU time of the primary per operation, µs");
const REPLICA_CPU: Metric = Metric::cost("CPU time of the replica per operation, µs");

fn start_pairs(contenders: &[Contender], keys: Range<usize>) -> Result<Vec<Pair>> {
    contenders.iter().map(|contender| Pair::start(contender, keys.clone())).collect()
}

fn start_filled(contenders: &[Contender], keys: usize) -> Result<Vec<Server>> {
    contenders.iter().map(|contender| Server::filled(contender, 0..keys)).collect()
}

/// Also returns the CPU time that the server used meanwhile.
fn with_cpu<T>(server: &Server, job: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let before = server.process.cpu_time()?;
    let done = job().with_context(|| format!("while measuring {}", server.contender.name))?;
    Ok((done, server.process.cpu_time()? - before))
}

fn add_speed(report: &mut Report, row: impl Display, column: usize, outcome: &Outcome) {
    for (metric, figure) in
        [(RATE, outcome.rate()), (P50, outcome.millis_at(50.0)), (P99, outcome.millis_at(99.0))]
    {
        report.add(metric, &row, column, figure);
    }
}

/// One closed-loop run.
fn measure_primary(
    setup: &Setup,
    primary: &Server,
    workload: Workload,
    column: usize,
    report: &mut Report,
) -> Result<()> {
    let mut generator = Generator::connect(Load::random(workload, setup.keys), &primary.target)?;
    let (outcome, cpu) = with_cpu(primary, || generator.closed_loop(|elapsed| elapsed < setup.length()))?;
    add_speed(report, workload, column, &outcome);
    report.add(CPU, workload, column, outcome.micros_each(cpu));
    Ok(())
}

/// One closed-loop run on a primary with its replica. The primary's counters start anew with it. The figures go under `row`.
fn measure_pair(
    setup: &Setup,
    pair: &Pair,
    (row, workload): (Workload, Workload),
    column: usize,
    report: &mut Report,
) -> Result<Outcome> {
    let Pair { primary, replica } = pair;
    let (outcome, cpu, replica_before) = pair.serve(workload, |workload| {
        // Opening and closing the connections is no part of the cost.
        let mut generator = Generator::connect(Load::random(workload, setup.keys), &primary.target)?;
        primary.call::<()>(&["CONFIG", "RESETSTAT"])?;
        let replica_before = replica.process.cpu_time()?;
        let (outcome, cpu) = with_cpu(primary, || generator.closed_loop(|elapsed| elapsed < setup.length()))?;
        Ok((outcome, cpu, replica_before))
    })?;
    add_speed(report, row, column, &outcome);
    report.add(CPU, row, column, outcome.micros_each(cpu));
    report.add(REPLICA_CPU, row, column, outcome.micros_each(replica.process.cpu_time()? - replica_before));
    Ok(outcome)
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
