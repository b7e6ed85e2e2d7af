//! Commands that have to wait: under `CLIENT PAUSE`, during a change of role or a shutdown, or for a slow disk.

use std::mem;

use super::clients::State;
use super::work::Work;
use super::{Host, Shard};
use crate::commands::{Command, Flags};
use crate::node::Pause;
use crate::order::Batch;
use crate::replication::SocketId;

#[derive(Default)]
pub(super) struct Paused {
    /// It may name some that have gone.
    sockets: Vec<SocketId>,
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
        Pause::Succession => writes && !command.has(Flags::PUBSUB) || command.name.starts_with("wait"),
        Pause::Stream => writes,
        Pause::Everything => !command.has(Flags::NEVER_PAUSED) && command.name != "auth",
    }
}

impl<H: Host> Shard<H> {
    #[inline]
    pub(super) fn pause(&self) -> Pause {
        self.node.pause(self.now.moment)
    }

    pub(super) fn pause_client(&mut self, socket: SocketId, pause: Pause) {
        self.clients[socket].state = State::Paused;
        self.paused.sockets.push(socket);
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
        if self.paused.by == Pause::Nothing || self.pause() >= self.paused.by {
            return;
        }
        let Paused { sockets, batches, .. } = mem::take(&mut self.paused);
        self.unpaused.extend(batches);
        for socket in sockets {
            if self.clients.get_mut(socket).is_some_and(|client| matches!(client.state, State::Paused)) {
                self.resume_client(socket);
            }
        }
    }

    pub(super) fn paused_clients(&self) -> usize {
        let is_paused = |socket: &&SocketId| {
            self.clients.contains(**socket) && matches!(self.clients[**socket].state, State::Paused)
        };
        self.paused.sockets.iter().filter(is_paused).count()
    }
}
