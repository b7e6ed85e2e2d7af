//! The end of a full sync: the new data takes the place of the old, of which whatever it lacks is kept in a file.

use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::Draft;
use super::storage::start_export;
use crate::base::{Fork, Id, Offset, Position, RedisPosition};
use crate::control::{Discard, DiskJob, Extent, Replaced, RoleEvent};
use crate::replication::first_after;
use crate::replication::redis::RedisFollower;
use crate::shard::host::Host;
use crate::store::{Effect, Use};

/// `loses_nothing` is whether the new data is known to continue the old.
pub(super) fn replace_data(start: &Position, loses_nothing: bool, draft: &mut Draft<impl Host>) {
    let (writes, kept_for) = (writes_beyond(start, draft), draft.server.config.failover.discarded_kept_for);
    let is_cache =
        !draft.server.config.failover.guards_data && !draft.server.config.persistence.stores_unasked();
    let is_kept =
        !is_cache && !loses_nothing && !kept_for.is_zero() && (draft.server.holds_data || writes.is_some());
    let space = &mut *draft.space;
    let libraries = space.slices[0].as_ref().expect("every slice is held").libraries().clone();
    let tables = space.slices.iter_mut().flatten().map(|slice| slice.adopt_incoming()).collect();
    space.stats.changes += 1;
    draft.server.replicas.drop_all("a full sync has replaced this server's data");
    draft.server.storage.break_log();
    draft.server.storage.lacks_synced_data = draft.server.config.persistence.is_log_on;
    draft.server.dataset_id.advance();
    (draft.server.history, *draft.offset) = (start.history.clone(), start.offset);
    draft.change_role(RoleEvent::InStep);
    if !is_kept {
        return;
    }
    let (export, extent) = match writes {
        Some(frames) => (None, Extent::Writes(frames)),
        None => {
            let (export, mut receiver) = start_export(draft);
            export.share_all();
            receiver.discards.clear();
            (Some(export), Extent::Unknown(receiver))
        }
    };
    let replaced = Replaced {
        tables,
        libraries,
        extent,
        source: draft
            .server
            .config
            .replicaof
            .as_ref()
            .map_or_else(|| "another copy".into(), ToString::to_string),
        at: draft.env.now.unix_ms(),
        kept_for,
        guards_files: draft.server.config.persistence.stores_unasked(),
    };
    let discard =
        Arc::new(Discard { replaced: Mutex::new(Some(replaced)), is_settled: false.into(), export });
    draft.server.storage.discards.push(discard.clone());
    draft.env.host.start_disk_job(DiskJob::Keep(discard));
}

/// This server's frames after the last offset that it shares with `start`, if the backlog has them all.
fn writes_beyond(start: &Position, draft: &Draft<impl Host>) -> Option<Vec<Bytes>> {
    let (shared, reports) =
        (start.history.kinship(&draft.server.history)?.shared.min(start.offset), &draft.barrier.reports);
    // Data that came from a file or from Redis is at offset zero without any frame.
    let has_all = shared > Offset(0) && reports.iter().all(|report| report.backlog_floor <= shared);
    let blocks = reports.iter().flat_map(|report| &report.backlog);
    has_all.then(|| blocks.map(|block| block.slice(first_after(block, shared)..)).collect())
}

/// The same, for the dump of a Redis primary.
pub(super) fn adopt_import(
    position: RedisPosition,
    follower: &mut RedisFollower,
    draft: &mut Draft<impl Host>,
) {
    let slices = follower.take_loaded().expect("the link outlasts its work").slices;
    let is_guarded = draft.server.holds_data
        && draft.server.config.failover.guards_data
        && !draft.server.role().may_wipe();
    if is_guarded && slices.iter().flatten().all(|slice| slice.is_empty()) {
        return follower.halt(
            "it is empty, so this replica keeps its data and can be promoted with REPLICAOF NO ONE".into(),
        );
    }
    for (slice, loaded) in draft.space.slices.iter_mut().flatten().zip(slices.into_iter().flatten()) {
        *slice.incoming() = *loaded;
    }
    // It shares no write with the old history, but this server's replicas may give theirs up for it.
    let history = draft.server.history.fork(Id::random(draft.rng), Offset(0), Fork::Promotion);
    let start = Position { history, offset: draft.offset.next() };
    let is_further =
        draft.server.redis.position.is_some_and(|own| own.id == position.id && own.bytes <= position.bytes);
    replace_data(&start, is_further, draft);
    stand_at(position, draft);
    follower.handle_adopted(position, *draft.offset);
}

/// Notes that the data stands at `position` in the stream of a Redis primary.
pub(super) fn stand_at(position: RedisPosition, draft: &mut Draft<impl Host>) {
    let thresholds = draft.env.server.config.rules.thresholds;
    let first = draft.space.slices[0].as_mut().expect("every slice is held");
    first.apply(&Effect::Bookmark(&position.bookmark(*draft.offset)), &thresholds, Use::default());
    // After a promotion, Sentinel takes that primary for a replica even before it has connected.
    (draft.server.redis.follows_quorate, draft.server.redis.replica_seen) =
        (false, Some(draft.env.now.moment));
}
