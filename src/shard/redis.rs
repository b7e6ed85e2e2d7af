//! A shard's part in following a Redis or Valkey primary, and in feeding such replicas.

use std::fmt::Display;
use std::sync::Arc;

use super::running::BatchStamp;
use super::work::Work;
use super::{Host, Shard};
use crate::base::time::Moment;
use crate::base::{Fork, Id, Offset, Position, RedisPosition};
use crate::commands::{Stop, footprint};
use crate::control::{DiskJob, RoleEvent, ServerState};
use crate::net::{Network, SocketId};
use crate::replication::redis::{RedisBatch, RedisChange, RedisFeed, RedisFollower, RedisTask};
use crate::replication::{Follower, Replica, Transition};
use crate::store::{Effect, Use};

/// Only a shard that has one of these does any work for them.
#[derive(Default)]
pub(super) struct RedisLinks {
    /// Takes the place of the shard's `Follower`.
    pub follower: Option<Box<RedisFollower>>,
    pub feeds: Vec<RedisFeed>,
}

impl RedisLinks {
    /// Whether the events of a socket that is no client's, and no link to a Quorate replica, belong here.
    #[inline]
    pub fn has(&self, socket: SocketId) -> bool {
        self.follower.is_some() || self.feeds.iter().any(|feed| feed.socket() == Some(socket))
    }

    fn feed_on(&mut self, socket: SocketId) -> Option<&mut RedisFeed> {
        self.feeds.iter_mut().find(|feed| feed.socket() == Some(socket))
    }

    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], network: &mut impl Network, now: Moment) {
        if let Some(feed) = self.feed_on(socket) {
            feed.handle_bytes(bytes, now);
        } else if let Some(follower) = &mut self.follower {
            follower.handle_bytes(socket, bytes, network, now);
        }
    }

    pub fn handle_sent(&mut self, socket: SocketId, now: Moment) {
        if let Some(feed) = self.feed_on(socket) {
            feed.handle_sent(now);
        } else if let Some(follower) = &mut self.follower {
            follower.handle_sent(socket);
        }
    }

    pub fn handle_closed(&mut self, socket: SocketId, why: &dyn Display, network: &mut impl Network) {
        if let Some(feed) = self.feed_on(socket) {
            feed.replica.drop_links(&why.to_string());
        } else if let Some(follower) = &mut self.follower {
            follower.handle_closed(socket, why, network);
        }
    }
}

impl<H: Host> Shard<H> {
    pub(super) fn tick_redis(&mut self) {
        let (now, timeout) = (self.now.moment, self.server.config.repl_timeout);
        self.redis.feeds.iter_mut().for_each(|feed| feed.tick(timeout, now));
        self.redis.follower.iter_mut().for_each(|follower| follower.tick(timeout, now));
    }

    #[inline]
    pub(super) fn flush_redis(&mut self) {
        if let Some(follower) = &mut self.redis.follower {
            follower.flush(self.server.storage.marks(), &mut self.host, self.now.moment);
        }
        if !self.redis.feeds.is_empty() || self.feeds.iter().any(|feed| feed.replica.redis.is_some()) {
            self.feed_redis_replicas();
        }
    }

    fn feed_redis_replicas(&mut self) {
        let now = self.now.moment;
        for feed in self.feeds.iter_mut().filter(|feed| !feed.replica.is_dropped()) {
            let replica = feed.replica.clone();
            let Some(stream) = &replica.redis else { continue };
            feed.request_sync(self.replica_sync_wanted);
            if let Some(bytes) = feed.take_queued(now) {
                stream.inbox.push((self.id, bytes));
                (stream.shard != self.id).then(|| self.host.wake(stream.shard));
            }
        }
        for feed in self.redis.feeds.extract_if(.., |feed| feed.replica.is_dropped()) {
            feed.close(&mut self.host);
        }
        for feed in &mut self.redis.feeds {
            self.stats.replication_bytes_out +=
                feed.flush(&self.rules.thresholds, &mut self.host, now) as u64;
        }
    }

    pub(super) fn start_redis_feed(&mut self, replica: &Arc<Replica>) {
        if replica.redis.as_ref().is_some_and(|stream| stream.shard == self.id) {
            self.redis.feeds.push(RedisFeed::new(replica.clone(), &self.server.config, self.now.moment));
        }
    }

    pub(super) fn handle_redis_link(&mut self, socket: SocketId, replica: &Arc<Replica>) {
        match self.redis.feeds.iter_mut().find(|feed| Arc::ptr_eq(&feed.replica, replica)) {
            Some(feed) if feed.socket().is_none() => feed.attach(socket, &mut self.actors),
            _ => self.host.close(socket),
        }
    }

    /// The primary does not know `REPLSYNC`.
    pub(super) fn follow_redis(&mut self) -> Option<Work> {
        let primary = self.server.config.replicaof.clone()?;
        self.follower = None;
        self.redis.follower =
            Some(Box::new(RedisFollower::new(primary, &self.server.siblings, self.now.moment)));
        self.redis_work()
    }

    pub(super) fn leave_redis(&mut self) {
        self.redis.follower.take().into_iter().for_each(|mut follower| follower.disconnect(&mut self.host));
    }

