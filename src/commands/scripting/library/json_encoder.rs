//! `cjson.encode`.

use super::json::Setting;
use super::{Fallible, Fault, Index, Lua, MAX_DEPTH, Value};

pub fn encode(lua: &mut Lua) -> Fallible<Index> {
    let (max_depth, precision) = (Setting::EncodeDepth.get(lua).min(MAX_DEPTH), Setting::Precision.get(lua));
    let mut encoder = Encoder { out: Vec::with_capacity(128), max_depth, precision };
    encoder.value(lua, 0)?;
    lua.give(Value::Text(&encoder.out))
}

struct Encoder {
    out: Vec<u8>,
    max_depth: usize,
    precision: usize,
}

fn refuse(lua: &Lua, index: Index, why: &str) -> Fault {
    Fault::message(format_args!("Cannot serialise {}: {why}", lua.type_name(index)))
}

/// Zero for a table that is to be an object.
fn array_len(lua: &mut Lua, table: Index) -> Fallible<usize> {
    let (mut count, mut len) = (0, 0);
    let has_only_positions = lua.all_entries(table, |lua| {
        lua.spend(4, 0)?;
        Ok(match lua.value(-2) {
            Value::Number(key) if key >= 1.0 && key.fract() == 0.0 && key <= i32::MAX.into() => {
                (count, len) = (count + 1, len.max(key as usize));
                true
            }
            _ => false,
        })
    })?;
    if !has_only_positions {
        return Ok(0);
    }
    let is_sparse = |lua: &mut Lua| {
        let ratio = Setting::SparseRatio.get(lua);
        ratio > 0 && len > count * ratio && len > Setting::SparseSafeLen.get(lua)
    };
    if len == count || !is_sparse(lua) {
        Ok(len)
    } else if Setting::SparseAsObject.get(lua) == 1 {
        Ok(0)
    } else {
        Err(refuse(lua, table, "excessively sparse array"))
    }
}

impl Encoder {
    /// Writes and pops the value on top.
    fn value(&mut self, lua: &mut Lua, depth: usize) -> Fallible {
        lua.spend(8, self.out.len())?;
        match lua.value(-1) {
            Value::Nil | Value::Null => self.out.extend(b"null"),
            Value::Boolean(value) => self.out.extend(if value { &b"true"[..] } else { b"false" }),
            Value::Number(number) => self.number(lua, number)?,
            Value::Text(text) => self.text(lua, text)?,
            Value::Table if depth == self.max_depth => {
                return Err(Fault::message(format_args!(
                    "Cannot serialise, excessive nesting ({})",
                    depth + 1
                )));
            }
            Value::Table => {
                lua.reserve(3)?;
                match array_len(lua, lua.top())? {
                    0 => self.object(lua, lua.top(), depth + 1)?,
                    len => self.array(lua, lua.top(), len, depth + 1)?,
                }
            }
            _ => return Err(refuse(lua, -1, "type not supported")),
        }
        lua.pop(1);
        Ok(())
    }

    fn array(&mut self, lua: &mut Lua, table: Index, len: usize, depth: usize) -> Fallible {
        for position in 1..=len as Index {
            self.out.push(if position == 1 { b'[' } else { b',' });
            lua.get_item(table, position);
            self.value(lua, depth)?;
        }
        self.out.push(b']');
        Ok(())
    }

    fn object(&mut self, lua: &mut Lua, table: Index, depth: usize) -> Fallible {
        self.out.push(b'{');
        let start = self.out.len();
        lua.for_each_entry(table, |lua| {
            if self.out.len() > start {
                self.out.push(b',');
            }
            match lua.value(-2) {
                Value::Text(key) => self.text(lua, key)?,
                Value::Number(key) => {
                    self.out.push(b'"');
                    self.number(lua, key)?;
                    self.out.push(b'"');
                }
                _ => return Err(refuse(lua, -2, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(lua, depth)
        })?;
        self.out.push(b'}');
        Ok(())
    }

    fn text(&mut self, lua: &Lua, text: &[u8]) -> Fallible {
        self.out.push(b'"');
        for piece in text.chunks(4096) {
            lua.spend(piece.len(), self.out.len())?;
            for &byte in piece {
                match byte {
                    b'"' | b'\\' | b'/' => self.out.extend([b'\\', byte]),
                    8..=10 | 12 | 13 => self.out.extend([b'\\', b"btn.fr"[usize::from(byte - 8)]]),
                    0..0x20 | 0x7f => {
                        self.out.extend(b"\\u00");
                        self.out.extend(
                            [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]),
                        );
                    }
                    _ => self.out.push(byte),
                }
            }
        }
        self.out.push(b'"');
        Ok(())
    }

    fn number(&mut self, lua: &mut Lua, number: f64) -> Fallible {
        if number.fract() == 0.0 && number != 0.0 && number.abs() < 10f64.powi(self.precision as i32) {
            self.out.extend(itoa::Buffer::new().format(number as i64).as_bytes());
        } else if number.is_finite() {
            self.out.extend(general_format(number, self.precision).as_bytes());
        } else {
            match Setting::EncodeInvalidNumbers.get(lua) {
                0 => return Err(Fault::message("Cannot serialise number: must not be NaN or Inf")),
                1 => self.out.extend(number.to_string().to_ascii_lowercase().as_bytes()),
                _ => self.out.extend(b"null"),
            }
        }
        Ok(())
    }
}

/// C's `%.*g`.
fn general_format(number: f64, digits: usize) -> String {
    let trim = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let scientific = format!("{number:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("the number is finite");
    let exponent: i32 = exponent.parse().expect("the formatter wrote an exponent");
    if (-4..digits as i32).contains(&exponent) {
        trim(&format!("{number:.*}", (digits as i32 - 1 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trim(mantissa))
    }
}
