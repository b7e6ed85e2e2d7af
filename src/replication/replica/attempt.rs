//! One attempt to follow a primary: its links, from their handshakes to the first failure.

use std::fmt::Display;
use std::time::Duration;

use super::stream::Stream;
use crate::access::Session;
use crate::base::time::Moment;
use crate::base::{ClientId, Id, Offset};
use crate::net::{Endpoint, Network, Peer, SocketId};
use crate::replication::connection::Connection;
use crate::replication::exchange::{Exchange, Login, Refusal};
use crate::replication::handshake::{Grant, Join, Open, WOULD_WIPE};
use crate::replication::{FollowerTask, LocalServer, SyncKind};

const DRAINED_FOR_TICKS: u8 = 2;

pub(super) struct Attempt {
    /// From the grant on.
    pub stream: Option<Stream>,
    client_id: ClientId,
    session: Option<Session>,
    asked_from: Offset,
    expected_history: Option<Id>,
    login: Login,
    links: Vec<Link>,
    last_active_link: usize,
    failure: Option<String>,
    refusal: Option<Refusal>,
    /// Why a link has closed, and the ticks for which the others have been read on since.
    closing: Option<(String, u8)>,
}

pub(super) struct Link {
    connection: Connection,
    stage: LinkStage,
    is_closed: bool,
}

#[derive(PartialEq, Eq)]
enum LinkStage {
    Handshake(Exchange),
    /// Accepted, but not yet heard from the shard that will feed it.
    Joined,
    Live,
}

impl Link {
    fn dial(to: &Endpoint, login: &Login, request: &[u8], network: &mut impl Network, now: Moment) -> Link {
        let mut connection = Connection::dial(to, network, now);
        let stage = LinkStage::Handshake(Exchange::send(login, request, &mut connection.sender));
        Link { connection, stage, is_closed: false }
    }

    /// Whether a message would leave at once. It must, as the next acknowledgement clears the queue.
    #[inline]
    pub fn is_free(&self) -> bool {
        let sender = &self.connection.sender;
        self.stage == LinkStage::Live && sender.unsent() == sender.queued.len()
    }

    pub fn queue(&mut self, message: &[u8]) {
        self.connection.sender.queued.put(message);
    }

    #[inline]
    pub fn replace_queued(&mut self, ack: &[u8]) {
        self.connection.replace_queued(ack);
    }
}

impl Attempt {
    pub fn dial(
        primary: &Endpoint,
        server: &LocalServer,
        open: &Open,
        client_id: ClientId,
        network: &mut impl Network,
        now: Moment,
    ) -> Attempt {
        let login = Login::new(server.config);
        Attempt {
            stream: None,
            client_id,
            session: None,
            asked_from: server.offset,
            expected_history: server.expected_history,
            links: vec![Link::dial(primary, &login, &open.encode(), network, now)],
            login,
            last_active_link: 0,
            failure: None,
            refusal: None,
            closing: None,
        }
    }

    pub fn session(&self) -> Option<&Session> {
        self.session.as_ref()
    }

    /// Messages go back on the link that spoke last, whose shard is likeliest to have a waiter.
    #[inline]
    pub fn reply_link(&mut self) -> Option<(&mut Stream, &mut Link)> {
        Some((self.stream.as_mut()?, &mut self.links[self.last_active_link]))
    }

    fn index_of(&self, socket: SocketId) -> Option<usize> {
        self.links.iter().position(|link| link.connection.socket == socket).filter(|_| self.failure.is_none())
    }

