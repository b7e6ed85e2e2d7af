//! Commands on single members.

use super::{End, reply_members};
use crate::commands::call::{double, keyword};
use crate::commands::data::sampling::{Population, SampleSize};
use crate::commands::data::scan::Scan;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, Reply, format_double};
use crate::store::types::zset::{Scored, Zset, ZsetEdit, precedes};
use crate::store::{Collection, Editor};

bitflags::bitflags! {
    /// The options of `ZADD`.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Conditions: u8 {
        const NX = 1;
        const XX = 1 << 1;
        const CH = 1 << 2;
        const GT = 1 << 3;
        const LT = 1 << 4;
        const INCR = 1 << 5;
    }
}

impl Conditions {
    /// Takes the leading words that are among `known`.
    pub fn take(args: &mut Args, known: Conditions) -> Conditions {
        let option = |word: &[u8]| match &keyword(word.get(..5).unwrap_or(word))[..] {
            b"nx" => Some(Self::NX),
            b"xx" => Some(Self::XX),
            b"ch" => Some(Self::CH),
            b"gt" => Some(Self::GT),
            b"lt" => Some(Self::LT),
            b"incr" => Some(Self::INCR),
            _ => None,
        };
        let mut taken = Conditions::empty();
        while let Some(next) = args.clone().next().and_then(option).filter(|&next| known.contains(next)) {
            taken |= next;
            args.next();
        }
        taken
    }

    fn allow(self, old: Option<f64>, new: f64) -> bool {
        let Some(old) = old else { return !self.contains(Self::XX) };
        !(self.contains(Self::NX)
            || self.contains(Self::GT) && new <= old
            || self.contains(Self::LT) && new >= old)
    }

    /// Sets the scores that are allowed, and counts the new members, or with `CH` the changed ones.
    pub fn set_all<'a>(self, zset: &mut Editor<Zset>, members: impl Iterator<Item = Scored<'a>>) -> usize {
        let (before, is_unconditional, mut changed) = (zset.len(), (self - Self::CH).is_empty(), 0);
        for (member, score) in members {
            if is_unconditional || self.allow(zset.score(member), score) {
                changed += usize::from(zset.apply(ZsetEdit::Set { member, score }));
            }
        }
        if changed == 0 || self.contains(Self::CH) { changed } else { zset.len() - before }
    }
}

pub fn zadd(call: &mut DataCall) -> Outcome {
    add(call, Conditions::empty())
}

pub fn zincrby(call: &mut DataCall) -> Outcome {
    add(call, Conditions::INCR)
}

fn add(call: &mut DataCall, implied: Conditions) -> Outcome {
    let key = call.args.word();
    let conditions = implied | Conditions::take(&mut call.args, Conditions::all());
    let pairs = call.args;
    if pairs.is_empty() || !pairs.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    } else if conditions.contains(Conditions::NX | Conditions::XX) {
        return Err(Error::new("XX and NX options at the same time are not compatible"));
    } else if (conditions & (Conditions::NX | Conditions::GT | Conditions::LT)).bits().count_ones() > 1 {
        return Err(Error::new("GT, LT, and/or NX options at the same time are not compatible"));
    } else if conditions.contains(Conditions::INCR) && pairs.len() > 2 {
        return Err(Error::new("INCR option supports a single increment-element pair"));
    }
    let first = double(pairs.at(0))?;
    if conditions.contains(Conditions::INCR) {
        return increment(call, key, (pairs.at(1), first), conditions);
    }
    // The first score stays out of the vector, so that adding one member allocates nothing here.
    let others: Vec<f64> = pairs.after(2).step_by(2).map(double).collect::<Outcome<_>>()?;
    let members = pairs.after(1).step_by(2).zip(std::iter::once(first).chain(others));
    call.reply.count(conditions.set_all(&mut call.keys.edit(key, "zadd")?, members));
    Ok(())
}

fn increment(call: &mut DataCall, key: &[u8], (member, amount): Scored, conditions: Conditions) -> Outcome {
    let mut zset = call.keys.edit::<Zset>(key, "zincr")?;
    let old = zset.score(member);
    let score = old.map_or(amount, |old| old + amount);
    if !conditions.allow(old, score) {
        call.reply.null();
    } else if score.is_nan() {
        return Err(Error::new("resulting score is not a number (NaN)"));
    } else {
        zset.apply(ZsetEdit::Set { member, score });
        call.reply.double(score);
    }
    Ok(())
}

