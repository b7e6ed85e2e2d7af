//! Commands that look through a whole database.

use crate::base::glob::Glob;
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, Reply};
use crate::store::{Entry, Keyspace, Table};

const UNUSED_BITS: u32 = u64::BITS - Table::CURSOR_BITS;

/// The arguments that `SCAN` and its relatives for collections have in common.
pub struct Scan<'a> {
    cursor: u64,
    pattern: Option<Glob>,
    pub count: usize,
    type_name: Option<&'a [u8]>,
    /// Whether the option that leaves out values or scores was given.
    pub is_bare: bool,
}

impl<'a> Scan<'a> {
    pub fn cursor(word: &[u8]) -> Outcome<u64> {
        let number = str::from_utf8(word).ok().and_then(|text| text.trim_start().parse::<i128>().ok());
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| Error::new("invalid cursor"))
    }

    /// `own_option` is the one that this command has besides `MATCH` and `COUNT`, in lower case.
    pub fn parse(cursor: u64, mut options: Args<'a>, own_option: Option<&[u8]>) -> Outcome<Scan<'a>> {
        let mut scan = Scan { cursor, pattern: None, count: 10, type_name: None, is_bare: false };
        while let Some(option) = options.next() {
            let mut value = || options.next().ok_or(Error::SYNTAX);
            match &keyword(option)[..] {
                b"match" => scan.pattern = Some(Glob::new(value()?)?),
                b"count" => {
                    scan.count = usize::try_from(integer(value()?)?)
                        .ok()
                        .filter(|&count| count > 0)
                        .ok_or(Error::SYNTAX)?
                }
                other if Some(other) != own_option => return Err(Error::SYNTAX),
                b"type" => scan.type_name = Some(value()?),
                _ => scan.is_bare = true,
            }
        }
        Ok(scan)
    }

    /// Where a table's walk goes on.
    pub fn position(&self) -> u64 {
        self.cursor << UNUSED_BITS
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
    }

    /// `position` is what a table's walk returned.
    pub fn reply(reply: &mut Reply, position: Option<u64>, found: Vec<impl AsRef<[u8]>>) {
        reply_page(reply, position.unwrap_or(0) >> UNUSED_BITS, found);
    }
}

#[inline]
fn is_there(entry: &Entry, keys: &Keyspace) -> bool {
    !entry.is_expired(keys.now) && keys.shows(entry.key())
}

fn reply_page(reply: &mut Reply, cursor: u64, found: Vec<impl AsRef<[u8]>>) {
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(cursor));
    reply.bulks(found);
}

/// A cursor is a table's number above its hash position. It stays below 2^53, as some clients read it
/// into a double.
pub fn scan(call: &mut DataCall) -> Outcome {
    let scan = Scan::parse(Scan::cursor(call.args.word())?, call.args, Some(b"type"))?;
    let (cursor, mut count) = (scan.cursor, scan.count);
    let (mut found, mut position, mut next) = (Vec::new(), scan.position(), 0);
    for (index, table) in
        call.keys.tables(call.keys.db).enumerate().skip((cursor >> Table::CURSOR_BITS) as usize)
    {
        let stopped_at = match count {
            0 if !table.is_empty() => Some(0),
            _ => table.walk(position, count, |entry| {
                count = count.saturating_sub(1);
                let has_type =
                    scan.type_name.is_none_or(|name| name.eq_ignore_ascii_case(entry.type_name().as_bytes()));
                if has_type && is_there(entry, call.keys) && scan.matches(entry.key()) {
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
    reply_page(&mut call.reply, next, found);
    Ok(())
}

pub fn keys(call: &mut DataCall) -> Outcome {
    let (pattern, mut found) = (Glob::new(call.args.word())?, Vec::new());
    for table in call.keys.tables(call.keys.db) {
        table.walk(0, usize::MAX, |entry| {
            if is_there(entry, call.keys) && pattern.matches(entry.key()) {
                found.push(entry.key());
            }
        });
    }
    call.reply.bulks(found);
    Ok(())
}

pub fn randomkey(call: &mut DataCall) -> Outcome {
    let is_live = |entry: &&Entry| is_there(entry, call.keys);
    let total: usize = call.keys.tables(call.keys.db).map(Table::len).sum();
    let mut pick = || {
        let mut rank = call.rng.usize(..total.max(1));
        let table = call
            .keys
            .tables(call.keys.db)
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
    match (0..100).find_map(|_| pick()).or_else(|| call.keys.tables(call.keys.db).find_map(first_live)) {
        Some(entry) => call.reply.bulk(entry.key()),
        None => call.reply.null(),
    }
    Ok(())
}
