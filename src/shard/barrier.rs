//! Changes to the whole server, made while every shard stands at the same place in the order.

use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::batch::Batch;
use super::running::BatchStamp;
use super::stalling::log_lowered_sync_replicas;
use super::work::Work;
use super::{ControlEvent, FOLLOWER_SHARD, Host, Shard, Signal};
use crate::base::Offset;
use crate::control::{Directive, LinkState, ServerState};
use crate::order::Stamp;
use crate::replication::Follower;
use crate::stats::{ClientKind, ClientRow, Report, Stats};
use crate::store::KeyStats;

/// What a barrier decided. Each shard takes it up before it goes on.
pub(super) struct Change {
    server: Arc<ServerState>,
    offset: Offset,
    directives: Vec<Directive>,
    backfill: Option<Backfill>,
}

/// The last frames from before a restart, which are complete after `floor`.
pub(super) struct Backfill {
    pub floor: Offset,
    pub frames: Vec<(Offset, Bytes)>,
}

impl<H: Host> Shard<H> {
    pub(super) fn report(&mut self, stamp: Stamp, with_clients: bool) -> Report {
        self.count_changes();
        let (keys, mut commands) = (self.exec().space.stats, self.exec().scratch.stats.clone());
        commands.add(&self.command_stats);
        let totals = self.clients.totals(self.now.moment);
        let redis = self.redis.follower.as_deref();
        let primary = self.follower.as_ref().and_then(Follower::session).or_else(|| redis?.session());
        let rows = self
            .clients
            .rows(self.stalling.holds_writes_since.is_some())
            .chain(primary.map(|session| ClientRow::new(session, ClientKind::Primary)));
        Report {
            stats: Stats { keys, ..self.stats },
            commands,
            wait_latencies: self.wait_latencies.clone(),
            totals,
            connected: self.clients.len(),
            blocked: self.waiters.len() + self.key_waits.len() + self.paused_clients().count(),
            held: self.held_report(),
            has_unsent_pops: self.has_unsent_pops(),
            backlog_floor: if self.server.recording { self.backlog.floor() } else { stamp.offset },
            backlog_len: self.backlog.bytes_held(),
            backlog: if matches!(self.server.role().link(), LinkState::Syncing { .. }) {
                self.backlog.blocks()
            } else {
                Vec::new()
            },
            primary_last_heard: primary.map(|session| session.last_active),
            link_failure: self
                .follower
                .as_ref()
                .and_then(Follower::last_failure)
                .or_else(|| redis?.last_failure())
                .map(String::from),
            clients: if with_clients { rows.collect() } else { Vec::new() },
        }
    }

    /// Runs with every slice held and the gate closed.
    pub(super) fn run_barrier(&mut self, work: &Work, batch_stamp: BatchStamp) -> Change {
        let mut server = ServerState::clone(&self.server);
        (server.serial, server.recalls_pops) = (server.serial + 1, false);
        server.replicas.forget_the_departed(self.now.moment);
        let (mut ticket, mut offset, mut backfill) =
            (batch_stamp.stamp.ticket, batch_stamp.stamp.offset, None);
        self.review_redis(&mut server, offset);
        match work {
            Work::Commands(batch) => {
                server = self.run_server_commands(batch, server, batch_stamp, &mut offset)
            }
            Work::Transition { transition, .. } => self.run_transition(transition, &mut server, &mut offset),
            Work::Rewind => ticket = self.rewind(batch_stamp, &mut server, &mut offset),
            Work::ControlEvent => match self.control_events.pop_front().unwrap_or(ControlEvent::Review) {
                ControlEvent::Review => {}
                ControlEvent::Disk(event) => backfill = self.run_disk_event(event, &mut server, &mut offset),
                ControlEvent::Stop(request) => self.begin_stop(&mut server, request),
                ControlEvent::Signal(Signal::Interrupt) => {
                    self.begin_stop(&mut server, self.server.config.persistence.on_sigint)
                }
                ControlEvent::Signal(Signal::Terminate) => {
                    self.begin_stop(&mut server, self.server.config.persistence.on_sigterm)
                }
                ControlEvent::AbortStop => self.give_up_stop(&mut server, "a client has sent SHUTDOWN ABORT"),
            },
            _ => unreachable!("no other work closes the gate"),
        }
        if server.dataset_id != self.server.dataset_id {
            self.in_context(self.placement.all(), batch_stamp, |context| {
                context.notice_libraries();
                context.serve_blocked();
            });
        }
        self.count_changes();
        self.review_redis(&mut server, offset);
        self.advance_failover(&mut server, offset);
        self.advance_stop(&mut server, offset);
        self.tend_storage(&mut server, offset);
        let role = server.role().clone();
        server.role_record.rewrite_if_wanted(&role, &server.config);
        server.holds_data = self.exec().space.slices.iter().flatten().any(|slice| !slice.is_empty());
        if (server.config.failover.sync_replicas, server.link_generation)
            != (self.server.config.failover.sync_replicas, self.server.link_generation)
        {
            log_lowered_sync_replicas(&self.server.clone(), &server, &self.exec().barrier.reports);
            server.restart_confirmations();
        }
        if !matches!(server.role().link(), LinkState::Syncing { .. }) {
            self.exec().space.slices.iter_mut().flatten().for_each(|slice| slice.discard_incoming());
        }
        self.owes_fairness_round = self.placement.shards() > 1;
        self.shared.sequencer.open_gate(ticket, offset);
        Change {
            server: Arc::new(server),
            offset,
            directives: mem::take(&mut self.exec().barrier).directives,
            backfill,
        }
    }

