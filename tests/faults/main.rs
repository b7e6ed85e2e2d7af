//! Failovers of real servers under real Sentinels, with a check of what the clients were told.
//!
//! `FAULT_ROUNDS` makes the run longer, `FAULT_CLUSTERS` says how many clusters share it, and `FAULT_SEED`
//! picks another. A seed fixes the faults and the pauses, but not how the processes interleave.

#[allow(dead_code, unused_imports)]
#[path = "../server/support/mod.rs"]
mod support;

mod cluster;
mod history;
mod network;
mod round;
mod workload;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;

use cluster::Setup;
use fastrand::Rng;
use round::{Fault, Lag, Round, Trial, covered_plans};

const WAIT: Setup = Setup { title: "Quorate, WAIT 1", is_redis: false, settings: "", sends_wait: true };
const SYNC: Setup = Setup {
    title: "Quorate, sync-replicas 1",
    is_redis: false,
    settings: "sync-replicas 1",
    sends_wait: false,
};
const REDIS: Setup = Setup {
    title: "Redis 8.8, WAIT 1",
    is_redis: true,
    settings: "repl-diskless-sync-delay 0",
    sends_wait: true,
};

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// Goes through the plans from `first` on, and prints a table of what came of them.
fn run(setup: Setup, first: usize, default_rounds: usize, judge: impl Fn(&Round) -> bool + Sync) {
    let (seed, count) = (setting("FAULT_SEED", 0), setting("FAULT_ROUNDS", default_rounds));
    let plans = Mutex::new(covered_plans().enumerate().skip(first + seed).take(count));
    let next_plan = || plans.lock().unwrap().next();
    let run_cluster = || {
        let (mut trial, mut rounds) = (Trial::start(setup), Vec::new());
        while let Some((number, plan)) = next_plan() {
            println!("{}: round {number} is {plan:?}", setup.title);
            let round = trial.run(plan, &mut Rng::with_seed(((seed as u64) << 32) + number as u64));
            assert!(judge(&round), "round {number} of seed {seed}: {round:?}");
            rounds.push(round);
        }
        rounds
    };
    let rounds: Vec<_> = thread::scope(|scope| {
        let clusters = 0..setting("FAULT_CLUSTERS", 2).min(count);
        let clusters: Vec<_> = clusters.map(|_| scope.spawn(run_cluster)).collect();
        clusters.into_iter().flat_map(|cluster| cluster.join().expect("a cluster has failed")).collect()
    });
    println!("\n{}, seed {seed}\n{}", setup.title, table(&rounds));
}

fn table(rounds: &[Round]) -> String {
    type Column = (&'static str, fn(&Round) -> usize);
    const COLUMNS: [Column; 8] = [
        ("rounds", |_| 1),
        ("failovers", |round| round.has_failed_over.into()),
        ("to a replica that was behind", |round| round.was_behind.into()),
        ("writes confirmed", |round| round.confirmed),
        ("lost", |round| round.findings.lost.len()),
        ("rounds with a loss", |round| (!round.findings.lost.is_empty()).into()),
        ("torn", |round| round.findings.torn.len()),
        ("unconfirmed and dropped", |round| round.findings.dropped.len()),
    ];
    let row = |fault: Option<Fault>| {
        let rounds = || rounds.iter().filter(|round| fault.is_none_or(|fault| round.plan.0 == fault));
        let sums = COLUMNS.map(|(_, count)| rounds().map(count).sum::<usize>().to_string());
        format!("| {} | {} |\n", fault.map_or("all".into(), |fault| format!("{fault:?}")), sums.join(" | "))
    };
    let faults: BTreeSet<_> = rounds.iter().map(|round| round.plan.0).collect();
    let rows: String = faults.into_iter().map(Some).chain([None]).map(row).collect();
    format!("| fault | {} |\n{rows}", COLUMNS.map(|(name, _)| name).join(" | "))
}

#[test]
fn failovers_keep_what_wait_confirmed() {
    run(WAIT, 4, 4, Round::keeps_the_guarantees);
}

#[test]
fn failovers_keep_what_sync_replicas_confirmed() {
    run(SYNC, 0, 4, Round::keeps_the_guarantees);
}

/// Its losses are only reported. Its failovers must still end, with equal copies.
#[test]
fn failovers_of_redis_are_measured_alike() {
    run(REDIS, 0, 1, |_| true);
}

#[test]
fn without_catch_up_the_harness_finds_a_loss() {
    let mut trial = Trial::start(Setup { settings: "catch-up-timeout 0", ..WAIT });
    let round = trial.run((Fault::Killed, Lag::CutFromPrimary), &mut Rng::with_seed(0));
    assert!(
        round.was_behind && !round.findings.lost.is_empty() && !round.keeps_the_guarantees(),
        "{round:?}"
    );
}

#[test]
fn a_primary_that_keeps_a_replica_to_itself_loses_writes_unless_both_must_confirm() {
    for (settings, loses) in [("sync-replicas 1", true), ("sync-replicas 2", false)] {
        let mut trial = Trial::start(Setup { settings, ..SYNC });
        let round = trial.run((Fault::CutOffWithSibling, Lag::None), &mut Rng::with_seed(0));
        assert_eq!(!round.findings.lost.is_empty(), loses, "{round:?}");
        assert!(round.findings.torn.is_empty(), "{round:?}");
    }
}
