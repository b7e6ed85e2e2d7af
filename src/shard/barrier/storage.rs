//! Decides when to save and to compact, and takes up what the disk's threads report.
//!
//! A compaction goes in three steps. A thread makes the next generation's files. At a barrier every shard
//! turns to its new file and starts a snapshot. A thread writes that as the base and removes what is older.
//! The log is switched on, and started again after a full sync or a failed sync, in the same way.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Draft;
use crate::base::{Fork, memory};
use crate::control::storage_schedule::{is_rewrite_due, is_save_due};
use crate::control::{
    BaseSize, DiskEvent, DiskJob, Export, ExportReceiver, LastStop, Recovered, RoleEvent, Running, Start,
    Stopping,
};
use crate::group::Evidence;
use crate::log::{Generation, Log, LogProgress};
use crate::replication::PromotionPlan;
use crate::shard::host::Host;
use crate::shard::message::Backfill;
use crate::store::SnapshotId;

/// A restart waits longer than a promotion, as its replicas may be starting too.
const RESTART_PATIENCE: u32 = 3;

pub(super) fn start_what_is_due(draft: &mut Draft<impl Host>) {
    draft.server.storage.exports.retain(|export| !export.is_over());
    draft.server.storage.discards.retain(|discard| !discard.is_settled());
    if draft.server.storage.loading.is_some() {
        return;
    }
    let (is_log_on, since, storage) =
        (draft.server.config.persistence.is_log_on, draft.env.now.moment, &mut draft.server.storage);
    if !is_log_on && (draft.env.server.config.persistence.is_log_on || storage.log.is_some()) {
        storage.break_log();
        (storage.is_broken, storage.rewrite.is_wanted, storage.rewrite.failures_in_a_row) = (false, false, 0);
        storage.lacks_synced_data = false;
    } else if storage.log.as_ref().is_some_and(|log| log.progress.has_sync_failed()) {
        storage.break_log();
        storage.is_broken = true;
    }
    draft.server.storage.rewrite.is_wanted |= is_rewrite_due(draft.server, draft.env.now);
    // Without a log, only a dump stores the role.
    let has_new_role = !is_log_on
        && !draft.server.config.persistence.save_rules.is_empty()
        && !draft.server.has_stored_role_of(&draft.env.server)
        && draft.env.server.storage.loading.is_none();
    draft.server.storage.save.is_wanted |=
        (has_new_role || is_save_due(draft.server, draft.env.now)) && draft.server.stopping.is_none();
    if draft.server.storage.rewrite.begin(since) {
        let (log_id, continues_log) =
            (draft.server.storage.log_id, draft.server.storage.usable_log().is_some());
        draft.env.host.start_disk_job(DiskJob::Prepare { log_id, continues_log });
    }
    if draft.server.storage.save.begin(since) {
        let (export, receiver) = start_export(draft);
        draft.server.storage.save.running =
            Some(Running { since, export: Some(export), mark: draft.server.storage.changes.load(Relaxed) });
        draft.env.host.start_disk_job(DiskJob::Save {
            receiver,
            log_off_in: (!is_log_on).then_some(draft.server.storage.log_id),
            // A member takes this as proof that it has acknowledged nothing later, and a stop can fail on its log.
            is_last: draft.server.stopping.is_some_and(Stopping::is_final)
                && !(is_log_on && draft.server.config.group.is_on()),
            audience: draft.server.config.persistence.audience,
        });
    }
    for pipe in std::mem::take(&mut draft.server.storage.wanted_transfers) {
        let (_, receiver) = start_export(draft);
        draft.env.host.start_disk_job(DiskJob::Transfer { receiver, pipe });
    }
}

pub(super) fn start_export(draft: &mut Draft<impl Host>) -> (Arc<Export>, ExportReceiver) {
    let (export, mut receiver) = Export::new(
        SnapshotId::Export(draft.rng.u64(..)),
        draft.server.config.shards,
        draft.server.repl_state(*draft.offset),
    );
    receiver.novelties = draft.space.novelties();
    receiver.discards.clone_from(&draft.server.storage.discards);
    receiver.compresses = draft.server.config.persistence.compresses;
    draft.server.storage.exports.push(export.clone());
    (export, receiver)
}

pub(super) fn run_disk_event(event: DiskEvent, draft: &mut Draft<impl Host>) -> Option<Backfill> {
    let (storage, now) = (&mut draft.server.storage, draft.env.now);
    match event {
        DiskEvent::Recovered(recovered) => return Some(restore(*recovered, draft)),
        DiskEvent::Opened(generation) => {
            if let Some(log) = storage.log.as_mut().filter(|log| log.generation.files[0].is_stand_in) {
                (log.generation, storage.is_broken) = (generation, false);
                tracing::info!("The log can be written again");
            }
        }
        DiskEvent::Prepared { log_id, .. } | DiskEvent::Rebased { log_id, .. }
            if log_id != storage.log_id =>
        {
            storage.rewrite.running = None;
        }
        DiskEvent::Prepared { outcome: Ok(generation), .. } => turn_to(generation, draft),
        DiskEvent::Prepared { outcome: Err(error), .. } | DiskEvent::Rebased { outcome: Err(error), .. } => {
            if storage.rewrite.last_error.as_deref() != Some(&error) {
                tracing::error!("The log has not been rewritten: {error}");
            }
            storage.rewrite.end(Some(&error), now.moment);
            if storage.usable_log().is_none() {
                storage.break_log();
                storage.is_broken = true;
            }
        }
        DiskEvent::Rebased { outcome: Ok(size), .. } => {
            let running = storage.rewrite.end(None, now.moment).expect("it was begun");
            storage.log.as_mut().expect("it goes only with its epoch").has_base = true;
            (storage.base_size, storage.log_size_bias) = (size, -(running.mark as i64));
            (storage.is_broken, storage.lacks_synced_data, storage.generations) = (false, false, 1);
            tracing::info!("The log has been rewritten, with a base of {} bytes", size.stored);
        }
        DiskEvent::Kept(path) => {
            (storage.discarded_files, storage.last_discarded_file) = (storage.discarded_files + 1, Some(path))
        }
        DiskEvent::Saved(Ok(())) => {
            storage.changes_when_saved = storage.save.end(None, now.moment).expect("it was begun").mark;
            storage.last_saved = now.unix_ms();
            tracing::info!("{} has been saved", draft.server.config.persistence.dump_name);
        }
        DiskEvent::Saved(Err(error)) => {
            if storage.save.last_error.as_deref() != Some(&error) && !storage.save.is_cancelled {
                tracing::error!("The dump has not been saved: {error}");
            }
            storage.save.end(Some(&error), now.moment);
        }
    }
    None
}

