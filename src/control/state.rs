//! The one value that says what the server is at a place in the order.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;

use super::{
    ClientPause, ClusterState, Directive, Facts, GroupState, Leading, LinkState, Pause, RedisTies,
    ReplicaStatus, Replicas, Role, RoleAction, RoleEvent, RoleRecord, ScriptMonitor, Stall, Stopping,
    Storage, StorageFault,
};
use crate::base::time::Moment;
use crate::base::{DatasetId, Fork, History, Id, LinkGeneration, Offset, Position, RedisPosition, memory};
use crate::config::{Config, Fsync};
use crate::group::Pledge;
use crate::log::PersistedReplState;
use crate::net::Endpoint;
use crate::replication::handshake::Intent;
use crate::replication::{Announcement, LocalServer, LogMarks, Need, PrimaryNews, Redirection, Replica};
use crate::stats::{Incidents, Monitor};
use crate::store::Departures;

/// Clients pick features by this.
pub const REDIS_VERSION: &str = "8.8.0";

/// Sentinel promotes the replica with the largest offset, and no count of bytes reaches this.
const SENTINEL_BIAS: u64 = 1_000_000_000_000_000_000;

#[derive(Clone)]
pub struct ServerState {
    pub config: Config,
    pub run_id: Id,
    pub started: Moment,
    pub history: History,
    /// Counts the full syncs that have replaced the data. Offsets of different data sets do not compare.
    pub dataset_id: DatasetId,
    /// What was allocated before any shard started.
    pub startup_memory: usize,
    role: Role,
    pub role_record: RoleRecord,
    /// Counts changes of primary, so that work for an earlier one can be told apart.
    pub link_generation: LinkGeneration,
    pub replicas: Replicas,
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
    /// The other replicas of its primary.
    pub siblings: Vec<Endpoint>,
    pub redis: RedisTies,
    pub group: GroupState,
    pub cluster: ClusterState,
    /// Those that the last promotion had to do without.
    pub unreachable: Vec<Endpoint>,
    pub client_pause: Option<ClientPause>,
    pub stopping: Option<Stopping>,
    /// As of the last barrier, and there is one between any two attempts to sync.
    pub holds_data: bool,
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
    /// A group's primary that has no lease refuses reads too.
    pub is_fenced: bool,
    pub storage_fault: Option<StorageFault>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SyncCounts {
    pub full: u64,
    pub partial_ok: u64,
    pub partial_err: u64,
}

/// Where in the order a change of role is made.
pub struct RoleChange<'a> {
    pub offset: Offset,
    pub now: Moment,
    pub rng: &'a mut fastrand::Rng,
    pub directives: &'a mut Vec<Directive>,
}

impl ServerState {
    pub fn new(config: Config, started: Moment, rng: &mut fastrand::Rng) -> ServerState {
        ServerState {
            recording: config.replicaof.is_some(),
            role: config
                .replicaof
                .clone()
                .map_or_else(|| Role::Primary(Leading::default()), Role::replica_of),
            role_record: RoleRecord::new(&config),
            cluster: ClusterState { checks_slots: config.is_cluster(), ..ClusterState::default() },
            config,
            run_id: Id::random(rng),
            started,
            history: History::new(Id::random(rng)),
            dataset_id: DatasetId::default(),
            startup_memory: memory::allocated(),
            link_generation: LinkGeneration::default(),
            replicas: Replicas::default(),
            syncs: SyncCounts::default(),
            serial: 0,
            storage: Storage::default(),
            confirmed: Arc::default(),
            stall: Arc::default(),
            recalls_pops: false,
            siblings: Vec::new(),
            redis: RedisTies::default(),
            group: GroupState::default(),
            unreachable: Vec::new(),
            client_pause: None,
            stopping: None,
            holds_data: false,
            script: Arc::default(),
            departures: Arc::default(),
            incidents: Arc::default(),
            monitors: Vec::new(),
        }
    }

    #[inline]
    pub fn role(&self) -> &Role {
        &self.role
    }

