//! The slots on which some connection is blocked, or is about to be.
//!
//! A write to such a slot must run with every shard in view, so that it can serve the connection in the
//! same step. The slots are declared before the blocking command takes its ticket. A writer reads `version`
//! before it looks here and again as it takes its own, so it cannot come later and miss it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::sync::{AtomicU32, AtomicU64, AtomicUsize};
use crate::store::{SLOTS, slot_of};

pub struct BlockedSlots {
    by_slot: Box<[AtomicU32]>,
    declared: AtomicUsize,
    version: AtomicU64,
}

/// Holds until it is dropped.
pub struct BlockedSlotsGuard {
    table: Arc<BlockedSlots>,
    slots: Vec<u16>,
}

impl Default for BlockedSlots {
    fn default() -> BlockedSlots {
        BlockedSlots {
            by_slot: (0..SLOTS).map(|_| AtomicU32::new(0)).collect(),
            declared: AtomicUsize::new(0),
            version: AtomicU64::new(0),
        }
    }
}

impl BlockedSlots {
    pub fn declare<'k>(self: &Arc<Self>, keys: impl Iterator<Item = &'k [u8]>) -> BlockedSlotsGuard {
        let slots: Vec<u16> = keys.map(slot_of).collect();
        slots.iter().for_each(|&slot| _ = self.by_slot[usize::from(slot)].fetch_add(1, SeqCst));
        self.declared.fetch_add(1, SeqCst);
        self.version.fetch_add(1, SeqCst);
        BlockedSlotsGuard { table: self.clone(), slots }
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.declared.load(SeqCst) > 0
    }

    #[inline]
    pub fn covers(&self, slot: u16) -> bool {
        self.by_slot[usize::from(slot)].load(SeqCst) > 0
    }
}

impl Drop for BlockedSlotsGuard {
    fn drop(&mut self) {
        self.slots.iter().for_each(|&slot| _ = self.table.by_slot[usize::from(slot)].fetch_sub(1, SeqCst));
        self.table.declared.fetch_sub(1, SeqCst);
    }
}
