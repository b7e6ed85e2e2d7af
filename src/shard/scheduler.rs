//! A shard's one job at a time, its queue of tickets, and where its slice is.
//!
//! A job has three ways through. If every slice that the work needs is at hand with nothing ahead in line, it runs
//! at once. If it divides by key, each shard runs its part when the ticket comes up. Otherwise the shards lend
//! their slices to this one at that point.

use std::mem;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::batch::{Batch, Part};
use super::message::{Change, Inbox, JobMessage, Step};
use super::work::{BatchStamp, Plan, Work};
use super::{Env, Host, Shared};
use crate::commands::Flags;
use crate::order::{Advance, Claim, Stamp, Ticket, TicketQueue};
use crate::stats::Report;
use crate::store::{MAX_SHARDS, Notice, ShardId, ShardSet, Slice};

type Slices = [Option<Box<Slice>>];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SliceLocation {
    Home,
    /// On the sequencer while the shard sleeps, or borrowed from there.
    Parked,
    Lent,
}

enum Job {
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

/// What a message leaves the shard to do.
pub enum Ready {
    /// Every part has run. Their replies are in `Scheduler::parts`.
    Merge { work: Work, shards: ShardSet },
    /// Every slice has come. With `reports`, it is a barrier.
    Joint { work: Work, batch_stamp: BatchStamp, shards: ShardSet, reports: Vec<Report> },
    /// Its own slice is back.
    Returned { slice: Box<Slice>, change: Option<(Arc<Change>, Vec<Notice>)> },
}

/// A ticket, and this job's place in the queue of each shard that it needs.
pub struct Booking {
    pub stamp: Stamp,
    pub is_divided: bool,
    awaits_notices: bool,
    shards: ShardSet,
    claims: ArrayVec<(ShardId, Claim), MAX_SHARDS>,
}

pub struct Scheduler {
    location: SliceLocation,
    queue: TicketQueue<Step>,
    job: Option<Job>,
    parts: Vec<Part>,
    reports: Vec<Report>,
    owes_fairness_round: bool,
    has_left_barrier: bool,
}

impl Scheduler {
    pub fn new(shards: usize) -> Scheduler {
        Scheduler {
            location: SliceLocation::Home,
            queue: TicketQueue::default(),
            job: None,
            parts: (0..shards).map(|_| Part::default()).collect(),
            reports: Vec::new(),
            owes_fairness_round: false,
            has_left_barrier: false,
        }
    }

    #[inline]
    pub fn is_slice_home(&self) -> bool {
        self.location == SliceLocation::Home
    }

    /// Whether it has no job, or just one that got no ticket, and may try for one. A barrier may change the role, so it
    /// takes no ticket while its slice is at one.
    #[inline]
    pub fn may_take_ticket(&self, env: &Env<impl Host>) -> bool {
        matches!(self.job, None | Some(Job::Postponed(_)))
            && self.location != SliceLocation::Parked
            && !env.is_at_barrier
            && !env.server.script.is_slow()
    }

    /// Whether new work could start.
    #[inline]
    pub fn is_free(&self, env: &Env<impl Host>) -> bool {
        self.job.is_none() && self.may_take_ticket(env)
    }

    pub fn postpone(&mut self, work: Work) {
        self.job = Some(Job::Postponed(work));
    }

    #[inline]
    pub fn take_postponed(&mut self) -> Option<Work> {
        match self.job.take_if(|job| matches!(job, Job::Postponed(_)))? {
            Job::Postponed(work) => Some(work),
            _ => None,
        }
    }

    pub fn postponed_batch(&mut self) -> Option<&mut Batch> {
        match &mut self.job {
            Some(Job::Postponed(Work::Commands(batch))) => Some(batch),
            _ => None,
        }
    }

    /// Has it hear from every shard before its next job.
    pub fn owe_fairness_round(&mut self) {
        self.owes_fairness_round = true;
    }

    #[inline]
    pub fn fairness_round(&mut self) -> Option<Work> {
        mem::take(&mut self.owes_fairness_round).then_some(Work::FairnessRound)
    }

    #[inline]
    pub fn take_has_left_barrier(&mut self) -> bool {
        mem::take(&mut self.has_left_barrier)
    }

    /// By shard, of the job that is divided.
    #[inline]
    pub fn parts(&mut self) -> &mut [Part] {
        &mut self.parts
    }

