//! The hash table: small segments behind an extendible-hashing directory.
//!
//! A hash's leading bits choose the segment and the next 16 are the entry's tag, so the whole table is
//! in hash order. A cursor is therefore just a hash: it survives any growth, and a walk meets each key
//! once. Growing or shrinking never moves more than one segment.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use super::segment::{Holder, NEVER, SPLIT_AT, Segment};
use super::slots::SlotSet;
use super::{Entry, Novelties, Placement, SLOTS, slot_of};
use crate::base::time::UnixMs;

const MERGE_BELOW: usize = SPLIT_AT / 4;
const MAX_DEPTH: u32 = 29;

/// Keyed, so that nobody can prepare keys that collide.
#[derive(Clone)]
pub struct KeyHasher {
    state: ahash::RandomState,
    /// Whether it is for a cluster's keys, which tables then count by slot.
    pub is_cluster: bool,
}

impl KeyHasher {
    pub fn new(seed: [u64; 4]) -> KeyHasher {
        KeyHasher {
            state: ahash::RandomState::with_seeds(seed[0], seed[1], seed[2], seed[3]),
            is_cluster: false,
        }
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.state.build_hasher();
        hasher.write(key);
        hasher.finish()
    }
}

/// For the items of a collection. A clone shares each segment until one of the two changes it.
pub type SharedTable = Table<Arc<Segment>>;

impl Default for SharedTable {
    fn default() -> SharedTable {
        Table::new(KeyHasher { state: ahash::RandomState::new(), is_cluster: false })
    }
}

#[derive(Clone)]
pub struct Table<S = Segment> {
    hasher: KeyHasher,
    /// Indexes into `segments`, by the leading `depth` bits of a hash.
    directory: Vec<u32>,
    depth: u32,
    segments: Vec<S>,
    len: usize,
    deadlines: Deadlines,
    next_to_sweep: usize,
    keys_by_slot: Option<Box<[u32; SLOTS]>>,
}

#[derive(Clone, Default)]
struct Deadlines {
    count: usize,
    sum: i128,
    /// These have any deadlines that lie within values.
    novelties: Novelties,
}

/// What a table keeps count of in an entry.
#[derive(Clone, Copy, Default)]
struct Marks {
    deadline: Option<UnixMs>,
    novelties: Novelties,
    inner_deadline: Option<UnixMs>,
}

impl Marks {
    #[inline(always)]
    fn of(entry: &Entry) -> Marks {
        let novelties = entry.novelties();
        let inner_deadline = if novelties.is_empty() { None } else { entry.inner_deadline() };
        Marks { deadline: entry.deadline(), novelties, inner_deadline }
    }
}

impl Deadlines {
    #[inline(always)]
    fn replace(&mut self, old: Marks, new: Marks, segment: &mut Segment) {
        if old.novelties != new.novelties {
            self.novelties.replace(old.novelties, new.novelties);
        }
        if let Some(inner) = new.inner_deadline {
            segment.earliest = segment.earliest.min(inner);
        }
        if let Some(old) = old.deadline {
            self.count -= 1;
            segment.volatile -= 1;
            self.sum -= i128::from(old.0);
        }
        if let Some(new) = new.deadline {
            self.count += 1;
            segment.volatile += 1;
            self.sum += i128::from(new.0);
            segment.earliest = segment.earliest.min(new);
        }
    }
}

/// A lookup whose memory is being fetched ahead of use.
pub struct Probe<'a>(&'a Segment, u16);

impl Probe<'_> {
    /// The second step, once the slot has had time to arrive.
    #[inline]
    pub fn prefetch_entry(&self) {
        self.0.prefetch_entry(self.1);
    }
}

#[inline]
fn tag_of(hash: u64, depth: u32) -> u16 {
    (hash << depth >> 48) as u16
}

#[inline]
fn prefix_of(hash: u64, depth: u32) -> usize {
    (hash >> 32 >> (32 - depth)) as usize
}

