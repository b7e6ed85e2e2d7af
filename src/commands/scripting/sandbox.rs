//! What a script can reach, and why it cannot leave a mark there.
//!
//! Lua 5.1 has no read-only tables. So a script sees only empty stand-ins, whose hidden metatables read
//! from the real tables and refuse writes. The functions that ignore metatables are guarded to do likewise.

use super::api;
use super::fault::{Fallible, Fault};
use super::library::{base, bit, json, math, msgpack, strings, structs};
use super::vm::{GLOBALS, Guard, Index, Kept, Lua, MEMORY_LIMIT, Value, upvalue};

const READ_ONLY: &str = "Attempt to modify a readonly table";

/// The part of Lua's base library that is kept.
#[rustfmt::skip]
const FROM_LUA: &[&str] = &[
    "_VERSION", "assert", "collectgarbage", "error", "gcinfo", "getmetatable", "ipairs", "next", "rawequal",
    "rawget", "rawset", "select", "setmetatable", "tonumber", "tostring", "type", "unpack",
];

const BASE_GUARDS: &[(&str, Guard)] = &[
    ("next", see_through),
    ("rawget", see_through),
    ("rawset", refuse_stand_in),
    ("setmetatable", refuse_stand_in),
    ("unpack", check_unpack),
    ("collectgarbage", |lua| {
        lua.with_run(|run| run.has_tuned = true);
        lua.tick()
    }),
];

const TABLE_GUARDS: &[(&str, Guard)] = &[
    ("insert", check_insert),
    ("remove", check_length),
    ("foreachi", check_length),
    ("sort", |lua| check_length(lua).and_then(|()| lua.tick())),
    ("concat", |lua| lua.spend(1024, 0)),
];

/// Each coroutine counts its own instructions, so many short ones would never reach the hook.
const COROUTINE_GUARDS: &[(&str, Guard)] = &[("create", |lua| lua.tick()), ("wrap", |lua| lua.tick())];

pub struct Sandbox {
    /// The real table.
    pub globals: Kept,
    /// The globals of libraries: a stand-in for `globals`, or for `load_time_globals` while one loads.
    pub library_globals: Kept,
    load_time_globals: Kept,
    json_settings: Kept,
}

impl Sandbox {
    pub fn install(lua: Lua) -> Sandbox {
        lua.push(Value::Table);
        let json_settings = lua.top();
        lua.push(Value::Table);
        let globals = lua.top();
        for name in FROM_LUA {
            lua.field(GLOBALS, name);
            lua.set_field(name);
        }
        add_guards(lua, BASE_GUARDS);
        lua.put_natives(base::FUNCTIONS);
        lua.field(globals, "next");
        lua.push_closure(pairs, 1);
        lua.set_field("pairs");

        let add_library = |name: &str, push: &dyn Fn()| {
            push();
            make_read_only(lua);
            lua.set_field(name);
        };
        for (name, guards, natives) in [
            ("table", TABLE_GUARDS, &[][..]),
            ("coroutine", COROUTINE_GUARDS, &[]),
            ("string", &[], strings::FUNCTIONS),
            ("math", &[], math::FUNCTIONS),
        ] {
            add_library(name, &|| {
                lua.field(GLOBALS, name);
                add_guards(lua, guards);
                lua.put_natives(natives);
            });
        }
        for (name, natives) in [
            ("os", base::OS),
            ("bit", bit::FUNCTIONS),
            ("struct", structs::FUNCTIONS),
            ("cmsgpack", msgpack::FUNCTIONS),
        ] {
            add_library(name, &|| {
                lua.push(Value::Table);
                lua.put_natives(natives);
            });
        }
        add_library("cjson", &|| json::push_library(lua, json_settings));
        api::NAMES.iter().for_each(|name| add_library(name, &|| api::push_for_scripts(lua, name)));
        hide_string_metatable(lua, globals);
        refuse_unknown_names(lua);

        lua.push_copy(globals);
        make_read_only(lua);
        lua.push_copy(-1);
        lua.replace(GLOBALS);
        lua.set_field("_G");
        lua.push_copy(globals);
        make_read_only(lua);
        let library_globals = lua.keep();

        lua.push(Value::Table);
        for name in api::NAMES {
            add_library(name, &|| {
                api::push_for_libraries(lua, name);
                refuse_unknown_names(lua);
            });
        }
        refuse_unknown_names(lua);
        Sandbox {
            load_time_globals: lua.keep(),
            globals: lua.keep(),
            json_settings: lua.keep(),
            library_globals,
        }
    }

    pub fn set_loading(&self, lua: Lua, is_loading: bool) {
        lua.push_kept(self.library_globals);
        lua.get_metatable(-1);
        lua.push_kept(if is_loading { self.load_time_globals } else { self.globals });
        lua.set_field("__index");
        lua.pop(2);
    }

