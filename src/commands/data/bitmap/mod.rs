//! Commands that treat a string as bits, numbered from the top of its first byte.

mod field;

use std::ops::Range;

use crate::commands::call::{integer, keyword};
use crate::commands::repeats::limit_repeated_sizes;
use crate::commands::row::*;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, parse_integer};
use crate::store::{Effect, Entry, EventClass, Keyspace};

const WRITING: Flags = flags!(WRITE DENYOOM BITMAP);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("setbit", 4, setbit, WRITING, EDITS, "Sets or clears a bit, and gives the old one."),
    data("getbit", 3, getbit, flags!(READONLY FAST BITMAP), READS, "Gives a bit."),
    data("bitcount", -2, bitcount, flags!(READONLY BITMAP), READS, "Counts the bits that are set."),
    data("bitpos", -3, bitpos, flags!(READONLY BITMAP), READS, "Finds the first set or clear bit."),
    data("bitop", -4, bitop, WRITING, &[key(2, "OW update"), keys_between(3, -1, 1, "RO access")], "Stores the AND, OR, XOR, NOT, DIFF, DIFF1, ANDOR or ONE of strings."),
    data("bitfield", -2, field::bitfield, WRITING, &[key(1, "RW access update variable_flags")], "Reads and changes integers of any width in a string."),
    data("bitfield_ro", -2, field::bitfield, flags!(READONLY FAST BITMAP), READS, "Reads integers of any width in a string."),
];

const BAD_OFFSET: Error = Error::coded("ERR bit offset is not an integer or out of range");

/// The position of a bit, from a number of `unit` bits.
fn bit_offset(word: &[u8], unit: usize, max_bytes: usize) -> Outcome<usize> {
    let offset = parse_integer(word).and_then(|units| usize::try_from(units).ok()?.checked_mul(unit));
    offset.filter(|offset| offset / 8 < max_bytes).ok_or(BAD_OFFSET)
}

fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}

/// Bits past the end are clear.
fn bit(bytes: &[u8], offset: usize) -> bool {
    bytes.get(offset / 8).is_some_and(|byte| byte & mask(offset) != 0)
}

fn splice(keys: &mut Keyspace, key: &[u8], at: usize, bytes: &[u8]) {
    keys.write(Effect::Splice { db: keys.db, key, at, bytes });
}

fn setbit(call: &mut DataCall) -> Outcome {
    let (key, offset) = (call.args.word(), bit_offset(call.args.word(), 1, call.config.max_bulk_len)?);
    let wanted = match call.args.word() {
        b"0" => 0,
        b"1" => mask(offset),
        _ => return Err(Error::new("bit is not an integer or out of range")),
    };
    let old = call.keys.text_for_write(key)?.and_then(|entry| entry.value().get(offset / 8)).copied();
    let new = old.unwrap_or(0) & !mask(offset) | wanted;
    if old != Some(new) {
        splice(call.keys, key, offset / 8, &[new]);
        call.keys.notify(EventClass::STRING, "setbit", key);
    }
    call.reply.integer((old.unwrap_or(0) & mask(offset) != 0).into());
    Ok(())
}

fn getbit(call: &mut DataCall) -> Outcome {
    let (key, offset) = (call.args.word(), bit_offset(call.args.word(), 1, call.config.max_bulk_len)?);
    call.reply.integer(call.keys.text(key)?.is_some_and(|entry| bit(entry.value(), offset)).into());
    Ok(())
}

/// The arguments `[start [end [BYTE | BIT]]]`.
struct Window {
    start: i64,
    end: Option<i64>,
    unit: usize,
}

impl Window {
    fn ends(mut args: Args) -> Outcome<Window> {
        if args.len() > 3 {
            return Err(Error::SYNTAX);
        }
        let start = args.next().map_or(Ok(0), integer)?;
        Ok(Window { start, end: args.next().map(integer).transpose()?, unit: 8 })
    }

