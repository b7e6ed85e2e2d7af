//! A spell in which held replies are not being confirmed. Any shard may find it, and all then make writes wait.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::{KnownReplica, ServerState};
use crate::access::ClientId;
use crate::base::Offset;
use crate::base::time::Moment;
use crate::net::Endpoint;

pub struct Stall {
    /// It is over once the writes up to here are confirmed.
    pub until: Offset,
    /// When the reply that showed it was first held.
    pub since: Moment,
    pub is_logged: AtomicBool,
}

impl Stall {
    /// A reply that is held for this long shows a stall. So does one that a client gives up on sooner.
    pub const AFTER: Duration = Duration::from_millis(500);
}

/// A replica that is connected, or has been lately.
pub struct ReplicaStatus<'a> {
    pub address: &'a Endpoint,
    /// Of its present or last connection. It has none if it has not been back since this server's start or promotion.
    pub client: Option<ClientId>,
    pub is_connected: bool,
    pub is_online: bool,
    pub acknowledged: Offset,
    pub last_heard: Moment,
}

impl ServerState {
    pub fn replica_statuses(&self) -> impl Iterator<Item = ReplicaStatus<'_>> {
        let absent = self
            .known_replicas
            .iter()
            .filter(move |known| self.live_replicas().all(|replica| replica.address != known.address));
        let absent = absent.map(move |known| {
            let mut updated = known.clone();
            updated.note_links(&self.replicas);
            let KnownReplica { client, acknowledged, last_heard, .. } = updated;
            ReplicaStatus {
                address: &known.address,
                client,
                is_connected: false,
                is_online: false,
                acknowledged,
                last_heard,
            }
        });
        let connected = self.live_replicas().map(|replica| ReplicaStatus {
            address: &replica.address,
            client: Some(replica.session.id),
            is_connected: true,
            is_online: replica.confirmed().is_some(),
            acknowledged: replica.acknowledged().unwrap_or(replica.start),
            last_heard: replica.last_heard(),
        });
        connected.chain(absent)
    }

    /// The replicas that could end the stall, if replicas are what it waits for.
    pub fn awaited_replicas(&self, stall: &Stall) -> impl Iterator<Item = ReplicaStatus<'_>> {
        let (until, awaits_replicas) = (stall.until, self.confirmed_offset() < stall.until);
        self.replica_statuses()
            .filter(move |known| awaits_replicas && !(known.is_online && known.acknowledged >= until))
    }
}
