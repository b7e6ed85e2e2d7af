//! Unions, intersections and differences. A plain set takes part as if each of its scores were 1.

use std::borrow::Cow;

use ahash::AHashMap;

use super::reply_members;
use crate::commands::call::{count, integer, keyword};
use crate::commands::repeats::{ITEM_BYTES, limit_repeated_sizes};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, parse_double};
use crate::store::types::set::{Member, Set};
use crate::store::types::zset::{Scored, Zset};
use crate::store::{Collection, Keyspace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

/// What the command does with the result, which decides the options that it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    List,
    Store,
    Count,
}

#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights.
    Count,
}

impl Aggregate {
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if matches!(self, Aggregate::Count) { weight } else { score * weight }
    }

    fn of(self, so_far: f64, next: f64) -> f64 {
        match self {
            Aggregate::Sum | Aggregate::Count => zero_if_nan(so_far + next),
            Aggregate::Min if next < so_far => next,
            Aggregate::Max if next > so_far => next,
            _ => so_far,
        }
    }
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// A member and its score. A set of integers has no bytes to lend.
type Item<'a> = (Cow<'a, [u8]>, f64);

fn scored<'a>((member, score): &'a Item) -> Scored<'a> {
    (member, *score)
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Missing,
    Plain(&'a Set),
    Sorted(&'a Zset),
}

impl<'a> Source<'a> {
    fn read(keys: &'a Keyspace, key: &[u8]) -> Outcome<Source<'a>> {
        let Some(entry) = keys.read(key) else { return Ok(Source::Missing) };
        Ok(entry.collection().map(Source::Sorted).or_else(|_| entry.collection().map(Source::Plain))?)
    }

    fn len(self) -> usize {
        match self {
            Source::Missing => 0,
            Source::Plain(set) => set.len(),
            Source::Sorted(zset) => zset.len(),
        }
    }

    fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Source::Missing => None,
            Source::Plain(set) => set.contains(member).then_some(1.0),
            Source::Sorted(zset) => zset.score(member),
        }
    }

    fn members(self) -> Box<dyn Iterator<Item = Item<'a>> + 'a> {
        match self {
            Source::Missing => Box::new(std::iter::empty()),
            Source::Plain(set) => Box::new(set.iter().map(|member| match member {
                Member::Stored(bytes) => (bytes.into(), 1.0),
                spelled => (spelled.to_vec().into(), 1.0),
            })),
            Source::Sorted(zset) => Box::new(zset.iter().map(|(member, score)| (member.into(), score))),
        }
    }
}

struct Combination<'a> {
    operation: Operation,
    /// Each with its weight. There is at least one.
    sources: Vec<(Source<'a>, f64)>,
    aggregate: Aggregate,
    with_scores: bool,
    /// Zero is none.
    limit: usize,
}

