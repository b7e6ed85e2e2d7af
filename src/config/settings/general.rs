//! Settings that belong to no other group.

use std::time::Duration;

use super::{Setting, row};
use crate::config::Config;
use crate::config::values::{self, Parsed};
use crate::store::{MAX_DATABASES, MAX_SHARDS};

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row(
        "shards",
        "N",
        "auto",
        "Threads, each owning a slice of the keys: 1 to 128, or auto for one per usable CPU.",
    )
    .at_start()
    .field(|config| config.shards.to_string(), set_shards),
    row("always-spread", "yes|no", "no", "Whether every shard serves connections. Otherwise only as many do as the load needs and there are free cores for.").field(
        |config| values::show_switch(config.always_spreads),
        |config, text| values::switch(text).map(|on| config.always_spreads = on),
    ),
    row("busy-reply-threshold", "MILLISECONDS", "5000", "How long a script runs before other clients get BUSY.").alias("lua-time-limit").field(
        |config| config.busy_threshold.as_millis().to_string(),
        |config, text| values::integer(text, 0..=isize::MAX as usize).map(|millis| config.busy_threshold = Duration::from_millis(millis as u64)),
    ),
    row("notify-keyspace-events", "LETTERS", "", "Which changes to keys are published, in Redis's letters.")
        .field(|config| config.rules.events.to_string(), |config, text| text.parse().map(|events| config.rules.events = events)),
    row("lazyfree-lazy-server-del", "yes|no", "yes", "It has no effect: large values are always freed in the background.")
        .inert(|text| values::switch(text).map(drop)),
    row("sanitize-dump-payload", "yes|no|clients", "yes", "It has no effect: every payload is checked in full.")
        .inert(|text| if text.eq_ignore_ascii_case("clients") { Ok(()) } else { values::switch(text).map(drop) }),
    row("databases", "N", "16", "How many databases clients can select. Unused ones cost nothing.").at_start().field(
        |config| config.databases.to_string(),
        |config, text| values::integer(text, 1..=MAX_DATABASES).map(|count| config.databases = count),
    ),
];

fn set_shards(config: &mut Config, text: &str) -> Parsed<()> {
    config.shards = if text.eq_ignore_ascii_case("auto") {
        std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MAX_SHARDS))
    } else {
        values::integer(text, 1..=MAX_SHARDS)?
    };
    Ok(())
}
