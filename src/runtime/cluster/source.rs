//! One primary of a Redis Cluster that is being imported: its place in that cluster, and its stream.

use std::io::{self, ErrorKind, Read};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use super::connection::{Connection, printable};
use super::surroundings::Base;
use crate::access::Renames;
use crate::cluster::{Failure, Request};
use crate::commands::{Flags, Resolver, library_name};
use crate::net::Endpoint;
use crate::protocol::{Args, Parser, Words, encode_request};
use crate::rdb::{self, FileError, Loaded, Record};
use crate::replication::redis::{Buffer, Framing, VALKEY_VERSION, take_line};
use crate::store::slots::{Attempt, SlotSet};
use crate::store::{Effect, Entry, MAX_VALUE_LEN, Pieces, SLOTS, slot_of};

const PIECE: usize = 256 * 1024;
const ACKNOWLEDGE_EVERY: Duration = Duration::from_millis(500);

/// A line of `CLUSTER NODES`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceNode {
    pub id: String,
    /// That of its primary.
    pub follows: String,
    pub address: Endpoint,
    pub is_myself: bool,
    pub is_primary: bool,
    pub epoch: u64,
    pub slots: SlotSet,
    pub is_resharding: bool,
}

impl SourceNode {
    /// `host` is that of the server which has given the text, as it may not know its own.
    pub fn all_in(text: &str, host: &str) -> Vec<SourceNode> {
        text.lines().filter_map(|line| SourceNode::parse(line, host)).collect()
    }

    fn parse(line: &str, asked: &str) -> Option<SourceNode> {
        let words: Vec<_> = line.split_whitespace().collect();
        let ([id, address, flags, follows, _, _, epoch, _], ranges) = words.split_first_chunk()?;
        let (host, port) = address.split('@').next()?.rsplit_once(':')?;
        let has = |flag: &str| flags.split(',').any(|own| own == flag);
        let range = |word: &&str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            Some(first.parse().ok()?..=last.parse().ok().filter(|&last: &u16| usize::from(last) < SLOTS)?)
        };
        Some(SourceNode {
            id: id.to_string(),
            follows: follows.to_string(),
            address: Endpoint::new(if host.is_empty() { asked } else { host }, port.parse().ok()?).ok()?,
            is_myself: has("myself"),
            is_primary: has("master"),
            epoch: epoch.parse().ok()?,
            slots: ranges.iter().filter_map(range).flatten().collect(),
            is_resharding: ranges.iter().any(|word| word.starts_with('[')),
        })
    }
}

/// How far a stream has been copied.
#[derive(Default)]
pub struct Reach {
    /// One more than the source's offset, or zero during its snapshot.
    pub offset: AtomicU64,
    pub has_guessed: AtomicBool,
}

/// Copies one primary's keys of some slots, and then its writes to them.
pub struct Tap<'a> {
    pub base: Base,
    pub attempt: Attempt,
    pub slots: SlotSet,
    pub reach: &'a Reach,
    pub is_over: &'a AtomicBool,
}

struct Inflow {
    connection: Connection,
    input: Buffer,
    timeout: Duration,
    next_acknowledgement: Option<Instant>,
}

fn passing(why: impl ToString) -> Failure {
    Failure::Passing(printable(&why.to_string()))
}

