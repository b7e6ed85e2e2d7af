//! The pool that the kernel receives into. An idle connection holds none of it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use io_uring::Submitter;
use io_uring::types::BufRingEntry;

pub const GROUP: u16 = 0;
/// Together these bound what a shard takes in between two turns.
const COUNT: u16 = 512;
const SIZE: usize = 8 * 1024;
/// The kernel goes through all that it has in turn, so it gets no more than it needs: the rest take no
/// memory, and these few stay in the cache.
const FIRST_COUNT: u16 = 64;
/// A few senders that outrun the server would use up any number.
const STARVED_TO_GROW: usize = 8;

/// Its memory is never freed, as the kernel may write to it for as long as the ring exists.
pub struct Provided {
    entries: NonNull<BufRingEntry>,
    memory: NonNull<u8>,
    tail: u16,
    in_use: u16,
    filled: Filled,
}

/// Which buffers the kernel has handed over. The ring marks them, and only those can be read.
#[derive(Clone)]
pub struct Filled(Rc<[Cell<bool>; COUNT as usize]>);

impl Filled {
    /// # Safety
    /// The ring with which the buffers are registered must just have named this one in a completion.
    #[inline]
    pub unsafe fn mark(&self, id: u16) {
        self.0[usize::from(id)].set(true);
    }
}

fn map(len: usize) -> io::Result<NonNull<u8>> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a fresh anonymous mapping overlaps nothing.
    let memory = unsafe { libc::mmap(ptr::null_mut(), len, access, kind, -1, 0) };
    NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)
}

impl Provided {
    pub fn register(submitter: &Submitter) -> io::Result<(Provided, Filled)> {
        let entries = map(usize::from(COUNT) * size_of::<BufRingEntry>())?.cast();
        let memory = map(usize::from(COUNT) * SIZE)?;
        let filled = Filled(Rc::new([const { Cell::new(false) }; COUNT as usize]));
        let mut buffers = Provided { entries, memory, tail: 0, in_use: 0, filled: filled.clone() };
        // SAFETY: the mapping is page-aligned, has room for `COUNT` entries, and is never unmapped.
        unsafe { submitter.register_buf_ring_with_flags(entries.as_ptr() as u64, COUNT, GROUP, 0)? };
        buffers.grow_to(FIRST_COUNT);
        Ok((buffers, filled))
    }

    /// `starved` is how many sockets found no buffer in one turn.
    #[inline]
    pub fn meet_demand(&mut self, starved: usize) {
        if starved >= STARVED_TO_GROW {
            self.grow_to(COUNT.min(self.in_use * 2));
        }
    }

    fn grow_to(&mut self, count: u16) {
        (std::mem::replace(&mut self.in_use, count)..count).for_each(|id| self.provide(id));
    }

    /// Shows `read` the `len` bytes that a completion put in buffer `id`, then gives the buffer back.
    #[inline]
    pub fn consume(&mut self, id: u16, len: usize, read: impl FnOnce(&[u8])) {
        assert!(
            self.filled.0[usize::from(id)].take() && len <= SIZE,
            "the kernel has not filled this buffer"
        );
        // SAFETY: the bytes lie within the mapping, and the kernel leaves them alone until `provide`.
        read(unsafe { std::slice::from_raw_parts(self.start_of(id), len) });
        self.provide(id);
    }

    fn start_of(&self, id: u16) -> *mut u8 {
        self.memory.as_ptr().wrapping_add(usize::from(id) * SIZE)
    }

    #[inline]
    fn provide(&mut self, id: u16) {
        // SAFETY: the index is within the ring, and the kernel reads that entry only once the tail passes it.
        unsafe {
            let entry = self.entries.add(usize::from(self.tail % COUNT)).as_mut();
            entry.set_addr(self.start_of(id) as u64);
            entry.set_len(SIZE as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            BufRingEntry::publish_tail(self.entries.as_ptr(), self.tail);
        }
    }
}
