//! The servers under test. Each runs on loopback, with a temporary directory of its own.

mod etcd;
mod launch;
mod process;
mod server;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Serialize;

pub use self::etcd::Etcd;
pub use self::launch::free_port;
pub use self::process::Process;
pub use self::server::{Info, Pair, Server};

#[derive(Clone, Serialize)]
pub struct Contender {
    pub name: String,
    pub is_peer: bool,
    #[serde(skip)]
    program: PathBuf,
    settings: Vec<(String, String)>,
}

impl Contender {
    pub fn quorate(program: &Path, name: String, shards: usize) -> Contender {
        Contender::new(program, name, false).with("shards", &shards.to_string())
    }

    pub fn peer(program: &Path) -> Result<Contender> {
        let output = Command::new(program).arg("--version").output().with_context(|| {
            format!("cannot run {}: name the peers with --peer, or pass --only quorate", program.display())
        })?;
        let banner = String::from_utf8_lossy(&output.stdout);
        let name = banner.split(" sha=").next().unwrap_or_default().replace("server v=", "");
        Ok(Contender::new(program, name, true).with("repl-diskless-sync-delay", "0"))
    }

    fn new(program: &Path, name: String, is_peer: bool) -> Contender {
        let bare = Contender { name, is_peer, program: program.into(), settings: Vec::new() };
        bare.with("save", "").with("appendonly", "no")
    }

    pub fn with(mut self, name: &str, value: &str) -> Contender {
        self.settings.retain(|(known, _)| known != name);
        self.settings.push((name.into(), value.into()));
        self
    }
}
