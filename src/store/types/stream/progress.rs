//! How far a group has come, worked out from counters alone. A deletion in the way makes it unknown.

use super::{Group, Stream, StreamId};

impl Stream {
    /// How many entries the group has still to be given.
    pub fn lag(&self, group: &Group) -> Option<u64> {
        if self.entries.is_empty() || group.last_delivered.max(self.max_deleted) < self.first_id() {
            return Some(self.entries.len() as u64);
        }
        let counted = group.entries_read.filter(|_| !self.has_gaps_from(group.last_delivered));
        counted.or_else(|| self.rank(group.last_delivered)).map(|read| self.entries_added.wrapping_sub(read))
    }

    /// What the group's `entries_read` becomes when it is given these, its next entries.
    pub fn entries_read_after(&self, group: &Group, ids: &[StreamId]) -> Option<u64> {
        let (first, mut previous, mut entries_read) =
            (self.first_id(), group.last_delivered, group.entries_read);
        for &id in ids {
            entries_read = match entries_read {
                Some(read) if previous >= first && !self.has_gaps_from(previous) => {
                    Some(read.wrapping_add(1))
                }
                _ => self.rank(id),
            };
            previous = id;
        }
        entries_read
    }

    fn has_gaps_from(&self, id: StreamId) -> bool {
        self.max_deleted >= id
    }

    /// How many entries had ever been added up to `id`, which is known only at the two ends.
    pub fn rank(&self, id: StreamId) -> Option<u64> {
        if self.entries_added == 0 || id == self.last_id || id < self.last_id && self.entries.is_empty() {
            return Some(self.entries_added);
        }
        let (first, gone) = (self.first_id(), self.entries_added.wrapping_sub(self.entries.len() as u64));
        (id <= first && self.max_deleted < first).then(|| gone.wrapping_add((id == first).into()))
    }
}
