//! The limits that end a client's connection: no room, too much unread output, and idleness.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::clients::{Client, OUTPUT_HIGH_WATER, State};
use super::{Host, Shard};
use crate::access::ClientId;
use crate::base::time::Moment;
use crate::commands::Next;
use crate::net::{Peer, Sender, SocketId};
use crate::protocol::Parser;

/// How long a refused connection has to finish a TLS handshake and hear why.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
const IDLE_CHECK_EVERY: Duration = Duration::from_secs(1);
/// Anyone who can reach the port can cause that message.
const LOG_HTTP_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Deadlines {
    refused: VecDeque<(Moment, SocketId, ClientId)>,
    next_idle_check: Moment,
    quiet_about_http_until: Moment,
}

/// What a client's output has been doing.
#[derive(Default)]
pub(super) struct Outflow {
    left_queued: usize,
    largest_burst: usize,
    last_sent: Moment,
}

impl Outflow {
    /// The most that was queued between two flushes. The client could not have read it sooner, so it does
    /// not count toward the hard limit. `ReplyMeter` bounds what one batch may add.
    ///
    /// Where output comes only from the client's commands, neither does what they may run behind.
    #[inline]
    pub fn forgiven(&mut self, sender: &Sender, is_asked_for: bool) -> usize {
        let burst = sender.queued.len().saturating_sub(self.left_queued);
        self.largest_burst = self.largest_burst.max(burst).min(sender.unsent());
        let ahead = sender.unsent() - sender.queued.len() + OUTPUT_HIGH_WATER;
        self.largest_burst + if is_asked_for { ahead } else { 0 }
    }

    #[inline]
    pub fn note_flush(&mut self, sender: &Sender, sent: usize, now: Moment) {
        self.left_queued = sender.queued.len();
        if sent > 0 {
            self.last_sent = now;
        }
    }
}

impl<H: Host> Shard<H> {
    /// In place of `handle_accepted`, for a connection beyond `maxclients`.
    pub fn handle_surplus(&mut self, socket: SocketId, peer: Peer) {
        self.handle_accepted(socket, peer);
        self.stats.connections -= 1;
        self.stats.rejected_connections += 1;
        let client = &mut self.clients[socket];
        client.sender.queued.clear();
        client.reply().error("ERR max number of clients reached");
        client.leave_after(Next::Close);
        self.deadlines.refused.push_back((self.now.moment + REFUSAL_TIME, socket, client.session().id));
        self.clients.mark_dirty(socket);
    }

    /// The `commands` in `input` were cut off a run. They are read again once its replies have gone.
    #[cold]
    pub(super) fn put_off(&mut self, socket: SocketId, commands: usize, input: &[u8]) {
        let client = &mut self.clients[socket];
        client.input.put_back(input);
        client.parser = Parser::default();
        self.stats.commands = self.stats.commands.saturating_sub(commands as u64);
    }

    #[cold]
    pub(super) fn drop_for_output(&mut self, socket: SocketId) {
        let address = self.clients[socket].peer.remote;
        tracing::warn!("Client {address} is disconnected: it passed client-output-buffer-limit");
        self.stats.output_limit_disconnections += 1;
        self.disconnect(socket);
    }

    #[cold]
    pub(super) fn drop_for_http(&mut self, socket: SocketId) {
        let client = &mut self.clients[socket];
        if self.now.moment >= self.deadlines.quiet_about_http_until {
            self.deadlines.quiet_about_http_until = self.now.moment + LOG_HTTP_EVERY;
            tracing::warn!("Client {} is disconnected: it sent an HTTP request", client.peer.remote);
        }
        client.leave_after(Next::Close);
    }

    /// A file or a primary may bring keys for a database that `SELECT` refuses.
    pub(super) fn warn_of_hidden_keys(&self) {
        let slice = self.exec.as_ref().and_then(|exec| exec.space.slices[self.id].as_ref());
        let (databases, last) =
            (self.server.config.databases, slice.and_then(|slice| slice.tables().next_back()));
        if let Some((db, _)) = last.filter(|(db, table)| *db >= databases && !table.is_empty())
            && !self.shared.has_warned_of_hidden_keys.swap(true, Relaxed)
        {
            tracing::warn!(
                "Database {db} has keys, but databases is {databases}. They are kept; restart with more to select them"
            );
        }
    }

    pub(super) fn drop_overdue_clients(&mut self) {
        let (now, timeout) = (self.now.moment, self.server.config.idle_timeout);
        while let Some((_, socket, id)) =
            self.deadlines.refused.pop_front_if(|(deadline, ..)| *deadline <= now)
        {
            let client_state = self.clients.get_mut(socket).and_then(|client| client.client_state.as_ref());
            if client_state.is_some_and(|client_state| client_state.session.id == id) {
                self.disconnect(socket);
            }
        }
        if timeout.is_zero() || now < self.deadlines.next_idle_check {
            return;
        }
        self.deadlines.next_idle_check = now + IDLE_CHECK_EVERY;
        let is_overdue =
            |client: &Client| client.idle_since().is_some_and(|since| now.since(since) > timeout);
        self.clients.sockets_where(is_overdue).into_iter().for_each(|socket| self.disconnect(socket));
    }
}

impl Client {
    /// `None` while it is the one that waits: for its turn, for a reply or for messages.
    fn idle_since(&self) -> Option<Moment> {
        if !matches!(self.state, State::Idle | State::Congested) || self.holds.first_since().is_some() {
            return None;
        }
        let modes = &self.client_state().modes;
        let listens = (modes.is_subscribed() || modes.monitor.is_some()) && !self.is_leaving();
        (!listens).then(|| self.session().last_active.max(self.outflow.last_sent))
    }
}