impl<'a> Combination<'a> {
    fn parse(
        name: &str,
        mut args: Args,
        keys: &'a Keyspace,
        operation: Operation,
        purpose: Purpose,
    ) -> Outcome<Self> {
        let key_count = usize::try_from(integer(args.word())?).unwrap_or(0);
        if key_count == 0 {
            return Err(Error::new(format_args!("at least 1 input key is needed for '{name}' command")));
        } else if key_count > args.len() {
            return Err(Error::SYNTAX);
        }
        let names = args.window(0, key_count);
        let sources = args.by_ref().take(key_count).map(|key| Ok((Source::read(keys, key)?, 1.0)));
        let sources = sources.collect::<Outcome<_>>()?;
        let mut this =
            Combination { operation, sources, aggregate: Aggregate::Sum, with_scores: false, limit: 0 };
        let mixes_scores = operation != Operation::Difference && purpose != Purpose::Count;
        while let Some(option) = args.next() {
            match &keyword(option)[..] {
                b"weights" if mixes_scores && args.len() >= key_count => {
                    for (_, weight) in &mut this.sources {
                        *weight = parse_double(args.word())
                            .ok_or_else(|| Error::new("weight value is not a float"))?;
                    }
                }
                b"aggregate" if mixes_scores && !args.is_empty() => {
                    this.aggregate = match &keyword(args.word())[..] {
                        b"sum" => Aggregate::Sum,
                        b"min" => Aggregate::Min,
                        b"max" => Aggregate::Max,
                        b"count" => Aggregate::Count,
                        _ => return Err(Error::SYNTAX),
                    }
                }
                b"withscores" if purpose == Purpose::List => this.with_scores = true,
                b"limit" if purpose == Purpose::Count && !args.is_empty() => {
                    this.limit = count(args.word(), 0, "LIMIT can't be negative")?
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        limit_repeated_sizes(names, this.sources.iter().map(|(source, _)| source.len() * ITEM_BYTES))?;
        if operation != Operation::Difference {
            // The smallest bounds an intersection's work. Redis also adds in this order, so sums round alike.
            this.sources.sort_by_key(|(source, _)| source.len());
        }
        Ok(this)
    }

    fn union(&self) -> Vec<Item<'a>> {
        let mut scores = AHashMap::with_capacity(self.sources.last().map_or(0, |(largest, _)| largest.len()));
        for &(source, weight) in &self.sources {
            for (member, score) in source.members() {
                let score = zero_if_nan(self.aggregate.weigh(score, weight));
                scores
                    .entry(member)
                    .and_modify(|so_far| *so_far = self.aggregate.of(*so_far, score))
                    .or_insert(score);
            }
        }
        scores.into_iter().collect()
    }

    fn intersection(&self) -> impl Iterator<Item = Item<'a>> {
        let (smallest, weight) = self.sources[0];
        smallest.members().filter_map(move |(member, score)| {
            let add = |so_far, &(other, weight): &(Source, f64)| {
                Some(self.aggregate.of(so_far, self.aggregate.weigh(other.score(&member)?, weight)))
            };
            let score =
                self.sources[1..].iter().try_fold(zero_if_nan(self.aggregate.weigh(score, weight)), add)?;
            Some((member, score))
        })
    }

    /// Each step goes through the smaller of what is left and what is taken away.
    fn difference(&self) -> Vec<Item<'a>> {
        let mut left: AHashMap<_, _> = self.sources[0].0.members().collect();
        for &(other, _) in &self.sources[1..] {
            if other.len() < left.len() {
                other.members().for_each(|(member, _)| _ = left.remove(&member));
            } else {
                left.retain(|member, _| other.score(member).is_none());
                let room = 2 * left.len();
                left.shrink_to(room);
            }
        }
        left.into_iter().collect()
    }

    fn in_order(&self) -> Vec<Item<'a>> {
        let mut members = match self.operation {
            Operation::Union => self.union(),
            Operation::Intersection => self.intersection().collect(),
            Operation::Difference => self.difference(),
        };
        members.sort_unstable_by(|one, other| {
            one.1.partial_cmp(&other.1).expect("no score is NaN").then_with(|| one.0.cmp(&other.0))
        });
        members
    }
}

pub fn combine(call: &mut DataCall, operation: Operation) -> Outcome {
    let combination = Combination::parse(call.command.name, call.args, call.keys, operation, Purpose::List)?;
    reply_members(&mut call.reply, combination.in_order().iter().map(scored), combination.with_scores);
    Ok(())
}

pub fn combine_and_store(call: &mut DataCall, operation: Operation) -> Outcome {
    let (name, target) = (call.command.name, call.args.word());
    let combination = Combination::parse(name, call.args, call.keys, operation, Purpose::Store)?;
    let result = Zset::of(combination.in_order().iter().map(scored), call.keys.thresholds());
    call.reply.count(result.len());
    call.keys.store(target, result, name);
    Ok(())
}

pub fn zintercard(call: &mut DataCall) -> Outcome {
    let combination =
        Combination::parse(call.command.name, call.args, call.keys, Operation::Intersection, Purpose::Count)?;
    let most = if combination.limit == 0 { usize::MAX } else { combination.limit };
    call.reply.count(combination.intersection().take(most).count());
    Ok(())
}
