//! A run of consecutive entries in one allocation.
//!
//! A chunk starts with the field names of its first entry. Each entry is then its id, whether it has those
//! same names, and its words: values alone if so, else names and values in turn.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::StreamId;
use crate::protocol::parse_integer;
use crate::store::Thresholds;

/// Holds whatever `stream-node-max-bytes` says.
const MAX_WEIGHT: usize = 1 << 30;

/// Byte strings, each after its length as a varint.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Run<'a>(#[serde(with = "serde_bytes")] &'a [u8]);

impl<'a> Run<'a> {
    /// Replaces what `buffer` holds.
    pub fn pack(words: impl IntoIterator<Item: AsRef<[u8]>>, buffer: &'a mut Vec<u8>) -> Run<'a> {
        buffer.clear();
        words.into_iter().for_each(|word| put(buffer, &Bytes::new(word.as_ref())));
        Run(buffer)
    }

    /// Whether it is one or more whole pairs.
    pub(super) fn is_pairs(mut self) -> bool {
        let words = self.by_ref().count();
        words > 0 && words.is_multiple_of(2) && self.0.is_empty()
    }
}

impl<'a> Iterator for Run<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        take(&mut self.0)
    }
}

fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, out).expect("a vector takes any value");
}

fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Option<T> {
    let value;
    (value, *input) = postcard::take_from_bytes(input).ok()?;
    Some(value)
}

#[derive(Clone, Copy)]
pub struct StreamEntry<'a> {
    pub id: StreamId,
    shared_names: Option<Run<'a>>,
    words: Run<'a>,
}

impl<'a> StreamEntry<'a> {
    /// Names and values in turn.
    pub fn words(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let StreamEntry { mut shared_names, mut words, .. } = *self;
        [true, false].into_iter().cycle().map_while(move |is_name| match &mut shared_names {
            Some(names) if is_name => names.next(),
            _ => words.next(),
        })
    }
}

#[derive(Clone)]
pub(super) struct Chunk {
    bytes: Vec<u8>,
    base: StreamId,
    /// The last id added. Like `added` and `weight`, it takes no notice of deletions.
    pub end: StreamId,
    pub len: usize,
    added: usize,
    /// The size of Redis's node for these entries, so that `~` trims what it trims there.
    weight: usize,
}

impl Chunk {
    pub fn new(id: StreamId, fields: Run) -> Chunk {
        let (mut bytes, names) = (Vec::new(), fields.step_by(2));
        put(&mut bytes, &Run::pack(names.clone(), &mut Vec::new()));
        let weight = 13 + integer_weight(names.clone().count() as i64) + names.map(weight).sum::<usize>();
        let mut chunk = Chunk { bytes, base: id, end: id, len: 0, added: 0, weight };
        chunk.push(id, fields);
        chunk
    }

    pub fn has_room(&self, fields: Run, thresholds: &Thresholds) -> bool {
        let or_unlimited = |limit| if limit == 0 { MAX_WEIGHT } else { MAX_WEIGHT.min(limit) };
        self.added < or_unlimited(thresholds.stream_node_entries)
            && self.weight + fields.map(<[u8]>::len).sum::<usize>()
                < or_unlimited(thresholds.stream_node_bytes)
    }

    pub fn push(&mut self, id: StreamId, fields: Run) {
        let names: Run = take(&mut &self.bytes[..]).unwrap_or_default();
        let has_same_names = names.eq(fields.step_by(2));
        let words = fields.skip(has_same_names.into()).step_by(1 + usize::from(has_same_names));
        let (count, len) = words.clone().fold((0, 0), |(count, len), word| {
            (count + 1, len + word.len() + (word.len() | 1).ilog2() as usize / 7 + 1)
        });
        put(&mut self.bytes, &(id.ms - self.base.ms, id.seq, has_same_names, len));
        words.clone().for_each(|word| put(&mut self.bytes, &Bytes::new(word)));

        let differences = [id.ms - self.base.ms, id.seq.wrapping_sub(self.base.seq)].map(|gap| gap as i64);
        let counts = [0, count + 3].into_iter().chain((!has_same_names).then_some(count / 2));
        self.weight += counts.chain(differences).map(integer_weight).chain(words.map(weight)).sum::<usize>();
        (self.end, self.len, self.added) = (id, self.len + 1, self.added + 1);
    }

    pub fn entries(&self) -> impl Iterator<Item = StreamEntry<'_>> {
        self.located().map(|(_, entry)| entry)
    }

    fn located(&self) -> impl Iterator<Item = (Range<usize>, StreamEntry<'_>)> {
        let mut rest = &self.bytes[..];
        let names: Run = take(&mut rest).unwrap_or_default();
        std::iter::from_fn(move || {
            let start = self.bytes.len() - rest.len();
            let (ms, seq, has_same_names, words): (u64, u64, bool, Run) = take(&mut rest)?;
            let id = StreamId { ms: self.base.ms + ms, seq };
            let entry = StreamEntry { id, shared_names: has_same_names.then_some(names), words };
            Some((start..self.bytes.len() - rest.len(), entry))
        })
    }

    /// Removes `count` entries from position `first` on, which must all be there.
    pub fn remove(&mut self, first: usize, count: usize) {
        let spans = self.located().skip(first).take(count).map(|(span, _)| span);
        let span = spans.reduce(|first, last| first.start..last.end).unwrap_or_default();
        self.bytes.drain(span);
        self.len -= count;
        if self.bytes.len() < self.bytes.capacity() / 4 {
            self.shrink();
        }
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    pub fn memory_usage(&self) -> usize {
        size_of::<Chunk>() + self.bytes.capacity()
    }
}

/// The bytes that a word takes in a listpack.
fn weight(word: &[u8]) -> usize {
    match (parse_integer(word), word.len()) {
        (Some(number), _) => integer_weight(number),
        (None, len @ ..64) => len + 2,
        (None, len @ 64..126) => len + 3,
        (None, len @ 126..4096) => len + 4,
        (None, len) => len + 7,
    }
}

fn integer_weight(number: i64) -> usize {
    let fits = |bits: u32| (-1 << (bits - 1)..1 << (bits - 1)).contains(&number);
    match number {
        0..128 => 2,
        _ => [13, 16, 24, 32].into_iter().position(fits).map_or(10, |rank| rank + 3),
    }
}
