//! Simulated time: the state that everything shares, and the queue of what happens next.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;

use crate::checks::Checker;
use crate::cluster::{Input, Machine, Process, Worker, WorkerId};
use crate::disk::DiskWork;
use crate::hindsight::Hindsight;
use crate::host::turn;
use crate::long_scripts::control_script_clock;
use crate::network::{End, EndId};
use crate::planted::Saboteur;

use quorate::base::ReplicaToken;

pub type Micros = u64;
pub const MS: Micros = 1000;

pub type SharedWorld = Rc<RefCell<World>>;

pub enum Event {
    Turn(WorkerId),
    Rest(WorkerId),
    Deliver(WorkerId, Input),
    Connect(EndId, usize),
    Arrive(EndId),
    Disk(WorkerId, DiskWork),
}

pub struct World {
    pub rng: Rng,
    pub now: Micros,
    /// Whether a message now and then takes far longer than usual, and clocks lag.
    pub is_rough: bool,
    /// Whether the number of shards that serve connections keeps changing.
    pub moves_connections: bool,
    /// How many bytes a connection holds before its sender must wait.
    pub window: usize,
    /// The longest gap between a turn and its rest. The longer it is, the less is borrowed.
    pub longest_linger: Micros,
    pub machines: Vec<Machine>,
    pub processes: Vec<Process>,
    pub workers: Vec<Worker>,
    pub ends: Vec<End>,
    pub syncs_seen: BTreeSet<ReplicaToken>,
    pub checker: Checker,
    pub hindsight: Hindsight,
    pub saboteur: Saboteur,
    /// If set, the next script to turn busy gets a `SCRIPT KILL`, whose reply must start like this.
    pub reply_to_kill: Option<&'static str>,
    events: BTreeMap<(Micros, u64), Event>,
    events_made: u64,
}

impl World {
    pub fn new(mut rng: Rng, saboteur: Saboteur) -> World {
        control_script_clock();
        World {
            window: 1 << rng.usize(8..20),
            longest_linger: [0, 50, 300][rng.usize(..3)],
            rng,
            now: 1000 * MS,
            is_rough: false,
            moves_connections: false,
            machines: Vec::new(),
            processes: Vec::new(),
            workers: Vec::new(),
            ends: Vec::new(),
            syncs_seen: BTreeSet::new(),
            checker: Checker::default(),
            hindsight: Hindsight::default(),
            saboteur,
            reply_to_kill: None,
            events: BTreeMap::new(),
            events_made: 0,
        }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn schedule(&mut self, at: Micros, event: Event) {
        self.events_made += 1;
        self.events.insert((at, self.events_made), event);
    }

    /// Each event draws its own delay, so they overtake one another.
    pub fn schedule_soon(&mut self, event: Event) {
        let longest = if self.is_rough && self.one_in(40) { 3 * MS } else { 60 };
        let delay = self.rng.u64(1..longest);
        self.schedule(self.now + delay, event);
    }

    fn next_event(&mut self, until: Micros) -> Option<Event> {
        let first = self.events.first_entry().filter(|first| first.key().0 <= until);
        let next =
            first.filter(|_| self.checker.report.violation.is_none()).map(|first| first.remove_entry());
        // A script may have taken time past `until`.
        self.now = next.as_ref().map_or(until, |((at, _), _)| *at).max(self.now);
        next.map(|(_, event)| event)
    }
}

pub fn advance(shared: &SharedWorld, span: Micros) {
    let until = shared.borrow().now + span;
    loop {
        let mut world = shared.borrow_mut();
        match world.next_event(until) {
            None => return,
            Some(Event::Turn(worker)) if world.workers[worker].due == Some(world.now) => {
                drop(world);
                turn(shared, worker);
            }
            Some(Event::Turn(_)) => {}
            Some(Event::Rest(worker)) => world.rest(worker),
            Some(Event::Deliver(worker, input)) => world.deliver(worker, input),
            Some(Event::Connect(end, machine)) => world.complete_dial(end, machine),
            Some(Event::Arrive(end)) => world.arrive(end),
            Some(Event::Disk(worker, work)) => world.do_disk_work(worker, work),
        }
    }
}
