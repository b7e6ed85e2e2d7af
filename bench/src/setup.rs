//! The options that all suites share: which servers, for how long, and where the results go.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};

use crate::load::MAX_KEYS;
use crate::progress::say;
use crate::servers::Contender;

#[derive(Args)]
#[command(next_help_heading = "Options of every suite")]
pub struct Setup {
    /// The Quorate program to measure. Repeat it to compare builds.
    #[arg(long, global = true, value_name = "PROGRAM", default_value = "target/release/quorate")]
    quorate: Vec<PathBuf>,
    /// The shard counts to run it with. [default: 1,2; in deployed, stock and queues one for each CPU; in commands 1; in churn 1,2,4,8; in shards 1,2,4,8,16]
    #[arg(long, global = true, value_name = "N,…", value_delimiter = ',')]
    shards: Vec<usize>,
    /// A server to compare with. May be repeated.
    #[arg(long, global = true, value_name = "PROGRAM", default_values = ["redis-server", "valkey-server"])]
    peer: Vec<PathBuf>,
    /// Leave out the other side.
    #[arg(long, global = true)]
    only: Option<Side>,
    /// A setting for every server that is started. May be repeated.
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = parse_setting)]
    setting: Vec<(String, String)>,
    /// How often each figure is measured. [default: 3; for memory, churn, growth and restart 1]
    #[arg(long, global = true, value_parser = count_in(1, 1000))]
    rounds: Option<usize>,
    /// The length of one run. [default: 1; for flamegraph and load 5]
    #[arg(long, global = true, value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// The size of the data set. The memory suite goes on to twice this, growth and restart to ten times.
    #[arg(long, global = true, default_value_t = 1_000_000, value_parser = count_in(100, MAX_KEYS as u64))]
    pub keys: usize,
    /// Where the results go.
    #[arg(long, global = true, value_name = "DIR", default_value = "target/bench")]
    pub out: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    Quorate,
    Peers,
}

pub fn count_in(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.01 to 3600")
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it like appendonly=yes")?;
    let name = name.to_ascii_lowercase();
    if ["bind", "port", "dir", "replicaof", "slaveof"].contains(&name.as_str()) {
        return Err("the benchmark chooses each server's address, directory and primary");
    }
    Ok((name, value.into()))
}

impl Setup {
    /// The peers come first.
    pub fn contenders(&self, usual_shards: &[usize], settings: &[(&str, &str)]) -> Result<Vec<Contender>> {
        let mut contenders = self.builds(usual_shards);
        if self.only == Some(Side::Peers) {
            contenders.clear();
        }
        if self.only != Some(Side::Quorate) {
            let peers = self.peer.iter().map(|program| Contender::peer(program));
            contenders.splice(..0, peers.collect::<Result<Vec<_>>>()?);
        }
        Ok(contenders.into_iter().map(|contender| self.configure(contender, settings)).collect())
    }

    /// The one server of a profile, or of a comparison with itself.
    pub fn subject(&self) -> Result<Contender> {
        let builds = self.builds(&[1]);
        ensure!(
            builds.len() == 1 && self.only != Some(Side::Peers),
            "this takes one Quorate: name one program and one shard count"
        );
        Ok(self.configure(builds[0].clone(), &[]))
    }

    fn builds(&self, usual_shards: &[usize]) -> Vec<Contender> {
        let shard_counts = if self.shards.is_empty() { usual_shards } else { &self.shards };
        let builds = self.quorate.iter().flat_map(|program| {
            let build = if self.quorate.len() > 1 { program.display().to_string() } else { "Quorate".into() };
            shard_counts.iter().map(move |&shards| {
                let plural = if shards == 1 { "" } else { "s" };
                Contender::quorate(program, format!("{build}, {shards} shard{plural}"), shards)
            })
        });
        builds.collect()
    }

    fn configure(&self, contender: Contender, settings: &[(&str, &str)]) -> Contender {
        let given = self.setting.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        settings
            .iter()
            .copied()
            .chain(given)
            .fold(contender, |contender, (name, value)| contender.with(name, value))
    }

    pub fn make_out_dir(&self) -> Result<()> {
        std::fs::create_dir_all(&self.out).with_context(|| format!("cannot create {}", self.out.display()))
    }

    pub fn rounds_or(&self, usual: usize) -> usize {
        self.rounds.unwrap_or(usual)
    }

    pub fn length(&self) -> Duration {
        self.length_or(Duration::from_secs(1))
    }

    pub fn length_or(&self, usual: Duration) -> Duration {
        self.seconds.unwrap_or(usual)
    }

    pub fn keys_times(&self, factor: usize) -> Result<usize> {
        ensure!(self.keys * factor <= MAX_KEYS, "this suite takes --keys up to {}", MAX_KEYS / factor);
        Ok(self.keys * factor)
    }

    /// Each server with its column, once in every round.
    pub fn turns<'a, T>(&self, what: impl Display, servers: &'a [T]) -> impl Iterator<Item = (usize, &'a T)> {
        turns(what, self.rounds_or(3), servers)
    }
}

/// Each round begins with another server, so that none always runs in the wake of the same job.
pub fn turns<T>(what: impl Display, rounds: usize, servers: &[T]) -> impl Iterator<Item = (usize, &T)> {
    (0..rounds).flat_map(move |round| {
        say(format_args!("{what}, round {} of {rounds}", round + 1));
        servers.iter().enumerate().cycle().skip(round).take(servers.len())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_server_has_one_turn_in_each_round() {
        let order: String = super::turns("test", 4, &['a', 'b', 'c']).map(|(_, name)| name).collect();
        assert_eq!(order, "abcbcacababc");
    }
}
