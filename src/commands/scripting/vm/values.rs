//! Values on Lua's stack and in its tables.

use std::ffi::{CStr, c_int, c_void};
use std::{ptr, slice};

use mlua::ffi;

use super::{Fallible, Fault, Guard, Index, Kept, Lua, Native, Value, call_guarded, call_native};

/// The stack.
impl<'a> Lua<'a> {
    #[inline]
    pub fn top(self) -> Index {
        api!(self, lua_gettop)
    }

    #[inline]
    pub fn set_top(self, top: Index) {
        api!(self, lua_settop, top);
    }

    #[inline]
    pub fn pop(self, count: c_int) {
        self.set_top(-count - 1);
    }

    #[inline]
    pub fn reserve(self, slots: c_int) -> Fallible {
        // The spare slots are for reporting an error.
        if api!(self, lua_checkstack, slots + 4) == 0 {
            Err(Fault::message("stack overflow"))
        } else {
            Ok(())
        }
    }

    /// Moves the top value down to `index`.
    pub fn insert(self, index: Index) {
        api!(self, lua_insert, index);
    }

    /// Pops a value into `index`.
    pub fn replace(self, index: Index) {
        api!(self, lua_replace, index);
    }

    #[inline]
    pub fn value(self, index: Index) -> Value<'a> {
        match api!(self, lua_type, index) {
            ffi::LUA_TBOOLEAN => Value::Boolean(api!(self, lua_toboolean, index) != 0),
            ffi::LUA_TNUMBER => Value::Number(api!(self, lua_tonumber, index)),
            ffi::LUA_TSTRING => self.as_text(index).map_or(Value::Nil, Value::Text),
            ffi::LUA_TTABLE => Value::Table,
            ffi::LUA_TFUNCTION => Value::Function,
            ffi::LUA_TLIGHTUSERDATA => Value::Null,
            ffi::LUA_TTHREAD => Value::Coroutine,
            _ => Value::Nil,
        }
    }

    /// A number is turned into a string where it stands.
    #[inline]
    pub fn as_text(self, index: Index) -> Option<&'a [u8]> {
        let mut len = 0;
        let start = api!(self, lua_tolstring, index, &mut len);
        // SAFETY: Lua never moves a string, and keeps it while it is on the stack.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), len) })
    }

    /// A string that spells a number counts as one.
    #[inline]
    pub fn as_number(self, index: Index) -> Option<f64> {
        (api!(self, lua_isnumber, index) != 0).then(|| api!(self, lua_tonumber, index))
    }

    pub fn type_name(self, index: Index) -> &'static str {
        let name = api!(self, luaL_typename, index);
        // SAFETY: the names are constants.
        unsafe { CStr::from_ptr(name) }.to_str().expect("they are ASCII")
    }

    /// Only `Text` needs memory, and only the simple kinds can be made from a `Value`.
    #[inline]
    pub fn push(self, value: Value) {
        match value {
            Value::Nil => api!(self, lua_pushnil),
            Value::Boolean(value) => api!(self, lua_pushboolean, value.into()),
            Value::Number(number) => api!(self, lua_pushnumber, number),
            Value::Text(text) => _ = api!(self, lua_pushlstring, text.as_ptr().cast(), text.len()),
            Value::Table => self.push_table(0, 0),
            Value::Null => api!(self, lua_pushlightuserdata, ptr::null_mut()),
            Value::Function | Value::Coroutine => unreachable!("it is not a simple value"),
        }
    }

    #[inline]
    pub fn push_table(self, items: usize, fields: usize) {
        // A claimed length is only a hint.
        api!(self, lua_createtable, items.min(1024) as c_int, fields.min(64) as c_int);
    }

    #[inline]
    pub fn push_copy(self, index: Index) {
        api!(self, lua_pushvalue, index);
    }

    /// Pops `upvalues` values into the new function.
    pub fn push_closure(self, native: Native, upvalues: c_int) {
        api!(self, lua_pushlightuserdata, native as *mut c_void);
        self.insert(-upvalues - 1);
        api!(self, lua_pushcclosure, call_native, upvalues + 1);
    }

    /// Wraps the function on top, which is one of Lua's own that has no upvalues.
    pub fn guard(self, guard: Guard) {
        api!(self, lua_pushlightuserdata, guard as *mut c_void);
        self.insert(-2);
        api!(self, lua_pushcclosure, call_guarded, 2);
    }

    /// Pops the value.
    pub fn keep(self) -> Kept {
        Kept(api!(self, luaL_ref, ffi::LUA_REGISTRYINDEX))
    }

    #[inline]
    pub fn push_kept(self, kept: Kept) {
        self.get_item(ffi::LUA_REGISTRYINDEX, kept.0);
    }

    pub fn release(self, kept: Kept) {
        api!(self, luaL_unref, ffi::LUA_REGISTRYINDEX, kept.0);
    }
}

/// Tables, without their metamethods.
impl Lua<'_> {
    /// Replaces the key on top with its value.
    #[inline]
    pub fn get(self, table: Index) {
        api!(self, lua_rawget_, table);
    }

    /// Pops a key, which is neither nil nor NaN, and a value.
    #[inline]
    pub fn set(self, table: Index) {
        api!(self, lua_rawset, table);
    }

    #[inline]
    pub fn get_item(self, table: Index, position: c_int) {
        api!(self, lua_rawgeti_, table, position);
    }

    #[inline]
    pub fn set_item(self, table: Index, position: c_int) {
        api!(self, lua_rawseti_, table, position);
    }

    /// Replaces the key on top with the next key and its value, or pops it at the end.
    #[inline]
    pub fn next(self, table: Index) -> bool {
        api!(self, lua_next, table) != 0
    }

    #[inline]
    pub fn len(self, table: Index) -> usize {
        api!(self, lua_objlen, table)
    }

    /// Pushes nothing if there is none.
    #[inline]
    pub fn get_metatable(self, index: Index) -> bool {
        api!(self, lua_getmetatable, index) != 0
    }

    pub fn set_metatable(self, index: Index) {
        api!(self, lua_setmetatable, index);
    }
}
