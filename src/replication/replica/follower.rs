//! A replica's connection to its primary: it hands on what the links bring as tasks for the order, acknowledges
//! each when it is done, and starts over when anything goes wrong.

use std::fmt::Display;

use super::attempt::Attempt;
use super::stream::Stream;
use crate::access::Session;
use crate::base::time::Moment;
use crate::base::{ClientId, Offset, Position};
use crate::config::Config;
use crate::net::{Endpoint, Network, Peer, SocketId};
use crate::replication::backoff::Backoff;
use crate::replication::exchange::Refusal;
use crate::replication::handshake::{CATCHING_UP, Caller, Intent, Open};
use crate::replication::heartbeat::Heartbeat;
use crate::replication::local::{LocalServer, LogMarks};
use crate::replication::wire::{EVENTS_REQUEST, encode_own_sync_replicas};
use crate::replication::{EffectsVersion, FollowerTask, Transition};

pub struct Follower {
    primary: Endpoint,
    attempt: Option<Attempt>,
    backoff: Backoff,
    /// Whether it is a copy to catch up from, which is given less time and one try.
    is_source: bool,
    /// A source's position, if all of its data is to be copied because the two have no history in common.
    pub copies: Option<Position>,
    /// Whether the primary may have acted on a request. A later refusal then does not show that it has not taken over.
    may_have_been_granted: bool,
    may_be_redis: bool,
}

impl Follower {
    pub fn new(primary: Endpoint) -> Follower {
        Follower {
            primary,
            attempt: None,
            backoff: Backoff::new(),
            is_source: false,
            copies: None,
            may_have_been_granted: false,
            may_be_redis: true,
        }
    }

    pub fn for_catching_up(source: Endpoint) -> Follower {
        Follower { is_source: true, ..Follower::new(source) }
    }

    /// Why the last attempt ended, until one succeeds.
    pub fn last_failure(&self) -> Option<&str> {
        self.backoff.last_failure()
    }

    fn stream(&self) -> Option<&Stream> {
        self.attempt.as_ref()?.stream.as_ref()
    }

    pub fn is_following(&self) -> bool {
        self.stream().is_some_and(Stream::is_following)
    }

    /// How far the primary has asked for the log to be synced.
    pub fn sync_wanted(&self) -> Offset {
        self.stream().map_or(Offset(0), Stream::sync_wanted)
    }

    /// The offset up to which the log must be written for there to be more to tell the primary.
    pub fn awaited_write(&self) -> Option<Offset> {
        self.stream()?.awaited_write()
    }

    /// The same for its syncs.
    pub fn awaited_sync(&self) -> Option<Offset> {
        self.stream()?.ack().synced.map(Offset::next)
    }

    /// Stands for all the links in `CLIENT LIST`.
    pub fn session(&self) -> Option<&Session> {
        self.attempt.as_ref()?.session()
    }