pub fn zrem(call: &mut DataCall) -> Outcome {
    let mut zset = call.keys.edit::<Zset>(call.args.word(), "zrem")?;
    call.reply.count(call.args.filter(|member| zset.apply(ZsetEdit::Remove(member))).count());
    Ok(())
}

pub fn zcard(call: &mut DataCall) -> Outcome {
    call.reply.count(call.keys.get::<Zset>(call.args.word())?.map_or(0, Zset::len));
    Ok(())
}

fn reply_score(reply: &mut Reply, zset: Option<&Zset>, member: &[u8]) {
    match zset.and_then(|zset| zset.score(member)) {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

pub fn zscore(call: &mut DataCall) -> Outcome {
    reply_score(&mut call.reply, call.keys.get(call.args.word())?, call.args.word());
    Ok(())
}

pub fn zmscore(call: &mut DataCall) -> Outcome {
    let zset = call.keys.get(call.args.word())?;
    call.reply.array(call.args.len());
    call.args.for_each(|member| reply_score(&mut call.reply, zset, member));
    Ok(())
}

/// Whether `rest` is just that option. Anything else but nothing is an error.
fn sole_option(mut rest: Args, name: &[u8]) -> Outcome<bool> {
    match rest.next() {
        None => Ok(false),
        Some(word) if rest.is_empty() && word.eq_ignore_ascii_case(name) => Ok(true),
        Some(_) => Err(Error::SYNTAX),
    }
}

pub(super) fn rank(call: &mut DataCall, from: End) -> Outcome {
    let (key, member) = (call.args.word(), call.args.word());
    if call.args.len() > 1 {
        return Err(Error::arity(call.command.name));
    }
    let with_score = sole_option(call.args, b"withscore")?;
    let found = call.keys.get::<Zset>(key)?.and_then(|zset| {
        let score = zset.score(member)?;
        let rank = zset.partition_point(|other| precedes(other, (member, score)));
        Some((if from == End::Low { rank } else { zset.len() - 1 - rank }, score))
    });
    match (found, with_score) {
        (None, false) => call.reply.null(),
        (None, true) => call.reply.null_array(),
        (Some((rank, _)), false) => call.reply.count(rank),
        (Some((rank, score)), true) => {
            call.reply.array(2);
            call.reply.count(rank);
            call.reply.double(score);
        }
    }
    Ok(())
}

impl<'a> Population for &'a Zset {
    type Item = Scored<'a>;

    fn size(&self) -> usize {
        self.len()
    }

    fn all(&self) -> Vec<Self::Item> {
        Zset::iter(self).collect()
    }

    fn one(&self, rng: &mut fastrand::Rng) -> Self::Item {
        Zset::at(self, rng.usize(..self.len()))
    }

    fn name(item: &Self::Item) -> &[u8] {
        item.0
    }
}

pub fn zrandmember(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    let Some(size) = call.args.next().map(SampleSize::parse).transpose()? else {
        call.reply.optional_bulk(call.keys.get::<Zset>(key)?.map(|zset| zset.one(call.rng).0));
        return Ok(());
    };
    let with_scores = sole_option(call.args, b"withscores")?;
    let drawn = call.keys.get::<Zset>(key)?.map(|zset| size.draw(zset, call.rng)).transpose()?;
    reply_members(&mut call.reply, drawn.unwrap_or_default().into_iter(), with_scores);
    Ok(())
}

pub fn zscan(call: &mut DataCall) -> Outcome {
    let (key, cursor) = (call.args.word(), Scan::cursor(call.args.word())?);
    let (mut found, mut position) = (Vec::<std::borrow::Cow<[u8]>>::new(), None);
    if let Some(zset) = call.keys.get::<Zset>(key)? {
        let scan = Scan::parse(cursor, call.args, Some(b"noscores"))?;
        position = zset.walk(scan.position(), scan.count, |(member, score)| {
            if scan.matches(member) {
                found.push(member.into());
                found.extend((!scan.is_bare).then(|| format_double(score).as_bytes().to_vec().into()));
            }
        });
    }
    Scan::reply(&mut call.reply, position, found);
    Ok(())
}
