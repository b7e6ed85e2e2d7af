//! The `redis` table. Under Valkey's name for it, `server`, its errors are in Valkey's words.

use bytes::Buf;
use mlua::Table;

use super::catalog::register_function;
use super::convert::push_reply;
use super::fault::{Fallible, Fault, push_error};
use super::vm::{Index, Lua, Native, Setup, Value, upvalue};
use crate::commands::Error;
use crate::control::REDIS_VERSION;
use crate::protocol::{Protocol, Words, format_double};

pub const NAMES: [&str; 2] = ["redis", "server"];

/// The scratch space for a request is given up if it has grown past this.
const KEPT_REQUEST_SIZE: usize = 64 * 1024;
const MAX_LOG_LINE: usize = 1024;

const FOR_SCRIPTS: &[(&str, Native)] = &[
    ("call", |lua| call(lua, true)),
    ("pcall", |lua| call(lua, false)),
    ("error_reply", error_reply),
    ("status_reply", status_reply),
    ("sha1hex", sha1hex),
    ("log", log),
    ("setresp", setresp),
    ("set_repl", set_repl),
    ("acl_check_cmd", acl_check_cmd),
    ("replicate_commands", |lua| lua.give(Value::Boolean(true))),
    // These two do nothing outside a debugging session, as in Redis.
    ("breakpoint", |lua| lua.give(Value::Boolean(false))),
    ("debug", |_| Ok(0)),
];

pub fn table_for_scripts(setup: &Setup, name: &str) -> mlua::Result<Table> {
    let table = create_table(setup, name, FOR_SCRIPTS)?;
    for (name, value) in [("NONE", 0), ("AOF", 1), ("SLAVE", 2), ("REPLICA", 2), ("ALL", 3)] {
        table.raw_set(format!("REPL_{name}"), value)?;
    }
    Ok(table)
}

/// What a library has while it loads.
pub fn table_for_libraries(setup: &Setup, name: &str) -> mlua::Result<Table> {
    create_table(setup, name, &[("register_function", register_function), ("log", log)])
}

fn create_table(setup: &Setup, name: &str, natives: &[(&str, Native)]) -> mlua::Result<Table> {
    let table = setup.create_table()?;
    for &(function, native) in natives {
        table.raw_set(function, setup.native(native, name)?)?;
    }
    for (name, level) in ["LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"].into_iter().zip(0..) {
        table.raw_set(name, level)?;
    }
    let parts = REDIS_VERSION.split('.').map(|part| part.parse::<f64>().expect("it is a number"));
    table.raw_set("REDIS_VERSION_NUM", parts.fold(0.0, |number, part| number * 256.0 + part))?;
    table.raw_set("REDIS_VERSION", REDIS_VERSION)?;
    Ok(table)
}

/// The name of the table that the running function belongs to.
pub fn own_name(lua: &Lua) -> &'static str {
    NAMES[usize::from(lua.value(upvalue(1)) == Value::Text(b"server"))]
}

#[inline]
fn call(lua: &mut Lua, raises: bool) -> Fallible<Index> {
    lua.tick()?;
    let (unknown, misused) = match own_name(lua) {
        "redis" => (
            "ERR Unknown Redis command called from script",
            "ERR Wrong number of args calling Redis command from script",
        ),
        _ => {
            ("ERR Unknown command called from script", "ERR Wrong number of args calling command from script")
        }
    };
    let outcome = lua.with_run(|run| {
        read_request(lua, &mut run.scratch.request).map_err(|error| (error, false))?;
        let outcome = run.call_command(unknown, misused);
        if run.scratch.request.memory_usage() > KEPT_REQUEST_SIZE {
            run.scratch.request = Words::default();
        }
        outcome.map(|()| std::mem::take(&mut run.scratch.reply)).map_err(|error| (error, true))
    });
    // Thousands of arguments would leave no room for the reply.
    lua.set_top(0);
    let mut output = match outcome {
        Ok(output) => output,
        Err((error, is_counted)) => {
            push_error(lua, error.as_ref(), is_counted);
            return if raises { Err(Fault::Raised) } else { Ok(1) };
        }
    };
    if output.chunk().len() == output.len() {
        push_reply(lua, &mut output.chunk())?;
        output.clear();
    } else {
        lua.afford(output.len())?;
        push_reply(lua, &mut &output.copy_to_bytes(output.len())[..])?;
    }
    lua.with_run(|run| run.scratch.reply = output);
    Ok(1)
}

