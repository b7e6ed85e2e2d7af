//! Runs commands of every kind against the slices in view: for a client, a transaction or a script.

use std::sync::Arc;

use super::blocking::Block;
use super::scripting::Engine;
use super::{
    ClientState, Command, CommandTrace, CompoundCall, DataCall, Dialer, Error, Flags, Handler, Next, Outcome,
    Reach, Resolver, ServerCall, SessionCall, write_confirmations,
};
use crate::base::Offset;
use crate::base::time::{Moment, Now};
use crate::control::{Admission, Directive, ServerState};
use crate::protocol::{Args, Reply};
use crate::stats::{CommandStats, Mark, Report};
use crate::store::{Keyspace, ShardId, ShardSet};

/// What a shard keeps for its commands from one batch to the next.
pub struct CommandScratch {
    pub rng: fastrand::Rng,
    pub stats: CommandStats,
    pub resolver: Resolver,
    pub dialer: Dialer,
    /// Made for the first script.
    pub(super) lua: Option<Box<Engine>>,
}

impl CommandScratch {
    pub fn new(seed: u64, dialer: Dialer) -> CommandScratch {
        CommandScratch {
            rng: fastrand::Rng::with_seed(seed),
            stats: CommandStats::default(),
            resolver: Resolver::default(),
            dialer,
            lua: None,
        }
    }

    pub fn lua_memory(&self) -> usize {
        self.lua.as_ref().map_or(0, |engine| engine.memory())
    }
}

/// Where a batch stands, and what was decided with its ticket.
#[derive(Clone, Copy)]
pub struct BatchContext {
    pub shard: ShardId,
    pub now: Now,
    pub admission: Admission,
    pub offset_before: Offset,
    /// The offset of its writes, if it may write.
    pub writes_at: Option<Offset>,
    /// Whether a read must find out which write it depends on.
    pub tracks_reads: bool,
    /// No reply needs to be held for a write up to here.
    pub released: Offset,
    /// Those that serving a blocked command with keys in several slots may take.
    pub linked_shards: ShardSet,
}

/// Who called a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Client,
    Transaction,
    Script,
}

#[derive(Default)]
pub struct Barrier {
    pub reports: Vec<Report>,
    pub directives: Vec<Directive>,
}

pub struct Context<'a> {
    pub keys: Keyspace<'a>,
    /// Changes to it count only at a barrier.
    pub server: &'a mut Arc<ServerState>,
    pub batch_context: BatchContext,
    /// The latest write that the reply of the command being run gives away.
    pub depends_on: Offset,
    pub scratch: &'a mut CommandScratch,
    pub barrier: &'a mut Barrier,
    /// Lets the shard look after its sockets in the middle of a long script. Returns the time.
    pub service_io: &'a mut dyn FnMut() -> Moment,
}

