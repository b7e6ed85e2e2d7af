//! The little that the links need to know of the server that they belong to.

use std::sync::Arc;

use super::Replica;
use super::handshake::Intent;
use crate::base::{History, Id, MemberId, Offset, Position, RedisPosition};
use crate::config::Config;
use crate::net::Endpoint;

pub struct LocalServer<'a> {
    pub config: &'a Config,
    pub run_id: Id,
    pub history: &'a History,
    pub offset: Offset,
    /// What it asks of the server that it follows.
    pub intent: Intent,
    pub holds_data: bool,
    pub may_wipe: bool,
    /// Whether a failover has chosen its primary.
    pub is_assigned: bool,
    /// Where the data stands in a Redis primary's stream, if that is what made it.
    pub redis_position: Option<&'a RedisPosition>,
    pub follows_quorate: bool,
    /// In a group: who it is and where, and the only history that it may take.
    pub member: Option<(MemberId, &'a Endpoint)>,
    pub expected_history: Option<Id>,
    pub redis_replicas: &'a [Arc<Replica>],
}

impl LocalServer<'_> {
    pub fn position(&self) -> Position {
        Position { history: self.history.clone(), offset: self.offset }
    }
}

/// What a primary tells each replica besides its writes.
pub struct PrimaryNews {
    /// News with a higher one is newer.
    pub serial: u64,
    pub replicas: Vec<Endpoint>,
    pub outranks_redis: bool,
    pub sync_replicas: usize,
}

/// How far a replica's log has come.
#[derive(Clone, Copy)]
pub struct LogMarks {
    /// As far as its data would survive a kill, which is all that it may acknowledge. Without a log that is no limit.
    pub kept: Option<Offset>,
    pub synced: Option<Offset>,
}
