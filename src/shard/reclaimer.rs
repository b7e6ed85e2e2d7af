//! Deletes keys that no client has asked to delete: those that have expired, and those that `maxmemory` has no room for.
//!
//! A shard that finds the server over the limit runs a round of eviction before its next job. The round
//! takes a ticket and holds every slice, so keys compete fairly wherever they live, and no shard can write
//! faster than keys go. When there is far to go, rounds and other jobs take turns.

use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::work::Work;
use super::{Env, Host};
use crate::base::{Offset, memory};
use crate::commands::Context;
use crate::control::{Admission, ServerState};
use crate::order::Advance;
use crate::store::Slice;

/// A round goes this far below the limit, or by 1% if that is less, so that not every batch needs one.
const MAX_SLACK: usize = 256 * 1024;
/// How many rounds in a row other jobs wait for at first.
const FIRST_PATIENCE: usize = 16;

/// One more than the offset of a round that ran out of keys, or zero. Only a later write can bring more.
#[derive(Default)]
pub struct RanOutAt(AtomicU64);

#[derive(Default)]
pub struct Reclaimer {
    /// Whether to look for expired keys when the slice is next at home.
    is_sweep_due: bool,
    wants_sweep: bool,
    has_run_out: bool,
    /// The memory in use when another job last had its turn, and the rounds of eviction since.
    used_then: usize,
    rounds: usize,
    /// How often other jobs have added more than the rounds between them freed. Each doubles the patience.
    setbacks: u32,
}

impl Reclaimer {
    pub fn tick(&mut self) {
        self.is_sweep_due = true;
    }

    /// Call while the slice is at home.
    #[inline]
    pub fn look_for_expired(&mut self, slice: &mut Slice, env: &Env<impl Host>) {
        if !mem::take(&mut self.is_sweep_due) || !env.may_delete_keys() {
            return;
        }
        // Even an empty sweep is a new batch, with which a suspected replica can show that it is alive.
        let owes_batch =
            env.server.replicas.live().any(|replica| replica.suspected_at() == Some(env.shared.offset()));
        let max_tracked_keys = env.server.config.rules.tracked_keys_on(env.id, env.placement.shards());
        self.wants_sweep = owes_batch || slice.wants_sweep(env.now.unix_ms(), max_tracked_keys);
    }

    #[inline]
    pub fn sweep_work(&mut self) -> Option<Work> {
        mem::take(&mut self.wants_sweep).then_some(Work::Sweep)
    }

    pub fn sweep(&mut self, context: &mut Context) {
        let shard = context.batch_context.shard;
        self.is_sweep_due = context.keys.expire_some(shard) | context.keys.shrink_tracked_keys(shard);
        context.keys.ring_alarms(shard);
        context.keys.publish_events();
        context.serve_blocked();
    }

    /// Whether eviction is on. The buffers must then be counted before `eviction_work` and `evict`.
    #[inline]
    pub fn may_evict(env: &Env<impl Host>) -> bool {
        let config = &env.server.config;
        config.maxmemory > 0 && config.rules.eviction.policy.evicts() && env.may_delete_keys()
    }

    pub fn eviction_work(&mut self, has_commands: bool, env: &Env<impl Host>) -> Option<Work> {
        let used = memory::counted();
        if used <= env.server.config.maxmemory {
            (self.has_run_out, self.setbacks) = (false, 0);
        } else if self.has_run_out && !has_commands
            || env.shared.ran_out_at.0.load(Relaxed) == env.shared.offset().next().0
        {
            self.has_run_out = true;
        } else if self.rounds >= FIRST_PATIENCE << self.setbacks {
            self.setbacks = (self.setbacks + 1).min(16);
        } else if self.rounds == 0 || used >= self.used_then && !self.has_run_out {
            self.rounds += 1;
            // Once keys have run out, a round only looks for more. If it moved the offset, each shard's empty round
            // would look like a write to the others, and they would never stop.
            return Some(Work::Evict(if self.has_run_out { Advance::Stay } else { Advance::Next }));
        }
        (self.used_then, self.rounds) = (used, 0);
        None
    }

    /// One round. Returns whether there were keys enough.
    pub fn evict(context: &mut Context, advance: Advance) -> bool {
        let (used, limit) = (memory::counted(), context.server.config.maxmemory);
        // Another shard's round may have come first.
        if used <= limit || advance == Advance::Stay {
            return used <= limit || context.keys.can_evict();
        }
        let has_enough =
            context.keys.evict(used - limit + MAX_SLACK.min(limit / 100), &mut context.scratch.rng);
        context.keys.publish_events();
        context.serve_blocked();
        has_enough
    }

    pub fn end_round(&mut self, has_enough: bool, offset: Offset, env: &Env<impl Host>) {
        memory::settle();
        self.has_run_out = !has_enough;
        if !has_enough {
            env.shared.ran_out_at.0.store(offset.next().0, Relaxed);
        }
    }

    /// Another policy may find keys where the last one ran out.
    pub fn adopt(&mut self, before: &ServerState, env: &Env<impl Host>) {
        if env.server.config.rules.eviction.policy != before.config.rules.eviction.policy {
            env.shared.ran_out_at.0.store(0, Relaxed);
            (self.has_run_out, self.rounds) = (false, 0);
        }
    }

    #[inline]
    pub fn admission(&self, env: &Env<impl Host>) -> Admission {
        let mut admission = env.server.admission(env.now.moment);
        admission.out_of_memory |= self.has_run_out && env.server.is_over_maxmemory();
        admission
    }
}
