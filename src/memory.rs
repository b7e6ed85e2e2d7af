//! The allocator, with a running total of the bytes in use, and the part of them that `maxmemory` leaves out.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

use mimalloc::MiMalloc;

/// A thread keeps changes up to this size to itself, so that threads seldom touch the shared total.
const REPORT_FROM: usize = 32 * 1024;

static PEAK: AtomicIsize = AtomicIsize::new(0);
static TOTAL: AtomicIsize = AtomicIsize::new(0);
static EXEMPT: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static UNREPORTED: Cell<isize> = const { Cell::new(0) };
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
    let total = TOTAL.fetch_add(change, Ordering::Relaxed) + change;
    if total > PEAK.load(Ordering::Relaxed) {
        PEAK.fetch_max(total, Ordering::Relaxed);
    }
}

#[inline]
fn count(change: isize) {
    let mut unreported = UNREPORTED.get() + change;
    if unreported.unsigned_abs() >= REPORT_FROM {
        add_to_total(std::mem::take(&mut unreported));
    }
    UNREPORTED.set(unreported);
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
        count(-block_size(layout.size()));
        // SAFETY: as above.
        unsafe { MiMalloc.dealloc(memory, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(block_size(new_size) - block_size(layout.size()));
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

/// Gives the system back the pages that have been free for a while, which otherwise waits for more frees.
pub fn release_unused() {
    mimalloc::collect(false);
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

pub fn resident() -> Option<usize> {
    let pages: usize = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

#[cfg(test)]
mod tests {
    use super::*;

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
