//! One shard's share of every database. It moves between threads whole, so only its holder can touch it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use super::blocked::BlockedClients;
use super::change::DatabaseChange;
use super::databases::Databases;
use super::memos::Memos;
use super::pops::Ledgers;
use super::slots::{Holdings, SliceSlots};
use super::snapshot::Snapshot;
use super::tracking::TrackedKeys;
use super::unconfirmed::Unconfirmed;
use super::watches::Watches;
use super::{
    Collection, Effect, Entry, KeyHasher, Libraries, Novelties, Registry, SnapshotId, Table, Thresholds, Use,
};
use crate::base::Offset;
use crate::base::memory::Exempt;
use crate::base::time::UnixMs;

/// Something that is slow to free, and so is freed off the shard's thread.
pub type Garbage = Box<dyn Send>;

/// How many databases one look for expired keys takes in.
const SWEEP_REACH: usize = 1024;

pub struct Slice {
    hasher: KeyHasher,
    /// Those that have been written since they were last flushed.
    pub(super) tables: Databases<Table>,
    /// Stands in for the others.
    empty: Table,
    snapshots: Vec<Snapshot>,
    /// What a full sync has brought so far. No client sees it until it is whole.
    incoming: Option<Box<Slice>>,
    next_db_to_sweep: usize,
    pub(super) watches: Watches,
    pub(super) ledgers: Ledgers,
    pub(super) memos: Memos,
    pub tracked: TrackedKeys,
    pub(super) blocked: BlockedClients,
    pub(super) registry: Option<Arc<Registry>>,
    /// Only the first slice has these two.
    pub(super) libraries: Libraries,
    bookmark: Vec<u8>,
    pub slots: SliceSlots,
    pub unconfirmed: Unconfirmed,
    pub garbage: Vec<Garbage>,
    /// How many of its shard's claims it has served; see `order::Sequencer`.
    pub claims_served: u64,
}

impl Slice {
    pub fn new(hasher: KeyHasher) -> Slice {
        Slice {
            tables: Databases::default(),
            empty: Table::new(hasher.clone()),
            hasher,
            snapshots: Vec::new(),
            incoming: None,
            next_db_to_sweep: 0,
            watches: Watches::default(),
            ledgers: Ledgers::default(),
            memos: Memos::default(),
            tracked: TrackedKeys::default(),
            blocked: BlockedClients::default(),
            registry: Some(Arc::default()),
            libraries: Libraries::default(),
            bookmark: Vec::new(),
            slots: SliceSlots::default(),
            unconfirmed: Unconfirmed::default(),
            garbage: Vec::new(),
            claims_served: 0,
        }
    }

    #[inline]
    pub fn table(&self, db: usize) -> &Table {
        self.tables.get(db).unwrap_or(&self.empty)
    }

    pub(super) fn slots_and_first_table(&mut self) -> (&mut SliceSlots, &Table) {
        (&mut self.slots, self.tables.get(0).unwrap_or(&self.empty))
    }

    /// The databases in use, in order. Some may be empty.
    pub fn tables(&self) -> impl DoubleEndedIterator<Item = (usize, &Table)> {
        self.tables.iter()
    }

    /// In all databases.
    pub fn key_count(&self) -> usize {
        self.tables().map(|(_, table)| table.len()).sum()
    }

    pub fn novelties(&self) -> Novelties {
        self.tables().map(|(_, table)| table.novelties()).sum()
    }

    pub fn libraries(&self) -> &Libraries {
        &self.libraries
    }

    #[inline]
    pub(super) fn registry(&self) -> &Registry {
        self.registry.as_ref().expect("it was shared after the last change")
    }

    pub fn bookmark(&self) -> &[u8] {
        &self.bookmark
    }

    pub fn is_empty(&self) -> bool {
        self.tables().all(|(_, table)| table.is_empty()) && self.libraries.is_empty()
    }

    #[inline]
    pub(super) fn note_unconfirmed(&mut self, db: usize, key: &[u8]) {
        self.unconfirmed.add(|| key_hash(&self.hasher, db, key));
    }

