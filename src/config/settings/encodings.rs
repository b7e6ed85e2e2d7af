//! The sizes up to which values keep their compact forms, and what streams remember.

use super::{MAX_INT, Setting, row};
use crate::config::values;

/// A row for one of the `Thresholds`.
macro_rules! threshold {
    ($name:literal, $field:ident, $default:literal, $help:literal) => {
        row($name, "N", $default, $help).field(
            |config| config.rules.thresholds.$field.to_string(),
            |config, text| {
                values::size(text, 0..=isize::MAX as usize)
                    .map(|limit| config.rules.thresholds.$field = limit)
            },
        )
    };
}

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    threshold!("hash-max-listpack-entries", hash_entries, "512", "The most fields of a compact hash.").alias("hash-max-ziplist-entries"),
    threshold!("hash-max-listpack-value", hash_value, "64", "The longest field or value of a compact hash.").alias("hash-max-ziplist-value"),
    threshold!("set-max-intset-entries", intset_entries, "512", "The most members of a compact set of integers."),
    threshold!("set-max-listpack-entries", set_entries, "128", "The most members of any other compact set."),
    threshold!("set-max-listpack-value", set_value, "64", "The longest member of a compact set."),
    threshold!("zset-max-listpack-entries", zset_entries, "128", "The most members of a compact sorted set.").alias("zset-max-ziplist-entries"),
    threshold!("zset-max-listpack-value", zset_value, "64", "The longest member of a compact sorted set.").alias("zset-max-ziplist-value"),
    threshold!("stream-node-max-entries", stream_node_entries, "100", "The most entries in one chunk of a stream. 0 is no limit."),
    threshold!("stream-node-max-bytes", stream_node_bytes, "4096", "The most bytes in one chunk of a stream. 0 is no limit."),
    threshold!("hll-sparse-max-bytes", hll_sparse_bytes, "3000", "The longest HyperLogLog in the sparse form."),
    row("list-max-listpack-size", "N", "-2", "The most items in one chunk of a list, or -1 to -5 for 4 KiB to 64 KiB.").alias("list-max-ziplist-size").field(
        |config| config.rules.thresholds.list_chunk.to_string(),
        |config, text| text.parse::<i32>().map(|size| config.rules.thresholds.list_chunk = size.into()).map_err(|_| values::NOT_AN_INTEGER.into()),
    ),
    row("stream-idmp-duration", "SECONDS", "100", "How long a stream remembers an idempotent producer's message, unless XCFGSET says otherwise.").field(
        |config| config.stream_retention.seconds.to_string(),
        |config, text| values::integer(text, 1..=86_400).map(|seconds| config.stream_retention.seconds = seconds as u32),
    ),
    row("stream-idmp-maxsize", "N", "100", "How many of each producer's messages it remembers.").field(
        |config| config.stream_retention.messages.to_string(),
        |config, text| values::integer(text, 1..=10_000).map(|messages| config.stream_retention.messages = messages as u32),
    ),
    row("list-compress-depth", "N", "0", "It has no effect: lists are never compressed.")
        .inert(|text| values::integer(text, 0..=MAX_INT).map(drop)),
];
