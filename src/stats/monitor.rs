//! The way from the shards that run commands to a connection that has sent `MONITOR`.
//!
//! While there is one, every batch holds every slice. So lines enter the queue in the one order.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use crossbeam_queue::SegQueue;

use crate::store::Recipient;

pub struct Monitor {
    pub recipient: Recipient,
    queue: SegQueue<Bytes>,
    queued_bytes: AtomicUsize,
    has_overflowed: AtomicBool,
    has_ended: AtomicBool,
}

/// Held by the connection. Dropping it ends the feed.
pub struct MonitorLease(Arc<Monitor>);

impl Drop for MonitorLease {
    fn drop(&mut self) {
        self.0.has_ended.store(true, SeqCst);
        while self.0.take().is_some() {}
    }
}

impl Monitor {
    /// A connection that falls this far behind is dropped.
    pub const MAX_BEHIND: usize = 64 << 20;

    pub fn start(recipient: Recipient) -> (Arc<Monitor>, MonitorLease) {
        let monitor = Arc::new(Monitor {
            recipient,
            queue: SegQueue::new(),
            queued_bytes: AtomicUsize::new(0),
            has_overflowed: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
        });
        (monitor.clone(), MonitorLease(monitor))
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        !self.has_ended.load(Relaxed)
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed.load(Relaxed)
    }

    pub fn has_lines(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn send(&self, lines: Bytes) {
        if self.queued_bytes.load(Relaxed) > Monitor::MAX_BEHIND {
            return self.has_overflowed.store(true, Relaxed);
        }
        self.queued_bytes.fetch_add(lines.len(), Relaxed);
        self.queue.push(lines);
    }

    pub fn take(&self) -> Option<Bytes> {
        let lines = self.queue.pop()?;
        self.queued_bytes.fetch_sub(lines.len(), Relaxed);
        Some(lines)
    }
}
