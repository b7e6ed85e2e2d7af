//! Changes to the whole server, made while every shard stands at the same place in the order.

mod full_sync;
mod group;
mod role;
mod stop;
mod storage;

use std::mem;
use std::sync::Arc;

use super::batch::Batch;
use super::executor::{Executor, note_writes};
use super::message::{Backfill, Change};
use super::work::{BatchStamp, Work};
use super::{ControlEvent, Env, Host, ShardIo};
use crate::base::time::UnixMs;
use crate::base::{Offset, RedisPosition};
use crate::commands::Barrier;
use crate::control::{Directive, LinkState, RoleChange, RoleEvent, ServerState};
use crate::order::{Stamp, Ticket};
use crate::replication::Transition;
use crate::stats::Report;
use crate::store::Workspace;

/// The server's next state, and all that the steps of a barrier may touch to arrive at it.
struct Draft<'a, H> {
    server: &'a mut ServerState,
    offset: &'a mut Offset,
    /// Has every slice.
    space: &'a mut Workspace,
    barrier: &'a mut Barrier,
    rng: &'a mut fastrand::Rng,
    /// Has the state from before.
    env: &'a mut Env<H>,
}

impl<'a, H: Host> Draft<'a, H> {
    fn new(
        server: &'a mut ServerState,
        offset: &'a mut Offset,
        executor: &'a mut Executor,
        env: &'a mut Env<H>,
    ) -> Self {
        let (space, barrier, rng) = executor.at_barrier();
        Draft { server, offset, space, barrier, rng, env }
    }

    /// Returns whether the role has changed.
    fn change_role(&mut self, event: RoleEvent) -> bool {
        let at = RoleChange {
            offset: *self.offset,
            now: self.env.now.moment,
            rng: self.rng,
            directives: &mut self.barrier.directives,
        };
        self.server.change_role(event, at).expect("only a client is refused")
    }

    /// Before this server stops or hands over: whether it must first wait for pops to go back.
    fn awaits_pops(&mut self) -> bool {
        self.server.recalls_pops = self.barrier.reports.iter().any(|report| report.has_unsent_pops);
        self.server.recalls_pops
    }

    /// Reads what the data says of itself: where in a Redis primary's stream it stands, and which slots it has.
    fn review_data(&mut self) {
        let first = self.space.slices[0].as_ref().expect("every slice is held");
        self.server.redis.position = RedisPosition::from_bookmark(first.bookmark(), *self.offset);
        self.server.redis.review(self.server.is_replica(), self.env.now.moment);
        self.server.take_up_holdings(first.slots.holdings(), self.env.now.moment);
    }
}

/// Runs with every slice held and the gate closed, and opens it again.
pub fn run(
    work: &Work,
    batch_stamp: BatchStamp,
    reports: Vec<Report>,
    executor: &mut Executor,
    io: &mut ShardIo<impl Host>,
) -> Change {
    let (mut server, Stamp { mut ticket, mut offset, .. }, mut backfill) =
        (ServerState::clone(&io.env.server), batch_stamp.stamp, None);
    (server.serial, server.recalls_pops) = (server.serial + 1, false);
    server.replicas.forget_the_departed(io.env.now.moment);
    let mut draft = Draft::new(&mut server, &mut offset, executor, &mut io.env);
    draft.barrier.reports = reports;
    draft.review_data();
    match work {
        Work::Commands(batch) => server = run_commands(batch, server, batch_stamp, &mut offset, executor, io),
        Work::Rewind => ticket = rewind(batch_stamp, &mut server, &mut offset, executor, io),
        Work::Transition { transition: Transition::Redis(change), .. } => {
            role::run_redis_change(change, io.upstream.redis_follower(), &mut draft)
        }
        Work::Transition { transition, .. } => role::run_transition(transition, &mut draft),
        Work::ControlEvent => match io.control.take() {
            ControlEvent::Group(instruction) => {
                ticket = group::run(*instruction, batch_stamp, &mut server, &mut offset, executor, io)
            }
            event => backfill = run_event(event, &mut draft),
        },
        _ => unreachable!("no other work closes the gate"),
    }
    if server.dataset_id != io.env.server.dataset_id {
        executor.in_context(io.env.placement.all(), batch_stamp, io, |context| {
            context.notice_libraries();
            context.keys.drop_foreign_channels();
            context.keys.signal_databases(|_| true);
            context.serve_blocked();
        });
    }
    executor.count_changes(&io.env.server);
    let directives = conclude(Draft::new(&mut server, &mut offset, executor, &mut io.env));
    let server = Arc::new(server);
    if server.config.group.is_on() && !server.is_loading() {
        io.env.host.show_group(&server, group::has_news(&io.env.server, &server));
    }
    if server.config.is_cluster()
        && (server.group.assignment != io.env.server.group.assignment
            || server.cluster.holdings != io.env.server.cluster.holdings)
    {
        server.cluster.board.note_change();
    }
    io.env.shared.sequencer.open_gate(ticket, offset);
    Change { server, offset, directives, backfill }
}

