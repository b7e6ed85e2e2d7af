//! What each kind of command is given, and the readers for its arguments.

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::{Command, Error, Outcome};
use crate::config::Config;
use crate::node::{Directive, Node, Offset, Replica, Report, Session};
use crate::protocol::{Args, Reply, parse_integer};
use crate::store::{DATABASES, Entry, HeldSlices, Keyspace, ShardId};
use crate::time::Now;

/// For a command that reads or writes keys. `args` starts after the command's name, in every call.
pub struct DataCall<'a, 'k> {
    pub command: &'static Command,
    pub args: Args<'a>,
    pub reply: Reply<'a>,
    pub keys: &'a mut Keyspace<'k>,
    pub config: &'a Config,
    pub rng: &'a mut fastrand::Rng,
}

/// For a command that needs only its own connection. All earlier commands of the pipeline have finished.
pub struct SessionCall<'a> {
    pub command: &'static Command,
    pub args: Args<'a>,
    pub reply: Reply<'a>,
    pub session: &'a mut Session,
    pub node: &'a Node,
    pub now: Now,
    pub next: &'a mut Next,
}

/// For a command about the whole server. Every shard stands still at the same place in the order.
pub struct ServerCall<'a> {
    pub args: Args<'a>,
    pub reply: Reply<'a>,
    pub session: &'a Session,
    pub node: &'a mut Node,
    pub now: Now,
    pub next: &'a mut Next,
    pub shard: ShardId,
    pub offset: Offset,
    pub slices: &'a HeldSlices,
    pub reports: &'a [Report],
    pub directives: &'a mut Vec<Directive>,
    pub rng: &'a mut fastrand::Rng,
}

/// What becomes of the connection after a command.
#[derive(Default)]
pub enum Next {
    #[default]
    Continue,
    Close,
    /// Block, and reply with the count of replicas.
    Wait {
        replicas: usize,
        timeout: Option<Duration>,
    },
    /// Carry that shard's stream to a replica from now on.
    Link {
        replica: Arc<Replica>,
        shard: ShardId,
    },
    StopServer,
}

pub fn integer(word: &[u8]) -> Outcome<i64> {
    parse_integer(word).ok_or(Error::NOT_AN_INTEGER)
}

pub fn db_index(word: &[u8]) -> Outcome<usize> {
    let index = i32::try_from(integer(word)?)
        .map_err(|_| Error::new("value is out of range, value must between -2147483648 and 2147483647"))?;
    usize::try_from(index).ok().filter(|&index| index < DATABASES).ok_or(Error::NO_SUCH_DB)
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
