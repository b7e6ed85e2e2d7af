//! The table of settings. Adding one means a row here and a field in `Config`.

use std::time::Duration;

use super::values::{self, Parsed};
use super::{Config, Endpoint};
use crate::store::{MAX_SHARDS, MAX_VALUE_LEN};

const MIB: usize = 1 << 20;
const MAX_INT: usize = i32::MAX as usize;

pub struct Setting {
    pub name: &'static str,
    pub alias: Option<&'static str>,
    pub value_name: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    pub change: Change,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    AtStart,
    AnyTime,
}

enum Kind {
    Field {
        get: fn(&Config) -> String,
        set: fn(&mut Config, &str) -> Parsed<()>,
    },
    /// Takes only its default. `help` says why.
    Fixed,
    /// Tunes something that only Redis has. `help` says why it has no effect.
    Inert {
        check: fn(&str) -> Parsed<()>,
    },
}

impl Setting {
    pub fn named(name: &str) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.names().any(|known| known.eq_ignore_ascii_case(name)))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.alias)
    }

    pub fn get(&self, config: &Config) -> String {
        match self.kind {
            Kind::Field { get, .. } => get(config),
            Kind::Fixed => self.default.into(),
            Kind::Inert { .. } => config.inert[self.name].clone(),
        }
    }

    /// Applies a value that a user gave.
    pub fn set(&self, config: &mut Config, value: &str) -> Parsed<()> {
        self.store(config, value)?;
        if matches!(self.kind, Kind::Inert { .. }) {
            tracing::warn!("{} is set. {}", self.name, self.help);
        }
        Ok(())
    }

    pub(super) fn store(&self, config: &mut Config, value: &str) -> Parsed<()> {
        match self.kind {
            Kind::Field { set, .. } => set(config, value),
            Kind::Fixed if value.eq_ignore_ascii_case(self.default) => Ok(()),
            Kind::Fixed => Err(self.help.into()),
            Kind::Inert { check } => {
                check(value).map(|()| drop(config.inert.insert(self.name, value.into())))
            }
        }
    }
}

const fn row(
    name: &'static str,
    value_name: &'static str,
    default: &'static str,
    help: &'static str,
) -> Setting {
    Setting { name, alias: None, value_name, default, help, change: Change::AnyTime, kind: Kind::Fixed }
}

impl Setting {
    const fn alias(self, alias: &'static str) -> Setting {
        Setting { alias: Some(alias), ..self }
    }

    const fn at_start(self) -> Setting {
        Setting { change: Change::AtStart, ..self }
    }

    const fn field(self, get: fn(&Config) -> String, set: fn(&mut Config, &str) -> Parsed<()>) -> Setting {
        Setting { kind: Kind::Field { get, set }, ..self }
    }

