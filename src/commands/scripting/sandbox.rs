//! What a script can reach, and why it cannot leave a mark there.
//!
//! Lua 5.1 has no read-only tables. So a script sees only empty proxies, whose hidden metatables read
//! from the real tables and refuse writes. The functions that ignore metatables are guarded to do likewise.

use mlua::{IntoLua, Table};

use super::api;
use super::fault::{Fallible, Fault};
use super::library::{base, bit, json, math, msgpack, strings, structs};
use super::vm::{Guard, Index, Kept, Lua, MEMORY_LIMIT, Native, Setup, Value, Vm, upvalue};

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
    ("rawset", refuse_proxy),
    ("setmetatable", refuse_proxy),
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
    /// The globals of libraries: a proxy for `globals`, or for `load_time_globals` while one loads.
    pub library_globals: Kept,
    /// The strings `KEYS` and `ARGV`, which would otherwise be hashed twice for each run.
    pub argument_names: [Kept; 2],
    load_time_globals: Kept,
    json_settings: Kept,
}

impl Sandbox {
    #[allow(unsafe_code)]
    pub fn create() -> (Vm, Sandbox) {
        // SAFETY: a `Sandbox` holds no mlua handle. `newproxy` and Lua's own loaders are not in `FROM_LUA`.
        unsafe { Vm::new(Sandbox::install) }
    }

    fn install(setup: &Setup) -> mlua::Result<Sandbox> {
        let (from_lua, globals, json_settings) =
            (setup.globals(), setup.create_table()?, setup.create_table()?);
        for &name in FROM_LUA {
            globals.raw_set(name, from_lua.raw_get::<mlua::Value>(name)?)?;
        }
        extend(setup, &globals, BASE_GUARDS, base::FUNCTIONS)?;
        globals.raw_set("pairs", setup.native(pairs, globals.raw_get::<mlua::Function>("next")?)?)?;

        for (name, guards, natives) in [
            ("table", TABLE_GUARDS, &[][..]),
            ("coroutine", COROUTINE_GUARDS, &[]),
            ("string", &[], strings::FUNCTIONS),
            ("math", &[], math::FUNCTIONS),
            ("os", &[], base::OS),
            ("bit", &[], bit::FUNCTIONS),
            ("struct", &[], structs::FUNCTIONS),
            ("cmsgpack", &[], msgpack::FUNCTIONS),
        ] {
            let library =
                from_lua.raw_get::<Option<Table>>(name)?.map_or_else(|| setup.create_table(), Ok)?;
            extend(setup, &library, guards, natives)?;
            globals.raw_set(name, read_only(setup, &library)?)?;
        }
        let cjson = setup.native(json::create_library, ())?.call(&json_settings)?;
        globals.raw_set("cjson", read_only(setup, &cjson)?)?;

        let load_time_globals = setup.create_table()?;
        for name in api::NAMES {
            globals.raw_set(name, read_only(setup, &api::table_for_scripts(setup, name)?)?)?;
            let for_libraries = api::table_for_libraries(setup, name)?;
            refuse_unknown_names(setup, &for_libraries)?;
            load_time_globals.raw_set(name, read_only(setup, &for_libraries)?)?;
        }
        hide_string_metatable(setup, &globals)?;
        refuse_unknown_names(setup, &globals)?;
        refuse_unknown_names(setup, &load_time_globals)?;

        let script_globals = read_only(setup, &globals)?;
        globals.raw_set("_G", &script_globals)?;
        setup.set_globals(script_globals)?;
        Ok(Sandbox {
            library_globals: setup.keep(read_only(setup, &globals)?)?,
            globals: setup.keep(globals)?,
            argument_names: [setup.keep("KEYS")?, setup.keep("ARGV")?],
            load_time_globals: setup.keep(load_time_globals)?,
            json_settings: setup.keep(json_settings)?,
        })
    }

    pub fn set_loading(&self, lua: &mut Lua, is_loading: bool) {
        lua.push_kept(self.library_globals);
        lua.get_metatable(-1);
        lua.push_kept(if is_loading { self.load_time_globals } else { self.globals });
        lua.set_field("__index");
        lua.pop(2);
    }

