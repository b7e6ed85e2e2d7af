//! One connection to a Redis or Valkey primary: the handshake, an RDB file, and then commands.

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::batch::Cutter;
use super::download::{Download, Framing};
use super::fetcher::{FetchError, Fetcher};
use super::lines::take_line;
use super::repair::Repair;
use super::taint::Tracer;
use super::unsynced::Unsynced;
use super::{Imported, RedisChange, RedisTask};
use crate::access::Session;
use crate::base::time::{Moment, Now};
use crate::base::{ClientId, Id, Offset, RedisPosition};
use crate::config::Config;
use crate::net::{Endpoint, Network, Peer, SocketId};
use crate::protocol::{Input, encode_request};
use crate::rdb::FileError;
use crate::replication::connection::Connection;
use crate::replication::exchange::{Exchange, Login, Refusal};
use crate::replication::handshake::Caller;
use crate::replication::local::{LocalServer, LogMarks};
use crate::store::{KeyHasher, MAX_DATABASES, MAX_VALUE_LEN};

/// So many failures in a row to copy a key lead to a full sync, even if each might have passed.
const MAX_FAILED_REPAIRS: u32 = 5;
/// The link is not read while this much waits for its turn.
const BUFFER: usize = 4 << 20;
/// Valkey sends the newest RDB version that this one of its releases reads.
pub const VALKEY_VERSION: &str = "9.0.0";

pub type Buffer = Input<BUFFER>;

pub(super) struct Link {
    connection: Connection,
    client_id: ClientId,
    session: Option<Session>,
    input: Buffer,
    phase: Phase,
    /// While the input starts with a command whose result is unsure.
    repair: Option<Repair>,
    pub fetcher: Fetcher,
    /// What was asked for, and later what has been applied.
    position: Option<RedisPosition>,
    unwritten: Unsynced<Offset, u64>,
    unsynced: Unsynced<Offset, u64>,
    last_ack: Option<(u64, Option<u64>)>,
    caller: Caller,
    login: Login,
    config: Rc<Config>,
    failure: Option<String>,
    /// Whether nothing can be done with `input` until more has come.
    is_starved: bool,
}

