//! Real shards on one thread, in simulated time, held against a serial model.
//!
//! A seed decides everything. `SIM_SEED=n` runs that seed alone, and `SIM_SEEDS=n` runs the first n.
//!
//! A new command needs a line in `workload` and an arm in `model`.

mod checks;
mod cluster;
mod disk;
mod failovers;
mod hindsight;
mod histories;
mod host;
mod long_scripts;
mod model;
mod network;
mod outages;
mod planted;
mod promises;
mod replaced_source;
mod report;
mod scenario;
mod scripts;
mod sessions;
mod subscribers;
mod twins;
mod waits;
mod workload;
mod world;

use std::ops::Range;

use planted::Planted;
use report::{Broken, Tally};
use scenario::{Weather, simulate};

/// What the seeds of each weather must reach between them, or they show less than they seem to.
const CALM_EVENTS: &[&str] = &[
    "connection moved",
    "batch borrowed",
    "batch divided",
    "batch lent",
    "read on a replica",
    "wait confirmed",
    "wait timed out",
    "transaction run",
    "transaction failed by a watch",
    "blocked pop served",
    "wait with no write",
    "wait after a write that changed nothing",
    "script",
    "script on a replica",
    "script undone",
    "run sent to another shard",
    "bytes during a script",
    "shard's message during a script",
    "acknowledgement during a script",
    "wait confirmed during a script",
    "wait timed out during a script",
    "busy script killed",
    "busy script that has written",
    "message heard",
    "message heard on a replica",
    "message published on a replica",
];
const STORMY_EVENTS: &[&str] = &[
    "connection moved",
    "batch borrowed",
    "batch divided",
    "batch lent",
    "batch ahead of its shard's clock",
    "turn during another shard's ticket",
    "read on a replica",
    "read down a chain",
    "read of an expired key",
    "full sync",
    "partial sync",
    "partial sync across a promotion",
    "promotion",
    "promotion of a replica that is behind",
    "batch while catching up",
    "stand-down",
    "role change during a full sync",
    "crash",
    "link cut",
    "link cut unnoticed",
    "link stalled",
    "shard stalled",
    "wait confirmed",
    "wait timed out",
    "wait for a discarded position",
    "wait ended by demotion",
    "script",
    "acknowledgement during a script",
    "wait timed out during a script",
    "message heard on a replica",
    "messages missed in a full sync",
];
const HEAVY_EVENTS: &[&str] =
    &["link paused for running ahead", "full sync", "partial sync", "run cut short"];
const CALM_DISK_EVENTS: &[&str] = &[
    "connection moved",
    "waitaof confirmed",
    "waitaof confirmed by a replica",
    "reply under always",
    "reply under sync-replicas",
    "read that must wait for its write",
    "new base",
    "message under sync-replicas",
    "log write during a script",
];
const OUTAGE_EVENTS: &[&str] = &[
    "kill",
    "power loss",
    "clean stop",
    "unsynced writes lost",
    "crash during a compaction",
    "crash before the first base",
    "crash right after a recovery",
    "crash while the log fails",
    "short write",
    "failed write",
    "failed sync",
    "failed compaction",
    "write refused for the disk",
    "write unconfirmed",
    "save with the log off",
    "reply under always",
    "waitaof confirmed",
    "waitaof confirmed by a replica",
];
const FAILOVER_EVENTS: &[&str] = &[
    "promotion by a person",
    "promotion by a Sentinel",
    "promotion after a kill",
    "promotion after a power loss",
    "promotion after all have lost power",
    "replicas killed with their primary",
    "batch while catching up",
    "FAILOVER",
    "crash during a FAILOVER",
    "crash after a FAILOVER",
    "crash during a compaction",
    "unsynced writes lost",
    "confirmation traced to a replica's log",
    "confirmed write outlived a fault",
    "write synced on a replica outlived a fault",
    "reply under sync-replicas",
    "message under sync-replicas",
    "write refused for too few replicas",
    "write of a client that has left given up",
];

