//! The functions of `string` whose time or memory a script can make as large as it likes.

use std::ops::Range;

use super::pattern::Matcher;
use super::{Fallible, Fault, Functions, Index, Lua, Thread, Value, until_zero, upvalue};

pub const FUNCTIONS: Functions = &[
    ("rep", rep),
    ("find", find),
    ("match", first_match),
    ("gmatch", gmatch),
    ("gfind", gmatch),
    ("gsub", gsub),
];

fn rep(lua: &mut Lua) -> Fallible<Index> {
    let (text, times) = (lua.text_argument(1)?, lua.integer_argument(2)?.max(0) as usize);
    let len = text.len().saturating_mul(times);
    // It is built here and then copied.
    lua.afford(len.saturating_mul(2))?;
    lua.spend(len, 0)?;
    lua.give(Value::Text(&if len == 0 { Vec::new() } else { text.repeat(times) }))
}

/// The text, the pattern, and where to start.
fn search_arguments<'a>(lua: &Lua<'a>) -> Fallible<(&'a [u8], &'a [u8], usize)> {
    let (text, pattern) = (lua.text_argument(1)?, lua.text_argument(2)?);
    let from = match lua.optional_integer(3)?.unwrap_or(1) {
        back @ ..0 => text.len().saturating_sub(back.unsigned_abs() as usize),
        position => text.len().min((position as usize).saturating_sub(1)),
    };
    Ok((text, pattern, from))
}

fn find(lua: &mut Lua) -> Fallible<Index> {
    let (text, pattern, from) = search_arguments(lua)?;
    let mut matcher = Matcher::new(lua.thread(), text, pattern, true);
    let found = if lua.is_truthy(4) || !until_zero(pattern).iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        let start = memchr::memmem::find(&text[from..], pattern);
        lua.spend(start.unwrap_or(text.len() - from) / 16, 0)?;
        start.map(|start| from + start..from + start + pattern.len())
    } else {
        matcher.search(from)?
    };
    let Some(found) = found else { return lua.give(Value::Nil) };
    lua.push(Value::Number(found.start as f64 + 1.0));
    lua.push(Value::Number(found.end as f64));
    Ok(2 + matcher.push_captures(lua, &found, 0)?)
}

fn first_match(lua: &mut Lua) -> Fallible<Index> {
    let (text, pattern, from) = search_arguments(lua)?;
    let mut matcher = Matcher::new(lua.thread(), text, pattern, true);
    match matcher.search(from)? {
        Some(found) => matcher.push_captures(lua, &found, 1),
        None => lua.give(Value::Nil),
    }
}

/// Where to look after this match.
fn past(found: &Range<usize>) -> usize {
    found.end + usize::from(found.is_empty())
}

fn gmatch(lua: &mut Lua) -> Fallible<Index> {
    lua.text_argument(1)?;
    lua.text_argument(2)?;
    lua.afford(0)?;
    lua.push_copy(1);
    lua.push_copy(2);
    lua.push(Value::Number(0.0));
    lua.push_closure(next_match, 3);
    Ok(1)
}

fn next_match(lua: &mut Lua) -> Fallible<Index> {
    lua.push_copy(upvalue(1));
    lua.push_copy(upvalue(2));
    let mut matcher = Matcher::new(lua.thread(), lua.text_argument(-2)?, lua.text_argument(-1)?, false);
    let Some(found) = matcher.search(lua.number_argument(upvalue(3))? as usize)? else { return Ok(0) };
    lua.push(Value::Number(past(&found) as f64));
    lua.replace(upvalue(3));
    matcher.push_captures(lua, &found, 1)
}

fn gsub(lua: &mut Lua) -> Fallible<Index> {
    let (text, pattern) = (lua.text_argument(1)?, lua.text_argument(2)?);
    let limit = lua.optional_integer(4)?.unwrap_or(i64::MAX);
    if !matches!(lua.value(3), Value::Text(_) | Value::Number(_) | Value::Table | Value::Function) {
        return Err(Fault::argument(3, "string/function/table expected"));
    }
    let mut matcher = Matcher::new(lua.thread(), text, pattern, true);
    let mut out = Buffer { thread: lua.thread(), bytes: Vec::new() };
    let (mut count, mut from, mut copied) = (0, 0, 0);
    while count < limit
        && (count == 0 || !matcher.is_anchored)
        && let Some(found) = matcher.search(from)?
    {
        out.add(&text[copied..found.start])?;
        substitute(lua, &mut out, &matcher, &found)?;
        (count, from, copied) = (count + 1, past(&found), found.end);
    }
    out.add(&text[copied..])?;
    lua.push_text(&out.bytes)?;
    lua.push(Value::Number(count as f64));
    Ok(2)
}

struct Buffer<'a> {
    thread: Thread<'a>,
    bytes: Vec<u8>,
}

impl Buffer<'_> {
    fn add(&mut self, text: &[u8]) -> Fallible {
        self.thread.spend(1 + text.len(), self.bytes.len() + text.len())?;
        self.bytes.extend_from_slice(text);
        Ok(())
    }
}

/// Adds what the third argument makes of one match.
fn substitute(lua: &mut Lua, out: &mut Buffer, matcher: &Matcher, found: &Range<usize>) -> Fallible {
    let matched = &matcher.text[found.clone()];
    if let Some(template) = lua.as_text(3) {
        return expand(out, template, matcher, found);
    }
    // The script may call this again from here, so each level's buffer must count against its memory.
    lua.thread().holding(out.bytes.capacity(), || {
        if lua.value(3) == Value::Table {
            lua.give(matcher.capture(0, found)?)?;
            return lua.index(3);
        }
        lua.push_copy(3);
        lua.call(matcher.push_captures(lua, found, 1)?, 1)
    })?;
    let text = if lua.is_truthy(-1) { lua.as_text(-1) } else { Some(matched) };
    out.add(text.ok_or_else(|| {
        Fault::message(format_args!("invalid replacement value (a {})", lua.type_name(-1)))
    })?)?;
    lua.pop(1);
    Ok(())
}

fn expand(out: &mut Buffer, mut template: &[u8], matcher: &Matcher, found: &Range<usize>) -> Fallible {
    while let Some(at) = memchr::memchr(b'%', template) {
        out.add(&template[..at])?;
        match template.get(at + 1).copied().unwrap_or(0) {
            b'0' => out.add(&matcher.text[found.clone()])?,
            digit @ b'1'..=b'9' => match matcher.capture((digit - b'1').into(), found)? {
                Value::Text(text) => out.add(text)?,
                Value::Number(position) => out.add(position.to_string().as_bytes())?,
                _ => unreachable!("a capture is a string or a position"),
            },
            byte => out.add(&[byte])?,
        }
        template = template.get(at + 2..).unwrap_or_default();
    }
    out.add(template)
}
