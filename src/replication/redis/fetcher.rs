//! A connection to a Redis primary that copies keys, together with the place in its stream at which they are so.

use std::time::Duration;

use bytes::Bytes;

use super::batch::Patch;
use super::inquiry::Place;
use super::{MAX_LINE, Trouble};
use crate::base::time::{Moment, UnixMs};
use crate::base::{Id, RedisPosition};
use crate::config::Config;
use crate::net::{Endpoint, Network, Sender, SocketId};
use crate::protocol::{Input, encode_request, parse_integer};
use crate::replication::greeting::Login;

#[derive(Default)]
pub(super) struct Fetcher {
    call: Option<Call>,
    round: Option<Round>,
}

struct Call {
    socket: SocketId,
    sender: Sender,
    input: Input<4096>,
    is_connected: bool,
}

/// One transaction: `INFO`, and then `SELECT`, `DUMP` and `PEXPIRETIME` for each key.
struct Round {
    places: Vec<Place>,
    /// How many replies are still to come that may be errors.
    optional: usize,
    replies: Vec<Answer>,
    last_heard: Moment,
}

/// The items of an array follow it as answers of their own.
enum Answer {
    Line(Bytes),
    Bulk(Option<Bytes>),
}

pub(super) struct Fetched {
    pub at: RedisPosition,
    pub patches: Vec<Patch>,
}

impl Fetcher {
    pub fn has(&self, socket: SocketId) -> bool {
        self.call.as_ref().is_some_and(|call| call.socket == socket)
    }

    pub fn is_asking(&self) -> bool {
        self.round.is_some()
    }

    pub fn handle_connected(&mut self) {
        self.call.iter_mut().for_each(|call| call.is_connected = true);
    }

    pub fn handle_sent(&mut self) {
        self.call.iter_mut().for_each(|call| call.sender.handle_sent());
    }

    pub fn handle_bytes(&mut self, bytes: &[u8], now: Moment) {
        self.call.iter_mut().for_each(|call| call.input.put(bytes));
        self.round.iter_mut().for_each(|round| round.last_heard = now);
    }

    /// With a `pause`, the primary first stops taking writes for that long.
    pub fn ask(
        &mut self,
        places: Vec<Place>,
        pause: Option<Duration>,
        (primary, config): (&Endpoint, &Config),
        network: &mut impl Network,
        now: Moment,
    ) {
        let mut optional = usize::from(pause.is_some());
        let call = self.call.get_or_insert_with(|| {
            let (login, mut sender) = (Login::new(config), Sender::default());
            sender.queued.put(login.request());
            optional += usize::from(!login.request().is_empty());
            Call { socket: network.dial(primary), sender, input: Input::default(), is_connected: false }
        });
        let mut send = |name: &str, args: &[&[u8]]| {
            let name = config.access.renames.spell(name.as_bytes());
            call.sender.queued.put(&encode_request(&[&[name], args].concat()));
        };
        if let Some(pause) = pause {
            send("client", &[b"pause", pause.as_millis().to_string().as_bytes(), b"write"]);
        }
        send("multi", &[]);
        send("info", &[b"replication"]);
        for (db, key) in &places {
            send("select", &[db.to_string().as_bytes()]);
            send("dump", &[key]);
            send("pexpiretime", &[key]);
        }
        send("exec", &[]);
        self.round = Some(Round { places, optional, replies: Vec::new(), last_heard: now });
    }

    /// The answer to `ask`, once it is whole.
    pub fn poll(&mut self, timeout: Duration, now: Moment) -> Result<Option<Fetched>, Trouble> {
        let Some(round) = &mut self.round else { return Ok(None) };
        let call = self.call.as_mut().filter(|_| now.since(round.last_heard) <= timeout);
        let call =
            call.ok_or_else(|| Trouble::Passing("the connection for copying keys has failed".into()))?;
        let commands = 1 + 3 * round.places.len();
        // `MULTI`, each command as it is queued, `EXEC`, and each again.
        while round.replies.len() < 2 * (1 + commands) {
            match take_answer(&mut call.input)? {
                None => return Ok(None),
                Some(_) if round.optional > 0 => round.optional -= 1,
                Some(Answer::Line(line)) if line.starts_with(b"-") => return Err(refusal(&line[1..])),
                Some(answer) => round.replies.push(answer),
            }
        }
        let Round { places, replies, .. } = self.round.take().expect("it was there");
        read_results(places, &replies[2 + commands..]).ok_or_else(nonsense).map(Some)
    }

    pub fn flush(&mut self, network: &mut impl Network) {
        if let Some(call) = self.call.as_mut().filter(|call| call.is_connected) {
            call.sender.flush(call.socket, network);
        }
    }

    /// A round that is under way fails.
    pub fn disconnect(&mut self, network: &mut impl Network) {
        self.call.take().into_iter().for_each(|call| network.close(call.socket));
    }
}

fn nonsense() -> Trouble {
    Trouble::Lasting("its answer to DUMP makes no sense".into())
}

fn refusal(error: &[u8]) -> Trouble {
    let why = format!("it answered \"{}\"", error[..error.len().min(400)].escape_ascii());
    let passes = [&b"BUSY"[..], b"LOADING", b"MASTERDOWN"].iter().any(|code| error.starts_with(code));
    if passes { Trouble::Passing(why) } else { Trouble::Lasting(why) }
}

fn take_answer(input: &mut Input<4096>) -> Result<Option<Answer>, Trouble> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE)]) else {
        return if input.len() < MAX_LINE { Ok(None) } else { Err(nonsense()) };
    };
    let Some(len) = input[..end].trim_ascii_end().strip_prefix(b"$") else {
        return Ok(Some(Answer::Line(input.take(end + 1).slice(..end.saturating_sub(1)))));
    };
    let len = usize::try_from(parse_integer(len).ok_or_else(nonsense)?).ok();
    let whole = end + 1 + len.map_or(0, |len| len + 2);
    Ok((input.len() >= whole).then(|| {
        let bytes = input.take(whole);
        Answer::Bulk(len.map(|len| bytes.slice(end + 1..end + 1 + len)))
    }))
}

fn read_results(places: Vec<Place>, results: &[Answer]) -> Option<Fetched> {
    let [Answer::Bulk(Some(info)), results @ ..] = results else { return None };
    let info = String::from_utf8_lossy(info);
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
    let (id, bytes) =
        (Id::parse(field("master_replid:")?.as_bytes())?, field("master_repl_offset:")?.parse().ok()?);
    let patch = |((db, key), results): (Place, &[Answer])| {
        let [_, Answer::Bulk(payload), Answer::Line(deadline)] = results else { return None };
        let deadline = Some(parse_integer(deadline.strip_prefix(b":")?)?).filter(|&at| at >= 0).map(UnixMs);
        Some(Patch { db, key, payload: payload.clone(), deadline })
    };
    let patches = places.into_iter().zip(results.chunks(3)).map(patch).collect::<Option<_>>()?;
    Some(Fetched { at: RedisPosition { id, bytes, db: 0 }, patches })
}
