//! What following a Redis primary gives the shard to do.

use super::{Import, RedisBatch};
use crate::base::RedisPosition;
use crate::net::Endpoint;

pub enum RedisTask {
    Apply(RedisBatch),
    Change(RedisChange),
    /// A thread is to load the file.
    Import(Import),
    /// The server at that address has turned out to be Quorate.
    Leave,
}

/// A step that changes the whole server.
pub enum RedisChange {
    /// `is_first` unless this server has been making batches of the stream all along.
    Resumed {
        position: RedisPosition,
        is_first: bool,
    },
    LoadStarted,
    /// The data is to be had from `take_loaded`.
    Loaded(RedisPosition),
    Lost,
    /// The handshake was answered with an error.
    Refused,
    Halted,
    Siblings(Vec<Endpoint>),
}
