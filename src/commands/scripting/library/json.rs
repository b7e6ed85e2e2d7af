//! `cjson` and its settings, which each instance of the library keeps in a table that scripts cannot see.

use super::{Fallible, Fault, Functions, Index, Lua, Value, json_decoder, json_encoder, upvalue};

/// Each is its place in the table.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    SparseAsObject = 1,
    SparseRatio,
    SparseSafeLen,
    EncodeDepth,
    DecodeDepth,
    Precision,
    KeepBuffer,
    /// 2 writes them as null.
    EncodeInvalidNumbers,
    DecodeInvalidNumbers,
}

use Setting::*;

const FUNCTIONS: Functions = &[
    ("encode", |lua| only_argument(lua).and_then(|()| json_encoder::encode(lua))),
    ("decode", |lua| only_argument(lua).and_then(|()| json_decoder::decode(lua))),
    ("encode_sparse_array", |lua| configure(lua, &[SparseAsObject, SparseRatio, SparseSafeLen])),
    ("encode_max_depth", |lua| configure(lua, &[EncodeDepth])),
    ("decode_max_depth", |lua| configure(lua, &[DecodeDepth])),
    ("encode_number_precision", |lua| configure(lua, &[Precision])),
    ("encode_keep_buffer", |lua| configure(lua, &[KeepBuffer])),
    ("encode_invalid_numbers", |lua| configure(lua, &[EncodeInvalidNumbers])),
    ("decode_invalid_numbers", |lua| configure(lua, &[DecodeInvalidNumbers])),
    ("new", |lua| {
        lua.afford(0)?;
        lua.push(Value::Table);
        create_library(lua)
    }),
];

/// Gives an instance of the library that keeps its settings in the table on top.
pub fn create_library(lua: &mut Lua) -> Fallible<Index> {
    lua.push(Value::Table);
    for &(name, native) in FUNCTIONS {
        lua.push_copy(-2);
        lua.push_closure(native, 1);
        lua.set_field(name);
    }
    lua.put([("null", Value::Null), ("_NAME", Value::Text(b"cjson")), ("_VERSION", Value::Text(b"2.1.0"))]);
    Ok(1)
}

/// Empties the table of settings on top.
pub fn reset(lua: &mut Lua) {
    for place in SparseAsObject as Index..=DecodeInvalidNumbers as Index {
        lua.push(Value::Nil);
        lua.set_item(-2, place);
    }
}

impl Setting {
    pub fn get(self, lua: &mut Lua) -> usize {
        lua.get_item(upvalue(1), self as Index);
        let chosen = lua.as_number(-1);
        lua.pop(1);
        let default = match self {
            SparseAsObject | EncodeInvalidNumbers => 0,
            KeepBuffer | DecodeInvalidNumbers => 1,
            SparseRatio => 2,
            SparseSafeLen => 10,
            Precision => 14,
            EncodeDepth | DecodeDepth => 1000,
        };
        chosen.map_or(default, |value| value as usize)
    }

    /// `None` for a switch.
    fn bounds(self) -> Option<(i64, i64)> {
        match self {
            SparseRatio | SparseSafeLen => Some((0, i32::MAX.into())),
            EncodeDepth | DecodeDepth => Some((1, i32::MAX.into())),
            Precision => Some((1, 14)),
            _ => None,
        }
    }

    fn parse(self, lua: &Lua, index: Index) -> Fallible<i64> {
        if let Some((least, most)) = self.bounds() {
            let value = Some(lua.integer_argument(index)?).filter(|value| (least..=most).contains(value));
            return value.ok_or_else(|| {
                Fault::argument(1, format_args!("expected integer between {least} and {most}"))
            });
        }
        if let Value::Boolean(value) = lua.value(index) {
            return Ok(value.into());
        }
        match lua.text_argument(index)? {
            b"off" => Ok(0),
            b"on" => Ok(1),
            b"null" if self == EncodeInvalidNumbers => Ok(2),
            word => Err(Fault::argument(
                index,
                format_args!("invalid option '{}'", word[..word.len().min(64)].escape_ascii()),
            )),
        }
    }
}

fn only_argument(lua: &Lua) -> Fallible {
    if lua.top() == 1 { Ok(()) } else { Err(Fault::argument(1, "expected 1 argument")) }
}

/// Sets those that have an argument, and gives the values of all.
fn configure(lua: &mut Lua, settings: &[Setting]) -> Fallible<Index> {
    let count = settings.len() as Index;
    if lua.top() > count {
        return Err(Fault::argument(count + 1, "found too many arguments"));
    }
    lua.set_top(count);
    lua.with_run(|run| run.has_tuned = true);
    for (&setting, index) in settings.iter().zip(1..) {
        if !lua.is_nil(index) {
            lua.push(Value::Number(setting.parse(lua, index)? as f64));
            lua.set_item(upvalue(1), setting as Index);
        }
        let value = setting.get(lua);
        lua.push(match (setting.bounds(), value) {
            (Some(_), value) => Value::Number(value as f64),
            (None, 2) => Value::Text(b"null"),
            (None, value) => Value::Boolean(value == 1),
        });
    }
    Ok(count)
}
