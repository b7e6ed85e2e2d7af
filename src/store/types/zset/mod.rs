//! Sorted sets: members and scores in a packed run while small. After that, a table gives each member's
//! score and a tree gives the order. Every range comes down to ranks.

#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::tree::{Reader, Tree};
use crate::store::{Collection, Entry, EventClass, Packed, SharedTable, Thresholds};

/// A member and its score.
pub type Scored<'a> = (&'a [u8], f64);

#[derive(Clone)]
pub enum Zset {
    Small(Packed),
    Large(Box<Indexed>),
}

#[derive(Clone, Default)]
pub struct Indexed {
    scores: SharedTable,
    order: Tree,
}

#[derive(Serialize, Deserialize)]
pub enum ZsetEdit<'a> {
    /// Adds the member or changes its score. NaN changes nothing, and negative zero is stored as zero.
    Set {
        #[serde(with = "serde_bytes")]
        member: &'a [u8],
        score: f64,
    },
    Remove(#[serde(with = "serde_bytes")] &'a [u8]),
    /// Removes the members from rank `start` up to but not including `end`, as far as they exist.
    RemoveRanks {
        start: usize,
        end: usize,
    },
}

/// The order of a sorted set: by score, then by member.
#[inline]
pub fn precedes(one: Scored, other: Scored) -> bool {
    one.1 < other.1 || one.1 == other.1 && one.0 < other.0
}

/// A stored score is big-endian and may lack its trailing zeros, of which round numbers have many.
#[inline]
fn read_score(bytes: &[u8]) -> f64 {
    f64::from_bits(match bytes.try_into() {
        Ok(whole) => u64::from_be_bytes(whole),
        Err(_) => bytes.iter().rev().fold(0, |bits, &byte| bits >> 8 | u64::from(byte) << 56),
    })
}

fn unpack(packed: &Packed) -> impl Iterator<Item = Scored<'_>> {
    packed.pairs().map(|(_, member, score)| (member, read_score(score)))
}

fn find_packed(packed: &Packed, member: &[u8]) -> Option<(Range<usize>, f64)> {
    packed.pairs().find(|(_, known, _)| *known == member).map(|(span, _, score)| (span, read_score(score)))
}

impl Indexed {
    fn set(&mut self, member: &[u8], score: f64) -> bool {
        let (bytes, mut old) = (score.to_be_bytes(), None);
        let replace = |entry: &mut Entry| {
            old = Some(read_score(entry.value()));
            entry.overwrite(&bytes, None);
        };
        self.scores.upsert(member, replace, || Some(Entry::new(member, &bytes, None)));
        match old {
            Some(old) if old == score => return false,
            Some(old) => self.remove_from_order((member, old)),
            None => {}
        }
        self.order.insert((member, score));
        true
    }

    fn remove_from_order(&mut self, scored: Scored) {
        let rank = self.order.partition_point(|other| precedes(other, scored));
        self.order.remove(rank..rank + 1, |_| {});
    }
}

impl Default for Zset {
    fn default() -> Zset {
        Zset::Small(Packed::default())
    }
}

