//! The table of a shard's client connections, with the queue of those that have a command to run.

mod client;
mod holds;

use std::collections::VecDeque;
use std::mem;
use std::ops::{Index, IndexMut};

use super::env::TICK;
use super::{Env, Host};
use crate::base::ClientId;
use crate::base::time::Moment;
use crate::commands::Next;
use crate::net::SocketId;
use crate::stats::{ClientRow, ClientTotals};

pub use client::{Client, GIVING_UP, KeyWait, OUTPUT_HIGH_WATER, State};
pub use holds::{Hold, Holds, Verdict};

/// A connection is not read while this much of its input waits only for its turn.
const INPUT_HIGH_WATER: usize = 1 << 20;

#[derive(Default)]
pub struct Clients {
    by_socket: Vec<Option<Box<Client>>>,
    len: usize,
    /// Like the next two, it may name some that have gone.
    runnable: VecDeque<SocketId>,
    /// Sockets that the end of the turn must look at.
    dirty: Vec<SocketId>,
    /// Sockets that the next tick must look at.
    watched: Vec<SocketId>,
    last_totals: Option<(Moment, ClientTotals)>,
}

impl Clients {
    pub fn insert(&mut self, socket: SocketId, client: Box<Client>) {
        self.by_socket.resize_with(self.by_socket.len().max(socket + 1), || None);
        self.by_socket[socket] = Some(client);
        self.len += 1;
    }

    /// Its socket stays open.
    pub fn take(&mut self, socket: SocketId) -> Box<Client> {
        self.len -= 1;
        let mut client = self.by_socket[socket].take().expect("the socket is a client's");
        (client.is_listed_dirty, client.outflow.is_listed_corked) = (false, false);
        client
    }

    /// Closes its socket, or hands that over as a replica's link. It must wait for nothing.
    pub fn remove(&mut self, socket: SocketId, env: &mut Env<impl Host>) {
        let mut client = self.take(socket);
        client.client_state_mut().modes.end_all(&env.server);
        if client.is_member_link() {
            return env.host.hand_to_group(socket);
        }
        match client.into_link() {
            Some((replica, shard)) => env.host.hand_over(socket, shard, replica),
            None => env.host.close(socket),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn contains(&self, socket: SocketId) -> bool {
        self.get(socket).is_some()
    }

    #[inline]
    pub fn get(&self, socket: SocketId) -> Option<&Client> {
        self.by_socket.get(socket)?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, socket: SocketId) -> Option<&mut Client> {
        self.by_socket.get_mut(socket)?.as_deref_mut()
    }

    pub fn sockets_of(&self, is_wanted: impl Fn(ClientId) -> bool) -> Vec<SocketId> {
        self.sockets_where(|client| is_wanted(client.session().id))
    }

    pub fn sockets_where(&self, is_wanted: impl Fn(&Client) -> bool) -> Vec<SocketId> {
        (0..self.by_socket.len()).filter(|&socket| self.get(socket).is_some_and(&is_wanted)).collect()
    }

    /// Returns false if the connection is past its limit, and must end.
    #[inline]
    #[must_use]
    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], env: &mut Env<impl Host>) -> bool {
        let (client, limit) = (&mut self[socket], env.server.config.query_buffer_limit);
        env.stats.bytes_in += bytes.len() as u64;
        if client.is_leaving() {
            return true;
        }
        if client.input.len() + bytes.len() > limit {
            tracing::warn!(
                "Client {} is disconnected: it passed client-query-buffer-limit",
                client.peer.remote
            );
            env.stats.query_limit_disconnections += 1;
            return false;
        }
        client.input.put(bytes);
        client.bytes_in += bytes.len() as u64;
        client.last_read = env.now.moment;
        if matches!(client.state, State::Idle) {
            self.make_runnable(socket);
        } else if client.input.len() > INPUT_HIGH_WATER
            && (client.is_stranger() || client.has_read_ahead_enough(limit))
        {
            self.pace_reading(socket, true, env);
        }
        true
    }

    #[inline]
    pub fn handle_sent(&mut self, socket: SocketId) {
        let client = &mut self[socket];
        client.sender.handle_sent();
        if !client.sender.queued.is_empty() || client.is_leaving() {
            self.mark_dirty(socket);
        }
    }

    /// Ends the connection at the end of this turn, or once its commands in the job have run.
    /// For one that may be blocked, use `Connections::disconnect`.
    pub fn disconnect(&mut self, socket: SocketId) {
        self[socket].deafen();
        self.close_when_flushed(socket);
    }

    pub fn close_when_flushed(&mut self, socket: SocketId) {
        self[socket].leave_after(Next::Close);
        self.mark_dirty(socket);
    }

    #[inline]
    pub fn make_runnable(&mut self, socket: SocketId) {
        self[socket].state = State::Runnable;
        self.runnable.push_back(socket);
    }

    /// The same, ahead of all others.
    pub fn run_next(&mut self, socket: SocketId) {
        self[socket].state = State::Runnable;
        self.runnable.push_front(socket);
    }

