//! The changes that a write is made of. A primary changes its data only through these, and a replica
//! applies the same ones, so a copy depends on no clock or random number. `docs/protocol.md` has the bytes.

use bytes::{Buf, BufMut};

use super::slots::Holdings;
use super::types::stream::{Stream, StreamEdit};
use super::{EventClass, Kind, MAX_DATABASES, MAX_VALUE_LEN, decode_edits};
use crate::base::time::UnixMs;

#[rustfmt::skip]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect<'a> {
    Put { db: usize, key: &'a [u8], value: &'a [u8], deadline: Option<UnixMs> },
    Delete { db: usize, key: &'a [u8] },
    SetDeadline { db: usize, key: &'a [u8], deadline: Option<UnixMs> },
    /// Writes into a string, which it creates if need be.
    Splice { db: usize, key: &'a [u8], at: usize, bytes: &'a [u8] },
    /// Gives another key this one's value and deadline.
    Copy { db: usize, key: &'a [u8], to_db: usize, to_key: &'a [u8] },
    Flush { db: usize },
    /// Applies a run of that type's own edits to a collection, which it creates if need be.
    Edit { db: usize, key: &'a [u8], kind: Kind, edits: &'a [u8] },
    Swap { db: usize, other: usize },
    Publish { channel: &'a [u8], message: &'a [u8], sharded: bool },
    Notify { db: usize, key: &'a [u8], class: EventClass, event: &'a [u8] },
    /// Stores a function library, or deletes it if `code` is empty.
    Library { name: &'a [u8], code: &'a [u8] },
    FlushLibraries,
    /// Says where in another server's stream the data stands. The store only keeps the last.
    Bookmark(&'a [u8]),
/// The group's slots in its cluster, from now on.
Holdings(&'a [u8]),
}

const PUT: u8 = 1;
const DELETE: u8 = 2;
const SET_DEADLINE: u8 = 3;
const SPLICE: u8 = 4;
const COPY: u8 = 5;
const FLUSH: u8 = 6;
const EDIT: u8 = 7;
const SWAP: u8 = 8;
const PUBLISH: u8 = 9;
const NOTIFY: u8 = 10;
const LIBRARY: u8 = 11;
const FLUSH_LIBRARIES: u8 = 12;
const BOOKMARK: u8 = 13;
const HOLDINGS: u8 = 14;
/// Set in the opcode when a deadline follows.
const WITH_DEADLINE: u8 = 0x80;

/// What must be in one view to apply an effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Each slice can apply it alone.
    #[default]
    OneSlice,
    /// It is for subscribers, whom any one slice can tell.
    Message,
    /// It reads one key to write another.
    TwoKeys,
    AllSlices,
}

impl<'a> Effect<'a> {
    /// The database and key that it changes, if there is just one.
    #[inline]
    pub fn target(&self) -> Option<(usize, &'a [u8])> {
        match *self {
            Effect::Put { db, key, .. }
            | Effect::Delete { db, key }
            | Effect::SetDeadline { db, key, .. }
            | Effect::Splice { db, key, .. }
            | Effect::Edit { db, key, .. }
            | Effect::Copy { to_db: db, to_key: key, .. } => Some((db, key)),
            _ => None,
        }
    }

    /// Whether it is for subscribers, and changes no data.
    #[inline]
    pub fn is_message(&self) -> bool {
        matches!(self, Effect::Publish { .. } | Effect::Notify { .. })
    }

    /// Whether it breaks a `WATCH` on a key that was there before and still is.
    pub(super) fn breaks_watches(&self) -> bool {
        let Effect::Edit { kind: Kind::Stream, edits, .. } = *self else { return true };
        decode_edits::<Stream>(edits).flatten().any(|edit| {
            matches!(
                edit,
                StreamEdit::Add { .. }
                    | StreamEdit::Remove(_)
                    | StreamEdit::Discard(_)
                    | StreamEdit::KeepNewest(_)
            )
        })
    }

    #[inline]
    pub fn scope(&self) -> Scope {
        match self {
            Effect::Copy { key, to_key, .. } if key != to_key => Scope::TwoKeys,
            Effect::Publish { .. } | Effect::Notify { .. } => Scope::Message,
            Effect::Library { .. } | Effect::FlushLibraries | Effect::Bookmark(_) | Effect::Holdings(_) => {
                Scope::AllSlices
            }
            _ => Scope::OneSlice,
        }
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Effect::Put { db, key, value, deadline } => put_bytes(start(out, PUT, db, key, deadline), value),
            Effect::Delete { db, key } => _ = start(out, DELETE, db, key, None),
            Effect::SetDeadline { db, key, deadline } => _ = start(out, SET_DEADLINE, db, key, deadline),
            Effect::Splice { db, key, at, bytes } => {
                put_length(start(out, SPLICE, db, key, None), at);
                put_bytes(out, bytes);
            }
            Effect::Copy { db, key, to_db, to_key } => {
                put_length(start(out, COPY, db, key, None), to_db);
                put_bytes(out, to_key);
            }
            Effect::Flush { db } => _ = start(out, FLUSH, db, b"", None),
            Effect::Edit { db, key, kind, edits } => {
                let open = OpenEdit::begin(out, db, key, kind);
                out.extend_from_slice(edits);
                open.extend_to_end(out);
            }
            Effect::Swap { db, other } => put_length(start(out, SWAP, db, b"", None), other),
            Effect::Publish { channel, message, sharded } => {
                start(out, PUBLISH, 0, channel, None).push(sharded.into());
                put_bytes(out, message);
            }
            Effect::Notify { db, key, class, event } => {
                start(out, NOTIFY, db, key, None).put_u16_le(class.on_the_wire());
                put_bytes(out, event);
            }
            Effect::Library { name, code } => put_bytes(start(out, LIBRARY, 0, name, None), code),
            Effect::Bookmark(bookmark) => _ = start(out, BOOKMARK, 0, bookmark, None),
            Effect::Holdings(holdings) => _ = start(out, HOLDINGS, 0, holdings, None),
            Effect::FlushLibraries => _ = start(out, FLUSH_LIBRARIES, 0, b"", None),
        }
    }
}

/// Writes the fields that every effect starts with.
#[inline]
fn start<'o>(
    out: &'o mut Vec<u8>,
    opcode: u8,
    db: usize,
    key: &[u8],
    deadline: Option<UnixMs>,
) -> &'o mut Vec<u8> {
    out.push(opcode | deadline.map_or(0, |_| WITH_DEADLINE));
    put_length(out, db);
    if let Some(deadline) = deadline {
        out.put_i64_le(deadline.0);
    }
    put_bytes(out, key);
    out
}

