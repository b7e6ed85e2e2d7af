//! The Persistence section of `INFO`.

use std::sync::atomic::Ordering::Relaxed;

use super::Fields;
use crate::commands::ServerCall;
use crate::control::{BackgroundJob, LinkState};

pub(super) fn fill(fields: &mut Fields, call: &ServerCall) {
    let (server, now) = (&*call.server, call.now.moment);
    let (storage, status) = (&server.storage, |is_failing| if is_failing { "err" } else { "ok" });
    let last_took = |job: &BackgroundJob| job.last_took.map_or(-1, |took| took.as_secs() as i64);
    let running_for = |job: &BackgroundJob| {
        job.running.as_ref().map_or(-1, |running| now.since(running.since).as_secs() as i64)
    };
    fields.add("loading", u8::from(server.is_loading()));
    fields.add("async_loading", u8::from(matches!(server.role().link(), LinkState::Syncing { .. })));
    fields.add("rdb_changes_since_last_save", storage.unsaved_changes());
    fields.add("rdb_bgsave_in_progress", u8::from(storage.save.is_busy()));
    fields.add("rdb_last_save_time", storage.last_saved.0 / 1000);
    fields.add("rdb_last_bgsave_status", status(storage.save.last_error.is_some()));
    fields.add("rdb_last_bgsave_time_sec", last_took(&storage.save));
    fields.add("rdb_current_bgsave_time_sec", running_for(&storage.save));
    fields.add("rdb_saves", storage.save.succeeded);
    fields.add("aof_enabled", u8::from(server.config.persistence.is_log_on));
    fields.add("aof_rewrite_in_progress", u8::from(storage.rewrite.is_busy()));
    fields.add("aof_rewrite_scheduled", 0);
    fields.add("aof_last_rewrite_time_sec", last_took(&storage.rewrite));
    fields.add("aof_current_rewrite_time_sec", running_for(&storage.rewrite));
    fields.add("aof_last_bgrewrite_status", status(storage.rewrite.last_error.is_some()));
    fields.add("aof_rewrites", storage.rewrite.succeeded);
    fields.add("aof_last_write_status", status(storage.is_log_failing()));
    fields.add("rdb_saves_consecutive_failures", storage.save.failures_in_a_row);
    fields.add("aof_rewrites_consecutive_failures", storage.rewrite.failures_in_a_row);
    fields.add_text("rdb_last_cow_size:0\r\naof_last_cow_size:0\r\nmodule_fork_in_progress:0\r\n");
    fields.add("discarded_files", storage.discarded_files);
    if let Some(path) = &storage.last_discarded_file {
        fields.add("last_discarded_file", path.to_string_lossy().replace(char::is_control, " "));
    }
    if server.config.persistence.is_log_on {
        let offsets =
            storage.usable_log().map(|log| [log.written(), log.synced()].map(|offset| offset.0 as i64));
        fields.add("aof_current_size", storage.size());
        fields.add("aof_buffer_length", call.reports.iter().map(|report| report.unwritten).sum::<usize>());
        fields.add("aof_base_size", storage.base_size.stored);
        fields.add("aof_written_offset", offsets.map_or(-1, |[written, _]| written));
        fields.add("aof_synced_offset", offsets.map_or(-1, |[_, synced]| synced));
    }
    if server.config.archive().is_some() {
        let archive = &storage.archive;
        fields.add("archive_lag_ms", archive.lag(call.now.unix_ms()).as_millis());
        fields.add("archive_backlog_bytes", archive.backlog_bytes.load(Relaxed));
        fields.add("archive_dropped_volumes", archive.dropped_volumes.load(Relaxed));
        archive.fault().inspect(|fault| fields.add("archive_fault", fault.as_str()));
    }
    if let Some(loading) = &storage.loading {
        let (loaded, took) = (loading.loaded_bytes.load(Relaxed), now.since(server.started));
        let total = loading.total_bytes.load(Relaxed).max(loaded);
        fields.add("loading_start_time", call.now.since_epoch.saturating_sub(took).as_secs());
        fields.add("loading_total_bytes", total);
        fields.add("loading_loaded_bytes", loaded);
        fields.add("loading_loaded_perc", format_args!("{:.2}", loaded as f64 * 100.0 / total.max(1) as f64));
        let left =
            if loaded == 0 { 1.0 } else { took.as_secs_f64() * (total - loaded) as f64 / loaded as f64 };
        fields.add("loading_eta_seconds", left.ceil() as u64);
    }
}