    fn unit(mut args: Args) -> Outcome<usize> {
        match args.nth(2).map(keyword).as_deref() {
            None | Some(b"byte") => Ok(8),
            Some(b"bit") => Ok(1),
            Some(_) => Err(Error::SYNTAX),
        }
    }

    /// As in `GETRANGE`, an end that lies before the string stands for its first unit.
    fn bits(&self, bytes: &[u8]) -> Range<usize> {
        let units = bytes.len() * 8 / self.unit;
        let resolve = |index: i64| (if index < 0 { index + units as i64 } else { index }).max(0) as usize;
        let end = (resolve(self.end.unwrap_or(-1)) + 1).min(units);
        resolve(self.start).min(end) * self.unit..end * self.unit
    }
}

/// The bits before the first whole byte, the whole bytes, and the bits after those.
fn split_at_bytes(bits: Range<usize>) -> (Range<usize>, Range<usize>, Range<usize>) {
    let whole = bits.start.div_ceil(8)..bits.end / 8;
    if whole.is_empty() {
        (bits, 0..0, 0..0)
    } else {
        (bits.start..whole.start * 8, whole.clone(), whole.end * 8..bits.end)
    }
}

fn count_ones(bytes: &[u8], bits: Range<usize>) -> usize {
    let (before, whole, after) = split_at_bytes(bits);
    let (words, rest) = bytes[whole].as_chunks();
    words.iter().map(|word| u64::from_ne_bytes(*word).count_ones() as usize).sum::<usize>()
        + rest.iter().map(|byte| byte.count_ones() as usize).sum::<usize>()
        + before.chain(after).filter(|&offset| bit(bytes, offset)).count()
}

fn find_bit(bytes: &[u8], bits: Range<usize>, wanted: bool) -> Option<usize> {
    const BLOCK: usize = 16;
    let (before, whole, _) = split_at_bytes(bits.clone());
    let is_wanted = |offset: &usize| bit(bytes, *offset) == wanted;
    before.clone().find(is_wanted).or_else(|| {
        let barren = [if wanted { 0 } else { u8::MAX }; BLOCK];
        let skipped = bytes[whole].as_chunks().0.iter().take_while(|block| **block == barren).count();
        (before.end + skipped * BLOCK * 8..bits.end).find(is_wanted)
    })
}

fn bitcount(call: &mut DataCall) -> Outcome {
    let (key, window) = (call.args.word(), Window::ends(call.args)?);
    let window = Window { unit: Window::unit(call.args)?, ..window };
    let is_backward = window.end.is_some_and(|end| end < window.start && window.start < 0);
    let bytes = call.keys.text(key)?.map(Entry::value).filter(|_| !is_backward);
    let ones = bytes.map_or(0, |bytes| count_ones(bytes, window.bits(bytes)));
    call.reply.count(ones);
    Ok(())
}

fn bitpos(call: &mut DataCall) -> Outcome {
    let (key, wanted) = (call.args.word(), integer(call.args.word())?);
    if !(0..=1).contains(&wanted) {
        return Err(Error::new("The bit argument must be 1 or 0."));
    }

    // Redis checks the start, then the unit, then the end.
    Window::ends(call.args.window(0, if call.args.len() == 3 { 1 } else { call.args.len() }))?;
    let window = Window { unit: Window::unit(call.args)?, ..Window::ends(call.args)? };
    let Some(bytes) = call.keys.text(key)?.map(Entry::value) else {
        call.reply.integer(-wanted);
        return Ok(());
    };
    let bits = window.bits(bytes);
    // With no end given, the string counts as followed by clear bits.
    let beyond = (wanted == 0 && window.end.is_none() && !bits.is_empty()).then_some(bits.end);
    call.reply.integer(find_bit(bytes, bits, wanted == 1).or(beyond).map_or(-1, |offset| offset as i64));
    Ok(())
}

