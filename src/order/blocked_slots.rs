//! The slots of the blocked commands that have keys in several, or are about to block so.
//!
//! A write to such a slot must hold the slices of all such commands, so that it can serve one in the same step, and
//! whichever that wakes in turn. The slots are declared before the blocking command takes its ticket. A writer reads
//! `version` before it looks here and again as it takes its own, so it cannot come later and miss them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::sync::{AtomicU32, AtomicU64, AtomicUsize};
use crate::store::{Placement, SLOTS, ShardSet, slot_of};

pub struct BlockedSlots {
    placement: Placement,
    by_slot: Box<[AtomicU32]>,
    by_shard: Box<[AtomicU32]>,
    declared: AtomicUsize,
    version: AtomicU64,
}

/// Holds until it is dropped.
pub struct BlockedSlotsGuard {
    table: Arc<BlockedSlots>,
    slots: Vec<u16>,
}

impl BlockedSlots {
    pub fn new(placement: Placement) -> BlockedSlots {
        BlockedSlots {
            placement,
            by_shard: (0..placement.shards()).map(|_| AtomicU32::new(0)).collect(),
            by_slot: (0..SLOTS).map(|_| AtomicU32::new(0)).collect(),
            declared: AtomicUsize::new(0),
            version: AtomicU64::new(0),
        }
    }

    fn counts_of(&self, slot: u16) -> [&AtomicU32; 2] {
        [&self.by_slot[usize::from(slot)], &self.by_shard[self.placement.shard_of_slot(slot)]]
    }

    pub fn declare<'k>(self: &Arc<Self>, keys: impl Iterator<Item = &'k [u8]>) -> BlockedSlotsGuard {
        let slots: Vec<u16> = keys.map(slot_of).collect();
        slots.iter().flat_map(|&slot| self.counts_of(slot)).for_each(|count| _ = count.fetch_add(1, SeqCst));
        self.declared.fetch_add(1, SeqCst);
        self.version.fetch_add(1, SeqCst);
        BlockedSlotsGuard { table: self.clone(), slots }
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    /// Those that own a declared slot.
    #[inline]
    pub fn shards(&self) -> ShardSet {
        if self.declared.load(SeqCst) == 0 {
            return ShardSet::default();
        }
        self.placement.all().iter().filter(|&shard| self.by_shard[shard].load(SeqCst) > 0).collect()
    }

    #[inline]
    pub fn covers(&self, slot: u16) -> bool {
        self.by_slot[usize::from(slot)].load(SeqCst) > 0
    }
}

impl Drop for BlockedSlotsGuard {
    fn drop(&mut self) {
        self.slots
            .iter()
            .flat_map(|&slot| self.table.counts_of(slot))
            .for_each(|count| _ = count.fetch_sub(1, SeqCst));
        self.table.declared.fetch_sub(1, SeqCst);
    }
}
