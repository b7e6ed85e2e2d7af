//! A hash's fields and values: in a packed run while small, and in a table after that.

use crate::store::{Entry, Packed, SharedTable, Thresholds};

#[derive(Clone)]
pub enum Fields {
    Small(Packed),
    Large(Box<SharedTable>),
}

impl Default for Fields {
    fn default() -> Fields {
        Fields::Small(Packed::default())
    }
}

impl Fields {
    pub fn get(&self, field: &[u8]) -> Option<&[u8]> {
        match self {
            Fields::Small(packed) => {
                packed.pairs().find(|(_, known, _)| *known == field).map(|(_, _, value)| value)
            }
            Fields::Large(table) => table.get(field).map(Entry::value),
        }
    }

    /// Visits about `count` fields, or all of a small hash, and returns where to go on.
    pub fn walk<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a [u8], &'a [u8]),
    ) -> Option<u64> {
        match self {
            Fields::Small(packed) => {
                packed.pairs().for_each(|(_, field, value)| visit(field, value));
                None
            }
            Fields::Large(table) => table.walk(cursor, count, |entry| visit(entry.key(), entry.value())),
        }
    }

    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<(&[u8], &[u8])> {
        match self {
            Fields::Small(packed) => {
                packed.pairs().nth(rng.usize(..self.len().max(1))).map(|(_, field, value)| (field, value))
            }
            Fields::Large(table) => table.random(rng).map(|entry| (entry.key(), entry.value())),
        }
    }

    pub fn set(&mut self, field: &[u8], value: &[u8], thresholds: &Thresholds) {
        match self {
            Fields::Large(table) => table.put(field, value),
            Fields::Small(packed) => {
                let old = packed.pairs().find(|(_, known, _)| *known == field).map(|(range, ..)| range);
                let fields = packed.len() / 2 + usize::from(old.is_none());
                if fields <= thresholds.hash_entries && field.len().max(value.len()) <= thresholds.hash_value
                {
                    let removed = if old.is_some() { 2 } else { 0 };
                    return packed.splice(
                        old.unwrap_or(packed.end()..packed.end()),
                        removed,
                        &[field, value],
                    );
                }
                let mut table = Box::<SharedTable>::default();
                packed.pairs().for_each(|(_, field, value)| table.put(field, value));
                table.put(field, value);
                *self = Fields::Large(table);
            }
        }
    }

    pub fn remove(&mut self, field: &[u8]) -> bool {
        match self {
            Fields::Large(table) => table.remove(field).is_some(),
            Fields::Small(packed) => {
                let old = packed.pairs().find(|(_, known, _)| *known == field).map(|(range, ..)| range);
                old.map(|range| packed.splice(range, 2, &[])).is_some()
            }
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Fields::Small(packed) => packed.len() / 2,
            Fields::Large(table) => table.len(),
        }
    }

    pub fn memory_usage(&self, samples: usize) -> usize {
        match self {
            Fields::Small(packed) => packed.memory_usage(),
            Fields::Large(table) => table.memory_usage(samples),
        }
    }
}
