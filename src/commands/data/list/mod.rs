//! Commands on lists.

mod pop;

use crate::commands::call::{count, index_range, integer, keyword};
use crate::commands::row::*;
use crate::commands::{DataCall, Error, Outcome};
use crate::store::types::list::End::{self, Back, Front};
use crate::store::types::list::{List, ListEdit};
use crate::store::{Audience, Collection, EventClass};

const PUSHING: Flags = flags!(WRITE DENYOOM FAST LIST);
const GROWING: Flags = flags!(WRITE DENYOOM LIST);
const AWAITING: Flags = flags!(WRITE BLOCKING LIST);
const TAKEN: &str = "RW access delete";

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("lpush", -3, |call| push(call, Front, true), PUSHING, INSERTS, "Adds items at the front."),
    data("rpush", -3, |call| push(call, Back, true), PUSHING, INSERTS, "Adds items at the back."),
    data("lpushx", -3, |call| push(call, Front, false), PUSHING, INSERTS, "Adds items at the front of a list that exists."),
    data("rpushx", -3, |call| push(call, Back, false), PUSHING, INSERTS, "Adds items at the back of a list that exists."),
    data("linsert", 5, linsert, GROWING, INSERTS, "Adds an item next to another."),
    data("lset", 4, lset, GROWING, UPDATES, "Replaces the item at an index."),
    data("lrem", 4, lrem, flags!(WRITE LIST), DELETES, "Deletes copies of an item."),
    data("ltrim", 4, ltrim, flags!(WRITE LIST), DELETES, "Keeps only a range of items."),
    data("llen", 2, llen, flags!(READONLY FAST LIST), INSPECTS, "Counts the items."),
    data("lindex", 3, lindex, flags!(READONLY LIST), READS, "Gives the item at an index."),
    data("lrange", 4, lrange, flags!(READONLY LIST), READS, "Gives a range of items."),
    data("lpos", -3, lpos, flags!(READONLY LIST), READS, "Finds the indexes of an item."),
    data("lpop", -2, |call| pop::pop(call, Front), flags!(WRITE FAST LIST), POPS, "Takes items from the front."),
    data("rpop", -2, |call| pop::pop(call, Back), flags!(WRITE FAST LIST), POPS, "Takes items from the back."),
    data("lmpop", -4, pop::lmpop, flags!(WRITE LIST), &[counted_keys(1, TAKEN)], "Takes items from the first list that has any."),
    data("lmove", 5, pop::lmove, GROWING, MOVES, "Moves an item from an end of one list to an end of another."),
    data("rpoplpush", 3, pop::rpoplpush, GROWING, MOVES, "Moves an item from the back of one list to the front of another."),
    data("blpop", -3, |call| pop::blocking_pop(call, Front), AWAITING, &[keys_between(1, -2, 1, TAKEN)], "Takes an item from the front, or waits for one."),
    data("brpop", -3, |call| pop::blocking_pop(call, Back), AWAITING, &[keys_between(1, -2, 1, TAKEN)], "Takes an item from the back, or waits for one."),
    data("blmpop", -5, pop::blmpop, AWAITING, &[counted_keys(2, TAKEN)], "Does LMPOP, or waits until it can."),
    data("blmove", 6, pop::lmove, GROWING.union(AWAITING), MOVES, "Does LMOVE, or waits until it can."),
    data("brpoplpush", 4, pop::rpoplpush, GROWING.union(AWAITING), MOVES, "Does RPOPLPUSH, or waits until it can."),
];

const MOVES: &[crate::commands::spec::KeySpec] = &[key(1, TAKEN), key(2, "RW insert")];

fn push_event(end: End) -> &'static str {
    if end == Front { "lpush" } else { "rpush" }
}

#[inline]
fn push(call: &mut DataCall, end: End, creates: bool) -> Outcome {
    let mut list = call.keys.edit::<List>(call.args.word(), push_event(end))?;
    if creates || list.exists() {
        call.args.for_each(|item| _ = list.apply(ListEdit::Push(end, item)));
    }
    call.reply.count(list.len());
    Ok(())
}

fn linsert(call: &mut DataCall) -> Outcome {
    let (key, side, pivot, item) = (call.args.word(), call.args.word(), call.args.word(), call.args.word());
    let side = match &keyword(side)[..] {
        b"before" => Front,
        b"after" => Back,
        _ => return Err(Error::SYNTAX),
    };
    let mut list = call.keys.edit::<List>(key, "linsert")?;
    match list.apply(ListEdit::InsertBeside { pivot, side, item }) {
        true => call.reply.count(list.len()),
        false => call.reply.integer(if list.exists() { -1 } else { 0 }),
    }
    Ok(())
}

/// A negative index counts from the back.
fn position(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&index| index < len)
}

