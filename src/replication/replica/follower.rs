//! A replica's connection to its primary: it dials the links, shakes hands, hands on what they bring as
//! tasks for the order, acknowledges each when it is done, and starts over when anything goes wrong.

use std::fmt::Display;
use std::time::Duration;

use super::assembler::Assembler;
use crate::access::{ClientId, Session};
use crate::base::time::Moment;
use crate::base::{History, Offset, Position};
use crate::config::Config;
use crate::net::{Endpoint, Network, Peer, Sender, SocketId};
use crate::replication::greeting::{Greeting, Login, Refusal};
use crate::replication::handshake::{CATCHING_UP, Caller, Grant, Intent, Join, Open, WOULD_WIPE};
use crate::replication::local::{LocalServer, LogMarks};
use crate::replication::redis::RedisChange;
use crate::replication::wire::{Ack, EVENTS_WISH, WISH_REPEATS, encode_own_sync_replicas};
use crate::replication::{Delivery, EffectsVersion, HEARTBEAT, SyncKind};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
const DRAINED_FOR_TICKS: u8 = 2;

pub enum FollowerTask {
    Apply(Delivery),
    Change(Transition),
    /// The primary is not Quorate, and may be Redis or Valkey.
    TryRedis,
}

/// A step that changes the whole server.
pub enum Transition {
    Resumed(History),
    LoadStarted,
    Loaded(Position),
    Lost,
    /// The other server answered the handshake with an error.
    Refused,
    Siblings {
        siblings: Vec<Endpoint>,
        has_redis: bool,
    },
    /// What the primary has.
    SyncReplicas(usize),
    Redis(RedisChange),
    /// A server that is to be a primary has all that it can get.
    CaughtUp {
        unreachable: Vec<Endpoint>,
    },
    /// It has found that this other server is the primary.
    Deferred(Endpoint),
}

pub struct Follower {
    primary: Endpoint,
    attempt: Option<Attempt>,
    retry_at: Moment,
    retry_delay: Duration,
    /// So that a failure that repeats is logged once.
    last_failure: String,
    /// Whether it is a copy to catch up from, which is given less time and one try.
    is_source: bool,
    /// A source's position, if all of its data is to be copied because the two have no history in common.
    pub copies: Option<Position>,
}

struct Attempt {
    client_id: ClientId,
    session: Option<Session>,
    asked_from: Offset,
    links: Vec<Link>,
    stream: Option<Stream>,
    failure: Option<String>,
    refusal: Option<Refusal>,
    /// Why a link has closed, and the ticks for which the others have been read on since.
    closing: Option<(String, u8)>,
    login: Login,
}

struct Stream {
    grant: Grant,
    assembler: Assembler,
    phase: Phase,
    /// It is acknowledged once the log has it.
    applied: Option<Offset>,
    ack: Ack,
    /// Acknowledgements go back on the link that spoke last, whose shard is likeliest to have a waiter.
    last_active_link: usize,
    next_wish: Moment,
    /// The primary's `sync-replicas`, and the replica's own if it has told the primary of that since.
    sync_replicas: Option<(usize, Option<usize>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Joining,
    Loading,
    Following,
}

struct Link {
    socket: SocketId,
    sender: Sender,
    stage: LinkStage,
    is_connected: bool,
    is_closed: bool,
    reading: bool,
    last_heard: Moment,
    last_sent: Moment,
}

#[derive(PartialEq, Eq)]
enum LinkStage {
    Greeting(Greeting),
    /// Accepted, but not yet heard from the shard that will feed it.
    Joined,
    Live,
}

impl Link {
    /// Whether a message would leave at once. It must, as the next acknowledgement clears the queue.
    fn is_free(&self) -> bool {
        self.stage == LinkStage::Live && self.sender.unsent() == self.sender.queued.len()
    }

    fn dial(to: &Endpoint, login: &Login, request: &[u8], network: &mut impl Network, now: Moment) -> Link {
        let mut sender = Sender::default();
        let greeting = Greeting::send(login, request, &mut sender);
        Link {
            socket: network.dial(to),
            sender,
            stage: LinkStage::Greeting(greeting),
            is_connected: false,
            is_closed: false,
            reading: true,
            last_heard: now,
            last_sent: now,
        }
    }
}

impl Follower {
    pub fn new(primary: Endpoint) -> Follower {
        Follower {
            primary,
            attempt: None,
            retry_at: Moment(0),
            retry_delay: FIRST_RETRY,
            last_failure: String::new(),
            is_source: false,
            copies: None,
        }
    }

    pub fn for_catching_up(source: Endpoint) -> Follower {
        Follower { is_source: true, ..Follower::new(source) }
    }

