//! Which keys clients have in their caches, and the invalidations that a change owes them.
//!
//! As in Redis, a key is tracked by its name in any database. Changes are settled when their command has ended, as
//! until then they may be undone. A read that follows one waits with it, which keeps them in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use indexmap::IndexMap;

use super::{Keyspace, News, Notice, Recipient, ShardId};
use crate::base::{ClientId, Offset};

/// How many keys over the limit a sweep gives up.
const SHRINK_STEP: usize = 1024;

/// One connection's tracking, from when it is turned on.
pub struct Tracker {
    pub owner: Recipient,
    pub terms: ArcSwap<TrackingTerms>,
    pub is_off: AtomicBool,
    /// Whether the connection that its invalidations go to has closed.
    pub is_redirect_broken: AtomicBool,
}

#[derive(Clone, Copy, Default)]
pub struct TrackingTerms {
    pub redirect: Option<Recipient>,
    /// Whether it is spared those for its own writes.
    pub no_loop: bool,
}

pub enum Invalidation {
    /// `None` stands for all.
    Keys {
        keys: Option<Vec<Box<[u8]>>>,
        is_redirected: bool,
    },
    RedirectBroken(ClientId),
}

#[derive(Clone, Copy, Default)]
pub struct TrackingCounts {
    pub keys: usize,
    pub items: usize,
    pub prefixes: usize,
}

pub(super) enum TrackingStep {
    Read(Box<[u8]>, Arc<Tracker>),
    Changed(Box<[u8]>, Option<ClientId>),
    /// The table has no room for it.
    Dropped(Box<[u8]>, Trackers),
    Flushed,
}

/// In order of address. Those that have been turned off are cleared out when it would have to grow.
#[derive(Default)]
pub(super) struct Trackers(Vec<Arc<Tracker>>);

impl Trackers {
    fn add(&mut self, tracker: &Arc<Tracker>) {
        let place = |all: &[Arc<Tracker>]| all.binary_search_by_key(&Arc::as_ptr(tracker), Arc::as_ptr);
        if place(&self.0).is_ok() {
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.retain_live();
            self.0.reserve_exact(self.0.len().max(1));
        }
        self.0.insert(place(&self.0).unwrap_or_else(|free| free), tracker.clone());
    }

    /// Returns whether any are left.
    fn retain_live(&mut self) -> bool {
        self.0.retain(|tracker| !tracker.is_off.load(Relaxed));
        !self.0.is_empty()
    }
}

/// One slice's part.
#[derive(Default)]
pub struct TrackedKeys {
    readers: IndexMap<Box<[u8]>, Trackers, ahash::RandomState>,
    items: usize,
    next_victim: usize,
    /// Every slice has all that broadcast, by the length of the prefix and then the prefix.
    prefixes: BTreeMap<usize, BTreeMap<Box<[u8]>, Trackers>>,
    /// How many more may be added before those that are off are cleared out.
    room_for_prefixes: usize,
    everyone: Trackers,
}

impl TrackedKeys {
    /// Call on every slice, at a barrier.
    pub fn enrol(&mut self, tracker: &Arc<Tracker>, prefixes: &[Box<[u8]>]) {
        self.everyone.add(tracker);
        for prefix in prefixes {
            self.prefixes.entry(prefix.len()).or_default().entry(prefix.clone()).or_default().add(tracker);
        }
        self.room_for_prefixes = self.room_for_prefixes.checked_sub(prefixes.len()).unwrap_or_else(|| {
            self.prefixes.retain(|_, alike| {
                alike.retain(|_, trackers| trackers.retain_live());
                !alike.is_empty()
            });
            16 + self.prefixes.values().map(BTreeMap::len).sum::<usize>()
        });
    }

    pub(super) fn is_over(&self, limit: usize) -> bool {
        self.readers.len() > limit
    }

    #[inline]
    fn is_in_use(&self) -> bool {
        !self.readers.is_empty() || !self.prefixes.is_empty()
    }

