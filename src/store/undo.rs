//! Takes back the changes of one script that turns out to need a slice which it does not hold.
//!
//! Before its first change a key's entry is copied, which shares the value. Where the write would then have to copy
//! much, the log keeps the opposite of each change instead.

use ahash::AHashMap;

use super::change::Verdict;
use super::{Collection, Effect, Entry, KeyStats, Keyspace, Kind, collection};

/// Up to here, sharing a string or a collection adds a few microseconds to the write.
const CHEAP_BYTES: usize = 16 * 1024;
const CHEAP_ITEMS: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct UndoLog {
    records: Vec<(Target, Record)>,
    /// The keys and the opposite changes, end to end.
    bytes: Vec<u8>,
    /// The records that hold a whole entry, by the hash of its key. Such a key needs no later ones.
    copied: AHashMap<u64, usize>,
    verdicts: Vec<(Target, Verdict)>,
    is_costly: bool,
}

#[derive(Clone, Copy)]
struct Target {
    db: usize,
    key: Span,
}

#[derive(Clone, Copy)]
struct Span(usize, usize);

enum Record {
    Entry(Option<Entry>),
    Edits(Kind, Span),
    Splice { at: usize, bytes: Span, len: usize },
}

/// Where things stood before the changes, which must be committed or undone.
#[must_use]
pub struct Checkpoint {
    effects: usize,
    notices: usize,
    tracking_steps: usize,
    stats: KeyStats,
    lookups: (u64, u64),
}

impl UndoLog {
    fn keep(&mut self, bytes: &[u8]) -> Span {
        self.bytes.extend_from_slice(bytes);
        Span(self.bytes.len() - bytes.len(), self.bytes.len())
    }

    fn at(&self, Span(start, end): Span) -> &[u8] {
        &self.bytes[start..end]
    }

    fn hash(&self, db: usize, key: &[u8]) -> u64 {
        self.copied.hasher().hash_one((db, key))
    }

    fn has_copy(&self, db: usize, key: &[u8]) -> bool {
        let target = self.copied.get(&self.hash(db, key)).map(|&index| self.records[index].0);
        target.is_some_and(|target| (target.db, self.at(target.key)) == (db, key))
    }

    fn add(&mut self, db: usize, key: &[u8], record: Record) {
        if matches!(record, Record::Entry(_)) {
            self.copied.insert(self.hash(db, key), self.records.len());
        }
        let key = self.keep(key);
        self.records.push((Target { db, key }, record));
    }

    /// Until the changes are committed.
    pub fn put_off(&mut self, db: usize, key: &[u8], verdict: Verdict) {
        let key = self.keep(key);
        self.verdicts.push((Target { db, key }, verdict));
    }

    /// Gives back the room that one huge script took.
    fn cleared(mut self) -> UndoLog {
        if self.bytes.capacity() > 4 * CHEAP_BYTES {
            return UndoLog::default();
        }
        self.bytes.clear();
        self.copied.clear();
        self.verdicts.clear();
        UndoLog { is_costly: false, ..self }
    }
}

impl Keyspace<'_> {
    /// Until it ends, only single keys may change.
    pub fn checkpoint(&mut self) -> Checkpoint {
        self.is_tentative = true;
        Checkpoint {
            effects: self.space.journal.effects.len(),
            notices: self.space.notices.len(),
            tracking_steps: self.space.tracking_steps.len(),
            stats: self.space.stats,
            lookups: (self.hits.get(), self.misses.get()),
        }
    }

    #[inline]
    pub fn is_tentative(&self) -> bool {
        self.is_tentative
    }

    /// Returns whether being ready to undo the changes has cost much.
    pub fn commit(&mut self, _: Checkpoint) -> bool {
        let mut log = std::mem::take(&mut self.space.undo_log);
        for &(Target { db, key }, verdict) in &log.verdicts {
            self.slice_of(log.at(key)).carry_out(db, log.at(key), verdict);
        }
        for (Target { key, .. }, record) in log.records.drain(..) {
            if let Record::Entry(old) = record {
                self.slice_of(&log.bytes[key.0..key.1]).dispose(old);
            }
        }
        let is_costly = log.is_costly;
        (self.space.undo_log, self.is_tentative) = (log.cleared(), false);
        is_costly
    }

    /// Replicas, the log, watchers and subscribers never learn of the changes.
    pub fn undo(&mut self, checkpoint: Checkpoint) {
        let (mut log, thresholds, usage) =
            (std::mem::take(&mut self.space.undo_log), self.thresholds(), self.usage());
        while let Some((Target { db, key }, record)) = log.records.pop() {
            let key = log.at(key);
            let slice = self.slice_of(key);
            slice.memos.forget(db, key);
            match record {
                Record::Entry(old) => slice.insert(db, key, old, usage),
                Record::Edits(kind, edits) => kind.replay(slice, db, key, log.at(edits), thresholds),
                Record::Splice { at, bytes, len } => {
                    let entry = slice.table(db).get(key).expect("it was spliced");
                    let mut old = Entry::new(key, &entry.value()[..len], entry.deadline());
                    old.splice(at, log.at(bytes));
                    slice.insert(db, key, Some(old), usage);
                }
            }
        }
        while self.take_ready_key().is_some() {}
        self.space.journal.effects.truncate(checkpoint.effects);
        self.space.notices.truncate(checkpoint.notices);
        self.space.tracking_steps.truncate(checkpoint.tracking_steps);
        (self.space.stats, self.space.undo_log, self.is_tentative) = (checkpoint.stats, log.cleared(), false);
        self.hits.set(checkpoint.lookups.0);
        self.misses.set(checkpoint.lookups.1);
    }

    pub(super) fn save_entry(&mut self, db: usize, key: &[u8]) {
        if !self.space.undo_log.has_copy(db, key) {
            let copy = self.stored(db, key).map(|entry| {
                let copy = entry.clone();
                copy.set_usage(entry.usage());
                copy
            });
            self.space.undo_log.add(db, key, Record::Entry(copy));
        }
    }

    pub(super) fn save_before(&mut self, effect: &Effect, db: usize, key: &[u8]) {
        let long =
            self.stored(db, key).and_then(Entry::shared_value).filter(|value| value.len() > CHEAP_BYTES);
        match (*effect, long) {
            (Effect::Splice { at, bytes, .. }, Some(value)) if !self.space.undo_log.has_copy(db, key) => {
                let (len, log) = (value.len(), &mut self.space.undo_log);
                let bytes = log.keep(&value[at.min(len)..len.min(at + bytes.len())]);
                log.add(db, key, Record::Splice { at: at.min(len), bytes, len });
            }
            _ => self.save_entry(db, key),
        }
    }

    pub(super) fn save_before_edit<T: Collection>(&mut self, key: &[u8], edit: &T::Edit<'_>) {
        let db = self.db;
        if self.space.undo_log.has_copy(db, key) {
            return;
        }
        let mut bytes = std::mem::take(&mut self.space.undo_log.bytes);
        let (start, old) = (bytes.len(), self.stored(db, key).and_then(|entry| entry.collection::<T>().ok()));
        let is_reversed =
            old.is_some_and(|old| old.reverse(edit, &mut |edit| collection::encode::<T>(&edit, &mut bytes)));
        let is_large = old.is_some_and(|old| old.len() > CHEAP_ITEMS);
        let (edits, log) = (Span(start, bytes.len()), &mut self.space.undo_log);
        log.bytes = bytes;
        if is_reversed {
            log.add(db, key, Record::Edits(T::KIND, edits));
        } else {
            log.is_costly |= is_large;
            self.save_entry(db, key);
        }
    }
}
