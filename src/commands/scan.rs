//! Commands that look through a whole database.

use super::call::{integer, keyword};
use super::{DataCall, Error, Outcome};
use crate::glob;
use crate::store::{Entry, Table};

const UNUSED_BITS: u32 = u64::BITS - Table::CURSOR_BITS;

/// A cursor is a table's number above its hash position. It stays below 2^53, as some clients read it
/// into a double.
pub fn scan(call: &mut DataCall) -> Outcome {
    let cursor = parse_cursor(call.args.word()).ok_or_else(|| Error::new("invalid cursor"))?;
    let (mut pattern, mut count, mut type_matches) = (&b"*"[..], 10, true);
    while let Some(option) = call.args.next() {
        let value = call.args.next().ok_or(Error::SYNTAX)?;
        match &keyword(option)[..] {
            b"match" => pattern = value,
            b"count" => {
                count =
                    usize::try_from(integer(value)?).ok().filter(|&count| count > 0).ok_or(Error::SYNTAX)?
            }
            b"type" => type_matches = value.eq_ignore_ascii_case(b"string"),
            _ => return Err(Error::SYNTAX),
        }
    }
    let (mut found, mut position, mut next) = (Vec::new(), cursor << UNUSED_BITS, 0);
    for (index, table) in call.keys.tables().enumerate().skip((cursor >> Table::CURSOR_BITS) as usize) {
        let stopped_at = match count {
            0 if !table.is_empty() => Some(0),
            _ => table.walk(position, count, |entry| {
                count = count.saturating_sub(1);
                if type_matches && !entry.is_expired(call.keys.now) && glob::matches(pattern, entry.key()) {
                    found.push(entry.key());
                }
            }),
        };
        if let Some(stopped_at) = stopped_at {
            next = (index as u64) << Table::CURSOR_BITS | stopped_at >> UNUSED_BITS;
            break;
        }
        position = 0;
    }
    call.reply.array(2);
    call.reply.bulk(itoa::Buffer::new().format(next));
    call.reply.bulks(found);
    Ok(())
}

/// As in Redis, an empty cursor is 0 and a negative one wraps around.
fn parse_cursor(word: &[u8]) -> Option<u64> {
    let number: i128 = if word.is_empty() { 0 } else { str::from_utf8(word).ok()?.parse().ok()? };
    (number.unsigned_abs() <= u64::MAX.into()).then_some(number as u64)
}

pub fn keys(call: &mut DataCall) -> Outcome {
    let (pattern, mut found) = (call.args.word(), Vec::new());
    for table in call.keys.tables() {
        table.walk(0, usize::MAX, |entry| {
            if !entry.is_expired(call.keys.now) && glob::matches(pattern, entry.key()) {
                found.push(entry.key());
            }
        });
    }
    call.reply.bulks(found);
    Ok(())
}

pub fn randomkey(call: &mut DataCall) -> Outcome {
    let is_live = |entry: &&Entry| !entry.is_expired(call.keys.now);
    let total: usize = call.keys.tables().map(Table::len).sum();
    let mut pick = || {
        let mut rank = call.rng.usize(..total.max(1));
        let table = call
            .keys
            .tables()
            .find(|table| rank.checked_sub(table.len()).map(|rest| rank = rest).is_none())?;
        table.random(call.rng).filter(is_live)
    };
    // Where nearly all keys have expired, only a walk can tell whether any is left.
    let first_live = |table| {
        let (mut cursor, mut live) = (Some(0), None);
        while let (Some(from), None) = (cursor, live) {
            cursor = Table::walk(table, from, 64, |entry| live = live.or(Some(entry).filter(is_live)));
        }
        live
    };
    match (0..100).find_map(|_| pick()).or_else(|| call.keys.tables().find_map(first_live)) {
        Some(entry) => call.reply.bulk(entry.key()),
        None => call.reply.null(),
    }
    Ok(())
}
