//! The link to a Redis replica: an RDB file, and then all shards' frames as one stream of commands.
//!
//! Each shard keeps an ordinary `Feed` for the replica and passes on what that would have sent. Here the
//! batches are put together as a Quorate replica would, and the byte offset at which each ends is noted.
//! Redis only ever stands between two transactions, so its acknowledgements turn back into offsets.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use bytes::Bytes;

use super::translate::Translator;
use super::unsynced::Unsynced;
use super::{RedisStream, TOO_OLD};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::config::Config;
use crate::net::{Network, SocketId};
use crate::protocol::{Args, Input, Output, Parser};
use crate::replication::primary::link::ReplicaLink;
use crate::replication::replica::assembler::Assembler;
use crate::replication::wire::Ack;
use crate::replication::{Actors, Replica, SyncKind};
use crate::store::{Effects, Thresholds};

const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";
const SNAPSHOT_WINDOW: usize = 256 * 1024;
const MAX_REQUEST: usize = 4096;
const MAX_RESUME_POINTS: usize = 1 << 16;

pub struct RedisFeed {
    pub replica: Arc<Replica>,
    link: ReplicaLink,
    input: Input<MAX_REQUEST>,
    snapshot: Option<Box<Receiver<Bytes>>>,
    /// Redis finds the end of the file only if nothing follows it, so this waits for its first acknowledgement.
    behind_snapshot: Option<Output>,
    assembler: Assembler,
    translator: Translator,
    /// Where the replica may stand, in bytes and in batches, from its last acknowledgement on.
    points: VecDeque<(u64, Offset)>,
    /// The last of them.
    end: (u64, Offset),
    /// Where the last `GETACK` was put.
    asked_at: Option<(u64, Offset)>,
    unsynced: Unsynced<u64, Offset>,
    synced: Option<Offset>,
    has_log: bool,
    /// As in `Feed`, these two are forgiven.
    sync_bytes: usize,
    largest_batch: usize,
    reported_lag: i64,
}

fn stream_of(replica: &Replica) -> &RedisStream {
    replica.redis.as_ref().expect("it is a Redis replica")
}

impl RedisFeed {
    pub fn new(replica: Arc<Replica>, config: &Config, now: Moment) -> RedisFeed {
        let (stream, mut link) = (stream_of(&replica), ReplicaLink::new(now));
        let start = (stream.first_byte, replica.start);
        // The replica keeps quiet until it hears this, so nothing is lost while its socket is handed over.
        match replica.sync {
            _ if stream.is_listener => {}
            SyncKind::Full => {
                link.sender.queued.put(format!("+FULLRESYNC {} {}\r\n", replica.run_id, start.0).as_bytes())
            }
            SyncKind::Partial => {
                link.sender.queued.put(format!("+CONTINUE {}\r\n", replica.run_id).as_bytes())
            }
        }
        RedisFeed {
            link,
            input: Input::default(),
            snapshot: stream.snapshot.take(),
            behind_snapshot: (replica.sync == SyncKind::Full).then(Output::default),
            assembler: Assembler::new(config.shards, SyncKind::Partial, replica.start),
            translator: Translator::new(config.access.renames.clone(), stream.kind),
            points: [start].into(),
            end: start,
            asked_at: None,
            unsynced: Unsynced::default(),
            synced: None,
            has_log: false,
            sync_bytes: 0,
            largest_batch: 0,
            reported_lag: 0,
            replica,
        }
    }

    pub fn socket(&self) -> Option<SocketId> {
        self.link.socket()
    }

    pub fn attach(&mut self, socket: SocketId, actors: &mut Actors) {
        self.link.attach(socket, &self.replica, actors);
    }

    pub fn handle_sent(&mut self, now: Moment) {
        self.link.sender.handle_sent();
        if self.behind_snapshot.is_some() || stream_of(&self.replica).is_listener {
            self.link.heartbeat.last_heard = now;
        }
    }

