//! Rust functions that Lua calls. These are the only Rust frames that an error ever jumps over.

use std::ffi::{c_int, c_void};
use std::{mem, process, ptr};

use mlua::ffi::{self, lua_Debug, lua_State};

use super::super::fault::Fallible;
use super::{Index, Lua, Shared, Thread};

/// Returns how many values it has pushed as its results.
pub type Native = fn(&mut Lua) -> Fallible<c_int>;
/// Runs ahead of one of Lua's own functions, and may refuse or replace its arguments.
pub type Guard = fn(&mut Lua) -> Fallible;

/// The upvalue that holds the `Native` or the `Guard`. No `Index` that passes the checks names it.
const CODE: Index = ffi::lua_upvalueindex(1);
/// Lua counts a closure's upvalues in a byte.
const MAX_UPVALUES: c_int = 254;

/// Where a native closure finds the values that it was made with, counted from 1.
pub const fn upvalue(number: c_int) -> Index {
    CODE - number
}

/// A panic must not unwind through the interpreter, which would be left in the middle of a call.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        process::abort();
    }
}

/// Runs Rust code for Lua.
///
/// # Safety
/// Lua must just have called a C function or a hook on `raw`. An error leaves by `longjmp`, so the caller must
/// own nothing.
#[inline]
unsafe fn serve<T: Copy>(
    raw: *mut lua_State,
    has_upvalues: bool,
    body: impl FnOnce(&mut Lua) -> Fallible<T> + Copy,
) -> T {
    let mut shared = ptr::null_mut();
    // SAFETY: the allocator's data is the state's `Shared`.
    let shared = unsafe {
        ffi::lua_getallocf(raw, &mut shared);
        &*shared.cast::<Shared>()
    };
    let thread = Thread { raw, shared };
    let mut lua = Lua::new(thread, api!(thread, lua_gettop), ffi::LUA_MINSTACK, has_upvalues);
    let abort = AbortOnUnwind;
    shared.lua_is_running.set(false);
    let result = body(&mut lua).map_err(|fault| fault.push(&lua)).ok();
    assert!(result.is_some() || lua.top() > 0, "there is no error to raise");
    shared.lua_is_running.set(true);
    mem::forget(abort);
    // SAFETY: the fault has been dropped, and nothing that is left here has a destructor.
    result.unwrap_or_else(|| unsafe { ffi::lua_error(raw) })
}

unsafe extern "C-unwind" fn call_native(raw: *mut lua_State) -> c_int {
    // SAFETY: `push_closure` put a `Native` there.
    let native = unsafe { mem::transmute::<*mut c_void, Native>(ffi::lua_touserdata(raw, CODE)) };
    let body = move |lua: &mut Lua| {
        let results = native(lua)?;
        assert!((0..=lua.top()).contains(&results), "the results are not on the stack");
        Ok(results)
    };
    // SAFETY: Lua is the caller, and this frame owns nothing.
    unsafe { serve(raw, true, body) }
}

unsafe extern "C-unwind" fn call_guarded(raw: *mut lua_State) -> c_int {
    // SAFETY: `push_guarded` put a `Guard` there.
    let guard = unsafe { mem::transmute::<*mut c_void, Guard>(ffi::lua_touserdata(raw, CODE)) };
    let body = move |lua: &mut Lua| {
        let arguments = lua.top();
        guard(lua)?;
        assert!(lua.top() <= arguments, "the guard has taken slots that the function counts on");
        Ok(())
    };
    // SAFETY: Lua is the caller, and this frame owns nothing. The other upvalue, which the guard cannot reach,
    // is a C function that reads no upvalues.
    unsafe {
        serve(raw, false, body);
        ffi::lua_tocfunction(raw, upvalue(1)).unwrap_unchecked()(raw)
    }
}

pub(super) unsafe extern "C-unwind" fn on_instructions(raw: *mut lua_State, _: *mut lua_Debug) {
    // SAFETY: Lua is the caller, and this frame owns nothing.
    unsafe { serve(raw, false, |lua| lua.tick()) }
}

impl Lua<'_> {
    /// Pops `upvalues` values into the new function.
    pub fn push_closure(&mut self, native: Native, upvalues: c_int) {
        assert!((0..=MAX_UPVALUES).contains(&upvalues), "a closure cannot have {upvalues} upvalues");
        self.close_over(native as *mut c_void, call_native, upvalues);
    }

    /// Wraps the function on top, which is one of Lua's own that has no upvalues.
    pub(super) fn push_guarded(&mut self, guard: Guard) {
        let function = self.slot(-1);
        self.make_room(1);
        let is_plain =
            api!(self, lua_iscfunction, function) != 0 && api!(self, lua_getupvalue, function, 1).is_null();
        assert!(is_plain, "only a C function without upvalues can be guarded");
        self.close_over(guard as *mut c_void, call_guarded, 1);
    }

    fn close_over(&mut self, code: *mut c_void, entry: ffi::lua_CFunction, upvalues: c_int) {
        self.claim_slot();
        api!(self, lua_pushlightuserdata, code);
        self.insert(-upvalues - 1);
        self.release_slots(upvalues);
        api!(self, lua_pushcclosure, entry, upvalues + 1);
    }
}
