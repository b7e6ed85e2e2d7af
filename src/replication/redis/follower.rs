//! A replica's connection to a Redis or Valkey primary: the handshake, an RDB file, and then commands.
//!
//! What can never be applied halts it, as another try would only meet the same. A repeated `REPLICAOF`
//! then starts a full sync.

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;

use super::batch::Cutter;
use super::download::{Download, Framing};
use super::fetcher::Fetcher;
use super::inquiry::{Inquiry, Tracer};
use super::sibling_poller::SiblingPoller;
use super::{Import, Imported, RedisBatch, Trouble, Unsynced, take_line};
use crate::access::{ClientId, Session};
use crate::base::time::{Moment, Now};
use crate::base::{Id, Offset, RedisPosition};
use crate::config::Config;
use crate::net::{Endpoint, Network, Peer, Sender, SocketId};
use crate::protocol::{Input, encode_request};
use crate::rdb::FileError;
use crate::replication::HEARTBEAT;
use crate::replication::greeting::{Greeting, Login, Refusal};
use crate::replication::handshake::{Caller, Intent};
use crate::replication::local::{LocalServer, LogMarks};
use crate::store::{KeyHasher, MAX_DATABASES, MAX_VALUE_LEN};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// Full syncs that stand in for copying a key are spaced out up to this.
const SLOWEST_RESYNC: Duration = Duration::from_secs(300);
/// So many failures in a row to copy a key lead to a full sync, even if each might have passed.
const MAX_FAILED_INQUIRIES: u32 = 5;
/// The link is not read while this much waits for its turn.
const BUFFER: usize = 4 << 20;
/// Valkey sends the newest RDB version that this one of its releases reads.
const VALKEY_VERSION: &str = "9.0.0";

pub(super) type Buffer = Input<BUFFER>;

pub enum RedisTask {
    Apply(RedisBatch),
    Change(RedisChange),
    /// A thread is to load the file.
    Import(Import),
    /// The server at that address has turned out to be Quorate.
    Leave,
}

/// A step that changes the whole server.
pub enum RedisChange {
    /// `is_first` unless this server has been making batches of the stream all along.
    Resumed {
        position: RedisPosition,
        is_first: bool,
    },
    LoadStarted,
    /// The data is to be had from `take_loaded`.
    Loaded(RedisPosition),
    Lost,
    /// The handshake was answered with an error.
    Refused,
    Halted,
    Siblings(Vec<Endpoint>),
}

pub struct RedisFollower {
    primary: Endpoint,
    link: Option<Link>,
    sibling_poller: SiblingPoller,
    retry_at: Moment,
    retry_delay: Duration,
    last_failure: String,
    is_halted: bool,
    needs_full_sync: bool,
    has_been_in_step: bool,
    /// In a `FAILOVER`: the other server is a primary already, so the answer that said so was lost.
    has_handed_over: bool,
    /// When a key could last not be copied, and how long the full sync after the next such case is put off.
    resync: Option<(Moment, Duration)>,
    failed_inquiries: u32,
    has_paused_primary: bool,
}

struct Link {
    socket: SocketId,
    client_id: ClientId,
    session: Option<Session>,
    sender: Sender,
    input: Buffer,
    phase: Phase,
    /// While the input starts with a command whose result is unsure.
    inquiry: Option<Inquiry>,
    fetcher: Fetcher,
    /// What was asked for, and later what has been applied.
    position: Option<RedisPosition>,
    unwritten: Unsynced<Offset, u64>,
    unsynced: Unsynced<Offset, u64>,
    told: Option<(u64, Option<u64>)>,
    caller: Caller,
    login: Login,
    config: Rc<Config>,
    closed_by: Option<String>,
    /// Whether nothing can be done with `input` until more has come.
    is_starved: bool,
    reading: bool,
    last_heard: Moment,
    last_sent: Moment,
}

