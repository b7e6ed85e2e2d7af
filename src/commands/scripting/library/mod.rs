//! The libraries that Redis adds to Lua, and replacements for those parts of Lua's own that have no bounds.

pub mod base;
pub mod bit;
pub mod json;
mod json_decoder;
mod json_encoder;
pub mod math;
pub mod msgpack;
mod pattern;
pub mod strings;
pub mod structs;

use super::convert::{MAX_DEPTH, until_zero};
use super::fault::{Fallible, Fault};
use super::vm::{Index, Lua, Native, Thread, Value, upvalue};

type Functions = &'static [(&'static str, Native)];
