//! A stream's entries in id order, as shared chunks of which none is empty.

use std::collections::VecDeque;
use std::sync::Arc;

use super::chunk::Chunk;
use super::{Run, StreamEntry, StreamId};
use crate::store::Thresholds;

#[derive(Clone, Default)]
pub struct Entries {
    chunks: VecDeque<Arc<Chunk>>,
    len: usize,
}

/// Which entries a trim keeps.
#[derive(Clone, Copy)]
pub enum Keep {
    Newest(usize),
    From(StreamId),
}

impl Entries {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    /// The entries of each chunk.
    pub fn chunks(&self) -> impl Iterator<Item = Vec<StreamEntry<'_>>> {
        self.chunks.iter().map(|chunk| chunk.entries().collect())
    }

    pub fn first(&self) -> Option<StreamEntry<'_>> {
        self.chunks.front()?.entries().next()
    }

    pub fn last(&self) -> Option<StreamEntry<'_>> {
        self.chunks.back()?.entries().last()
    }

    pub fn get(&self, id: StreamId) -> Option<StreamEntry<'_>> {
        self.starting_at(id).next().filter(|entry| entry.id == id)
    }

    pub fn starting_at(&self, start: StreamId) -> impl Iterator<Item = StreamEntry<'_>> {
        let entries = self.chunks.range(self.chunk_of(start)..).flat_map(|chunk| chunk.entries());
        entries.skip_while(move |entry| entry.id < start)
    }

    pub fn after(&self, id: StreamId) -> impl Iterator<Item = StreamEntry<'_>> {
        let is_at_end = self.chunks.back().is_none_or(|chunk| chunk.end <= id);
        id.successor().filter(|_| !is_at_end).into_iter().flat_map(|start| self.starting_at(start))
    }

    pub fn backward_from(&self, end: StreamId) -> impl Iterator<Item = StreamEntry<'_>> {
        self.chunks.range(..self.chunks.len().min(self.chunk_of(end) + 1)).rev().flat_map(move |chunk| {
            chunk.entries().take_while(|entry| entry.id <= end).collect::<Vec<_>>().into_iter().rev()
        })
    }

    /// How many of the oldest entries lie outside `keep`.
    pub fn excess(&self, keep: Keep) -> usize {
        match keep {
            Keep::Newest(count) => self.len.saturating_sub(count),
            Keep::From(id) => self.starting_at(StreamId::ZERO).take_while(|entry| entry.id < id).count(),
        }
    }

    /// Like `excess`, counting only whole chunks and no more than `limit` entries.
    pub fn excess_in_chunks(&self, keep: Keep, limit: usize) -> usize {
        let mut excess = 0;
        for chunk in &self.chunks {
            let is_outside = match keep {
                Keep::Newest(count) => self.len - excess - chunk.len >= count,
                Keep::From(id) => chunk.end < id,
            };
            if !is_outside || excess + chunk.len > limit {
                break;
            }
            excess += chunk.len;
        }
        excess
    }

    /// The first chunk that reaches as far as `id`.
    fn chunk_of(&self, id: StreamId) -> usize {
        self.chunks.partition_point(|chunk| chunk.end < id)
    }

    /// `id` must be greater than every entry's.
    pub(super) fn push(&mut self, id: StreamId, fields: Run, thresholds: &Thresholds) {
        match self.chunks.back_mut() {
            Some(chunk) if chunk.has_room(fields, thresholds) => Arc::make_mut(chunk).push(id, fields),
            full => {
                if let Some(chunk) = full.and_then(Arc::get_mut) {
                    chunk.shrink();
                }
                self.chunks.push_back(Arc::new(Chunk::new(id, fields)));
            }
        }
        self.len += 1;
    }

    pub(super) fn remove(&mut self, id: StreamId) -> bool {
        let index = self.chunk_of(id);
        let position =
            self.chunks.get(index).and_then(|chunk| chunk.entries().position(|entry| entry.id == id));
        position.map(|position| self.remove_from(index, position, 1)).is_some()
    }

    pub(super) fn remove_oldest(&mut self, count: usize) -> bool {
        let (before, kept) = (self.len, self.len.saturating_sub(count));
        while self.len > kept {
            self.remove_from(0, 0, self.chunks[0].len.min(self.len - kept));
        }
        kept < before
    }

    fn remove_from(&mut self, index: usize, position: usize, count: usize) {
        self.len -= count;
        if self.chunks[index].len > count {
            return Arc::make_mut(&mut self.chunks[index]).remove(position, count);
        }
        self.chunks.remove(index);
        if self.chunks.len() < self.chunks.capacity() / 4 {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
    }

    /// For when ids start again from `last_id`, which no entry exceeds but a deleted one may have.
    pub(super) fn rewind(&mut self, last_id: StreamId) {
        for chunk in self.chunks.back_mut().into_iter().filter(|chunk| chunk.end > last_id) {
            Arc::make_mut(chunk).end = last_id;
        }
    }

    pub(super) fn memory_usage(&self, samples: usize) -> usize {
        let sampled = samples.min(self.chunks.len());
        let bytes: usize = self.chunks.range(..sampled).map(|chunk| chunk.memory_usage()).sum();
        bytes / sampled.max(1) * self.chunks.len() + self.chunks.capacity() * size_of::<Arc<Chunk>>()
    }
}
