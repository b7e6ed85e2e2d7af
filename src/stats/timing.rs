//! Times every command for the price of one read of the cycle counter.

use std::fmt;
use std::sync::LazyLock;

/// One command's end is the next one's start.
#[derive(Clone, Debug)]
pub struct Stopwatch {
    clock: quanta::Clock,
    last: Mark,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mark(u64);

impl Default for Stopwatch {
    fn default() -> Stopwatch {
        // Making one asks the CPU about itself, which is slow in a virtual machine.
        static CLOCK: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);
        Stopwatch { clock: CLOCK.clone(), last: Mark::default() }
    }
}

impl Stopwatch {
    #[inline]
    pub fn start(&mut self) -> Mark {
        self.last = Mark(self.clock.raw());
        self.last
    }

    /// The nanoseconds since `began`. It starts again.
    #[inline]
    pub fn since(&mut self, began: Mark) -> u64 {
        let now = self.start();
        self.clock.delta_as_nanos(began.0, now.0)
    }

    /// The nanoseconds since it was last read.
    #[inline]
    pub fn lap(&mut self) -> u64 {
        self.since(self.last)
    }
}

/// Each doubling has `1 << STEP_BITS` buckets, which puts a bucket's middle within 7% of its values.
const STEP_BITS: u32 = 3;
/// Nothing is told apart below 2^6 ns, or from 2^42 ns (73 minutes) up.
const FLOOR_BITS: u32 = 6;
const BUCKETS: usize = (42 - FLOOR_BITS as usize) << STEP_BITS;

/// Counts nanoseconds. It is far coarser than an HDR histogram, so that recording takes a few instructions
/// and every barrier can afford a copy for each command.
#[derive(Clone)]
pub struct Timings(Box<[u64; BUCKETS]>);

impl Default for Timings {
    fn default() -> Timings {
        Timings(Box::new([0; BUCKETS]))
    }
}

impl fmt::Debug for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} timings", self.count())
    }
}

/// The least value in a bucket.
fn floor(bucket: usize) -> u64 {
    let steps = (1 << STEP_BITS) + bucket as u64 % (1 << STEP_BITS);
    steps << ((bucket >> STEP_BITS) as u32 + FLOOR_BITS - STEP_BITS)
}

impl Timings {
    #[inline]
    pub fn record(&mut self, nanos: u64) {
        let nanos = nanos.max(1 << FLOOR_BITS);
        let (doublings, steps) = (nanos.ilog2() - FLOOR_BITS, nanos >> (nanos.ilog2() - STEP_BITS));
        let bucket = (u64::from(doublings) << STEP_BITS) + steps - (1 << STEP_BITS);
        self.0[(bucket as usize).min(BUCKETS - 1)] += 1;
    }

    pub fn add(&mut self, other: &Timings) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(count, more)| *count += more);
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    fn running_counts(&self) -> impl Iterator<Item = (usize, u64)> {
        self.0.iter().enumerate().scan(0, |total, (bucket, count)| {
            *total += count;
            Some((bucket, *total))
        })
    }

    pub fn at_percentile(&self, percentile: f64) -> u64 {
        let rank = ((percentile / 100.0 * self.count() as f64).round() as u64).max(1);
        let reached = self.running_counts().find(|&(_, total)| total >= rank);
        reached.map_or(0, |(bucket, _)| floor(bucket).midpoint(floor(bucket + 1)))
    }

    /// Each power of two from 1024 ns up that adds to the count, with how many values lie below it.
    pub fn doublings(&self) -> Vec<(u64, u64)> {
        let bounds = self.running_counts().map(|(bucket, total)| (floor(bucket + 1), total));
        let mut doublings: Vec<_> =
            bounds.filter(|&(bound, total)| bound.is_power_of_two() && bound >= 1024 && total > 0).collect();
        doublings.dedup_by_key(|(_, total)| *total);
        doublings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_within_seven_percent() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut timings, nanos) = (Timings::default(), 2f64.powf(6.0 + rng.f64() * 36.0) as u64);
            [0, nanos, u64::MAX].into_iter().for_each(|value| timings.record(value));
            let found = timings.at_percentile(50.0);
            assert!(found.abs_diff(nanos) <= nanos * 7 / 100, "{found} for {nanos}");
        }
    }

    #[test]
    fn doublings_count_what_lies_below_them() {
        let mut timings = Timings::default();
        [100, 1023, 1024, 9000].into_iter().for_each(|nanos| timings.record(nanos));
        assert_eq!(timings.doublings(), [(1024, 2), (2048, 3), (16384, 4)]);
    }
}
