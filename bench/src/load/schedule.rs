//! When each trip of a fixed-rate load is due, as a time since its start.
//!
//! That depends on nothing that the server does, and latency counts from it. So a stall is charged to every
//! trip that it delayed, and not only to the few that were under way.

use std::time::Duration;

pub struct Schedule {
    per_second: f64,
    total: u64,
    taken: u64,
}

impl Schedule {
    pub fn new(per_second: f64, length: Duration) -> Schedule {
        Schedule { per_second, total: (per_second * length.as_secs_f64()).ceil() as u64, taken: 0 }
    }

    fn due(&self, trip: u64) -> Duration {
        Duration::from_secs_f64(trip as f64 / self.per_second)
    }

    pub fn next_due(&self) -> Option<Duration> {
        (self.taken < self.total).then(|| self.due(self.taken))
    }

    /// Takes the oldest trip that is due, and returns when it was.
    pub fn take(&mut self, now: Duration) -> Option<Duration> {
        self.next_due().filter(|&due| due <= now).inspect(|_| self.taken += 1)
    }

    /// Gives up the trips that are left. Returns them in up to a thousand groups, each with its size and
    /// the least time that its trips have waited.
    pub fn abandon(&mut self, now: Duration) -> Vec<(u64, Duration)> {
        let left = std::mem::replace(&mut self.taken, self.total)..self.total;
        let size = (left.end - left.start).div_ceil(1000).max(1);
        let group = |first: u64| {
            let end = self.total.min(first + size);
            (end - first, now.saturating_sub(self.due(end - 1)))
        };
        left.step_by(size as usize).map(group).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: fn(u64) -> Duration = Duration::from_millis;

    #[test]
    fn no_trip_starts_early() {
        let mut schedule = Schedule::new(100.0, MS(1000));
        assert_eq!([0, 9, 10, 10].map(|now| schedule.take(MS(now))), [Some(MS(0)), None, Some(MS(10)), None]);
        assert_eq!(schedule.next_due(), Some(MS(20)));
    }

    #[test]
    fn a_stall_neither_drops_trips_nor_moves_them() {
        let mut schedule = Schedule::new(100.0, MS(1000));
        let late: Vec<_> = std::iter::from_fn(|| schedule.take(MS(35))).collect();
        assert_eq!(late, [0, 10, 20, 30].map(MS));
        assert_eq!(std::iter::from_fn(|| schedule.take(MS(5000))).count(), 96);
    }

    #[test]
    fn an_uneven_interval_does_not_drift() {
        assert_eq!(Schedule::new(300_000.0, MS(1)).due(3_000_000), MS(10_000));
    }

    #[test]
    fn abandoned_trips_keep_their_wait() {
        let mut schedule = Schedule::new(4.0, MS(1000));
        schedule.take(MS(0));
        assert_eq!(schedule.abandon(MS(2000)), [(1, MS(1750)), (1, MS(1500)), (1, MS(1250))]);
        assert_eq!(schedule.next_due(), None);

        let groups = Schedule::new(1e9 + 7.0, MS(1000)).abandon(MS(2000));
        assert_eq!((groups.len(), groups.iter().map(|(size, _)| size).sum()), (1000, 1_000_000_007u64));
    }
}
