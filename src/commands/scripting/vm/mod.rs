//! The Lua interpreter, through its C API.
//!
//! Lua reports an error with `longjmp`, which must not cross a Rust frame that owns anything. So Rust uses
//! only operations that cannot fail: raw table access, and calls that are protected. Allocation is made
//! infallible too: the memory limit is enforced by the allocator only while Lua's own code runs, and Rust
//! asks `afford` instead. A native function returns its `Fault`, which is raised once its frames are gone.
//!
//! Callers keep the C API's discipline, which debug builds of Lua assert: indexes are valid, more than 20
//! slots are reserved first, and the bytes of a string are used only while it stays on the stack.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use mlua::ffi::{self, lua_Debug, lua_State};

use super::fault::{Fallible, Fault};
use super::run::Run;

/// For each shard's interpreter. It also bounds a script's reply and the arguments of one command.
pub const MEMORY_LIMIT: usize = 1 << 30;
/// The compiler cannot be interrupted.
pub const MAX_SOURCE_LEN: usize = 64 << 20;
const INSTRUCTIONS_PER_TICK: c_int = 250;
/// One instruction can copy a whole string, so ticks come closer once a run has made a large block.
const BYTES_PER_TICK: usize = 256 << 20;
const STEPS_PER_TICK: usize = 4096;

/// A place on the stack: from 1 upwards, or from -1 at the top.
pub type Index = c_int;
/// Returns how many values it has pushed as its results.
pub type Native = fn(Lua) -> Fallible<c_int>;
/// Runs ahead of one of Lua's own functions, and may refuse or replace its arguments.
pub type Guard = fn(Lua) -> Fallible;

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
    pace: Cell<c_int>,
}

impl Shared {
    fn quicken(&self, pace: c_int) {
        if pace < self.pace.get() {
            self.pace.set(pace);
            Lua { raw: self.main.get(), shared: self }.keep_pace();
        }
    }
}

pub struct Vm {
    raw: *mut lua_State,
    shared: std::rc::Rc<Shared>,
}

/// The stack of the function that is running.
#[derive(Clone, Copy)]
pub struct Lua<'a> {
    raw: *mut lua_State,
    shared: &'a Shared,
}

/// Calls a function of the C API that raises no error.
macro_rules! api {
    ($lua:expr, $function:ident $(, $argument:expr)*) => {{
        // SAFETY: the state is alive, and the rules at the top of this file hold.
        unsafe { ffi::$function($lua.raw $(, $argument)*) }
    }};
}

// Below the macro, which they use.
mod calls;
mod values;

impl Vm {
    /// With Lua's base, table, string and math libraries in its globals.
    pub fn new() -> Vm {
        let shared = std::rc::Rc::<Shared>::default();
        // SAFETY: `shared` outlives the state, and the allocator does not refuse.
        let raw = unsafe { ffi::lua_newstate(allocate, std::rc::Rc::as_ptr(&shared).cast_mut().cast()) };
        let vm = Vm { raw, shared };
        for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math] {
            api!(vm, lua_pushcfunction, open);
            vm.lua().call(0, 0).expect("opening a library needs only memory");
        }
        vm.shared.main.set(raw);
        vm.shared.pace.set(INSTRUCTIONS_PER_TICK);
        vm.lua().keep_pace();
        vm
    }

    pub fn lua(&self) -> Lua<'_> {
        Lua { raw: self.raw, shared: &self.shared }
    }

    /// Lends `run` to the native functions for as long as `body` takes, and empties the stack afterwards.
    #[inline]
    pub fn enter<T>(&self, run: &mut Run, body: impl FnOnce(Lua) -> T) -> T {
        self.shared.run.set(ptr::from_mut(run).cast());
        let result = body(self.lua());
        self.shared.run.set(ptr::null_mut());
        self.lua().set_top(0);
        if self.shared.pace.replace(INSTRUCTIONS_PER_TICK) != INSTRUCTIONS_PER_TICK {
            self.lua().keep_pace();
        }
        result
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        api!(self, lua_close);
    }
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: `shared` is what the state was made with. Lua passes the size that `block` was last given,
    // which is 0 only for no block, and no size beyond the limit is ever granted to it.
    unsafe {
        let shared = &*shared.cast::<Shared>();
        let used = (shared.used.get() - old).saturating_add(new);
        if new > old && used > MEMORY_LIMIT && shared.lua_is_running.get() {
            return ptr::null_mut();
        }
        shared.used.set(used);
        if old == 0 && new > BYTES_PER_TICK / INSTRUCTIONS_PER_TICK as usize {
            shared.quicken((BYTES_PER_TICK / new).max(1) as c_int);
        }
        let layout = |size| Layout::from_size_align_unchecked(size, align_of::<f64>());
        let moved = match (old, new) {
            (0, 0) => return ptr::null_mut(),
            (_, 0) => {
                alloc::dealloc(block.cast(), layout(old));
                return ptr::null_mut();
            }
            (0, _) => alloc::alloc(layout(new)),
            _ => alloc::realloc(block.cast(), layout(old), new),
        };
        if moved.is_null() {
            alloc::handle_alloc_error(layout(new));
        }
        moved.cast()
    }
}