    /// A ticket with nothing ahead of it for this shard or any that the plan names, whose slices are then held.
    #[inline]
    pub fn ticket_to_run_alone(
        &mut self,
        Plan { route, advance, version, awaits_notices, .. }: Plan,
        may_borrow: bool,
        slices: &mut Slices,
        env: &mut Env<impl Host>,
    ) -> Option<Stamp> {
        let others = route.shards.without(env.id);
        if advance == Advance::CloseGate
            || self.location != SliceLocation::Home
            || !(others.is_empty() || may_borrow)
        {
            return None;
        }
        let Shared { sequencer, blocked_slots, open_tickets, .. } = &*env.shared;
        slices[env.id].as_mut()?.claims_served = self.queue.settled()?;
        let has_all = others.iter().all(|owner| {
            slices[owner] = sequencer.borrow(owner);
            slices[owner].is_some()
        });
        let is_current = |owner: ShardId| {
            slices[owner].as_ref().map(|slice| slice.claims_served) == Some(sequencer.claims_made(owner))
        };
        let may_proceed = || {
            is_current(env.id)
                && others.iter().all(is_current)
                && version.is_none_or(|version| version == blocked_slots.version())
                && !(awaits_notices && open_tickets.has_any_besides(env.id))
        };
        let stamp = has_all.then(|| sequencer.take_ticket(env.now.unix_ms(), advance, may_proceed)).flatten();
        if stamp.is_none() {
            give_back(others, slices, env);
        }
        stamp
    }

    /// Claims a place in each queue and takes a ticket. Without one, returns whether the plan is out of date.
    pub fn book(
        &mut self,
        work: &Work,
        Plan { route, advance, version, awaits_notices, .. }: Plan,
        inbox: &mut Inbox,
        env: &mut Env<impl Host>,
    ) -> Result<Booking, bool> {
        // Whoever collects slices sends the frame, so its own queue must hold that place in the order too.
        let shards = if route.joint { route.shards | ShardSet::of(env.id) } else { route.shards };
        let is_divided = !route.joint && env.placement.shards() > 1;
        if let (true, Work::Commands(batch)) = (is_divided, work) {
            batch.divide(&mut self.parts);
        }
        let Shared { sequencer, blocked_slots, .. } = &*env.shared;
        let claims: ArrayVec<_, MAX_SHARDS> =
            shards.iter().map(|shard| (shard, sequencer.claim(shard))).collect();
        let plan_holds = || version.is_none_or(|version| version == blocked_slots.version());
        if let Some(stamp) = sequencer.take_ticket(env.now.unix_ms(), advance, plan_holds) {
            return Ok(Booking { stamp, is_divided, awaits_notices, shards, claims });
        }
        let must_plan_again = !plan_holds();
        claims
            .into_iter()
            .for_each(|(shard, claim)| inbox.send(shard, JobMessage::Turn { claim, turn: None }, env));
        self.parts.iter_mut().for_each(Part::clear);
        Err(must_plan_again)
    }

    /// Tells each shard of the booking what to do when the ticket comes up.
    pub fn dispatch(
        &mut self,
        work: Work,
        Booking { stamp, is_divided, awaits_notices, shards, claims }: Booking,
        batch_stamp: BatchStamp,
        inbox: &mut Inbox,
        env: &mut Env<impl Host>,
    ) {
        let origin = env.id;
        if is_divided {
            let (work, frames) = (Arc::new(work), self.parts.iter().filter(|part| part.writes).count());
            for (shard, claim) in claims {
                let (work, part) = (work.clone(), mem::take(&mut self.parts[shard]));
                let step = Step::Run { origin, work, part, frames, batch_stamp };
                inbox.send(shard, JobMessage::Turn { claim, turn: Some((stamp, step)) }, env);
            }
            env.stats.batches_divided += 1;
            self.job = Some(Job::Divided { work, shards, missing: shards });
        } else {
            let asked = if let Work::Commands(batch) = &work { batch.asks_for() } else { Flags::empty() };
            for (shard, claim) in claims {
                let step = match batch_stamp.advance {
                    Advance::CloseGate => Step::Barrier { to: origin, asked },
                    _ => Step::Lend { to: origin, awaits_notices: awaits_notices && shard == origin },
                };
                inbox.send(shard, JobMessage::Turn { claim, turn: Some((stamp, step)) }, env);
            }
            env.stats.batches_joint += 1;
            self.job = Some(Job::Collecting { work, batch_stamp, shards, missing: shards });
        }
    }

