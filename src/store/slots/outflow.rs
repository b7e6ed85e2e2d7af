//! One slice's keys of the slots that are moving, as a stream of effects.
//!
//! A cursor walks the table and sends each key as it is. The changes to a key follow once the cursor is past it, and
//! mean nothing before. So no old value is set aside, and only what the target has yet to take is kept.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::{Attempt, SlotSet};
use crate::base::memory::Exempt;
use crate::store::pieces::Pieces;
use crate::store::{Effect, Entry, Libraries, Table, slot_of};

/// With more changes than this waiting in one slice, the attempt fails.
const MAX_BACKLOG: usize = 64 << 20;
const MOST_CHANGES: usize = 512 * 1024;
const MOST_EARLY_KEYS: usize = 1024;
const STRIDE: usize = 64;
const BLOCK: usize = 16 * 1024;

pub struct Outflow {
    pub(in crate::store) attempt: Attempt,
    pub(in crate::store) slots: Arc<SlotSet>,
    /// Those that have been sent.
    pub(in crate::store) libraries: Libraries,
    /// `None` at the end.
    cursor: Option<u64>,
    /// Keys that have been sent ahead of the cursor.
    early: BTreeSet<Box<[u8]>>,
    queue: VecDeque<Item>,
    /// How much of the first item has gone out, if that is an entry.
    pieces: Pieces,
    backlog: usize,
    exempt: Exempt,
}

enum Item {
    Effects(Vec<u8>),
    /// With what it counts for in the backlog.
    Entry(Entry, usize),
}

/// What one step has read from all slices.
#[derive(Default)]
pub struct Chunk {
    pub effects: Vec<u8>,
    pub keys: usize,
    /// Bytes of changes that still wait.
    pub backlog: usize,
    pub has_more: bool,
}

impl Outflow {
    pub(in crate::store) fn new(attempt: Attempt, slots: Arc<SlotSet>) -> Outflow {
        Outflow {
            attempt,
            slots,
            libraries: Libraries::default(),
            cursor: Some(0),
            early: BTreeSet::new(),
            queue: VecDeque::new(),
            pieces: Pieces::default(),
            backlog: 0,
            exempt: Exempt::default(),
        }
    }

    pub(in crate::store) fn has_sent(&self, key: &[u8], table: &Table) -> bool {
        self.cursor.is_none_or(|cursor| table.is_behind(key, cursor) || self.early.contains(key))
    }

    pub(in crate::store) fn has_overflowed(&self) -> bool {
        self.backlog > MAX_BACKLOG
    }

    pub(in crate::store) fn add_change(&mut self, effect: &[u8]) {
        self.backlog += effect.len();
        match self.queue.back_mut() {
            Some(Item::Effects(open)) if open.len() < BLOCK => open.extend_from_slice(effect),
            _ => {
                self.queue.push_back(Item::Effects(effect.into()));
                self.exempt.set(self.backlog);
            }
        }
    }

    /// For a key that has been copied or renamed, so that doing so again costs little.
    pub(in crate::store) fn send_early(&mut self, key: &[u8], table: &Table) {
        if self.early.len() < MOST_EARLY_KEYS && self.early.insert(key.into()) {
            self.send_again(key, table);
        }
    }

    /// For a change that is too large for one piece, or that reads a key which the target lacks.
    pub(in crate::store) fn send_again(&mut self, key: &[u8], table: &Table) {
        let mut deletion = Vec::new();
        Effect::Delete { db: 0, key }.encode(&mut deletion);
        self.add_change(&deletion);
        if let Some(entry) = table.get(key) {
            // One key of any size must be able to pass.
            let size = entry.estimated_size().min(MAX_BACKLOG / 4);
            self.backlog += size;
            self.queue.push_back(Item::Entry(entry.clone(), size));
        }
    }

    /// Adds about `len` bytes, and looks at a number of keys in proportion to that.
    pub(in crate::store) fn read(&mut self, table: &Table, len: usize, chunk: &mut Chunk) {
        let (out, mut strides) = (&mut chunk.effects, len.div_ceil(32 * STRIDE));
        // Changes come on top, or they could keep the walk from ever ending.
        let end = out.len() + len + self.backlog.min(MOST_CHANGES);
        while out.len() < end {
            match (self.queue.front(), self.cursor) {
                (Some(Item::Effects(effects)), _) => {
                    out.extend_from_slice(effects);
                    self.backlog -= effects.len();
                    self.queue.pop_front();
                }
                (Some(Item::Entry(entry, size)), _) => {
                    if self.pieces.write(0, entry, len, out) {
                        self.backlog -= size;
                        self.queue.pop_front();
                    }
                }
                (None, Some(cursor)) if strides > 0 => {
                    strides -= 1;
                    self.cursor = table.walk(cursor, STRIDE, |entry| {
                        if self.slots.has(slot_of(entry.key())) {
                            chunk.keys += 1;
                            if !self.early.contains(entry.key()) && !Pieces::write_if_small(0, entry, out) {
                                self.queue.push_back(Item::Entry(entry.clone(), 0));
                            }
                        }
                    });
                }
                (None, _) => break,
            }
        }
        self.exempt.set(self.backlog);
        chunk.backlog += self.backlog;
        chunk.has_more |= self.cursor.is_some() || !self.queue.is_empty();
    }
}
