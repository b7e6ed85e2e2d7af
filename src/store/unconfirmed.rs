//! The keys of one slice whose last write has not been confirmed, so that a read can be made to wait for it.
//!
//! Writes only add to a queue. The index is built when a read first needs it.

use std::collections::VecDeque;

use ahash::AHashMap;

use crate::base::Offset;

/// Offset zero stands for no write.
#[derive(Default)]
pub struct Unconfirmed {
    /// The offset of the writes being made, if they are tracked.
    writing_at: Option<Offset>,
    /// Each key's hash, with the offset of the write.
    queue: VecDeque<(u64, Offset)>,
    /// Covers the first `indexed` of the queue.
    index: AHashMap<u64, Offset>,
    indexed: usize,
    /// The last write that may have changed any key.
    last_sweeping: Offset,
    last: Offset,
}

impl Unconfirmed {
    /// Comes before each batch, and forgets the writes up to `confirmed`.
    pub fn begin(&mut self, writing_at: Option<Offset>, confirmed: Offset) {
        self.writing_at = writing_at;
        for last in [&mut self.last, &mut self.last_sweeping].into_iter().filter(|last| **last <= confirmed) {
            *last = Offset(0);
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
    pub(super) fn add(&mut self, hash: impl FnOnce() -> u64) {
        if let Some(offset) = self.writing_at {
            self.queue.push_back((hash(), offset));
            self.last = offset;
        }
    }

    pub(super) fn add_everything(&mut self) {
        if let Some(offset) = self.writing_at {
            (self.last_sweeping, self.last) = (offset, offset);
        }
    }

    pub(super) fn last_write_to(&mut self, hash: impl FnOnce() -> u64) -> Offset {
        if self.queue.is_empty() {
            return self.last_sweeping;
        }
        self.index.extend(self.queue.range(self.indexed..).copied());
        self.indexed = self.queue.len();
        self.last_sweeping.max(self.index.get(&hash()).copied().unwrap_or_default())
    }

    pub(super) fn last_sweeping_write(&self) -> Offset {
        self.last_sweeping
    }

    pub(super) fn last_write(&self) -> Offset {
        self.last
    }
}
