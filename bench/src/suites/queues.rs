//! Job queues from end to end, with a replica: our confirmed writes against the peers' unconfirmed ones.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;

use super::{Suite, output_of, with_cpu};
use crate::report::{Better, Metric, Report};
use crate::servers::{Contender, Pair};
use crate::setup::Setup;

const RATE: Metric = Metric { title: "Jobs per second", better: Better::Higher };
const CPU: Metric = Metric::cost("CPU time of the primary per job, µs");

#[derive(Args)]
pub struct Options {
    /// In one run.
    #[arg(long, default_value_t = 10_000)]
    jobs: usize,
    /// Where tests/clients/install has put them.
    #[arg(long, value_name = "DIR", default_value = "target/clients")]
    clients: PathBuf,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let clients = std::path::absolute(&self.clients)?;
        let pairs =
            contenders.iter().map(|contender| Pair::start(contender, 0..0)).collect::<Result<Vec<_>>>()?;
        for pair in pairs.iter().filter(|pair| !pair.primary.contender.is_peer) {
            pair.primary.call::<()>(&["CONFIG", "SET", "sync-replicas", "1"])?;
        }
        let queues = [
            ("BullMQ", "node".into(), "bullmq.js"),
            ("Sidekiq", clients.join("ruby/bin/ruby"), "sidekiq.rb"),
        ];
        for (row, program, script) in queues {
            for (column, Pair { primary, .. }) in setup.turns(row, &pairs) {
                primary.call::<()>(&["FLUSHALL", "SYNC"])?;
                let mut command = Command::new(&program);
                command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("queues").join(script));
                command
                    .env("PORT", primary.target.address.port().to_string())
                    .env("JOBS", self.jobs.to_string());
                command.env("NODE_PATH", clients.join("node_modules")).env("RUBYLIB", clients.join("gems"));
                let (output, cpu) = with_cpu(primary, || output_of(&mut command))?;
                let seconds: f64 =
                    output.lines().last().unwrap_or_default().parse().context("it gave no time")?;
                report.add(RATE, row, column, self.jobs as f64 / seconds);
                report.add(CPU, row, column, cpu.as_secs_f64() * 1e6 / self.jobs as f64);
            }
        }
        Ok(())
    }
}
