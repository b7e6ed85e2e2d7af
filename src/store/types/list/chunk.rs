//! A short run of a list's items in one allocation, with spare room at both ends.
//!
//! Each item has its length on both sides, so that it can be read from either: one byte, or else
//! `LONG` on the outside and four bytes on the inside.

use super::End;

const LONG: u8 = u8::MAX;
const LONG_LENGTH: usize = 5;

/// How much one chunk may hold. An item that is larger still gets a chunk to itself.
#[derive(Clone, Copy)]
pub struct Limit {
    items: usize,
    bytes: usize,
}

impl Limit {
    /// From `list-max-listpack-size`. Bytes are always capped, as a write may copy a whole chunk.
    #[inline]
    pub fn new(setting: i64) -> Limit {
        match setting {
            ..0 => Limit { items: usize::MAX, bytes: 2048 << setting.unsigned_abs().min(5) },
            _ => Limit { items: setting.max(1) as usize, bytes: 8192 },
        }
    }

    #[inline]
    fn allows(self, items: usize, bytes: usize) -> bool {
        items <= self.items && bytes <= self.bytes
    }
}

#[derive(Clone, Default)]
pub struct Chunk {
    /// The items lie from `start` on.
    bytes: Vec<u8>,
    start: u32,
    len: u32,
}

impl Chunk {
    pub fn of(item: &[u8]) -> Chunk {
        let mut chunk = Chunk::default();
        chunk.push(End::Back, item);
        chunk
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn memory_usage(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    fn used(&self) -> &[u8] {
        &self.bytes[self.start as usize..]
    }

    #[inline]
    pub fn iter(&self) -> Items<'_> {
        Items(self.used())
    }

    #[inline]
    pub fn iter_from(&self, index: usize) -> Items<'_> {
        Items(&self.bytes[self.offset_of(index)..])
    }

    /// Walks from the nearer end. `index` may be the length.
    #[inline]
    fn offset_of(&self, index: usize) -> usize {
        let mut items = self.iter();
        if index <= self.len() / 2 {
            (0..index).for_each(|_| _ = items.next());
            self.bytes.len() - items.0.len()
        } else {
            (index..self.len()).for_each(|_| _ = items.next_back());
            self.start as usize + items.0.len()
        }
    }

    #[inline]
    pub fn accepts(&self, item: &[u8], limit: Limit) -> bool {
        self.len == 0 || limit.allows(self.len() + 1, self.used().len() + encoded_len(item))
    }

    pub fn fits_with(&self, other: &Chunk, limit: Limit) -> bool {
        limit.allows(self.len() + other.len(), self.used().len() + other.used().len())
    }

    #[inline]
    pub fn push(&mut self, end: End, item: &[u8]) {
        let size = encoded_len(item);
        if self.room(end) < size {
            self.make_room(end, size);
        }
        let at = match end {
            End::Front => {
                self.start -= size as u32;
                self.start as usize
            }
            End::Back => {
                self.bytes.resize(self.bytes.len() + size, 0);
                self.bytes.len() - size
            }
        };
        encode(item, &mut self.bytes[at..at + size]);
        self.len += 1;
    }

    pub fn insert(&mut self, index: usize, item: &[u8]) {
        let at = self.offset_of(index) - self.start as usize;
        self.push(End::Back, item);
        self.bytes[self.start as usize + at..].rotate_right(encoded_len(item));
    }

    pub fn remove(&mut self, index: usize) {
        let at = self.offset_of(index);
        let size = Items(&self.bytes[at..]).next().map_or(0, encoded_len);
        self.bytes.drain(at..at + size);
        self.len -= 1;
        self.shrink_if_sparse();
    }

    /// It has at least `count` items.
    #[inline]
    pub fn trim(&mut self, end: End, count: usize) {
        match end {
            End::Front => self.start = self.offset_of(count) as u32,
            End::Back => self.bytes.truncate(self.offset_of(self.len() - count)),
        }
        self.len -= count as u32;
        self.shrink_if_sparse();
    }

