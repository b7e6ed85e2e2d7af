//! Tables, without their metamethods.

use std::ffi::c_int;
use std::mem;

use mlua::ffi;

use super::super::fault::{Fallible, Fault};
use super::{Index, Lua, Value};

impl Lua<'_> {
    #[inline(always)]
    pub(super) fn check_table(&self, index: Index) {
        let slot = if index < 0 { self.top() + 1 + index } else { index };
        if slot <= 0 || slot != self.known_table.get() || index <= ffi::LUA_REGISTRYINDEX {
            assert!(self.tag(index) == ffi::LUA_TTABLE, "the value is not a table");
            if index > ffi::LUA_REGISTRYINDEX {
                self.known_table.set(slot);
            }
        }
    }

    /// A write or a call could take the traversal's key out of its table, for which `lua_next` raises an error.
    #[inline]
    pub(super) fn check_no_traversal(&self) {
        assert!(self.traversal_key == 0, "a table is being traversed");
    }

    #[inline]
    pub fn push_table(&self, items: usize, fields: usize) {
        self.claim_slot();
        self.known_table.set(self.top());
        // A claimed length is only a hint.
        api!(self, lua_createtable, items.min(1024) as c_int, fields.min(64) as c_int);
    }

    /// Pushes an array of strings whose lengths a script or a client decides.
    #[inline]
    pub fn push_texts<'t>(&self, texts: impl ExactSizeIterator<Item = &'t [u8]>) -> Fallible {
        self.push_table(texts.len(), 0);
        let table = self.top();
        for (text, position) in texts.zip(1..) {
            self.afford(text.len())?;
            self.push(Value::Text(text));
            self.top.set(self.top() - 1);
            api!(self, lua_rawseti_, table, position);
        }
        Ok(())
    }

    /// Replaces the key on top with its value.
    #[inline]
    pub fn get(&mut self, table: Index) {
        self.check_table(table);
        self.prepare_to_change(self.top());
        api!(self, lua_rawget_, table);
    }

    /// Pops a key and a value.
    #[inline(always)]
    pub fn set(&mut self, table: Index) -> Fallible {
        self.check_table(table);
        self.check_no_traversal();
        match self.tag(-2) {
            ffi::LUA_TNIL => return Err(Fault::Plain("table index is nil".into())),
            ffi::LUA_TNUMBER if api!(self, lua_tonumber, -2).is_nan() => {
                return Err(Fault::Plain("table index is NaN".into()));
            }
            _ => {}
        }
        self.release_slots(2);
        api!(self, lua_rawset, table);
        Ok(())
    }

    /// Pushes a field, and gives it.
    #[inline(always)]
    pub fn field(&self, table: Index, name: &str) -> Value<'_> {
        let table = self.slot(table);
        self.check_table(table);
        self.push(Value::Text(name.as_bytes()));
        api!(self, lua_rawget_, table);
        self.value(-1)
    }

    /// Pops a value into the table that lies under it.
    #[inline(always)]
    pub fn set_field(&mut self, name: &str) {
        self.check_table(-2);
        self.check_no_traversal();
        self.push(Value::Text(name.as_bytes()));
        self.release_slots(2);
        api!(self, lua_insert, -2);
        api!(self, lua_rawset, -3);
    }

    /// Sets fields of the table on top.
    #[inline]
    pub fn put<const N: usize>(&self, fields: [(&str, Value); N]) {
        self.check_table(-1);
        self.check_no_traversal();
        self.put_unchecked(fields);
    }

    /// Pushes a table that has these fields.
    #[inline]
    pub fn push_record<const N: usize>(&self, fields: [(&str, Value); N]) {
        self.push_table(0, N);
        self.put_unchecked(fields);
    }

    #[inline(always)]
    fn put_unchecked<const N: usize>(&self, fields: [(&str, Value); N]) {
        for (name, value) in fields {
            self.push(Value::Text(name.as_bytes()));
            self.push(value);
            self.top.set(self.top() - 2);
            api!(self, lua_rawset, -3);
        }
    }

    #[inline(always)]
    pub fn get_item(&self, table: Index, position: c_int) {
        self.check_table(table);
        self.claim_slot();
        api!(self, lua_rawgeti_, table, position);
    }

    #[inline(always)]
    pub fn set_item(&mut self, table: Index, position: c_int) {
        self.check_table(table);
        self.check_no_traversal();
        self.release_slots(1);
        api!(self, lua_rawseti_, table, position);
    }

    /// Whether `accept` takes every entry. It finds the key and the value on top, and may pop the value. It may
    /// neither write to a table nor call a function.
    #[inline]
    pub fn all_entries(
        &mut self,
        table: Index,
        mut accept: impl FnMut(&mut Self) -> Fallible<bool>,
    ) -> Fallible<bool> {
        let table = self.slot(table);
        self.check_table(table);
        self.make_room(2);
        self.push(Value::Nil);
        let key = self.top();
        let outer = (self.pinned.replace(key), mem::replace(&mut self.traversal_key, key));
        let outcome = loop {
            if api!(self, lua_next, table) == 0 {
                self.top.set(key - 1);
                break Ok(true);
            }
            self.top.set(key + 1);
            match accept(self) {
                Ok(true) => {
                    self.set_top(key);
                    // The key, which is about to change, may have been taken for it.
                    self.known_table.set(table);
                }
                outcome => break outcome,
            }
        };
        (*self.pinned.get_mut(), self.traversal_key) = outer;
        outcome.inspect(|_| self.set_top(key - 1))
    }

    /// `all_entries`, for a visitor that takes them all.
    #[inline]
    pub fn for_each_entry(&mut self, table: Index, mut visit: impl FnMut(&mut Self) -> Fallible) -> Fallible {
        self.all_entries(table, |lua| visit(lua).map(|()| true)).map(drop)
    }

    /// How many items come before the first nil.
    #[inline]
    pub fn count_items(&self, table: Index) -> c_int {
        let table = self.slot(table);
        self.check_table(table);
        self.make_room(1);
        let is_present = |&position: &c_int| {
            api!(self, lua_rawgeti_, table, position);
            let tag = api!(self, lua_type, -1);
            api!(self, lua_settop, -2);
            tag != ffi::LUA_TNIL
        };
        (1..).take_while(is_present).count() as c_int
    }

    /// Zero for anything but a table.
    #[inline]
    pub fn len(&self, index: Index) -> usize {
        if self.tag(index) == ffi::LUA_TTABLE { api!(self, lua_objlen, index) } else { 0 }
    }

    /// Pushes nothing if there is none.
    #[inline]
    pub fn get_metatable(&self, index: Index) -> bool {
        self.make_room(1);
        let has_one = self.is_present(index) && api!(self, lua_getmetatable, index) != 0;
        self.top.set(self.top() + Index::from(has_one));
        has_one
    }
}
