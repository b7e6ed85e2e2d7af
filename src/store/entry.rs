//! A key with its value and deadline, behind one word.
//!
//! The word is a pointer whose spare bits carry two flags and the table's 16-bit tag, so a probe or an
//! expiry sweep passes over most entries without touching their memory. A short key and value share one
//! allocation:
//!
//! ```text
//! value length: 11 bits | usage: 21 bits | key length: u8 | key | value | deadline: i64, if volatile
//! ```
//!
//! Anything longer, and any collection, is a [`Boxed`], whose value is shared rather than copied.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::{Collection, Novelties, Value, WrongType};
use crate::base::time::UnixMs;

const BOXED: usize = 0b01;
const VOLATILE: usize = 0b10;
const TAG_SHIFT: u32 = 48;
const ADDRESS: usize = (1 << TAG_SHIFT) - 1 - BOXED - VOLATILE;

const HEADER: usize = 5;
const DEADLINE: usize = size_of::<i64>();
const MAX_PACKED_KEY: usize = u8::MAX as usize;
const LENGTH_BITS: u32 = 11;
const MAX_PACKED_VALUE: usize = (1 << LENGTH_BITS) - 1;

pub struct Entry(NonNull<u8>);

// SAFETY: an entry owns its allocation as a `Box` would, and what it holds is `Send`.
unsafe impl Send for Entry {}
// SAFETY: only the record of use changes through a shared reference, and that is atomic.
unsafe impl Sync for Entry {}

const _: () = {
    const fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<Boxed>();
};

enum Form<'a> {
    /// `deadline` is empty unless the entry is volatile.
    Packed {
        key: &'a [u8],
        value: &'a [u8],
        deadline: &'a [u8],
    },
    Boxed(&'a Boxed),
}

/// Starts with the same word as the packed form.
#[repr(C)]
struct Boxed {
    header: AtomicU32,
    key: Box<[u8]>,
    body: Body,
    deadline: UnixMs,
}

#[derive(Clone)]
enum Body {
    Text(SharedValue),
    Collection(Value),
}

