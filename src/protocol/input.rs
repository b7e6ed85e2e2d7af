//! Bytes that have arrived and are not used up yet.

use std::ops::Deref;

use bytes::{Bytes, BytesMut};

use crate::base::memory::Exempt;

/// Holds on to about `KEPT` bytes of room at most once a burst has passed.
#[derive(Default)]
pub struct Input<const KEPT: usize> {
    bytes: BytesMut,
    peak: usize,
    /// The server chose to read ahead, so a flood of pipelines must not cost the keys their room.
    room: Exempt,
    /// Whether bytes have been taken from the present room.
    is_lent: bool,
    /// The room that it has outgrown, which the bytes last taken keep allocated. They have gone by the next `take`.
    outgrown: Exempt,
}

/// These bytes keep all of a burst's room allocated, so that stays exempt for as long.
struct LastOfBurst {
    bytes: Bytes,
    _room: Exempt,
}

impl AsRef<[u8]> for LastOfBurst {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<const KEPT: usize> Input<KEPT> {
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        if !self.bytes.try_reclaim(bytes.len()) {
            let old_room = self.move_to_room_for(self.bytes.len() + bytes.len().max(self.bytes.len()));
            if std::mem::take(&mut self.is_lent) {
                self.outgrown = old_room;
            }
        }
        self.bytes.extend_from_slice(bytes);
        self.peak = self.peak.max(self.bytes.len());
    }

    /// How much more it can take without growing.
    pub fn room(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Takes the first `len` bytes without copying them.
    #[inline]
    pub fn take(&mut self, len: usize) -> Bytes {
        let taken = self.bytes.split_to(len).freeze();
        (self.is_lent, self.outgrown) = (true, Exempt::default());
        if self.peak > KEPT && self.bytes.len() < self.peak / 8 {
            let _room = self.move_to_room_for(self.bytes.len());
            (self.peak, self.is_lent) = (self.bytes.len(), false);
            return Bytes::from_owner(LastOfBurst { bytes: taken, _room });
        }
        taken
    }

    /// Undoes a `take`, by moving all that has arrived since.
    pub fn put_back(&mut self, bytes: &[u8]) {
        let later = std::mem::take(&mut self.bytes);
        self.move_to_room_for(bytes.len() + later.len());
        self.put(bytes);
        self.put(&later);
    }

    /// Returns what exempts the old room.
    fn move_to_room_for(&mut self, len: usize) -> Exempt {
        let old_room = std::mem::take(&mut self.room);
        self.room.set(len);
        let old = std::mem::replace(&mut self.bytes, BytesMut::with_capacity(len));
        self.bytes.extend_from_slice(&old);
        old_room
    }
}

impl<const KEPT: usize> Deref for Input<KEPT> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
