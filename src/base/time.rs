//! The two clocks. Everything below the runtime takes them as arguments.

use std::cell::Cell;
use std::ops::Add;
use std::time::{Duration, Instant};

/// Wall-clock time, which key deadlines are set in.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct UnixMs(pub i64);

/// Microseconds on a clock that never steps and goes on while the host sleeps, which timeouts are set in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub fn before(self, span: Duration) -> Moment {
        Moment(self.0.saturating_sub(span.as_micros() as u64))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Moment) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, span: Duration) -> Moment {
        Moment(self.0.saturating_add(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub moment: Moment,
    pub since_epoch: Duration,
}

impl Now {
    pub fn unix_ms(self) -> UnixMs {
        UnixMs(self.since_epoch.as_millis() as i64)
    }
}

thread_local! {
    static SCRIPT_CLOCK: Cell<fn() -> Instant> = const { Cell::new(Instant::now) };
}

/// The exception: a script has to find out for itself that it has run long enough to let its shard have a turn.
#[inline]
pub fn script_clock() -> Instant {
    SCRIPT_CLOCK.get()()
}

/// Lets a simulation decide how long the scripts on this thread take.
pub fn replace_script_clock(clock: fn() -> Instant) {
    SCRIPT_CLOCK.set(clock);
}
