//! The keys of one slice that connections `WATCH`.
//!
//! A connection stops watching by dropping its `Watch`, which needs no ticket. What that leaves behind
//! goes with the key's next write, or when the registry has doubled.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use ahash::AHashMap;

use super::DATABASES;

/// Shared by all the keys that one connection watches.
#[derive(Default)]
pub struct Watch(AtomicBool);

impl Watch {
    pub fn is_broken(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

type Watchers = Vec<Weak<Watch>>;

#[derive(Default)]
pub(super) struct Watches {
    by_db: [AHashMap<Box<[u8]>, Watchers>; DATABASES],
    registered: usize,
    prune_at: usize,
}

fn break_all(watchers: &[Weak<Watch>]) {
    watchers.iter().filter_map(Weak::upgrade).for_each(|watch| watch.0.store(true, Ordering::Relaxed));
}

impl Watches {
    pub fn add(&mut self, db: usize, key: &[u8], watch: &Arc<Watch>) {
        if self.registered >= self.prune_at {
            self.registered = 0;
            for keys in &mut self.by_db {
                keys.retain(|_, watchers| {
                    watchers.retain(|watch| watch.strong_count() > 0);
                    self.registered += watchers.len();
                    !watchers.is_empty()
                });
                keys.shrink_to_fit();
            }
            self.prune_at = 2 * self.registered + 64;
        }
        self.by_db[db].entry(key.into()).or_default().push(Arc::downgrade(watch));
        self.registered += 1;
    }

    #[inline]
    pub fn touch(&mut self, db: usize, key: &[u8]) {
        if !self.by_db[db].is_empty()
            && let Some(watchers) = self.by_db[db].remove(key)
        {
            break_all(&watchers);
        }
    }

    pub fn touch_where(&mut self, db: usize, is_changed: impl Fn(&[u8]) -> bool) {
        self.by_db[db].extract_if(|key, _| is_changed(key)).for_each(|(_, watchers)| break_all(&watchers));
    }
}
