//! Clients that close their side of the connection while they wait, and the pops that they leave behind.
//!
//! One that has left looks just like one that has only finished sending and still reads. The second closes right
//! after its last request, and the first after a timeout, so the gap tells them apart.

use std::mem;
use std::time::Duration;

use super::clients::State;
use super::running::BatchStamp;
use super::work::Work;
use super::{Host, Shard, TICK};
use crate::control::{DiskJob, ServerState, StopPhase, UnsentPops};
use crate::net::SocketId;
use crate::store::Pop;

/// A client that closes this long after its last request has given up on it.
const GIVING_UP: Duration = Duration::from_millis(10);
/// One that closes sooner is sent what it has popped only if that is confirmed within this time.
const POP_GRACE: Duration = Duration::from_millis(100);

impl<H: Host> Shard<H> {
    pub(super) fn note_hang_up(&mut self, socket: SocketId) {
        let (client, now) = (&mut self.clients[socket], self.now.moment);
        client.has_given_up = client.deaf || now.since(client.last_read) >= GIVING_UP;
        let held_since = client.holds.first_since().filter(|&since| now.since(since) >= GIVING_UP);
        if let Some(since) = held_since.filter(|_| client.has_given_up) {
            self.begin_stall(since);
        }
        if self.clients[socket].has_given_up && self.stalling.holds_writes_since.is_some() {
            // Its writes may wait behind a reply, and so get their turn only when the stall is over.
            self.clients[socket].refusal = self.refusal_to_wait(&self.clients[socket]);
        }
        self.recall_overdue_pops(socket);
        if matches!(self.clients[socket].state, State::Paused) {
            self.resume_client(socket);
        }
    }

    /// For a client that has hung up. Returns whether it had any.
    #[cold]
    pub(super) fn recall_overdue_pops(&mut self, socket: SocketId) -> bool {
        let client = &self.clients[socket];
        let is_overdue = |since| client.has_given_up || self.now.moment.since(since) >= POP_GRACE;
        client.holds.first_pop_since().is_some_and(is_overdue) && self.recall_pops(socket)
    }

    pub(super) fn has_unsent_pops(&self) -> bool {
        let is_held = |socket| self.clients[socket].holds.first_pop_since().is_some();
        !self.server.is_replica() && (!self.held.unsent_pops.is_empty() || self.held.sockets().any(is_held))
    }

    /// At a barrier, before this server stops or hands over: whether it must first wait for pops to go back.
    pub(super) fn awaits_pops(&mut self, server: &mut ServerState) -> bool {
        server.recalls_pops = self.exec().barrier.reports.iter().any(|report| report.has_unsent_pops);
        server.recalls_pops
    }

    /// After a barrier.
    pub(super) fn review_pops(&mut self) {
        if self.server.recalls_pops {
            self.held
                .sockets()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|socket| _ = self.recall_pops(socket));
        }
    }

    /// No stall or limit keeps pops from going back. Only a promise that the data will not change does.
    pub(super) fn may_put_back(&self) -> bool {
        let server = &*self.server;
        let is_paused = server.client_pause.is_some_and(|pause| self.now.moment < pause.until);
        let is_sealed = server
            .stopping
            .is_some_and(|stopping| !matches!(stopping.phase, StopPhase::AwaitingReplicas { .. }));
        // Each job may lift all that earlier ones have put back, and in a stall nobody can see the result anyway.
        let is_early = self.stalling.holds_writes_since.is_some()
            && self.now.moment < self.held.next_put_back
            && !server.recalls_pops;
        !self.held.unsent_pops.is_empty()
            && !server.is_replica()
            && !is_sealed
            && !is_early
            && (!is_paused || server.recalls_pops)
    }

    #[inline]
    pub(super) fn put_back_work(&mut self) -> Option<Work> {
        if self.held.unsent_pops.is_empty() {
            return None;
        }
        if self.server.is_replica() && !self.server.role().is_handing_over() {
            let (commands, kept_for) = (
                Pop::as_commands(mem::take(&mut self.held.unsent_pops)),
                self.server.config.failover.discarded_kept_for,
            );
            if !kept_for.is_zero() {
                self.host.start_disk_job(DiskJob::KeepPops(UnsentPops {
                    commands,
                    at: self.now.unix_ms(),
                    kept_for,
                }));
            }
        }
        self.may_put_back().then_some(Work::PutBack)
    }

    pub(super) fn put_back(&mut self, batch_stamp: BatchStamp) {
        self.held.next_put_back = self.now.moment + TICK;
        let pops = mem::take(&mut self.held.unsent_pops);
        self.stats.pops_put_back += self.in_context(self.placement.all(), batch_stamp, |context| {
            let returned = context.keys.put_back(pops);
            context.keys.publish_events();
            context.serve_blocked();
            returned as u64
        });
    }
}
