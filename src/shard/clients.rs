//! A shard's client connections: their state, their flow control, and how they end.

use std::mem;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::{Host, Shard, TICK};
use crate::commands::Next;
use crate::node::{ClientId, ClientKind, ClientRow, Peer, Session};
use crate::protocol::{Input, Parser};
use crate::replication::{Sender, SocketId, Waiter};
use crate::time::Moment;

/// A connection's commands stop running while this much of its output is queued.
pub(super) const OUTPUT_HIGH_WATER: usize = 256 * 1024;
/// A connection is not read while this much of its input waits only for its turn.
const INPUT_HIGH_WATER: usize = 1 << 20;
/// Replies ahead of a blocked `WAIT` are held this long at most, to go out in one write with its own.
const CORK: Duration = Duration::from_micros(500);

pub(super) struct Client {
    pub session: Session,
    pub input: Input<{ 64 * 1024 }>,
    pub parser: Parser,
    pub sender: Sender,
    pub state: State,
    /// The peer sends no more. What it has sent still runs.
    pub hung_up: bool,
    /// Nothing more is sent to it.
    deaf: bool,
    /// Set once no more of its commands may run: what happens when its output has gone.
    leaving: Option<Next>,
    paused: bool,
    is_listed_dirty: bool,
    is_listed_corked: bool,
    over_soft_limit_since: Option<Moment>,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    /// Has no whole command.
    Idle,
    Runnable,
    /// Has commands in the shard's job, so it must not be removed.
    Running,
    Blocked {
        waiter: Waiter,
        muted: bool,
    },
    /// Waits for its output to drain.
    Congested,
}

impl Client {
    pub fn leave_after(&mut self, next: Next) {
        if !matches!(next, Next::Continue) {
            self.leaving.get_or_insert(next);
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }
}

#[derive(Default)]
pub(super) struct Clients {
    by_socket: Vec<Option<Box<Client>>>,
    len: usize,
    /// Sockets that the end of the turn must look at. Like the next two, it may name some that have gone.
    dirty: Vec<SocketId>,
    corked: Vec<SocketId>,
    /// Sockets that each tick must look at.
    watched: Vec<SocketId>,
    uncork_at: Option<Moment>,
}

impl Clients {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn contains(&self, socket: SocketId) -> bool {
        matches!(self.by_socket.get(socket), Some(Some(_)))
    }

    #[inline]
    pub fn get_mut(&mut self, socket: SocketId) -> Option<&mut Client> {
        self.by_socket.get_mut(socket)?.as_deref_mut()
    }

    pub fn uncork_at(&self) -> Option<Moment> {
        self.uncork_at
    }

    #[inline]
    pub fn mark_dirty(&mut self, socket: SocketId) {
        if !mem::replace(&mut self[socket].is_listed_dirty, true) {
            self.dirty.push(socket);
        }
    }

