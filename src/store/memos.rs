//! Numbers that took long to work out from a key's value, kept until that changes. They are no part of the data.

use std::cell::Cell;

use ahash::AHashMap;

use super::databases::Databases;

/// For one slice. It then starts again, which bounds it to a few megabytes.
const MAX_MEMOS: usize = 16 * 1024;
const MAX_KEY_LEN: usize = 256;
/// Each write has to look here, so they lapse after this many in which none was used.
const UNUSED_FOR: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Memos {
    by_db: Databases<AHashMap<Box<[u8]>, i64>>,
    len: usize,
    writes_since_use: Cell<usize>,
}

impl Memos {
    pub fn get(&self, db: usize, key: &[u8]) -> Option<i64> {
        self.writes_since_use.set(0);
        self.by_db.get(db)?.get(key).copied()
    }

    pub fn insert(&mut self, db: usize, key: &[u8], number: i64) {
        if self.len >= MAX_MEMOS {
            self.clear();
        }
        if key.len() <= MAX_KEY_LEN {
            let replaced = self.by_db.get_or_insert_with(db, AHashMap::new).insert(key.into(), number);
            self.len += usize::from(replaced.is_none());
        }
    }

    #[inline]
    pub fn forget(&mut self, db: usize, key: &[u8]) {
        if self.len > 0 {
            self.len -= usize::from(self.by_db.get_mut(db).and_then(|memos| memos.remove(key)).is_some());
            if self.writes_since_use.replace(self.writes_since_use.get() + 1) > UNUSED_FOR {
                self.clear();
            }
        }
    }

    pub fn clear(&mut self) {
        *self = Memos::default();
    }
}
