//! The end of a full sync: the new data takes the place of the old, of which whatever it lacks is kept in a file.

use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::{Host, Shard};
use crate::node::{Discard, DiskJob, Extent, LinkState, Node, Offset, Position, Replaced};
use crate::replication::first_after;

impl<H: Host> Shard<H> {
    /// Call at a barrier. `loses_nothing` is whether the new data is known to continue the old.
    pub(super) fn replace_data(
        &mut self,
        start: &Position,
        loses_nothing: bool,
        node: &mut Node,
        offset: &mut Offset,
    ) {
        let (writes, kept_for) = (self.writes_beyond(start, node), node.config.failover.discarded_kept_for);
        let is_kept = !loses_nothing && !kept_for.is_zero() && (node.holds_data || writes.is_some());
        let space = &mut self.kit().space;
        let libraries = space.slices[0].as_ref().expect("every slice is held").libraries().clone();
        let tables = space.slices.iter_mut().flatten().map(|slice| slice.adopt_incoming()).collect();
        space.stats.changes += 1;
        node.drop_replicas("a full sync has replaced this server's data");
        node.storage.break_log();
        node.storage.lacks_synced_data = node.config.persistence.is_log_on;
        (node.history, node.era, *offset) = (start.history.clone(), node.era + 1, start.offset);
        (node.link, node.may_wipe) = (LinkState::Up, false);
        if !is_kept {
            return;
        }
        let (export, extent) = match writes {
            Some(frames) => (None, Extent::Writes(frames)),
            None => {
                let (export, mut intake) = self.start_export(node, *offset);
                export.share_all();
                intake.discards.clear();
                (Some(export), Extent::Unknown(intake))
            }
        };
        let replaced = Replaced {
            tables,
            libraries,
            extent,
            source: node.config.replicaof.as_ref().map_or_else(|| "another copy".into(), ToString::to_string),
            at: self.now.unix_ms(),
            kept_for,
            guards_files: node.config.persistence.stores_unasked(),
        };
        let discard =
            Arc::new(Discard { replaced: Mutex::new(Some(replaced)), is_settled: false.into(), export });
        node.storage.discards.push(discard.clone());
        self.host.start_disk_job(DiskJob::Keep(discard));
    }

    /// This server's frames after the last offset that it shares with `start`, if the backlog has them all.
    fn writes_beyond(&mut self, start: &Position, node: &Node) -> Option<Vec<Bytes>> {
        let (shared, reports) =
            (start.history.kinship(&node.history)?.shared.min(start.offset), &self.kit().barrier.reports);
        // Data that came from a file or from Redis is at offset zero without any frame.
        let has_all = shared > Offset(0) && reports.iter().all(|report| report.backlog_floor <= shared);
        let blocks = reports.iter().flat_map(|report| &report.backlog);
        has_all.then(|| blocks.map(|block| block.slice(first_after(block, shared)..)).collect())
    }
}
