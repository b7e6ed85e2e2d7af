//! Lists: one chunk while small, and a chain of chunks after that.

mod chain;
mod chunk;

use std::mem;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::chain::Chain;
use self::chunk::{Chunk, Limit};
use crate::store::{Collection, EventClass, Thresholds};

#[derive(Clone)]
pub struct List(Form);

#[derive(Clone)]
enum Form {
    Small(Chunk),
    Large(Chain),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Front,
    Back,
}

/// Indexes count from the front.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ListEdit<'a> {
    Push(End, #[serde(with = "serde_bytes")] &'a [u8]),
    /// Drops up to that many items.
    Trim(End, usize),
    Set {
        index: usize,
        #[serde(with = "serde_bytes")]
        item: &'a [u8],
    },
    /// Drops up to `most` copies of the item, those nearest to that end.
    Remove {
        from: End,
        most: usize,
        #[serde(with = "serde_bytes")]
        item: &'a [u8],
    },
    /// Inserts on that side of the first item that equals `pivot`, which is the only way that Redis can.
    InsertBeside {
        #[serde(with = "serde_bytes")]
        pivot: &'a [u8],
        side: End,
        #[serde(with = "serde_bytes")]
        item: &'a [u8],
    },
}

impl Default for List {
    fn default() -> List {
        List(Form::Small(Chunk::default()))
    }
}

impl List {
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (0..self.chunk_count()).flat_map(|at| self.chunk(at).iter())
    }

    /// From `index`, which is in range, to the back.
    #[inline]
    fn iter_from(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        let (first, index) = match &self.0 {
            Form::Small(_) => (0, index),
            Form::Large(chain) => chain.locate(index),
        };
        let later = (first + 1..self.chunk_count()).flat_map(|at| self.chunk(at).iter());
        self.chunk(first).iter_from(index).chain(later)
    }

    /// Visits those of the positions that exist.
    #[inline]
    pub fn for_each_in<'a>(&'a self, positions: Range<usize>, visit: impl FnMut(&'a [u8])) {
        if positions.start < self.len() {
            self.iter_from(positions.start).take(positions.len()).for_each(visit);
        }
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        (index < self.len()).then(|| self.iter_from(index).next())?
    }

    #[inline]
    pub fn outermost(&self, end: End) -> Option<&[u8]> {
        match end {
            End::Front => self.chunk(0).iter().next(),
            End::Back => self.chunk(self.chunk_count() - 1).iter().next_back(),
        }
    }

    /// From that end to the other.
    #[inline]
    pub fn inwards(&self, end: End) -> impl Iterator<Item = &[u8]> {
        let mut items = self.iter();
        std::iter::from_fn(move || if end == End::Front { items.next() } else { items.next_back() })
    }

    #[inline]
    fn chunk_count(&self) -> usize {
        match &self.0 {
            Form::Small(_) => 1,
            Form::Large(chain) => chain.chunks().len(),
        }
    }

    #[inline]
    fn chunk(&self, at: usize) -> &Chunk {
        match &self.0 {
            Form::Small(chunk) => chunk,
            Form::Large(chain) => &chain.chunks()[at],
        }
    }

    /// The form that can take `item`.
    #[inline]
    fn form_for(&mut self, item: &[u8], limit: Limit) -> &mut Form {
        if let Form::Small(chunk) = &mut self.0
            && !chunk.accepts(item, limit)
        {
            self.0 = Form::Large(Chain::starting_with(mem::take(chunk)));
        }
        &mut self.0
    }

    #[inline]
    fn push(&mut self, end: End, item: &[u8], limit: Limit) {
        match self.form_for(item, limit) {
            Form::Small(chunk) => chunk.push(end, item),
            Form::Large(chain) => chain.push(end, item, limit),
        }
    }

    fn put(&mut self, index: usize, item: &[u8], replaces: bool, limit: Limit) {
        match self.form_for(item, limit) {
            Form::Small(chunk) => {
                if replaces {
                    chunk.remove(index);
                }
                chunk.insert(index, item);
            }
            Form::Large(chain) => chain.put(index, item, replaces, limit),
        }
    }

    #[inline]
    fn trim(&mut self, end: End, count: usize) {
        match &mut self.0 {
            Form::Small(chunk) => chunk.trim(end, count),
            Form::Large(chain) => chain.trim(end, count),
        }
    }

    fn remove(&mut self, item: &[u8], end: End, most: usize, limit: Limit) {
        match &mut self.0 {
            Form::Small(chunk) => {
                if let Some(rest) = chunk.without(item, end, most) {
                    *chunk = rest;
                }
            }
            Form::Large(chain) => chain.remove(item, end, most, limit),
        }
    }

    /// Waits until half a chunk is left, so that a list at the limit does not keep changing form.
    #[inline]
    fn compact_if_short(&mut self, limit: Limit) {
        let Form::Large(chain) = &self.0 else { return };
        match (chain.chunks().len(), chain.chunks().front()) {
            (_, None) => *self = List::default(),
            (1, Some(only)) if only.fits_with(only, limit) => self.0 = Form::Small(Chunk::clone(only)),
            _ => {}
        }
    }
}

