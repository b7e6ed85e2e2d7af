//! The count of `HRANDFIELD` and its relatives: distinct items if positive, repeats allowed if negative.

use std::collections::HashSet;

use crate::commands::call::integer;
use crate::commands::repeats::MAX_REPEATED_BYTES;
use crate::commands::{Error, Outcome};

/// With repeats, a few bytes of request could ask for any amount of reply.
const MAX_REPEATS: u64 = 1 << 24;

const TOO_MANY: Error = Error::coded("ERR value is out of range");

/// A collection that items can be drawn from.
pub trait Population {
    type Item: Copy;

    fn size(&self) -> usize;
    fn all(&self) -> Vec<Self::Item>;
    /// It is not empty.
    fn one(&self, rng: &mut fastrand::Rng) -> Self::Item;
    /// What tells the item from the others.
    fn name(item: &Self::Item) -> &[u8];

    fn reply_len(item: &Self::Item) -> usize {
        Self::name(item).len()
    }
}

#[derive(Clone, Copy)]
pub struct SampleSize(i64);

impl SampleSize {
    pub fn parse(word: &[u8]) -> Outcome<SampleSize> {
        Some(integer(word)?)
            .filter(|&count| count >= 0 || count.unsigned_abs() <= MAX_REPEATS)
            .map(SampleSize)
            .ok_or(TOO_MANY)
    }

    pub fn distinct(count: usize) -> SampleSize {
        SampleSize(count as i64)
    }

    pub fn draw<P: Population>(self, population: P, rng: &mut fastrand::Rng) -> Outcome<Vec<P::Item>> {
        let count = self.0.unsigned_abs() as usize;
        if self.0 < 0 {
            let pool = (count > population.size()).then(|| population.all());
            let mut bytes = 0;
            let draw_one = |_| {
                let item = pool
                    .as_ref()
                    .and_then(|pool| rng.choice(pool).copied())
                    .unwrap_or_else(|| population.one(rng));
                bytes += P::reply_len(&item);
                if bytes <= MAX_REPEATED_BYTES { Ok(item) } else { Err(TOO_MANY) }
            };
            return (0..count).map(draw_one).collect();
        }
        if count >= population.size() {
            return Ok(population.all());
        }
        if count * 4 > population.size() {
            return Ok(rng.choose_multiple(population.all(), count));
        }
        let mut seen = HashSet::new();
        Ok(std::iter::repeat_with(|| population.one(rng))
            .filter(|item| seen.insert(P::name(item).to_vec()))
            .take(count)
            .collect())
    }
}
