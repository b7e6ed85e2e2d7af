//! A key with its value and deadline, behind one word.
//!
//! The word is a pointer whose spare bits carry two flags and the table's 16-bit tag, so a probe or an
//! expiry sweep passes over most entries without touching their memory. A short key and value share one
//! allocation:
//!
//! ```text
//! key length: u8 | value length: u16 | key | value | deadline: i64, if volatile
//! ```
//!
//! Anything longer is a [`Boxed`], whose value replies and snapshots share rather than copy.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use bytes::Bytes;

use crate::time::UnixMs;

const BOXED: usize = 0b01;
const VOLATILE: usize = 0b10;
const TAG_SHIFT: u32 = 48;
const ADDRESS: usize = (1 << TAG_SHIFT) - 1 - BOXED - VOLATILE;

const HEADER: usize = 3;
const DEADLINE: usize = size_of::<i64>();
const MAX_PACKED_KEY: usize = u8::MAX as usize;
const MAX_PACKED_VALUE: usize = 4096;

pub struct Entry(NonNull<u8>);

// SAFETY: an entry owns its allocation as a `Box` would, and what it holds is `Send`.
unsafe impl Send for Entry {}
// SAFETY: nothing is changed through a shared reference.
unsafe impl Sync for Entry {}

#[derive(Clone)]
struct Boxed {
    key: Box<[u8]>,
    value: SharedValue,
    deadline: UnixMs,
}

