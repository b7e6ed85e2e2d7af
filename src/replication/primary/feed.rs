//! One shard's link to one replica, from the sending end: a snapshot or the backlog, then live frames.
//!
//! A replica is dropped when its links are too far behind. Bytes that it could not have taken sooner are
//! forgiven: as many as its snapshot or catch-up held, and its largest frame. So a full sync finishes
//! whenever the link is faster than the writes, and no single write is too large.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::link::ReplicaLink;
use crate::base::Offset;
use crate::base::time::Moment;
use crate::config::OutputLimit;
use crate::net::{Network, SocketId};
use crate::protocol::Output;
use crate::replication::heartbeat::Heartbeat;
use crate::replication::local::PrimaryNews;
use crate::replication::wire::{Header, Kind, compress_chunk};
use crate::replication::{Actors, Backlog, EffectsVersion, Replica};
use crate::store::{Slice, SlotRange, SnapshotId};

const MIN_CHUNK: usize = 64 * 1024;
const MAX_CHUNK: usize = 2 << 20;
/// A snapshot runs this many times faster than the writes, which bounds what they make it set aside.
const SNAPSHOT_PACE: usize = 4;
/// Smaller changes of lag are not worth a write to memory that all shards share.
const LAG_STEP: u64 = 64 * 1024;

pub struct Feed {
    pub replica: Arc<Replica>,
    link: ReplicaLink,
    /// While the snapshot runs: the frames that follow it.
    behind_snapshot: Option<Output>,
    written_since_chunk: usize,
    sync_requested: Offset,
    sync_bytes: usize,
    largest_frame: usize,
    reported_lag: i64,
    over_soft_limit_since: Option<Moment>,
}

fn siblings_message(news: &PrimaryNews, replica: &Replica) -> Vec<u8> {
    let others = news.replicas.iter().filter(|&other| *other != replica.address && other.port != 0);
    let lines: String = others.map(|other| format!("{} {}\n", other.host, other.port)).collect();
    let parts = news.outranks_redis.into();
    let header =
        Header { offset: Offset(news.serial), parts, len: lines.len(), ..Header::bare(Kind::Siblings) };
    [&header.encode(), lines.as_bytes()].concat()
}

fn settings_message(news: &PrimaryNews) -> Vec<u8> {
    let lines = format!("sync-replicas {}\n", news.sync_replicas);
    let header =
        Header { offset: Offset(news.serial), parts: 1, len: lines.len(), ..Header::bare(Kind::Heartbeat) };
    [&header.encode(), lines.as_bytes()].concat()
}

impl Feed {
    fn new(replica: Arc<Replica>, news: &PrimaryNews, now: Moment) -> Feed {
        let mut link = ReplicaLink::new(now);
        // The replica keeps quiet until it hears this, so nothing is lost while a socket changes shards.
        link.sender.queued.put(&siblings_message(news, &replica));
        link.sender.queued.put(&settings_message(news));
        Feed {
            replica,
            link,
            behind_snapshot: None,
            written_since_chunk: 0,
            sync_requested: Offset(0),
            sync_bytes: 0,
            largest_frame: 0,
            reported_lag: 0,
            over_soft_limit_since: None,
        }
    }

    pub fn full(replica: Arc<Replica>, news: &PrimaryNews, slice: &mut Slice, now: Moment) -> Feed {
        slice.start_snapshot(SnapshotId::FullSync(replica.token));
        Feed { behind_snapshot: Some(Output::default()), ..Feed::new(replica, news, now) }
    }

    pub fn partial(replica: Arc<Replica>, news: &PrimaryNews, backlog: &Backlog, now: Moment) -> Feed {
        let mut feed = Feed::new(replica, news, now);
        if feed.replica.admit(|| backlog.version_after(feed.replica.start)) {
            backlog.replay_after(feed.replica.start, &mut feed.link.sender.queued);
        }
        feed.sync_bytes = feed.link.sender.unsent();
        feed
    }

    pub fn socket(&self) -> Option<SocketId> {
        self.link.socket()
    }

