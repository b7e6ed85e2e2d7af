//! Following a Redis or Valkey primary, over one link after another.
//!
//! What can never be applied halts it, as another try would only meet the same. A repeated `REPLICAOF`
//! then starts a full sync.

use std::fmt::Display;
use std::mem;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;

use super::fetcher::Fetcher;
use super::link::{End, Link};
use super::sibling_poller::SiblingPoller;
use super::taint::Tracer;
use super::{Imported, RedisBatch, RedisChange, RedisTask};
use crate::access::Session;
use crate::base::time::{Moment, Now};
use crate::base::{ClientId, Offset, RedisPosition};
use crate::config::Config;
use crate::net::{Endpoint, Network, Peer, SocketId};
use crate::protocol::encode_request;
use crate::replication::backoff::Backoff;
use crate::replication::handshake::Intent;
use crate::replication::local::{LocalServer, LogMarks};
use crate::store::KeyHasher;

/// Full syncs that stand in for copying a key are spaced out up to this.
const SLOWEST_RESYNC: Duration = Duration::from_secs(300);

pub struct RedisFollower {
    primary: Endpoint,
    link: Option<Link>,
    sibling_poller: SiblingPoller,
    backoff: Backoff,
    is_halted: bool,
    needs_full_sync: bool,
    has_been_in_step: bool,
    /// In a `FAILOVER`: the other server is a primary already, so the answer that said so was lost.
    has_handed_over: bool,
    /// Whether an answer may have been lost. A later refusal then does not show that it has not taken over.
    may_have_been_granted: bool,
    /// When a key could last not be copied, and how long the full sync after the next such case is put off.
    resync: Option<(Moment, Duration)>,
    failed_repairs: u32,
    has_paused_primary: bool,
}

impl RedisFollower {
    pub fn new(primary: Endpoint, siblings: &[Endpoint], now: Moment) -> RedisFollower {
        RedisFollower {
            primary,
            link: None,
            sibling_poller: SiblingPoller::knowing(siblings, now),
            backoff: Backoff::new(),
            is_halted: false,
            needs_full_sync: false,
            has_been_in_step: false,
            has_handed_over: false,
            may_have_been_granted: false,
            resync: None,
            failed_repairs: 0,
            has_paused_primary: false,
        }
    }

    /// Why the last attempt ended, until one succeeds.
    pub fn last_failure(&self) -> Option<&str> {
        self.backoff.last_failure()
    }

    pub fn session(&self) -> Option<&Session> {
        self.link.as_ref()?.session()
    }

    /// The offset that the log must reach for there to be more to tell the primary.
    pub fn awaited_sync(&self) -> Option<Offset> {
        self.link.as_ref()?.awaited_sync()
    }

    /// The same for its writes.
    pub fn awaited_write(&self) -> Option<Offset> {
        self.link.as_ref()?.awaited_write()
    }

    fn link_on(&mut self, socket: SocketId) -> Option<&mut Link> {
        self.link.as_mut().filter(|link| link.has(socket))
    }

    fn fetcher_on(&mut self, socket: SocketId) -> Option<&mut Fetcher> {
        self.link.as_mut().map(|link| &mut link.fetcher).filter(|fetcher| fetcher.has(socket))
    }