#[derive(Clone)]
struct SharedValue(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedValue {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Entry {
    #[inline]
    pub fn new(key: &[u8], value: &[u8], deadline: Option<UnixMs>) -> Entry {
        if key.len() > MAX_PACKED_KEY || value.len() > MAX_PACKED_VALUE {
            return Entry::boxing(key, SharedValue(Arc::new(value.to_vec())), deadline);
        }
        let layout = packed_layout(key.len(), value.len(), deadline.is_some());
        // SAFETY: the layout is not empty, and the writes fill exactly the bytes that it counts.
        let memory = unsafe {
            let memory =
                NonNull::new(alloc::alloc(layout)).unwrap_or_else(|| alloc::handle_alloc_error(layout));
            memory.write(key.len() as u8);
            memory.add(1).cast::<u16>().write_unaligned(value.len() as u16);
            let body = memory.add(HEADER).as_ptr();
            ptr::copy_nonoverlapping(key.as_ptr(), body, key.len());
            ptr::copy_nonoverlapping(value.as_ptr(), body.add(key.len()), value.len());
            if let Some(UnixMs(at)) = deadline {
                body.add(key.len() + value.len()).cast::<i64>().write_unaligned(at);
            }
            memory
        };
        Entry::flagged(memory, 0, deadline)
    }

    fn boxing(key: &[u8], value: SharedValue, deadline: Option<UnixMs>) -> Entry {
        let boxed = Box::new(Boxed { key: key.into(), value, deadline: deadline.unwrap_or_default() });
        Entry::flagged(NonNull::from(Box::leak(boxed)).cast(), BOXED, deadline)
    }

    #[inline]
    fn flagged(memory: NonNull<u8>, form: usize, deadline: Option<UnixMs>) -> Entry {
        // Linux maps nothing above 48 bits unless a program asks it to.
        assert_eq!(memory.addr().get() & !ADDRESS, 0, "an address does not fit in 48 bits");
        Entry(memory.map_addr(|address| address | form | if deadline.is_some() { VOLATILE } else { 0 }))
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.boxed().map_or_else(|| self.packed().0, |boxed| &boxed.key)
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        self.boxed().map_or_else(|| self.packed().1, |boxed| &boxed.value.0)
    }

    /// The value without a copy, if it is a long one.
    #[inline]
    pub fn shared_value(&self) -> Option<Bytes> {
        self.boxed().map(|boxed| Bytes::from_owner(boxed.value.clone()))
    }

    #[inline]
    pub fn is_volatile(&self) -> bool {
        self.word() & VOLATILE != 0
    }

    #[inline]
    pub fn deadline(&self) -> Option<UnixMs> {
        self.is_volatile().then(|| match self.boxed() {
            Some(boxed) => boxed.deadline,
            None => UnixMs(i64::from_ne_bytes(
                self.packed().2.try_into().expect("volatile entries end in a deadline"),
            )),
        })
    }

    #[inline]
    pub fn is_expired(&self, now: UnixMs) -> bool {
        self.deadline().is_some_and(|deadline| now > deadline)
    }

    /// The same value under another key or deadline.
    pub fn relabelled(&self, key: &[u8], deadline: Option<UnixMs>) -> Entry {
        match self.boxed() {
            Some(boxed) => Entry::boxing(key, boxed.value.clone(), deadline),
            None => Entry::new(key, self.value(), deadline),
        }
    }

    /// Replaces the value and deadline, in place where the sizes allow.
    #[inline]
    pub fn overwrite(&mut self, value: &[u8], deadline: Option<UnixMs>) {
        if self.boxed().is_some()
            || self.value().len() != value.len()
            || self.is_volatile() != deadline.is_some()
        {
            return self.replace(Entry::new(self.key(), value, deadline));
        }
        // SAFETY: the entry is packed and has room for this value, and for a deadline if there is one.
        unsafe {
            let target = self.address().add(HEADER + self.key().len());
            ptr::copy_nonoverlapping(value.as_ptr(), target, value.len());
            if let Some(UnixMs(at)) = deadline {
                target.add(value.len()).cast::<i64>().write_unaligned(at);
            }
        }
    }

    /// Writes `bytes` into the value at `at`, padding any gap with zeros.
    pub fn splice(&mut self, at: usize, bytes: &[u8]) {
        let write = |value: &mut Vec<u8>| {
            value.resize(value.len().max(at + bytes.len()), 0);
            value[at..at + bytes.len()].copy_from_slice(bytes);
        };
        if self.boxed().is_some() {
            // SAFETY: the flag says that this is a `Boxed`, and `self` is its only owner.
            let boxed = unsafe { &mut *self.address().cast::<Boxed>() };
            return write(Arc::make_mut(&mut boxed.value.0));
        }
        let mut value = self.value().to_vec();
        write(&mut value);
        self.replace(if value.len() > MAX_PACKED_VALUE {
            Entry::boxing(self.key(), SharedValue(Arc::new(value)), self.deadline())
        } else {
            Entry::new(self.key(), &value, self.deadline())
        });
    }

    /// Takes the place of this entry in its table.
    #[inline]
    pub fn replace(&mut self, mut successor: Entry) {
        successor.set_tag(self.tag());
        *self = successor;
    }

    #[inline]
    pub(super) fn tag(&self) -> u16 {
        (self.word() >> TAG_SHIFT) as u16
    }

    #[inline]
    pub(super) fn set_tag(&mut self, tag: u16) {
        let word = self.word() & ((1 << TAG_SHIFT) - 1) | usize::from(tag) << TAG_SHIFT;
        self.0 = self.0.with_addr(word.try_into().expect("the address is not zero"));
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch(self.address());
        prefetch(self.address().wrapping_add(64));
    }

    #[inline]
    fn word(&self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    fn address(&self) -> *mut u8 {
        self.0.as_ptr().map_addr(|word| word & ADDRESS)
    }

    #[inline]
    fn boxed(&self) -> Option<&Boxed> {
        // SAFETY: the flag is set only on a pointer to a live `Boxed`.
        (self.word() & BOXED != 0).then(|| unsafe { &*self.address().cast::<Boxed>() })
    }

    /// The key, value and deadline bytes of an entry that is not boxed.
    #[inline]
    fn packed(&self) -> (&[u8], &[u8], &[u8]) {
        debug_assert!(self.boxed().is_none());
        // SAFETY: `new` wrote the header and the bytes that it describes.
        unsafe {
            let key_len = usize::from(self.address().read());
            let value_len = usize::from(self.address().add(1).cast::<u16>().read_unaligned());
            let key = self.address().add(HEADER);
            (
                slice::from_raw_parts(key, key_len),
                slice::from_raw_parts(key.add(key_len), value_len),
                slice::from_raw_parts(
                    key.add(key_len + value_len),
                    if self.is_volatile() { DEADLINE } else { 0 },
                ),
            )
        }
    }
}

impl Clone for Entry {
    fn clone(&self) -> Entry {
        self.relabelled(self.key(), self.deadline())
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: each form is freed the way that it was allocated, and only here.
        unsafe {
            if self.boxed().is_some() {
                drop(Box::from_raw(self.address().cast::<Boxed>()));
            } else {
                let layout = packed_layout(self.key().len(), self.value().len(), self.is_volatile());
                alloc::dealloc(self.address(), layout);
            }
        }
    }
}

#[inline]
fn packed_layout(key_len: usize, value_len: usize, volatile: bool) -> Layout {
    let size = HEADER + key_len + value_len + if volatile { DEADLINE } else { 0 };
    Layout::from_size_align(size, 4).expect("packed entries are small")
}

/// Asks the processor to start loading `address`.
#[inline]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_keep_key_and_tag_in_both_forms() {
        let mut rng = fastrand::Rng::with_seed(3);
        for key_len in [0, 11, MAX_PACKED_KEY, MAX_PACKED_KEY + 1] {
            let (key, mut value, mut deadline) = (vec![b'k'; key_len], Vec::new(), None);
            let mut entry = Entry::new(&key, &value, deadline);
            entry.set_tag(0xfedc);
            for round in 0..300 {
                let len = rng.choice([0, 8, 8, MAX_PACKED_VALUE, MAX_PACKED_VALUE + 1]).unwrap();
                let bytes = vec![round as u8; len];
                let shared_before = entry.shared_value().map(|shared| (shared, value.clone()));
                if rng.bool() {
                    (value, deadline) = (bytes, rng.bool().then(|| UnixMs(rng.i64(..))));
                    entry.overwrite(&value, deadline);
                } else {
                    let at = rng.usize(..20);
                    entry.splice(at, &bytes);
                    value.resize(value.len().max(at + len), 0);
                    value[at..at + len].copy_from_slice(&bytes);
                }
                assert_eq!((entry.key(), entry.value(), entry.deadline()), (&key[..], &value[..], deadline));
                assert_eq!(entry.tag(), 0xfedc);
                assert!(shared_before.is_none_or(|(shared, was)| shared == was));
            }
        }
    }
}
