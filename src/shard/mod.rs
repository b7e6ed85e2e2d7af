//! A shard: one thread's slice of the keys, its connections, its links and its waiter table.
//!
//! It is a state machine. Its host hands events to [`ShardIo`], calls [`Shard::turn`], and may sleep until the moment
//! that [`Shard::rest`] gives. Each part owns its state and names in its signatures what else it touches. This file
//! takes a job from part to part, and `io.rs` does the same for events.

mod barrier;
pub mod batch;
mod clients;
mod confirmations;
mod connections;
mod control;
mod downstream;
mod env;
mod executor;
mod host;
mod io;
mod message;
mod metrics;
mod moves;
mod notices;
mod persistence;
mod reclaimer;
mod scheduler;
#[cfg(test)]
mod test_host;
#[cfg(test)]
mod tests;
mod upstream;
mod work;

use std::sync::Arc;

use self::batch::Batch;
use self::env::TICK;
use self::executor::{Executor, note_writes, relay};
use self::message::{Change, JobMessage, Step};
use self::reclaimer::Reclaimer;
use self::scheduler::{Ready, Scheduler, give_back};
use self::work::{BatchStamp, Plan, Work};
use crate::base::time::Moment;
use crate::commands::Flags;
use crate::control::ServerState;
use crate::order::{Advance, Stamp};
use crate::stats::Report;
use crate::store::{Notice, ShardId, ShardSet, Slice};

pub use control::{ControlEvent, Signal};
pub use env::{Env, Shared};
pub use host::{Host, Parcel};
pub use io::ShardIo;
pub use message::Message;
pub use metrics::{LinkSample, Sample};

/// How many jobs a shard starts before it looks at its sockets again.
const JOBS_PER_TURN: usize = 4;

pub struct Shard<H> {
    pub io: ShardIo<H>,
    scheduler: Scheduler,
    executor: Executor,
    reclaimer: Reclaimer,
    /// Of those in `work_in_turn`.
    last_source: usize,
    /// Apart from that of `io`, which also ticks in the middle of a script.
    next_tick: Moment,
    /// Whether the last turn ended with work left over.
    is_cut_short: bool,
}

impl<H: Host> Shard<H> {
    pub fn new(id: ShardId, shared: Arc<Shared>, server: Arc<ServerState>, host: H, seed: u64) -> Self {
        let env = Env::new(id, shared, server, host);
        Shard {
            scheduler: Scheduler::new(env.placement.shards()),
            executor: Executor::new(seed, &env),
            reclaimer: Reclaimer::default(),
            last_source: 0,
            next_tick: env.now.moment,
            is_cut_short: false,
            io: ShardIo::new(env),
        }
    }

    /// Does a bounded amount of whatever can be done.
    pub fn turn(&mut self) {
        self.receive_messages();
        if let Some(slice) = self.scheduler.unpark(&self.io.env) {
            self.take_back(slice, None);
        }
        if self.io.env.now.moment >= self.next_tick {
            self.tick();
        }
        self.io.poll();
        if self.scheduler.take_has_left_barrier() {
            // Before it answers the fairness round, after which the gate may close again.
            self.start_job();
        }
        self.serve_queue();
        self.is_cut_short = (0..JOBS_PER_TURN).all(|_| {
            let started = self.start_job();
            self.serve_queue();
            started
        });
        self.tend_slice();
        self.io.flush();
    }

    /// The moment until which it has nothing to do, unless an event comes first. `None` if it is busy.
    pub fn rest(&mut self) -> Option<Moment> {
        let ShardIo { env, clients, confirmations, control, inbox, .. } = &self.io;
        let has_work = clients.has_runnable() || control.work().is_some() || confirmations.may_put_back(env);
        let must_refuse = clients.has_runnable() && env.server.script.busy_with().is_some();
        if self.is_cut_short
            || has_work && self.scheduler.is_free(env)
            || must_refuse
            || !inbox.is_empty()
            || self.can_feed_snapshot()
        {
            return None;
        }
        self.scheduler.park(self.executor.slices(), env);
        Some(self.io.next_deadline())
    }

    pub fn can_feed_snapshot(&self) -> bool {
        self.scheduler.is_slice_home()
            && (self.io.downstream.has_room_for_snapshot() || self.io.persistence.has_room_for_snapshot())
    }

