//! A shard's client connections: their state, their flow control, and how they end.

use std::mem;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::blocking::KeyWait;
use super::holding::Holds;
use super::limits::Outflow;
use super::{Host, Shard, TICK};
use crate::access::{ClientId, Session};
use crate::base::time::Moment;
use crate::commands::{Awaited, ClientState, Error, Next};
use crate::net::{Peer, Sender, SocketId};
use crate::order::BlockedSlotsGuard;
use crate::protocol::{Input, Parser, Reply};
use crate::replication::Waiter;
use crate::stats::{ClientRow, ClientTotals};
use crate::store::Recipient;

/// A connection's commands stop running while this much of its output is queued.
pub(super) const OUTPUT_HIGH_WATER: usize = 256 * 1024;
/// A connection is not read while this much of its input waits only for its turn.
const INPUT_HIGH_WATER: usize = 1 << 20;

/// One whose command is paused is read up to here, as only the end of its input shows that it has left.
const PAUSED_HIGH_WATER: usize = 64 << 20;
/// A peer that has closed its side may still read, but is more likely gone, and replicas may be down for good.
const HELD_AFTER_HANG_UP: Duration = Duration::from_secs(5);

pub(super) struct Client {
    /// Out while its commands are being run.
    pub client_state: Option<Box<ClientState>>,
    pub peer: Peer,
    /// Held from before a blocking command is run until it has its reply.
    pub slots_guard: Option<BlockedSlotsGuard>,
    pub input: Input<{ 64 * 1024 }>,
    pub parser: Parser,
    pub sender: Sender,
    pub outflow: Outflow,
    pub holds: Holds,
    pub state: State,
    /// The peer sends no more. What it has sent still runs.
    pub hung_up: bool,
    /// It has hung up, and most likely does not read either.
    pub has_given_up: bool,
    /// It has hung up and one of its writes has been refused, so the later ones are too.
    pub refusal: Option<Error>,
    pub last_read: Moment,
    /// When its next command began to wait.
    pub paused_since: Option<Moment>,
    /// Nothing more is sent to it.
    pub deaf: bool,
    /// Set once no more of its commands may run: what happens when its output has gone.
    leaving: Option<Next>,
    paused: bool,
    pub is_listed_dirty: bool,
    pub is_listed_corked: bool,
    pub corked_since: Option<Moment>,
    pub over_soft_limit_since: Option<Moment>,
}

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
    OnKeys(KeyWait),
    Awaiting {
        awaited: Awaited,
        muted: bool,
    },
    /// Its next command may not run yet.
    Paused,
    /// Waits for its output to drain.
    Congested,
}

impl Client {
    #[inline]
    pub fn client_state(&self) -> &ClientState {
        self.client_state.as_ref().expect("its commands are not being run")
    }

    #[inline]
    pub fn client_state_mut(&mut self) -> &mut ClientState {
        self.client_state.as_mut().expect("its commands are not being run")
    }

    #[inline]
    pub fn session(&self) -> &Session {
        &self.client_state().session
    }