impl Inflow {
    /// Waits for more bytes.
    fn fill(&mut self, is_over: &AtomicBool) -> io::Result<()> {
        let (began, mut bytes) = (Instant::now(), [0; 64 * 1024]);
        while !is_over.load(SeqCst) && began.elapsed() < self.timeout {
            if self.next_acknowledgement.is_some_and(|due| Instant::now() >= due) {
                // It has only some of the keys and can never take over, so it must not count in the source's WAIT.
                self.connection.send(&encode_request(&["REPLCONF", "ACK", "0"]))?;
                self.next_acknowledgement = Some(Instant::now() + ACKNOWLEDGE_EVERY);
            }
            match self.connection.stream.read(&mut bytes) {
                Ok(0) => return Err(io::Error::other("it closed the connection")),
                Ok(len) => {
                    self.input.put(&bytes[..len]);
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other("it has fallen silent"))
    }

    fn line(&mut self, is_over: &AtomicBool) -> Result<Bytes, Failure> {
        loop {
            match take_line(&mut self.input).map_err(passing)? {
                Some(line) => return Ok(line),
                None => self.fill(is_over).map_err(passing)?,
            }
        }
    }
}

/// The RDB file in a stream.
struct Snapshot<'a> {
    inflow: &'a mut Inflow,
    framing: Option<Framing>,
    piece: Bytes,
    is_over: &'a AtomicBool,
}

impl Read for Snapshot<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(framing) = self.framing.as_mut().filter(|_| self.piece.is_empty()) {
            let is_last;
            (self.piece, is_last) = framing.take(&mut self.inflow.input);
            if is_last {
                self.framing = None;
            } else if self.piece.is_empty() {
                self.inflow.fill(self.is_over)?;
            }
        }
        (&mut self.piece).reader().read(buffer)
    }
}

