//! Commands on hashes.

mod deadlines;

use self::deadlines::{expire, show};
use super::expiry::TimeForm;
use super::extended_float;
use super::sampling::{Population, SampleSize};
use super::scan::Scan;
use crate::base::time::UnixMs;
use crate::commands::call::integer;
use crate::commands::repeats::limit_repeated_sizes;
use crate::commands::row::*;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, parse_integer};
use crate::store::types::hash::{Hash, HashEdit, LiveFields};
use crate::store::{Collection, Editor, Keyspace};

const WRITING: Flags = flags!(WRITE DENYOOM FAST HASH);
const TIMING: Flags = flags!(WRITE FAST HASH);
const ASKING: Flags = flags!(READONLY FAST HASH);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("hset", -4, hset, WRITING, UPDATES, "Stores fields, and counts the new ones."),
    data("hmset", -4, hmset, WRITING, UPDATES, "Stores fields."),
    data("hsetnx", 4, hsetnx, WRITING, INSERTS, "Stores a field if it is new."),
    data("hincrby", 4, hincrby, WRITING, EDITS, "Adds to an integer field."),
    data("hincrbyfloat", 4, hincrbyfloat, WRITING, EDITS, "Adds to a decimal field."),
    data("hdel", -3, hdel, flags!(WRITE FAST HASH), DELETES, "Deletes fields."),
    data("hget", 3, hget, flags!(READONLY FAST HASH), READS, "Gives a field's value."),
    data("hmget", -3, hmget, flags!(READONLY FAST HASH), READS, "Gives several fields' values."),
    data("hexists", 3, hexists, flags!(READONLY FAST HASH), INSPECTS, "Tells whether a field exists."),
    data("hstrlen", 3, hstrlen, flags!(READONLY FAST HASH), INSPECTS, "Gives the length of a field's value."),
    data("hlen", 2, hlen, flags!(READONLY FAST HASH), INSPECTS, "Counts the fields."),
    data("hgetall", 2, |call| list(call, true, true), flags!(READONLY HASH), READS, "Gives all fields and values."),
    data("hkeys", 2, |call| list(call, true, false), flags!(READONLY HASH), READS, "Gives all fields."),
    data("hvals", 2, |call| list(call, false, true), flags!(READONLY HASH), READS, "Gives all values."),
    data("hrandfield", -2, hrandfield, flags!(READONLY HASH), READS, "Picks fields at random."),
    data("hscan", -3, hscan, flags!(READONLY HASH), READS, "Lists the fields, a few at a time."),
    data("hexpire", -6, |call| expire(call, TimeForm::Seconds), TIMING, UPDATES, "Gives fields a lifetime in seconds."),
    data("hpexpire", -6, |call| expire(call, TimeForm::Millis), TIMING, UPDATES, "Gives fields a lifetime in milliseconds."),
    data("hexpireat", -6, |call| expire(call, TimeForm::UnixSeconds), TIMING, UPDATES, "Gives fields a deadline in Unix seconds."),
    data("hpexpireat", -6, |call| expire(call, TimeForm::UnixMillis), TIMING, UPDATES, "Gives fields a deadline in Unix milliseconds."),
    data("hpersist", -5, deadlines::hpersist, TIMING, UPDATES, "Takes away fields' deadlines."),
    data("httl", -5, |call| show(call, TimeForm::Seconds), ASKING, READS, "Gives the seconds that fields have left."),
    data("hpttl", -5, |call| show(call, TimeForm::Millis), ASKING, READS, "Gives the milliseconds that fields have left."),
    data("hexpiretime", -5, |call| show(call, TimeForm::UnixSeconds), ASKING, READS, "Gives fields' deadlines in Unix seconds."),
    data("hpexpiretime", -5, |call| show(call, TimeForm::UnixMillis), ASKING, READS, "Gives fields' deadlines in Unix milliseconds."),
    data("hsetex", -6, deadlines::hsetex, WRITING, UPDATES, "Stores fields, with optional conditions and lifetime."),
    data("hgetex", -5, deadlines::hgetex, TIMING, EDITS, "Gives fields' values and changes their lifetime."),
    data("hgetdel", -5, deadlines::hgetdel, TIMING, POPS, "Gives fields' values and deletes them."),
];

