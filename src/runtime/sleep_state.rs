//! Whether a shard sleeps, so that its doorbell rings only then and no call is lost.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::base::sync::AtomicU8;

const AWAKE: u8 = 0;
const CALLED: u8 = 1;
const ASLEEP: u8 = 2;

pub struct SleepState(AtomicU8);

impl Default for SleepState {
    fn default() -> SleepState {
        SleepState(AtomicU8::new(AWAKE))
    }
}

impl SleepState {
    /// Comes after whatever the shard is to find. Returns whether the caller must ring.
    pub fn call(&self) -> bool {
        self.0.swap(CALLED, SeqCst) == ASLEEP
    }

    pub fn is_called(&self) -> bool {
        self.0.load(Relaxed) == CALLED
    }

    /// Returns false if the shard was called since it last woke.
    pub fn fall_asleep(&self) -> bool {
        self.0.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok()
    }

    /// Comes before the shard looks for work. A plain store would not show it what a caller has left.
    pub fn wake_up(&self) {
        self.0.swap(AWAKE, SeqCst);
    }
}
