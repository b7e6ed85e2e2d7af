//! Numbers that took long to work out from a key's value, kept until that changes. They are no part of the data.

use ahash::AHashMap;

use super::databases::Databases;

/// For one slice. It then starts again, which bounds it to a few megabytes.
const MAX_MEMOS: usize = 16 * 1024;
const MAX_KEY_LEN: usize = 256;

#[derive(Default)]
pub(super) struct Memos {
    by_db: Databases<AHashMap<Box<[u8]>, i64>>,
    len: usize,
}

impl Memos {
    pub fn get(&self, db: usize, key: &[u8]) -> Option<i64> {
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
        }
    }

    pub fn clear(&mut self) {
        *self = Memos::default();
    }
}