    pub fn handle_connected(&mut self, socket: SocketId, peer: Peer, now: Moment) {
        if let Some(index) = self.index_of(socket) {
            self.links[index].connection.handle_connected();
            self.session.get_or_insert_with(|| Session::new(self.client_id, peer, now));
        }
    }

    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], network: &mut impl Network, now: Moment) {
        if let Some(index) = self.index_of(socket) {
            self.failure = self.receive(index, bytes, network, now).err();
        }
    }

    pub fn handle_sent(&mut self, socket: SocketId) {
        if let Some(index) = self.index_of(socket) {
            self.links[index].connection.handle_sent();
        }
    }

    pub fn handle_closed(&mut self, socket: SocketId, why: impl Display) {
        let Some(index) = self.index_of(socket) else { return };
        // A primary that stops closes all its links, and the others may still hold its last frames.
        self.links[index].is_closed = true;
        let why = self.closing.get_or_insert_with(|| (why.to_string(), 0)).0.clone();
        if self.links.iter().all(|link| link.is_closed)
            || !self.stream.as_ref().is_some_and(Stream::is_following)
        {
            self.fail(why);
        }
    }

    pub fn fail(&mut self, why: impl Display) {
        self.failure.get_or_insert_with(|| why.to_string());
    }

    /// With the primary's error, if that is the cause.
    pub fn take_failure(&mut self) -> Option<(String, Option<Refusal>)> {
        Some((self.failure.take()?, self.refusal.take()))
    }

    /// `setting` names the timeout.
    pub fn tick(&mut self, timeout: Duration, setting: &str, now: Moment) {
        if let Some((why, ticks)) = &mut self.closing {
            *ticks = ticks.saturating_add(1);
            if *ticks > DRAINED_FOR_TICKS {
                self.failure.get_or_insert_with(|| why.clone());
            }
        }
        let ack = self.stream.as_ref().map(Stream::ack).unwrap_or_default();
        for link in &mut self.links {
            if link.connection.has_timed_out(timeout, now) {
                self.failure.get_or_insert_with(|| format!("it has been silent for longer than {setting}"));
            }
            if link.stage == LinkStage::Live && link.connection.is_heartbeat_due(now) {
                link.queue(&ack.encode());
            }
        }
    }

    pub fn poll_task(&mut self) -> Option<FollowerTask> {
        let task =
            self.stream.as_mut()?.poll_task(|| self.links.iter().all(|link| link.stage == LinkStage::Live));
        task.inspect_err(|why| self.failure = Some(why.to_string())).ok().flatten()
    }

    pub fn flush(&mut self, network: &mut impl Network, now: Moment) {
        for (index, Link { connection, is_closed, .. }) in self.links.iter_mut().enumerate() {
            if connection.is_connected() && !*is_closed {
                connection.flush(network, now);
                let wants_more = self.stream.as_ref().is_none_or(|stream| stream.assembler.wants_more(index));
                connection.set_reading(wants_more, network);
            }
        }
    }

    pub fn close(self, network: &mut impl Network) {
        self.links.into_iter().for_each(|link| link.connection.close(network));
    }

    fn receive(
        &mut self,
        index: usize,
        mut bytes: &[u8],
        network: &mut impl Network,
        now: Moment,
    ) -> Result<(), String> {
        self.links[index].connection.reset_timeout(now);
        let session = self.session.as_mut().expect("bytes come only after a connection");
        session.last_active = now;
        if let LinkStage::Handshake(exchange) = &mut self.links[index].stage {
            let status =
                exchange.receive(&mut bytes).map_err(|refusal| explain(self.refusal.insert(refusal)))?;
            let Some(status) = status else { return Ok(()) };
            self.links[index].stage = LinkStage::Joined;
            self.accept_status(&status, network, now)?;
        }
        if let Some(stream) = self.stream.as_mut().filter(|_| !bytes.is_empty()) {
            self.links[index].stage = LinkStage::Live;
            self.last_active_link = index;
            stream.assembler.handle_bytes(index, bytes)?;
        }
        Ok(())
    }

    fn accept_status(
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
        if self.expected_history.is_some_and(|expected| grant.start.history.id != expected) {
            return Err("it is not in the group's present epoch".into());
        }
        // The address that answered, as a name may stand for several.
        let primary =
            Endpoint { host: session.peer.remote.ip().to_string(), port: session.peer.remote.port() };
        let joins =
            (0..grant.links).filter(|&link| link != grant.link).map(|link| Join { token: grant.token, link });
        self.links.extend(joins.map(|join| Link::dial(&primary, &self.login, &join.encode(), network, now)));
        self.stream = Some(Stream::new(grant));
        Ok(())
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
