//! The keys of one slice whose last write has not been confirmed, so that a read can be made to wait for it.
//!
//! Writes only add to a queue. The index is built when a read first needs it.

use std::collections::VecDeque;

use ahash::AHashMap;

/// Offsets are plain numbers here, and zero stands for no write.
#[derive(Default)]
pub struct Unconfirmed {
    /// The offset of the writes being made, or zero while they are not tracked.
    writing_at: u64,
    /// Each key's hash, with the offset of the write.
    queue: VecDeque<(u64, u64)>,
    /// Covers the first `indexed` of the queue.
    index: AHashMap<u64, u64>,
    indexed: usize,
    /// The last write that may have changed any key.
    last_sweeping: u64,
    last: u64,
}

impl Unconfirmed {
    /// Comes before each batch, and forgets the writes up to `confirmed`.
    pub fn begin(&mut self, writing_at: u64, confirmed: u64) {
        self.writing_at = writing_at;
        for last in [&mut self.last, &mut self.last_sweeping].into_iter().filter(|last| **last <= confirmed) {
            *last = 0;
        }
        let count = self.queue.partition_point(|&(_, offset)| offset <= confirmed);
        for (hash, offset) in self.queue.drain(..count).take(self.indexed) {
            if self.index.get(&hash) == Some(&offset) {
                self.index.remove(&hash);
            }
        }
        self.indexed = self.indexed.saturating_sub(count);
        if self.queue.is_empty() && self.queue.capacity() > 1 << 16 {
            (self.queue, self.index) = Default::default();
        }
    }

    #[inline]
    pub(super) fn is_tracking(&self) -> bool {
        self.writing_at != 0
    }

    #[inline]
    pub(super) fn add(&mut self, hash: u64) {
        self.queue.push_back((hash, self.writing_at));
        self.last = self.writing_at;
    }

    pub(super) fn add_everything(&mut self) {
        if self.is_tracking() {
            (self.last_sweeping, self.last) = (self.writing_at, self.writing_at);
        }
    }

    pub(super) fn last_write_to(&mut self, hash: impl FnOnce() -> u64) -> u64 {
        if self.queue.is_empty() {
            return self.last_sweeping;
        }
        self.index.extend(self.queue.range(self.indexed..).copied());
        self.indexed = self.queue.len();
        self.last_sweeping.max(self.index.get(&hash()).copied().unwrap_or(0))
    }

    pub(super) fn last_sweeping_write(&self) -> u64 {
        self.last_sweeping
    }

    pub(super) fn last_write(&self) -> u64 {
        self.last
    }
}
