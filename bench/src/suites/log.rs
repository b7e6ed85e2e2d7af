//! Writes with the log on, and how long it takes to learn that they are on the disk.

use anyhow::Result;
use clap::Args;

use super::{Suite, add_speed, start_filled};
use crate::load::{Load, Workload};
use crate::report::Report;
use crate::servers::{Contender, Server};
use crate::setup::Setup;

#[derive(Args)]
pub struct Options {
    /// Each is MODE:CONNECTIONSxDEPTH, where MODE is set, get, mset or waitaof.
    #[arg(default_values = ["set:50x32", "waitaof:1x1", "waitaof:50x1"])]
    workloads: Vec<Workload>,
    /// The values of appendfsync.
    #[arg(long, value_delimiter = ',', default_value = "everysec,always", value_parser = ["everysec", "always", "no"])]
    fsync: Vec<String>,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let servers = start_filled(contenders, setup.keys)?;
        servers.iter().try_for_each(Server::await_log)?;
        for policy in &self.fsync {
            for &workload in &self.workloads {
                let row = format!("{workload}, {policy}");
                for (column, server) in setup.turns(&row, &servers) {
                    server.call::<()>(&["CONFIG", "SET", "appendfsync", policy])?;
                    let outcome =
                        Load::random(workload, setup.keys).run_for(&server.target, setup.length())?;
                    add_speed(report, &row, column, &outcome);
                    // The next server gets an idle disk.
                    server.await_log()?;
                }
            }
        }
        Ok(())
    }
}