    /// Undoes all that a run can change, so that it does not matter which shard the next one is on.
    #[inline]
    pub fn clean_up(&self, vm: &mut Vm, was_tuned: bool) {
        let mut lua = vm.lua();
        lua.push_kept(self.globals);
        for name in self.argument_names {
            lua.push_kept(name);
            lua.push(Value::Nil);
            lua.set(1).expect("the key is a string");
        }
        if was_tuned {
            lua.reset_collector();
            lua.push_kept(self.json_settings);
            json::reset(&mut lua);
        }
    }
}

fn extend(
    setup: &Setup,
    table: &Table,
    guards: &[(&str, Guard)],
    natives: &[(&str, Native)],
) -> mlua::Result<()> {
    for &(name, guard) in guards {
        table.raw_set(name, setup.guarded(table.raw_get(name)?, guard)?)?;
    }
    natives.iter().try_for_each(|&(name, native)| table.raw_set(name, setup.native(native, ())?))
}

/// A proxy for `table`, whose `getmetatable` is another, empty one.
fn read_only(setup: &Setup, table: &Table) -> mlua::Result<Table> {
    create_proxy(setup, table, create_proxy(setup, &setup.create_table()?, false)?)
}

fn create_proxy(setup: &Setup, table: &Table, shown_metatable: impl IntoLua) -> mlua::Result<Table> {
    let (proxy, metatable) = (setup.create_table()?, setup.create_table()?);
    metatable.raw_set("__index", table)?;
    metatable.raw_set("__newindex", setup.native(|_| Err(Fault::message(READ_ONLY)), ())?)?;
    metatable.raw_set("__metatable", shown_metatable)?;
    metatable.raw_set(setup.mark()?, true)?;
    proxy.set_metatable(Some(metatable))?;
    Ok(proxy)
}

fn hide_string_metatable(setup: &Setup, globals: &Table) -> mlua::Result<()> {
    let shown = setup.create_table_from([("__index", globals.raw_get::<Table>("string")?)])?;
    let metatable = setup.type_metatable::<mlua::LuaString>().expect("the string library is open");
    metatable.raw_set("__metatable", read_only(setup, &shown)?)
}

fn refuse_unknown_names(setup: &Setup, table: &Table) -> mlua::Result<()> {
    let refuse: Native = |lua| {
        let name = lua.as_text(2).unwrap_or(lua.type_name(2).as_bytes());
        let name = String::from_utf8_lossy(&name[..name.len().min(256)]);
        Err(Fault::message(format_args!("Script attempted to access nonexistent global variable '{name}'")))
    };
    table.set_metatable(Some(setup.create_table_from([("__index", setup.native(refuse, ())?)])?))
}

/// Whether the first argument is a proxy. If so, its metatable is left on top.
#[inline]
fn is_proxy(lua: &mut Lua) -> bool {
    if !lua.get_metatable(1) {
        return false;
    }
    lua.push_mark();
    lua.get(-2);
    let is_marked = lua.is_truthy(-1);
    lua.pop(if is_marked { 1 } else { 2 });
    is_marked
}

fn see_through(lua: &mut Lua) -> Fallible {
    if is_proxy(lua) {
        lua.field(-1, "__index");
        lua.replace(1);
        lua.pop(1);
    }
    Ok(())
}

fn refuse_proxy(lua: &mut Lua) -> Fallible {
    if is_proxy(lua) { Err(Fault::Plain(READ_ONLY.into())) } else { Ok(()) }
}

fn pairs(lua: &mut Lua) -> Fallible<Index> {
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

fn check_length(lua: &mut Lua) -> Fallible {
    let len = lua.len(1);
    if len > MAX_ITEMS { Err(Fault::argument(1, "array too big")) } else { lua.spend(len.min(64), 0) }
}

fn check_insert(lua: &mut Lua) -> Fallible {
    refuse_proxy(lua)?;
    let is_far = |position: f64| !(-65_536.0..=f64::from(i32::MAX - 1)).contains(&position);
    if lua.top() == 3 && lua.as_number(2).is_some_and(is_far) {
        return Err(Fault::argument(2, "position out of bounds"));
    }
    check_length(lua)
}

/// Lua works out the count in an `int`, which must not overflow.
fn check_unpack(lua: &mut Lua) -> Fallible {
    let is_far = |bound: f64| !(-1e9..=1e9).contains(&bound);
    if [2, 3].into_iter().any(|index| lua.as_number(index).is_some_and(is_far)) {
        return Err(Fault::message("too many results to unpack"));
    }
    check_length(lua)
}
