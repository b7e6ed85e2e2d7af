//! The two clocks. Everything below the runtime takes them as arguments.

use std::ops::Add;
use std::time::Duration;

/// Wall-clock time, which key deadlines are set in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixMs(pub i64);

/// Microseconds on a clock that never steps, which timeouts are set in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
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