/// An `Effect::Edit` at the end of a buffer, to which more edits can be appended.
pub(super) struct OpenEdit {
    edits_start: usize,
}

impl OpenEdit {
    #[inline]
    pub fn begin(out: &mut Vec<u8>, db: usize, key: &[u8], kind: Kind) -> OpenEdit {
        start(out, EDIT, db, key, None).push(kind as u8);
        out.put_u64_le(0);
        OpenEdit { edits_start: out.len() }
    }

    #[inline]
    pub fn extend_to_end(&self, out: &mut [u8]) {
        let (head, edits) = out.split_at_mut(self.edits_start);
        *head.last_chunk_mut().expect("the length was written") = (edits.len() as u64).to_le_bytes();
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
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.extend_from_slice(bytes);
}

#[inline]
fn take_length(input: &mut &[u8]) -> Option<usize> {
    match *input.split_off_first()? {
        u8::MAX => Some(input.try_get_u32_le().ok()? as usize),
        short => Some(short.into()),
    }
}

#[inline]
pub(super) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_length(input)?;
    input.split_off(..len)
}

#[inline]
fn take_db(input: &mut &[u8]) -> Option<usize> {
    take_length(input).filter(|&db| db < MAX_DATABASES)
}

#[derive(Debug, PartialEq, Eq)]
pub struct MalformedEffect;

/// Decodes a run of effects, up to the first that is malformed.
#[derive(Clone)]
pub struct Effects<'a>(pub &'a [u8]);

impl Effects<'_> {
    /// Whether the next is from `Journal::record_lapse`. It reads as any other deletion.
    pub fn is_at_lapse(&self) -> bool {
        self.0.first() == Some(&(DELETE | WITH_DEADLINE))
    }

    /// Checks the whole run, and gives the widest scope in it.
    pub fn validate(mut self) -> Result<Scope, MalformedEffect> {
        let mut scope = Scope::OneSlice;
        while !self.0.is_empty() {
            let is_sound = |effect: &Effect| match *effect {
                Effect::Edit { kind, edits, .. } => kind.accepts(edits),
                Effect::Holdings(bytes) => Holdings::decode(bytes).is_some(),
                _ => true,
            };
            scope = scope.max(self.next().filter(is_sound).ok_or(MalformedEffect)?.scope());
        }
        Ok(scope)
    }
}

