//! Changes to the whole server, made while every shard stands at the same place in the order.

use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::running::Terms;
use super::stalling::log_lowered_sync_replicas;
use super::work::Work;
use super::{Errand, FOLLOWER_SHARD, Host, Shard, Signal};
use crate::node::{ClientKind, ClientRow, Directive, LinkState, Node, Offset, Report, Stats};
use crate::order::{Batch, Stamp};
use crate::replication::Follower;
use crate::store::KeyStats;

/// What a barrier decided. Each shard takes it up before it goes on.
pub(super) struct Change {
    node: Arc<Node>,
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
        let (keys, mut commands) = (self.kit().space.stats, self.kit().tools.stats.clone());
        commands.add(&self.command_stats);
        let census = self.clients.census(self.now.moment);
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
            census,
            connected: self.clients.len(),
            blocked: self.waiters.len() + self.key_waits.len() + self.paused_clients().count(),
            held: self.held_report(),
            has_unsent_pops: self.has_unsent_pops(),
            backlog_floor: if self.node.recording { self.backlog.floor() } else { stamp.offset },
            backlog_len: self.backlog.bytes_held(),
            backlog: if matches!(self.node.link, LinkState::Syncing { .. }) {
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
    pub(super) fn run_barrier(&mut self, work: &Work, terms: Terms) -> Change {
        let mut node = Node::clone(&self.node);
        (node.serial, node.recalls_pops) = (node.serial + 1, false);
        node.forget_the_departed(self.now.moment);
        let (mut ticket, mut offset, mut backfill) = (terms.stamp.ticket, terms.stamp.offset, None);
        self.review_redis(&mut node, offset);
        match work {
            Work::Commands(batch) => node = self.run_server_commands(batch, node, terms, &mut offset),
            Work::Transition { transition, .. } => self.run_transition(transition, &mut node, &mut offset),
            Work::Rewind => ticket = self.rewind(terms, &mut node, &mut offset),
            Work::Errand => match self.errands.pop_front().unwrap_or(Errand::Review) {
                Errand::Review => {}
                Errand::Disk(event) => backfill = self.run_disk_event(event, &mut node, &mut offset),
                Errand::Stop(request) => self.begin_stop(&mut node, request),
                Errand::Signal(Signal::Interrupt) => {
                    self.begin_stop(&mut node, self.node.config.persistence.on_sigint)
                }
                Errand::Signal(Signal::Terminate) => {
                    self.begin_stop(&mut node, self.node.config.persistence.on_sigterm)
                }
                Errand::AbortStop => self.give_up_stop(&mut node, "a client has sent SHUTDOWN ABORT"),
            },
            _ => unreachable!("no other work closes the gate"),
        }
        if node.era != self.node.era {
            self.in_context(self.placement.all(), terms, |context| {
                context.notice_libraries();
                context.serve_blocked();
            });
        }
        self.count_changes();
        self.review_redis(&mut node, offset);
        self.advance_failover(&mut node, offset);
        self.advance_stop(&mut node, offset);
        self.tend_storage(&mut node, offset);
        Self::rewrite_config_if_wanted(&mut node);
        node.holds_data = self.kit().space.slices.iter().flatten().any(|slice| !slice.is_empty());
        if (node.config.failover.sync_replicas, node.link_generation)
            != (self.node.config.failover.sync_replicas, self.node.link_generation)
        {
            log_lowered_sync_replicas(&self.node.clone(), &node, &self.kit().barrier.reports);
            node.restart_confirmations();
        }
        if !matches!(node.link, LinkState::Syncing { .. }) {
            self.kit().space.slices.iter_mut().flatten().for_each(|slice| slice.discard_incoming());
        }
        self.owes_interlude = self.placement.shards() > 1;
        self.common.board.open_gate(ticket, offset);
        Change {
            node: Arc::new(node),
            offset,
            directives: mem::take(&mut self.kit().barrier).directives,
            backfill,
        }
    }

    /// A transaction may write as well, before a demotion or after a promotion.
    fn run_server_commands(&mut self, batch: &Batch, node: Node, terms: Terms, offset: &mut Offset) -> Node {
        self.begin_frame();
        self.kit().space.journal.recording = node.recording || self.log.is_some();
        self.kit().node = Arc::new(node);
        self.run_batch(batch, self.placement.all(), terms);
        let node = Node::clone(&self.kit().node);
        if batch.writes() && (!self.node.is_replica() || node.history.id != self.node.history.id) {
            self.log_standing(&self.node.clone(), &node, *offset);
            *offset = offset.next();
            self.emit_frame(*offset, 1, self.placement.all());
            self.note_writes(batch, *offset);
        }
        node
    }

    pub(super) fn adopt(&mut self, change: &Change) {
        self.leave_role(&change.node);
        let (old, node) = (mem::replace(&mut self.node, change.node.clone()), &change.node);
        self.kit().node = node.clone();
        self.has_left_barrier = true;
        self.rules = Rc::new(node.config.rules);
        self.reconsider_eviction(old.config.rules.eviction.policy);
        self.backlog.resize(node.config.backlog_size);
        if (node.era, node.recording) != (old.era, old.recording) {
            self.backlog
                .restart_at(change.backfill.as_ref().map_or(change.offset, |backfill| backfill.floor));
        }
        if let Some(backfill) =
            change.backfill.as_ref().filter(|_| self.id == FOLLOWER_SHARD && node.recording)
        {
            backfill.frames.iter().for_each(|(offset, frame)| self.backlog.push(*offset, frame));
        }
        self.adopt_log();
        self.log_standing(&old, node, change.offset);
        self.adopt_exports(&old);
        self.review_holds();
        self.review_stall(&old);
        self.review_pops();
        self.review_waiters(&old);
        self.plan_review();
        if !node.knows_same_replicas(&old) {
            self.feeds.iter_mut().for_each(|feed| feed.tell_siblings(node));
        }
        if node.config.failover.sync_replicas != old.config.failover.sync_replicas {
            self.feeds.iter_mut().for_each(|feed| feed.tell_settings(node));
        }
        if old.is_loading() && !node.is_loading() && self.id == FOLLOWER_SHARD {
            self.host.begin_serving();
        }
        for replica in
            node.replicas.iter().filter(|new| !old.replicas.iter().any(|known| Arc::ptr_eq(known, new)))
        {
            self.start_feed(replica.clone());
        }
        mem::take(&mut self.early_links)
            .into_iter()
            .for_each(|(socket, replica)| self.handle_link(socket, replica));
        if node.link_generation != old.link_generation {
            self.reconnect(change.offset);
        } else if node.link != old.link {
            self.greet_siblings();
        }
        if !node.config.access.users.is_same_as(&old.config.access.users) {
            self.adopt_users();
        }
        change.directives.iter().for_each(|directive| self.obey(directive));
    }

    /// Settles, under the old node, what depends on its role or its offsets.
    fn leave_role(&mut self, next: &Node) {
        let (gates, own) = (self.gates(), self.id);
        if next.era != self.node.era {
            self.fail_holds(gates, Some(gates.replicas.min(gates.log)));
            (self.local_sync_wanted, self.replica_sync_wanted) = Default::default();
        } else if next.is_replica() && !self.node.is_replica() {
            self.fail_holds(gates, Some(gates.replicas));
            self.evict_waiters(next);
        } else if next.storage.is_broken && !self.node.storage.is_broken {
            // With no log they would be let through, although they never reached one.
            self.fail_holds(gates, None);
        }
        // What has been confirmed stays so, even if the next node asks for more.
        let confirmed = if next.tracks_reads() { gates.replicas.min(gates.log) } else { Offset::MAX };
        self.kit().space.slices[own].as_mut().expect("the slice is back").unconfirmed.begin(0, confirmed.0);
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
                let kit = self.kit();
                // The count of changes is a level, not a statistic.
                kit.space.stats = KeyStats { changes: kit.space.stats.changes, ..KeyStats::default() };
                kit.tools.stats = Default::default();
                self.wait_latencies.reset();
                self.held.latencies.reset();
            }
        }
    }
}
