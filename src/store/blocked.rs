//! Connections blocked on keys, first come first served.
//!
//! Whoever ends a wait settles it with one atomic exchange: the batch that serves it, or its own shard on
//! a timeout or a closed socket. So a timeout needs no ticket, and nothing is popped for a connection that
//! is known to have gone.
//!
//! A wait is queued in the slice of each of its keys. One that has ended stays there until a write meets it, or until
//! the queues have doubled.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use ahash::AHashMap;

use super::databases::Databases;
use super::{Keyspace, Kind, Recipient, ShardId};
use crate::base::time::UnixMs;
use crate::protocol::{Protocol, Words};

const WAITING: u8 = 0;
const CLAIMED: u8 = 1;
const SETTLED: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// It still waits, or its own shard has ended the wait.
    Nothing,
    Served,
    /// Its shard gave up during the attempt, and counts on a notice.
    GivenUp,
}

/// When it is worth running the command again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WakeOn {
    /// The key holds this type. Any other leaves the connection blocked.
    Type(Kind),
    /// Also when the key goes or changes type, for the command to report that.
    AnyChange,
}

/// The command to run again.
pub struct Retry {
    pub command: &'static str,
    pub args: Words,
    pub db: usize,
    pub protocol: Protocol,
    /// The id of the user whose rules it must still meet.
    pub user: Option<u64>,
    /// Which port a redirection is to name.
    pub is_tls: bool,
}

pub struct Blocked {
    pub recipient: Recipient,
    pub retry: Retry,
    pub wake_on: WakeOn,
    /// Whether its command has keys in several slots, so that serving it may take other slices.
    is_linked: bool,
    state: AtomicU8,
}

impl Blocked {
    pub fn new(recipient: Recipient, retry: Retry, wake_on: WakeOn, is_linked: bool) -> Blocked {
        Blocked { recipient, retry, wake_on, is_linked, state: AtomicU8::new(WAITING) }
    }

    fn is_waiting(&self) -> bool {
        self.state.load(Ordering::SeqCst) == WAITING
    }

    /// For its own shard. Returns false if it is too late, in which case a notice is on its way.
    pub fn abandon(&self) -> bool {
        self.state.swap(SETTLED, Ordering::SeqCst) == WAITING
    }

    /// Runs `serve` unless the wait has been abandoned. `serve` tells whether it ended the wait.
    pub fn attempt(&self, serve: impl FnOnce() -> bool) -> Attempt {
        let moves =
            |from, to| self.state.compare_exchange(from, to, Ordering::SeqCst, Ordering::SeqCst).is_ok();
        if !moves(WAITING, CLAIMED) {
            Attempt::Nothing
        } else if serve() {
            self.state.store(SETTLED, Ordering::SeqCst);
            Attempt::Served
        } else if moves(CLAIMED, WAITING) {
            Attempt::Nothing
        } else {
            Attempt::GivenUp
        }
    }
}

#[derive(Default)]
struct Queue {
    by_arrival: BTreeMap<u64, Arc<Blocked>>,
    is_ready: bool,
    minds_deletion: bool,
    has_linked: bool,
}

#[derive(Default)]
pub(super) struct BlockedClients {
    by_db: Databases<AHashMap<Box<[u8]>, Queue>>,
    arrivals: u64,
    /// How many more may be queued before those that have ended are cleared out.
    room: usize,
    /// When the queue of each key is to be tried, whether or not that changes.
    alarms: AHashMap<(usize, Box<[u8]>), UnixMs>,
}

/// Keys with a queue that have changed, each with its database, in the order that they did.
pub(super) type ReadyKeys = VecDeque<(usize, Box<[u8]>)>;

impl BlockedClients {
    fn add(&mut self, key: &[u8], blocked: &Arc<Blocked>) {
        if self.room == 0 {
            self.prune();
        }
        (self.arrivals, self.room) = (self.arrivals + 1, self.room - 1);
        let queue =
            self.by_db.get_or_insert_with(blocked.retry.db, AHashMap::new).entry(key.into()).or_default();
        queue.by_arrival.insert(self.arrivals, blocked.clone());
        queue.minds_deletion |= blocked.wake_on == WakeOn::AnyChange;
        queue.has_linked |= blocked.is_linked;
    }

    fn prune(&mut self) {
        self.room = 16;
        self.by_db.retain(|queues| {
            queues.retain(|_, queue| {
                queue.by_arrival.retain(|_, blocked| blocked.is_waiting());
                self.room += queue.by_arrival.len();
                !queue.by_arrival.is_empty()
            });
            queues.shrink_to_fit();
            !queues.is_empty()
        });
    }

