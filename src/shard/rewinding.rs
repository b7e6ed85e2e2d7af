//! Follows a wall clock that has stepped back.
//!
//! Tickets carry the time, and only ever raise it. So when the clock is far behind them, a barrier takes their
//! time back to it. The keys that have expired are deleted first, or they would come to life again.

use super::running::BatchStamp;
use super::work::Work;
use super::{Host, Shard};
use crate::base::Offset;
use crate::base::time::UnixMs;
use crate::control::ServerState;
use crate::order::Ticket;

/// A shorter step is waited out. Shards read the clock at different moments, so some lag is usual.
const TOLERATED_LAG_MS: i64 = 100;

impl<H: Host> Shard<H> {
    #[inline]
    fn is_behind(&self, time: UnixMs) -> bool {
        time.0 - self.now.unix_ms().0 > TOLERATED_LAG_MS
    }

    /// A replica leaves the deleting to its primary.
    pub(super) fn may_rewind(&self) -> bool {
        self.server.is_replica() || self.may_delete_keys()
    }

    #[inline]
    pub(super) fn rewind_work(&self) -> Option<Work> {
        (self.is_behind(self.shared.sequencer.time()) && self.may_rewind()).then_some(Work::Rewind)
    }

    /// Returns the ticket that later ones follow. The clock has been read since the gate closed.
    pub(super) fn rewind(
        &mut self,
        batch_stamp: BatchStamp,
        server: &mut ServerState,
        offset: &mut Offset,
    ) -> Ticket {
        let (reached, now) = (batch_stamp.stamp.ticket.time(), self.now.unix_ms());
        if !self.is_behind(reached) {
            return batch_stamp.stamp.ticket;
        }
        let step = reached.0 - now.0;
        tracing::warn!("The clock has stepped back by {:.1} s", step as f64 / 1000.0);
        server.storage.last_saved = UnixMs((server.storage.last_saved.0 - step).max(0)).min(now);
        if !self.server.is_replica() {
            self.begin_frame();
            let has_deleted = self.in_context(self.placement.all(), batch_stamp, |context| {
                let has_deleted = context.keys.expire_all();
                context.keys.publish_events();
                context.serve_blocked();
                has_deleted
            });
            if has_deleted {
                *offset = offset.next();
                self.emit_frame(*offset, 1, self.placement.all());
            }
        }
        Ticket::first_at(now)
    }
}
