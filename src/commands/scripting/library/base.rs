//! Catching errors, compiling strings, and the one function of `os` that is harmless.

use rustix::time::{ClockId, clock_gettime};

use super::super::vm::{ALL_RESULTS, MAX_SOURCE_LEN};
use super::{Fallible, Fault, Functions, Index, Lua, Value};

pub const FUNCTIONS: Functions =
    &[("pcall", pcall), ("xpcall", xpcall), ("loadstring", loadstring), ("load", load)];

pub const OS: Functions = &[("clock", |lua| {
    let used = clock_gettime(ClockId::ThreadCPUTime);
    lua.give(Value::Number(used.tv_sec as f64 + used.tv_nsec as f64 / 1e9))
})];

/// An error reply is caught as its text.
fn pcall(lua: &mut Lua) -> Fallible<Index> {
    if lua.top() == 0 {
        return Err(Fault::argument(1, "value expected"));
    }
    lua.push(Value::Boolean(true));
    lua.insert(1);
    if lua.call(lua.top() - 2, ALL_RESULTS).is_ok() {
        return Ok(lua.top());
    }
    if lua.value(2) == Value::Table && matches!(lua.field(2, "err"), Value::Text(_)) {
        lua.replace(2);
    }
    fail_with_second(lua)
}

/// The handler runs after the stack has unwound. Inside the hook that kills a script, nothing could stop it.
fn xpcall(lua: &mut Lua) -> Fallible<Index> {
    if lua.top() < 2 {
        return Err(Fault::argument(2, "value expected"));
    }
    lua.set_top(2);
    lua.push(Value::Boolean(true));
    lua.push_copy(1);
    if lua.call(0, ALL_RESULTS).is_ok() {
        return Ok(lua.top() - 2);
    }
    lua.replace(3);
    if lua.call(1, 1).is_err() {
        lua.push(Value::Text(b"error in error handling"));
        lua.replace(2);
    }
    fail_with_second(lua)
}

fn fail_with_second(lua: &mut Lua) -> Fallible<Index> {
    lua.set_top(2);
    lua.push(Value::Boolean(false));
    lua.replace(1);
    Ok(2)
}

fn loadstring(lua: &mut Lua) -> Fallible<Index> {
    let source = lua.text_argument(1)?;
    compile(lua, source, lua.pin_text(2).unwrap_or(source))
}

fn load(lua: &mut Lua) -> Fallible<Index> {
    if lua.value(1) != Value::Function {
        return Err(lua.wrong_type(1, "function"));
    }
    let (name, mut source) = (lua.pin_text(2).unwrap_or(b"=(load)"), Vec::new());
    while source.len() <= MAX_SOURCE_LEN {
        lua.push_copy(1);
        if lua.thread().holding(source.capacity(), || lua.call(0, 1)).is_err() {
            return Ok(nil_and_message(lua));
        }
        match (lua.value(-1), lua.as_text(-1)) {
            (Value::Nil, _) | (_, Some([])) => break,
            (_, Some(piece)) => source.extend_from_slice(&piece[..piece.len().min(MAX_SOURCE_LEN + 1)]),
            _ => {
                Fault::message("reader function must return a string").push(lua);
                return Ok(nil_and_message(lua));
            }
        }
        lua.pop(1);
        lua.spend(64, source.len())?;
    }
    compile(lua, &source, name)
}

fn compile(lua: &mut Lua, source: &[u8], name: &[u8]) -> Fallible<Index> {
    lua.tick()?;
    Ok(if lua.compile(source, name).is_ok() { 1 } else { nil_and_message(lua) })
}

fn nil_and_message(lua: &mut Lua) -> Index {
    lua.push(Value::Nil);
    lua.insert(-2);
    2
}
