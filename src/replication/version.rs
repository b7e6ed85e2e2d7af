//! Which version of the effects a replica must know to take a write.
//!
//! A new effect, edit or type gets its line here, and raises `NEWEST` if that has been released. No match has a
//! catch-all, so the compiler asks for it. `docs/protocol.md` lists the versions.

use std::fmt;

use crate::base::Offset;
use crate::replication::first_after;
use crate::replication::wire::Header;
use crate::store::types::hash::{Hash, HashEdit};
use crate::store::types::list::{List, ListEdit};
use crate::store::types::set::{Set, SetEdit};
use crate::store::types::stream::{Stream, StreamEdit};
use crate::store::types::zset::{Zset, ZsetEdit};
use crate::store::{Collection, Effect, Effects, Keyspace, Kind, Table, decode_edits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EffectsVersion(pub u32);

const V1: EffectsVersion = EffectsVersion(1);
/// Databases from 16 up, the deadlines of fields, what Redis 8 has added to streams, and a cluster's slots.
const V2: EffectsVersion = EffectsVersion(2);

impl EffectsVersion {
    /// What a server knows that does not say.
    pub const FIRST: EffectsVersion = V1;
    pub const NEWEST: EffectsVersion = V2;

    pub fn of_effects(effects: &[u8]) -> EffectsVersion {
        highest(Effects(effects).map(of_effect))
    }

    /// For those of a run of whole frames that come after `offset`.
    pub fn of_frames_after(frames: &[u8], offset: Offset) -> EffectsVersion {
        let mut rest = &frames[first_after(frames, offset)..];
        highest(std::iter::from_fn(|| {
            let header = Header::decode(rest.first_chunk()?)?;
            Some(Self::of_effects(&rest.split_off(..header.message_len())?[Header::LEN..]))
        }))
    }

    /// What a snapshot needs at least, as far as that shows without reading the keys. It only spares a full sync
    /// that would fail, as the feed checks each chunk.
    pub fn of_data(keys: &Keyspace) -> EffectsVersion {
        let of_table =
            |(db, table): (usize, &Table)| if table.novelties().hashes > 0 { V2 } else { of_database(db) };
        highest(
            keys.all_tables()
                .filter(|(_, table)| !table.is_empty())
                .map(of_table)
                .chain(keys.holdings().map(|_| V2)),
        )
    }
}

impl fmt::Display for EffectsVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn highest(versions: impl Iterator<Item = EffectsVersion>) -> EffectsVersion {
    versions.max().unwrap_or(V1)
}

fn of_database(db: usize) -> EffectsVersion {
    if db < 16 { V1 } else { V2 }
}

fn of_effect(effect: Effect) -> EffectsVersion {
    match effect {
        Effect::Put { db, .. }
        | Effect::Delete { db, .. }
        | Effect::SetDeadline { db, .. }
        | Effect::Splice { db, .. }
        | Effect::Flush { db }
        | Effect::Notify { db, .. } => of_database(db),
        Effect::Holdings(_) => V2,
        Effect::Copy { db, to_db: other, .. } | Effect::Swap { db, other } => of_database(db.max(other)),
        Effect::Edit { db, kind, edits, .. } => of_database(db).max(of_edits(kind, edits)),
        Effect::Publish { .. } | Effect::Library { .. } | Effect::FlushLibraries | Effect::Bookmark(_) => V1,
    }
}

fn of_edits(kind: Kind, edits: &[u8]) -> EffectsVersion {
    fn each<T: Collection>(edits: &[u8], version: impl Fn(T::Edit<'_>) -> EffectsVersion) -> EffectsVersion {
        highest(decode_edits::<T>(edits).flatten().map(version))
    }
    match kind {
        Kind::Hash => each::<Hash>(edits, |edit| match edit {
            HashEdit::Set { .. } | HashEdit::Remove(_) => V1,
            HashEdit::SetExpiring { .. } | HashEdit::SetDeadline { .. } => V2,
        }),
        Kind::List => each::<List>(edits, |edit| match edit {
            ListEdit::Push(..)
            | ListEdit::Trim(..)
            | ListEdit::Set { .. }
            | ListEdit::Remove { .. }
            | ListEdit::InsertBeside { .. } => V1,
        }),
        Kind::Set => each::<Set>(edits, |edit| match edit {
            SetEdit::Add(_) | SetEdit::Remove(_) => V1,
        }),
        Kind::Zset => each::<Zset>(edits, |edit| match edit {
            ZsetEdit::Set { .. } | ZsetEdit::Remove(_) | ZsetEdit::RemoveRanks { .. } => V1,
        }),
        Kind::Stream => each::<Stream>(edits, |edit| match edit {
            StreamEdit::Add { .. }
            | StreamEdit::Remove(_)
            | StreamEdit::SetCounters { .. }
            | StreamEdit::SetGroup { .. }
            | StreamEdit::RemoveGroup(_)
            | StreamEdit::SetConsumer { .. }
            | StreamEdit::RemoveConsumer { .. }
            | StreamEdit::SetPending { .. }
            | StreamEdit::RemovePending { .. }
            | StreamEdit::KeepNewest(_)
            | StreamEdit::AddGroup { .. } => V1,
            StreamEdit::Discard(_)
            | StreamEdit::Release { .. }
            | StreamEdit::SetRetention(_)
            | StreamEdit::Remember { .. }
            | StreamEdit::Forget { .. }
            | StreamEdit::SetProducerCounts { .. } => V2,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replication::wire;
    use crate::store::EventClass;

    fn frame(offset: u64, effects: &[Effect]) -> Vec<u8> {
        let mut bytes = Vec::new();
        effects.iter().for_each(|effect| effect.encode(&mut bytes));
        let header = Header { offset: Offset(offset), len: bytes.len(), ..Header::bare(wire::Kind::Frame) };
        [&header.encode()[..], &bytes].concat()
    }

    #[test]
    fn every_mention_of_a_database_from_16_up_needs_version_2() {
        for (db, expected) in [(15, V1), (16, V2), (255, V2), (256, V2)] {
            for effect in [
                Effect::Put { db, key: b"k", value: b"v", deadline: None },
                Effect::Delete { db, key: b"k" },
                Effect::SetDeadline { db, key: b"k", deadline: None },
                Effect::Splice { db, key: b"k", at: 1, bytes: b"x" },
                Effect::Copy { db, key: b"k", to_db: 0, to_key: b"k" },
                Effect::Copy { db: 0, key: b"k", to_db: db, to_key: b"k" },
                Effect::Flush { db },
                Effect::Edit { db, key: b"k", kind: Kind::Hash, edits: b"\x01\x01f" },
                Effect::Swap { db, other: 0 },
                Effect::Swap { db: 0, other: db },
                Effect::Notify { db, key: b"k", class: EventClass::HASH, event: b"hset" },
            ] {
                let frame = frame(1, &[Effect::FlushLibraries, effect, Effect::Flush { db: 0 }]);
                assert_eq!(EffectsVersion::of_effects(&frame[Header::LEN..]), expected, "{effect:?}");
            }
        }
    }

    #[test]
    fn only_the_frames_that_a_replica_lacks_count() {
        let frames = [(1, 0), (2, 0), (3, 16), (4, 0)].map(|(at, db)| frame(at, &[Effect::Flush { db }]));
        let needed = [0, 2, 3, 4].map(|at| EffectsVersion::of_frames_after(&frames.concat(), Offset(at)));
        assert_eq!(needed, [V2, V2, V1, V1]);
    }
}
