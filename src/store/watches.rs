//! The keys of one slice that connections `WATCH`.
//!
//! A watch breaks only for a change that its connection could see. An expired key is as good as a missing
//! one, so going from one of those to the other breaks nothing.
//!
//! A connection stops watching by dropping its `Watch`, which needs no ticket. What that leaves behind
//! goes with the key's next write, or when the registry has doubled.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use ahash::AHashMap;

use super::databases::Databases;

/// Shared by all the keys that one connection watches.
#[derive(Default)]
pub struct Watch(AtomicBool);

impl Watch {
    pub fn is_broken(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// What a write has left of a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Absent,
    Changed,
    /// It changed in a way that Redis does not count, as a stream does with its consumer groups.
    Present,
}

#[derive(Default)]
struct Watchers {
    saw_key: Vec<Weak<Watch>>,
    saw_none: Vec<Weak<Watch>>,
}

impl Watchers {
    /// Returns whether any are left.
    fn settle(&mut self, outcome: Outcome) -> bool {
        for (watchers, unless) in
            [(&mut self.saw_key, Outcome::Present), (&mut self.saw_none, Outcome::Absent)]
        {
            if outcome != unless {
                let live = watchers.drain(..).filter_map(|watch| watch.upgrade());
                live.for_each(|watch| watch.0.store(true, Ordering::Relaxed));
            }
        }
        self.len() > 0
    }

    fn len(&self) -> usize {
        self.saw_key.len() + self.saw_none.len()
    }
}

#[derive(Default)]
pub(super) struct Watches {
    by_db: Databases<AHashMap<Box<[u8]>, Watchers>>,
    registered: usize,
    prune_at: usize,
}

impl Watches {
    pub fn add(&mut self, db: usize, key: &[u8], exists: bool, watch: &Arc<Watch>) {
        if self.registered >= self.prune_at {
            self.prune();
        }
        let watchers = self.by_db.get_or_insert_with(db, AHashMap::new).entry(key.into()).or_default();
        if exists { &mut watchers.saw_key } else { &mut watchers.saw_none }.push(Arc::downgrade(watch));
        self.registered += 1;
    }

    fn prune(&mut self) {
        self.registered = 0;
        self.by_db.retain(|keys| {
            keys.retain(|_, watchers| {
                for watchers in [&mut watchers.saw_key, &mut watchers.saw_none] {
                    watchers.retain(|watch| watch.strong_count() > 0);
                }
                self.registered += watchers.len();
                watchers.len() > 0
            });
            keys.shrink_to_fit();
            !keys.is_empty()
        });
        self.prune_at = 2 * self.registered + 64;
    }

    #[inline]
    pub fn has(&self, db: usize, key: &[u8]) -> bool {
        self.by_db.get(db).is_some_and(|keys| !keys.is_empty() && keys.contains_key(key))
    }

    pub fn touch(&mut self, db: usize, key: &[u8], outcome: Outcome) {
        if let Some(keys) = self.by_db.get_mut(db)
            && keys.get_mut(key).is_some_and(|watchers| !watchers.settle(outcome))
        {
            keys.remove(key);
        }
    }

    /// Whatever their connections saw.
    pub fn break_where(&mut self, is_gone: impl Fn(&[u8]) -> bool) {
        if let Some(keys) = self.by_db.get_mut(0) {
            keys.retain(|key, watchers| !is_gone(key) || watchers.settle(Outcome::Changed));
        }
    }

    pub fn touch_all(&mut self, db: usize, outcome: impl Fn(&[u8]) -> Outcome) {
        if let Some(keys) = self.by_db.get_mut(db) {
            keys.retain(|key, watchers| watchers.settle(outcome(key)));
        }
    }
}
