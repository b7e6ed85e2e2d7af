//! What the log and dumps record of replication, beside the data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{Id, Position, RedisPosition};
use crate::net::Endpoint;
use crate::store::slots::Holdings;

/// What is stored with the data, so that the server can take its place again after a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PersistedReplState {
    pub position: Position,
    pub replicas: Vec<Endpoint>,
    pub siblings: Vec<Endpoint>,
    /// It counts only in a snapshot, as the log's frames carry their own.
    pub redis_position: Option<RedisPosition>,
    /// Whether one of those replicas or siblings is Redis.
    #[serde(default)]
    pub has_redis_kin: bool,
    #[serde(default)]
    pub role: Option<AssignedRole>,
    /// What its primary last had.
    #[serde(default)]
    pub sync_replicas: Option<usize>,
    #[serde(default)]
    pub is_replica: bool,
    /// The run that wrote this, if the data has ever been a group's.
    #[serde(default)]
    pub member_run: Option<Id>,
    /// Like `redis_position`, they count only in a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holdings: Option<Arc<Holdings>>,
}

impl PersistedReplState {
    pub fn alone(position: Position) -> PersistedReplState {
        PersistedReplState {
            position,
            replicas: Vec::new(),
            siblings: Vec::new(),
            redis_position: None,
            has_redis_kin: false,
            role: None,
            sync_replicas: None,
            is_replica: false,
            member_run: None,
            holdings: None,
        }
    }
}

/// A role that a failover has given. It is stored with the data, as the settings may go on naming the old one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedRole {
    pub primary: Option<Endpoint>,
    /// What `replicaof` was at the start, and in the last rewrite of the config file. Anything else is a new order.
    pub overrides: [Option<Endpoint>; 2],
    /// Whether a failover has chosen that primary, and not a person since.
    pub is_assigned: bool,
}
