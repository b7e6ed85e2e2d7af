//! Changes to the whole server, made while every shard stands at the same place in the order.

use std::mem;
use std::sync::Arc;

use super::work::Work;
use super::{FOLLOWER_SHARD, Host, Shard};
use crate::commands::{Handler, Next, ServerCall};
use crate::node::{ClientKind, ClientRow, Directive, LinkState, Node, Offset, Report, Stats};
use crate::order::{Batch, Stamp};
use crate::protocol::{Output, Reply};
use crate::replication::{Follower, Transition};

/// What a barrier decided. Each shard takes it up before it goes on.
pub(super) struct Change {
    node: Arc<Node>,
    offset: Offset,
    directives: Vec<Directive>,
}

impl<H: Host> Shard<H> {
    pub(super) fn report(&self, stamp: Stamp, with_clients: bool) -> Report {
        let primary = self.follower.as_ref().and_then(Follower::session);
        let rows =
            self.clients.rows().chain(primary.map(|session| ClientRow::new(session, ClientKind::Primary)));
        Report {
            stats: self.stats,
            wait_latencies: self.wait_latencies.clone(),
            connected: self.clients.len(),
            blocked: self.waiters.len(),
            backlog_floor: if self.node.recording { self.backlog.floor() } else { stamp.offset },
            backlog_len: self.backlog.bytes_held(),
            primary_last_heard: primary.map(|session| session.last_active),
            clients: if with_clients { rows.collect() } else { Vec::new() },
        }
    }

    /// Runs with every slice held and the gate closed.
    pub(super) fn run_barrier(&mut self, work: &Work, stamp: Stamp, reports: &[Report]) -> Change {
        let (mut node, mut offset, mut directives) = (Node::clone(&self.node), stamp.offset, Vec::new());
        node.replicas.retain(|replica| !replica.is_dropped());
        match work {
            Work::ServerCommand(batch) => {
                self.run_server_command(batch, &mut node, offset, reports, &mut directives)
            }
            Work::Transition { transition, .. } => self.run_transition(transition, &mut node, &mut offset),
            _ => unreachable!("no other work closes the gate"),
        }
        if !matches!(node.link, LinkState::Syncing { .. }) {
            self.slices.iter_mut().flatten().for_each(|slice| slice.discard_incoming());
        }
        self.common.board.open_gate(stamp.ticket, offset);
        Change { node: Arc::new(node), offset, directives }
    }

    fn run_server_command(
        &mut self,
        batch: &Batch,
        node: &mut Node,
        offset: Offset,
        reports: &[Report],
        directives: &mut Vec<Directive>,
    ) {
        let ((op, args), client) = (batch.call(0), &mut self.clients[batch.runs()[0].socket]);
        let Some(Handler::Server(handler)) = op.command.handler else {
            unreachable!("it was gathered as one")
        };
        let (mut unheard, mut next) = (Output::default(), Next::Continue);
        let mut call = ServerCall {
            args,
            reply: Reply::new(if op.muted { &mut unheard } else { &mut client.sender.queued }, op.protocol),
            session: &client.session,
            node,
            now: self.now,
            next: &mut next,
            shard: self.id,
            offset,
            slices: &self.slices,
            reports,
            directives,
            rng: &mut self.rng,
        };
        if let Some(error) = op.command.refusal(&self.node).or_else(|| handler(&mut call).err()) {
            call.reply.error(error);
            self.stats.errors += 1;
        }
        client.leave_after(next);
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
                self.slices.iter_mut().flatten().for_each(|slice| slice.adopt_incoming());
                node.drop_replicas("a full sync has replaced this server's data");
                (node.history, node.era, *offset) = (history.clone(), node.era + 1, *start);
                LinkState::Up
            }
        };
    }

    pub(super) fn adopt(&mut self, change: &Change) {
        let (old, node) = (mem::replace(&mut self.node, change.node.clone()), &change.node);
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
        if node.is_replica() {
            self.evict_waiters();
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
                self.stats = Stats::default();
                self.wait_latencies.reset();
            }
        }
    }
}
