//! Finds out whether the append-only files pass through the data of a dump, which is then no newer than they are.
//!
//! One key that differs is enough to tell them apart, and stays so until it is written. Only then are other keys
//! looked at, those first that were written longest ago.
//!
//! Never meeting does not prove the dump newer, as Redis leaves a few changes out of its files. So it is also noted
//! which keys have ever been as the dump has them: where the files have gone on from there, they may be ahead.

use std::collections::VecDeque;
use std::fs::File;
use std::hash::Hash;
use std::path::Path;
use std::rc::Rc;

use ahash::{AHashMap, RandomState};

use super::FileHeader;
use crate::base::time::UnixMs;
use crate::rdb::{self, FileError, Loaded, Record};
use crate::store::types::stream::StreamId;
use crate::store::{Effect, Effects, Entry, Thresholds, Value, Workspace};

/// The bytes that may be looked at: this many, and a multiple of those that have been read.
const FIRST_ALLOWANCE: usize = 1 << 28;
const ALLOWANCE_PER_BYTE: usize = 32;
/// What looking at anything costs, in bytes.
const OVERHEAD: usize = 16;
/// Values up to these sizes are looked at after every write, until they have agreed once.
const SMALL_TEXT: usize = 4096;
const SMALL_COLLECTION: usize = 32;
/// What Redis leaves out is not taken to touch one key in this many.
const RARE: usize = 10;

/// A database's number and then a key.
type DbKey = Rc<[u8]>;

#[derive(Clone, Copy)]
struct Summary {
    len: usize,
    digest: u64,
}

#[derive(Default)]
struct KeyState {
    in_dump: Option<Summary>,
    is_queued: bool,
    /// Also set if it was too large to tell.
    may_have_agreed: bool,
}

pub struct Comparison {
    digester: Digester,
    keys: AHashMap<DbKey, KeyState>,
    in_dump: usize,
    /// Every key that may differ, except the witness.
    queue: VecDeque<DbKey>,
    witness: Option<DbKey>,
    allowance: usize,
    pub has_met: bool,
    /// Whether the last write has made a key as the dump has it, for the first time.
    has_just_agreed: bool,
    /// Whether the dump was made in the same second as the base, so that it matters which is nearer to it.
    compares_base: bool,
    agreeing_in_base: usize,
    pub is_base_empty: bool,
}

struct Digester {
    hasher: RandomState,
    /// Keys that expire by then are taken for absent, as Redis may or may not have deleted them.
    horizon: UnixMs,
    /// Redis 6 logs a deadline that can be a little later than the one that it keeps.
    has_exact_deadlines: bool,
    spent: usize,
}

fn len_of(entry: &Entry) -> usize {
    entry.any_collection().map_or(entry.value().len(), Value::items)
}

impl Digester {
    fn counts(&self, entry: &Entry) -> bool {
        entry.deadline().is_none_or(|deadline| deadline > self.horizon)
    }

    /// Leaves out what a replay does not restore, such as a consumer's times.
    fn digest(&mut self, entry: &Entry) -> u64 {
        fn of(digester: &mut Digester, bytes: &[u8], with: impl Hash) -> u64 {
            digester.spent += OVERHEAD + bytes.len();
            digester.hasher.hash_one((bytes, with))
        }
        let deadline = entry.deadline().map(|deadline| if self.has_exact_deadlines { deadline.0 } else { 0 });
        let mut sum = of(self, entry.type_name().as_bytes(), deadline);
        let fields = self.hasher.clone();
        let mut add = |bytes: &[u8], with: u128| sum = sum.wrapping_add(of(self, bytes, with));
        match entry.any_collection() {
            // Without the cached count of a HyperLogLog.
            None if entry.value().starts_with(b"HYLL") => add(entry.value().get(16..).unwrap_or_default(), 1),
            None => add(entry.value(), 0),
            Some(Value::Hash(hash)) => {
                hash.for_each(|field, value| add(value, fields.hash_one(field).into()))
            }
            Some(Value::List(list)) => list.iter().zip(0..).for_each(|(item, index)| add(item, index)),
            Some(Value::Set(set)) => set.iter().for_each(|member| add(&member, 0)),
            Some(Value::Zset(zset)) => {
                zset.iter().for_each(|(member, score)| add(member, score.to_bits().into()))
            }
            Some(Value::Stream(stream)) => {
                add(b"", stream.last_id.into());
                for entry in stream.entries.starting_at(StreamId::ZERO) {
                    entry.words().for_each(|word| add(word, entry.id.into()));
                }
                for (name, group) in &stream.groups {
                    add(name, group.last_delivered.into());
                    let pending = group.pending.keys().filter(|&&id| stream.entries.get(id).is_some());
                    pending.for_each(|&id| add(name, id.into()));
                }
            }
        }
        sum
    }

