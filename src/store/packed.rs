//! A short run of byte strings in one allocation: the compact form of small collections.
//!
//! Each item is its length, then its bytes. Items are addressed by the byte offset at which they start.

use std::ops::Range;

use super::effect::{put_bytes, take_bytes};

#[derive(Clone, Default)]
pub struct Packed {
    bytes: Vec<u8>,
    len: usize,
}

impl Packed {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The offset just past the last item.
    pub fn end(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory_usage(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.located().map(|(_, item)| item)
    }

    /// Each item with the offsets that it spans.
    pub fn located(&self) -> impl Iterator<Item = (Range<usize>, &[u8])> + Clone {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let start = self.end() - rest.len();
            take_bytes(&mut rest).map(|item| (start..self.end() - rest.len(), item))
        })
    }

    /// Like `located`, two items at a time.
    pub fn pairs(&self) -> impl Iterator<Item = (Range<usize>, &[u8], &[u8])> + Clone {
        let mut items = self.located();
        std::iter::from_fn(move || {
            let ((from, first), (to, second)) = (items.next()?, items.next()?);
            Some((from.start..to.end, first, second))
        })
    }

    /// Replaces the `removed` items that span `range` with `items`.
    pub fn splice(&mut self, range: Range<usize>, removed: usize, items: &[&[u8]]) {
        self.bytes.drain(range.clone());
        let (old_end, room) = (self.end(), items.iter().map(|item| item.len() + 5).sum::<usize>());
        if self.bytes.capacity() - old_end < room {
            // Doubling would waste a third of the memory of every small collection.
            self.bytes.reserve_exact(room + old_end / 8);
        }
        items.iter().for_each(|item| put_bytes(&mut self.bytes, item));
        let added = self.end() - old_end;
        self.bytes[range.start..].rotate_right(added);
        self.len = self.len - removed + items.len();
        if self.end() < self.bytes.capacity() / 4 {
            self.bytes.shrink_to_fit();
        }
    }
}
