//! When a replica dials its primary again, and why it has to.

use std::time::Duration;

use crate::base::time::Moment;
use crate::net::Endpoint;

pub struct Backoff {
    retry_at: Moment,
    delay: Duration,
    /// Why the last attempt ended, until one succeeds.
    last_failure: Option<String>,
}

impl Backoff {
    pub const SHORTEST: Duration = Duration::from_millis(50);
    pub const LONGEST: Duration = Duration::from_secs(1);

    pub fn new() -> Backoff {
        Backoff { retry_at: Moment(0), delay: Backoff::SHORTEST, last_failure: None }
    }

    pub fn is_due(&self, now: Moment) -> bool {
        now >= self.retry_at
    }

    pub fn last_failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }

    pub fn note_success(&mut self) {
        (self.delay, self.last_failure) = (Backoff::SHORTEST, None);
    }

    pub fn note_failure(&mut self, why: String) {
        self.last_failure = Some(why);
    }

    /// The same, and logs it unless it repeats.
    pub fn log_failure(&mut self, primary: &Endpoint, why: String) {
        if self.last_failure() != Some(&why) {
            tracing::warn!("The link to {primary} is down, and will be tried again: {why}");
        }
        self.note_failure(why);
    }

    pub fn reset_delay(&mut self) {
        self.delay = Backoff::SHORTEST;
    }

    /// Each call doubles the next delay.
    pub fn schedule_retry(&mut self, now: Moment) {
        self.retry_at = now + self.delay;
        self.delay = Backoff::LONGEST.min(self.delay * 2);
    }

    pub fn retry_at(&mut self, moment: Moment) {
        self.retry_at = moment;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_a_second_and_starts_over_after_a_success() {
        let (mut backoff, now) = (Backoff::new(), Moment(1));
        assert!(backoff.is_due(now));
        for _ in 0..2 {
            for millis in [50, 100, 200, 400, 800, 1000, 1000] {
                backoff.note_failure("why".into());
                backoff.schedule_retry(now);
                let is_due =
                    [millis - 1, millis].map(|after| backoff.is_due(now + Duration::from_millis(after)));
                assert_eq!((is_due, backoff.last_failure()), ([false, true], Some("why")));
            }
            backoff.note_success();
            assert_eq!(backoff.last_failure(), None);
        }
    }
}
