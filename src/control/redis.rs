//! What a server knows of the Redis or Valkey servers that it follows or feeds.

use std::sync::Arc;
use std::time::Duration;

use super::ServerState;
use crate::base::time::Moment;
use crate::base::{Offset, RedisPosition};
use crate::replication::Replica;

/// Sentinel promotes the replica with the largest offset, and no count of bytes reaches this.
const SENTINEL_BIAS: u64 = 1_000_000_000_000_000_000;
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const MAX_ENDED_STREAMS: usize = 16;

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

impl ServerState {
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
