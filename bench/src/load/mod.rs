//! The load generator: one thread, any number of connections, every reply checked.
//!
//! A *trip* is what one connection sends at a time, up to its last reply. Latency is that of a whole trip.

mod connection;
mod exchange;
mod generator;
mod schedule;
mod workload;

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;

pub use self::connection::{Connection, Target};
pub use self::exchange::{KEY_LEN, MAX_KEYS, value_of};
pub use self::generator::Generator;
pub use self::workload::{Keys, Mode, Workload};

pub const VALUE_SIZE: usize = 64;
/// How long a server may stay silent.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Load {
    pub workload: Workload,
    pub keys: Keys,
    pub value_size: usize,
}

impl Load {
    /// On keys chosen at random from the first `keys`.
    pub fn random(workload: Workload, keys: usize) -> Load {
        Load { workload, keys: Keys::random(keys), value_size: VALUE_SIZE }
    }

    /// A closed loop: each connection starts a trip when its last one ends.
    pub fn run_for(self, target: &Target, length: Duration) -> Result<Outcome> {
        self.run_while(target, |elapsed| elapsed < length)
    }

    pub fn run_while(self, target: &Target, goes_on: impl FnMut(Duration) -> bool) -> Result<Outcome> {
        Generator::connect(self, target)?.closed_loop(goes_on)
    }

    /// An open loop of `rate` operations a second, each trip on whichever connection is free.
    pub fn run_at(self, target: &Target, rate: f64, length: Duration) -> Result<Outcome> {
        Generator::connect(self, target)?.fixed_rate(rate, length)
    }
}

/// Sets each key once.
pub fn fill(target: &Target, keys: Range<usize>, value_size: usize) -> Result<Outcome> {
    let workload = Workload::new(Mode::Set, 4, 128);
    Load { workload, keys: Keys::Each(keys), value_size }.run_while(target, |_| true)
}

pub struct Outcome {
    /// `SET`s, `GET`s or `MSET`s. No `WAIT` counts.
    pub operations: u64,
    /// Those that a fixed rate asked for, but that the server left no time for.
    pub unsent: u64,
    pub elapsed: Duration,
    /// In nanoseconds.
    pub latencies: Histogram<u64>,
}

impl Outcome {
    fn empty() -> Outcome {
        let latencies = Histogram::new(3).expect("three digits are within its range");
        Outcome { operations: 0, unsent: 0, elapsed: Duration::ZERO, latencies }
    }

    pub fn rate(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }

    pub fn millis_at(&self, percentile: f64) -> f64 {
        self.latencies.value_at_percentile(percentile) as f64 / 1e6
    }

    pub fn micros_each(&self, time: Duration) -> f64 {
        time.as_secs_f64() * 1e6 / self.operations as f64
    }
}

#[cfg(test)]
mod tests;
