//! While nobody waits for replicas, a busy shard sends its frames in fewer, larger writes.
//!
//! Each write wakes a replica and brings an acknowledgement, which together cost more than ten commands. A
//! waiter on any shard ends the pacing at once, and a shard that was quiet sends without delay.

use std::mem;
use std::time::Duration;

use crate::base::time::Moment;
use crate::shard::env::Env;
use crate::shard::host::Host;

/// For each serving shard, so that a replica gets about as many writes from all as it would from one.
const PACE: Duration = Duration::from_micros(200);
const SLOWEST_PACE: Duration = Duration::from_millis(1);
/// A connection that has just waited is likely to do so after its next write too.
const EAGER_FOR: Duration = Duration::from_micros(300);
const WORTH_A_WRITE: usize = 16 * 1024;

#[derive(Default)]
pub struct Coalescer {
    /// Set while frames are kept back.
    send_at: Option<Moment>,
    last_sent: Moment,
    eager_until: Moment,
    has_waiters: bool,
}

impl Coalescer {
    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        self.send_at
    }

    /// Whether the feeds keep their frames back in this turn. `queued` is the most that any of them has.
    #[inline]
    pub fn keeps_back(&mut self, queued: usize, has_waiters: bool, env: &mut Env<impl Host>) -> bool {
        let (sequencer, now) = (&env.shared.sequencer, env.now.moment);
        let has_waiters = has_waiters || env.server.replicas_awaited() > 0;
        if has_waiters {
            self.eager_until = now + EAGER_FOR;
        }
        if mem::replace(&mut self.has_waiters, has_waiters) != has_waiters {
            sequencer.count_waiting_shard(has_waiters);
            let others = env.placement.all().without(env.id).iter();
            others
                .filter(|&shard| has_waiters && sequencer.is_pacing(shard))
                .for_each(|shard| env.host.wake(shard));
        }

        let due = self.last_sent + SLOWEST_PACE.min(PACE * env.shared.serving_shards() as u32);
        let would_wait = (1..WORTH_A_WRITE).contains(&queued) && (self.eager_until..due).contains(&now);
        // Announced before the look at the others, so that a new waiter either is seen or sees this.
        sequencer.announce_pacing(env.id, would_wait);
        let waits = would_wait && !sequencer.has_waiting_shard();
        self.send_at = waits.then_some(due);
        if queued > 0 && !waits {
            self.last_sent = now;
        }
        waits
    }
}
