//! `BITFIELD`: integers of up to 64 bits, at any bit of a string.

use std::ops::Range;

use super::{BAD_OFFSET, bit_offset, splice};
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Flags, Outcome};
use crate::protocol::{Args, parse_integer};
use crate::store::{Entry, EventClass, MAX_VALUE_LEN};

#[derive(Clone, Copy)]
struct Field {
    is_signed: bool,
    width: usize,
    offset: usize,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Add(i64, Overflow),
}

impl Field {
    fn parse(kind: &[u8], offset: &[u8], max_bytes: usize) -> Outcome<Field> {
        let (is_signed, width) = match kind.split_first().map(|(sign, width)| (sign, parse_integer(width))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width as usize),
            Some((b'u', Some(width @ 1..=63))) => (false, width as usize),
            _ => {
                return Err(Error::new(
                    "Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
                ));
            }
        };
        let (number, unit) = offset.strip_prefix(b"#").map_or((offset, 1), |number| (number, width));
        let field = Field { is_signed, width, offset: bit_offset(number, unit, max_bytes)? };
        if field.bytes().end <= MAX_VALUE_LEN { Ok(field) } else { Err(BAD_OFFSET) }
    }

    fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// The field's bytes, as the top of one number.
    fn load(self, string: &[u8]) -> u128 {
        let mut window = [0; 16];
        window
            .iter_mut()
            .zip(self.bytes())
            .for_each(|(byte, at)| *byte = string.get(at).copied().unwrap_or(0));
        u128::from_be_bytes(window)
    }

    /// How many bits of what `load` gives lie below the field.
    fn shift(self) -> usize {
        128 - self.offset % 8 - self.width
    }

    fn mask(self) -> u128 {
        (1 << self.width) - 1
    }

    fn least(self) -> i128 {
        if self.is_signed { -1 << (self.width - 1) } else { 0 }
    }

    fn wrap(self, value: i128) -> i64 {
        ((value.wrapping_sub(self.least()) & self.mask() as i128) + self.least()) as i64
    }

    fn value_in(self, window: u128) -> i64 {
        self.wrap((window >> self.shift()) as i128)
    }

    fn replaced_in(self, window: u128, value: i64) -> [u8; 16] {
        (window & !(self.mask() << self.shift()) | (value as u128 & self.mask()) << self.shift())
            .to_be_bytes()
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let nearest = value.clamp(self.least(), self.least() + self.mask() as i128);
        match overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == value).then_some(nearest as i64),
        }
    }

    /// The value to store and the one to reply with, unless the action fails.
    fn outcome(self, action: Action, old: i64) -> Option<(i64, i64)> {
        match action {
            Action::Get => Some((old, old)),
            Action::Set(value, overflow) => {
                // For an unsigned field, Redis takes a negative number as a very large one.
                let value = if self.is_signed { value.into() } else { (value as u64).into() };
                self.fit(value, overflow).map(|new| (new, old))
            }
            Action::Add(amount, overflow) => {
                self.fit(i128::from(old) + i128::from(amount), overflow).map(|new| (new, new))
            }
        }
    }
}

fn parse(mut args: Args, max_bytes: usize) -> Outcome<Vec<(Field, Action)>> {
    let (mut steps, mut overflow) = (Vec::new(), Overflow::Wrap);
    while let Some(word) = args.next() {
        let field = |args: &mut Args| Field::parse(args.word(), args.word(), max_bytes);
        match (&keyword(word)[..], args.len()) {
            (b"get", 2..) => steps.push((field(&mut args)?, Action::Get)),
            (b"set", 3..) => steps.push((field(&mut args)?, Action::Set(integer(args.word())?, overflow))),
            (b"incrby", 3..) => steps.push((field(&mut args)?, Action::Add(integer(args.word())?, overflow))),
            (b"overflow", 1..) => {
                overflow = match &keyword(args.word())[..] {
                    b"wrap" => Overflow::Wrap,
                    b"sat" => Overflow::Saturate,
                    b"fail" => Overflow::Fail,
                    _ => return Err(Error::new("Invalid OVERFLOW type specified")),
                }
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(steps)
}

pub fn bitfield(call: &mut DataCall) -> Outcome {
    let (key, steps) = (call.args.word(), parse(call.args, call.config.max_bulk_len)?);
    let changes_before = call.keys.changes();
    let written = steps.iter().filter(|(_, action)| !matches!(action, Action::Get));
    let needed = written.map(|(field, _)| field.bytes().end).max().unwrap_or(0);
    if needed == 0 {
        call.keys.text(key)?;
    } else if call.command.has(Flags::WRITE) {
        call.keys.text_for_write(key)?;
    } else {
        return Err(Error::new("BITFIELD_RO only supports the GET subcommand"));
    }
    call.reply.array(steps.len());
    let mut has_written = false;
    for (field, action) in steps {
        let window = field.load(call.keys.peek(key).map_or(&[], Entry::value));
        let old = field.value_in(window);
        let Some((new, answer)) = field.outcome(action, old) else {
            call.reply.null();
            continue;
        };
        has_written |= !matches!(action, Action::Get);
        if new != old {
            splice(
                call.keys,
                key,
                field.bytes().start,
                &field.replaced_in(window, new)[..field.bytes().len()],
            );
        }
        call.reply.integer(answer);
    }
    // As in Redis, the string grows even for a write that fails or stores zero.
    if call.keys.peek(key).map_or(0, |entry| entry.value().len()) < needed {
        splice(call.keys, key, needed - 1, &[0]);
    }
    if has_written && call.keys.changes() > changes_before {
        call.keys.notify(EventClass::STRING, "setbit", key);
    }
    Ok(())
}
