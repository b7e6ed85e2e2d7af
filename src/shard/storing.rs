//! Decides, at barriers, when to save and to compact, and takes up what the disk's threads report.
//!
//! A compaction goes in three steps. A thread makes the next generation's files. At a barrier every shard
//! turns to its new file and starts a snapshot. A thread writes that as the base and removes what is older.
//! The log is switched on, and started again after a full sync or a failed sync, in the same way.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::barrier::Backfill;
use super::{FOLLOWER_SHARD, Host, Shard};
use crate::base::time::Now;
use crate::base::{Fork, Offset, memory};
use crate::control::{
    DiskEvent, DiskJob, Export, ExportReceiver, LastStop, Recovered, RoleEvent, Running, ServerState, Start,
};
use crate::log::{Generation, Log, LogProgress};
use crate::replication::PromotionPlan;

/// Each start adds a generation, and so does each compaction that fails.
const MAX_GENERATIONS: usize = 16;
/// A restart waits longer than a promotion, as its replicas may be starting too.
const RESTART_PATIENCE: u32 = 3;

fn is_save_due(server: &ServerState, now: Now) -> bool {
    let (storage, rules) = (&server.storage, &server.config.persistence.save_rules);
    let seconds = (now.unix_ms().0 - storage.last_saved.0) / 1000;
    let is_met = rules
        .iter()
        .any(|rule| seconds >= rule.seconds as i64 && storage.unsaved_changes() >= rule.changes as u64);
    (is_met || storage.save.last_error.is_some() && !rules.is_empty())
        && storage.save.may_start(now.moment, Duration::from_secs(5))
}

fn is_rewrite_due(server: &ServerState, now: Now) -> bool {
    let (storage, settings) = (&server.storage, &server.config.persistence);
    if storage.usable_log().is_none() {
        return settings.is_log_on && storage.rewrite.may_start(now.moment, Duration::from_secs(2));
    }
    let (size, percent) = (storage.size(), settings.rewrite_growth_percent as u64);
    let has_grown = size - storage.base_size >= (storage.base_size / 100).saturating_mul(percent);
    let has_data_shrunk = memory::allocated() < storage.base_memory / 2;
    let is_too_large = size > settings.rewrite_min_size as u64 && (has_grown || has_data_shrunk);
    percent > 0
        && (is_too_large || storage.generations > MAX_GENERATIONS)
        && !storage.is_log_failing()
        && storage.rewrite.may_start(now.moment, Duration::from_secs(600))
}

impl<H: Host> Shard<H> {
    /// Adds this shard's changes to the server's count.
    pub(super) fn count_changes(&mut self) {
        if let Some(changes) = self.exec.as_ref().map(|exec| exec.space.stats.changes) {
            self.server.storage.changes.fetch_add(changes - self.counted_changes, Relaxed);
            self.counted_changes = changes;
        }
    }

    pub(super) fn tick_storage(&mut self) {
        self.count_changes();
        let server = &*self.server;
        let has_sync_failed = server.storage.log.as_ref().is_some_and(|log| log.progress.has_sync_failed());
        let may_start = self.id == FOLLOWER_SHARD && server.storage.loading.is_none();
        if may_start && (has_sync_failed || is_save_due(server, self.now) || is_rewrite_due(server, self.now))
        {
            self.ask_for_review();
        }
    }