    #[inline]
    pub(super) fn last_write_to(&mut self, db: usize, key: &[u8]) -> Offset {
        self.unconfirmed.last_write_to(|| key_hash(&self.hasher, db, key))
    }

    /// Changes the stored data, which counts as a use of the key. The caller sees to `key_changed`.
    #[inline]
    pub fn apply(&mut self, effect: &Effect, thresholds: &Thresholds, usage: Use) {
        match *effect {
            Effect::Put { db, key, value, deadline } => {
                let (create, mut bulky) = (|| Entry::new(key, value, deadline), None);
                let overwrite = |entry: &mut Entry| {
                    match entry.is_bulky() {
                        true => bulky = Some(entry.replace(create())),
                        false => entry.overwrite(value, deadline),
                    }
                    entry.touch(usage);
                };
                self.table_for_write(db, key).upsert(key, overwrite, || Some(used(create(), usage)));
                self.dispose(bulky);
            }
            Effect::Delete { db, key } => {
                let removed = self.table_for_write(db, key).remove(key);
                self.dispose(removed);
            }
            Effect::SetDeadline { db, key, deadline } => {
                let relabel = |entry: &mut Entry| {
                    entry.replace(entry.relabelled(key, deadline));
                    entry.touch(usage);
                };
                self.table_for_write(db, key).upsert(key, relabel, || None);
            }
            Effect::Splice { db, key, at, bytes } => {
                let splice = |entry: &mut Entry| {
                    entry.splice(at, bytes);
                    entry.touch(usage);
                };
                let create = || {
                    let mut entry = Entry::new(key, b"", None);
                    splice(&mut entry);
                    Some(entry)
                };
                self.table_for_write(db, key).upsert(key, splice, create);
            }
            Effect::Edit { db, key, kind, edits } => {
                kind.replay(self, db, key, edits, thresholds);
                self.table(db).get(key).inspect(|entry| entry.touch(usage));
            }
            Effect::Flush { db } => drop(self.replace_table(db, None, DatabaseChange::Written(usage.now))),
            Effect::Swap { db, other } if db == other => self.unconfirmed.add_everything(),
            Effect::Swap { db, other } => {
                self.tables.swap(db, other);
                self.snapshots.iter_mut().for_each(|snapshot| snapshot.on_swap(db, other));
                for db in [db, other] {
                    self.database_changed(db, DatabaseChange::Written(usage.now));
                }
            }
            Effect::Library { name, code } => {
                let mut libraries = (*self.libraries).clone();
                match code {
                    [] => libraries.remove(name),
                    _ => libraries.insert(name.into(), code.into()),
                };
                self.libraries = Arc::new(libraries);
            }
            Effect::Holdings(bytes) => self.slots.holdings = Holdings::decode(bytes).map(Arc::new),
            Effect::FlushLibraries => self.libraries = Arc::default(),
            Effect::Bookmark(bookmark) => bookmark.clone_into(&mut self.bookmark),
            // These reach beyond one slice, so the keyspace sees to them.
            Effect::Copy { .. } | Effect::Publish { .. } | Effect::Notify { .. } => {}
        }
    }

    pub(super) fn insert(&mut self, db: usize, key: &[u8], entry: Option<Entry>, usage: Use) {
        let table = self.table_for_write(db, key);
        let old = table.remove(key);
        table.upsert(key, |_| (), || entry.map(|entry| used(entry, usage)));
        self.dispose(old);
    }

    /// `change` tells whether it changed anything, and a missing key is created only if it did.
    #[inline]
    pub(super) fn edit<T: Collection>(
        &mut self,
        db: usize,
        key: &[u8],
        change: impl Fn(&mut T) -> bool,
    ) -> bool {
        let (mut edited, mut created) = (false, false);
        let create = || {
            let mut collection = T::default();
            created = change(&mut collection);
            created.then(|| Entry::of_collection(key, collection.into_value(), None))
        };
        self.table_for_write(db, key).upsert(
            key,
            |entry| edited = entry.collection_mut().is_some_and(&change),
            create,
        );
        edited || created
    }

