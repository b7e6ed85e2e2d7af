//! One small piece of a table: open addressing, with the entries kept sorted by their tag.
//!
//! An entry's home slot is its tag scaled to the array, so the array can be rebuilt at any size without
//! reading a key. That lets a small one grow in small steps and stay well filled.

use std::borrow::Borrow;
use std::mem;
use std::sync::Arc;

use super::Entry;
use super::entry::prefetch;
use crate::base::time::UnixMs;

pub const NEVER: UnixMs = UnixMs(i64::MAX);

/// All the segments of a large table have this many slots. They grow in step, so with several sizes the
/// allocator would be left holding the half-empty pages of each.
const FULL_SLOTS: u32 = 1024;
const FULL_HOMES: u32 = FULL_SLOTS - 16;
pub const SPLIT_AT: usize = FULL_SLOTS as usize * 7 / 8;

#[derive(Clone)]
pub struct Segment {
    /// The home slots, then whatever has spilled past the last one.
    slots: Vec<Option<Entry>>,
    homes: u32,
    len: u32,
    /// How many leading bits the hashes of all its keys share.
    pub depth: u32,
    /// What those bits are.
    pub prefix: usize,
    /// No entry's deadline is earlier.
    pub earliest: UnixMs,
    /// How many entries have a deadline.
    pub volatile: u32,
}

/// How a table holds its segments.
pub trait Holder: From<Segment> + Borrow<Segment> {
    fn to_mut(&mut self) -> &mut Segment;
}

impl Holder for Segment {
    #[inline]
    fn to_mut(&mut self) -> &mut Segment {
        self
    }
}

impl Holder for Arc<Segment> {
    #[inline]
    fn to_mut(&mut self) -> &mut Segment {
        Arc::make_mut(self)
    }
}

impl Segment {
    /// `entries` are tagged and in tag order.
    pub fn new(depth: u32, prefix: usize, earliest: UnixMs, entries: Vec<Entry>) -> Segment {
        let volatile = entries.iter().filter(|entry| entry.is_volatile()).count() as u32;
        let mut segment = Segment {
            slots: Vec::new(),
            homes: 0,
            len: entries.len() as u32,
            depth,
            prefix,
            earliest,
            volatile,
        };
        segment.lay_out(entries.into_iter());
        segment
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    fn home(&self, tag: u16) -> usize {
        (usize::from(tag) * self.homes as usize) >> u16::BITS
    }

    /// The slot that holds `key`, or else the one where it belongs.
    #[inline]
    pub fn find(&self, tag: u16, key: &[u8]) -> Result<usize, usize> {
        let mut slot = self.home(tag);
        while let Some(Some(entry)) = self.slots.get(slot) {
            if entry.tag() > tag {
                break;
            }
            if entry.tag() == tag && entry.key() == key {
                return Ok(slot);
            }
            slot += 1;
        }
        Err(slot)
    }

    #[inline]
    pub fn at(&self, slot: usize) -> &Entry {
        self.slots[slot].as_ref().expect("the slot was found occupied")
    }

    #[inline]
    pub fn at_mut(&mut self, slot: usize) -> &mut Entry {
        self.slots[slot].as_mut().expect("the slot was found occupied")
    }

    /// `slot` is where `find` said that the key belongs.
    pub fn insert(&mut self, slot: usize, tag: u16, mut entry: Entry) {
        entry.set_tag(tag);
        let mut carried = Some(entry);
        for occupant in &mut self.slots[slot..] {
            carried = mem::replace(occupant, carried);
            if carried.is_none() {
                break;
            }
        }
        if carried.is_some() {
            self.spill(carried);
        }
        self.len += 1;
        if self.len * 8 > self.homes * 7 && (self.homes != FULL_HOMES || self.len() > SPLIT_AT) {
            self.resize();
        }
    }

    pub fn remove(&mut self, mut slot: usize) -> Entry {
        let removed = self.slots[slot].take().expect("the slot was found occupied");
        while matches!(self.slots.get(slot + 1), Some(Some(next)) if self.home(next.tag()) <= slot) {
            self.slots.swap(slot, slot + 1);
            slot += 1;
        }
        self.len -= 1;
        if self.len * 4 + 4 < self.homes {
            self.resize();
        }
        removed
    }

    /// The entries whose tag is at least `tag`, in tag order.
    pub fn entries_from(&self, tag: u16) -> impl Iterator<Item = &Entry> {
        self.slots[self.home(tag)..].iter().flatten().skip_while(move |entry| entry.tag() < tag)
    }

    pub fn take_entries(&mut self) -> impl Iterator<Item = Entry> + use<> {
        mem::take(&mut self.slots).into_iter().flatten()
    }

    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<&Entry> {
        // Resizing keeps about a quarter of the slots occupied at least, so this ends soon.
        (self.len > 0).then(|| {
            loop {
                if let Some(entry) = &self.slots[rng.usize(..self.slots.len())] {
                    break entry;
                }
            }
        })
    }

    #[inline]
    pub fn prefetch_slot(&self, tag: u16) {
        let home = self.slots.as_ptr().wrapping_add(self.home(tag));
        prefetch(home);
        prefetch(home.wrapping_add(4));
    }

    #[inline]
    pub fn prefetch_entry(&self, tag: u16) {
        let run = self.slots[self.home(tag)..].iter().map_while(Option::as_ref);
        if let Some(entry) = run.take_while(|entry| entry.tag() <= tag).find(|entry| entry.tag() == tag) {
            entry.prefetch();
        }
    }

    fn resize(&mut self) {
        let entries = self.take_entries();
        self.lay_out(entries);
    }

    fn lay_out(&mut self, entries: impl Iterator<Item = Entry>) {
        let room;
        (self.homes, room) = match self.len() {
            0 => (0, 0),
            len if (SPLIT_AT * 2 / 5..=SPLIT_AT).contains(&len) => (FULL_HOMES, FULL_SLOTS),
            _ => {
                let homes = self.len + self.len / 2 + 2;
                (homes, homes + homes / 128)
            }
        };
        self.slots.reserve_exact(room as usize);
        self.slots.resize_with(self.homes as usize, || None);
        let mut free = 0;
        for entry in entries {
            let slot = self.home(entry.tag()).max(free);
            match self.slots.get_mut(slot) {
                Some(vacant) => *vacant = Some(entry),
                None => self.spill(Some(entry)),
            }
            free = slot + 1;
        }
    }

    fn spill(&mut self, entry: Option<Entry>) {
        // `push` alone would double the array for the sake of a few slots.
        if self.slots.len() == self.slots.capacity() {
            self.slots.reserve_exact(4);
        }
        self.slots.push(entry);
    }
}
