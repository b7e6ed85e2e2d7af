//! The errors that native functions raise in Lua.

use std::borrow::Cow;
use std::fmt::Display;

use super::vm::{Index, Lua, Value};
use crate::commands::Error;

/// The field that marks an error which `INFO errorstats` has already counted.
pub const COUNTED: &str = "ignore_error_stats_update";

pub type Fallible<T = ()> = Result<T, Fault>;

#[derive(Debug)]
pub enum Fault {
    /// A string, after the caller's position.
    Message(String),
    /// A string as it is.
    Plain(Cow<'static, str>),
    Argument(Index, String),
    /// A table, as `redis.error_reply` makes.
    Reply(Error),
    /// The error is on top of the stack.
    Raised,
}

impl Fault {
    pub const NO_MEMORY: Fault = Fault::Plain(Cow::Borrowed("not enough memory"));

    #[cold]
    pub fn message(text: impl Display) -> Fault {
        Fault::Message(text.to_string())
    }

    #[cold]
    pub fn argument(index: Index, complaint: impl Display) -> Fault {
        Fault::Argument(index, complaint.to_string())
    }

    #[cold]
    pub fn reply(text: impl Display) -> Fault {
        Fault::Reply(Error::new(text))
    }

    /// Leaves the error on top of the stack.
    #[cold]
    pub fn push(self, lua: &Lua) {
        let text = match self {
            Fault::Raised => return,
            Fault::Reply(error) => return push_error(lua, error.as_ref(), false),
            Fault::Plain(text) => return lua.push(Value::Text(text.as_bytes())),
            Fault::Message(text) => text,
            Fault::Argument(index, complaint) => {
                let (name, is_method) =
                    lua.frame(0).map(|frame| (frame.name, frame.is_method)).unwrap_or_default();
                format!("bad argument #{} to '{name}' ({complaint})", index - Index::from(is_method))
            }
        };
        let position =
            lua.frame(1).and_then(|frame| Some(format!("{}:{}: ", frame.short_source, frame.line?)));
        lua.push(Value::Text((position.unwrap_or_default() + &text).as_bytes()));
    }
}

pub fn push_error(lua: &Lua, text: &[u8], is_counted: bool) {
    if is_counted {
        lua.push_record([("err", Value::Text(text)), (COUNTED, Value::Boolean(true))]);
    } else {
        lua.push_record([("err", Value::Text(text))]);
    }
}
