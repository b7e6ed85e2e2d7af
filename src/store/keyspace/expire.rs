//! Deletes what has expired: keys, the fields of hashes, and what streams remember of their producers.

use super::Keyspace;
use crate::store::change::KeyChange;
use crate::store::events::add_subkey;
use crate::store::types::hash::Hash;
use crate::store::types::stream::{Stream, StreamEdit};
use crate::store::{Collection, EventClass, ShardId, Value};

/// One sweep ends after this many segments, or about this many deadlines.
const SWEPT_SEGMENTS: usize = 64;
const SWEPT_DEADLINES: usize = 2048;

impl Keyspace<'_> {
    /// For a key that `Entry::is_expired`.
    pub(super) fn expire(&mut self, db: usize, key: &[u8]) {
        let hash = self.stored(db, key).filter(|entry| !entry.is_past_deadline(self.expiry_clock));
        let hash = hash.and_then(|entry| entry.collection::<Hash>().ok());
        if let Some(hash) = hash {
            let mut subkeys = Vec::new();
            if self.names_subkeys() {
                hash.for_each(|field, _| add_subkey(&mut subkeys, field));
            }
            self.notify_with_subkeys(db, EventClass::HASH, "hexpired", key, subkeys);
            self.notify_in(db, EventClass::GENERIC, "del", key);
            self.space.stats.expired_fields += hash.len() as u64;
        } else {
            self.notify_in(db, EventClass::EXPIRED, "expired", key);
            self.space.stats.expired += 1;
        }
        self.space.journal.record_lapse(db, key);
        self.apply_delete(db, key, KeyChange::Expired);
    }

    /// Deletes the key, or up to `most` parts of its value. Returns how many things have gone.
    pub(super) fn expire_due(&mut self, db: usize, key: &[u8], most: usize) -> usize {
        (self.db, self.expiry_clock) = (db, self.now);
        if self.is_copy(key) {
            // This has the table note its deadline again, for a later sweep.
            self.slice_of(key)
                .tables
                .get_mut(db)
                .into_iter()
                .for_each(|table| table.upsert(key, |_| (), || None));
            return 0;
        }
        let (now, Some(entry)) = (self.now, self.stored(db, key)) else { return 0 };
        match entry.any_collection() {
            _ if entry.is_expired(now) => {
                self.expire(db, key);
                1
            }
            Some(Value::Hash(hash)) => {
                let fields: Vec<Box<[u8]>> = hash.expired_fields(now).take(most).map(Box::from).collect();
                let mut hash = self.edit::<Hash>(key, "").expect("it is a hash");
                hash.counts_as_use = false;
                hash.remove_expired(fields.iter().map(|field| &**field));
                fields.len()
            }
            _ => {
                let mut stream = self.edit::<Stream>(key, "").expect("only these two have inner deadlines");
                (stream.breaks_watches, stream.wakes_blocked, stream.counts_as_use) = (false, false, false);
                let remembered =
                    |stream: &Stream| stream.producers.as_ref().map_or(0, |all| all.remembered());
                let before = remembered(&stream);
                stream.apply(StreamEdit::Forget { now: now.0, most });
                before - remembered(&stream)
            }
        }
    }

    /// Deletes some of what has expired on one shard. Returns whether that was enough to go on at once.
    pub fn expire_some(&mut self, shard: ShardId) -> bool {
        let (now, mut due, mut deleted, mut seen) = (self.now, Vec::new(), 0, 0);
        for _ in 0..SWEPT_SEGMENTS {
            if seen.max(deleted) > SWEPT_DEADLINES || !self.slice_mut(shard).seek_due(now) {
                break;
            }
            let (db, deadlines) = self.slice_mut(shard).sweep(now, &mut due);
            seen += deadlines;
            for entry in due.drain(..) {
                deleted += self.expire_due(db, entry.key(), SWEPT_DEADLINES.saturating_sub(deleted).max(1));
            }
        }
        deleted * 20 >= seen
    }

    /// Deletes all that has expired in view, however much. Returns whether there was anything.
    pub fn expire_all(&mut self) -> bool {
        let mut due = Vec::<(usize, Box<[u8]>)>::new();
        for (db, table) in self.all_tables() {
            due.extend(table.due(self.now).map(|entry| (db, entry.key().into())));
        }
        due.iter().for_each(|(db, key)| _ = self.expire_due(*db, key, usize::MAX));
        !due.is_empty()
    }
}
