//! `MIGRATE`: moves keys to another server. As in Redis, no other command runs until it is over.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::time::Duration;

use crate::base::time::Moment;
use crate::commands::call::{integer, keyword};
use crate::commands::row::*;
use crate::commands::{CompoundCall, Context, Error, Outcome};
use crate::config::Tls;
use crate::net::Endpoint;
use crate::protocol::{Args, encode_request, parse_integer};
use crate::rdb::{self, Audience};

const MAX_REPLY_LINE: usize = 4096;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    compound("migrate", -6, migrate, flags!(WRITE KEYSPACE DANGEROUS), &[key(3, "RW access delete"), searched_keys(listed_keys, "RW access delete incomplete")], "Moves or copies keys to another server.").all_shards(),
];

/// A connection whose reads and writes give up with `WouldBlock` after a moment.
pub trait BlockingConnection: Read + Write {}

impl<T: Read + Write> BlockingConnection for T {}

/// Opens one within the timeout, and keeps calling its last argument meanwhile.
pub type Dialer =
    fn(&Endpoint, &Tls, Duration, &mut dyn FnMut() -> Moment) -> io::Result<Box<dyn BlockingConnection>>;

#[derive(Default)]
struct Options<'a> {
    keeps: bool,
    replaces: bool,
    credentials: Vec<&'a [u8]>,
    /// Where the words after `KEYS` start.
    listed_from: Option<usize>,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>) -> Outcome<Options<'a>> {
        let (mut options, mut rest) = (Options::default(), args.after(5));
        while let Some(option) = rest.next() {
            match (&keyword(option)[..], rest.len()) {
                (b"copy", _) => options.keeps = true,
                (b"replace", _) => options.replaces = true,
                (b"auth", 1..) => options.credentials = vec![rest.word()],
                (b"auth2", 2..) => options.credentials = vec![rest.word(), rest.word()],
                (b"keys", _) if !args.at(2).is_empty() => {
                    return Err(Error::new(
                        "When using MIGRATE KEYS option, the key argument must be set to the empty string",
                    ));
                }
                (b"keys", count) => return Ok(Options { listed_from: Some(args.len() - count), ..options }),
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }
}

fn listed_keys(args: Args) -> Range<usize> {
    Options::parse(args).ok().and_then(|options| options.listed_from).map_or(0..0, |first| first..args.len())
}

fn migrate(call: &mut CompoundCall) -> Outcome {
    let (args, context) = (call.args, &mut *call.context);
    let options = Options::parse(args)?;
    let timeout = Duration::from_millis(
        integer(args.at(4))?.try_into().ok().filter(|&millis| millis > 0).unwrap_or(1000),
    );
    integer(args.at(3))?;
    let named = options.listed_from.map_or(args.window(2, 1), |first| args.after(first));
    let keys: Vec<&[u8]> = named.filter(|key| context.keys.read(key).is_some()).collect();
    if keys.is_empty() {
        call.reply.status("NOKEY");
        return Ok(());
    }

    let port = parse_integer(args.at(1)).and_then(|port| port.try_into().ok());
    let endpoint = port.and_then(|port| Endpoint::new(&String::from_utf8_lossy(args.at(0)), port).ok());
    let connection = endpoint.and_then(|endpoint| {
        (context.scratch.dialer)(&endpoint, &context.server.config.tls, timeout, context.service_io).ok()
    });
    let connection = connection.ok_or(Error::coded("IOERR error or timeout connecting to the client"))?;
    let mut target = Target { connection, timeout };
    if !options.credentials.is_empty() {
        target.ask(&[&[&b"AUTH"[..]], &options.credentials[..]].concat(), context)??;
    }
    target.ask(&[b"SELECT", args.at(3)], context)??;

    // A key goes only once the target has taken it, and one that it refuses does not stop the others.
    let mut outcome = Ok(());
    let asked = match keys.iter().filter_map(|key| context.keys.peek(key)).any(rdb::depends_on_audience) {
        true => target.audience(args.at(3), context)?,
        false => None,
    };
    let audience = asked.unwrap_or(context.server.config.persistence.audience);
    for key in keys {
        let Some(entry) = context.keys.peek(key) else { continue };
        let lifetime =
            entry.deadline().map_or(0, |deadline| (deadline.0 - context.keys.now.0).max(1)).to_string();
        let payload = rdb::dump_for(audience, entry);
        let restore = [b"RESTORE", key, lifetime.as_bytes(), &payload, b"REPLACE"];
        let restored = target.ask(&restore[..4 + usize::from(options.replaces)], context);
        if matches!(restored, Ok(Ok(()))) && !options.keeps {
            context.keys.remove(key);
            context.keys.publish_events();
        }
        outcome = outcome.and(restored?);
    }
    outcome.map(|()| call.reply.ok())
}

struct Target {
    connection: Box<dyn BlockingConnection>,
    /// The longest pause, not the time for everything.
    timeout: Duration,
}

impl Target {
    /// The outer error is the connection's, and the inner one the target's.
    fn ask(&mut self, words: &[&[u8]], context: &mut Context) -> Outcome<Outcome> {
        self.send(&encode_request(words), context)?;
        let (mut line, mut len) = ([0; MAX_REPLY_LINE], 0);
        while !line[..len].ends_with(b"\r\n") {
            len += self.patiently("reading", context, |connection| connection.read(&mut line[len..]))?;
        }
        Ok(match &line[..len - 2] {
            [b'+', ..] => Ok(()),
            other => Err(Error::from_bytes(
                [b"ERR Target instance replied with error: ", other.strip_prefix(b"-").unwrap_or(other)]
                    .concat(),
            )),
        })
    }

    /// The answer to a second `SELECT` of `db` shows where that to `HELLO` ends.
    fn audience(&mut self, db: &[u8], context: &mut Context) -> Outcome<Option<Audience>> {
        self.send(&[encode_request(&["HELLO"]), encode_request(&[b"SELECT", db])].concat(), context)?;
        let (mut reply, mut len) = (vec![0; 16 * MAX_REPLY_LINE], 0);
        while !reply[..len].ends_with(b"\n+OK\r\n") {
            len += self.patiently("reading", context, |connection| connection.read(&mut reply[len..]))?;
        }
        let reply = String::from_utf8_lossy(&reply[..len]);
        let field = |name| reply.lines().skip_while(|line| *line != name).nth(2);
        Ok(field("server")
            .zip(field("version"))
            .and_then(|(server, version)| Audience::of_server(server, version)))
    }

    fn send(&mut self, mut unsent: &[u8], context: &mut Context) -> Outcome {
        while !unsent.is_empty() {
            unsent = &unsent[self.patiently("writing", context, |connection| connection.write(unsent))?..];
        }
        Ok(())
    }

    fn patiently(
        &mut self,
        doing: &str,
        context: &mut Context,
        mut step: impl FnMut(&mut dyn BlockingConnection) -> io::Result<usize>,
    ) -> Outcome<usize> {
        let deadline = (context.service_io)() + self.timeout;
        loop {
            match step(&mut *self.connection).map_err(|error| error.kind()) {
                Ok(bytes @ 1..) => return Ok(bytes),
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) if (context.service_io)() < deadline => {}
                _ => {
                    return Err(Error::from_bytes(format!(
                        "IOERR error or timeout {doing} to target instance"
                    )));
                }
            }
        }
    }
}