impl Context<'_> {
    /// Runs a command from a client. An error is left for the caller to report.
    pub fn run(
        &mut self,
        command: &'static Command,
        args: Args,
        reply: Reply,
        client: &mut ClientState,
    ) -> Outcome<Next> {
        self.keys.author = client.modes.tracking.as_ref().map(|_| client.session.id);
        let mut block = None;
        let protocol = reply.protocol;
        let next = self.dispatch(command, args, reply, client, Origin::Client, Some(&mut block))?;
        Ok(block.map_or(next, |block| self.register(block, command, args, client, protocol)))
    }

    /// Runs a command inside a transaction or a script, where nothing blocks.
    pub fn run_nested(
        &mut self,
        command: &'static Command,
        args: Args,
        reply: &mut Reply,
        client: &mut ClientState,
        origin: Origin,
    ) -> Outcome<Next> {
        match self.dispatch(command, args, reply.reborrow(), client, origin, None)? {
            Next::Wait { need, .. } => {
                let position =
                    client.session.position(self.server.dataset_id, || self.batch_context.offset_before);
                write_confirmations(reply, self.server, need, position, false, None);
                Ok(Next::Continue)
            }
            next => Ok(next),
        }
    }

    /// Runs a data command that cannot block, in the selected database. Only the first of the tasks that
    /// a command was divided into `is_counted`.
    ///
    /// Unless it is refused, it also gives the nanoseconds since the stopwatch was last read.
    #[inline]
    pub fn run_data(
        &mut self,
        command: &'static Command,
        args: Args,
        reply: Reply,
        is_counted: bool,
    ) -> (Outcome, Option<u64>) {
        if let Some(refusal) = command.flags.refusal(self.server, self.batch_context.admission) {
            self.scratch.stats.of(command.id).rejected += u64::from(is_counted);
            return (Err(refusal), None);
        }
        let outcome = self.call_data(command, args, reply, Some(&mut None));
        if is_counted {
            count(&mut self.scratch.stats, command, &outcome);
        }
        (outcome, Some(self.scratch.stats.stopwatch.lap()))
    }

    #[inline]
    pub(super) fn call_data(
        &mut self,
        command: &'static Command,
        args: Args,
        reply: Reply,
        block: Option<&mut Option<Block>>,
    ) -> Outcome {
        let Some(Handler::Data(handler)) = command.handler else {
            unreachable!("it was routed as a data command")
        };
        self.note_dependence(command, args);
        // A woken pop's reply is on its way between shards for a while, even if it is not held.
        self.keys.notes_pops = block.is_some()
            && (self.depends_on > self.batch_context.released || command.has(Flags::BLOCKING))
            && !self.server.is_replica();
        let (keys, config, rng) = (&mut self.keys, &self.server.config, &mut self.scratch.rng);
        let outcome =
            handler(&mut DataCall { command, args, reply: { reply }.reborrow(), keys, config, rng, block });
        self.keys.publish_events();
        outcome
    }

    /// A write that fails or changes nothing counts too, as its reply depends on what came before.
    #[inline]
    fn note_dependence(&mut self, command: &Command, args: Args) {
        let last_write = if command.has(Flags::WRITE) {
            self.batch_context.offset_before.next()
        } else if !self.batch_context.tracks_reads {
            return;
        } else if command.has(Flags::SCRIPTING) {
            self.keys.last_write_to_libraries()
        } else if !matches!(command.handler, Some(Handler::Data(_))) {
            return;
        } else if command.reach == Reach::AllShards {
            self.keys.last_write()
        } else {
            command.keys_in(args).map(|key| self.keys.last_write_to(key)).max().unwrap_or_default()
        };
        self.depends_on = self.depends_on.max(last_write);
    }

    /// Ends a command, and gives the offset for which its reply must be held, if any.
    #[inline]
    pub fn take_dependence(&mut self) -> Option<Offset> {
        let offset = std::mem::take(&mut self.depends_on);
        self.keys.seal_notices(offset);
        (offset > self.batch_context.released).then_some(offset)
    }

    /// For pushes and replies that the batch as a whole has brought about.
    #[inline]
    pub fn seal_notices(&mut self) {
        self.keys.publish_events();
        self.depends_on = Offset(0);
        self.keys.seal_notices(self.batch_context.writes_at.unwrap_or_default());
    }

    fn dispatch(
        &mut self,
        command: &'static Command,
        args: Args,
        mut reply: Reply,
        client: &mut ClientState,
        origin: Origin,
        block: Option<&mut Option<Block>>,
    ) -> Outcome<Next> {
        let BatchContext { shard, now, admission, offset_before: offset, .. } = self.batch_context;
        // The rules may have changed since the command was read.
        if client.session.login.is_checked() {
            let allowed = client.authorize(command, args, origin, (self.server, now), true);
            allowed.map_err(|error| reject(&mut self.scratch.stats, command, error))?;
        }
        if self.server.cluster.checks_slots {
            let allowed = self.check_command(command, args, &client.session, origin);
            allowed.map_err(|error| reject(&mut self.scratch.stats, command, error))?;
        }
        let trace = CommandTrace { command, args, origin, server: self.server, now };
        if let Some(Handler::Session(_)) = command.handler {
            return call_session(trace, reply, client, &mut self.scratch.stats);
        }
        let began = admit(&mut self.scratch.stats, command, self.server, admission)?;
        if self.server.is_monitored() && command.runs_script() {
            trace.show(client);
        }

        (self.keys.db, self.keys.touches) = (client.session.db, !client.session.no_touch);
        if let Some(Handler::Compound(_)) = command.handler {
            self.note_dependence(command, args);
        }
        let (mut next, reply) = (Next::Continue, reply.reborrow());
        let outcome = match command.handler {
            Some(Handler::Compound(handler)) => {
                handler(&mut CompoundCall { command, args, reply, context: self, client, next: &mut next })
            }
            Some(Handler::Server(handler)) => handler(&mut ServerCall {
                args,
                reply,
                session: &client.session,
                modes: &mut client.modes,
                server: Arc::make_mut(self.server),
                now,
                next: &mut next,
                shard,
                offset,
                keys: &self.keys,
                reports: &self.barrier.reports,
                directives: &mut self.barrier.directives,
                rng: &mut self.scratch.rng,
            }),
            _ => self.call_data(command, args, reply, block),
        };
        if let Some(tracker) = client.modes.tracking.as_ref().and_then(|tracking| tracking.for_reads())
            && command.is_data()
            && command.has(Flags::READONLY)
        {
            command.keys_in(args).for_each(|key| self.keys.track(key, tracker));
        }
        if let Next::Again = next {
            return Ok(next);
        }
        if let Some(Handler::Server(_)) = command.handler
            && !client.refresh_login(&self.server.config.access.users)
        {
            next = Next::Close;
        }
        let trace = CommandTrace { command, args, origin, server: self.server, now };
        finish(&mut self.scratch.stats, trace, began, &outcome, client);
        outcome.map(|()| next)
    }
}

