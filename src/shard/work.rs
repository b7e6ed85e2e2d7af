//! The kinds of work that take a ticket, and what each needs.

use super::batch::{Batch, Route};
use super::running::BatchStamp;
use super::{Host, Shard};
use crate::base::Offset;
use crate::control::Pause;
use crate::order::{Advance, Stamp};
use crate::replication::redis::RedisBatch;
use crate::replication::{Delivery, Transition};
use crate::store::{EventClass, Scope, ShardSet};

/// Up to these sizes, running a batch alone is quicker than waking other shards for it.
const SMALL_BATCH_COMMANDS: usize = 256;
const SMALL_BATCH_BYTES: usize = 64 * 1024;

pub(super) enum Work {
    Commands(Batch),
    Sweep,
    Evict,
    /// The clock has stepped back.
    Rewind,
    /// For all the pops that are to go back.
    PutBack,
    /// The first in the shard's queue.
    ControlEvent,
    /// Follows a barrier, and only waits to hear from every shard. Otherwise this one could close the gate
    /// again and again before the others had woken to take a ticket.
    FairnessRound,
    /// `generation` says which primary these three came from.
    Apply {
        delivery: Delivery,
        generation: u64,
    },
    RedisBatch {
        redis_batch: RedisBatch,
        generation: u64,
    },
    Transition {
        transition: Transition,
        generation: u64,
    },
}

impl Work {
    pub fn is_small(&self) -> bool {
        match self {
            Work::Commands(batch) => batch.len() <= SMALL_BATCH_COMMANDS && batch.bytes <= SMALL_BATCH_BYTES,
            Work::Apply { delivery, .. } => delivery.len <= SMALL_BATCH_BYTES,
            Work::RedisBatch { redis_batch, .. } => {
                redis_batch.len_of(redis_batch.steps()) <= SMALL_BATCH_BYTES
            }
            _ => true,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub route: Route,
    pub advance: Advance,
    /// The plan holds only while `BlockedSlots::version` is still this.
    pub version: Option<u64>,
}

impl<H: Host> Shard<H> {
    /// Whether it may expire and evict keys of its own accord.
    #[inline]
    pub(super) fn may_delete_keys(&self) -> bool {
        !self.server.is_replica() && self.pause() == Pause::Nothing && !self.server.storage.is_log_failing()
    }

    /// Whether keyspace events are on, here or on a replica further down.
    #[inline]
    pub(super) fn has_listeners(&self) -> bool {
        !self.rules.events.in_effect().is_empty() || self.shared.sequencer.are_events_wanted(self.now.moment)
    }

    /// Decided anew at each try for a ticket, as the role may have changed. `None` if the work has lapsed.
    pub(super) fn plan(&self, work: &mut Work, is_retry: bool) -> Option<Plan> {
        let (is_primary, blocked_slots) = (!self.server.is_replica(), &self.shared.blocked_slots);
        let (whole, version) = (Route { shards: self.placement.all(), joint: true }, blocked_slots.version());
        let events = self.rules.events.in_effect();
        let (route, advance) = match work {
            Work::Commands(batch) if batch.demand.barrier => (whole, Advance::CloseGate),
            Work::Commands(batch) => {
                let writes = is_primary && batch.writes();
                let is_whole = events.contains(EventClass::KEY_MISS)
                    || writes && self.has_listeners()
                    || self.server.is_monitored();
                let route = if is_whole {
                    whole
                } else {
                    batch.route(self.placement, Some(&**blocked_slots).filter(|_| blocked_slots.any()))
                };
                (route, if writes { Advance::Next } else { Advance::Stay })
            }
            Work::FairnessRound => (whole, Advance::Stay),
            Work::PutBack if !self.may_put_back() => return None,
            Work::PutBack => (whole, Advance::Next),
            Work::Sweep | Work::Evict if !self.may_delete_keys() => return None,
            Work::Evict => (whole, self.evictor.advance()),
            Work::Sweep if blocked_slots.any() || self.has_listeners() => (whole, Advance::Next),
            Work::Sweep => (Route { shards: ShardSet::of(self.id), joint: true }, Advance::Next),
            Work::Apply { generation, .. }
            | Work::RedisBatch { generation, .. }
            | Work::Transition { generation, .. }
                if *generation != self.server.link_generation =>
            {
                return None;
            }
            Work::Apply { delivery, .. } => {
                let mut route = Route { shards: ShardSet::default(), joint: false };
                for frame in &delivery.frames {
                    let shards = self.placement.shards_of(frame.header.slots);
                    route.shards |= shards;
                    route.joint |= frame.scope == Scope::TwoKeys && shards.len() > 1;
                }
                let is_whole = blocked_slots.any()
                    || !events.is_empty()
                    || delivery.frames.iter().any(|frame| frame.scope == Scope::AllSlices);
                (if is_whole { whole } else { route }, delivery.reaches.map_or(Advance::Stay, Advance::To))
            }
            Work::RedisBatch { .. } => (whole, Advance::Next),
            Work::Rewind if !self.may_rewind() => return None,
            Work::Transition { .. } | Work::ControlEvent | Work::Rewind => (whole, Advance::CloseGate),
        };
        let could_miss_blocked = advance != Advance::Stay && route != whole && self.placement.shards() > 1;
        Some(match could_miss_blocked {
            // It must not lose the race with new blocking commands again and again.
            true if is_retry && blocked_slots.any() => Plan { route: whole, advance, version: None },
            _ => Plan { route, advance, version: could_miss_blocked.then_some(version) },
        })
    }

    /// A connection's position moves with the ticket, whatever its commands turn out to change.
    pub(super) fn note_writes(&mut self, batch: &Batch, offset: Offset) {
        for run in batch.runs().iter().filter(|run| run.writes) {
            if let Some(client) = self.clients.get_mut(run.socket) {
                client.client_state_mut().session.last_write = Some((self.server.dataset_id, offset));
            }
        }
    }

    pub(super) fn batch_stamp(&mut self, work: &Work, plan: Plan, stamp: Stamp) -> BatchStamp {
        if let Work::Commands(batch) = work {
            self.host.witness(&self.server, stamp, batch.runs());
        }
        self.exec().space.journal.takes_events = self.server.recording && self.has_listeners();
        BatchStamp { stamp, advance: plan.advance, admission: self.admission() }
    }

    pub(super) fn finish(&mut self, work: Work) {
        self.end_logging();
        match work {
            Work::Commands(mut batch) => {
                batch.clear();
                self.spare_batch = batch;
            }
            Work::Apply { generation, .. } | Work::Transition { generation, .. } => {
                if let Some(follower) =
                    self.follower.as_mut().filter(|_| generation == self.server.link_generation)
                {
                    follower.handle_task_done();
                }
            }
            Work::Sweep
            | Work::Evict
            | Work::Rewind
            | Work::PutBack
            | Work::FairnessRound
            | Work::ControlEvent
            | Work::RedisBatch { .. } => {}
        }
    }
}
