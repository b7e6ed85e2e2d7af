//! What following a primary gives the shard to do.

use crate::base::{History, Position};
use crate::net::Endpoint;
use crate::replication::Delivery;
use crate::replication::redis::RedisChange;

pub enum FollowerTask {
    Apply(Delivery),
    Change(Transition),
    /// The primary is not Quorate, and may be Redis or Valkey.
    TryRedis,
}

/// A step that changes the whole server.
pub enum Transition {
    Resumed(History),
    LoadStarted,
    Loaded(Position),
    Lost,
    /// The other server answered the handshake with an error.
    Refused,
    Siblings {
        siblings: Vec<Endpoint>,
        has_redis: bool,
    },
    /// What the primary has.
    SyncReplicas(usize),
    Redis(RedisChange),
    /// A server that is to be a primary has all that it can get.
    CaughtUp {
        unreachable: Vec<Endpoint>,
    },
    /// It has found that this other server is the primary.
    Deferred(Endpoint),
}
