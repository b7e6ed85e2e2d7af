//! Bounds the replies that one connection's commands in one batch make, on however many shards.
//!
//! No socket is looked at during a batch, so without this a short pipeline could ask for 128 copies of the
//! largest value. Once the replies pass an allowance the run is cut short, and the commands after the cut go
//! back to the connection's input.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use crate::commands::{Command, Flags};

/// Replies are counted in steps of at least this many bytes, so small ones touch no shared memory.
pub const METER_STEP: usize = 16 * 1024;
const ALLOWANCE: usize = 4 << 20;
/// A divided run cannot be cut ahead of a write, as another shard may have made it. So a run takes no write
/// after more than this many commands that may copy much.
pub const COPIES_BEFORE_WRITE: usize = 16;

/// `GET` and its like share a large string with the store, and most writes reply with no more than they remove.
#[inline]
pub fn may_copy_much(command: &Command, follows_read: bool) -> bool {
    match command.name {
        // A reply may still share the string that these change.
        "append" | "setrange" | "setbit" | "bitfield" | "bitop" => follows_read,
        "hget" | "hmget" | "mget" | "lmove" | "rpoplpush" | "xreadgroup" | "xclaim" | "xautoclaim" => true,
        "georadius" | "georadiusbymember" => true,
        _ => !command.flags.intersects(Flags::FAST | Flags::WRITE),
    }
}

pub struct ReplyMeter {
    allowance: usize,
    total: AtomicUsize,
    /// The first command that is left for a later batch.
    cut: AtomicUsize,
    /// A copy of that for a witness, which outlives the batch. Only a simulation asks for one.
    witnessed_cut: OnceLock<Arc<AtomicUsize>>,
}

impl ReplyMeter {
    /// Giving commands back moves all of the `unread` input, which must not cost more than the replies did.
    pub(super) fn new(unread: usize) -> ReplyMeter {
        ReplyMeter {
            allowance: ALLOWANCE.max(unread),
            total: AtomicUsize::new(0),
            cut: AtomicUsize::new(usize::MAX),
            witnessed_cut: OnceLock::new(),
        }
    }

    /// Returns whether the allowance is used up.
    pub(super) fn add(&self, len: usize) -> bool {
        self.total.fetch_add(len, Relaxed) + len >= self.allowance
    }

    /// Returns the earliest cut that any shard has made.
    pub(super) fn cut_at(&self, index: usize) -> usize {
        if let Some(copy) = self.witnessed_cut.get() {
            copy.fetch_min(index, Relaxed);
        }
        self.cut.fetch_min(index, Relaxed).min(index)
    }

    pub(super) fn watch_cut(&self) -> Arc<AtomicUsize> {
        self.witnessed_cut.get_or_init(|| Arc::new(AtomicUsize::new(self.cut()))).clone()
    }

    #[inline]
    pub(super) fn cut(&self) -> usize {
        self.cut.load(Relaxed)
    }
}
