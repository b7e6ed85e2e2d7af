//! How either end of a link shows that it is alive, and notices that the other is not.

use std::time::Duration;

use crate::base::time::Moment;
use crate::net::Sender;

pub struct Heartbeat {
    pub last_heard: Moment,
    last_sent: Moment,
}

impl Heartbeat {
    /// Well under the shortest `repl-timeout`, so the two ends need not agree on anything.
    pub const INTERVAL: Duration = Duration::from_millis(300);

    pub fn new(now: Moment) -> Heartbeat {
        Heartbeat { last_heard: now, last_sent: now }
    }

    /// Passes the count of bytes through.
    #[inline]
    pub fn note_sent(&mut self, bytes: usize, now: Moment) -> usize {
        if bytes > 0 {
            self.last_sent = now;
        }
        bytes
    }

    pub fn is_due(&self, sender: &Sender, now: Moment) -> bool {
        now.since(self.last_sent) >= Heartbeat::INTERVAL && sender.unsent() == 0
    }

    pub fn has_timed_out(&self, timeout: Duration, now: Moment) -> bool {
        now.since(self.last_heard) > timeout
    }
}