enum Phase {
    Handshake { exchange: Exchange, asked: Request, next: VecDeque<(Request, Bytes)> },
    AwaitingFile,
    Loading(Download),
    Loaded(Imported),
    Following(Cutter),
    Halting(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Request {
    Replconf,
    WhetherQuorate,
    Version,
    Sync,
}

/// Why a link is given up.
pub(super) enum End {
    Lost(String),
    Refused(Refusal),
    Halted(String),
    /// Only a full sync gives what the primary has.
    Unsure(String),
}

impl From<String> for End {
    fn from(why: String) -> End {
        End::Lost(why)
    }
}

impl Link {
    /// `position` is where `psync` asks to resume from.
    pub fn dial(
        primary: &Endpoint,
        server: &LocalServer,
        (position, psync): (Option<RedisPosition>, Bytes),
        client_id: ClientId,
        network: &mut impl Network,
        now: Moment,
    ) -> Link {
        let (caller, login) = (Caller::new(server, server.position()), Login::new(server.config));
        let port = caller.port.to_string();
        let mut replconf = vec!["REPLCONF", "listening-port", &port, "capa", "eof", "capa", "psync2"];
        replconf.extend(caller.host.iter().flat_map(|host| ["ip-address", host]));
        let mut connection = Connection::dial(primary, network, now);
        let exchange = Exchange::send(&login, &encode_request(&replconf), &mut connection.sender);
        let next = [
            (Request::WhetherQuorate, encode_request(&["REPLSYNC"])),
            (Request::Version, encode_request(&["REPLCONF", "version", VALKEY_VERSION])),
            (Request::Sync, psync),
        ];
        let mut config = server.config.clone();
        (config.max_bulk_len, config.databases) = (MAX_VALUE_LEN, MAX_DATABASES);
        Link {
            connection,
            client_id,
            session: None,
            input: Buffer::default(),
            phase: Phase::Handshake { exchange, asked: Request::Replconf, next: next.into() },
            repair: None,
            fetcher: Fetcher::default(),
            position,
            unwritten: Unsynced::default(),
            unsynced: Unsynced::default(),
            last_ack: None,
            caller,
            login,
            config: Rc::new(config),
            failure: None,
            is_starved: false,
        }
    }

    pub fn has(&self, socket: SocketId) -> bool {
        self.connection.socket == socket
    }

    pub fn session(&self) -> Option<&Session> {
        self.session.as_ref()
    }

    pub fn login(&self) -> &Login {
        &self.login
    }

    /// Under which the primary lists this server.
    pub fn own_address(&self) -> Option<Endpoint> {
        Some(self.caller.address(self.session()?.peer.local.ip()))
    }

    pub fn awaited_sync(&self) -> Option<Offset> {
        self.unsynced.first()
    }

    pub fn awaited_write(&self) -> Option<Offset> {
        self.unwritten.first()
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self.phase, Phase::Handshake { .. })
    }

    pub fn has_whole_file(&self) -> bool {
        matches!(&self.phase, Phase::Loading(download) if download.has_whole_file())
    }

    pub fn is_following(&self) -> bool {
        matches!(self.phase, Phase::Following(_)) && self.position.is_some()
    }

    pub fn is_repairing(&self) -> bool {
        self.repair.is_some()
    }

    pub fn has_paused_primary(&self) -> bool {
        self.repair.as_ref().is_some_and(Repair::has_paused_primary)
    }

    pub fn batch_context(&self) -> Option<(RedisPosition, Session, Rc<Config>)> {
        Some((self.position?, self.session.clone()?, self.config.clone()))
    }

    pub fn handle_connected(&mut self, peer: Peer, now: Moment) {
        self.connection.handle_connected();
        self.session = Some(Session::new(self.client_id, peer, now));
    }

    pub fn handle_bytes(&mut self, bytes: &[u8], now: Moment) {
        let Some(session) = &mut self.session else { return };
        (session.last_active, self.is_starved) = (now, false);
        self.connection.reset_timeout(now);
        self.input.put(bytes);
    }

    pub fn handle_sent(&mut self) {
        self.connection.handle_sent();
    }

    pub fn handle_applied(&mut self, position: RedisPosition, offset: Offset) {
        self.position = Some(position);
        self.unwritten.push(offset, position.bytes);
        self.unsynced.push(offset, position.bytes);
    }

    pub fn fail(&mut self, why: impl Display) {
        self.failure.get_or_insert_with(|| why.to_string());
    }

    pub fn take_failure(&mut self) -> Option<String> {
        self.failure.take()
    }

    pub fn halt(&mut self, why: String) {
        (self.phase, self.repair) = (Phase::Halting(why), None);
    }

    /// `unapplied` goes back in front of the input.
    pub fn start_repair(&mut self, unapplied: &[u8], tracer: Tracer) {
        let later = mem::take(&mut self.input);
        [unapplied, &later].into_iter().for_each(|bytes| self.input.put(bytes));
        self.repair = self.position.map(|position| Repair::new(position, tracer));
    }

    pub fn take_loaded(&mut self) -> Option<Imported> {
        match mem::replace(&mut self.phase, Phase::Following(Cutter::default())) {
            Phase::Loaded(imported) => Some(imported),
            _ => None,
        }
    }

    pub fn tick(&mut self, timeout: Duration, now: Moment) {
        if self.connection.is_heartbeat_due(now) {
            self.last_ack = None;
            if let Phase::Loading(_) = self.phase {
                self.connection.sender.queued.put(b"\n");
            }
        }
        if self.connection.has_timed_out(timeout, now) {
            self.fail("it has been silent for longer than repl-timeout");
        }
    }

    pub fn acknowledge(&mut self, log: LogMarks) {
        // Zero confirms nothing, but a primary starts its stream only after some acknowledgement.
        let written = self.unwritten.reach(log.kept.or(Some(Offset(0)))).unwrap_or(0);
        let ack @ (_, synced) = (written, self.unsynced.reach(log.synced));
        if self.last_ack.replace(ack) != Some(ack) {
            let mut words = vec!["REPLCONF".into(), "ACK".into(), written.to_string()];
            words.extend(synced.into_iter().flat_map(|synced| ["FACK".into(), synced.to_string()]));
            self.connection.replace_queued(&encode_request(&words));
        }
    }

    pub fn flush(&mut self, network: &mut impl Network, now: Moment) {
        if self.failure.is_none() {
            self.connection.flush(network, now);
        }
        let wants_more = self.input.len() < BUFFER || self.is_starved || self.is_repairing();
        self.connection.set_reading(wants_more, network);
    }

    pub fn close(mut self, network: &mut impl Network) {
        self.connection.close(network);
        self.fetcher.disconnect(network);
    }

    pub fn poll_task(
        &mut self,
        is_first: bool,
        hasher: &KeyHasher,
        now: Now,
    ) -> Result<Option<RedisTask>, End> {
        match &mut self.phase {
            Phase::Handshake { .. } => self.shake_hands(is_first),
            Phase::AwaitingFile => {
                let Some(line) = take_line(&mut self.input)? else { return Ok(None) };
                let framing = Framing::parse(&line).ok_or_else(|| unexpected(&line))?;
                let (download, import) =
                    Download::new(framing, hasher.clone(), self.config.rules.thresholds, now.unix_ms());
                self.phase = Phase::Loading(download);
                Ok(Some(RedisTask::Import(import)))
            }
            Phase::Loading(download) => {
                let loaded = download.poll(&mut self.input).map_err(|error| {
                    let is_permanent =
                        matches!(error, FileError::Unsupported(_) | FileError::NewerVersion(_));
                    let why = format!("its snapshot cannot be loaded: {error}");
                    if is_permanent { End::Halted(why) } else { End::Lost(why) }
                })?;
                let Some((imported, start)) = loaded.zip(self.position) else { return Ok(None) };
                let position = RedisPosition { db: imported.stream_db, ..start };
                self.phase = Phase::Loaded(imported);
                Ok(Some(RedisTask::Change(RedisChange::Loaded(position))))
            }
            Phase::Loaded(_) => Ok(None),
            Phase::Following(_) if self.is_starved => Ok(None),
            Phase::Following(cutter) => {
                let batch = cutter
                    .cut(&mut self.input)
                    .map_err(|why| End::Halted(format!("its stream is malformed ({why})")))?;
                self.is_starved = batch.is_none();
                Ok(batch.map(RedisTask::Apply))
            }
            Phase::Halting(why) => Err(End::Halted(mem::take(why))),
        }
    }

    pub fn poll_repair(
        &mut self,
        primary: &Endpoint,
        failures: &mut u32,
        network: &mut impl Network,
        now: Moment,
    ) -> Result<Option<RedisTask>, End> {
        let Some(repair) = &mut self.repair else { return Ok(None) };
        let steps = repair.poll(&self.input, &mut self.fetcher, (primary, &self.config), network, now);
        *failures = match steps {
            Ok(Some(_)) => 0,
            Ok(None) => *failures,
            Err(_) => failures.saturating_add(1),
        };
        let steps = steps.map_err(|error| match error {
            FetchError::Transient(why) if *failures < MAX_FAILED_REPAIRS => End::Lost(why),
            FetchError::Transient(why) | FetchError::Permanent(why) => End::Unsure(why),
        })?;
        Ok(steps
            .and_then(|steps| Some(RedisTask::Apply(self.repair.take()?.conclude(steps, &mut self.input)))))
    }

    /// One question at a time, as Redis refuses a `PSYNC` behind replies that it has not sent yet.
    fn shake_hands(&mut self, is_first: bool) -> Result<Option<RedisTask>, End> {
        while let Phase::Handshake { exchange, asked, next } = &mut self.phase
            && let Some(line) = take_line(&mut self.input)?
        {
            match (*asked, exchange.receive(&mut &line[..])) {
                (_, Ok(None)) => continue,
                (Request::WhetherQuorate, Err(refusal)) if refusal.0.starts_with("ERR wrong number") => {
                    return Ok(Some(RedisTask::Leave));
                }
                (Request::Replconf | Request::Sync, Err(refusal)) => return Err(End::Refused(refusal)),
                (Request::Sync, Ok(Some(grant))) => {
                    let change = self.accept(&grant, is_first).ok_or_else(|| unexpected(&line))?;
                    return Ok(Some(RedisTask::Change(change)));
                }
                _ => {}
            }
            let request;
            (*asked, request) = next.pop_front().expect("the last answer ends the handshake");
            *exchange = Exchange::send(&Login::default(), &request, &mut self.connection.sender);
        }
        Ok(None)
    }

    fn accept(&mut self, grant: &[u8], is_first: bool) -> Option<RedisChange> {
        let mut words = grant.split(|&byte| byte == b' ');
        match (words.next()?, words.next().map(Id::parse)) {
            (b"FULLRESYNC", Some(id)) => {
                self.position =
                    Some(RedisPosition { id: id?, bytes: Offset::parse(words.next()?)?.0, db: 0 });
                self.phase = Phase::AwaitingFile;
                Some(RedisChange::LoadStarted)
            }
            (b"CONTINUE", id) => {
                let asked = self.position?;
                let position = RedisPosition { id: id.unwrap_or(Some(asked.id))?, ..asked };
                self.phase = Phase::Following(Cutter::default());
                Some(RedisChange::Resumed { position, is_first })
            }
            _ => None,
        }
    }
}

fn unexpected(line: &[u8]) -> End {
    End::Lost(format!("it sent \"{}\"", line[..line.len().min(400)].trim_ascii().escape_ascii()))
}