    /// Why the last attempt ended, until one succeeds.
    pub fn last_failure(&self) -> Option<&str> {
        Some(self.last_failure.as_str()).filter(|why| !why.is_empty())
    }

    fn stream(&self) -> Option<&Stream> {
        self.attempt.as_ref()?.stream.as_ref()
    }

    pub fn is_following(&self) -> bool {
        self.stream().is_some_and(|stream| stream.phase == Phase::Following)
    }

    /// How far the primary has asked for the log to be synced.
    pub fn sync_wanted(&self) -> Offset {
        self.stream().filter(|_| self.is_following()).map_or(Offset(0), |stream| stream.assembler.sync_wanted)
    }

    /// The offset up to which the log must be written for there to be more to tell the primary.
    pub fn awaited_write(&self) -> Option<Offset> {
        let stream = self.stream().filter(|stream| stream.ack.applied < stream.applied)?;
        stream.ack.applied.map(Offset::next).or(stream.applied)
    }

    /// The same for its syncs.
    pub fn awaited_sync(&self) -> Option<Offset> {
        self.stream()?.ack.synced.map(Offset::next)
    }

    /// Stands for all the links in `CLIENT LIST`.
    pub fn session(&self) -> Option<&Session> {
        self.attempt.as_ref()?.session.as_ref()
    }

    fn link_of(&mut self, socket: SocketId) -> Option<(&mut Attempt, usize)> {
        let attempt = self.attempt.as_mut().filter(|attempt| attempt.failure.is_none())?;
        let index = attempt.links.iter().position(|link| link.socket == socket)?;
        Some((attempt, index))
    }

