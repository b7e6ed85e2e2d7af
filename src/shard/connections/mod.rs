//! A client's way through a shard: let in, read, made to wait, answered and let go.

mod client_memory;
mod disk_waits;
mod flush;
mod gather;
mod key_waits;
mod limits;
mod lookups;
mod monitors;
mod paused;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::client_memory::clients_to_evict;
use self::disk_waits::DiskWaits;
use self::flush::Flusher;
use self::gather::{Gatherer, Sources};
use self::key_waits::KeyWaits;
use self::limits::{Limits, check_output};
use self::lookups::Lookups;
use self::monitors::feed_monitors;
use self::paused::{Paused, refusal_to_wait};
use super::batch::{Batch, Run};
use super::clients::{Client, Clients, KeyWait, OUTPUT_HIGH_WATER, State};
use super::confirmations::Confirmations;
use super::control::ControlQueue;
use super::notices::Notices;
use super::{Env, Host};
use crate::access::Session;
use crate::base::time::Moment;
use crate::commands::{ClientState, Error, Next};
use crate::control::ServerState;
use crate::net::{Peer, Sender, SocketId};
use crate::protocol::Parser;
use crate::stats::CommandStats;
use crate::store::{Notice, Recipient};

pub use client_memory::ClientMemory;

/// A peer that has closed its side may still read, but is more likely gone, and replicas may be down for good.
const HELD_AFTER_HANG_UP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Connections {
    gatherer: Gatherer,
    flusher: Flusher,
    limits: Limits,
    paused: Paused,
    key_waits: KeyWaits,
    disk_waits: DiskWaits,
    lookups: Lookups,
}

impl Connections {
    /// `has_seat` is whether `maxclients` leaves room for it.
    pub fn accept(
        &mut self,
        socket: SocketId,
        peer: Peer,
        has_seat: bool,
        clients: &mut Clients,
        env: &mut Env<impl Host>,
    ) {
        let session = Session::new(env.shared.new_client_id(), peer, env.now.moment);
        let recipient = Recipient {
            client: session.id,
            shard: env.id,
            socket,
            hears_only_sentinel: env.server.config.group.is_sentinel_port(peer.local),
        };
        let mut client = Box::new(Client::new(ClientState::new(session, recipient)));
        client.placed_among = env.shared.serving_shards().max(env.id + 1);
        clients.insert(socket, client);
        self.limits.admit(socket, has_seat, clients, env);
    }

    pub fn handle_closed(
        &mut self,
        socket: SocketId,
        is_broken: bool,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        env: &Env<impl Host>,
    ) {
        clients[socket].hang_up(is_broken, env.now.moment);
        confirmations.note_hang_up(socket, clients, env);
        let client = &mut clients[socket];
        if client.has_given_up() && confirmations.stalled_since().is_some() {
            // Its writes may wait behind a reply, and so get their turn only when the stall is over.
            client.refusal = refusal_to_wait(client, confirmations, env);
        }
        if client.is_paused() {
            clients.resume(socket);
        } else if matches!(client.state, State::Idle) || client.blocked_since().is_some() {
            self.close_when_flushed(socket, clients, confirmations);
        }
        clients.mark_dirty(socket);
    }

    /// Unlike `Clients::close_when_flushed`, this ends its waits at once, and not with the next flush.
    pub fn close_when_flushed(
        &mut self,
        socket: SocketId,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
    ) {
        clients.close_when_flushed(socket);
        self.end_waits(socket, &mut clients[socket], confirmations);
    }

    /// The same for `Clients::disconnect`.
    pub fn disconnect(&mut self, socket: SocketId, clients: &mut Clients, confirmations: &mut Confirmations) {
        clients.disconnect(socket);
        self.end_waits(socket, &mut clients[socket], confirmations);
    }

    fn end_waits(&mut self, socket: SocketId, client: &mut Client, confirmations: &mut Confirmations) {
        self.key_waits.abandon(socket, client);
        confirmations.forget_waiter(client);
    }

    /// `busy` is the error for a script that is busy.
    #[inline]
    pub fn gather(
        &mut self,
        busy: Option<&Error>,
        notices: &Notices,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        control: &mut ControlQueue,
        env: &mut Env<impl Host>,
    ) -> Option<Batch> {
        if !clients.has_runnable() {
            return None;
        }
        let Connections { gatherer, paused, disk_waits, lookups, .. } = self;
        gatherer.gather(
            busy,
            &mut Sources { notices, clients, paused, disk_waits, lookups, confirmations, control, env },
        )
    }

    #[inline]
    pub fn recycle(&mut self, batch: Batch) {
        self.gatherer.recycle(batch);
    }

    /// For the commands that need no ticket, or were divided.
    pub fn command_stats(&mut self) -> &mut CommandStats {
        self.gatherer.stats()
    }

    #[inline]
    pub fn paused(&self) -> &Paused {
        &self.paused
    }

    #[inline]
    pub fn paused_mut(&mut self) -> &mut Paused {
        &mut self.paused
    }

    /// How many are blocked on keys, or paused.
    pub fn blocked(&self, clients: &Clients) -> usize {
        self.key_waits.len() + self.paused.sockets(clients).count()
    }

