//! What is confirmed, and how a server takes part in a failover.

use std::time::Duration;

use super::{MAX_INT, Setting, row};
use crate::config::{Config, values};
use crate::net::Endpoint;

#[derive(Clone, Debug, Default)]
pub struct FailoverConfig {
    /// Its own, or else its primary's, or else the default.
    pub sync_replicas: usize,
    pub own_sync_replicas: Option<usize>,
    /// What the last primary to say so had.
    pub primary_sync_replicas: Option<usize>,
    pub(super) default_sync_replicas: usize,
    /// Zero is no limit.
    pub sync_timeout: Duration,
    pub catch_up_timeout: Duration,
    pub guards_data: bool,
    /// Zero keeps nothing.
    pub discarded_kept_for: Duration,
    pub priority: usize,
    pub is_announced: bool,
    pub announced_host: Option<String>,
    /// Zero for the port that it listens on.
    pub announced_port: u16,
    pub user: String,
    pub password: String,
}

impl FailoverConfig {
    pub fn inherit(&mut self, primary_sync_replicas: Option<usize>) {
        self.primary_sync_replicas = primary_sync_replicas;
        self.sync_replicas =
            self.own_sync_replicas.or(primary_sync_replicas).unwrap_or(self.default_sync_replicas);
    }
}

const DAY: Duration = Duration::from_secs(86_400);

fn milliseconds(text: &str) -> values::Parsed<Duration> {
    values::integer(text, 0..=MAX_INT).map(|millis| Duration::from_millis(millis as u64))
}

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("sync-replicas", "N", "", "The reply to a write is held until this many replicas have applied it. Unless set, it is the primary's, or 1 in a group, or 0.").field(
        |config| config.failover.sync_replicas.to_string(),
        set_sync_replicas,
    ).stated_as(stated_sync_replicas),
    row("sync-timeout", "MILLISECONDS", "0", "After this long, a reply that is held for replicas becomes an error. 0 is no limit.").field(
        |config| config.failover.sync_timeout.as_millis().to_string(),
        |config, text| milliseconds(text).map(|span| config.failover.sync_timeout = span),
    ),
    row("catch-up-timeout", "MILLISECONDS", "2000", "How long a new primary waits for a silent copy that may have more. 0 asks none.").field(
        |config| config.failover.catch_up_timeout.as_millis().to_string(),
        |config, text| milliseconds(text).map(|span| config.failover.catch_up_timeout = span),
    ),
    row("replica-keep-data", "yes|no", "yes", "Whether a replica refuses a primary that lacks its data. A cache can say no.").field(
        |config| values::show_switch(config.failover.guards_data),
        |config, text| values::switch(text).map(|on| config.failover.guards_data = on),
    ),
    row("keep-discarded-days", "DAYS", "30", "How long the writes that a full sync discards stay in their file. 0 writes no such file.").field(
        |config| (config.failover.discarded_kept_for.as_secs() / DAY.as_secs()).to_string(),
        |config, text| values::integer(text, 0..=100_000).map(|days| config.failover.discarded_kept_for = DAY * days as u32),
    ),
    row("replica-priority", "N", "100", "A group or Sentinel promotes the replica with the lowest, and never one with 0.").alias("slave-priority").field(
        |config| config.failover.priority.to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|priority| config.failover.priority = priority),
    ),
    row("replica-announced", "yes|no", "yes", "Whether Sentinel tells clients of this replica.").field(
        |config| values::show_switch(config.failover.is_announced),
        |config, text| values::switch(text).map(|on| config.failover.is_announced = on),
    ),
    row("replica-announce-ip", "HOST", "", "Where others reach this replica, if not where it connects from.").alias("slave-announce-ip").field(
        |config| config.failover.announced_host.clone().unwrap_or_default(),
        set_announced_host,
    ),
    row("replica-announce-port", "PORT", "0", "The same for its port.").alias("slave-announce-port").field(
        |config| config.failover.announced_port.to_string(),
        |config, text| values::integer(text, 0..=65535).map(|port| config.failover.announced_port = port as u16),
    ),
    row("masteruser", "NAME", "", "The user that links to the primary and to other copies log in as.").alias("primaryuser").field(
        |config| config.failover.user.clone(),
        |config, text| { config.failover.user = text.into(); Ok(()) },
    ),
    row("masterauth", "PASSWORD", "", "Their password.").alias("primaryauth").secret().field(
        |config| config.failover.password.clone(),
        |config, text| { config.failover.password = text.into(); Ok(()) },
    ),
];

/// In a replica's file, its primary's value would become its own.
fn stated_sync_replicas(config: &Config) -> String {
    let inherited = config
        .failover
        .primary_sync_replicas
        .filter(|&count| count > 0 && config.replicaof.is_none() && !config.group.is_on());
    config.failover.own_sync_replicas.or(inherited).map_or_else(String::new, |count| count.to_string())
}

fn set_sync_replicas(config: &mut Config, text: &str) -> values::Parsed<()> {
    let failover = &mut config.failover;
    failover.own_sync_replicas =
        (!text.is_empty()).then(|| values::integer(text, 0..=MAX_INT)).transpose()?;
    failover.inherit(failover.primary_sync_replicas);
    Ok(())
}

fn set_announced_host(config: &mut Config, text: &str) -> values::Parsed<()> {
    config.failover.announced_host = if text.is_empty() { None } else { Some(Endpoint::new(text, 0)?.host) };
    Ok(())
}
