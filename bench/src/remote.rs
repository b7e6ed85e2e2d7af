//! Points the generator at a server that someone else started.

use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nix::time::ClockId;

use crate::load::{self, Load, Target, VALUE_SIZE, Workload};
use crate::setup::{Setup, count_in};

#[derive(Args)]
pub struct Options {
    /// HOST:PORT
    address: String,
    /// MODE:CONNECTIONSxDEPTH, like pairs:50x16.
    workload: Workload,
    /// Operations per second. Without it, each connection goes as fast as it is answered.
    #[arg(long, value_parser = count_in(1, 1_000_000_000))]
    rate: Option<usize>,
    /// Set every key first, which the get mode needs.
    #[arg(long)]
    fill: bool,
    #[arg(long, requires = "password")]
    user: Option<String>,
    #[arg(long, env = "QUORATE_BENCH_PASSWORD", hide_env_values = true)]
    password: Option<String>,
}

impl Options {
    pub fn run(self, setup: &Setup) -> Result<()> {
        let addresses =
            self.address.to_socket_addrs().with_context(|| format!("cannot resolve {}", self.address))?;
        // Many servers listen on IPv4 alone.
        let address = addresses.min_by_key(|address| address.is_ipv6()).context("the host has no address")?;
        let target = Target { address, login: self.user.into_iter().chain(self.password).collect() };
        if self.fill {
            load::fill(&target, 0..setup.keys, VALUE_SIZE)?;
        }
        let (load, length) =
            (Load::random(self.workload, setup.keys), setup.length_or(Duration::from_secs(5)));
        let cpu_before = ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?;
        let outcome = match self.rate {
            Some(rate) => load.run_at(&target, rate as f64, length)?,
            None => load.run_for(&target, length)?,
        };
        let cpu = ClockId::CLOCK_PROCESS_CPUTIME_ID.now()? - cpu_before;
        let figures = serde_json::json!({
            "operations": outcome.operations,
            "unsent": outcome.unsent,
            "rate": outcome.rate().round(),
            "p50_ms": outcome.millis_at(50.0),
            "p99_ms": outcome.millis_at(99.0),
            "p999_ms": outcome.millis_at(99.9),
            "max_ms": outcome.millis_at(100.0),
            "generator_cpu_us_per_operation": outcome.micros_each(cpu.into()),
        });
        println!("{figures}");
        ensure!(outcome.unsent == 0, "the rate was not reached, so the latencies are lower bounds");
        Ok(())
    }
}