fn count_of<'a>(counts: &'a mut Option<Box<[u32; SLOTS]>>, key: &[u8]) -> &'a mut u32 {
    &mut counts.get_or_insert_with(|| Box::new([0; _]))[usize::from(slot_of(key))]
}

impl Table {
    /// Cursors use only this many leading bits.
    pub const CURSOR_BITS: u32 = MAX_DEPTH + u16::BITS;

    pub fn count_in(&self, slots: &SlotSet) -> usize {
        self.keys_by_slot
            .as_ref()
            .map_or(0, |counts| slots.iter().map(|slot| counts[usize::from(slot)] as usize).sum())
    }

    /// How a server with tables like this one places its keys.
    pub fn placement(&self, shards: usize) -> Placement {
        Placement::of(shards, self.hasher.is_cluster)
    }
}

impl<S: Holder> Table<S> {
    pub fn new(hasher: KeyHasher) -> Self {
        Table {
            hasher,
            directory: vec![0],
            depth: 0,
            segments: vec![Segment::new(0, 0, NEVER, Vec::new()).into()],
            len: 0,
            deadlines: Deadlines::default(),
            next_to_sweep: 0,
            keys_by_slot: None,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many keys have a deadline, and the sum of those deadlines.
    pub fn deadlines(&self) -> (usize, i128) {
        (self.deadlines.count, self.deadlines.sum)
    }

    pub fn novelties(&self) -> Novelties {
        self.deadlines.novelties
    }

    #[inline]
    fn segment(&self, index: usize) -> &Segment {
        self.segments[index].borrow()
    }

    #[inline]
    fn locate(&self, hash: u64) -> (usize, u16) {
        let index = self.directory[prefix_of(hash, self.depth)] as usize;
        (index, tag_of(hash, self.segment(index).depth))
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        let (index, tag) = self.locate(self.hasher.hash(key));
        let segment = self.segment(index);
        segment.find(tag, key).ok().map(|slot| segment.at(slot))
    }

    #[inline]
    pub fn prefetch(&self, key: &[u8]) -> Probe<'_> {
        let (index, tag) = self.locate(self.hasher.hash(key));
        self.segment(index).prefetch_slot(tag);
        Probe(self.segment(index), tag)
    }

    /// Runs `edit` on the key's entry, or else inserts what `create` gives.
    #[inline]
    pub fn upsert(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&mut Entry),
        create: impl FnOnce() -> Option<Entry>,
    ) {
        let hash = self.hasher.hash(key);
        let (index, tag) = self.locate(hash);
        let segment = self.segments[index].to_mut();
        match segment.find(tag, key) {
            Ok(slot) => {
                let entry = segment.at_mut(slot);
                let old = Marks::of(entry);
                edit(entry);
                let new = Marks::of(entry);
                self.deadlines.replace(old, new, segment);
            }
            Err(slot) => {
                let Some(entry) = create() else { return };
                self.deadlines.replace(Marks::default(), Marks::of(&entry), segment);
                segment.insert(slot, tag, entry);
                self.len += 1;
                if self.hasher.is_cluster {
                    *count_of(&mut self.keys_by_slot, key) += 1;
                }
                // The last test keeps the directory in proportion even if hashes do collide.
                if segment.len() >= SPLIT_AT && segment.depth < MAX_DEPTH && 1 << segment.depth < self.len {
                    self.split(index);
                }
            }
        }
    }

