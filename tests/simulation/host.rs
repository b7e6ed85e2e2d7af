//! The simulation's `Host`, and the counterpart of the server's event loop.
//!
//! A shard takes a turn on an event, on a wake-up or at the moment that it asked for, so a wake-up that
//! is missing shows as a late reply.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Weak;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use quorate::base::time::{Moment, Now};
use quorate::control::{DiskJob, ServerState};
use quorate::log::LogIo;
use quorate::net::Endpoint;
use quorate::net::{Network, SocketId};
use quorate::order::Stamp;
use quorate::protocol::Output;
use quorate::replication::Replica;
use quorate::shard::batch::Run;
use quorate::shard::{Host, Message, Shard};
use quorate::store::{Placement, ShardId};

use crate::cluster::{EPOCH, Input, WorkerId, machine_at, peer_on, unix_ms};
use crate::disk::DiskWork;
use crate::model::Command;
use crate::network::{Ending, other};
use crate::planted::Planted;
use crate::world::{Event, SharedWorld, World};

pub struct SimulatedHost {
    world: Weak<RefCell<World>>,
    worker: WorkerId,
    first_worker: WorkerId,
    clock_ms: i64,
    /// Set from the ticket of a batch with other shards' keys until its path is known: the path that it
    /// is on if a message follows. If none does, it has borrowed their slices.
    path_by_message: Option<&'static str>,
}

impl SimulatedHost {
    pub fn new(world: Weak<RefCell<World>>, worker: WorkerId, first_worker: WorkerId) -> SimulatedHost {
        SimulatedHost { world, worker, first_worker, clock_ms: 0, path_by_message: None }
    }

    fn shared(&self) -> SharedWorld {
        self.world.upgrade().expect("the world outlives its shards")
    }

    fn with<T>(&self, action: impl FnOnce(&mut World) -> T) -> T {
        action(&mut self.shared().borrow_mut())
    }

    fn note_borrowing(&mut self) {
        if self.path_by_message.take().is_some() {
            self.with(|world| world.checker.report.reach("batch borrowed"));
        }
    }

    fn path_of(&self, commands: &[Command], placement: Placement) -> Option<&'static str> {
        let homes = |command: &Command| command.keys().map(|key| placement.shard_of(key)).collect::<Vec<_>>();
        let is_joint = |command: &Command| {
            command.name() == "FLUSHALL"
                || command.joins_keys() && homes(command).windows(2).any(|pair| pair[0] != pair[1])
        };
        let leaves_home = commands.iter().flat_map(homes).any(|home| self.first_worker + home != self.worker);
        leaves_home.then(|| if commands.iter().any(is_joint) { "batch lent" } else { "batch divided" })
    }
}

impl Network for SimulatedHost {
    fn dial(&mut self, to: &Endpoint) -> SocketId {
        self.with(|world| world.dial(self.worker, machine_at(to)))
    }

    fn send(&mut self, socket: SocketId, output: &mut Output) {
        self.with(|world| world.send(world.end_of(self.worker, socket), output.copy_to_bytes(output.len())));
    }

    fn set_reading(&mut self, socket: SocketId, reading: bool) {
        self.with(|world| {
            let end = world.end_of(self.worker, socket);
            world
                .checker
                .report
                .reach_if(!reading && world.ends[other(end)].is_feed, "link paused for running ahead");
            world.set_reading(end, reading);
        });
    }

    fn close(&mut self, socket: SocketId) {
        self.with(|world| world.close(world.end_of(self.worker, socket)));
    }
}

impl Host for SimulatedHost {
    fn post(&mut self, to: ShardId, message: Message) {
        let path = self.path_by_message.take();
        self.with(|world| {
            path.into_iter().for_each(|path| world.checker.report.reach(path));
            world.schedule_soon(Event::Deliver(self.first_worker + to, Input::Message(message)));
        });
    }

    fn wake(&mut self, shard: ShardId) {
        self.with(|world| {
            if world.saboteur.fault != Some(Planted::LoseWakeUps) {
                world.wake(self.first_worker + shard);
            }
        });
    }

    fn hand_over(&mut self, socket: SocketId, to: ShardId, replica: Arc<Replica>) {
        self.with(|world| {
            let (end, worker) = (world.end_of(self.worker, socket), self.first_worker + to);
            world.release(end);
            world.ends[end].worker = Some(worker);
            world.schedule_soon(Event::Deliver(worker, Input::Link(end, replica)));
        });
    }

    fn start_log_io(&mut self, io: LogIo) {
        self.with(|world| world.start_log_io(self.worker, io));
    }

    fn start_disk_job(&mut self, job: DiskJob) {
        self.with(|world| world.queue_disk_work(self.worker, DiskWork::Job(job)));
    }

    fn stop_server(&mut self) {
        self.with(|world| world.processes[world.workers[self.worker].process].has_stopped = true);
    }

