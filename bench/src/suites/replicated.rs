//! A primary and its replica: closed loops for throughput, then fixed rates for latency against throughput.

use anyhow::Result;
use clap::Args;
use hdrhistogram::Histogram;

use super::{Suite, measure_pair, start_pairs};
use crate::load::{Load, Workload};
use crate::progress::say;
use crate::report::{Line, Plot, Report, Spread, XAxis};
use crate::servers::{Contender, Pair};
use crate::setup::Setup;

pub const WORKLOADS: [&str; 11] = [
    "wait:1x1",
    "wait:50x1",
    "wait:1000x1",
    "pairs:50x1",
    "batch:50x16",
    "pairs:50x16",
    "set:50x32",
    "get:50x32",
    "get:50x1",
    "mset:50x8",
    "sync:50x16",
];
/// Of each server's own closed-loop rate.
const CURVE_SHARES: [f64; 6] = [0.1, 0.3, 0.5, 0.7, 0.85, 0.95];

#[derive(Args)]
pub struct Options {
    /// Each is MODE:CONNECTIONSxDEPTH, where MODE is set, get, mset, wait, batch, pairs or sync.
    #[arg(default_values = WORKLOADS)]
    workloads: Vec<Workload>,
    /// Those of the workloads to plot latency against throughput for. With no value, none.
    #[arg(long, num_args = 0.., value_delimiter = ',', default_value = "wait:50x1,pairs:50x16")]
    curves: Vec<Workload>,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let pairs = start_pairs(contenders, 0..setup.keys)?;
        for (index, &workload) in self.workloads.iter().enumerate() {
            let (mut latencies, mut rates) =
                (vec![Histogram::new(3)?; pairs.len()], vec![Vec::new(); pairs.len()]);
            let step = format!("{workload} ({} of {})", index + 1, self.workloads.len());
            for (column, pair) in setup.turns(step, &pairs) {
                let outcome = measure_pair(setup, pair, (workload, workload), column, report)?;
                latencies[column].add(&outcome.latencies)?;
                rates[column].push(outcome.rate());
            }
            let lines =
                contenders.iter().zip(&latencies).map(|(one, nanos)| Line::of_percentiles(&one.name, nanos));
            report.plots.push(Plot {
                file: format!("percentiles-{workload}.svg").replace(' ', "-"),
                title: format!("{workload}: latency in a closed loop"),
                x_axis: XAxis::Nines,
                lines: lines.collect(),
            });
            if self.curves.contains(&workload) {
                let limits: Vec<f64> =
                    rates.into_iter().filter_map(Spread::of).map(|rate| rate.median).collect();
                report.plots.extend(curves(setup, &pairs, workload, &limits)?);
            }
        }
        Ok(())
    }
}

fn curves(setup: &Setup, pairs: &[Pair], workload: Workload, limits: &[f64]) -> Result<[Plot; 2]> {
    let mut outcomes: Vec<_> = pairs.iter().map(|_| Vec::new()).collect();
    for share in CURVE_SHARES {
        say(format_args!("{workload} at {:.0}% of each server's limit", share * 100.0));
        for ((pair, limit), outcomes) in pairs.iter().zip(limits).zip(&mut outcomes) {
            outcomes.push(pair.serve(workload, |workload| {
                Load::random(workload, setup.keys).run_at(&pair.primary.target, limit * share, setup.length())
            })?);
        }
    }
    Ok([(50.0, "median"), (99.0, "99th percentile of")].map(|(percentile, name)| {
        let lines = pairs.iter().zip(&outcomes).map(|(pair, outcomes)| Line {
            name: pair.primary.contender.name.clone(),
            points: outcomes.iter().map(|outcome| (outcome.rate(), outcome.millis_at(percentile))).collect(),
        });
        Plot {
            file: format!("throughput-p{percentile}-{workload}.svg").replace(' ', "-"),
            title: format!("{workload}: {name} latency at fixed rates"),
            x_axis: XAxis::OperationsPerSecond,
            lines: lines.collect(),
        }
    }))
}
