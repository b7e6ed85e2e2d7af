//! A shard's recent frames, kept for partial resyncs.
//!
//! The shards share one budget. Each block is stamped with the total that all of them had written when
//! it was sealed, and goes once that is `size` bytes ago, so a busy shard may use the whole of it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use crate::base::Offset;
use crate::protocol::Output;
use crate::replication::EffectsVersion;
use crate::replication::wire::Header;

const BLOCK: usize = 64 * 1024;

struct Block {
    frames: Bytes,
    last: Offset,
    written_by_then: u64,
}

pub struct Backlog {
    written_by_all: Arc<AtomicU64>,
    sealed: VecDeque<Block>,
    open: Vec<u8>,
    last: Offset,
    floor: Offset,
    len: usize,
    size: usize,
}

impl Backlog {
    pub fn new(written_by_all: Arc<AtomicU64>, size: usize) -> Backlog {
        let (last, floor) = (Offset(0), Offset(0));
        Backlog { written_by_all, sealed: VecDeque::new(), open: Vec::new(), last, floor, len: 0, size }
    }

    /// It holds every frame of this shard after this offset.
    pub fn floor(&self) -> Offset {
        self.floor
    }

    pub fn bytes_held(&self) -> usize {
        self.len
    }

    pub fn resize(&mut self, size: usize) {
        self.size = size;
    }

    pub fn restart_at(&mut self, offset: Offset) {
        *self = Backlog { floor: offset, ..Backlog::new(self.written_by_all.clone(), self.size) };
    }

    #[inline]
    pub fn push(&mut self, offset: Offset, frame: &[u8]) {
        let block = BLOCK.min(self.size / 4);
        if self.open.len() + frame.len() > block {
            self.seal();
            self.open.reserve_exact(block);
        }
        self.open.extend_from_slice(frame);
        (self.last, self.len) = (offset, self.len + frame.len());
        if self.open.len() > block {
            self.seal();
        }
    }

    /// For a frame that is too large to be worth copying.
    pub fn push_shared(&mut self, offset: Offset, frame: Bytes) {
        self.seal();
        (self.last, self.len) = (offset, self.len + frame.len());
        self.push_block(frame);
    }

    fn seal(&mut self) {
        let mut frames = mem::take(&mut self.open);
        if !frames.is_empty() {
            frames.shrink_to_fit();
            self.push_block(frames.into());
        }
    }

    fn push_block(&mut self, frames: Bytes) {
        let len = frames.len() as u64;
        let written_by_then = self.written_by_all.fetch_add(len, Ordering::Relaxed) + len;
        self.sealed.push_back(Block { frames, last: self.last, written_by_then });
        self.trim();
    }

    pub fn trim(&mut self) {
        let written = self.written_by_all.load(Ordering::Relaxed);
        let is_old = |block: &Block| {
            written - block.written_by_then >= self.size as u64 || block.frames.len() > self.size
        };
        while self.sealed.front().is_some_and(is_old) {
            let block = self.sealed.pop_front().expect("there is a first block");
            (self.floor, self.len) = (block.last, self.len - block.frames.len());
        }
    }

    /// Runs of whole frames.
    pub fn blocks(&self) -> Vec<Bytes> {
        self.sealed
            .iter()
            .map(|block| block.frames.clone())
            .chain([Bytes::copy_from_slice(&self.open)])
            .collect()
    }

    /// What a replica must know to take the frames after `offset`.
    pub(super) fn version_after(&self, offset: Offset) -> EffectsVersion {
        let sealed = self.sealed.iter().filter(|block| block.last > offset);
        sealed
            .map(|block| EffectsVersion::of_frames_after(&block.frames, offset))
            .fold(EffectsVersion::of_frames_after(&self.open, offset), Ord::max)
    }

    /// Queues the frames after `offset`, which is not below the floor.
    pub fn replay_after(&self, offset: Offset, output: &mut Output) {
        debug_assert!(offset >= self.floor);
        for block in self.sealed.iter().filter(|block| block.last > offset) {
            output.put_shared(block.frames.slice(first_after(&block.frames, offset)..));
        }
        output.put(&self.open[first_after(&self.open, offset)..]);
    }
}

/// Where the first frame after `offset` starts.
pub fn first_after(frames: &[u8], offset: Offset) -> usize {
    let mut at = 0;
    while let Some(header) =
        frames[at..].first_chunk().and_then(Header::decode).filter(|header| header.offset <= offset)
    {
        at += header.message_len();
    }
    at
}

#[cfg(test)]
mod tests {
    use bytes::Buf;

    use super::*;
    use crate::replication::wire::Kind;

    #[test]
    fn shards_together_keep_about_the_budget_and_replay_from_any_offset() {
        const SIZE: usize = 40_000;
        let (written, mut rng) = (Arc::default(), fastrand::Rng::with_seed(6));
        let mut shards = [(); 2].map(|()| (Backlog::new(Arc::clone(&written), SIZE), Vec::new()));
        for offset in (1..3000).map(Offset) {
            let len = rng.usize(..200);
            let frame =
                [&Header { offset, len, ..Header::bare(Kind::Frame) }.encode()[..], &vec![0; len]].concat();
            let (backlog, frames) = &mut shards[usize::from(rng.u8(..10) == 0)];
            backlog.push(offset, &frame);
            frames.push((offset, frame));
            if offset.0 % 50 == 0 {
                let (from, mut replayed) = (Offset(rng.u64(backlog.floor().0..=offset.0)), Output::default());
                backlog.replay_after(from, &mut replayed);
                let later = frames.iter().filter(|(offset, _)| *offset > from).flat_map(|(_, frame)| frame);
                assert!(replayed.copy_to_bytes(replayed.len()).iter().eq(later));
            }
        }
        shards.iter_mut().for_each(|(backlog, _)| backlog.trim());
        let held: usize = shards.iter().map(|(backlog, _)| backlog.bytes_held()).sum();
        assert!((SIZE..2 * SIZE).contains(&held), "{held}");
    }
}
