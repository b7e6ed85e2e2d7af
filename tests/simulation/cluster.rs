//! Machines, the server processes that come and go on them, and when each shard gets to run.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use quorate::base::Offset;
use quorate::base::time::Moment;
use quorate::config::Config;
use quorate::control::{RoleChange, RoleEvent, ServerState, Start};
use quorate::log::LogIo;
use quorate::net::{Address, Endpoint, Peer, SocketId};
use quorate::replication::{Replica, SyncKind};
use quorate::shard::{Message, Shard, Shared};
use slab::Slab;

use crate::disk::Disk;
use crate::host::SimulatedHost;
use crate::network::{EndId, other};
use crate::world::{Event, MS, Micros, SharedWorld, World};

pub type MachineId = usize;
pub type ProcessId = usize;
/// Numbers the shards of all processes, living or not.
pub type WorkerId = usize;

pub const MAX_CLOCK_LAG: Micros = 5 * MS;
pub const EPOCH: Micros = 1_700_000_000_000 * MS;
const FIRST_PORT: u16 = 7000;

pub fn unix_ms(now: Micros) -> i64 {
    ((EPOCH + now) / MS) as i64
}

pub fn endpoint_of(machine: MachineId) -> Endpoint {
    Endpoint { host: "127.0.0.1".into(), port: FIRST_PORT + machine as u16 }
}

pub fn machine_at(endpoint: &Endpoint) -> MachineId {
    (endpoint.port - FIRST_PORT).into()
}

pub fn peer_on(machine: MachineId) -> Peer {
    let address = SocketAddr::from(([127, 0, 0, 1], endpoint_of(machine).port));
    Peer { remote: Address::Ip(address), local: Address::Ip(address), fd: 0 }
}

#[derive(Default)]
pub struct Machine {
    pub process: Option<ProcessId>,
    /// The primary that it was last told to follow.
    pub follows: Option<MachineId>,
    pub disk: Option<Disk>,
}

pub struct Process {
    pub workers: Range<WorkerId>,
    pub shared: Arc<Shared>,
    pub has_stopped: bool,
}

pub struct Worker {
    pub process: ProcessId,
    /// `None` during its turn, and after a crash.
    pub shard: Option<Box<Shard<SimulatedHost>>>,
    pub inbox: VecDeque<Input>,
    pub sockets: Slab<EndId>,
    pub due: Option<Micros>,
    /// Set between a turn and the rest that follows it, while its slice cannot be borrowed.
    pub rests_at: Option<Micros>,
    pub stalled_until: Micros,
    pub clock_lag: Micros,
    /// Whether its last batch had a script, which may be yet to run.
    pub has_script: bool,
}

#[expect(clippy::large_enum_variant, reason = "the shards' messages are as they are")]
pub enum Input {
    Message(Message),
    Accepted(EndId),
    Link(EndId, Arc<Replica>),
    Connected(EndId, MachineId),
    Readable(EndId),
    Sent(EndId),
    Log(LogIo, io::Result<usize>),
}

pub fn start(shared: &SharedWorld, machine: MachineId, mut config: Config) {
    let world = &mut *shared.borrow_mut();
    config.replicaof = world.machines[machine].follows.map(endpoint_of);
    config.persistence.save_rules.clear();
    let dir = world.machines[machine].disk.as_ref().map(|disk| disk.dir.path().to_owned());
    config.persistence.is_log_on &= dir.is_some();
    if dir.is_none() {
        config.failover.discarded_kept_for = Default::default();
    }
    config.dir = dir.clone().unwrap_or_default();
    let (process, first) = (world.processes.len(), world.workers.len());
    let workers = first..first + config.shards;
    let between_shards =
        Arc::new(Shared::new(config.placement(), std::array::from_fn(|_| world.rng.u64(..))));
    let mut state = ServerState::new(config, Moment(world.now), &mut world.rng);
    state.storage.loading = dir.map(|_| Arc::default());
    if !state.is_loading() && !state.is_replica() {
        // As after loading an empty directory.
        let at = RoleChange {
            offset: Offset(0),
            now: state.started,
            rng: &mut world.rng,
            directives: &mut Vec::new(),
        };
        state.change_role(RoleEvent::Started(Start::NewPrimary), at).unwrap();
    }
    let state = Arc::new(state);
    for worker in workers.clone() {
        let host = SimulatedHost::new(Rc::downgrade(shared), worker, first);
        let shard =
            Shard::new(worker - first, between_shards.clone(), state.clone(), host, world.rng.u64(..));
        world.workers.push(Worker {
            process,
            shard: Some(Box::new(shard)),
            inbox: VecDeque::new(),
            sockets: Slab::new(),
            due: None,
            rests_at: None,
            stalled_until: 0,
            has_script: false,
            clock_lag: world.rng.u64(..MAX_CLOCK_LAG),
        });
        world.wake(worker);
    }
    world.checker.add_server(machine, &state);
    world.processes.push(Process { workers, shared: between_shards, has_stopped: false });
    world.machines[machine].process = Some(process);
    if state.is_loading() {
        world.recover(machine, &state);
    }
}

