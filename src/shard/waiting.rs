//! `WAIT` on one shard: parking a connection, and releasing it by acknowledgement, timeout or order.

use std::cmp::Reverse;
use std::time::Duration;

use super::clients::State;
use super::{Host, Shard};
use crate::commands::{Error, Next};
use crate::node::Offset;
use crate::replication::wire::Ack;
use crate::replication::{LinkEvent, SocketId, Waiter};

const UNBLOCKED: Error = Error::coded("UNBLOCKED client unblocked via CLIENT UNBLOCK");
const DEMOTED: Error = Error::coded(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);

impl<H: Host> Shard<H> {
    /// Returns whether the connection can go straight on.
    pub(super) fn wait(
        &mut self,
        socket: SocketId,
        replicas: usize,
        timeout: Option<Duration>,
        muted: bool,
    ) -> bool {
        let (client, since) = (&mut self.clients[socket], self.now.moment);
        let position = client.session().position(self.node.era, || self.common.offset());
        let confirmations = self.node.confirmations(position);
        if confirmations >= replicas {
            self.wait_latencies.saturating_record(0);
            if !muted {
                client.reply().count(confirmations);
            }
            return true;
        }
        if client.hung_up {
            client.leave_after(Next::Close);
        } else {
            let waiter = Waiter {
                socket,
                replicas,
                position,
                since,
                deadline: timeout.map(|timeout| since + timeout),
            };
            self.waiters.insert(&waiter);
            client.state = State::Blocked { waiter, muted };
        }
        false
    }

    /// Records what this shard's actors have heard, and wakes the other shards that it matters to.
    pub(super) fn take_acknowledgements(&mut self) {
        while let Some(LinkEvent { token, ack }) = self.actors.poll_event() {
            let Some(replica) =
                self.feeds.iter().map(|feed| &feed.replica).find(|replica| replica.token == token)
            else {
                continue;
            };
            replica.hear(self.now.moment);
            match ack {
                Some(Ack(None)) => {}
                Some(Ack(Some(offset))) if offset <= self.common.offset() => {
                    let before = replica.acknowledge(offset);
                    let others =
                        self.placement.all().without(self.id).iter().filter(|_| before < Some(offset));
                    for shard in others.filter(|&shard| self.common.board.may_release(shard, before, offset))
                    {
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
        let mut confirmed: Vec<Offset> =
            self.node.replicas.iter().filter_map(|replica| replica.confirmed()).collect();
        confirmed.sort_unstable_by_key(|&offset| Reverse(offset));
        for socket in self.waiters.satisfied_by(&confirmed).collect::<Vec<_>>() {
            // From the same reading that released it, so the count cannot fall short of what was asked.
            self.answer_waiter(
                socket,
                |position| Ok(confirmed.partition_point(|&offset| offset >= position)),
            );
        }
    }

    /// Tells the other shards which acknowledgements this one must be woken for.
    pub(super) fn announce_waiters(&mut self) {
        if self.placement.shards() == 1 {
            return;
        }
        let positions = self.waiters.positions(self.node.replicas.len());
        if positions != self.announced_waiters {
            self.common.board.announce_waiters(self.id, positions.as_ref());
            self.announced_waiters = positions;
        }
        self.release_satisfied();
    }

    pub(super) fn unblock(&mut self, socket: SocketId, with_error: bool) {
        self.end_wait(socket, with_error.then_some(UNBLOCKED));
        self.give_up_keys(socket, with_error.then_some(UNBLOCKED));
    }

    pub(super) fn evict_waiters(&mut self) {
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
        let node = self.node.clone();
        self.answer_waiter(socket, |position| error.map_or_else(|| Ok(node.confirmations(position)), Err));
    }

    fn answer_waiter(&mut self, socket: SocketId, answer: impl FnOnce(Offset) -> Result<usize, Error>) {
        let client = &mut self.clients[socket];
        let State::Blocked { waiter, muted } = client.state else { return };
        self.waiters.remove(&waiter);
        self.wait_latencies.saturating_record(self.now.moment.since(waiter.since).as_micros() as u64);
        let mut reply = client.reply();
        match answer(waiter.position) {
            _ if muted => {}
            Ok(count) => reply.count(count),
            Err(error) => reply.error(error),
        }
        self.resume_client(socket);
    }
}
