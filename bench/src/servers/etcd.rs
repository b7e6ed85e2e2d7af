//! An etcd of one member, for groups and clusters.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::Process;
use super::launch::{free_port, until_ready};

pub struct Etcd {
    pub endpoint: String,
    _process: Process,
    _dir: TempDir,
}

impl Etcd {
    pub fn start(program: &Path) -> Result<Etcd> {
        let dir = tempfile::Builder::new().prefix("quorate-bench-").tempdir()?;
        let missing = || format!("cannot run {}: name etcd with --etcd", program.display());
        // It runs in another directory.
        let program = std::path::absolute(which::which(program).with_context(missing)?)?;
        let url = |port: u16| format!("http://127.0.0.1:{port}");
        let (process, port) =
            until_ready("etcd", &dir.path().join("output"), "ready to serve client requests", || {
                let (mut command, port) = (Command::new(&program), free_port()?);
                command.args(["--listen-client-urls", &url(port), "--advertise-client-urls", &url(port)]);
                command.args(["--listen-peer-urls", &url(free_port()?)]).current_dir(&dir);
                Ok((command, port))
            })?;
        Ok(Etcd { endpoint: url(port), _process: process, _dir: dir })
    }
}
