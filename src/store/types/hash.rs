//! Hashes: fields and values in a packed run while small, and in a table after that.

use serde::{Deserialize, Serialize};

use crate::store::{Collection, Entry, EventClass, Packed, SharedTable, Thresholds};

#[derive(Clone)]
pub enum Hash {
    Small(Packed),
    Large(Box<SharedTable>),
}

#[derive(Serialize, Deserialize)]
pub enum HashEdit<'a> {
    Set {
        #[serde(with = "serde_bytes")]
        field: &'a [u8],
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
    },
    Remove(#[serde(with = "serde_bytes")] &'a [u8]),
}

impl Default for Hash {
    fn default() -> Hash {
        Hash::Small(Packed::default())
    }
}

impl Hash {
    pub fn get(&self, field: &[u8]) -> Option<&[u8]> {
        match self {
            Hash::Small(packed) => {
                packed.pairs().find(|(_, known, _)| *known == field).map(|(_, _, value)| value)
            }
            Hash::Large(table) => table.get(field).map(Entry::value),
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
            Hash::Small(packed) => {
                packed.pairs().for_each(|(_, field, value)| visit(field, value));
                None
            }
            Hash::Large(table) => table.walk(cursor, count, |entry| visit(entry.key(), entry.value())),
        }
    }

    pub fn for_each<'a>(&'a self, visit: impl FnMut(&'a [u8], &'a [u8])) {
        self.walk(0, usize::MAX, visit);
    }

    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<(&[u8], &[u8])> {
        match self {
            Hash::Small(packed) => {
                packed.pairs().nth(rng.usize(..self.len().max(1))).map(|(_, field, value)| (field, value))
            }
            Hash::Large(table) => table.random(rng).map(|entry| (entry.key(), entry.value())),
        }
    }

    fn set(&mut self, field: &[u8], value: &[u8], thresholds: &Thresholds) {
        match self {
            Hash::Large(table) => table.put(field, value),
            Hash::Small(packed) => {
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
                *self = Hash::Large(table);
            }
        }
    }

    fn remove(&mut self, field: &[u8]) -> bool {
        match self {
            Hash::Large(table) => table.remove(field).is_some(),
            Hash::Small(packed) => {
                let old = packed.pairs().find(|(_, known, _)| *known == field).map(|(range, ..)| range);
                old.map(|range| packed.splice(range, 2, &[])).is_some()
            }
        }
    }
}

impl Collection for Hash {
    const TYPE_NAME: &'static str = "hash";
    const EVENT_CLASS: EventClass = EventClass::HASH;

    type Edit<'a> = HashEdit<'a>;
    type Cursor = u64;

    fn apply(&mut self, edit: &HashEdit, thresholds: &Thresholds) -> bool {
        match *edit {
            HashEdit::Set { field, value } => self.set(field, value, thresholds),
            HashEdit::Remove(field) => return self.remove(field),
        }
        true
    }

    fn reverse(&self, edit: &HashEdit, emit: &mut impl FnMut(HashEdit)) -> bool {
        let (Hash::Large(_), &(HashEdit::Set { field, .. } | HashEdit::Remove(field))) = (self, edit) else {
            return false;
        };
        emit(self.get(field).map_or(HashEdit::Remove(field), |value| HashEdit::Set { field, value }));
        true
    }

    fn rebuild(&self, cursor: u64, emit: &mut impl FnMut(HashEdit)) -> Option<u64> {
        self.walk(cursor, 100, |field, value| emit(HashEdit::Set { field, value }))
    }

    fn len(&self) -> usize {
        match self {
            Hash::Small(packed) => packed.len() / 2,
            Hash::Large(table) => table.len(),
        }
    }

    fn encoding(&self) -> &'static str {
        if let Hash::Small(_) = self { "listpack" } else { "hashtable" }
    }

    fn memory_usage(&self, samples: usize) -> usize {
        match self {
            Hash::Small(packed) => packed.memory_usage(),
            Hash::Large(table) => table.memory_usage(samples),
        }
    }
}
