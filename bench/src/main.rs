//! Measures Quorate beside Redis and Valkey. The servers take turns within each round, so that a noisy
//! machine disturbs all of them alike. `docs/performance.md` has the method and the figures.

mod flamegraph;
mod load;
mod progress;
mod remote;
mod report;
mod servers;
mod setup;
mod suites;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::report::Report;
use self::servers::Contender;
use self::setup::Setup;
use self::suites::{
    churn, commands, deployed, group, growth, log, memory, memtier, moves, queues, replicated, restart,
    scripts, shards, sizes, snapshot, standard, stock, waiters,
};

#[derive(Parser)]
#[command(about)]
struct Options {
    #[command(subcommand)]
    job: Job,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Subcommand)]
enum Job {
    /// Throughput and latency of a primary with one replica.
    Replicated(replicated::Options),
    /// The same through memtier_benchmark.
    Memtier(memtier::Options),
    /// Three servers with logs: Quorate's confirmed writes against the peers' unconfirmed ones.
    Deployed(deployed::Options),
    /// One server with its log under memtier_benchmark's own options.
    Stock,
    /// The CPU time of single commands and scripts.
    Commands(commands::Options),
    /// Scripts that compute, on one shard and on two.
    Scripts,
    /// BullMQ and Sidekiq with a replica: Quorate confirms their writes, and the peers do not.
    Queues(queues::Options),
    /// Bytes per key in a snapshot and in a full sync.
    Sizes,
    /// A group of three against a plain primary with two replicas.
    Group(group::Options),
    /// Moving the keys between two shards of a cluster, against Valkey.
    Moves(moves::Options),
    /// One server under redis-benchmark's default tests and a small EVALSHA.
    Standard(standard::Options),
    /// Bytes per key beyond the key and the value.
    Memory,
    /// The peak memory of a full cache whose values grow in size, and what stays after FLUSHALL.
    Churn,
    /// Pauses and CPU time while the data grows tenfold.
    Growth,
    /// What a WAIT costs as the number of waiters grows.
    Waiters(waiters::Options),
    /// CPU time and messages as the number of shards grows.
    Shards(shards::Options),
    /// Peak memory and the worst stall during BGSAVE under overwrites.
    Snapshot,
    /// Pipelined SET and WAITAOF with the log on.
    Log(log::Options),
    /// The time to come back from kill -9 with the log on.
    Restart,
    /// A flamegraph of Quorate under one workload, through perf.
    Flamegraph(flamegraph::Options),
    /// Only the load generator, against a server that is already running. It overwrites key:0000000 and up.
    Load(remote::Options),
}

fn main() -> Result<()> {
    let Options { job, setup } = Options::parse();
    progress::catch_interrupts()?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let in_memory = || setup.contenders(&[1, 2], &[]);
    let logging = || setup.contenders(&[1, 2], &[("appendonly", "yes")]);
    let cpus = std::thread::available_parallelism()?.get();
    let by_default = || setup.contenders(&[cpus], &[("appendonly", "yes")]);
    match job {
        Job::Replicated(options) => compare("replicated", &setup, in_memory()?, options),
        Job::Memtier(options) => compare("memtier", &setup, in_memory()?, options),
        Job::Deployed(options) => compare("deployed", &setup, by_default()?, options),
        Job::Stock => compare("stock", &setup, by_default()?, stock::Stock),
        Job::Commands(options) => compare("commands", &setup, setup.contenders(&[1], &[])?, options),
        Job::Scripts => compare("scripts", &setup, in_memory()?, scripts::Scripts),
        Job::Queues(options) => compare("queues", &setup, by_default()?, options),
        Job::Sizes => compare("sizes", &setup, in_memory()?, sizes::Sizes),
        Job::Group(options) => compare("group", &setup, options.contenders(&setup)?, options),
        Job::Moves(options) => compare("moves", &setup, moves::Options::contenders(&setup, cpus)?, options),
        Job::Standard(options) => compare("standard", &setup, in_memory()?, options),
        Job::Memory => compare("memory", &setup, in_memory()?, memory::Memory),
        Job::Churn => compare("churn", &setup, setup.contenders(&[1, 2, 4, 8], &[])?, churn::Churn),
        Job::Growth => compare("growth", &setup, in_memory()?, growth::Growth),
        Job::Waiters(options) => compare("waiters", &setup, in_memory()?, options),
        Job::Shards(options) => compare("shards", &setup, setup.contenders(&[1, 2, 4, 8, 16], &[])?, options),
        Job::Snapshot => compare("snapshot", &setup, in_memory()?, snapshot::Snapshot),
        Job::Log(options) => compare("log", &setup, logging()?, options),
        Job::Restart => compare("restart", &setup, logging()?, restart::Restart),
        Job::Flamegraph(options) => options.run(&setup),
        Job::Load(options) => options.run(&setup),
    }
}

/// What was measured before a failure is still written.
fn compare(name: &str, setup: &Setup, contenders: Vec<Contender>, suite: impl suites::Suite) -> Result<()> {
    setup.make_out_dir()?;
    let mut report = Report::new(&contenders)?;
    let outcome = suite.run(setup, &contenders, &mut report);
    if !report.is_empty() {
        print!("{report}");
        report.write(&setup.out, name).context("cannot write the results")?;
        progress::say(format_args!("wrote {name}.md and {name}.json in {}", setup.out.display()));
    }
    outcome
}