    #[inline]
    pub fn reply(&mut self) -> Reply<'_> {
        let protocol = self.session().protocol;
        Reply::new(&mut self.sender.queued, protocol)
    }

    /// Whether it has yet to authenticate.
    #[inline]
    pub fn is_stranger(&self) -> bool {
        self.client_state.as_ref().is_some_and(|client_state| client_state.session.login.must_authenticate())
    }

    fn blocked_since(&self) -> Option<Moment> {
        match &self.state {
            State::Blocked { waiter, .. } => Some(waiter.since),
            State::OnKeys(wait) => Some(wait.since),
            _ => None,
        }
    }

    fn has_read_ahead_enough(&self, query_buffer_limit: usize) -> bool {
        matches!(self.state, State::Paused)
            && self.input.len() > PAUSED_HIGH_WATER.min(query_buffer_limit / 2)
    }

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
    pub dirty: Vec<SocketId>,
    pub corked: Vec<SocketId>,
    /// Sockets that each tick must look at.
    pub watched: Vec<SocketId>,
    pub uncork_at: Option<Moment>,
    last_totals: Option<(Moment, ClientTotals)>,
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

    pub fn rows(&self, is_stalled: bool) -> impl Iterator<Item = ClientRow> {
        self.by_socket.iter().flatten().map(move |client| ClientRow {
            blocked: client.blocked_since().is_some() || matches!(client.state, State::Paused),
            is_held: client.holds.first_since().is_some()
                || is_stalled && matches!(client.state, State::Paused),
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

    pub fn sockets_of(&self, is_wanted: impl Fn(ClientId) -> bool) -> Vec<SocketId> {
        self.sockets_where(|client| is_wanted(client.session().id))
    }

    pub fn sockets_where(&self, is_wanted: impl Fn(&Client) -> bool) -> Vec<SocketId> {
        (0..self.by_socket.len())
            .filter(|&socket| self.by_socket[socket].as_deref().is_some_and(&is_wanted))
            .collect()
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
        let session = Session::new(self.shared.new_client_id(), peer, self.now.moment);
        let recipient = Recipient { client: session.id, shard: self.id, socket };
        let slots = &mut self.clients.by_socket;
        slots.resize_with(slots.len().max(socket + 1), || None);
        slots[socket] = Some(Box::new(Client {
            client_state: Some(Box::new(ClientState::new(session, recipient))),
            peer,
            slots_guard: None,
            input: Input::default(),
            parser: Parser::default(),
            sender: Sender::default(),
            outflow: Outflow::default(),
            holds: Holds::default(),
            state: State::Idle,
            hung_up: false,
            has_given_up: false,
            refusal: None,
            last_read: self.now.moment,
            paused_since: None,
            deaf: false,
            leaving: None,
            paused: false,
            is_listed_dirty: false,
            is_listed_corked: false,
            corked_since: None,
            over_soft_limit_since: None,
        }));
        self.clients.len += 1;
        self.stats.connections += 1;
        self.admit_client(socket);
    }

    #[inline]
    pub(super) fn handle_client_bytes(&mut self, socket: SocketId, bytes: &[u8]) {
        let client = &mut self.clients[socket];
        self.stats.bytes_in += bytes.len() as u64;
        if client.is_leaving() {
            return;
        }
        if client.input.len() + bytes.len() > self.server.config.query_buffer_limit {
            tracing::warn!(
                "Client {} is disconnected: it passed client-query-buffer-limit",
                client.peer.remote
            );
            self.stats.query_limit_disconnections += 1;
            return self.disconnect(socket);
        }
        client.input.put(bytes);
        client.last_read = self.now.moment;
        if matches!(client.state, State::Idle) {
            client.state = State::Runnable;
            self.runnable.push_back(socket);
        } else if client.input.len() > INPUT_HIGH_WATER
            && (client.is_stranger() || client.has_read_ahead_enough(self.server.config.query_buffer_limit))
        {
            self.pace_reading(socket, true);
        }
    }

    pub(super) fn handle_client_closed(&mut self, socket: SocketId, is_broken: bool) {
        let client = &mut self.clients[socket];
        client.hung_up = true;
        client.deaf |= is_broken;
        self.note_hang_up(socket);
        let client = &self.clients[socket];
        if matches!(client.state, State::Idle) || client.blocked_since().is_some() {
            self.disconnect_when_flushed(socket);
        }
        self.clients.mark_dirty(socket);
    }

    /// Ends the connection at the end of this turn, or once its commands in the job have run.
    pub(super) fn disconnect(&mut self, socket: SocketId) {
        self.clients[socket].deaf = true;
        self.disconnect_when_flushed(socket);
    }

    pub(super) fn disconnect_when_flushed(&mut self, socket: SocketId) {
        self.abandon_keys(socket);
        let client = &mut self.clients[socket];
        if let State::Blocked { waiter, .. } = client.state {
            self.waiters.remove(&waiter);
            client.state = State::Idle;
        }
        client.leave_after(Next::Close);
        self.clients.mark_dirty(socket);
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
            if self.clients.get_mut(socket).is_some_and(|client| client.hung_up) {
                self.recall_overdue_pops(socket);
            }
            let Some(client) = self.clients.get_mut(socket) else { continue };
            if client.hung_up
                && client
                    .holds
                    .first_since()
                    .is_some_and(|since| self.now.moment.since(since) > HELD_AFTER_HANG_UP)
            {
                self.disconnect(socket);
                continue;
            }
            // Only reading shows whether a waiter's peer has gone.
            let paused_since = client.paused_since.filter(|_| {
                matches!(client.state, State::Paused)
                    && !client.has_read_ahead_enough(self.server.config.query_buffer_limit)
            });
            if client
                .blocked_since()
                .or(paused_since)
                .is_some_and(|since| self.now.moment.since(since) >= TICK)
            {
                self.pace_reading(socket, false);
            } else if client.paused {
                self.clients.watched.push(socket);
            }
            self.clients.mark_dirty(socket);
        }
    }

    pub(super) fn remove_client(&mut self, socket: SocketId) {
        self.end_key_wait(socket);
        let mut client = self.clients.by_socket[socket].take().expect("the socket is a client's");
        client.client_state_mut().modes.end_all(&self.server);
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
