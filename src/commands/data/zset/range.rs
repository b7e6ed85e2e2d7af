//! Commands that count, list, store or remove a range.

use std::ops::Range;

use super::bounds::{Bounds, By};
use super::{End, reply_members};
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::Args;
use crate::store::Collection;
use crate::store::types::zset::{Zset, ZsetEdit};

struct Query<'a> {
    bounds: Bounds<'a>,
    from: End,
    /// Nothing is listed if it is negative.
    offset: i64,
    /// Negative is no limit.
    limit: i64,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// The options may choose what the command's name has left open.
    fn parse(mut args: Args<'a>, mut by: Option<By>, mut from: Option<End>, stores: bool) -> Outcome<Self> {
        let (first, second) = (args.word(), args.word());
        let (mut offset, mut limit, mut with_scores) = (0, -1, false);
        while let Some(option) = args.next() {
            match &keyword(option)[..] {
                b"withscores" if !stores => with_scores = true,
                b"limit" if args.len() >= 2 => {
                    (offset, limit) = (integer(args.word())?, integer(args.word())?)
                }
                b"rev" if from.is_none() => from = Some(End::High),
                b"byscore" if by.is_none() => by = Some(By::Score),
                b"bylex" if by.is_none() => by = Some(By::Member),
                _ => return Err(Error::SYNTAX),
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Low));
        if by == By::Rank && limit != -1 {
            return Err(Error::new(
                "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        } else if by == By::Member && with_scores {
            return Err(Error::new("syntax error, WITHSCORES not supported in combination with BYLEX"));
        }
        let (lower, upper) =
            if from == End::High && by != By::Rank { (second, first) } else { (first, second) };
        Ok(Query { bounds: Bounds::parse(by, lower, upper)?, from, offset, limit, with_scores })
    }

    /// Counted from the low end, whichever way they are listed.
    fn ranks(&self, zset: &Zset) -> Range<usize> {
        let all = self.bounds.ranks(zset);
        if let Bounds::Ranks(..) = self.bounds {
            return if self.from == End::Low { all } else { zset.len() - all.end..zset.len() - all.start };
        }
        let skipped = usize::try_from(self.offset).unwrap_or(usize::MAX).min(all.len());
        let reach = skipped + usize::try_from(self.limit).unwrap_or(usize::MAX).min(all.len() - skipped);
        match self.from {
            End::Low => all.start + skipped..all.start + reach,
            End::High => all.end - reach..all.end - skipped,
        }
    }
}

pub fn zrange(call: &mut DataCall) -> Outcome {
    list(call, Query::parse(call.args.after(1), None, None, false)?)
}

pub(super) fn list_range(call: &mut DataCall, by: By, from: End) -> Outcome {
    list(call, Query::parse(call.args.after(1), Some(by), Some(from), false)?)
}

fn list(call: &mut DataCall, query: Query) -> Outcome {
    let missing = Zset::default();
    let zset = call.keys.get(call.args.word())?.unwrap_or(&missing);
    reply_members(&mut call.reply, query.from.walk(zset.range(query.ranks(zset))), query.with_scores);
    Ok(())
}

pub fn zrangestore(call: &mut DataCall) -> Outcome {
    let (target, source) = (call.args.word(), call.args.word());
    let query = Query::parse(call.args, None, None, true)?;
    let copy = |zset: &Zset| Zset::of(zset.range(query.ranks(zset)), call.keys.thresholds());
    let result = call.keys.get(source)?.map(copy).unwrap_or_default();
    call.reply.count(result.len());
    call.keys.store(target, result, "zrangestore");
    Ok(())
}

pub fn count_range(call: &mut DataCall, by: By) -> Outcome {
    let (key, bounds) = (call.args.word(), Bounds::parse(by, call.args.word(), call.args.word())?);
    call.reply.count(call.keys.get(key)?.map_or(0, |zset| bounds.ranks(zset).len()));
    Ok(())
}

pub fn remove_range(call: &mut DataCall, by: By) -> Outcome {
    let (key, bounds) = (call.args.word(), Bounds::parse(by, call.args.word(), call.args.word())?);
    let mut zset = call.keys.edit::<Zset>(key, call.command.name)?;
    let Range { start, end } = bounds.ranks(&zset);
    if start < end {
        zset.apply(ZsetEdit::RemoveRanks { start, end });
    }
    call.reply.count(end - start);
    Ok(())
}
