//! Runs work on the slices that a shard holds, and turns what it wrote into frames.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::batch::{Batch, BatchRunner, Dependent, Part, Run};
use super::message::Change;
use super::work::{BatchStamp, Work};
use super::{Env, Host, ShardIo};
use crate::base::Offset;
use crate::commands::{
    Barrier, BatchContext, CommandScratch, CommandTrace, Context, Next, Origin, Stop, footprint,
};
use crate::control::{Directive, ServerState};
use crate::order::Advance;
use crate::replication::Delivery;
use crate::replication::redis::RedisBatch;
use crate::replication::wire::{Frame, Header, Kind};
use crate::stats::{CommandStats, LogKind};
use crate::store::{KeyStats, Keyspace, Rules, Scope, ShardId, ShardSet, Slice, Workspace};

/// From this size on, the log, the backlog and the feeds share one copy of a frame.
const SHARED_FRAME: usize = 256 * 1024;

pub struct Executor {
    id: ShardId,
    /// Holds the shard's own slice while that is at home, and any on loan.
    space: Workspace,
    scratch: CommandScratch,
    /// A copy that a command at a barrier may change.
    server: Arc<ServerState>,
    rules: Rules,
    barrier: Barrier,
    /// The parts of the last run's replies that depend on a write.
    dependents: Vec<Dependent>,
    /// How many of its changes the server's count has.
    counted_changes: u64,
}

impl Executor {
    pub fn new<H: Host>(seed: u64, env: &Env<H>) -> Executor {
        let slice_of = |owner| (owner == env.id).then(|| Box::new(Slice::new(env.shared.hasher().clone())));
        Executor {
            id: env.id,
            space: Workspace::new((0..env.placement.shards()).map(slice_of).collect()),
            scratch: CommandScratch::new(seed, H::DIALER),
            server: env.server.clone(),
            rules: env.server.config.rules,
            barrier: Barrier::default(),
            dependents: Vec::new(),
            counted_changes: 0,
        }
    }

    /// By owner.
    #[inline]
    pub fn slices(&mut self) -> &mut [Option<Box<Slice>>] {
        &mut self.space.slices
    }

    #[inline]
    pub fn own_slice(&mut self) -> Option<&mut Slice> {
        self.space.slices[self.id].as_deref_mut()
    }

    /// What the steps of a barrier work on.
    pub fn at_barrier(&mut self) -> (&mut Workspace, &mut Barrier, &mut fastrand::Rng) {
        (&mut self.space, &mut self.barrier, &mut self.scratch.rng)
    }

    /// Holding the slices of `shards`.
    #[inline]
    pub fn in_context<T>(
        &mut self,
        shards: ShardSet,
        batch_stamp: BatchStamp,
        io: &mut ShardIo<impl Host>,
        body: impl FnOnce(&mut Context) -> T,
    ) -> T {
        let (BatchStamp { stamp, advance, admission, linked_shards, records_events }, env) =
            (batch_stamp, &io.env);
        self.space.journal.takes_events = records_events;
        let (offset_before, writes_at) = match advance {
            Advance::Next => (Offset(stamp.offset.0 - 1), Some(stamp.offset)),
            // A barrier takes the next offset afterwards, if it may have written.
            Advance::CloseGate if !env.server.is_replica() => (stamp.offset, Some(stamp.offset.next())),
            _ => (stamp.offset, None),
        };
        let (tracks_reads, released) = (env.server.tracks_reads(), io.confirmations.released());
        if tracks_reads {
            for slice in self.space.slices.iter_mut().flatten() {
                slice.unconfirmed.begin(writes_at, released);
            }
        }
        let mut context = Context {
            keys: Keyspace::new(&mut self.space, shards, stamp.ticket.time(), &self.rules),
            server: &mut self.server,
            batch_context: BatchContext {
                shard: self.id,
                now: env.now,
                admission,
                offset_before,
                writes_at,
                tracks_reads,
                released,
                linked_shards,
            },
            depends_on: Offset(0),
            scratch: &mut self.scratch,
            barrier: &mut self.barrier,
            service_io: &mut || io.take_turn_in_script(),
        };
        if context.keys.is_whole() {
            context.keys.clear_departed(&context.server.departures);
        }
        let result = body(&mut context);
        context.seal_notices();
        result
    }