    #[inline]
    fn table_for_write(&mut self, db: usize, key: &[u8]) -> &mut Table {
        let table = self.tables.get_or_insert_with(db, || Table::new(self.hasher.clone()));
        for snapshot in &mut self.snapshots {
            snapshot.before_write(db, key, table);
        }
        table
    }

    #[inline]
    pub(super) fn dispose(&mut self, entry: Option<Entry>) {
        // Garbage waits for the end of the batch, and one batch can make a huge string again and again.
        let room = |entry: &Entry| if entry.any_collection().is_some() { 1024 } else { 4 };
        if let Some(entry) = entry.filter(|entry| entry.is_bulky() && self.garbage.len() < room(entry)) {
            let exempt = Exempt::of(entry.estimated_size());
            self.garbage.push(Box::new((entry, exempt)));
        }
    }

    fn replace_table(&mut self, db: usize, table: Option<Table>, change: DatabaseChange) -> Arc<Table> {
        let old = Arc::new(self.tables.replace(db, table).unwrap_or_else(|| self.empty.clone()));
        self.snapshots.iter_mut().for_each(|snapshot| snapshot.on_flush(db, &old));
        if !old.is_empty() {
            let exempt = Exempt::of(old.estimated_size());
            self.garbage.push(Box::new((old.clone(), exempt)));
        }
        self.slots.end_transfers();
        self.database_changed(db, change);
        old
    }

    /// Whether a sweep has anything to do.
    pub fn wants_sweep(&mut self, now: UnixMs, max_tracked_keys: usize) -> bool {
        self.seek_due(now) || self.blocked.has_alarm_due(now) || self.tracked.is_over(max_tracked_keys)
    }

    /// Whether a sweep is likely to find expired keys.
    pub fn seek_due(&mut self, now: UnixMs) -> bool {
        let mut first = None;
        for _ in 0..SWEEP_REACH {
            let next = self.tables.iter_from(self.next_db_to_sweep).chain(self.tables.iter()).next();
            let Some(db) = next.map(|(db, _)| db).filter(|&db| Some(db) != first) else { break };
            first.get_or_insert(db);
            let is_due = self.tables.get_mut(db).is_some_and(|table| table.seek_due(now));
            self.next_db_to_sweep = db + usize::from(!is_due);
            if is_due {
                return true;
            }
        }
        false
    }

    /// Sweeps the segment that `seek_due` found. Returns its database and how many deadlines it held.
    pub(super) fn sweep(&mut self, now: UnixMs, expired: &mut Vec<Entry>) -> (usize, usize) {
        let db = self.next_db_to_sweep;
        self.next_db_to_sweep += 1;
        (db, self.tables.get_mut(db).map_or(0, |table| table.sweep(now, expired)))
    }

    pub fn start_snapshot(&mut self, id: SnapshotId) {
        self.snapshots.push(Snapshot::new(
            id,
            &self.tables,
            &self.hasher,
            self.libraries.clone(),
            self.slots.holdings.clone(),
        ));
    }

    /// Appends effects until `out` is `len` bytes long. Returns whether the snapshot is complete.
    pub fn read_snapshot(&mut self, id: SnapshotId, out: &mut Vec<u8>, len: usize) -> bool {
        let snapshot = self.snapshots.iter_mut().find(|snapshot| snapshot.id == id);
        snapshot.expect("the snapshot was started").read(&self.tables, out, len)
    }

    /// Shows the next entries, each with its database, until about where `visit` says no more. Returns the libraries, the first time, and whether the
    /// snapshot is complete.
    pub fn visit_snapshot(
        &mut self,
        id: SnapshotId,
        visit: impl FnMut(usize, &Entry) -> bool,
    ) -> (Libraries, bool) {
        let snapshot = self.snapshots.iter_mut().find(|snapshot| snapshot.id == id);
        snapshot.expect("the snapshot was started").visit(&self.tables, visit)
    }

    pub(super) fn end_snapshot(&mut self, id: SnapshotId) -> Snapshot {
        self.snapshots.extract_if(.., |snapshot| snapshot.id == id).next().expect("the snapshot was started")
    }