#[inline]
fn read<'k>(keys: &'k Keyspace, key: &[u8]) -> Outcome<Option<LiveFields<'k>>> {
    Ok(keys.get::<Hash>(key)?.map(|hash| hash.at(keys.expiry_clock)))
}

/// For a command that touches only these fields, of which none is then expired.
#[inline]
fn edit<'e, 'k, 'f>(
    keys: &'e mut Keyspace<'k>,
    key: &'e [u8],
    fields: impl Iterator<Item = &'f [u8]>,
    event: &'static str,
) -> Outcome<Editor<'e, 'k, Hash>> {
    let mut hash = keys.edit::<Hash>(key, event)?;
    hash.remove_expired(fields);
    Ok(hash)
}

/// A missing field counts as zero.
fn number_at<'h>(hash: &'h Hash, field: &[u8]) -> (&'h [u8], Option<UnixMs>) {
    (hash.get(field).unwrap_or(b"0"), hash.deadline(field))
}

fn reply_values(call: &mut DataCall, key: &[u8], fields: Args) -> Outcome {
    let hash = read(call.keys, key)?;
    let values: Vec<_> = fields.map(|field| hash.and_then(|hash| hash.get(field))).collect();
    limit_repeated_sizes(fields, values.iter().map(|value| value.map_or(0, <[u8]>::len)))?;
    call.reply.array(values.len());
    values.into_iter().for_each(|value| call.reply.optional_bulk(value));
    Ok(())
}

fn hset(call: &mut DataCall) -> Outcome {
    set_fields(call).map(|added| call.reply.count(added))
}

fn hmset(call: &mut DataCall) -> Outcome {
    set_fields(call).map(|_| call.reply.ok())
}

fn set_fields(call: &mut DataCall) -> Outcome<usize> {
    if call.args.len().is_multiple_of(2) {
        return Err(Error::arity(call.command.name));
    }
    let mut hash = edit(call.keys, call.args.word(), call.args.step_by(2), "hset")?;
    let before = hash.len();
    while let Some(field) = call.args.next() {
        hash.apply(HashEdit::Set { field, value: call.args.word() });
    }
    Ok(hash.len() - before)
}

fn hsetnx(call: &mut DataCall) -> Outcome {
    let (key, field, is_decided) = (call.args.word(), call.args.word(), call.keys.is_following());
    let mut hash = edit(call.keys, key, [field].into_iter(), "hset")?;
    let added = (is_decided || hash.get(field).is_none())
        && hash.apply(HashEdit::Set { field, value: call.args.word() });
    call.reply.integer(added.into());
    Ok(())
}

fn hincrby(call: &mut DataCall) -> Outcome {
    let (key, field, amount) = (call.args.word(), call.args.word(), integer(call.args.word())?);
    let mut hash = edit(call.keys, key, [field].into_iter(), "hincrby")?;
    let (old, deadline) = number_at(&hash, field);
    let old = parse_integer(old).ok_or_else(|| Error::new("hash value is not an integer"))?;
    let sum = old.checked_add(amount).ok_or_else(|| Error::new("increment or decrement would overflow"))?;
    hash.apply(HashEdit::put(field, itoa::Buffer::new().format(sum).as_bytes(), deadline));
    call.reply.integer(sum);
    Ok(())
}

fn hincrbyfloat(call: &mut DataCall) -> Outcome {
    let (key, field, amount) = (call.args.word(), call.args.word(), call.args.word());
    if !extended_float::is_finite(amount).ok_or(Error::NOT_A_FLOAT)? {
        return Err(Error::new("value is NaN or Infinity"));
    }
    let mut hash = edit(call.keys, key, [field].into_iter(), "hincrbyfloat")?;
    let (old, deadline) = number_at(&hash, field);
    extended_float::is_finite(old).ok_or_else(|| Error::new("hash value is not a float"))?;
    let sum = extended_float::add(old, amount)?;
    hash.apply(HashEdit::put(field, sum.as_bytes(), deadline));
    call.reply.bulk(sum);
    Ok(())
}

