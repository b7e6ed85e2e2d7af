//! Changes to the whole server, made while every shard stands at the same place in the order.

use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use super::running::Terms;
use super::work::Work;
use super::{FOLLOWER_SHARD, Host, Shard};
use crate::node::{ClientKind, ClientRow, Directive, LinkState, Node, Offset, Report, Stats};
use crate::order::{Batch, Stamp};
use crate::replication::{Follower, Transition};
use crate::store::KeyStats;

/// What a barrier decided. Each shard takes it up before it goes on.
pub(super) struct Change {
    node: Arc<Node>,
    offset: Offset,
    directives: Vec<Directive>,
}

impl<H: Host> Shard<H> {
    pub(super) fn report(&mut self, stamp: Stamp, with_clients: bool) -> Report {
        let (keys, mut commands) = (self.kit().space.stats, self.kit().tools.stats.clone());
        commands.add(&self.command_stats);
        let census = self.clients.census(self.now.moment);
        let primary = self.follower.as_ref().and_then(Follower::session);
        let rows =
            self.clients.rows().chain(primary.map(|session| ClientRow::new(session, ClientKind::Primary)));
        Report {
            stats: Stats { keys, ..self.stats },
            commands,
            wait_latencies: self.wait_latencies.clone(),
            census,
            connected: self.clients.len(),
            blocked: self.waiters.len() + self.key_waits.len(),
            backlog_floor: if self.node.recording { self.backlog.floor() } else { stamp.offset },
            backlog_len: self.backlog.bytes_held(),
            primary_last_heard: primary.map(|session| session.last_active),
            clients: if with_clients { rows.collect() } else { Vec::new() },
        }
    }

    /// Runs with every slice held and the gate closed.
    pub(super) fn run_barrier(&mut self, work: &Work, terms: Terms) -> Change {
        let mut node = Node::clone(&self.node);
        node.replicas.retain(|replica| !replica.is_dropped());
        let mut offset = terms.stamp.offset;
        match work {
            Work::Commands(batch) => node = self.run_server_commands(batch, node, terms, &mut offset),
            Work::Transition { transition, .. } => {
                self.run_transition(transition, &mut node, &mut offset);
                self.in_context(self.placement.all(), terms, |context| {
                    context.notice_libraries();
                    context.serve_blocked();
                });
            }
            _ => unreachable!("no other work closes the gate"),
        }
        if !matches!(node.link, LinkState::Syncing { .. }) {
            self.kit().space.slices.iter_mut().flatten().for_each(|slice| slice.discard_incoming());
        }
        self.owes_interlude = self.placement.shards() > 1;
        self.common.board.open_gate(terms.stamp.ticket, offset);
        Change { node: Arc::new(node), offset, directives: mem::take(&mut self.kit().barrier).directives }
    }

    /// A transaction may write as well, before a demotion or after a promotion.
    fn run_server_commands(&mut self, batch: &Batch, node: Node, terms: Terms, offset: &mut Offset) -> Node {
        self.begin_frame();
        self.kit().space.journal.recording = node.recording;
        self.kit().node = Arc::new(node);
        self.run_batch(batch, self.placement.all(), terms);
        let node = Node::clone(&self.kit().node);
        if batch.writes() && (!self.node.is_replica() || node.history.id != self.node.history.id) {
            *offset = offset.next();
            self.emit_frame(*offset, 1, self.placement.all());
            self.note_writes(batch, *offset);
        }
        node
    }

    fn run_transition(&mut self, transition: &Transition, node: &mut Node, offset: &mut Offset) {
        let down_since = node.link.down_since(self.now.moment);
        node.link = match transition {
            Transition::Lost => LinkState::Down { since: down_since },
            Transition::LoadStarted => LinkState::Syncing { down_since },
            Transition::Resumed(history) => {
                node.set_history(history.clone());
                LinkState::Up
            }
            Transition::Loaded(history, start) => {
                self.kit().space.slices.iter_mut().flatten().for_each(|slice| slice.adopt_incoming());
                node.drop_replicas("a full sync has replaced this server's data");
                (node.history, node.era, *offset) = (history.clone(), node.era + 1, *start);
                LinkState::Up
            }
        };
    }

    pub(super) fn adopt(&mut self, change: &Change) {
        let (old, node) = (mem::replace(&mut self.node, change.node.clone()), &change.node);
        self.kit().node = node.clone();
        self.has_left_barrier = true;
        self.rules = Rc::new(node.config.rules);
        self.reconsider_eviction();
        self.backlog.resize(node.config.backlog_size);
        if (node.era, node.recording) != (old.era, old.recording) {
            self.backlog.restart_at(change.offset);
        }
        for replica in
            node.replicas.iter().filter(|new| !old.replicas.iter().any(|known| Arc::ptr_eq(known, new)))
        {
            self.start_feed(replica.clone());
        }
        mem::take(&mut self.early_links)
            .into_iter()
            .for_each(|(socket, replica)| self.handle_link(socket, replica));
        if node.link_generation != old.link_generation && self.id == FOLLOWER_SHARD {
            if let Some(follower) = &mut self.follower {
                follower.disconnect(&mut self.host);
            }
            self.follower = node.config.replicaof.clone().map(Follower::new);
        }
        if node.is_replica() && !old.is_replica() {
            self.evict_waiters();
        }
        if !node.config.access.users.is_same_as(&old.config.access.users) {
            self.adopt_users();
        }
        change.directives.iter().for_each(|directive| self.obey(directive));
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
                }
            }
            Directive::Unblock { client, with_error } => {
                for socket in self.clients.sockets_of(|id| id == *client) {
                    self.unblock(socket, *with_error);
                }
            }
            Directive::ResetStats => {
                (self.stats, self.command_stats) = Default::default();
                let kit = self.kit();
                // The count of changes is a level, not a statistic.
                kit.space.stats = KeyStats { changes: kit.space.stats.changes, ..KeyStats::default() };
                kit.tools.stats = Default::default();
                self.wait_latencies.reset();
            }
        }
    }
}
