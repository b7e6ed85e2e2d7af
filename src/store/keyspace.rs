//! The view that commands work through: one keyspace at one instant, however many slices lie behind it.
//! Every write passes through here or an [`Editor`], which is where it joins the replication stream.
//! What else follows from it is in `change.rs`.

mod dependence;
mod evict;
mod expire;
mod inference;
mod messages;
mod put_back;
mod replay;
mod savepoint;
mod slots;
mod transfer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::blocked::ReadyKeys;
use super::change::KeyChange;
use super::effect::OpenEdit;
use super::events::Event;
use super::slots::Holdings;
use super::tracking::TrackingStep;
use super::undo::UndoLog;
use super::{
    Collection, Departures, Editor, Effect, Entry, EventClass, Eviction, Journal, Kind, Libraries, Notice,
    Novelties, Placement, Pop, Registry, ShardId, ShardSet, Slice, Table, Thresholds, Use, Value, Watch,
    WrongType,
};
use crate::base::ClientId;
use crate::base::time::UnixMs;

#[derive(Clone, Copy, Debug, Default)]
pub struct KeyStats {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
    pub expired_fields: u64,
    pub evicted: u64,
    pub changes: u64,
}

/// What a thread runs batches with.
#[derive(Default)]
pub struct Workspace {
    /// Those that it holds at present, by the shard that owns each.
    pub slices: Vec<Option<Box<Slice>>>,
    pub journal: Journal,
    pub stats: KeyStats,
    /// Those that the job has left so far.
    pub notices: Vec<Notice>,
    pub(super) ready_keys: ReadyKeys,
    pub(super) undo_log: UndoLog,
    pub(super) tracking_steps: Vec<TrackingStep>,
}

impl Workspace {
    pub fn new(slices: Vec<Option<Box<Slice>>>) -> Workspace {
        Workspace { slices, ..Workspace::default() }
    }

    /// Of the slices that it holds.
    pub fn novelties(&self) -> Novelties {
        self.slices.iter().flatten().map(|slice| slice.novelties()).sum()
    }
}

/// The settings that the store follows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    pub thresholds: Thresholds,
    pub events: EventClass,
    pub eviction: Eviction,
    /// For all slices together. Zero is no limit.
    pub max_tracked_keys: usize,
    pub is_cluster: bool,
}

impl Rules {
    /// That shard's share of `max_tracked_keys`.
    pub fn tracked_keys_on(&self, shard: ShardId, shards: usize) -> usize {
        if self.max_tracked_keys == 0 { usize::MAX } else { (self.max_tracked_keys + shard) / shards }
    }
}

pub struct Keyspace<'a> {
    pub(super) space: &'a mut Workspace,
    pub(super) rules: &'a Rules,
    placement: Placement,
    shards: ShardSet,
    /// Set when there is one shard in view, which saves working out each key's slot.
    only: Option<ShardId>,
    is_whole: bool,
    /// Whether its changes may yet be undone.
    pub(super) is_tentative: bool,
    /// The classes of event that are published here or passed on to replicas.
    announced: EventClass,
    events: RefCell<Vec<Event>>,
    pub(super) hits: Cell<u64>,
    pub(super) misses: Cell<u64>,
    pub now: UnixMs,
    /// What deadlines are held against. It is `now`, unless another server decides when keys expire.
    pub expiry_clock: UnixMs,
    pub db: usize,
    /// Whether a read counts as a use of the key.
    pub touches: bool,
    /// Whether the command is a bare one whose reply may be held, so that what it pops may have to go back.
    pub notes_pops: bool,
    pop: Option<Box<Pop>>,
    /// The connection whose command is being run, if that tracks keys.
    pub author: Option<ClientId>,
}

impl Drop for Keyspace<'_> {
    fn drop(&mut self) {
        self.publish_events();
        self.space.stats.hits += self.hits.get();
        self.space.stats.misses += self.misses.get();
    }
}

impl<'a> Keyspace<'a> {
    /// How many lookups are worth starting ahead of their use.
    pub const PREFETCH_WINDOW: usize = 32;

    /// A view of the slices of `shards`, which are all held.
    pub fn new(space: &'a mut Workspace, shards: ShardSet, now: UnixMs, rules: &'a Rules) -> Self {
        let placement = Placement::of(space.slices.len(), rules.is_cluster);
        let is_whole = shards == placement.all();
        let mut announced = rules.events.in_effect();
        if space.journal.takes_events && space.journal.recording {
            announced |= EventClass::OF_WRITES | EventClass::SUBKEYS;
        }
        Keyspace {
            space,
            rules,
            placement,
            shards,
            only: shards.iter().next().filter(|_| shards.len() == 1),
            is_whole,
            is_tentative: false,
            announced,
            events: RefCell::default(),

            hits: Cell::new(0),
            misses: Cell::new(0),
            now,
            expiry_clock: now,
            db: 0,
            touches: true,
            notes_pops: false,
            pop: None,
            author: None,
        }
    }

