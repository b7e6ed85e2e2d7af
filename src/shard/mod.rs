//! A shard: one thread's slice of the keys, its connections, its links and its waiter table.
//!
//! It is a state machine. Its host feeds it events through the `handle_*` methods, calls [`Shard::turn`],
//! and may sleep until the moment that [`Shard::rest`] gives. Each file here adds one job to it.

mod access;
mod awaiting;
mod barrier;
pub mod batch;
mod blocking;
mod client_memory;
mod clients;
mod control_events;
mod discarding;
mod eviction;
mod flushing;
mod gather;
mod holding;
mod host;
mod jobs;
mod leaving;
mod limits;
mod location;
mod logging;
mod message;
mod monitors;
mod pacing;
mod pausing;
mod redis;
mod rewinding;
mod roles;
mod running;
mod sample;
mod sockets;
mod stalling;
mod stopping;
mod storing;
mod streaming;
mod waiting;
mod work;

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use self::batch::{Batch, Dependent, Part};
use self::client_memory::ClientMemory;
use self::clients::Clients;
use self::eviction::{Evictor, RanOutAt};
use self::holding::Held;
use self::jobs::Job;
use self::limits::Deadlines;
use self::location::SliceLocation;
use self::message::Step;
use self::pacing::Pacing;
use self::pausing::Paused;
use self::redis::RedisLinks;
use self::running::ExecState;
use self::stalling::Stalling;
use crate::access::ClientId;
use crate::base::Offset;
use crate::base::time::{Moment, Now};
use crate::commands::{CommandScratch, Resolver};
use crate::control::{Export, ServerState};
use crate::log::LogWriter;
use crate::net::SocketId;
use crate::order::{BlockedSlots, Sequencer, TicketQueue};
use crate::replication::{Actors, Backlog, CatchUp, Feed, Follower, Replica, SiblingAnnouncer, Waiters};
use crate::stats::{CommandStats, Latencies, Stats, new_latencies};
use crate::store::{KeyHasher, Placement, Rules, ShardId, ShardSet, Slice, Workspace};

pub use control_events::{ControlEvent, Signal};
pub use host::Host;
pub use message::Message;
pub use sample::{LinkSample, Sample};

/// The pace of heartbeats, timeouts of links and sweeps for expired keys. No command waits for it.
const TICK: Duration = Duration::from_millis(100);
/// How many jobs a shard starts before it looks at its sockets again.
const JOBS_PER_TURN: usize = 4;
/// The shard that holds a replica's links to its primary.
const FOLLOWER_SHARD: ShardId = 0;

/// All that the shards of one server have in common.
pub struct Shared {
    sequencer: Sequencer,
    blocked_slots: Arc<BlockedSlots>,
    hasher: KeyHasher,
    ran_out_at: RanOutAt,
    last_client_id: AtomicU64,
    has_warned_of_hidden_keys: AtomicBool,
    backlog_written: Arc<AtomicU64>,
    samples: Vec<ArcSwapOption<Sample>>,
    client_memory: Vec<ClientMemory>,
}

