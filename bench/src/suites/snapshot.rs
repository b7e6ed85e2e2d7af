//! `BGSAVE` while every key is being overwritten.

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Suite;
use crate::load::{Load, Mode, Outcome, Workload};
use crate::progress::await_until;
use crate::report::{Better, Metric, Report};
use crate::servers::{Contender, Server};
use crate::setup::Setup;

const PEAK: Metric = Metric::cost("Peak memory, as a multiple of that before");
const MEMORY: Metric = Metric::cost("Proportional set size, MB");
const STALL: Metric = Metric::cost("Longest trip, ms");
const WRITES: Metric = Metric { title: "Overwrites per second", better: Better::Higher };
const LENGTH: Metric = Metric::cost("Time to save, s");
const OVERWRITES: Workload = Workload::new(Mode::Set, 50, 32);
const SAVING: &str = "during BGSAVE";

pub struct Snapshot;

impl Suite for Snapshot {
    /// Reading a process's page tables can itself stall it, so memory and stalls come from separate saves.
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        for (column, contender) in setup.turns("BGSAVE", contenders) {
            // A new process, which holds no spare memory from an earlier save.
            let server = Server::filled(contender, 0..setup.keys)?;
            let calm = Load::random(OVERWRITES, setup.keys).run_for(&server.target, setup.length())?;
            let before = server.process.proportional_bytes()?;
            let mut peak = before;
            save_under_load(setup, &server, || {
                server.process.proportional_bytes().map(|now| peak = peak.max(now))
            })?;
            report.add(PEAK, SAVING, column, peak as f64 / before as f64);
            report.add(MEMORY, "before", column, before as f64 / 1e6);
            report.add(MEMORY, SAVING, column, peak as f64 / 1e6);

            let saving = save_under_load(setup, &server, || Ok(()))?;
            for (row, outcome) in [("before", &calm), (SAVING, &saving)] {
                report.add(STALL, row, column, outcome.millis_at(100.0));
                report.add(WRITES, row, column, outcome.rate());
            }
            report.add(LENGTH, SAVING, column, saving.elapsed.as_secs_f64());
        }
        Ok(())
    }
}

/// Calls `watch` again and again until the save is done. It begins once the load has had its first reply.
fn save_under_load(
    setup: &Setup,
    server: &Server,
    mut watch: impl FnMut() -> Result<()> + Send,
) -> Result<Outcome> {
    let mut save = Some(move || -> Result<()> {
        server.call::<()>(&["BGSAVE"])?;
        await_until("BGSAVE to end", || {
            watch()?;
            // Sparsely, since looking takes a core from the server.
            sleep(Duration::from_millis(10));
            Ok(server.info()?.get::<u8>("rdb_bgsave_in_progress")? == 0)
        })
    });
    let outcome = thread::scope(|scope| {
        let mut saving = None;
        let outcome = Load::random(OVERWRITES, setup.keys).run_while(&server.target, |_| {
            !saving.get_or_insert_with(|| scope.spawn(save.take().expect("it starts once"))).is_finished()
        });
        let saved = saving.map_or(Ok(()), |saving| saving.join().expect("saving does not panic"));
        saved.and(outcome)
    })?;
    let status: String = server.info()?.get("rdb_last_bgsave_status")?;
    ensure!(status == "ok" && server.bytes_on_disk() > 0, "BGSAVE failed on {}", server.contender.name);
    Ok(outcome)
}
