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