    #[inline]
    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.upsert(key, |entry| entry.overwrite(value, None), || Some(Entry::new(key, value, None)));
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        let (index, tag) = self.locate(self.hasher.hash(key));
        let segment = self.segments[index].to_mut();
        let removed = segment.remove(segment.find(tag, key).ok()?);
        self.deadlines.replace(Marks::of(&removed), Marks::default(), segment);
        self.len -= 1;
        if self.hasher.is_cluster {
            *count_of(&mut self.keys_by_slot, key) -= 1;
        }
        if segment.len() < MERGE_BELOW && segment.depth > 0 {
            self.merge_if_small(index);
        }
        Some(removed)
    }

    #[cold]
    fn split(&mut self, index: usize) {
        let segment = self.segments[index].to_mut();
        let (depth, prefix, earliest) = (segment.depth + 1, segment.prefix << 1, segment.earliest);
        segment.entries_from(0).for_each(Entry::prefetch);
        let mut halves = [Vec::new(), Vec::new()];
        for mut entry in segment.take_entries() {
            let hash = self.hasher.hash(entry.key());
            entry.set_tag(tag_of(hash, depth));
            halves[prefix_of(hash, depth) & 1].push(entry);
        }
        let [low, high] = [0, 1].map(|half| {
            halves[half].sort_by_key(Entry::tag);
            Segment::new(depth, prefix | half, earliest, std::mem::take(&mut halves[half]))
        });
        if depth > self.depth {
            self.directory = self.directory.iter().flat_map(|&index| [index, index]).collect();
            self.depth = depth;
        }
        self.segments[index] = low.into();
        self.segments.push(high.into());
        self.enter_in_directory(self.segments.len() - 1);
    }

    /// Joins the segment with the one that it was split from, which keeps walks and random picks quick.
    fn merge_if_small(&mut self, index: usize) {
        let Segment { depth, prefix, .. } = *self.segment(index);
        let [low, high] =
            [prefix & !1, prefix | 1].map(|prefix| self.directory[prefix << (self.depth - depth)] as usize);
        let halves = [low, high].map(|index| self.segment(index));
        if halves[0].depth != halves[1].depth || halves[0].len() + halves[1].len() >= MERGE_BELOW {
            return;
        }
        let (earliest, mut entries) = (halves[0].earliest.min(halves[1].earliest), Vec::new());
        for (index, leading_bit) in [(low, 0), (high, 1 << 15)] {
            entries.extend(self.segments[index].to_mut().take_entries().map(|mut entry| {
                entry.set_tag(leading_bit | entry.tag() >> 1);
                entry
            }));
        }
        let (kept, freed) = (low.min(high), low.max(high));
        self.segments[kept] = Segment::new(depth - 1, prefix >> 1, earliest, entries).into();
        self.segments.swap_remove(freed);
        if self.segments.len() == 1 {
            (self.directory, self.depth) = (vec![0], 0);
        }
        self.enter_in_directory(kept);
        if freed < self.segments.len() {
            self.enter_in_directory(freed);
        }
        self.next_to_sweep %= self.segments.len();
    }

    fn enter_in_directory(&mut self, index: usize) {
        let Segment { depth, prefix, .. } = *self.segment(index);
        let width = 1 << (self.depth - depth);
        self.directory[prefix * width..][..width].fill(index as u32);
    }

    /// Whether a walk that has reached `cursor` is past `key`.
    pub fn is_behind(&self, key: &[u8], cursor: u64) -> bool {
        self.hasher.hash(key) < cursor
    }

    /// Visits about `count` entries from `cursor` on, and returns where to go on, if not at the end.
    pub fn walk<'a>(
        &'a self,
        mut cursor: u64,
        mut count: usize,
        mut visit: impl FnMut(&'a Entry),
    ) -> Option<u64> {
        loop {
            let (index, first_tag) = self.locate(cursor);
            let segment = self.segment(index);
            let span = u64::MAX >> segment.depth;
            let mut last_tag = None;
            segment.entries_from(first_tag).take(count.min(64)).for_each(Entry::prefetch);
            for entry in segment.entries_from(first_tag) {
                // A cursor cannot point between entries that share a tag.
                if count == 0 && last_tag.is_some_and(|last| last != entry.tag()) {
                    return Some(cursor & !span | u64::from(entry.tag()) << 48 >> segment.depth);
                }
                if entry.tag() == first_tag && self.is_behind(entry.key(), cursor) {
                    continue;
                }
                visit(entry);
                last_tag = Some(entry.tag());
                count = count.saturating_sub(1);
            }
            cursor = (cursor | span).checked_add(1)?;
            // An empty segment counts too, or one call could cross a whole thinned-out table.
            count = count.saturating_sub(usize::from(last_tag.is_none()));
            if count == 0 {
                return Some(cursor);
            }
        }
    }

    /// Each entry is as likely as any other.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<&Entry> {
        while !self.is_empty() {
            let segment = self.segment(rng.usize(..self.segments.len()));
            if segment.len() > rng.usize(..SPLIT_AT.min(self.len)) {
                return segment.random(rng);
            }
        }
        None
    }

    /// Up to `count` neighbours from a random entry on. Hash order makes them as good as separate picks.
    pub fn sample(
        &self,
        count: usize,
        volatile_only: bool,
        rng: &mut fastrand::Rng,
    ) -> impl Iterator<Item = &Entry> + use<'_, S> {
        // A random hash would favour the entries after gaps, and evicting those would crowd the rest together.
        let (first, tag) = self.locate(self.random(rng).map_or(0, |entry| self.hasher.hash(entry.key())));
        let segments = self.segments.len();
        (0..=segments)
            .map(move |step| (self.segment((first + step) % segments), if step == 0 { tag } else { 0 }))
            .filter(move |(segment, _)| !volatile_only || segment.volatile > 0)
            .flat_map(|(segment, tag)| segment.entries_from(tag))
            .filter(move |entry| !volatile_only || entry.is_volatile())
            .take(count.min(if volatile_only { self.deadlines.count } else { self.len }))
    }

    /// Moves the sweep on to a segment that may hold expired keys, if a bounded look finds one.
    pub fn seek_due(&mut self, now: UnixMs) -> bool {
        let is_timeless = self.deadlines.count == 0 && self.novelties().is_empty();
        let reach = if is_timeless { 0 } else { self.segments.len().min(4096) };
        for _ in 0..reach {
            if now > self.segment(self.next_to_sweep).earliest {
                return true;
            }
            self.next_to_sweep = (self.next_to_sweep + 1) % self.segments.len();
        }
        false
    }

    /// Appends the keys of the sweep's segment that are due, of which the caller must remove those past their own deadline.
    /// Returns how many entries it looked at.
    pub fn sweep(&mut self, now: UnixMs, due: &mut Vec<Entry>) -> usize {
        let looks_inside = !self.novelties().is_empty();
        let segment = self.segments[self.next_to_sweep].to_mut();
        let may_be_due = |entry: &&Entry| entry.is_volatile() || looks_inside && entry.is_boxed();
        let timed = || segment.entries_from(0).filter(may_be_due);
        let seen = timed().inspect(|entry| entry.prefetch()).count();
        due.extend(timed().filter(|entry| entry.is_due(now)).map(|entry| Entry::new(entry.key(), b"", None)));
        let staying = timed().filter(|entry| !entry.is_past_deadline(now));
        segment.earliest = staying
            .flat_map(|entry| [entry.deadline(), entry.inner_deadline()])
            .flatten()
            .min()
            .unwrap_or(NEVER);
        self.next_to_sweep = (self.next_to_sweep + 1) % self.segments.len();
        seen
    }

    pub fn due(&self, now: UnixMs) -> impl Iterator<Item = &Entry> {
        let due = (0..self.segments.len())
            .map(|index| self.segment(index))
            .filter(move |segment| now > segment.earliest);
        due.flat_map(|segment| segment.entries_from(0)).filter(move |entry| entry.is_due(now))
    }

    pub fn estimated_size(&self) -> usize {
        self.memory_usage(32)
    }

    /// Bytes on the heap, estimated from about `samples` entries.
    pub fn memory_usage(&self, samples: usize) -> usize {
        let (mut seen, mut bytes) = (0, 0);
        self.walk(0, samples, |entry| (seen, bytes) = (seen + 1, bytes + entry.memory_usage(samples)));
        size_of::<Self>() + self.segments.len() * size_of::<Segment>() + bytes * self.len / seen.max(1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    fn table() -> Table {
        Table::new(KeyHasher::new([1, 2, 3, 4]))
    }

    fn put(table: &mut Table, key: u32, deadline: Option<UnixMs>) {
        let key = key.to_be_bytes();
        table.upsert(&key, |entry| entry.overwrite(b"", deadline), || Some(Entry::new(&key, b"", deadline)));
    }

    #[test]
    fn agrees_with_a_hash_map_as_it_grows_and_shrinks() {
        let (mut table, mut model, mut rng) = (table(), HashMap::new(), fastrand::Rng::with_seed(4));
        for round in 0..200_000 {
            let key = rng.u32(..20_000);
            if rng.u32(..100) < if round / 50_000 % 2 == 0 { 90 } else { 2 } {
                let deadline = rng.bool().then_some(UnixMs(round));
                put(&mut table, key, deadline);
                model.insert(key, deadline);
            } else {
                assert_eq!(
                    table.remove(&key.to_be_bytes()).map(|entry| entry.deadline()),
                    model.remove(&key)
                );
            }
            let probe = rng.u32(..20_000);
            assert_eq!(table.get(&probe.to_be_bytes()).map(Entry::deadline), model.get(&probe).copied());
        }
        assert_eq!((table.len(), table.deadlines().0), (model.len(), model.values().flatten().count()));
    }

    #[test]
    fn a_walk_meets_each_lasting_key_once_while_the_table_grows() {
        let (mut table, mut seen) = (table(), HashSet::new());
        (0..3000).for_each(|key| put(&mut table, key, None));
        let (mut cursor, mut added) = (Some(0u64), 3000..60_000);
        while let Some(from) = cursor {
            assert!(from.trailing_zeros() >= u64::BITS - Table::CURSOR_BITS);
            cursor = table.walk(from, 7, |entry| assert!(seen.insert(entry.key().to_vec())));
            added.by_ref().take(100).for_each(|key| put(&mut table, key, None));
        }
        assert!((0..3000u32).all(|key| seen.contains(&key.to_be_bytes()[..])));
    }

    #[test]
    fn a_walk_meets_each_lasting_key_once_while_the_table_shrinks_to_one_segment() {
        let (mut table, mut seen) = (table(), HashSet::new());
        (0..60_000).for_each(|key| put(&mut table, key, None));
        let (mut cursor, mut removed) = (Some(0), 100..60_000u32);
        while let Some(from) = cursor {
            cursor = table.walk(from, 7, |entry| assert!(seen.insert(entry.key().to_vec())));
            removed.by_ref().take(100).for_each(|key| assert!(table.remove(&key.to_be_bytes()).is_some()));
        }
        assert!((0..100u32).all(|key| seen.contains(&key.to_be_bytes()[..])));
        assert_eq!((table.len(), table.segments.len(), table.directory.len()), (100, 1, 1));
    }

    #[test]
    fn a_sample_finds_the_few_volatile_keys_after_splits_and_merges() {
        let (mut table, mut rng) = (table(), fastrand::Rng::with_seed(5));
        (0..50_000).for_each(|key| put(&mut table, key, Some(UnixMs(1))));
        (3..5000).for_each(|key| put(&mut table, key, None));
        (5000..50_000u32).for_each(|key| drop(table.remove(&key.to_be_bytes())));
        assert_eq!(table.segments.iter().map(|segment| segment.volatile).sum::<u32>(), 3);
        for _ in 0..50 {
            let found: HashSet<_> = table.sample(5, true, &mut rng).map(|entry| entry.key()[3]).collect();
            assert_eq!(found, HashSet::from([0, 1, 2]));
            assert_eq!(table.sample(5, false, &mut rng).count(), 5);
        }
    }

    #[test]
    fn sweeps_find_exactly_the_expired_keys() {
        let mut table = table();
        (0..10_000).for_each(|key| put(&mut table, key, (key % 2 == 0).then_some(UnixMs(key.into()))));
        let mut expired = Vec::new();
        while table.seek_due(UnixMs(4000)) {
            table.sweep(UnixMs(4000), &mut expired);
        }
        assert_eq!(expired.len(), 2000);
        assert!(expired.iter().all(|entry| table.remove(entry.key()).unwrap().is_expired(UnixMs(4000))));
        assert!(table.seek_due(UnixMs(4001)));
    }
}