    /// The step that is due, if the slice is at home. `deliver_before` tells whether all earlier jobs have ended.
    #[inline]
    pub fn next_step(&mut self, deliver_before: impl FnOnce(Ticket) -> bool) -> Option<(Stamp, Step)> {
        if !self.is_slice_home() {
            return None;
        }
        // The replies and notices of an earlier batch must be held, or not, by the rules that it ran under.
        self.queue.pop_ready(|stamp, step| {
            !matches!(step, Step::Barrier { .. } | Step::Lend { awaits_notices: true, .. })
                || deliver_before(stamp.ticket)
        })
    }

    pub fn receive(
        &mut self,
        message: JobMessage,
        slices: &mut Slices,
        env: &Env<impl Host>,
    ) -> Option<Ready> {
        let from = match message {
            JobMessage::Turn { claim, turn } => {
                self.queue.receive(claim, turn, env.shared.sequencer.claims_made(env.id));
                return None;
            }
            JobMessage::Return { slice, change } => return Some(Ready::Returned { slice, change }),
            JobMessage::PartDone { shard, part } => {
                self.parts[shard] = part;
                shard
            }
            JobMessage::Loan { owner, slice, report } => {
                slices[owner] = Some(slice);
                self.reports.extend(report.map(|report| *report));
                owner
            }
        };
        let Some(Job::Divided { missing, .. } | Job::Collecting { missing, .. }) = &mut self.job else {
            unreachable!("a part or a loan came unasked")
        };
        *missing = missing.without(from);
        if !missing.is_empty() {
            return None;
        }
        match self.job.take()? {
            Job::Divided { work, shards, .. } => {
                let work = Arc::into_inner(work).expect("each shard lets go of the work before it answers");
                Some(Ready::Merge { work, shards })
            }
            Job::Collecting { work, batch_stamp, shards, .. } => {
                self.owes_fairness_round |=
                    batch_stamp.advance == Advance::CloseGate && env.placement.shards() > 1;
                Some(Ready::Joint { work, batch_stamp, shards, reports: mem::take(&mut self.reports) })
            }
            Job::Postponed(_) => None,
        }
    }

    /// With a report, it is for a barrier.
    pub fn lend(
        &mut self,
        to: ShardId,
        report: Option<Report>,
        slices: &mut Slices,
        inbox: &mut Inbox,
        env: &mut Env<impl Host>,
    ) {
        (self.location, env.is_at_barrier) = (SliceLocation::Lent, report.is_some());
        let slice = slices[env.id].take().expect("the slice is at home");
        inbox.send(to, JobMessage::Loan { owner: env.id, slice, report: report.map(Box::new) }, env);
    }

    #[inline]
    pub fn take_back(&mut self, slice: Box<Slice>, slices: &mut Slices, env: &mut Env<impl Host>) {
        self.has_left_barrier |= mem::take(&mut env.is_at_barrier);
        (slices[env.id], self.location) = (Some(slice), SliceLocation::Home);
    }

    /// Leaves the slice where other shards can use it without waking this one.
    #[inline]
    pub fn park(&mut self, slices: &mut Slices, env: &Env<impl Host>) {
        if self.location == SliceLocation::Home
            && env.placement.shards() > 1
            && let Some(served) = self.queue.settled()
        {
            let mut slice = slices[env.id].take().expect("the slice is at home");
            slice.claims_served = served;
            self.location = SliceLocation::Parked;
            env.shared.sequencer.park(env.id, slice);
        }
    }

    #[inline]
    pub fn unpark(&mut self, env: &Env<impl Host>) -> Option<Box<Slice>> {
        (self.location == SliceLocation::Parked).then(|| env.shared.sequencer.reclaim(env.id))?
    }
}

/// Parks the slices that `Scheduler::ticket_to_run_alone` has borrowed.
#[inline]
pub fn give_back(borrowed: ShardSet, slices: &mut Slices, env: &mut Env<impl Host>) {
    for owner in borrowed.without(env.id).iter() {
        let Some(slice) = slices[owner].take() else { continue };
        let has_garbage = !slice.garbage.is_empty();
        if env.shared.sequencer.park(owner, slice) || has_garbage {
            env.host.wake(owner);
        }
    }
}
