//! Making an interpreter, and filling it through mlua's safe API.

use std::ops::Deref;
use std::rc::Rc;

use mlua::{FromLuaMulti, Function, IntoLua, IntoLuaMulti, LightUserData, Result, ffi};

use super::limits::allocate;
use super::{Guard, Kept, Lua, Native, Shared, Thread, Value, Vm};

/// An interpreter that has run no script yet, with Lua's base, table, string and math libraries in its globals.
pub struct Setup<'a> {
    lua: &'a mlua::Lua,
    shared: &'a Shared,
}

impl Deref for Setup<'_> {
    type Target = mlua::Lua;

    fn deref(&self) -> &mlua::Lua {
        self.lua
    }
}

impl Vm {
    /// # Safety
    /// No mlua handle may outlive `install`, as it could change the state behind a `Lua`. Nor may `install`
    /// leave a finalizer, or give scripts a way to make one or to load bytecode.
    pub unsafe fn new<T>(install: impl FnOnce(&Setup) -> Result<T>) -> (Vm, T) {
        let shared = Rc::<Shared>::default();
        // SAFETY: `shared` outlives the state, and the allocator does not refuse.
        let raw = unsafe { ffi::lua_newstate(allocate, Rc::as_ptr(&shared).cast_mut().cast()) };
        let mut vm = Vm { raw, shared };
        vm.shared.main.set(raw);
        let mut lua = vm.lua();
        for open in [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math] {
            lua.claim_slot();
            api!(lua, lua_pushcfunction, open);
            lua.call(0, 0).expect("opening a library needs only memory");
        }
        // `lua_pcall` makes this string outside its own protection, where a refused allocation would jump past it.
        lua.push(Value::Text(b"error in error handling"));
        lua.keep();

        // SAFETY: the state outlives the reference.
        let setup = Setup { lua: unsafe { mlua::Lua::get_or_init_from_ptr(raw) }, shared: &vm.shared };
        let installed = install(&setup).expect("installing needs only memory");
        vm.shared.lua_is_running.set(false);
        vm.thread().reset_hook();
        (vm, installed)
    }
}

impl Setup<'_> {
    pub fn native(&self, native: Native, upvalues: impl IntoLuaMulti) -> Result<Function> {
        self.on_stack(upvalues, |lua| lua.push_closure(native, lua.top()))
    }

    /// `function` must be one of Lua's own that has no upvalues.
    pub fn guarded(&self, function: Function, guard: Guard) -> Result<Function> {
        self.on_stack(function, |lua| lua.push_guarded(guard))
    }

    pub fn keep(&self, value: impl IntoLua) -> Result<Kept> {
        let mut kept = Kept(ffi::LUA_NOREF);
        self.on_stack::<()>(value, |lua| kept = lua.keep())?;
        Ok(kept)
    }

    /// What `Lua::push_mark` pushes.
    pub fn mark(&self) -> Result<LightUserData> {
        self.on_stack((), |lua| lua.push_mark())
    }

    /// Gives `body` a stack that holds `values`, and takes what it leaves there.
    fn on_stack<T: FromLuaMulti>(&self, values: impl IntoLuaMulti, body: impl FnOnce(&mut Lua)) -> Result<T> {
        self.shared.lua_is_running.set(false);
        let run = |raw| {
            let thread = Thread { raw, shared: self.shared };
            body(&mut Lua::new(thread, api!(thread, lua_gettop), 0, false));
        };
        // SAFETY: the stack is a call's own, and a `Lua` raises no error.
        unsafe { self.lua.exec_raw(values, run) }
    }
}
