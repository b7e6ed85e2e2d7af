//! What is true of the server as a whole: its settings, role, history and replicas.
//!
//! Every shard has its own reference to one immutable [`ServerState`]. A change is made to a copy while all
//! shards stand at the same place in the order, and each takes up the new one before it goes on.

mod changes;
mod directive;
mod discard;
mod export;
mod redis;
mod role;
mod script_monitor;
mod stall;
mod storage;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;

use crate::base::time::Moment;
use crate::base::{Fork, History, Id, Offset, Position, memory};
use crate::config::{Config, Fsync};
use crate::log::{AssignedRole, PersistedReplState};
use crate::net::Endpoint;
use crate::replication::{PromotionPlan, Redirection, Replica};
use crate::stats::{Incidents, Monitor};
use crate::store::Departures;

pub use directive::Directive;
pub use discard::{Discard, Extent, Replaced, Tables};
pub use export::{Export, ExportReceiver, Piece};
pub use redis::RedisTies;
pub use role::{ClientPause, Failover, FailoverKind, KnownReplica, Pause, StopPhase, Stopping};
pub use script_monitor::{KillRefusal, RunningScript, ScriptKind, ScriptMonitor};
pub use stall::{ReplicaStatus, Stall};
pub use storage::{
    BackgroundJob, DiskEvent, DiskJob, LastStop, Loading, Pipe, Recovered, Running, Storage, StorageFault,
};

/// Clients pick features by this.
pub const REDIS_VERSION: &str = "7.2.4";

#[derive(Clone)]
pub struct ServerState {
    pub config: Config,
    pub run_id: Id,
    pub started: Moment,
    pub history: History,
    /// Counts the full syncs that have replaced the data. Offsets of different data sets do not compare.
    pub dataset_id: u64,
    pub link: LinkState,
    /// Counts changes of primary, so that work for an earlier one can be told apart.
    pub link_generation: u64,
    pub replicas: Vec<Arc<Replica>>,
    /// Whether writes are kept in the backlog. A server that has never replicated skips that work.
    pub recording: bool,
    pub syncs: SyncCounts,
    /// Counts the barriers.
    pub serial: u64,
    pub storage: Storage,
    /// The highest offset that `sync-replicas` replicas have had at any time.
    confirmed: Arc<AtomicU64>,
    pub stall: Arc<ArcSwapOption<Stall>>,
    /// Set while a hand-over or a shutdown waits for the pops whose replies will never be sent to go back.
    pub recalls_pops: bool,
    pub known_replicas: Vec<KnownReplica>,
    /// The other replicas of its primary.
    pub siblings: Vec<Endpoint>,
    pub promotion: Option<PromotionPlan>,
    pub redis: RedisTies,
    /// Those that the last promotion had to do without.
    pub unreachable: Vec<Endpoint>,
    pub failover: Option<Failover>,
    pub client_pause: Option<ClientPause>,
    pub stopping: Option<Stopping>,
    /// As of the last barrier, and there is one between any two attempts to sync.
    pub holds_data: bool,
    /// Whether a command has allowed the next sync to replace the data with anything.
    pub may_wipe: bool,
    pub may_stand_down_until: Moment,
    pub has_stood_down: bool,
    pub wants_config_rewritten: bool,
    /// Whether a failover has had a say in its role, which is then to outlive a restart.
    pub is_role_assigned: bool,
    pub has_handed_over: bool,
    /// See `AssignedRole::overrides`.
    pub stated_primaries: [Option<Endpoint>; 2],
    pub redirection: Option<Redirection>,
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
    pub storage_fault: Option<StorageFault>,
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

impl ServerState {
    pub fn new(config: Config, started: Moment, rng: &mut fastrand::Rng) -> ServerState {
        ServerState {
            recording: config.replicaof.is_some(),
            stated_primaries: [config.replicaof.clone(), config.replicaof.clone()],
            config,
            run_id: Id::random(rng),
            started,
            history: History::new(Id::random(rng)),
            dataset_id: 0,
            link: LinkState::Down { since: None },
            link_generation: 0,
            replicas: Vec::new(),
            syncs: SyncCounts::default(),
            serial: 0,
            storage: Storage::default(),
            confirmed: Arc::default(),
            stall: Arc::default(),
            recalls_pops: false,
            known_replicas: Vec::new(),
            siblings: Vec::new(),
            promotion: None,
            redis: RedisTies::default(),
            unreachable: Vec::new(),
            failover: None,
            client_pause: None,
            stopping: None,
            holds_data: false,
            may_wipe: false,
            may_stand_down_until: Moment(0),
            has_stood_down: false,
            wants_config_rewritten: false,
            is_role_assigned: false,
            has_handed_over: false,
            redirection: None,
            script: Arc::default(),
            departures: Arc::default(),
            incidents: Arc::default(),
            monitors: Vec::new(),
        }
    }

    /// Whether its data comes from another server, as it also does while it catches up to be a primary.
    #[inline]
    pub fn is_replica(&self) -> bool {
        self.config.replicaof.is_some() || self.promotion.is_some()
    }

    /// The primary that `INFO` and `ROLE` name.
    pub fn shown_primary(&self) -> Option<&Endpoint> {
        self.config.replicaof.as_ref().or_else(|| self.promotion.as_ref()?.former.as_ref())
    }

    /// What `INFO` and `ROLE` say of the link. Until a full sync is in the log, the replica does not count.
    pub fn shown_link(&self, now: Moment) -> LinkState {
        match self.link {
            LinkState::Up if self.storage.lacks_synced_data && !self.storage.is_broken => {
                LinkState::Syncing { down_since: Some(now) }
            }
            link => link,
        }
    }

