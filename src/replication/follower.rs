//! A replica's connection to its primary: it dials the links, shakes hands, hands on what they bring as
//! tasks for the order, acknowledges each when it is done, and starts over when anything goes wrong.

use std::fmt::Display;
use std::time::Duration;

use super::assembler::Assembler;
use super::handshake::{Grant, Join, Open};
use super::wire::Ack;
use super::{Delivery, HEARTBEAT, Network, Sender, SocketId};
use crate::config::Endpoint;
use crate::node::{ClientId, History, Node, Offset, Peer, Session, SyncKind};
use crate::time::Moment;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
const MAX_GREETING: usize = 4096;

pub enum FollowerTask {
    Apply(Delivery),
    Change(Transition),
}

/// A step that changes the whole server.
pub enum Transition {
    Resumed(History),
    LoadStarted,
    Loaded(History, Offset),
    Lost,
}

pub struct Follower {
    primary: Endpoint,
    attempt: Option<Attempt>,
    retry_at: Moment,
    retry_delay: Duration,
    /// So that a failure that repeats is logged once.
    last_failure: String,
}

struct Attempt {
    client_id: ClientId,
    session: Option<Session>,
    asked_from: Offset,
    links: Vec<Link>,
    stream: Option<Stream>,
    failure: Option<String>,
}

struct Stream {
    grant: Grant,
    assembler: Assembler,
    phase: Phase,
    applied: Option<Offset>,
    /// Acknowledgements go back on the link that spoke last, whose shard is likeliest to have a waiter.
    last_active_link: usize,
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
    reading: bool,
    last_heard: Moment,
    last_sent: Moment,
}

#[derive(PartialEq, Eq)]
enum LinkStage {
    Dialing,
    Greeting(Vec<u8>),
    /// Accepted, but not yet heard from the shard that will feed it.
    Joined,
    Live,
}

impl Link {
    fn dial(to: &Endpoint, request: &[u8], network: &mut impl Network, now: Moment) -> Link {
        let mut sender = Sender::default();
        sender.queued.put(request);
        Link {
            socket: network.dial(to),
            sender,
            stage: LinkStage::Dialing,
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
        }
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
            attempt.links[index].stage = LinkStage::Greeting(Vec::new());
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
        if self.link_of(socket).is_some() {
            self.fail(why);
        }
    }

    /// The whole batches that have arrived are still applied first.
    pub fn fail(&mut self, why: impl Display) {
        if let Some(attempt) = &mut self.attempt {
            attempt.failure.get_or_insert_with(|| why.to_string());
        }
    }

    pub fn tick(&mut self, timeout: Duration, now: Moment) {
        let Some(attempt) = &mut self.attempt else { return };
        let ack = Ack(attempt.stream.as_ref().and_then(|stream| stream.applied));
        for link in &mut attempt.links {
            if !link.reading {
                link.last_heard = now;
            }
            if now.since(link.last_heard) > timeout {
                attempt
                    .failure
                    .get_or_insert_with(|| "it has been silent for longer than repl-timeout".into());
            }
            if link.stage == LinkStage::Live
                && now.since(link.last_sent) >= HEARTBEAT
                && link.sender.unsent() == 0
            {
                link.sender.queued.put(&ack.encode());
            }
        }
    }