fn hdel(call: &mut DataCall) -> Outcome {
    let mut hash = edit(call.keys, call.args.word(), call.args, "hdel")?;
    call.reply.count(call.args.filter(|field| hash.apply(HashEdit::Remove(field))).count());
    Ok(())
}

fn hget(call: &mut DataCall) -> Outcome {
    let hash = read(call.keys, call.args.word())?;
    call.reply.optional_bulk(hash.and_then(|hash| hash.get(call.args.word())));
    Ok(())
}

fn hmget(call: &mut DataCall) -> Outcome {
    reply_values(call, call.args.at(0), call.args.after(1))
}

fn hexists(call: &mut DataCall) -> Outcome {
    let hash = read(call.keys, call.args.word())?;
    call.reply.integer(hash.and_then(|hash| hash.get(call.args.word())).is_some().into());
    Ok(())
}

fn hstrlen(call: &mut DataCall) -> Outcome {
    let hash = read(call.keys, call.args.word())?;
    call.reply.count(hash.and_then(|hash| hash.get(call.args.word())).map_or(0, <[u8]>::len));
    Ok(())
}

fn hlen(call: &mut DataCall) -> Outcome {
    call.reply.count(read(call.keys, call.args.word())?.map_or(0, LiveFields::count));
    Ok(())
}

fn list(call: &mut DataCall, with_fields: bool, with_values: bool) -> Outcome {
    let missing = Hash::default();
    let hash = call.keys.get(call.args.word())?.unwrap_or(&missing).at(call.keys.expiry_clock);
    if with_fields && with_values {
        call.reply.map(hash.count())
    } else {
        call.reply.array(hash.count())
    }
    hash.walk(0, usize::MAX, |field, value| {
        with_fields.then(|| call.reply.bulk(field));
        with_values.then(|| call.reply.bulk(value));
    });
    Ok(())
}

impl<'a> Population for LiveFields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn size(&self) -> usize {
        self.count()
    }

    fn all(&self) -> Vec<Self::Item> {
        let mut all = Vec::with_capacity(self.count());
        self.walk(0, usize::MAX, |field, value| all.push((field, value)));
        all
    }

    fn one(&self, rng: &mut fastrand::Rng) -> Self::Item {
        self.random(rng)
    }

    fn name(item: &Self::Item) -> &[u8] {
        item.0
    }

    fn reply_len((field, value): &Self::Item) -> usize {
        field.len() + value.len()
    }
}

fn hrandfield(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    let Some(size) = call.args.next().map(SampleSize::parse).transpose()? else {
        call.reply.optional_bulk(read(call.keys, key)?.map(|hash| hash.one(call.rng).0));
        return Ok(());
    };
    let with_values = !call.args.is_empty();
    if call.args.len() > 1 || !call.args.all(|option| option.eq_ignore_ascii_case(b"withvalues")) {
        return Err(Error::SYNTAX);
    }
    let drawn = read(call.keys, key)?.map(|hash| size.draw(hash, call.rng)).transpose()?.unwrap_or_default();
    if !with_values {
        call.reply.bulks(drawn.into_iter().map(|(field, _)| field));
        return Ok(());
    }
    call.reply.pairs(drawn.len());
    for (field, value) in drawn {
        call.reply.pair();
        call.reply.bulk(field);
        call.reply.bulk(value);
    }
    Ok(())
}

fn hscan(call: &mut DataCall) -> Outcome {
    let (key, cursor) = (call.args.word(), Scan::cursor(call.args.word())?);
    let (mut found, mut position) = (Vec::new(), None);
    if let Some(hash) = read(call.keys, key)? {
        let scan = Scan::parse(cursor, call.args, Some(b"novalues"))?;
        position = hash.walk(scan.position(), scan.count, |field, value| {
            if scan.matches(field) {
                found.extend(std::iter::once(field).chain((!scan.is_bare).then_some(value)));
            }
        });
    }
    Scan::reply(&mut call.reply, position, found);
    Ok(())
}