/// Runs Rust code for Lua. An error leaves by `longjmp`, so the caller must own nothing.
#[inline]
unsafe fn serve<T: Copy>(raw: *mut lua_State, body: impl FnOnce(Lua) -> Fallible<T> + Copy) -> T {
    let mut shared = ptr::null_mut();
    // SAFETY: the allocator's data is the state's `Shared`.
    let shared = unsafe {
        ffi::lua_getallocf(raw, &mut shared);
        &*shared.cast::<Shared>()
    };
    let lua = Lua { raw, shared };
    shared.lua_is_running.set(false);
    let result = body(lua).map_err(|fault| fault.push(lua)).ok();
    shared.lua_is_running.set(true);
    // SAFETY: the fault has been dropped, and all that is left here is `Copy`.
    result.unwrap_or_else(|| unsafe { ffi::lua_error(raw) })
}

unsafe extern "C-unwind" fn call_native(raw: *mut lua_State) -> c_int {
    // SAFETY: `push_closure` put a `Native` in the first upvalue.
    unsafe { serve(raw, mem::transmute::<*mut c_void, Native>(ffi::lua_touserdata(raw, upvalue(0)))) }
}

unsafe extern "C-unwind" fn call_guarded(raw: *mut lua_State) -> c_int {
    // SAFETY: `guard` put a `Guard` and a C function in the upvalues. This frame owns nothing.
    unsafe {
        serve(raw, mem::transmute::<*mut c_void, Guard>(ffi::lua_touserdata(raw, upvalue(0))));
        ffi::lua_tocfunction(raw, upvalue(1)).expect("only Lua's own functions are guarded")(raw)
    }
}

unsafe extern "C-unwind" fn on_instructions(raw: *mut lua_State, _: *mut lua_Debug) {
    // SAFETY: this frame owns nothing.
    unsafe { serve(raw, |lua| lua.tick()) }
}

/// Where a native closure finds the values that it was made with, counted from 1.
pub const fn upvalue(number: c_int) -> Index {
    ffi::lua_upvalueindex(number + 1)
}

pub const GLOBALS: Index = ffi::LUA_GLOBALSINDEX;
pub const ALL_RESULTS: c_int = ffi::LUA_MULTRET;

/// Limits and interruptions.
impl Lua<'_> {
    #[inline]
    pub fn with_run<T>(self, body: impl FnOnce(&mut Run) -> T) -> T {
        let run = self.shared.run.replace(ptr::null_mut());
        // SAFETY: `enter` holds the only borrow, and the pointer is out of reach until `body` returns.
        let result = body(unsafe { run.cast::<Run>().as_mut() }.expect("a script is running"));
        self.shared.run.set(run);
        result
    }

    /// Fails once the script must stop. From then on it fails at every instruction, which `pcall` cannot outlast.
    #[inline]
    pub fn tick(self) -> Fallible {
        let outcome = self.with_run(|run| run.tick()).inspect_err(|_| self.shared.quicken(1));
        self.keep_pace();
        outcome
    }

    /// Each coroutine has a hook of its own. Setting one is safe at any moment, even inside the allocator.
    #[inline]
    fn keep_pace(self) {
        let pace = self.shared.pace.get();
        if api!(self, lua_gethookcount) != pace {
            api!(self, lua_sethook, Some(on_instructions), ffi::LUA_MASKCOUNT, pace);
        }
    }

    /// For loops in Rust: counts steps of a few nanoseconds, with `held` bytes in use outside Lua.
    #[inline]
    pub fn spend(self, steps: usize, held: usize) -> Fallible {
        self.shared.steps.update(|spent| spent + steps);
        if self.shared.steps.get() < STEPS_PER_TICK {
            return Ok(());
        }
        self.shared.steps.set(0);
        self.afford(held)?;
        self.tick()
    }

    #[inline]
    pub fn afford(self, bytes: usize) -> Fallible {
        let fits = || self.memory().saturating_add(bytes) <= MEMORY_LIMIT;
        if !fits() && bytes <= MEMORY_LIMIT {
            self.collect_garbage();
        }
        if fits() { Ok(()) } else { Err(Fault::NO_MEMORY) }
    }

    /// Counts `bytes` of Rust's own against the limit while `body` runs Lua code.
    pub fn holding<T>(self, bytes: usize, body: impl FnOnce() -> T) -> T {
        self.shared.used.update(|used| used + bytes);
        let result = body();
        self.shared.used.update(|used| used - bytes);
        result
    }

    pub fn memory(self) -> usize {
        self.shared.used.get()
    }

    /// Scripts cannot make userdata, so no finalizer runs.
    pub fn collect_garbage(self) {
        api!(self, lua_gc, ffi::LUA_GCCOLLECT, 0);
    }

    pub fn reset_collector(self) {
        for (setting, value) in
            [(ffi::LUA_GCSETPAUSE, 200), (ffi::LUA_GCSETSTEPMUL, 200), (ffi::LUA_GCRESTART, 0)]
        {
            api!(self, lua_gc, setting, value);
        }
    }
}
