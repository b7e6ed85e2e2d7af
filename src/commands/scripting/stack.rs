//! Shorthands for native functions: their arguments, their results and named fields.

use super::fault::{Fallible, Fault};
use super::vm::{Index, Lua, Native, Value};

impl<'a> Lua<'a> {
    pub fn wrong_type(self, index: Index, expected: &str) -> Fault {
        Fault::argument(index, format_args!("{expected} expected, got {}", self.type_name(index)))
    }

    #[inline]
    pub fn text_argument(self, index: Index) -> Fallible<&'a [u8]> {
        self.as_text(index).ok_or_else(|| self.wrong_type(index, "string"))
    }

    #[inline]
    pub fn number_argument(self, index: Index) -> Fallible<f64> {
        self.as_number(index).ok_or_else(|| self.wrong_type(index, "number"))
    }

    pub fn integer_argument(self, index: Index) -> Fallible<i64> {
        Ok(self.number_argument(index)? as i64)
    }

    pub fn optional_integer(self, index: Index) -> Fallible<Option<i64>> {
        (self.value(index) != Value::Nil).then(|| self.integer_argument(index)).transpose()
    }

    pub fn is_truthy(self, index: Index) -> bool {
        !matches!(self.value(index), Value::Nil | Value::Boolean(false))
    }

    /// For text whose length a script or a client decides.
    #[inline]
    pub fn push_text(self, text: &[u8]) -> Fallible {
        self.afford(text.len())?;
        self.push(Value::Text(text));
        Ok(())
    }

    /// Ends a native function with one result.
    #[inline]
    pub fn give(self, value: Value) -> Fallible<Index> {
        match value {
            Value::Text(text) => self.push_text(text)?,
            _ => self.push(value),
        }
        Ok(1)
    }

    /// Pushes a field of a table that is not indexed from the top, and gives it.
    #[inline]
    pub fn field(self, table: Index, name: &str) -> Value<'a> {
        self.push(Value::Text(name.as_bytes()));
        self.get(table);
        self.value(-1)
    }

    /// Pops a value into the table that lies under it.
    #[inline]
    pub fn set_field(self, name: &str) {
        self.push(Value::Text(name.as_bytes()));
        self.insert(-2);
        self.set(-3);
    }

    /// Sets a field of the table on top.
    #[inline]
    pub fn put(self, name: &str, value: Value) {
        self.push(Value::Text(name.as_bytes()));
        self.push(value);
        self.set(-3);
    }

    /// Adds functions to the table on top.
    pub fn put_natives(self, natives: &[(&str, Native)]) {
        for &(name, native) in natives {
            self.push_closure(native, 0);
            self.set_field(name);
        }
    }

    /// The same, each with a copy of the value at `shared`, counted from the bottom, as its upvalue.
    pub fn put_closures(self, natives: &[(&str, Native)], shared: Index) {
        for &(name, native) in natives {
            self.push_copy(shared);
            self.push_closure(native, 1);
            self.set_field(name);
        }
    }
}
