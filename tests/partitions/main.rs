//! Groups of real servers under partitions, freezes and kills, with a check of what their clients were told.
//!
//! Redis with Sentinel is the baseline. docs/testing.md lists the variables that make a run longer.

#[allow(dead_code, unused_imports)]
#[path = "../server/support/mod.rs"]
mod support;

mod clients;
mod cluster;
mod fault;
mod history;
mod network;
mod report;
mod round;
mod run;

use cluster::Product;
use fault::Fault;
use network::Way;
use round::Round;
use run::{chosen_way, run};

#[test]
fn a_group_keeps_its_promises_in_every_fault() {
    run(Product::Quorate, chosen_way(), Fault::ALL.len(), Round::keeps_the_promises);
}

#[test]
fn a_group_keeps_its_promises_behind_proxies() {
    run(Product::Quorate, Way::Proxies, Fault::ALL.len(), Round::keeps_the_promises);
}

/// What a longer run loses in the other faults is only reported.
#[test]
fn redis_with_sentinel_is_seen_to_lose_confirmed_writes() {
    run(Product::Redis, chosen_way(), 1, |round| {
        round.fault != Fault::CutOffWithAReplica || !round.findings.lost.is_empty()
    });
}