    pub fn handle_connected(&mut self, socket: SocketId, peer: Peer, now: Moment) {
        self.fetcher_on(socket).into_iter().for_each(Fetcher::handle_connected);
        match self.link_on(socket) {
            Some(link) => link.handle_connected(peer, now),
            None => self.sibling_poller.handle_connected(socket),
        }
    }

    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], network: &mut impl Network, now: Moment) {
        let Some(link) = &mut self.link else { return };
        if link.has(socket) {
            link.handle_bytes(bytes, now);
        } else if link.fetcher.has(socket) {
            link.fetcher.handle_bytes(bytes, now);
        } else if self.sibling_poller.has(socket)
            && let Some(own) = link.own_address()
        {
            self.sibling_poller.handle_bytes(bytes, &own, network, now);
        }
    }

    pub fn handle_sent(&mut self, socket: SocketId) {
        self.fetcher_on(socket).into_iter().for_each(Fetcher::handle_sent);
        match self.link_on(socket) {
            Some(link) => link.handle_sent(),
            None => self.sibling_poller.handle_sent(socket),
        }
    }

    pub fn handle_closed(&mut self, socket: SocketId, why: impl Display, network: &mut impl Network) {
        if self.link_on(socket).is_some() {
            self.fail(why);
        } else if let Some(fetcher) = self.fetcher_on(socket) {
            fetcher.disconnect(network);
        } else if self.sibling_poller.has(socket) {
            self.sibling_poller.disconnect(network);
        }
    }

    /// The whole transactions that have arrived are still applied first.
    pub fn fail(&mut self, why: impl Display) {
        self.link.iter_mut().for_each(|link| link.fail(&why));
    }

    /// Nothing more is applied.
    pub fn halt(&mut self, why: String) {
        if let Some(link) = &mut self.link {
            link.halt(why);
        }
    }

    /// The rest of `batch`, from the position that has been applied, must wait for keys from the primary.
    pub fn inquire(&mut self, batch: &RedisBatch, applied: usize, tracer: Tracer) {
        self.link.iter_mut().for_each(|link| link.start_repair(&batch.bytes()[applied..], tracer));
    }

    pub fn tick(&mut self, timeout: Duration, now: Moment) {
        self.link.iter_mut().for_each(|link| link.tick(timeout, now));
    }

    /// Call only when the last task is over, so that `server` is settled.
    pub fn dial_if_due(
        &mut self,
        server: &LocalServer,
        new_client_id: impl FnOnce() -> ClientId,
        network: &mut impl Network,
        now: Moment,
    ) {
        self.is_halted &= !server.may_wipe;
        if self.link.is_some() || self.is_halted || !self.backoff.is_due(now) {
            return;
        }
        let request = self.sync_request(server);
        self.link = Some(Link::dial(&self.primary, server, request, new_client_id(), network, now));
    }

    /// The `PSYNC`, and the position that it asks to resume from.
    fn sync_request(&self, server: &LocalServer) -> (Option<RedisPosition>, Bytes) {
        let is_switching = server.intent == Intent::Switch;
        let heir =
            server.redis_replicas.iter().rfind(|replica| is_switching && replica.address == self.primary);
        let position = match heir {
            // After a forced failover it lacks writes that this server has.
            Some(heir) => {
                heir.redis.as_ref().filter(|_| heir.acknowledged() >= Some(server.offset)).map(|stream| {
                    RedisPosition { id: heir.run_id, bytes: stream.acknowledged_bytes.load(SeqCst), db: 0 }
                })
            }
            None => server.redis_position.copied().filter(|_| !self.needs_full_sync),
        };
        let id = heir.map(|heir| heir.run_id).or(position.map(|position| position.id));
        let mut words = vec![
            "PSYNC".into(),
            id.map_or("?".into(), String::from),
            position.map_or("-1".into(), |position| position.bytes.saturating_add(1).to_string()),
        ];
        words.extend(heir.filter(|_| !self.has_handed_over).map(|_| "FAILOVER".into()));
        (position, encode_request(&words))
    }

    /// Call only when the last task is over.
    pub fn poll_task(
        &mut self,
        hasher: &KeyHasher,
        network: &mut impl Network,
        now: Now,
    ) -> Option<RedisTask> {
        if let Some(siblings) = self.sibling_poller.take_news() {
            return Some(RedisTask::Change(RedisChange::Siblings(siblings)));
        }
        let link = self.link.as_mut()?;
        if link.has_paused_primary() && !mem::replace(&mut self.has_paused_primary, true) {
            tracing::warn!(
                "Results that only {} knows change faster than they can be copied, so it is asked to pause \
                 writes for a moment now and then",
                self.primary
            );
        }
        let task = match link.is_repairing() {
            true => link.poll_repair(&self.primary, &mut self.failed_repairs, network, now.moment),
            false => link.poll_task(!self.has_been_in_step, hasher, now),
        };
        let end = match task {
            Ok(Some(RedisTask::Change(change @ RedisChange::Resumed { .. }))) => {
                self.note_in_step("partial");
                return Some(RedisTask::Change(change));
            }
            Ok(Some(task)) => return Some(task),
            // The file may still load, and the stream is then resumed from there.
            Ok(None) if link.has_whole_file() => return None,
            Ok(None) => End::Lost(link.take_failure()?),
            Err(end) => end,
        };
        let had_begun = link.has_begun();
        self.may_have_been_granted |= link.session().is_some() && !matches!(end, End::Refused(_));
        self.disconnect(network);
        self.handle_end(end, had_begun, now.moment).map(RedisTask::Change)
    }

    fn handle_end(&mut self, end: End, had_begun: bool, now: Moment) -> Option<RedisChange> {
        self.backoff.schedule_retry(now);
        let (failure, change) = match end {
            End::Halted(why) => {
                let failure = format!("{why}. Repeat REPLICAOF to start again with a full sync");
                tracing::error!("Replication from {} has stopped: {failure}", self.primary);
                self.backoff.note_failure(failure);
                (self.is_halted, self.needs_full_sync) = (true, true);
                return Some(RedisChange::Halted);
            }
            End::Refused(refusal) if refusal.0.starts_with("ERR PSYNC FAILOVER can") => {
                self.has_handed_over = true;
                return None;
            }
            End::Refused(refusal) => (
                format!("it answered \"{}\"", refusal.0),
                (!self.may_have_been_granted).then_some(RedisChange::Refused),
            ),
            End::Unsure(why) => {
                let recent = self.resync.filter(|&(last, _)| now.since(last) < 2 * SLOWEST_RESYNC);
                let delay = recent.map_or(Backoff::SHORTEST, |(_, delay)| delay);
                self.resync = Some((now, (2 * delay).clamp(Backoff::LONGEST, SLOWEST_RESYNC)));
                self.backoff.retry_at(now + delay);
                self.needs_full_sync = true;
                let failure = format!(
                    "the result of a command must be copied from it, but {why}. A full sync follows in {} s, which \
                     the rights ~* +multi +exec +info +select +dump +pexpiretime +client|pause would spare",
                    delay.as_secs()
                );
                (failure, Some(RedisChange::Lost))
            }
            End::Lost(why) => (why, had_begun.then_some(RedisChange::Lost)),
        };
        self.backoff.log_failure(&self.primary, failure);
        change
    }

    fn note_in_step(&mut self, sync: &str) {
        tracing::info!("In step with the Redis or Valkey at {} after a {sync} sync", self.primary);
        self.backoff.note_success();
        (self.has_been_in_step, self.needs_full_sync) = (true, false);
    }

    /// Call after `RedisChange::Loaded`, and follow with `handle_adopted` or `halt`.
    pub fn take_loaded(&mut self) -> Option<Imported> {
        self.link.as_mut()?.take_loaded()
    }

    pub fn handle_adopted(&mut self, position: RedisPosition, offset: Offset) {
        self.note_in_step("full");
        self.handle_applied(position, offset);
    }

    /// Where the next batch starts, whom it comes from, and the settings that it is to run under.
    pub fn terms(&self) -> Option<(RedisPosition, Session, Rc<Config>)> {
        self.link.as_ref()?.batch_context()
    }

    pub fn handle_applied(&mut self, position: RedisPosition, offset: Offset) {
        self.link.iter_mut().for_each(|link| link.handle_applied(position, offset));
    }

    /// Acknowledges unasked, as far as the log has it.
    pub fn flush(&mut self, log: LogMarks, network: &mut impl Network, now: Moment) {
        let Some(link) = self.link.as_mut().filter(|link| link.session().is_some()) else { return };
        if link.is_following() {
            link.acknowledge(log);
            link.fetcher.flush(network, now);
            self.sibling_poller.flush(&self.primary, link.login(), network, now);
        }
        link.flush(network, now);
    }

    pub fn disconnect(&mut self, network: &mut impl Network) {
        self.link.take().into_iter().for_each(|link| link.close(network));
        self.sibling_poller.disconnect(network);
    }
}
