//! Replies as Lua values, and Lua values as replies.

use super::fault::{COUNTED, Fallible, Fault, push_error};
use super::vm::{Index, Lua, MEMORY_LIMIT, Value};
use crate::protocol::{Output, Protocol, Reply, parse_integer};

/// How deep tables may nest in a reply, in JSON and in MessagePack.
pub const MAX_DEPTH: usize = 1000;

/// Pushes the first reply of `input`, which one of our own commands wrote, and moves past it.
pub fn push_reply(lua: &mut Lua, input: &mut &[u8]) -> Fallible {
    let end = input.iter().position(|&byte| byte == b'\r').expect("a reply is whole");
    let (kind, line) = (input[0], &input[1..end]);
    *input = &input[end + 2..];
    let number = || parse_integer(line).expect("a reply is well formed");
    let wrap = |lua: &Lua, name, value| lua.push_record([(name, value)]);
    match kind {
        b':' => lua.push(Value::Number(number() as f64)),
        b'+' => wrap(lua, "ok", Value::Text(line)),
        b'$' | b'*' if line == b"-1" => lua.push(Value::Boolean(false)),
        b'$' | b'=' => {
            let (text, rest) = input.split_at(number() as usize);
            *input = &rest[2..];
            if kind == b'$' {
                return lua.push_text(text);
            }
            lua.push_table(0, 1);
            wrap(lua, "format", Value::Text(&text[..3]));
            lua.push_text(&text[4..])?;
            lua.set_field("string");
            lua.set_field("verbatim_string");
        }
        b'*' | b'>' => {
            lua.reserve(6)?;
            lua.push_table(number() as usize, 0);
            for position in 1..=number() {
                lua.spend(8, 0)?;
                push_reply(lua, input)?;
                lua.set_item(-2, position as Index);
            }
        }
        b'%' | b'~' => {
            lua.reserve(8)?;
            lua.push_table(0, 1);
            lua.push_table(0, number() as usize);
            for _ in 0..number() {
                lua.spend(16, 0)?;
                push_reply(lua, input)?;
                if kind == b'%' {
                    push_reply(lua, input)?
                } else {
                    lua.push(Value::Boolean(true))
                }
                lua.set(-3)?;
            }
            lua.set_field(if kind == b'%' { "map" } else { "set" });
        }
        b',' => {
            let double = str::from_utf8(line).ok().and_then(|text| text.parse().ok());
            wrap(lua, "double", Value::Number(double.unwrap_or(f64::NAN)));
        }
        b'(' => wrap(lua, "big_number", Value::Text(line)),
        b'#' => lua.push(Value::Boolean(line == b"t")),
        b'-' => push_error(lua, line, true),
        _ => lua.push(Value::Nil),
    }
    Ok(())
}

/// An error that a script raised or returned.
pub struct Failure {
    pub text: Vec<u8>,
    pub is_counted: bool,
}

/// Reads the error that is on top of the stack.
#[cold]
pub fn failure(lua: &mut Lua) -> Failure {
    if lua.value(-1) == Value::Table
        && let Some(failure) = error_in(lua, lua.top())
    {
        return failure;
    }
    let text: &[u8] = match lua.value(-1) {
        Value::Table => b"unknown error",
        Value::Boolean(true) => b"true",
        Value::Boolean(false) => b"false",
        _ => lua.as_text(-1).unwrap_or(lua.type_name(-1).as_bytes()),
    };
    Failure { text: [b"ERR ", until_zero(text)].concat(), is_counted: false }
}

#[inline]
fn error_in(lua: &mut Lua, table: Index) -> Option<Failure> {
    let failure = match lua.field(table, "err") {
        Value::Text(text) => Some(Failure {
            text: until_zero(text).to_vec(),
            is_counted: lua.field(table, COUNTED) == Value::Boolean(true),
        }),
        _ => None,
    };
    lua.set_top(table);
    failure
}