/// Runs a command that needs only its connection, and so no ticket.
#[inline]
pub fn run_session(
    command: &'static Command,
    args: Args,
    reply: Reply,
    client: &mut ClientState,
    server: &ServerState,
    now: Now,
    stats: &mut CommandStats,
) -> Outcome<Next> {
    call_session(CommandTrace { command, args, origin: Origin::Client, server, now }, reply, client, stats)
}

#[inline]
fn call_session(
    trace: CommandTrace,
    mut reply: Reply,
    client: &mut ClientState,
    stats: &mut CommandStats,
) -> Outcome<Next> {
    let CommandTrace { command, args, server, now, .. } = trace;
    let Some(Handler::Session(handler)) = command.handler else {
        unreachable!("it was routed as a session command")
    };
    let (mut next, began) = (Next::Continue, admit(stats, command, server, Admission::default())?);
    let ClientState { session, modes } = client;
    let mut call =
        SessionCall { command, args, reply: reply.reborrow(), session, modes, server, now, next: &mut next };
    let outcome = handler(&mut call);
    finish(stats, trace, began, &outcome, client);
    outcome.map(|()| next)
}

/// Refuses a command, or lets it begin.
#[inline]
fn admit(
    stats: &mut CommandStats,
    command: &Command,
    server: &ServerState,
    admission: Admission,
) -> Outcome<Mark> {
    match command.flags.refusal(server, admission) {
        None => Ok(stats.stopwatch.start()),
        Some(refusal) => Err(reject(stats, command, refusal)),
    }
}

#[cold]
fn reject(stats: &mut CommandStats, command: &Command, error: Error) -> Error {
    stats.of(command.id).rejected += 1;
    error
}

#[inline]
fn count(stats: &mut CommandStats, command: &Command, outcome: &Outcome) {
    let counts = stats.of(command.id);
    counts.calls += 1;
    counts.failed += u64::from(outcome.is_err());
}

#[inline]
fn finish(
    stats: &mut CommandStats,
    trace: CommandTrace,
    began: Mark,
    outcome: &Outcome,
    client: &mut ClientState,
) {
    count(stats, trace.command, outcome);
    if let Some(tracking) = &mut client.modes.tracking
        && trace.origin == Origin::Client
        && client.modes.transaction.is_none()
        && !trace.command.name.starts_with("client|")
    {
        tracking.is_next_excepted = false;
    }
    let nanos = stats.stopwatch.since(began);
    if stats.add_time(trace.command, nanos, trace.server) {
        trace.observe(nanos, client, stats);
    }
}
