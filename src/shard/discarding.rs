//! The end of a full sync: the new data takes the place of the old, of which whatever it lacks is kept in a file.

use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::{Host, Shard};
use crate::base::{Offset, Position};
use crate::control::{Discard, DiskJob, Extent, Replaced, RoleEvent, ServerState};
use crate::replication::first_after;

impl<H: Host> Shard<H> {
    /// Call at a barrier. `loses_nothing` is whether the new data is known to continue the old.
    pub(super) fn replace_data(
        &mut self,
        start: &Position,
        loses_nothing: bool,
        server: &mut ServerState,
        offset: &mut Offset,
    ) {
        let (writes, kept_for) =
            (self.writes_beyond(start, server), server.config.failover.discarded_kept_for);
        let is_cache = !server.config.failover.guards_data && !server.config.persistence.stores_unasked();
        let is_kept =
            !is_cache && !loses_nothing && !kept_for.is_zero() && (server.holds_data || writes.is_some());
        let space = &mut self.exec().space;
        let libraries = space.slices[0].as_ref().expect("every slice is held").libraries().clone();
        let tables = space.slices.iter_mut().flatten().map(|slice| slice.adopt_incoming()).collect();
        space.stats.changes += 1;
        server.replicas.drop_all("a full sync has replaced this server's data");
        server.storage.break_log();
        server.storage.lacks_synced_data = server.config.persistence.is_log_on;
        (server.history, server.dataset_id, *offset) =
            (start.history.clone(), server.dataset_id + 1, start.offset);
        self.change_role(RoleEvent::InStep, server, *offset);
        if !is_kept {
            return;
        }
        let (export, extent) = match writes {
            Some(frames) => (None, Extent::Writes(frames)),
            None => {
                let (export, mut receiver) = self.start_export(server, *offset);
                export.share_all();
                receiver.discards.clear();
                (Some(export), Extent::Unknown(receiver))
            }
        };
        let replaced = Replaced {
            tables,
            libraries,
            extent,
            source: server
                .config
                .replicaof
                .as_ref()
                .map_or_else(|| "another copy".into(), ToString::to_string),
            at: self.now.unix_ms(),
            kept_for,
            guards_files: server.config.persistence.stores_unasked(),
        };
        let discard =
            Arc::new(Discard { replaced: Mutex::new(Some(replaced)), is_settled: false.into(), export });
        server.storage.discards.push(discard.clone());
        self.host.start_disk_job(DiskJob::Keep(discard));
    }

    /// This server's frames after the last offset that it shares with `start`, if the backlog has them all.
    fn writes_beyond(&mut self, start: &Position, server: &ServerState) -> Option<Vec<Bytes>> {
        let (shared, reports) =
            (start.history.kinship(&server.history)?.shared.min(start.offset), &self.exec().barrier.reports);
        // Data that came from a file or from Redis is at offset zero without any frame.
        let has_all = shared > Offset(0) && reports.iter().all(|report| report.backlog_floor <= shared);
        let blocks = reports.iter().flat_map(|report| &report.backlog);
        has_all.then(|| blocks.map(|block| block.slice(first_after(block, shared)..)).collect())
    }
}
