//! The allocator, with a running total of the bytes in use, and the part of them that `maxmemory` leaves out.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use mimalloc::MiMalloc;

use super::time::Moment;

/// A thread keeps changes up to this size to itself, so that threads seldom touch the shared total.
const REPORT_FROM: usize = 32 * 1024;

/// A shard collects once this much has been freed, or a second after a smaller but notable amount.
const COLLECT_AFTER: usize = 4 << 20;
const NOTABLE: usize = 256 * 1024;
/// A shard works at least this many times as long between two collections as the first one took.
const WORK_PER_COLLECTION: u32 = 50;

/// A running sum of the falls in `TOTAL`.
static FREED: AtomicUsize = AtomicUsize::new(0);
/// The large values that wait for the thread which frees them.
pub static PENDING_FREES: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);
static TOTAL: AtomicIsize = AtomicIsize::new(0);
static EXEMPT: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static UNREPORTED: Cell<isize> = const { Cell::new(0) };
    /// How much may stay unreported: nothing, unless `LAST_REPORT` is still to come.
    static ALLOWANCE: Cell<usize> = const { Cell::new(0) };
    static LAST_REPORT: LastReport = const { LastReport };
}

/// Without it the total would drift with each thread that ends, and there is one for every request to etcd.
struct LastReport;

impl Drop for LastReport {
    fn drop(&mut self) {
        ALLOWANCE.set(0);
        settle();
    }
}

pub struct CountingAllocator;

/// What a request takes: mimalloc has four sizes of block to each doubling, in steps of 16 bytes or more.
/// Of a large block only the pages in use take memory.
#[inline]
fn block_size(size: usize) -> isize {
    let step = if size <= 8 { 8 } else { (1 << (size - 1).ilog2() >> 2).clamp(16, 4096) };
    ((size + (step - 1)) & !(step - 1)) as isize
}

#[cold]
fn add_to_total(change: isize) {
    let total = TOTAL.fetch_add(change, Ordering::Relaxed).wrapping_add(change);
    if total > PEAK.load(Ordering::Relaxed) {
        PEAK.fetch_max(total, Ordering::Relaxed);
    } else if change < 0 {
        FREED.fetch_add(change.unsigned_abs(), Ordering::Relaxed);
    }
}

/// The sums wrap, as a request may be for nearly `isize::MAX` and an allocator must not panic.
#[inline]
fn count(change: isize) {
    let mut unreported = UNREPORTED.get().wrapping_add(change);
    if unreported.unsigned_abs() >= ALLOWANCE.get() {
        report(std::mem::take(&mut unreported));
    }
    UNREPORTED.set(unreported);
}

#[cold]
fn report(change: isize) {
    add_to_total(change);
    ALLOWANCE.set(LAST_REPORT.try_with(|_| REPORT_FROM).unwrap_or(0));
}

// SAFETY: every call goes to mimalloc unchanged, under the caller's own guarantees.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(block_size(layout.size()));
        // SAFETY: as above.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(block_size(layout.size()));
        // SAFETY: as above.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(block_size(layout.size()).wrapping_neg());
        // SAFETY: as above.
        unsafe { MiMalloc.dealloc(memory, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(block_size(new_size).wrapping_sub(block_size(layout.size())));
        // SAFETY: as above.
        unsafe { MiMalloc.realloc(memory, layout, new_size) }
    }
}

pub fn peak() -> usize {
    allocated().max(PEAK.load(Ordering::Relaxed) as usize)
}

pub fn allocated() -> usize {
    TOTAL.load(Ordering::Relaxed).max(0) as usize
}

/// Adds this thread's latest changes to the total.
pub fn settle() {
    add_to_total(UNREPORTED.take());
}