enum Phase {
    Greeting { greeting: Greeting, asked: Question, next: VecDeque<(Question, Bytes)> },
    AwaitingFile,
    Loading(Download),
    Loaded(Imported),
    Following(Cutter),
    Halting(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Question {
    Introduction,
    WhetherQuorate,
    Version,
    Sync,
}

enum End {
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

impl RedisFollower {
    pub fn new(primary: Endpoint, siblings: &[Endpoint], now: Moment) -> RedisFollower {
        RedisFollower {
            primary,
            link: None,
            sibling_poller: SiblingPoller::knowing(siblings, now),
            retry_at: Moment(0),
            retry_delay: FIRST_RETRY,
            last_failure: String::new(),
            is_halted: false,
            needs_full_sync: false,
            has_been_in_step: false,
            has_handed_over: false,
            resync: None,
            failed_inquiries: 0,
            has_paused_primary: false,
        }
    }

    /// Why the last attempt ended, until one succeeds.
    pub fn last_failure(&self) -> Option<&str> {
        Some(self.last_failure.as_str()).filter(|why| !why.is_empty())
    }

    pub fn session(&self) -> Option<&Session> {
        self.link.as_ref()?.session.as_ref()
    }

    /// The offset that the log must reach for there to be more to tell the primary.
    pub fn awaited_sync(&self) -> Option<Offset> {
        self.link.as_ref()?.unsynced.first()
    }

    /// The same for its writes.
    pub fn awaited_write(&self) -> Option<Offset> {
        self.link.as_ref()?.unwritten.first()
    }

    fn link_on(&mut self, socket: SocketId) -> Option<&mut Link> {
        self.link.as_mut().filter(|link| link.socket == socket)
    }

    fn fetcher_on(&mut self, socket: SocketId) -> Option<&mut Fetcher> {
        self.link.as_mut().map(|link| &mut link.fetcher).filter(|fetcher| fetcher.has(socket))
    }

    pub fn handle_connected(&mut self, socket: SocketId, peer: Peer, now: Moment) {
        self.fetcher_on(socket).into_iter().for_each(Fetcher::handle_connected);
        match self.link_on(socket) {
            Some(link) => link.session = Some(Session::new(link.client_id, peer, now)),
            None => self.sibling_poller.handle_connected(socket),
        }
    }

    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], network: &mut impl Network, now: Moment) {
        let Some(link) = &mut self.link else { return };
        let Some(session) = &mut link.session else { return };
        if link.socket == socket {
            (link.last_heard, session.last_active, link.is_starved) = (now, now, false);
            link.input.put(bytes);
        } else if link.fetcher.has(socket) {
            link.fetcher.handle_bytes(bytes, now);
        } else if self.sibling_poller.has(socket) {
            self.sibling_poller.handle_bytes(
                bytes,
                &link.caller.address(session.peer.local.ip()),
                network,
                now,
            );
        }
    }

    pub fn handle_sent(&mut self, socket: SocketId) {
        self.fetcher_on(socket).into_iter().for_each(Fetcher::handle_sent);
        match self.link_on(socket) {
            Some(link) => link.sender.handle_sent(),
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
        if let Some(link) = &mut self.link {
            link.closed_by.get_or_insert_with(|| why.to_string());
        }
    }

    /// Nothing more is applied.
    pub fn halt(&mut self, why: String) {
        if let Some(link) = &mut self.link {
            (link.phase, link.inquiry) = (Phase::Halting(why), None);
        }
    }

    /// The rest of `batch`, from the position that has been applied, must wait for keys from the primary.
    pub fn inquire(&mut self, batch: &RedisBatch, applied: usize, tracer: Tracer) {
        if let Some(link) = &mut self.link {
            let later = mem::take(&mut link.input);
            [&batch.bytes()[applied..], &later].into_iter().for_each(|bytes| link.input.put(bytes));
            link.inquiry = link.position.map(|position| Inquiry::new(position, tracer));
        }
    }

    pub fn tick(&mut self, timeout: Duration, now: Moment) {
        let Some(link) = &mut self.link else { return };
        if !link.reading {
            link.last_heard = now;
        }
        if now.since(link.last_sent) >= HEARTBEAT && link.sender.unsent() == 0 {
            link.told = None;
            if let Phase::Loading(_) = link.phase {
                link.sender.queued.put(b"\n");
            }
        }
        if now.since(link.last_heard) > timeout {
            self.fail("it has been silent for longer than repl-timeout");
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
        self.is_halted &= !server.may_wipe;
        if self.link.is_some() || self.is_halted || now < self.retry_at {
            return;
        }
        let (caller, login) = (Caller::new(server, server.position()), Login::new(&server.config));
        let (position, psync) = self.sync_request(server);
        let port = caller.port.to_string();
        let mut introduction = vec!["REPLCONF", "listening-port", &port, "capa", "eof", "capa", "psync2"];
        introduction.extend(caller.host.iter().flat_map(|host| ["ip-address", host]));
        let mut sender = Sender::default();
        let greeting = Greeting::send(&login, &encode_request(&introduction), &mut sender);
        let next = [
            (Question::WhetherQuorate, encode_request(&["REPLSYNC"])),
            (Question::Version, encode_request(&["REPLCONF", "version", VALKEY_VERSION])),
            (Question::Sync, psync),
        ];
        let mut config = server.config.clone();
        (config.max_bulk_len, config.databases) = (MAX_VALUE_LEN, MAX_DATABASES);
        self.link = Some(Link {
            socket: network.dial(&self.primary),
            client_id: new_client_id(),
            session: None,
            sender,
            input: Buffer::default(),
            phase: Phase::Greeting { greeting, asked: Question::Introduction, next: next.into() },
            inquiry: None,
            fetcher: Fetcher::default(),
            position,
            unwritten: Unsynced::default(),
            unsynced: Unsynced::default(),
            told: None,
            caller,
            login,
            config: Rc::new(config),
            closed_by: None,
            is_starved: false,
            reading: true,
            last_heard: now,
            last_sent: now,
        });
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
        if link.inquiry.as_ref().is_some_and(Inquiry::has_paused_primary)
            && !mem::replace(&mut self.has_paused_primary, true)
        {
            tracing::warn!(
                "Results that only {} knows change faster than they can be copied, so it is asked to pause \
                 writes for a moment now and then",
                self.primary
            );
        }
        let task = match link.inquiry {
            Some(_) => link.poll_inquiry(&self.primary, &mut self.failed_inquiries, network, now.moment),
            None => link.poll_task(!self.has_been_in_step, hasher, now),
        };
        let end = match task {
            Ok(Some(RedisTask::Change(change @ RedisChange::Resumed { .. }))) => {
                self.note_in_step("partial");
                return Some(RedisTask::Change(change));
            }
            Ok(Some(task)) => return Some(task),
            // The file may still load, and the stream is then resumed from there.
            Ok(None) if matches!(&link.phase, Phase::Loading(download) if download.has_whole_file()) => {
                return None;
            }
            Ok(None) => End::Lost(link.closed_by.take()?),
            Err(end) => end,
        };
        let had_begun = !matches!(link.phase, Phase::Greeting { .. });
        self.disconnect(network);
        self.retry_at = now.moment + self.retry_delay;
        self.retry_delay = SLOWEST_RETRY.min(self.retry_delay * 2);
        let (failure, change) = match end {
            End::Halted(why) => {
                self.last_failure = format!("{why}. Repeat REPLICAOF to start again with a full sync");
                tracing::error!("Replication from {} has stopped: {}", self.primary, self.last_failure);
                (self.is_halted, self.needs_full_sync) = (true, true);
                return Some(RedisTask::Change(RedisChange::Halted));
            }
            End::Refused(refusal) if refusal.0.starts_with("ERR PSYNC FAILOVER can") => {
                self.has_handed_over = true;
                return None;
            }
            End::Refused(refusal) => (format!("it answered \"{}\"", refusal.0), Some(RedisChange::Refused)),
            End::Unsure(why) => {
                let recent = self.resync.filter(|&(last, _)| now.moment.since(last) < 2 * SLOWEST_RESYNC);
                let delay = recent.map_or(FIRST_RETRY, |(_, delay)| delay);
                self.resync = Some((now.moment, (2 * delay).clamp(SLOWEST_RETRY, SLOWEST_RESYNC)));
                (self.retry_at, self.needs_full_sync) = (now.moment + delay, true);
                let failure = format!(
                    "the result of a command must be copied from it, but {why}. A full sync follows in {} s, which \
                     the rights ~* +multi +exec +info +select +dump +pexpiretime +client|pause would spare",
                    delay.as_secs()
                );
                (failure, Some(RedisChange::Lost))
            }
            End::Lost(why) => (why, had_begun.then_some(RedisChange::Lost)),
        };
        if failure != self.last_failure {
            tracing::warn!("The link to {} is down, and will be tried again: {failure}", self.primary);
        }
        self.last_failure = failure;
        change.map(RedisTask::Change)
    }

    fn note_in_step(&mut self, sync: &str) {
        tracing::info!("In step with the Redis or Valkey at {} after a {sync} sync", self.primary);
        (self.retry_delay, self.last_failure) = (FIRST_RETRY, String::new());
        (self.has_been_in_step, self.needs_full_sync) = (true, false);
    }

    /// Call after `RedisChange::Loaded`, and follow with `handle_adopted` or `halt`.
    pub fn take_loaded(&mut self) -> Option<Imported> {
        match mem::replace(&mut self.link.as_mut()?.phase, Phase::Following(Cutter::default())) {
            Phase::Loaded(imported) => Some(imported),
            _ => None,
        }
    }

    pub fn handle_adopted(&mut self, position: RedisPosition, offset: Offset) {
        self.note_in_step("full");
        self.handle_applied(position, offset);
    }

    /// Where the next batch starts, whom it comes from, and the settings that it is to run under.
    pub fn terms(&self) -> Option<(RedisPosition, Session, Rc<Config>)> {
        let link = self.link.as_ref()?;
        Some((link.position?, link.session.clone()?, link.config.clone()))
    }

    pub fn handle_applied(&mut self, position: RedisPosition, offset: Offset) {
        if let Some(link) = &mut self.link {
            link.position = Some(position);
            link.unwritten.push(offset, position.bytes);
            link.unsynced.push(offset, position.bytes);
        }
    }

    /// Acknowledges unasked, as far as the log has it.
    pub fn flush(&mut self, log: LogMarks, network: &mut impl Network, now: Moment) {
        let Some(link) = self.link.as_mut().filter(|link| link.session.is_some()) else { return };
        if let (Phase::Following(_), Some(_)) = (&link.phase, link.position) {
            // Zero confirms nothing, but a primary starts its stream only after some acknowledgement.
            let written = link.unwritten.reach(log.kept.or(Some(Offset(0)))).unwrap_or(0);
            let news = (written, link.unsynced.reach(log.synced));
            if link.told.replace(news) != Some(news) {
                let mut words = vec!["REPLCONF".into(), "ACK".into(), news.0.to_string()];
                words.extend(news.1.into_iter().flat_map(|synced| ["FACK".into(), synced.to_string()]));
                // Only the newest matters, so a primary that does not read costs no memory.
                link.sender.queued.clear();
                link.sender.queued.put(&encode_request(&words));
            }
            link.fetcher.flush(network);
            self.sibling_poller.flush(&self.primary, &link.login, network, now);
        }
        if link.closed_by.is_none() && link.sender.flush(link.socket, network) > 0 {
            link.last_sent = now;
        }
        let reading = link.input.len() < BUFFER || link.is_starved || link.inquiry.is_some();
        if mem::replace(&mut link.reading, reading) != reading {
            network.set_reading(link.socket, reading);
        }
    }

    pub fn disconnect(&mut self, network: &mut impl Network) {
        if let Some(mut link) = self.link.take() {
            network.close(link.socket);
            link.fetcher.disconnect(network);
        }
        self.sibling_poller.disconnect(network);
    }
}

impl Link {
    fn poll_task(&mut self, is_first: bool, hasher: &KeyHasher, now: Now) -> Result<Option<RedisTask>, End> {
        match &mut self.phase {
            Phase::Greeting { .. } => self.greet(is_first),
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
                    let is_lasting = matches!(error, FileError::Unsupported(_) | FileError::NewerVersion(_));
                    let why = format!("its snapshot cannot be loaded: {error}");
                    if is_lasting { End::Halted(why) } else { End::Lost(why) }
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

    fn poll_inquiry(
        &mut self,
        primary: &Endpoint,
        failures: &mut u32,
        network: &mut impl Network,
        now: Moment,
    ) -> Result<Option<RedisTask>, End> {
        let Some(inquiry) = &mut self.inquiry else { return Ok(None) };
        let steps = inquiry.poll(&self.input, &mut self.fetcher, (primary, &self.config), network, now);
        *failures = match steps {
            Ok(Some(_)) => 0,
            Ok(None) => *failures,
            Err(_) => failures.saturating_add(1),
        };
        let steps = steps.map_err(|trouble| match trouble {
            Trouble::Passing(why) if *failures < MAX_FAILED_INQUIRIES => End::Lost(why),
            Trouble::Passing(why) | Trouble::Lasting(why) => End::Unsure(why),
        })?;
        Ok(steps
            .and_then(|steps| Some(RedisTask::Apply(self.inquiry.take()?.conclude(steps, &mut self.input)))))
    }

    /// One question at a time, as Redis refuses a `PSYNC` behind replies that it has not sent yet.
    fn greet(&mut self, is_first: bool) -> Result<Option<RedisTask>, End> {
        while let Phase::Greeting { greeting, asked, next } = &mut self.phase
            && let Some(line) = take_line(&mut self.input)?
        {
            match (*asked, greeting.receive(&mut &line[..])) {
                (_, Ok(None)) => continue,
                (Question::WhetherQuorate, Err(refusal)) if refusal.0.starts_with("ERR wrong number") => {
                    return Ok(Some(RedisTask::Leave));
                }
                (Question::Introduction | Question::Sync, Err(refusal)) => return Err(End::Refused(refusal)),
                (Question::Sync, Ok(Some(grant))) => {
                    let change = self.accept(&grant, is_first).ok_or_else(|| unexpected(&line))?;
                    return Ok(Some(RedisTask::Change(change)));
                }
                _ => {}
            }
            let request;
            (*asked, request) = next.pop_front().expect("the last answer ends the greeting");
            *greeting = Greeting::send(&Login::default(), &request, &mut self.sender);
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