    #[inline]
    pub fn run_batch(
        &mut self,
        batch: &Batch,
        shards: ShardSet,
        batch_stamp: BatchStamp,
        io: &mut ShardIo<impl Host>,
    ) {
        let mut runner = BatchRunner::default();
        mem::swap(&mut runner.dependents, &mut self.dependents);
        for run in batch.runs() {
            // They are out of the connection meanwhile, as a script's callback may look at that.
            let client = &mut io.clients[run.socket];
            let mut client_state = client.client_state.take().expect("it has one run at a time");
            let mut output = mem::take(&mut client.sender.queued);
            let next = self.in_context(shards, batch_stamp, io, |context| {
                runner.run_whole(context, batch, run, &mut client_state, &mut output)
            });
            let client = &mut io.clients[run.socket];
            (client.client_state, client.sender.queued) = (Some(client_state), output);
            end_run(batch, run, next, &mut runner.dependents, io);
            self.send_notices(io);
        }
        self.dependents = runner.dependents;
    }

    /// Runs a batch at a barrier, where it may change `server`.
    pub fn run_server_commands(
        &mut self,
        batch: &Batch,
        server: ServerState,
        batch_stamp: BatchStamp,
        io: &mut ShardIo<impl Host>,
    ) -> ServerState {
        self.begin_frame_as(&server, io);
        self.server = Arc::new(server);
        self.run_batch(batch, io.env.placement.all(), batch_stamp, io);
        ServerState::clone(&self.server)
    }

    /// Runs this shard's share of the work on its own slice. `frames` is how many shards send a frame for it.
    pub fn run_part(
        &mut self,
        work: &Work,
        part: &mut Part,
        frames: usize,
        batch_stamp: BatchStamp,
        io: &mut ShardIo<impl Host>,
    ) {
        let own = ShardSet::of(self.id);
        self.begin_frame(io);
        match work {
            Work::Commands(batch) => {
                self.in_context(own, batch_stamp, io, |context| {
                    BatchRunner::default().run_part(context, batch, part)
                });
                if part.writes && batch_stamp.advance == Advance::Next {
                    self.emit_frame(batch_stamp.stamp.offset, frames, own, io);
                }
            }
            Work::Apply { delivery, .. } => {
                self.apply(delivery, own, batch_stamp, io, Some(part));
                relay(delivery, own, io);
            }
            _ => unreachable!("no other work is divided"),
        }
    }

    /// Ends a job that was divided among `shards`.
    pub fn merge(&mut self, work: &Work, shards: ShardSet, parts: &mut [Part], io: &mut ShardIo<impl Host>) {
        let mut notices = Vec::new();
        shards.iter().for_each(|shard| notices.append(&mut parts[shard].notices));
        notices.sort_by_key(|&(place, _)| place);
        if let Work::Commands(batch) = work {
            self.merge_replies(batch, parts, io);
            notices.retain(|&((op, _), _)| batch.has_run(op as usize));
        }
        shards.iter().for_each(|shard| parts[shard].clear());
        io.send_notices(notices.into_iter().map(|(_, notice)| notice));
    }

    fn merge_replies(&mut self, batch: &Batch, parts: &mut [Part], io: &mut ShardIo<impl Host>) {
        for run in batch.runs() {
            if let Some(home) = run.home() {
                let client = &mut io.clients[run.socket];
                let mut guest = parts[home].take_guest(&mut client.sender.queued);
                client.client_state = guest.client_state;
                end_run(batch, run, guest.next, &mut guest.dependents, io);
                continue;
            }
            let (client, stats) = (&mut io.clients[run.socket], io.connections.command_stats());
            let (client_state, server, now) = (
                client.client_state.as_mut().expect("it has one run at a time"),
                &*io.env.server,
                io.env.now,
            );
            batch.merge(
                run,
                parts,
                &mut client.sender.queued,
                &mut self.dependents,
                |index, nanos, reply_len| {
                    let (op, args) = batch.call(index);
                    if reply_len > server.config.monitoring.large_reply {
                        CommandTrace::of_client(op.command, args, now, server).log_size(
                            LogKind::LargeReply,
                            reply_len,
                            &client_state.session,
                        );
                    }
                    if stats.add_time(op.command, nanos, server) {
                        let trace =
                            CommandTrace { command: op.command, args, origin: Origin::Client, server, now };
                        trace.observe(nanos, client_state, stats);
                    }
                },
            );
            end_run(batch, run, Next::Continue, &mut self.dependents, io);
        }
    }