    pub fn retain_snapshots(&mut self, wanted: impl Fn(SnapshotId) -> bool) {
        let ended = self.snapshots.extract_if(.., |snapshot| !wanted(snapshot.id));
        self.garbage.extend(ended.map(|snapshot| Box::new(snapshot) as Garbage));
    }

    pub fn incoming(&mut self) -> &mut Slice {
        self.incoming.get_or_insert_with(|| Box::new(Slice::new(self.hasher.clone())))
    }

    /// Swaps in what the full sync brought. Returns the tables that it had, by database.
    pub fn adopt_incoming(&mut self) -> BTreeMap<usize, Arc<Table>> {
        let mut tables = mem::take(&mut self.incoming().tables);
        self.libraries = self.incoming().libraries.clone();
        self.bookmark = mem::take(&mut self.incoming().bookmark);
        self.slots = mem::take(&mut self.incoming().slots);
        self.incoming = None;
        let in_use: BTreeSet<_> = self.tables.iter().chain(tables.iter()).map(|(db, _)| db).collect();
        in_use
            .into_iter()
            .map(|db| (db, self.replace_table(db, tables.replace(db, None), DatabaseChange::Synced)))
            .collect()
    }

    pub fn discard_incoming(&mut self) {
        self.garbage.extend(self.incoming.take().map(|incoming| incoming as Garbage));
    }
}

#[inline]
fn key_hash(hasher: &KeyHasher, db: usize, key: &[u8]) -> u64 {
    hasher.hash(key) ^ db as u64
}

#[inline]
fn used(entry: Entry, usage: Use) -> Entry {
    entry.touch(usage);
    entry
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Effects;

    type Contents = BTreeMap<(usize, Vec<u8>), (Vec<u8>, Option<UnixMs>)>;

    fn contents(slice: &Slice) -> Contents {
        let mut all = Contents::new();
        for (db, table) in slice.tables() {
            table.walk(0, usize::MAX, |entry| {
                all.insert((db, entry.key().to_vec()), (entry.value().to_vec(), entry.deadline()));
            });
        }
        all
    }

    fn write_at_random(slice: &mut Slice, rng: &mut fastrand::Rng) {
        let (db, key) = (rng.usize(..3) * 150, &rng.u16(..4000).to_be_bytes()[..]);
        let value = &vec![rng.u8(..); if rng.u16(..2000) == 0 { 600_000 } else { rng.usize(..20) }][..];
        let deadline = rng.bool().then(|| UnixMs(rng.i64(..)));
        let effect = match rng.u16(..5000) {
            0 => Effect::Flush { db },
            1..5 => Effect::Swap { db, other: rng.usize(..4) * 150 },
            5..500 => Effect::Delete { db, key },
            500..1000 => Effect::SetDeadline { db, key, deadline },
            1000..1500 => Effect::Splice { db, key, at: rng.usize(..30), bytes: value },
            _ => Effect::Put { db, key, value, deadline },
        };
        slice.apply(&effect, &Thresholds::default(), Use::default());
    }

    #[test]
    fn overlapping_snapshots_each_hold_their_own_moment() {
        for seed in 0..12 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut slice = Slice::new(KeyHasher::new([seed; 4]));
            let mut running = Vec::new();
            for id in (0..2).map(SnapshotId::Export) {
                (0..4000).for_each(|_| write_at_random(&mut slice, &mut rng));
                slice.start_snapshot(id);
                running.push((id, contents(&slice), Slice::new(KeyHasher::new([9; 4]))));
            }
            while !running.is_empty() {
                (0..40).for_each(|_| write_at_random(&mut slice, &mut rng));
                running.retain_mut(|(id, expected, copy)| {
                    let mut chunk = Vec::new();
                    let complete = slice.read_snapshot(*id, &mut chunk, 1000);
                    Effects(&chunk)
                        .for_each(|effect| copy.apply(&effect, &Thresholds::default(), Use::default()));
                    assert!(!complete || contents(copy) == *expected, "seed {seed}");
                    !complete
                });
            }
        }
    }
}
