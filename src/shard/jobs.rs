//! A shard's one job at a time: picking the work, taking its ticket, and seeing it through.
//!
//! There are three ways through. If every slice that the work needs is at hand with nothing ahead in
//! line, it runs at once. If it divides by key, each shard runs its part when the ticket comes up.
//! Otherwise the shards lend their slices to this one at that point.

use std::mem;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::batch::Part;
use super::location::SliceLocation;
use super::message::{Body, Step};
use super::running::BatchStamp;
use super::work::{Plan, Work};
use super::{Host, Shard};
use crate::commands::{CommandTrace, Flags, Next, Origin};
use crate::order::{Advance, Claim};
use crate::stats::Report;
use crate::store::{MAX_SHARDS, ShardId, ShardSet, Slice};

pub(super) enum Job {
    /// It got no ticket. If the gate was closed, the barrier that closed it will wake this shard.
    Postponed(Work),
    Divided {
        work: Arc<Work>,
        shards: ShardSet,
        missing: ShardSet,
    },
    Collecting {
        work: Work,
        batch_stamp: BatchStamp,
        shards: ShardSet,
        missing: ShardSet,
    },
}

impl<H: Host> Shard<H> {
    pub(super) fn may_start_job(&self) -> bool {
        self.job.is_none()
            && matches!(self.location, SliceLocation::Home | SliceLocation::Lent)
            && !self.server.script.is_slow()
    }

    /// Returns whether it got anything done.
    pub(super) fn start_job(&mut self) -> bool {
        let postponed = self.job.take_if(|job| matches!(job, Job::Postponed(_)));
        if !self.may_start_job() {
            self.job = self.job.take().or(postponed);
            return false;
        }
        let (had_runnable, is_retry) = (!self.runnable.is_empty(), postponed.is_some());
        let Some(mut work) = (if let Some(Job::Postponed(work)) = postponed {
            self.without_paused(work)
        } else {
            self.next_work()
        }) else {
            return had_runnable || is_retry;
        };
        let Some(plan) = self.plan(&mut work, is_retry) else { return true };
        self.begin_logging(plan.advance);
        if let Some(stamp) = self.ticket_to_run_alone(plan, work.is_small()) {
            let batch_stamp = self.batch_stamp(&work, plan, stamp);
            self.stats.batches_alone += 1;
            self.run_whole(&work, plan.route.shards, batch_stamp);
            self.give_back(plan.route.shards);
            self.finish(work);
            return true;
        }
        self.join_queues(work, plan)
    }

    /// The sources take turns, so that none can starve the others.
    fn next_work(&mut self) -> Option<Work> {
        if mem::take(&mut self.owes_fairness_round) {
            return Some(Work::FairnessRound);
        }
        if let Some(work) = self.rewind_work() {
            return Some(work);
        }
        // Ahead of the pops that would overtake them.
        if let Some(work) = self.put_back_work() {
            return Some(work);
        }
        if let Some(mut batch) = self.unpaused.pop() {
            batch.check_again();
            return Some(self.without_paused(Work::Commands(batch)).unwrap_or(Work::FairnessRound));
        }
        // The second look lets eviction go on when it has given way and nothing else wants the turn.
        self.eviction_work().or_else(|| self.work_in_turn()).or_else(|| self.eviction_work())
    }

    fn work_in_turn(&mut self) -> Option<Work> {
        let sources = [Self::gather, Self::follower_work, Self::sweep_work, Self::control_work];
        (0..sources.len()).find_map(|_| {
            self.next_source = (self.next_source + 1) % sources.len();
            sources[self.next_source](self)
        })
    }

    fn sweep_work(&mut self) -> Option<Work> {
        self.consider_sweep();
        mem::take(&mut self.wants_sweep).then_some(Work::Sweep)
    }

    pub(super) fn consider_sweep(&mut self) {
        if self.location != SliceLocation::Home || !mem::take(&mut self.sweep_due) || !self.may_delete_keys()
        {
            return;
        }
        let (own, now) = (self.id, self.now.unix_ms());
        // Even an empty sweep is a new batch, with which a doubted replica can show that it is alive.
        let owes_batch =
            self.server.replicas.live().any(|replica| replica.doubted_at() == Some(self.shared.offset()));
        self.wants_sweep =
            owes_batch || self.exec().space.slices[own].as_mut().is_some_and(|slice| slice.seek_due(now));
    }

