//! `cmsgpack`: the MessagePack types that Lua has. Binary and extension types are refused, as in Redis.

use super::{Fallible, Fault, Functions, Index, Lua, MAX_DEPTH, Value};

/// A table that lies deeper is packed as nil, which is what ends a cycle.
const MAX_PACKED_DEPTH: usize = 16;

pub const FUNCTIONS: Functions = &[
    ("pack", pack),
    ("unpack", |lua| unpack(lua, 0, 0)),
    ("unpack_one", |lua| unpack(lua, 1, lua.optional_integer(2)?.unwrap_or(0))),
    ("unpack_limit", |lua| unpack(lua, lua.integer_argument(2)?, lua.optional_integer(3)?.unwrap_or(0))),
];

fn pack(lua: &mut Lua) -> Fallible<Index> {
    if lua.top() == 0 {
        return Err(Fault::argument(0, "MessagePack pack needs input."));
    }
    let mut packer = Packer { out: Vec::with_capacity(128) };
    for index in 1..=lua.top() {
        lua.push_copy(index);
        packer.value(lua, 0)?;
    }
    lua.give(Value::Text(&packer.out))
}

struct Packer {
    out: Vec<u8>,
}

impl Packer {
    fn tagged(&mut self, tag: u8, value: u64, bytes: usize) {
        self.out.push(tag);
        self.out.extend_from_slice(&value.to_be_bytes()[8 - bytes..]);
    }

    /// `short` is the tag that holds a length below `short_limit`, and `wide` the one for two bytes of it.
    fn header(&mut self, len: usize, short: u8, short_limit: usize, wide: u8) {
        match len {
            _ if len < short_limit => self.out.push(short | len as u8),
            ..0x1_0000 => self.tagged(wide, len as u64, 2),
            _ => self.tagged(wide + 1, len as u64, 4),
        }
    }

    /// Writes and pops the value on top.
    fn value(&mut self, lua: &mut Lua, depth: usize) -> Fallible {
        lua.spend(8, self.out.len())?;
        match lua.value(-1) {
            Value::Boolean(value) => self.out.push(0xc2 + u8::from(value)),
            Value::Number(number) => self.number(number),
            Value::Text(text) => {
                lua.spend(text.len(), self.out.len() + text.len())?;
                match text.len() {
                    32..256 => self.tagged(0xd9, text.len() as u64, 1),
                    len => self.header(len, 0xa0, 32, 0xda),
                }
                self.out.extend_from_slice(text);
            }
            Value::Table if depth < MAX_PACKED_DEPTH => self.table(lua, lua.top(), depth + 1)?,
            _ => self.out.push(0xc0),
        }
        lua.pop(1);
        Ok(())
    }

    fn number(&mut self, number: f64) {
        if number.fract() != 0.0 || !(i64::MIN as f64..i64::MAX as f64).contains(&number) {
            return match f64::from(number as f32) == number {
                true => self.tagged(0xca, (number as f32).to_bits().into(), 4),
                false => self.tagged(0xcb, number.to_bits(), 8),
            };
        }
        let integer = number as i64;
        if (-32..128).contains(&integer) {
            return self.out.push(integer as u8);
        }
        let (first_tag, bits) = if integer < 0 {
            (0xd0, 65 - integer.leading_ones())
        } else {
            (0xcc, 64 - integer.leading_zeros())
        };
        let bytes = bits.div_ceil(8).next_power_of_two();
        self.tagged(first_tag + bytes.ilog2() as u8, integer as u64, bytes as usize);
    }

    fn table(&mut self, lua: &mut Lua, table: Index, depth: usize) -> Fallible {
        let (mut count, mut highest) = (0, 0.0);
        lua.reserve(4)?;
        lua.for_each_entry(table, |lua| {
            lua.spend(4, 0)?;
            count += 1;
            highest = match lua.value(-2) {
                Value::Number(key) if key >= 1.0 && key.fract() == 0.0 => key.max(highest),
                _ => f64::INFINITY,
            };
            Ok(())
        })?;
        if highest == count as f64 {
            self.header(count, 0x90, 16, 0xdc);
            return (1..=count as Index).try_for_each(|position| {
                lua.get_item(table, position);
                self.value(lua, depth)
            });
        }
        self.header(count, 0x80, 16, 0xde);
        lua.for_each_entry(table, |lua| {
            lua.push_copy(-2);
            self.value(lua, depth)?;
            self.value(lua, depth)
        })
    }
}