    pub fn handle_bytes(&mut self, bytes: &[u8], now: Moment) {
        self.input.put(bytes);
        let ack = self.read_acknowledgements().unwrap_or_else(|| {
            self.replica.drop_links("it sent something other than a valid acknowledgement");
            self.input = Input::default();
            Ack::default()
        });
        self.link.receive(&ack.encode(), now);
    }

    fn read_acknowledgements(&mut self) -> Option<Ack> {
        let (mut spans, mut unquoted, mut ack) = (Vec::new(), Vec::new(), Ack::default());
        while let Some(request) =
            Parser::default().parse(&self.input, 0, MAX_REQUEST, &mut spans, &mut unquoted).ok()?
        {
            let bytes = self.input.take(request.end);
            let words: Vec<_> = Args::new(if request.inline { &unquoted } else { &bytes }, &spans).collect();
            let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
            let number = |word| Offset::parse(word).map(|offset| offset.0);
            match words[..] {
                // It sends blank lines while it loads.
                [] => {}
                [command, option, applied, ref rest @ ..] if is(command, "replconf") && is(option, "ack") => {
                    let synced = rest.get(1).filter(|_| is(rest[0], "fack")).copied().and_then(number);
                    ack = self.acknowledge(number(applied)?, synced)?;
                }
                _ => return None,
            }
            spans.clear();
        }
        (self.input.len() <= MAX_REQUEST).then_some(ack)
    }

    fn acknowledge(&mut self, applied: u64, synced: Option<u64>) -> Option<Ack> {
        let stream = stream_of(&self.replica);
        if self.snapshot.is_some() {
            return Some(Ack::default());
        }
        if let Some(mut commands) = self.behind_snapshot.take() {
            commands.move_to(&mut self.link.sender.queued, commands.len());
        }
        if stream.is_listener || applied < self.points[0].0 {
            return Some(Ack::default());
        } else if applied > self.end.0 {
            return None;
        }
        while self.points.get(1).is_some_and(|&(bytes, _)| bytes <= applied) {
            self.points.pop_front();
        }
        let (bytes, offset) = self.points[0];
        stream.acknowledged_bytes.store(bytes, SeqCst);
        self.unsynced.push(bytes, offset);
        (self.has_log, self.synced) = (synced.is_some(), self.unsynced.reach(synced));
        Some(Ack { applied: Some(offset), synced: self.synced })
    }

    fn note_put(&mut self, len: usize, offset: Offset) {
        self.end = (self.end.0 + len as u64, offset);
        if !stream_of(&self.replica).is_listener {
            self.points.push_back(self.end);
        }
    }

    fn put(&mut self, command: &[u8]) {
        self.link.sender.queued.put(command);
        self.note_put(command.len(), self.end.1);
    }

    /// One at a time: Redis acknowledges unasked only once a second.
    fn ask_for_acknowledgement(&mut self) {
        let is_answered = self.asked_at.is_none_or(|(bytes, _)| self.points[0].0 >= bytes);
        if is_answered && self.behind_snapshot.is_none() && !stream_of(&self.replica).is_listener {
            self.asked_at = Some(self.end);
            self.put(GETACK);
        }
    }

    pub fn tick(&mut self, timeout: Duration, now: Moment) {
        if self.link.heartbeat.has_timed_out(timeout, now) {
            self.replica.drop_links("it has been silent for longer than repl-timeout");
        } else if self.has_log && self.synced.unwrap_or_default() < self.assembler.sync_wanted {
            self.ask_for_acknowledgement();
        }
        if self.behind_snapshot.is_none() && self.link.is_heartbeat_due(now) {
            self.put(PING);
        }
    }

