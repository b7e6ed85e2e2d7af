//! Moves the keys between two shards of a cluster, each a primary and a replica with their logs on: all slots but one.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;

use super::Suite;
use crate::load::{self, Load, Mode, VALUE_SIZE, Workload};
use crate::progress::await_until;
use crate::report::{Metric, Report};
use crate::servers::{Contender, Etcd, Server, free_port};
use crate::setup::Setup;

const TIME: Metric = Metric::cost("Time to move the keys, s");
const PAUSE: Metric = Metric::cost("Longest write to a moving slot, ms");
const P99_GROWTH: Metric =
    Metric::cost("99th percentile of latency on the slot that stays, as a multiple of that before");
/// The first that the generator uses.
const STAYING_KEY: &str = "key:0000000";
const MOVING_KEY: &str = "moving";
/// Operations per second on the key that stays.
const STEADY_RATE: f64 = 5000.0;

#[derive(Args)]
pub struct Options {
    #[arg(long, value_name = "PROGRAM", default_value = "etcd")]
    etcd: PathBuf,
}

struct Cluster {
    /// The first keeps the slot that stays.
    primaries: [Server; 2],
    _replicas: [Server; 2],
    staying_slot: u16,
}

impl Options {
    /// Of the peers, only Valkey has `MIGRATESLOTS`.
    pub fn contenders(setup: &Setup, shards: usize) -> Result<Vec<Contender>> {
        let mut contenders =
            setup.contenders(&[shards], &[("appendonly", "yes"), ("cluster-enabled", "yes")])?;
        contenders.retain(|contender| !contender.is_peer || contender.name.starts_with("Valkey"));
        Ok(contenders)
    }
}

fn is_up(server: &Server, nodes: usize) -> Result<bool> {
    let info: String = server.call(&["CLUSTER", "INFO"])?;
    Ok(info.contains("cluster_state:ok") && info.contains(&format!("cluster_known_nodes:{nodes}")))
}