    /// Each prefix of the key that is broadcast, by its length.
    fn audiences<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = (usize, &'a Trackers)> {
        self.prefixes.range(..=key.len()).filter_map(|(&len, alike)| Some((len, alike.get(&key[..len])?)))
    }

    fn concerns(&self, key: &[u8]) -> bool {
        let is_on = |trackers: &Trackers| trackers.0.iter().any(|tracker| !tracker.is_off.load(Relaxed));
        self.readers.contains_key(key) || self.audiences(key).any(|(_, trackers)| is_on(trackers))
    }

    fn add(&mut self, key: &[u8], tracker: &Arc<Tracker>) {
        let index = self.readers.get_index_of(key);
        let index = index.unwrap_or_else(|| self.readers.insert_full(key.into(), Trackers::default()).0);
        let trackers = &mut self.readers[index];
        self.items -= trackers.0.len();
        trackers.add(tracker);
        self.items += trackers.0.len();
    }

    fn remove(&mut self, key: &[u8]) -> Trackers {
        let trackers = self.readers.swap_remove(key).unwrap_or_default();
        self.items -= trackers.0.len();
        trackers
    }

    /// The last key takes the victim's place, so going round the table takes the old ones first.
    fn drop_one(&mut self) -> TrackingStep {
        self.next_victim = (self.next_victim + 1) % (self.readers.len() - 1).max(1);
        let (key, trackers) = self.readers.swap_remove_index(self.next_victim).expect("it is over its limit");
        self.items -= trackers.0.len();
        TrackingStep::Dropped(key, trackers)
    }

    pub(super) fn clear(&mut self) -> impl Send + use<> {
        self.items = 0;
        std::mem::take(&mut self.readers)
    }
}

impl Tracker {
    fn notice(&self, keys: Option<Vec<Box<[u8]>>>) -> Option<Notice> {
        let (recipient, news) = match self.terms.load().redirect {
            _ if self.is_off.load(Relaxed) => return None,
            None => (self.owner, Invalidation::Keys { keys, is_redirected: false }),
            Some(target) if self.is_redirect_broken.load(Relaxed) => {
                (self.owner, Invalidation::RedirectBroken(target.client))
            }
            Some(target) => (target, Invalidation::Keys { keys, is_redirected: true }),
        };
        Some(Notice { recipient, news: News::Invalidation(news), depends_on: Offset(0) })
    }

    fn minds(&self, author: Option<ClientId>) -> bool {
        author != Some(self.owner.client) || !self.terms.load().no_loop
    }
}

