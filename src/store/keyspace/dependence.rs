//! Which write a reply or a push would give away, so that it can be held until that write is confirmed.

use super::Keyspace;
use crate::base::Offset;
use crate::store::{News, Notice, Recipient};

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
        self.first_slice().unconfirmed.last_sweeping_write()
    }

    pub fn leave_notice(&mut self, recipient: Recipient, news: News) {
        self.space.notices.push(unsealed(recipient, news));
    }

    /// Says which write the notices since the last call depend on.
    #[inline]
    pub fn seal_notices(&mut self, depends_on: Offset) {
        let offsets = self.space.notices.iter_mut().rev().map(|notice| &mut notice.depends_on);
        offsets.take_while(|offset| **offset == NOT_KNOWN_YET).for_each(|offset| *offset = depends_on);
        if !self.space.tracking_steps.is_empty() {
            self.settle_tracking(depends_on);
        }
        self.author = None;
    }

    /// All that the job has left, once they are sealed.
    #[inline]
    pub fn take_notices(&mut self, take: impl FnMut(Notice)) {
        if !self.space.notices.is_empty() {
            self.space.notices.drain(..).for_each(take);
        }
    }
}

pub(super) fn unsealed(recipient: Recipient, news: News) -> Notice {
    Notice { recipient, news, depends_on: NOT_KNOWN_YET }
}
