//! Takes the keys of some slots out of one group's store and into another's. All of it needs every slice, but for
//! `Workspace::feed_outflows`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::{Keyspace, Workspace};
use crate::base::time::{Moment, UnixMs};
use crate::store::change::KeyChange;
use crate::store::slots::{Arrival, Attempt, Chunk, Outflow, SlotSet};
use crate::store::{Effect, Effects, Placement, Slice, Table, slot_of};

/// A larger change is sent as its whole key, in pieces.
const LARGEST_CHANGE: usize = 1 << 20;

impl Workspace {
    /// Passes on the journal's new effects, if slots are moving out. The slices of their keys must still be held, and
    /// `shard` is one that is.
    #[inline]
    pub fn feed_outflows(&mut self, shard: usize, placement: Placement) {
        if let Some(outflow) = self.slices[shard].as_ref().and_then(|slice| slice.slots.outflow.as_ref()) {
            self.feed(&outflow.slots.clone(), placement);
        }
    }

    fn feed(&mut self, slots: &SlotSet, placement: Placement) {
        let Workspace { journal, slices, .. } = self;
        let start = std::mem::replace(&mut journal.fed, journal.effects.len());
        let (mut effects, mut whole_keys) = (Effects(&journal.effects[start..]), BTreeSet::new());
        let mut unsent_originals = BTreeMap::new();
        while let (before, Some(effect)) = (effects.0, effects.next()) {
            let Some((_, key)) = effect.target() else { continue };
            let (slot, bytes) = (slot_of(key), &before[..before.len() - effects.0.len()]);
            let slice = slices[placement.shard_of_slot(slot)].as_deref_mut().filter(|_| slots.has(slot));
            Slice::pass_on(slice, key, |outflow, table| match effect {
                // The target makes the copy if it has the original as it was then.
                Effect::Copy { key: original, .. }
                    if slot_of(original) != slot || whole_keys.contains(original) =>
                {
                    _ = whole_keys.insert(key)
                }
                Effect::Copy { key: original, .. } if !outflow.has_sent(original, table) => {
                    whole_keys.insert(key);
                    unsent_originals.insert(original, key);
                }
                _ if bytes.len() > LARGEST_CHANGE || whole_keys.contains(key) => _ = whole_keys.insert(key),
                _ => outflow.add_change(bytes),
            });
        }
        for (original, key) in unsent_originals {
            Slice::pass_on(slices[placement.shard_of(key)].as_deref_mut(), key, |outflow, table| {
                outflow.send_early(original, table)
            });
        }
        for key in whole_keys {
            Slice::pass_on(slices[placement.shard_of(key)].as_deref_mut(), key, |outflow, table| {
                outflow.send_again(key, table)
            });
        }
    }
}

impl Slice {
    /// Gives the outflow to `change` if the target has the key as it was before.
    fn pass_on(slice: Option<&mut Slice>, key: &[u8], change: impl FnOnce(&mut Outflow, &Table)) {
        let Some((slots, table)) = slice.map(Slice::slots_and_first_table) else { return };
        if let Some(outflow) =
            slots.outflow.as_mut().filter(|outflow| !outflow.has_overflowed() && outflow.has_sent(key, table))
        {
            change(outflow, table);
        }
    }
}

