//! What a cluster's thread works from: its server's state, and links to primaries.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use super::connection::{Connection, printable};
use crate::base::time::{Moment, UnixMs};
use crate::cluster::{Answer, Board, Durability, Failure, Link, Request, Surroundings};
use crate::control::ServerState;
use crate::net::Endpoint;
use crate::protocol::encode_request;
use crate::runtime::driver::Wiring;
use crate::runtime::group::GroupThread;
use crate::runtime::mailbox::Mail;
use crate::runtime::{clock, random_seed};
use crate::shard::ControlEvent;

/// No word is longer than the least `proto-max-bulk-len`.
const LONGEST_WORD: usize = 1 << 20;

pub struct Base {
    wiring: Wiring,
    group: String,
    pub board: Arc<Board>,
    own: Option<PrimaryLink>,
}

/// A clone has a connection of its own.
impl Clone for Base {
    fn clone(&self) -> Base {
        Base::new(self.wiring.clone())
    }
}

impl Base {
    pub fn new(wiring: Wiring) -> Base {
        let server = wiring.group.server();
        Base {
            wiring,
            group: server.config.group.name.clone(),
            board: server.cluster.board.clone(),
            own: None,
        }
    }

    pub fn spawn(&self, name: &str, run: impl FnOnce(Base) + Send + 'static) -> io::Result<()> {
        let base = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || run(base)).map(drop)
    }

    pub fn server(&self) -> Arc<ServerState> {
        self.wiring.group.server()
    }

    pub fn leads(&self) -> bool {
        let server = self.server();
        server.group.terms().is_some() && server.stopping.is_none()
    }

    pub fn wake_shards(&self) {
        self.wiring.mailboxes.iter().for_each(|mailbox| mailbox.wake());
    }

    /// A barrier is all that a new primary needs once the directory has been read.
    pub fn review_if_unvetted(&self) {
        let server = self.server();
        let is_foreign = server.cluster.holdings.is_some() && server.own_holdings().is_none();
        if self.leads() && server.cluster.is_unvetted && !is_foreign {
            self.wiring.mailboxes[0].post(Mail::Shard(ControlEvent::Review.into()));
        }
    }

    pub fn dial(&self, to: &Endpoint) -> Result<Connection, String> {
        Connection::open(to, &self.server().config, &self.wiring.source)
            .map_err(|error| format!("{to}: {error}"))
    }

    pub fn dial_own(&self) -> Result<Connection, String> {
        self.dial(self.wiring.own_address.as_ref().ok_or("it has no TCP port")?)
    }

    /// Its waits end once etcd lists another primary for that group.
    pub fn dial_primary(&self, group: &str, to: &Endpoint) -> Result<Connection, String> {
        let (mut connection, board, group, to) =
            (self.dial(to)?, self.board.clone(), group.to_owned(), to.clone());
        connection.stream.is_wanted =
            Box::new(move || board.directory.load().primary_of(&group).is_none_or(|node| node.address == to));
        Ok(connection)
    }

    fn link(&self, group: &str, connection: Result<Connection, String>) -> Result<PrimaryLink, Failure> {
        let connection = connection.map_err(Failure::Passing)?;
        Ok(PrimaryLink {
            patience: connection.stream.patience,
            connection: Some(connection),
            group: group.into(),
            own_server: self.wiring.group.clone(),
        })
    }

    /// Asks its own server.
    pub fn call(&mut self, request: Request, effects: &[u8]) -> Result<Answer, Failure> {
        // A change of role closes it, which only its next use shows. These come first, and are safe to repeat.
        let is_first_try = self.own.is_some()
            && matches!(request, Request::Show | Request::Open { .. } | Request::Close { .. });
        let mut link = self.own.take().map_or_else(|| self.link(&self.group, self.dial_own()), Ok)?;
        let outcome = link.exchange(&request, effects);
        self.own = Some(link).filter(|link| link.connection.is_some());
        if is_first_try && self.own.is_none() { self.call(request, effects) } else { outcome }
    }
}

impl Surroundings for Base {
    type Link = PrimaryLink;

    fn group(&self) -> &str {
        &self.group
    }

    fn board(&self) -> &Board {
        &self.board
    }

    fn now(&self) -> (Moment, UnixMs) {
        let now = clock::now();
        (now.moment, now.unix_ms())
    }

    fn random(&mut self) -> u64 {
        random_seed()
    }

    fn move_share(&self) -> u32 {
        self.server().config.cluster.move_share
    }

    async fn ask(&mut self, request: Request) -> Result<Answer, Failure> {
        self.call(request, &[])
    }

    async fn connect(&mut self, group: &str, to: &Endpoint) -> Result<PrimaryLink, Failure> {
        self.link(group, self.dial_primary(group, to))
    }

    async fn rest(&mut self, time: Duration) {
        thread::sleep(time);
    }
}

const COPY_PATIENCE: u32 = 10;

pub struct PrimaryLink {
    /// `None` once it has failed.
    connection: Option<Connection>,
    group: String,
    patience: Duration,
    own_server: Arc<GroupThread>,
}

impl PrimaryLink {
    fn exchange(&mut self, request: &Request, effects: &[u8]) -> Result<Answer, Failure> {
        let passing = |why: &str| {
            Failure::Passing(format!("the primary of group {:?}: {}", self.group, printable(why)))
        };
        let mut connection = self.connection.take().ok_or_else(|| passing("the connection has failed"))?;
        let own = self.own_server.server();
        connection.stream.patience = match request {
            // It may have much to write.
            Request::Sync => own.config.repl_timeout,
            // No client waits for these, and giving up would waste all that has been copied.
            Request::Put { .. } | Request::Read { .. } | Request::Repeat { .. }
                if own.cluster.handover().is_none() =>
            {
                self.patience * COPY_PATIENCE
            }
            _ => self.patience,
        };
        let command = match (request.needs_barrier(), request.writes()) {
            (true, _) => "SLOTS",
            (_, true) => "WRITE",
            _ => "READ",
        };
        let json = serde_json::to_vec(request).expect("it is plain data");
        let head = [b"REPLSYNC", command.as_bytes(), self.group.as_bytes(), &json];
        let waits: &[&[&str]] = match request.durability() {
            Durability::None => &[],
            Durability::Confirmed => &[&["REPLSYNC", "CONFIRM"]],
            Durability::Synced => &[&["REPLSYNC", "CONFIRM", "SYNCED"], &["REPLSYNC", "CONFIRM"]],
        };
        let mut requests = Vec::from(encode_request(
            &head.into_iter().chain(effects.chunks(LONGEST_WORD)).collect::<Vec<_>>(),
        ));
        waits.iter().for_each(|words| requests.extend(encode_request(words)));
        let mut talk = || {
            connection.send(&requests)?;
            let mut reply = connection.receive::<(Vec<u8>, Vec<u8>)>()?;
            for _ in waits {
                reply = connection
                    .receive::<redis::Value>()
                    .map(|waited| reply.and_then(|reply| waited.map(|_| reply)))?;
            }
            io::Result::Ok(reply)
        };
        let reply = talk().map_err(|error| passing(&error.to_string()))?;
        let (json, effects) = reply.map_err(|error| passing(&error))?;
        let outcome: Result<Answer, Failure> =
            serde_json::from_slice(&json).map_err(|_| passing("its answer cannot be read"))?;
        self.connection = Some(connection);
        outcome.map(|answer| Answer { effects, ..answer })
    }
}

impl Link for PrimaryLink {
    async fn call(&mut self, request: Request, effects: &[u8]) -> Result<Answer, Failure> {
        self.exchange(&request, effects)
    }
}
