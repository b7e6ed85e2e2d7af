//! Pauses while the table grows tenfold, and what a command costs before and after.

use anyhow::Result;

use super::{Suite, start_filled, with_cpu};
use crate::load::{Keys, Load, Mode, VALUE_SIZE, Workload};
use crate::progress::say;
use crate::report::{Metric, Report, Spread, rounded};
use crate::servers::{Contender, Server};
use crate::setup::{Setup, turns};

const PAUSE: Metric = Metric::cost("Longest trip of 128 new keys, ms");
const INSERT_CPU: Metric = Metric::cost("CPU time per new key, µs");
const COMMAND_CPU: Metric = Metric::cost("CPU time per command, µs");
const CPU_GROWTH: Metric = Metric::cost("CPU time per command at ten times the keys, as a multiple");
/// One connection, so that a trip never queues behind another and a long one is a pause.
const INSERTS: Workload = Workload::new(Mode::Set, 1, 128);
const PROBES: [Workload; 2] = [Workload::new(Mode::Set, 50, 32), Workload::new(Mode::Get, 50, 32)];

pub struct Growth;

impl Suite for Growth {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let most = setup.keys_times(10)?;
        for _ in 0..setup.rounds_or(1) {
            let servers = start_filled(contenders, setup.keys)?;
            let before = probe(setup, &servers, setup.keys, report)?;
            for keys in (setup.keys..most).step_by(setup.keys).map(|first| first..first + setup.keys) {
                let row = format!("up to {} keys", rounded(keys.end as f64));
                say(&row);
                for (column, server) in servers.iter().enumerate() {
                    let load =
                        Load { workload: INSERTS, keys: Keys::Each(keys.clone()), value_size: VALUE_SIZE };
                    let (outcome, cpu) = with_cpu(server, || load.run_while(&server.target, |_| true))?;
                    report.add(PAUSE, &row, column, outcome.millis_at(100.0));
                    report.add(INSERT_CPU, &row, column, outcome.micros_each(cpu));
                }
            }
            let after = probe(setup, &servers, most, report)?;
            for ((workload, before), after) in PROBES.iter().zip(before).zip(after) {
                for (column, (before, after)) in before.into_iter().zip(after).enumerate() {
                    report.add(CPU_GROWTH, workload, column, after / before);
                }
            }
        }
        Ok(())
    }
}

/// The median CPU time per command, by workload and then by server.
fn probe(setup: &Setup, servers: &[Server], keys: usize, report: &mut Report) -> Result<Vec<Vec<f64>>> {
    let mut medians = Vec::new();
    for workload in PROBES {
        let (row, mut costs) =
            (format!("{workload}, {} keys", rounded(keys as f64)), vec![Vec::new(); servers.len()]);
        for (column, server) in turns(&row, 3, servers) {
            let load = Load::random(workload, keys);
            let (outcome, cpu) = with_cpu(server, || load.run_for(&server.target, setup.length()))?;
            report.add(COMMAND_CPU, &row, column, outcome.micros_each(cpu));
            costs[column].push(outcome.micros_each(cpu));
        }
        medians.push(costs.into_iter().filter_map(Spread::of).map(|cost| cost.median).collect());
    }
    Ok(medians)
}
