//! `WAIT` and `WAITAOF` on one shard: parking a connection, and releasing it by acknowledgement, timeout or order.

use std::time::Duration;

use crate::base::Offset;
use crate::commands::{Error, NO_LOG, Next, write_confirmations};
use crate::control::ServerState;
use crate::net::SocketId;
use crate::replication::{Need, Replica, Waiter, Waiters};
use crate::shard::clients::{Client, Clients, State};
use crate::shard::env::Env;
use crate::shard::host::Host;
use crate::stats::{Latencies, new_latencies, record_latency};

pub struct WaitCommands {
    waiters: Waiters,
    /// How far they need the log here, and on replicas, to be synced.
    local_sync_wanted: Offset,
    replica_sync_wanted: Offset,
    latencies: Latencies,
}

impl WaitCommands {
    pub fn new() -> WaitCommands {
        WaitCommands {
            waiters: Waiters::default(),
            local_sync_wanted: Offset(0),
            replica_sync_wanted: Offset(0),
            latencies: new_latencies(),
        }
    }

    #[inline]
    pub fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    #[inline]
    pub fn local_sync_wanted(&self) -> Offset {
        self.local_sync_wanted
    }

    #[inline]
    pub fn replica_sync_wanted(&self) -> Offset {
        self.replica_sync_wanted
    }

    /// Their offsets are of data that has been replaced.
    pub fn forget_syncs(&mut self) {
        (self.local_sync_wanted, self.replica_sync_wanted) = Default::default();
    }

    pub fn latencies(&self) -> &Latencies {
        &self.latencies
    }

    pub fn reset_latencies(&mut self) {
        self.latencies.reset();
    }

    /// Returns whether the connection can go straight on.
    pub fn wait(
        &mut self,
        socket: SocketId,
        client: &mut Client,
        need: Need,
        timeout: Option<Duration>,
        muted: bool,
        env: &Env<impl Host>,
    ) -> bool {
        let (server, since) = (&*env.server, env.now.moment);
        let position = client.session().position(server.dataset_id, || env.shared.offset());
        let (need, is_synced_here) = match need {
            Need::SyncedHere { then_replicas } if server.storage.synced() >= Some(position) => {
                (Need::Synced(then_replicas), true)
            }
            need => (need, false),
        };
        let (Need::Applied(needed) | Need::Synced(needed) | Need::SyncedHere { then_replicas: needed }) =
            need;
        let replicas = server.copies(need, position);
        if replicas >= needed && !matches!(need, Need::SyncedHere { .. }) {
            record_latency(&mut self.latencies, 0, 1);
            if !muted {
                write_confirmations(
                    &mut client.reply(),
                    server,
                    need,
                    position,
                    is_synced_here,
                    Some(replicas),
                );
            }
            return true;
        }
        if client.has_hung_up() {
            client.leave_after(Next::Close);
            return false;
        }
        let waiter = Waiter {
            socket,
            need,
            position,
            is_synced_here,
            since,
            deadline: timeout.map(|timeout| since + timeout),
        };
        self.waiters.insert(&waiter);
        client.state = State::OnCopies { waiter, muted };
        if need >= Need::Synced(0) && position != Offset::DISCARDED {
            let asked_for = |is_needed: bool| if is_needed { position } else { Offset(0) };
            self.local_sync_wanted =
                self.local_sync_wanted.max(asked_for(matches!(need, Need::SyncedHere { .. })));
            self.replica_sync_wanted = self.replica_sync_wanted.max(asked_for(replicas < needed));
        }
        false
    }

    /// Ends its wait, if it has one, with no reply.
    pub fn forget(&mut self, client: &mut Client) {
        if let State::OnCopies { waiter, .. } = client.state {
            self.waiters.remove(&waiter);
            client.state = State::Idle;
        }
    }

    #[inline]
    pub fn time_out(&mut self, clients: &mut Clients, env: &mut Env<impl Host>) {
        while let Some((_, socket)) =
            self.waiters.first_deadline().filter(|(deadline, _)| *deadline <= env.now.moment)
        {
            env.stats.wait_timeouts += 1;
            self.end(socket, None, clients, env);
        }
    }

