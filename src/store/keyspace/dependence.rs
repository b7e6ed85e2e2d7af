//! Which write a reply or a push would give away, so that it can be held until that write is confirmed.

use super::Keyspace;
use crate::base::Offset;
use crate::store::{Notice, Recipient, ShardId};

/// In place of an offset, until the command that left the notice has ended.
const NOT_KNOWN_YET: Offset = Offset(u64::MAX);

impl Keyspace<'_> {
    /// The offset of the last tracked write that may have changed the key, or zero.
    #[inline]
    pub fn last_write_to(&mut self, key: &[u8]) -> Offset {
        let db = self.db;
        self.slice_of(key).last_write_to(db, key)
    }

    /// The same for any key in view.
    pub fn last_write(&self) -> Offset {
        self.shards.iter().map(|shard| self.slice(shard).unconfirmed.last_write()).max().unwrap_or_default()
    }

    pub fn last_write_to_libraries(&self) -> Offset {
        self.slice(0).unconfirmed.last_sweeping_write()
    }

    pub fn leave_notice(&mut self, recipient: Recipient, notice: Notice) {
        self.slice_mut(recipient.shard).notices.push((recipient, notice, NOT_KNOWN_YET));
        self.has_new_notices = true;
    }

    /// Says which write the notices since the last call depend on.
    #[inline]
    pub fn seal_notices(&mut self, depends_on: Offset) {
        if std::mem::take(&mut self.has_new_notices) {
            self.shards.iter().for_each(|shard| self.seal_notices_of(shard, depends_on));
        }
    }

    fn seal_notices_of(&mut self, shard: ShardId, depends_on: Offset) {
        let offsets = self.slice_mut(shard).notices.iter_mut().rev().map(|(_, _, offset)| offset);
        offsets.take_while(|offset| **offset == NOT_KNOWN_YET).for_each(|offset| *offset = depends_on);
    }
}
