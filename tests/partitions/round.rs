//! One fault under load: strike, see what the clients get, repair, and check their history.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use crate::clients::{Clients, READERS_PATIENCE};
use crate::cluster::{Cluster, Product};
use crate::fault::{Fault, Response};
use crate::history::{Findings, Operation, check};
use crate::network::{Host, MEMBERS, both_ways, out_of, reversed};
use crate::support::PATIENCE;

#[derive(Debug)]
pub struct Round {
    pub fault: Fault,
    pub old_primary: Host,
    pub new_primary: Host,
    pub confirmed: usize,
    pub reads: usize,
    pub findings: Findings,
    /// Until a write was confirmed: from the fault, or from the thaw. `None` if that took the repair.
    pub outage: Option<Duration>,
    /// A write was confirmed while the only copies of earlier ones were out of reach.
    pub has_guessed: bool,
}

impl Round {
    pub fn has_failed_over(&self) -> bool {
        self.new_primary != self.old_primary
    }

    pub fn keeps_the_promises(&self) -> bool {
        self.findings.are_none() && self.reads > 0 && self.outage.is_some() && !self.has_guessed
    }
}

struct Scene<'a> {
    cluster: &'a mut Cluster,
    clients: Clients,
    rng: Rng,
    primary: Host,
    /// The replica that a fault singles out, and the other one.
    favourite: Host,
    other: Host,
}

pub fn play(cluster: &mut Cluster, fault: Fault, key: &str, mut rng: Rng) -> Round {
    let primary = cluster.await_whole();
    let mut replicas: Vec<_> = MEMBERS.into_iter().filter(|&member| member != primary).collect();
    rng.shuffle(&mut replicas);
    let clients = Clients::start(cluster, key, &mut rng);
    Scene { cluster, clients, rng, primary, favourite: replicas[0], other: replicas[1] }.play(fault, key)
}

impl Scene<'_> {
    fn play(mut self, fault: Fault, key: &str) -> Round {
        self.write_for_a_while();
        if fault.response() == Response::StopsUntilThaw {
            self.cluster.network.drop_only(&both_ways(&[(self.primary, self.other)]));
            self.write_for_a_while();
        }
        let began = Instant::now();
        self.strike(fault);
        let (outage, has_guessed) = self.watch(fault, began);
        // Lets readers ask the old primary for what only the new one has.
        sleep(READERS_PATIENCE * 2);
        self.repair(fault);
        self.cluster.await_whole();
        self.write_for_a_while();

        let history = self.clients.finish();
        let count = |is_counted: fn(&Operation) -> bool| history.iter().filter(|one| is_counted(one)).count();
        Round {
            fault,
            old_primary: self.primary,
            new_primary: self.cluster.await_whole(),
            confirmed: count(Operation::is_confirmed),
            reads: count(Operation::is_read),
            findings: check(&history, &self.cluster.common_list(key)),
            outage,
            has_guessed,
        }
    }

    fn strike(&mut self, fault: Fault) {
        let (cluster, primary, favourite) = (&mut *self.cluster, self.primary, self.favourite);
        match fault {
            Fault::CutOffWithAReplica => {
                cluster.network.drop_only(&both_ways(&out_of(&[primary, favourite])))
            }
            Fault::CutOff => cluster.network.drop_only(&both_ways(&out_of(&[primary]))),
            Fault::Deaf => cluster.network.drop_only(&reversed(&out_of(&[primary]))),
            Fault::Mute => cluster.network.drop_only(&out_of(&[primary])),
            Fault::KilledWithBestReplicaFrozen => {
                cluster.servers[favourite].process.pause();
                cluster.servers[primary].kill();
            }
            Fault::FrozenWithBestReplicaWiped => {
                cluster.servers[primary].process.pause();
                cluster.servers[favourite].kill_and_erase_data();
                cluster.restart(favourite);
            }
            Fault::Killed => cluster.servers[primary].kill(),
            Fault::KilledAndWiped => cluster.servers[primary].kill_and_erase_data(),
            Fault::KilledAndSoonRestarted => {
                cluster.servers[primary].kill();
                sleep(cluster.timeout.mul_f64(self.rng.f64()));
                cluster.restart(primary);
            }
            Fault::Frozen => cluster.servers[primary].process.pause(),
            Fault::Switched => cluster.switch(primary),
            Fault::Terminated => cluster.servers[primary].process.signal(Signal::TERM),
        }
    }

    /// Gives the round's `outage` and `has_guessed`.
    fn watch(&self, fault: Fault, began: Instant) -> (Option<Duration>, bool) {
        let struck = Instant::now();
        match fault.response() {
            Response::FailsOver | Response::HandsOver => {
                let is_back = |one: &Operation| one.is_confirmed() && one.member != self.primary;
                (self.clients.await_one(PATIENCE, is_back).map(|back| back - began), false)
            }
            Response::Resumes => (self.await_write(struck, PATIENCE).map(|back| back - began), false),
            Response::GoesOn => {
                self.leave_time_for_a_failover();
                (self.await_write(struck, PATIENCE).map(|back| back - began), false)
            }
            Response::StopsUntilThaw => {
                self.leave_time_for_a_failover();
                let has_guessed = self.await_write(struck, Duration::ZERO).is_some();
                let frozen =
                    if fault == Fault::KilledWithBestReplicaFrozen { self.favourite } else { self.primary };
                let thawed = Instant::now();
                self.cluster.servers[frozen].process.resume();
                (self.await_write(thawed, PATIENCE).map(|back| back - thawed), has_guessed)
            }
        }
    }

    fn repair(&mut self, fault: Fault) {
        self.cluster.network.drop_only(&[]);
        match fault {
            Fault::Killed | Fault::KilledAndWiped | Fault::KilledWithBestReplicaFrozen => {
                self.cluster.restart(self.primary);
            }
            Fault::Terminated => {
                self.cluster.servers[self.primary].await_clean_exit();
                self.cluster.restart(self.primary);
            }
            Fault::Frozen => self.cluster.servers[self.primary].process.resume(),
            _ => {}
        }
    }

    /// A group must not take it, and Sentinel will.
    fn leave_time_for_a_failover(&self) {
        let limit = match self.cluster.product {
            Product::Quorate => self.cluster.timeout + Duration::from_secs(1),
            Product::Redis => PATIENCE,
        };
        self.clients.await_one(limit, |one| one.is_read() && one.member != self.primary);
    }

    fn await_write(&self, since: Instant, limit: Duration) -> Option<Instant> {
        self.clients.await_one(limit, |one| one.is_confirmed() && one.sent > since)
    }

    fn write_for_a_while(&mut self) {
        let since = Instant::now() + Duration::from_millis(self.rng.u64(50..200));
        self.await_write(since, PATIENCE).expect("a write is confirmed");
    }
}