    /// Applies a primary's frames. With a part, the notices go there.
    pub fn apply(
        &mut self,
        delivery: &Delivery,
        shards: ShardSet,
        batch_stamp: BatchStamp,
        io: &mut ShardIo<impl Host>,
        mut part: Option<&mut Part>,
    ) {
        let placement = io.env.placement;
        let mut collect = |context: &mut Context, place: u32| {
            if let Some(part) = &mut part {
                context.seal_notices();
                context.keys.take_notices(|notice| part.notices.push(((place, 0), notice)));
            }
        };
        let has_new_slots = self.in_context(shards, batch_stamp, io, |context| {
            let is_in_view =
                |(_, frame): &(u32, &Frame)| placement.shards_of(frame.header.slots).meets(shards);
            for (place, frame) in (0..).zip(&delivery.frames).filter(is_in_view) {
                match delivery.reaches {
                    Some(_) => context.keys.replay(frame.effects(), frame.header.slots),
                    None => context.keys.stage(frame.effects(), frame.header.slots),
                }
                collect(context, place);
            }
            if context.keys.is_whole() {
                context.notice_libraries();
            }
            context.serve_blocked();
            collect(context, u32::MAX);
            context.keys.holdings().map(Arc::as_ptr)
                != context.server.cluster.holdings.as_ref().map(Arc::as_ptr)
        });
        if has_new_slots {
            io.control.ask_for_review();
        }
    }

    /// Runs a piece of the primary's stream as a batch of this server's own history.
    pub fn run_redis_batch(
        &mut self,
        redis_batch: &RedisBatch,
        batch_stamp: BatchStamp,
        io: &mut ShardIo<impl Host>,
    ) {
        let (start, session, config) =
            io.upstream.redis_follower().terms().expect("the link outlasts its work");
        // A replica records nothing otherwise, as it passes on its primary's frames.
        self.space.journal.recording = true;
        let (reached, stop) = self.in_context(io.env.placement.all(), batch_stamp, io, |context| {
            let (reached, stop) = context.run_redis_batch(redis_batch, start, session, &config);
            context.keys.set_bookmark(&reached.bookmark(batch_stamp.stamp.offset));
            (reached, stop)
        });
        io.upstream.redis_follower().handle_applied(reached, batch_stamp.stamp.offset);
        match stop {
            Some(Stop::Fault(why)) => io.upstream.redis_follower().halt(why),
            Some(Stop::Unsure) => io.upstream.redis_follower().inquire(
                redis_batch,
                (reached.bytes - start.bytes) as usize,
                footprint,
            ),
            None => {}
        }
    }

    /// Puts back what was popped for clients that have not been told.
    pub fn put_back(&mut self, batch_stamp: BatchStamp, io: &mut ShardIo<impl Host>) {
        let pops = io.confirmations.take_unsent_pops(io.env.now.moment);
        io.env.stats.pops_put_back += self.in_context(io.env.placement.all(), batch_stamp, io, |context| {
            let returned = context.keys.put_back(pops);
            context.keys.publish_events();
            context.serve_blocked();
            returned as u64
        });
    }

    #[inline]
    fn send_notices(&mut self, io: &mut ShardIo<impl Host>) {
        if !self.space.notices.is_empty() {
            io.send_notices(self.space.notices.drain(..));
        }
    }

    /// Ends a job that has run here, before the slices of `shards` go back.
    #[inline]
    pub fn end_whole(&mut self, shards: ShardSet, io: &mut ShardIo<impl Host>) {
        if shards == io.env.placement.all() {
            self.space.share_registry();
        }
        self.send_notices(io);
    }

    /// Readies the journal, leaving room for the header.
    #[inline]
    pub fn begin_frame(&mut self, io: &ShardIo<impl Host>) {
        let (journal, server) = (&mut self.space.journal, &io.env.server);
        journal.recording = (server.recording || io.persistence.has_log()) && !server.is_replica();
        (journal.has_messages, journal.fed) = (false, Header::LEN);
        journal.effects.resize(Header::LEN, 0);
    }

    /// The same at a barrier, where the server may be about to be a primary.
    pub fn begin_frame_as(&mut self, server: &ServerState, io: &ShardIo<impl Host>) {
        self.begin_frame(io);
        self.space.journal.recording = server.recording || io.persistence.has_log();
    }

