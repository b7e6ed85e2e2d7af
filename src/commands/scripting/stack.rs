//! Shorthands for native functions: their arguments and their results.

use super::fault::{Fallible, Fault};
use super::vm::{Index, Lua, Value};

impl<'a> Lua<'a> {
    pub fn wrong_type(&self, index: Index, expected: &str) -> Fault {
        Fault::argument(index, format_args!("{expected} expected, got {}", self.type_name(index)))
    }

    /// The arguments up to this one are pinned.
    #[inline]
    pub fn text_argument(&self, index: Index) -> Fallible<&'a [u8]> {
        self.pin_text(index).ok_or_else(|| self.wrong_type(index, "string"))
    }

    #[inline]
    pub fn number_argument(&self, index: Index) -> Fallible<f64> {
        self.as_number(index).ok_or_else(|| self.wrong_type(index, "number"))
    }

    pub fn integer_argument(&self, index: Index) -> Fallible<i64> {
        Ok(self.number_argument(index)? as i64)
    }

    pub fn optional_integer(&self, index: Index) -> Fallible<Option<i64>> {
        (!self.is_nil(index)).then(|| self.integer_argument(index)).transpose()
    }

    pub fn is_truthy(&self, index: Index) -> bool {
        !matches!(self.value(index), Value::Nil | Value::Boolean(false))
    }

    /// For text whose length a script or a client decides.
    #[inline]
    pub fn push_text(&self, text: &[u8]) -> Fallible {
        self.afford(text.len())?;
        self.push(Value::Text(text));
        Ok(())
    }

    /// Ends a native function with one result.
    #[inline]
    pub fn give(&self, value: Value) -> Fallible<Index> {
        match value {
            Value::Text(text) => self.push_text(text)?,
            _ => self.push(value),
        }
        Ok(1)
    }
}
