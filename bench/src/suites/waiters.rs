//! Whether the work for an acknowledgement follows the waiters that it releases, and only those.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::{Suite, start_pairs, with_cpu};
use crate::load::{Connection, Load, Mode, VALUE_SIZE, Workload, value_of};
use crate::report::{Metric, Report};
use crate::servers::{Contender, Pair};
use crate::setup::{Setup, count_in};

const RELEASE: Metric = Metric::cost("CPU time per waiter when all are released together, µs");
const BYSTANDERS: Metric =
    Metric::cost("CPU time per confirmed write on one connection while the others stay blocked, µs");

#[derive(Args)]
pub struct Options {
    /// The numbers of waiters.
    #[arg(default_values = ["50", "500", "5000"], value_parser = count_in(1, 9000))]
    counts: Vec<usize>,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let (pairs, most) = (start_pairs(contenders, 0..setup.keys)?, self.counts.iter().max().copied());
        for count in self.counts {
            let (row, repeats) = (format!("{count} waiters"), (most.unwrap_or(count) / count).min(20));
            for (column, pair) in setup.turns(&row, &pairs) {
                let (primary, mut waiters) =
                    (&pair.primary, Connection::open_many(&pair.primary.target, count)?);
                // The first time, the server also allocates what it keeps for each connection.
                release(pair, &mut waiters)?;
                let cpu = (0..repeats).map(|_| release(pair, &mut waiters)).sum::<Result<Duration>>()?;
                report.add(RELEASE, &row, column, cpu.as_secs_f64() * 1e6 / (count * repeats) as f64);

                // There is no second replica.
                block(pair, &mut waiters, 2)?;
                let load = Load::random(Workload::new(Mode::Wait, 1, 1), setup.keys);
                let (outcome, cpu) = with_cpu(primary, || load.run_for(&primary.target, setup.length()))?;
                report.add(BYSTANDERS, &row, column, outcome.micros_each(cpu));
                drop(waiters);
                primary.await_info("blocked_clients", 0)?;
            }
        }
        Ok(())
    }
}

/// Has each connection write, and then wait without a limit for this many replicas.
fn block(pair: &Pair, waiters: &mut [Connection], replicas: usize) -> Result<()> {
    let (value, wait) = (value_of(VALUE_SIZE), redis::cmd("WAIT").arg(replicas).arg(0).get_packed_command());
    for (key, waiter) in waiters.iter_mut().enumerate() {
        waiter.send(|exchange| exchange.set(key, &value))?;
        waiter.await_replies()?;
        waiter.send(|exchange| exchange.add(&wait, format!(":{replicas}\r\n").as_bytes()))?;
    }
    pair.primary.await_info("blocked_clients", waiters.len())
}

/// The primary's CPU time from the moment that its stopped replica goes on, until every waiter has its reply.
fn release(pair: &Pair, waiters: &mut [Connection]) -> Result<Duration> {
    pair.replica.process.stop()?;
    block(pair, waiters, 1)?;
    let ((), cpu) = with_cpu(&pair.primary, || {
        pair.replica.process.resume()?;
        waiters.iter_mut().try_for_each(Connection::await_replies)?;
        // The kernel adds a running thread's time to its clock only once it sleeps.
        std::thread::sleep(Duration::from_millis(2));
        Ok(())
    })?;
    Ok(cpu)
}
