//! What a server knows of the Redis or Valkey servers that it follows or feeds.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_queue::SegQueue;
use crossbeam_utils::atomic::AtomicCell;
use serde::{Deserialize, Serialize};

use super::{History, Id, Node, Offset, Replica};
use crate::rdb::{FileError, Withheld};
use crate::store::{KeyHasher, ShardId, Slice, Thresholds};
use crate::time::{Moment, UnixMs};

/// Sentinel promotes the replica with the largest offset, and no count of bytes reaches this.
const SENTINEL_BIAS: u64 = 1_000_000_000_000_000_000;
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const MAX_ENDED_STREAMS: usize = 16;

/// A place in a Redis primary's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedisPosition {
    pub id: Id,
    pub bytes: u64,
    /// The database that the stream has selected there.
    pub db: usize,
}

impl RedisPosition {
    /// Says that the data is at this place when the server's own offset is `at`.
    pub fn bookmark(self, at: Offset) -> Vec<u8> {
        postcard::to_stdvec(&(at, self)).expect("it is plain data")
    }

    /// `None` once anything else has been written.
    pub fn from_bookmark(bookmark: &[u8], offset: Offset) -> Option<RedisPosition> {
        let (at, position): (Offset, RedisPosition) = postcard::from_bytes(bookmark).ok()?;
        (at == offset).then_some(position)
    }

    pub fn parse(word: &[u8]) -> Option<RedisPosition> {
        let (id, bytes) = str::from_utf8(word).ok()?.split_once('@')?;
        Some(RedisPosition { id: Id::parse(id.as_bytes())?, bytes: bytes.parse().ok()?, db: 0 })
    }
}

impl fmt::Display for RedisPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.id, self.bytes)
    }
}

#[derive(Clone, Default)]
pub struct RedisTies {
    /// Where the data stood at the last barrier, if a Redis primary's stream is what made it.
    pub position: Option<RedisPosition>,
    /// Whether the last primary to answer was Quorate.
    pub follows_quorate: bool,
    /// When a Redis server was last known to be among the copies of this data.
    pub replica_seen: Option<Moment>,
    /// The Redis replicas, and those that have lately gone and may ask to resume.
    pub streams: Vec<Arc<Replica>>,
}

/// The one stream of commands that a Redis replica is sent. The replica's `run_id` names it.
pub struct RedisStream {
    /// The one that has the connection, and merges the frames of all.
    pub shard: ShardId,
    pub history: History,
    /// The byte offset that stands for the replica's `start`.
    pub first_byte: u64,
    /// The server's offset when it asked.
    pub granted_at: Offset,
    /// A client of `SYNC` only listens, so it confirms nothing.
    pub is_listener: bool,
    /// What each shard would have sent on a link of its own.
    pub inbox: SegQueue<(ShardId, Bytes)>,
    pub snapshot: AtomicCell<Option<Box<mpsc::Receiver<Bytes>>>>,
    pub withheld: Arc<SegQueue<Withheld>>,
    pub acknowledged_bytes: AtomicU64,
    /// Set when the link has ended: the byte offsets that the replica may be at, each with our offset there.
    pub resume_points: OnceLock<Vec<(u64, Offset)>>,
}

/// An RDB file on its way from a Redis primary to the thread that loads it.
pub struct Import {
    pub pieces: mpsc::Receiver<Bytes>,
    pub outcome: mpsc::Sender<Result<Imported, FileError>>,
    pub hasher: KeyHasher,
    pub thresholds: Thresholds,
    pub now: UnixMs,
}

pub struct Imported {
    pub slices: Vec<Option<Box<Slice>>>,
    pub stream_db: usize,
}

impl Node {
    /// The position by which it compares with the other replicas of a Redis primary.
    pub fn position_under_redis(&self) -> Option<RedisPosition> {
        self.redis.position.filter(|_| self.is_replica() && !self.redis.follows_quorate)
    }

    /// What `INFO` and `ROLE` report for `offset`.
    pub fn shown_offset(&self, offset: Offset) -> u64 {
        self.position_under_redis().map_or(offset.0, |position| position.bytes)
    }

    /// The same for Sentinel's ranking, in which a Redis sibling's count of bytes must not win.
    pub fn ranked_offset(&self, offset: Offset) -> u64 {
        self.shown_offset(offset) + if self.must_outrank_redis() { SENTINEL_BIAS } else { 0 }
    }

    pub fn must_outrank_redis(&self) -> bool {
        self.redis.replica_seen.is_some() && self.position_under_redis().is_none()
    }

    /// Keeps up what is remembered of Redis replicas. A replica goes by what its primary told it.
    pub fn review_redis_replicas(&mut self, now: Moment) {
        let is_recent = |heard: Moment| now.since(heard) < REMEMBERED_FOR;
        let mut ended = self.redis.streams.iter().filter(|replica| replica.is_dropped()).count();
        self.redis.streams.retain(|replica| {
            let goes =
                replica.is_dropped() && (ended > MAX_ENDED_STREAMS || !is_recent(replica.last_heard()));
            ended = ended.saturating_sub(goes.into());
            !goes
        });
        self.redis.replica_seen = match self.is_replica() {
            true => self.redis.replica_seen.map(|_| now),
            false => {
                let heard = self.redis.streams.iter().map(|replica| replica.last_heard());
                heard.chain(self.redis.replica_seen).max().filter(|&heard| is_recent(heard))
            }
        };
    }
}
