//! `struct`: values to and from the bytes of C structures.

use super::{Fallible, Fault, Functions, Index, Lua, Thread, Value, until_zero};

const MAX_INTEGER_SIZE: usize = 32;

pub const FUNCTIONS: Functions = &[("pack", pack), ("unpack", unpack), ("size", size)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer {
        is_signed: bool,
    },
    Float,
    Padding,
    /// A size of zero stands for the string's own length, or for the number before it.
    Chars,
    ZeroEnded,
}

struct Field {
    kind: Kind,
    size: usize,
    /// How many bytes before it bring it into line.
    gap: usize,
}

struct Format<'a> {
    thread: Thread<'a>,
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(lua: &Lua<'a>) -> Fallible<Self> {
        Ok(Format {
            thread: lua.thread(),
            rest: until_zero(lua.text_argument(1)?),
            is_big_endian: cfg!(target_endian = "big"),
            alignment: 1,
        })
    }

    fn number_or(&mut self, default: usize) -> Fallible<usize> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let number = digits
            .iter()
            .try_fold(0i32, |number, digit| number.checked_mul(10)?.checked_add((digit - b'0').into()));
        let number = number.ok_or_else(|| Fault::message("integral size overflow"))?;
        Ok(if digits.is_empty() { default } else { number as usize })
    }

    /// The field that comes after `offset` bytes.
    fn next(&mut self, offset: usize) -> Fallible<Option<Field>> {
        while let Some(&option) = self.rest.split_off_first() {
            self.thread.spend(4, 0)?;
            let integer = Kind::Integer { is_signed: option.is_ascii_lowercase() };
            let (kind, size) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.number_or(4)?),
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Chars, self.number_or(1)?),
                b's' => (Kind::ZeroEnded, 0),
                _ => {
                    self.control(option)?;
                    continue;
                }
            };
            if kind == integer && size > MAX_INTEGER_SIZE {
                return Err(Fault::message(format_args!(
                    "integral size {size} is larger than limit of {MAX_INTEGER_SIZE}"
                )));
            }
            let unit = if kind == Kind::Chars { 1 } else { size.clamp(1, self.alignment) };
            return Ok(Some(Field { kind, size, gap: (unit - (offset & (unit - 1))) & (unit - 1) }));
        }
        Ok(None)
    }

    fn control(&mut self, option: u8) -> Fallible {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.number_or(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => return Err(Fault::message(format_args!("alignment {other} is not a power of 2"))),
            },
            _ => {
                return Err(Fault::argument(
                    1,
                    format_args!("invalid format option '{}'", char::from(option)),
                ));
            }
        }
        Ok(())
    }
}

fn pack(lua: &mut Lua) -> Fallible<Index> {
    let (mut format, mut out, mut index) = (Format::new(lua)?, Vec::new(), 1);
    while let Some(Field { kind, size, gap }) = format.next(out.len())? {
        lua.spend(4, out.len())?;
        out.resize(out.len() + gap, 0);
        index += Index::from(kind != Kind::Padding);
        let bits = match kind {
            Kind::Padding => 0,
            Kind::Float if size == 4 => (lua.number_argument(index)? as f32).to_bits().into(),
            Kind::Float => lua.number_argument(index)?.to_bits(),
            Kind::Integer { .. } => match lua.number_argument(index)? {
                negative @ ..0.0 => negative as i64 as u64,
                number => number as u64,
            },
            Kind::Chars | Kind::ZeroEnded => {
                let text = lua.text_argument(index)?;
                let text = if size == 0 { Some(text) } else { text.get(..size) };
                let text = text.ok_or_else(|| Fault::argument(index + 1, "string too short"))?;
                lua.spend(text.len(), out.len() + text.len())?;
                out.extend_from_slice(text);
                out.extend((kind == Kind::ZeroEnded).then_some(0));
                continue;
            }
        };
        let start = out.len();
        out.extend(bits.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(size));
        if format.is_big_endian {
            out[start..].reverse();
        }
    }
    lua.give(Value::Text(&out))
}

/// The last result is the position after what was read.
fn unpack(lua: &mut Lua) -> Fallible<Index> {
    let (mut format, data) = (Format::new(lua)?, lua.text_argument(2)?);
    let start = usize::try_from(lua.optional_integer(3)?.unwrap_or(1))
        .ok()
        .and_then(|position| position.checked_sub(1));
    let mut at = start.ok_or_else(|| Fault::argument(3, "offset must be 1 or greater"))?;
    let base = lua.top();
    while let Some(Field { kind, mut size, gap }) = format.next(at)? {
        lua.reserve(2)?;
        if kind == Kind::Chars && size == 0 {
            let previous = (lua.top() > base).then(|| lua.as_number(-1)).flatten();
            size =
                previous.ok_or_else(|| Fault::message("format 'c0' needs a previous size"))? as i64 as usize;
            lua.pop(1);
        }
        at += gap;
        let rest = data.get(at..).filter(|rest| rest.len() >= size);
        let rest = rest.ok_or_else(|| Fault::argument(2, "data string too short"))?;
        let bits = || {
            let (bytes, append) = (rest[..size].iter(), |bits: u64, &byte: &u8| bits << 8 | u64::from(byte));
            if format.is_big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) }
        };
        match kind {
            Kind::Padding => {}
            Kind::Float if size == 4 => lua.push(Value::Number(f32::from_bits(bits() as u32).into())),
            Kind::Float => lua.push(Value::Number(f64::from_bits(bits()))),
            Kind::Integer { is_signed: false } => lua.push(Value::Number(bits() as f64)),
            Kind::Integer { is_signed: true } => {
                let unused = 64 - 8 * size.clamp(1, 8);
                lua.push(Value::Number(((bits() << unused) as i64 >> unused) as f64));
            }
            Kind::Chars => lua.push_text(&rest[..size])?,
            Kind::ZeroEnded => {
                let len =
                    memchr::memchr(0, rest).ok_or_else(|| Fault::message("unfinished string in data"))?;
                lua.push_text(&rest[..len])?;
                size = len + 1;
            }
        }
        at += size;
    }
    lua.push(Value::Number(at as f64 + 1.0));
    Ok(lua.top() - base)
}

fn size(lua: &mut Lua) -> Fallible<Index> {
    let (mut format, mut total) = (Format::new(lua)?, 0);
    while let Some(Field { kind, size, gap }) = format.next(total)? {
        match (kind, size) {
            (Kind::ZeroEnded, _) => return Err(Fault::argument(1, "option 's' has no fixed size")),
            (Kind::Chars, 0) => return Err(Fault::argument(1, "option 'c0' has no fixed size")),
            _ => total += gap + size,
        }
    }
    lua.give(Value::Number(total as f64))
}
