//! Writes values in the plainest encodings, which the loader makes compact by its own thresholds.

use super::primitives::StringWriter;
use super::{stream, tags, write_length};
use crate::store::{Entry, Value};

/// An RDB version that we write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// For whatever leaves the server, as Redis 7.0 and later and Valkey all load it.
    Redis70 = 10,
    /// For the log's base. It also keeps when a stream's consumers were last active.
    Redis72 = 11,
}

/// Who is to read a stream. For words of three lengths, no encoding suits both: each aborts on the other's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    /// Redis before 8.8, and Valkey before 9.1.
    Old,
    #[default]
    New,
}

impl Audience {
    /// From the `server` and `version` that `HELLO` gives.
    pub fn of_server(server: &str, version: &str) -> Option<Audience> {
        let mut numbers = version.split('.').map(str::parse::<u32>);
        let release = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        let first_new = if server == "valkey" { (9, 1) } else { (8, 8) };
        Some(if release < first_new { Audience::Old } else { Audience::New })
    }
}

/// The byte that goes before the value, and in a file before its key too.
pub fn tag_in(dialect: Dialect, entry: &Entry) -> u8 {
    match entry.any_collection() {
        None => tags::STRING,
        Some(Value::Hash(_)) => tags::HASH,
        Some(Value::List(_)) => tags::LIST,
        Some(Value::Set(_)) => tags::SET,
        Some(Value::Zset(_)) => tags::ZSET,
        Some(Value::Stream(_)) if dialect == Dialect::Redis70 => tags::STREAM_2,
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
        Some(Value::Stream(stream)) => stream::write(out, stream, dialect, audience, strings, step),
    }
}
