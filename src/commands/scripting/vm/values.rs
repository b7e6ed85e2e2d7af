//! Values on Lua's stack, and the checks that every use of the stack goes through.

use std::ffi::{CStr, c_int};
use std::{ptr, slice};

use mlua::ffi;

use super::super::fault::{Fallible, Fault};
use super::{Index, Kept, Lua, Value, upvalue};

/// Lua refuses to grow a C function's stack beyond this.
const MAX_SLOTS: Index = 8000;
/// Reserved on top of what is asked for, to report an error with.
const SPARE_SLOTS: c_int = 4;

/// The checks.
impl Lua<'_> {
    /// The place, counted from the bottom, of a value that is on the stack.
    #[inline(always)]
    pub(super) fn slot(&self, index: Index) -> Index {
        let slot = if index < 0 { self.top() + 1 + index } else { index };
        assert!(slot > 0 && slot <= self.top() && index > ffi::LUA_REGISTRYINDEX, "no value has this index");
        slot
    }

    /// Lua's tag for the type of a value on the stack, of a missing argument, or of an upvalue.
    #[inline(always)]
    pub(super) fn tag(&self, index: Index) -> c_int {
        if self.is_present(index) { api!(self, lua_type, index) } else { ffi::LUA_TNONE }
    }

    /// False for an argument that was not given. Otherwise Lua can read at `index`.
    #[inline(always)]
    pub(super) fn is_present(&self, index: Index) -> bool {
        if index > 0 {
            return index <= self.top();
        }
        if index <= upvalue(1) {
            assert!(self.has_upvalues, "only a native function has upvalues");
        } else {
            assert!(
                index < 0 && -index <= self.top() && index > ffi::LUA_REGISTRYINDEX,
                "no value has this index"
            );
        }
        true
    }

    /// Comes before any change to the values from `slot` upwards.
    #[inline]
    pub(super) fn prepare_to_change(&self, slot: Index) {
        assert!(slot > self.pinned.get(), "the slot is pinned, or below the stack");
        if slot <= self.known_table.get() {
            self.known_table.set(0);
        }
    }

    /// Accounts for a push that is about to happen.
    #[inline(always)]
    pub(super) fn claim_slot(&self) {
        if self.top() >= self.capacity.get() {
            self.grow_or_panic(1);
        }
        self.top.set(self.top() + 1);
    }

    /// Accounts for values that are about to be popped.
    #[inline(always)]
    pub(super) fn release_slots(&mut self, count: c_int) {
        let top = self.top() - count;
        self.prepare_to_change(top + 1);
        self.top.set(top);
    }

    /// Code whose depth a script decides must `reserve` first, which fails gently.
    #[inline]
    pub(super) fn make_room(&self, slots: c_int) {
        if slots > self.capacity.get() - self.top() {
            self.grow_or_panic(slots);
        }
    }

    #[cold]
    fn grow_or_panic(&self, slots: c_int) {
        assert!(self.grow(slots), "Lua's stack is full");
    }

    #[cold]
    fn grow(&self, slots: c_int) -> bool {
        let has_grown = api!(self, lua_checkstack, slots) != 0;
        if has_grown {
            self.capacity.set(self.capacity.get().max(self.top() + slots));
        }
        has_grown
    }
}

/// The stack.
impl<'a> Lua<'a> {
    #[inline]
    pub fn top(&self) -> Index {
        self.top.get()
    }

    #[inline(always)]
    pub fn set_top(&mut self, top: Index) {
        self.prepare_to_change(top.saturating_add(1));
        if top != self.top() {
            self.make_room(top - self.top());
            self.top.set(top);
            api!(self, lua_settop, top);
        }
    }

    #[inline(always)]
    pub fn pop(&mut self, count: u16) {
        self.release_slots(count.into());
        api!(self, lua_settop, self.top());
    }

    #[inline]
    pub fn reserve(&self, slots: c_int) -> Fallible {
        let slots = slots.clamp(0, MAX_SLOTS) + SPARE_SLOTS;
        if self.top() + slots <= self.capacity.get().min(MAX_SLOTS) || self.grow(slots) {
            Ok(())
        } else {
            Err(Fault::message("stack overflow"))
        }
    }

    /// Moves the top value down to `index`.
    #[inline]
    pub fn insert(&mut self, index: Index) {
        let slot = self.slot(index);
        self.prepare_to_change(slot);
        api!(self, lua_insert, slot);
    }

    /// Pops a value into `index`, which may be an upvalue.
    #[inline]
    pub fn replace(&mut self, index: Index) {
        if index <= upvalue(1) {
            assert!(self.tag(index) != ffi::LUA_TNONE, "there is no such upvalue");
        } else {
            self.prepare_to_change(self.slot(index));
        }
        self.release_slots(1);
        api!(self, lua_replace, index);
    }

