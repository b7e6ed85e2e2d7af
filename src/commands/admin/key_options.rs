//! Where a call's options change how it uses its keys. ACL rules and `COMMAND GETKEYS` both go by these.

use crate::commands::Command;
use crate::commands::call::keyword;
use crate::protocol::Args;

pub fn set_returns_old_value(args: Args) -> bool {
    args.after(2).any(|word| word.eq_ignore_ascii_case(b"get"))
}

pub fn bitfield_writes(args: Args) -> bool {
    args.after(1).any(|word| matches!(&keyword(word)[..], b"set" | b"incrby"))
}

/// Before a list of keys, the single key of `MIGRATE` only fills its place.
pub fn is_placeholder(command: &Command, args: Args, index: usize) -> bool {
    index == 2 && command.name == "migrate" && command.keys_in(args).nth(1).is_some()
}
