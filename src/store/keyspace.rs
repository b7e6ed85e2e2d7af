//! The view that commands work through: one keyspace at one instant, however many slices lie behind it.
//! Every write passes through [`Keyspace::write`], which is where it joins the replication stream.

use arrayvec::ArrayVec;

use super::{
    DATABASES, Effect, Effects, Entry, Journal, Placement, ShardId, ShardSet, Slice, SlotRange, Table,
};
use crate::time::UnixMs;

/// The slices that a thread holds at present, by the shard that owns each.
pub type HeldSlices = [Option<Box<Slice>>];

#[derive(Clone, Copy, Debug, Default)]
pub struct KeyStats {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
}

pub struct Keyspace<'a> {
    slices: &'a mut HeldSlices,
    placement: Placement,
    shards: ShardSet,
    /// Set when there is one shard in view, which saves working out each key's slot.
    only: Option<ShardId>,
    journal: &'a mut Journal,
    stats: &'a mut KeyStats,
    pub now: UnixMs,
    pub db: usize,
}

impl<'a> Keyspace<'a> {
    /// How many lookups are worth starting ahead of their use.
    pub const PREFETCH_WINDOW: usize = 32;

    /// A view of the slices of `shards`, which are all held.
    pub fn new(
        slices: &'a mut HeldSlices,
        shards: ShardSet,
        now: UnixMs,
        journal: &'a mut Journal,
        stats: &'a mut KeyStats,
    ) -> Self {
        let only = shards.iter().next().filter(|_| shards.len() == 1);
        Keyspace { placement: Placement::new(slices.len()), slices, shards, only, journal, stats, now, db: 0 }
    }

    #[inline]
    fn shard_of(&self, key: &[u8]) -> ShardId {
        self.only.unwrap_or_else(|| self.placement.shard_of(key))
    }

    #[inline]
    fn slice_mut(&mut self, shard: ShardId) -> &mut Slice {
        self.slices[shard].as_mut().expect("the command table names every key's shard")
    }

    #[inline]
    fn table_of(slices: &HeldSlices, shard: ShardId, db: usize) -> &Table {
        slices[shard].as_ref().expect("the command table names every key's shard").table(db)
    }

    #[inline]
    fn stored(&self, db: usize, key: &[u8]) -> Option<&Entry> {
        Self::table_of(self.slices, self.shard_of(key), db).get(key)
    }

    /// The selected database's table in each slice, in shard order.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.shards.iter().map(|shard| Self::table_of(self.slices, shard, self.db))
    }

    /// Hides an expired key but leaves it, as a change needs a place in the stream.
    #[inline]
    pub fn peek(&self, key: &[u8]) -> Option<&Entry> {
        self.stored(self.db, key).filter(|entry| !entry.is_expired(self.now))
    }

    /// `peek`, counted as a hit or a miss.
    #[inline]
    pub fn read(&mut self, key: &[u8]) -> Option<&Entry> {
        let entry = Self::table_of(self.slices, self.shard_of(key), self.db).get(key);
        let entry = entry.filter(|entry| !entry.is_expired(self.now));
        *if entry.is_some() { &mut self.stats.hits } else { &mut self.stats.misses } += 1;
        entry
    }

    /// For write commands: deletes the key if it has expired, so that no effect builds on a dead value.
    #[inline]
    pub fn read_for_write(&mut self, key: &[u8]) -> Option<&Entry> {
        if self.stored(self.db, key)?.is_expired(self.now) {
            self.stats.expired += 1;
            self.delete(key);
        }
        self.stored(self.db, key)
    }

    #[inline]
    pub fn put(&mut self, key: &[u8], value: &[u8], deadline: Option<UnixMs>) {
        self.write(Effect::Put { db: self.db, key, value, deadline });
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.write(Effect::Delete { db: self.db, key });
    }

    /// A deadline that has come deletes the key.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<UnixMs>) {
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            return self.delete(key);
        }
        self.write(Effect::SetDeadline { db: self.db, key, deadline });
    }

    #[inline]
    pub fn write(&mut self, effect: Effect) {
        if self.journal.recording {
            effect.encode(&mut self.journal.effects);
        }
        self.apply(&effect);
    }

    #[inline]
    fn apply(&mut self, effect: &Effect) {
        let source = match *effect {
            Effect::Copy { db, key, to_key, .. } if self.shards.contains(self.shard_of(key)) => {
                self.stored(db, key).map(|entry| entry.relabelled(to_key, entry.deadline()))
            }
            _ => None,
        };
        match effect.target() {
            Some((_, key)) => self.slice_mut(self.shard_of(key)).apply(effect, source),
            None => self.shards.iter().for_each(|shard| self.slice_mut(shard).apply(effect, None)),
        }
    }

    /// Starts loading the entries of up to `PREFETCH_WINDOW` keys, so that their cache misses overlap.
    #[inline]
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = (usize, &'k [u8])>) {
        let mut probes = ArrayVec::<_, { Keyspace::PREFETCH_WINDOW }>::new();
        for (db, key) in keys.take(probes.capacity()) {
            probes.push(Self::table_of(self.slices, self.shard_of(key), db).prefetch(key));
        }
        probes.iter().for_each(|probe| probe.prefetch_entry());
    }

    /// Applies those of a primary's effects that fall in this view. Their keys all lie in `slots`.
    pub fn replay(&mut self, effects: &[u8], slots: SlotRange) {
        let mut effects = self.within_view(effects, slots);
        loop {
            let window: ArrayVec<_, { Keyspace::PREFETCH_WINDOW }> =
                effects.by_ref().take(Self::PREFETCH_WINDOW).collect();
            if window.len() > 1 {
                self.prefetch(window.iter().filter_map(Effect::target));
            }
            window.iter().for_each(|effect| self.apply(effect));
            if !window.is_full() {
                return;
            }
        }
    }

    /// Like `replay`, for a piece of a snapshot, which is kept out of sight.
    pub fn stage(&mut self, effects: &[u8], slots: SlotRange) {
        for effect in self.within_view(effects, slots) {
            if let Some((_, key)) = effect.target() {
                self.slice_mut(self.shard_of(key)).incoming().apply(&effect, None);
            }
        }
    }

    fn within_view<'e>(
        &self,
        effects: &'e [u8],
        slots: SlotRange,
    ) -> impl Iterator<Item = Effect<'e>> + use<'e> {
        let (placement, shards) = (self.placement, self.shards);
        let all_ours =
            shards == placement.all() || self.only.is_some() && placement.shards_of(slots) == shards;
        Effects(effects).filter(move |effect| {
            all_ours || effect.target().is_none_or(|(_, key)| shards.contains(placement.shard_of(key)))
        })
    }

    /// Deletes some expired keys of one shard. Returns whether they were many enough to go on at once.
    pub fn expire_some(&mut self, shard: ShardId) -> bool {
        let (now, mut expired, mut deleted, mut seen) = (self.now, Vec::new(), 0, 0);
        for _ in 0..DATABASES {
            if seen > 2048 || !self.slice_mut(shard).seek_due(now) {
                break;
            }
            let (db, deadlines) = self.slice_mut(shard).sweep(now, &mut expired);
            seen += deadlines;
            deleted += expired.len();
            expired.drain(..).for_each(|entry| self.write(Effect::Delete { db, key: entry.key() }));
        }
        self.stats.expired += deleted as u64;
        deleted * 20 >= seen
    }
}
