//! Redis's own replication protocol, at both ends. `docs/migration.md` describes the behaviour.

mod batch;
mod download;
mod feed;
mod fetcher;
mod follower;
mod inquiry;
mod sibling_poller;
mod stream;
mod translate;

use std::collections::VecDeque;

pub use batch::{Cutter, Patch, RedisBatch};
use bytes::Bytes;
pub use feed::RedisFeed;
pub use follower::{RedisChange, RedisFollower, RedisTask};
pub use inquiry::{Footprint, Touched};
pub use stream::{Import, Imported, RedisStream};

use crate::protocol::Input;

const MAX_LINE: usize = 4096;
const MAX_UNSYNCED: usize = 4096;

/// Why keys cannot be had from the primary.
enum Trouble {
    /// Another try may do.
    Passing(String),
    /// Only a full sync gets past it.
    Lasting(String),
}

/// The next line that is not blank, with its end. Redis sends blank ones to show that it is alive.
fn take_line<const KEPT: usize>(input: &mut Input<KEPT>) -> Result<Option<Bytes>, String> {
    while let Some(end) = memchr::memchr(b'\n', input) {
        let line = input.take(end + 1);
        if !line.trim_ascii().is_empty() {
            return Ok(Some(line));
        }
    }
    if input.len() > MAX_LINE { Err("it sent a line that is too long".into()) } else { Ok(None) }
}

/// Positions that have been applied but not synced to disk, in two countings, so that a sync which is
/// reported in one can be passed on in the other.
#[derive(Default)]
struct Unsynced<From, To> {
    waiting: VecDeque<(From, To)>,
    synced: Option<To>,
}

impl<From: Copy + Ord, To: Copy> Unsynced<From, To> {
    /// While no sync comes, the newest takes the place of the one before.
    fn push(&mut self, from: From, to: To) {
        self.waiting.truncate(MAX_UNSYNCED);
        self.waiting.push_back((from, to));
    }

    fn first(&self) -> Option<From> {
        self.waiting.front().map(|&(from, _)| from)
    }

    fn reach(&mut self, synced: Option<From>) -> Option<To> {
        let synced = synced?;
        while let Some((_, to)) = self.waiting.pop_front_if(|(from, _)| *from <= synced) {
            self.synced = Some(to);
        }
        self.synced
    }
}
