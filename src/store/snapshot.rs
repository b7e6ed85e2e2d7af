//! A point-in-time copy of one slice, taken without a fork while writes go on.
//!
//! A cursor walks the databases in hash order. The first write to a key that is still ahead of it sets
//! the old entry aside and notes the key, which the cursor then skips. A flushed table is kept, frozen,
//! until the cursor is through with it. Snapshots leave no mark on entries, so any number can run at once.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::databases::Databases;
use super::pieces::Pieces;
use super::slots::Holdings;
use super::{Effect, Entry, KeyHasher, Libraries, Slice, Table, Thresholds, Use};
use crate::base::ReplicaToken;
use crate::base::memory::Exempt;

/// Longer values go out in pieces of this size, to keep each step short.
const PIECE: usize = 256 * 1024;

/// A step of `visit` takes this many entries for each write since the last, within these bounds. So the writes
/// during a snapshot reach only a small share of the keys.
const PACE: usize = 8;
const STEP: RangeInclusive<usize> = 512..=8192;

const STRIDE: usize = 64;
/// In place of a database, once the cursor is past them all.
const END: usize = usize::MAX;

/// Whom a snapshot is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotId {
    Savepoint,
    FullSync(ReplicaToken),
    /// A file, or a transfer in Redis's format. The number is random.
    Export(u64),
}

pub struct Snapshot {
    pub id: SnapshotId,
    db: usize,
    cursor: u64,
    /// The later databases that had keys, last first.
    ahead: Vec<usize>,
    hasher: KeyHasher,
    written_keys: Databases<Table>,
    frozen: Databases<Arc<Table>>,
    set_aside: VecDeque<(usize, Entry)>,
    /// How much of the first entry that was set aside has gone out.
    pieces: Pieces,
    /// For each live table that has been swapped, the database that it was when the snapshot began.
    origins: Databases<usize>,
    libraries: Option<Libraries>,
    holdings: Option<Arc<Holdings>>,
    /// Evicting a key only moves it here, so neither of these counts toward `maxmemory`.
    set_aside_size: Exempt,
    lasting_size: Exempt,
    recent_writes: usize,
}

impl Snapshot {
    pub(super) fn new(
        id: SnapshotId,
        live: &Databases<Table>,
        hasher: &KeyHasher,
        libraries: Libraries,
        holdings: Option<Arc<Holdings>>,
    ) -> Snapshot {
        let ahead = live.iter_from(1).rev().filter(|(_, table)| !table.is_empty());
        Snapshot {
            id,
            db: 0,
            cursor: 0,
            ahead: ahead.map(|(db, _)| db).collect(),
            hasher: hasher.clone(),
            written_keys: Databases::default(),
            frozen: Default::default(),
            set_aside: VecDeque::new(),
            pieces: Pieces::default(),
            origins: Databases::default(),
            libraries: Some(libraries),
            holdings,
            set_aside_size: Exempt::default(),
            lasting_size: Exempt::default(),
            recent_writes: 0,
        }
    }

    fn origin_of(&self, db: usize) -> usize {
        self.origins.get(db).copied().unwrap_or(db)
    }

    pub fn before_write(&mut self, db: usize, key: &[u8], live: &Table) {
        let db = self.origin_of(db);
        self.recent_writes += 1;
        if db < self.db || self.frozen.get(db).is_some() || db == self.db && live.is_behind(key, self.cursor)
        {
            return;
        }
        let first_write = || {
            if let Some(old) = live.get(key) {
                self.set_aside_size.add(old.estimated_size() + size_of::<(usize, Entry)>());
                self.set_aside.push_back((db, old.clone()));
            }
            let mark = Entry::new(key, b"", None);
            self.lasting_size.add(mark.estimated_size());
            Some(mark)
        };
        let written = self.written_keys.get_or_insert_with(db, || Table::new(self.hasher.clone()));
        written.upsert(key, |_| (), first_write);
    }

    pub fn on_flush(&mut self, db: usize, flushed: &Arc<Table>) {
        let db = self.origin_of(db);
        if db >= self.db && self.frozen.get(db).is_none() {
            self.lasting_size.add(flushed.estimated_size());
            self.frozen.replace(db, Some(flushed.clone()));
        }
    }

