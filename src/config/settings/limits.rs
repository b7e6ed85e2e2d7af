//! Limits on clients and on memory.

use std::time::Duration;

use super::{MAX_INT, MIB, Setting, row};
use crate::config::Config;
use crate::config::values::{self, Parsed};
use crate::store::MAX_VALUE_LEN;

/// Places in a client's input are counted in 32 bits.
const MAX_QUERY_BUFFER: usize = 3072 * MIB;

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row(
        "client-output-buffer-limit",
        "CLASS HARD SOFT SECONDS",
        "normal 256mb 0 0 replica 256mb 0 0 pubsub 32mb 8mb 60",
        "How much unsent output gets a client or replica disconnected. 0 is no limit.",
    )
    .accumulates(4)
    .field(|config| config.output_limits.to_string(), |config, text| config.output_limits.update(text)),
    row("proto-max-bulk-len", "SIZE", "512mb", "The longest argument or string value.")
        .field(|config| config.stated.max_bulk_len.to_string(), set_max_bulk_len)
        .caveat(|config| (config.stated.max_bulk_len > 2048 * MIB).then(|| "more than 2gb has no effect".into())),
    row("client-query-buffer-limit", "SIZE", "1gb", "How much input that has not run yet gets a client disconnected.")
        .field(|config| config.stated.query_buffer_limit.to_string(), set_query_buffer_limit)
        .caveat(|config| (config.stated.query_buffer_limit > MAX_QUERY_BUFFER).then(|| "more than 3gb has no effect".into())),
    row("maxmemory", "SIZE", "0", "Past this much allocated memory, keys are evicted or commands that add data are refused. 0 is no limit.").field(
        |config| config.maxmemory.to_string(),
        |config, text| values::size(text, 0..=usize::MAX).map(|size| config.maxmemory = size),
    ),
    row("maxmemory-policy", "POLICY", "noeviction", "Which keys go: noeviction, allkeys-lru, -lrm, -lfu or -random, or volatile-lru, -lrm, -lfu, -random or -ttl.").field(
        |config| config.rules.eviction.policy.to_string(),
        |config, text| text.parse().map(|policy| config.rules.eviction.policy = policy),
    ),
    row("maxmemory-samples", "N", "5", "How many keys are looked at for each that is evicted.").field(
        |config| config.rules.eviction.samples.to_string(),
        |config, text| values::integer(text, 1..=64).map(|samples| config.rules.eviction.samples = samples),
    ),
    row("lfu-log-factor", "N", "10", "The higher, the more uses it takes to raise a key's LFU count.").field(
        |config| config.rules.eviction.lfu.log_factor.to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|factor| config.rules.eviction.lfu.log_factor = factor as u32),
    ),
    row("lfu-decay-time", "MINUTES", "1", "The idle time that takes one off a key's LFU count. 0 is never.").field(
        |config| config.rules.eviction.lfu.decay_minutes.to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|minutes| config.rules.eviction.lfu.decay_minutes = minutes as u32),
    ),
    row("maxmemory-eviction-tenacity", "N", "10", "It has no effect: eviction always keeps pace with the writes.")
        .inert(|text| values::integer(text, 0..=100).map(drop)),
    row("replica-ignore-maxmemory", "yes|no", "yes", "It has no effect: a replica is always an exact copy, and never evicts by itself.")
        .alias("slave-ignore-maxmemory")
        .inert(|text| values::switch(text).map(drop)),
    row("maxmemory-clients", "SIZE|PERCENT%", "0", "Past this much in all clients' buffers, those that hold most are disconnected. 0 is no limit.").field(
        |config| config.maxmemory_clients.to_string(),
        |config, text| text.parse().map(|share| config.maxmemory_clients = share),
    ),
    row("tracking-table-max-keys", "N", "1000000", "How many keys are remembered for clients that cache them. Past that, some are invalidated. 0 is no limit.").field(
        |config| config.rules.max_tracked_keys.to_string(),
        |config, text| values::integer(text, 0..=isize::MAX as usize).map(|keys| config.rules.max_tracked_keys = keys),
    ),
    row("maxclients", "N", "16384", "The most clients at once. It is lowered at start to fit the limit on open files.")
        .field(|config| config.max_clients.to_string(), set_max_clients),
    row("timeout", "SECONDS", "0", "How long a client may be idle before it is disconnected. 0 is no limit.").field(
        |config| config.idle_timeout.as_secs().to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|secs| config.idle_timeout = Duration::from_secs(secs as u64)),
    ),
];

fn set_max_bulk_len(config: &mut Config, text: &str) -> Parsed<()> {
    config.stated.max_bulk_len = values::size(text, MIB..=isize::MAX as usize)?;
    config.max_bulk_len = config.stated.max_bulk_len.min(MAX_VALUE_LEN);
    Ok(())
}

fn set_query_buffer_limit(config: &mut Config, text: &str) -> Parsed<()> {
    config.stated.query_buffer_limit = values::size(text, MIB..=isize::MAX as usize)?;
    config.query_buffer_limit = config.stated.query_buffer_limit.min(MAX_QUERY_BUFFER);
    Ok(())
}

fn set_max_clients(config: &mut Config, text: &str) -> Parsed<()> {
    let wanted = values::integer(text, 1..=u32::MAX as usize)?;
    if let Some(room) = config.room_for_clients.filter(|&room| wanted > room) {
        return Err(format!(
            "The operating system is not able to handle the specified number of clients, try with {room}"
        ));
    }
    (config.max_clients, config.requested.max_clients) = (wanted, wanted);
    Ok(())
}
