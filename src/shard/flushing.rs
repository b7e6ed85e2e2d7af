//! Sends the connections' output at the end of a turn.
//!
//! A write costs far more than a command. So the replies ahead of a `WAIT` that is likely to end soon are
//! corked, and go out with its own; and a pipeline that keeps getting past its `WAIT`s is answered in one go.

use std::mem;
use std::time::Duration;

use super::clients::{Client, OUTPUT_HIGH_WATER, State};
use super::{Host, Shard};
use crate::base::time::Moment;
use crate::net::{Sender, SocketId};
use crate::replication::Need;

/// Corks are looked at this often, and come out once a `WAIT` has been blocked for as long.
const CORK_STEP: Duration = Duration::from_micros(500);
const LONGEST_CORK: Duration = Duration::from_millis(5);
const LARGEST_CORK: usize = 16 * 1024;

impl Client {
    #[inline]
    fn is_worth_corking(&self, replicas: usize, now: Moment) -> bool {
        let is_moving = match self.state {
            State::Blocked { waiter, .. } => {
                waiter.need <= Need::Applied(replicas) && now.since(waiter.since) < CORK_STEP
            }
            State::Runnable | State::Running => self.corked_since.is_some() && !self.is_leaving(),
            _ => false,
        };
        is_moving
            && (1..LARGEST_CORK).contains(&self.sender.queued.len())
            && self.corked_since.is_none_or(|since| now.since(since) < LONGEST_CORK)
    }
}

impl<H: Host> Shard<H> {
    pub(super) fn flush_clients(&mut self) {
        if self.clients.uncork_at.take_if(|at| *at <= self.now.moment || self.waiters.is_empty()).is_some() {
            while let Some(socket) = self.clients.corked.pop() {
                if let Some(client) = self.clients.get_mut(socket) {
                    client.is_listed_corked = false;
                    self.clients.mark_dirty(socket);
                }
            }
        }
        let mut dirty = mem::take(&mut self.clients.dirty);
        dirty.drain(..).for_each(|socket| self.flush_client(socket));
        dirty.append(&mut self.clients.dirty);
        self.clients.dirty = dirty;
    }

    #[inline]
    fn flush_client(&mut self, socket: SocketId) {
        let (Some(client), now) = (self.clients.get_mut(socket), self.now.moment) else { return };
        client.is_listed_dirty = false;
        let was_over_soft_limit = client.over_soft_limit_since.is_some();
        let is_subscriber =
            client.client_state.as_ref().is_some_and(|client_state| client_state.modes.is_subscribed());
        let limits = &self.server.config.output_limits;
        let limit = if is_subscriber { &limits.pubsub } else { &limits.normal };
        let limit = limit.forgiving(client.outflow.forgiven(&client.sender, !is_subscriber));
        if limit.is_exceeded(client.sender.unsent(), &mut client.over_soft_limit_since, now) && !client.deaf {
            self.drop_for_output(socket);
        } else if was_over_soft_limit || client.over_soft_limit_since.is_some() {
            self.clients.watched.push(socket);
        }

        let client = &mut self.clients[socket];
        if client.deaf {
            client.sender = Sender::default();
            self.drop_holds(socket);
        } else if client.is_worth_corking(self.feeds.len(), now) {
            client.corked_since.get_or_insert(now);
            if !mem::replace(&mut client.is_listed_corked, true) {
                self.clients.corked.push(socket);
                self.clients.uncork_at.get_or_insert(now + CORK_STEP);
            }
            return;
        } else {
            client.corked_since = None;
            let sent = client.sender.flush_up_to(client.holds.sendable(), socket, &mut self.host);
            client.outflow.note_flush(&client.sender, sent, now);
            client.holds.note_sent(sent);
            self.stats.bytes_out += sent as u64;
            if client.hung_up && client.holds.first_since().is_some() {
                self.clients.watched.push(socket);
            }
        }

        let client = &mut self.clients[socket];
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
}
