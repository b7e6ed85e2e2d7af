//! One fault under load, from a calm cluster back to a calm one.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::cluster::{Cluster, Setup};
use crate::history::{Findings, Outcome, Write, check};
use crate::network::Party::{Sentinels, Server};
use crate::support::poll;
use crate::workload::Workload;

/// What happens to the primary. The heir is the replica that Sentinel prefers, and the sibling the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Killed,
    Frozen,
    CutOff,
    CutOffButForSibling,
    CutOffFromSentinels,
    RestartedEmpty,
    /// From its files: before, during or after Sentinel's decision.
    Restarted,
    /// Nothing but `SENTINEL FAILOVER`.
    Healthy,
    /// On a busy machine, Sentinel took it for down before the planned fault.
    Slow,
    /// The sibling is cut off with it, which no guarantee covers.
    CutOffWithSibling,
}

/// What has happened to the heir just before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lag {
    StalledLink,
    CutFromPrimary,
    Frozen,
    None,
}

pub type Plan = (Fault, Lag);

/// Every pair that the guarantee covers, so that any eight in a row have each fault and each lag.
pub fn covered_plans() -> impl Iterator<Item = Plan> {
    use Fault::*;
    let faults = [
        Killed,
        Frozen,
        CutOff,
        CutOffButForSibling,
        CutOffFromSentinels,
        RestartedEmpty,
        Restarted,
        Healthy,
    ];
    let lags = [Lag::StalledLink, Lag::CutFromPrimary, Lag::Frozen, Lag::None];
    (0..).map(move |n| (faults[n % faults.len()], lags[(n + n / faults.len()) % lags.len()]))
}

#[derive(Debug)]
pub struct Round {
    pub plan: Plan,
    pub has_failed_over: bool,
    /// Whether the new primary was seen to lack a confirmed write just before the fault.
    pub was_behind: bool,
    pub confirmed: usize,
    pub findings: Findings,
}

impl Round {
    pub fn keeps_the_guarantees(&self) -> bool {
        let Findings { lost, dropped, torn, after_a_gap, strays } = &self.findings;
        let keeps_plain_replies = match self.plan {
            (Fault::Healthy | Fault::CutOffFromSentinels, lag) => lag != Lag::CutFromPrimary,
            (Fault::Restarted, _) => !self.has_failed_over,
            _ => false,
        };
        [lost, torn, after_a_gap].iter().all(|writes| writes.is_empty())
            && strays.is_empty()
            && (dropped.is_empty() || !keeps_plain_replies)
    }
}

pub struct Trial {
    setup: Setup,
    cluster: Cluster,
    /// The writes of earlier rounds that survived them.
    kept: Vec<Write>,
}

impl Trial {
    pub fn start(setup: Setup) -> Trial {
        Trial { setup, cluster: Cluster::start(setup), kept: Vec::new() }
    }

    pub fn run(&mut self, (fault, lag): Plan, rng: &mut Rng) -> Round {
        let primary = self.cluster.settle();
        let heir = (primary + rng.usize(1..3)) % 3;
        self.cluster.prefer(heir);
        let epoch = self.cluster.epoch();
        let workload = Workload::start(&self.cluster, self.setup.sends_wait, rng);
        workload.await_more_confirmed(10);

        match lag {
            Lag::StalledLink => self.cluster.network.stall_one_link(Server(primary), Server(heir)),
            Lag::CutFromPrimary => self.cluster.network.cut(&[Server(primary)], &[Server(heir)]),
            Lag::Frozen => self.cluster.servers[heir].process.pause(),
            Lag::None => {}
        }
        workload.await_more_confirmed(rng.usize(10..25));
        if lag == Lag::Frozen {
            self.cluster.servers[heir].process.resume();
        }
        let (confirmed_early, heir_had) =
            (workload.confirmed(), poll(|| self.cluster.contents(heir).ok_or("it is loading")));

        let fault = if self.cluster.epoch() > epoch { Fault::Slow } else { fault };
        self.strike(fault, primary, heir, epoch, rng);
        // Both sides of a partition go on for a while.
        sleep(Duration::from_millis(rng.u64(..500)));
        self.cluster.network.heal(rng.bool());
        match fault {
            Fault::Killed => self.cluster.servers[primary].start_again(),
            Fault::Frozen => self.cluster.servers[primary].process.resume(),
            _ => {}
        }
        let successor = self.cluster.settle();
        workload.await_more_confirmed(10);

        let writes = workload.finish();
        let confirmed = writes.iter().filter(|write| write.outcome == Outcome::Confirmed).count();
        self.kept.extend(writes);
        let contents = self.cluster.common_contents();
        let (mut findings, midway) = (check(&self.kept, &contents), check(&self.kept, &heir_had));
        findings.torn.extend(midway.torn);
        findings.after_a_gap.extend(midway.after_a_gap);
        self.kept.retain(|write| write.parts_in(&contents) == write.parts);
        let was_behind =
            successor == heir && confirmed_early.iter().any(|write| write.parts_in(&heir_had) == 0);
        Round {
            plan: (fault, lag),
            has_failed_over: self.cluster.epoch() > epoch,
            was_behind,
            confirmed,
            findings,
        }
    }

    /// Returns once the failover that the fault calls for has been decided.
    fn strike(&mut self, fault: Fault, primary: usize, heir: usize, epoch: u64, rng: &mut Rng) {
        let Cluster { servers, sentinels, network } = &mut self.cluster;
        let server = &mut servers[primary];
        let [primary, heir, sibling] = [primary, heir, 3 - primary - heir].map(Server);
        match fault {
            Fault::Killed => server.kill(),
            Fault::Frozen => server.process.pause(),
            Fault::CutOff => network.cut(&[primary], &[heir, sibling, Sentinels]),
            Fault::CutOffButForSibling => network.cut(&[primary], &[heir, Sentinels]),
            Fault::CutOffFromSentinels => network.cut(&[primary], &[Sentinels]),
            Fault::CutOffWithSibling => network.cut(&[primary, sibling], &[heir, Sentinels]),
            Fault::Slow => {}
            Fault::Healthy => sentinels[rng.usize(..3)].fail_over(),
            Fault::RestartedEmpty => {
                server.kill_and_erase_data();
                server.start_again();
                // Redis goes on as the primary.
                if self.setup.is_redis {
                    return;
                }
            }
            Fault::Restarted => {
                server.kill();
                sleep(Duration::from_millis(rng.u64(..4000)));
                return server.start_again();
            }
        }
        self.cluster.await_failover(epoch);
    }
}