/// With a limit or an offset, the first result is the offset to go on from, or -1 at the end.
fn unpack(lua: &mut Lua, limit: i64, offset: i64) -> Fallible<Index> {
    let input = lua.text_argument(1)?;
    let (len, takes_all) = (input.len(), limit == 0 && offset == 0);
    if offset < 0 || limit < 0 {
        return Err(Fault::message(format_args!(
            "Invalid request to unpack with offset of {offset} and limit of {len}."
        )));
    }
    let rest = input.get(offset as usize..);
    let rest = rest.ok_or_else(|| {
        Fault::message(format_args!("Start offset {offset} greater than input length {len}."))
    })?;
    let (mut unpacker, mut count) = (Unpacker { rest }, 0);
    while !unpacker.rest.is_empty() && (takes_all || i64::from(count) < limit) {
        unpacker.value(lua, 0)?;
        count += 1;
    }
    if takes_all {
        return Ok(count);
    }
    lua.push(Value::Number(if unpacker.rest.is_empty() { -1.0 } else { (len - unpacker.rest.len()) as f64 }));
    lua.insert(-count - 1);
    Ok(count + 1)
}

struct Unpacker<'a> {
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    fn take(&mut self, len: u64) -> Fallible<&'a [u8]> {
        self.rest.split_off(..len as usize).ok_or_else(|| Fault::message("Missing bytes in input."))
    }

    fn unsigned(&mut self, bytes: u64) -> Fallible<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn value(&mut self, lua: &mut Lua, depth: usize) -> Fallible {
        lua.spend(16, 0)?;
        lua.reserve(3)?;
        if depth > MAX_DEPTH {
            return Err(Fault::message("Too many nested data structures in input."));
        }
        let tag = self.take(1)?[0];
        let len = match tag {
            0x80..=0x9f => u64::from(tag & 0x0f),
            0xa0..=0xbf => u64::from(tag & 0x1f),
            0xd9..=0xdb => self.unsigned(1 << (tag - 0xd9))?,
            0xdc..=0xdf => self.unsigned(2 << (tag & 1))?,
            _ => 0,
        };
        match tag {
            0xc0 => lua.push(Value::Nil),
            0xc2 | 0xc3 => lua.push(Value::Boolean(tag == 0xc3)),
            0xa0..=0xbf | 0xd9..=0xdb => lua.push_text(self.take(len)?)?,
            0x90..=0x9f | 0xdc | 0xdd => {
                lua.push_table(self.rest.len().min(len as usize), 0);
                for position in 1..=len {
                    self.value(lua, depth + 1)?;
                    lua.set_item(-2, position as Index);
                }
            }
            0x80..=0x8f | 0xde | 0xdf => {
                lua.push(Value::Table);
                for _ in 0..len {
                    self.value(lua, depth + 1)?;
                    self.value(lua, depth + 1)?;
                    lua.set(-3)?;
                }
            }
            _ => lua.push(Value::Number(self.number(tag)?)),
        }
        Ok(())
    }

    fn number(&mut self, tag: u8) -> Fallible<f64> {
        let bytes = 1 << (tag & 3);
        Ok(match tag {
            ..0x80 | 0xe0.. => (tag as i8).into(),
            0xca => f32::from_bits(self.unsigned(4)? as u32).into(),
            0xcb => f64::from_bits(self.unsigned(8)?),
            0xcc..=0xcf => self.unsigned(bytes)? as f64,
            0xd0..=0xd3 => ((self.unsigned(bytes)? << (64 - 8 * bytes)) as i64 >> (64 - 8 * bytes)) as f64,
            _ => return Err(Fault::message("Bad data format in input.")),
        })
    }
}
