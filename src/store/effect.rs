//! The changes that a write is made of. A primary changes its data only through these, and a replica
//! applies the same ones, so a copy depends on no clock or random number. `docs/replication.md` has the bytes.

use bytes::{Buf, BufMut};

use super::{DATABASES, MAX_VALUE_LEN};
use crate::time::UnixMs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect<'a> {
    Put {
        db: usize,
        key: &'a [u8],
        value: &'a [u8],
        deadline: Option<UnixMs>,
    },
    Delete {
        db: usize,
        key: &'a [u8],
    },
    SetDeadline {
        db: usize,
        key: &'a [u8],
        deadline: Option<UnixMs>,
    },
    /// Writes into a string, which it creates if need be.
    Splice {
        db: usize,
        key: &'a [u8],
        at: usize,
        bytes: &'a [u8],
    },
    /// Gives another key this one's value and deadline.
    Copy {
        db: usize,
        key: &'a [u8],
        to_db: usize,
        to_key: &'a [u8],
    },
    Flush {
        db: usize,
    },
}

const PUT: u8 = 1;
const DELETE: u8 = 2;
const SET_DEADLINE: u8 = 3;
const SPLICE: u8 = 4;
const COPY: u8 = 5;
const FLUSH: u8 = 6;
/// Set in the opcode when a deadline follows.
const WITH_DEADLINE: u8 = 0x80;

impl<'a> Effect<'a> {
    /// The database and key that it changes, unless it changes them all.
    #[inline]
    pub fn target(&self) -> Option<(usize, &'a [u8])> {
        match *self {
            Effect::Put { db, key, .. }
            | Effect::Delete { db, key }
            | Effect::SetDeadline { db, key, .. }
            | Effect::Splice { db, key, .. }
            | Effect::Copy { to_db: db, to_key: key, .. } => Some((db, key)),
            Effect::Flush { .. } => None,
        }
    }

    /// Whether it reads one key to write another, which may lie on different shards.
    #[inline]
    pub fn joins_keys(&self) -> bool {
        matches!(self, Effect::Copy { key, to_key, .. } if key != to_key)
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut start = |opcode: u8, db: usize, key: &[u8], deadline: Option<UnixMs>| {
            out.extend_from_slice(&[opcode | deadline.map_or(0, |_| WITH_DEADLINE), db as u8]);
            if let Some(deadline) = deadline {
                out.put_i64_le(deadline.0);
            }
            put_bytes(out, key);
        };
        match *self {
            Effect::Put { db, key, value, deadline } => {
                start(PUT, db, key, deadline);
                put_bytes(out, value);
            }
            Effect::Delete { db, key } => start(DELETE, db, key, None),
            Effect::SetDeadline { db, key, deadline } => start(SET_DEADLINE, db, key, deadline),
            Effect::Splice { db, key, at, bytes } => {
                start(SPLICE, db, key, None);
                put_length(out, at);
                put_bytes(out, bytes);
            }
            Effect::Copy { db, key, to_db, to_key } => {
                start(COPY, db, key, None);
                out.push(to_db as u8);
                put_bytes(out, to_key);
            }
            Effect::Flush { db } => start(FLUSH, db, b"", None),
        }
    }
}

#[inline]
fn put_length(out: &mut Vec<u8>, len: usize) {
    match u8::try_from(len) {
        Ok(short) if short < u8::MAX => out.push(short),
        _ => {
            out.push(u8::MAX);
            out.put_u32_le(len as u32);
        }
    }
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.extend_from_slice(bytes);
}

#[derive(Debug, PartialEq, Eq)]
pub struct MalformedEffect;

/// Decodes a run of effects, up to the first that is malformed.
#[derive(Clone)]
pub struct Effects<'a>(pub &'a [u8]);

impl<'a> Effects<'a> {
    /// Checks the whole run, and tells whether any effect joins keys.
    pub fn validate(mut self) -> Result<bool, MalformedEffect> {
        let mut joins_keys = false;
        while !self.0.is_empty() {
            joins_keys |= self.next().ok_or(MalformedEffect)?.joins_keys();
        }
        Ok(joins_keys)
    }

    #[inline]
    fn db(&mut self) -> Option<usize> {
        Some(usize::from(self.0.try_get_u8().ok()?)).filter(|&db| db < DATABASES)
    }

    #[inline]
    fn length(&mut self) -> Option<usize> {
        match self.0.try_get_u8().ok()? {
            u8::MAX => Some(self.0.try_get_u32_le().ok()? as usize),
            short => Some(short.into()),
        }
    }

    #[inline]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.length()?;
        self.0.split_off(..len)
    }
}

impl<'a> Iterator for Effects<'a> {
    type Item = Effect<'a>;

    #[inline]
    fn next(&mut self) -> Option<Effect<'a>> {
        let opcode = self.0.try_get_u8().ok()?;
        let db = self.db()?;
        let deadline =
            if opcode & WITH_DEADLINE == 0 { None } else { Some(UnixMs(self.0.try_get_i64_le().ok()?)) };
        let key = self.bytes()?;
        Some(match opcode & !WITH_DEADLINE {
            PUT => Effect::Put { db, key, value: self.bytes()?, deadline },
            DELETE => Effect::Delete { db, key },
            SET_DEADLINE => Effect::SetDeadline { db, key, deadline },
            SPLICE => {
                let (at, bytes) = (self.length()?, self.bytes()?);
                (at + bytes.len() <= MAX_VALUE_LEN).then_some(Effect::Splice { db, key, at, bytes })?
            }
            COPY => Effect::Copy { db, key, to_db: self.db()?, to_key: self.bytes()? },
            FLUSH => Effect::Flush { db },
            _ => return None,
        })
    }
}

/// Collects the effects of the batch being run.
#[derive(Default)]
pub struct Journal {
    /// Off while nothing would ever read them.
    pub recording: bool,
    pub effects: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn effects_round_trip_and_no_truncation_passes() {
        let long = [7; 255];
        for effect in [
            Effect::Put { db: 15, key: b"", value: &long, deadline: Some(UnixMs(i64::MAX)) },
            Effect::Put { db: 0, key: &long[1..], value: b"v", deadline: None },
            Effect::Delete { db: 1, key: b"k" },
            Effect::SetDeadline { db: 2, key: b"k", deadline: None },
            Effect::Splice { db: 3, key: b"k", at: 1 << 29, bytes: b"x" },
            Effect::Copy { db: 4, key: b"k", to_db: 5, to_key: b"other" },
            Effect::Flush { db: 6 },
        ] {
            let mut bytes = Vec::new();
            effect.encode(&mut bytes);
            assert_eq!(Effects(&bytes).collect::<Vec<_>>(), [effect]);
            assert_eq!(Effects(&bytes).validate(), Ok(effect.joins_keys()));
            assert!((1..bytes.len()).all(|len| Effects(&bytes[..len]).validate().is_err()));
        }
    }
}