    /// An argument that was not given is nil.
    #[inline(always)]
    pub fn value(&self, index: Index) -> Value<'_> {
        match self.tag(index) {
            ffi::LUA_TBOOLEAN => Value::Boolean(api!(self, lua_toboolean, index) != 0),
            ffi::LUA_TNUMBER => Value::Number(api!(self, lua_tonumber, index)),
            // SAFETY: it is a string, and only a mutable borrow can take it from its place.
            ffi::LUA_TSTRING => unsafe { self.bytes_at(index) }.map_or(Value::Nil, Value::Text),
            ffi::LUA_TTABLE => Value::Table,
            ffi::LUA_TFUNCTION => Value::Function,
            ffi::LUA_TLIGHTUSERDATA => Value::Null,
            ffi::LUA_TTHREAD => Value::Coroutine,
            _ => Value::Nil,
        }
    }

    #[inline]
    pub fn is_nil(&self, index: Index) -> bool {
        matches!(self.tag(index), ffi::LUA_TNONE | ffi::LUA_TNIL)
    }

    /// A number is turned into a string where it stands.
    #[inline]
    pub fn as_text(&self, index: Index) -> Option<&[u8]> {
        let slot = self.convertible_slot(index)?;
        // SAFETY: only a mutable borrow can take it from the stack.
        unsafe { self.bytes_at(slot) }
    }

    /// `as_text`, for bytes that last until the function returns. The stack stays as it is up to `index`.
    #[inline]
    pub fn pin_text(&self, index: Index) -> Option<&'a [u8]> {
        self.check_no_traversal();
        let slot = self.convertible_slot(index)?;
        // SAFETY: the pin keeps it on the stack for as long as this call lasts.
        unsafe { self.bytes_at(slot) }.inspect(|_| self.pinned.set(self.pinned.get().max(slot)))
    }

    /// `lua_next` would raise an error for a key that has been turned into a string.
    #[inline]
    fn convertible_slot(&self, index: Index) -> Option<Index> {
        let slot = (index <= self.top()).then(|| self.slot(index))?;
        assert!(slot > self.traversal_key, "the slot is under a traversal");
        Some(slot)
    }

    /// # Safety
    /// Lua must be able to read at `index`, and the value must stay there for `'s`.
    #[inline]
    unsafe fn bytes_at<'s>(&self, index: Index) -> Option<&'s [u8]> {
        let mut len = 0;
        let start = api!(self, lua_tolstring, index, &mut len);
        // SAFETY: Lua never moves or changes a string, and keeps it while it can be reached.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), len) })
    }

    /// A string that spells a number counts as one.
    #[inline]
    pub fn as_number(&self, index: Index) -> Option<f64> {
        let number = self.is_present(index).then(|| api!(self, lua_tonumber, index))?;
        (number != 0.0 || api!(self, lua_isnumber, index) != 0).then_some(number)
    }

    pub fn type_name(&self, index: Index) -> &'static str {
        let tag = self.tag(index);
        let name = api!(self, lua_typename, tag);
        // SAFETY: the names are constants.
        unsafe { CStr::from_ptr(name) }.to_str().expect("they are ASCII")
    }

    /// Only `Text` needs memory, and only the simple kinds can be made from a `Value`.
    #[inline(always)]
    pub fn push(&self, value: Value) {
        assert!(!matches!(value, Value::Function | Value::Coroutine), "it is not a simple value");
        self.claim_slot();
        match value {
            Value::Boolean(value) => api!(self, lua_pushboolean, value.into()),
            Value::Number(number) => api!(self, lua_pushnumber, number),
            // An empty slice may point anywhere, which C does not allow.
            Value::Text([]) => api!(self, lua_pushlstring_, c"".as_ptr(), 0),
            Value::Text(text) => api!(self, lua_pushlstring_, text.as_ptr().cast(), text.len()),
            Value::Table => api!(self, lua_createtable, 0, 0),
            Value::Null => api!(self, lua_pushlightuserdata, ptr::null_mut()),
            _ => api!(self, lua_pushnil),
        }
    }

    #[inline]
    pub fn push_copy(&self, index: Index) {
        if !self.is_present(index) {
            return self.push(Value::Nil);
        }
        self.claim_slot();
        api!(self, lua_pushvalue, index);
    }

    /// Pushes a value that is always the same, and that no script can make.
    #[inline]
    pub fn push_mark(&self) {
        self.claim_slot();
        api!(self, lua_pushlightuserdata, ptr::from_ref(self.shared).cast_mut().cast());
    }

    /// Pops the value.
    pub fn keep(&mut self) -> Kept {
        self.check_no_traversal();
        self.make_room(1);
        self.release_slots(1);
        Kept(api!(self, luaL_ref, ffi::LUA_REGISTRYINDEX))
    }

    #[inline]
    pub fn push_kept(&self, kept: Kept) {
        self.claim_slot();
        api!(self, lua_rawgeti_, ffi::LUA_REGISTRYINDEX, kept.0);
    }
}