#[derive(Clone)]
struct SharedValue(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedValue {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Entry {
    pub(super) const USAGE_BITS: u32 = u32::BITS - LENGTH_BITS;

    #[inline]
    pub fn new(key: &[u8], value: &[u8], deadline: Option<UnixMs>) -> Entry {
        if key.len() > MAX_PACKED_KEY || value.len() > MAX_PACKED_VALUE {
            return Entry::boxing(key, Body::Text(SharedValue(Arc::new(value.to_vec()))), deadline);
        }
        let layout = packed_layout(key.len(), value.len(), deadline.is_some());
        // SAFETY: the layout is not empty, and the writes fill exactly the bytes that it counts, in the
        // packed form.
        unsafe {
            let memory =
                NonNull::new(alloc::alloc(layout)).unwrap_or_else(|| alloc::handle_alloc_error(layout));
            memory.cast::<u32>().write(value.len() as u32);
            memory.add(HEADER - 1).write(key.len() as u8);
            let body = memory.add(HEADER).as_ptr();
            ptr::copy_nonoverlapping(key.as_ptr(), body, key.len());
            ptr::copy_nonoverlapping(value.as_ptr(), body.add(key.len()), value.len());
            if let Some(UnixMs(at)) = deadline {
                body.add(key.len() + value.len()).cast::<i64>().write_unaligned(at);
            }
            Entry::flagged(memory, 0, deadline)
        }
    }

    pub fn of_collection(key: &[u8], value: Value, deadline: Option<UnixMs>) -> Entry {
        Entry::boxing(key, Body::Collection(value), deadline)
    }

    fn boxing(key: &[u8], body: Body, deadline: Option<UnixMs>) -> Entry {
        let boxed = Box::new(Boxed {
            header: AtomicU32::new(0),
            key: key.into(),
            body,
            deadline: deadline.unwrap_or_default(),
        });
        // SAFETY: the box is given up, and flagged as one.
        unsafe { Entry::flagged(NonNull::from(Box::leak(boxed)).cast(), BOXED, deadline) }
    }

    /// # Safety
    ///
    /// `memory` must be an allocation that nothing else owns, filled in as `form` and `deadline` say.
    #[inline]
    unsafe fn flagged(memory: NonNull<u8>, form: usize, deadline: Option<UnixMs>) -> Entry {
        // Linux maps nothing above 48 bits unless a program asks it to.
        assert_eq!(memory.addr().get() & !ADDRESS, 0, "an address does not fit in 48 bits");
        Entry(memory.map_addr(|address| address | form | if deadline.is_some() { VOLATILE } else { 0 }))
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        match self.form() {
            Form::Packed { key, .. } => key,
            Form::Boxed(boxed) => &boxed.key,
        }
    }

    /// Empty for a collection.
    #[inline]
    pub fn value(&self) -> &[u8] {
        match self.form() {
            Form::Packed { value, .. } => value,
            Form::Boxed(Boxed { body: Body::Text(text), .. }) => &text.0,
            Form::Boxed(_) => b"",
        }
    }

    /// The value without a copy, if it is a long string.
    #[inline]
    pub fn shared_value(&self) -> Option<Bytes> {
        let Body::Text(text) = &self.boxed()?.body else { return None };
        Some(Bytes::from_owner(text.clone()))
    }

    /// `None` for a string.
    #[inline]
    pub fn any_collection(&self) -> Option<&Value> {
        let Body::Collection(value) = &self.boxed()?.body else { return None };
        Some(value)
    }

    #[inline]
    pub fn as_text(&self) -> Result<&Entry, WrongType> {
        if self.any_collection().is_none() { Ok(self) } else { Err(WrongType) }
    }

    #[inline]
    pub fn collection<T: Collection>(&self) -> Result<&T, WrongType> {
        self.any_collection().and_then(T::within).map(Arc::as_ref).ok_or(WrongType)
    }

    #[inline]
    pub(super) fn collection_mut<T: Collection>(&mut self) -> Option<&mut T> {
        let Body::Collection(value) = &mut self.boxed_mut()?.body else { return None };
        T::within_mut(value).map(Arc::make_mut)
    }

    pub fn type_name(&self) -> &'static str {
        self.any_collection().map_or("string", |value| value.kind().name())
    }

    /// Whether freeing it would take long enough to notice.
    #[inline]
    pub(super) fn is_bulky(&self) -> bool {
        // A shared value must be let go at once, or the next write to its other holder would copy it.
        self.boxed().is_some_and(|boxed| match &boxed.body {
            Body::Text(text) => text.0.len() > 1 << 20 && Arc::strong_count(&text.0) == 1,
            Body::Collection(value) => value.items() > 512 && !value.is_shared(),
        })
    }

    /// With its slot in the table.
    pub fn memory_usage(&self, samples: usize) -> usize {
        let body = match self.form() {
            Form::Packed { value, deadline, .. } => HEADER + value.len() + deadline.len(),
            Form::Boxed(boxed) => {
                size_of::<Boxed>()
                    + match &boxed.body {
                        Body::Text(text) => size_of::<Vec<u8>>() + text.0.capacity(),
                        Body::Collection(value) => value.memory_usage(samples),
                    }
            }
        };
        size_of::<Entry>() + self.key().len() + body
    }

    /// From a few samples, if it is a collection.
    pub fn estimated_size(&self) -> usize {
        self.memory_usage(8)
    }

    /// The record that eviction goes by. It is zero in a new entry.
    #[inline]
    pub(super) fn usage(&self) -> u32 {
        self.header().load(Relaxed) >> LENGTH_BITS
    }

    #[inline]
    pub(super) fn set_usage(&self, usage: u32) {
        let old = self.header().load(Relaxed);
        let new = old & MAX_PACKED_VALUE as u32 | usage << LENGTH_BITS;
        if new != old {
            self.header().store(new, Relaxed);
        }
    }

    /// The millisecond of the last use within its second. Only a boxed entry has room, in place of a length.
    pub(super) fn use_millis(&self) -> Option<u32> {
        self.boxed().map(|boxed| boxed.header.load(Relaxed) & MAX_PACKED_VALUE as u32)
    }

    #[inline]
    pub(super) fn set_usage_and_millis(&self, usage: u32, millis: u32) {
        match self.boxed() {
            Some(boxed) => {
                boxed.header.store(millis & MAX_PACKED_VALUE as u32 | usage << LENGTH_BITS, Relaxed)
            }
            None => self.set_usage(usage),
        }
    }

    #[inline]
    pub fn is_volatile(&self) -> bool {
        self.word() & VOLATILE != 0
    }

    #[inline]
    pub fn deadline(&self) -> Option<UnixMs> {
        self.is_volatile().then(|| match self.form() {
            Form::Packed { deadline, .. } => {
                UnixMs(i64::from_ne_bytes(deadline.try_into().expect("volatile entries end in a deadline")))
            }
            Form::Boxed(boxed) => boxed.deadline,
        })
    }

    /// A hash is too once all its fields are.
    #[inline]
    pub fn is_expired(&self, now: UnixMs) -> bool {
        self.is_past_deadline(now)
            || matches!(self.any_collection(), Some(Value::Hash(hash)) if hash.has_expired(now))
    }

    #[inline]
    pub(super) fn is_past_deadline(&self, now: UnixMs) -> bool {
        self.deadline().is_some_and(|deadline| now > deadline)
    }

    /// The first deadline of a part of its value: a hash's field, or what a stream remembers of a producer.
    #[inline]
    pub(super) fn inner_deadline(&self) -> Option<UnixMs> {
        match self.any_collection()? {
            Value::Hash(hash) => hash.first_deadline(),
            Value::Stream(stream) => stream.producers.as_ref()?.first_deadline(),
            _ => None,
        }
    }

    /// Whether a sweep has something to do for it.
    pub(super) fn is_due(&self, now: UnixMs) -> bool {
        self.is_past_deadline(now) || self.inner_deadline().is_some_and(|deadline| now > deadline)
    }

    #[inline]
    pub fn novelties(&self) -> Novelties {
        match self.any_collection() {
            Some(Value::Hash(hash)) => Novelties { hashes: hash.has_deadlines().into(), streams: 0 },
            Some(Value::Stream(stream)) => Novelties { hashes: 0, streams: stream.may_be_novel().into() },
            _ => Novelties::default(),
        }
    }

    /// The same value under another key or deadline.
    pub fn relabelled(&self, key: &[u8], deadline: Option<UnixMs>) -> Entry {
        match self.boxed() {
            Some(boxed) => Entry::boxing(key, boxed.body.clone(), deadline),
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
            return drop(self.replace(Entry::new(self.key(), value, deadline)));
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
        if let Some(Boxed { body: Body::Text(text), .. }) = self.boxed_mut() {
            return write(Arc::make_mut(&mut text.0));
        }
        let mut value = self.value().to_vec();
        write(&mut value);
        self.replace(if value.len() > MAX_PACKED_VALUE {
            Entry::boxing(self.key(), Body::Text(SharedValue(Arc::new(value))), self.deadline())
        } else {
            Entry::new(self.key(), &value, self.deadline())
        });
    }

    /// Puts another entry in this one's place in its table, with this one's record of use.
    #[inline]
    pub fn replace(&mut self, mut successor: Entry) -> Entry {
        successor.set_tag(self.tag());
        successor.set_usage(self.usage());
        std::mem::replace(self, successor)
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
    pub(super) fn is_boxed(&self) -> bool {
        self.word() & BOXED != 0
    }

    #[inline]
    fn boxed(&self) -> Option<&Boxed> {
        // SAFETY: the flag is set only on a pointer to a live `Boxed`.
        (self.word() & BOXED != 0).then(|| unsafe { &*self.address().cast::<Boxed>() })
    }

    #[inline]
    fn boxed_mut(&mut self) -> Option<&mut Boxed> {
        // SAFETY: the flag is set only on a pointer to a live `Boxed`, and `self` is its only owner.
        (self.word() & BOXED != 0).then(|| unsafe { &mut *self.address().cast::<Boxed>() })
    }

    #[inline]
    fn header(&self) -> &AtomicU32 {
        // SAFETY: both forms start with this word, aligned, and it is only ever used as an atomic.
        unsafe { AtomicU32::from_ptr(self.address().cast()) }
    }

    #[inline]
    fn form(&self) -> Form<'_> {
        if let Some(boxed) = self.boxed() {
            return Form::Boxed(boxed);
        }
        // SAFETY: it is not boxed, so `new` wrote the header and the bytes that it describes.
        unsafe {
            let key_len = usize::from(self.address().add(HEADER - 1).read());
            let value_len = self.header().load(Relaxed) as usize & MAX_PACKED_VALUE;
            let key = self.address().add(HEADER);
            let deadline_len = if self.is_volatile() { DEADLINE } else { 0 };
            Form::Packed {
                key: slice::from_raw_parts(key, key_len),
                value: slice::from_raw_parts(key.add(key_len), value_len),
                deadline: slice::from_raw_parts(key.add(key_len + value_len), deadline_len),
            }
        }
    }
}

impl Clone for Entry {
    fn clone(&self) -> Entry {
        let mut copy = self.relabelled(self.key(), self.deadline());
        copy.set_tag(self.tag());
        copy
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
    use crate::store::types::list::{End, List, ListEdit};
    use crate::store::{Stored, Thresholds};

    #[test]
    fn no_record_of_use_disturbs_an_entry_of_any_size() {
        let keys = [0, 1, 2, 3, MAX_PACKED_KEY, MAX_PACKED_KEY + 1].map(|len| vec![b'k'; len]);
        let values = [0, 1, 7, MAX_PACKED_VALUE, MAX_PACKED_VALUE + 1].map(|len| vec![b'v'; len]);
        for (key, value) in keys.iter().flat_map(|key| values.iter().map(move |value| (key, value))) {
            for deadline in [None, Some(UnixMs(-1))] {
                let mut entry = Entry::new(key, value, deadline);
                entry.set_tag(u16::MAX);
                entry.set_usage_and_millis(u32::MAX, u32::MAX);
                assert_eq!(entry.usage(), (1 << Entry::USAGE_BITS) - 1);
                for entry in [entry.clone(), entry.relabelled(key, deadline), entry] {
                    assert_eq!(
                        (entry.key(), entry.value(), entry.deadline()),
                        (&key[..], &value[..], deadline)
                    );
                }
            }
        }
    }

    #[test]
    fn a_copy_of_a_collection_outlives_the_original_and_its_edits() {
        let mut entry = Entry::of_collection(b"key", List::default().into_value(), Some(UnixMs(5)));
        let push = |entry: &mut Entry| {
            let list = entry.collection_mut::<List>().unwrap();
            list.apply(&ListEdit::Push(End::Back, b"item"), &Thresholds::default());
        };
        push(&mut entry);
        let copy = entry.clone();
        push(&mut entry);
        entry.overwrite(b"text", None);
        assert_eq!((entry.key(), entry.value(), entry.deadline()), (&b"key"[..], &b"text"[..], None));
        std::thread::spawn(|| drop(entry)).join().unwrap();
        assert_eq!((copy.collection::<List>().map(List::len), copy.deadline()), (Ok(1), Some(UnixMs(5))));
    }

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
