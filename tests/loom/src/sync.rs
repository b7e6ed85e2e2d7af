//! Stands in for `base::sync`.

use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};

pub use loom::sync::atomic::fence;

/// Loom's atomics, with two of its gaps closed:
///
/// - It lets a `SeqCst` load see an outdated value unless that was stored with `SeqCst` too, which an initial
///   value is not. So each atomic begins with such a store.
/// - It reorders a store only with the latest access, so a thread's own load hides an earlier one by another
///   thread. So each load also counts in `loads`, which orders nothing but makes loom try loads both ways round.
macro_rules! atomics {
    ($($name:ident($value:ty)),*) => {$(
        pub struct $name {
            atomic: loom::sync::atomic::$name,
            loads: loom::sync::atomic::AtomicUsize,
        }

        impl $name {
            pub fn new(value: $value) -> $name {
                let atomic = loom::sync::atomic::$name::new(value);
                atomic.store(value, SeqCst);
                $name { atomic, loads: Default::default() }
            }

            pub fn load(&self, order: Ordering) -> $value {
                self.loads.fetch_add(1, Relaxed);
                self.atomic.load(order)
            }
        }

        impl Default for $name {
            fn default() -> $name {
                $name::new(<$value>::default())
            }
        }

        impl Deref for $name {
            type Target = loom::sync::atomic::$name;

            fn deref(&self) -> &Self::Target {
                &self.atomic
            }
        }
    )*};
}

atomics!(AtomicBool(bool), AtomicU8(u8), AtomicU32(u32), AtomicU64(u64), AtomicUsize(usize));

/// Loom has no atomic this wide, so it sees the index of the value. It does not see the mutex.
pub struct AtomicU128 {
    index: AtomicUsize,
    values: Mutex<Vec<u128>>,
}

impl Default for AtomicU128 {
    fn default() -> AtomicU128 {
        AtomicU128 { index: AtomicUsize::new(0), values: Mutex::new(vec![0]) }
    }
}

impl AtomicU128 {
    pub fn load(&self, order: Ordering) -> u128 {
        self.value_at(self.index.load(order))
    }

    pub fn store(&self, value: u128, order: Ordering) {
        self.index.store(self.index_of(value), order);
    }

    pub fn compare_exchange_weak(
        &self,
        current: u128,
        new: u128,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u128, u128> {
        let result =
            self.index.compare_exchange_weak(self.index_of(current), self.index_of(new), success, failure);
        result.map(|index| self.value_at(index)).map_err(|index| self.value_at(index))
    }

    fn value_at(&self, index: usize) -> u128 {
        self.values.lock().unwrap()[index]
    }

    fn index_of(&self, value: u128) -> usize {
        let mut values = self.values.lock().unwrap();
        values.iter().position(|&known| known == value).unwrap_or_else(|| {
            values.push(value);
            values.len() - 1
        })
    }
}

/// As in crossbeam's, each access to a value that owns memory is one swap with `AcqRel`.
pub struct AtomicCell<T> {
    index: AtomicUsize,
    values: Mutex<Vec<T>>,
}

impl<T> Default for AtomicCell<Option<T>> {
    fn default() -> Self {
        AtomicCell { index: AtomicUsize::new(0), values: Mutex::new(vec![None]) }
    }
}

impl<T> AtomicCell<Option<T>> {
    pub const fn is_lock_free() -> bool {
        true
    }

    pub fn store(&self, value: Option<T>) {
        assert!(self.swap(value).is_none(), "a store has dropped what the cell held");
    }

    pub fn take(&self) -> Option<T> {
        self.swap(None)
    }

    fn swap(&self, value: Option<T>) -> Option<T> {
        let new = {
            let mut values = self.values.lock().unwrap();
            values.push(value);
            values.len() - 1
        };
        let old = self.index.swap(new, AcqRel);
        self.values.lock().unwrap()[old].take()
    }
}
