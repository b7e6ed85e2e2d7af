//! Takes back the writes of a batch, whatever they are. A snapshot that is never read sets aside all that this needs.

use super::Keyspace;
use crate::store::{Effect, SnapshotId};

/// It must be released or rolled back within its batch.
#[must_use]
pub struct Savepoint {
    effects: usize,
    notices: usize,
}

impl Keyspace<'_> {
    pub fn savepoint(&mut self) -> Savepoint {
        assert!(self.is_whole, "any key may be written");
        self.space.slices.iter_mut().flatten().for_each(|slice| slice.start_snapshot(SnapshotId::Savepoint));
        Savepoint { notices: self.space.notices.len(), effects: self.space.journal.effects.len() }
    }

    pub fn release(&mut self, _: Savepoint) {
        for slice in self.space.slices.iter_mut().flatten() {
            slice.end_snapshot(SnapshotId::Savepoint);
        }
    }

    /// Replicas, the log and subscribers never learn of what is taken back.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        let (thresholds, usage) = (self.thresholds(), self.usage());
        self.events.get_mut().clear();
        self.space.journal.effects.truncate(savepoint.effects);
        self.space.notices.truncate(savepoint.notices);
        for slice in self.space.slices.iter_mut().flatten() {
            slice.memos.clear();
            slice.end_snapshot(SnapshotId::Savepoint).restore(slice, thresholds, usage);
        }
    }

    /// It is stored and replicated like data, but counts as no change.
    pub fn set_bookmark(&mut self, bookmark: &[u8]) {
        let effect = Effect::Bookmark(bookmark);
        self.space.journal.record(&effect);
        self.apply(&effect);
    }
}