impl Shared {
    pub fn new(shards: usize, hash_seed: [u64; 4]) -> Shared {
        Shared {
            sequencer: Sequencer::new(shards),
            blocked_slots: Arc::default(),
            hasher: KeyHasher::new(hash_seed),
            ran_out_at: RanOutAt::default(),
            last_client_id: AtomicU64::new(0),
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

    fn new_client_id(&self) -> ClientId {
        self.last_client_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}

pub struct Shard<H: Host> {
    pub host: H,
    id: ShardId,
    placement: Placement,
    shared: Arc<Shared>,
    server: Arc<ServerState>,
    now: Now,
    rules: Rc<Rules>,
    next_tick: Moment,
    /// Whether the last turn ended with work left over.
    cut_short: bool,

    /// Holds its own slice while that is at home, and any on loan. It is out while they are in use.
    exec: Option<Box<ExecState>>,
    location: SliceLocation,
    queue: TicketQueue<Step>,
    job: Option<Job>,
    next_source: usize,
    /// Whether to look for expired keys when the slice is next at home.
    sweep_due: bool,
    wants_sweep: bool,
    evictor: Evictor,
    owes_fairness_round: bool,
    has_left_barrier: bool,
    spare_batch: Batch,
    parts: Vec<Part>,
    has_announced_busy: bool,

    clients: Clients,
    deadlines: Deadlines,
    runnable: VecDeque<SocketId>,
    resolver: Resolver,
    waiters: Waiters,
    /// The connections that are blocked on keys, by deadline.
    key_waits: BTreeSet<(Moment, SocketId)>,
    announced_waiters: Option<RangeInclusive<Offset>>,
    held: Held,
    stalling: Stalling,
    dependents: Vec<Dependent>,
    paused: Paused,
    /// Batches that a pause has let go of.
    unpaused: Vec<Batch>,
    /// The connections that wait for the disk's threads.
    awaiting: Vec<SocketId>,

    log: Option<LogWriter>,
    /// How far its waiters need the log here, and on replicas, to be synced.
    local_sync_wanted: Offset,
    replica_sync_wanted: Offset,
    /// The snapshots that it has yet to finish its part of.
    exports: Vec<Arc<Export>>,
    counted_changes: u64,
    control_events: VecDeque<ControlEvent>,
    next_review: Option<Moment>,

    backlog: Backlog,
    feeds: Vec<Feed>,
    pacing: Pacing,
    early_links: Vec<(SocketId, Arc<Replica>)>,
    actors: Actors,
    follower: Option<Follower>,
    catch_up: Option<CatchUp>,
    announcer: SiblingAnnouncer,
    redis: RedisLinks,

    stats: Stats,
    /// For the commands that need no ticket. The executor counts the others.
    command_stats: CommandStats,
    wait_latencies: Latencies,
    rate_sample: (Moment, u64),
    /// For when the slice is away.
    keys_last_seen: usize,
}

impl<H: Host> Shard<H> {
    pub fn new(id: ShardId, shared: Arc<Shared>, server: Arc<ServerState>, host: H, seed: u64) -> Self {
        let shards = server.config.shards;
        let slices = (0..shards)
            .map(|owner| (owner == id).then(|| Box::new(Slice::new(shared.hasher.clone()))))
            .collect();
        let space = Workspace { slices, ..Workspace::default() };
        Shard {
            host,
            id,
            placement: Placement::new(shards),
            now: Now { moment: server.started, ..Now::default() },
            rules: Rc::new(server.config.rules),
            next_tick: server.started,
            cut_short: false,
            exec: Some(Box::new(ExecState {
                space,
                scratch: CommandScratch::new(seed, H::DIALER),
                server: server.clone(),
                barrier: Default::default(),
            })),
            location: SliceLocation::Home,
            queue: TicketQueue::default(),
            job: None,
            next_source: 0,
            sweep_due: false,
            wants_sweep: false,
            evictor: Evictor::default(),
            owes_fairness_round: false,
            has_left_barrier: false,
            spare_batch: Batch::default(),
            parts: (0..shards).map(|_| Part::default()).collect(),
            has_announced_busy: false,
            clients: Clients::default(),
            deadlines: Deadlines::default(),
            runnable: VecDeque::new(),
            resolver: Resolver::default(),
            waiters: Waiters::default(),
            key_waits: BTreeSet::new(),
            announced_waiters: None,
            held: Held::new(),
            stalling: Stalling::default(),
            dependents: Vec::new(),
            paused: Paused::default(),
            unpaused: Vec::new(),
            awaiting: Vec::new(),
            log: None,
            local_sync_wanted: Offset(0),
            replica_sync_wanted: Offset(0),
            exports: Vec::new(),
            counted_changes: 0,
            control_events: VecDeque::new(),
            next_review: None,
            catch_up: None,
            announcer: SiblingAnnouncer::default(),
            redis: RedisLinks::default(),
            backlog: Backlog::new(shared.backlog_written.clone(), server.config.backlog_size),
            feeds: Vec::new(),
            pacing: Pacing::default(),
            early_links: Vec::new(),
            actors: Actors::default(),
            follower: server
                .config
                .replicaof
                .clone()
                .filter(|_| id == FOLLOWER_SHARD && !server.is_loading())
                .map(Follower::new),
            stats: Stats::default(),
            command_stats: CommandStats::default(),
            wait_latencies: new_latencies(),
            rate_sample: (server.started, 0),
            keys_last_seen: 0,
            shared,
            server,
        }
    }

    pub fn server(&self) -> &ServerState {
        &self.server
    }

    pub fn now(&self) -> Now {
        self.now
    }

    /// Call before handing over events, with a time no earlier than their arrival.
    pub fn set_now(&mut self, now: Now) {
        self.now = now;
    }

    /// Does a bounded amount of whatever can be done.
    pub fn turn(&mut self) {
        self.reclaim_slice();
        self.mind_timers_and_acks();
        self.refuse_while_busy();
        if std::mem::take(&mut self.has_left_barrier) {
            // Before it answers the fairness round, after which the gate may close again.
            self.start_job();
        }
        self.serve_queue();
        self.cut_short = (0..JOBS_PER_TURN).all(|_| {
            let started = self.start_job();
            self.serve_queue();
            started
        });
        self.tend_slice();
        self.flush();
    }

    fn mind_timers_and_acks(&mut self) {
        self.take_acknowledgements();
        self.settle_log();
        self.release_waiters();
        self.release_holds();
        self.mind_stall();
        self.lift_pause();
        self.time_out_key_waits();
        if self.now.moment >= self.next_tick {
            self.tick();
        }
        self.mind_control_events();
    }

    fn flush(&mut self) {
        self.flush_log();
        self.announce_waiters();
        if !self.awaiting.is_empty() {
            self.serve_awaiting(false);
        }
        // Frames go first, so that replicas work while clients read their replies.
        self.flush_links();
        if self.server.is_monitored() {
            self.feed_monitors();
        }
        self.flush_clients();
        self.exempt_buffers();
    }

    /// The moment until which it has nothing to do, unless an event comes first. `None` if it is busy.
    pub fn rest(&mut self) -> Option<Moment> {
        let can_serve_clients = self.may_start_job() || self.server.script.busy_with().is_some();
        let has_control_events =
            (!self.control_events.is_empty() || self.may_put_back()) && self.may_start_job();
        if self.cut_short
            || has_control_events
            || !self.runnable.is_empty() && can_serve_clients
            || self.slice_needs_tending()
        {
            return None;
        }
        self.park_slice();
        let deadlines = [self.waiters.first_deadline(), self.key_waits.first().copied()];
        let timers =
            deadlines.into_iter().flatten().map(|(deadline, _)| deadline).chain(self.clients.uncork_at);
        let pause_ends =
            self.server.client_pause.map(|pause| pause.until).filter(|&until| until > self.now.moment);
        let timers = timers.chain(
            [
                self.held.next_timeout,
                self.next_pause_timeout(),
                self.next_review,
                self.pacing.send_at,
                pause_ends,
            ]
            .into_iter()
            .flatten(),
        );
        Some(timers.fold(self.next_tick, Moment::min))
    }

    fn wake_all(&mut self, shards: ShardSet) {
        shards.without(self.id).iter().for_each(|shard| self.host.wake(shard));
    }

    fn tick(&mut self) {
        let (now, timeout) = (self.now.moment, self.server.config.repl_timeout);
        self.next_tick = now + TICK;
        self.sweep_due = true;
        self.backlog.trim();
        self.feeds.iter_mut().for_each(|feed| feed.tick(timeout, now));
        if let Some(follower) = &mut self.follower {
            follower.tick(&self.server.config, now);
        }
        self.greet_siblings();
        self.tick_redis();
        self.tick_stall();
        self.tick_paused();
        self.tick_clients();
        self.tick_storage();
        self.publish_sample();
        self.drop_overdue_clients();
        self.evict_clients();
        self.warn_of_hidden_keys();

        let (sampled_at, commands_then) = self.rate_sample;
        if now.since(sampled_at) >= Duration::from_secs(1) {
            let commands = self.stats.commands.saturating_sub(commands_then);
            self.stats.commands_per_second = (commands as f64 / now.since(sampled_at).as_secs_f64()) as u64;
            self.rate_sample = (now, self.stats.commands);
        }
    }
}