impl Keyspace<'_> {
    /// For a key that the tracker's connection has just read.
    pub fn track(&mut self, key: &[u8], tracker: &Arc<Tracker>) {
        if !self.space.tracking_steps.is_empty() || self.is_tentative {
            return self.space.tracking_steps.push(TrackingStep::Read(key.into(), tracker.clone()));
        }
        self.slice_of(key).tracked.add(key, tracker);
        self.drop_tracked_keys(self.shard_of(key), 2);
    }

    /// Returns whether there are more to give up.
    pub fn shrink_tracked_keys(&mut self, shard: ShardId) -> bool {
        self.drop_tracked_keys(shard, SHRINK_STEP)
    }

    fn drop_tracked_keys(&mut self, shard: ShardId, most: usize) -> bool {
        let limit = self.rules.tracked_keys_on(shard, self.space.slices.len());
        (0..most).all(|_| {
            let tracked = &mut self.slice_mut(shard).tracked;
            let step = tracked.is_over(limit).then(|| tracked.drop_one());
            step.map(|step| self.space.tracking_steps.push(step)).is_some()
        })
    }

    #[inline(always)]
    pub(super) fn invalidate(&mut self, shard: ShardId, key: &[u8], author: Option<ClientId>) {
        if self.slice(shard).tracked.is_in_use() || !self.space.tracking_steps.is_empty() {
            self.note_tracked_change(shard, key, author);
        }
    }

    #[inline(never)]
    fn note_tracked_change(&mut self, shard: ShardId, key: &[u8], author: Option<ClientId>) {
        if !self.space.tracking_steps.is_empty() || self.slice(shard).tracked.concerns(key) {
            self.space.tracking_steps.push(TrackingStep::Changed(key.into(), author));
        }
    }

    /// A flush reaches every slice, in one view or in several. The first speaks for all.
    pub(super) fn invalidate_everything(&mut self) {
        let has_trackers =
            !self.slice(self.shards().first().expect("a view has a slice")).tracked.everyone.0.is_empty();
        if has_trackers && !matches!(self.space.tracking_steps.last(), Some(TrackingStep::Flushed)) {
            self.space.tracking_steps.push(TrackingStep::Flushed);
        }
    }

    /// Leaves the notices. Only a redirected one waits for its write to be safe, as it could overtake a reply that is held.
    #[cold]
    pub(super) fn settle_tracking(&mut self, depends_on: Offset) {
        let (mut notices, mut broadcasts) =
            (Vec::new(), IndexMap::<_, (Arc<Tracker>, Vec<Box<[u8]>>), ahash::RandomState>::default());
        while !self.space.tracking_steps.is_empty() {
            for step in std::mem::take(&mut self.space.tracking_steps) {
                match step {
                    TrackingStep::Read(key, tracker) => {
                        self.slice_of(&key).tracked.add(&key, &tracker);
                        self.drop_tracked_keys(self.shard_of(&key), 2);
                    }
                    TrackingStep::Dropped(key, trackers) => {
                        notices.extend(
                            trackers.0.iter().filter_map(|tracker| tracker.notice(Some(vec![key.clone()]))),
                        );
                    }
                    TrackingStep::Changed(key, author) => {
                        let (tracked, minds) =
                            (&mut self.slice_of(&key).tracked, |tracker: &&Arc<Tracker>| {
                                tracker.minds(author)
                            });
                        let readers = tracked.remove(&key);
                        notices.extend(
                            readers
                                .0
                                .iter()
                                .filter(minds)
                                .filter_map(|tracker| tracker.notice(Some(vec![key.clone()]))),
                        );
                        for (len, trackers) in tracked.audiences(&key) {
                            for tracker in trackers.0.iter().filter(minds) {
                                let batch = broadcasts.entry((Arc::as_ptr(tracker), key[..len].to_vec()));
                                batch.or_insert_with(|| (tracker.clone(), Vec::new())).1.push(key.clone());
                            }
                        }
                    }
                    TrackingStep::Flushed => self.flush_tracked_keys(&mut notices),
                }
            }
        }
        for (tracker, mut keys) in broadcasts.into_values() {
            keys.sort_unstable();
            keys.dedup();
            notices.extend(tracker.notice(Some(keys)));
        }
        for mut notice in notices {
            if let News::Invalidation(Invalidation::Keys { is_redirected: true, .. }) = notice.news {
                notice.depends_on = depends_on;
            }
            self.space.notices.push(notice);
        }
    }

    fn flush_tracked_keys(&mut self, notices: &mut Vec<Notice>) {
        for shard in self.shards().iter() {
            let slice = self.slice_mut(shard);
            if !slice.tracked.readers.is_empty() {
                slice.garbage.push(Box::new(slice.tracked.clear()));
            }
            let everyone = slice.tracked.everyone.0.iter().filter(|_| shard == 0);
            notices.extend(everyone.filter_map(|tracker| tracker.notice(None)));
        }
    }

    pub fn tracking_counts(&self) -> TrackingCounts {
        let all = || self.shards().iter().map(|shard| &self.slice(shard).tracked);
        let prefixes = all().take(1).flat_map(|tracked| tracked.prefixes.values()).flat_map(BTreeMap::values);
        TrackingCounts {
            keys: all().map(|tracked| tracked.readers.len()).sum(),
            items: all().map(|tracked| tracked.items).sum(),
            prefixes: prefixes
                .filter(|trackers| trackers.0.iter().any(|tracker| !tracker.is_off.load(Relaxed)))
                .count(),
        }
    }
}
