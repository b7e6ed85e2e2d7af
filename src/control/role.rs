//! The passing states between being a primary and being a replica, and whom a server knows.

use std::sync::Arc;

use crate::access::ClientId;
use crate::base::time::Moment;
use crate::base::{Id, Offset};
use crate::config::StopRequest;
use crate::net::Endpoint;
use crate::replication::Replica;

/// A primary holds its writes, to hand its role to a replica.
#[derive(Clone, Debug)]
pub struct Failover {
    /// `None` for the first replica that has everything.
    pub target: Option<Endpoint>,
    pub deadline: Option<Moment>,
    pub kind: FailoverKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailoverKind {
    /// By `FAILOVER`. Unless it is forced, it is given up at the deadline.
    Planned { is_forced: bool },
    /// The same, once this server follows the target and has yet to hear that it took over.
    Switching,
    /// A Sentinel has promoted the server with this run id, so there is no way back.
    Deposed { successor: Id, has_connected: bool },
}

/// `CLIENT PAUSE`.
#[derive(Clone, Copy, Debug)]
pub struct ClientPause {
    pub until: Moment,
    pub of_reads_too: bool,
}

/// Which commands have to wait, from the fewest to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pause {
    #[default]
    Nothing,
    Writes,
    /// Writes and waits, which a replica would refuse.
    CatchUp,
    /// Anything that takes an offset, which includes `PUBLISH`.
    Stream,
    Everything,
}

/// A replica that this server has, or has had lately.
#[derive(Clone, Debug)]
pub struct KnownReplica {
    pub address: Endpoint,
    pub last_heard: Moment,
    /// These two are of its last connection.
    pub client: Option<ClientId>,
    pub acknowledged: Offset,
}

impl KnownReplica {
    pub(super) fn note_links(&mut self, replicas: &[Arc<Replica>]) {
        for replica in replicas.iter().filter(|replica| replica.address == self.address) {
            self.last_heard = self.last_heard.max(replica.last_heard());
            (self.client, self.acknowledged) =
                (Some(replica.session.id), replica.acknowledged().unwrap_or(replica.start));
        }
    }
}

/// A shutdown under way. Writes are paused meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct Stopping {
    pub request: StopRequest,
    pub phase: StopPhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopPhase {
    AwaitingReplicas {
        until: Moment,
    },
    /// Until `BackgroundJob::ended` is this.
    Saving(u64),
    Syncing,
    Closing,
}