/// Redis and Lua treat some strings as C does.
pub fn until_zero(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// Replies with the value on top of the stack, unless that is an error. Nothing is written on a fault.
#[inline]
pub fn write_result(lua: &mut Lua, reply: &mut Reply, draft: &mut Output) -> Fallible<Option<Failure>> {
    match lua.value(-1) {
        Value::Text(text) => reply.bulk(text),
        Value::Number(number) => reply.integer(truncate(number)),
        value => {
            if let Some(failure) = (value == Value::Table).then(|| error_in(lua, lua.top())).flatten() {
                return Ok(Some(failure));
            }
            let mut writer = Writer { draft, protocol: reply.protocol, max_depth: MAX_DEPTH };
            writer.write(lua, 0).inspect_err(|_| writer.draft.clear())?;
            reply.append(draft);
        }
    }
    Ok(None)
}

/// What is out of range becomes the least integer, as in Redis on x86.
fn truncate(number: f64) -> i64 {
    if number.abs() < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

struct Writer<'a> {
    draft: &'a mut Output,
    protocol: Protocol,
    max_depth: usize,
}

impl Writer<'_> {
    fn reply(&mut self) -> Reply<'_> {
        Reply::new(self.draft, self.protocol)
    }

    /// Writes and pops the value on top.
    fn write(&mut self, lua: &mut Lua, depth: usize) -> Fallible {
        let (top, before) = (lua.top(), self.draft.len());
        if before > MEMORY_LIMIT {
            return Err(Fault::reply("the script's reply is larger than 1 GiB"));
        }
        match lua.value(top) {
            Value::Text(text) => self.reply().bulk(text),
            Value::Number(number) => self.reply().integer(truncate(number)),
            Value::Boolean(value) => match (lua.with_run(|run| run.protocol), self.protocol) {
                (Protocol::Resp2, _) if !value => self.reply().null(),
                (Protocol::Resp3, Protocol::Resp3) => {
                    self.draft.put(if value { b"#t\r\n" } else { b"#f\r\n" })
                }
                _ => self.reply().integer(value.into()),
            },
            Value::Table if depth >= self.max_depth || lua.reserve(6).is_err() => {
                // A table that holds itself twice would otherwise double the reply at every level.
                self.max_depth = 0;
                self.reply().error("ERR reached lua stack limit");
            }
            Value::Table => self.write_table(lua, top, depth + 1)?,
            _ => self.reply().null(),
        }
        lua.set_top(top - 1);
        lua.spend(16 + (self.draft.len() - before).min(1 << 20) / 64, 0)
    }

    fn write_table(&mut self, lua: &mut Lua, table: Index, depth: usize) -> Fallible {
        if let Some(Failure { text, is_counted }) = error_in(lua, table) {
            if !is_counted {
                lua.with_run(|run| run.context.scratch.stats.count_error(&text));
            }
            self.reply().error(text);
            return Ok(());
        }
        for name in ["ok", "double", "big_number", "verbatim_string", "map", "set"] {
            match (name, lua.field(table, name)) {
                ("ok", Value::Text(text)) => self.reply().status(until_zero(text)),
                ("double", Value::Number(number)) => self.reply().double(number),
                ("big_number", Value::Text(digits)) => self.write_big_number(digits),
                ("verbatim_string", Value::Table) if self.write_verbatim(lua, table + 1) => {}
                ("map" | "set", Value::Table) => self.write_entries(lua, table + 1, name == "map", depth)?,
                _ => {
                    lua.set_top(table);
                    continue;
                }
            }
            return Ok(());
        }
        let len = lua.count_items(table);
        self.reply().array(len as usize);
        (1..=len).try_for_each(|position| {
            lua.get_item(table, position);
            self.write(lua, depth)
        })
    }

    fn write_entries(&mut self, lua: &mut Lua, table: Index, with_values: bool, depth: usize) -> Fallible {
        let mut len = 0;
        lua.for_each_entry(table, |_| {
            len += 1;
            Ok(())
        })?;
        if with_values {
            self.reply().map(len)
        } else {
            self.reply().set(len)
        }
        lua.for_each_entry(table, |lua| {
            lua.push_copy(-2);
            self.write(lua, depth)?;
            if with_values { self.write(lua, depth) } else { Ok(()) }
        })
    }

    fn write_big_number(&mut self, digits: &[u8]) {
        let digits: Vec<_> =
            digits.iter().map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte }).collect();
        match self.protocol {
            Protocol::Resp2 => self.reply().bulk(digits),
            Protocol::Resp3 => [b"(", &digits[..], b"\r\n"].iter().for_each(|part| self.draft.put(part)),
        }
    }

    /// Returns whether the table has the fields for it.
    fn write_verbatim(&mut self, lua: &Lua, table: Index) -> bool {
        let (Value::Text(format), Value::Text(text)) =
            (lua.field(table, "format"), lua.field(table, "string"))
        else {
            return false;
        };
        if self.protocol == Protocol::Resp2 {
            self.reply().bulk(text);
        } else {
            let (header, mut label) = (format!("={}\r\n", text.len() + 4), *b"   :");
            label[..3].iter_mut().zip(until_zero(format)).for_each(|(place, &byte)| *place = byte);
            [header.as_bytes(), &label, text, b"\r\n"].iter().for_each(|part| self.draft.put(part));
        }
        true
    }
}
