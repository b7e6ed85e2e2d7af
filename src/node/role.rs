//! The passing states between being a primary and being a replica, and whom a server knows.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ClientId, Fork, Id, Offset, Replica};
use crate::config::{Endpoint, StopRequest};
use crate::time::Moment;

/// A server that is to be a primary first takes what it lacks from the other copies.
#[derive(Clone, Debug)]
pub struct Succession {
    pub fork: Fork,
    /// The primary that it had, which `INFO` goes on showing.
    pub former: Option<Endpoint>,
    pub peers: Vec<Endpoint>,
    /// Whether the others are to leave the former primary, and that is to hand over.
    pub deposes: bool,
    /// Whether a peer that turns the connection away is tried again.
    pub retries: bool,
    pub patience: Duration,
    /// A peer that it follows instead, if that turns out to be a primary that has succeeded it.
    pub defers_to: Option<Endpoint>,
}

impl Succession {
    pub fn new(fork: Fork, former: Option<Endpoint>, peers: Vec<Endpoint>, patience: Duration) -> Succession {
        Succession { fork, former, peers, deposes: false, retries: false, patience, defers_to: None }
    }
}

/// After a planned switch, the new primary has the old one's other replicas follow it.
#[derive(Clone, Debug)]
pub struct Recruitment {
    pub former: Option<Endpoint>,
    /// Those that have not connected yet.
    pub peers: Vec<Endpoint>,
}

/// A role that a failover has given. It is stored with the data, as the settings may go on naming the old one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedRole {
    pub primary: Option<Endpoint>,
    /// What `replicaof` was at the start, and in the last rewrite of the config file. Anything else is a new order.
    pub overrides: [Option<Endpoint>; 2],
    /// Whether it made way for that primary.
    pub has_handed_over: bool,
}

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
    Succession,
    /// Anything that takes an offset, which includes `PUBLISH`.
    Stream,
    Everything,
}

/// A replica that this server has, or has had lately.
#[derive(Clone, Debug)]
pub struct Acquaintance {
    pub address: Endpoint,
    pub last_heard: Moment,
    /// These two are of its last connection.
    pub client: Option<ClientId>,
    pub acknowledged: Offset,
}

impl Acquaintance {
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
    /// Until `Chore::ended` is this.
    Saving(u64),
    Syncing,
    Closing,
}