    /// The only way that the role changes. Call at a barrier. Returns whether it has.
    pub fn change_role(&mut self, event: RoleEvent, at: RoleChange) -> Result<bool, &'static str> {
        let facts = Facts {
            now: at.now,
            siblings: &self.siblings,
            catch_up_timeout: self.config.failover.catch_up_timeout,
            is_in_group: self.config.group.is_on(),
        };
        let (role, actions) = self.role.step(event, facts)?;
        for action in &actions {
            match *action {
                RoleAction::Reconnect => self.link_generation.advance(),
                RoleAction::InheritSiblings => self
                    .siblings
                    .iter()
                    .chain(self.role.primary())
                    .for_each(|other| self.replicas.expect(other, at.now)),
                RoleAction::BeginHistory(fork) => {
                    (self.siblings, self.unreachable) = Default::default();
                    self.set_history(self.history.fork(Id::random(at.rng), at.offset, fork));
                    self.log_leadership(fork, at.offset);
                }
                RoleAction::BeginEpoch(id, fork) => {
                    (self.siblings, self.unreachable) = Default::default();
                    self.set_history(self.history.fork(id, at.offset, fork));
                }
                RoleAction::StoreRole => self.role_record.store(),
                RoleAction::RewriteConfigUnlessLogged if self.config.persistence.is_log_on => {}
                RoleAction::RewriteConfig | RoleAction::RewriteConfigUnlessLogged => {
                    self.role_record.want_rewrite()
                }
                RoleAction::DropReplicas => {
                    self.replicas.live().for_each(|replica| replica.drop_links("this server has handed over"))
                }
                RoleAction::DisconnectClients => at.directives.push(Directive::DisconnectClients),
            }
        }
        self.config.replicaof = role.primary().cloned();
        self.recording |= role.leading().is_none();
        Ok(mem::replace(&mut self.role, role) != self.role || !actions.is_empty())
    }

    fn log_leadership(&self, fork: Fork, offset: Offset) {
        if fork == Fork::Promotion {
            tracing::info!("Promoted to primary at offset {offset}");
        }
        if let (None, count @ 1..) =
            (self.config.failover.own_sync_replicas, self.config.failover.sync_replicas)
        {
            tracing::info!("sync-replicas is {count}, as it was on this server's last primary");
        }
    }

    /// Replicas learn a history's name in the handshake, so they must reconnect when it changes.
    pub fn set_history(&mut self, history: History) {
        if history.id != self.history.id {
            self.replicas.drop_all("the replication history has changed");
        }
        self.history = history;
    }

    /// What was confirmed by another number of replicas, or under another primary, says nothing now.
    pub fn restart_confirmations(&mut self) {
        (self.confirmed, self.stall) = Default::default();
    }

    pub fn stalled_since(&self) -> Option<Moment> {
        self.stall.load().as_ref().map(|stall| stall.since)
    }

    /// The replicas that could end the stall, if replicas are what it waits for.
    pub fn awaited_replicas(&self, stall: &Stall) -> impl Iterator<Item = ReplicaStatus<'_>> {
        let (until, awaits_replicas) = (stall.until, self.confirmed_offset() < stall.until);
        self.replicas
            .statuses()
            .filter(move |known| awaits_replicas && !(known.is_online && known.acknowledged >= until))
    }

    /// What its links to other servers need to know of it.
    #[inline]
    pub fn as_local(&self, offset: Offset) -> LocalServer<'_> {
        let intent = match self.role {
            Role::CatchingUp { .. } | Role::Standby { .. } => Intent::CatchUp,
            Role::Switching(_) => Intent::Switch,
            _ if self.holds_data && self.config.failover.guards_data && !self.role.may_wipe() => {
                Intent::Guarded
            }
            _ => Intent::Unguarded,
        };
        LocalServer {
            config: &self.config,
            run_id: self.run_id,
            history: &self.history,
            offset,
            intent,
            holds_data: self.holds_data,
            may_wipe: self.role.may_wipe(),
            is_assigned: self.role.is_assigned(),
            redis_position: self.redis.position.as_ref(),
            follows_quorate: self.redis.follows_quorate,
            member: self.group.assignment.as_ref().map(|assignment| (assignment.member, &assignment.address)),
            expected_history: self.group.history(),
            redis_replicas: &self.redis.streams,
        }
    }

    /// The position by which it compares with the other replicas of a Redis primary.
    pub fn position_under_redis(&self) -> Option<RedisPosition> {
        self.redis.position.filter(|_| self.is_replica() && !self.redis.follows_quorate)
    }

    /// What `INFO` and `ROLE` report for `offset`.
    pub fn shown_offset(&self, offset: Offset) -> u64 {
        self.position_under_redis().map_or(offset.0, |position| position.bytes)
    }

    /// The same for Sentinel's ranking, in which a Redis sibling's count of bytes must not win.
    pub fn ranked_offset(&self, offset: Offset) -> u64 {
        self.shown_offset(offset) + if self.must_outrank_redis() { SENTINEL_BIAS } else { 0 }
    }

    pub fn must_outrank_redis(&self) -> bool {
        self.redis.replica_seen.is_some() && self.position_under_redis().is_none()
    }

    /// What it tells its replicas.
    pub fn news(&self) -> PrimaryNews {
        PrimaryNews {
            serial: self.serial,
            replicas: self.replicas.known_addresses().cloned().collect(),
            outranks_redis: self.must_outrank_redis(),
            sync_replicas: self.config.failover.sync_replicas,
        }
    }

    /// Whom it is to make itself known to.
    pub fn announcement(&self) -> Option<Announcement> {
        if self.group.duty().is_some() {
            return None;
        }
        if let Some(Redirection { former, peers }) =
            self.role.leading().and_then(|leading| leading.redirection.as_ref())
        {
            let peers = peers.iter().filter(|peer| self.replicas.is_expected(peer)).cloned().collect();
            return Some(Announcement::Redirect(Redirection { former: former.clone(), peers }));
        }
        let (primary, is_link_up) = (self.role.primary()?.clone(), self.role.link() == LinkState::Up);
        Some(Announcement::Greet { primary, siblings: self.siblings.clone(), is_link_up })
    }

    /// Whether its data comes from another server, as it also does while it catches up to be a primary.
    #[inline]
    pub fn is_replica(&self) -> bool {
        self.role.leading().is_none()
    }

    /// The primary that `INFO` and `ROLE` name. A member passes for a replica until it serves.
    pub fn shown_primary(&self) -> Option<Endpoint> {
        if matches!(self.role, Role::Standby { .. }) || self.group.is_unpublished() {
            let last = self.group.assignment.as_ref().and_then(|assignment| assignment.primary.clone());
            return last.or_else(|| Some(Endpoint { host: "?".into(), port: 0 }));
        }
        self.role.primary().or_else(|| self.role.promotion()?.former.as_ref()).cloned()
    }

    /// What `INFO` and `ROLE` say of the link. Until a full sync is in the log, the replica does not count.
    pub fn shown_link(&self, now: Moment) -> LinkState {
        match self.role.link() {
            LinkState::Up if self.storage.lacks_synced_data && !self.storage.is_broken => {
                LinkState::Syncing { down_since: Some(now) }
            }
            link => link,
        }
    }

    /// A restarted primary is not ready until it has asked its replicas too.
    #[inline]
    pub fn is_loading(&self) -> bool {
        self.storage.loading.is_some() || self.role.is_restarting()
    }

    pub fn position(&self, offset: Offset) -> Position {
        Position { history: self.history.clone(), offset }
    }

    pub fn repl_state(&self, offset: Offset) -> PersistedReplState {
        let replicas = self.replicas.known_addresses().cloned().collect();
        let (redis_position, has_redis_kin) = (self.redis.position, self.redis.replica_seen.is_some());
        PersistedReplState {
            position: self.position(offset),
            replicas,
            siblings: self.siblings.clone(),
            redis_position,
            has_redis_kin,
            role: self.role_record.of(&self.role),
            sync_replicas: self.config.failover.primary_sync_replicas,
            is_replica: self.is_stored_as_replica(),
            member_run: self.group.has_been_member.then_some(self.run_id),
            holdings: self.cluster.holdings.clone(),
        }
    }

    /// One that waits for its group stays what it was.
    fn is_stored_as_replica(&self) -> bool {
        self.role.primary().is_some() || self.is_replica() && self.group.evidence.was_replica
    }

    pub fn has_repl_state_of(&self, other: &ServerState) -> bool {
        (&self.history, &self.siblings) == (&other.history, &other.siblings)
            && self.knows_same_replicas(other)
            && self.has_stored_role_of(other)
            && (self.is_stored_as_replica(), self.group.has_been_member)
                == (other.is_stored_as_replica(), other.group.has_been_member)
            && self.config.failover.primary_sync_replicas == other.config.failover.primary_sync_replicas
    }

    pub fn has_stored_role_of(&self, other: &ServerState) -> bool {
        self.role_record.of(&self.role) == other.role_record.of(&other.role)
    }

    pub fn knows_same_replicas(&self, other: &ServerState) -> bool {
        self.replicas.known_addresses().eq(other.replicas.known_addresses())
            && self.redis.replica_seen.is_some() == other.redis.replica_seen.is_some()
    }

    #[inline]
    pub fn pause(&self, now: Moment) -> Pause {
        match self.client_pause.filter(|pause| now < pause.until) {
            Some(pause) if pause.of_reads_too => Pause::Everything,
            Some(_) => Pause::Stream,
            None if self.role.is_handing_over() || self.stopping.is_some() => Pause::Stream,
            None if self.role.promotion().is_some() && !self.is_loading() => Pause::CatchUp,
            None if self.storage.is_log_clogged() && !self.is_replica() && !self.storage.is_log_failing() => {
                Pause::Writes
            }
            None if self.cluster.is_waiting(now) => Pause::Slots,
            None => Pause::Nothing,
        }
    }

    /// Whether a read must wait for the writes that it would show.
    #[inline]
    pub fn tracks_reads(&self) -> bool {
        let persistence = &self.config.persistence;
        (self.replicas_awaited() > 0 || persistence.is_log_on && persistence.fsync == Fsync::Always)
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
        self.is_replica() && self.role.link() != LinkState::Up && !self.config.serve_stale_data
    }

    #[inline]
    pub fn is_over_maxmemory(&self) -> bool {
        self.config.maxmemory > 0 && memory::counted() > self.config.maxmemory
    }

    /// Under a policy that evicts, only a shard can tell that memory has run out.
    #[inline]
    pub fn admission(&self, now: Moment) -> Admission {
        let Config { min_replicas, min_replicas_max_lag: max_lag, .. } = self.config;
        let awaited = self.replicas_awaited();
        Admission {
            out_of_memory: self.is_over_maxmemory() && !self.config.rules.eviction.policy.evicts(),
            too_few_replicas: min_replicas > 0
                && !max_lag.is_zero()
                && self.replicas.heard_within(max_lag, now) < min_replicas
                || awaited > 0 && self.replicas.confirmations(Offset(0)) < awaited,
            is_fenced: self.group.is_fenced(now),
            storage_fault: self.storage_fault(),
        }
    }

    /// How many replicas the reply to a write is held for.
    #[inline]
    pub fn replicas_awaited(&self) -> usize {
        let stated = self.config.failover.sync_replicas;
        self.group
            .terms()
            .map_or(stated, |terms| terms.replicas_awaited(stated, self.config.group.may_degrade))
    }

    /// How far its log has come. A member goes by what it has pledged, whatever the settings have become since.
    #[inline]
    pub fn marks(&self) -> LogMarks {
        let marks = self.storage.marks();
        match self.group.pledge() {
            Pledge::Memory => marks,
            Pledge::Written => LogMarks { kept: self.storage.usable_log().and(marks.kept), ..marks },
            Pledge::Synced => LogMarks { kept: marks.synced, ..marks },
        }
    }

    /// A member's last files say that it has stopped, so it must.
    pub fn is_bound_to_stop(&self) -> bool {
        self.config.group.is_on() && self.stopping.is_some_and(Stopping::is_final)
    }

    /// Nothing beyond this may be confirmed, as a member's files must prove after a crash that they have it all.
    #[inline]
    pub fn pledged_offset(&self) -> Offset {
        if self.group.pledge() == Pledge::Memory {
            Offset::MAX
        } else {
            self.marks().kept.unwrap_or_default()
        }
    }

    /// `WAIT` counts no copy of a write beyond this, as the group would not keep what it confirmed.
    #[inline]
    pub fn countable_offset(&self) -> Offset {
        match self.group.terms() {
            None => Offset::DISCARDED,
            Some(terms) if terms.need > 1 => self.pledged_offset().min(self.confirmed_offset()),
            Some(_) => self.pledged_offset(),
        }
    }

    /// The replicas that a wait for `position` counts.
    #[inline]
    pub fn copies(&self, need: Need, position: Offset) -> usize {
        match need {
            _ if position > self.countable_offset() => 0,
            Need::Applied(_) => self.replicas.confirmations(position),
            Need::Synced(_) | Need::SyncedHere { .. } => self.replicas.synced_copies(position),
        }
    }

    /// The writes up to here have met `sync-replicas`, which a replica that leaves later does not undo.
    #[inline]
    pub fn confirmed_offset(&self) -> Offset {
        let needed = self.replicas_awaited();
        if needed == 0 || self.is_replica() {
            return Offset::MAX;
        }
        let known = self.confirmed.load(Ordering::SeqCst);
        match self.replicas.ranked(Replica::confirmed).get(needed - 1) {
            Some(&Offset(now)) if now > known => {
                Offset(now.max(self.confirmed.fetch_max(now, Ordering::SeqCst)))
            }
            _ => Offset(known),
        }
    }
}
