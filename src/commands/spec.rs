//! The description of a command, from which its arity, routing and `COMMAND` entry all follow.

use std::iter::StepBy;
use std::ops::Range;

use super::repeats::HARMLESS_KEYS;
use super::{CompoundCall, DataCall, Error, Outcome, ServerCall, SessionCall};
use crate::control::{Admission, Fitness, ServerState};
use crate::protocol::{Args, parse_integer};
use crate::store::slot_of;

#[derive(Clone, Copy)]
pub struct Command {
    /// Its place in `Command::all`.
    pub id: usize,
    /// In lower case; `parent|child` for a subcommand.
    pub name: &'static str,
    /// How many words the name takes.
    pub name_words: usize,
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
    Compound(fn(&mut CompoundCall) -> Outcome),
    Session(fn(&mut SessionCall) -> Outcome),
    Server(fn(&mut ServerCall) -> Outcome),
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Default)]
    pub struct Flags: u64 {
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
        const PUBSUB = 1 << 9;
        const BLOCKING = 1 << 10;
        /// Runs while a script is busy. Only for commands that need no ticket.
        const ALLOW_BUSY = 1 << 11;
        const NO_MULTI = 1 << 12;
        const MOVABLEKEYS = 1 << 13;
        const NO_MANDATORY_KEYS = 1 << 14;
        const ASKING = 1 << 15;

        // ACL categories that do not follow from the flags above.
        const KEYSPACE = 1 << 16;
        const STRING = 1 << 17;
        const CONNECTION = 1 << 18;
        const DANGEROUS = 1 << 19;
        const HASH = 1 << 20;
        const LIST = 1 << 21;
        const SET = 1 << 22;
        const SORTEDSET = 1 << 23;
        const STREAM = 1 << 24;
        const BITMAP = 1 << 25;
        const HYPERLOGLOG = 1 << 26;
        const GEO = 1 << 27;
        const TRANSACTION = 1 << 28;
        const SCRIPTING = 1 << 29;
        const ADMIN_CATEGORY = 1 << 30;

        /// Needs every shard's list of clients.
        const LISTS_CLIENTS = 1 << 32;
        /// Needs every shard's counts and timings of each command.
        const READS_CALLS = 1 << 38;
        /// Needs every shard's backlog.
        const READS_BACKLOG = 1 << 31;
        /// Replies even after `CLIENT REPLY OFF`.
        const NEVER_MUTED = 1 << 33;
        /// Takes an offset on a primary, like a write, but also runs on a replica.
        const MAY_REPLICATE = 1 << 34;
        /// Runs at once inside `MULTI`, instead of being queued.
        const NOT_QUEUED = 1 << 35;
        /// Allowed on a RESP2 connection that has subscriptions.
        const WHILE_SUBSCRIBED = 1 << 36;
        /// Changes how its connection's other commands are read, so it shares no batch with them.
        const ALONE = 1 << 37;
        /// The same as `ALLOW_BUSY`, where `COMMAND` is to say what Redis does.
        const NEVER_BUSY = 1 << 45;
        /// Runs even under `CLIENT PAUSE ALL`.
        const NEVER_PAUSED = 1 << 44;
        /// Runs at a barrier, though it has the keys to write.
        const BARRIER = 1 << 46;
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
    pub find: FindKeys,
    /// Redis's key flags, with spaces between them.
    pub access: &'static str,
}

/// Positions count the command's name, as in `COMMAND INFO`.
#[derive(Clone, Copy)]
pub enum FindKeys {
    /// A negative `last` counts from the end.
    Range { first: usize, last: isize, step: usize },
    /// The word at this position says how many keys follow it.
    Counted { at: usize, step: usize },
    /// Takes the arguments after the name, and gives indexes among them.
    Search(fn(Args) -> Range<usize>),
}

