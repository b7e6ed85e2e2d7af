//! Every pace and patience of a group, as a share of `group-timeout`.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Timing {
    pub timeout: Duration,
}

impl Timing {
    /// How often the shards' progress is looked at while something waits for it.
    pub const BUSY_POLL: Duration = Duration::from_millis(2);
    /// The same for what may take long, such as a sync.
    pub const WATCHFUL_POLL: Duration = Duration::from_millis(20);

    /// What a primary may make of a voter's promise. The rest allows for clocks whose rates differ by a tenth.
    pub fn lease(promised: Duration) -> Duration {
        promised / 10 * 9
    }

    /// Also the pause before anything that has failed is tried again.
    pub fn heartbeat(self) -> Duration {
        (self.timeout / 20).min(Duration::from_millis(100))
    }

    /// Between calls that are no heartbeats, and between readings of etcd.
    pub fn round(self) -> Duration {
        self.timeout / 4
    }

    /// For the answer to a call.
    pub fn call(self) -> Duration {
        self.timeout / 2
    }

    /// After this a member counts as out of reach. It is less than a lease, so that the primary acts first.
    pub fn silence(self) -> Duration {
        self.timeout / 10 * 7
    }

    /// How long a better choice is waited for.
    pub fn grace(self) -> Duration {
        self.timeout / 10
    }

    /// How long a takeover that gets nowhere keeps others from trying.
    pub fn attempt(self) -> Duration {
        self.timeout * 2
    }
}
