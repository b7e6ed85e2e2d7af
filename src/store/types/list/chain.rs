//! The form of a long list: a queue of shared chunks, none of them empty.

use std::collections::VecDeque;
use std::sync::Arc;

use super::End;
use super::chunk::{Chunk, Limit};

#[derive(Clone)]
pub struct Chain {
    chunks: VecDeque<Arc<Chunk>>,
    len: usize,
}

impl Chain {
    pub fn starting_with(chunk: Chunk) -> Chain {
        Chain { len: chunk.len(), chunks: [Arc::new(chunk)].into() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn chunks(&self) -> &VecDeque<Arc<Chunk>> {
        &self.chunks
    }

    /// Which chunk holds the item at `index`, which is in range, and where in that chunk.
    #[inline]
    pub fn locate(&self, index: usize) -> (usize, usize) {
        let mut chunks = self.chunks.iter().map(|chunk| chunk.len()).enumerate();
        let found = if index <= self.len / 2 {
            let mut end = 0;
            chunks.find_map(|(at, len)| {
                end += len;
                (index < end).then(|| (at, index + len - end))
            })
        } else {
            let mut start = self.len;
            chunks.rev().find_map(|(at, len)| {
                start -= len;
                Some((at, index.checked_sub(start)?))
            })
        };
        found.expect("the index is in range")
    }

    #[inline]
    pub fn push(&mut self, end: End, item: &[u8], limit: Limit) {
        self.len += 1;
        match self.outermost(end) {
            Some(chunk) if chunk.accepts(item, limit) => Arc::make_mut(chunk).push(end, item),
            full => {
                if let Some(full) = full.and_then(Arc::get_mut) {
                    full.seal();
                }
                self.attach(end, Arc::new(Chunk::of(item)));
            }
        }
    }

    /// It has at least `count` items.
    #[inline]
    pub fn trim(&mut self, end: End, mut count: usize) {
        self.len -= count;
        while let (1.., Some(chunk)) = (count, self.outermost(end)) {
            if count < chunk.len() {
                return Arc::make_mut(chunk).trim(end, count);
            }
            count -= chunk.len();
            self.detach(end);
        }
    }

    /// Puts `item` before the one at `index`, or in its place.
    pub fn put(&mut self, index: usize, item: &[u8], replaces: bool, limit: Limit) {
        let (at, index) = self.locate(index);
        let chunk = Arc::make_mut(&mut self.chunks[at]);
        if replaces {
            chunk.remove(index);
        } else {
            self.len += 1;
        }
        if chunk.accepts(item, limit) {
            return chunk.insert(index, item);
        }
        let after = chunk.split_off(index);
        self.chunks.insert(at + 1, Arc::new(Chunk::of(item)));
        self.chunks.insert(at + 2, Arc::new(after));
        (at.max(1)..=at + 3).rev().for_each(|at| self.join_to_previous(at, limit));
    }

    /// Removes up to `most` copies of `item`, those nearest to `end`.
    pub fn remove(&mut self, item: &[u8], end: End, mut most: usize, limit: Limit) {
        let mut passed = Vec::new();
        while most > 0
            && let Some(mut chunk) = self.detach(end)
        {
            if let Some(rest) = chunk.without(item, end, most) {
                most -= chunk.len() - rest.len();
                self.len -= chunk.len() - rest.len();
                chunk = Arc::new(rest);
            }
            passed.push(chunk);
        }
        for chunk in passed.into_iter().rev().filter(|chunk| chunk.len() > 0) {
            self.attach(end, chunk);
            self.join_to_previous(if end == End::Front { 1 } else { self.chunks.len() - 1 }, limit);
        }
    }

    /// Keeps edits in the middle from leaving a trail of tiny chunks.
    fn join_to_previous(&mut self, at: usize, limit: Limit) {
        if at == 0 || at >= self.chunks.len() {
            return;
        }
        let (previous, chunk) = (&self.chunks[at - 1], &self.chunks[at]);
        if previous.len() == 0 {
            self.chunks.remove(at - 1);
        } else if chunk.len() == 0 {
            self.chunks.remove(at);
        } else if previous.fits_with(chunk, limit) {
            self.chunks[at - 1] = Arc::new(previous.joined(chunk));
            self.chunks.remove(at);
        }
    }

    #[inline]
    fn outermost(&mut self, end: End) -> Option<&mut Arc<Chunk>> {
        match end {
            End::Front => self.chunks.front_mut(),
            End::Back => self.chunks.back_mut(),
        }
    }

    fn attach(&mut self, end: End, chunk: Arc<Chunk>) {
        match end {
            End::Front => self.chunks.push_front(chunk),
            End::Back => self.chunks.push_back(chunk),
        }
    }

    fn detach(&mut self, end: End) -> Option<Arc<Chunk>> {
        match end {
            End::Front => self.chunks.pop_front(),
            End::Back => self.chunks.pop_back(),
        }
    }

    pub fn memory_usage(&self, samples: usize) -> usize {
        let sampled = self.chunks.iter().take(samples.max(1));
        let (seen, bytes) = (sampled.len(), sampled.map(|chunk| chunk.memory_usage()).sum::<usize>());
        self.chunks.capacity() * size_of::<Arc<Chunk>>()
            + self.chunks.len() * (size_of::<Chunk>() + bytes / seen.max(1))
    }
}
