//! Runs work on the slices that this shard holds.
//!
//! The slices, and the state of the connection being served, are taken out of the shard meanwhile. That
//! leaves the rest of it free to look after its sockets in the middle of a long script.

use std::mem;
use std::sync::Arc;

use super::batch::{Batch, BatchRunner, Part};
use super::clients::State;
use super::work::Work;
use super::{Host, Shard};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::commands::{Barrier, BatchContext, CommandScratch, Context, Next};
use crate::control::{Admission, ServerState};
use crate::net::SocketId;
use crate::order::{Advance, Stamp};
use crate::replication::Delivery;
use crate::store::{Keyspace, ShardSet, Workspace};

/// What a ticket settled.
#[derive(Clone, Copy)]
pub(super) struct BatchStamp {
    pub stamp: Stamp,
    pub advance: Advance,
    pub admission: Admission,
}

pub(super) struct ExecState {
    pub space: Workspace,
    pub scratch: CommandScratch,
    /// The shard's own copy, which a command at a barrier may change.
    pub server: Arc<ServerState>,
    pub barrier: Barrier,
}

impl<H: Host> Shard<H> {
    #[inline]
    pub(super) fn exec(&mut self) -> &mut ExecState {
        self.exec.as_mut().expect("nothing is being run")
    }

    #[inline]
    pub(super) fn in_context<T>(
        &mut self,
        shards: ShardSet,
        batch_stamp: BatchStamp,
        body: impl FnOnce(&mut Context) -> T,
    ) -> T {
        let (mut exec, BatchStamp { stamp, advance, admission }) =
            (self.exec.take().expect("nothing is being run"), batch_stamp);
        let (offset_before, writes_at) = match advance {
            Advance::Next => (Offset(stamp.offset.0 - 1), Some(stamp.offset)),
            // A barrier takes the next offset afterwards, if it may have written.
            Advance::CloseGate if !self.server.is_replica() => (stamp.offset, Some(stamp.offset.next())),
            _ => (stamp.offset, None),
        };
        let (tracks_reads, released) = (self.server.tracks_reads(), self.held.released);
        if tracks_reads {
            for slice in exec.space.slices.iter_mut().flatten() {
                slice.unconfirmed.begin(writes_at.unwrap_or_default().0, released.0);
            }
        }
        let (batch_context, rules) = (
            BatchContext {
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
        let ExecState { space, scratch, server, barrier } = &mut *exec;
        let keys = Keyspace::new(space, shards, stamp.ticket.time(), &rules);
        let mut context = Context {
            keys,
            server,
            batch_context,
            depends_on: Offset(0),
            scratch,
            barrier,
            service_io: &mut || self.service_io(),
        };
        let result = body(&mut context);
        context.seal_notices();
        drop(context);
        self.exec = Some(exec);
        result
    }

    /// Runs all of the work here, holding the slices of `shards`.
    pub(super) fn run_whole(&mut self, work: &Work, shards: ShardSet, batch_stamp: BatchStamp) {
        self.begin_frame();
        match work {
            Work::Commands(batch) => self.run_batch(batch, shards, batch_stamp),
            Work::Sweep => {
                let shard = self.id;
                self.sweep_due = self.in_context(shards, batch_stamp, |context| {
                    let has_more = context.keys.expire_some(shard);
                    context.keys.publish_events();
                    context.serve_blocked();
                    has_more
                });
            }
            Work::Apply { delivery, .. } => {
                self.apply(delivery, shards, batch_stamp);
                self.relay(delivery, self.placement.all());
            }
            Work::RedisBatch { redis_batch, .. } => self.run_redis_batch(redis_batch, batch_stamp),
            Work::Evict => self.evict(shards, batch_stamp),
            Work::PutBack => self.put_back(batch_stamp),
            Work::FairnessRound => {}
            Work::Transition { .. } | Work::ControlEvent | Work::Rewind => {
                unreachable!("it runs at a barrier")
            }
        }
        if batch_stamp.advance == Advance::Next {
            self.emit_frame(batch_stamp.stamp.offset, 1, shards);
        }
        self.deliver_notices();
    }

    pub(super) fn run_batch(&mut self, batch: &Batch, shards: ShardSet, batch_stamp: BatchStamp) {
        let mut runner = BatchRunner::default();
        for run in batch.runs() {
            let client = &mut self.clients[run.socket];
            let mut client_state = client.client_state.take().expect("nothing is being run");
            let mut output = mem::take(&mut client.sender.queued);
            mem::swap(&mut runner.dependents, &mut self.dependents);
            let next = self.in_context(shards, batch_stamp, |context| {
                runner.run_whole(context, batch, run, &mut client_state, &mut output)
            });
            let client = &mut self.clients[run.socket];
            (client.client_state, client.sender.queued) = (Some(client_state), output);
            mem::swap(&mut runner.dependents, &mut self.dependents);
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
        client.slots_guard = None;
        client.leave_after(next);
        self.resume_client(socket);
    }

    /// Runs this shard's share of the work on its own slice.
    pub(super) fn run_part(
        &mut self,
        work: Arc<Work>,
        part: &mut Part,
        frames: usize,
        batch_stamp: BatchStamp,
    ) {
        let own = ShardSet::of(self.id);
        self.begin_frame();
        match &*work {
            Work::Commands(batch) => {
                self.in_context(own, batch_stamp, |context| {
                    BatchRunner::default().run_part(context, batch, part)
                });
                if part.writes && batch_stamp.advance == Advance::Next {
                    self.emit_frame(batch_stamp.stamp.offset, frames, own);
                }
            }
            Work::Apply { delivery, .. } => {
                self.apply(delivery, own, batch_stamp);
                self.relay(delivery, own);
            }
            _ => unreachable!("no other work is divided"),
        }
    }

    fn apply(&mut self, delivery: &Delivery, shards: ShardSet, batch_stamp: BatchStamp) {
        let placement = self.placement;
        self.in_context(shards, batch_stamp, |context| {
            if context.keys.is_whole() {
                context.keys.global_mut().clear_departed(&context.server.departures);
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
    fn service_io(&mut self) -> Moment {
        H::take_events(self);
        let is_busy = self.server.script.busy_with().is_some();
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
