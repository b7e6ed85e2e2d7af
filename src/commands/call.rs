//! What each kind of command is given, and the readers for its arguments.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arrayvec::ArrayVec;
use bytes::Bytes;

use super::blocking::Block;
use super::client_state::ClientModes;
use super::{ClientState, Command, Context, Error, Lookup, Outcome};
use crate::access::Session;
use crate::base::Offset;
use crate::base::time::{Moment, Now};
use crate::config::{Config, StopRequest};
use crate::control::{Directive, RoleChange, RoleEvent, ServerState};
use crate::protocol::{Args, Reply, parse_double, parse_integer};
use crate::replication::{Need, Replica};
use crate::stats::Report;
use crate::store::{Blocked, Entry, Keyspace, ShardId};

/// For a command that reads or writes keys. `args` starts after the command's name, in every call.
pub struct DataCall<'a, 'k> {
    pub command: &'static Command,
    pub args: Args<'a>,
    pub reply: Reply<'a>,
    pub keys: &'a mut Keyspace<'k>,
    pub config: &'a Config,
    pub rng: &'a mut fastrand::Rng,
    /// Where `block` leaves its request. There is none inside a transaction or a script.
    pub(super) block: Option<&'a mut Option<Block>>,
}

/// For a command that needs both keys and its connection, or that runs other commands.
pub struct CompoundCall<'a, 'k> {
    pub command: &'static Command,
    pub args: Args<'a>,
    pub reply: Reply<'a>,
    pub context: &'a mut Context<'k>,
    pub client: &'a mut ClientState,
    pub next: &'a mut Next,
}

/// For a command that needs only its own connection. All earlier commands of the pipeline have finished.
pub struct SessionCall<'a> {
    pub command: &'static Command,
    pub args: Args<'a>,
    pub reply: Reply<'a>,
    pub session: &'a mut Session,
    pub modes: &'a mut ClientModes,
    pub server: &'a ServerState,
    pub now: Now,
    pub next: &'a mut Next,
}

/// For a command about the whole server. Every shard stands still at the same place in the order.
pub struct ServerCall<'a, 'k> {
    pub args: Args<'a>,
    pub reply: Reply<'a>,
    pub session: &'a Session,
    pub modes: &'a mut ClientModes,
    pub server: &'a mut ServerState,
    pub now: Now,
    pub next: &'a mut Next,
    pub shard: ShardId,
    pub offset: Offset,
    pub keys: &'a Keyspace<'k>,
    /// Empty inside a script, which does not stop the shards' other work.
    pub reports: &'a [Report],
    pub directives: &'a mut Vec<Directive>,
    pub rng: &'a mut fastrand::Rng,
}

impl ServerCall<'_, '_> {
    /// Returns whether the role has changed.
    pub(super) fn change_role(&mut self, event: RoleEvent) -> Outcome<bool> {
        let at = RoleChange {
            offset: self.offset,
            now: self.now.moment,
            rng: self.rng,
            directives: self.directives,
        };
        self.server.change_role(event, at).map_err(Error::new)
    }
}

/// What becomes of the connection after a command.
#[derive(Default)]
pub enum Next {
    #[default]
    Continue,
    Close,
    /// The command has changed nothing and has no reply, as it needs more slices. It is to be read again.
    Again,
    /// Block, and reply with the count of copies.
    Wait {
        need: Need,
        timeout: Option<Duration>,
    },
    /// Block until a notice brings the reply.
    Block {
        blocked: Arc<Blocked>,
        timeout: Option<Duration>,
    },
    /// Carry that shard's stream to a replica from now on.
    Link {
        replica: Arc<Replica>,
        shard: ShardId,
    },
    /// Carry another member's calls to the group's thread from now on.
    MemberLink,
    Await(Awaited),
    /// Block, and reply with who the primary is.
    Lookup(Lookup),
    /// Shut down, or with `None` give that up.
    Stop(Option<StopRequest>),
}

/// What a connection can wait for from other threads.
pub enum Awaited {
    /// For `BackgroundJob::ended` to be this.
    Save(u64),
    Transfer {
        bytes: mpsc::Receiver<Bytes>,
        last_moved: Moment,
    },
    Stop,
    /// What has come of an order to the cluster.
    Verdict(mpsc::Receiver<Result<(), String>>),
}

pub fn integer(word: &[u8]) -> Outcome<i64> {
    parse_integer(word).ok_or(Error::NOT_AN_INTEGER)
}

pub fn double(word: &[u8]) -> Outcome<f64> {
    parse_double(word).ok_or(Error::NOT_A_FLOAT)
}

/// An integer of at least `least`. Anything else gets `complaint`.
pub fn count(word: &[u8], least: usize, complaint: &str) -> Outcome<usize> {
    let count = parse_integer(word).and_then(|count| usize::try_from(count).ok());
    count.filter(|&count| count >= least).ok_or_else(|| Error::new(complaint))
}

/// Splits `numkeys key... rest...` into the keys and the rest, or gives `None` if there are too few words.
pub fn split_counted_keys(mut args: Args) -> Outcome<Option<(Args, Args)>> {
    let keys = count(args.word(), 1, "numkeys should be greater than 0")?;
    Ok((keys <= args.len()).then(|| (args.window(0, keys), args.after(keys))))
}

/// Reads `numkeys key... end [COUNT count]`, as in `LMPOP` and `ZMPOP`.
pub fn multiple_pop<End>(args: Args, end_named: fn(&[u8]) -> Outcome<End>) -> Outcome<(Args, End, usize)> {
    let (keys, mut options) = split_counted_keys(args)?.ok_or(Error::SYNTAX)?;
    let (end, mut most) = (end_named(options.next().ok_or(Error::SYNTAX)?)?, None);
    while let Some(option) = options.next() {
        let is_allowed = most.is_none() && option.eq_ignore_ascii_case(b"count");
        let value = options.next().filter(|_| is_allowed).ok_or(Error::SYNTAX)?;
        most = Some(count(value, 1, "count should be greater than 0")?);
    }
    Ok((keys, end, most.unwrap_or(1)))
}

/// The positions from `start` to `end` of `len`, both included, where negative ones count from the end.
pub fn index_range(start: i64, end: i64, len: usize) -> Range<usize> {
    let resolve = |index: i64| if index < 0 { index + len as i64 } else { index };
    let (start, end) = (resolve(start).max(0), resolve(end).min(len as i64 - 1));
    if start > end { 0..0 } else { start as usize..end as usize + 1 }
}

pub fn db_index(word: &[u8], config: &Config) -> Outcome<usize> {
    let index = i32::try_from(integer(word)?)
        .map_err(|_| Error::new("value is out of range, value must between -2147483648 and 2147483647"))?;
    usize::try_from(index)
        .ok()
        .filter(|&index| index < if config.is_cluster() { 1 } else { config.databases })
        .ok_or(Error::NO_SUCH_DB)
}

/// A word in lower case, to match on. One that is too long to be a keyword comes out empty.
#[inline]
pub fn keyword(word: &[u8]) -> ArrayVec<u8, 32> {
    let mut lowered = ArrayVec::try_from(word).unwrap_or_default();
    lowered.make_ascii_lowercase();
    lowered
}

#[inline]
pub fn reply_value(reply: &mut Reply, entry: Option<&Entry>) {
    match entry.map(|entry| (entry, entry.shared_value())) {
        None => reply.null(),
        Some((_, Some(shared))) => reply.shared_bulk(shared),
        Some((entry, None)) => reply.bulk(entry.value()),
    }
}
