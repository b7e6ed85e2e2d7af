//! A connection to a Redis primary that copies keys, together with the place in its stream at which they are so.

use std::time::Duration;

use bytes::Bytes;

use super::batch::Patch;
use super::lines::MAX_LINE;
use super::taint::DbKey;
use crate::base::time::{Moment, UnixMs};
use crate::base::{Id, RedisPosition};
use crate::config::Config;
use crate::net::{Endpoint, Network, SocketId};
use crate::protocol::{Input, encode_request, parse_integer};
use crate::replication::connection::Connection;
use crate::replication::exchange::Login;

#[derive(Default)]
pub(super) struct Fetcher {
    call: Option<Call>,
    round: Option<Round>,
}

struct Call {
    connection: Connection,
    input: Input<4096>,
}

/// One transaction: `INFO`, and then `SELECT`, `DUMP` and `PEXPIRETIME` for each key.
struct Round {
    keys: Vec<DbKey>,
    /// How many replies are still to come that may be errors.
    optional: usize,
    replies: Vec<Answer>,
}

/// The items of an array follow it as answers of their own.
enum Answer {
    Line(Bytes),
    Bulk(Option<Bytes>),
}

/// Why keys cannot be had from the primary.
pub(super) enum FetchError {
    /// Another try may do.
    Transient(String),
    /// Only a full sync gets past it.
    Permanent(String),
}

pub(super) struct Fetched {
    pub at: RedisPosition,
    pub patches: Vec<Patch>,
}

impl Fetcher {
    pub fn has(&self, socket: SocketId) -> bool {
        self.call.as_ref().is_some_and(|call| call.connection.socket == socket)
    }

    pub fn is_asking(&self) -> bool {
        self.round.is_some()
    }

    pub fn handle_connected(&mut self) {
        self.call.iter_mut().for_each(|call| call.connection.handle_connected());
    }

    pub fn handle_sent(&mut self) {
        self.call.iter_mut().for_each(|call| call.connection.handle_sent());
    }

    pub fn handle_bytes(&mut self, bytes: &[u8], now: Moment) {
        if let Some(call) = &mut self.call {
            call.input.put(bytes);
            call.connection.reset_timeout(now);
        }
    }

    /// With a `pause`, the primary first stops taking writes for that long.
    pub fn ask(
        &mut self,
        keys: Vec<DbKey>,
        pause: Option<Duration>,
        (primary, config): (&Endpoint, &Config),
        network: &mut impl Network,
        now: Moment,
    ) {
        let mut optional = usize::from(pause.is_some());
        let call = self.call.get_or_insert_with(|| {
            let (login, mut connection) = (Login::new(config), Connection::dial(primary, network, now));
            connection.sender.queued.put(login.request());
            optional += usize::from(!login.request().is_empty());
            Call { connection, input: Input::default() }
        });
        call.connection.reset_timeout(now);
        let mut send = |name: &str, args: &[&[u8]]| {
            let name = config.access.renames.spell(name.as_bytes());
            call.connection.sender.queued.put(&encode_request(&[&[name], args].concat()));
        };
        if let Some(pause) = pause {
            send("client", &[b"pause", pause.as_millis().to_string().as_bytes(), b"write"]);
        }
        send("multi", &[]);
        send("info", &[b"replication"]);
        for (db, key) in &keys {
            send("select", &[db.to_string().as_bytes()]);
            send("dump", &[key]);
            send("pexpiretime", &[key]);
        }
        send("exec", &[]);
        self.round = Some(Round { keys, optional, replies: Vec::new() });
    }

    /// The answer to `ask`, once it is whole.
    pub fn poll(&mut self, timeout: Duration, now: Moment) -> Result<Option<Fetched>, FetchError> {
        let Some(round) = &mut self.round else { return Ok(None) };
        let call = self
            .call
            .as_mut()
            .and_then(|call| (!call.connection.has_timed_out(timeout, now)).then_some(call));
        let call =
            call.ok_or_else(|| FetchError::Transient("the connection for copying keys has failed".into()))?;
        let commands = 1 + 3 * round.keys.len();
        // `MULTI`, each command as it is queued, `EXEC`, and each again.
        while round.replies.len() < 2 * (1 + commands) {
            match take_answer(&mut call.input)? {
                None => return Ok(None),
                Some(_) if round.optional > 0 => round.optional -= 1,
                Some(Answer::Line(line)) if line.starts_with(b"-") => return Err(refusal(&line[1..])),
                Some(answer) => round.replies.push(answer),
            }
        }
        let Round { keys, replies, .. } = self.round.take().expect("it was there");
        read_results(keys, &replies[2 + commands..]).ok_or_else(malformed).map(Some)
    }

    pub fn flush(&mut self, network: &mut impl Network, now: Moment) {
        self.call.iter_mut().for_each(|call| call.connection.flush(network, now));
    }

    /// A round that is under way fails.
    pub fn disconnect(&mut self, network: &mut impl Network) {
        self.call.take().into_iter().for_each(|call| call.connection.close(network));
    }
}

fn malformed() -> FetchError {
    FetchError::Permanent("its answer to DUMP makes no sense".into())
}

fn refusal(error: &[u8]) -> FetchError {
    let why = format!("it answered \"{}\"", error[..error.len().min(400)].escape_ascii());
    let passes = [&b"BUSY"[..], b"LOADING", b"MASTERDOWN"].iter().any(|code| error.starts_with(code));
    if passes { FetchError::Transient(why) } else { FetchError::Permanent(why) }
}

fn take_answer(input: &mut Input<4096>) -> Result<Option<Answer>, FetchError> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE)]) else {
        return if input.len() < MAX_LINE { Ok(None) } else { Err(malformed()) };
    };
    let Some(len) = input[..end].trim_ascii_end().strip_prefix(b"$") else {
        return Ok(Some(Answer::Line(input.take(end + 1).slice(..end.saturating_sub(1)))));
    };
    let len = usize::try_from(parse_integer(len).ok_or_else(malformed)?).ok();
    let whole = end + 1 + len.map_or(0, |len| len + 2);
    Ok((input.len() >= whole).then(|| {
        let bytes = input.take(whole);
        Answer::Bulk(len.map(|len| bytes.slice(end + 1..end + 1 + len)))
    }))
}

fn read_results(keys: Vec<DbKey>, results: &[Answer]) -> Option<Fetched> {
    let [Answer::Bulk(Some(info)), results @ ..] = results else { return None };
    let info = String::from_utf8_lossy(info);
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
    let (id, bytes) =
        (Id::parse(field("master_replid:")?.as_bytes())?, field("master_repl_offset:")?.parse().ok()?);
    let patch = |((db, key), results): (DbKey, &[Answer])| {
        let [_, Answer::Bulk(payload), Answer::Line(deadline)] = results else { return None };
        let deadline = Some(parse_integer(deadline.strip_prefix(b":")?)?).filter(|&at| at >= 0).map(UnixMs);
        Some(Patch { db, key, payload: payload.clone(), deadline })
    };
    let patches = keys.into_iter().zip(results.chunks(3)).map(patch).collect::<Option<_>>()?;
    Some(Fetched { at: RedisPosition { id, bytes, db: 0 }, patches })
}
