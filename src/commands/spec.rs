//! The description of a command, from which its arity, routing and `COMMAND` entry all follow.

use std::sync::LazyLock;

use ahash::AHashMap;

use super::call::keyword;
use super::table::COMMANDS;
use super::{DataCall, Error, Outcome, ServerCall, SessionCall};
use crate::node::Node;
use crate::protocol::Args;

pub struct Command {
    /// In lower case; `parent|child` for a subcommand.
    pub name: &'static str,
    /// The number of words, the name included. Negative means at least that many.
    pub arity: i32,
    pub summary: &'static str,
    pub handler: Option<Handler>,
    pub flags: Flags,
    pub keys: &'static [KeySpec],
    pub reach: Reach,
    pub subcommands: &'static [Command],
}

#[derive(Clone, Copy)]
pub enum Handler {
    Data(fn(&mut DataCall) -> Outcome),
    Session(fn(&mut SessionCall) -> Outcome),
    Server(fn(&mut ServerCall) -> Outcome),
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Flags: u32 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const NOSCRIPT = 1 << 4;
        const LOADING = 1 << 5;
        /// Runs on a replica that refuses to serve stale data.
        const STALE = 1 << 6;
        const FAST = 1 << 7;
        const NO_AUTH = 1 << 8;
        const NO_MULTI = 1 << 9;
        const ALLOW_BUSY = 1 << 10;

        // ACL categories that do not follow from the flags above.
        const KEYSPACE = 1 << 16;
        const STRING = 1 << 17;
        const CONNECTION = 1 << 18;
        const DANGEROUS = 1 << 19;
        const ADMIN_CATEGORY = 1 << 20;

        /// Needs every shard's list of clients.
        const LISTS_CLIENTS = 1 << 24;
        /// Replies even after `CLIENT REPLY OFF`, which it can undo.
        const NEVER_MUTED = 1 << 25;
    }
}

/// Which shards a data command needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those of its keys, all in one view.
    Keys,
    /// Those of its keys, and it means the same when run once for each key.
    EachKey(Merge),
    AllShards,
}

/// How the replies for single keys make up the reply for all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// Each is an array of one element.
    Concatenate,
    Sum,
    AllOk,
}

/// A run of keys among a command's words.
pub struct KeySpec {
    pub first: usize,
    /// Negative counts from the end.
    pub last: isize,
    pub step: usize,
    /// Redis's key flags, with spaces between them.
    pub access: &'static str,
}

impl KeySpec {
    #[inline]
    pub fn positions(&self, words: usize) -> impl Iterator<Item = usize> + use<> {
        let end =
            if self.last < 0 { words.saturating_add_signed(self.last + 1) } else { self.last as usize + 1 };
        (self.first..end).step_by(self.step)
    }
}

impl Command {
    /// Where the keys are among `words` words, the name included.
    #[inline]
    pub fn key_positions(&self, words: usize) -> impl Iterator<Item = usize> + use<> {
        self.keys.iter().flat_map(move |spec| spec.positions(words))
    }

    #[inline]
    pub fn writes(&self) -> bool {
        self.flags.contains(Flags::WRITE)
    }

    /// How many words its name takes.
    #[inline]
    pub fn name_words(&self) -> usize {
        1 + usize::from(self.name.contains('|'))
    }

    pub fn takes(&self, words: usize) -> bool {
        let needed = self.arity.unsigned_abs() as usize;
        words == needed || self.arity < 0 && words > needed
    }

    /// Why a server in this state will not run it.
    #[inline]
    pub fn refusal(&self, node: &Node) -> Option<Error> {
        if self.writes() && node.is_replica() {
            Some(Error::READ_ONLY)
        } else {
            (node.is_too_stale() && !self.flags.contains(Flags::STALE)).then_some(Error::PRIMARY_DOWN)
        }
    }

    /// Every command and subcommand.
    pub fn all() -> impl Iterator<Item = &'static Command> {
        COMMANDS.iter().flat_map(|command| std::iter::once(command).chain(command.subcommands))
    }

    /// Finds `name` or `parent|child`, in any letter case.
    pub fn named(name: &[u8]) -> Option<&'static Command> {
        static BY_NAME: LazyLock<AHashMap<&[u8], &Command>> =
            LazyLock::new(|| Command::all().map(|command| (command.name.as_bytes(), command)).collect());
        BY_NAME.get(&keyword(name)[..]).copied()
    }

    pub fn subcommand(&self, child: &[u8]) -> Option<&'static Command> {
        self.subcommands
            .iter()
            .find(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(child))
    }
}

/// Finds the commands that requests name. It remembers the last two, as most traffic repeats itself.
pub struct Resolver {
    recent: [&'static Command; 2],
}

impl Default for Resolver {
    fn default() -> Resolver {
        Resolver { recent: [&COMMANDS[0]; 2] }
    }
}

impl Resolver {
    /// `words` is not empty. The command that it returns has a handler and enough arguments.
    #[inline]
    pub fn resolve(&mut self, words: Args) -> Outcome<&'static Command> {
        let name = words.at(0);
        let mut command =
            match self.recent.into_iter().find(|known| known.name.as_bytes().eq_ignore_ascii_case(name)) {
                Some(known) => known,
                None => self.look_up(words)?,
            };
        if !command.subcommands.is_empty() && words.len() > 1 {
            command = command.subcommand(words.at(1)).ok_or_else(|| {
                let hint = format!("'. Try {} HELP.", command.name.to_ascii_uppercase());
                Error::quoting("unknown subcommand '", words.at(1), &hint)
            })?;
        }
        if command.takes(words.len()) { Ok(command) } else { Err(Error::arity(command.name)) }
    }

    fn look_up(&mut self, words: Args) -> Outcome<&'static Command> {
        let command = Command::named(words.at(0)).filter(|command| command.name_words() == 1);
        let command = command.ok_or_else(|| Error::unknown_command(words.at(0), words.after(1)))?;
        self.recent = [command, self.recent[0]];
        Ok(command)
    }
}
