//! `FCALL` and `FUNCTION`.

use std::collections::HashSet;

use super::catalog::{LOAD_TIME_LIMIT, Library};
use super::engine::{Engine, Invocation, with_engine};
use super::scripts::is_flush_mode;
use super::shebang::parse_library;
use crate::base::glob::Glob;
use crate::commands::call::keyword;
use crate::commands::{CompoundCall, Context, Error, Outcome, SessionCall};
use crate::control::ScriptKind;
use crate::protocol::{Reply, parse_integer};
use crate::rdb;
use crate::store::Effect;

/// Precedes each library's source in RDB.
const LIBRARY_OPCODE: u8 = 0xf5;
/// What release candidates of Redis 7.0 wrote instead.
const PRE_GA_OPCODE: u8 = 0xf6;

/// What becomes of the libraries that are there when others are added.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    Append,
    Replace,
    Flush,
}

#[inline]
fn with_catalog<T>(call: &mut CompoundCall, body: impl FnOnce(&mut Engine, &mut CompoundCall) -> T) -> T {
    with_engine(call, |engine, call| {
        engine.refresh_catalog(call.context, Vec::new());
        body(engine, call)
    })
}

pub fn fcall(call: &mut CompoundCall) -> Outcome {
    with_catalog(call, |engine, call| {
        let name = call.args.at(0);
        let program = engine.catalog.program(name).ok_or_else(|| Error::new("Function not found"))?;
        let keys = parse_integer(call.args.at(1)).ok_or_else(|| Error::new("Bad number of keys provided"))?;
        engine.run(call, program, Invocation::new(ScriptKind::Function, name, keys, call.args.after(2))?)
    })
}

pub fn load(call: &mut CompoundCall) -> Outcome {
    let (mut options, source) = (call.args.window(0, call.args.len() - 1), call.args.at(call.args.len() - 1));
    let policy = if options.is_empty() { Policy::Append } else { Policy::Replace };
    if let Some(option) = options.find(|option| !option.eq_ignore_ascii_case(b"replace")) {
        return Err(Error::quoting("Unknown option given: ", option, ""));
    }
    let (name, _) = parse_library(source)?;
    if policy == Policy::Append && call.context.keys.libraries().contains_key(&name) {
        return Err(Error::quoting("Library '", &name, "' already exists"));
    }
    with_catalog(call, |engine, call| install(engine, call.context, &[source], policy))?;
    call.reply.bulk(name);
    Ok(())
}

/// For one that comes with a cluster's slots. One of that name that is here already stays.
pub fn add_library(call: &mut CompoundCall, name: &[u8], source: &[u8]) -> Outcome {
    match call.context.keys.libraries().contains_key(name) {
        true => Ok(()),
        false => with_catalog(call, |engine, call| install(engine, call.context, &[source], Policy::Append)),
    }
}

pub fn dump(call: &mut CompoundCall) -> Outcome {
    call.reply.bulk(rdb::dump_libraries(call.context.keys.libraries().values()));
    Ok(())
}

