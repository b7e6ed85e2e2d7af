//! The allocator, with a running total of the bytes in use.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

use mimalloc::MiMalloc;

/// A thread keeps changes up to this size to itself, so that threads seldom touch the shared total.
const REPORT_FROM: usize = 32 * 1024;

static TOTAL: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static UNREPORTED: Cell<isize> = const { Cell::new(0) };
}

pub struct CountingAllocator;

#[inline]
fn count(change: isize) {
    let mut unreported = UNREPORTED.get() + change;
    if unreported.unsigned_abs() >= REPORT_FROM {
        TOTAL.fetch_add(std::mem::take(&mut unreported), Ordering::Relaxed);
    }
    UNREPORTED.set(unreported);
}

// SAFETY: every call goes to mimalloc unchanged, under the caller's own guarantees.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: as above.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: as above.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { MiMalloc.dealloc(memory, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        // SAFETY: as above.
        unsafe { MiMalloc.realloc(memory, layout, new_size) }
    }
}

pub fn allocated() -> usize {
    TOTAL.load(Ordering::Relaxed).max(0) as usize
}

pub fn resident() -> Option<usize> {
    let pages: usize = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
