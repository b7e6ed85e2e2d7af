//! A shard's interpreter, with what it has compiled. What exists is decided by the registry: this is a cache.

use ahash::AHashMap;

use super::catalog::Catalog;
use super::convert;
use super::fault::Fallible;
use super::run::{Call, Purpose, Run, Scratch};
use super::sandbox::Sandbox;
use super::shebang::{ScriptFlags, parse_script};
use super::vm::{Index, Kept, Lua, Vm};
use crate::commands::{Aim, CompoundCall, Context, Error, Flags, Next, Outcome};
use crate::control::ScriptKind;
use crate::protocol::{Args, Output};
use crate::store::{ScriptCache, Sha};

/// Lua collects garbage only as it allocates, so after this much growth it is made to.
const COLLECT_AFTER: usize = 16 << 20;

/// A script or a function, ready to run.
#[derive(Clone, Copy)]
pub struct Program {
    pub code: Kept,
    pub flags: ScriptFlags,
}

pub struct Engine {
    pub(super) vm: Vm,
    pub(super) sandbox: Sandbox,
    pub(super) scratch: Scratch,
    pub(super) catalog: Catalog,
    scripts: AHashMap<Sha, Program>,
    error_handler: Kept,
    /// A script's reply, until it is known to be whole.
    draft: Output,
    collect_at: usize,
}

/// What a client asks to have run.
pub struct Invocation<'a> {
    pub kind: ScriptKind,
    pub name: &'a [u8],
    pub keys: Args<'a>,
    pub args: Args<'a>,
}

impl<'a> Invocation<'a> {
    /// `words` are those after the number of keys.
    pub fn new(kind: ScriptKind, name: &'a [u8], keys: i64, words: Args<'a>) -> Outcome<Self> {
        let keys = usize::try_from(keys).map_err(|_| Error::new("Number of keys can't be negative"))?;
        if keys > words.len() {
            return Err(Error::new("Number of keys can't be greater than number of args"));
        }
        Ok(Invocation { kind, name, keys: words.window(0, keys), args: words.after(keys) })
    }
}

/// Takes the shard's engine out of its scratch space meanwhile, as the commands that scripts call need that.
#[inline]
pub fn with_engine<T>(call: &mut CompoundCall, body: impl FnOnce(&mut Engine, &mut CompoundCall) -> T) -> T {
    let mut engine = Engine::take(call.context);
    let result = body(&mut engine, call);
    engine.put_back(call.context);
    result
}

/// Has the script's connection send it again, with every slice.
pub fn run_again(call: &mut CompoundCall) {
    call.client.modes.scripts.note_attempt(true);
    *call.next = Next::Again;
}

impl Engine {
    pub fn memory(&self) -> usize {
        self.vm.thread().memory()
    }

    #[inline]
    pub(super) fn take(context: &mut Context) -> Box<Engine> {
        context.scratch.lua.take().unwrap_or_else(|| Box::new(Engine::new(context.scratch.rng.u64(..))))
    }

    #[inline]
    pub(super) fn put_back(mut self: Box<Engine>, context: &mut Context) {
        if self.vm.thread().memory() > self.collect_at {
            let lua = self.vm.lua();
            // Each collection only halves Lua's own buffers.
            let mut before = usize::MAX;
            while lua.memory() < before / 4 * 3 {
                before = lua.memory();
                lua.collect_garbage();
            }
            self.collect_at = lua.memory() * 2 + COLLECT_AFTER;
        }
        context.scratch.lua = Some(self);
    }

    #[cold]
    fn new(seed: u64) -> Engine {
        let (mut vm, sandbox) = Sandbox::create();
        let mut lua = vm.lua();
        lua.push_closure(note_position, 0);
        Engine {
            error_handler: lua.keep(),
            vm,
            sandbox,
            scratch: Scratch { random: seed, ..Scratch::default() },
            catalog: Catalog::default(),
            scripts: AHashMap::new(),
            draft: Output::default(),
            collect_at: COLLECT_AFTER,
        }
    }

    #[inline]
    pub(super) fn script(&mut self, sha: &Sha, source: &[u8]) -> Outcome<Program> {
        if let Some(&program) = self.scripts.get(sha) {
            return Ok(program);
        }
        let ((flags, body), mut lua) = (parse_script(source)?, self.vm.lua());
        if lua.compile(body, b"@user_script").is_err() {
            return Err(compile_error(&lua, "Error compiling script (new function): "));
        }
        let program = Program { code: lua.keep(), flags };
        self.scripts.insert(*sha, program);
        Ok(program)
    }

    /// Lets go of scripts that have left the cache, once they are the greater part.
    #[inline]
    pub(super) fn prune(&mut self, cache: &ScriptCache) {
        if self.scripts.len() > 2 * cache.len() {
            let gone = self.scripts.extract_if(|sha, _| cache.source(sha).is_none());
            gone.for_each(|(_, program)| self.vm.release(program.code));
        }
    }