    fn join_queues(&mut self, work: Work, plan: Plan) -> bool {
        let Plan { route, advance, version } = plan;
        // Whoever collects slices sends the frame, so its own line must hold that place in the order too.
        let shards = if route.joint { route.shards | ShardSet::of(self.id) } else { route.shards };
        let divides = !route.joint && self.placement.shards() > 1;
        if let (true, Work::Commands(batch)) = (divides, &work) {
            batch.divide(&mut self.parts);
        }
        let sequencer = &self.shared.sequencer;
        let claims: ArrayVec<(ShardId, Claim), MAX_SHARDS> =
            shards.iter().map(|shard| (shard, sequencer.claim(shard))).collect();
        let plan_holds = || version.is_none_or(|version| version == self.shared.blocked_slots.version());
        let Some(stamp) = sequencer.take_ticket(self.now.unix_ms(), advance, plan_holds) else {
            let must_plan_again = !plan_holds();
            claims.into_iter().for_each(|(shard, claim)| self.tell(shard, Body::Turn { claim, turn: None }));
            self.parts.iter_mut().for_each(Part::clear);
            self.end_logging();
            self.job = Some(Job::Postponed(work));
            return must_plan_again;
        };
        let batch_stamp = self.batch_stamp(&work, plan, stamp);

        let origin = self.id;
        if divides {
            if let (Advance::Next, Work::Commands(batch)) = (advance, &work) {
                self.note_writes(batch, stamp.offset);
            }
            let (work, frames) = (Arc::new(work), self.parts.iter().filter(|part| part.writes).count());
            for (shard, claim) in claims {
                let step = Step::Run {
                    origin,
                    work: work.clone(),
                    part: mem::take(&mut self.parts[shard]),
                    frames,
                    batch_stamp,
                };
                self.tell(shard, Body::Turn { claim, turn: Some((stamp, step)) });
            }
            self.stats.batches_divided += 1;
            self.job = Some(Job::Divided { work, shards, missing: shards });
        } else {
            let with_clients =
                matches!(&work, Work::Commands(batch) if batch.demand.flags.contains(Flags::LISTS_CLIENTS));
            for (shard, claim) in claims {
                let step = match advance {
                    Advance::CloseGate => Step::Barrier { to: origin, with_clients },
                    _ => Step::Lend { to: origin },
                };
                self.tell(shard, Body::Turn { claim, turn: Some((stamp, step)) });
            }
            self.stats.batches_joint += 1;
            self.job = Some(Job::Collecting { work, batch_stamp, shards, missing: shards });
        }
        true
    }

    /// Takes every step that is due, for as long as the slice is at home.
    pub(super) fn serve_queue(&mut self) {
        // The replies of an earlier batch must be held, or not, by the rules that it ran under.
        let awaits_parts = |job: &Option<Job>| matches!(job, Some(Job::Divided { .. }));
        while self.location == SliceLocation::Home
            && let Some((stamp, step)) =
                self.queue.pop_ready(|step| !matches!(step, Step::Barrier { .. }) || !awaits_parts(&self.job))
        {
            match step {
                Step::Run { origin, work, mut part, frames, batch_stamp } => {
                    self.run_part(work, &mut part, frames, batch_stamp);
                    self.tell(origin, Body::PartDone { shard: self.id, part });
                }
                Step::Lend { to } => self.lend_slice(to, None),
                Step::Barrier { to, with_clients } => {
                    let report = self.report(stamp, with_clients);
                    self.lend_slice(to, Some(report));
                }
            }
        }
    }

    pub(super) fn handle_part_done(&mut self, shard: ShardId, part: Part) {
        self.parts[shard] = part;
        let Some(Job::Divided { missing, .. }) = &mut self.job else {
            unreachable!("a part came back unasked")
        };
        *missing = missing.without(shard);
        if missing.is_empty()
            && let Some(Job::Divided { work, shards, .. }) = self.job.take()
        {
            let work = Arc::into_inner(work).expect("each shard lets go of the work before it answers");
            if let Work::Commands(batch) = &work {
                for run in batch.runs() {
                    let (client, stats) = (&mut self.clients[run.socket], &mut self.command_stats);
                    let (client_state, server, now) = (
                        client.client_state.as_mut().expect("nothing is being run"),
                        &*self.server,
                        self.now,
                    );
                    batch.merge(
                        run,
                        &mut self.parts,
                        &mut client.sender.queued,
                        &mut self.dependents,
                        |index, nanos| {
                            let (op, args) = batch.call(index);
                            let command = op.command;
                            if stats.add_time(command, nanos, server) {
                                CommandTrace { command, args, origin: Origin::Client, server, now }.observe(
                                    nanos,
                                    client_state,
                                    stats,
                                );
                            }
                        },
                    );
                    self.hold_replies(run.socket);
                    if let Some((commands, input)) = batch.rest_of(run) {
                        self.put_off(run.socket, commands, input);
                    }
                    self.end_run(run.socket, Next::Continue, false);
                }
                shards.iter().for_each(|shard| self.parts[shard].clear());
            }
            self.finish(work);
        }
    }

    pub(super) fn handle_loan(&mut self, owner: ShardId, slice: Box<Slice>, report: Option<Box<Report>>) {
        self.exec().space.slices[owner] = Some(slice);
        self.exec().barrier.reports.extend(report.map(|report| *report));
        let Some(Job::Collecting { missing, .. }) = &mut self.job else {
            unreachable!("a loan came unasked")
        };
        *missing = missing.without(owner);
        if missing.is_empty()
            && let Some(Job::Collecting { work, batch_stamp, shards, .. }) = self.job.take()
        {
            let change = if batch_stamp.advance == Advance::CloseGate {
                Some(Arc::new(self.run_barrier(&work, batch_stamp)))
            } else {
                self.run_whole(&work, shards, batch_stamp);
                None
            };
            for owner in shards.iter() {
                let slice = self.exec().space.slices[owner].take().expect("every loan has arrived");
                self.tell(owner, Body::Return { slice, change: change.clone() });
            }
            self.finish(work);
        }
    }
}