    /// Call only when the last task is over, so that `node` and `offset` are settled.
    pub fn dial_if_due(
        &mut self,
        node: &Node,
        offset: Offset,
        new_client_id: impl FnOnce() -> ClientId,
        network: &mut impl Network,
        now: Moment,
    ) {
        if self.attempt.is_none() && now >= self.retry_at {
            let open = Open {
                run_id: node.run_id,
                port: node.config.announced_port(),
                history: node.history.id,
                offset,
            };
            let links = vec![Link::dial(&self.primary, &open.encode(), network, now)];
            let client_id = new_client_id();
            self.attempt = Some(Attempt {
                client_id,
                session: None,
                asked_from: offset,
                links,
                stream: None,
                failure: None,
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
        if failure != self.last_failure {
            tracing::warn!("The link to {} is down, and will be tried again: {failure}", self.primary);
        }
        self.disconnect(network);
        (self.retry_at, self.last_failure) = (now + self.retry_delay, failure);
        self.retry_delay = SLOWEST_RETRY.min(self.retry_delay * 2);
        had_begun.then_some(FollowerTask::Change(Transition::Lost))
    }

    /// Acknowledges what the last task applied.
    pub fn handle_task_done(&mut self) {
        let Some(Attempt { stream: Some(stream), links, .. }) = &mut self.attempt else { return };
        if stream.phase == Phase::Following {
            stream.applied = Some(stream.assembler.delivered());
            let sender = &mut links[stream.last_active_link].sender;
            // Only the newest matters, so a primary that does not read costs no memory.
            sender.queued.clear();
            sender.queued.put(&Ack(stream.applied).encode());
        }
    }

    pub fn flush(&mut self, network: &mut impl Network, now: Moment) {
        let Some(attempt) = &mut self.attempt else { return };
        for (index, link) in
            attempt.links.iter_mut().enumerate().filter(|(_, link)| link.stage != LinkStage::Dialing)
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
        if let LinkStage::Greeting(line) = &mut self.links[index].stage {
            let end = memchr::memchr(b'\n', bytes);
            line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            let Some(end) = end else {
                return if line.len() > MAX_GREETING {
                    Err("it is not a Quorate server".into())
                } else {
                    Ok(())
                };
            };
            let line = std::mem::take(line);
            bytes = &bytes[end + 1..];
            self.links[index].stage = LinkStage::Joined;
            self.accept_greeting(line.trim_ascii_end(), network, now)?;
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
        line: &[u8],
        network: &mut impl Network,
        now: Moment,
    ) -> Result<(), String> {
        let status = match line {
            [b'+', status @ ..] => status,
            _ if line.starts_with(b"-ERR unknown command") => return Err("it is not a Quorate server".into()),
            _ => return Err(format!("it answered \"{}\"", line[..line.len().min(200)].escape_ascii())),
        };
        let (None, Some(session)) = (&self.stream, &self.session) else { return Ok(()) };
        let grant = Grant::parse(status)?;
        if grant.sync == SyncKind::Partial && grant.start != self.asked_from {
            return Err("it offered to resume at another offset".into());
        }
        // The address that answered, as a name may stand for several.
        let primary =
            Endpoint { host: session.peer.remote.ip().to_string(), port: session.peer.remote.port() };
        let joins =
            (0..grant.links).filter(|&link| link != grant.link).map(|link| Join { token: grant.token, link });
        self.links.extend(joins.map(|join| Link::dial(&primary, &join.encode(), network, now)));
        let assembler = Assembler::new(grant.links, grant.sync, grant.start);
        self.stream =
            Some(Stream { grant, assembler, phase: Phase::Joining, applied: None, last_active_link: 0 });
        Ok(())
    }

    fn poll_task(&mut self) -> Option<FollowerTask> {
        let Stream { grant, assembler, phase, .. } = self.stream.as_mut()?;
        let transition;
        (*phase, transition) = match *phase {
            Phase::Joining if self.links.iter().any(|link| link.stage != LinkStage::Live) => return None,
            Phase::Joining if grant.sync == SyncKind::Full => (Phase::Loading, Transition::LoadStarted),
            Phase::Joining => (Phase::Following, Transition::Resumed(grant.history.clone())),
            Phase::Loading if !assembler.is_past_snapshot() => {
                return assembler.poll_snapshot().map(FollowerTask::Apply);
            }
            Phase::Loading => (Phase::Following, Transition::Loaded(grant.history.clone(), grant.start)),
            Phase::Following => {
                let batches =
                    assembler.poll_batches().inspect_err(|why| self.failure = Some(why.to_string()));
                return batches.ok().flatten().map(FollowerTask::Apply);
            }
        };
        Some(FollowerTask::Change(transition))
    }
}
