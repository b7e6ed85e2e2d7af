//! What is true of the server as a whole: its settings, role, history and replicas.
//!
//! Every shard has its own reference to one immutable [`Node`]. A change is made to a copy while all
//! shards stand at the same place in the order, and each takes up the new one before it goes on.

mod history;
mod incidents;
mod monitor;
mod peer;
mod replica;
mod report;
mod script_monitor;
mod session;
mod timing;

use std::sync::Arc;

pub use history::{History, Id, Offset};
pub use incidents::{Incidents, Reason, Record, Refused, SPIKE_EVENTS, SlowCommand, Spike};
pub use monitor::{Monitor, MonitorLease};
pub use peer::{Address, Peer};
pub use replica::{Replica, SyncKind};
pub use report::{
    CallCounts, Census, ClientKind, ClientRow, CommandStats, Directive, Latencies, Report, Stats,
    new_latencies,
};
pub use script_monitor::{KillRefusal, RunningScript, ScriptKind, ScriptMonitor};
pub use session::{ClientId, ReplyMode, Session};
pub use timing::{Mark, Stopwatch, Timings};

use crate::config::{Config, Endpoint};
use crate::memory;
use crate::store::Departures;
use crate::time::Moment;

/// Clients pick features by this.
pub const REDIS_VERSION: &str = "7.2.4";

#[derive(Clone)]
pub struct Node {
    pub config: Config,
    pub run_id: Id,
    pub started: Moment,
    pub history: History,
    /// Counts the full syncs that have replaced the data. Offsets of different eras do not compare.
    pub era: u64,
    pub link: LinkState,
    /// Counts changes of primary, so that work for an earlier one can be told apart.
    pub link_generation: u64,
    pub replicas: Vec<Arc<Replica>>,
    /// Whether writes are kept in the backlog. A server that has never replicated skips that work.
    pub recording: bool,
    pub syncs: SyncCounts,
    pub script: Arc<ScriptMonitor>,
    pub departures: Arc<Departures>,
    pub incidents: Arc<Incidents>,
    pub monitors: Vec<Arc<Monitor>>,
}

/// The conditions for refusing writes that change by themselves. They are read once for a whole batch,
/// so that all shards decide alike.
#[derive(Clone, Copy, Debug, Default)]
pub struct Admission {
    pub out_of_memory: bool,
    pub too_few_replicas: bool,
}

/// The state of a replica's connection to its primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// `since` is `None` if it has never been up.
    Down {
        since: Option<Moment>,
    },
    Syncing {
        down_since: Option<Moment>,
    },
    Up,
}

impl LinkState {
    pub fn down_since(self, now: Moment) -> Option<Moment> {
        match self {
            LinkState::Down { since } | LinkState::Syncing { down_since: since } => since,
            LinkState::Up => Some(now),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SyncCounts {
    pub full: u64,
    pub partial_ok: u64,
    pub partial_err: u64,
}

impl Node {
    pub fn new(config: Config, started: Moment, rng: &mut fastrand::Rng) -> Node {
        Node {
            recording: config.replicaof.is_some(),
            config,
            run_id: Id::random(rng),
            started,
            history: History::new(Id::random(rng)),
            era: 0,
            link: LinkState::Down { since: None },
            link_generation: 0,
            replicas: Vec::new(),
            syncs: SyncCounts::default(),
            script: Arc::default(),
            departures: Arc::default(),
            incidents: Arc::default(),
            monitors: Vec::new(),
        }
    }

    #[inline]
    pub fn is_replica(&self) -> bool {
        self.config.replicaof.is_some()
    }

    #[inline]
    pub fn is_monitored(&self) -> bool {
        self.monitors.iter().any(|monitor| monitor.is_active())
    }

    /// Whether commands that depend on the data must be refused.
    #[inline]
    pub fn is_too_stale(&self) -> bool {
        self.is_replica() && self.link != LinkState::Up && !self.config.serve_stale_data
    }

    #[inline]
    pub fn is_over_maxmemory(&self) -> bool {
        self.config.maxmemory > 0 && memory::counted() > self.config.maxmemory
    }

    /// Under a policy that evicts, only a shard can tell that memory has run out.
    #[inline]
    pub fn admission(&self, now: Moment) -> Admission {
        let Config { min_replicas, min_replicas_max_lag: max_lag, .. } = self.config;
        let is_good = |replica: &&Arc<Replica>| {
            replica.confirmed().is_some() && now.since(replica.last_heard()) <= max_lag
        };
        Admission {
            out_of_memory: self.is_over_maxmemory() && !self.config.rules.eviction.policy.evicts(),
            too_few_replicas: min_replicas > 0
                && !max_lag.is_zero()
                && self.replicas.iter().filter(is_good).count() < min_replicas,
        }
    }

    pub fn live_replicas(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.replicas.iter().filter(|replica| !replica.is_dropped())
    }

    /// How many replicas hold everything up to `position`.
    pub fn confirmations(&self, position: Offset) -> usize {
        self.replicas.iter().filter(|replica| replica.confirmed() >= Some(position)).count()
    }

    pub fn follow(&mut self, primary: Option<Endpoint>) {
        self.recording |= primary.is_some();
        self.config.replicaof = primary;
        self.link = LinkState::Down { since: None };
        self.link_generation += 1;
    }

    /// Replicas learn a history's name in the handshake, so they must reconnect when it changes.
    pub fn set_history(&mut self, history: History) {
        if history.id != self.history.id {
            self.drop_replicas("the replication history has changed");
        }
        self.history = history;
    }

    pub fn drop_replicas(&mut self, why: &str) {
        self.replicas.drain(..).for_each(|replica| replica.drop_links(why));
    }
}
