//! What a family of commands writes its rows of the table with.

use std::ops::Range;

use super::admin::introspection;
use super::spec::{FindKeys, KeySpec};
use super::{CompoundCall, DataCall, Handler, Outcome, Reach, ServerCall, SessionCall};
use crate::protocol::Args;

pub use super::{Command, Flags, Merge};

macro_rules! flags {
    ($($flag:ident)*) => { $crate::commands::Flags::empty()$(.union($crate::commands::Flags::$flag))* };
}

type Text = &'static str;
type Keys = &'static [KeySpec];

pub const ALWAYS: Flags = flags!(NOSCRIPT LOADING STALE);

const fn row(
    name: Text,
    arity: i32,
    handler: Option<Handler>,
    flags: Flags,
    keys: Keys,
    summary: Text,
) -> Command {
    let reach = if keys.is_empty() { Reach::AllShards } else { Reach::Keys };
    Command { id: 0, name, name_words: 1, arity, summary, handler, flags, keys, reach, subcommands: &[] }
}

/// A command with no keys works on every shard. One with keys must touch no others, unless `all_shards`.
pub const fn data(
    name: Text,
    arity: i32,
    run: fn(&mut DataCall) -> Outcome,
    flags: Flags,
    keys: Keys,
    summary: Text,
) -> Command {
    row(name, arity, Some(Handler::Data(run)), flags, keys, summary)
}

pub const fn compound(
    name: Text,
    arity: i32,
    run: fn(&mut CompoundCall) -> Outcome,
    flags: Flags,
    keys: Keys,
    summary: Text,
) -> Command {
    row(name, arity, Some(Handler::Compound(run)), flags, keys, summary)
}

pub const fn session(
    name: Text,
    arity: i32,
    run: fn(&mut SessionCall) -> Outcome,
    flags: Flags,
    summary: Text,
) -> Command {
    Command { reach: Reach::Keys, ..row(name, arity, Some(Handler::Session(run)), flags, &[], summary) }
}

pub const fn server(
    name: Text,
    arity: i32,
    run: fn(&mut ServerCall) -> Outcome,
    flags: Flags,
    summary: Text,
) -> Command {
    row(name, arity, Some(Handler::Server(run)), flags, &[], summary)
}

pub const fn family(name: Text, subcommands: &'static [Command], summary: Text) -> Command {
    Command { subcommands, ..row(name, -2, None, flags!(), &[], summary) }
}

pub const fn help(name: Text) -> Command {
    session(name, 2, introspection::help, flags!(LOADING STALE), "Lists the subcommands.")
}

impl Command {
    pub(super) const fn each_key(self, merge: Merge) -> Command {
        Command { reach: Reach::EachKey(merge), ..self }
    }

    /// For a command that needs a place in the order, but no slice besides those of its keys.
    pub(super) const fn any_shard(self) -> Command {
        Command { reach: Reach::Keys, ..self }
    }

    /// For a command that may touch keys besides those that it names.
    pub(super) const fn all_shards(self) -> Command {
        Command { reach: Reach::AllShards, ..self }
    }
}

/// A negative `last` counts from the end.
pub const fn keys_between(first: usize, last: isize, step: usize, access: Text) -> KeySpec {
    KeySpec { find: FindKeys::Range { first, last, step }, access }
}

pub const fn key(position: usize, access: Text) -> KeySpec {
    keys_between(position, position as isize, 1, access)
}

pub const fn every(step: usize, access: Text) -> KeySpec {
    keys_between(1, -1, step, access)
}

/// The word at `position` says how many keys follow it.
pub const fn counted_keys(position: usize, access: Text) -> KeySpec {
    KeySpec { find: FindKeys::Counted { at: position, step: 1 }, access }
}

/// The same where each key has a value after it.
pub const fn counted_pairs(position: usize, access: Text) -> KeySpec {
    KeySpec { find: FindKeys::Counted { at: position, step: 2 }, access }
}

/// `search` takes the arguments after the name, and gives indexes among them.
pub const fn searched_keys(search: fn(Args) -> Range<usize>, access: Text) -> KeySpec {
    KeySpec { find: FindKeys::Search(search), access }
}

pub const READS: Keys = &[key(1, "RO access")];
pub const INSPECTS: Keys = &[key(1, "RO")];
pub const EDITS: Keys = &[key(1, "RW access update")];
pub const UPDATES: Keys = &[key(1, "RW update")];
pub const INSERTS: Keys = &[key(1, "RW insert")];
pub const DELETES: Keys = &[key(1, "RW delete")];
pub const POPS: Keys = &[key(1, "RW access delete")];
pub const REPLACES: Keys = &[key(1, "OW update")];
