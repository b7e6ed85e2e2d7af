//! Runs work on the slices that this shard holds.
//!
//! The slices, and the state of the connection being served, are taken out of the shard meanwhile. That
//! leaves the rest of it free to look after its sockets in the middle of a long script.

use std::mem;
use std::sync::Arc;

use super::clients::State;
use super::work::Work;
use super::{Host, Shard};
use crate::commands::{Barrier, Context, Next, Place, Tools};
use crate::node::{Admission, Node, Offset};
use crate::order::{Advance, Batch, Executor, Part, Stamp};
use crate::replication::{Delivery, SocketId};
use crate::store::{Keyspace, ShardSet, Workspace};
use crate::time::Moment;

/// What a ticket settled.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub stamp: Stamp,
    pub advance: Advance,
    pub admission: Admission,
}

pub(super) struct Kit {
    pub space: Workspace,
    pub tools: Tools,
    /// The shard's own copy, which a command at a barrier may change.
    pub node: Arc<Node>,
    pub barrier: Barrier,
}

impl<H: Host> Shard<H> {
    #[inline]
    pub(super) fn kit(&mut self) -> &mut Kit {
        self.kit.as_mut().expect("nothing is being run")
    }

    #[inline]
    pub(super) fn in_context<T>(
        &mut self,
        shards: ShardSet,
        terms: Terms,
        body: impl FnOnce(&mut Context) -> T,
    ) -> T {
        let (mut kit, Terms { stamp, advance, admission }) =
            (self.kit.take().expect("nothing is being run"), terms);
        let (offset_before, writes_at) = match advance {
            Advance::Next => (Offset(stamp.offset.0 - 1), Some(stamp.offset)),
            // A barrier takes the next offset afterwards, if it may have written.
            Advance::CloseGate if !self.node.is_replica() => (stamp.offset, Some(stamp.offset.next())),
            _ => (stamp.offset, None),
        };
        let (tracks_reads, released) = (self.node.tracks_reads(), self.held.released);
        if tracks_reads {
            for slice in kit.space.slices.iter_mut().flatten() {
                slice.unconfirmed.begin(writes_at.unwrap_or_default().0, released.0);
            }
        }
        let (place, rules) = (
            Place {
                shard: self.id,
                now: self.now,
                admission,
                offset_before,
                writes_at,
                tracks_reads,
                released,
            },
            self.rules.clone(),
        );
        let Kit { space, tools, node, barrier } = &mut *kit;
        let keys = Keyspace::new(space, shards, stamp.ticket.time(), &rules);
        let mut context =
            Context { keys, node, place, depends_on: Offset(0), tools, barrier, pulse: &mut || self.pulse() };
        let result = body(&mut context);
        context.seal_notices();
        drop(context);
        self.kit = Some(kit);
        result
    }

    /// Runs all of the work here, holding the slices of `shards`.
    pub(super) fn run_whole(&mut self, work: &Work, shards: ShardSet, terms: Terms) {
        self.begin_frame();
        match work {
            Work::Commands(batch) => self.run_batch(batch, shards, terms),
            Work::Sweep => {
                let shard = self.id;
                self.sweep_due = self.in_context(shards, terms, |context| {
                    let has_more = context.keys.expire_some(shard);
                    context.keys.publish_events();
                    context.serve_blocked();
                    has_more
                });
            }
            Work::Apply { delivery, .. } => {
                self.apply(delivery, shards, terms);
                self.relay(delivery, self.placement.all());
            }
            Work::Excerpt { excerpt, .. } => self.run_excerpt(excerpt, terms),
            Work::Evict => self.evict(shards, terms),
            Work::PutBack => self.put_back(terms),
            Work::Interlude => {}
            Work::Transition { .. } | Work::Errand | Work::Rewind => unreachable!("it runs at a barrier"),
        }
        if terms.advance == Advance::Next {
            self.emit_frame(terms.stamp.offset, 1, shards);
        }
        self.deliver_notices();
    }

    pub(super) fn run_batch(&mut self, batch: &Batch, shards: ShardSet, terms: Terms) {
        let mut executor = Executor::default();
        for run in batch.runs() {
            let client = &mut self.clients[run.socket];
            let mut conversation = client.conversation.take().expect("nothing is being run");
            let mut output = mem::take(&mut client.sender.queued);
            mem::swap(&mut executor.dependents, &mut self.dependents);
            let next = self.in_context(shards, terms, |context| {
                executor.run_whole(context, batch, run, &mut conversation, &mut output)
            });
            let client = &mut self.clients[run.socket];
            (client.conversation, client.sender.queued) = (Some(conversation), output);
            mem::swap(&mut executor.dependents, &mut self.dependents);
            self.hold_replies(run.socket);
            if let Some((commands, input)) = batch.rest_of(run) {
                self.put_off(run.socket, commands, input);
            }
            self.end_run(run.socket, next, batch.call(run.ops.end - 1).0.muted);
            self.deliver_notices();
        }
    }

    #[inline]
    pub(super) fn end_run(&mut self, socket: SocketId, next: Next, muted: bool) {
        debug_assert!(matches!(self.clients[socket].state, State::Running));
        match next {
            Next::Block { blocked, timeout } => return self.block(socket, blocked, timeout, muted),
            Next::Await(awaited) => return self.await_disk(socket, awaited, muted),
            _ => {}
        }
        let client = &mut self.clients[socket];
        client.interest = None;
        client.leave_after(next);
        self.resume_client(socket);
    }

    /// Runs this shard's share of the work on its own slice.
    pub(super) fn run_part(&mut self, work: Arc<Work>, part: &mut Part, frames: usize, terms: Terms) {
        let own = ShardSet::of(self.id);
        self.begin_frame();
        match &*work {
            Work::Commands(batch) => {
                self.in_context(own, terms, |context| Executor::default().run_part(context, batch, part));
                if part.writes && terms.advance == Advance::Next {
                    self.emit_frame(terms.stamp.offset, frames, own);
                }
            }
            Work::Apply { delivery, .. } => {
                self.apply(delivery, own, terms);
                self.relay(delivery, own);
            }
            _ => unreachable!("no other work is divided"),
        }
    }

    fn apply(&mut self, delivery: &Delivery, shards: ShardSet, terms: Terms) {
        let placement = self.placement;
        self.in_context(shards, terms, |context| {
            if context.keys.is_whole() {
                context.keys.commons_mut().clear_departed(&context.node.departures);
            }
            for frame in
                delivery.frames.iter().filter(|frame| placement.shards_of(frame.header.slots).meets(shards))
            {
                match delivery.reaches {
                    Some(_) => context.keys.replay(frame.effects(), frame.header.slots),
                    None => context.keys.stage(frame.effects(), frame.header.slots),
                }
            }
            if context.keys.is_whole() {
                context.notice_libraries();
            }
            context.serve_blocked();
        });
    }

    /// A turn in the middle of a script: everything that needs no slice.
    fn pulse(&mut self) -> Moment {
        H::take_events(self);
        let is_busy = self.node.script.busy_with().is_some();
        if is_busy && !mem::replace(&mut self.has_announced_busy, true) {
            self.wake_all(self.placement.all());
        }
        self.has_announced_busy = is_busy;
        self.mind_timers_and_acks();
        self.refuse_while_busy();
        self.flush();
        self.now.moment
    }
}
