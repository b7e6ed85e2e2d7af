//! The time from starting a killed server until it serves its data again.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Suite;
use crate::load::{Load, Mode, Workload};
use crate::progress::await_until;
use crate::report::{Metric, Report, rounded};
use crate::servers::{Contender, Server};
use crate::setup::{Setup, turns};

const TIME: Metric = Metric::cost("Restart time, s");
const TIME_PER_KEY: Metric = Metric::cost("Restart time per key, µs");
const DISK: Metric = Metric::cost("On disk, MB");

pub struct Restart;

impl Suite for Restart {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        for keys in [setup.keys, setup.keys_times(10)?] {
            let size = format!("{} keys", rounded(keys as f64));
            for (column, contender) in turns(&size, setup.rounds_or(1), contenders) {
                let mut server = Server::filled(contender, 0..keys)?;
                measure(&mut server, keys, &format!("{size}, after the writes"), column, report)?;
                rewrite(&server)?;
                measure(&mut server, keys, &format!("{size}, after BGREWRITEAOF"), column, report)?;
            }
        }
        Ok(())
    }
}

fn rewrite(server: &Server) -> Result<()> {
    server.await_log()?;
    // An automatic rewrite may begin at any moment.
    await_until("BGREWRITEAOF to be accepted", || match server.call::<()>(&["BGREWRITEAOF"]) {
        Err(error) if format!("{error:#}").contains("already in progress") => Ok(false),
        reply => reply.map(|()| true),
    })?;
    server.await_info("aof_rewrite_in_progress", 0)?;
    let status: String = server.info()?.get("aof_last_bgrewrite_status")?;
    ensure!(status == "ok", "BGREWRITEAOF failed on {}", server.contender.name);
    Ok(())
}

fn measure(server: &mut Server, keys: usize, row: &str, column: usize, report: &mut Report) -> Result<()> {
    server.await_log()?;
    let (bytes, seconds) = (server.bytes_on_disk(), server.restart()?.as_secs_f64());
    let found: usize = server.call(&["DBSIZE"])?;
    ensure!(found == keys, "{} came back with {found} of {keys} keys", server.contender.name);
    // The generator checks the values.
    Load::random(Workload::new(Mode::Get, 1, 128), keys)
        .run_for(&server.target, Duration::from_millis(20))?;
    report.add(TIME, row, column, seconds);
    report.add(TIME_PER_KEY, row, column, seconds * 1e6 / keys as f64);
    report.add(DISK, row, column, bytes as f64 / 1e6);
    Ok(())
}
