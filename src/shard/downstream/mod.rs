//! The links to a shard's replicas: frames into the backlog and the feeds, snapshots, and acknowledgements back.

mod frame_coalescing;

use std::fmt::Display;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use self::frame_coalescing::Coalescer;
use super::confirmations::WaitCommands;
use super::message::Change;
use super::{Env, Host};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::control::ServerState;
use crate::net::SocketId;
use crate::replication::redis::RedisFeed;
use crate::replication::wire::{Ack, EVENTS_REQUEST_LASTS};
use crate::replication::{Actors, Backlog, Feed, LinkEvent, Replica, SyncKind};
use crate::store::{ShardSet, Slice, SnapshotId};

pub struct Downstream {
    backlog: Backlog,
    /// One for each replica, of Redis too.
    feeds: Vec<Feed>,
    /// Each joins the feeds of all shards into the one stream that a Redis replica takes.
    redis_feeds: Vec<RedisFeed>,
    actors: Actors,
    coalescer: Coalescer,
    /// Those that came before the outcome of the barrier that granted their sync.
    early_links: Vec<(SocketId, Arc<Replica>)>,
}

impl Downstream {
    pub fn new(env: &Env<impl Host>) -> Downstream {
        Downstream {
            backlog: Backlog::new(env.shared.backlog_written.clone(), env.server.config.backlog_size),
            feeds: Vec::new(),
            redis_feeds: Vec::new(),
            actors: Actors::default(),
            coalescer: Coalescer::default(),
            early_links: Vec::new(),
        }
    }

    pub fn backlog(&mut self) -> &mut Backlog {
        &mut self.backlog
    }

    #[inline]
    pub fn feeds(&self) -> &[Feed] {
        &self.feeds
    }

    #[inline]
    pub fn bytes_held(&self) -> usize {
        self.backlog.bytes_held() + self.feeds.iter().map(Feed::unsent).sum::<usize>()
    }

    #[inline]
    fn feed_on(&mut self, socket: SocketId) -> Option<&mut Feed> {
        self.feeds.iter_mut().find(|feed| feed.socket() == Some(socket))
    }

    fn redis_feed_on(&mut self, socket: SocketId) -> Option<&mut RedisFeed> {
        self.redis_feeds.iter_mut().find(|feed| feed.socket() == Some(socket))
    }

    #[inline]
    pub fn has(&self, socket: SocketId) -> bool {
        self.feeds.iter().any(|feed| feed.socket() == Some(socket))
            || self.redis_feeds.iter().any(|feed| feed.socket() == Some(socket))
    }