    /// A run's commands have had their replies, of which the last command has asked for `next`.
    #[inline]
    pub fn end_run(
        &mut self,
        batch: &Batch,
        run: &Run,
        next: Next,
        clients: &mut Clients,
        env: &mut Env<impl Host>,
    ) {
        let (socket, client) = (run.socket, &mut clients[run.socket]);
        debug_assert!(matches!(client.state, State::Running));
        // What was cut off the run is read again once its replies have gone.
        if let Some((commands, input)) = batch.rest_of(run) {
            client.input.put_back(input);
            client.parser = Parser::default();
            env.stats.commands = env.stats.commands.saturating_sub(commands as u64);
        }
        let muted = || batch.call(run.ops.end - 1).0.muted;
        match next {
            Next::Block { blocked, timeout } => {
                let (since, muted) = (env.now.moment, muted());
                let wait =
                    KeyWait { blocked, since, deadline: since + timeout.unwrap_or(Duration::MAX), muted };
                self.key_waits.block(socket, wait, clients);
            }
            Next::Again => {
                env.stats.scripts_run_again += 1;
                client.slots_guard = None;
                clients.resume(socket);
            }
            Next::Await(awaited) => self.disk_waits.add(socket, awaited, muted(), clients),
            next => {
                client.slots_guard = None;
                client.leave_after(next);
                clients.resume(socket);
            }
        }
    }

    pub fn deliver(
        &mut self,
        notices: Vec<Notice>,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        env: &Env<impl Host>,
    ) {
        notices.into_iter().for_each(|notice| self.key_waits.deliver(notice, clients, confirmations, env));
    }

    /// `CLIENT UNBLOCK`.
    pub fn unblock(
        &mut self,
        socket: SocketId,
        error: Option<Error>,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        env: &Env<impl Host>,
    ) {
        confirmations.unblock(socket, error.clone(), clients, env);
        self.key_waits.give_up(socket, error, clients);
    }

    pub fn fail_shutdowns(&mut self, clients: &mut Clients, env: &Env<impl Host>) {
        self.disk_waits.serve(true, clients, env);
    }

    /// The server is about to be a replica.
    pub fn evict_blocked(&mut self, clients: &mut Clients) {
        self.key_waits.evict_all(clients);
    }

    /// After a change of users.
    pub fn adopt_users(
        &mut self,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        server: &ServerState,
    ) {
        for socket in clients.sockets_where(|_| true) {
            let client = &mut clients[socket];
            // The connection that made the change is leaving already, once it has its reply.
            if !client.client_state_mut().refresh_login(&server.config.access.users) && !client.is_leaving() {
                self.disconnect(socket, clients, confirmations);
            }
        }
    }

    /// Once in each turn.
    #[inline]
    pub fn poll(&mut self, clients: &mut Clients, confirmations: &mut Confirmations, env: &Env<impl Host>) {
        self.paused.poll(clients, confirmations, env);
        self.key_waits.time_out(clients, env.now.moment);
        self.lookups.poll(clients, env);
    }

    pub fn tick(
        &mut self,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        env: &mut Env<impl Host>,
    ) {
        self.paused.tick(clients, confirmations, env);
        for socket in clients.take_watched() {
            if clients[socket].has_hung_up() {
                confirmations.recall_overdue_pops(socket, clients, env.now.moment);
                if clients[socket]
                    .holds
                    .first_since()
                    .is_some_and(|since| env.now.moment.since(since) > HELD_AFTER_HANG_UP)
                {
                    clients.disconnect(socket);
                    continue;
                }
            }
            clients.read_on_if_waiting(socket, env);
            clients.mark_dirty(socket);
        }
        self.limits.tick(clients, env);
        for socket in clients_to_evict(clients, env) {
            self.disconnect(socket, clients, confirmations);
        }
    }

    #[inline]
    pub fn next_deadline(&self, confirmations: &Confirmations, env: &Env<impl Host>) -> Option<Moment> {
        [
            self.key_waits.next_deadline(),
            self.flusher.next_deadline(),
            self.lookups.next_deadline(env.now.moment),
            self.paused.next_deadline(confirmations, env),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Ends a turn. `replicas` is how many this shard feeds.
    #[inline]
    pub fn flush(
        &mut self,
        replicas: usize,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        env: &mut Env<impl Host>,
    ) {
        self.disk_waits.serve(false, clients, env);
        if env.server.is_monitored() {
            feed_monitors(clients, env);
        }
        self.flusher.review_corks(
            confirmations.waits().waiters().len(),
            confirmations.has_holds(),
            clients,
            env.now.moment,
        );
        clients.for_each_dirty(|clients, socket| {
            self.flush_client(socket, replicas, clients, confirmations, env)
        });
    }

    #[inline]
    fn flush_client(
        &mut self,
        socket: SocketId,
        replicas: usize,
        clients: &mut Clients,
        confirmations: &mut Confirmations,
        env: &mut Env<impl Host>,
    ) {
        check_output(socket, clients, env);
        let client = &mut clients[socket];
        if client.is_leaving() {
            self.end_waits(socket, client, confirmations);
        }
        if client.is_deaf() {
            client.sender = Sender::default();
            confirmations.drop_holds(socket, client, env);
        } else if !self.flusher.send(socket, client, replicas, env) {
            return;
        } else if client.has_hung_up() && client.holds.first_since().is_some() {
            clients.watch(socket);
        }
        let client = &mut clients[socket];
        match client.state {
            State::Running => {}
            _ if client.is_leaving() && client.sender.unsent() == 0 => {
                self.key_waits.end(socket, client);
                clients.remove(socket, env);
            }
            State::Congested if client.sender.queued.len() < OUTPUT_HIGH_WATER => {
                clients.make_runnable(socket)
            }
            _ => {}
        }
    }
}
