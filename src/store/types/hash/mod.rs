//! Hashes. The deadlines of fields are kept beside them, so a hash without any pays nothing for that.

mod fields;

use std::mem;

use serde::{Deserialize, Serialize};

use self::fields::Fields;
use super::zset::{Zset, ZsetEdit};
use crate::base::time::UnixMs;
use crate::store::{Collection, EventClass, Thresholds};

/// Its methods take in the fields that have expired. `Hash::at` leaves those out.
#[derive(Clone)]
pub struct Hash(Form);

#[derive(Clone)]
enum Form {
    Plain(Fields),
    Expiring(Box<Expiring>),
}

#[derive(Clone)]
struct Expiring {
    fields: Fields,
    /// Not empty. A score holds any time before the year 287,000 exactly.
    deadlines: Zset,
}

/// Deadlines are Unix milliseconds.
#[derive(Serialize, Deserialize)]
pub enum HashEdit<'a> {
    /// Also takes away the field's deadline.
    Set {
        #[serde(with = "serde_bytes")]
        field: &'a [u8],
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
    },
    Remove(#[serde(with = "serde_bytes")] &'a [u8]),
    SetExpiring {
        #[serde(with = "serde_bytes")]
        field: &'a [u8],
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
        deadline: i64,
    },
    /// For a field that exists.
    SetDeadline {
        #[serde(with = "serde_bytes")]
        field: &'a [u8],
        deadline: Option<i64>,
    },
}

impl<'a> HashEdit<'a> {
    #[inline]
    pub fn put(field: &'a [u8], value: &'a [u8], deadline: Option<UnixMs>) -> HashEdit<'a> {
        match deadline {
            None => HashEdit::Set { field, value },
            Some(UnixMs(deadline)) => HashEdit::SetExpiring { field, value, deadline },
        }
    }

    fn field(&self) -> &'a [u8] {
        let (HashEdit::Set { field, .. }
        | HashEdit::Remove(field)
        | HashEdit::SetExpiring { field, .. }
        | HashEdit::SetDeadline { field, .. }) = *self;
        field
    }
}

impl Default for Hash {
    fn default() -> Hash {
        Hash(Form::Plain(Fields::default()))
    }
}

impl Hash {
    #[inline]
    fn fields(&self) -> &Fields {
        match &self.0 {
            Form::Plain(fields) => fields,
            Form::Expiring(expiring) => &expiring.fields,
        }
    }

    #[inline]
    fn fields_mut(&mut self) -> &mut Fields {
        match &mut self.0 {
            Form::Plain(fields) => fields,
            Form::Expiring(expiring) => &mut expiring.fields,
        }
    }

    #[inline]
    fn deadlines(&self) -> Option<&Zset> {
        if let Form::Expiring(expiring) = &self.0 { Some(&expiring.deadlines) } else { None }
    }

    #[inline]
    pub fn get(&self, field: &[u8]) -> Option<&[u8]> {
        self.fields().get(field)
    }

    #[inline]
    pub fn deadline(&self, field: &[u8]) -> Option<UnixMs> {
        self.deadlines()?.score(field).map(|at| UnixMs(at as i64))
    }

    #[inline]
    pub fn has_deadlines(&self) -> bool {
        self.deadlines().is_some()
    }

    #[inline]
    pub fn first_deadline(&self) -> Option<UnixMs> {
        self.deadlines().map(|deadlines| UnixMs(deadlines.at(0).1 as i64))
    }

    #[inline]
    pub fn has_expired_fields(&self, now: UnixMs) -> bool {
        self.first_deadline().is_some_and(|deadline| now > deadline)
    }

    /// Whether all of its fields have, so that the key counts as missing.
    #[inline]
    pub fn has_expired(&self, now: UnixMs) -> bool {
        let is_all = |deadlines: &&Zset| deadlines.len() == self.len();
        self.deadlines().filter(is_all).is_some_and(|deadlines| now.0 > deadlines.at(self.len() - 1).1 as i64)
    }

    /// In the order of their deadlines.
    pub fn expired_fields(&self, now: UnixMs) -> impl Iterator<Item = &[u8]> {
        let timed = self.deadlines().into_iter().flat_map(Zset::iter);
        timed.take_while(move |&(_, at)| now.0 > at as i64).map(|(field, _)| field)
    }

    pub fn for_each<'a>(&'a self, visit: impl FnMut(&'a [u8], &'a [u8])) {
        self.fields().walk(0, usize::MAX, visit);
    }

    #[inline]
    pub fn at(&self, now: UnixMs) -> LiveFields<'_> {
        LiveFields { hash: self, now: self.has_expired_fields(now).then_some(now) }
    }

    #[inline]
    fn clear_deadline(&mut self, field: &[u8], thresholds: &Thresholds) -> bool {
        let Form::Expiring(expiring) = &mut self.0 else { return false };
        let had_one = expiring.deadlines.apply(&ZsetEdit::Remove(field), thresholds);
        if expiring.deadlines.is_empty() {
            self.0 = Form::Plain(mem::take(&mut expiring.fields));
        }
        had_one
    }

    fn set_deadline(&mut self, member: &[u8], deadline: i64, thresholds: &Thresholds) {
        if let Form::Plain(fields) = &mut self.0 {
            self.0 =
                Form::Expiring(Box::new(Expiring { fields: mem::take(fields), deadlines: Zset::default() }));
        }
        if let Form::Expiring(expiring) = &mut self.0 {
            let score = deadline.clamp(1, 1 << f64::MANTISSA_DIGITS) as f64;
            expiring.deadlines.apply(&ZsetEdit::Set { member, score }, thresholds);
        }
    }
}

