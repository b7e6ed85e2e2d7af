//! The Lua interpreter, behind a checked stack.
//!
//! The sandbox is built with mlua's safe API. What runs with a script uses the C API, because by callgrind the
//! safe one takes 10,600 instructions instead of 6,100 for `return redis.call('get', KEYS[1])`, without the
//! command itself, twice as many for a reply of 100 strings, and 140 more for each call of a native function.
//! It also raises a native function's errors as userdata, where scripts expect strings and tables, and cannot
//! end a compilation early.
//!
//! Code outside this module cannot misuse the C API:
//!
//! - A string's bytes borrow the `Lua`, and whatever takes a value off the stack needs it mutably. Bytes that
//!   must last longer are pinned, and their slot cannot change until the function returns.
//! - Every index is checked, and so is the type of every table. A push makes its own room. A mistake panics.
//! - Lua reports an error with `longjmp`, which must not cross a Rust frame that owns anything. So calls are
//!   protected, and nothing else can fail: table access is raw, keys are checked, and the allocator refuses only
//!   while Lua's own code runs. A native function returns its `Fault`, which is raised once its frames are gone.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::ptr;
use std::rc::Rc;

use mlua::ffi::{self, lua_State};

use super::run::Run;

/// Calls the C API on the state of a `Vm`, a `Thread` or a `Lua`.
macro_rules! api {
    ($lua:expr, $function:ident $(, $argument:expr)*) => {{
        // SAFETY: the state is alive, and the caller has made the checks that the top of this file lists.
        unsafe { ffi::$function($lua.raw $(, $argument)*) }
    }};
}

// Below the macro, which they use.
mod calls;
mod limits;
mod natives;
mod setup;
mod tables;
#[cfg(test)]
mod tests;
mod values;

pub use calls::{ALL_RESULTS, MAX_SOURCE_LEN};
pub use limits::MEMORY_LIMIT;
pub use natives::{Guard, Native, upvalue};
pub use setup::Setup;

/// A place on the stack: from 1 upwards, or from -1 at the top.
pub type Index = c_int;

#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    Text(&'a [u8]),
    Table,
    Function,
    /// `cjson.null`.
    Null,
    Coroutine,
}

/// A value that is kept from the collector until it is released.
#[derive(Clone, Copy)]
pub struct Kept(c_int);

#[derive(Default)]
struct Shared {
    used: Cell<usize>,
    lua_is_running: Cell<bool>,
    steps: Cell<usize>,
    run: Cell<*mut c_void>,
    main: Cell<*mut lua_State>,
    /// The instructions between two ticks, which only falls during a run.
    hook_interval: Cell<c_int>,
}

pub struct Vm {
    raw: *mut lua_State,
    /// The allocator points to it too.
    shared: Rc<Shared>,
}

/// The coroutine that is running, without its stack: its limits, and the `Run` that it belongs to.
#[derive(Clone, Copy)]
pub struct Thread<'a> {
    raw: *mut lua_State,
    shared: &'a Shared,
}

/// The stack of the function that is running. There is only one for each call.
pub struct Lua<'a> {
    thread: Thread<'a>,
    /// Always what `lua_gettop` would give.
    top: Cell<Index>,
    /// The stack is known to have this many slots.
    capacity: Cell<Index>,
    /// The slots up to this one may be neither popped nor overwritten.
    pinned: Cell<Index>,
    /// A slot that is known to hold a table, or 0. It spares most checks a call.
    known_table: Cell<Index>,
    /// Where the innermost traversal of a table has its key, or 0.
    traversal_key: Index,
    has_upvalues: bool,
}

impl<'a> Deref for Lua<'a> {
    type Target = Thread<'a>;

    #[inline]
    fn deref(&self) -> &Thread<'a> {
        &self.thread
    }
}

impl<'a> Lua<'a> {
    /// `free` is how many slots Lua has promised above `top`.
    #[inline]
    fn new(thread: Thread<'a>, top: Index, free: c_int, has_upvalues: bool) -> Self {
        let (top, capacity) = (Cell::new(top), Cell::new(top + free));
        let (pinned, known_table) = (Cell::new(0), Cell::new(0));
        Lua { thread, top, capacity, pinned, known_table, traversal_key: 0, has_upvalues }
    }

    #[inline]
    pub fn thread(&self) -> Thread<'a> {
        self.thread
    }
}

impl Vm {
    #[inline]
    pub fn thread(&self) -> Thread<'_> {
        Thread { raw: self.raw, shared: &self.shared }
    }

    /// An empty stack.
    #[inline]
    pub fn lua(&mut self) -> Lua<'_> {
        api!(self, lua_settop, 0);
        Lua::new(self.thread(), 0, ffi::LUA_MINSTACK, false)
    }

    /// Lends `run` to the native functions for as long as `body` takes.
    #[inline]
    pub fn enter<T>(&mut self, run: &mut Run, body: impl FnOnce(&mut Lua) -> T) -> T {
        /// Ends the loan even if `body` panics.
        struct Loan<'a>(Thread<'a>);

        impl Drop for Loan<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.shared.run.set(ptr::null_mut());
                self.0.reset_hook();
            }
        }

        let mut lua = self.lua();
        let _loan = Loan(lua.thread);
        lua.shared.run.set(ptr::from_mut(run).cast());
        body(&mut lua)
    }

    pub fn release(&mut self, kept: Kept) {
        api!(self.lua(), luaL_unref, ffi::LUA_REGISTRYINDEX, kept.0);
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        api!(self, lua_close);
    }
}

impl Thread<'_> {
    #[inline]
    pub fn with_run<T>(self, body: impl FnOnce(&mut Run) -> T) -> T {
        let run = self.shared.run.replace(ptr::null_mut());
        // SAFETY: `enter` holds the only borrow, and the pointer is out of reach until `body` returns.
        let result = body(unsafe { run.cast::<Run>().as_mut() }.expect("a script is running"));
        self.shared.run.set(run);
        result
    }
}
