//! The three ways to name a range of a sorted set, and the ranks that each comes to.

use std::ops::Range;

use crate::commands::call::{index_range, integer};
use crate::commands::{Error, Outcome};
use crate::protocol::parse_double_leniently;
use crate::store::Collection;
use crate::store::types::zset::Zset;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Member,
}

/// A place between two members.
#[derive(Clone, Copy)]
pub enum Cut<'a> {
    Start,
    BeforeScore(f64),
    AfterScore(f64),
    BeforeMember(&'a [u8]),
    AfterMember(&'a [u8]),
    End,
}

impl<'a> Cut<'a> {
    fn parse(word: &'a [u8], by: By, is_upper: bool) -> Option<Cut<'a>> {
        let is_after = word.starts_with(b"(") != is_upper;
        if by == By::Score {
            let score = parse_double_leniently(word.strip_prefix(b"(").unwrap_or(word))?;
            return Some(if is_after { Cut::AfterScore(score) } else { Cut::BeforeScore(score) });
        }
        match word {
            b"-" => Some(Cut::Start),
            b"+" => Some(Cut::End),
            [b'(' | b'[', member @ ..] if is_after => Some(Cut::AfterMember(member)),
            [b'(' | b'[', member @ ..] => Some(Cut::BeforeMember(member)),
            _ => None,
        }
    }

    /// How many members lie before it.
    pub fn rank(self, zset: &Zset) -> usize {
        match self {
            Cut::Start => 0,
            Cut::BeforeScore(bound) => zset.partition_point(|(_, score)| score < bound),
            Cut::AfterScore(bound) => zset.partition_point(|(_, score)| score <= bound),
            Cut::BeforeMember(bound) => zset.partition_point(|(member, _)| member < bound),
            Cut::AfterMember(bound) => zset.partition_point(|(member, _)| member <= bound),
            Cut::End => zset.len(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Bounds<'a> {
    Ranks(i64, i64),
    Cuts(Cut<'a>, Cut<'a>),
}

impl<'a> Bounds<'a> {
    pub fn parse(by: By, lower: &'a [u8], upper: &'a [u8]) -> Outcome<Bounds<'a>> {
        let complaint = match by {
            By::Rank => return Ok(Bounds::Ranks(integer(lower)?, integer(upper)?)),
            By::Score => "min or max is not a float",
            By::Member => "min or max not valid string range item",
        };
        let cuts = Cut::parse(lower, by, false).zip(Cut::parse(upper, by, true));
        cuts.map(|(lower, upper)| Bounds::Cuts(lower, upper)).ok_or_else(|| Error::new(complaint))
    }

    pub fn ranks(self, zset: &Zset) -> Range<usize> {
        match self {
            Bounds::Ranks(start, end) => index_range(start, end, zset.len()),
            Bounds::Cuts(lower, upper) => {
                let start = lower.rank(zset);
                start..upper.rank(zset).max(start)
            }
        }
    }
}