    pub fn attach(&mut self, socket: SocketId, actors: &mut Actors) {
        self.link.attach(socket, &self.replica, actors);
    }

    pub fn handle_bytes(&mut self, bytes: &[u8], now: Moment) {
        self.link.receive(bytes, now);
    }

    pub fn handle_sent(&mut self) {
        self.link.sender.handle_sent();
    }

    #[inline]
    pub fn put_frame(&mut self, frame: &[u8]) {
        if self.admit(frame) {
            self.stream(frame.len()).put(frame);
        }
    }

    /// For a frame that is too large to be worth copying.
    pub fn put_shared_frame(&mut self, frame: &Bytes) {
        if self.admit(frame) {
            self.stream(frame.len()).put_shared(frame.clone());
        }
    }

    #[inline]
    fn admit(&self, message: &[u8]) -> bool {
        self.replica.admit(|| EffectsVersion::of_effects(&message[Header::LEN..]))
    }

    /// Where a frame of `len` bytes is to be put.
    #[inline]
    fn stream(&mut self, len: usize) -> &mut Output {
        self.largest_frame = self.largest_frame.max(len);
        self.written_since_chunk = self.written_since_chunk.saturating_add(len);
        self.behind_snapshot.as_mut().unwrap_or(&mut self.link.sender.queued)
    }

    pub fn tell_siblings(&mut self, news: &PrimaryNews) {
        self.link.sender.queued.put(&siblings_message(news, &self.replica));
    }

    pub fn tell_settings(&mut self, news: &PrimaryNews) {
        self.link.sender.queued.put(&settings_message(news));
    }

    #[inline]
    pub fn request_sync(&mut self, offset: Offset) {
        if offset > self.sync_requested {
            self.sync_requested = offset;
            self.link.sender.queued.put(&Header { offset, ..Header::bare(Kind::SyncRequest) }.encode());
        }
    }

    pub fn is_in_snapshot(&self) -> bool {
        self.behind_snapshot.is_some()
    }

    pub fn has_room_for_chunk(&self) -> bool {
        self.is_in_snapshot()
            && self.socket().is_some()
            && self.link.sender.queued.len() < MIN_CHUNK
            && !self.replica.is_dropped()
    }

    pub fn queue_chunk(&mut self, slice: &mut Slice, slots: SlotRange) {
        let len = std::mem::take(&mut self.written_since_chunk)
            .saturating_mul(SNAPSHOT_PACE)
            .clamp(MIN_CHUNK, MAX_CHUNK);
        let mut chunk = Vec::with_capacity(len + len / 4);
        chunk.resize(Header::LEN, 0);
        let complete = slice.read_snapshot(SnapshotId::FullSync(self.replica.token), &mut chunk, len);
        if !self.admit(&chunk) {
            return;
        }
        let header = Header { slots, len: chunk.len() - Header::LEN, ..Header::bare(Kind::SnapshotChunk) };
        chunk[..Header::LEN].copy_from_slice(&header.encode());
        self.sync_bytes += chunk.len();
        let compressed = self.replica.takes_lz4.then(|| compress_chunk(header, &chunk[Header::LEN..]));
        let chunk = compressed.flatten().unwrap_or(chunk);
        self.link.sender.queued.put_shared(chunk.into());
        if let Some(mut frames) = self.behind_snapshot.take_if(|_| complete) {
            self.link.sender.queued.put(&Header::bare(Kind::SnapshotEnd).encode());
            frames.move_to(&mut self.link.sender.queued, frames.len());
        }
    }

    pub fn tick(&mut self, timeout: Duration, now: Moment) {
        if self.link.heartbeat.has_timed_out(timeout, now) {
            self.replica.drop_links("it has been silent for longer than repl-timeout");
        } else if self.link.is_heartbeat_due(now) {
            self.link.sender.queued.put(&Header::bare(Kind::Heartbeat).encode());
        }
    }

    /// Returns how many bytes it gave the network.
    pub fn flush(&mut self, network: &mut impl Network, now: Moment) -> usize {
        self.link.flush(network, now)
    }

