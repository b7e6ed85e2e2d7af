//! One execution of a script: the commands that it may call, and the pauses in which the shard serves its sockets.

use std::time::{Duration, Instant};

use super::catalog::Function;
use super::fault::{Fallible, Fault};
use super::shebang::ScriptFlags;
use crate::base::time::{Moment, script_clock};
use crate::commands::{Aim, ClientState, Command, Context, Error, Flags, Origin, Outcome, Reach, Refusal};
use crate::control::{RunningScript, ScriptKind};
use crate::protocol::{Args, Output, Protocol, Reply, Words};

const SERVICE_IO_EVERY: Duration = Duration::from_millis(1);
/// A longer script runs again with every slice, so that at most one is ever busy.
const LONGEST_ATTEMPT: Duration = Duration::from_millis(250);
/// No client sees it.
const STRAYED: Error = Error::coded("ERR the script needs more slices");

/// What is kept from one run to the next.
#[derive(Default)]
pub struct Scratch {
    /// The command that the script is calling, and its reply.
    pub request: Words,
    pub reply: Output,
    pub random: u64,
    /// The commands that have been counted for a script which may yet be undone.
    pub called: Vec<usize>,
}

pub enum Purpose<'a> {
    Call(Call<'a>),
    /// Running a library's body, which registers its functions.
    Load {
        functions: Vec<Function>,
        time_limit: Duration,
    },
}

pub struct Call<'a> {
    pub client: &'a mut ClientState,
    pub kind: ScriptKind,
    pub command: &'static Command,
    pub args: Args<'a>,
    pub flags: ScriptFlags,
    /// That of its keys so far, if it must keep to one slot.
    pub aim: Option<Aim>,
}

pub struct Run<'a, 'k> {
    pub context: &'a mut Context<'k>,
    pub scratch: &'a mut Scratch,
    pub purpose: Purpose<'a>,
    /// The version in which the script sees replies.
    pub protocol: Protocol,
    /// The source and line at which an error that nothing caught was raised.
    pub failed_at: Option<(String, u32)>,
    /// Whether it has changed a setting of the interpreter.
    pub has_tuned: bool,
    /// Whether it must be undone, and run again with every slice.
    pub has_strayed: bool,
    pub ticks: u32,
    has_written: bool,
    /// When it first looked at the clock, and when it last served the sockets.
    times: Option<(Instant, Instant)>,
    is_slow: bool,
    is_busy: bool,
    stopped_by: Option<Error>,
}

impl Drop for Run<'_, '_> {
    fn drop(&mut self) {
        if self.is_slow {
            self.context.server.script.set_finished();
        }
    }
}

impl<'a, 'k> Run<'a, 'k> {
    #[inline]
    pub fn new(context: &'a mut Context<'k>, scratch: &'a mut Scratch, purpose: Purpose<'a>) -> Self {
        Run {
            context,
            scratch,
            purpose,
            protocol: Protocol::Resp2,
            failed_at: None,
            has_tuned: false,
            has_strayed: false,
            ticks: 0,
            has_written: false,
            times: None,
            is_slow: false,
            is_busy: false,
            stopped_by: None,
        }
    }

    /// Fails from the moment that the script is killed or out of time.
    #[inline]
    pub fn tick(&mut self) -> Fallible {
        if self.stopped_by.is_none() {
            self.ticks = self.ticks.saturating_add(1);
            let now = script_clock();
            let (started, serviced) = *self.times.get_or_insert((now, now));
            if now - serviced >= SERVICE_IO_EVERY {
                self.service_io(now - started);
                self.times = Some((started, script_clock()));
            }
        }
        self.stopped_by.clone().map_or(Ok(()), |error| Err(Fault::Reply(error)))
    }

    /// Fails if it has strayed, even where it has caught that error.
    #[inline]
    pub fn check_view(&self) -> Fallible {
        if self.has_strayed { Err(Fault::Reply(STRAYED)) } else { Ok(()) }
    }

    #[cold]
    fn stray(&mut self) {
        (self.has_strayed, self.stopped_by) = (true, Some(STRAYED));
    }

    #[cold]
    fn service_io(&mut self, elapsed: Duration) {
        let call = match &self.purpose {
            Purpose::Call(call) => call,
            Purpose::Load { time_limit, .. } => {
                self.stopped_by = (elapsed > *time_limit).then(|| Error::new("FUNCTION LOAD timeout"));
                (self.context.service_io)();
                return;
            }
        };
        let threshold = self.context.server.config.busy_threshold;
        if self.context.keys.is_tentative() {
            (self.context.service_io)();
            if elapsed >= LONGEST_ATTEMPT || !threshold.is_zero() && elapsed >= threshold / 2 {
                self.stray();
            }
            return;
        }
        if !std::mem::replace(&mut self.is_slow, true) {
            self.context.server.script.set_slow(self.has_written);
        }
        let now = (self.context.service_io)();
        let monitor = &self.context.server.script;
        if !self.is_busy && !threshold.is_zero() && elapsed >= threshold {
            self.is_busy = true;
            tracing::warn!("A script has run for {} ms: other clients get BUSY", elapsed.as_millis());
            let words = [call.command.name.as_bytes()].into_iter().chain(call.args);
            let started = Moment(now.0.saturating_sub(elapsed.as_micros() as u64));
            monitor.set_busy(RunningScript { kind: call.kind, words: words.collect(), started });
        }
        if monitor.is_killed() {
            self.stopped_by = Some(killed(call.kind));
        }
    }