impl KeySpec {
    /// Indexes into `args`, which follow a name of `name_words` words.
    #[inline]
    pub fn indexes(&self, args: Args, name_words: usize) -> StepBy<Range<usize>> {
        let (range, step) = match self.find {
            FindKeys::Range { first, last, step } if last < 0 => {
                (first - name_words..args.len().saturating_add_signed(last + 1), step)
            }
            FindKeys::Range { first, last, step } => {
                (first - name_words..last as usize + 1 - name_words, step)
            }
            FindKeys::Counted { at, step } => {
                let (first, count) =
                    (at + 1 - name_words, parse_integer(args.at(at - name_words)).unwrap_or(0));
                (first..first.saturating_add((count.max(0) as usize).saturating_mul(step)), step)
            }
            FindKeys::Search(search) => (search(args), 1),
        };
        (range.start..range.end.min(args.len())).step_by(step)
    }
}

impl Command {
    #[inline]
    pub fn keys_in<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let name_words = self.name_words;
        self.keys.iter().flat_map(move |spec| spec.indexes(args, name_words)).map(move |index| args.at(index))
    }

    #[inline]
    pub fn is_data(&self) -> bool {
        matches!(self.handler, Some(Handler::Data(_)))
    }

    pub fn spans_slots(&self, args: Args) -> bool {
        let mut slots = self.keys_in(args).map(slot_of);
        slots.next().is_some_and(|first| slots.any(|slot| slot != first))
    }

    /// How many arguments go with each key, if it can run once for each.
    #[inline]
    pub fn args_per_key(&self) -> Option<usize> {
        match (self.reach, self.keys) {
            (Reach::EachKey(_), [KeySpec { find: FindKeys::Range { step, .. }, .. }]) => Some(*step),
            _ => None,
        }
    }

    /// Whether running once for each key gives the same result for these arguments. A key without its value
    /// must fail the whole command, and only the whole command can see how much it repeats.
    #[inline]
    pub fn divides(&self, args: usize) -> bool {
        self.args_per_key().is_some_and(|step| args.is_multiple_of(step) && args < HARMLESS_KEYS)
    }

    #[inline]
    pub fn has(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    #[inline]
    pub fn may_block(&self, mut args: Args) -> bool {
        self.has(Flags::BLOCKING)
            && (!self.has(Flags::STREAM) || args.any(|arg| arg.eq_ignore_ascii_case(b"block")))
    }

    pub fn takes(&self, words: usize) -> bool {
        let needed = self.arity.unsigned_abs() as usize;
        words == needed || self.arity < 0 && words > needed
    }
}

impl Flags {
    #[inline]
    fn shows_data(self) -> bool {
        !self.intersects(Flags::STALE | Flags::CONNECTION)
    }

    /// Why a server in this state will not run a command with these flags.
    #[inline]
    pub fn refusal(self, server: &ServerState, admission: Admission) -> Option<Error> {
        let writes = self.contains(Flags::WRITE);
        if server.is_loading() {
            (!self.contains(Flags::LOADING)).then_some(Error::LOADING)
        } else if server.role().fitness() == Fitness::StoodDown {
            (!self.contains(Flags::STALE)).then_some(Error::STOOD_DOWN)
        } else if server.is_replica() {
            if writes {
                Some(Error::READ_ONLY)
            } else if server.group.hides_data && self.shows_data() {
                Some(Error::NOT_IN_STEP)
            } else {
                (server.is_too_stale() && !self.contains(Flags::STALE)).then_some(Error::PRIMARY_DOWN)
            }
        } else if admission.is_fenced && (writes || self.shows_data()) {
            Some(match writes {
                _ if server.config.is_cluster() => Error::NO_LEASE_IN_CLUSTER,
                true => Error::NO_LEASE_TO_WRITE,
                false => Error::NO_LEASE_TO_READ,
            })
        } else if admission.out_of_memory && self.contains(Flags::DENYOOM) {
            Some(Error::OUT_OF_MEMORY)
        } else if let Some(fault) = admission.storage_fault.filter(|_| writes) {
            Some(Error::cannot_store(fault))
        } else {
            (admission.too_few_replicas && writes).then_some(Error::TOO_FEW_REPLICAS)
        }
    }
}
