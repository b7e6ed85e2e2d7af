//! Replication and failover.

use std::time::Duration;

use super::{MAX_INT, Setting, row};
use crate::config::values;
use crate::net::Endpoint;

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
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
    row("min-replicas-to-write", "N", "0", "Writes are refused while fewer replicas than this are online.").alias("min-slaves-to-write").field(
        |config| config.min_replicas.to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|count| config.min_replicas = count),
    ),
    row("min-replicas-max-lag", "SECONDS", "10", "How recently those replicas must have been heard from. 0 turns the check off.").alias("min-slaves-max-lag").field(
        |config| config.min_replicas_max_lag.as_secs().to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|secs| config.min_replicas_max_lag = Duration::from_secs(secs as u64)),
    ),
    row("replica-read-only", "yes|no", "yes", "It has no effect: a replica is always an exact copy, and refuses writes.")
        .alias("slave-read-only")
        .inert(|text| values::switch(text).map(drop)),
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
