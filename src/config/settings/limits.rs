//! Limits on clients and on memory.

use super::{MIB, Setting, row};
use crate::config::values;
use crate::store::MAX_VALUE_LEN;

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row(
        "client-output-buffer-limit",
        "CLASS HARD SOFT SECONDS",
        "normal 0 0 0 replica 256mb 0 0 pubsub 32mb 8mb 60",
        "How much unsent output gets a client or replica disconnected. 0 is no limit.",
    )
    .accumulates(4)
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
];
