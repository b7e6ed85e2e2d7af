//! Passes on a sync to disk that is reported in one counting of the stream, in the other.

use std::collections::VecDeque;

const MAX_UNSYNCED: usize = 4096;

/// Positions that have been applied but not synced, in both countings.
#[derive(Default)]
pub(super) struct Unsynced<From, To> {
    waiting: VecDeque<(From, To)>,
    synced: Option<To>,
}

impl<From: Copy + Ord, To: Copy> Unsynced<From, To> {
    /// While no sync comes, the newest takes the place of the one before.
    pub fn push(&mut self, from: From, to: To) {
        self.waiting.truncate(MAX_UNSYNCED);
        self.waiting.push_back((from, to));
    }

    pub fn first(&self) -> Option<From> {
        self.waiting.front().map(|&(from, _)| from)
    }

    pub fn reach(&mut self, synced: Option<From>) -> Option<To> {
        let synced = synced?;
        while let Some((_, to)) = self.waiting.pop_front_if(|(from, _)| *from <= synced) {
            self.synced = Some(to);
        }
        self.synced
    }
}
