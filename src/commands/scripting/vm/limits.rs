//! The bounds on a script's memory, and the hook that interrupts it.
//!
//! The allocator enforces the limit only while Lua's own code runs. Rust code asks `afford` instead.

use std::alloc::{self, Layout};
use std::ffi::{c_int, c_void};
use std::ptr;

use mlua::ffi;

use super::super::fault::{Fallible, Fault};
use super::natives::on_instructions;
use super::{Shared, Thread};

/// For each shard's interpreter. It also bounds a script's reply and the arguments of one command.
pub const MEMORY_LIMIT: usize = 1 << 30;
/// Less than the hash part for which Lua raises "table overflow", so that a raw write never does.
const MAX_NEW_BLOCK: usize = 2 << 30;
const INSTRUCTIONS_PER_TICK: c_int = 250;
/// One instruction can copy a whole string, so ticks come closer once a run has made a large block.
const BYTES_PER_TICK: usize = 256 << 20;
const STEPS_PER_TICK: usize = 4096;

pub(super) unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: `shared` is what the state was made with. Lua passes the size that `block` was last given,
    // which is 0 only for no block, and a new one is bounded here or at most twice the old.
    unsafe {
        let shared = &*shared.cast::<Shared>();
        let used = (shared.used.get() - old).saturating_add(new);
        if new > old && used > MEMORY_LIMIT {
            if shared.lua_is_running.get() {
                return ptr::null_mut();
            }
            assert!(old > 0 || new <= MAX_NEW_BLOCK, "Rust code has ignored the interpreter's memory limit");
        }
        shared.used.set(used);
        if old == 0 && new > BYTES_PER_TICK / INSTRUCTIONS_PER_TICK as usize {
            shared.shorten_hook_interval((BYTES_PER_TICK / new).max(1) as c_int);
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

impl Shared {
    fn shorten_hook_interval(&self, interval: c_int) {
        if interval < self.hook_interval.get() {
            self.hook_interval.set(interval);
            Thread { raw: self.main.get(), shared: self }.update_hook();
        }
    }
}

impl Thread<'_> {
    #[inline]
    pub(super) fn reset_hook(self) {
        if self.shared.hook_interval.replace(INSTRUCTIONS_PER_TICK) != INSTRUCTIONS_PER_TICK {
            self.update_hook();
        }
    }

    /// Fails once the script must stop. From then on it fails at every instruction, which `pcall` cannot outlast.
    #[inline]
    pub fn tick(self) -> Fallible {
        let outcome = self.with_run(|run| run.tick()).inspect_err(|_| self.shared.shorten_hook_interval(1));
        self.update_hook();
        outcome
    }

    /// Each coroutine has a hook of its own. Setting one is safe at any moment, even inside the allocator.
    #[inline]
    fn update_hook(self) {
        let interval = self.shared.hook_interval.get();
        if api!(self, lua_gethookcount) != interval {
            api!(self, lua_sethook, Some(on_instructions), ffi::LUA_MASKCOUNT, interval);
        }
    }

    /// For loops in Rust: counts steps of a few nanoseconds, with `held` bytes in use outside Lua.
    #[inline]
    pub fn spend(self, steps: usize, held: usize) -> Fallible {
        self.shared.steps.update(|spent| spent + steps);
        if self.shared.steps.get() < STEPS_PER_TICK { Ok(()) } else { self.check_limits(held) }
    }

    #[cold]
    fn check_limits(self, held: usize) -> Fallible {
        self.shared.steps.set(0);
        self.afford(held)?;
        self.tick()
    }

    #[inline]
    pub fn afford(self, bytes: usize) -> Fallible {
        if self.has_room_for(bytes) { Ok(()) } else { self.collect_for(bytes) }
    }

    #[inline]
    fn has_room_for(self, bytes: usize) -> bool {
        self.memory().saturating_add(bytes) <= MEMORY_LIMIT
    }

    #[cold]
    fn collect_for(self, bytes: usize) -> Fallible {
        if bytes <= MEMORY_LIMIT {
            self.collect_garbage();
        }
        if self.has_room_for(bytes) { Ok(()) } else { Err(Fault::NO_MEMORY) }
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
