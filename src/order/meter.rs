//! Bounds the replies that one connection's commands in one batch make, on however many shards.
//!
//! No socket is looked at during a batch, so without this a short pipeline could ask for 128 copies of the
//! largest value. The longest reply is free, so that anything that was stored can be read back.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Replies are counted in steps of at least this many bytes, so small ones touch no shared memory.
pub const METER_STEP: usize = 16 * 1024;

#[derive(Default)]
pub struct ReplyMeter {
    total: AtomicUsize,
    longest: AtomicUsize,
    has_overflowed: AtomicBool,
}

impl ReplyMeter {
    /// `reply` holds the length so far of the reply that grew by `len`. A `limit` of zero is none.
    pub(super) fn add(&self, reply: &AtomicUsize, len: usize, limit: usize) {
        // In this order, no shard sees bytes in the total before they count toward the longest reply.
        self.longest.fetch_max(reply.fetch_add(len, SeqCst) + len, SeqCst);
        let total = self.total.fetch_add(len, SeqCst) + len;
        if limit > 0 && total.saturating_sub(self.longest.load(SeqCst)) >= limit {
            self.has_overflowed.store(true, Relaxed);
        }
    }

    /// Once it has, some replies are missing, and the connection must be dropped.
    #[inline]
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed.load(Relaxed)
    }
}
