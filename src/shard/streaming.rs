//! A shard's outgoing side of replication: frames into the backlog and the feeds, and snapshots.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::location::SliceLocation;
use super::{Host, Shard};
use crate::base::Offset;
use crate::net::SocketId;
use crate::replication::wire::{Header, Kind};
use crate::replication::{Delivery, Feed, Replica, SyncKind};
use crate::store::{Scope, ShardSet};

/// From this size on, the backlog and the feeds share one copy of a frame.
const SHARED_FRAME: usize = 256 * 1024;

impl<H: Host> Shard<H> {
    pub(super) fn feed_on(&mut self, socket: SocketId) -> Option<&mut Feed> {
        self.feeds.iter_mut().find(|feed| feed.socket() == Some(socket))
    }

    /// Called at the barrier that granted the sync, so the feed starts exactly at its offset.
    pub(super) fn start_feed(&mut self, replica: Arc<Replica>) {
        self.start_redis_feed(&replica);
        let slice = self
            .exec
            .as_mut()
            .and_then(|exec| exec.space.slices[self.id].as_mut())
            .expect("the slice is back");
        match replica.sync {
            // A Redis replica gets its snapshot as a file.
            SyncKind::Full if replica.redis.is_none() => {
                self.feeds.push(Feed::full(replica, &self.server.news(), slice, self.now.moment))
            }
            _ if replica.start < self.backlog.floor() => replica.drop_links("the backlog has moved on"),
            _ => self.feeds.push(Feed::partial(replica, &self.server.news(), &self.backlog, self.now.moment)),
        }
    }

    /// A connection has finished its handshake, here or on another shard.
    pub fn handle_link(&mut self, socket: SocketId, replica: Arc<Replica>) {
        if self.location == SliceLocation::AtBarrier {
            // The barrier that granted the sync may not have reached this shard yet.
            return self.early_links.push((socket, replica));
        } else if replica.redis.is_some() {
            return self.handle_redis_link(socket, &replica);
        }
        match self
            .feeds
            .iter_mut()
            .find(|feed| Arc::ptr_eq(&feed.replica, &replica) && feed.socket().is_none())
        {
            Some(feed) => feed.attach(socket, &mut self.actors),
            None => self.host.close(socket),
        }
    }

    /// Readies the journal, leaving room for the header.
    #[inline]
    pub(super) fn begin_frame(&mut self) {
        let recording = (self.server.recording || self.log.is_some()) && !self.server.is_replica();
        let journal = &mut self.exec().space.journal;
        (journal.recording, journal.has_messages) = (recording, false);
        journal.effects.resize(Header::LEN, 0);
    }

    /// Sends what the journal holds as one of the `parts` frames of batch `offset`.
    pub(super) fn emit_frame(&mut self, offset: Offset, parts: usize, shards: ShardSet) {
        if !self.exec().space.journal.recording {
            return;
        }
        let mut frame = mem::take(&mut self.exec().space.journal.effects);
        let (slots, len) = (self.placement.slots_of(shards), frame.len() - Header::LEN);
        frame[..Header::LEN]
            .copy_from_slice(&Header { kind: Kind::Frame, parts: parts as u8, slots, offset, len }.encode());
        let has_messages = self.exec().space.journal.has_messages;
        if frame.len() >= SHARED_FRAME {
            frame.shrink_to_fit();
            self.publish_shared(offset, frame.into(), has_messages);
        } else {
            self.publish(offset, &frame, has_messages);
            self.exec().space.journal.effects = frame;
        }
    }

    /// Passes a primary's frames on, unchanged. Each belongs to the shard that owns its first slot.
    pub(super) fn relay(&mut self, delivery: &Delivery, on_behalf_of: ShardSet) {
        for frame in delivery.frames.iter().filter(|frame| frame.header.kind == Kind::Frame) {
            if !on_behalf_of.contains(self.placement.shard_of_slot(frame.header.slots.first)) {
                continue;
            }
            let has_messages = frame.scope == Scope::AllSlices;
            if frame.bytes.len() >= SHARED_FRAME * 16 {
                self.publish_shared(frame.header.offset, frame.bytes.clone(), has_messages);
            } else {
                // A smaller frame would keep the whole buffer that it arrived in alive.
                self.publish(frame.header.offset, &frame.bytes, has_messages);
            }
        }
    }

    #[inline]
    fn publish(&mut self, offset: Offset, frame: &[u8], has_messages: bool) {
        self.log_frame(offset, frame, None, has_messages);
        if self.server.recording {
            self.backlog.push(offset, frame);
        }
        self.feeds.iter_mut().for_each(|feed| feed.stream(frame.len()).put(frame));
    }

    fn publish_shared(&mut self, offset: Offset, frame: Bytes, has_messages: bool) {
        self.log_frame(offset, &frame, Some(&frame), has_messages);
        self.feeds.iter_mut().for_each(|feed| feed.stream(frame.len()).put_shared(frame.clone()));
        if self.server.recording {
            self.backlog.push_shared(offset, frame);
        }
    }

    /// Whether a snapshot could take a step.
    pub fn slice_needs_tending(&self) -> bool {
        self.location == SliceLocation::Home
            && (self.feeds.iter().any(Feed::has_room_for_chunk)
                || self.exports.iter().any(|export| export.has_room()))
    }

    /// Takes one step of each snapshot, which needs no ticket, and clears out the garbage.
    pub(super) fn tend_slice(&mut self) {
        if !self.exports.is_empty() && self.location == SliceLocation::Home {
            self.feed_exports();
        }
        let slice = self.exec.as_mut().and_then(|exec| exec.space.slices[self.id].as_mut());
        let Some(slice) = slice.filter(|_| self.location == SliceLocation::Home) else { return };
        for feed in self.feeds.iter_mut().filter(|feed| feed.has_room_for_chunk()) {
            feed.queue_chunk(slice, self.placement.slots_of(ShardSet::of(self.id)));
        }
        slice.retain_snapshots(|id| {
            self.feeds.iter().any(|feed| feed.replica.token == id && feed.is_in_snapshot())
                || self.exports.iter().any(|export| export.id == id)
        });
        slice.garbage.drain(..).for_each(|garbage| self.host.dispose(garbage));
    }

    pub(super) fn flush_links(&mut self) {
        self.flush_redis();
        let now = self.now.moment;
        let is_paced = self.pace_feeds();
        self.feeds.retain_mut(|feed| {
            if feed.is_too_far_behind(&self.server.config.output_limits.replica, now)
                && !feed.replica.is_dropped()
            {
                feed.replica.drop_links("it is further behind than client-output-buffer-limit allows");
                self.stats.output_limit_disconnections += 1;
            }
            feed.request_sync(self.replica_sync_wanted);
            let is_dropped = feed.replica.is_dropped();
            match feed.socket() {
                Some(socket) if is_dropped => self.host.close(socket),
                _ if is_paced => {}
                _ => self.stats.replication_bytes_out += feed.flush(&mut self.host, now) as u64,
            }
            !is_dropped
        });
        let wants_events = self.follower.is_some() && self.has_listeners();
        if let Some(follower) = &mut self.follower {
            follower.acknowledge(self.server.storage.marks());
            if let Some(own) = self.server.config.failover.own_sync_replicas {
                follower.compare_sync_replicas(own);
            }
            if wants_events {
                follower.wish_for_events(now);
            }
            follower.flush(&mut self.host, now);
        }
    }
}