    /// Ends every barrier: starts whatever is wanted or due.
    pub(super) fn tend_storage(&mut self, server: &mut ServerState, offset: Offset) {
        server.storage.exports.retain(|export| !export.is_over());
        server.storage.discards.retain(|discard| !discard.is_settled());
        if server.storage.loading.is_some() {
            return;
        }
        let (is_log_on, since, storage) =
            (server.config.persistence.is_log_on, self.now.moment, &mut server.storage);
        if !is_log_on && (self.server.config.persistence.is_log_on || storage.log.is_some()) {
            storage.break_log();
            (storage.is_broken, storage.rewrite.is_wanted, storage.rewrite.failures_in_a_row) =
                (false, false, 0);
            storage.lacks_synced_data = false;
        } else if storage.log.as_ref().is_some_and(|log| log.progress.has_sync_failed()) {
            storage.break_log();
            storage.is_broken = true;
        }
        server.storage.rewrite.is_wanted |= is_rewrite_due(server, self.now);
        // Without a log, only a dump stores the role.
        let has_new_role = !is_log_on
            && !server.config.persistence.save_rules.is_empty()
            && !server.has_stored_role_of(&self.server)
            && self.server.storage.loading.is_none();
        server.storage.save.is_wanted |=
            (has_new_role || is_save_due(server, self.now)) && server.stopping.is_none();
        if server.storage.rewrite.begin(since) {
            let (log_id, continues_log) = (server.storage.log_id, server.storage.usable_log().is_some());
            self.host.start_disk_job(DiskJob::Prepare { log_id, continues_log });
        }
        if server.storage.save.begin(since) {
            let (export, receiver) = self.start_export(server, offset);
            server.storage.save.running =
                Some(Running { since, export: Some(export), mark: server.storage.changes.load(Relaxed) });
            self.host.start_disk_job(DiskJob::Save {
                receiver,
                log_off_in: (!is_log_on).then_some(server.storage.log_id),
                is_last: server.stopping.is_some(),
                audience: server.config.persistence.audience,
            });
        }
        for pipe in std::mem::take(&mut server.storage.wanted_transfers) {
            let (_, receiver) = self.start_export(server, offset);
            self.host.start_disk_job(DiskJob::Transfer {
                receiver,
                pipe,
                audience: server.config.persistence.audience,
            });
        }
    }

    pub(super) fn start_export(
        &mut self,
        server: &mut ServerState,
        offset: Offset,
    ) -> (Arc<Export>, ExportReceiver) {
        let (export, mut receiver) =
            Export::new(self.exec().scratch.rng.u64(..), server.config.shards, server.repl_state(offset));
        receiver.discards.clone_from(&server.storage.discards);
        server.storage.exports.push(export.clone());
        (export, receiver)
    }

    pub(super) fn run_disk_event(
        &mut self,
        event: DiskEvent,
        server: &mut ServerState,
        offset: &mut Offset,
    ) -> Option<Backfill> {
        let (storage, now) = (&mut server.storage, self.now);
        match event {
            DiskEvent::Recovered(recovered) => return Some(self.restore(*recovered, server, offset)),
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
            DiskEvent::Prepared { outcome: Ok(generation), .. } => self.turn_to(generation, server, *offset),
            DiskEvent::Prepared { outcome: Err(error), .. }
            | DiskEvent::Rebased { outcome: Err(error), .. } => {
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
                tracing::info!("The log has been rewritten, with a base of {size} bytes");
            }
            DiskEvent::Kept(path) => {
                (storage.discarded_files, storage.last_discarded_file) =
                    (storage.discarded_files + 1, Some(path))
            }
            DiskEvent::Saved(Ok(())) => {
                storage.changes_when_saved = storage.save.end(None, now.moment).expect("it was begun").mark;
                storage.last_saved = now.unix_ms();
                tracing::info!("{} has been saved", server.config.persistence.dump_name);
            }
            DiskEvent::Saved(Err(error)) => {
                if storage.save.last_error.as_deref() != Some(&error) {
                    tracing::error!("The dump has not been saved: {error}");
                }
                storage.save.end(Some(&error), now.moment);
            }
        }
        None
    }

    fn turn_to(&mut self, generation: Generation, server: &mut ServerState, offset: Offset) {
        let (export, receiver) = self.start_export(server, offset);
        let (number, storage) = (generation.number, &mut server.storage);
        let log = match storage.log.take() {
            Some(log) => Log { generation, ..log },
            None => Log {
                progress: Arc::new(LogProgress::new(server.config.shards, offset)),
                generation,
                has_base: false,
            },
        };
        let running = storage.rewrite.running.as_mut().expect("it was begun");
        (running.export, running.mark) = (Some(export), log.progress.bytes());
        (storage.log, storage.base_memory) = (Some(log), memory::allocated());
        storage.generations += 1;
        self.host.start_disk_job(DiskJob::Rebase { log_id: storage.log_id, generation: number, receiver });
    }

