//! One shard's share of every database. It moves between threads whole, so only its holder can touch it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::snapshot::Snapshot;
use super::{DATABASES, Effect, Entry, KeyHasher, SnapshotId, Table};
use crate::time::UnixMs;

pub struct Slice {
    hasher: KeyHasher,
    tables: Vec<Table>,
    snapshots: Vec<Snapshot>,
    /// What a full sync has brought so far. No client sees it until it is whole.
    incoming: Option<Box<Slice>>,
    dead_tables: Vec<Arc<Table>>,
    dead_entries: Vec<VecDeque<(usize, Entry)>>,
    next_db_to_sweep: usize,
    /// How many of its shard's claims it has served; see `order::Board`.
    pub claims_served: u64,
}

impl Slice {
    pub fn new(hasher: KeyHasher) -> Slice {
        Slice {
            tables: (0..DATABASES).map(|_| Table::new(hasher.clone())).collect(),
            hasher,
            snapshots: Vec::new(),
            incoming: None,
            dead_tables: Vec::new(),
            dead_entries: Vec::new(),
            next_db_to_sweep: 0,
            claims_served: 0,
        }
    }

    #[inline]
    pub fn table(&self, db: usize) -> &Table {
        &self.tables[db]
    }

    /// `source` is the entry that a copy reads, from whichever slice holds it.
    #[inline]
    pub fn apply(&mut self, effect: &Effect, source: Option<Entry>) {
        match *effect {
            Effect::Put { db, key, value, deadline } => self.table_for_write(db, key).upsert(
                key,
                |entry| entry.overwrite(value, deadline),
                || Some(Entry::new(key, value, deadline)),
            ),
            Effect::Delete { db, key } => drop(self.table_for_write(db, key).remove(key)),
            Effect::SetDeadline { db, key, deadline } => {
                self.table_for_write(db, key).upsert(
                    key,
                    |entry| entry.replace(entry.relabelled(key, deadline)),
                    || None,
                );
            }
            Effect::Splice { db, key, at, bytes } => {
                let create = || {
                    let mut entry = Entry::new(key, b"", None);
                    entry.splice(at, bytes);
                    Some(entry)
                };
                self.table_for_write(db, key).upsert(key, |entry| entry.splice(at, bytes), create);
            }
            Effect::Copy { to_db, to_key, .. } => {
                let table = self.table_for_write(to_db, to_key);
                table.remove(to_key);
                table.upsert(to_key, |_| (), || source);
            }
            Effect::Flush { db } => self.replace_table(db, Table::new(self.hasher.clone())),
        }
    }

    #[inline]
    fn table_for_write(&mut self, db: usize, key: &[u8]) -> &mut Table {
        for snapshot in &mut self.snapshots {
            snapshot.before_write(db, key, &self.tables[db]);
        }
        &mut self.tables[db]
    }

    fn replace_table(&mut self, db: usize, table: Table) {
        let old = Arc::new(mem::replace(&mut self.tables[db], table));
        self.snapshots.iter_mut().for_each(|snapshot| snapshot.on_flush(db, &old));
        if !old.is_empty() {
            self.dead_tables.push(old);
        }
    }

    /// Whether a sweep is likely to find expired keys.
    pub fn seek_due(&mut self, now: UnixMs) -> bool {
        (0..DATABASES).any(|_| {
            let due = self.tables[self.next_db_to_sweep].seek_due(now);
            self.next_db_to_sweep = (self.next_db_to_sweep + usize::from(!due)) % DATABASES;
            due
        })
    }

    /// Sweeps the segment that `seek_due` found. Returns its database and how many deadlines it held.
    pub(super) fn sweep(&mut self, now: UnixMs, expired: &mut Vec<Entry>) -> (usize, usize) {
        let db = self.next_db_to_sweep;
        self.next_db_to_sweep = (db + 1) % DATABASES;
        (db, self.tables[db].sweep(now, expired))
    }

    pub fn start_snapshot(&mut self, id: SnapshotId) {
        self.snapshots.push(Snapshot::new(id, &self.hasher));
    }

