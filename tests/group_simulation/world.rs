//! Simulated time: the machines, and the queue of what happens next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;
use quorate::base::time::{Moment, UnixMs};
use quorate::group::Pledge;
use quorate::net::Endpoint;
use slab::Slab;

use crate::checker::Checker;
use crate::disk::Disk;
use crate::etcd::Etcd;
use crate::network::{Network, Packet};
use crate::planted::Planted;
use crate::process::{Input, Process};

pub type Micros = u64;
pub type MachineId = usize;
pub const MS: Micros = 1000;
pub const TIMEOUT: Micros = 2000 * MS;
const WALL_AT_START: i64 = 1_700_000_000_000;

/// Names one run of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId {
    pub machine: MachineId,
    pub run: u32,
}

pub enum Event {
    Input(ProcessId, Input),
    Arrive(Packet),
}

pub struct Machine {
    pub address: Endpoint,
    pub process: Option<Process>,
    pub runs: u32,
    pub disk: Disk,
    pub pledge: Pledge,
    pub priority: usize,
    /// How fast its monotonic clock runs, and how far its wall clock is ahead.
    pub rate: f64,
    pub skew_ms: i64,
    /// It has been forgotten, and is never started again.
    pub is_retired: bool,
}

impl Machine {
    pub fn moment(&self, now: Micros) -> Moment {
        Moment((now as f64 * self.rate) as u64)
    }

    pub fn when(&self, moment: Moment) -> Micros {
        (moment.0 as f64 / self.rate) as Micros + 1
    }

    pub fn wall(&self, now: Micros) -> UnixMs {
        UnixMs(WALL_AT_START + (now / MS) as i64 + self.skew_ms)
    }
}

pub struct World {
    pub rng: Rng,
    pub now: Micros,
    pub machines: Vec<Machine>,
    pub network: Network,
    pub etcd: Etcd,
    pub checker: Checker,
    pub sync_replicas: usize,
    pub may_degrade: bool,
    /// Whether anything now and then takes far longer than usual.
    pub is_rough: bool,
    pub planted: Option<Planted>,
    pub tells_story: bool,
    queue: BinaryHeap<Reverse<(Micros, u64, usize)>>,
    events: Slab<Event>,
    serial: u64,
}

impl World {
    pub fn new(rng: Rng, planted: Option<Planted>) -> World {
        World {
            rng,
            now: 100_000 * MS,
            machines: Vec::new(),
            network: Network::default(),
            etcd: Etcd::default(),
            checker: Checker::default(),
            sync_replicas: 1,
            may_degrade: false,
            is_rough: false,
            planted,
            tells_story: std::env::var_os("SIM_SEED").is_some(),
            queue: BinaryHeap::new(),
            events: Slab::new(),
            serial: 0,
        }
    }

    pub fn timeout() -> Duration {
        Duration::from_micros(TIMEOUT)
    }

    pub fn tell(&self, story: impl FnOnce() -> String) {
        if self.tells_story {
            println!("{:10.3} {}", self.now as f64 / 1000.0, story());
        }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Each thing draws its own, so they overtake one another.
    pub fn delay(&mut self, usual: Micros) -> Micros {
        let longest = match self.rng.u32(..400) {
            0 if self.is_rough => TIMEOUT,
            1..20 if self.is_rough => 100 * MS,
            _ => usual,
        };
        self.rng.u64(1..longest)
    }

    pub fn schedule(&mut self, at: Micros, event: Event) {
        let entry = (at, self.next_serial(), self.events.insert(event));
        self.queue.push(Reverse(entry));
    }

    pub fn soon(&mut self, usual: Micros, event: Event) {
        let at = self.now + self.delay(usual);
        self.schedule(at, event);
    }

    pub fn advance(&mut self, span: Micros) {
        let until = self.now + span;
        while self.checker.report.violation.is_none()
            && let Some(&Reverse((at, _, key))) = self.queue.peek().filter(|Reverse((at, ..))| *at <= until)
        {
            self.queue.pop();
            self.now = at;
            match self.events.remove(key) {
                Event::Input(id, input) => self.hand_in(id, input),
                Event::Arrive(packet) => self.arrive(packet),
            }
        }
        self.now = until;
    }

    pub fn running_on(&self, machine: MachineId) -> Option<ProcessId> {
        Some(self.machines[machine].process.as_ref()?.id)
    }

    pub fn machine_at(&self, address: &Endpoint) -> Option<MachineId> {
        self.machines.iter().position(|machine| machine.address == *address)
    }
}