    fn tick(&mut self) {
        self.next_tick = self.io.env.now.moment + TICK;
        self.reclaimer.tick();
        self.executor.count_changes(&self.io.env.server);
        self.executor.warn_of_hidden_keys(&self.io.env);
        self.executor.own_slice().inspect(|slice| self.io.metrics.note_keys(slice.key_count()));
    }

    /// Returns whether it got anything done.
    fn start_job(&mut self) -> bool {
        if !self.scheduler.may_take_ticket(&self.io.env) {
            return false;
        }
        let (had_runnable, postponed) = (self.io.clients.has_runnable(), self.scheduler.take_postponed());
        let is_retry = postponed.is_some();
        let work = match postponed {
            Some(Work::Commands(batch)) => {
                self.io.connections.paused_mut().sift(batch, &self.io.env).map(Work::Commands)
            }
            Some(Work::PutBack) => self.put_back_work(),
            postponed => postponed.or_else(|| self.next_work()),
        };
        let Some(mut work) = work else { return had_runnable || is_retry };
        let Some(mut plan) = work::plan(&mut work, is_retry, &self.io.env) else { return true };
        if plan.route.joint
            && self.io.env.placement.shards() > 1
            && !is_retry
            && let Work::Commands(batch) = &mut work
            && let Some(joint) = batch.split_off_joint(plan.route)
        {
            self.io.connections.paused_mut().resume_later(joint);
            plan = work::plan(&mut work, false, &self.io.env).expect("commands do not lapse");
        }
        let ShardIo { env, inbox, persistence, notices, .. } = &mut self.io;
        persistence.begin_job(plan.advance, env);
        notices.prepare_job(env);
        // While one shard serves all connections, the others are to stay asleep.
        let may_borrow = work.is_small() || env.shared.serving_shards() == 1;
        if let Some(stamp) = self.scheduler.ticket_to_run_alone(plan, may_borrow, self.executor.slices(), env)
        {
            env.stats.batches_alone += 1;
            notices.begin_job(stamp.ticket, plan.awaits_notices, env);
            if plan.awaits_notices {
                self.io.deliver_notices_before(stamp.ticket);
            }
            let batch_stamp = self.settle(&work, &plan, stamp);
            self.run_whole(&work, plan.route.shards, batch_stamp);
            give_back(plan.route.shards, self.executor.slices(), &mut self.io.env);
            self.finish(work);
            return true;
        }
        match self.scheduler.book(&work, plan, inbox, env) {
            Ok(booking) => {
                notices.begin_job(booking.stamp.ticket, false, env);
                let batch_stamp = self.settle(&work, &plan, booking.stamp);
                if let (true, Work::Commands(batch)) = (booking.is_divided, &work) {
                    if plan.advance == Advance::Next {
                        note_writes(batch, booking.stamp.offset, &mut self.io);
                    }
                    for guest in self.scheduler.parts().iter_mut().flat_map(|part| &mut part.guests) {
                        guest.client_state =
                            self.io.clients[batch.runs()[guest.run].socket].client_state.take();
                    }
                }
                self.scheduler.dispatch(work, booking, batch_stamp, &mut self.io.inbox, &mut self.io.env);
                true
            }
            Err(must_plan_again) => {
                persistence.end_job();
                notices.end_job(env);
                self.scheduler.postpone(work);
                must_plan_again
            }
        }
    }

    fn next_work(&mut self) -> Option<Work> {
        let env = &self.io.env;
        let rewind =
            || (env.is_behind(env.shared.sequencer.time()) && env.may_rewind()).then_some(Work::Rewind);
        // Pops go back ahead of those that would overtake them.
        if let Some(work) = self.scheduler.fairness_round().or_else(rewind).or_else(|| self.put_back_work()) {
            return Some(work);
        }
        let paused = self.io.connections.paused_mut();
        if let Some(mut batch) = paused.take_resumed() {
            batch.check_again();
            return Some(paused.sift(batch, env).map_or(Work::FairnessRound, Work::Commands));
        }
        // The second look lets eviction go on when it has given way and nothing else wants the turn.
        self.eviction_work().or_else(|| self.work_in_turn()).or_else(|| self.eviction_work())
    }

