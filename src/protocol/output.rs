//! A queue of bytes on their way to a socket. Small writes are copied together, large ones are shared.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

use bytes::{Buf, Bytes};

/// Below this, a copy is cheaper than a piece of its own.
const SHARE_FROM: usize = 16 * 1024;
/// The tail stops growing here, so a long queue is never moved as a whole.
const MAX_TAIL: usize = 256 * 1024;
/// An emptied queue keeps this much room.
const KEPT_CAPACITY: usize = 64 * 1024;

#[derive(Default)]
pub struct Output {
    pieces: VecDeque<Bytes>,
    pieces_len: usize,
    tail: Vec<u8>,
    tail_consumed: usize,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.pieces_len + self.tail.len() - self.tail_consumed
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        if self.tail.capacity() - self.tail.len() < bytes.len() && self.tail.len() >= MAX_TAIL {
            self.seal_tail();
        }
        self.tail.extend_from_slice(bytes);
    }

    pub fn put_shared(&mut self, bytes: Bytes) {
        if bytes.len() < SHARE_FROM {
            return self.put(&bytes);
        }
        self.seal_tail();
        self.push_piece(bytes);
    }

    /// Moves the first `len` bytes to the end of `other`.
    #[inline]
    pub fn move_to(&mut self, other: &mut Output, mut len: usize) {
        while len > 0 {
            let step = len.min(self.chunk().len());
            assert!(step > 0, "moved more bytes than are queued");
            match self.pieces.front() {
                Some(piece) => other.put_shared(piece.slice(..step)),
                None => other.put(&self.chunk()[..step]),
            }
            self.advance(step);
            len -= step;
        }
    }

    pub fn clear(&mut self) {
        self.advance(self.len());
    }

    #[cold]
    fn seal_tail(&mut self) {
        let mut tail = mem::take(&mut self.tail);
        tail.shrink_to_fit();
        let piece = Bytes::from(tail).slice(mem::take(&mut self.tail_consumed)..);
        self.push_piece(piece);
    }

    fn push_piece(&mut self, piece: Bytes) {
        if !piece.is_empty() {
            self.pieces_len += piece.len();
            self.pieces.push_back(piece);
        }
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&self.tail[self.tail_consumed..], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let tail = Some(&self.tail[self.tail_consumed..]).filter(|tail| !tail.is_empty());
        let chunks = self.pieces.iter().map(|piece| &piece[..]).chain(tail);
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    #[inline]
    fn advance(&mut self, mut len: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            let step = len.min(piece.len());
            piece.advance(step);
            self.pieces_len -= step;
            len -= step;
            if !piece.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        self.tail_consumed += len;
        if self.tail_consumed == self.tail.len() {
            self.tail_consumed = 0;
            self.tail.clear();
            if self.tail.capacity() > KEPT_CAPACITY {
                self.tail = Vec::new();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_the_order_they_came() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (mut first, mut second, mut written) = (Output::default(), Output::default(), Vec::new());
        for round in 0..400 {
            let bytes =
                vec![round as u8; if rng.bool() { rng.usize(..50) } else { rng.usize(..3 * SHARE_FROM) }];
            written.extend_from_slice(&bytes);
            if rng.u8(..8) == 0 {
                first.put_shared(bytes.into())
            } else {
                first.put(&bytes)
            }
            if rng.u8(..30) == 0 {
                first.move_to(&mut second, rng.usize(..=first.len()));
            }
        }
        first.move_to(&mut second, first.len());
        assert!(second.copy_to_bytes(second.len()) == written);
    }
}