fn number_in(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

fn holds(weather: Weather, usual_seeds: u64, events: &[&str]) {
    let seeds = match number_in("SIM_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_in("SIM_SEEDS").unwrap_or(usual_seeds),
    };
    let mut total = Tally::default();
    for seed in seeds.clone() {
        match simulate(seed, weather, None) {
            Ok(tally) => total.absorb(&tally),
            Err(violation) => panic!("SIM_SEED={seed} ({weather:?}): {violation}"),
        }
    }
    println!("{weather:?}, seeds {seeds:?}: {total:#?}");
    if seeds.count() as u64 >= usual_seeds {
        events.iter().for_each(|event| assert!(total.count(event) > 0, "no seed reached: {event}"));
    }
}

#[test]
fn without_faults_nothing_waits_for_a_tick() {
    holds(Weather::Calm, 150, CALM_EVENTS);
}

#[test]
fn invariants_hold_through_stalls_cuts_crashes_and_promotions() {
    holds(Weather::Stormy, 250, STORMY_EVENTS);
}

#[test]
fn large_values_fill_links_and_snapshots_without_deadlock() {
    holds(Weather::Heavy, 10, HEAVY_EVENTS);
}

#[test]
fn without_faults_no_held_reply_waits_for_a_tick() {
    holds(Weather::CalmDisks, 60, CALM_DISK_EVENTS);
}

#[test]
fn a_start_brings_back_all_that_was_promised() {
    holds(Weather::Outages, 150, OUTAGE_EVENTS);
}

#[test]
fn no_failover_loses_a_confirmed_write() {
    holds(Weather::Failovers, 100, FAILOVER_EVENTS);
}

#[test]
fn a_seed_always_plays_out_the_same() {
    for weather in [Weather::Calm, Weather::Stormy, Weather::Outages, Weather::Failovers] {
        let play = || simulate(1, weather, None).map_err(|violation| violation.to_string());
        assert_eq!(play(), play());
    }
}

/// Some seeds cannot show a fault, such as those whose primary has one shard.
fn is_caught(fault: Planted, weather: Weather, by: &[Broken]) {
    const SEEDS: Range<u64> = 0..20;
    let shows =
        |&seed: &u64| simulate(seed, weather, Some(fault)).is_err_and(|found| by.contains(&found.broken));
    let (caught, tried) = (SEEDS.filter(shows).count(), SEEDS.count());
    println!("{fault:?} is caught in {caught} of {tried} seeds");
    assert!(caught >= tried / 4, "{fault:?} is caught in only {caught} of {tried} seeds");
}

#[test]
fn catches_acknowledging_on_one_links_progress() {
    is_caught(Planted::AcknowledgeOneLink, Weather::Stormy, &[Broken::WaitCount]);
}

#[test]
fn catches_applying_half_of_a_batch() {
    is_caught(Planted::HalfBatch, Weather::Stormy, &[Broken::Reply]);
}

#[test]
fn catches_a_lost_wake_up() {
    is_caught(Planted::LoseWakeUps, Weather::Calm, &[Broken::Promptness]);
    is_caught(Planted::LoseWakeUps, Weather::CalmDisks, &[Broken::Promptness]);
}

#[test]
fn catches_a_sync_that_does_nothing() {
    is_caught(Planted::SyncNothing, Weather::Outages, &[Broken::Durability, Broken::Start]);
}

#[test]
fn catches_hiding_a_failed_sync() {
    is_caught(Planted::HideFailedSync, Weather::Outages, &[Broken::Durability, Broken::Start]);
}

#[test]
fn catches_a_shard_that_is_deaf_during_a_script() {
    is_caught(Planted::DeafDuringScripts, Weather::Calm, &[Broken::Promptness, Broken::Reply, Broken::Order]);
}

#[test]
fn catches_misdirected_messages() {
    is_caught(Planted::MisdirectMessages, Weather::Calm, &[Broken::Messages]);
}

#[test]
fn catches_a_replica_that_confirms_what_its_log_lacks() {
    is_caught(Planted::ConfirmUnwritten, Weather::Failovers, &[Broken::Durability]);
}

#[test]
fn catches_a_promotion_without_catch_up() {
    is_caught(Planted::SkipCatchUp, Weather::Failovers, &[Broken::Survival]);
}