    #[inline]
    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], now: Moment) {
        if let Some(feed) = self.feed_on(socket) {
            feed.handle_bytes(bytes, now);
        } else if let Some(feed) = self.redis_feed_on(socket) {
            feed.handle_bytes(bytes, now);
        }
    }

    #[inline]
    pub fn handle_sent(&mut self, socket: SocketId, now: Moment) {
        if let Some(feed) = self.feed_on(socket) {
            feed.handle_sent();
        } else if let Some(feed) = self.redis_feed_on(socket) {
            feed.handle_sent(now);
        }
    }

    pub fn handle_closed(&mut self, socket: SocketId, why: &dyn Display) {
        if let Some(feed) = self.feed_on(socket) {
            feed.replica.drop_links(&why.to_string());
        } else if let Some(feed) = self.redis_feed_on(socket) {
            feed.replica.drop_links(&why.to_string());
        }
    }

    pub fn handle_link(&mut self, socket: SocketId, replica: Arc<Replica>, env: &mut Env<impl Host>) {
        let is_vacant =
            |fed: &Arc<Replica>, socket: Option<SocketId>| Arc::ptr_eq(fed, &replica) && socket.is_none();
        if env.is_at_barrier {
            self.early_links.push((socket, replica));
        } else if let Some(feed) =
            self.redis_feeds.iter_mut().find(|feed| is_vacant(&feed.replica, feed.socket()))
        {
            feed.attach(socket, &mut self.actors);
        } else if let Some(feed) = self
            .feeds
            .iter_mut()
            .find(|feed| replica.redis.is_none() && is_vacant(&feed.replica, feed.socket()))
        {
            feed.attach(socket, &mut self.actors);
        } else {
            env.host.close(socket);
        }
    }

    /// Takes up what a barrier has decided, so a new feed starts exactly at its offset.
    pub fn adopt(
        &mut self,
        before: &ServerState,
        change: &Change,
        slice: &mut Slice,
        env: &mut Env<impl Host>,
    ) {
        let server = &*change.server;
        self.backlog.resize(server.config.backlog_size);
        if (server.dataset_id, server.recording) != (before.dataset_id, before.recording) {
            self.backlog
                .restart_at(change.backfill.as_ref().map_or(change.offset, |backfill| backfill.floor));
        }
        if let Some(backfill) = change.backfill.as_ref().filter(|_| env.is_first_shard() && server.recording)
        {
            backfill.frames.iter().for_each(|(offset, frame)| self.backlog.push(*offset, frame));
        }
        if !server.knows_same_replicas(before) {
            self.feeds.iter_mut().for_each(|feed| feed.tell_siblings(&server.news()));
        }
        if server.config.failover.sync_replicas != before.config.failover.sync_replicas {
            self.feeds.iter_mut().for_each(|feed| feed.tell_settings(&server.news()));
        }
        let is_new = |replica: &&Arc<Replica>| {
            !before.replicas.attached().iter().any(|known| Arc::ptr_eq(known, replica))
        };
        server
            .replicas
            .attached()
            .iter()
            .filter(is_new)
            .for_each(|replica| self.start_feed(replica.clone(), slice, env));
        mem::take(&mut self.early_links)
            .into_iter()
            .for_each(|(socket, replica)| self.handle_link(socket, replica, env));
        let users = &server.config.access.users;
        for replica in server.replicas.live().take_while(|_| !users.is_same_as(&before.config.access.users)) {
            if replica.session.login.user().is_some_and(|user| users.with_id(user.id).is_none()) {
                replica.drop_links("its user has been deleted");
            }
        }
    }

    fn start_feed(&mut self, replica: Arc<Replica>, slice: &mut Slice, env: &Env<impl Host>) {
        let (news, now) = (env.server.news(), env.now.moment);
        if replica.redis.as_ref().is_some_and(|stream| stream.shard == env.id) {
            self.redis_feeds.push(RedisFeed::new(replica.clone(), &env.server.config, now));
        }
        match replica.sync {
            // A Redis replica gets its snapshot as a file.
            SyncKind::Full if replica.redis.is_none() => {
                self.feeds.push(Feed::full(replica, &news, slice, now))
            }
            _ if replica.start < self.backlog.floor() => replica.drop_links("the backlog has moved on"),
            _ => self.feeds.push(Feed::partial(replica, &news, &self.backlog, now)),
        }
    }

    #[inline]
    pub fn publish(&mut self, offset: Offset, frame: &[u8], server: &ServerState) {
        if server.recording {
            self.backlog.push(offset, frame);
        }
        self.feeds.iter_mut().for_each(|feed| feed.put_frame(frame));
    }

    /// The same, with one copy of the frame for the backlog and all feeds.
    pub fn publish_shared(&mut self, offset: Offset, frame: Bytes, server: &ServerState) {
        self.feeds.iter_mut().for_each(|feed| feed.put_shared_frame(&frame));
        if server.recording {
            self.backlog.push_shared(offset, frame);
        }
    }

    #[inline]
    pub fn has_room_for_snapshot(&self) -> bool {
        self.feeds.iter().any(Feed::has_room_for_chunk)
    }

    pub fn needs_snapshot(&self, id: SnapshotId) -> bool {
        self.feeds.iter().any(|feed| SnapshotId::FullSync(feed.replica.token) == id && feed.is_in_snapshot())
    }

    /// Takes one step of each, which needs no ticket.
    #[inline]
    pub fn feed_snapshots(&mut self, slice: &mut Slice, env: &Env<impl Host>) {
        for feed in self.feeds.iter_mut().filter(|feed| feed.has_room_for_chunk()) {
            feed.queue_chunk(slice, env.placement.slots_of(ShardSet::of(env.id)));
        }
    }

    /// Records what this shard's actors have heard, and wakes the other shards that it matters to.
    pub fn take_acknowledgements(&mut self, env: &mut Env<impl Host>) {
        while let Some(LinkEvent { token, ack, wants_events, own_sync_replicas }) = self.actors.poll_event() {
            let Some(replica) =
                self.feeds.iter().map(|feed| &feed.replica).find(|replica| replica.token == token)
            else {
                continue;
            };
            replica.hear(env.now.moment);
            if let Some(own) = own_sync_replicas {
                let (address, count) = (&replica.address, env.server.config.failover.sync_replicas);
                tracing::warn!(
                    "Replica {address} has sync-replicas {own}, and this server {count}. That holds if it is promoted"
                );
            }
            if wants_events {
                env.shared.sequencer.want_events(env.now.moment + EVENTS_REQUEST_LASTS);
                // It passes the request on, if this server is a replica too.
                env.wake_first_shard();
            }
            match ack {
                Some(Ack { applied: None, .. }) => {}
                Some(Ack { applied: Some(offset), synced }) if offset <= env.shared.offset() => {
                    let (before, has_synced) = (replica.acknowledge(offset), replica.note_synced(synced));
                    // Now, as the replica may be gone by the time that the other shards look.
                    env.server.confirmed_offset();
                    let sequencer = &env.shared.sequencer;
                    let is_concerned = |&shard: &usize| {
                        before < Some(offset) && sequencer.may_release(shard, before, offset)
                            || (has_synced || before.is_none()) && sequencer.awaits_syncs(shard)
                    };
                    for shard in env.placement.all().without(env.id).iter().filter(is_concerned) {
                        env.host.wake(shard);
                    }
                }
                _ => replica.drop_links("it sent something other than a valid acknowledgement"),
            }
        }
    }

    pub fn tick(&mut self, env: &Env<impl Host>) {
        let (now, timeout) = (env.now.moment, env.server.config.repl_timeout);
        self.backlog.trim();
        self.feeds.iter_mut().for_each(|feed| feed.tick(timeout, now));
        self.redis_feeds.iter_mut().for_each(|feed| feed.tick(timeout, now));
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        self.coalescer.next_deadline()
    }

    #[inline]
    pub fn flush(&mut self, waits: &WaitCommands, env: &mut Env<impl Host>) {
        let (sync_wanted, now) = (waits.replica_sync_wanted(), env.now.moment);
        if !self.redis_feeds.is_empty() || self.feeds.iter().any(|feed| feed.replica.redis.is_some()) {
            self.feed_redis_replicas(sync_wanted, env);
        }
        let queued = self.feeds.iter().map(Feed::queued).max().unwrap_or(0);
        let keeps_back = self.coalescer.keeps_back(queued, !waits.waiters().is_empty(), env);
        self.feeds.retain_mut(|feed| {
            if feed.is_too_far_behind(&env.server.config.output_limits.replica, now)
                && !feed.replica.is_dropped()
            {
                feed.replica.drop_links("it is further behind than client-output-buffer-limit allows");
                env.stats.output_limit_disconnections += 1;
            }
            feed.request_sync(sync_wanted);
            let is_dropped = feed.replica.is_dropped();
            match feed.socket() {
                Some(socket) if is_dropped => env.host.close(socket),
                _ if keeps_back => {}
                _ => env.stats.replication_bytes_out += feed.flush(&mut env.host, now) as u64,
            }
            !is_dropped
        });
    }

    fn feed_redis_replicas(&mut self, sync_wanted: Offset, env: &mut Env<impl Host>) {
        let now = env.now.moment;
        for feed in self.feeds.iter_mut().filter(|feed| !feed.replica.is_dropped()) {
            let replica = feed.replica.clone();
            let Some(stream) = &replica.redis else { continue };
            feed.request_sync(sync_wanted);
            if let Some(bytes) = feed.take_queued(now) {
                stream.inbox.push((env.id, bytes));
                (stream.shard != env.id).then(|| env.host.wake(stream.shard));
            }
        }
        for feed in self.redis_feeds.extract_if(.., |feed| feed.replica.is_dropped()) {
            feed.close(&mut env.host);
        }
        for feed in &mut self.redis_feeds {
            env.stats.replication_bytes_out +=
                feed.flush(&env.server.config.rules.thresholds, &mut env.host, now) as u64;
        }
    }
}
