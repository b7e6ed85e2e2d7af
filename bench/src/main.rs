//! Measures Quorate beside Redis and Valkey on loopback. The servers take turns within each round, so
//! that a noisy machine disturbs all of them alike. `docs/performance.md` has the method and the figures.

mod load;
mod servers;
mod standard;
mod table;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::servers::{Contender, Server};
use self::table::Table;
use self::workload::Workload;

#[derive(Parser)]
#[command(about)]
struct Options {
    #[command(subcommand)]
    suite: Suite,
    /// The Quorate program to measure.
    #[arg(long, global = true, default_value = "target/release/quorate")]
    quorate: PathBuf,
    /// The shard counts to run it with.
    #[arg(long, global = true, value_delimiter = ',', default_value = "1,2")]
    shards: Vec<usize>,
    /// A redis-server or valkey-server to compare with. May be repeated.
    #[arg(long, global = true)]
    peer: Vec<PathBuf>,
    /// The table shows the median of this many.
    #[arg(long, global = true, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Subcommand)]
enum Suite {
    /// A primary with one replica and a million keys, under closed-loop load that checks every reply.
    Replicated {
        /// Each is MODE:CONNECTIONSxDEPTH, where MODE is set, get, mset, wait, batch or pairs.
        #[arg(default_values = ["wait:1x1", "wait:50x1", "batch:50x16", "pairs:50x16"])]
        workloads: Vec<Workload>,
        /// The length of one run.
        #[arg(long, default_value_t = 2)]
        seconds: u64,
    },
    /// One server under redis-benchmark's default tests and a small EVALSHA.
    Standard {
        #[arg(long, default_value = "redis-benchmark")]
        redis_benchmark: PathBuf,
        /// Requests per test.
        #[arg(long, default_value_t = 100_000)]
        requests: usize,
        /// Requests in flight on each connection.
        #[arg(long, default_value_t = 1)]
        depth: usize,
    },
}

fn main() -> Result<()> {
    let options = Options::parse();
    let peers = options.peer.iter().map(|program| Contender::peer(program));
    let ours = options.shards.iter().map(|&shards| Ok(Contender::quorate(&options.quorate, shards)));
    let contenders = peers.chain(ours).collect::<Result<Vec<_>>>()?;
    let mut table = Table::new(&contenders);
    match options.suite {
        Suite::Replicated { workloads, seconds } => {
            let pairs = contenders.iter().map(start_replicated).collect::<Result<Vec<_>>>()?;
            for workload in &workloads {
                for round in 1..=options.rounds {
                    eprintln!("{workload}, round {round} of {}", options.rounds);
                    for (column, (primary, _)) in pairs.iter().enumerate() {
                        let sample = load::run(primary.address, workload, Duration::from_secs(seconds))?;
                        table.add(&workload.to_string(), column, sample);
                        primary.await_replica()?;
                    }
                }
            }
        }
        Suite::Standard { redis_benchmark, requests, depth } => {
            let servers =
                contenders.iter().map(|contender| contender.start(None)).collect::<Result<Vec<_>>>()?;
            for round in 1..=options.rounds {
                for test in standard::TESTS {
                    eprintln!("{test}, round {round} of {}", options.rounds);
                    for (column, server) in servers.iter().enumerate() {
                        table.add(
                            test,
                            column,
                            standard::run(&redis_benchmark, server, test, requests, depth)?,
                        );
                    }
                }
            }
        }
    }
    print!("{table}");
    Ok(())
}

fn start_replicated(contender: &Contender) -> Result<(Server, Server)> {
    eprintln!("Starting {}", contender.name);
    let primary = contender.start(None)?;
    let replica = contender.start(Some(&primary))?;
    primary.await_replica()?;
    load::fill(primary.address)?;
    primary.await_replica()?;
    Ok((primary, replica))
}
