//! Keeps memory at `maxmemory` under a policy that evicts.
//!
//! A shard that finds the server over the limit runs a round of eviction before its next job. The round
//! takes a ticket and holds every slice, so keys compete fairly wherever they live, and no shard can write
//! faster than keys go. When there is far to go, rounds and other jobs take turns.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::running::BatchStamp;
use super::work::Work;
use super::{Host, Shard};
use crate::base::memory::{self, Exempt};
use crate::control::Admission;
use crate::log::LogWriter;
use crate::order::Advance;
use crate::replication::Feed;
use crate::store::{Policy, ShardSet};

/// A round goes this far below the limit, or by 1% if that is less, so that not every batch needs one.
const MAX_SLACK: usize = 256 * 1024;
/// How many rounds in a row other jobs wait for at first.
const FIRST_PATIENCE: usize = 16;

/// One more than the offset of a round that ran out of keys, or zero. Only a later write can bring more.
#[derive(Default)]
pub(super) struct RanOutAt(AtomicU64);

#[derive(Default)]
pub(super) struct Evictor {
    /// Evictions fill these buffers, so counting them would call for ever more evictions.
    buffers: Exempt,
    has_run_out: bool,
    /// The memory in use when another job last had its turn, and the rounds since.
    used_then: usize,
    rounds: usize,
    /// How often other jobs have added more than the rounds between them freed. Each doubles the patience.
    setbacks: u32,
}

impl Evictor {
    /// Once keys have run out, a round only looks for more. If it moved the offset, each shard's empty
    /// round would look like a write to the others, and they would never stop.
    pub fn advance(&self) -> Advance {
        if self.has_run_out { Advance::Stay } else { Advance::Next }
    }
}

impl<H: Host> Shard<H> {
    #[inline]
    pub(super) fn eviction_work(&mut self) -> Option<Work> {
        let limit = self.server.config.maxmemory;
        if limit == 0 || !self.rules.eviction.policy.evicts() || !self.may_delete_keys() {
            return None;
        }
        self.exempt_buffers();
        let (used, evictor) = (memory::counted(), &mut self.evictor);
        if used <= limit {
            (evictor.has_run_out, evictor.setbacks) = (false, 0);
        } else if evictor.has_run_out && self.runnable.is_empty()
            || self.shared.ran_out_at.0.load(Relaxed) == self.shared.offset().next().0
        {
            evictor.has_run_out = true;
        } else if evictor.rounds >= FIRST_PATIENCE << evictor.setbacks {
            evictor.setbacks = (evictor.setbacks + 1).min(16);
        } else if evictor.rounds == 0 || used >= evictor.used_then && !evictor.has_run_out {
            evictor.rounds += 1;
            return Some(Work::Evict);
        }
        (evictor.used_then, evictor.rounds) = (used, 0);
        None
    }

    pub(super) fn evict(&mut self, shards: ShardSet, batch_stamp: BatchStamp) {
        self.exempt_buffers();
        let (used, limit) = (memory::counted(), self.server.config.maxmemory);
        // Another shard's round may have come first.
        let has_enough = used <= limit
            || self.in_context(shards, batch_stamp, |context| {
                if batch_stamp.advance == Advance::Stay {
                    return context.keys.can_evict();
                }
                let bytes = used - limit + MAX_SLACK.min(limit / 100);
                let has_enough = context.keys.evict(bytes, &mut context.scratch.rng);
                context.keys.publish_events();
                context.serve_blocked();
                has_enough
            });
        memory::settle();
        self.evictor.has_run_out = !has_enough;
        if !has_enough {
            self.shared.ran_out_at.0.store(batch_stamp.stamp.offset.next().0, Relaxed);
        }
    }

    /// Another policy may find keys where the last one ran out.
    pub(super) fn reconsider_eviction(&mut self, old: Policy) {
        if self.rules.eviction.policy != old {
            self.shared.ran_out_at.0.store(0, Relaxed);
            (self.evictor.has_run_out, self.evictor.rounds) = (false, 0);
        }
    }

    #[inline]
    pub(super) fn admission(&self) -> Admission {
        let mut admission = self.server.admission(self.now.moment);
        admission.out_of_memory |= self.evictor.has_run_out && self.server.is_over_maxmemory();
        admission
    }

    #[inline]
    pub(super) fn exempt_buffers(&mut self) {
        let unsent: usize = self.feeds.iter().map(Feed::unsent).sum();
        self.evictor
            .buffers
            .set(self.backlog.bytes_held() + unsent + self.log.as_ref().map_or(0, LogWriter::unwritten));
    }
}
