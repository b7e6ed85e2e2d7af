//! Lua scripts and functions.
//!
//! A script runs on the slices of its declared keys. If it strays to another, it is undone and its connection sends it
//! again with every slice. The commands that it calls record their effects like any others, so no replica ever runs it.

mod api;
mod catalog;
mod convert;
mod engine;
mod fault;
mod functions;
mod habits;
mod library;
mod run;
mod sandbox;
mod scripts;
mod shebang;
mod stack;
mod vm;

use super::row::*;
use super::spec::KeySpec;
use crate::control::ScriptKind;

pub use engine::Engine;
pub use functions::add_library;
pub use habits::ScriptHabits;

/// `None` if the source is not that of a Lua library.
pub fn library_name(source: &[u8]) -> Option<Box<[u8]>> {
    shebang::parse_library(source).ok().map(|(name, _)| name)
}

const MANAGING: Flags = flags!(NOSCRIPT SCRIPTING);
const INTERRUPTING: Flags = MANAGING.union(flags!(ALLOW_BUSY));
const RUNNING: Flags = MANAGING.union(flags!(STALE NO_MANDATORY_KEYS MAY_REPLICATE));
const READING: Flags = MANAGING.union(flags!(STALE NO_MANDATORY_KEYS READONLY));
const HELPING: Flags = flags!(LOADING STALE SCRIPTING);
const ANY_USE: &[KeySpec] = &[counted_keys(2, "RW access update")];
const ONLY_READS: &[KeySpec] = &[counted_keys(2, "RO access")];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    compound("eval", -3, scripts::eval, RUNNING, ANY_USE, "Runs a Lua script as one step."),
    compound("evalsha", -3, scripts::evalsha, RUNNING, ANY_USE, "Runs the cached script that has this SHA-1."),
    compound("eval_ro", -3, scripts::eval, READING, ONLY_READS, "Runs a Lua script that may not write."),
    compound("evalsha_ro", -3, scripts::evalsha, READING, ONLY_READS, "Runs a cached script that may not write."),
    compound("fcall", -3, functions::fcall, RUNNING, ANY_USE, "Runs a library's function as one step."),
    compound("fcall_ro", -3, functions::fcall, READING, ONLY_READS, "Runs a function that has the no-writes flag."),
    family("script", &[
        compound("script|load", 3, scripts::load, MANAGING.union(flags!(STALE)), &[], "Caches a script for good, and gives its SHA-1."),
        compound("script|exists", -3, scripts::exists, MANAGING, &[], "Says which of these SHA-1s are cached."),
        compound("script|show", 3, scripts::show, MANAGING, &[], "Gives a cached script's source."),
        compound("script|flush", -2, scripts::flush, MANAGING, &[], "Empties the cache of scripts."),
        session("script|kill", 2, |call| scripts::kill(call, ScriptKind::Eval), INTERRUPTING, "Stops a busy script that has not written."),
        session("script|debug", 3, scripts::debug, MANAGING, "Takes only NO: there is no debugger."),
        Command { flags: HELPING, ..help("script|help") },
    ], "Manages cached scripts."),
    family("function", &[
        compound("function|load", -3, functions::load, MANAGING.union(flags!(WRITE DENYOOM)), &[], "Adds a library, or with REPLACE changes one."),
        compound("function|delete", 3, functions::delete, MANAGING.union(flags!(WRITE)), &[], "Deletes a library."),
        compound("function|flush", -2, functions::flush, MANAGING.union(flags!(WRITE)), &[], "Deletes every library."),
        compound("function|list", -2, functions::list, MANAGING, &[], "Describes the libraries, by LIBRARYNAME pattern and WITHCODE if asked."),
        compound("function|dump", 2, functions::dump, MANAGING, &[], "Gives all libraries as one payload."),
        compound("function|restore", -3, functions::restore, MANAGING.union(flags!(WRITE DENYOOM)), &[], "Adds a payload's libraries, with APPEND, REPLACE or FLUSH."),
        session("function|stats", 2, functions::stats, INTERRUPTING, "Counts the functions, and describes one that is busy."),
        session("function|kill", 2, |call| scripts::kill(call, ScriptKind::Function), INTERRUPTING, "Stops a busy function that has not written."),
        Command { flags: HELPING, ..help("function|help") },
    ], "Manages libraries of functions."),
];