/// By default free pages are kept for four seconds, and then go back only in runs of 2 MiB. Under changing
/// sizes that doubles the peak. A value from the environment is left as it is.
pub fn tune() {
    use mimalloc::sys::{mi_option_allow_thp, mi_option_purge_delay};
    const PURGE_IN_ANY_SIZE: libc::c_long = 1;
    // It is multiplied by four.
    const PURGE_DELAY_MS: libc::c_long = 25;
    for (option, variable, value) in [
        (mi_option_allow_thp, "MIMALLOC_ALLOW_THP", PURGE_IN_ANY_SIZE),
        (mi_option_purge_delay, "MIMALLOC_PURGE_DELAY", PURGE_DELAY_MS),
    ] {
        if std::env::var_os(variable).is_none() {
            mimalloc::option_set(option, value);
        }
    }
}

/// Gives the system back the pages that have been free for a while, which otherwise waits for more frees.
pub fn release_unused() {
    mimalloc::collect(false);
}

/// Takes in what other threads have freed of this one's memory. Until then it can be neither given back nor
/// used for another size, and the allocator itself looks only after many allocations.
#[derive(Default)]
pub struct Collector {
    freed_then: usize,
    last: Moment,
    not_before: Moment,
}

impl Collector {
    #[inline]
    pub fn poll(&mut self, now: Moment) {
        if now >= self.not_before {
            self.collect_if_due(now);
        }
    }

    fn collect_if_due(&mut self, now: Moment) {
        let (freed, mut rest) = (FREED.load(Ordering::Relaxed), Duration::from_millis(1));
        let enough = if now.since(self.last) < Duration::from_secs(1) { COLLECT_AFTER } else { NOTABLE };
        if freed.wrapping_sub(self.freed_then) >= enough {
            let began = Instant::now();
            release_unused();
            (self.freed_then, self.last) = (freed, now);
            rest = (began.elapsed() * WORK_PER_COLLECTION).clamp(rest, Duration::from_secs(1));
        }
        self.not_before = now + rest;
    }
}

pub fn exempt() -> usize {
    EXEMPT.load(Ordering::Relaxed).max(0) as usize
}

/// What is held against `maxmemory`.
pub fn counted() -> usize {
    allocated().saturating_sub(exempt())
}

/// While it lives, this many bytes do not count toward `maxmemory`. It is for memory that evicting keys
/// would only add to, or that is about to be freed anyway. Small changes are noted late.
#[derive(Default)]
pub struct Exempt {
    bytes: usize,
    reported: usize,
}

impl Exempt {
    pub fn of(bytes: usize) -> Exempt {
        let mut exempt = Exempt::default();
        exempt.report(bytes);
        exempt
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        self.bytes = bytes;
        if bytes.abs_diff(self.reported) >= REPORT_FROM {
            self.report(bytes);
        }
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    fn report(&mut self, bytes: usize) {
        EXEMPT.fetch_add(bytes as isize - self.reported as isize, Ordering::Relaxed);
        (self.bytes, self.reported) = (bytes, bytes);
    }
}

impl Drop for Exempt {
    fn drop(&mut self) {
        if self.reported > 0 {
            self.report(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_ends_leaves_nothing_unreported() {
        struct FreedLast;
        impl Drop for FreedLast {
            fn drop(&mut self) {
                count(-1);
            }
        }
        thread_local!(static FREED_LAST: FreedLast = const { FreedLast });

        let before = allocated();
        count(111);
        settle();
        let free = || FREED_LAST.with(|_| [-10, -100].into_iter().for_each(count));
        std::thread::spawn(free).join().unwrap();
        assert_eq!(allocated(), before);
    }

    #[test]
    fn a_request_counts_as_the_block_that_it_gets() {
        for size in 1..=32 * 1024 {
            let layout = Layout::from_size_align(size, 4).unwrap();
            // SAFETY: the layout is not empty, and the block is measured before it is freed.
            let usable = unsafe {
                let block = MiMalloc.alloc(layout);
                let usable = MiMalloc.usable_size(block);
                MiMalloc.dealloc(block, layout);
                usable
            };
            assert_eq!(block_size(size), usable as isize, "{size}");
        }
    }
}
