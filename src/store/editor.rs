//! How a command changes a collection: each edit is applied and joins the replication stream in one call.

use std::mem;
use std::ops::Deref;

use super::change::KeyChange;
use super::effect::OpenEdit;
use super::events::add_subkey;
use super::types::hash::{Hash, HashEdit};
use super::{Collection, EventClass, Keyspace, Taken, collection};

/// Reads as the collection, which is empty if the key is missing. The first edit that changes anything
/// creates the key. When the editor is dropped after a change, its event is announced and a collection
/// that has become empty is deleted.
pub struct Editor<'e, 'k, T: Collection> {
    keys: &'e mut Keyspace<'k>,
    key: &'e [u8],
    /// The name of the keyspace event, or empty for none.
    pub event: &'static str,
    /// Both start true. A change that Redis does not count as touching the key still replicates.
    pub breaks_watches: bool,
    pub wakes_blocked: bool,
    /// Off for the second half of a move, which Redis counts as one change.
    pub counts_changes: bool,
    /// Off for what the server does by itself, which must not keep the key from being evicted.
    pub(super) counts_as_use: bool,
    has_expired_fields: bool,
    /// Whether something has changed since the last event, and the subkeys that the next is to name.
    has_news: bool,
    subkeys: Vec<u8>,
    missing: T,
    open: Option<OpenEdit>,
    changed: bool,
}

impl<'e, 'k, T: Collection> Editor<'e, 'k, T> {
    pub(super) fn new(
        keys: &'e mut Keyspace<'k>,
        key: &'e [u8],
        event: &'static str,
        has_expired_fields: bool,
    ) -> Self {
        Editor {
            keys,
            key,
            event,
            breaks_watches: true,
            wakes_blocked: true,
            counts_changes: true,
            counts_as_use: true,
            has_expired_fields,
            has_news: false,
            subkeys: Vec::new(),
            missing: T::default(),
            open: None,
            changed: false,
        }
    }

    pub fn exists(&self) -> bool {
        self.keys.stored(self.keys.db, self.key).is_some()
    }

    /// Returns whether the edit changed anything.
    #[inline]
    pub fn apply(&mut self, edit: T::Edit<'_>) -> bool {
        let (db, key, thresholds) = (self.keys.db, self.key, &self.keys.rules.thresholds);
        let is_new = !self.changed && self.keys.is_new(db, key);
        if self.keys.is_tentative {
            self.keys.save_before_edit::<T>(key, &edit);
        }
        if !self.keys.slice_of(key).edit(db, key, |collection: &mut T| collection.apply(&edit, thresholds)) {
            return false;
        }
        if is_new {
            self.keys.notify(EventClass::NEW, "new", key);
        }
        (self.changed, self.has_news) = (true, true);
        if let Some(subkey) = T::subkey(&edit).filter(|_| self.keys.names_subkeys()) {
            add_subkey(&mut self.subkeys, subkey);
        }
        self.keys.space.stats.changes += u64::from(self.counts_changes);
        if self.keys.space.journal.recording {
            let effects = &mut self.keys.space.journal.effects;
            let open = self.open.get_or_insert_with(|| OpenEdit::begin(effects, db, key, T::KIND));
            collection::encode::<T>(&edit, effects);
            open.extend_to_end(effects);
        }
        true
    }

    /// Comes before the edit that removes what `taken` gives, in a pop whose reply has it.
    #[inline]
    pub fn note_pop(&mut self, taken: impl FnOnce(&T) -> Taken) {
        if self.keys.notes_pops && self.exists() {
            let taken = taken(self);
            self.keys.note_pop(self.key, taken);
        }
    }

    /// Announces an event besides the editor's own, and ahead of it.
    pub fn notify(&self, event: &'static str) {
        self.keys.notify(T::EVENT_CLASS, event, self.key);
    }

    /// Announces the changes since the last time, if there are any. The editor's own event is then for later ones.
    #[inline]
    pub fn announce(&mut self, event: &'static str) {
        if mem::take(&mut self.has_news) && !event.is_empty() {
            self.keys.notify_with_subkeys(
                self.keys.db,
                T::EVENT_CLASS,
                event,
                self.key,
                mem::take(&mut self.subkeys),
            );
        }
    }
}

impl Editor<'_, '_, Hash> {
    /// Removes those of the fields that have expired, so that no edit builds on one.
    #[inline]
    pub fn remove_expired<'f>(&mut self, fields: impl Iterator<Item = &'f [u8]>) {
        if !self.has_expired_fields {
            return;
        }
        for field in fields {
            if self.deadline(field).is_some_and(|deadline| self.keys.expiry_clock > deadline) {
                self.apply(HashEdit::Remove(field));
                self.keys.space.stats.expired_fields += 1;
            }
        }
        self.announce("hexpired");
        // Its own connection has not asked for this change.
        self.keys.author = None;
    }
}

impl<T: Collection> Deref for Editor<'_, '_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.keys
            .stored(self.keys.db, self.key)
            .and_then(|entry| entry.collection().ok())
            .unwrap_or(&self.missing)
    }
}

impl<T: Collection> Drop for Editor<'_, '_, T> {
    fn drop(&mut self) {
        if !self.changed {
            return;
        }
        let (db, shard) = (self.keys.db, self.keys.shard_of(self.key));
        let change =
            KeyChange::Edited { breaks_watches: self.breaks_watches, wakes_blocked: self.wakes_blocked };
        self.keys.key_changed(shard, db, self.key, change);
        let entry = self.keys.stored(db, self.key);
        entry.filter(|_| self.counts_as_use).inspect(|entry| entry.touch(self.keys.usage()));
        let is_empty = entry.is_some_and(|entry| entry.collection().is_ok_and(T::is_empty));
        self.announce(self.event);
        if !T::MAY_BE_EMPTY && is_empty {
            // Part of the change that emptied it, and not one more.
            let changes = self.keys.changes();
            self.keys.delete_emptied(self.key);
            self.keys.space.stats.changes = changes;
        }
    }
}
