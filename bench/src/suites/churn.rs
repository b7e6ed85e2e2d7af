//! What a full cache holds while its values grow in size, and what it gives back after a flush.

use std::ops::Range;
use std::thread::sleep;

use anyhow::Result;

use super::Suite;
use crate::progress::{await_until, say};
use crate::report::{Metric, Report, rounded};
use crate::servers::{Contender, Server};
use crate::setup::{Setup, turns};

const RESIDENT: Metric = Metric::cost("Resident memory, MiB");
const VALUE_SIZES: [usize; 6] = [1000, 5000, 20_000, 100_000, 500_000, 2_000_000];
/// These are for each of `--keys`: at the usual million, 300 MB of each size go into 200 MiB.
const WRITTEN: usize = 300;
const KEPT: f64 = (200 << 20) as f64 / 1e6;
/// An empty server must fit, with a request.
const LEAST_KEPT: f64 = 32e6;
/// About this much is sent at a time.
const TRIP: usize = 1 << 20;

pub struct Churn;

impl Suite for Churn {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let limit = (setup.keys as f64 * KEPT).round().max(LEAST_KEPT).to_string();
        for (column, contender) in turns("churn", setup.rounds_or(1), contenders) {
            say(&contender.name);
            let cache = contender.clone().with("maxmemory", &limit).with("maxmemory-policy", "allkeys-lru");
            let (server, mut keys) = (Server::start(&cache)?, Range::default());
            let mut add =
                |row: &str, bytes: u64| report.add(RESIDENT, row, column, bytes as f64 / f64::from(1 << 20));
            for value_size in VALUE_SIZES {
                keys = keys.end..keys.end + (setup.keys * WRITTEN).div_ceil(value_size);
                write(&server, keys.clone(), value_size)?;
                add(
                    &format!("after values of {} bytes", rounded(value_size as f64)),
                    server.process.resident_bytes()?,
                );
            }
            add("peak", server.process.peak_resident_bytes()?);
            server.call::<()>(&["FLUSHALL"])?;
            sleep(setup.length() * 5);
            add("after FLUSHALL", server.process.resident_bytes()?);
        }
        Ok(())
    }
}

fn write(server: &Server, keys: Range<usize>, value_size: usize) -> Result<()> {
    let (mut connection, value, depth) =
        (server.connect()?, vec![b'x'; value_size], (TRIP / value_size).clamp(1, 100));
    for first in keys.clone().step_by(depth) {
        let mut trip = redis::pipe();
        (first..keys.end.min(first + depth)).for_each(|key| _ = trip.set(key, &value[..]));
        // Redis refuses a write now and then, when its sampling finds nothing to evict.
        await_until("room for a write", || match trip.exec(&mut connection) {
            Err(error) if error.to_string().contains("OOM") => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        })?;
    }
    Ok(())
}