impl World {
    pub fn state_on(&self, machine: MachineId) -> Option<&ServerState> {
        let first = self.processes[self.machines[machine].process?].workers.start;
        Some(self.workers[first].shard.as_ref()?.io.server())
    }

    pub fn is_serving(&self, machine: MachineId) -> bool {
        let is_loading =
            |worker: &Worker| worker.shard.as_ref().is_some_and(|shard| shard.io.server().is_loading());
        let workers = self.machines[machine].process.map(|process| self.processes[process].workers.clone());
        workers.is_some_and(|workers| !self.workers[workers].iter().any(is_loading))
    }

    pub fn any_worker_of(&mut self, process: ProcessId) -> WorkerId {
        self.rng.usize(self.processes[process].workers.clone())
    }

    pub fn end_of(&self, worker: WorkerId, socket: SocketId) -> EndId {
        self.workers[worker].sockets[socket]
    }

    pub fn turn_at(&mut self, id: WorkerId, at: Micros) {
        let worker = &mut self.workers[id];
        let at = at.max(worker.stalled_until).max(self.now + 1);
        if worker.due.is_none_or(|due| at < due) {
            worker.due = Some(at);
            self.schedule(at, Event::Turn(id));
        }
    }

    pub fn rest(&mut self, id: WorkerId) {
        let worker = &mut self.workers[id];
        if worker.rests_at.take_if(|at| *at == self.now).is_some()
            && let Some(shard) = &mut worker.shard
        {
            match shard.rest() {
                Some(until) => self.turn_at(id, until.0),
                None => self.wake(id),
            }
        }
    }

    pub fn wake(&mut self, worker: WorkerId) {
        let delay = self.rng.u64(..30);
        self.turn_at(worker, self.now + delay);
    }

    pub fn deliver(&mut self, worker: WorkerId, input: Input) {
        self.workers[worker].inbox.push_back(input);
        self.wake(worker);
    }

    pub fn stall_shard(&mut self, worker: WorkerId, span: Micros) {
        self.checker.report.reach("shard stalled");
        self.workers[worker].stalled_until = self.now + span;
        if let Some(due) = self.workers[worker].due.take() {
            self.turn_at(worker, due);
        }
    }

    pub fn crash(&mut self, machine: MachineId) {
        let Some(process) = self.machines[machine].process.take() else { return };
        self.checker.report.reach("crash");
        let (workers, is_noticed) = (self.processes[process].workers.clone(), self.rng.bool());
        workers.clone().for_each(|worker| self.workers[worker].shard = None);
        for end in 0..self.ends.len() {
            if self.ends[end].worker.is_some_and(|worker| workers.contains(&worker)) {
                // Its last acknowledgements may still be on their way when it has started again.
                let under_way = std::mem::take(&mut self.ends[other(end)].incoming);
                self.cut(end, [false, is_noticed]);
                if self.ends[other(end)].is_feed {
                    self.ends[other(end)].incoming = under_way;
                }
                self.ends[end].worker = None;
            }
        }
        self.checker.connections.retain(|_, connection| connection.process != process);
    }

    /// Counts each sync once, however many links it has.
    pub fn note_feed(&mut self, end: EndId, replica: &Replica, state: &ServerState) {
        self.ends[end].is_feed = true;
        if self.syncs_seen.insert(replica.token) {
            let is_partial = replica.sync == SyncKind::Partial;
            let crosses_fork =
                state.history.ancestors.first().is_some_and(|parent| replica.start <= parent.end);
            self.checker.report.reach(if is_partial { "partial sync" } else { "full sync" });
            self.checker.report.reach_if(is_partial && crosses_fork, "partial sync across a promotion");
        }
    }
}
