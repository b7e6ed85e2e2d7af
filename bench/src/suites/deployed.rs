//! Three servers with their logs on, as they are deployed: our confirmed writes against the peers' unconfirmed ones.

use anyhow::Result;
use clap::Args;

use super::{Suite, measure_primary};
use crate::load::{self, Mode, VALUE_SIZE, Workload};
use crate::report::Report;
use crate::servers::{Contender, Server};
use crate::setup::Setup;

#[derive(Args)]
pub struct Options {
    /// Each is MODE:CONNECTIONSxDEPTH. Under sync, Quorate confirms each SET and the peers confirm none.
    #[arg(default_values = ["sync:50x16", "sync:50x1", "set:1x1"])]
    workloads: Vec<Workload>,
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let primaries = contenders.iter().map(Server::start).collect::<Result<Vec<_>>>()?;
        let mut replicas = Vec::new();
        for primary in &primaries {
            replicas.push([primary.start_replica()?, primary.start_replica()?]);
            primary.await_replicas(2)?;
            load::fill(&primary.target, 0..setup.keys, VALUE_SIZE)?;
        }
        for workload in self.workloads {
            for (column, primary) in setup.turns(workload, &primaries) {
                // No server's work may spill into another's turn.
                primaries.iter().try_for_each(|primary| primary.await_replicas(2))?;
                for server in primaries.iter().chain(replicas.iter().flatten()) {
                    server.await_info("aof_rewrite_in_progress", 0)?;
                }
                if !primary.contender.is_peer {
                    let needed = if workload.mode == Mode::Sync { "1" } else { "0" };
                    primary.call::<()>(&["CONFIG", "SET", "sync-replicas", needed])?;
                }
                measure_primary(setup, primary, workload, column, report)?;
            }
        }
        Ok(())
    }
}