    pub(super) fn redis_work(&mut self) -> Option<Work> {
        let (server, generation) = (&*self.server, self.server.link_generation);
        // Leaving the commands unread slows the primary's stream to the pace of this disk.
        let is_ready = server.stopping.is_none() && !server.storage.is_log_clogged();
        let follower = self.redis.follower.as_mut().filter(|_| is_ready)?;
        let new_client_id = || self.shared.new_client_id();
        follower.dial_if_due(
            &server.as_local(self.shared.offset()),
            new_client_id,
            &mut self.host,
            self.now.moment,
        );
        match follower.poll_task(&self.shared.hasher, &mut self.host, self.now)? {
            RedisTask::Apply(redis_batch) => Some(Work::RedisBatch { redis_batch, generation }),
            RedisTask::Change(change) => {
                Some(Work::Transition { transition: Transition::Redis(change), generation })
            }
            RedisTask::Import(import) => {
                self.host.start_disk_job(DiskJob::Import(import));
                self.redis_work()
            }
            RedisTask::Leave => {
                self.leave_redis();
                self.follower = self.server.config.replicaof.clone().map(Follower::new);
                None
            }
        }
    }

    fn redis_follower(&mut self) -> &mut RedisFollower {
        self.redis.follower.as_mut().expect("its work lapses when it goes")
    }

    /// Runs a piece of the primary's stream as a batch of this server's own history.
    pub(super) fn run_redis_batch(&mut self, redis_batch: &RedisBatch, batch_stamp: BatchStamp) {
        let (start, session, config) = self.redis_follower().terms().expect("the link outlasts its work");
        // A replica records nothing otherwise, as it passes on its primary's frames.
        self.exec().space.journal.recording = true;
        let (reached, stop) = self.in_context(self.placement.all(), batch_stamp, |context| {
            let (reached, stop) = context.run_redis_batch(redis_batch, start, session, &config);
            context.keys.set_bookmark(&reached.bookmark(batch_stamp.stamp.offset));
            (reached, stop)
        });
        self.redis_follower().handle_applied(reached, batch_stamp.stamp.offset);
        match stop {
            Some(Stop::Fault(why)) => self.redis_follower().halt(why),
            Some(Stop::Unsure) => {
                self.redis_follower().inquire(redis_batch, (reached.bytes - start.bytes) as usize, footprint)
            }
            None => {}
        }
    }

    pub(super) fn run_redis_change(
        &mut self,
        change: &RedisChange,
        server: &mut ServerState,
        offset: &mut Offset,
    ) {
        match *change {
            RedisChange::Lost => self.run_transition(&Transition::Lost, server, offset),
            RedisChange::Refused => self.run_transition(&Transition::Refused, server, offset),
            RedisChange::LoadStarted => self.run_transition(&Transition::LoadStarted, server, offset),
            RedisChange::Halted => {
                self.change_role(RoleEvent::LinkHalted, server, *offset);
            }
            RedisChange::Siblings(ref siblings) => server.siblings.clone_from(siblings),
            RedisChange::Resumed { position, is_first } => {
                let mut history = server.history.clone();
                if is_first {
                    // Other copies of this history may have cut the same stream into other batches.
                    history =
                        history.fork(Id::random(&mut self.exec().scratch.rng), *offset, Fork::Promotion);
                }
                self.run_transition(&Transition::Resumed(history), server, offset);
                self.stand_at(position, server, *offset);
                self.redis_follower().handle_applied(position, *offset);
            }
            RedisChange::Loaded(position) => self.adopt_import(position, server, offset),
        }
    }

    fn adopt_import(&mut self, position: RedisPosition, server: &mut ServerState, offset: &mut Offset) {
        let slices = self.redis_follower().take_loaded().expect("the link outlasts its work").slices;
        let is_guarded = server.holds_data && server.config.failover.guards_data && !server.role().may_wipe();
        if is_guarded && slices.iter().flatten().all(|slice| slice.is_empty()) {
            return self.redis_follower().halt(
                "it is empty, so this replica keeps its data and can be promoted with REPLICAOF NO ONE"
                    .into(),
            );
        }
        for (slice, loaded) in self.exec().space.slices.iter_mut().flatten().zip(slices.into_iter().flatten())
        {
            *slice.incoming() = *loaded;
        }
        // It shares no write with the old history, but this server's replicas may give theirs up for it.
        let history =
            server.history.fork(Id::random(&mut self.exec().scratch.rng), Offset(0), Fork::Promotion);
        let start = Position { history, offset: offset.next() };
        let is_further =
            server.redis.position.is_some_and(|own| own.id == position.id && own.bytes <= position.bytes);
        self.replace_data(&start, is_further, server, offset);
        self.stand_at(position, server, *offset);
        self.redis_follower().handle_adopted(position, *offset);
    }

    fn stand_at(&mut self, position: RedisPosition, server: &mut ServerState, offset: Offset) {
        let thresholds = self.rules.thresholds;
        let first = self.exec().space.slices[0].as_mut().expect("every slice is held");
        first.apply(&Effect::Bookmark(&position.bookmark(offset)), &thresholds, Use::default());
        // After a promotion, Sentinel takes that primary for a replica even before it has connected.
        (server.redis.follows_quorate, server.redis.replica_seen) = (false, Some(self.now.moment));
    }

    /// Call at a barrier, before and after whatever it changes.
    pub(super) fn review_redis(&mut self, server: &mut ServerState, offset: Offset) {
        let first = self.exec().space.slices[0].as_ref().expect("every slice is held");
        server.redis.position = RedisPosition::from_bookmark(first.bookmark(), offset);
        server.redis.review(server.is_replica(), self.now.moment);
    }
}
