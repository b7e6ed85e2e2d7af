//! Commands that have to wait: under `CLIENT PAUSE`, during a stall, a change of role or a shutdown, or for a slow disk.

use std::collections::VecDeque;
use std::mem;

use super::batch::Batch;
use super::clients::{Client, State};
use super::work::Work;
use super::{Host, Shard};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::commands::{Command, Error, Flags};
use crate::control::{Pause, Stall};
use crate::net::SocketId;

const STALLED: Error =
    Error::coded("NOREPLICAS earlier writes are not being confirmed, so this one has not run");
const ABANDONED: Error =
    Error::coded("ERR the connection was closed while writes had to wait, so this command has not run");

#[derive(Default)]
pub(super) struct Paused {
    /// Each with the moment at which it began to wait, oldest first. It may name some that have gone.
    sockets: VecDeque<(Moment, SocketId)>,
    /// Commands that had been gathered, but had no ticket yet, when the pause began.
    batches: Vec<Batch>,
    /// The widest pause that any of them has met.
    by: Pause,
}

/// `writes` is whether the command, or the transaction that it runs, would take an offset.
#[inline]
pub(super) fn holds_back(pause: Pause, command: &Command, writes: bool) -> bool {
    match pause {
        Pause::Nothing => false,
        // Sentinel's hellos share a connection with its PING.
        Pause::Writes => writes && !command.has(Flags::PUBSUB),
        Pause::CatchUp => writes && !command.has(Flags::PUBSUB) || command.name.starts_with("wait"),
        Pause::Stream => writes,
        Pause::Everything => !command.has(Flags::NEVER_PAUSED) && command.name != "auth",
    }
}

impl<H: Host> Shard<H> {
    #[inline]
    pub(super) fn pause(&self) -> Pause {
        self.server.pause(self.now.moment)
    }

    /// What holds for commands that have not been gathered yet.
    #[inline]
    pub(super) fn pause_of_input(&self) -> Pause {
        self.pause().max(self.stalling.holds_writes_since.map_or(Pause::Nothing, |_| Pause::Writes))
    }

    /// Why a command that would have to wait is refused instead.
    #[cold]
    pub(super) fn refusal_to_wait(&self, client: &Client) -> Option<Error> {
        let (now, stalled_since) = (self.now.moment, self.stalling.holds_writes_since);
        let has_left = client.has_given_up
            || client.hung_up && stalled_since.is_some_and(|since| now.since(since) >= Stall::AFTER);
        let is_late =
            client.paused_since.and_then(|since| self.end_of_patience(since)).is_some_and(|at| at <= now);
        let awaits_replicas = stalled_since.is_some() && self.server.config.failover.sync_replicas > 0;
        (has_left || is_late).then_some(if awaits_replicas { STALLED } else { ABANDONED })
    }

    /// `sync-timeout` also limits the wait for the end of a stall.
    fn end_of_patience(&self, paused_since: Moment) -> Option<Moment> {
        let settings = &self.server.config.failover;
        self.stalling
            .holds_writes_since
            .filter(|_| settings.sync_replicas > 0 && !settings.sync_timeout.is_zero())?;
        Some(paused_since + settings.sync_timeout)
    }

    pub(super) fn next_pause_timeout(&self) -> Option<Moment> {
        self.end_of_patience(self.paused.sockets.front()?.0)
    }

    pub(super) fn pause_client(&mut self, socket: SocketId, pause: Pause) {
        let client = &mut self.clients[socket];
        client.state = State::Paused;
        self.paused.sockets.push_back((*client.paused_since.get_or_insert(self.now.moment), socket));
        self.paused.by = self.paused.by.max(pause);
    }

    /// Takes out of a batch that is trying again for its ticket what may not run now.
    pub(super) fn without_paused(&mut self, work: Work) -> Option<Work> {
        let pause = self.pause().min(Pause::Stream);
        match work {
            Work::Commands(mut batch) if pause != Pause::Nothing && batch.writes() => {
                let held = batch.split_off(|op| holds_back(pause, op.command, op.writes));
                self.paused.batches.extend((!held.is_empty()).then_some(held));
                self.paused.by = self.paused.by.max(pause);
                (!batch.is_empty()).then_some(Work::Commands(batch))
            }
            work => Some(work),
        }
    }

    /// Lets everything try again once the pause has become narrower.
    #[inline]
    pub(super) fn lift_pause(&mut self) {
        if self.paused.by == Pause::Nothing {
            return;
        }
        let is_lifted = self.pause_of_input() < self.paused.by;
        while (is_lifted || self.next_pause_timeout().is_some_and(|at| at <= self.now.moment))
            && let Some((since, socket)) = self.paused.sockets.pop_front()
        {
            if self.is_paused(since, socket) {
                self.resume_client(socket);
                if self.paused.by == Pause::Writes {
                    self.note_time_held(since, 1);
                }
            }
        }
        if is_lifted {
            self.unpaused.extend(mem::take(&mut self.paused).batches);
        }
    }

    /// Forgets those that have gone, and gives those that are about to be refused their turn.
    pub(super) fn tick_paused(&mut self) {
        for (since, socket) in mem::take(&mut self.paused.sockets) {
            if !self.is_paused(since, socket) {
                continue;
            } else if self.refusal_to_wait(&self.clients[socket]).is_some() {
                self.resume_client(socket);
            } else {
                self.paused.sockets.push_back((since, socket));
            }
        }
    }

    fn is_paused(&self, since: Moment, socket: SocketId) -> bool {
        self.clients.contains(socket)
            && matches!(self.clients[socket].state, State::Paused)
            && self.clients[socket].paused_since == Some(since)
    }

    pub(super) fn paused_clients(&self) -> impl Iterator<Item = SocketId> {
        self.paused
            .sockets
            .iter()
            .filter(|&&(since, socket)| self.is_paused(since, socket))
            .map(|&(_, socket)| socket)
    }

    pub(super) fn stalled_clients(&self) -> impl Iterator<Item = SocketId> {
        self.paused_clients().take_while(|_| self.stalling.holds_writes_since.is_some())
    }

    /// The lowest and highest offset that a held reply or a stalled write waits for.
    pub(super) fn awaited_span(&self) -> Option<(Offset, Offset)> {
        let until = self
            .stalling
            .holds_writes_since
            .filter(|_| !self.paused.sockets.is_empty())
            .map(|_| self.stalling.until);
        match (self.held.span(), until) {
            (Some((lowest, highest)), Some(until)) => Some((lowest.min(until), highest.max(until))),
            (span, until) => span.or(until.zip(until)),
        }
    }
}
