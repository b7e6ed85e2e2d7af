//! Whether to watch for more work for a moment before sleeping.
//!
//! Waking a thread costs its waker as much as a small request does. So a shard whose pauses have been
//! short polls, unless some other thread has shown that it wants the core.

use std::time::Duration;

use super::clock;
use crate::base::time::Moment;

/// After a longer pause than this the shard sleeps at once, so a light load costs no extra CPU.
const SHORT_PAUSE: Duration = Duration::from_micros(100);
const POLL_FOR: Duration = Duration::from_micros(50);
/// If giving way took at least the first of a pair, the shard does not poll again for the second. It means
/// that another thread wants the core, or even that this one lost its whole turn, which a sleeper would not.
const BACKOFF: [(Duration, Duration); 2] = [
    (Duration::from_millis(1), Duration::from_millis(250)),
    (Duration::from_micros(15), Duration::from_millis(5)),
];

#[derive(Default)]
pub struct BusyPoll {
    was_pause_long: bool,
    contended_until: Moment,
    /// In all.
    pub watched: Duration,
}

impl BusyPoll {
    /// Returns whether work came.
    pub fn watch(&mut self, since: Moment, until: Moment, mut has_work: impl FnMut() -> bool) -> bool {
        if self.was_pause_long || since < self.contended_until {
            return false;
        }
        let mut now = since;
        while !has_work() {
            if now >= until.min(since + POLL_FOR) {
                return false;
            }
            std::thread::yield_now();
            let before = std::mem::replace(&mut now, clock::moment());
            // Anything longer was another thread's time.
            self.watched += now.since(before).min(BACKOFF[1].0);
            if let Some(&(_, span)) = BACKOFF.iter().find(|(delay, _)| now.since(before) >= *delay) {
                self.contended_until = now + span;
            }
        }
        true
    }

    pub fn note_sleep(&mut self, idle_since: Moment) {
        self.was_pause_long = clock::moment().since(idle_since) > SHORT_PAUSE;
    }
}