impl Zset {
    /// Of a member that comes twice, the later score counts.
    pub fn of<'a>(members: impl IntoIterator<Item = Scored<'a>>, thresholds: &Thresholds) -> Zset {
        let mut zset = Zset::default();
        members.into_iter().for_each(|(member, score)| _ = zset.set(member, score, thresholds));
        zset
    }

    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match self {
            Zset::Small(packed) => find_packed(packed, member).map(|(_, score)| score),
            Zset::Large(large) => large.scores.get(member).map(|entry| read_score(entry.value())),
        }
    }

    /// The rank of the first member that is not before whatever `is_before` looks for.
    pub fn partition_point(&self, is_before: impl Fn(Scored) -> bool) -> usize {
        match self {
            Zset::Small(packed) => unpack(packed).take_while(|&scored| is_before(scored)).count(),
            Zset::Large(large) => large.order.partition_point(is_before),
        }
    }

    /// The member of that rank, which must exist.
    pub fn at(&self, rank: usize) -> Scored<'_> {
        match self {
            Zset::Small(packed) => unpack(packed).nth(rank).expect("the rank exists"),
            Zset::Large(large) => large.order.reader().at(rank),
        }
    }

    /// In ascending order.
    pub fn iter(&self) -> Members<'_> {
        self.range(0..self.len())
    }

    /// Those of `ranks` that exist, in ascending order.
    pub fn range(&self, ranks: Range<usize>) -> Members<'_> {
        let ranks = ranks.start..ranks.end.min(self.len());
        match self {
            Zset::Small(packed) => {
                let mut listed = Vec::with_capacity(ranks.len());
                listed.extend(unpack(packed).take(ranks.end).skip(ranks.start));
                Members { ranks: 0..listed.len(), source: Source::Listed(listed) }
            }
            Zset::Large(large) => Members { ranks, source: Source::Tree(large.order.reader()) },
        }
    }

    /// Visits about `count` members, or all of a small set, and returns where to go on.
    pub fn walk<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Scored<'a>)) -> Option<u64> {
        match self {
            Zset::Small(packed) => {
                unpack(packed).for_each(visit);
                None
            }
            Zset::Large(large) => {
                large.scores.walk(cursor, count, |entry| visit((entry.key(), read_score(entry.value()))))
            }
        }
    }

    fn set(&mut self, member: &[u8], score: f64, thresholds: &Thresholds) -> bool {
        if score.is_nan() {
            return false;
        }
        let score = if score == 0.0 { 0.0 } else { score };
        let packed = match self {
            Zset::Large(large) => return large.set(member, score),
            Zset::Small(packed) => packed,
        };
        match find_packed(packed, member) {
            Some((_, old)) if old == score => return false,
            Some((span, _)) => packed.splice(span, 2, &[]),
            None if packed.len() / 2 < thresholds.zset_entries && member.len() <= thresholds.zset_value => {}
            None => {
                let mut large = Box::<Indexed>::default();
                unpack(packed)
                    .chain([(member, score)])
                    .for_each(|(member, score)| _ = large.set(member, score));
                *self = Zset::Large(large);
                return true;
            }
        }
        let next =
            packed.pairs().find(|(_, other, bytes)| precedes((member, score), (other, read_score(bytes))));
        let at = next.map_or(packed.end(), |(span, ..)| span.start);
        let significant = 8 - score.to_bits().trailing_zeros() as usize / 8;
        packed.splice(at..at, 0, &[member, &score.to_be_bytes()[..significant]]);
        true
    }

    fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Zset::Small(packed) => {
                find_packed(packed, member).map(|(span, _)| packed.splice(span, 2, &[])).is_some()
            }
            Zset::Large(large) => {
                let removed = large.scores.remove(member);
                removed.map(|entry| large.remove_from_order((member, read_score(entry.value())))).is_some()
            }
        }
    }

    fn remove_ranks(&mut self, ranks: Range<usize>) -> bool {
        let ranks = ranks.start..ranks.end.min(self.len());
        if ranks.is_empty() {
            return false;
        }
        match self {
            Zset::Small(packed) => {
                let offset = |rank| packed.pairs().nth(rank).map_or(packed.end(), |(span, ..)| span.start);
                packed.splice(offset(ranks.start)..offset(ranks.end), 2 * ranks.len(), &[]);
            }
            Zset::Large(large) => large.order.remove(ranks, |member| _ = large.scores.remove(member)),
        }
        true
    }
}

pub struct Members<'a> {
    ranks: Range<usize>,
    source: Source<'a>,
}

enum Source<'a> {
    Listed(Vec<Scored<'a>>),
    Tree(Reader<'a>),
}

impl<'a> Source<'a> {
    #[inline]
    fn at(&mut self, rank: usize) -> Scored<'a> {
        match self {
            Source::Listed(listed) => listed[rank],
            Source::Tree(reader) => reader.at(rank),
        }
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        self.ranks.next().map(|rank| self.source.at(rank))
    }

    fn nth(&mut self, skipped: usize) -> Option<Scored<'a>> {
        self.ranks.nth(skipped).map(|rank| self.source.at(rank))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl DoubleEndedIterator for Members<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.ranks.next_back().map(|rank| self.source.at(rank))
    }
}

impl ExactSizeIterator for Members<'_> {}

impl Collection for Zset {
    const TYPE_NAME: &'static str = "zset";
    const EVENT_CLASS: EventClass = EventClass::ZSET;

    type Edit<'a> = ZsetEdit<'a>;
    /// A rank.
    type Cursor = usize;

    fn apply(&mut self, edit: &ZsetEdit, thresholds: &Thresholds) -> bool {
        match *edit {
            ZsetEdit::Set { member, score } => self.set(member, score, thresholds),
            ZsetEdit::Remove(member) => self.remove(member),
            ZsetEdit::RemoveRanks { start, end } => self.remove_ranks(start..end),
        }
    }

    fn reverse(&self, edit: &ZsetEdit, emit: &mut impl FnMut(ZsetEdit)) -> bool {
        match *edit {
            _ if matches!(self, Zset::Small(_)) => return false,
            ZsetEdit::Set { member, .. } | ZsetEdit::Remove(member) => emit(
                self.score(member).map_or(ZsetEdit::Remove(member), |score| ZsetEdit::Set { member, score }),
            ),
            ZsetEdit::RemoveRanks { start, end } => {
                self.range(start..end).for_each(|(member, score)| emit(ZsetEdit::Set { member, score }))
            }
        }
        true
    }

    fn rebuild(&self, start: usize, emit: &mut impl FnMut(ZsetEdit)) -> Option<usize> {
        let end = start + 128;
        self.range(start..end).for_each(|(member, score)| emit(ZsetEdit::Set { member, score }));
        (end < self.len()).then_some(end)
    }

    fn len(&self) -> usize {
        match self {
            Zset::Small(packed) => packed.len() / 2,
            Zset::Large(large) => large.scores.len(),
        }
    }

    fn encoding(&self) -> &'static str {
        if let Zset::Small(_) = self { "listpack" } else { "skiplist" }
    }

    fn memory_usage(&self, samples: usize) -> usize {
        match self {
            Zset::Small(packed) => packed.memory_usage(),
            Zset::Large(large) => {
                large.scores.memory_usage(samples) + large.order.memory_usage(self.len(), samples)
            }
        }
    }
}
