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
use quorate::shard::batch::{Route, Run};
use quorate::shard::{Host, Message, Parcel, ShardIo};
use quorate::store::{Placement, ShardId, ShardSet};

use crate::checks::Ticketed;
use crate::cluster::{EPOCH, Input, WorkerId, machine_at, peer_on, unix_ms};
use crate::disk::DiskWork;
use crate::long_scripts::Callbacks;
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
    callbacks: Callbacks,
}

impl SimulatedHost {
    pub fn new(world: Weak<RefCell<World>>, worker: WorkerId, first_worker: WorkerId) -> SimulatedHost {
        SimulatedHost {
            world,
            worker,
            first_worker,
            clock_ms: 0,
            path_by_message: None,
            callbacks: Callbacks::default(),
        }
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

    fn is_quiet(&self, socket: SocketId) -> bool {
        self.with(|world| {
            let end = &world.ends[world.end_of(self.worker, socket)];
            !end.is_reading && !end.is_sending
        })
    }

    fn detach(&mut self, socket: SocketId) -> Parcel {
        self.with(|world| {
            let end = world.end_of(self.worker, socket);
            world.release(end);
            Box::new(end)
        })
    }

    fn attach(&mut self, socket: Parcel) -> SocketId {
        let end = *socket.downcast::<usize>().unwrap();
        self.with(|world| {
            world.checker.report.reach("connection moved");
            world.ends[end].worker = Some(self.worker);
            world.set_reading(end, true);
            world.adopt(self.worker, end)
        })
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

    fn take_events(io: &mut ShardIo<Self>) {
        let (shared, id) = (io.env.host.shared(), io.env.host.worker);
        show_progress(&mut shared.borrow_mut(), id, io.server());
        let mut callbacks = std::mem::take(&mut io.env.host.callbacks);
        callbacks.let_time_pass(&shared, id, io.server());
        io.env.host.callbacks = callbacks;
        if shared.borrow().saboteur.fault != Some(Planted::DeafDuringScripts) {
            catch_up(&shared, io, World::note_input_during_script);
        }
    }

    fn witness(&mut self, state: &ServerState, stamp: Stamp, runs: &[Run], route: Route) {
        self.note_borrowing();
        if state.storage.loading.is_some() {
            return;
        }
        let placement = Placement::new(state.config.shards);
        let (commands, sibling) = self.with(|world| {
            let process = world.workers[self.worker].process;
            let mut clients = Vec::new();
            for run in runs {
                let end = other(world.end_of(self.worker, run.socket));
                let home = run.home().filter(|_| !route.joint);
                let first_stray =
                    world.checker.first_stray(end, run, home.map_or(route.shards, ShardSet::of), placement);
                let len = world.hindsight.len_of(run, first_stray);
                world.checker.report.reach_if(
                    len < run.ops.len(),
                    if first_stray == Some(len) { "script undone" } else { "run cut short" },
                );
                world.checker.report.reach_if(
                    home.is_some_and(|home| self.first_worker + home != self.worker),
                    "run sent to another shard",
                );
                let has_left = world.ends[end].is_cut;
                clients.extend(world.ends[end].is_client.then_some(Ticketed { id: end, run, len, has_left }));
            }
            let commands = world.checker.witness(process, state, stamp, &clients, world.now);
            world.workers[self.worker].has_script = commands.iter().any(Command::is_script);
            let upstream =
                state.config.replicaof.as_ref().and_then(|primary| world.state_on(machine_at(primary)));
            let is_down_a_chain = !commands.is_empty() && upstream.is_some_and(ServerState::is_replica);
            let report = &mut world.checker.report;
            report.reach_if(is_down_a_chain, "read down a chain");
            report.reach_if(stamp.ticket.time().0 > self.clock_ms, "batch ahead of its shard's clock");

            // Other threads run on while this one holds a ticket that it has not published, or their slices.
            let sibling = world.any_worker_of(process);
            let worker = &world.workers[sibling];
            // The model has just decided whether the disk and the replicas admit this batch, and the server is about to.
            let may_refuse = world.checker.servers[process].has_disk_failed
                || world.is_rough && state.config.failover.sync_replicas > 0;
            // A script would let time pass, of which this shard would not hear.
            let may_run = worker.shard.is_some() && !may_refuse && !worker.has_script;
            let runs_now = may_run && worker.stalled_until <= world.now && world.one_in(4);
            world.checker.report.reach_if(runs_now, "turn during another shard's ticket");
            (commands, runs_now.then_some(sibling))
        });
        self.path_by_message = (route.shards != ShardSet::of(self.worker - self.first_worker)
            && !commands.is_empty())
        .then_some(if route.joint { "batch lent" } else { "batch divided" });
        if let Some(sibling) = sibling {
            turn(&self.shared(), sibling);
        }
    }
}

pub fn turn(shared: &SharedWorld, id: WorkerId) {
    let mut world = shared.borrow_mut();
    world.workers[id].due = None;
    // In the middle of a script, it finds its inbox at the next callback.
    let Some(mut shard) = world.workers[id].shard.take() else { return };
    if world.moves_connections && world.one_in(30) {
        let process = world.workers[id].process;
        let shards = world.processes[process].workers.len();
        let serving = world.rng.usize(1..=shards);
        world.processes[process].shared.set_serving_shards(serving);
    }
    drop(world);

    shard.io.env.host.callbacks = Callbacks::default();
    catch_up(shared, &mut shard.io, |_, _| {});
    shard.turn();
    shard.io.env.host.note_borrowing();

    let world = &mut *shared.borrow_mut();
    world.checker.report.reach("turn");
    show_progress(world, id, shard.io.server());
    world.workers[id].shard = Some(shard);
    let longest_linger = world.longest_linger * if world.is_rough { 10 } else { 1 };
    let rests_at = world.now + world.rng.u64(..=longest_linger);
    world.workers[id].rests_at = Some(rests_at);
    world.schedule(rests_at, Event::Rest(id));
}

/// Must come before any other shard runs, as that may act on what this one has sent.
fn show_progress(world: &mut World, id: WorkerId, state: &ServerState) {
    let process = world.workers[id].process;
    world.checker.histories.begin(&state.history);
    if id == world.processes[process].workers.start {
        world.checker.note_progress(process, state, world.processes[process].shared.offset());
        world.checker.check_gaps(process, state, world.now);
    }
}

/// Gives the shard the time, and all that has arrived.
fn catch_up(shared: &SharedWorld, io: &mut ShardIo<SimulatedHost>, note: fn(&mut World, &Input)) {
    let (id, is_replica, mut world) = (io.env.host.worker, io.server().is_replica(), shared.borrow_mut());
    let (now, process) = (world.now, world.workers[id].process);
    // A replica whose clock lagged would miss keys that its primary has swept, which the model still holds.
    let clock = now - if world.is_rough && !is_replica { world.workers[id].clock_lag } else { 0 };
    if is_replica {
        world.checker.servers[process].last_seen_as_replica = Some(now);
    }
    drop(world);

    io.env.host.clock_ms = unix_ms(clock);
    io.set_now(Now { moment: Moment(now), since_epoch: Duration::from_micros(EPOCH + clock) });
    // One at a time, since a message may start a script, whose callbacks then take the rest.
    let next = || {
        let world = &mut *shared.borrow_mut();
        world.workers[id].inbox.pop_front().inspect(|input| note(world, input))
    };
    while let Some(input) = next() {
        hand_in(shared, io, input);
    }
}

fn hand_in(shared: &SharedWorld, io: &mut ShardIo<SimulatedHost>, input: Input) {
    let worker = io.env.host.worker;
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
        Input::Message(message) => io.handle_message(message),
        Input::Log(log_io, result) => io.handle_log_io(log_io, result),
        Input::Accepted(end) => {
            // All machines share one address, and the port that a replica names tells it from the others.
            io.handle_accepted(adopt(end), peer_on(0), true)
        }
        Input::Link(end, replica) => {
            shared.borrow_mut().note_feed(end, &replica, io.server());
            io.handle_link(adopt(end), replica);
        }
        Input::Connected(end, machine) => {
            let Some(socket) = socket_of(end) else { return };
            shared.borrow_mut().set_reading(end, true);
            io.handle_connected(socket, peer_on(machine));
        }
        Input::Sent(end) => {
            let Some(socket) = socket_of(end) else { return };
            shared.borrow_mut().ends[end].is_sending = false;
            io.handle_sent(socket);
        }
        Input::Readable(end) => {
            let Some(socket) = socket_of(end) else { return };
            let received = shared.borrow_mut().receive(end);
            match received {
                Ok(bytes) if bytes.is_empty() => {}
                Ok(bytes) => io.handle_bytes(socket, &bytes),
                Err(ending) => {
                    io.handle_closed(socket, (ending == Ending::Reset).then_some(&"reset" as &dyn Display))
                }
            }
        }
    }
}
