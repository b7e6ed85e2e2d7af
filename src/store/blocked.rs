//! Connections blocked on keys, first come first served.
//!
//! Whoever ends a wait settles it with one atomic exchange: the batch that serves it, or its own shard on
//! a timeout or a closed socket. So a timeout needs no ticket, and nothing is popped for a connection that
//! is known to have gone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use ahash::AHashMap;

use super::databases::Databases;
use super::{Kind, Recipient};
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
}

pub struct Blocked {
    pub recipient: Recipient,
    pub retry: Retry,
    pub wake_on: WakeOn,
    keys: Words,
    arrival: u64,
    state: AtomicU8,
}

impl Blocked {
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
}

#[derive(Default)]
pub struct BlockedClients {
    by_db: Databases<AHashMap<Box<[u8]>, Queue>>,
    arrivals: u64,
    /// Keys with a queue that have changed, in the order that they did.
    ready: VecDeque<(usize, Box<[u8]>)>,
}

impl BlockedClients {
    pub fn add(&mut self, recipient: Recipient, retry: Retry, keys: Words, wake_on: WakeOn) -> Arc<Blocked> {
        self.arrivals += 1;
        let blocked = Arc::new(Blocked {
            recipient,
            retry,
            wake_on,
            keys,
            arrival: self.arrivals,
            state: AtomicU8::new(WAITING),
        });
        for key in blocked.keys.args() {
            let queue =
                self.by_db.get_or_insert_with(blocked.retry.db, AHashMap::new).entry(key.into()).or_default();
            queue.by_arrival.insert(blocked.arrival, blocked.clone());
            queue.minds_deletion |= wake_on == WakeOn::AnyChange;
        }
        blocked
    }

    pub fn remove(&mut self, blocked: &Blocked) {
        let Some(queues) = self.by_db.get_mut(blocked.retry.db) else { return };
        for key in blocked.keys.args() {
            if queues.get_mut(key).is_some_and(|queue| {
                queue.by_arrival.remove(&blocked.arrival).is_some() && queue.by_arrival.is_empty()
            }) {
                queues.remove(key);
            }
        }
    }

    #[inline]
    pub(super) fn signal(&mut self, db: usize, key: &[u8]) {
        if let Some(queues) = self.by_db.get_mut(db).filter(|queues| !queues.is_empty())
            && queues.get_mut(key).is_some_and(|queue| !std::mem::replace(&mut queue.is_ready, true))
        {
            self.ready.push_back((db, key.into()));
        }
    }

    pub(super) fn signal_all(&mut self, db: usize) {
        let keys: Vec<_> = self.by_db.get(db).into_iter().flat_map(|queues| queues.keys().cloned()).collect();
        keys.iter().for_each(|key| self.signal(db, key));
    }

    pub(super) fn databases(&self) -> impl Iterator<Item = usize> {
        self.by_db.iter().map(|(db, _)| db)
    }

    /// For each key that is waited for, whether its deletion would wake anybody.
    pub fn awaited_keys(&self) -> impl Iterator<Item = bool> {
        self.by_db.iter().flat_map(|(_, queues)| queues.values()).map(|queue| {
            queue.minds_deletion
                && queue.by_arrival.values().any(|blocked| blocked.wake_on == WakeOn::AnyChange)
        })
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn take_ready(&mut self) -> Option<(usize, Box<[u8]>)> {
        let (db, key) = self.ready.pop_front()?;
        if let Some(queue) = self.by_db.get_mut(db).and_then(|queues| queues.get_mut(&key)) {
            queue.is_ready = false;
        }
        Some((db, key))
    }

    /// The one that has waited longest for the key, of those that came after `previous`.
    pub fn next_in_queue(
        &self,
        db: usize,
        key: &[u8],
        exists: bool,
        previous: Option<&Blocked>,
    ) -> Option<Arc<Blocked>> {
        let queue = self.by_db.get(db)?.get(key).filter(|queue| exists || queue.minds_deletion)?;
        queue
            .by_arrival
            .range(previous.map_or(0, |previous| previous.arrival + 1)..)
            .next()
            .map(|(_, blocked)| blocked.clone())
    }
}
