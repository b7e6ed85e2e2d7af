//! Bytes that have arrived and are not used up yet.

use std::ops::Deref;

use bytes::{Bytes, BytesMut};

/// Holds on to about `KEPT` bytes of room at most once a burst has passed.
#[derive(Default)]
pub struct Input<const KEPT: usize> {
    bytes: BytesMut,
    peak: usize,
}

impl<const KEPT: usize> Input<KEPT> {
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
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
        if self.peak > KEPT && self.bytes.len() < self.peak / 8 {
            self.bytes = BytesMut::from(&self.bytes[..]);
            self.peak = self.bytes.len();
        }
        taken
    }
}

impl<const KEPT: usize> Deref for Input<KEPT> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
