//! `COMMAND GETKEYS` and `GETKEYSANDFLAGS`, by which cluster clients route the commands that they do not know.

use super::introspection::status_set;
use super::key_options::{bitfield_writes, is_placeholder, set_returns_old_value};
use crate::commands::call::keyword;
use crate::commands::spec::{FindKeys, KeySpec};
use crate::commands::{Command, Error, Flags, Outcome, SessionCall};
use crate::protocol::{Args, parse_integer};

/// How this call uses the keys, which may be less than the most that its command can.
fn access(command: &Command, spec: &KeySpec, args: Args) -> &'static str {
    let is_comparison = |word| matches!(&keyword(word)[..], b"ifeq" | b"ifne" | b"ifdeq" | b"ifdne");
    match command.name {
        "set" if set_returns_old_value(args) => "RW access update",
        "set" if args.after(2).any(is_comparison) => "RW update",
        "set" => "OW update",
        "bitfield" if bitfield_writes(args) => "RW access update",
        "bitfield" => "RO access",
        "delex" if args.len() == 1 => "RM delete",
        _ => spec.access.trim_end_matches(" incomplete"),
    }
}

/// Whether the call announces more keys than it has.
fn is_cut_short(command: &Command, spec: &KeySpec, args: Args) -> bool {
    let FindKeys::Counted { at, .. } = spec.find else { return false };
    let found = spec.indexes(args, command.name_words).len() as i64;
    parse_integer(args.at(at - command.name_words)).is_some_and(|announced| announced > found)
}

/// Each key of a command line, with how it is used.
fn keys_of<'a>(call: &SessionCall<'a>) -> Outcome<Vec<(&'a [u8], &'static str)>> {
    let (words, renames) = (call.args, &call.server.config.access.renames);
    let command = Command::called(words.at(0), renames).and_then(|command| match command.subcommands {
        [_, ..] if words.len() > 1 => command.subcommand(words.at(1)),
        _ => Some(command),
    });
    let command = command.ok_or_else(|| Error::new("Invalid command specified"))?;
    if command.keys.iter().all(|spec| spec.access == "not_key") {
        return Err(Error::new("The command has no key arguments"));
    }
    if !command.takes(words.len()) {
        return Err(Error::new("Invalid number of arguments specified for command"));
    }
    let args = words.after(command.name_words);
    let keys = |spec: &'static KeySpec| {
        let access = access(command, spec, args);
        let indexes = spec.indexes(args, command.name_words);
        indexes.filter(move |&at| !is_placeholder(command, args, at)).map(move |at| (args.at(at), access))
    };
    let mut keys: Vec<_> = command.keys.iter().flat_map(keys).collect();
    if command.keys.iter().any(|spec| is_cut_short(command, spec, args)) {
        keys.clear();
    }
    if keys.is_empty() && !command.has(Flags::NO_MANDATORY_KEYS) {
        return Err(Error::new("Invalid arguments specified for command"));
    }
    Ok(keys)
}

pub fn getkeys(call: &mut SessionCall) -> Outcome {
    let keys = keys_of(call)?;
    call.reply.bulks(keys.into_iter().map(|(key, _)| key));
    Ok(())
}

pub fn getkeysandflags(call: &mut SessionCall) -> Outcome {
    let keys = keys_of(call)?;
    call.reply.array(keys.len());
    for (key, access) in keys {
        call.reply.array(2);
        call.reply.bulk(key);
        status_set(&mut call.reply, access.split(' '));
    }
    Ok(())
}