    /// A restarted primary is not ready until it has asked its replicas too.
    #[inline]
    pub fn is_loading(&self) -> bool {
        self.storage.loading.is_some()
            || self.promotion.as_ref().is_some_and(|plan| plan.fork == Fork::Restart)
    }

    pub fn position(&self, offset: Offset) -> Position {
        Position { history: self.history.clone(), offset }
    }

    pub fn repl_state(&self, offset: Offset) -> PersistedReplState {
        let replicas = self.known_replicas.iter().map(|known| known.address.clone()).collect();
        let (redis_position, has_redis_kin) = (self.redis.position, self.redis.replica_seen.is_some());
        PersistedReplState {
            position: self.position(offset),
            replicas,
            siblings: self.siblings.clone(),
            redis_position,
            has_redis_kin,
            role: self.assigned_role(),
            sync_replicas: self.config.failover.primary_sync_replicas,
        }
    }

    pub fn assigned_role(&self) -> Option<AssignedRole> {
        self.is_role_assigned.then(|| AssignedRole {
            primary: self.config.replicaof.clone(),
            overrides: self.stated_primaries.clone(),
            has_handed_over: self.has_handed_over,
        })
    }

    pub fn has_repl_state_of(&self, other: &ServerState) -> bool {
        (&self.history, &self.siblings) == (&other.history, &other.siblings)
            && self.knows_same_replicas(other)
            && self.assigned_role() == other.assigned_role()
            && self.config.failover.primary_sync_replicas == other.config.failover.primary_sync_replicas
    }

    pub fn knows_same_replicas(&self, other: &ServerState) -> bool {
        let [ours, theirs] =
            [self, other].map(|server| server.known_replicas.iter().map(|known| &known.address));
        ours.eq(theirs) && self.redis.replica_seen.is_some() == other.redis.replica_seen.is_some()
    }

    #[inline]
    pub fn pause(&self, now: Moment) -> Pause {
        match self.client_pause.filter(|pause| now < pause.until) {
            Some(pause) if pause.of_reads_too => Pause::Everything,
            Some(_) => Pause::Stream,
            None if self.failover.is_some() || self.stopping.is_some() => Pause::Stream,
            None if self.promotion.is_some() && !self.is_loading() => Pause::CatchUp,
            None if self.storage.is_log_clogged() && !self.is_replica() && !self.storage.is_log_failing() => {
                Pause::Writes
            }
            None => Pause::Nothing,
        }
    }

    /// Whether a read must wait for the writes that it would show.
    #[inline]
    pub fn tracks_reads(&self) -> bool {
        let persistence = &self.config.persistence;
        (self.config.failover.sync_replicas > 0
            || persistence.is_log_on && persistence.fsync == Fsync::Always)
            && !self.is_replica()
    }

    /// Why writes cannot be stored, if they cannot.
    #[inline]
    pub fn storage_fault(&self) -> Option<StorageFault> {
        let persistence = &self.config.persistence;
        let has_save_failed = self.storage.save.last_error.is_some() && persistence.failed_save_stops_writes;
        if self.storage.is_log_failing() {
            Some(StorageFault::Log)
        } else {
            (has_save_failed && !persistence.save_rules.is_empty()).then_some(StorageFault::Dump)
        }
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
        Admission {
            out_of_memory: self.is_over_maxmemory() && !self.config.rules.eviction.policy.evicts(),
            too_few_replicas: min_replicas > 0
                && !max_lag.is_zero()
                && self.good_replicas(now) < min_replicas
                || self.config.failover.sync_replicas > 0
                    && self.confirmations(Offset(0)) < self.config.failover.sync_replicas,
            storage_fault: self.storage_fault(),
        }
    }

    /// Those that count for `min-replicas-to-write`.
    pub fn good_replicas(&self, now: Moment) -> usize {
        let is_recent =
            |replica: &Replica| now.since(replica.last_heard()) <= self.config.min_replicas_max_lag;
        self.replicas.iter().filter(|replica| replica.confirmed().is_some() && is_recent(replica)).count()
    }

    pub fn live_replicas(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.replicas.iter().filter(|replica| !replica.is_dropped())
    }

    /// How many replicas hold everything up to `position`.
    pub fn confirmations(&self, position: Offset) -> usize {
        self.replicas.iter().filter(|replica| replica.confirmed() >= Some(position)).count()
    }

    /// How many replicas have synced it to disk.
    pub fn synced_copies(&self, position: Offset) -> usize {
        self.replicas.iter().filter(|replica| replica.synced() >= Some(position)).count()
    }

    /// What `progress` gives for each replica, from the highest down.
    pub fn ranked(&self, progress: fn(&Replica) -> Option<Offset>) -> Vec<Offset> {
        let mut offsets: Vec<Offset> = self.replicas.iter().filter_map(|replica| progress(replica)).collect();
        offsets.sort_unstable_by_key(|&offset| Reverse(offset));
        offsets
    }

    /// The writes up to here have met `sync-replicas`, which a replica that leaves later does not undo.
    #[inline]
    pub fn confirmed_offset(&self) -> Offset {
        let needed = self.config.failover.sync_replicas;
        if needed == 0 || self.is_replica() {
            return Offset::MAX;
        }
        let known = self.confirmed.load(Ordering::SeqCst);
        match self.ranked(Replica::confirmed).get(needed - 1) {
            Some(&Offset(now)) if now > known => {
                Offset(now.max(self.confirmed.fetch_max(now, Ordering::SeqCst)))
            }
            _ => Offset(known),
        }
    }
}
