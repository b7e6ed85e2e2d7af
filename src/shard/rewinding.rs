//! Follows a wall clock that has stepped back.
//!
//! Tickets carry the time, and only ever raise it. So when the clock is far behind them, a barrier takes their
//! time back to it. The keys that have expired are deleted first, or they would come to life again.

use super::running::Terms;
use super::work::Work;
use super::{Host, Shard};
use crate::node::{Node, Offset};
use crate::order::Ticket;
use crate::time::UnixMs;

/// A shorter step is waited out. Shards read the clock at different moments, so some lag is usual.
const TOLERATED_LAG_MS: i64 = 100;

impl<H: Host> Shard<H> {
    #[inline]
    fn is_behind(&self, time: UnixMs) -> bool {
        time.0 - self.now.unix_ms().0 > TOLERATED_LAG_MS
    }

    /// A replica leaves the deleting to its primary.
    pub(super) fn may_rewind(&self) -> bool {
        self.node.is_replica() || self.may_delete_keys()
    }

    #[inline]
    pub(super) fn rewind_work(&self) -> Option<Work> {
        (self.is_behind(self.common.board.time()) && self.may_rewind()).then_some(Work::Rewind)
    }

    /// Returns the ticket that later ones follow. The clock has been read since the gate closed.
    pub(super) fn rewind(&mut self, terms: Terms, node: &mut Node, offset: &mut Offset) -> Ticket {
        let (reached, now) = (terms.stamp.ticket.time(), self.now.unix_ms());
        if !self.is_behind(reached) {
            return terms.stamp.ticket;
        }
        let step = reached.0 - now.0;
        tracing::warn!("The clock has stepped back by {:.1} s", step as f64 / 1000.0);
        node.storage.last_saved = UnixMs((node.storage.last_saved.0 - step).max(0)).min(now);
        if !self.node.is_replica() {
            self.begin_frame();
            let has_deleted = self.in_context(self.placement.all(), terms, |context| {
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
