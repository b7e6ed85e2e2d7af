//! Moves connections to the shards that are to serve them, as the load gathers on few threads or spreads to more.
//!
//! A connection that is in use stops being read, and moves once it has all its replies. The move takes a ticket, so
//! every barrier finds the connection on exactly one shard.

use std::time::Duration;

use super::clients::{Client, Clients};
use super::host::Parcel;
use super::message::{Inbox, JobMessage, Step};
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

struct Move {
    socket: SocketId,
    client: ClientId,
    to: ShardId,
    /// How many shards were serving connections.
    among: usize,
    deadline: Moment,
}

/// Oldest first.
#[derive(Default)]
pub struct Moves(Vec<Move>);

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
            self.0.push(Move { socket, client: client.id, to, among, deadline: env.now.moment + PATIENCE });
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        self.0.first().map(|oldest| oldest.deadline)
    }

    /// Reads those again that cannot move after all.
    pub fn give_up_stuck(&mut self, clients: &mut Clients, env: &mut Env<impl Host>) {
        self.0.retain(|under_way| {
            let client = clients.get_mut(under_way.socket);
            let Some(client) = client.filter(|client| client.id == under_way.client) else { return false };
            client.is_moving = env.now.moment < under_way.deadline && client.may_move();
            if !client.is_moving {
                env.host.set_reading(under_way.socket, client.is_reading());
            }
            client.is_moving
        });
    }

    /// Sends off those that are ready. The shard must be one that may take a ticket.
    pub fn send_ready(&mut self, clients: &mut Clients, inbox: &mut Inbox, env: &mut Env<impl Host>) {
        self.give_up_stuck(clients, env);
        self.0.retain(|&Move { socket, to, among, .. }| {
            if !(clients[socket].is_at_rest() && env.host.is_quiet(socket)) {
                return true;
            }
            let claim = env.shared.sequencer.claim(to);
            let stamp = env.shared.sequencer.take_ticket(env.now.unix_ms(), Advance::Stay, || true);
            let turn = stamp.map(|stamp| {
                let mut client = clients.take(socket);
                (client.is_moving, client.placed_among) = (false, among);
                (stamp, Step::Admit(Traveller { socket: env.host.detach(socket), client }))
            });
            inbox.send(to, JobMessage::Turn { claim, turn }, env);
            stamp.is_none()
        });
    }
}

impl Traveller {
    pub fn arrive(self, clients: &mut Clients, env: &mut Env<impl Host>) {
        let (socket, mut client) = (env.host.attach(self.socket), self.client);
        let recipient = &mut client.client_state_mut().modes.recipient;
        (recipient.shard, recipient.socket) = (env.id, socket);
        clients.insert(socket, client);
        env.stats.connections_moved += 1;
    }
}
