//! How the archive's threads are doing, for `INFO` and the metrics.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::base::time::UnixMs;

#[derive(Default)]
pub struct ArchiveStatus {
    /// The archive has every write that the log had at this time. Until it has any, that is the time of the start.
    pub complete_as_of: AtomicI64,
    /// Of files that the data directory keeps only for the archive.
    pub backlog_bytes: AtomicU64,
    pub dropped_volumes: AtomicU64,
    pub queue_fault: ArcSwapOption<String>,
    pub copy_fault: ArcSwapOption<String>,
}

impl ArchiveStatus {
    pub fn lag(&self, now: UnixMs) -> Duration {
        Duration::from_millis((now.0 - self.complete_as_of.load(Relaxed)).max(0) as u64)
    }

    pub fn fault(&self) -> Option<Arc<String>> {
        self.queue_fault.load_full().or_else(|| self.copy_fault.load_full())
    }
}
