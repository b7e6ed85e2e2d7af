//! Compiling and calling Lua functions, and describing those that are running.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem;
use std::time::Duration;

use mlua::ffi::{self, lua_Debug, lua_State};
use rustix::time::{ClockId, clock_gettime};

use super::{Fallible, Fault, Index, Lua, MAX_SOURCE_LEN, Value};

/// Lua's compiler is quadratic in a long chain of conditions, and no hook runs inside it.
const COMPILE_TIME_LIMIT: Duration = Duration::from_secs(3);

/// Gives the compiler its source in pieces, and ends it early once the time is up.
struct Source<'a> {
    unread: &'a [u8],
    deadline: Duration,
    was_cut_short: bool,
}

/// Unlike the wall clock, it does not make a busy machine refuse what an idle one takes.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

unsafe extern "C-unwind" fn read_source(
    _: *mut lua_State,
    source: *mut c_void,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: `compile` passes its `Source` and leaves it alone meanwhile, and Lua passes a place for the length.
    let (source, len) = unsafe { (&mut *source.cast::<Source>(), &mut *len) };
    source.was_cut_short |= !source.unread.is_empty() && thread_time() > source.deadline;
    *len = if source.was_cut_short { 0 } else { source.unread.len().min(1024) };
    let piece;
    (piece, source.unread) = source.unread.split_at(*len);
    piece.as_ptr().cast()
}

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
                let name = name.expect("it ends before any zero byte");
                let mut source = Source {
                    unread: source,
                    deadline: thread_time() + COMPILE_TIME_LIMIT,
                    was_cut_short: false,
                };
                let compiled = self
                    .protected(|| api!(self, lua_load, read_source, (&raw mut source).cast(), name.as_ptr()));
                if !source.was_cut_short {
                    return compiled;
                }
                api!(self, lua_settop, -2);
                "the source takes more than 3 seconds to compile"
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