    #[inline]
    pub fn release_satisfied(&mut self, clients: &mut Clients, env: &Env<impl Host>) {
        if self.waiters.is_empty() {
            return;
        }
        self.release_by(env.server.replicas.ranked(Replica::confirmed), Need::Applied, clients, env);
        if !self.waiters.has_any_for_sync() {
            return;
        }
        let synced_here =
            env.server.storage.synced().into_iter().flat_map(|synced| self.waiters.synced_here_by(synced));
        for socket in synced_here.collect::<Vec<_>>() {
            let State::OnCopies { waiter, .. } = &mut clients[socket].state else { continue };
            match waiter.need {
                Need::SyncedHere { then_replicas: replicas @ 1.. } => {
                    self.waiters.remove(waiter);
                    (waiter.need, waiter.is_synced_here) = (Need::Synced(replicas), true);
                    self.waiters.insert(waiter);
                }
                _ => self.end(socket, None, clients, env),
            }
        }
        self.release_by(env.server.replicas.ranked(Replica::synced), Need::Synced, clients, env);
    }

    fn release_by(
        &mut self,
        mut ranked: Vec<Offset>,
        need: fn(usize) -> Need,
        clients: &mut Clients,
        env: &Env<impl Host>,
    ) {
        let countable = env.server.countable_offset();
        ranked.iter_mut().for_each(|offset| *offset = countable.min(*offset));
        for socket in self.waiters.satisfied_by(&ranked, need).collect::<Vec<_>>() {
            // From the same reading that released it, so the count cannot fall short of what was asked.
            let count = |position| Ok(Some(ranked.partition_point(|&offset| offset >= position)));
            self.answer(socket, count, clients, env);
        }
    }

    pub fn adopt(&mut self, before: &ServerState, clients: &mut Clients, env: &Env<impl Host>) {
        if before.config.persistence.is_log_on && !env.server.config.persistence.is_log_on {
            for socket in self.waiters.synced_here_by(Offset::DISCARDED).collect::<Vec<_>>() {
                self.end(socket, Some(NO_LOG), clients, env);
            }
        }
        // The log may have got its base.
        self.release_satisfied(clients, env);
    }

    /// The server is about to be a replica.
    pub fn evict_all(&mut self, next: &ServerState, clients: &mut Clients, env: &Env<impl Host>) {
        // The replicas that were there at the barrier count, although it may have cut their links.
        self.release_by(
            next.replicas.ranked(Replica::acknowledged_past_suspicion),
            Need::Applied,
            clients,
            env,
        );
        while let Some(socket) = self.waiters.any() {
            clients[socket].leave_after(Next::Close);
            self.end(socket, Some(Error::DEMOTED), clients, env);
        }
    }

    /// Answers with the counts so far, or with `error`.
    pub fn end(
        &mut self,
        socket: SocketId,
        error: Option<Error>,
        clients: &mut Clients,
        env: &Env<impl Host>,
    ) {
        self.answer(socket, |_| error.map_or(Ok(None), Err), clients, env);
    }

    /// `count` may give the count of replicas for the waiter's position.
    fn answer(
        &mut self,
        socket: SocketId,
        count: impl FnOnce(Offset) -> Result<Option<usize>, Error>,
        clients: &mut Clients,
        env: &Env<impl Host>,
    ) {
        let client = &mut clients[socket];
        let State::OnCopies { waiter, muted } = client.state else { return };
        self.waiters.remove(&waiter);
        record_latency(&mut self.latencies, env.now.moment.since(waiter.since).as_micros() as u64, 1);
        let mut reply = client.reply();
        match count(waiter.position) {
            _ if muted => {}
            Ok(replicas) => write_confirmations(
                &mut reply,
                &env.server,
                waiter.need,
                waiter.position,
                waiter.is_synced_here,
                replicas,
            ),
            Err(error) => reply.error(error),
        }
        clients.resume(socket);
    }
}
