//! Moves connections to the shards that are to serve them, as the load gathers on few threads or spreads to more.
//!
//! A connection that is in use stops being read, and moves once it has all its replies. The move takes a ticket with a
//! claim on the other shard, so every barrier finds the connection on exactly one. It needs no slice, so no script delays it.

use std::time::Duration;

use super::clients::{Client, Clients};
use super::host::Parcel;
use super::message::{Inbox, JobMessage, Message};
use super::{Env, Host};
use crate::base::ClientId;
use crate::base::time::Moment;
use crate::net::SocketId;
use crate::order::Advance;
use crate::store::ShardId;

/// A move that takes longer is given up, as a hang-up goes unnoticed meanwhile. It is tried again after the next reply.
const PATIENCE: Duration = Duration::from_millis(20);

/// A connection between two shards.
pub struct Traveller {
    socket: Parcel,
    client: Box<Client>,
}

struct Departure {
    socket: SocketId,
    client: ClientId,
    to: ShardId,
    /// How many shards were serving connections.
    among: usize,
    deadline: Moment,
}

#[derive(Default)]
pub struct Moves {
    /// Oldest first.
    departures: Vec<Departure>,
    arrivals: Vec<Traveller>,
}

impl Moves {
    /// For a connection that has just been sent replies.
    #[inline]
    pub fn consider(&mut self, socket: SocketId, clients: &mut Clients, env: &mut Env<impl Host>) {
        let among = env.shared.serving_shards();
        if clients[socket].placed_among != among {
            self.begin(socket, among, &mut clients[socket], env);
        }
    }

    #[cold]
    fn begin(&mut self, socket: SocketId, among: usize, client: &mut Client, env: &mut Env<impl Host>) {
        if client.is_moving || !client.may_move() {
            return;
        }
        let to = client.id.0 as usize % among;
        if to == env.id {
            client.placed_among = among;
        } else {
            client.is_moving = true;
            env.host.set_reading(socket, false);
            self.departures.push(Departure {
                socket,
                client: client.id,
                to,
                among,
                deadline: env.now.moment + PATIENCE,
            });
        }
    }

    #[inline]
    pub fn has_departures(&self) -> bool {
        !self.departures.is_empty()
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        self.departures.first().map(|oldest| oldest.deadline)
    }

    /// Ends a turn: sends off those that are ready, and reads those again that cannot move after all.
    pub fn advance(&mut self, clients: &mut Clients, inbox: &mut Inbox, env: &mut Env<impl Host>) {
        self.departures.retain(|departure| {
            let socket = departure.socket;
            let Some(client) = clients.get(socket).filter(|client| client.id == departure.client) else {
                return false;
            };
            let may_move = env.now.moment < departure.deadline && client.may_move();
            if may_move && !(client.is_at_rest() && env.host.is_quiet(socket)) {
                return true;
            }
            if !(may_move && departure.depart(clients, inbox, env)) {
                clients[socket].is_moving = false;
                env.host.set_reading(socket, clients[socket].is_reading());
            }
            false
        });
    }

    pub fn handle_arrival(&mut self, traveller: Traveller, clients: &mut Clients, env: &mut Env<impl Host>) {
        self.arrivals.push(traveller);
        self.admit_arrivals(clients, env);
    }

    /// One that has come from a shard which has left a barrier waits until this one has too.
    pub fn admit_arrivals(&mut self, clients: &mut Clients, env: &mut Env<impl Host>) {
        if !env.is_at_barrier {
            self.arrivals.drain(..).for_each(|traveller| traveller.arrive(clients, env));
        }
    }
}

impl Departure {
    /// Returns false if a barrier is under way.
    fn depart(&self, clients: &mut Clients, inbox: &mut Inbox, env: &mut Env<impl Host>) -> bool {
        if env.is_at_barrier {
            return false;
        }
        let claim = env.shared.sequencer.claim(self.to);
        if env.shared.sequencer.take_ticket(env.now.unix_ms(), Advance::Stay, || true).is_none() {
            inbox.send(self.to, JobMessage::Turn { claim, turn: None }, env);
            return false;
        }
        let mut client = clients.take(self.socket);
        (client.is_moving, client.placed_among) = (false, self.among);
        let traveller = Traveller { socket: env.host.detach(self.socket), client };
        env.host.post(self.to, Message::arrival(claim, traveller));
        true
    }
}

impl Traveller {
    fn arrive(self, clients: &mut Clients, env: &mut Env<impl Host>) {
        let (socket, mut client) = (env.host.attach(self.socket), self.client);
        let recipient = &mut client.client_state_mut().modes.recipient;
        (recipient.shard, recipient.socket) = (env.id, socket);
        clients.insert(socket, client);
        env.stats.connections_moved += 1;
    }
}