pub fn restore(call: &mut CompoundCall) -> Outcome {
    if call.args.len() > 2 {
        return Err(Error::subcommand_syntax(call.command));
    }
    let payload = call.args.word();
    let policy = match &keyword(call.args.next().unwrap_or(b"append"))[..] {
        b"append" => Policy::Append,
        b"replace" => Policy::Replace,
        b"flush" => Policy::Flush,
        _ => {
            return Err(Error::new(
                "Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
    };
    let body =
        rdb::unseal(payload).ok_or_else(|| Error::new("DUMP payload version or checksum are wrong"))?;
    let (mut reader, mut sources) = (rdb::Reader(body), Vec::new());
    while let Ok(opcode) = reader.byte() {
        match opcode {
            LIBRARY_OPCODE => {
                sources.push(reader.string().map_err(|_| Error::new("Failed loading library payload"))?)
            }
            PRE_GA_OPCODE => return Err(Error::new("Pre-GA function format not supported")),
            _ => return Err(Error::new("given type is not a function")),
        }
    }
    with_catalog(call, |engine, call| install(engine, call.context, &sources, policy))?;
    call.reply.ok();
    Ok(())
}

/// Adds all of the libraries, or none.
fn install(
    engine: &mut Engine,
    context: &mut Context,
    sources: &[impl AsRef<[u8]>],
    policy: Policy,
) -> Outcome {
    let mut added = Vec::new();
    let loaded = sources.iter().try_for_each(|source| {
        engine.load_library(context, source.as_ref(), LOAD_TIME_LIMIT).map(|library| added.push(library))
    });
    if let Err(error) = loaded.and_then(|()| check_names(engine, &added, policy)) {
        added.into_iter().for_each(|library| engine.discard(library));
        return Err(error);
    }
    if policy == Policy::Flush {
        context.keys.write(Effect::FlushLibraries);
    }
    for library in &added {
        context.keys.write(Effect::Library { name: &library.name, code: &library.source });
    }
    engine.refresh_catalog(context, added);
    Ok(())
}

fn check_names(engine: &Engine, added: &[Library], policy: Policy) -> Outcome {
    let added_names: HashSet<_> = added.iter().map(|library| &library.name).collect();
    let stays = |library: &&Library| match policy {
        Policy::Append => true,
        Policy::Replace => !added_names.contains(&library.name),
        Policy::Flush => false,
    };
    let all: Vec<_> = engine.catalog.libraries.values().filter(stays).chain(added).collect();
    let (mut libraries, mut functions) = (HashSet::new(), HashSet::new());
    if let Some(library) = all.iter().find(|library| !libraries.insert(&library.name)) {
        return Err(Error::quoting("Library ", &library.name, " already exists"));
    }
    let mut all = all.iter().flat_map(|library| &library.functions);
    match all.find(|function| !functions.insert(function.name.to_ascii_lowercase())) {
        Some(function) => Err(Error::quoting("Function ", &function.name, " already exists")),
        None => Ok(()),
    }
}

pub fn delete(call: &mut CompoundCall) -> Outcome {
    let name = call.args.word();
    if !call.context.keys.libraries().contains_key(name) {
        return Err(Error::new("Library not found"));
    }
    remove(call, Effect::Library { name, code: b"" })
}

pub fn flush(call: &mut CompoundCall) -> Outcome {
    if call.args.len() > 1 {
        return Err(Error::subcommand_syntax(call.command));
    }
    if !call.args.all(is_flush_mode) {
        return Err(Error::new("FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    remove(call, Effect::FlushLibraries)
}

fn remove(call: &mut CompoundCall, effect: Effect) -> Outcome {
    call.context.keys.write(effect);
    call.context.notice_libraries();
    call.reply.ok();
    Ok(())
}

pub fn list(call: &mut CompoundCall) -> Outcome {
    let (mut with_code, mut pattern) = (false, None);
    while let Some(option) = call.args.next() {
        match &keyword(option)[..] {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                pattern =
                    Some(call.args.next().ok_or_else(|| Error::new("library name argument was not given"))?);
            }
            _ => return Err(Error::quoting("Unknown argument ", option, "")),
        }
    }
    let pattern = Glob::new(&pattern.unwrap_or(b"*").to_ascii_lowercase())?;
    with_catalog(call, |engine, call| {
        let is_wanted = |library: &&Library| pattern.matches(&library.name.to_ascii_lowercase());
        let libraries: Vec<_> = engine.catalog.libraries.values().filter(is_wanted).collect();
        call.reply.array(libraries.len());
        libraries.into_iter().for_each(|library| describe(&mut call.reply, library, with_code));
    });
    Ok(())
}

fn describe(reply: &mut Reply, library: &Library, with_code: bool) {
    reply.map(3 + usize::from(with_code));
    reply.field("library_name").bulk(&library.name);
    reply.field("engine").bulk("LUA");
    reply.field("functions").array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        reply.field("name").bulk(&function.name);
        reply.field("description").optional_bulk(function.description.as_ref());
        reply.field("flags").set(function.program.flags.names().count());
        function.program.flags.names().for_each(|name| reply.status(name));
    }
    if with_code {
        reply.field("library_code").bulk(&library.source);
    }
}

pub fn stats(call: &mut SessionCall) -> Outcome {
    let (running, reply) = (call.server.script.running(), &mut call.reply);
    if running.as_ref().is_some_and(|script| script.kind == ScriptKind::Eval) {
        return Err(Error::busy(ScriptKind::Eval));
    }
    reply.map(2);
    reply.field("running_script");
    match running {
        None => reply.null(),
        Some(script) => {
            reply.map(3);
            reply.field("name").bulk(script.words.args().at(1));
            reply.field("command").bulks(script.words.args());
            reply.field("duration_ms").integer(call.now.moment.since(script.started).as_millis() as i64);
        }
    }
    let (libraries, functions) = call.server.script.library_counts();
    reply.field("engines").map(1);
    reply.field("LUA").map(2);
    reply.field("libraries_count").count(libraries);
    reply.field("functions_count").count(functions);
    Ok(())
}
