//! Decides how many shards serve connections: as few as keep up, and no more than there are cores for.
//!
//! Work that one thread does alone needs no messages and no wake-ups, so more threads pay only on cores of their own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{fs, io, thread};

use crossbeam_utils::CachePadded;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::clock;
use crate::base::time::Moment;
use crate::shard::Shared;
use crate::store::ShardId;

const PERIOD: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_millis(10);
/// The next three are shares of one core.
const SATURATED: f64 = 0.85;
const COMFORTABLE: f64 = 0.6;
const WORTH_A_THREAD: f64 = 0.6;
/// How many periods in a row must have needed fewer shards.
const LULL: u32 = 3;

/// What the shards tell the governor.
pub struct Loads {
    /// By shard: its CPU time in microseconds, less what it has spent watching for work.
    worked: Box<[CachePadded<AtomicU64>]>,
    always_spreads: AtomicBool,
}

/// A shard's end of that.
pub struct LoadReporter {
    loads: Arc<Loads>,
    shard: ShardId,
    due: Moment,
}

impl LoadReporter {
    pub fn new(loads: Arc<Loads>, shard: ShardId) -> LoadReporter {
        // One shard has no governor.
        let due = Moment(if loads.worked.len() > 1 { 0 } else { u64::MAX });
        LoadReporter { loads, shard, due }
    }

    #[inline]
    pub fn poll(&mut self, watched: Duration, always_spreads: bool, now: Moment) {
        if now >= self.due {
            self.due = now + REPORT_EVERY;
            let worked = clock::thread_cpu_time().saturating_sub(watched);
            self.loads.worked[self.shard].store(worked.as_micros() as u64, Relaxed);
            self.loads.always_spreads.store(always_spreads, Relaxed);
        }
    }
}

pub fn start(shared: Arc<Shared>, shards: usize, always_spreads: bool) -> io::Result<Arc<Loads>> {
    let worked = (0..shards).map(|_| CachePadded::default()).collect();
    let loads = Arc::new(Loads { worked, always_spreads: always_spreads.into() });
    if shards > 1 {
        shared.set_serving_shards(if always_spreads { shards } else { 1 });
        let loads = loads.clone();
        thread::Builder::new().name("governor".into()).spawn(move || govern(&shared, &loads))?;
    }
    Ok(loads)
}

fn govern(shared: &Shared, loads: &Loads) {
    let shards = loads.worked.len();
    let worked = || loads.worked.iter().map(|micros| micros.load(Relaxed) as f64 / 1e6).sum::<f64>();
    let (mut policy, mut last) =
        (Policy { serving: shared.serving_shards(), ..Policy::default() }, (clock::moment(), worked(), None));
    loop {
        thread::sleep(PERIOD);
        let (now, total, (then, total_before, idle_before)) = (clock::moment(), worked(), last);
        let seconds = now.since(then).as_secs_f64();
        let work = (total - total_before) / seconds;
        // The file is slow to make on a large host, and a light load has no use for it.
        let idle = (work > COMFORTABLE / 2.0).then(idle_seconds).flatten();
        let free_cores = idle.zip(idle_before).map(|(idle, before): (f64, f64)| (idle - before) / seconds);
        match loads.always_spreads.load(Relaxed) {
            true => policy.serving = shards,
            false => policy.adjust(work, free_cores, shards),
        }
        if policy.serving != shared.serving_shards() {
            shared.set_serving_shards(policy.serving);
        }
        last = (now, total, idle);
    }
}

/// Of the CPUs that this process may use, since the boot.
fn idle_seconds() -> Option<f64> {
    let (allowed, stat) = (sched_getaffinity(None).ok()?, fs::read_to_string("/proc/stat").ok()?);
    let idle_ticks = |line: &str| {
        let mut words = line.strip_prefix("cpu")?.split(' ');
        words.next()?.parse().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu))?;
        // After user, nice and system come idle, and idle with I/O under way.
        Some(words.skip(3).take(2).flat_map(str::parse::<f64>).sum::<f64>())
    };
    Some(stat.lines().filter_map(idle_ticks).sum::<f64>() / rustix::param::clock_ticks_per_second() as f64)
}

#[derive(Default)]
struct Policy {
    was_saturated: bool,
    serving: usize,
    lull: u32,
}

impl Policy {
    /// `work` is in cores. Where the host does not say how many are free, all count as free.
    fn adjust(&mut self, work: f64, free_cores: Option<f64>, shards: usize) {
        let serving = self.serving as f64;
        let is_saturated = work >= serving * SATURATED;
        let is_crowded = free_cores.is_some_and(|free| free < WORTH_A_THREAD / 2.0);
        // In a crowd the threads get no more time than fewer would, and spend some of it on one another.
        let needed =
            if is_crowded { work - (1.0 - SATURATED) * 2.0 } else { work / COMFORTABLE }.ceil().max(1.0);
        let was_saturated = std::mem::replace(&mut self.was_saturated, is_saturated);
        self.lull = if needed < serving { self.lull + 1 } else { 0 };
        if is_saturated && was_saturated {
            let room = free_cores.map_or(serving, |free| free + 1.0 - WORTH_A_THREAD);
            self.serving = (self.serving + room.min(serving) as usize).min(shards);
        } else if self.lull >= LULL {
            (self.serving, self.lull) = (needed as usize, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_added_only_for_free_cores_and_dropped_after_a_lull() {
        for (serving, work, free_cores, expected) in [
            (1, 0.5, Some(14.0), [1, 1, 1, 1]),
            (1, 1.0, Some(0.1), [1, 1, 1, 1]),
            (1, 1.0, Some(14.0), [1, 2, 2, 2]),
            (1, 1.0, None, [1, 2, 2, 2]),
            (4, 4.0, Some(14.0), [4, 8, 8, 8]),
            (4, 4.0, Some(1.0), [4, 5, 5, 5]),
            (12, 12.0, Some(50.0), [12, 16, 16, 16]),
            (2, 1.1, Some(0.0), [2, 2, 1, 1]),
            (16, 0.0, None, [16, 16, 1, 1]),
        ] {
            let mut policy = Policy { serving, ..Policy::default() };
            let seen = expected.map(|_| {
                policy.adjust(work, free_cores, 16);
                policy.serving
            });
            assert_eq!(seen, expected, "{serving} shards, {work} cores of work, {free_cores:?} free");
        }
    }
}