    fn restore(&mut self, recovered: Recovered, server: &mut ServerState, offset: &mut Offset) -> Backfill {
        let (
            Recovered { slices, repl_state, last_stop, frames, generation, generations, base_size, log_size },
            now,
        ) = (recovered, self.now);
        for (slice, loaded) in self.exec().space.slices.iter_mut().flatten().zip(slices.into_iter().flatten())
        {
            *slice.incoming() = *loaded;
            slice.adopt_incoming();
        }
        let is_new = repl_state.position.history == server.history;
        (server.history, *offset, server.siblings) =
            (repl_state.position.history, repl_state.position.offset, repl_state.siblings);
        repl_state.replicas.iter().for_each(|address| server.replicas.remember(address, now.moment));
        server.redis.replica_seen = repl_state.has_redis_kin.then_some(now.moment);
        server.dataset_id += 1;
        server.recording |= !repl_state.replicas.is_empty() || !server.siblings.is_empty();
        let (storage, progress) =
            (&mut server.storage, Arc::new(LogProgress::new(server.config.shards, *offset)));
        storage.is_broken = server.config.persistence.is_log_on
            && generation.as_ref().is_none_or(|generation| generation.files[0].is_stand_in);
        storage.log = generation.map(|generation| Log { progress, generation, has_base: true });
        (storage.loading, storage.last_saved) = (None, now.unix_ms());
        (storage.base_size, storage.base_memory) = (base_size, base_size as usize);
        (storage.log_size_bias, storage.generations) = (log_size as i64, generations);
        server.config.failover.inherit(repl_state.sync_replicas);
        let stated = server.config.replicaof.clone();
        let stored = server.role_record.resume(repl_state.role);
        let start = match stored.map_or((stated.clone(), false), |role| (role.primary, role.is_assigned)) {
            (Some(primary), is_assigned) => Start::Replica { primary, is_assigned },
            (None, _) if is_new => Start::NewPrimary,
            // It forks even after a clean stop, since these files may be a copy that another server has gone on from.
            (None, _) => {
                let known = repl_state
                    .replicas
                    .iter()
                    .chain(&server.siblings)
                    .filter(|_| last_stop != LastStop::Clean);
                let mut peers: Vec<_> = known.cloned().collect();
                peers.extend(stated.clone().filter(|stated| !peers.contains(stated)));
                let (retries, timeout) =
                    (last_stop == LastStop::Crash, server.config.failover.catch_up_timeout);
                let patience = if retries { timeout * RESTART_PATIENCE } else { timeout };
                Start::Primary(PromotionPlan {
                    retries,
                    defers: stated.is_some(),
                    ..PromotionPlan::new(Fork::Restart, None, peers, patience)
                })
            }
        };
        self.change_role(RoleEvent::Started(start), server, *offset);
        Backfill { floor: frames.0, frames: frames.1 }
    }

    /// Starts the snapshots that a barrier has asked for.
    pub(super) fn adopt_exports(&mut self, before: &ServerState) {
        let (server, own) = (self.server.clone(), self.id);
        for export in server
            .storage
            .exports
            .iter()
            .filter(|new| !before.storage.exports.iter().any(|known| known.id == new.id))
        {
            self.exec().space.slices[own].as_mut().expect("the slice is back").start_snapshot(export.id);
            self.exports.push(export.clone());
        }
    }

    /// Takes one step of each, which needs no ticket.
    pub(super) fn feed_exports(&mut self) {
        let slice = self
            .exec
            .as_mut()
            .and_then(|exec| exec.space.slices[self.id].as_mut())
            .expect("the slice is at home");
        self.exports.retain(|export| {
            if export.is_over() || !export.has_room() {
                return !export.is_over();
            }
            let mut piece = export.new_piece();
            let (libraries, is_last) = slice.visit_snapshot(export.id, |db, entry| piece.add(db, entry));
            (piece.libraries, piece.is_last) = (libraries, is_last);
            export.send(piece);
            !is_last
        });
    }
}
