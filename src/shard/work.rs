//! The kinds of work that take a ticket, and what each needs.

use super::batch::{Batch, Route};
use super::{Env, Host};
use crate::base::LinkGeneration;
use crate::control::Admission;
use crate::order::{Advance, Stamp};
use crate::replication::redis::RedisBatch;
use crate::replication::{Delivery, Transition};
use crate::store::{EventClass, Scope, ShardSet};

/// Up to these sizes, running a batch alone is quicker than waking other shards for it.
const SMALL_BATCH_COMMANDS: usize = 256;
const SMALL_BATCH_BYTES: usize = 64 * 1024;

pub enum Work {
    Commands(Batch),
    Sweep,
    Evict(Advance),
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
        generation: LinkGeneration,
    },
    RedisBatch {
        redis_batch: RedisBatch,
        generation: LinkGeneration,
    },
    Transition {
        transition: Transition,
        generation: LinkGeneration,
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
pub struct Plan {
    pub route: Route,
    pub advance: Advance,
    /// The plan holds only while `BlockedSlots::version` is still this.
    pub version: Option<u64>,
}

/// What a ticket settled.
#[derive(Clone, Copy)]
pub struct BatchStamp {
    pub stamp: Stamp,
    pub advance: Advance,
    pub admission: Admission,
}

/// Decided anew at each try for a ticket, as the role may have changed. `None` if the work has lapsed.
pub fn plan(work: &mut Work, is_retry: bool, env: &Env<impl Host>) -> Option<Plan> {
    let (is_primary, blocked_slots) = (!env.server.is_replica(), &env.shared.blocked_slots);
    let (whole, version) = (Route { shards: env.placement.all(), joint: true }, blocked_slots.version());
    let events = env.server.config.rules.events.in_effect();
    let (route, advance) = match work {
        Work::Commands(batch) if batch.demand.barrier => (whole, Advance::CloseGate),
        Work::Commands(batch) => {
            let writes = is_primary && batch.writes();
            let is_whole = events.contains(EventClass::KEY_MISS)
                || writes && env.has_listeners()
                || env.server.is_monitored();
            let route = if is_whole {
                whole
            } else {
                batch.route(env.placement, Some(&**blocked_slots).filter(|_| blocked_slots.any()))
            };
            (route, if writes { Advance::Next } else { Advance::Stay })
        }
        Work::FairnessRound => (whole, Advance::Stay),

        Work::PutBack => (whole, Advance::Next),
        Work::Sweep | Work::Evict(_) if !env.may_delete_keys() => return None,
        Work::Evict(advance) => (whole, *advance),
        Work::Sweep if blocked_slots.any() || env.has_listeners() => (whole, Advance::Next),
        Work::Sweep => (Route { shards: ShardSet::of(env.id), joint: true }, Advance::Next),
        Work::Apply { generation, .. }
        | Work::RedisBatch { generation, .. }
        | Work::Transition { generation, .. }
            if *generation != env.server.link_generation =>
        {
            return None;
        }
        Work::Apply { delivery, .. } => {
            let mut route = Route { shards: ShardSet::default(), joint: false };
            for frame in &delivery.frames {
                let shards = env.placement.shards_of(frame.header.slots);
                route.shards |= shards;
                route.joint |= frame.scope == Scope::TwoKeys && shards.len() > 1;
            }
            let is_whole = blocked_slots.any()
                || !events.is_empty()
                || delivery.frames.iter().any(|frame| frame.scope == Scope::AllSlices);
            (if is_whole { whole } else { route }, delivery.reaches.map_or(Advance::Stay, Advance::To))
        }
        Work::RedisBatch { .. } => (whole, Advance::Next),
        Work::Rewind if !env.may_rewind() => return None,
        Work::Transition { .. } | Work::ControlEvent | Work::Rewind => (whole, Advance::CloseGate),
    };
    let could_miss_blocked = advance != Advance::Stay && route != whole && env.placement.shards() > 1;
    Some(match could_miss_blocked {
        // It must not lose the race with new blocking commands again and again.
        true if is_retry && blocked_slots.any() => Plan { route: whole, advance, version: None },
        _ => Plan { route, advance, version: could_miss_blocked.then_some(version) },
    })
}
