//! The clocks that shards are given.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::time::{Moment, Now};

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// Rounded up, so that a timeout counted from it is never short.
pub fn moment() -> Moment {
    Moment(1) + read(ClockId::Monotonic)
}

pub fn thread_cpu_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

pub fn now() -> Now {
    Now { moment: moment(), since_epoch: read(ClockId::Realtime) }
}
