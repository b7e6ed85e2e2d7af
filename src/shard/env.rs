//! What every part of a shard may use: the host, the time, and the server's state as of the last barrier.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use crossbeam_utils::CachePadded;

use super::connections::ClientMemory;
use super::notices::NoticeInbox;
use super::reclaimer::RanOutAt;
use super::{Host, Sample};
use crate::base::time::{Now, UnixMs};
use crate::base::{ClientId, Offset};
use crate::control::{Pause, ServerState};
use crate::order::{BlockedSlots, OpenTickets, Sequencer};
use crate::stats::Stats;
use crate::store::{KeyHasher, Placement, ShardId, ShardSet};

/// The pace of heartbeats, timeouts of links and sweeps for expired keys. No command waits for it.
pub const TICK: Duration = Duration::from_millis(100);
/// The shard that holds a replica's links to its primary, and starts what the whole server does unasked.
const FIRST_SHARD: ShardId = 0;
/// A shorter step back of the clock is waited out. Shards read it at different moments, so some lag is usual.
const TOLERATED_LAG_MS: i64 = 100;

/// All that the shards of one server have in common.
pub struct Shared {
    pub(super) sequencer: Sequencer,
    pub(super) blocked_slots: Arc<BlockedSlots>,
    pub(super) open_tickets: OpenTickets,
    pub(super) notice_inboxes: Vec<NoticeInbox>,
    hasher: KeyHasher,
    last_client_id: AtomicU64,
    serving_shards: CachePadded<AtomicUsize>,
    pub(super) ran_out_at: RanOutAt,
    pub(super) has_warned_of_hidden_keys: AtomicBool,
    pub(super) backlog_written: Arc<AtomicU64>,
    pub(super) samples: Vec<ArcSwapOption<Sample>>,
    pub(super) client_memory: Vec<ClientMemory>,
}

impl Shared {
    pub fn new(placement: Placement, hash_seed: [u64; 4]) -> Shared {
        let (shards, mut hasher) = (placement.shards(), KeyHasher::new(hash_seed));
        hasher.is_cluster = placement.is_scattered();
        Shared {
            sequencer: Sequencer::new(shards),
            blocked_slots: Arc::new(BlockedSlots::new(placement)),
            open_tickets: OpenTickets::new(shards),
            notice_inboxes: (0..shards).map(|_| NoticeInbox::new()).collect(),
            hasher,
            ran_out_at: RanOutAt::default(),
            last_client_id: AtomicU64::new(0),
            serving_shards: AtomicUsize::new(shards).into(),
            has_warned_of_hidden_keys: AtomicBool::new(false),
            backlog_written: Arc::default(),
            samples: (0..shards).map(|_| ArcSwapOption::empty()).collect(),
            client_memory: (0..shards).map(|_| ClientMemory::default()).collect(),
        }
    }

    pub fn hasher(&self) -> &KeyHasher {
        &self.hasher
    }

    pub fn offset(&self) -> Offset {
        self.sequencer.offset()
    }

    /// That of the last ticket.
    pub fn time(&self) -> UnixMs {
        self.sequencer.time()
    }

    /// The first so many serve connections. The others lend their slices to those, and mostly sleep.
    #[inline]
    pub fn serving_shards(&self) -> usize {
        self.serving_shards.load(Relaxed)
    }

    /// Connections follow as they are used.
    pub fn set_serving_shards(&self, count: usize) {
        self.serving_shards.store(count, Relaxed);
    }

    /// By shard. One that has not had its first tick has none.
    pub fn samples(&self) -> impl Iterator<Item = Option<Arc<Sample>>> {
        self.samples.iter().map(|sample| sample.load_full())
    }

    /// As of the shards' last ticks.
    pub fn latest_server(&self) -> Option<Arc<ServerState>> {
        self.samples().flatten().map(|sample| sample.server.clone()).max_by_key(|server| server.serial)
    }

    pub(super) fn new_client_id(&self) -> ClientId {
        ClientId(self.last_client_id.fetch_add(1, Relaxed) + 1)
    }
}

pub struct Env<H> {
    pub host: H,
    pub(super) id: ShardId,
    pub(super) placement: Placement,
    pub(super) shared: Arc<Shared>,
    pub(super) server: Arc<ServerState>,
    pub(super) now: Now,
    pub(super) stats: Stats,
    /// Whether its slice is lent to a barrier, whose outcome it has yet to hear.
    pub(super) is_at_barrier: bool,
}

impl<H: Host> Env<H> {
    pub(super) fn new(id: ShardId, shared: Arc<Shared>, server: Arc<ServerState>, host: H) -> Self {
        let (placement, now) = (server.config.placement(), Now { moment: server.started, ..Now::default() });
        Env { host, id, placement, shared, server, now, stats: Stats::default(), is_at_barrier: false }
    }

    #[inline]
    pub(super) fn is_first_shard(&self) -> bool {
        self.id == FIRST_SHARD
    }

    pub(super) fn wake_first_shard(&mut self) {
        self.host.wake(FIRST_SHARD);
    }

    #[inline]
    pub(super) fn wake_others(&mut self, shards: ShardSet) {
        shards.without(self.id).iter().for_each(|shard| self.host.wake(shard));
    }

    #[inline]
    pub(super) fn pause(&self) -> Pause {
        self.server.pause(self.now.moment)
    }

    /// Whether it may expire and evict keys of its own accord.
    #[inline]
    pub(super) fn may_delete_keys(&self) -> bool {
        !self.server.is_replica() && self.pause() <= Pause::Slots && !self.server.storage.is_log_failing()
    }

    /// Whether it may follow a clock that has stepped back. A replica leaves the deleting to its primary.
    pub(super) fn may_rewind(&self) -> bool {
        self.server.is_replica() || self.may_delete_keys()
    }

    /// Whether the wall clock has stepped back from `time`.
    #[inline]
    pub(super) fn is_behind(&self, time: UnixMs) -> bool {
        time.0 - self.now.unix_ms().0 > TOLERATED_LAG_MS
    }

    /// Whether keyspace events are on, here or on a replica further down.
    #[inline]
    pub(super) fn has_listeners(&self) -> bool {
        !self.server.config.rules.events.in_effect().is_empty()
            || self.shared.sequencer.are_events_wanted(self.now.moment)
    }
}