    #[inline]
    pub(super) fn shard_of(&self, key: &[u8]) -> ShardId {
        self.only.unwrap_or_else(|| self.placement.shard_of(key))
    }

    #[inline]
    pub(super) fn slice(&self, shard: ShardId) -> &Slice {
        self.space.slices[shard].as_ref().expect("the command table names every key's shard")
    }

    #[inline]
    pub fn slice_mut(&mut self, shard: ShardId) -> &mut Slice {
        self.space.slices[shard].as_mut().expect("the command table names every key's shard")
    }

    #[inline]
    pub(super) fn slice_of(&mut self, key: &[u8]) -> &mut Slice {
        self.slice_mut(self.shard_of(key))
    }

    #[inline]
    pub(super) fn stored(&self, db: usize, key: &[u8]) -> Option<&Entry> {
        self.slice(self.shard_of(key)).table(db).get(key)
    }

    /// Whether every shard is in view.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    #[inline]
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    #[inline]
    pub fn has_in_view(&self, key: &[u8]) -> bool {
        self.shards.contains(self.placement.shard_of(key))
    }

    #[inline]
    fn first_slice(&self) -> &Slice {
        self.slice(self.shards.first().expect("a view has a slice"))
    }

    #[inline]
    pub fn registry(&self) -> &Registry {
        self.first_slice().registry()
    }

    pub fn registry_mut(&mut self) -> &mut Registry {
        assert!(self.is_whole, "the command table says that it needs every shard");
        self.space.registry_mut()
    }

    /// They change through `Effect::Library` and `Effect::FlushLibraries`.
    #[inline]
    pub fn libraries(&self) -> &Libraries {
        if self.is_whole { &self.slice(0).libraries } else { &self.registry().libraries }
    }

    /// Needs every slice.
    #[inline]
    pub fn clear_departed(&mut self, departures: &Departures) {
        while let Some((recipient, topic, name)) = departures.pop() {
            self.registry_mut().channels.unsubscribe(topic, &name, recipient);
        }
    }

