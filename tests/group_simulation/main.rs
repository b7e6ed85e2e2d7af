//! Groups under a seeded schedule of faults. The members are the real state machines. Their shards, disks, network
//! and etcd are models, which keeps a seed to milliseconds.
//!
//! `SIM_SEEDS` says how many to run, `SIM_FIRST` where to start, and `SIM_SEED` runs one and tells its story.

mod checker;
mod disk;
mod etcd;
mod faults;
mod log;
mod network;
mod planted;
mod process;
mod scenario;
mod schedules;
mod shards;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use checker::{Broken, Report};
use planted::Planted;
use scenario::Kind;
use schedules::Schedule;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

fn seeds(usual: u64) -> Range<u64> {
    let first = setting("SIM_SEED").or(setting("SIM_FIRST")).unwrap_or(0);
    first..first + setting("SIM_SEED").map_or(setting("SIM_SEEDS").unwrap_or(usual), |_| 1)
}

/// Requires that every seed passes, and that between them they have reached each of these.
fn run_all(kind_of: fn(u64) -> Kind, usual: u64, events: &[&str]) {
    let (mut tally, mut failures) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds(usual) {
        let Report { reached, violation } = scenario::run(kind_of(seed), seed, None);
        failures.extend(
            violation.map(|violation| format!("SIM_SEED={seed} ({:?}): {violation:?}", kind_of(seed))),
        );
        reached.into_iter().for_each(|(event, times)| *tally.entry(event).or_default() += times);
    }
    println!("{:?}: {tally:?}", seeds(usual));
    assert!(
        failures.is_empty(),
        "{} seeds fail:\n{}",
        failures.len(),
        failures[..failures.len().min(30)].join("\n")
    );
    let missed: Vec<_> = events.iter().filter(|event| !tally.contains_key(*event)).collect();
    assert!(missed.is_empty() || seeds(usual).count() < usual as usize, "never reached: {missed:?}");
}

#[test]
fn the_primary_is_linearizable_and_the_group_recovers_once_faults_end() {
    let kind_of = |seed| Kind::STORMS[seed as usize % Kind::STORMS.len()];
    run_all(
        kind_of,
        420,
        &[
            "failover",
            "planned switch",
            "fetch before leading",
            "full sync",
            "unconfirmed writes discarded",
            "every copy lost",
            "read refused for want of a lease",
            "primary alone",
            "voter dropped",
            "need changed",
            "member added",
            "member forgotten",
            "member moved",
            "swap without an answer",
            "swap that came late",
            "etcd restored",
            "etcd wiped",
            "expired key read",
        ],
    );
}

#[test]
fn writes_are_back_in_time_after_the_loss_of_the_primary() {
    run_all(|_| Kind::PrimaryLost, 100, &["failover"]);
}

#[test]
fn a_group_that_is_only_troubled_keeps_its_primary() {
    run_all(|_| Kind::Troubled, 100, &["voter dropped", "etcd wiped"]);
}

#[test]
fn nothing_is_lost_in_the_schedules_that_are_aimed_at_a_rule() {
    run_all(|seed| Kind::Aimed(Schedule::ALL[seed as usize % Schedule::ALL.len()]), 90, &["failover"]);
}

#[test]
fn a_seed_repeats_exactly() {
    let [first, second] = [(); 2].map(|()| scenario::run(Kind::Crashes, 7, None).reached);
    assert_eq!(first, second);
}

#[test]
fn each_rule_has_a_planted_fault_that_is_found() {
    use Broken::*;
    use Planted::*;
    let (aimed, loss, mut missed) = (Kind::Aimed, &[Lost, Stale][..], Vec::new());
    for (fault, kind, expected) in [
        (CountNonVoters, aimed(Schedule::NonVoterIsAhead), loss),
        (AcknowledgeAfterSeal, aimed(Schedule::OldWritesComeLate), loss),
        (AnswerWithoutLease, Kind::Partitions, &[Stale]),
        (SealDuringLease, Kind::Partitions, &[Stale]),
        (DriftBeyondMargin, Kind::Partitions, &[Stale]),
        (SkipFetch, Kind::Crashes, loss),
        (BearEpochEarly, aimed(Schedule::NewEpochIsHalfFollowed), loss),
        (PublishUnreplicated, aimed(Schedule::NewEpochIsNotFollowed), loss),
        (DropVoterAtOnce, aimed(Schedule::LaggingVoterIsLeft), loss),
        (LeadOneEpochTwice, aimed(Schedule::PrimaryLosesItsTail), loss),
        (ConfirmUnlogged, aimed(Schedule::OnlyThePrimaryIsAWitness), loss),
        (HideAmnesia, Kind::Disks, loss),
        (KeepIdentityWhenWiped, Kind::Disks, loss),
        (SwapWithoutComparing, Kind::Degrading, loss),
        (TrustRewrittenRecord, Kind::Degrading, loss),
        (StoreNoRecord, Kind::EtcdLoss, loss),
        (ActBeforeStored, aimed(Schedule::VoterHasNotStoredTheChange), loss),
        (IgnorePrimaryTime, Kind::Partitions, &[Resurrected]),
        (HeartbeatUnanswered, Kind::PrimaryLost, &[Late]),
        (SuspectAlone, Kind::Troubled, &[NeedlessFailover]),
    ] {
        let finds = |&seed: &u64| {
            let violation = scenario::run(kind, seed, Some(fault)).violation;
            violation.is_some_and(|violation| expected.contains(&violation.broken))
        };
        let found = seeds(2000).find(finds);
        println!("{fault:?}: seed {found:?}");
        missed.extend(found.is_none().then_some(fault));
    }
    assert_eq!(missed, []);
}

#[test]
fn a_takeover_outlives_a_power_loss_of_the_member_that_it_fetches_from() {
    let Report { reached, violation } = scenario::run(Kind::EtcdLoss, 26801, None);
    assert!(violation.is_none(), "{violation:?}");
    assert!(reached["fetch before leading"] >= 2, "the seed no longer plays that out");
}
