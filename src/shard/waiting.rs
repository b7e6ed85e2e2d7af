//! `WAIT` and `WAITAOF` on one shard: parking a connection, and releasing it by acknowledgement, timeout or order.

use std::time::Duration;

use super::clients::State;
use super::{FOLLOWER_SHARD, Host, Shard};
use crate::base::Offset;
use crate::commands::{Error, NO_LOG, Next, write_confirmations};
use crate::control::ServerState;
use crate::net::SocketId;
use crate::replication::wire::{Ack, WISH_LASTS};
use crate::replication::{LinkEvent, Need, Replica, Waiter};

const UNBLOCKED: Error = Error::coded("UNBLOCKED client unblocked via CLIENT UNBLOCK");
const DEMOTED: Error = Error::coded(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);

impl<H: Host> Shard<H> {
    /// Returns whether the connection can go straight on.
    pub(super) fn wait(
        &mut self,
        socket: SocketId,
        need: Need,
        timeout: Option<Duration>,
        muted: bool,
    ) -> bool {
        let (client, server, since) = (&mut self.clients[socket], &*self.server, self.now.moment);
        let position = client.session().position(server.dataset_id, || self.shared.offset());
        let (need, is_synced_here) = match need {
            Need::SyncedHere { then_replicas } if server.storage.synced() >= Some(position) => {
                (Need::Synced(then_replicas), true)
            }
            need => (need, false),
        };
        let (needed, replicas) = match need {
            Need::Applied(needed) => (needed, server.replicas.confirmations(position)),
            Need::Synced(needed) | Need::SyncedHere { then_replicas: needed } => {
                (needed, server.replicas.synced_copies(position))
            }
        };
        if replicas >= needed && !matches!(need, Need::SyncedHere { .. }) {
            self.wait_latencies.saturating_record(0);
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
        if client.hung_up {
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
        client.state = State::Blocked { waiter, muted };
        if need >= Need::Synced(0) && position != Offset::DISCARDED {
            let asked_for = |is_needed: bool| if is_needed { position } else { Offset(0) };
            self.local_sync_wanted =
                self.local_sync_wanted.max(asked_for(matches!(need, Need::SyncedHere { .. })));
            self.replica_sync_wanted = self.replica_sync_wanted.max(asked_for(replicas < needed));
        }
        false
    }

    /// Records what this shard's actors have heard, and wakes the other shards that it matters to.
    pub(super) fn take_acknowledgements(&mut self) {
        while let Some(LinkEvent { token, ack, wants_events, own_sync_replicas }) = self.actors.poll_event() {
            let Some(replica) =
                self.feeds.iter().map(|feed| &feed.replica).find(|replica| replica.token == token)
            else {
                continue;
            };
            replica.hear(self.now.moment);
            if let Some(own) = own_sync_replicas {
                let (address, count) = (&replica.address, self.server.config.failover.sync_replicas);
                tracing::warn!(
                    "Replica {address} has sync-replicas {own}, and this server {count}. That holds if it is promoted"
                );
            }
            if wants_events {
                self.shared.sequencer.want_events(self.now.moment + WISH_LASTS);
                // It passes the wish on, if this server is a replica too.
                self.host.wake(FOLLOWER_SHARD);
            }
            match ack {
                Some(Ack { applied: None, .. }) => {}
                Some(Ack { applied: Some(offset), synced }) if offset <= self.shared.offset() => {
                    let (before, has_synced) = (replica.acknowledge(offset), replica.note_synced(synced));
                    // Now, as the replica may be gone by the time that the other shards look.
                    self.server.confirmed_offset();
                    let sequencer = &self.shared.sequencer;
                    let is_concerned = |&shard: &usize| {
                        before < Some(offset) && sequencer.may_release(shard, before, offset)
                            || (has_synced || before.is_none()) && sequencer.awaits_syncs(shard)
                    };
                    for shard in self.placement.all().without(self.id).iter().filter(is_concerned) {
                        self.host.wake(shard);
                    }
                }
                _ => replica.drop_links("it sent something other than a valid acknowledgement"),
            }
        }
    }

    pub(super) fn release_waiters(&mut self) {
        self.release_satisfied();
        while let Some((_, socket)) =
            self.waiters.first_deadline().filter(|(deadline, _)| *deadline <= self.now.moment)
        {
            self.stats.wait_timeouts += 1;
            self.end_wait(socket, None);
        }
    }

    fn release_satisfied(&mut self) {
        if self.waiters.is_empty() {
            return;
        }
        self.release_by(&self.server.replicas.ranked(Replica::confirmed), Need::Applied);
        if !self.waiters.has_any_for_sync() {
            return;
        }
        let synced_here =
            self.server.storage.synced().into_iter().flat_map(|synced| self.waiters.synced_here_by(synced));
        for socket in synced_here.collect::<Vec<_>>() {
            let State::Blocked { waiter, .. } = &mut self.clients[socket].state else { continue };
            match waiter.need {
                Need::SyncedHere { then_replicas: replicas @ 1.. } => {
                    self.waiters.remove(waiter);
                    (waiter.need, waiter.is_synced_here) = (Need::Synced(replicas), true);
                    self.waiters.insert(waiter);
                }
                _ => self.end_wait(socket, None),
            }
        }
        self.release_by(&self.server.replicas.ranked(Replica::synced), Need::Synced);
    }

    fn release_by(&mut self, ranked: &[Offset], need: fn(usize) -> Need) {
        for socket in self.waiters.satisfied_by(ranked, need).collect::<Vec<_>>() {
            // From the same reading that released it, so the count cannot fall short of what was asked.
            self.answer_waiter(socket, |position| {
                Ok(Some(ranked.partition_point(|&offset| offset >= position)))
            });
        }
    }

    /// Tells the other shards what this one must be woken for, and then looks again in case it has just come.
    pub(super) fn announce_waiters(&mut self) {
        if self.placement.shards() == 1 {
            return;
        }
        let mut positions = self.waiters.positions(self.server.replicas.attached().len());
        if let Some((lowest, highest)) =
            self.awaited_span().filter(|_| self.server.config.failover.sync_replicas > 0)
        {
            positions = Some(
                positions
                    .map_or(lowest..=highest, |span| lowest.min(*span.start())..=highest.max(*span.end())),
            );
        }
        if positions != self.announced_waiters {
            self.shared.sequencer.announce_waiters(self.id, positions.as_ref());
            self.announced_waiters = positions;
        }
        self.shared.sequencer.announce_sync_waiters(self.id, self.waiters.has_any_for_sync());
        self.announce_log_needs();
        self.release_satisfied();
        self.release_holds();
        if self.stalling.holds_writes_since.is_some() {
            self.mind_stall();
            self.lift_pause();
        }
    }

    pub(super) fn review_waiters(&mut self, before: &ServerState) {
        if before.config.persistence.is_log_on && !self.server.config.persistence.is_log_on {
            for socket in self.waiters.synced_here_by(Offset::DISCARDED).collect::<Vec<_>>() {
                self.end_wait(socket, Some(NO_LOG));
            }
        }
        // The log may have got its base.
        self.release_satisfied();
    }

    pub(super) fn unblock(&mut self, socket: SocketId, with_error: bool) {
        self.end_wait(socket, with_error.then_some(UNBLOCKED));
        self.give_up_keys(socket, with_error.then_some(UNBLOCKED));
    }

    pub(super) fn evict_waiters(&mut self, next: &ServerState) {
        // The replicas that were there at the barrier count, although it may have cut their links.
        self.release_by(&next.replicas.ranked(Replica::acknowledged_beyond_doubt), Need::Applied);
        while let Some(socket) = self.waiters.any() {
            self.clients[socket].leave_after(Next::Close);
            self.end_wait(socket, Some(DEMOTED));
        }
        for (_, socket) in self.key_waits.clone() {
            self.clients[socket].leave_after(Next::Close);
            self.give_up_keys(socket, Some(DEMOTED));
        }
    }

    fn end_wait(&mut self, socket: SocketId, error: Option<Error>) {
        self.answer_waiter(socket, |_| error.map_or(Ok(None), Err));
    }

    /// `answer` may give the count of replicas for the waiter's position.
    fn answer_waiter(
        &mut self,
        socket: SocketId,
        answer: impl FnOnce(Offset) -> Result<Option<usize>, Error>,
    ) {
        let client = &mut self.clients[socket];
        let State::Blocked { waiter, muted } = client.state else { return };
        self.waiters.remove(&waiter);
        self.wait_latencies.saturating_record(self.now.moment.since(waiter.since).as_micros() as u64);
        let mut reply = client.reply();
        match answer(waiter.position) {
            _ if muted => {}
            Ok(replicas) => write_confirmations(
                &mut reply,
                &self.server,
                waiter.need,
                waiter.position,
                waiter.is_synced_here,
                replicas,
            ),
            Err(error) => reply.error(error),
        }
        self.resume_client(socket);
    }
}