    /// A transaction may write as well, before a demotion or after a promotion.
    fn run_server_commands(
        &mut self,
        batch: &Batch,
        server: ServerState,
        batch_stamp: BatchStamp,
        offset: &mut Offset,
    ) -> ServerState {
        self.begin_frame();
        self.exec().space.journal.recording = server.recording || self.log.is_some();
        self.exec().server = Arc::new(server);
        self.run_batch(batch, self.placement.all(), batch_stamp);
        let server = ServerState::clone(&self.exec().server);
        if batch.writes() && (!self.server.is_replica() || server.history.id != self.server.history.id) {
            self.log_repl_state(&self.server.clone(), &server, *offset);
            *offset = offset.next();
            self.emit_frame(*offset, 1, self.placement.all());
            self.note_writes(batch, *offset);
        }
        server
    }

    pub(super) fn adopt(&mut self, change: &Change) {
        self.leave_role(&change.server);
        let (old, server) = (mem::replace(&mut self.server, change.server.clone()), &change.server);
        self.exec().server = server.clone();
        self.has_left_barrier = true;
        self.rules = Rc::new(server.config.rules);
        self.reconsider_eviction(old.config.rules.eviction.policy);
        self.backlog.resize(server.config.backlog_size);
        if (server.dataset_id, server.recording) != (old.dataset_id, old.recording) {
            self.backlog
                .restart_at(change.backfill.as_ref().map_or(change.offset, |backfill| backfill.floor));
        }
        if let Some(backfill) =
            change.backfill.as_ref().filter(|_| self.id == FOLLOWER_SHARD && server.recording)
        {
            backfill.frames.iter().for_each(|(offset, frame)| self.backlog.push(*offset, frame));
        }
        self.adopt_log();
        self.log_repl_state(&old, server, change.offset);
        self.adopt_exports(&old);
        self.review_holds();
        self.review_stall(&old);
        self.review_pops();
        self.review_waiters(&old);
        self.plan_review();
        if !server.knows_same_replicas(&old) {
            self.feeds.iter_mut().for_each(|feed| feed.tell_siblings(&server.news()));
        }
        if server.config.failover.sync_replicas != old.config.failover.sync_replicas {
            self.feeds.iter_mut().for_each(|feed| feed.tell_settings(&server.news()));
        }
        if old.is_loading() && !server.is_loading() && self.id == FOLLOWER_SHARD {
            self.host.begin_serving();
        }
        for replica in server
            .replicas
            .attached()
            .iter()
            .filter(|new| !old.replicas.attached().iter().any(|known| Arc::ptr_eq(known, new)))
        {
            self.start_feed(replica.clone());
        }
        mem::take(&mut self.early_links)
            .into_iter()
            .for_each(|(socket, replica)| self.handle_link(socket, replica));
        if server.link_generation != old.link_generation {
            self.reconnect(change.offset);
        } else if server.role().link() != old.role().link() {
            self.greet_siblings();
        }
        if !server.config.access.users.is_same_as(&old.config.access.users) {
            self.adopt_users();
        }
        change.directives.iter().for_each(|directive| self.obey(directive));
    }

    /// Settles, under the old server state, what depends on its role or its offsets.
    fn leave_role(&mut self, next: &ServerState) {
        let (gates, own) = (self.gates(), self.id);
        if next.dataset_id != self.server.dataset_id {
            self.fail_holds(gates, Some(gates.replicas.min(gates.log)));
            (self.local_sync_wanted, self.replica_sync_wanted) = Default::default();
        } else if next.is_replica() && !self.server.is_replica() {
            self.fail_holds(gates, Some(gates.replicas));
            self.evict_waiters(next);
        } else if next.storage.is_broken && !self.server.storage.is_broken {
            // With no log they would be let through, although they never reached one.
            self.fail_holds(gates, None);
        }
        // What has been confirmed stays so, even if the next server state asks for more.
        let confirmed = if next.tracks_reads() { gates.replicas.min(gates.log) } else { Offset::MAX };
        self.exec().space.slices[own].as_mut().expect("the slice is back").unconfirmed.begin(0, confirmed.0);
    }

    fn obey(&mut self, directive: &Directive) {
        match directive {
            Directive::Kill(ids) => {
                let is_named = |id| ids.binary_search(&id).is_ok();
                self.clients.sockets_of(is_named).into_iter().for_each(|socket| self.disconnect(socket));
                if let Some(follower) = &mut self.follower
                    && follower.session().is_some_and(|session| is_named(session.id))
                {
                    follower.fail("CLIENT KILL");
                } else if let Some(follower) = &mut self.redis.follower
                    && follower.session().is_some_and(|session| is_named(session.id))
                {
                    follower.fail("CLIENT KILL");
                }
            }
            Directive::Unblock { client, with_error } => {
                for socket in self.clients.sockets_of(|id| id == *client) {
                    self.unblock(socket, *with_error);
                }
            }
            Directive::DisconnectClients => {
                self.clients
                    .sockets_of(|_| true)
                    .into_iter()
                    .for_each(|socket| self.disconnect_when_flushed(socket));
            }
            Directive::StopFailed => self.serve_awaiting(true),
            Directive::ResetStats => {
                (self.stats, self.command_stats) = Default::default();
                let exec = self.exec();
                // The count of changes is a level, not a statistic.
                exec.space.stats = KeyStats { changes: exec.space.stats.changes, ..KeyStats::default() };
                exec.scratch.stats = Default::default();
                self.wait_latencies.reset();
                self.held.latencies.reset();
            }
        }
    }
}