    #[inline]
    pub fn has_runnable(&self) -> bool {
        !self.runnable.is_empty()
    }

    /// Leaves it idle.
    #[inline]
    pub fn take_runnable(&mut self) -> Option<SocketId> {
        loop {
            let socket = self.runnable.pop_front()?;
            if let Some(client) =
                self.get_mut(socket).filter(|client| matches!(client.state, State::Runnable))
            {
                client.state = State::Idle;
                if !client.is_leaving() {
                    return Some(socket);
                }
            }
        }
    }

    /// Lets a connection go on after whatever held it.
    #[inline]
    pub fn resume(&mut self, socket: SocketId) {
        let client = &mut self[socket];
        if client.input.is_empty() && !client.has_hung_up() {
            client.state = State::Idle;
        } else {
            self.make_runnable(socket);
        }
        self.mark_dirty(socket);
    }

    /// Slows a sender that outruns the server. `has_more` is whether a whole command is left in its input.
    ///
    /// One that waits for its output to drain is still read, as many clients write a whole pipeline
    /// before they read a reply.
    #[inline]
    pub fn pace_reading(&mut self, socket: SocketId, has_more: bool, env: &mut Env<impl Host>) {
        let client = &mut self[socket];
        let is_reading = !has_more || client.input.len() <= INPUT_HIGH_WATER;
        if mem::replace(&mut client.is_reading, is_reading) != is_reading {
            env.host.set_reading(socket, is_reading);
            self.watched.extend((!is_reading).then_some(socket));
        }
    }

    /// For a watched socket. Only reading shows whether the peer of one that waits has gone.
    pub fn read_on_if_waiting(&mut self, socket: SocketId, env: &mut Env<impl Host>) {
        let client = &self[socket];
        let is_paused =
            client.is_paused() && !client.has_read_ahead_enough(env.server.config.query_buffer_limit);
        let waits_since = client.blocked_since().or(client.paused_since.filter(|_| is_paused));
        if waits_since.is_some_and(|since| env.now.moment.since(since) >= TICK) {
            self.pace_reading(socket, false, env);
        } else if !client.is_reading {
            self.watch(socket);
        }
    }

    #[inline]
    pub fn mark_dirty(&mut self, socket: SocketId) {
        if !mem::replace(&mut self[socket].is_listed_dirty, true) {
            self.dirty.push(socket);
        }
    }

    /// Those that `visit` marks are left for the next time.
    #[inline]
    pub fn for_each_dirty(&mut self, mut visit: impl FnMut(&mut Clients, SocketId)) {
        let mut dirty = mem::take(&mut self.dirty);
        for socket in dirty.drain(..) {
            if let Some(client) = self.get_mut(socket) {
                client.is_listed_dirty = false;
                visit(self, socket);
            }
        }
        dirty.append(&mut self.dirty);
        self.dirty = dirty;
    }

    pub fn watch(&mut self, socket: SocketId) {
        self.watched.push(socket);
    }

    pub fn take_watched(&mut self) -> Vec<SocketId> {
        let mut watched = mem::take(&mut self.watched);
        watched.retain(|&socket| self.contains(socket));
        watched.sort_unstable();
        watched.dedup();
        watched
    }

    /// After a change that was not announced key by key.
    pub fn invalidate_caches(&mut self) {
        for socket in self.sockets_where(|_| true) {
            if let Some(invalidation) = self[socket].client_state().invalidation_of_everything() {
                self[socket].invalidate(invalidation);
                self.mark_dirty(socket);
            }
        }
    }

    pub fn rows(&self, is_stalled: bool) -> impl Iterator<Item = ClientRow> {
        self.by_socket.iter().flatten().map(move |client| ClientRow {
            blocked: client.blocked_since().is_some() || client.is_paused(),
            is_held: client.holds.first_since().is_some() || is_stalled && client.is_paused(),
            input_len: client.input.len(),
            input_room: client.input.room(),
            output_len: client.sender.unsent(),
            ..client.client_state().modes.row(client.session())
        })
    }

    /// Every barrier asks for it, so many connections are walked only once in a tick.
    pub fn totals(&mut self, now: Moment) -> ClientTotals {
        const FEW: usize = 128;
        if let Some((_, totals)) =
            self.last_totals.filter(|(taken, _)| self.len > FEW && now.since(*taken) < TICK)
        {
            return totals;
        }
        let each = self.by_socket.iter().flatten().map(|client| {
            let input = &client.input;
            client.client_state().modes.totals(input.len(), input.room(), client.sender.unsent())
        });
        self.last_totals.insert((now, each.fold(ClientTotals::default(), ClientTotals::join))).1
    }
}

impl Index<SocketId> for Clients {
    type Output = Client;

    #[inline]
    fn index(&self, socket: SocketId) -> &Client {
        self.by_socket[socket].as_ref().expect("the socket is a client's")
    }
}

impl IndexMut<SocketId> for Clients {
    #[inline]
    fn index_mut(&mut self, socket: SocketId) -> &mut Client {
        self.by_socket[socket].as_mut().expect("the socket is a client's")
    }
}