impl Keyspace<'_> {
    fn slices_mut(&mut self) -> impl Iterator<Item = &mut Slice> {
        assert!(self.is_whole, "slots are scattered over all slices");
        self.space.slices.iter_mut().flatten().map(|slice| &mut **slice)
    }

    pub fn open_outflow(&mut self, attempt: Attempt, slots: SlotSet) {
        let slots = Arc::new(slots);
        self.space.journal.fed = self.space.journal.effects.len();
        self.slices_mut()
            .for_each(|slice| slice.slots.outflow = Some(Box::new(Outflow::new(attempt, slots.clone()))));
    }

    /// `None` if the attempt has ended, as a flush makes it.
    pub fn outflowing(&self, attempt: Attempt) -> Option<&SlotSet> {
        Some(&self.slice(0).slots.outflow.as_ref().filter(|outflow| outflow.attempt == attempt)?.slots)
    }

    pub fn close_outflow(&mut self) {
        for slice in self.slices_mut() {
            slice.garbage.extend(slice.slots.outflow.take().map(|outflow| outflow as _));
        }
    }

    /// Call while there is one. `None` if more changes have had to wait than are kept.
    pub fn read_outflow(&mut self, len: usize) -> Option<Chunk> {
        self.space.feed_outflows(0, self.placement);
        let (mut chunk, libraries, share) =
            (Chunk::default(), self.libraries().clone(), len.div_ceil(self.shards.len()));
        let sent = &mut self.slice_mut(0).slots.outflow.as_mut()?.libraries;
        if !Arc::ptr_eq(&std::mem::replace(sent, libraries.clone()), &libraries) {
            libraries
                .iter()
                .for_each(|(name, code)| Effect::Library { name, code }.encode(&mut chunk.effects));
        }
        for (slots, table) in self.slices_mut().map(Slice::slots_and_first_table) {
            slots
                .outflow
                .as_mut()
                .filter(|outflow| !outflow.has_overflowed())?
                .read(table, share, &mut chunk);
        }
        Some(chunk)
    }

    /// About what the keys of those slots take.
    pub fn size_of_slots(&self, slots: &SlotSet) -> usize {
        let share = |table: &Table| {
            table.estimated_size() as u128 * table.count_in(slots) as u128 / table.len().max(1) as u128
        };
        self.tables(0).map(share).sum::<u128>() as usize
    }

    #[inline]
    pub fn arrival(&self) -> Option<&Arc<Arrival>> {
        self.first_slice().slots.arrival.as_ref()
    }

    pub fn set_arrival(&mut self, arrival: Option<Arrival>) {
        let arrival = arrival.map(Arc::new);
        self.slices_mut().for_each(|slice| slice.slots.arrival.clone_from(&arrival));
    }

    /// When the source of the arrival was last heard.
    pub fn last_piece_at(&mut self) -> &mut Moment {
        &mut self.slice_mut(0).slots.last_piece_at
    }

    /// Makes the effects on keys this server's own writes, with no events. Returns false, having made none, unless all
    /// are sound and lie in `slots`.
    pub fn take_in(&mut self, effects: &[u8], slots: &SlotSet) -> bool {
        let belongs = |effect: Effect| match (effect, effect.target()) {
            (Effect::Library { .. }, _) => true,
            (Effect::Copy { db, key, to_key, .. }, _) if db != 0 || slot_of(key) != slot_of(to_key) => false,
            (_, target) => target.is_some_and(|(db, key)| db == 0 && slots.has(slot_of(key))),
        };
        if Effects(effects).validate().is_err() || !Effects(effects).all(belongs) {
            return false;
        }
        let mut effects = Effects(effects).filter(|effect| effect.target().is_some());
        loop {
            let window: ArrayVec<_, { Keyspace::PREFETCH_WINDOW }> =
                effects.by_ref().take(Self::PREFETCH_WINDOW).collect();
            self.prefetch(window.iter().filter_map(Effect::target));
            for effect in &window {
                self.space.journal.record(effect);
                self.apply(effect);
            }
            self.space.stats.changes += window.len() as u64;
            if !window.is_full() {
                return true;
            }
        }
    }

    /// Deletes what has expired in those slots by another server's clock, so that it does not show again here.
    pub fn expire_as_of(&mut self, time: UnixMs, slots: &SlotSet) {
        let due = self.tables(0).flat_map(|table| table.due(time)).map(|entry| entry.key());
        let due: Vec<Box<[u8]>> = due.filter(|key| slots.has(slot_of(key))).map(Box::from).collect();
        let own = (std::mem::replace(&mut self.now, time), self.expiry_clock);
        due.iter().for_each(|key| _ = self.expire_due(0, key, usize::MAX));
        (self.now, self.expiry_clock) = own;
    }

    /// Deletes those of about `count` keys from `cursor` on that lie in `slots`. Returns where to go on, which is
    /// the start again after the end.
    pub fn clear_slots(&mut self, slots: &SlotSet, cursor: u64, count: usize) -> u64 {
        let (mut found, share) = (Vec::<Box<[u8]>>::new(), count.div_ceil(self.shards.len()));
        let walk = |table: &Table| {
            table.walk(cursor, share, |entry| {
                found.extend(slots.has(slot_of(entry.key())).then(|| entry.key().into()))
            })
        };
        // All tables have one order, and the one that has got least far says where to go on.
        let next = self.tables(0).filter(|table| table.count_in(slots) > 0).filter_map(walk).min();
        for key in found {
            self.space.journal.record_lapse(0, &key);
            self.space.stats.changes += 1;
            self.apply_delete(0, &key, KeyChange::Expired);
        }
        next.unwrap_or(0)
    }
}