    pub fn on_swap(&mut self, db: usize, other: usize) {
        for (db, origin) in [(db, self.origin_of(other)), (other, self.origin_of(db))] {
            self.origins.replace(db, Some(origin).filter(|&origin| origin != db));
        }
    }

    /// Takes `slice` back to the snapshot's moment. None of it may have been read.
    pub fn restore(mut self, slice: &mut Slice, thresholds: &Thresholds, usage: Use) {
        let first_moved =
            |snapshot: &Snapshot| snapshot.origins.iter().next().map(|(db, &origin)| (db, origin));
        while let Some((db, other)) = first_moved(&self) {
            self.on_swap(db, other);
            slice.apply(&Effect::Swap { db, other }, thresholds, usage);
        }
        for (db, flushed) in self.frozen.iter() {
            slice.apply(&Effect::Flush { db }, thresholds, usage);
            flushed.walk(0, usize::MAX, |entry| slice.insert(db, entry.key(), Some(entry.clone()), usage));
        }
        for (db, written) in self.written_keys.iter() {
            written.walk(0, usize::MAX, |mark| slice.insert(db, mark.key(), None, usage));
        }
        for (db, entry) in &self.set_aside {
            slice.insert(*db, entry.key(), Some(entry.clone()), usage);
        }
        slice.libraries = self.libraries.expect("they have not been read");
    }

    /// Appends effects until `out` is `len` bytes long. Returns whether the snapshot is complete.
    pub(super) fn read(&mut self, live: &Databases<Table>, out: &mut Vec<u8>, len: usize) -> bool {
        for (name, code) in self.libraries.take().iter().flat_map(|libraries| libraries.iter()) {
            Effect::Library { name, code }.encode(out);
        }
        self.holdings.take().inspect(|holdings| Effect::Holdings(&holdings.encode()).encode(out));
        while out.len() < len {
            if !self.set_aside.is_empty() {
                self.emit_set_aside(out);
            } else if self.db != END {
                let mut large = Vec::new();
                self.advance(live, |db, entry| {
                    if !Pieces::write_if_small(db, entry, out) {
                        large.push((db, entry.clone()))
                    }
                });
                self.set_aside.extend(large);
            } else {
                return true;
            }
        }
        false
    }

    /// Like `read`, for a caller that encodes the entries itself.
    pub(super) fn visit(
        &mut self,
        live: &Databases<Table>,
        mut visit: impl FnMut(usize, &Entry) -> bool,
    ) -> (Libraries, bool) {
        let count = (std::mem::take(&mut self.recent_writes) * PACE).clamp(*STEP.start(), *STEP.end());
        let mut has_room = true;
        while let Some((db, entry)) = self.set_aside.pop_front_if(|_| has_room) {
            has_room = visit(db, &entry);
        }
        if self.set_aside.is_empty() {
            self.set_aside_size.set(0);
        }
        for _ in 0..count / STRIDE {
            if has_room && self.db != END {
                self.advance(live, |db, entry| has_room = visit(db, entry));
            }
        }
        (self.libraries.take().unwrap_or_default(), self.db == END && self.set_aside.is_empty())
    }

    #[inline]
    fn advance(&mut self, live: &Databases<Table>, mut visit: impl FnMut(usize, &Entry)) {
        let (db, written) = (self.db, self.written_keys.get(self.db));
        let now_at = self.origins.iter().find(|&(_, &origin)| origin == db).map_or(db, |(place, _)| place);
        let table = self.frozen.get(db).map(Arc::as_ref).or(live.get(now_at));
        let next = table.and_then(|table| {
            table.walk(self.cursor, STRIDE, |entry| {
                if written.is_none_or(|written| written.get(entry.key()).is_none()) {
                    visit(db, entry);
                }
            })
        });
        (self.db, self.cursor) =
            next.map_or_else(|| (self.ahead.pop().unwrap_or(END), 0), |cursor| (db, cursor));
    }

    fn emit_set_aside(&mut self, out: &mut Vec<u8>) {
        let (db, ref entry) = self.set_aside[0];
        if self.pieces.write(db, entry, PIECE, out) {
            self.set_aside.pop_front();
            if self.set_aside.is_empty() {
                self.set_aside_size.set(0);
            }
        }
    }
}