    /// The sources take turns, so that none can starve the others.
    fn work_in_turn(&mut self) -> Option<Work> {
        const SOURCES: usize = 4;
        (0..SOURCES).find_map(|_| {
            self.last_source = (self.last_source + 1) % SOURCES;
            match self.last_source {
                0 => self.io.gather(None).map(Work::Commands),
                1 => self.io.upstream.work(&mut self.io.env),
                2 => {
                    self.look_for_expired();
                    self.reclaimer.sweep_work()
                }
                _ => self.io.control.work(),
            }
        })
    }

    #[inline]
    fn put_back_work(&self) -> Option<Work> {
        self.io.confirmations.may_put_back(&self.io.env).then_some(Work::PutBack)
    }

    #[inline]
    fn eviction_work(&mut self) -> Option<Work> {
        Reclaimer::may_evict(&self.io.env).then(|| self.io.count_buffers())?;
        self.reclaimer.eviction_work(self.io.clients.has_runnable(), &self.io.env)
    }

    #[inline]
    fn look_for_expired(&mut self) {
        if let Some(slice) = self.executor.own_slice().filter(|_| self.scheduler.is_slice_home()) {
            self.reclaimer.look_for_expired(slice, &self.io.env);
        }
    }

    /// Decides, with the ticket, what the work is allowed.
    #[inline]
    fn settle(&mut self, work: &Work, plan: &Plan, stamp: Stamp) -> BatchStamp {
        let env = &mut self.io.env;
        if let Work::Commands(batch) = work {
            env.host.witness(&env.server, stamp, batch.runs(), plan.route);
        }
        let Plan { advance, linked_shards, records_events, .. } = *plan;
        BatchStamp { stamp, advance, admission: self.reclaimer.admission(env), linked_shards, records_events }
    }

    /// Runs all of the work here, holding the slices of `shards`.
    fn run_whole(&mut self, work: &Work, shards: ShardSet, batch_stamp: BatchStamp) {
        let Shard { io, executor, reclaimer, .. } = self;
        executor.begin_frame(io);
        match work {
            Work::Commands(batch) => executor.run_batch(batch, shards, batch_stamp, io),
            Work::Apply { delivery, .. } => {
                executor.apply(delivery, shards, batch_stamp, io, None);
                relay(delivery, io.env.placement.all(), io);
            }
            Work::RedisBatch { redis_batch, .. } => executor.run_redis_batch(redis_batch, batch_stamp, io),
            Work::Sweep => executor.in_context(shards, batch_stamp, io, |context| reclaimer.sweep(context)),
            Work::Evict(advance) => {
                io.count_buffers();
                let has_enough = executor
                    .in_context(shards, batch_stamp, io, |context| Reclaimer::evict(context, *advance));
                reclaimer.end_round(has_enough, batch_stamp.stamp.offset, &io.env);
            }
            Work::PutBack => executor.put_back(batch_stamp, io),
            Work::FairnessRound => {}
            Work::Transition { .. } | Work::ControlEvent | Work::Rewind => {
                unreachable!("it runs at a barrier")
            }
        }
        if batch_stamp.advance == Advance::Next {
            executor.emit_frame(batch_stamp.stamp.offset, 1, shards, io);
        }
        executor.end_whole(shards, io);
    }

    #[inline]
    fn finish(&mut self, work: Work) {
        self.io.persistence.end_job();
        if self.io.notices.end_job(&mut self.io.env) {
            self.scheduler.owe_fairness_round();
        }
        self.io.deliver_due_notices();
        match work {
            Work::Commands(batch) => self.io.connections.recycle(batch),
            Work::Apply { generation, .. } | Work::Transition { generation, .. } => {
                self.io.upstream.handle_work_done(generation, &self.io.env.server)
            }
            _ => {}
        }
    }

