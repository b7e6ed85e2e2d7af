//! A shard's side of blocking commands and subscriptions: the timeouts, and the notices that other
//! shards' batches leave in its slice.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::batch::Dependent;
use super::clients::State;
use super::{Host, Shard};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::commands::{Error, write_publication};
use crate::net::SocketId;
use crate::protocol::Reply;
use crate::store::{Blocked, Departure, Notice};

/// A connection's wait for keys.
pub(super) struct KeyWait {
    blocked: Arc<Blocked>,
    pub since: Moment,
    deadline: Moment,
    muted: bool,
}

impl<H: Host> Shard<H> {
    pub(super) fn block(
        &mut self,
        socket: SocketId,
        blocked: Arc<Blocked>,
        timeout: Option<Duration>,
        muted: bool,
    ) {
        let (since, client) = (self.now.moment, &mut self.clients[socket]);
        let deadline = since + timeout.unwrap_or(Duration::MAX);
        client.state = State::OnKeys(KeyWait { blocked, since, deadline, muted });
        self.key_waits.insert((deadline, socket));
        if client.hung_up || client.is_leaving() {
            self.disconnect_when_flushed(socket);
        }
        self.clients.mark_dirty(socket);
    }

    pub(super) fn time_out_key_waits(&mut self) {
        while let Some(&(deadline, socket)) =
            self.key_waits.first().filter(|(deadline, _)| *deadline <= self.now.moment)
        {
            self.key_waits.remove(&(deadline, socket));
            self.give_up_keys(socket, None);
        }
    }

    /// Answers as for a timeout, or with `error`. If it is being served just now, that reply stands.
    pub(super) fn give_up_keys(&mut self, socket: SocketId, error: Option<Error>) {
        let Some(wait) = self.abandon_keys(socket) else { return };
        let mut reply = Reply::new(&mut self.clients[socket].sender.queued, wait.blocked.retry.protocol);
        match error {
            _ if wait.muted => {}
            None => reply.null_array(),
            Some(error) => reply.error(error),
        }
        self.resume_client(socket);
    }

    pub(super) fn abandon_keys(&mut self, socket: SocketId) -> Option<KeyWait> {
        let State::OnKeys(wait) = &self.clients[socket].state else { return None };
        if !wait.blocked.abandon() {
            return None;
        }
        self.server.departures.push(Departure::Blocked(wait.blocked.clone()));
        self.end_key_wait(socket)
    }

    pub(super) fn end_key_wait(&mut self, socket: SocketId) -> Option<KeyWait> {
        let client = &mut self.clients[socket];
        match mem::replace(&mut client.state, State::Idle) {
            State::OnKeys(wait) => {
                client.slots_guard = None;
                self.key_waits.remove(&(wait.deadline, socket));
                Some(wait)
            }
            other => {
                client.state = other;
                None
            }
        }
    }

    /// Must come before anything else runs on the slice, so that a connection hears things in order.
    #[inline]
    pub(super) fn deliver_notices(&mut self) {
        let own = self.id;
        let Some(slice) = self.exec().space.slices[own].as_mut().filter(|slice| !slice.notices.is_empty())
        else {
            return;
        };
        for (recipient, mut notice, depends_on) in mem::take(&mut slice.notices) {
            let socket = recipient.socket;
            let mut pop = if let Notice::Served { pop, .. } = &mut notice { pop.take() } else { None };
            let Some(client) = self.clients.get_mut(socket).filter(|client| {
                client.session().id == recipient.client && !(pop.is_some() && (client.hung_up || client.deaf))
            }) else {
                self.held.unsent_pops.extend(pop.map(|pop| *pop));
                continue;
            };
            let (start, is_push) = (client.sender.queued.len(), matches!(notice, Notice::Message(_)));
            match notice {
                Notice::Message(publication)
                    if client.client_state().modes.is_subscribed() && !client.is_leaving() =>
                {
                    write_publication(&mut client.reply(), &publication);
                    self.clients.mark_dirty(socket);
                }
                Notice::Message(_) => {}
                Notice::Served { mut reply, wrote_at, .. } => {
                    let Some(wait) = self.end_key_wait(socket) else { continue };
                    let client = &mut self.clients[socket];
                    if wait.muted {
                        pop = None;
                    } else {
                        Reply::new(&mut client.sender.queued, wait.blocked.retry.protocol).append(&mut reply);
                    }
                    if let Some(offset) = wrote_at {
                        client.client_state_mut().session.last_write =
                            Some((self.server.dataset_id, Offset(offset)));
                    }
                    self.resume_client(socket);
                }
            }
            let len = self.clients[socket].sender.queued.len() - start;
            self.hold(
                socket,
                std::iter::once(Dependent { start, len, offset: Offset(depends_on), pop }),
                is_push,
            );
        }
    }
}
