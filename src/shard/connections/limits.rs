//! What turns a client away or ends its connection: protected mode, no room, too much unread output, and idleness.

use std::collections::VecDeque;
use std::time::Duration;

use crate::access::Login;
use crate::base::ClientId;
use crate::base::time::Moment;
use crate::commands::Error;
use crate::net::SocketId;
use crate::shard::clients::{Client, Clients};
use crate::shard::env::Env;
use crate::shard::host::Host;

const PROTECTED: &str = "DENIED Redis is running in protected mode: the default user has no password, so only \
    this host may connect. From this host, send CONFIG SET requirepass PASSWORD, or put requirepass in the config \
    file. If every host that can reach this port is trusted, set protected-mode to no instead.";

/// How long a refused connection has to finish a TLS handshake and hear why.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
/// For each shard. The oldest makes way, as a member needs only one round trip.
const MAX_UNSEATED: usize = 16;
const IDLE_CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Limits {
    refused: VecDeque<(Moment, SocketId, ClientId)>,
    /// Those past `maxclients` that may yet turn out to be a member's links, without which a group cannot recover.
    unseated: VecDeque<(Moment, SocketId, ClientId)>,
    next_idle_check: Moment,
}

impl Limits {
    /// `has_seat` is whether `maxclients` leaves room for it.
    pub fn admit(
        &mut self,
        socket: SocketId,
        has_seat: bool,
        clients: &mut Clients,
        env: &mut Env<impl Host>,
    ) {
        let (client, access) = (&mut clients[socket], &env.server.config.access);
        let group = &env.server.config.group;
        let sentinel_password =
            group.is_sentinel_port(client.peer.local).then_some(&*group.sentinel_password);
        client.client_state_mut().session.login =
            sentinel_password.map_or_else(|| Login::new(&access.users), Login::new_on_sentinel_port);
        let has_no_password =
            access.users.default_user().needs_no_password && sentinel_password.is_none_or(str::is_empty);
        let is_protected = access.protected_mode && has_no_password && !client.peer.is_local();
        env.stats.connections += u64::from(has_seat);
        if !has_seat && group.is_on() && !is_protected && sentinel_password.is_none() {
            client.client_state_mut().modes.has_no_seat = true;
            self.unseated.push_back((env.now.moment + REFUSAL_TIME, socket, client.session().id));
            env.stats.rejected_connections += 1;
            self.unseated.retain(|&(_, socket, id)| is_connected(socket, id, clients));
            if self.unseated.len() > MAX_UNSEATED {
                self.unseated.pop_front().into_iter().for_each(|(_, oldest, _)| clients.disconnect(oldest));
            }
            return;
        } else if !has_seat {
            client.reply().error(Error::TOO_MANY_CLIENTS);
            self.refused.push_back((env.now.moment + REFUSAL_TIME, socket, client.session().id));
        } else if is_protected {
            client.reply().error(PROTECTED);
        } else {
            return;
        }
        env.stats.rejected_connections += 1;
        clients.close_when_flushed(socket);
    }

    pub fn tick(&mut self, clients: &mut Clients, env: &Env<impl Host>) {
        let (now, timeout) = (env.now.moment, env.server.config.idle_timeout);
        for queue in [&mut self.refused, &mut self.unseated] {
            while let Some((_, socket, id)) = queue.pop_front_if(|(deadline, ..)| *deadline <= now) {
                if is_connected(socket, id, clients) {
                    clients.disconnect(socket);
                }
            }
        }
        if timeout.is_zero() || now < self.next_idle_check {
            return;
        }
        self.next_idle_check = now + IDLE_CHECK_EVERY;
        let is_overdue =
            |client: &Client| client.idle_since().is_some_and(|since| now.since(since) > timeout);
        clients.sockets_where(is_overdue).into_iter().for_each(|socket| clients.disconnect(socket));
    }
}

fn is_connected(socket: SocketId, id: ClientId, clients: &Clients) -> bool {
    clients.get(socket).is_some_and(|client| client.id == id)
}

/// `client-output-buffer-limit`.
#[inline]
pub fn check_output(socket: SocketId, clients: &mut Clients, env: &mut Env<impl Host>) {
    let (client, limits) = (&mut clients[socket], &env.server.config.output_limits);
    let was_over_soft_limit = client.outflow.over_soft_limit_since.is_some();
    let is_subscriber =
        client.client_state.as_ref().is_some_and(|client_state| client_state.modes.is_subscribed());
    let limit = if is_subscriber { &limits.pubsub } else { &limits.normal };
    let limit = limit.forgiving(client.outflow.forgiven(&client.sender, !is_subscriber));
    if limit.is_exceeded(client.sender.unsent(), &mut client.outflow.over_soft_limit_since, env.now.moment)
        && !client.is_deaf()
    {
        tracing::warn!("Client {} is disconnected: it passed client-output-buffer-limit", client.peer.remote);
        env.stats.output_limit_disconnections += 1;
        clients.disconnect(socket);
    } else if was_over_soft_limit || client.outflow.over_soft_limit_since.is_some() {
        clients.watch(socket);
    }
}
