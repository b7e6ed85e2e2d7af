//! Runs the commands of a Redis primary's stream. The primary has decided them already, so no key expires
//! for them and nothing that guards against clients applies.

mod forms;

use super::call::{db_index, keyword};
use super::{CompoundCall, Context, Conversation, DataCall, Error, Flags, Handler, Next, Outcome, Resolver};
use crate::access::Renames;
use crate::config::Config;
use crate::node::{RedisPosition, Session};
use crate::protocol::{Args, Output, Protocol, Reply, Words};
use crate::replication::redis::Excerpt;
use crate::store::Recipient;
use crate::time::UnixMs;

/// Stands in for the primary's connection.
struct Primary<'a> {
    conversation: Conversation,
    config: &'a Config,
    resolver: Resolver,
    unheard: Output,
}

impl Context<'_> {
    /// Runs as many whole steps as it can. Returns how far that is, and why it is not further.
    pub fn run_excerpt(
        &mut self,
        excerpt: &Excerpt,
        start: RedisPosition,
        session: Session,
        config: &Config,
    ) -> (RedisPosition, Option<String>) {
        let conversation = Conversation::new(session, Recipient::default());
        let mut primary =
            Primary { conversation, config, resolver: Resolver::default(), unheard: Output::default() };
        // A single command that fails has changed nothing.
        let has_transaction = (0..excerpt.steps()).any(|step| excerpt.commands_of(step).len() > 1);
        let (mut steps, mut fault) = (excerpt.steps(), None);
        self.keys.commons_mut().clear_departed(&self.node.departures);
        self.keys.expiry_clock = UnixMs(i64::MIN);
        loop {
            let savepoint = has_transaction.then(|| self.keys.savepoint());
            primary.conversation.session.db = start.db;
            let failure = (0..steps).find_map(|step| {
                let fails = |words| Some(explain(words, &self.run_forms(words, &mut primary).err()?));
                excerpt.commands_of(step).find_map(fails).map(|why| (step, why))
            });
            let has_failed = failure.map(|(step, why)| (steps, fault) = (step, Some(why))).is_some();
            match savepoint {
                Some(savepoint) if has_failed => self.keys.roll_back(savepoint),
                Some(savepoint) => break self.keys.release(savepoint),
                None => break,
            }
        }
        self.keys.expiry_clock = self.keys.now;
        self.notice_libraries();
        self.serve_blocked();
        let bytes = start.bytes + excerpt.len_of(steps) as u64;
        (RedisPosition { bytes, db: primary.conversation.session.db, ..start }, fault)
    }

    fn run_forms(&mut self, words: Args, primary: &mut Primary) -> Outcome {
        // Redis passes a command on as its client named it, but one of its own making under the original name.
        let respelt: Option<Words> = (primary.config.access.renames.original(words.at(0)))
            .map(|original| [original.as_bytes()].into_iter().chain(words.after(1)).collect());
        let words = respelt.as_ref().map_or(words, Words::args);
        match &keyword(words.at(0))[..] {
            b"ping" => Ok(()),
            // Every excerpt is acknowledged.
            b"replconf" if words.len() > 1 && words.at(1).eq_ignore_ascii_case(b"getack") => Ok(()),
            b"select" if words.len() == 2 => {
                db_index(words.at(1), primary.config).map(|db| primary.conversation.session.db = db)
            }
            name => match forms::in_older_words(name, words.after(1))? {
                Some(forms) => forms.iter().try_for_each(|form| self.run_for(form.args(), primary)),
                None => self.run_for(words, primary),
            },
        }
    }

    fn run_for(&mut self, words: Args, primary: &mut Primary) -> Outcome {
        let Primary { conversation, config, resolver, unheard } = primary;
        let command =
            resolver.resolve(words, &Renames::default()).map_err(|refusal| match refusal.command {
                Some(_) => refusal.error,
                None => Error::new("Quorate has no such command"),
            })?;
        let (args, reply) = (words.after(command.name_words), Reply::new(unheard, Protocol::Resp2));
        let is_sent_by_primaries = command.name.starts_with("function|") && command.has(Flags::WRITE)
            || command.has(Flags::PUBSUB) && command.has(Flags::MAY_REPLICATE);
        self.keys.db = conversation.session.db;
        match command.handler {
            Some(Handler::Data(handler)) => {
                let (keys, rng) = (&mut self.keys, &mut self.tools.rng);
                handler(&mut DataCall { command, args, reply, keys, config, rng, block: None })?
            }
            Some(Handler::Compound(handler)) if is_sent_by_primaries => {
                let next = &mut Next::Continue;
                handler(&mut CompoundCall { command, args, reply, context: self, conversation, next })?
            }
            _ => return Err(Error::new("it is not taken from a primary")),
        }
        unheard.clear();
        self.keys.publish_events();
        self.tools.stats.of(command.id).calls += 1;
        Ok(())
    }
}

/// One line, for the log and `INFO`.
fn explain(words: Args, error: &Error) -> String {
    let name = words.at(0)[..words.at(0).len().min(64)].to_ascii_uppercase();
    let error = error.as_ref().strip_prefix(b"ERR ").unwrap_or(error.as_ref());
    format!(
        "its command {} cannot be applied: {}",
        name.escape_ascii(),
        error[..error.len().min(400)].escape_ascii()
    )
}
