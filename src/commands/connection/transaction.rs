//! `MULTI`, `EXEC` and `WATCH`.

use std::collections::HashSet;
use std::sync::Arc;

use crate::base::time::{Moment, UnixMs};
use crate::commands::cluster::{Aim, Errand};
use crate::commands::row::*;
use crate::commands::{
    ClientState, CompoundCall, Demand, Error, Next, Origin, Outcome, Refusal, SessionCall,
};
use crate::control::ServerState;
use crate::protocol::{Args, Words};
use crate::store::{Entry, ShardSet, Watch};

/// Reads can repeat a large value without end, where writes reply with little more than they remove.
const MAX_READ_BYTES: usize = 1 << 30;

const CONTROL: Flags = ALWAYS.union(flags!(TRANSACTION NOT_QUEUED));

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    session("multi", 1, multi, CONTROL.union(flags!(FAST ALLOW_BUSY)), "Starts queueing commands for EXEC."),
    session("discard", 1, discard, CONTROL.union(flags!(FAST ALLOW_BUSY)), "Forgets the queued commands."),
    compound("exec", 1, exec, CONTROL.union(flags!(ALONE)), &[], "Runs the queued commands as one step.").any_shard(),
    compound("watch", -2, watch, CONTROL.union(flags!(FAST)), &[every(1, "RO")], "Makes the next EXEC fail if a key changes first."),
    session("unwatch", 1, unwatch, ALWAYS.union(flags!(TRANSACTION FAST ALLOW_BUSY)), "Stops watching keys."),
];

#[derive(Default)]
pub struct Transaction {
    /// Each with how many of `args` are its own.
    commands: Vec<(&'static Command, usize)>,
    args: Words,
    pub demand: Demand,
    pub aim: Aim,
    needs_fresh_data: bool,
    is_doomed: bool,
}

impl Transaction {
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    pub fn memory_usage(&self) -> usize {
        self.args.memory_usage() + size_of_val(&self.commands[..])
    }
}

#[derive(Default)]
pub struct WatchedKeys {
    watch: Arc<Watch>,
    keys: HashSet<(usize, Box<[u8]>)>,
    /// `EXEC` must be queued on these shards, to come after every earlier write there.
    pub shards: ShardSet,
    first_deadline: Option<UnixMs>,
}

impl WatchedKeys {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_broken(&self) -> bool {
        self.watch.is_broken()
    }
}

fn aborted_by(error: &Error) -> Error {
    if error.is_about_slots() {
        return error.clone();
    }
    let why = error.as_ref().strip_prefix(b"ERR ").unwrap_or(error.as_ref());
    Error::from_bytes([b"EXECABORT Transaction discarded because of: ", why].concat())
}

impl ClientState {
    /// Adds a command to the open transaction.
    pub fn queue(
        &mut self,
        command: &'static Command,
        args: Args,
        server: &ServerState,
        now: Moment,
    ) -> Result<(), Refusal> {
        let transaction = self.modes.transaction.as_mut().expect("a transaction is open");
        let size = transaction.memory_usage() + args.map(<[u8]>::len).sum::<usize>();
        let error = if command.has(Flags::NO_MULTI) {
            Some(Error::new("Command not allowed inside a transaction"))
        } else if size > server.config.query_buffer_limit {
            Some(Error::new("the transaction is larger than client-query-buffer-limit"))
        } else {
            command.flags.refusal(server, server.admission(now))
        };
        if let Some(error) = error {
            return Err(Refusal { command: Some(command), error });
        }
        if !transaction.is_doomed {
            transaction.commands.push((command, args.len()));
            args.for_each(|arg| transaction.args.push(arg));
            transaction.demand.add(command, args, server.config.placement());
            if server.cluster.checks_slots {
                transaction.aim = transaction.aim.and(Aim::of(command, args));
            }
            transaction.needs_fresh_data |= !command.has(Flags::STALE);
        }
        Ok(())
    }

    /// A refused command dooms the open transaction, and a refused `EXEC` ends it. Returns the reply.
    pub fn refuse(&mut self, Refusal { command, error }: Refusal) -> Error {
        if command.is_some_and(|command| command.name == "exec") {
            (self.modes.transaction, self.modes.watching) = (None, None);
            return aborted_by(&error);
        }
        if let Some(transaction) = &mut self.modes.transaction {
            *transaction = Transaction { is_doomed: true, ..Transaction::default() };
        }
        error
    }
}

fn multi(call: &mut SessionCall) -> Outcome {
    if call.modes.transaction.is_some() {
        return Err(Error::new("MULTI calls can not be nested"));
    }
    call.modes.transaction = Some(Transaction::default());
    call.reply.ok();
    Ok(())
}

fn discard(call: &mut SessionCall) -> Outcome {
    call.modes.transaction.take().ok_or_else(|| Error::new("DISCARD without MULTI"))?;
    unwatch(call)
}

fn unwatch(call: &mut SessionCall) -> Outcome {
    call.modes.watching = None;
    call.reply.ok();
    Ok(())
}

fn watch(call: &mut CompoundCall) -> Outcome {
    let (modes, keys) = (&mut call.client.modes, &mut call.context.keys);
    if modes.transaction.is_some() {
        return Err(Error::new("WATCH inside MULTI is not allowed"));
    }
    let (watching, placement) =
        (modes.watching.get_or_insert_default(), call.context.server.config.placement());
    for key in call.args {
        if watching.keys.insert((keys.db, key.into())) {
            keys.watch(key, &watching.watch);
            watching.shards |= ShardSet::of(placement.shard_of(key));
            watching.first_deadline =
                watching.first_deadline.into_iter().chain(keys.peek(key).and_then(Entry::deadline)).min();
        }
    }
    call.reply.ok();
    Ok(())
}

fn exec(call: &mut CompoundCall) -> Outcome {
    let (modes, context) = (&mut call.client.modes, &mut *call.context);
    let transaction = modes.transaction.take().ok_or_else(|| Error::new("EXEC without MULTI"))?;
    let watching = modes.watching.take();
    let mut flags = transaction.demand.flags;
    flags.set(Flags::STALE, !transaction.needs_fresh_data);
    context.check_slot(Errand::new(transaction.aim, flags, &call.client.session, context.server))?;
    if let Some(error) = flags.refusal(context.server, context.batch_context.admission) {
        return Err(aborted_by(&error));
    }
    if transaction.is_doomed {
        return Err(Error::coded("EXECABORT Transaction discarded because of previous errors."));
    }
    let has_expired =
        |watching: &WatchedKeys| watching.first_deadline.is_some_and(|deadline| context.keys.now > deadline);
    if watching.is_some_and(|watching| watching.is_broken() || has_expired(&watching)) {
        context.depends_on = context.keys.last_write();
        call.reply.null_array();
        return Ok(());
    }
    call.reply.array(transaction.len());
    modes.has_slow_part = false;
    let (mut rest, reads_until) = (transaction.args.args(), call.reply.queued() + MAX_READ_BYTES);
    for &(command, count) in &transaction.commands {
        call.reply.protocol = call.client.session.protocol;
        let outcome = match command.has(Flags::READONLY) && call.reply.queued() > reads_until {
            true => Err(Error::new("the transaction has read more than 1 GiB")),
            false => context.run_nested(
                command,
                rest.window(0, count),
                &mut call.reply,
                call.client,
                Origin::Transaction,
            ),
        };
        match outcome {
            Ok(Next::Continue) => {}
            Ok(next) => *call.next = next,
            Err(error) => {
                context.scratch.stats.count_error(error.as_ref());
                call.reply.error(error);
            }
        }
        rest = rest.after(count);
    }
    Ok(())
}