impl Collection for List {
    const TYPE_NAME: &'static str = "list";
    const EVENT_CLASS: EventClass = EventClass::LIST;

    type Edit<'a> = ListEdit<'a>;
    /// The next chunk.
    type Cursor = usize;

    /// As in Redis, trimming nothing off a list counts as a change.
    #[inline]
    fn apply(&mut self, edit: &ListEdit, thresholds: &Thresholds) -> bool {
        let (limit, len) = (Limit::new(thresholds.list_chunk), self.len());
        match *edit {
            ListEdit::Push(end, item) => self.push(end, item, limit),
            ListEdit::Trim(end, count) if len > 0 => self.trim(end, count.min(len)),
            ListEdit::Set { index, item } if index < len => self.put(index, item, true, limit),
            ListEdit::Remove { from, most, item } => self.remove(item, from, most, limit),
            ListEdit::InsertBeside { pivot, side, item } => {
                let place = self.iter().position(|known| known == pivot);
                match place.map(|at| at + usize::from(side == End::Back)) {
                    None => return false,
                    Some(index) if index == len => self.push(End::Back, item, limit),
                    Some(index) => self.put(index, item, false, limit),
                }
            }
            _ => return false,
        }
        self.compact_if_short(limit);
        !matches!(edit, ListEdit::Remove { .. }) || self.len() < len
    }

    fn reverse(&self, edit: &ListEdit, emit: &mut impl FnMut(ListEdit)) -> bool {
        match *edit {
            // It might change its form.
            _ if self.chunk_count() < 4 => return false,
            ListEdit::Push(end, _) => emit(ListEdit::Trim(end, 1)),
            ListEdit::Trim(end, count) if count < self.len() / 2 => {
                let items: Vec<_> = self.inwards(end).take(count).collect();
                items.into_iter().rev().for_each(|item| emit(ListEdit::Push(end, item)));
            }
            _ => return false,
        }
        true
    }

    fn rebuild(&self, at: usize, emit: &mut impl FnMut(ListEdit)) -> Option<usize> {
        self.chunk(at).iter().for_each(|item| emit(ListEdit::Push(End::Back, item)));
        Some(at + 1).filter(|&next| next < self.chunk_count())
    }

    #[inline]
    fn len(&self) -> usize {
        match &self.0 {
            Form::Small(chunk) => chunk.len(),
            Form::Large(chain) => chain.len(),
        }
    }

    fn encoding(&self) -> &'static str {
        if let Form::Small(_) = self.0 { "listpack" } else { "quicklist" }
    }

    fn memory_usage(&self, samples: usize) -> usize {
        match &self.0 {
            Form::Small(chunk) => chunk.memory_usage(),
            Form::Large(chain) => chain.memory_usage(samples),
        }
    }
}

#[cfg(test)]
mod tests;
