//! Connections that are blocked on keys, and the notices that batches leave for them and for subscribers.

use std::collections::BTreeSet;
use std::{iter, mem};

use crate::base::time::Moment;
use crate::commands::{Error, Next, write_publication};

use crate::net::SocketId;
use crate::protocol::Reply;
use crate::shard::batch::Dependent;
use crate::shard::clients::{Client, Clients, KeyWait, State};
use crate::shard::confirmations::Confirmations;
use crate::shard::env::Env;
use crate::shard::host::Host;
use crate::store::{News, Notice};

#[derive(Default)]
pub struct KeyWaits {
    by_deadline: BTreeSet<(Moment, SocketId)>,
}

impl KeyWaits {
    pub fn len(&self) -> usize {
        self.by_deadline.len()
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        self.by_deadline.first().map(|&(deadline, _)| deadline)
    }

    pub fn block(&mut self, socket: SocketId, wait: KeyWait, clients: &mut Clients) {
        self.by_deadline.insert((wait.deadline, socket));
        let client = &mut clients[socket];
        client.state = State::OnKeys(wait);
        if client.has_hung_up() || client.is_leaving() {
            self.abandon(socket, client);
            client.leave_after(Next::Close);
        }
        clients.mark_dirty(socket);
    }

    #[inline]
    pub fn time_out(&mut self, clients: &mut Clients, now: Moment) {
        while let Some(&(deadline, socket)) =
            self.by_deadline.first().filter(|(deadline, _)| *deadline <= now)
        {
            self.by_deadline.remove(&(deadline, socket));
            self.give_up(socket, None, clients);
        }
    }

    /// Answers as for a timeout, or with `error`. If it is being served just now, that reply stands.
    pub fn give_up(&mut self, socket: SocketId, error: Option<Error>, clients: &mut Clients) {
        let Some(wait) = self.abandon(socket, &mut clients[socket]) else { return };
        let mut reply = Reply::new(&mut clients[socket].sender.queued, wait.blocked.retry.protocol);
        match error {
            _ if wait.muted => {}
            None => reply.null_array(),
            Some(error) => reply.error(error),
        }
        clients.resume(socket);
    }

    /// The server is about to be a replica.
    pub fn evict_all(&mut self, clients: &mut Clients) {
        for (_, socket) in self.by_deadline.clone() {
            clients[socket].leave_after(Next::Close);
            self.give_up(socket, Some(Error::DEMOTED), clients);
        }
    }

    /// Ends its wait with no reply, unless a notice is on its way.
    pub fn abandon(&mut self, socket: SocketId, client: &mut Client) -> Option<KeyWait> {
        let State::OnKeys(wait) = &client.state else { return None };
        if !wait.blocked.abandon() {
            return None;
        }

        self.end(socket, client)
    }

    pub fn end(&mut self, socket: SocketId, client: &mut Client) -> Option<KeyWait> {
        match mem::replace(&mut client.state, State::Idle) {
            State::OnKeys(wait) => {
                client.slots_guard = None;
                self.by_deadline.remove(&(wait.deadline, socket));
                Some(wait)
            }
            other => {
                client.state = other;
                None
            }
        }
    }

    pub fn deliver(
        &mut self,
        Notice { recipient, mut news, depends_on }: Notice,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        env: &Env<impl Host>,
    ) {
        let socket = recipient.socket;
        let mut pop = if let News::Served { pop, .. } = &mut news { pop.take() } else { None };
        let is_there = |client: &&mut Client| {
            client.id == recipient.client && !(pop.is_some() && (client.has_hung_up() || client.is_deaf()))
        };
        let Some(client) = clients.get_mut(socket).filter(is_there) else {
            return pop.into_iter().for_each(|pop| confirmations.add_unsent_pop(*pop));
        };
        let (start, is_push) = (client.sender.queued.len(), !matches!(news, News::Served { .. }));
        match news {
            News::Message(publication) if client.is_subscribed() && !client.is_leaving() => {
                write_publication(&mut client.reply(), &publication);
                clients.mark_dirty(socket);
            }
            News::Message(_) => return,
            News::SlotMoved(channel) => {
                let Client { client_state: Some(client_state), sender, .. } = client else { return };
                client_state.lose_shard_channel(&channel, &mut sender.queued);
                clients.mark_dirty(socket);
            }
            News::Invalidation(invalidation) => {
                client.invalidate(invalidation);
                clients.mark_dirty(socket);
            }
            News::Served { mut reply, wrote_at, .. } => {
                let Some(wait) = self.end(socket, client) else { return };
                if wait.muted {
                    pop = None;
                } else {
                    Reply::new(&mut client.sender.queued, wait.blocked.retry.protocol).append(&mut reply);
                }
                if let Some(offset) = wrote_at {
                    client.client_state_mut().session.last_write = Some((env.server.dataset_id, offset));
                }
                clients.resume(socket);
            }
        }
        let len = clients[socket].sender.queued.len() - start;
        confirmations.hold(
            socket,
            clients,
            iter::once(Dependent { start, len, offset: depends_on, pop }),
            is_push,
            env,
        );
    }
}
