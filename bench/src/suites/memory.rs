//! What a key costs beyond its own bytes. Tables grow in steps, so it is taken at five sizes across a doubling.

use std::thread::sleep;

use anyhow::Result;

use super::Suite;
use crate::load::{self, KEY_LEN};
use crate::progress::say;
use crate::report::{Metric, Report, rounded};
use crate::servers::{Contender, Server};
use crate::setup::Setup;

const OVERHEAD: Metric = Metric::cost("Resident bytes per key, beyond the key and the value");

pub struct Memory;

impl Suite for Memory {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let added = setup.keys_times(2)? - setup.keys;
        let sizes = [0, 1, 2, 3, 4].map(|quarters| setup.keys + added * quarters / 4);
        for value_size in [16, 64].repeat(setup.rounds_or(1)) {
            let servers = contenders.iter().map(Server::start).collect::<Result<Vec<_>>>()?;
            // A server gets time to finish moving its table, and to give memory back.
            let settled_sizes = || -> Result<Vec<u64>> {
                sleep(setup.length());
                servers.iter().map(|server| server.process.resident_bytes()).collect()
            };
            let (empty, mut held, mut sums) = (settled_sizes()?, 0, vec![0.0; servers.len()]);
            for keys in sizes {
                let row = format!("{value_size}-byte values, {} keys", rounded(keys as f64));
                say(&row);
                for server in &servers {
                    load::fill(&server.target, held..keys, value_size)?;
                }
                held = keys;
                for (column, resident) in settled_sizes()?.into_iter().enumerate() {
                    let per_key = (resident as f64 - empty[column] as f64) / keys as f64;
                    let overhead = per_key - (KEY_LEN + value_size) as f64;
                    report.add(OVERHEAD, &row, column, overhead);
                    sums[column] += overhead;
                }
            }
            for (column, sum) in sums.into_iter().enumerate() {
                report.add(
                    OVERHEAD,
                    format!("{value_size}-byte values, mean"),
                    column,
                    sum / sizes.len() as f64,
                );
            }
        }
        Ok(())
    }
}