/// Shorter strings count as padded with zeros.
fn fold(sources: &[&[u8]], operation: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    let mut result = sources[0].to_vec();
    result.resize(sources.iter().map(|source| source.len()).max().unwrap_or(0), 0);
    for source in &sources[1..] {
        result.iter_mut().zip(*source).for_each(|(byte, other)| *byte = operation(*byte, *other));
    }
    result
}

fn and(sources: &[&[u8]]) -> Vec<u8> {
    let mut result = fold(sources, |left, right| left & right);
    result[sources.iter().map(|source| source.len()).min().unwrap_or(0)..].fill(0);
    result
}

/// `operation` is given a byte of the first, and the OR of that byte in all others.
fn first_against_rest(sources: &[&[u8]], operation: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    let mut result = fold(&sources[1..], |left, right| left | right);
    result.resize(result.len().max(sources[0].len()), 0);
    let (beside, beyond) = result.split_at_mut(sources[0].len());
    beside.iter_mut().zip(sources[0]).for_each(|(rest, first)| *rest = operation(*first, *rest));
    beyond.iter_mut().for_each(|rest| *rest = operation(0, *rest));
    result
}

fn in_just_one(sources: &[&[u8]]) -> Vec<u8> {
    let mut once = vec![0; sources.iter().map(|source| source.len()).max().unwrap_or(0)];
    let mut ever = once.clone();
    for source in sources {
        for ((once, ever), byte) in once.iter_mut().zip(&mut ever).zip(*source) {
            (*once, *ever) = (*once & !byte | byte & !*ever, *ever | byte);
        }
    }
    once
}

fn bitop(call: &mut DataCall) -> Outcome {
    let (name, target) = (keyword(call.args.word()), call.args.word());
    let operation: fn(&[&[u8]]) -> Vec<u8> = match &name[..] {
        b"and" => and,
        b"or" => |sources| fold(sources, |left, right| left | right),
        b"xor" => |sources| fold(sources, |left, right| left ^ right),
        b"diff" | b"diff1" | b"andor" if call.args.len() == 1 => {
            return Err(Error::quoting(
                "BITOP ",
                &name.to_ascii_uppercase(),
                " must be called with at least two source keys.",
            ));
        }
        b"diff" => |sources| first_against_rest(sources, |first, rest| first & !rest),
        b"diff1" => |sources| first_against_rest(sources, |first, rest| !first & rest),
        b"andor" => |sources| first_against_rest(sources, |first, rest| first & rest),
        b"one" => in_just_one,
        b"not" if call.args.len() == 1 => |sources| sources[0].iter().map(|byte| !byte).collect(),
        b"not" => return Err(Error::new("BITOP NOT must be called with a single source key.")),
        _ => return Err(Error::SYNTAX),
    };
    let sources = call.args.map(|key| Ok(call.keys.text(key)?.map_or(&[][..], Entry::value)));
    let sources = sources.collect::<Outcome<Vec<_>>>()?;
    limit_repeated_sizes(call.args, sources.iter().map(|source| source.len()))?;
    let result = operation(&sources);
    if result.is_empty() {
        call.keys.remove(target);
    } else {
        super::strings::store(call.keys, target, &result, None);
    }
    call.reply.count(result.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_searches_agree_with_a_walk_over_single_bits() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let mut bytes = vec![if rng.bool() { 0 } else { u8::MAX }; 80];
            (0..rng.u8(..3)).for_each(|_| bytes[rng.usize(..80)] = rng.u8(..));
            let start = rng.usize(..=640);
            let bits = start..rng.usize(start..=640);
            let those = |wanted| bits.clone().filter(|&at| bit(&bytes, at) == wanted).collect::<Vec<_>>();
            assert_eq!(count_ones(&bytes, bits.clone()), those(true).len());
            for wanted in [false, true] {
                assert_eq!(find_bit(&bytes, bits.clone(), wanted), those(wanted).first().copied());
            }
        }
    }
}