impl<'a> Iterator for Effects<'a> {
    type Item = Effect<'a>;

    #[inline]
    fn next(&mut self) -> Option<Effect<'a>> {
        let input = &mut self.0;
        let (opcode, db) = (*input.split_off_first()?, take_db(input)?);
        let deadline =
            if opcode & WITH_DEADLINE == 0 { None } else { Some(UnixMs(input.try_get_i64_le().ok()?)) };
        let key = take_bytes(input)?;
        Some(match opcode & !WITH_DEADLINE {
            PUT => Effect::Put { db, key, value: take_bytes(input)?, deadline },
            DELETE => Effect::Delete { db, key },
            SET_DEADLINE => Effect::SetDeadline { db, key, deadline },
            SPLICE => {
                let (at, bytes) = (take_length(input)?, take_bytes(input)?);
                (at + bytes.len() <= MAX_VALUE_LEN).then_some(Effect::Splice { db, key, at, bytes })?
            }
            COPY => Effect::Copy { db, key, to_db: take_db(input)?, to_key: take_bytes(input)? },
            FLUSH => Effect::Flush { db },
            EDIT => {
                let (code, len) = (*input.split_off_first()?, input.try_get_u64_le().ok()? as usize);
                let kind = *Kind::ALL.iter().find(|&&kind| kind as u8 == code)?;
                Effect::Edit { db, key, kind, edits: input.split_off(..len)? }
            }
            SWAP => Effect::Swap { db, other: take_db(input)? },
            PUBLISH => Effect::Publish {
                channel: key,
                sharded: *input.split_off_first()? == 1,
                message: take_bytes(input)?,
            },
            NOTIFY => {
                let (bits, event) = (input.try_get_u16_le().ok()?, take_bytes(input)?);
                Effect::Notify { db, key, class: EventClass::from_the_wire(bits, event)?, event }
            }
            LIBRARY => Effect::Library { name: key, code: take_bytes(input)? },
            FLUSH_LIBRARIES => Effect::FlushLibraries,
            BOOKMARK => Effect::Bookmark(key),
            HOLDINGS => Effect::Holdings(key),
            _ => return None,
        })
    }
}

/// Collects the effects of the batch being run.
#[derive(Default)]
pub struct Journal {
    /// Off while nothing would ever read them.
    pub recording: bool,
    /// Whether keyspace events of every class go in as well, for replicas to choose from.
    pub takes_events: bool,
    pub effects: Vec<u8>,
    pub has_messages: bool,
    /// How much of `effects` has been passed on to a move.
    pub fed: usize,
}

impl Journal {
    /// The deletion of a key that has expired or is evicted, which no client has asked for.
    pub(super) fn record_lapse(&mut self, db: usize, key: &[u8]) {
        if self.recording {
            start(&mut self.effects, DELETE, db, key, Some(UnixMs(0)));
        }
    }

    #[inline]
    pub(super) fn record(&mut self, effect: &Effect) {
        if self.recording {
            effect.encode(&mut self.effects);
            self.has_messages |= effect.is_message();
        }
    }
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
            Effect::Copy { db: 4, key: b"k", to_db: 255, to_key: b"other" },
            Effect::Flush { db: MAX_DATABASES - 1 },
            Effect::Edit { db: 7, key: b"k", kind: Kind::Hash, edits: b"\x01\x01f" },
            Effect::Swap { db: 8, other: 70_000 },
            Effect::Publish { channel: b"c", message: b"m", sharded: true },
            Effect::Notify { db: 1, key: b"k", class: EventClass::HASH, event: b"hset" },
            Effect::Library { name: b"n", code: b"c" },
            Effect::FlushLibraries,
            Effect::Bookmark(b"b"),
        ] {
            let mut bytes = Vec::new();
            effect.encode(&mut bytes);
            assert_eq!(Effects(&bytes).collect::<Vec<_>>(), [effect]);
            assert_eq!(Effects(&bytes).validate(), Ok(effect.scope()));
            assert!((1..bytes.len()).all(|len| Effects(&bytes[..len]).validate().is_err()));
        }
    }
}