    pub fn thresholds(&self) -> &'a Thresholds {
        &self.rules.thresholds
    }

    /// Whether the eviction policy takes a read for a use.
    #[inline]
    pub fn counts_reads(&self) -> bool {
        self.rules.eviction.policy.counts_reads()
    }

    /// What a use of a key at this instant is recorded as.
    #[inline]
    pub fn usage(&self) -> Use {
        self.rules.eviction.use_at(self.now)
    }

    /// Whether it repeats commands that a Redis primary has decided already.
    #[inline]
    pub fn is_following(&self) -> bool {
        self.expiry_clock == UnixMs(i64::MIN)
    }

    pub fn novelties(&self) -> Novelties {
        self.space.novelties()
    }

    /// Grows with each change to the data, so a difference tells whether something wrote.
    pub fn changes(&self) -> u64 {
        self.space.stats.changes
    }

    /// That database's table in each slice, in shard order.
    pub fn tables(&self, db: usize) -> impl Iterator<Item = &Table> {
        self.shards.iter().map(move |shard| self.slice(shard).table(db))
    }

    /// Every table in view, with its database.
    pub fn all_tables(&self) -> impl Iterator<Item = (usize, &Table)> {
        self.shards.iter().flat_map(|shard| self.slice(shard).tables())
    }

    /// Those that have been written since they were last flushed.
    pub fn databases(&self) -> BTreeSet<usize> {
        self.all_tables().map(|(db, _)| db).collect()
    }

    /// Hides an expired key but leaves it, as a change needs a place in the stream.
    #[inline]
    pub fn peek(&self, key: &[u8]) -> Option<&Entry> {
        self.stored(self.db, key).filter(|entry| !entry.is_expired(self.expiry_clock))
    }

    /// `peek`, counted as a hit or a miss.
    #[inline]
    pub fn inspect(&self, key: &[u8]) -> Option<&Entry> {
        let entry = self.peek(key);
        if entry.is_some() {
            self.hits.update(|hits| hits + 1);
        } else {
            self.misses.update(|misses| misses + 1);
            self.notify(EventClass::KEY_MISS, "keymiss", key);
        }
        entry
    }

    /// `inspect`, counted as a use of the key.
    #[inline]
    pub fn read(&self, key: &[u8]) -> Option<&Entry> {
        self.inspect(key).inspect(|entry| {
            if self.touches && self.counts_reads() {
                entry.touch(self.usage());
            }
        })
    }

    /// For write commands: deletes the key if it has expired, so that no effect builds on a dead value.
    #[inline]
    pub fn read_for_write(&mut self, key: &[u8]) -> Option<&Entry> {
        if self.stored(self.db, key)?.is_expired(self.expiry_clock) {
            self.expire(self.db, key);
        }
        self.stored(self.db, key)
    }

    #[inline]
    pub fn text(&self, key: &[u8]) -> Result<Option<&Entry>, WrongType> {
        self.read(key).map(Entry::as_text).transpose()
    }

    #[inline]
    pub fn text_for_write(&mut self, key: &[u8]) -> Result<Option<&Entry>, WrongType> {
        self.read_for_write(key).map(Entry::as_text).transpose()
    }

    #[inline]
    pub fn get<T: Collection>(&self, key: &[u8]) -> Result<Option<&T>, WrongType> {
        self.read(key).map(Entry::collection).transpose()
    }

    /// `get` for a write command, which counts as neither a hit nor a miss.
    #[inline]
    pub fn get_quietly<T: Collection>(&self, key: &[u8]) -> Result<Option<&T>, WrongType> {
        self.peek(key).map(Entry::collection).transpose()
    }

    /// `event` is announced if anything changes.
    #[inline]
    pub fn edit<'e, T: Collection>(
        &'e mut self,
        key: &'e [u8],
        event: &'static str,
    ) -> Result<Editor<'e, 'a, T>, WrongType> {
        let (mut is_expired, mut has_expired_fields) = (false, false);
        if let Some(entry) = self.stored(self.db, key) {
            is_expired = entry.is_expired(self.expiry_clock);
            if !is_expired {
                entry.collection::<T>()?;
                has_expired_fields = T::KIND == Kind::Hash && entry.is_due(self.expiry_clock);
            }
        }
        if is_expired {
            self.expire(self.db, key);
        }
        Ok(Editor::new(self, key, event, has_expired_fields))
    }

    #[inline]
    pub fn put(&mut self, key: &[u8], value: &[u8], deadline: Option<UnixMs>) {
        self.write(Effect::Put { db: self.db, key, value, deadline });
    }

    /// Replaces whatever the key holds.
    pub fn put_collection(&mut self, key: &[u8], value: Value, deadline: Option<UnixMs>) {
        let db = self.db;
        if self.is_new(db, key) {
            self.notify(EventClass::NEW, "new", key);
        }
        let journal = &mut self.space.journal;
        if journal.recording {
            journal.record(&Effect::Delete { db, key });
            let (open, mut rebuild) =
                (OpenEdit::begin(&mut journal.effects, db, key, value.kind()), value.rebuilder());
            while !rebuild(&mut journal.effects) {}
            open.extend_to_end(&mut journal.effects);
            deadline.inspect(|_| journal.record(&Effect::SetDeadline { db, key, deadline }));
        }
        self.space.stats.changes += 1;
        self.replace(db, key, Some(Entry::of_collection(key, value, deadline)));
    }

    /// Keeps the result of a `STORE` command and announces `event`, or deletes the key if it is empty.
    pub fn store<T: Collection>(&mut self, key: &[u8], result: T, event: &'static str) {
        if !result.is_empty() {
            let old = self.overwritten_type(self.db, key);
            self.put_collection(key, result.into_value(), None);
            self.notify_overwritten(self.db, key, old);
            self.notify(T::EVENT_CLASS, event, key);
        } else {
            self.remove(key);
        }
    }

    /// Deletes the key and announces that, if it exists.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let exists = self.read_for_write(key).is_some();
        if exists {
            self.delete(key);
            self.notify(EventClass::GENERIC, "del", key);
        } else {
            // It may be missing only because of pops.
            self.void_pops(key);
        }
        exists
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.write(Effect::Delete { db: self.db, key });
    }

    /// Announces the change. A deadline that has come deletes the key.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<UnixMs>) {
        if deadline.is_some_and(|deadline| deadline <= self.expiry_clock) {
            self.remove(key);
        } else {
            self.write(Effect::SetDeadline { db: self.db, key, deadline });
            self.notify(EventClass::GENERIC, deadline.map_or("persist", |_| "expire"), key);
        }
    }

    #[inline]
    pub fn write(&mut self, effect: Effect) {
        if let Effect::Delete { db, key } = effect {
            return self.record_and_delete(db, key, KeyChange::Deleted);
        }
        if let Some((db, key)) = effect.target().filter(|&(db, key)| self.is_new(db, key)) {
            self.notify_in(db, EventClass::NEW, "new", key);
        }
        self.space.journal.record(&effect);
        self.space.stats.changes += 1;
        self.apply(&effect);
    }

    fn record_and_delete(&mut self, db: usize, key: &[u8], change: KeyChange) {
        self.space.journal.record(&Effect::Delete { db, key });
        self.space.stats.changes += 1;
        self.apply_delete(db, key, change);
    }

    #[inline]
    fn apply(&mut self, effect: &Effect) {
        let (thresholds, usage) = (self.thresholds(), self.usage());
        match (*effect, effect.target()) {
            (Effect::Copy { db, key, to_db, to_key }, _) => {
                let source = self.shards.contains(self.shard_of(key)).then(|| self.stored(db, key)).flatten();
                self.replace(to_db, to_key, source.map(|entry| entry.relabelled(to_key, entry.deadline())));
            }
            (_, Some((db, key))) => {
                let shard = self.shard_of(key);
                if self.is_tentative {
                    self.save_before(effect, db, key);
                }
                self.slice_mut(shard).apply(effect, thresholds, usage);
                self.key_changed(shard, db, key, KeyChange::Applied(effect));
            }
            (Effect::Publish { .. } | Effect::Notify { .. }, _) => _ = self.deliver(effect),
            (Effect::Holdings(bytes), _) => Holdings::decode(bytes)
                .into_iter()
                .for_each(|holdings| self.adopt_holdings(Arc::new(holdings))),
            (Effect::Library { .. } | Effect::FlushLibraries | Effect::Bookmark(_), _) => {
                self.slice_mut(0).apply(effect, thresholds, usage);
                self.shards.iter().for_each(|shard| self.slice_mut(shard).unconfirmed.add_everything());
            }
            _ => {
                self.shards.iter().for_each(|shard| self.slice_mut(shard).apply(effect, thresholds, usage));
                self.invalidate_everything();
                self.signal_databases(|changed| match *effect {
                    Effect::Swap { db, other } => db != other && (changed == db || changed == other),
                    flush => flush == Effect::Flush { db: changed },
                });
            }
        }
    }

    fn apply_delete(&mut self, db: usize, key: &[u8], change: KeyChange) {
        let (shard, thresholds, usage) = (self.shard_of(key), self.thresholds(), self.usage());
        if self.is_tentative {
            self.save_entry(db, key);
        }
        self.slice_mut(shard).apply(&Effect::Delete { db, key }, thresholds, usage);
        self.key_changed(shard, db, key, change);
    }

    fn replace(&mut self, db: usize, key: &[u8], entry: Option<Entry>) {
        let (shard, usage) = (self.shard_of(key), self.usage());
        if self.is_tentative {
            self.save_entry(db, key);
        }
        self.slice_mut(shard).insert(db, key, entry, usage);
        self.key_changed(shard, db, key, KeyChange::Replaced);
    }

    /// Has the key count as replaced, though its value stays and nothing joins the stream.
    pub fn signal(&mut self, db: usize, key: &[u8]) {
        self.key_changed(self.shard_of(key), db, key, KeyChange::Replaced);
    }

    /// What `remember` was last told of the key, unless that has changed since.
    pub fn recall(&self, key: &[u8]) -> Option<i64> {
        self.slice(self.shard_of(key)).memos.get(self.db, key)
    }

    pub fn remember(&mut self, key: &[u8], number: i64) {
        let db = self.db;
        self.slice_mut(self.shard_of(key)).memos.insert(db, key, number);
    }

    pub fn watch(&mut self, key: &[u8], watch: &Arc<Watch>) {
        let (db, exists) = (self.db, self.peek(key).is_some());
        self.slice_of(key).watches.add(db, key, exists, watch);
    }

    /// Starts loading the entries of up to `PREFETCH_WINDOW` keys, so that their cache misses overlap.
    #[inline]
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = (usize, &'k [u8])>) {
        let mut probes = ArrayVec::<_, { Keyspace::PREFETCH_WINDOW }>::new();
        for (db, key) in keys.take(probes.capacity()) {
            probes.push(self.slice(self.shard_of(key)).table(db).prefetch(key));
        }
        probes.iter().for_each(|probe| probe.prefetch_entry());
    }
}