    fn agree(&mut self, entry: Option<&Entry>, in_dump: Option<Summary>) -> bool {
        self.spent += OVERHEAD;
        match (entry.filter(|entry| self.counts(entry)), in_dump) {
            (Some(entry), Some(summary)) => {
                len_of(entry) == summary.len && self.digest(entry) == summary.digest
            }
            (entry, summary) => entry.is_none() && summary.is_none(),
        }
    }
}

fn db_key(db: usize, key: &[u8]) -> Vec<u8> {
    [&db.to_le_bytes(), key].concat()
}

fn entry_at<'s>(space: &'s Workspace, db_key: &[u8]) -> Option<&'s Entry> {
    let (db, key) = db_key.split_first_chunk()?;
    let placement = space.slices[0].as_ref()?.table(0).placement(space.slices.len());
    let slice = space.slices[placement.shard_of(key)].as_ref()?;
    slice.table(usize::from_le_bytes(*db)).get(key)
}

fn for_each_entry(space: &Workspace, mut visit: impl FnMut(usize, &Entry)) {
    for (db, table) in space.slices.iter().flatten().flat_map(|slice| slice.tables()) {
        table.walk(0, usize::MAX, |entry| visit(db, entry));
    }
}

impl Comparison {
    /// Keeps the dump's keys, and of each value only a digest.
    pub fn with(
        dump: &Path,
        head: &FileHeader,
        base: &FileHeader,
        thresholds: &Thresholds,
    ) -> Result<Comparison, FileError> {
        let horizon =
            UnixMs(head.created.map_or(0, |seconds| seconds.saturating_add(1).saturating_mul(1000)));
        let mut digester = Digester {
            hasher: RandomState::new(),
            horizon,
            has_exact_deadlines: !head.is_from_redis_6,
            spent: 0,
        };
        let mut keys = AHashMap::<DbKey, _>::new();
        rdb::read_file(File::open(dump).map_err(FileError::Io)?, thresholds, |record| {
            let Record::Key { db, key, value, deadline } = record else { return Ok(()) };
            let entry = match value {
                Loaded::Text(text) => Entry::new(&key, &text, deadline),
                Loaded::Collection(value) => Entry::of_collection(&key, value, deadline),
            };
            if digester.counts(&entry) {
                let in_dump = Some(Summary { len: len_of(&entry), digest: digester.digest(&entry) });
                keys.insert(
                    db_key(db, &key).into(),
                    KeyState { in_dump, is_queued: true, may_have_agreed: false },
                );
            }
            Ok(())
        })?;
        Ok(Comparison {
            allowance: FIRST_ALLOWANCE + ALLOWANCE_PER_BYTE * digester.spent,
            digester,
            in_dump: keys.len(),
            queue: keys.keys().cloned().collect(),
            keys,
            witness: None,
            has_met: false,
            has_just_agreed: false,
            compares_base: head.created.is_some() && head.created == base.created,
            agreeing_in_base: 0,
            is_base_empty: false,
        })
    }

    /// It would have taken longer than reading the files does.
    pub fn has_given_up(&self) -> bool {
        self.digester.spent > self.allowance
    }