    pub fn handle_connected(&mut self, socket: SocketId, peer: Peer, now: Moment) {
        self.attempt.iter_mut().for_each(|attempt| attempt.handle_connected(socket, peer, now));
    }

    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], network: &mut impl Network, now: Moment) {
        self.attempt.iter_mut().for_each(|attempt| attempt.handle_bytes(socket, bytes, network, now));
    }

    pub fn handle_sent(&mut self, socket: SocketId) {
        self.attempt.iter_mut().for_each(|attempt| attempt.handle_sent(socket));
    }

    pub fn handle_closed(&mut self, socket: SocketId, why: impl Display) {
        self.attempt.iter_mut().for_each(|attempt| attempt.handle_closed(socket, &why));
    }

    /// The whole batches that have arrived are still applied first.
    pub fn fail(&mut self, why: impl Display) {
        self.attempt.iter_mut().for_each(|attempt| attempt.fail(&why));
    }

    pub fn tick(&mut self, config: &Config, now: Moment) {
        let (timeout, setting) = match self.is_source {
            // Heartbeats come more often than this.
            true => (config.failover.catch_up_timeout.max(Heartbeat::INTERVAL * 2), "catch-up-timeout"),
            false => (config.repl_timeout, "repl-timeout"),
        };
        self.attempt.iter_mut().for_each(|attempt| attempt.tick(timeout, setting, now));
    }

    /// Call only when the last task is over, so that `server` is settled.
    pub fn dial_if_due(
        &mut self,
        server: &LocalServer,
        new_client_id: impl FnOnce() -> ClientId,
        network: &mut impl Network,
        now: Moment,
    ) {
        if self.attempt.is_some() || !self.backoff.is_due(now) {
            return;
        }
        let (position, intent) = match self.copies.clone() {
            Some(position) => (position, Intent::Copy),
            None => (server.position(), server.intent),
        };
        let caller = Caller::new(server, position);
        let member = server.member.map(|(member, _)| member).filter(|_| !self.is_source);
        let open = Open {
            caller,
            intent,
            is_assigned: server.is_assigned,
            effects: EffectsVersion::NEWEST,
            member,
            takes_lz4: true,
        };
        self.may_be_redis = server.expected_history.is_none();
        self.attempt = Some(Attempt::dial(&self.primary, server, &open, new_client_id(), network, now));
    }

    /// Call only when the last task is over.
    pub fn poll_task(&mut self, network: &mut impl Network, now: Moment) -> Option<FollowerTask> {
        let attempt = self.attempt.as_mut()?;
        if let Some(task) = attempt.poll_task() {
            if let FollowerTask::Change(Transition::Resumed(_) | Transition::Loaded(..)) = task {
                let sync = attempt.stream.as_ref()?.sync();
                tracing::info!("In step with {} after a {sync} sync", self.primary);
                self.backoff.note_success();
            }
            return Some(task);
        }
        let (failure, refusal) = attempt.take_failure()?;
        self.may_have_been_granted |=
            attempt.stream.is_some() || attempt.session().is_some() && refusal.is_none();
        let had_begun = self.stream().is_some_and(Stream::has_begun);
        self.disconnect(network);
        if self.is_source {
            self.backoff.note_failure(failure);
        } else if self.may_be_redis && refusal.as_ref().is_some_and(Refusal::is_of_unknown_command) {
            return Some(FollowerTask::TryRedis);
        } else {
            self.backoff.log_failure(&self.primary, failure);
        }
        let is_put_off = refusal.as_ref().is_some_and(|refusal| refusal.has_code(CATCHING_UP));
        if is_put_off {
            self.backoff.reset_delay();
        }
        self.backoff.schedule_retry(now);
        let refused =
            refusal.filter(|_| !is_put_off && !self.may_have_been_granted).map(|_| Transition::Refused);
        // For a source, even a link that never began must make work, so that the next one is tried at once.
        (had_begun || self.is_source).then_some(Transition::Lost).or(refused).map(FollowerTask::Change)
    }

    pub fn handle_task_done(&mut self) {
        if let Some(stream) = self.attempt.as_mut().and_then(|attempt| attempt.stream.as_mut()) {
            stream.handle_task_done();
        }
    }

    /// Acknowledges what has been applied, as far as the log has it.
    #[inline]
    pub fn acknowledge(&mut self, log: LogMarks) {
        let Some((stream, link)) = self.attempt.as_mut().and_then(Attempt::reply_link) else { return };
        if let Some(ack) = stream.advance_ack(log) {
            link.replace_queued(&ack.encode());
        }
    }

    /// Logs a difference between the two values of `sync-replicas`, and has the primary log it. Call just before `flush`.
    #[inline]
    pub fn compare_sync_replicas(&mut self, own: usize) {
        let Some((stream, link)) = self.attempt.as_mut().and_then(Attempt::reply_link) else { return };
        if link.is_free()
            && !self.is_source
            && let Some(count) = stream.take_differing_sync_replicas(own)
        {
            tracing::warn!(
                "This replica has sync-replicas {own}, and its primary {count}. Its own holds if it is promoted"
            );
            link.queue(&encode_own_sync_replicas(own));
        }
    }

    /// Call just before `flush`, for as long as keyspace events are wanted.
    pub fn wish_for_events(&mut self, now: Moment) {
        let Some((stream, link)) = self.attempt.as_mut().and_then(Attempt::reply_link) else { return };
        if link.is_free() && stream.take_events_request(now) {
            link.queue(&EVENTS_REQUEST);
        }
    }

    pub fn flush(&mut self, network: &mut impl Network, now: Moment) {
        self.attempt.iter_mut().for_each(|attempt| attempt.flush(network, now));
    }

    pub fn disconnect(&mut self, network: &mut impl Network) {
        self.attempt.take().into_iter().for_each(|attempt| attempt.close(network));
    }
}