fn lset(call: &mut DataCall) -> Outcome {
    let mut list = call.keys.edit::<List>(call.args.word(), "lset")?;
    if !list.exists() {
        return Err(Error::NO_SUCH_KEY);
    }
    let index =
        position(integer(call.args.word())?, list.len()).ok_or_else(|| Error::new("index out of range"))?;
    list.apply(ListEdit::Set { index, item: call.args.word() });
    call.reply.ok();
    Ok(())
}

/// A number whose sign says which end to start from.
fn directed(number: i64) -> (End, usize) {
    (if number < 0 { Back } else { Front }, number.unsigned_abs() as usize)
}

fn lrem(call: &mut DataCall) -> Outcome {
    if integer(call.args.at(1))? == i64::MIN && !call.keys.is_following() {
        return Err(Error::new(
            "value is out of range, value must between -9223372036854775807 and 9223372036854775807",
        ));
    }
    let (key, (from, most)) = (call.args.word(), directed(integer(call.args.word())?));
    let mut list = call.keys.edit::<List>(key, "lrem")?;
    let before = list.len();
    list.apply(ListEdit::Remove {
        from,
        most: if most == 0 { before } else { most },
        item: call.args.word(),
    });
    call.reply.count(before - list.len());
    Ok(())
}

fn ltrim(call: &mut DataCall) -> Outcome {
    let (key, start, end) = (call.args.word(), integer(call.args.word())?, integer(call.args.word())?);
    let mut list = call.keys.edit::<List>(key, "ltrim")?;
    let len = list.len();
    let kept = index_range(start, end, len);
    for (end, count) in [(Back, len - kept.end), (Front, kept.start)] {
        if count > 0 {
            list.apply(ListEdit::Trim(end, count));
        }
    }
    drop(list);
    if len > 0 && kept.len() == len {
        // Redis takes even this for a change, but tells no replica.
        call.keys.signal(call.keys.db, key);
        call.keys.notify_only(Audience::ThisServer, EventClass::LIST, "ltrim", key);
    }
    call.reply.ok();
    Ok(())
}

fn llen(call: &mut DataCall) -> Outcome {
    call.reply.count(call.keys.get::<List>(call.args.word())?.map_or(0, List::len));
    Ok(())
}

fn lindex(call: &mut DataCall) -> Outcome {
    let item = match call.keys.get::<List>(call.args.word())? {
        Some(list) => position(integer(call.args.word())?, list.len()).and_then(|index| list.get(index)),
        None => None,
    };
    call.reply.optional_bulk(item);
    Ok(())
}

fn lrange(call: &mut DataCall) -> Outcome {
    let (key, start, end) = (call.args.word(), integer(call.args.word())?, integer(call.args.word())?);
    let missing = List::default();
    let list = call.keys.get(key)?.unwrap_or(&missing);
    let positions = index_range(start, end, list.len());
    call.reply.array(positions.len());
    list.for_each_in(positions, |item| call.reply.bulk(item));
    Ok(())
}

fn rank(word: &[u8]) -> Outcome<i64> {
    match integer(word)? {
        0 => Err(Error::new(
            "RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to \
             start from the end of the list",
        )),
        i64::MIN => Err(Error::new(format_args!(
            "value is out of range, value must between {} and {}",
            -i64::MAX,
            i64::MAX
        ))),
        rank => Ok(rank),
    }
}

fn lpos(call: &mut DataCall) -> Outcome {
    let (key, item) = (call.args.word(), call.args.word());
    let (mut from, mut first, mut wanted, mut reach) = (Front, 1, None, usize::MAX);
    let zero_as_all = |limit| if limit == 0 { usize::MAX } else { limit };
    while let Some(option) = call.args.next() {
        let value = call.args.next().ok_or(Error::SYNTAX)?;
        match &keyword(option)[..] {
            b"rank" => (from, first) = directed(rank(value)?),
            b"count" => wanted = Some(zero_as_all(count(value, 0, "COUNT can't be negative")?)),
            b"maxlen" => reach = zero_as_all(count(value, 0, "MAXLEN can't be negative")?),
            _ => return Err(Error::SYNTAX),
        }
    }
    let missing = List::default();
    let list = call.keys.get(key)?.unwrap_or(&missing);
    let copies = list.inwards(from).take(reach).enumerate().filter(|(_, known)| *known == item);
    let indexes = copies.map(|(depth, _)| if from == Front { depth } else { list.len() - 1 - depth });
    let found: Vec<_> = indexes.skip(first - 1).take(wanted.unwrap_or(1)).collect();
    if wanted.is_some() {
        call.reply.array(found.len());
    } else if found.is_empty() {
        call.reply.null();
    }
    found.into_iter().for_each(|index| call.reply.count(index));
    Ok(())
}
