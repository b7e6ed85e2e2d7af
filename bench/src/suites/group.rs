//! What a group costs: three members against a plain primary with two replicas, both under `sync-replicas 1`. Or what
//! cluster mode costs: a cluster of one group against a group.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{Suite, measure_primary};
use crate::load::{self, VALUE_SIZE, Workload};
use crate::report::Report;
use crate::servers::{Contender, Etcd, Server};
use crate::setup::Setup;

#[derive(Args)]
pub struct Options {
    /// Each is MODE:CONNECTIONSxDEPTH, where MODE is set, get or mset. Every write is confirmed.
    #[arg(default_values = ["set:1x1", "set:50x1", "set:50x16", "get:50x1", "get:50x32"])]
    workloads: Vec<Workload>,
    #[arg(long, value_name = "PROGRAM", default_value = "etcd")]
    etcd: PathBuf,
    /// Compare a group in cluster mode with one that is not.
    #[arg(long)]
    cluster: bool,
}

impl Options {
    /// The simpler servers stand in the peer's place.
    pub fn contenders(&self, setup: &Setup) -> Result<Vec<Contender>> {
        let kind = |name: &str, is_peer| {
            let mut contender = setup.subject()?.with("sync-replicas", "1");
            (contender.name, contender.is_peer) = (format!("{}, {name}", contender.name), is_peer);
            anyhow::Ok(contender)
        };
        Ok(match self.cluster {
            true => vec![
                kind("in a group", true)?.with("group", "plain"),
                kind("in a cluster", false)?.with("group", "bench").with("cluster-enabled", "yes"),
            ],
            false => vec![kind("plain", true)?, kind("in a group", false)?.with("group", "bench")],
        })
    }
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let (etcd, mut primaries, mut replicas) = (Etcd::start(&self.etcd)?, Vec::new(), Vec::new());
        for contender in contenders {
            let is_member = self.cluster || !contender.is_peer;
            let primary = Server::start(&if is_member {
                contender.clone().with("etcd", &etcd.endpoint)
            } else {
                contender.clone()
            })?;
            if is_member {
                primary.await_info("group_primary_up", 1)?;
            }
            for _ in 0..2 {
                replicas.push(if is_member {
                    Server::start(&primary.contender)?
                } else {
                    primary.start_replica()?
                });
            }
            primary.await_replicas(2)?;
            load::fill(&primary.target, 0..setup.keys, VALUE_SIZE)?;
            primary.await_replicas(2)?;
            primaries.push(primary);
        }
        for &workload in &self.workloads {
            for (column, primary) in setup.turns(workload, &primaries) {
                measure_primary(setup, primary, workload, column, report)?;
                primary.await_replicas(2)?;
            }
        }
        Ok(())
    }
}