fn turn_to(generation: Generation, draft: &mut Draft<impl Host>) {
    let (export, receiver) = start_export(draft);
    let (number, storage) = (generation.number, &mut draft.server.storage);
    let log = match storage.log.take() {
        Some(log) => Log { generation, ..log },
        None => Log {
            progress: Arc::new(LogProgress::new(draft.server.config.shards, *draft.offset)),
            generation,
            has_base: false,
        },
    };
    let running = storage.rewrite.running.as_mut().expect("it was begun");
    (running.export, running.mark) = (Some(export), log.progress.bytes());
    (storage.log, storage.base_memory) = (Some(log), memory::allocated());
    storage.generations += 1;
    draft.env.host.start_disk_job(DiskJob::Rebase { log_id: storage.log_id, generation: number, receiver });
}

fn restore(recovered: Recovered, draft: &mut Draft<impl Host>) -> Backfill {
    let (
        Recovered {
            slices,
            repl_state,
            last_stop,
            has_log,
            frames,
            generation,
            generations,
            base_size,
            log_size,
        },
        now,
    ) = (recovered, draft.env.now);
    for (slice, loaded) in draft.space.slices.iter_mut().flatten().zip(slices.into_iter().flatten()) {
        *slice.incoming() = *loaded;
        slice.adopt_incoming();
    }
    let is_new = repl_state.position.history == draft.server.history;
    (draft.server.history, *draft.offset, draft.server.siblings) =
        (repl_state.position.history, repl_state.position.offset, repl_state.siblings);
    repl_state.replicas.iter().for_each(|address| draft.server.replicas.remember(address, now.moment));
    draft.server.redis.replica_seen = repl_state.has_redis_kin.then_some(now.moment);
    draft.server.dataset_id.advance();
    draft.server.recording |= !repl_state.replicas.is_empty() || !draft.server.siblings.is_empty();
    let (storage, progress) =
        (&mut draft.server.storage, Arc::new(LogProgress::new(draft.server.config.shards, *draft.offset)));
    storage.is_broken = draft.server.config.persistence.is_log_on
        && generation.as_ref().is_none_or(|generation| generation.files[0].is_stand_in);
    storage.log = generation.map(|generation| Log { progress, generation, has_base: true });
    (storage.loading, storage.last_saved) = (None, now.unix_ms());
    (storage.base_size, storage.base_memory) =
        (BaseSize { stored: base_size, plain: base_size }, base_size as usize);
    (storage.log_size_bias, storage.generations) = (log_size as i64, generations);
    draft.server.config.failover.inherit(repl_state.sync_replicas);
    let stated = draft.server.config.replicaof.clone();
    let stored = draft.server.role_record.resume(repl_state.role);
    let (primary, is_assigned) =
        stored.map_or((stated.clone(), false), |role| (role.primary, role.is_assigned));
    let (group, is_in_group) = (&mut draft.server.group, draft.server.config.group.is_on());
    group.has_been_member = repl_state.member_run.is_some();

    group.evidence = Evidence {
        run: repl_state.member_run,
        is_clean: last_stop != LastStop::Crash,
        has_log,
        was_replica: is_in_group
            && (primary.is_some() || repl_state.is_replica || !draft.server.siblings.is_empty()),
    };
    let start = match (primary, is_assigned) {
        // A replica goes on following its primary until that has founded the group.
        (primary, _) if is_in_group && (primary.is_none() || group.has_been_member) => {
            // It may be a primary that has lost its files. Data from elsewhere stays readable.
            group.hides_data =
                group.has_been_member || draft.space.slices.iter().flatten().all(|slice| slice.is_empty());
            Start::Member
        }
        (Some(primary), is_assigned) => Start::Replica { primary, is_assigned },
        (None, _) if is_new => Start::NewPrimary,
        // It forks even after a clean stop, since these files may be a copy that another server has gone on from.
        (None, _) => {
            let known = repl_state
                .replicas
                .iter()
                .chain(&draft.server.siblings)
                .filter(|_| last_stop != LastStop::Clean);
            let mut peers: Vec<_> = known.cloned().collect();
            peers.extend(stated.clone().filter(|stated| !peers.contains(stated)));
            let (retries, timeout) =
                (last_stop == LastStop::Crash, draft.server.config.failover.catch_up_timeout);
            let patience = if retries { timeout * RESTART_PATIENCE } else { timeout };
            Start::Primary(PromotionPlan {
                retries,
                defers: stated.is_some(),
                ..PromotionPlan::new(Fork::Restart, None, peers, patience)
            })
        }
    };
    draft.change_role(RoleEvent::Started(start));
    Backfill { floor: frames.0, frames: frames.1 }
}