    fn merge(&mut self, thresholds: &Thresholds) -> Result<(), &'static str> {
        let replica = self.replica.clone();
        let stream = stream_of(&replica);
        if stream.resume_points.get().is_some() {
            return Ok(());
        }
        // Whatever comes meanwhile wakes this shard again.
        for (shard, bytes) in (0..stream.inbox.len()).filter_map(|_| stream.inbox.pop()) {
            self.assembler.handle_bytes(shard, &bytes)?;
        }
        while let Some(delivery) = self.assembler.poll_batches()? {
            for frames in delivery.frames.chunk_by(|one, other| one.header.offset == other.header.offset) {
                let out = self.behind_snapshot.as_mut().unwrap_or(&mut self.link.sender.queued);
                let (before, offset) = (out.len(), frames[0].header.offset);
                let effects = frames.iter().flat_map(|frame| Effects(frame.effects()));
                if !self.translator.can_translate(effects.clone()) {
                    // Only a full sync gets it past this batch.
                    stream.resume_points.get_or_init(Vec::new);
                    return Err(TOO_OLD);
                }
                self.translator.translate(effects, thresholds, out);
                let len = out.len() - before;
                self.largest_batch = self.largest_batch.max(len);
                self.sync_bytes += if offset <= stream.granted_at { len } else { 0 };
                self.note_put(len, offset);
            }
        }
        Ok(())
    }

    fn read_snapshot(&mut self) {
        while let Some(snapshot) =
            self.snapshot.as_ref().filter(|_| self.link.sender.queued.len() < SNAPSHOT_WINDOW)
        {
            match snapshot.try_recv() {
                Ok(piece) => {
                    self.sync_bytes += piece.len();
                    self.link.sender.queued.put_shared(piece);
                }
                Err(TryRecvError::Empty) => return,
                Err(TryRecvError::Disconnected) => {
                    self.snapshot = None;
                    self.complete_snapshot();
                }
            }
        }
    }

    /// The replica stands at its first offset only once it has what the file could not carry.
    fn complete_snapshot(&mut self) {
        let withheld = &stream_of(&self.replica).withheld;
        let Some(later) = self.behind_snapshot.as_mut().filter(|_| !withheld.is_empty()) else { return };
        let mut commands = Output::default();
        Translator::new(self.translator.renames().clone(), stream_of(&self.replica).kind)
            .complete(std::iter::from_fn(|| withheld.pop()), &mut commands);
        let len = commands.len();
        later.move_to(&mut commands, later.len());
        (*later, self.sync_bytes) = (commands, self.sync_bytes + len);
        self.points.iter_mut().chain([&mut self.end]).for_each(|(bytes, _)| *bytes += len as u64);
    }

    /// Returns how many bytes it gave the network.
    pub fn flush(&mut self, thresholds: &Thresholds, network: &mut impl Network, now: Moment) -> usize {
        match self.merge(thresholds) {
            Ok(()) => {}
            Err(TOO_OLD) => self.replica.drop_links(TOO_OLD),
            Err(what) => self.replica.drop_links(&format!("no command of Redis can be made of this: {what}")),
        }
        self.read_snapshot();
        if self.asked_at.is_none_or(|(_, offset)| offset < self.end.1) {
            self.ask_for_acknowledgement();
        }
        self.report_lag();
        self.link.flush(network, now)
    }

    /// Each shard's `Feed` holds it against the limit.
    fn report_lag(&mut self) {
        let unsent = self.link.sender.unsent() + self.behind_snapshot.as_ref().map_or(0, Output::len);
        self.largest_batch = self.largest_batch.min(unsent);
        if self.behind_snapshot.is_none() {
            self.sync_bytes = self.sync_bytes.min(unsent);
        }
        let held = unsent + self.points.len() * size_of::<(u64, Offset)>();
        let lag = held as i64 - (self.sync_bytes + self.largest_batch) as i64;
        self.replica.add_lag(lag - std::mem::replace(&mut self.reported_lag, lag));
    }

    /// Leaves what a partial resync needs.
    pub fn close(mut self, network: &mut impl Network) {
        self.complete_snapshot();
        self.socket().into_iter().for_each(|socket| network.close(socket));
        let stream = stream_of(&self.replica);
        while stream.inbox.pop().is_some() {}
        stream.resume_points.get_or_init(|| self.points.into_iter().take(MAX_RESUME_POINTS).collect());
    }
}
