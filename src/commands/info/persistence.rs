//! The Persistence section of `INFO`.

use super::Fields;
use crate::commands::ServerCall;
use crate::node::LinkState;

pub(super) fn fill(fields: &mut Fields, call: &ServerCall) {
    fields.add("loading", 0);
    fields.add("async_loading", u8::from(matches!(call.node.link, LinkState::Syncing { .. })));
    fields.add(
        "rdb_changes_since_last_save",
        call.reports.iter().map(|report| report.stats.keys.changes).sum::<u64>(),
    );
    fields.add("rdb_bgsave_in_progress", 0);
    fields.add("aof_enabled", 0);
    fields.add("aof_rewrite_in_progress", 0);
}