    pub fn handle_connected(&mut self, socket: SocketId, peer: Peer, now: Moment) {
        if let Some((attempt, index)) = self.link_of(socket) {
            attempt.links[index].is_connected = true;
            attempt.session.get_or_insert_with(|| Session::new(attempt.client_id, peer, now));
        }
    }

    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], network: &mut impl Network, now: Moment) {
        if let Some((attempt, index)) = self.link_of(socket) {
            attempt.failure = attempt.receive(index, bytes, network, now).err();
        }
    }

    pub fn handle_sent(&mut self, socket: SocketId) {
        if let Some((attempt, index)) = self.link_of(socket) {
            attempt.links[index].sender.handle_sent();
        }
    }

    pub fn handle_closed(&mut self, socket: SocketId, why: impl Display) {
        let Some((attempt, index)) = self.link_of(socket) else { return };
        // A primary that stops closes all its links, and the others may still hold its last frames.
        attempt.links[index].is_closed = true;
        let why = attempt.closing.get_or_insert_with(|| (why.to_string(), 0)).0.clone();
        if attempt.links.iter().all(|link| link.is_closed) || !self.is_following() {
            self.fail(why);
        }
    }

    /// The whole batches that have arrived are still applied first.
    pub fn fail(&mut self, why: impl Display) {
        if let Some(attempt) = &mut self.attempt {
            attempt.failure.get_or_insert_with(|| why.to_string());
        }
    }

    pub fn tick(&mut self, config: &Config, now: Moment) {
        let Some(attempt) = &mut self.attempt else { return };
        if let Some((why, ticks)) = &mut attempt.closing {
            *ticks = ticks.saturating_add(1);
            if *ticks > DRAINED_FOR_TICKS {
                attempt.failure.get_or_insert_with(|| why.clone());
            }
        }
        let ack = attempt.stream.as_ref().map(|stream| stream.ack).unwrap_or_default();
        let (timeout, setting) = match self.is_source {
            // Heartbeats come more often than this.
            true => (config.failover.catch_up_timeout.max(HEARTBEAT * 2), "catch-up-timeout"),
            false => (config.repl_timeout, "repl-timeout"),
        };
        for link in &mut attempt.links {
            if !link.reading {
                link.last_heard = now;
            }
            if now.since(link.last_heard) > timeout {
                attempt
                    .failure
                    .get_or_insert_with(|| format!("it has been silent for longer than {setting}"));
            }
            if link.stage == LinkStage::Live
                && now.since(link.last_sent) >= HEARTBEAT
                && link.sender.unsent() == 0
            {
                link.sender.queued.put(&ack.encode());
            }
        }
    }

    /// Call only when the last task is over, so that `server` is settled.
    pub fn dial_if_due(
        &mut self,
        server: &LocalServer,
        new_client_id: impl FnOnce() -> ClientId,
        network: &mut impl Network,
        now: Moment,
    ) {
        if self.attempt.is_none() && now >= self.retry_at {
            let (position, intent) = match self.copies.clone() {
                Some(position) => (position, Intent::Copy),
                None => (server.position(), server.intent),
            };
            let (open, login) = (
                Open {
                    caller: Caller::new(server, position),
                    intent,
                    is_assigned: server.is_assigned,
                    effects: EffectsVersion::NEWEST,
                },
                Login::new(&server.config),
            );
            let links = vec![Link::dial(&self.primary, &login, &open.encode(), network, now)];
            let client_id = new_client_id();
            self.attempt = Some(Attempt {
                client_id,
                session: None,
                asked_from: server.offset,
                closing: None,
                links,
                stream: None,
                failure: None,
                refusal: None,
                login,
            });
        }
    }

    /// Call only when the last task is over.
    pub fn poll_task(&mut self, network: &mut impl Network, now: Moment) -> Option<FollowerTask> {
        let attempt = self.attempt.as_mut()?;
        if let Some(task) = attempt.poll_task() {
            if let FollowerTask::Change(Transition::Resumed(_) | Transition::Loaded(..)) = task {
                let sync = attempt.stream.as_ref()?.grant.sync;
                tracing::info!("In step with {} after a {sync} sync", self.primary);
                (self.retry_delay, self.last_failure) = (FIRST_RETRY, String::new());
            }
            return Some(task);
        }
        let failure = attempt.failure.take()?;
        let had_begun = attempt.stream.as_ref().is_some_and(|stream| stream.phase != Phase::Joining);
        let refusal = attempt.refusal.take();
        if refusal.as_ref().is_some_and(Refusal::is_of_unknown_command) && !self.is_source {
            self.disconnect(network);
            return Some(FollowerTask::TryRedis);
        }
        if failure != self.last_failure && !self.is_source {
            tracing::warn!("The link to {} is down, and will be tried again: {failure}", self.primary);
        }
        self.disconnect(network);
        let is_put_off = refusal.as_ref().is_some_and(|refusal| refusal.has_code(CATCHING_UP));
        self.retry_delay = if is_put_off { FIRST_RETRY } else { self.retry_delay };
        (self.retry_at, self.last_failure) = (now + self.retry_delay, failure);
        self.retry_delay = SLOWEST_RETRY.min(self.retry_delay * 2);
        let refused = refusal.filter(|_| !is_put_off).map(|_| Transition::Refused);
        // For a source, even a link that never began must make work, so that the next one is tried at once.
        (had_begun || self.is_source).then_some(Transition::Lost).or(refused).map(FollowerTask::Change)
    }

    pub fn handle_task_done(&mut self) {
        let stream = self.attempt.as_mut().and_then(|attempt| attempt.stream.as_mut());
        if let Some(stream) = stream.filter(|stream| stream.phase == Phase::Following) {
            stream.applied = Some(stream.assembler.delivered());
        }
    }

    /// Acknowledges what has been applied, as far as the log has it.
    #[inline]
    pub fn acknowledge(&mut self, log: LogMarks) {
        let Some(Attempt { stream: Some(stream), links, .. }) = &mut self.attempt else { return };
        let applied = stream.applied.min(log.kept).max(stream.ack.applied);
        let ack = Ack { applied, synced: log.synced.min(applied) };
        if std::mem::replace(&mut stream.ack, ack) == ack {
            return;
        }
        let sender = &mut links[stream.last_active_link].sender;
        // Only the newest matters, so a primary that does not read costs no memory.
        sender.queued.clear();
        sender.queued.put(&stream.ack.encode());
    }

    /// Logs a difference between the two values of `sync-replicas`, and has the primary log it. Call just before `flush`.
    #[inline]
    pub fn compare_sync_replicas(&mut self, own: usize) {
        let Some(Attempt { stream: Some(stream), links, .. }) = &mut self.attempt else { return };
        let Some((count, told)) = &mut stream.sync_replicas else { return };
        let link = &mut links[stream.last_active_link];
        if link.is_free() && told.replace(own) != Some(own) && own != *count && !self.is_source {
            tracing::warn!(
                "This replica has sync-replicas {own}, and its primary {count}. Its own holds if it is promoted"
            );
            link.sender.queued.put(&encode_own_sync_replicas(own));
        }
    }

    /// Call just before `flush`, for as long as keyspace events are wanted.
    pub fn wish_for_events(&mut self, now: Moment) {
        let Some(Attempt { stream: Some(stream), links, .. }) = &mut self.attempt else { return };
        let link = &mut links[stream.last_active_link];

        if now >= stream.next_wish && stream.assembler.takes_wishes && link.is_free() {
            stream.next_wish = now + WISH_REPEATS;
            link.sender.queued.put(&EVENTS_WISH);
        }
    }

    pub fn flush(&mut self, network: &mut impl Network, now: Moment) {
        let Some(attempt) = &mut self.attempt else { return };
        for (index, link) in
            attempt.links.iter_mut().enumerate().filter(|(_, link)| link.is_connected && !link.is_closed)
        {
            if link.sender.flush(link.socket, network) > 0 {
                link.last_sent = now;
            }
            let reading = attempt.stream.as_ref().is_none_or(|stream| stream.assembler.wants_more(index));
            if std::mem::replace(&mut link.reading, reading) != reading {
                network.set_reading(link.socket, reading);
            }
        }
    }

    pub fn disconnect(&mut self, network: &mut impl Network) {
        self.attempt
            .take()
            .into_iter()
            .flat_map(|attempt| attempt.links)
            .for_each(|link| network.close(link.socket));
    }
}