    /// Sends what the journal holds as one of the `parts` frames of batch `offset`.
    #[inline]
    pub fn emit_frame(
        &mut self,
        offset: Offset,
        parts: usize,
        shards: ShardSet,
        io: &mut ShardIo<impl Host>,
    ) {
        if let Some(held) = shards.first().filter(|_| self.rules.is_cluster) {
            self.space.feed_outflows(held, io.env.placement);
        }
        let journal = &mut self.space.journal;
        if !journal.recording {
            return;
        }
        let (slots, len) = (io.env.placement.slots_of(shards), journal.effects.len() - Header::LEN);
        let header = Header { kind: Kind::Frame, parts: parts as u8, slots, offset, len };
        journal.effects[..Header::LEN].copy_from_slice(&header.encode());
        if journal.effects.len() >= SHARED_FRAME {
            journal.effects.shrink_to_fit();
            publish_shared(offset, mem::take(&mut journal.effects).into(), journal.has_messages, io);
        } else {
            publish(offset, &journal.effects, journal.has_messages, io);
        }
    }

    /// Adds this shard's changes to the server's count.
    pub fn count_changes(&mut self, server: &ServerState) {
        let changes = self.space.stats.changes;
        server.storage.changes.fetch_add(changes - mem::replace(&mut self.counted_changes, changes), Relaxed);
    }

    pub fn command_stats(&self) -> &CommandStats {
        &self.scratch.stats
    }

    pub fn lua_memory(&self) -> usize {
        self.scratch.lua_memory()
    }

    pub fn key_stats(&self) -> KeyStats {
        self.space.stats
    }

    pub fn adopt(&mut self, change: &Change) {
        (self.server, self.rules) = (change.server.clone(), change.server.config.rules);
        if change.directives.iter().any(|directive| matches!(directive, Directive::ResetStats)) {
            // The count of changes is a level, not a statistic.
            self.space.stats = KeyStats { changes: self.space.stats.changes, ..KeyStats::default() };
            self.scratch.stats = CommandStats::default();
        }
    }

    /// A file or a primary may bring keys for a database that `SELECT` refuses.
    pub fn warn_of_hidden_keys(&self, env: &Env<impl Host>) {
        let slice = self.space.slices[self.id].as_ref();
        let (databases, last) =
            (env.server.config.databases, slice.and_then(|slice| slice.tables().next_back()));
        if let Some((db, _)) = last.filter(|(db, table)| *db >= databases && !table.is_empty())
            && !env.shared.has_warned_of_hidden_keys.swap(true, Relaxed)
        {
            tracing::warn!(
                "Database {db} has keys, but databases is {databases}. They are kept; restart with more to select them"
            );
        }
    }
}

#[inline]
fn end_run(
    batch: &Batch,
    run: &Run,
    next: Next,
    dependents: &mut Vec<Dependent>,
    io: &mut ShardIo<impl Host>,
) {
    if !dependents.is_empty() {
        io.confirmations.hold(run.socket, &mut io.clients, dependents.drain(..), false, &io.env);
    }
    io.connections.end_run(batch, run, next, &mut io.clients, &mut io.env);
}

/// A connection's position moves with the ticket, whatever its commands turn out to change.
pub fn note_writes(batch: &Batch, offset: Offset, io: &mut ShardIo<impl Host>) {
    for run in batch.runs().iter().filter(|run| run.writes) {
        if let Some(client) = io.clients.get_mut(run.socket) {
            client.client_state_mut().session.last_write = Some((io.env.server.dataset_id, offset));
        }
    }
}

/// Passes a primary's frames on, unchanged. Each belongs to the shard that owns its first slot.
pub fn relay(delivery: &Delivery, on_behalf_of: ShardSet, io: &mut ShardIo<impl Host>) {
    for frame in delivery.frames.iter().filter(|frame| frame.header.kind == Kind::Frame) {
        if !on_behalf_of.contains(io.env.placement.first_shard_of(frame.header.slots)) {
            continue;
        }
        let has_messages = frame.scope >= Scope::Message;
        if frame.bytes.len() >= SHARED_FRAME * 16 {
            publish_shared(frame.header.offset, frame.bytes.clone(), has_messages, io);
        } else {
            // A smaller frame would keep the whole buffer that it arrived in alive.
            publish(frame.header.offset, &frame.bytes, has_messages, io);
        }
    }
}

#[inline]
fn publish(offset: Offset, frame: &[u8], has_messages: bool, io: &mut ShardIo<impl Host>) {
    io.persistence.log_frame(offset, frame, None, has_messages);
    io.downstream.publish(offset, frame, &io.env.server);
}

fn publish_shared(offset: Offset, frame: Bytes, has_messages: bool, io: &mut ShardIo<impl Host>) {
    io.persistence.log_frame(offset, &frame, Some(&frame), has_messages);
    io.downstream.publish_shared(offset, frame, &io.env.server);
}
