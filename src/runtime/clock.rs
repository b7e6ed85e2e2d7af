//! The clocks that shards are given.

use std::time::{Duration, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::base::time::{Moment, Now};

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// Rounded up, so that a timeout counted from it is never short. A lease must run out while the host is suspended too.
pub fn moment() -> Moment {
    Moment(1) + read(ClockId::Boottime)
}

pub fn thread_cpu_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

/// The wall clock is read through the C library, where a tool such as libfaketime can step it.
pub fn now() -> Now {
    Now { moment: moment(), since_epoch: UNIX_EPOCH.elapsed().unwrap_or_default() }
}
