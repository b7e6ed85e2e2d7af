//! `EVAL` and `SCRIPT`.

use super::engine::{Engine, Invocation, Program, run_again, with_engine};
use crate::commands::call::{integer, keyword};
use crate::commands::{CompoundCall, Context, Error, Outcome, SessionCall};
use crate::control::{KillRefusal, ScriptKind};
use crate::store::Sha;

const NO_SCRIPT: Error = Error::coded("NOSCRIPT No matching script. Please use EVAL.");

fn sha_of(source: &[u8]) -> Sha {
    sha1_smol::Sha1::from(source).digest().to_string().as_bytes().try_into().expect("it has 40 digits")
}

#[inline]
fn parse_sha(word: &[u8]) -> Option<Sha> {
    Sha::try_from(word).ok().map(|sha| sha.map(|digit| digit.to_ascii_lowercase()))
}

/// Compiles a script and puts it in the cache.
fn admit(
    engine: &mut Engine,
    context: &mut Context,
    sha: &Sha,
    source: &[u8],
    is_pinned: bool,
) -> Outcome<Program> {
    engine.prune(&context.keys.registry().scripts);
    let program = engine.script(sha, source)?;
    if is_pinned || context.keys.registry().scripts.touch(sha).is_none() {
        context.scratch.stats.evicted_scripts +=
            context.keys.registry_mut().scripts.add(sha, source, is_pinned);
    }
    Ok(program)
}

pub fn eval(call: &mut CompoundCall) -> Outcome {
    let (source, keys) = (call.args.at(0), integer(call.args.at(1))?);
    let sha = sha_of(source);
    let invocation = Invocation::new(ScriptKind::Eval, &sha, keys, call.args.after(2))?;
    if !call.context.keys.is_whole() && call.context.keys.registry().scripts.source(&sha).is_none() {
        run_again(call);
        return Ok(());
    }
    with_engine(call, |engine, call| {
        let program = admit(engine, call.context, &sha, source, false)?;
        engine.run(call, program, invocation)
    })
}

pub fn evalsha(call: &mut CompoundCall) -> Outcome {
    let sha = parse_sha(call.args.at(0)).ok_or(NO_SCRIPT)?;
    let invocation = Invocation::new(ScriptKind::Eval, &sha, integer(call.args.at(1))?, call.args.after(2))?;
    with_engine(call, |engine, call| {
        let cache = &call.context.keys.registry().scripts;
        engine.prune(cache);
        let program = engine.script(&sha, cache.touch(&sha).ok_or(NO_SCRIPT)?)?;
        engine.run(call, program, invocation)
    })
}

pub fn load(call: &mut CompoundCall) -> Outcome {
    let source = call.args.word();
    let sha = sha_of(source);
    with_engine(call, |engine, call| admit(engine, call.context, &sha, source, true))?;
    call.reply.bulk(sha);
    Ok(())
}

pub fn exists(call: &mut CompoundCall) -> Outcome {
    let cache = &call.context.keys.registry().scripts;
    call.reply.array(call.args.len());
    for word in call.args {
        call.reply.integer(parse_sha(word).is_some_and(|sha| cache.source(&sha).is_some()).into());
    }
    Ok(())
}

pub fn show(call: &mut CompoundCall) -> Outcome {
    let cache = &call.context.keys.registry().scripts;
    let source = parse_sha(call.args.word()).and_then(|sha| cache.source(&sha));
    call.reply.bulk(source.ok_or(Error::coded("NOSCRIPT No matching script."))?);
    Ok(())
}

pub fn is_flush_mode(word: &[u8]) -> bool {
    matches!(&keyword(word)[..], b"sync" | b"async")
}

pub fn flush(call: &mut CompoundCall) -> Outcome {
    if call.args.len() > 1 || !call.args.all(is_flush_mode) {
        return Err(Error::new("SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    let cache = &mut call.context.keys.registry_mut().scripts;
    *cache = Default::default();
    if let Some(engine) = &mut call.context.scratch.lua {
        engine.prune(cache);
    }
    call.reply.ok();
    Ok(())
}

pub fn debug(call: &mut SessionCall) -> Outcome {
    match &keyword(call.args.word())[..] {
        b"no" => call.reply.ok(),
        b"yes" | b"sync" => return Err(Error::new("The Lua debugger is not supported")),
        _ => return Err(Error::new("Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(())
}

pub fn kill(call: &mut SessionCall, kind: ScriptKind) -> Outcome {
    call.server.script.kill(kind).map_err(|refusal| match refusal {
        KillRefusal::NotBusy => Error::coded("NOTBUSY No scripts in execution right now."),
        KillRefusal::HasWritten => Error::coded(
            "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait \
             the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
        ),
        KillRefusal::OtherKind(kind) => Error::busy(kind),
    })?;
    call.reply.ok();
    Ok(())
}