    #[inline]
    pub fn handle_sent(&mut self, socket: SocketId) {
        let client = &mut self[socket];
        client.sender.handle_sent();
        if !client.sender.queued.is_empty() || client.is_leaving() {
            self.mark_dirty(socket);
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = ClientRow> {
        self.by_socket.iter().flatten().map(|client| ClientRow {
            blocked: matches!(client.state, State::Blocked { .. }),
            input_len: client.input.len(),
            output_len: client.sender.unsent(),
            ..ClientRow::new(&client.session, ClientKind::Normal)
        })
    }

    pub fn sockets_of(&self, is_wanted: impl Fn(ClientId) -> bool) -> Vec<SocketId> {
        let has_wanted_id = |socket: &SocketId| {
            self.by_socket[*socket].as_ref().is_some_and(|client| is_wanted(client.session.id))
        };
        (0..self.by_socket.len()).filter(has_wanted_id).collect()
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

impl<H: Host> Shard<H> {
    pub fn handle_accepted(&mut self, socket: SocketId, peer: Peer) {
        let slots = &mut self.clients.by_socket;
        slots.resize_with(slots.len().max(socket + 1), || None);
        slots[socket] = Some(Box::new(Client {
            session: Session::new(self.common.new_client_id(), peer, self.now.moment),
            input: Input::default(),
            parser: Parser::default(),
            sender: Sender::default(),
            state: State::Idle,
            hung_up: false,
            deaf: false,
            leaving: None,
            paused: false,
            is_listed_dirty: false,
            is_listed_corked: false,
            over_soft_limit_since: None,
        }));
        self.clients.len += 1;
        self.stats.connections += 1;
    }

    #[inline]
    pub(super) fn handle_client_bytes(&mut self, socket: SocketId, bytes: &[u8]) {
        let client = &mut self.clients[socket];
        self.stats.bytes_in += bytes.len() as u64;
        if client.is_leaving() {
            return;
        }
        if client.input.len() + bytes.len() > self.node.config.query_buffer_limit {
            tracing::warn!(
                "Client {} is disconnected: it passed client-query-buffer-limit",
                client.session.peer.remote
            );
            self.stats.query_limit_disconnections += 1;
            return self.disconnect(socket);
        }
        client.input.put(bytes);
        if matches!(client.state, State::Idle) {
            client.state = State::Runnable;
            self.runnable.push_back(socket);
        }
    }

    pub(super) fn handle_client_closed(&mut self, socket: SocketId, is_broken: bool) {
        let client = &mut self.clients[socket];
        client.hung_up = true;
        client.deaf |= is_broken;
        if let State::Idle | State::Blocked { .. } = client.state {
            self.forget_waiter(socket);
            self.clients[socket].leave_after(Next::Close);
        }
        self.clients.mark_dirty(socket);
    }

    /// Ends the connection at the end of this turn, or once its commands in the job have run.
    pub(super) fn disconnect(&mut self, socket: SocketId) {
        self.forget_waiter(socket);
        let client = &mut self.clients[socket];
        client.deaf = true;
        client.leave_after(Next::Close);
        self.clients.mark_dirty(socket);
    }

    fn forget_waiter(&mut self, socket: SocketId) {
        let client = &mut self.clients[socket];
        if let State::Blocked { waiter, .. } = client.state {
            self.waiters.remove(&waiter);
            client.state = State::Idle;
        }
    }

    /// Lets a connection go on after whatever held it.
    #[inline]
    pub(super) fn resume_client(&mut self, socket: SocketId) {
        let client = &mut self.clients[socket];
        if client.input.is_empty() && !client.hung_up {
            client.state = State::Idle;
        } else {
            client.state = State::Runnable;
            self.runnable.push_back(socket);
        }
        self.clients.mark_dirty(socket);
    }

    /// Slows a sender that outruns the server. `has_more` is whether a whole command is left in its input.
    ///
    /// One that waits for its output to drain is still read, as many clients write a whole pipeline
    /// before they read a reply.
    #[inline]
    pub(super) fn pace_reading(&mut self, socket: SocketId, has_more: bool) {
        let client = &mut self.clients[socket];
        let paused = has_more && client.input.len() > INPUT_HIGH_WATER;
        if mem::replace(&mut client.paused, paused) != paused {
            self.host.set_reading(socket, !paused);
            self.clients.watched.extend(paused.then_some(socket));
        }
    }

    pub(super) fn tick_clients(&mut self) {
        let mut watched = mem::take(&mut self.clients.watched);
        watched.sort_unstable();
        watched.dedup();
        for socket in watched {
            let Some(client) = self.clients.get_mut(socket) else { continue };
            // Only reading shows whether a waiter's peer has gone.
            if matches!(client.state, State::Blocked { waiter, .. } if self.now.moment.since(waiter.since) >= TICK)
            {
                self.pace_reading(socket, false);
            } else if client.paused {
                self.clients.watched.push(socket);
            }
            self.clients.mark_dirty(socket);
        }
    }

    pub(super) fn flush_clients(&mut self) {
        let uncorks =
            self.clients.uncork_at.is_some_and(|at| at <= self.now.moment || self.waiters.is_empty());
        if uncorks {
            self.clients.uncork_at = None;
            while let Some(socket) = self.clients.corked.pop() {
                if let Some(client) = self.clients.get_mut(socket) {
                    client.is_listed_corked = false;
                    self.clients.mark_dirty(socket);
                }
            }
        }
        let mut dirty = mem::take(&mut self.clients.dirty);
        dirty.drain(..).for_each(|socket| self.flush_client(socket, !uncorks));
        dirty.append(&mut self.clients.dirty);
        self.clients.dirty = dirty;
    }

    #[inline]
    fn flush_client(&mut self, socket: SocketId, may_cork: bool) {
        let (Some(client), now) = (self.clients.get_mut(socket), self.now.moment) else { return };
        client.is_listed_dirty = false;
        let was_over_soft_limit = client.over_soft_limit_since.is_some();
        let limit = &self.node.config.output_limits.normal;
        if limit.is_exceeded(client.sender.unsent(), &mut client.over_soft_limit_since, now) && !client.deaf {
            tracing::warn!(
                "Client {} is disconnected: it passed client-output-buffer-limit",
                client.session.peer.remote
            );
            self.stats.output_limit_disconnections += 1;
            self.disconnect(socket);
        } else if was_over_soft_limit || client.over_soft_limit_since.is_some() {
            self.clients.watched.push(socket);
        }

        let client = &mut self.clients[socket];
        let may_end_soon = matches!(client.state, State::Blocked { waiter, .. } if waiter.since == now && waiter.replicas <= self.feeds.len());
        if client.deaf {
            client.sender = Sender::default();
        } else if may_cork && may_end_soon && !client.sender.queued.is_empty() {
            if !mem::replace(&mut client.is_listed_corked, true) {
                self.clients.corked.push(socket);
                self.clients.uncork_at.get_or_insert(now + CORK);
            }
            return;
        } else {
            self.stats.bytes_out += client.sender.flush(socket, &mut self.host) as u64;
        }

        match client.state {
            State::Running => {}
            _ if client.is_leaving() && client.sender.unsent() == 0 => self.remove_client(socket),
            State::Congested if client.sender.queued.len() < OUTPUT_HIGH_WATER => {
                client.state = State::Runnable;
                self.runnable.push_back(socket);
            }
            _ => {}
        }
    }

    fn remove_client(&mut self, socket: SocketId) {
        let client = self.clients.by_socket[socket].take().expect("the socket is a client's");
        self.clients.len -= 1;
        match client.leaving {
            Some(Next::Link { replica, .. }) if client.deaf || client.hung_up => {
                replica.drop_links("a link closed during the handshake");
                self.host.close(socket);
            }
            Some(Next::Link { replica, shard }) => self.host.hand_over(socket, shard, replica),
            _ => self.host.close(socket),
        }
    }
}
