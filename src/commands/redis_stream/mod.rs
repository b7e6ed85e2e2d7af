//! Runs the commands of a Redis primary's stream or append-only file. Redis has decided them already, so no key
//! expires for them and nothing that guards against clients applies.

mod file;
mod footprint;

mod quicksort;

use super::call::{db_index, keyword};
use super::data::{dump, geo, hyperloglog, sort};
use super::{
    ClientState, Command, CompoundCall, Context, DataCall, Error, Flags, Handler, Next, Outcome, Resolver,
};
use crate::access::{Renames, Session};
use crate::base::RedisPosition;
use crate::base::time::UnixMs;
use crate::config::Config;
use crate::protocol::{Args, Output, Parser, Protocol, Reply, Words};
use crate::rdb::Loaded;
use crate::replication::redis::{Patch, RedisBatch};
use crate::store::types::zset::Zset;
use crate::store::{Collection, MAX_VALUE_LEN, Recipient};

pub use self::file::FileRunner;
pub use self::footprint::footprint;
pub(super) use self::quicksort::sort_part;

/// For these, Redis passes on the question and not its answer, which depends on more than the data.
const SEARCHES: [&str; 4] = ["sort", "geosearchstore", "georadius", "georadiusbymember"];

/// The sorted set from which the command takes a range of names. Where its scores differ, what that range holds
/// depends on how Redis happens to have laid it out.
fn ranged_by_name<'a>(command: &Command, args: Args<'a>) -> Option<&'a [u8]> {
    match command.name {
        "zremrangebylex" => Some(args.at(0)),
        "zrangestore" if args.after(4).any(|word| word.eq_ignore_ascii_case(b"bylex")) => Some(args.at(1)),
        _ => None,
    }
}

fn has_mixed_scores(zset: &Zset) -> bool {
    let score_at = |rank: usize| zset.range(rank..rank + 1).next().map(|(_, score)| score);
    score_at(0) != score_at(zset.len() - 1)
}

/// Why a batch has not been run to its end.
pub enum Stop {
    Fault(String),
    /// The next step might give another result than on the primary.
    Unsure,
}

/// Stands in for the primary's connection.
struct Primary<'a> {
    client: ClientState,
    config: &'a Config,
    resolver: Resolver,
    unheard: Output,
    /// Whether a result that is unsure is stored all the same.
    guesses: bool,
    is_unsure: bool,
    takes_scripts: bool,
}

impl Primary<'_> {
    fn new(session: Session, config: &Config) -> Primary<'_> {
        Primary {
            client: ClientState::new(session, Recipient::default()),
            config,
            resolver: Resolver::default(),
            unheard: Output::default(),
            guesses: false,
            is_unsure: false,
            takes_scripts: false,
        }
    }
}

/// Redis passes a command on as its client named it, but one of its own making under the original name.
fn renamed(words: Args, config: &Config) -> Option<Words> {
    let original = config.access.renames.original(words.at(0))?;
    Some([original.as_bytes()].into_iter().chain(words.after(1)).collect())
}

fn resolve(resolver: &mut Resolver, words: Args) -> Outcome<&'static Command> {
    resolver.resolve(words, &Renames::default()).map_err(|refusal| match refusal.command {
        Some(_) => refusal.error,
        None => Error::new("Quorate has no such command"),
    })
}