/// A hash as clients see it at one instant.
#[derive(Clone, Copy)]
pub struct LiveFields<'a> {
    hash: &'a Hash,
    /// Set if some field has expired.
    now: Option<UnixMs>,
}

impl<'a> LiveFields<'a> {
    #[inline]
    fn is_live(self, field: &[u8]) -> bool {
        self.now.is_none_or(|now| self.hash.deadline(field).is_none_or(|deadline| now <= deadline))
    }

    #[inline]
    pub fn get(self, field: &[u8]) -> Option<&'a [u8]> {
        self.hash.get(field).filter(|_| self.is_live(field))
    }

    /// `None` if there is no such field.
    pub fn deadline(self, field: &[u8]) -> Option<Option<UnixMs>> {
        self.get(field).map(|_| self.hash.deadline(field))
    }

    #[inline]
    pub fn count(self) -> usize {
        let expired =
            |(now, deadlines): (UnixMs, &Zset)| deadlines.partition_point(|(_, at)| now.0 > at as i64);
        self.hash.len() - self.now.zip(self.hash.deadlines()).map_or(0, expired)
    }

    /// Looks at about `count` fields, or all of a small hash, and returns where to go on.
    #[inline]
    pub fn walk(self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<u64> {
        self.hash.fields().walk(cursor, count, |field, value| {
            if self.is_live(field) {
                visit(field, value);
            }
        })
    }

    /// One field must be live.
    pub fn random(self, rng: &mut fastrand::Rng) -> (&'a [u8], &'a [u8]) {
        loop {
            let pair = self.hash.fields().random(rng).expect("a stored hash is not empty");
            if self.is_live(pair.0) {
                return pair;
            }
        }
    }
}

impl Collection for Hash {
    const TYPE_NAME: &'static str = "hash";
    const EVENT_CLASS: EventClass = EventClass::HASH;
    type Edit<'a> = HashEdit<'a>;
    type Cursor = u64;

    #[inline]
    fn apply(&mut self, edit: &HashEdit, thresholds: &Thresholds) -> bool {
        match *edit {
            HashEdit::Set { field, value } => {
                self.fields_mut().set(field, value, thresholds);
                self.clear_deadline(field, thresholds);
            }
            HashEdit::Remove(field) => {
                self.clear_deadline(field, thresholds);
                return self.fields_mut().remove(field);
            }
            HashEdit::SetExpiring { field, value, deadline } => {
                self.fields_mut().set(field, value, thresholds);
                self.set_deadline(field, deadline, thresholds);
            }
            HashEdit::SetDeadline { field, deadline: None } => return self.clear_deadline(field, thresholds),
            HashEdit::SetDeadline { field, .. } if self.get(field).is_none() => return false,
            HashEdit::SetDeadline { field, deadline: Some(at) } => self.set_deadline(field, at, thresholds),
        }
        true
    }

    fn reverse(&self, edit: &HashEdit, emit: &mut impl FnMut(HashEdit)) -> bool {
        let (Fields::Large(_), field) = (self.fields(), edit.field()) else { return false };
        let put_back = |value| HashEdit::put(field, value, self.deadline(field));
        emit(self.get(field).map_or(HashEdit::Remove(field), put_back));
        true
    }

    fn rebuild(&self, cursor: u64, emit: &mut impl FnMut(HashEdit)) -> Option<u64> {
        self.fields()
            .walk(cursor, 100, |field, value| emit(HashEdit::put(field, value, self.deadline(field))))
    }

    fn subkey<'a>(edit: &Self::Edit<'a>) -> Option<&'a [u8]> {
        Some(edit.field())
    }

    #[inline]
    fn len(&self) -> usize {
        self.fields().len()
    }

    fn encoding(&self) -> &'static str {
        match (self.fields(), self.deadlines()) {
            (Fields::Large(_), _) => "hashtable",
            (Fields::Small(_), None) => "listpack",
            (Fields::Small(_), Some(_)) => "listpackex",
        }
    }

    fn memory_usage(&self, samples: usize) -> usize {
        let timed =
            self.deadlines().map_or(0, |deadlines| size_of::<Expiring>() + deadlines.memory_usage(samples));
        self.fields().memory_usage(samples) + timed
    }
}

const _: () = assert!(size_of::<Hash>() == size_of::<crate::store::Packed>());