    /// Appends effects until `out` is `len` bytes long. Returns whether the snapshot is complete.
    pub fn read_snapshot(&mut self, id: SnapshotId, out: &mut Vec<u8>, len: usize) -> bool {
        let snapshot = self.snapshots.iter_mut().find(|snapshot| snapshot.id == id);
        snapshot.expect("the snapshot was started").read(&self.tables, out, len)
    }

    pub fn retain_snapshots(&mut self, wanted: impl Fn(SnapshotId) -> bool) {
        for snapshot in self.snapshots.extract_if(.., |snapshot| !wanted(snapshot.id)) {
            let (tables, entries) = snapshot.into_garbage();
            self.dead_tables.extend(tables);
            self.dead_entries.push(entries);
        }
    }

    pub fn incoming(&mut self) -> &mut Slice {
        self.incoming.get_or_insert_with(|| Box::new(Slice::new(self.hasher.clone())))
    }

    /// Swaps in what the full sync brought.
    pub fn adopt_incoming(&mut self) {
        let tables = mem::take(&mut self.incoming().tables);
        self.incoming = None;
        tables.into_iter().enumerate().for_each(|(db, table)| self.replace_table(db, table));
    }

    pub fn discard_incoming(&mut self) {
        if let Some(incoming) = self.incoming.take() {
            self.dead_tables.extend(incoming.tables.into_iter().map(Arc::new));
        }
    }

    pub fn has_garbage(&self) -> bool {
        !self.dead_tables.is_empty() || !self.dead_entries.is_empty()
    }

    /// Frees a few thousand entries at most.
    pub fn free_some(&mut self) {
        for _ in 0..16 {
            let Some(table) = self.dead_tables.last_mut() else { break };
            // A snapshot that shares the table will hand it back here when it ends.
            if !Arc::get_mut(table).is_some_and(Table::free_some) {
                self.dead_tables.pop();
            }
        }
        if let Some(entries) = self.dead_entries.last_mut() {
            entries.truncate(entries.len().saturating_sub(4096));
            self.dead_entries.pop_if(|entries| entries.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::store::Effects;

    type Contents = BTreeMap<(usize, Vec<u8>), (Vec<u8>, Option<UnixMs>)>;

    fn contents(slice: &Slice) -> Contents {
        let mut all = Contents::new();
        for db in 0..DATABASES {
            slice.table(db).walk(0, usize::MAX, |entry| {
                all.insert((db, entry.key().to_vec()), (entry.value().to_vec(), entry.deadline()));
            });
        }
        all
    }

    fn write_at_random(slice: &mut Slice, rng: &mut fastrand::Rng) {
        let (db, key) = (rng.usize(..3), &rng.u16(..4000).to_be_bytes()[..]);
        let value = &vec![rng.u8(..); if rng.u16(..2000) == 0 { 600_000 } else { rng.usize(..20) }][..];
        let deadline = rng.bool().then(|| UnixMs(rng.i64(..)));
        let effect = match rng.u16(..5000) {
            0 => Effect::Flush { db },
            1..500 => Effect::Delete { db, key },
            500..1000 => Effect::SetDeadline { db, key, deadline },
            1000..1500 => Effect::Splice { db, key, at: rng.usize(..30), bytes: value },
            _ => Effect::Put { db, key, value, deadline },
        };
        slice.apply(&effect, None);
    }

    #[test]
    fn overlapping_snapshots_each_hold_their_own_moment() {
        for seed in 0..12 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut slice = Slice::new(KeyHasher::new([seed; 4]));
            let mut running = Vec::new();
            for id in 0..2 {
                (0..4000).for_each(|_| write_at_random(&mut slice, &mut rng));
                slice.start_snapshot(id);
                running.push((id, contents(&slice), Slice::new(KeyHasher::new([9; 4]))));
            }
            while !running.is_empty() {
                (0..40).for_each(|_| write_at_random(&mut slice, &mut rng));
                slice.free_some();
                running.retain_mut(|(id, expected, copy)| {
                    let mut chunk = Vec::new();
                    let complete = slice.read_snapshot(*id, &mut chunk, 1000);
                    Effects(&chunk).for_each(|effect| copy.apply(&effect, None));
                    assert!(!complete || contents(copy) == *expected, "seed {seed}");
                    !complete
                });
            }
        }
    }
}
