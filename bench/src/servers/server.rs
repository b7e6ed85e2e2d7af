//! Starts a server, asks it things, and stops it.

use std::fs;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::{FromRedisValue, InfoDict};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::Contender;
use super::launch::{free_port, until_ready};
use super::process::Process;
use crate::load::{self, Mode, Target, VALUE_SIZE, Workload};
use crate::progress::{await_until, say};

const OUTPUT: &str = "output";

pub struct Server {
    pub contender: Contender,
    pub target: Target,
    pub process: Process,
    dir: TempDir,
}

pub struct Info(InfoDict);

impl Info {
    pub fn get<T: FromRedisValue>(&self, name: &str) -> Result<T> {
        self.0.get(name).with_context(|| format!("INFO has no {name}"))
    }
}

impl Server {
    pub fn start(contender: &Contender) -> Result<Server> {
        let dir = tempfile::Builder::new().prefix("quorate-bench-").tempdir()?;
        fs::create_dir(dir.path().join("data"))?;
        let (process, target) = launch(contender, dir.path())?;
        let server = Server { contender: contender.clone(), target, process, dir };
        server.await_loaded()?;
        Ok(server)
    }

    pub fn filled(contender: &Contender, keys: Range<usize>) -> Result<Server> {
        say(format_args!("starting {} with {} keys", contender.name, keys.len()));
        let server = Server::start(contender)?;
        load::fill(&server.target, keys, VALUE_SIZE)?;
        Ok(server)
    }

    pub fn start_replica(&self) -> Result<Server> {
        Server::start(
            &self.contender.clone().with("replicaof", &format!("127.0.0.1 {}", self.target.address.port())),
        )
    }

    /// Kills it, and returns how long a new process took to serve the data.
    pub fn restart(&mut self) -> Result<Duration> {
        self.process.kill();
        let began = Instant::now();
        (self.process, self.target) = launch(&self.contender, self.dir.path())?;
        self.await_loaded()?;
        Ok(began.elapsed())
    }

    fn await_loaded(&self) -> Result<()> {
        let mut connection = self.connect()?;
        await_until("the data to load", || match redis::cmd("DBSIZE").exec(&mut connection) {
            Err(error) if error.code() == Some("LOADING") => Ok(false),
            // A member of a group that has no lease yet.
            Err(error) if matches!(error.code(), Some("MASTERDOWN" | "CLUSTERDOWN")) => Ok(false),
            reply => Ok(reply.map(|()| true)?),
        })
        .with_context(|| {
            let output = fs::read_to_string(self.dir.path().join(OUTPUT)).unwrap_or_default();
            format!("{} does not serve:\n{output}", self.contender.name)
        })
    }

    pub fn connect(&self) -> Result<redis::Connection> {
        let connection = redis::Client::open(format!("redis://{}", self.target.address))?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(120)))?;
        Ok(connection)
    }

    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let reply = redis::Cmd::new().arg(words).query(&mut self.connect()?);
        reply.with_context(|| format!("{} failed on {}", words.join(" "), self.contender.name))
    }

    pub fn info(&self) -> Result<Info> {
        self.call(&["INFO"]).map(Info)
    }

    pub fn await_info(&self, name: &str, value: usize) -> Result<()> {
        let mut connection = self.connect()?;
        await_until(&format!("{name} to be {value}"), || {
            Ok(Info(redis::cmd("INFO").query(&mut connection)?).get::<usize>(name)? == value)
        })
    }

    /// Until the log is on the disk and is not being rewritten.
    pub fn await_log(&self) -> Result<()> {
        self.await_info("aof_rewrite_in_progress", 0)?;
        let (_, (local, _)): ((), (u32, u32)) =
            probe().cmd("WAITAOF").arg(&[1, 0, 0]).query(&mut self.connect()?)?;
        ensure!(local == 1, "{} did not sync its log", self.contender.name);
        self.await_info("aof_rewrite_in_progress", 0)
    }

    pub fn await_replicas(&self, count: u32) -> Result<()> {
        let (mut connection, mut probe) = (self.connect()?, probe());
        probe.cmd("WAIT").arg(&[count, 100]);
        await_until("the replicas to catch up", || match probe.query::<((), u32)>(&mut connection) {
            // A group has yet to have voters, or a cluster to be founded.
            Err(error)
                if ["NOREPLICAS", "ClusterDown"].iter().any(|code| format!("{error:?}").contains(code)) =>
            {
                Ok(false)
            }
            reply => Ok(reply?.1 == count),
        })
    }

    pub fn bytes_on_disk(&self) -> u64 {
        let files = WalkDir::new(self.dir.path().join("data")).into_iter().flatten();
        files
            .filter_map(|file| file.metadata().ok())
            .filter(|file| file.is_file())
            .map(|file| file.len())
            .sum()
    }
}

/// A write that leaves the data as it was, for a `WAIT` to refer to.
fn probe() -> redis::Pipeline {
    let mut pipeline = redis::pipe();
    pipeline.set("probe", 1).ignore().del("probe");
    pipeline
}

/// Nothing connects until the process says that the port is its own.
fn launch(contender: &Contender, dir: &Path) -> Result<(Process, Target)> {
    let (process, port) =
        until_ready(&contender.name, &dir.join(OUTPUT), "Ready to accept connections", || {
            let (mut command, port) = (Command::new(&contender.program), free_port()?);
            command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--dir"]).arg(dir.join("data"));
            for (name, value) in &contender.settings {
                command.arg(format!("--{name}")).args(value.split(' '));
            }
            Ok((command, port))
        })?;
    Ok((process, Target { address: (Ipv4Addr::LOCALHOST, port).into(), login: Vec::new() }))
}

pub struct Pair {
    pub primary: Server,
    pub replica: Server,
}

impl Pair {
    pub fn start(contender: &Contender, keys: Range<usize>) -> Result<Pair> {
        say(format_args!("starting {} and its replica with {} keys", contender.name, keys.len()));
        let primary = Server::start(contender)?;
        let pair = Pair { replica: primary.start_replica()?, primary };
        pair.await_replica()?;
        load::fill(&pair.primary.target, keys, VALUE_SIZE)?;
        pair.await_replica()?;
        Ok(pair)
    }

    fn await_replica(&self) -> Result<()> {
        self.primary.await_replicas(1)
    }

    /// Has `run` send the workload in the form that this server needs. Then it lets the replica catch up, so
    /// that one server's work does not spill into the next one's turn.
    pub fn serve<T>(&self, workload: Workload, run: impl FnOnce(Workload) -> Result<T>) -> Result<T> {
        let hold_for = |replicas| self.primary.call::<()>(&["CONFIG", "SET", "sync-replicas", replicas]);
        let result = match workload.mode {
            Mode::Sync if self.primary.contender.is_peer => run(Workload { mode: Mode::Pairs, ..workload }),
            Mode::Sync => {
                hold_for("1").and_then(|()| run(workload)).and_then(|done| hold_for("0").map(|()| done))
            }
            _ => run(workload),
        };
        let done = result.with_context(|| format!("{workload} on {}", self.primary.contender.name))?;
        self.await_replica()?;
        Ok(done)
    }
}
