//! What a group costs: three members against a plain primary with two replicas, both under `sync-replicas 1`.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::Args;
use tempfile::TempDir;

use super::{Suite, measure_primary};
use crate::load::{self, VALUE_SIZE, Workload};
use crate::report::Report;
use crate::servers::{Contender, Process, Server};
use crate::setup::Setup;

#[derive(Args)]
pub struct Options {
    /// Each is MODE:CONNECTIONSxDEPTH, where MODE is set, get or mset. Every write is confirmed.
    #[arg(default_values = ["set:1x1", "set:50x1", "set:50x16", "get:50x1", "get:50x32"])]
    workloads: Vec<Workload>,
    #[arg(long, value_name = "PROGRAM", default_value = "etcd")]
    etcd: PathBuf,
}

/// The plain servers stand in the peer's place.
pub fn contenders(setup: &Setup) -> Result<Vec<Contender>> {
    let mut group = setup.subject()?.with("sync-replicas", "1");
    let mut plain = group.clone();
    (plain.name, plain.is_peer) = (format!("{}, plain", plain.name), true);
    group.name += ", in a group";
    Ok(vec![plain, group])
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let (_etcd, endpoint) = self.start_etcd()?;
        let plain = Server::start(&contenders[0])?;
        let replica =
            contenders[0].clone().with("replicaof", &format!("127.0.0.1 {}", plain.target.address.port()));
        let member = contenders[1].clone().with("etcd", &endpoint).with("group", "bench");
        let founder = Server::start(&member)?;
        founder.await_info("group_primary_up", 1)?;
        let _replicas = [&replica, &replica, &member, &member]
            .map(Server::start)
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        let primaries = [plain, founder];
        for primary in &primaries {
            primary.await_replicas(2)?;
            load::fill(&primary.target, 0..setup.keys, VALUE_SIZE)?;
            primary.await_replicas(2)?;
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

impl Options {
    fn start_etcd(&self) -> Result<((Process, TempDir), String)> {
        let dir = tempfile::Builder::new().prefix("quorate-bench-").tempdir()?;
        let [clients, peers] = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let [clients, peers] =
            [clients?.local_addr()?, peers?.local_addr()?].map(|address| format!("http://{address}"));
        let missing = || format!("cannot run {}: name etcd with --etcd", self.etcd.display());
        // It runs in another directory.
        let mut command = Command::new(std::path::absolute(which::which(&self.etcd).with_context(missing)?)?);
        command.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        let child = command.current_dir(&dir).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let child = child.with_context(missing)?;
        Ok(((Process(child), dir), clients))
    }
}