    const fn inert(self, check: fn(&str) -> Parsed<()>) -> Setting {
        Setting { kind: Kind::Inert { check }, ..self }
    }
}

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
pub static SETTINGS: &[Setting] = &[
    row("port", "PORT", "6379", "The TCP port for clients and replicas. 0 takes any free port.")
        .at_start()
        .field(
            |config| config.port.to_string(),
            |config, text| values::integer(text, 0..=65535).map(|port| config.port = port as u16),
        ),
    row(
        "bind",
        "ADDRESS...",
        "127.0.0.1 -::1",
        "The addresses to listen on. One with a leading - may be missing.",
    )
    .at_start()
    .field(|config| config.bind.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "), set_bind),
    row("dir", "PATH", ".", "The data directory. It must exist; nothing is written to it yet.")
        .at_start()
        .field(|config| config.dir.display().to_string(), set_dir),
    row(
        "shards",
        "N",
        "auto",
        "Threads, each owning a slice of the keys: 1 to 128, or auto for one per usable CPU.",
    )
    .at_start()
    .field(|config| config.shards.to_string(), set_shards),
    row("replicaof", "HOST PORT", "", "Start as a replica of this primary.")
        .alias("slaveof")
        .at_start()
        .field(
            |config| {
                config.replicaof.as_ref().map_or_else(String::new, |to| format!("{} {}", to.host, to.port))
            },
            |config, text| Endpoint::parse_optional(text).map(|primary| config.replicaof = primary),
        ),
    row(
        "replica-serve-stale-data",
        "yes|no",
        "yes",
        "Whether a replica serves reads while its link is down.",
    )
    .alias("slave-serve-stale-data")
    .field(
        |config| values::show_switch(config.serve_stale_data),
        |config, text| values::switch(text).map(|on| config.serve_stale_data = on),
    ),
    row(
        "repl-timeout",
        "SECONDS",
        "60",
        "How long a silent primary or replica is given before its links are cut.",
    )
    .field(
        |config| config.repl_timeout.as_secs().to_string(),
        |config, text| {
            values::integer(text, 1..=MAX_INT)
                .map(|secs| config.repl_timeout = Duration::from_secs(secs as u64))
        },
    ),
    row(
        "repl-backlog-size",
        "SIZE",
        "16mb",
        "How much recent history is kept for partial resyncs, over all shards.",
    )
    .field(
        |config| config.backlog_size.to_string(),
        |config, text| values::size(text, 1..=isize::MAX as usize).map(|size| config.backlog_size = size),
    ),
    row(
        "client-output-buffer-limit",
        "CLASS HARD SOFT SECONDS",
        "normal 0 0 0 replica 256mb 0 0 pubsub 32mb 8mb 60",
        "How much unsent output gets a client or replica disconnected. 0 is no limit.",
    )
    .field(|config| config.output_limits.to_string(), |config, text| config.output_limits.update(text)),
    row("proto-max-bulk-len", "SIZE", "512mb", "The longest argument or string value.").field(
        |config| config.max_bulk_len.to_string(),
        |config, text| values::size(text, MIB..=MAX_VALUE_LEN).map(|size| config.max_bulk_len = size),
    ),
    row(
        "client-query-buffer-limit",
        "SIZE",
        "1gb",
        "How much input that has not run yet gets a client disconnected.",
    )
    .field(
        |config| config.query_buffer_limit.to_string(),
        |config, text| values::size(text, MIB..=3072 * MIB).map(|size| config.query_buffer_limit = size),
    ),
    row("maxmemory", "SIZE", "0", "Past this much allocated memory, commands that add data are refused. 0 is no limit.").field(
        |config| config.maxmemory.to_string(),
        |config, text| values::size(text, 0..=isize::MAX as usize).map(|size| config.maxmemory = size),
    ),
    row("maxmemory-policy", "noeviction", "noeviction", "Only \"noeviction\" is supported: this version never evicts a key."),
    row("min-replicas-to-write", "N", "0", "Writes are refused while fewer replicas than this are online.").alias("min-slaves-to-write").field(
        |config| config.min_replicas.to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|count| config.min_replicas = count),
    ),
    row("min-replicas-max-lag", "SECONDS", "10", "How recently those replicas must have been heard from. 0 turns the check off.").alias("min-slaves-max-lag").field(
        |config| config.min_replicas_max_lag.as_secs().to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|secs| config.min_replicas_max_lag = Duration::from_secs(secs as u64)),
    ),
    row("busy-reply-threshold", "MILLISECONDS", "5000", "How long a script runs before other clients get BUSY.").alias("lua-time-limit").field(
        |config| config.busy_threshold.as_millis().to_string(),
        |config, text| values::integer(text, 0..=isize::MAX as usize).map(|millis| config.busy_threshold = Duration::from_millis(millis as u64)),
    ),
    row("notify-keyspace-events", "LETTERS", "", "Which changes to keys are published, in Redis's letters.").field(
        |config| config.rules.events.to_string(),
        |config, text| text.parse().map(|classes| config.rules.events = classes),
    ),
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
    row("list-compress-depth", "N", "0", "It has no effect: lists are never compressed.")
        .inert(|text| values::integer(text, 0..=MAX_INT).map(drop)),
    row("lazyfree-lazy-server-del", "yes|no", "yes", "It has no effect: large values are always freed in the background.")
        .inert(|text| values::switch(text).map(drop)),
    row("sanitize-dump-payload", "yes|no|clients", "yes", "It has no effect: every payload is checked in full.")
        .inert(|text| if text.eq_ignore_ascii_case("clients") { Ok(()) } else { values::switch(text).map(drop) }),
    row("appendonly", "no", "no", "Only \"no\" is supported: this version keeps its data in memory alone."),
    row("save", "\"\"", "", "Only \"\" is supported: this version keeps its data in memory alone."),
    row("databases", "16", "16", "Only 16 is supported.").at_start(),
    row("replica-read-only", "yes", "yes", "Only \"yes\" is supported: a replica is always an exact copy.")
        .alias("slave-read-only"),
    row(
        "repl-ping-replica-period",
        "SECONDS",
        "10",
        "It has no effect: idle links carry three heartbeats a second.",
    )
    .alias("repl-ping-slave-period")
    .inert(|text| values::integer(text, 1..=MAX_INT).map(drop)),
    row("repl-diskless-sync", "yes|no", "yes", "It has no effect: a full sync never uses the disk.")
        .inert(|text| values::switch(text).map(drop)),
    row("repl-diskless-sync-delay", "SECONDS", "0", "It has no effect: a full sync starts at once.")
        .inert(|text| values::integer(text, 0..=MAX_INT).map(drop)),
];

fn set_bind(config: &mut Config, text: &str) -> Parsed<()> {
    config.bind = text.split_whitespace().map(str::parse).collect::<Parsed<_>>()?;
    if config.bind.is_empty() { Err("give at least one address".into()) } else { Ok(()) }
}

fn set_dir(config: &mut Config, text: &str) -> Parsed<()> {
    config.dir = std::path::absolute(text).map_err(|error| error.to_string())?;
    if config.dir.is_dir() {
        Ok(())
    } else {
        Err("there is no such directory; create it or name another".into())
    }
}

fn set_shards(config: &mut Config, text: &str) -> Parsed<()> {
    config.shards = if text.eq_ignore_ascii_case("auto") {
        std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MAX_SHARDS))
    } else {
        values::integer(text, 1..=MAX_SHARDS)?
    };
    Ok(())
}