    /// Takes every step that is due, for as long as the slice is at home.
    #[inline]
    fn serve_queue(&mut self) {
        self.receive_messages();
        while let Some((stamp, step)) =
            self.scheduler.next_step(|ticket| self.io.deliver_notices_before(ticket))
        {
            match step {
                Step::Run { origin, work, mut part, frames, batch_stamp } => {
                    self.executor.run_part(&work, &mut part, frames, batch_stamp, &mut self.io);
                    drop(work);
                    self.io.inbox.send(
                        origin,
                        JobMessage::PartDone { shard: self.io.env.id, part },
                        &mut self.io.env,
                    );
                }
                Step::Lend { to, .. } => self.lend_slice(to, None),

                Step::Barrier { to, asked } => {
                    let mut report = self.io.report(stamp.offset, asked);
                    self.executor.count_changes(&self.io.env.server);
                    for stats in [self.io.connections.command_stats(), self.executor.command_stats()] {
                        match asked.contains(Flags::READS_CALLS) {
                            true => report.commands.add(stats),
                            false => report.commands.add_totals_of(stats),
                        }
                    }
                    report.stats.keys = self.executor.key_stats();
                    report.lua_memory = self.executor.lua_memory();
                    self.lend_slice(to, Some(report));
                }
            }
            self.receive_messages();
        }
    }

    #[inline]
    fn receive_messages(&mut self) {
        while let Some(message) = self.io.inbox.take() {
            match self.scheduler.receive(message, self.executor.slices(), &self.io.env) {
                Some(Ready::Merge { work, shards }) => {
                    self.executor.merge(&work, shards, self.scheduler.parts(), &mut self.io);
                    self.finish(work);
                }
                Some(Ready::Joint { work, batch_stamp, shards, reports }) => {
                    self.run_joint(work, batch_stamp, shards, reports)
                }
                Some(Ready::Returned { slice, change }) => self.take_back(slice, change),
                None => {}
            }
        }
    }

    /// Runs the work on the slices that have been lent for it, and returns them.
    fn run_joint(&mut self, work: Work, batch_stamp: BatchStamp, shards: ShardSet, reports: Vec<Report>) {
        let change = if batch_stamp.advance == Advance::CloseGate {
            let change = barrier::run(&work, batch_stamp, reports, &mut self.executor, &mut self.io);
            self.executor.end_whole(shards, &mut self.io);
            Some(Arc::new(change))
        } else {
            self.run_whole(&work, shards, batch_stamp);
            None
        };
        for owner in shards.iter() {
            let slice = self.executor.slices()[owner].take().expect("every loan has arrived");
            let change = change.clone().map(|change| (change, self.io.notices.take_outgoing(owner)));
            if owner == self.io.env.id {
                self.take_back(slice, change);
            } else {
                self.io.inbox.send(owner, JobMessage::Return { slice, change }, &mut self.io.env);
            }
        }
        self.finish(work);
    }

    fn lend_slice(&mut self, to: ShardId, report: Option<Report>) {
        // Under a steady load of joint batches, the slice is at home only between two loans.
        self.tend_slice();
        self.look_for_expired();
        self.scheduler.lend(to, report, self.executor.slices(), &mut self.io.inbox, &mut self.io.env);
    }

    /// `change` comes with it from a barrier.
    #[inline]
    fn take_back(&mut self, slice: Box<Slice>, change: Option<(Arc<Change>, Vec<Notice>)>) {
        self.scheduler.take_back(slice, self.executor.slices(), &mut self.io.env);
        let Some(((change, notices), slice)) = change.zip(self.executor.own_slice()) else { return };
        self.io.deliver(notices);
        let before = self.io.adopt(&change, slice);
        self.executor.adopt(&change);
        self.reclaimer.adopt(&before, &self.io.env);
        // Its commands were checked against their users' rules, and in a cluster against the role and the slots.
        if !change.server.config.access.users.is_same_as(&before.config.access.users)
            || change.server.cluster.checks_slots
        {
            self.scheduler.postponed_batch().into_iter().for_each(Batch::check_again);
        }
        self.io.deliver_due_notices();
    }

    /// Takes one step of each snapshot, which needs no ticket, and clears out the garbage.
    #[inline]
    fn tend_slice(&mut self) {
        let Some(slice) = self.executor.own_slice().filter(|_| self.scheduler.is_slice_home()) else {
            return;
        };
        let ShardIo { env, downstream, persistence, .. } = &mut self.io;
        persistence.feed_snapshots(slice);
        downstream.feed_snapshots(slice, env);
        slice.retain_snapshots(|id| downstream.needs_snapshot(id) || persistence.needs_snapshot(id));
        slice.garbage.drain(..).for_each(|garbage| env.host.dispose(garbage));
    }
}