fn run_event(event: ControlEvent, draft: &mut Draft<impl Host>) -> Option<Backfill> {
    match (event.stop_request(&draft.env.server), event) {
        (Some(request), _) => stop::begin(request, draft),
        (_, ControlEvent::Disk(event)) => return storage::run_disk_event(event, draft),
        (_, ControlEvent::AbortStop) => stop::abort(draft),
        _ => {}
    }
    None
}

/// A transaction may write as well, before a demotion or after a promotion.
fn run_commands(
    batch: &Batch,
    server: ServerState,
    batch_stamp: BatchStamp,
    offset: &mut Offset,
    executor: &mut Executor,
    io: &mut ShardIo<impl Host>,
) -> ServerState {
    let (server, before) = (executor.run_server_commands(batch, server, batch_stamp, io), &io.env.server);
    if batch.writes() && (!before.is_replica() || server.history.id != before.history.id) {
        io.persistence.log_repl_state(before, &server, *offset);
        *offset = offset.next();
        executor.emit_frame(*offset, 1, io.env.placement.all(), io);
        note_writes(batch, *offset, io);
    }
    server
}

/// Follows a wall clock that has stepped back, and returns the ticket that later ones follow.
///
/// Tickets carry the time, and only ever raise it. The keys that have expired are deleted first, or they would come
/// to life again.
fn rewind(
    batch_stamp: BatchStamp,
    server: &mut ServerState,
    offset: &mut Offset,
    executor: &mut Executor,
    io: &mut ShardIo<impl Host>,
) -> Ticket {
    let (reached, now) = (batch_stamp.stamp.ticket.time(), io.env.now.unix_ms());
    if !io.env.is_behind(reached) {
        return batch_stamp.stamp.ticket;
    }
    let step = reached.0 - now.0;
    tracing::warn!("The clock has stepped back by {:.1} s", step as f64 / 1000.0);
    server.storage.last_saved = UnixMs((server.storage.last_saved.0 - step).max(0)).min(now);
    if !io.env.server.is_replica() {
        executor.begin_frame(io);
        if delete_expired(batch_stamp, executor, io) {
            *offset = offset.next();
            executor.emit_frame(*offset, 1, io.env.placement.all(), io);
        }
    }
    Ticket::first_at(now)
}

/// Those that have expired by the ticket's time. Returns whether there were any.
fn delete_expired(batch_stamp: BatchStamp, executor: &mut Executor, io: &mut ShardIo<impl Host>) -> bool {
    executor.in_context(io.env.placement.all(), batch_stamp, io, |context| {
        let has_deleted = context.keys.expire_all();
        context.keys.publish_events();
        context.serve_blocked();
        has_deleted
    })
}

/// What follows every barrier.
fn conclude(mut draft: Draft<impl Host>) -> Vec<Directive> {
    draft.review_data();
    match draft.server.config.group.is_on() {
        true => group::review(&mut draft),
        false => role::advance_failover(&mut draft),
    }
    stop::advance(&mut draft);
    storage::start_what_is_due(&mut draft);
    let Draft { server, space, barrier, env, .. } = draft;
    let role = server.role().clone();
    server.role_record.rewrite_if_wanted(&role, &server.config);
    server.holds_data = space.slices.iter().flatten().any(|slice| !slice.is_empty());
    let (old, new) = (env.server.config.failover.sync_replicas, server.config.failover.sync_replicas);
    if new < old && !server.is_replica() {
        let held: usize = barrier.reports.iter().map(|report| report.held.clients).sum();
        tracing::warn!(
            "sync-replicas is lowered from {old} to {new}, which also holds for the writes that {held} clients are waiting for"
        );
    }
    let terms_of = |server: &ServerState| (server.replicas_awaited(), server.link_generation);
    if terms_of(server) != terms_of(&env.server) || server.group.terms() != env.server.group.terms() {
        server.restart_confirmations();
    }
    if server.is_replica() || server.history.id != env.server.history.id {
        space.slices.iter_mut().flatten().for_each(|slice| slice.slots.end_transfers());
    }
    if !matches!(server.role().link(), LinkState::Syncing { .. }) {
        space.slices.iter_mut().flatten().for_each(|slice| slice.discard_incoming());
    }
    mem::take(barrier).directives
}
