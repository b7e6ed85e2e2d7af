//! Something for each database that is in use, so that the others take neither memory nor time.

use std::collections::BTreeMap;

/// These are found without a search.
const DIRECT: usize = 16;

pub(super) struct Databases<T> {
    direct: [Option<T>; DIRECT],
    further: BTreeMap<usize, T>,
}

impl<T> Default for Databases<T> {
    fn default() -> Self {
        Databases { direct: Default::default(), further: BTreeMap::new() }
    }
}

impl<T> Databases<T> {
    #[inline]
    pub fn get(&self, db: usize) -> Option<&T> {
        if db < DIRECT { self.direct[db].as_ref() } else { self.further.get(&db) }
    }

    #[inline]
    pub fn get_mut(&mut self, db: usize) -> Option<&mut T> {
        if db < DIRECT { self.direct[db].as_mut() } else { self.further.get_mut(&db) }
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, db: usize, create: impl FnOnce() -> T) -> &mut T {
        if db < DIRECT { self.direct[db].get_or_insert_with(create) } else { self.further_entry(db, create) }
    }

    #[inline(never)]
    fn further_entry(&mut self, db: usize, create: impl FnOnce() -> T) -> &mut T {
        self.further.entry(db).or_insert_with(create)
    }

    pub fn replace(&mut self, db: usize, new: Option<T>) -> Option<T> {
        match new {
            _ if db < DIRECT => std::mem::replace(&mut self.direct[db], new),
            Some(new) => self.further.insert(db, new),
            None => self.further.remove(&db),
        }
    }

    pub fn swap(&mut self, db: usize, other: usize) {
        let first = self.replace(db, None);
        if let Some(second) = self.replace(other, first) {
            self.replace(db, Some(second));
        }
    }

    /// In order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (usize, &T)> {
        self.iter_from(0)
    }

    pub fn iter_from(&self, first: usize) -> impl DoubleEndedIterator<Item = (usize, &T)> {
        let direct = (first..DIRECT).filter_map(|db| Some((db, self.direct[db].as_ref()?)));
        direct.chain(self.further.range(first..).map(|(&db, item)| (db, item)))
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&mut T) -> bool) {
        self.direct.iter_mut().for_each(|item| drop(item.take_if(|item| !keeps(item))));
        self.further.retain(|_, item| keeps(item));
    }
}