    #[inline]
    fn queue_of(&mut self, db: usize, key: &[u8]) -> Option<&mut Queue> {
        self.by_db.get_mut(db).filter(|queues| !queues.is_empty())?.get_mut(key)
    }

    pub fn has_alarm_due(&self, now: UnixMs) -> bool {
        self.alarms.values().any(|&at| at <= now)
    }

    /// Returns whether the key has become ready.
    #[inline]
    pub fn signal(&mut self, db: usize, key: &[u8]) -> bool {
        self.queue_of(db, key).is_some_and(|queue| !std::mem::replace(&mut queue.is_ready, true))
    }
}

impl Keyspace<'_> {
    pub fn block_on(&mut self, key: &[u8], blocked: &Arc<Blocked>) {
        self.slice_of(key).blocked.add(key, blocked);
    }

    /// Has a sweep make the key ready at that time, or sooner.
    pub fn set_alarm(&mut self, key: &[u8], at: UnixMs) {
        // One whose connection has gone is then soon forgotten.
        let (db, at) = (self.db, at.min(UnixMs(self.now.0 + 10_000)));
        let alarm = self.slice_of(key).blocked.alarms.entry((db, key.into())).or_insert(at);
        *alarm = at.min(*alarm);
    }

    pub fn ring_alarms(&mut self, shard: ShardId) {
        let (now, clients) = (self.now, &mut self.slice_mut(shard).blocked);
        let mut due: Vec<_> = clients.alarms.extract_if(|_, at| *at <= now).map(|(place, _)| place).collect();
        due.sort_unstable();
        due.retain(|(db, key)| clients.signal(*db, key));
        self.space.ready_keys.extend(due);
    }

    /// Makes every awaited key ready in the databases that `has_changed` picks.
    pub fn signal_databases(&mut self, has_changed: impl Fn(usize) -> bool) {
        let mut ready = ReadyKeys::new();
        for shard in self.shards().iter() {
            for (db, queues) in self.slice(shard).blocked.by_db.iter().filter(|&(db, _)| has_changed(db)) {
                ready.extend(queues.keys().map(|key| (db, key.clone())));
            }
        }
        ready.make_contiguous().sort_unstable();
        ready.retain(|(db, key)| self.slice_of(key).blocked.signal(*db, key));
        self.space.ready_keys.append(&mut ready);
    }

    /// For each key that is waited for, whether its deletion would wake anybody.
    pub fn awaited_keys(&self) -> impl Iterator<Item = bool> {
        let queues = self.shards().iter().flat_map(|shard| self.slice(shard).blocked.by_db.iter());
        queues.flat_map(|(_, queues)| queues.values()).filter_map(|queue| {
            let waiting = queue.by_arrival.values().filter(|blocked| blocked.is_waiting());
            waiting
                .map(|blocked| blocked.wake_on == WakeOn::AnyChange)
                .take(if queue.minds_deletion { usize::MAX } else { 1 })
                .max()
        })
    }

    #[inline]
    pub fn has_ready_keys(&self) -> bool {
        !self.space.ready_keys.is_empty()
    }

    /// Whether one of those that wait for a ready key may need other slices.
    pub fn may_wake_linked(&self) -> bool {
        self.space.ready_keys.iter().any(|(db, key)| {
            let queues = self.slice(self.shard_of(key)).blocked.by_db.get(*db);
            queues.and_then(|queues| queues.get(key)).is_some_and(|queue| queue.has_linked)
        })
    }

    pub fn take_ready_key(&mut self) -> Option<(usize, Box<[u8]>)> {
        let (db, key) = self.space.ready_keys.pop_front()?;
        if let Some(queue) = self.slice_of(&key).blocked.queue_of(db, &key) {
            queue.is_ready = false;
        }
        Some((db, key))
    }

    /// The one that has waited longest for the key, of those after `place` in its queue. That moves on to it.
    pub fn next_in_queue(&mut self, key: &[u8], exists: bool, place: &mut u64) -> Option<Arc<Blocked>> {
        let db = self.db;
        let clients = &mut self.slice_of(key).blocked;
        let queue = clients.queue_of(db, key)?;
        while queue
            .by_arrival
            .first_entry()
            .filter(|first| !first.get().is_waiting())
            .map(|first| first.remove())
            .is_some()
        {}
        if queue.by_arrival.is_empty() {
            clients.by_db.get_mut(db)?.remove(key);
            return None;
        }
        let (&arrival, blocked) =
            queue.by_arrival.range(*place + 1..).next().filter(|_| exists || queue.minds_deletion)?;
        *place = arrival;
        Some(blocked.clone())
    }
}
