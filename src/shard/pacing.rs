//! While nobody waits for replicas, a busy shard sends its frames in fewer, larger writes.
//!
//! Each write wakes a replica and brings an acknowledgement, which together cost more than ten commands. A
//! waiter on any shard ends the pacing at once, and a shard that was quiet sends without delay.

use std::mem;
use std::time::Duration;

use super::{Host, Shard};
use crate::base::time::Moment;

const PACE: Duration = Duration::from_micros(200);
/// A connection that has just waited is likely to do so after its next write too.
const EAGER_FOR: Duration = Duration::from_micros(300);
const WORTH_A_WRITE: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Pacing {
    /// Set while frames are kept back.
    pub send_at: Option<Moment>,
    last_sent: Moment,
    eager_until: Moment,
    has_waiters: bool,
}

impl<H: Host> Shard<H> {
    /// Whether the feeds keep their frames back in this turn.
    pub(super) fn pace_feeds(&mut self) -> bool {
        let (sequencer, pacing, now) = (&self.shared.sequencer, &mut self.pacing, self.now.moment);
        let has_waiters = !self.waiters.is_empty() || self.server.config.failover.sync_replicas > 0;
        if has_waiters {
            pacing.eager_until = now + EAGER_FOR;
        }
        if mem::replace(&mut pacing.has_waiters, has_waiters) != has_waiters {
            sequencer.count_waiting_shard(has_waiters);
            let others = self.placement.all().without(self.id).iter();
            others
                .filter(|&shard| has_waiters && sequencer.is_pacing(shard))
                .for_each(|shard| self.host.wake(shard));
        }
        let queued = self.feeds.iter().map(|feed| feed.queued()).max().unwrap_or(0);
        let due = pacing.last_sent + PACE;
        let would_wait = (1..WORTH_A_WRITE).contains(&queued) && (pacing.eager_until..due).contains(&now);
        // Announced before the look at the others, so that a new waiter either is seen or sees this.
        sequencer.announce_pacing(self.id, would_wait);
        let waits = would_wait && !sequencer.has_waiting_shard();
        pacing.send_at = waits.then_some(due);
        if queued > 0 && !waits {
            pacing.last_sent = now;
        }
        waits
    }
}