impl Tap<'_> {
    /// It ends only with a failure, or once `is_over`.
    pub fn run(mut self, source: &Endpoint) -> Result<std::convert::Infallible, Failure> {
        let mut connection = self.base.dial(source).map_err(passing)?;
        connection.ask::<()>(&["REPLCONF", "capa", "eof", "capa", "psync2"]).map_err(passing)?;
        // Without it Valkey cannot send the deadlines of fields. Redis refuses it.
        let _ = connection.ask::<()>(&["REPLCONF", "version", VALKEY_VERSION]);
        connection.send(&encode_request(&["PSYNC", "?", "-1"])).map_err(passing)?;
        connection.stream.patience = ACKNOWLEDGE_EVERY / 10;
        let mut inflow = Inflow {
            connection,
            input: Buffer::default(),
            timeout: self.base.server().config.repl_timeout,
            next_acknowledgement: None,
        };
        let answer = String::from_utf8_lossy(&inflow.line(self.is_over)?).into_owned();
        let offset = answer
            .strip_prefix("+FULLRESYNC ")
            .and_then(|rest| rest.split_whitespace().nth(1)?.parse::<u64>().ok());
        let offset = offset.ok_or_else(|| passing(format!("it answered PSYNC with {answer}")))?;
        let framing =
            Framing::parse(&inflow.line(self.is_over)?).ok_or_else(|| passing("it sent no snapshot"))?;
        self.copy_snapshot(Snapshot {
            inflow: &mut inflow,
            framing: Some(framing),
            piece: Bytes::new(),
            is_over: self.is_over,
        })?;
        inflow.next_acknowledgement = Some(Instant::now());
        self.reach.offset.store(offset + 1, SeqCst);
        let (mut parser, mut transaction) = (Parser::default(), None);
        loop {
            let (commands, len) = self.sift(&inflow.input, &mut parser, &mut transaction)?;
            if !commands.is_empty()
                && self.base.call(Request::Repeat { attempt: self.attempt }, &commands)?.has_guessed
            {
                self.reach.has_guessed.store(true, SeqCst);
            }
            inflow.input.take(len);
            self.reach.offset.fetch_add(len as u64, SeqCst);
            inflow.fill(self.is_over).map_err(passing)?;
        }
    }

    fn copy_snapshot(&mut self, mut snapshot: Snapshot) -> Result<(), Failure> {
        let (thresholds, mut effects, mut failure) =
            (self.base.server().config.rules.thresholds, Vec::new(), None);
        let outcome = rdb::read_file(&mut snapshot, &thresholds, |record| {
            self.copy_record(record, &mut effects).map_err(|why| {
                failure = Some(why);
                FileError::Truncated
            })
        });
        match (failure, outcome) {
            (Some(failure), _) => Err(failure),
            (_, Err(error @ (FileError::Unsupported(_) | FileError::NewerVersion(_)))) => {
                Err(Failure::Lasting(error.to_string()))
            }
            (_, Err(error)) => Err(passing(error)),
            _ => {
                io::copy(&mut snapshot, &mut io::sink()).map_err(passing).and_then(|_| self.put(&mut effects))
            }
        }
    }

    fn copy_record(&mut self, record: Record, effects: &mut Vec<u8>) -> Result<(), Failure> {
        match record {
            Record::Key { db: db @ 1.., .. } => return Err(in_other_database(db)),
            Record::Key { key, value, deadline, .. } if self.slots.has(slot_of(&key)) => {
                let entry = match value {
                    Loaded::Text(text) => Entry::new(&key, &text, deadline),
                    Loaded::Collection(value) => Entry::of_collection(&key, value, deadline),
                };
                let mut pieces = Pieces::default();
                while !pieces.write(0, &entry, PIECE, effects) {
                    self.put(effects)?;
                }
            }
            // It must come first in its piece.
            Record::Library(code) => {
                self.put(effects)?;
                let name = library_name(&code)
                    .ok_or_else(|| Failure::Lasting("it has a function library that is not in Lua".into()))?;
                Effect::Library { name: &name, code: &code }.encode(effects);
            }
            _ => {}
        }
        if effects.len() >= PIECE { self.put(effects) } else { Ok(()) }
    }

    fn put(&mut self, effects: &mut Vec<u8>) -> Result<(), Failure> {
        self.base.call(Request::Put { attempt: self.attempt }, effects).map(|_| effects.clear())
    }

    /// Gives the whole commands of the input that concern this group, and the length of all that are whole.
    /// Those of an open `transaction` wait there for its end.
    fn sift(
        &self,
        input: &[u8],
        parser: &mut Parser,
        transaction: &mut Option<Vec<u8>>,
    ) -> Result<(Vec<u8>, usize), Failure> {
        let (mut kept, mut start, mut spans, mut resolver) = (Vec::new(), 0, Vec::new(), Resolver::default());
        let renames = self.base.server().config.access.renames.clone();
        while let Some(request) =
            parser.parse(input, start, MAX_VALUE_LEN, &mut spans, &mut Vec::new()).map_err(passing)?
        {
            if !request.inline && !spans.is_empty() {
                let words = Args::new(input, &spans);
                let original = renames.original(words.at(0)).map_or(words.at(0), str::as_bytes);
                let renamed: Words = [original].into_iter().chain(words.after(1)).collect();
                if original.eq_ignore_ascii_case(b"multi") {
                    *transaction = Some(Vec::new());
                } else if original.eq_ignore_ascii_case(b"exec") {
                    kept.extend(transaction.take().unwrap_or_default());
                } else if self.concerns(renamed.args(), &mut resolver)? {
                    transaction.as_mut().unwrap_or(&mut kept).extend_from_slice(&input[start..request.end]);
                }
            }
            start = request.end;
            spans.clear();
        }
        Ok((kept, start))
    }

    fn concerns(&self, words: Args, resolver: &mut Resolver) -> Result<bool, Failure> {
        let name = String::from_utf8_lossy(words.at(0)).to_ascii_lowercase();
        let command = match (name.as_str(), resolver.resolve(words, &Renames::default())) {
            ("flushall" | "flushdb" | "cluster" | "trimslots" | "sflush", _) => {
                return Err(passing(format!("it has run {name}")));
            }
            ("select", Ok(_)) if words.at(1) != b"0" => {
                return Err(in_other_database(words.at(1).escape_ascii()));
            }
            (_, Ok(command)) => command,
            // Running it names the cause.
            (_, Err(_)) => return Ok(true),
        };
        let first_key = command.keys_in(words.after(command.name_words)).next();
        let changes_data = command.has(Flags::WRITE) || command.name == "pfcount";
        Ok(changes_data && first_key.is_none_or(|key| self.slots.has(slot_of(key))))
    }
}

fn in_other_database(db: impl std::fmt::Display) -> Failure {
    Failure::Lasting(format!("it has keys in database {db}, and a cluster here has only database 0"))
}