impl Cluster {
    fn start(contender: &Contender, etcd: &Etcd, keys: usize) -> Result<Cluster> {
        let (prefix, mut servers, mut bus) = (format!("/{}", free_port()?), Vec::<Server>::new(), 0);
        for index in 0..4 {
            let (port, settings) = (free_port()?, contender.clone());
            let server = Server::start(&match contender.is_peer {
                // Otherwise a primary that has given away its last slot becomes a replica.
                true => settings
                    .with("cluster-port", &port.to_string())
                    .with("cluster-allow-replica-migration", "no"),
                false => settings
                    .with("etcd", &etcd.endpoint)
                    .with("etcd-prefix", &prefix)
                    .with("group", &format!("g{}", index / 2)),
            })?;
            match (contender.is_peer, servers.first()) {
                (true, None) => {
                    server.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).map(|()| bus = port)?
                }
                (true, Some(first)) => server.call(&[
                    "CLUSTER",
                    "MEET",
                    "127.0.0.1",
                    &first.target.address.port().to_string(),
                    &bus.to_string(),
                ])?,
                (false, _) => server.await_info("group_primary_up", 1)?,
            }
            servers.push(server);
            if index % 2 == 1 {
                servers
                    .iter()
                    .try_for_each(|server| await_until("the cluster to form", || is_up(server, index + 1)))?;
                let id: String = servers[index - 1].call(&["CLUSTER", "MYID"])?;
                contender
                    .is_peer
                    .then(|| servers[index].call::<()>(&["CLUSTER", "REPLICATE", &id]))
                    .transpose()?;
            }
        }
        let Ok([first, its_replica, second, other_replica]) = <[Server; 4]>::try_from(servers) else {
            unreachable!("it has started four")
        };
        first.await_replicas(1)?;
        load::fill(&first.target, 0..keys, VALUE_SIZE)?;
        let staying_slot = first.call(&["CLUSTER", "KEYSLOT", STAYING_KEY])?;
        Ok(Cluster { primaries: [first, second], _replicas: [its_replica, other_replica], staying_slot })
    }

    fn owns(&self, primary: usize) -> Result<bool> {
        Ok(redis::cmd("EXISTS").arg(MOVING_KEY).exec(&mut self.primaries[primary].connect()?).is_ok())
    }

    /// Until the keys have gone from the source, and both logs are at rest.
    fn await_calm(&self, source: usize) -> Result<()> {
        let source = &self.primaries[source];
        await_until("the source to clear its keys", || {
            Ok(source.call::<usize>(&["DBSIZE"])? < 1000
                && source.info()?.get::<usize>("cluster_hidden_keys").unwrap_or(0) == 0)
        })?;
        sleep(Duration::from_millis(1200));
        self.primaries.iter().try_for_each(|primary| primary.await_info("aof_rewrite_in_progress", 0))
    }

    /// To the other primary. Gives the time until that serves them.
    fn move_slots(&self, source: usize) -> Result<Duration> {
        let id: String = self.primaries[1 - source].call(&["CLUSTER", "MYID"])?;
        let (below, above, began) =
            ((self.staying_slot - 1).to_string(), (self.staying_slot + 1).to_string(), Instant::now());
        self.primaries[source].call::<()>(&[
            "CLUSTER",
            "MIGRATESLOTS",
            "SLOTSRANGE",
            "0",
            &below,
            &above,
            "16383",
            "NODE",
            &id,
        ])?;
        await_until("the move to end", || self.owns(1 - source))?;
        Ok(began.elapsed())
    }

    /// Writes every millisecond, at whichever primary takes it. Gives the longest that one took, redirections included.
    fn probe(&self, mut primary: usize, is_over: &AtomicBool) -> Result<Duration> {
        let (mut connections, mut longest) =
            ([self.primaries[0].connect()?, self.primaries[1].connect()?], Duration::ZERO);
        while !is_over.load(SeqCst) {
            let began = Instant::now();
            while let Err(error) = redis::cmd("INCR").arg(MOVING_KEY).exec(&mut connections[primary]) {
                ensure!(error.code() == Some("MOVED"), "a write has failed: {error}");
                primary = 1 - primary;
            }
            longest = longest.max(began.elapsed());
            sleep(Duration::from_millis(1));
        }
        Ok(longest)
    }

    /// It runs for stretches of that length, until it is over.
    fn steady_p99(&self, length: Duration, is_over: &AtomicBool) -> Result<f64> {
        let run = || {
            Load::random(Workload::new(Mode::Set, 10, 1), 1).run_at(
                &self.primaries[0].target,
                STEADY_RATE,
                length,
            )
        };
        let mut outcome = run()?;
        while !is_over.load(SeqCst) {
            outcome.latencies.add(run()?.latencies)?;
        }
        Ok(outcome.millis_at(99.0))
    }
}

impl Suite for Options {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        let etcd = Etcd::start(&self.etcd)?;
        let clusters = contenders
            .iter()
            .map(|contender| Cluster::start(contender, &etcd, setup.keys))
            .collect::<Result<Vec<_>>>()?;
        for (column, cluster) in setup.turns("moves", &clusters) {
            cluster.await_calm(1)?;
            let (before, is_over) =
                (cluster.steady_p99(setup.length() * 2, &AtomicBool::new(true))?, AtomicBool::new(false));
            let (time, pause, during) = thread::scope(|scope| {
                let probe = scope.spawn(|| cluster.probe(0, &is_over));
                let steady = scope.spawn(|| cluster.steady_p99(setup.length() / 4, &is_over));
                let time = cluster.move_slots(0);
                sleep(Duration::from_millis(50));
                is_over.store(true, SeqCst);
                anyhow::Ok((
                    time?,
                    probe.join().expect("it does not panic")?,
                    steady.join().expect("it does not panic")?,
                ))
            })?;
            report.add(TIME, "under load", column, time.as_secs_f64());
            report.add(PAUSE, "under load", column, pause.as_secs_f64() * 1e3);
            report.add(P99_GROWTH, "under load", column, during / before);
            cluster.await_calm(0)?;
            report.add(TIME, "idle", column, cluster.move_slots(1)?.as_secs_f64());
            cluster.await_calm(1)?;
        }
        Ok(())
    }
}