    /// The chunk without up to `most` copies of `item`, those nearest to `end`, if it has any.
    pub fn without(&self, item: &[u8], end: End, most: usize) -> Option<Chunk> {
        let copies = self.iter().filter(|known| *known == item).count();
        if copies == 0 {
            return None;
        }
        let spared = if end == End::Front { 0 } else { copies.saturating_sub(most) };
        let doomed = spared..spared + most.min(copies);
        let bytes = Vec::with_capacity(self.used().len() - doomed.len() * encoded_len(item));
        let (mut rest, mut seen) = (Chunk { bytes, start: 0, len: 0 }, 0);
        for known in self.iter() {
            let is_copy = known == item;
            if !(is_copy && doomed.contains(&seen)) {
                rest.push(End::Back, known);
            }
            seen += usize::from(is_copy);
        }
        Some(rest)
    }

    pub fn split_off(&mut self, index: usize) -> Chunk {
        let (bytes, len) = (self.bytes.split_off(self.offset_of(index)), self.len - index as u32);
        self.len -= len;
        self.shrink_if_sparse();
        Chunk { bytes, start: 0, len }
    }

    pub fn joined(&self, next: &Chunk) -> Chunk {
        Chunk { bytes: [self.used(), next.used()].concat(), start: 0, len: self.len + next.len }
    }

    /// Gives up the spare room of a chunk that has stopped growing.
    pub fn seal(&mut self) {
        if self.bytes.capacity() - self.used().len() > self.used().len() / 8 {
            self.lay_out(0, 0);
        }
    }

    #[inline]
    fn room(&self, end: End) -> usize {
        match end {
            End::Front => self.start as usize,
            End::Back => self.bytes.capacity() - self.bytes.len(),
        }
    }

    /// The other end keeps some room too, or pushes at alternate ends would each move everything.
    #[cold]
    fn make_room(&mut self, end: End, size: usize) {
        let spare = self.used().len() / 2;
        match end {
            End::Front => self.lay_out(size + spare, self.room(End::Back).min(spare)),
            End::Back => self.lay_out(self.room(End::Front).min(spare), size + spare),
        }
    }

    #[inline]
    fn shrink_if_sparse(&mut self) {
        if self.bytes.capacity() > self.used().len() * 4 + 256 {
            self.lay_out(0, 0);
        }
    }

    fn lay_out(&mut self, front_room: usize, back_room: usize) {
        let mut bytes = Vec::with_capacity(front_room + self.used().len() + back_room);
        bytes.resize(front_room, 0);
        bytes.extend_from_slice(self.used());
        (self.bytes, self.start) = (bytes, front_room as u32);
    }
}

#[inline]
fn encoded_len(item: &[u8]) -> usize {
    item.len() + 2 * if item.len() < LONG.into() { 1 } else { LONG_LENGTH }
}

#[inline]
fn encode(item: &[u8], out: &mut [u8]) {
    let (last, margin) = (out.len() - 1, (out.len() - item.len()) / 2);
    out[margin..][..item.len()].copy_from_slice(item);
    out[0] = item.len().min(LONG.into()) as u8;
    out[last] = out[0];
    if margin == LONG_LENGTH {
        let length = (item.len() as u32).to_le_bytes();
        out[1..margin].copy_from_slice(&length);
        out[margin + item.len()..last].copy_from_slice(&length);
    }
}

pub struct Items<'a>(&'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (len, margin) = match *self.0 {
            [] => return None,
            [LONG, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, LONG_LENGTH),
            [len, ..] => (len.into(), 1),
        };
        let (item, rest) = self.0.split_at(len + 2 * margin);
        self.0 = rest;
        Some(&item[margin..margin + len])
    }
}

impl<'a> DoubleEndedIterator for Items<'a> {
    #[inline]
    fn next_back(&mut self) -> Option<&'a [u8]> {
        let (len, margin) = match *self.0 {
            [] => return None,
            [.., a, b, c, d, LONG] => (u32::from_le_bytes([a, b, c, d]) as usize, LONG_LENGTH),
            [.., len] => (len.into(), 1),
        };
        let (rest, item) = self.0.split_at(self.0.len() - len - 2 * margin);
        self.0 = rest;
        Some(&item[margin..margin + len])
    }
}