    fn witness(&mut self, state: &ServerState, stamp: Stamp, runs: &[Run]) {
        self.note_borrowing();
        if state.storage.loading.is_some() {
            return;
        }
        let (commands, sibling) = self.with(|world| {
            let process = world.workers[self.worker].process;
            let mut clients = Vec::new();
            for run in runs {
                let (end, len) = (other(world.end_of(self.worker, run.socket)), world.hindsight.len_of(run));
                world.checker.report.reach_if(len < run.ops.len(), "run cut short");
                clients.extend(world.ends[end].is_client.then_some((end, len)));
            }
            let commands = world.checker.witness(process, state, stamp, &clients, world.now);
            let upstream =
                state.config.replicaof.as_ref().and_then(|primary| world.state_on(machine_at(primary)));
            let is_down_a_chain = !commands.is_empty() && upstream.is_some_and(ServerState::is_replica);
            let report = &mut world.checker.report;
            report.reach_if(is_down_a_chain, "read down a chain");
            report.reach_if(stamp.ticket.time().0 > self.clock_ms, "batch ahead of its shard's clock");

            // Other threads run on while this one holds a ticket that it has not published, or their slices.
            let sibling = world.any_worker_of(process);
            let worker = &world.workers[sibling];
            // The model has just decided whether the disk admits this batch, and the server is about to.
            let may_run = worker.shard.is_some() && !world.checker.servers[process].has_disk_failed;
            let runs_now = may_run && worker.stalled_until <= world.now && world.one_in(4);
            world.checker.report.reach_if(runs_now, "turn during another shard's ticket");
            (commands, runs_now.then_some(sibling))
        });
        self.path_by_message = self.path_of(&commands, Placement::new(state.config.shards));
        if let Some(sibling) = sibling {
            turn(&self.shared(), sibling);
        }
    }
}

pub fn turn(shared: &SharedWorld, id: WorkerId) {
    let mut world = shared.borrow_mut();
    let (now, is_rough, worker) = (world.now, world.is_rough, &mut world.workers[id]);
    let (inbox, process) = (std::mem::take(&mut worker.inbox), worker.process);
    let Some(mut shard) = worker.shard.take() else { return };
    worker.due = None;
    // A replica whose clock lagged would miss keys that its primary has swept, which the model still holds.
    let was_replica = shard.io.server().is_replica();
    let clock = now - if is_rough && !was_replica { worker.clock_lag } else { 0 };
    drop(world);

    shard.io.env.host.clock_ms = unix_ms(clock);
    shard.io.set_now(Now { moment: Moment(now), since_epoch: Duration::from_micros(EPOCH + clock) });
    if was_replica {
        shared.borrow_mut().checker.servers[process].last_seen_as_replica = Some(now);
    }
    inbox.into_iter().for_each(|input| hand_in(shared, &mut shard, input));
    shard.turn();
    shard.io.env.host.note_borrowing();

    let world = &mut *shared.borrow_mut();
    world.checker.report.reach("turn");
    world.checker.histories.begin(&shard.io.server().history);
    if id == shard.io.env.host.first_worker {
        world.checker.note_progress(process, shard.io.server(), world.processes[process].shared.offset());
    }
    world.workers[id].shard = Some(shard);
    let longest_linger = world.longest_linger * if is_rough { 10 } else { 1 };
    let rests_at = now + world.rng.u64(..=longest_linger);
    world.workers[id].rests_at = Some(rests_at);
    world.schedule(rests_at, Event::Rest(id));
}

fn hand_in(shared: &SharedWorld, shard: &mut Shard<SimulatedHost>, input: Input) {
    let worker = shard.io.env.host.worker;
    let socket_of = |end: usize| {
        let end = &shared.borrow().ends[end];
        end.socket.filter(|_| end.worker == Some(worker))
    };
    let adopt = |end| {
        let mut world = shared.borrow_mut();
        world.set_reading(end, true);
        world.adopt(worker, end)
    };
    match input {
        Input::Message(message) => shard.io.handle_message(message),
        Input::Log(io, result) => shard.io.handle_log_io(io, result),
        Input::Accepted(end) => {
            // All machines share one address, and the port that a replica names tells it from the others.
            shard.io.handle_accepted(adopt(end), peer_on(0), true)
        }
        Input::Link(end, replica) => {
            shared.borrow_mut().note_feed(end, &replica, shard.io.server());
            shard.io.handle_link(adopt(end), replica);
        }
        Input::Connected(end, machine) => {
            let Some(socket) = socket_of(end) else { return };
            shared.borrow_mut().set_reading(end, true);
            shard.io.handle_connected(socket, peer_on(machine));
        }
        Input::Sent(end) => {
            let Some(socket) = socket_of(end) else { return };
            shared.borrow_mut().ends[end].is_sending = false;
            shard.io.handle_sent(socket);
        }
        Input::Readable(end) => {
            let Some(socket) = socket_of(end) else { return };
            let received = shared.borrow_mut().receive(end);
            match received {
                Ok(bytes) if bytes.is_empty() => {}
                Ok(bytes) => shard.io.handle_bytes(socket, &bytes),
                Err(ending) => shard
                    .io
                    .handle_closed(socket, (ending == Ending::Reset).then_some(&"reset" as &dyn Display)),
            }
        }
    }
}
