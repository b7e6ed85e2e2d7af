//! Connections that have asked who the primary is, while the group is choosing one.

use std::time::Duration;

use crate::base::time::Moment;
use crate::commands::Lookup;
use crate::net::SocketId;
use crate::shard::clients::{Clients, State};
use crate::shard::env::Env;
use crate::shard::host::Host;

/// The member's thread wakes no shard when its outlook changes.
const LOOK_EVERY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Lookups {
    sockets: Vec<SocketId>,
}

impl Lookups {
    pub fn add(&mut self, socket: SocketId, lookup: Lookup, muted: bool, clients: &mut Clients) {
        clients[socket].state = State::OnPrimary { lookup, muted };
        self.sockets.push(socket);
    }

    #[inline]
    pub fn poll(&mut self, clients: &mut Clients, env: &Env<impl Host>) {
        self.sockets.retain(|&socket| !answer_if_due(socket, clients, env));
    }

    #[inline]
    pub fn next_deadline(&self, now: Moment) -> Option<Moment> {
        (!self.sockets.is_empty()).then(|| now + LOOK_EVERY)
    }
}

/// Returns whether the wait is over.
#[cold]
fn answer_if_due(socket: SocketId, clients: &mut Clients, env: &Env<impl Host>) -> bool {
    let Some(client) = clients.get_mut(socket) else { return true };
    let State::OnPrimary { lookup, muted } = client.state else { return true };
    if !lookup.is_due(&env.server, env.now.moment) {
        return false;
    }
    if !muted {
        lookup.answer(&env.server, env.now.moment, &mut client.reply());
    }
    clients.resume(socket);
    true
}