    /// Runs the request in the scratch space, and leaves its reply there. An error has been counted.
    #[inline]
    pub fn call_command(&mut self, unknown: &'static str, misused: &'static str) -> Outcome {
        let renames = &self.context.server.config.access.renames;
        let outcome = match self.context.scratch.resolver.resolve(self.scratch.request.args(), renames) {
            Ok(command) if self.context.keys.is_tentative() => self.attempt(command),
            Ok(command) => self.call_resolved(command),
            Err(Refusal { command: None, .. }) => Err(Error::coded(unknown)),
            Err(Refusal { command: Some(command), .. }) => Err(self.reject(command, Error::coded(misused))),
        };
        if let (Err(error), false) = (&outcome, self.has_strayed) {
            self.context.scratch.stats.count_error(error.as_ref());
        }
        outcome
    }

    /// Whether the script's user may run these words. `None` if they are no command.
    pub fn may_run(&mut self, words: Args) -> Option<Result<bool, Error>> {
        let renames = &self.context.server.config.access.renames;
        Some(match (self.context.scratch.resolver.resolve(words, renames), &self.purpose) {
            (Err(Refusal { command: None, .. }), _) => return None,
            (Err(_), _) => Err(Error::new("Wrong number of args for redis.acl_check_cmd()")),
            (Ok(command), Purpose::Call(call)) => {
                Ok(call.client.may_run(command, words.after(command.name_words)))
            }
            (Ok(_), Purpose::Load { .. }) => Ok(false),
        })
    }

    fn reject(&mut self, command: &Command, error: Error) -> Error {
        self.context.scratch.stats.of(command.id).rejected += 1;
        error
    }

    /// For a script that does not hold every slice.
    fn attempt(&mut self, command: &'static Command) -> Outcome {
        let (args, keys) = (self.scratch.request.args().after(command.name_words), &self.context.keys);
        let is_known = command.reach != Reach::AllShards
            && (!command.is_data() || command.keys_in(args).next().is_some());
        let is_in_view = is_known && command.keys_in(args).all(|key| keys.has_in_view(key));
        if is_in_view || command.has(Flags::NOSCRIPT) {
            let calls = self.context.scratch.stats.of(command.id).calls;
            let outcome = self.call_resolved(command);
            // A read-only loop may go on for a long time.
            if self.context.scratch.stats.of(command.id).calls > calls && self.scratch.called.len() < 1 << 16
            {
                self.scratch.called.push(command.id);
            }
            let keys = &self.context.keys;
            if keys.shards().covers(self.context.batch_context.linked_shards) || !keys.may_wake_linked() {
                return outcome;
            }
        }
        self.stray();
        Err(STRAYED)
    }

    #[inline]
    fn call_resolved(&mut self, command: &'static Command) -> Outcome {
        self.admit(command).map_err(|error| self.reject(command, error))?;
        let Purpose::Call(call) = &mut self.purpose else { unreachable!("it was admitted") };
        let args = self.scratch.request.args().after(command.name_words);
        if let Some(aim) = &mut call.aim {
            let joined = Some(aim.and(Aim::of(command, args))).filter(|&joined| joined != Aim::Several);
            *aim = joined.ok_or_else(|| {
                Error::new("Script attempted to access keys that do not hash to the same slot")
            })?;
        }
        let mut reply = Reply::new(&mut self.scratch.reply, self.protocol);
        self.context.run_nested(command, args, &mut reply, call.client, Origin::Script).map(|_| ())
    }

    #[inline]
    fn admit(&mut self, command: &Command) -> Outcome {
        let (server, admission) = (&self.context.server, &mut self.context.batch_context.admission);
        let call = match &self.purpose {
            Purpose::Call(call) if !command.has(Flags::NOSCRIPT) => call,
            _ => return Err(Error::new("This Redis command is not allowed from script")),
        };
        if server.is_too_stale() && !command.has(Flags::STALE) {
            return Err(Error::new("Can not execute the command on a stale replica"));
        }
        if call.flags.contains(ScriptFlags::NO_WRITES) && command.has(Flags::WRITE | Flags::MAY_REPLICATE) {
            return Err(Error::new("Write commands are not allowed from read-only scripts."));
        }
        if command.has(Flags::WRITE) && !self.has_written {
            command.flags.refusal(server, *admission).map_or(Ok(()), Err)?;
            if self.is_slow && !server.script.begin_writing() {
                return Err(self.stopped_by.insert(killed(call.kind)).clone());
            }
            // A script that has begun to write must be able to finish.
            (self.has_written, admission.out_of_memory) = (true, false);
        }
        Ok(())
    }
}

fn killed(kind: ScriptKind) -> Error {
    Error::coded(match kind {
        ScriptKind::Eval => "ERR Script killed by user with SCRIPT KILL...",
        ScriptKind::Function => "ERR Script killed by user with FUNCTION KILL...",
    })
}
