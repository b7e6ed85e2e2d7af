//! Compiling and calling Lua functions, and describing those that are running.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem;
use std::time::Duration;

use mlua::ffi::{self, lua_Debug, lua_State};
use rustix::time::{ClockId, clock_gettime};

use super::super::fault::{Fallible, Fault};
use super::{Index, Lua, Value};

pub const ALL_RESULTS: c_int = ffi::LUA_MULTRET;
/// The compiler cannot be interrupted.
pub const MAX_SOURCE_LEN: usize = 64 << 20;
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
    pub fn call(&mut self, arguments: c_int, results: c_int) -> Fallible {
        self.call_protected(arguments, results, 0)
    }

    #[inline]
    pub fn call_with_handler(&mut self, arguments: c_int, results: c_int, handler: Index) -> Fallible {
        let handler = self.slot(handler);
        assert!(handler < self.top().saturating_sub(arguments), "the handler must lie below the function");
        self.call_protected(arguments, results, handler)
    }

    #[inline(always)]
    fn call_protected(&mut self, arguments: c_int, results: c_int, handler: Index) -> Fallible {
        assert!(arguments >= 0 && results >= ALL_RESULTS, "a count is negative");
        self.prepare_to_change(self.top() - arguments);
        self.check_no_traversal();
        self.make_room(results.saturating_sub(arguments));
        self.protected(|| api!(self, lua_pcall, arguments, results, handler))
    }

    /// `get`, with metamethods.
    pub fn index(&mut self, table: Index) -> Fallible {
        let table = self.slot(table);
        if !self.get_metatable(table) {
            self.get(table);
            return Ok(());
        }
        self.pop(1);
        self.claim_slot();
        api!(self, lua_pushcfunction, index_with_metamethods);
        self.insert(-2);
        self.push_copy(table);
        self.insert(-2);
        self.call(2, 1)
    }

    /// Pushes the function. Bytecode is refused, as Lua does not check it.
    pub fn compile(&self, source: &[u8], name: &[u8]) -> Fallible {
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
                self.make_room(1);
                let compiled = self
                    .protected(|| api!(self, lua_load, read_source, (&raw mut source).cast(), name.as_ptr()));
                if !source.was_cut_short {
                    return compiled;
                }
                api!(self, lua_settop, -2);
                self.top.set(self.top() - 1);
                "the source takes more than 3 seconds to compile"
            }
        };
        self.push(Value::Text(complaint.as_bytes()));
        Err(Fault::Raised)
    }

    #[inline]
    fn protected(&self, body: impl FnOnce() -> c_int) -> Fallible {
        self.shared.lua_is_running.set(true);
        let status = body();
        self.shared.lua_is_running.set(false);
        self.top.set(api!(self, lua_gettop));
        if status == ffi::LUA_OK { Ok(()) } else { Err(Fault::Raised) }
    }

    /// Pops a table, to be the globals of the function at `index`.
    pub fn set_environment(&mut self, index: Index) {
        let function = self.slot(index);
        self.check_table(-1);
        self.release_slots(1);
        api!(self, lua_setfenv, function);
    }

    /// Describes the function that is `level` calls below the running one.
    pub fn frame(&self, level: c_int) -> Option<Frame> {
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