    /// Undoes all that a run can change, so that it does not matter which shard the next one is on.
    #[inline]
    pub fn clean_up(&self, lua: Lua, was_tuned: bool) {
        lua.push_kept(self.globals);
        lua.put("KEYS", Value::Nil);
        lua.put("ARGV", Value::Nil);
        if was_tuned {
            lua.reset_collector();
            lua.push_kept(self.json_settings);
            json::reset(lua);
        }
        lua.set_top(0);
    }
}

/// To the table on top.
fn add_guards(lua: Lua, guards: &[(&str, Guard)]) {
    for &(name, guard) in guards {
        lua.field(lua.top(), name);
        lua.guard(guard);
        lua.set_field(name);
    }
}

/// Replaces the table on top with a stand-in, whose `getmetatable` is another, empty one.
fn make_read_only(lua: Lua) {
    replace_with_stand_in(lua, || {
        lua.push(Value::Table);
        replace_with_stand_in(lua, || lua.push(Value::Boolean(false)));
    });
}

fn replace_with_stand_in(lua: Lua, push_shown_metatable: impl FnOnce()) {
    lua.push(Value::Table);
    lua.push(Value::Table);
    lua.push_copy(-3);
    lua.set_field("__index");
    lua.put_natives(&[("__newindex", |_| Err(Fault::message(READ_ONLY)))]);
    push_shown_metatable();
    lua.set_field("__metatable");
    // The mark is a value that no script can get hold of.
    lua.push_copy(mlua::ffi::LUA_REGISTRYINDEX);
    lua.push(Value::Boolean(true));
    lua.set(-3);
    lua.set_metatable(-2);
    lua.replace(-2);
}

fn hide_string_metatable(lua: Lua, globals: Index) {
    lua.push(Value::Text(b""));
    lua.get_metatable(-1);
    lua.push(Value::Table);
    lua.field(globals, "string");
    lua.set_field("__index");
    make_read_only(lua);
    lua.set_field("__metatable");
    lua.pop(2);
}

/// In the table on top.
fn refuse_unknown_names(lua: Lua) {
    lua.push(Value::Table);
    lua.put_natives(&[("__index", |lua| {
        let name = lua.as_text(2).unwrap_or(lua.type_name(2).as_bytes());
        let name = String::from_utf8_lossy(&name[..name.len().min(256)]);
        Err(Fault::message(format_args!("Script attempted to access nonexistent global variable '{name}'")))
    })]);
    lua.set_metatable(-2);
}

/// Whether the first argument is one. If so, its metatable is left on top.
#[inline]
fn is_stand_in(lua: Lua) -> bool {
    if lua.top() == 0 || !lua.get_metatable(1) {
        return false;
    }
    lua.push_copy(mlua::ffi::LUA_REGISTRYINDEX);
    lua.get(-2);
    let is_marked = lua.is_truthy(-1);
    lua.pop(if is_marked { 1 } else { 2 });
    is_marked
}

fn see_through(lua: Lua) -> Fallible {
    if is_stand_in(lua) {
        lua.field(lua.top(), "__index");
        lua.replace(1);
        lua.pop(1);
    }
    Ok(())
}

fn refuse_stand_in(lua: Lua) -> Fallible {
    if is_stand_in(lua) { Err(Fault::Plain(READ_ONLY.into())) } else { Ok(()) }
}

fn pairs(lua: Lua) -> Fallible<Index> {
    if lua.value(1) != Value::Table {
        return Err(lua.wrong_type(1, "table"));
    }
    lua.push_copy(upvalue(1));
    lua.push_copy(1);
    lua.push(Value::Nil);
    Ok(3)
}

/// More items than this cannot fit, but a table with holes can claim them, and Lua would loop over each.
const MAX_ITEMS: usize = MEMORY_LIMIT / 16;

fn check_length(lua: Lua) -> Fallible {
    let len = if lua.value(1) == Value::Table { lua.len(1) } else { 0 };
    if len > MAX_ITEMS { Err(Fault::argument(1, "array too big")) } else { lua.spend(len.min(64), 0) }
}

fn check_insert(lua: Lua) -> Fallible {
    refuse_stand_in(lua)?;
    let is_far = |position: f64| !(-65_536.0..=f64::from(i32::MAX - 1)).contains(&position);
    if lua.top() == 3 && lua.as_number(2).is_some_and(is_far) {
        return Err(Fault::argument(2, "position out of bounds"));
    }
    check_length(lua)
}

/// Lua works out the count in an `int`, which must not overflow.
fn check_unpack(lua: Lua) -> Fallible {
    let is_far = |bound: f64| !(-1e9..=1e9).contains(&bound);
    if [2, 3].into_iter().any(|index| lua.as_number(index).is_some_and(is_far)) {
        return Err(Fault::message("too many results to unpack"));
    }
    check_length(lua)
}
