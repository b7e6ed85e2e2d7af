//! How far the shards' logs, taken together, have been written and synced.
//!
//! Each shard shows the lowest offset that it may still owe at each stage, and the logs are whole below the
//! least of those. An offset passes from the shard that took its ticket to those that log its frames, and
//! from written to synced. The next stage always shows it before the last lets go, and readers look in the
//! same order, so none slips through.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use crate::base::Offset;
use crate::base::sync::{AtomicBool, AtomicU64};
use crate::store::{ShardId, ShardSet};

const NOTHING: u64 = u64::MAX;

pub struct LogProgress {
    lanes: Box<[CachePadded<Lane>]>,
    written: AtomicU64,
    synced: AtomicU64,
    sync_wanted: AtomicU64,
    /// Neither mark moves beyond this.
    limit: AtomicU64,
    bytes: AtomicU64,
    failing_shards: AtomicU64,
    clogged_shards: AtomicU64,
    has_sync_failed: AtomicBool,
}

struct Lane {
    /// By `Stage`.
    owes_from: [AtomicU64; 3],
    awaits_written: AtomicU64,
    awaits_synced: AtomicU64,
}

#[derive(Clone, Copy)]
pub enum Stage {
    /// Its job has a ticket, or is about to.
    Running,
    Unwritten,
    Unsynced,
}

fn store_if_changed(cell: &AtomicU64, offset: Option<Offset>) -> bool {
    let value = offset.map_or(NOTHING, |offset| offset.0);
    let differs = cell.load(Relaxed) != value;
    if differs {
        cell.store(value, SeqCst);
    }
    differs
}

impl LogProgress {
    /// For logs that hold the writes after `start`.
    pub fn new(shards: usize, start: Offset) -> LogProgress {
        let nothing = || AtomicU64::new(NOTHING);
        let lane = |_| Lane {
            owes_from: [nothing(), nothing(), nothing()],
            awaits_written: nothing(),
            awaits_synced: nothing(),
        };
        LogProgress {
            lanes: (0..shards).map(lane).map(CachePadded::new).collect(),
            written: AtomicU64::new(start.0),
            synced: AtomicU64::new(start.0),
            sync_wanted: AtomicU64::new(start.0),
            limit: AtomicU64::new(NOTHING),
            bytes: AtomicU64::new(0),
            failing_shards: AtomicU64::new(0),
            clogged_shards: AtomicU64::new(0),
            has_sync_failed: AtomicBool::new(false),
        }
    }

    /// Up to here the kernel has every frame, so it survives the process.
    #[inline]
    pub fn written(&self) -> Offset {
        Offset(self.written.load(SeqCst))
    }

    #[inline]
    pub fn synced(&self) -> Offset {
        Offset(self.synced.load(SeqCst))
    }

    /// Only the shard itself may call this. Returns whether that was news.
    #[inline]
    pub fn owe(&self, shard: ShardId, stage: Stage, from: Option<Offset>) -> bool {
        store_if_changed(&self.lanes[shard].owes_from[stage as usize], from)
    }

    /// Moves both marks on, after a shard has come to owe less. `current` is the server's offset, read just
    /// before. Returns the shards that were waiting for that.
    pub fn settle(&self, current: Offset) -> ShardSet {
        let below = |stage: Stage, bound: u64| {
            self.lanes
                .iter()
                .map(|lane| lane.owes_from[stage as usize].load(SeqCst) - 1)
                .fold(bound, u64::min)
        };
        let written = below(Stage::Unwritten, below(Stage::Running, current.0.min(self.limit.load(SeqCst))));
        let written = written.max(self.written.fetch_max(written, SeqCst));
        let synced = below(Stage::Unsynced, written);
        let synced = synced.max(self.synced.fetch_max(synced, SeqCst));
        self.shards_where(|lane| {
            lane.awaits_written.load(SeqCst) <= written || lane.awaits_synced.load(SeqCst) <= synced
        })
    }

    /// Some shards go on without this log while others still look at it, so the marks must stay where they are.
    pub fn abandon(&self) {
        self.limit.store(0, SeqCst);
    }

    /// Asks to be woken once a mark gets that far. The shard must look at the marks again after this.
    pub fn announce(&self, shard: ShardId, written: Option<Offset>, synced: Option<Offset>) {
        store_if_changed(&self.lanes[shard].awaits_written, written);
        store_if_changed(&self.lanes[shard].awaits_synced, synced);
    }

    /// Returns the shards that must be woken to start a sync.
    pub fn want_sync(&self, up_to: Offset) -> ShardSet {
        if self.sync_wanted() >= up_to {
            return ShardSet::default();
        }
        self.sync_wanted.fetch_max(up_to.0, SeqCst);
        self.shards_where(|lane| lane.owes_from[Stage::Unsynced as usize].load(SeqCst) <= up_to.0)
    }

    pub fn sync_wanted(&self) -> Offset {
        Offset(self.sync_wanted.load(SeqCst))
    }

    fn shards_where(&self, holds: impl Fn(&Lane) -> bool) -> ShardSet {
        (0..self.lanes.len()).filter(|&shard| holds(&self.lanes[shard])).collect()
    }

    pub fn add_bytes(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.failing_shards.fetch_add(if is_failing { 1 } else { u64::MAX }, SeqCst);
    }

    pub fn set_clogged(&self, is_clogged: bool) {
        self.clogged_shards.fetch_add(if is_clogged { 1 } else { u64::MAX }, SeqCst);
    }

    /// Whether some shard has so much left to write that new writes must wait.
    #[inline]
    pub fn is_clogged(&self) -> bool {
        self.clogged_shards.load(SeqCst) > 0
    }

    /// The kernel may have dropped the pages that it could not write, so no later sync proves anything.
    pub fn fail_sync(&self) {
        self.has_sync_failed.store(true, SeqCst);
    }

    #[inline]
    pub fn has_sync_failed(&self) -> bool {
        self.has_sync_failed.load(SeqCst)
    }

    #[inline]
    pub fn is_failing(&self) -> bool {
        self.failing_shards.load(SeqCst) > 0 || self.has_sync_failed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_log_takes_no_credit_for_later_writes() {
        let progress = LogProgress::new(2, Offset(3));
        progress.settle(Offset(4));
        progress.abandon();
        progress.settle(Offset(5));
        assert_eq!((progress.written(), progress.synced()), (Offset(4), Offset(4)));
    }
}
