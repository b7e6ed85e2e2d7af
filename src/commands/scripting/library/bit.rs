//! `bit`: operations on 32-bit integers.

use super::{Fallible, Functions, Index, Lua, Value};

pub const FUNCTIONS: Functions = &[
    ("tobit", |lua| give(lua, bits(lua, 1)?)),
    ("bnot", |lua| give(lua, !bits(lua, 1)?)),
    ("bswap", |lua| give(lua, bits(lua, 1)?.swap_bytes())),
    ("band", |lua| fold(lua, |left, right| left & right)),
    ("bor", |lua| fold(lua, |left, right| left | right)),
    ("bxor", |lua| fold(lua, |left, right| left ^ right)),
    ("lshift", |lua| shift(lua, u32::wrapping_shl)),
    ("rshift", |lua| shift(lua, u32::wrapping_shr)),
    ("arshift", |lua| shift(lua, |value, by| (value as i32).wrapping_shr(by) as u32)),
    ("rol", |lua| shift(lua, u32::rotate_left)),
    ("ror", |lua| shift(lua, u32::rotate_right)),
    ("tohex", tohex),
];

/// Adding 1.5 * 2^52 rounds the number and leaves it, modulo 2^32, in the low bits.
fn bits(lua: &Lua, index: Index) -> Fallible<u32> {
    Ok((lua.number_argument(index)? + (3u64 << 51) as f64).to_bits() as u32)
}

fn give(lua: &Lua, bits: u32) -> Fallible<Index> {
    lua.give(Value::Number((bits as i32).into()))
}

fn fold(lua: &Lua, combine: fn(u32, u32) -> u32) -> Fallible<Index> {
    give(lua, (2..=lua.top()).try_fold(bits(lua, 1)?, |all, index| Ok(combine(all, bits(lua, index)?)))?)
}

fn shift(lua: &Lua, shift: fn(u32, u32) -> u32) -> Fallible<Index> {
    give(lua, shift(bits(lua, 1)?, bits(lua, 2)?))
}

/// A negative width asks for capitals.
fn tohex(lua: &mut Lua) -> Fallible<Index> {
    let (value, width) = (bits(lua, 1)?, if lua.top() < 2 { 8 } else { bits(lua, 2)? as i32 });
    let digits = if width < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    lua.give(Value::Text(&digits.as_bytes()[8 - width.unsigned_abs().min(8) as usize..]))
}
