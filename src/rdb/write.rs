//! Writes values in the plainest encodings, which the loader makes compact by its own thresholds.

use super::{stream, tags, write_length, write_string};
use crate::store::{Entry, Value};

/// The byte that goes before the value, and in a file before its key too.
pub fn tag_of(entry: &Entry) -> u8 {
    match entry.any_collection() {
        None => tags::STRING,
        Some(Value::Hash(_)) => tags::HASH,
        Some(Value::List(_)) => tags::LIST,
        Some(Value::Set(_)) => tags::SET,
        Some(Value::Zset(_)) => tags::ZSET,
        Some(Value::Stream(_)) => tags::STREAM_2,
    }
}

pub fn write_value(out: &mut Vec<u8>, entry: &Entry) {
    let Some(value) = entry.any_collection() else { return write_string(out, entry.value()) };
    if !matches!(value, Value::Stream(_)) {
        write_length(out, value.items() as u64);
    }
    match value {
        Value::Hash(hash) => hash.for_each(|field, value| {
            write_string(out, field);
            write_string(out, value);
        }),
        Value::List(list) => list.iter().for_each(|item| write_string(out, item)),
        Value::Set(set) => set.iter().for_each(|member| write_string(out, &member)),
        Value::Zset(zset) => zset.iter().for_each(|(member, score)| {
            write_string(out, member);
            out.extend(score.to_le_bytes());
        }),
        Value::Stream(stream) => stream::write(out, stream),
    }
}