    /// In place of `flush`, for a replica whose links are merged on this server.
    pub fn take_queued(&mut self, now: Moment) -> Option<Bytes> {
        self.link.heartbeat = Heartbeat::new(now);
        let len = self.link.sender.queued.len();
        (len > 0).then(|| self.link.sender.queued.copy_to_bytes(len))
    }

    pub fn queued(&self) -> usize {
        self.link.sender.queued.len()
    }

    pub fn unsent(&self) -> usize {
        self.link.sender.unsent() + self.behind_snapshot.as_ref().map_or(0, Output::len)
    }

    pub fn last_heard(&self) -> Moment {
        self.link.heartbeat.last_heard
    }

    pub fn is_too_far_behind(&mut self, limit: &OutputLimit, now: Moment) -> bool {
        let unsent = self.unsent();
        self.largest_frame = self.largest_frame.min(unsent);
        if self.sync_bytes > unsent && self.replica.acknowledged().is_some() {
            self.sync_bytes = unsent;
        }
        let change = unsent as i64 - (self.sync_bytes + self.largest_frame) as i64 - self.reported_lag;
        let reported = if change.unsigned_abs() >= LAG_STEP { change } else { 0 };
        self.reported_lag += reported;
        let lag = self.replica.add_lag(reported) + change - reported;
        limit.is_exceeded(lag.max(0) as usize, &mut self.over_soft_limit_since, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Session;
    use crate::base::{ClientId, Id, ReplicaToken};
    use crate::net::{Address, Endpoint, Peer};
    use crate::replication::SyncKind;
    use crate::store::{Effect, KeyHasher, Thresholds, Use};

    const NOW: Moment = Moment(1);
    const NEWS: PrimaryNews =
        PrimaryNews { serial: 0, replicas: Vec::new(), outranks_redis: false, sync_replicas: 0 };

    fn first_release(sync: SyncKind) -> Arc<Replica> {
        let (run_id, address) = (Id::random(&mut fastrand::Rng::with_seed(0)), Address::Unix(""));
        let session = Session::new(ClientId(1), Peer { remote: address, local: address, fd: 0 }, NOW);
        let mut replica = Replica::new(
            ReplicaToken(1),
            run_id,
            Endpoint::new("replica", 1).unwrap(),
            session,
            sync,
            Offset(0),
        );
        replica.effects = EffectsVersion::FIRST;
        Arc::new(replica)
    }

    fn put(db: usize) -> Effect<'static> {
        Effect::Put { db, key: b"k", value: b"v", deadline: None }
    }

    fn frame(offset: u64, db: usize) -> Vec<u8> {
        let mut effects = Vec::new();
        put(db).encode(&mut effects);
        let header = Header { offset: Offset(offset), len: effects.len(), ..Header::bare(Kind::Frame) };
        [&header.encode()[..], &effects].concat()
    }

    #[test]
    fn an_older_replica_is_sent_no_backlog_or_snapshot_that_it_cannot_take_and_nothing_after() {
        let empty = Feed::new(first_release(SyncKind::Partial), &NEWS, NOW).unsent();
        for (db, is_too_new) in [(15, false), (16, true)] {
            let mut backlog = Backlog::new(Arc::default(), 1 << 20);
            backlog.push_shared(Offset(1), frame(1, db).into());
            let partial = Feed::partial(first_release(SyncKind::Partial), &NEWS, &backlog, NOW);

            let mut slice = Slice::new(KeyHasher::new([0; 4]));
            slice.apply(&put(db), &Thresholds::default(), Use::default());
            let mut full = Feed::full(first_release(SyncKind::Full), &NEWS, &mut slice, NOW);
            full.queue_chunk(&mut slice, SlotRange::default());

            for mut feed in [partial, full] {
                feed.put_frame(&frame(2, 0));
                let found =
                    [feed.unsent() == empty, feed.replica.is_dropped(), feed.replica.outdated().is_some()];
                assert_eq!(found, [is_too_new; 3], "{} sync of database {db}", feed.replica.sync);
            }
        }
    }
}
