//! Compiling and calling Lua functions, and describing those that are running.

use std::ffi::{CStr, CString, c_int};
use std::mem;

use mlua::ffi::{self, lua_Debug, lua_State};

use super::{Fallible, Fault, Index, Lua, MAX_SOURCE_LEN, Value};

unsafe extern "C-unwind" fn index_with_metamethods(raw: *mut lua_State) -> c_int {
    // SAFETY: it is called with a table and a key, and this frame owns nothing.
    unsafe { ffi::lua_gettable_(raw, 1) };
    1
}

/// Functions. On failure each leaves the error on top and gives `Fault::Raised`.
impl Lua<'_> {
    pub fn call(self, arguments: c_int, results: c_int) -> Fallible {
        self.call_with_handler(arguments, results, 0)
    }

    #[inline]
    pub fn call_with_handler(self, arguments: c_int, results: c_int, handler: Index) -> Fallible {
        self.protected(|| api!(self, lua_pcall, arguments, results, handler))
    }

    /// `get`, with metamethods. `table` counts from the bottom.
    pub fn index(self, table: Index) -> Fallible {
        if !self.get_metatable(table) {
            self.get(table);
            return Ok(());
        }
        self.pop(1);
        api!(self, lua_pushcfunction, index_with_metamethods);
        self.insert(-2);
        self.push_copy(table);
        self.insert(-2);
        self.call(2, 1)
    }

    /// Pushes the function. Bytecode is refused, as Lua does not check it.
    pub fn compile(self, source: &[u8], name: &[u8]) -> Fallible {
        let complaint = match source {
            [0x1b, ..] => "binary chunks cannot be loaded",
            _ if source.len() > MAX_SOURCE_LEN => "the source is longer than 64 MiB",
            _ => {
                let name = CString::new(name.split(|&byte| byte == 0).next().unwrap_or_default());
                let (name, start) = (name.expect("it ends before any zero byte"), source.as_ptr().cast());
                return self.protected(|| api!(self, luaL_loadbuffer, start, source.len(), name.as_ptr()));
            }
        };
        self.push(Value::Text(complaint.as_bytes()));
        Err(Fault::Raised)
    }

    #[inline]
    fn protected(self, body: impl FnOnce() -> c_int) -> Fallible {
        self.shared.lua_is_running.set(true);
        let status = body();
        self.shared.lua_is_running.set(false);
        if status == ffi::LUA_OK { Ok(()) } else { Err(Fault::Raised) }
    }

    /// Pops a table, to be the globals of the function at `index`.
    pub fn set_environment(self, index: Index) {
        api!(self, lua_setfenv, index);
    }

    /// Describes the function that is `level` calls below the running one.
    pub fn frame(self, level: c_int) -> Option<Frame> {
        // SAFETY: zeroes are valid for its numbers and pointers.
        let mut debug: lua_Debug = unsafe { mem::zeroed() };
        if api!(self, lua_getstack, level, &mut debug) == 0 {
            return None;
        }
        api!(self, lua_getinfo, c"Sln".as_ptr(), &mut debug);
        let text = |start: *const std::ffi::c_char| {
            // SAFETY: Lua has just filled in each of them with a C string or null.
            (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_bytes())
        };
        let [source, short_source, name] =
            [debug.source, debug.short_src.as_ptr(), debug.name].map(|start| {
                let text = text(start).unwrap_or(b"?");
                String::from_utf8_lossy(&text[..text.len().min(256)]).into_owned()
            });
        let line = u32::try_from(debug.currentline).ok();
        Some(Frame { source, short_source, name, line, is_method: text(debug.namewhat) == Some(b"method") })
    }
}

pub struct Frame {
    pub source: String,
    pub short_source: String,
    pub name: String,
    /// A native function has none.
    pub line: Option<u32>,
    pub is_method: bool,
}
