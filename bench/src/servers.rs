//! Starts and stops the servers under test, each with no disk and default settings otherwise.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Contender {
    pub name: String,
    pub is_peer: bool,
    program: PathBuf,
    options: [String; 2],
}

impl Contender {
    pub fn quorate(program: &Path, shards: usize) -> Contender {
        let options = ["--shards".into(), shards.to_string()];
        Contender { name: format!("`--shards {shards}`"), is_peer: false, program: program.into(), options }
    }

    pub fn peer(program: &Path) -> Result<Contender> {
        let output = Command::new(program)
            .arg("--version")
            .output()
            .with_context(|| format!("cannot run {}", program.display()))?;
        let banner = String::from_utf8_lossy(&output.stdout);
        let name = banner.split(" sha=").next().unwrap_or_default().replace("server v=", "");
        Ok(Contender {
            name,
            is_peer: true,
            program: program.into(),
            options: ["--repl-diskless-sync-delay", "0"].map(String::from),
        })
    }

    pub fn start(&self, primary: Option<&Server>) -> Result<Server> {
        let (address, dir) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?, tempfile::tempdir()?);
        let mut command = Command::new(&self.program);
        command.args([
            "--bind",
            "127.0.0.1",
            "--port",
            &address.port().to_string(),
            "--save",
            "",
            "--appendonly",
            "no",
        ]);
        command.args(&self.options).arg("--dir").arg(dir.path()).stdout(Stdio::null());
        if let Some(primary) = primary {
            command.args(["--replicaof", "127.0.0.1", &primary.address.port().to_string()]);
        }
        let process = command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        let server = Server { address, process, _dir: dir };
        await_until(&format!("{} to start", self.name), || Ok(server.connect().is_ok()))?;
        Ok(server)
    }
}

/// Dropping it ends the process.
pub struct Server {
    pub address: SocketAddr,
    process: Child,
    _dir: TempDir,
}

impl Server {
    pub fn connect(&self) -> Result<redis::Connection> {
        Ok(redis::Client::open(format!("redis://{}", self.address))?.get_connection()?)
    }

    /// So that one run's replication does not spill into the next.
    pub fn await_replica(&self) -> Result<()> {
        let mut connection = self.connect()?;
        let mut probe = redis::pipe();
        probe.set("probe", 1).ignore().cmd("WAIT").arg(1).arg(100);
        await_until("the replica to catch up", || Ok(probe.query::<(u32,)>(&mut connection)? == (1,)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn await_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds()? {
        ensure!(began.elapsed() < Duration::from_secs(30), "gave up waiting for {what}");
        sleep(Duration::from_millis(20));
    }
    Ok(())
}