fn explain(refusal: &Refusal) -> String {
    if !refusal.has_code(WOULD_WIPE) {
        return refusal.reason();
    }
    "it lacks data that this replica has, so the data is kept. Promote this replica with REPLICAOF NO ONE, or repeat \
     REPLICAOF with the primary's address to give the data up"
        .into()
}

impl Attempt {
    fn receive(
        &mut self,
        index: usize,
        mut bytes: &[u8],
        network: &mut impl Network,
        now: Moment,
    ) -> Result<(), String> {
        self.links[index].last_heard = now;
        let session = self.session.as_mut().expect("bytes come only after a connection");
        session.last_active = now;
        if let LinkStage::Greeting(greeting) = &mut self.links[index].stage {
            let status =
                greeting.receive(&mut bytes).map_err(|refusal| explain(self.refusal.insert(refusal)))?;
            let Some(status) = status else { return Ok(()) };
            self.links[index].stage = LinkStage::Joined;
            self.accept_greeting(&status, network, now)?;
        }
        if let Some(stream) = self.stream.as_mut().filter(|_| !bytes.is_empty()) {
            self.links[index].stage = LinkStage::Live;
            stream.last_active_link = index;
            stream.assembler.handle_bytes(index, bytes)?;
        }
        Ok(())
    }

    fn accept_greeting(
        &mut self,
        status: &[u8],
        network: &mut impl Network,
        now: Moment,
    ) -> Result<(), String> {
        let (None, Some(session)) = (&self.stream, &self.session) else { return Ok(()) };
        let grant = Grant::parse(status)?;
        if grant.sync == SyncKind::Partial && grant.start.offset != self.asked_from {
            return Err("it offered to resume at another offset".into());
        }
        // The address that answered, as a name may stand for several.
        let primary =
            Endpoint { host: session.peer.remote.ip().to_string(), port: session.peer.remote.port() };
        let joins =
            (0..grant.links).filter(|&link| link != grant.link).map(|link| Join { token: grant.token, link });
        self.links.extend(joins.map(|join| Link::dial(&primary, &self.login, &join.encode(), network, now)));
        let assembler = Assembler::new(grant.links, grant.sync, grant.start.offset);
        self.stream = Some(Stream {
            grant,
            assembler,
            phase: Phase::Joining,
            applied: None,
            ack: Ack::default(),
            last_active_link: 0,
            next_wish: Moment(0),
            sync_replicas: None,
        });
        Ok(())
    }

    fn poll_task(&mut self) -> Option<FollowerTask> {
        let Stream { grant, assembler, phase, sync_replicas, .. } = self.stream.as_mut()?;
        if let Some(count) = assembler.sync_replicas.take() {
            *sync_replicas = Some((count, None));
            return Some(FollowerTask::Change(Transition::SyncReplicas(count)));
        }
        if let Some(siblings) = assembler.siblings.take() {
            return Some(FollowerTask::Change(Transition::Siblings {
                siblings,
                has_redis: assembler.has_redis_sibling,
            }));
        }
        let transition;
        (*phase, transition) = match *phase {
            Phase::Joining if self.links.iter().any(|link| link.stage != LinkStage::Live) => return None,
            Phase::Joining if grant.sync == SyncKind::Full => (Phase::Loading, Transition::LoadStarted),
            Phase::Joining => (Phase::Following, Transition::Resumed(grant.start.history.clone())),
            Phase::Loading if !assembler.is_past_snapshot() => {
                return assembler.poll_snapshot().map(FollowerTask::Apply);
            }
            Phase::Loading => (Phase::Following, Transition::Loaded(grant.start.clone())),
            Phase::Following => {
                let batches =
                    assembler.poll_batches().inspect_err(|why| self.failure = Some(why.to_string()));
                return batches.ok().flatten().map(FollowerTask::Apply);
            }
        };
        Some(FollowerTask::Change(transition))
    }
}