impl Context<'_> {
    /// Runs as many whole steps as it can. Returns how far that is, and why it is not further.
    pub fn run_redis_batch(
        &mut self,
        batch: &RedisBatch,
        start: RedisPosition,
        session: Session,
        config: &Config,
    ) -> (RedisPosition, Option<Stop>) {
        let mut primary = Primary::new(session, config);
        // A single command that fails has changed nothing.
        let has_transaction =
            batch.corrections.is_some() || (0..batch.steps()).any(|step| batch.commands_of(step).len() > 1);
        let (mut steps, mut stop) = (batch.steps(), None);

        self.keys.expiry_clock = UnixMs(i64::MIN);
        loop {
            let savepoint = has_transaction.then(|| self.keys.savepoint());
            primary.client.session.db = start.db;
            let failure =
                (0..steps).find_map(|step| Some((step, self.run_step(batch, step, &mut primary).err()?)));
            let has_failed = failure.map(|(step, why)| (steps, stop) = (step, Some(why))).is_some();
            match savepoint {
                Some(savepoint) if has_failed => self.keys.roll_back(savepoint),
                Some(savepoint) => break self.keys.release(savepoint),
                None => break,
            }
        }
        self.keys.expiry_clock = self.keys.now;
        self.notice_libraries();
        self.serve_blocked();
        let bytes = start.bytes + batch.len_of(steps) as u64;
        (RedisPosition { bytes, db: primary.client.session.db, ..start }, stop)
    }

    /// For a cluster's import, which starts again after a failure. Returns whether any result is a guess.
    pub(super) fn repeat(&mut self, commands: &[u8], session: Session) -> Result<bool, String> {
        let (server, mut parser, mut spans, mut start) =
            (self.server.clone(), Parser::default(), Vec::new(), 0);
        let (mut primary, mut outcome) =
            (Primary { guesses: true, ..Primary::new(session, &server.config) }, Ok(()));
        self.keys.expiry_clock = UnixMs(i64::MIN);
        while start < commands.len() && outcome.is_ok() {
            spans.clear();
            let request =
                parser.parse(commands, start, MAX_VALUE_LEN, &mut spans, &mut Vec::new()).ok().flatten();
            let Some(request) = request.filter(|request| !request.inline && !spans.is_empty()) else {
                outcome = Err("it sent something other than commands".into());
                break;
            };
            let words = Args::new(commands, &spans);
            // Each of the source's primaries passes on the same changes to functions.
            let is_repeated = |error: &Error| {
                words.at(0).eq_ignore_ascii_case(b"function")
                    && [&b"already exists"[..], b"not found"].iter().any(|end| error.as_ref().ends_with(end))
            };
            outcome = self
                .run_words(words, &mut primary)
                .or_else(|error| if is_repeated(&error) { Ok(()) } else { Err(explain(words, &error)) });
            start = request.end;
        }
        self.keys.expiry_clock = self.keys.now;
        outcome.map(|()| primary.is_unsure)
    }

    fn run_step(&mut self, batch: &RedisBatch, step: usize, primary: &mut Primary) -> Result<(), Stop> {
        let corrections = batch.corrections.as_ref();
        for (index, words) in batch.commands_of(step).enumerate() {
            // Whatever such a command writes is replaced before anybody can see it.
            primary.guesses = corrections.is_some_and(|corrections| corrections.is_tainted[index]);
            primary.is_unsure = false;
            match self.run_words(words, primary) {
                _ if primary.guesses => {}
                _ if primary.is_unsure => return Err(Stop::Unsure),
                outcome => outcome.map_err(|error| Stop::Fault(explain(words, &error)))?,
            }
        }
        corrections.iter().flat_map(|corrections| &corrections.patches).try_for_each(|patch| {
            self.apply_patch(patch).map_err(|error| {
                let key = patch.key[..patch.key.len().min(128)].escape_ascii();
                Stop::Fault(format!("its key \"{key}\" cannot be copied: {}", quote(&error)))
            })
        })
    }

    fn apply_patch(&mut self, Patch { db, key, payload, deadline }: &Patch) -> Outcome {
        let value =
            payload.as_ref().map(|payload| dump::load(payload, self.keys.thresholds())).transpose()?;
        self.keys.db = *db;
        match value {
            Some(Loaded::Text(text)) => self.keys.put(key, &text, *deadline),
            Some(Loaded::Collection(value)) => self.keys.put_collection(key, value, *deadline),
            None => _ = self.keys.remove(key),
        }
        self.keys.publish_events();
        Ok(())
    }

    fn run_words(&mut self, words: Args, primary: &mut Primary) -> Outcome {
        let renamed = renamed(words, primary.config);
        let words = renamed.as_ref().map_or(words, Words::args);
        match &keyword(words.at(0))[..] {
            b"ping" => Ok(()),
            // Every batch is acknowledged.
            b"replconf" if words.len() > 1 && words.at(1).eq_ignore_ascii_case(b"getack") => Ok(()),
            b"select" if words.len() == 2 => {
                db_index(words.at(1), primary.config).map(|db| primary.client.session.db = db)
            }
            b"eval" | b"evalsha" | b"script" if primary.takes_scripts => self.run_script(words, primary),
            _ => self.run_for(words, primary),
        }
    }

    fn run_for(&mut self, words: Args, primary: &mut Primary) -> Outcome {
        let Primary { client, config, resolver, unheard, guesses, is_unsure, takes_scripts } = primary;
        let command = resolve(resolver, words)?;
        unheard.clear();
        let (args, reply) = (words.after(command.name_words), Reply::new(unheard, Protocol::Resp2));
        let is_passed_on = command.name.starts_with("function|") && command.has(Flags::WRITE)
            || command.has(Flags::PUBSUB) && command.has(Flags::MAY_REPLICATE)
            || *takes_scripts && matches!(command.name, "eval" | "evalsha" | "script|load");
        self.keys.db = client.session.db;
        let ranged = ranged_by_name(command, args).and_then(|key| self.keys.peek(key)?.collection().ok());
        *is_unsure |= ranged.is_some_and(has_mixed_scores);
        if *is_unsure && !*guesses {
            return Ok(());
        }
        match command.handler {
            Some(Handler::Data(handler)) => {
                let (keys, rng) = (&mut self.keys, &mut self.scratch.rng);
                let call = &mut DataCall { command, args, reply, keys, config, rng, block: None };
                match command.name {
                    "pfcount" if args.len() == 1 => hyperloglog::cache_count(call)?,
                    name if SEARCHES.contains(&name) => {
                        let is_sure = match name {
                            "sort" => sort::sort_again(call, *guesses),
                            // Which cells Valkey looks in for a polygon is not imitated.
                            _ if args.clone().any(|word| word.eq_ignore_ascii_case(b"bypolygon")) => {
                                Ok(false)
                            }
                            _ => geo::search_again(call).map(|()| true),
                        };
                        // The primary has a result even where this server has only an error.
                        *is_unsure |= is_sure != Ok(true);
                        is_sure?;
                    }
                    _ => handler(call)?,
                }
            }
            Some(Handler::Compound(handler)) if is_passed_on => {
                let next = &mut Next::Continue;
                handler(&mut CompoundCall { command, args, reply, context: self, client, next })?
            }
            _ => return Err(Error::new("it is not taken from Redis")),
        }
        self.keys.publish_events();
        self.scratch.stats.of(command.id).calls += 1;
        Ok(())
    }
}

/// One line, for the log and `INFO`.
fn explain(words: Args, error: &Error) -> String {
    let name = words.at(0)[..words.at(0).len().min(64)].to_ascii_uppercase();
    format!("its command {} cannot be applied: {}", name.escape_ascii(), quote(error))
}

fn quote(error: &Error) -> String {
    let error = error.as_ref().strip_prefix(b"ERR ").unwrap_or(error.as_ref());
    error[..error.len().min(400)].escape_ascii().to_string()
}
