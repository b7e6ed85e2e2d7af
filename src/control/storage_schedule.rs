//! When a dump is to be saved, and when the log is to be compacted.

use std::time::Duration;

use super::ServerState;
use crate::base::memory;
use crate::base::time::Now;

/// Each start adds a generation, and so does each compaction that fails.
const MAX_GENERATIONS: usize = 16;

pub fn is_storage_work_due(server: &ServerState, now: Now) -> bool {
    let has_sync_failed = server.storage.log.as_ref().is_some_and(|log| log.progress.has_sync_failed());
    server.storage.loading.is_none()
        && (has_sync_failed || is_save_due(server, now) || is_rewrite_due(server, now))
}

pub fn is_save_due(server: &ServerState, now: Now) -> bool {
    let (storage, rules) = (&server.storage, &server.config.persistence.save_rules);
    let seconds = (now.unix_ms().0 - storage.last_saved.0) / 1000;
    let is_met = rules
        .iter()
        .any(|rule| seconds >= rule.seconds as i64 && storage.unsaved_changes() >= rule.changes as u64);
    (is_met || storage.save.last_error.is_some() && !rules.is_empty())
        && storage.save.may_start(now.moment, Duration::from_secs(5))
}

pub fn is_rewrite_due(server: &ServerState, now: Now) -> bool {
    let (storage, settings) = (&server.storage, &server.config.persistence);
    if storage.usable_log().is_none() {
        return settings.is_log_on && storage.rewrite.may_start(now.moment, Duration::from_secs(2));
    }
    let (size, percent) = (storage.size(), settings.rewrite_growth_percent as u64);
    let has_grown =
        size - storage.base_size.stored >= (storage.base_size.plain / 100).saturating_mul(percent);
    let has_data_shrunk = memory::allocated() < storage.base_memory / 2;
    let is_too_large = size > settings.rewrite_min_size as u64 && (has_grown || has_data_shrunk);
    percent > 0
        && (is_too_large || storage.generations > MAX_GENERATIONS)
        && !storage.is_log_failing()
        && storage.rewrite.may_start(now.moment, Duration::from_secs(600))
}
