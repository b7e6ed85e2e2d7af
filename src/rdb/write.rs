//! Writes values in the plainest encodings, which the loader makes compact by its own thresholds.

use super::primitives::StringWriter;
use super::{stream, tags, write_length};
use crate::store::types::hash::Hash;
use crate::store::{Collection, Entry, Novelties, Value};

/// An RDB version that we write. It is the oldest that holds the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    /// Redis 7.0 and later and Valkey all load it.
    Redis70 = 10,
    /// The least for the log's base. It also keeps when a stream's consumers were last active.
    Redis72 = 11,
    /// Adds the deadlines of fields.
    Redis74 = 12,
    /// Adds a stream's producers and released entries.
    Redis88 = 14,
    /// Has the deadlines of fields in a form of its own.
    Valkey9 = 80,
}

/// Who is to read it, where no encoding suits all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    /// Redis before 8.8, and Valkey before 9.1. For a stream's words of three lengths, those and the later ones each abort
    /// on the other's encoding.
    Old,
    #[default]
    Redis,
    Valkey,
}

impl Dialect {
    pub fn holding(novelties: Novelties, audience: Audience) -> Dialect {
        match audience {
            Audience::Redis if novelties.streams > 0 => Dialect::Redis88,
            _ if novelties.hashes == 0 => Dialect::Redis70,
            Audience::Valkey => Dialect::Valkey9,
            Audience::Redis | Audience::Old => Dialect::Redis74,
        }
    }

    pub fn of_base(novelties: Novelties) -> Dialect {
        Dialect::holding(novelties, Audience::Redis).max(Dialect::Redis72)
    }
}

impl Audience {
    /// From the `server` and `version` that `HELLO` gives.
    pub fn of_server(server: &str, version: &str) -> Option<Audience> {
        let mut numbers = version.split('.').map(str::parse::<u32>);
        let release = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        let (first_new, audience) =
            if server == "valkey" { ((9, 1), Audience::Valkey) } else { ((8, 8), Audience::Redis) };
        Some(if release < first_new { Audience::Old } else { audience })
    }
}

/// The byte that goes before the value, and in a file before its key too.
pub fn tag_in(dialect: Dialect, entry: &Entry) -> u8 {
    match entry.any_collection() {
        None => tags::STRING,
        Some(Value::Hash(hash)) if !hash.has_deadlines() => tags::HASH,
        Some(Value::Hash(_)) if dialect == Dialect::Valkey9 => tags::HASH_EXPIRING_VALKEY,
        Some(Value::Hash(_)) => tags::HASH_EXPIRING,
        Some(Value::List(_)) => tags::LIST,
        Some(Value::Set(_)) => tags::SET,
        Some(Value::Zset(_)) => tags::ZSET,
        Some(Value::Stream(_)) if dialect == Dialect::Redis70 => tags::STREAM_2,
        Some(Value::Stream(stream)) if dialect == Dialect::Redis88 && stream.is_novel() => tags::STREAM_5,
        Some(Value::Stream(_)) => tags::STREAM_3,
    }
}

/// `step` is called after each item, and may empty `out`.
pub fn write_in_steps(
    out: &mut Vec<u8>,
    entry: &Entry,
    dialect: Dialect,
    audience: Audience,
    strings: &mut StringWriter,
    step: &mut impl FnMut(&mut Vec<u8>),
) {
    let tag = tag_in(dialect, entry);
    if let Some(Value::Hash(hash)) = entry.any_collection().filter(|_| !matches!(tag, tags::HASH)) {
        return write_expiring_hash(out, hash, tag, strings, step);
    }
    if let Some(value) = entry.any_collection().filter(|value| !matches!(value, Value::Stream(_))) {
        write_length(out, value.items() as u64);
    }
    let mut item = |text: &[u8], suffix: &[u8]| {
        strings.write(out, text);
        out.extend_from_slice(suffix);
        step(out);
    };
    match entry.any_collection() {
        None => item(entry.value(), &[]),
        Some(Value::Hash(hash)) => {
            hash.for_each(|field, value| [field, value].into_iter().for_each(|text| item(text, &[])))
        }
        Some(Value::List(list)) => list.iter().for_each(|text| item(text, &[])),
        Some(Value::Set(set)) => set.iter().for_each(|member| item(&member, &[])),
        Some(Value::Zset(zset)) => zset.iter().for_each(|(member, score)| item(member, &score.to_le_bytes())),
        Some(Value::Stream(stream)) => stream::write(out, stream, tag, audience, strings, step),
    }
}

fn write_expiring_hash(
    out: &mut Vec<u8>,
    hash: &Hash,
    tag: u8,
    strings: &mut StringWriter,
    step: &mut impl FnMut(&mut Vec<u8>),
) {
    let (is_valkey, first) = (tag == tags::HASH_EXPIRING_VALKEY, hash.first_deadline().unwrap_or_default().0);
    out.extend(first.to_le_bytes().iter().filter(|_| !is_valkey));
    write_length(out, hash.len() as u64);
    hash.for_each(|field, value| {
        let deadline = hash.deadline(field).map(|deadline| deadline.0);
        if !is_valkey {
            write_length(out, deadline.map_or(0, |deadline| (deadline - first) as u64 + 1));
        }
        [field, value].into_iter().for_each(|text| strings.write(out, text));
        out.extend(deadline.unwrap_or(-1).to_le_bytes().iter().filter(|_| is_valkey));
        step(out);
    });
}
