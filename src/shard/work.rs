//! The kinds of work that take a ticket, and what each needs.

use super::batch::{Batch, Route, Router};
use super::{Env, Host};
use crate::base::LinkGeneration;
use crate::commands::Flags;
use crate::control::Admission;
use crate::order::{Advance, Stamp};
use crate::replication::redis::RedisBatch;
use crate::replication::{Delivery, Transition};
use crate::store::{Scope, ShardSet};

/// Up to these sizes, running a batch alone is quicker than waking other shards for it.
const SMALL_BATCH_COMMANDS: usize = 256;
const SMALL_BATCH_BYTES: usize = 64 * 1024;
/// The shard that reads a primary's links has more to do than any other already.
const SMALL_DELIVERY: usize = 4096;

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
            Work::Commands(batch) => {
                batch.len() <= SMALL_BATCH_COMMANDS
                    && batch.bytes <= SMALL_BATCH_BYTES
                    && !batch.demand.is_heavy
            }
            Work::Apply { delivery, .. } => delivery.len <= SMALL_DELIVERY,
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
    pub linked_shards: ShardSet,
    /// Whether its frames carry keyspace events to replicas.
    pub records_events: bool,
    /// Whether its connections must first be told of all earlier tickets.
    pub awaits_notices: bool,
}

/// What a ticket settled.
#[derive(Clone, Copy)]
pub struct BatchStamp {
    pub stamp: Stamp,
    pub advance: Advance,
    pub admission: Admission,
    pub linked_shards: ShardSet,
    pub records_events: bool,
}

/// Decided anew at each try for a ticket, as the role may have changed. `None` if the work has lapsed.
#[inline]
pub fn plan(work: &mut Work, is_retry: bool, env: &Env<impl Host>) -> Option<Plan> {
    let (placement, blocked_slots) = (env.placement, &*env.shared.blocked_slots);
    let (whole, version) = (Route { shards: placement.all(), joint: true }, blocked_slots.version());
    let (linked, records_events) = (blocked_slots.shards(), env.server.recording && env.has_listeners());
    let with_linked = |route: Route| match route.shards.meets(linked) {
        true => Route { shards: route.shards | linked, joint: true },
        false => route,
    };
    let (route, advance) = match work {
        Work::Commands(batch) if batch.demand.barrier => (whole, Advance::CloseGate),
        Work::Commands(batch) => {
            let writes = !env.server.is_replica() && batch.writes();
            let router = Router {
                placement,
                own: env.id,
                blocked_slots,
                linked,
                records_events: writes && records_events,
            };
            let route = if is_best_whole(batch, env) { whole } else { batch.route(&router) };
            if !route.joint && writes && env.server.recording {
                batch.sort_by_shard();
            }
            (route, if writes { Advance::Next } else { Advance::Stay })
        }
        Work::FairnessRound => (whole, Advance::Stay),
        Work::PutBack => (whole, Advance::Next),
        Work::Sweep | Work::Evict(_) if !env.may_delete_keys() => return None,
        Work::Evict(advance) => (whole, *advance),
        Work::Sweep => (with_linked(Route { shards: ShardSet::of(env.id), joint: true }), Advance::Next),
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
                let shards = placement.shards_of(frame.header.slots);
                route.shards |= shards;
                route.joint |= frame.scope == Scope::TwoKeys && shards.len() > 1;
            }
            // Events may have to be inferred, from effects on any keys.
            let is_whole = !env.server.config.rules.events.in_effect().is_empty()
                || delivery.frames.iter().any(|frame| frame.scope == Scope::AllSlices);
            (
                if is_whole { whole } else { with_linked(route) },
                delivery.reaches.map_or(Advance::Stay, Advance::To),
            )
        }
        Work::RedisBatch { .. } => (whole, Advance::Next),
        Work::Rewind if !env.may_rewind() => return None,
        Work::Transition { .. } | Work::ControlEvent | Work::Rewind => (whole, Advance::CloseGate),
    };
    let could_miss_blocked = advance != Advance::Stay && route != whole && placement.shards() > 1;
    // It must not lose the race with new blocking commands again and again.
    let (route, version) = match could_miss_blocked && is_retry && !linked.is_empty() {
        true => (whole, None),
        false => (route, could_miss_blocked.then_some(version)),
    };
    let awaits_notices =
        placement.shards() > 1 && matches!(work, Work::Commands(batch) if batch.demand.hears_notices);
    Some(Plan { route, advance, version, linked_shards: linked, records_events, awaits_notices })
}

#[inline]
fn is_best_whole(batch: &Batch, env: &Env<impl Host>) -> bool {
    let (shards, flags) = (env.placement.shards(), batch.demand.flags);
    // The other shards sleep, so borrowing them all costs less than routing many commands, or being ready to undo one.
    let is_gathered = || {
        env.shared.serving_shards() == 1 && (batch.len() >= 2 * shards || flags.contains(Flags::SCRIPTING))
    };
    // A message must not count subscribers that have left.
    let has_departures =
        || flags.intersects(Flags::MAY_REPLICATE | Flags::SCRIPTING) && !env.server.departures.is_empty();
    shards == 1 || is_gathered() || has_departures() || env.server.is_monitored()
}
