//! An etcd of one member, for groups and clusters.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::Process;

pub struct Etcd {
    pub endpoint: String,
    _process: Process,
    _dir: TempDir,
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

impl Etcd {
    pub fn start(program: &Path) -> Result<Etcd> {
        let dir = tempfile::Builder::new().prefix("quorate-bench-").tempdir()?;
        let [clients, peers] = [free_port()?, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
        let missing = || format!("cannot run {}: name etcd with --etcd", program.display());
        // It runs in another directory.
        let mut command = Command::new(std::path::absolute(which::which(program).with_context(missing)?)?);
        command.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        let child = command.current_dir(&dir).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Etcd { endpoint: clients, _process: Process(child.with_context(missing)?), _dir: dir })
    }
}