#[inline]
fn read_request(lua: &Lua, request: &mut Words) -> Result<(), Error> {
    request.clear();
    if lua.top() == 0 {
        return Err(Error::new("Please specify at least one argument for this redis lib call"));
    }
    for index in 1..=lua.top() {
        match lua.value(index) {
            Value::Text(text) if lua.afford(request.memory_usage() + text.len()).is_ok() => {
                request.push(text)
            }
            Value::Text(_) => {
                *request = Words::default();
                return Err(Error::new("not enough memory"));
            }
            Value::Number(number) if number.fract() == 0.0 && number.abs() <= (1u64 << 62) as f64 => {
                request.push(itoa::Buffer::new().format(number as i64).as_bytes());
            }
            Value::Number(number) => request.push(format_double(number).as_bytes()),
            _ if own_name(lua) == "server" => {
                return Err(Error::new("Command arguments must be strings or integers"));
            }
            _ => return Err(Error::new("Lua redis lib command arguments must be strings or integers")),
        }
    }
    Ok(())
}

/// Otherwise it pushes the error, which the function returns rather than raises.
fn only_text<'a>(lua: &'a Lua) -> Option<&'a [u8]> {
    if let (1, Value::Text(text)) = (lua.top(), lua.value(1)) {
        return Some(text);
    }
    push_error(lua, b"ERR wrong number or type of arguments", false);
    None
}

fn error_reply(lua: &mut Lua) -> Fallible<Index> {
    if let Some(text) = only_text(lua) {
        lua.afford(text.len())?;
        let text = text.strip_prefix(b"-").unwrap_or(text);
        let code: &[u8] = if text.contains(&b' ') { b"" } else { b"ERR " };
        let end = text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
        push_error(lua, &[code, &text[..end]].concat(), false);
    }
    Ok(1)
}

fn status_reply(lua: &mut Lua) -> Fallible<Index> {
    if only_text(lua).is_some() {
        lua.push_table(0, 1);
        lua.push_copy(1);
        lua.set_field("ok");
    }
    Ok(1)
}

fn sha1hex(lua: &mut Lua) -> Fallible<Index> {
    if lua.top() != 1 {
        return Err(Fault::reply("wrong number of arguments"));
    }
    let mut hasher = sha1_smol::Sha1::new();
    for piece in lua.as_text(1).unwrap_or_default().chunks(16 * 1024) {
        lua.spend(piece.len(), 0)?;
        hasher.update(piece);
    }
    lua.give(Value::Text(hasher.digest().to_string().as_bytes()))
}

fn log(lua: &mut Lua) -> Fallible<Index> {
    if lua.top() < 2 {
        return Err(Fault::reply(format_args!("{}.log() requires two arguments or more.", own_name(lua))));
    }
    let level =
        lua.as_number(1).ok_or_else(|| Fault::reply("First argument must be a number (log level)."))?;
    let words = (2..=lua.top()).filter_map(|index| lua.as_text(index));
    let line: Vec<u8> =
        words.flat_map(|word| b" ".iter().chain(word)).skip(1).take(MAX_LOG_LINE).copied().collect();
    let line = String::from_utf8_lossy(&line).replace(char::is_control, " ");
    match level as i64 {
        0 | 1 => tracing::debug!("{line}"),
        2 => tracing::info!("{line}"),
        3 => tracing::warn!("{line}"),
        _ => return Err(Fault::reply("Invalid debug level.")),
    }
    Ok(0)
}

fn only_integer(lua: &Lua, function: &str) -> Fallible<i64> {
    if lua.top() != 1 {
        return Err(Fault::reply(format_args!("{}.{function}() requires one argument.", own_name(lua))));
    }
    Ok(lua.as_number(1).unwrap_or(0.0) as i64)
}

fn setresp(lua: &mut Lua) -> Fallible<Index> {
    let protocol = match only_integer(lua, "setresp")? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(Fault::reply("RESP version must be 2 or 3.")),
    };
    lua.with_run(|run| run.protocol = protocol);
    Ok(0)
}

/// The choice is checked and then has no effect: every copy holds all of the primary's writes.
fn set_repl(lua: &mut Lua) -> Fallible<Index> {
    match only_integer(lua, "set_repl")? {
        0..=3 => Ok(0),
        _ => {
            Err(Fault::reply("Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE."))
        }
    }
}

fn acl_check_cmd(lua: &mut Lua) -> Fallible<Index> {
    let mut request = Words::default();
    read_request(lua, &mut request).map_err(Fault::Reply)?;
    let verdict = lua.with_run(|run| run.may_run(request.args())).ok_or_else(|| {
        Fault::reply(format_args!("Invalid command passed to {}.acl_check_cmd()", own_name(lua)))
    })?;
    lua.give(Value::Boolean(verdict.map_err(Fault::Reply)?))
}
