//! What the shards and the disk's threads share of a link to or from Redis.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, mpsc};

use bytes::Bytes;
use crossbeam_queue::SegQueue;
use crossbeam_utils::atomic::AtomicCell;

use crate::base::time::UnixMs;
use crate::base::{History, Offset};
use crate::rdb::{FileError, Withheld};
use crate::store::{KeyHasher, ShardId, Slice, Thresholds};

/// Which commands a replica is known to have.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplicaKind {
    /// Those of Redis 7.0.
    #[default]
    Old,
    /// Field expiry, and perhaps what 8.6 and 8.8 have added to streams.
    Redis8,
    /// Field expiry.
    Valkey9,
}

pub const TOO_OLD: &str = "the data has hash fields that expire, so a replica must be Valkey 9 or later, or Redis 8.0 or later with repl-rdb-channel yes";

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
    pub kind: ReplicaKind,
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