    /// The key may have changed. One that is not `in_base` has been absent until it is first seen.
    fn note(&mut self, db_key: &[u8], space: &Workspace, in_base: bool) {
        self.witness.take_if(|witness| **witness == *db_key);
        if !self.keys.get(db_key).is_some_and(|known| known.is_queued) {
            let (db_key, new) =
                (DbKey::from(db_key), KeyState { may_have_agreed: !in_base, ..KeyState::default() });
            self.keys.entry(db_key.clone()).or_insert(new).is_queued = true;
            self.queue.push_back(db_key);
        }
        let Some(known) = self.keys.get_mut(db_key).filter(|known| !known.may_have_agreed) else { return };
        let entry = entry_at(space, db_key);
        let is_too_large = |entry: &Entry| {
            let most = if entry.any_collection().is_some() { SMALL_COLLECTION } else { SMALL_TEXT };
            len_of(entry) > most && known.in_dump.is_some_and(|summary| summary.len == len_of(entry))
        };
        if !in_base && entry.is_some_and(is_too_large) {
            known.may_have_agreed = true;
        } else if self.digester.agree(entry, known.in_dump) {
            known.may_have_agreed = true;
            self.has_just_agreed |= entry.is_some() && !in_base;
        }
    }

    /// Any key may have changed.
    pub fn note_all(&mut self, space: &Workspace, in_base: bool) {
        let known: Vec<_> = self.keys.keys().cloned().collect();
        self.digester.spent += OVERHEAD * known.len();
        known.iter().for_each(|db_key| self.note(db_key, space, in_base));
        for_each_entry(space, |db, entry| self.note(&db_key(db, entry.key()), space, in_base));
    }

    /// Call between any two steps. The journal says what the last has written.
    pub fn follow(&mut self, space: &mut Workspace) {
        let mut effects = std::mem::take(&mut space.journal.effects);
        self.allowance += if self.has_given_up() { 0 } else { ALLOWANCE_PER_BYTE * effects.len() };
        self.has_just_agreed &= effects.is_empty();
        for effect in Effects(&effects) {
            match (effect, effect.target()) {
                (Effect::Copy { to_db, to_key, .. }, _) => self.note(&db_key(to_db, to_key), space, false),
                (_, Some((db, key))) => self.note(&db_key(db, key), space, false),
                (Effect::Flush { .. } | Effect::Swap { .. }, _) if !self.has_given_up() => {
                    self.note_all(space, false)
                }
                _ => {}
            }
        }
        effects.clear();
        while self.witness.is_none() && !self.has_met && !self.has_given_up() {
            let Some(db_key) = self.queue.pop_front() else {
                self.has_met = true;
                break;
            };
            let known = self.keys.get_mut(&db_key).expect("it was queued from there");
            known.is_queued = false;
            self.witness =
                Some(db_key).filter(|db_key| !self.digester.agree(entry_at(space, db_key), known.in_dump));
        }
        (space.journal.effects, space.journal.recording) = (effects, !self.has_met && !self.has_given_up());
    }

    /// How many of the dump's keys are the same here.
    fn agreeing(&mut self, space: &Workspace) -> usize {
        let (spent, in_dump) =
            (self.digester.spent, self.keys.iter().filter(|(_, known)| known.in_dump.is_some()));
        let count = in_dump
            .filter(|(db_key, known)| self.digester.agree(entry_at(space, db_key), known.in_dump))
            .count();
        self.digester.spent = spent;
        count
    }

    pub fn note_base(&mut self, space: &Workspace) {
        self.is_base_empty = space.slices.iter().flatten().all(|slice| slice.is_empty());
        if self.compares_base {
            self.agreeing_in_base = self.agreeing(space);
        }
    }

    /// Whether the dump has more in common with the end than with a base of the same second.
    pub fn is_nearer_to_end(&mut self, space: &Workspace) -> bool {
        self.compares_base && self.agreeing(space) > self.agreeing_in_base
    }

    /// For a dump that has not been met: whether it has gone on from the end, and not just differs a little from
    /// some earlier point.
    pub fn is_beyond_end(&mut self, space: &Workspace) -> bool {
        let (mut left, mut never_reached) = (0, 0);
        for (db_key, known) in &self.keys {
            if !self.digester.agree(entry_at(space, db_key), known.in_dump) {
                *if known.may_have_agreed { &mut left } else { &mut never_reached } += 1;
            }
        }
        self.has_just_agreed || never_reached > left || never_reached * RARE > self.in_dump
    }

    pub fn is_same(&mut self, space: &Workspace) -> bool {
        let mut count = 0;
        for_each_entry(space, |_, entry| count += usize::from(self.digester.counts(entry)));
        count == self.in_dump && self.agreeing(space) == count
    }
}
