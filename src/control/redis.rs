//! What a server knows of the Redis or Valkey servers that it follows or feeds.

use std::sync::Arc;
use std::time::Duration;

use crate::base::RedisPosition;
use crate::base::time::Moment;
use crate::replication::Replica;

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

impl RedisTies {
    /// Keeps up what is remembered of Redis replicas. A replica goes by what its primary told it.
    pub fn review(&mut self, is_replica: bool, now: Moment) {
        let is_recent = |heard: Moment| now.since(heard) < REMEMBERED_FOR;
        let mut ended = self.streams.iter().filter(|replica| replica.is_dropped()).count();
        self.streams.retain(|replica| {
            let goes =
                replica.is_dropped() && (ended > MAX_ENDED_STREAMS || !is_recent(replica.last_heard()));
            ended = ended.saturating_sub(goes.into());
            !goes
        });
        self.replica_seen = match is_replica {
            true => self.replica_seen.map(|_| now),
            false => {
                let heard = self.streams.iter().map(|replica| replica.last_heard());
                heard.chain(self.replica_seen).max().filter(|&heard| is_recent(heard))
            }
        };
    }
}
