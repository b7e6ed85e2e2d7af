//! Commands that have to wait: under `CLIENT PAUSE`, during a stall, a change of role or a shutdown, or for a slow disk.

use std::collections::VecDeque;

use crate::base::time::Moment;
use crate::commands::{Aim, Command, Error, Flags};
use crate::control::{Pause, Stall};
use crate::net::SocketId;
use crate::shard::batch::Batch;
use crate::shard::clients::{Client, Clients, State};
use crate::shard::confirmations::Confirmations;
use crate::shard::env::Env;
use crate::shard::host::Host;

const STALLED: Error =
    Error::coded("NOREPLICAS earlier writes are not being confirmed, so this one has not run");

const ABANDONED: Error =
    Error::coded("ERR the connection was closed while writes had to wait, so this command has not run");

#[derive(Default)]
pub struct Paused {
    /// Each with the moment at which it began to wait, oldest first. It may name some that have gone.
    sockets: VecDeque<(Moment, SocketId)>,
    /// Commands that had been gathered, but had no ticket yet, when the pause began.
    batches: Vec<Batch>,
    /// Those of them that it has let go of since, and others that are next in line.
    resumed: Vec<Batch>,
    /// The widest pause that any of them has met.
    by: Pause,
}

/// `writes` is whether the command, or the transaction that it runs, would take an offset.
#[inline]
fn holds_back(pause: Pause, command: &Command, writes: bool) -> bool {
    match pause {
        Pause::Nothing | Pause::Slots => false,
        // Sentinel's hellos share a connection with its PING.
        Pause::Writes => writes && !command.has(Flags::PUBSUB),
        Pause::CatchUp => writes && !command.has(Flags::PUBSUB) || command.name.starts_with("wait"),
        Pause::Stream => writes,
        Pause::Everything => !command.has(Flags::NEVER_PAUSED) && command.name != "auth",
    }
}

/// The pause that the command has to wait out, if there is one. `pause` is what holds, and is not `Nothing`.
pub fn cause_to_wait(
    pause: Pause,
    command: &Command,
    writes: bool,
    aim: Aim,
    env: &Env<impl Host>,
) -> Option<Pause> {
    let cluster = &env.server.cluster;
    let is_frozen = || {
        cluster.is_waiting(env.now.moment)
            && cluster.handover().is_some_and(|handover| aim.meets(&handover.slots))
    };
    holds_back(pause, command, writes).then_some(pause).or_else(|| is_frozen().then_some(Pause::Slots))
}

/// What holds for commands that have not been gathered yet.
#[inline]
pub fn pause_of_input(confirmations: &Confirmations, env: &Env<impl Host>) -> Pause {
    env.pause().max(confirmations.stalled_since().map_or(Pause::Nothing, |_| Pause::Writes))
}

/// Why a command that would have to wait is refused instead.
#[cold]
pub fn refusal_to_wait(
    client: &Client,
    confirmations: &Confirmations,
    env: &Env<impl Host>,
) -> Option<Error> {
    let (now, stalled_since) = (env.now.moment, confirmations.stalled_since());
    let has_left = client.has_given_up()
        || client.has_hung_up() && stalled_since.is_some_and(|since| now.since(since) >= Stall::AFTER);
    let is_late = client
        .paused_since
        .and_then(|since| end_of_patience(since, confirmations, env))
        .is_some_and(|at| at <= now);
    let awaits_replicas = stalled_since.is_some() && env.server.replicas_awaited() > 0;
    (has_left || is_late).then_some(if awaits_replicas { STALLED } else { ABANDONED })
}

/// `sync-timeout` also limits the wait for the end of a stall.
fn end_of_patience(
    paused_since: Moment,
    confirmations: &Confirmations,
    env: &Env<impl Host>,
) -> Option<Moment> {
    let settings = &env.server.config.failover;
    confirmations
        .stalled_since()
        .filter(|_| env.server.replicas_awaited() > 0 && !settings.sync_timeout.is_zero())?;
    Some(paused_since + settings.sync_timeout)
}

fn still_waits(&(since, socket): &(Moment, SocketId), clients: &Clients) -> bool {
    clients.get(socket).is_some_and(|client| client.is_paused() && client.paused_since == Some(since))
}

impl Paused {
    pub fn add(&mut self, socket: SocketId, client: &mut Client, pause: Pause, now: Moment) {
        client.state = State::Paused;
        self.sockets.push_back((*client.paused_since.get_or_insert(now), socket));
        self.by = self.by.max(pause);
    }

    #[inline]
    pub fn has_clients(&self) -> bool {
        !self.sockets.is_empty()
    }

    pub fn sockets(&self, clients: &Clients) -> impl Iterator<Item = SocketId> {
        self.sockets.iter().filter(|entry| still_waits(entry, clients)).map(|&(_, socket)| socket)
    }

    /// Takes out of a batch that is trying again for its ticket what may not run now, and gives the rest.
    pub fn sift(&mut self, mut batch: Batch, env: &Env<impl Host>) -> Option<Batch> {
        let pause = env.pause().min(Pause::Stream);
        if pause != Pause::Nothing && (batch.writes() || env.server.cluster.waits_until.is_some()) {
            let held =
                batch.split_off(|op| cause_to_wait(pause, op.command, op.writes, op.aim, env).is_some());
            self.batches.extend((!held.is_empty()).then_some(held));
            self.by = self.by.max(pause);
        }
        (!batch.is_empty()).then_some(batch)
    }

    /// For commands that have been left out of a batch.
    pub fn resume_later(&mut self, batch: Batch) {
        self.resumed.push(batch);
    }

    #[inline]
    pub fn take_resumed(&mut self) -> Option<Batch> {
        self.resumed.pop()
    }

    /// Lets everything try again once the pause has become narrower, and each client once its time is up.
    #[inline]
    pub fn poll(&mut self, clients: &mut Clients, confirmations: &mut Confirmations, env: &Env<impl Host>) {
        if self.by == Pause::Nothing {
            return;
        }
        let is_lifted = pause_of_input(confirmations, env) < self.by;
        while (is_lifted || self.first_timeout(confirmations, env).is_some_and(|at| at <= env.now.moment))
            && let Some(entry @ (since, socket)) = self.sockets.pop_front()
        {
            if still_waits(&entry, clients) {
                clients.resume(socket);
                if self.by == Pause::Writes {
                    confirmations.note_time_paused(since, env);
                }
            }
        }
        if is_lifted {
            self.resumed.append(&mut self.batches);
            self.by = Pause::Nothing;
        }
    }

    /// Forgets those that have gone, and gives those that are about to be refused their turn.
    pub fn tick(&mut self, clients: &mut Clients, confirmations: &Confirmations, env: &Env<impl Host>) {
        self.sockets.retain(|entry @ &(_, socket)| {
            if still_waits(entry, clients) && refusal_to_wait(&clients[socket], confirmations, env).is_some()
            {
                clients.resume(socket);
            }
            still_waits(entry, clients)
        });
    }

    #[inline]
    fn first_timeout(&self, confirmations: &Confirmations, env: &Env<impl Host>) -> Option<Moment> {
        end_of_patience(self.sockets.front()?.0, confirmations, env)
    }

    #[inline]
    pub fn next_deadline(&self, confirmations: &Confirmations, env: &Env<impl Host>) -> Option<Moment> {
        let pause_ends =
            env.server.client_pause.map(|pause| pause.until).filter(|&until| until > env.now.moment);
        let freeze_ends = env.server.cluster.waits_until.filter(|&until| until > env.now.moment);
        pause_ends.into_iter().chain(freeze_ends).chain(self.first_timeout(confirmations, env)).min()
    }
}