    #[inline]
    pub(super) fn run(
        &mut self,
        call: &mut CompoundCall,
        program: Program,
        invocation: Invocation,
    ) -> Outcome {
        let (admission, db, mut flags) =
            (call.context.batch_context.admission, call.client.session.db, program.flags);
        flags.as_command().refusal(call.context.server, admission).map_or(Ok(()), Err)?;
        let is_in_cluster = call.context.server.cluster.checks_slots;
        if is_in_cluster && flags.contains(ScriptFlags::NO_CLUSTER) {
            return Err(Error::new("Can not run script on cluster, 'no-cluster' flag is set."));
        }
        let keeps_to_slot =
            is_in_cluster && !flags.intersects(ScriptFlags::UNDECLARED | ScriptFlags::ALLOW_CROSS_SLOT_KEYS);
        let aim = keeps_to_slot.then(|| Aim::of(call.command, call.args));
        if call.command.has(Flags::READONLY) {
            if flags.as_command().contains(Flags::WRITE) {
                return Err(Error::new("Can not execute a script with write flag using *_ro command."));
            }
            flags |= ScriptFlags::NO_WRITES;
        }
        call.context.batch_context.admission.out_of_memory &= flags.contains(ScriptFlags::UNDECLARED);

        let Engine { vm, sandbox, scratch, draft, error_handler, .. } = self;
        let (command, kind, reply) = (call.command, invocation.kind, &mut call.reply);
        let purpose = Purpose::Call(Call { client: call.client, kind, command, args: call.args, flags, aim });
        let checkpoint = (!call.context.keys.is_whole()).then(|| call.context.keys.checkpoint());
        scratch.called.clear();
        let mut run = Run::new(call.context, scratch, purpose);
        let failure = vm.enter(&mut run, |lua| {
            lua.push_kept(*error_handler);
            let outcome = start(lua, sandbox, program, &invocation);
            let outcome = outcome.and_then(|()| lua.with_run(|run| run.check_view()));
            let failure = outcome.and_then(|()| convert::write_result(lua, reply, draft));
            failure.unwrap_or_else(|fault| {
                fault.push(lua);
                let mut failure = convert::failure(lua);
                if let Some((source, line)) = lua.with_run(|run| run.failed_at.take()) {
                    let place = format!(", on {source}:{line}.");
                    failure.text.extend([b" script: ", invocation.name, place.as_bytes()].concat());
                }
                Some(failure)
            })
        });
        sandbox.clean_up(vm, run.has_tuned);
        let (has_strayed, ticks) = (run.has_strayed, run.ticks);
        drop(run);
        (call.context.batch_context.admission, call.client.session.db) = (admission, db);
        call.client.modes.scripts.note_ticks(ticks);
        match checkpoint {
            Some(checkpoint) if has_strayed => {
                call.context.keys.undo(checkpoint);
                scratch.called.iter().for_each(|&id| call.context.scratch.stats.of(id).calls -= 1);
                run_again(call);
                return Ok(());
            }
            Some(checkpoint) => call.client.modes.scripts.note_attempt(call.context.keys.commit(checkpoint)),
            None => {}
        }
        match failure {
            Some(failure) if !failure.is_counted => return Err(Error::from_bytes(failure.text)),
            Some(failure) => {
                call.context.scratch.stats.of(command.id).failed += 1;
                call.reply.error(failure.text);
            }
            None => {}
        }
        Ok(())
    }
}

/// Leaves the result on top. The error handler is at the bottom.
#[inline]
fn start(lua: &mut Lua, sandbox: &Sandbox, program: Program, invocation: &Invocation) -> Fallible {
    if invocation.kind == ScriptKind::Function {
        lua.push_kept(program.code);
        lua.push_texts(invocation.keys)?;
        lua.push_texts(invocation.args)?;
        return lua.call_with_handler(2, 1, 1);
    }
    lua.push_kept(sandbox.globals);
    for (name, words) in sandbox.argument_names.into_iter().zip([invocation.keys, invocation.args]) {
        lua.push_kept(name);
        lua.push_texts(words)?;
        lua.set(-3)?;
    }
    lua.push_kept(program.code);
    lua.call_with_handler(0, 1, 1)
}

/// Runs where an uncaught error is raised, before the stack unwinds.
fn note_position(lua: &mut Lua) -> Fallible<Index> {
    let position =
        (1..).map_while(|level| lua.frame(level)).take(8).find_map(|frame| Some((frame.source, frame.line?)));
    lua.with_run(|run| run.failed_at = position);
    Ok(1)
}

/// For the message that the compiler left.
pub(super) fn compile_error(lua: &Lua, prefix: &str) -> Error {
    Error::from_bytes([b"ERR ", prefix.as_bytes(), lua.as_text(-1).unwrap_or_default()].concat())
}
