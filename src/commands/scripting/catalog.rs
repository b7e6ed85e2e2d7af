//! The function libraries as a shard has compiled them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;

use super::api::own_name;
use super::convert::failure;
use super::engine::{Engine, Program, compile_error};
use super::fault::{Fallible, Fault};
use super::run::{Purpose, Run};
use super::shebang::{ScriptFlags, check_name, parse_library};
use super::vm::{Index, Lua, Value};
use crate::commands::call::keyword;
use crate::commands::{Context, Error, Outcome};
use crate::store::Libraries;

/// For a library that a client offers.
pub const LOAD_TIME_LIMIT: Duration = Duration::from_millis(500);
/// For one that has loaded before, and must not fail now because the machine is busy.
const RELOAD_TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_FUNCTIONS_PER_LIBRARY: usize = 10_000;
/// Of a function's name, and of its description.
const MAX_TEXT_LEN: usize = 64 * 1024;

pub struct Function {
    pub name: Box<[u8]>,
    pub description: Option<Box<[u8]>>,
    pub program: Program,
}

pub struct Library {
    pub name: Box<[u8]>,
    pub source: Arc<[u8]>,
    pub functions: Vec<Function>,
}

#[derive(Default)]
pub struct Catalog {
    /// What it was made from.
    mirrored: Option<Libraries>,
    pub libraries: BTreeMap<Box<[u8]>, Library>,
    /// By name in lower case.
    programs: AHashMap<Vec<u8>, Program>,
}

impl Catalog {
    #[inline]
    pub fn program(&self, name: &[u8]) -> Option<Program> {
        self.programs.get(name).or_else(|| self.programs.get(&name.to_ascii_lowercase())).copied()
    }
}

impl Context<'_> {
    /// Brings the counts of `FUNCTION STATS` up to date, after libraries may have come from a primary.
    pub fn notice_libraries(&mut self) {
        if self.scratch.lua.is_some() || !self.keys.libraries().is_empty() {
            let mut engine = Engine::take(self);
            engine.refresh_catalog(self, Vec::new());
            engine.put_back(self);
        } else if self.server.script.library_counts() != (0, 0) {
            self.server.script.set_library_counts(0, 0);
        }
    }
}

impl Engine {
    /// Makes the catalog match the stored libraries. `ready` holds libraries that need not be compiled again.
    #[inline]
    pub(super) fn refresh_catalog(&mut self, context: &mut Context, ready: Vec<Library>) {
        let current = context.keys.libraries();
        if !ready.is_empty()
            || !self.catalog.mirrored.as_ref().is_some_and(|known| Arc::ptr_eq(known, current))
        {
            self.rebuild_catalog(current.clone(), context, ready);
        }
    }

    #[cold]
    fn rebuild_catalog(&mut self, current: Libraries, context: &mut Context, ready: Vec<Library>) {
        let mut spare = std::mem::take(&mut self.catalog).libraries;
        for library in ready {
            spare.insert(library.name.clone(), library).into_iter().for_each(|old| self.discard(old));
        }
        for (name, source) in current.iter() {
            let is_same = spare.get(name).is_some_and(|known| known.source == *source);
            let library = is_same.then(|| spare.remove(name)).flatten().unwrap_or_else(|| {
                self.load_library(context, source, RELOAD_TIME_LIMIT).unwrap_or_else(|error| {
                    let (shown, error) = (name.escape_ascii(), error.as_ref().escape_ascii());
                    tracing::warn!("Library {shown} has no functions, as it did not load: {error}");
                    Library { name: name.clone(), source: source.clone(), functions: Vec::new() }
                })
            });
            let programs =
                library.functions.iter().map(|found| (found.name.to_ascii_lowercase(), found.program));
            self.catalog.programs.extend(programs);
            self.catalog.libraries.insert(name.clone(), Library { source: source.clone(), ..library });
        }
        spare.into_values().for_each(|library| self.discard(library));
        context.server.script.set_library_counts(current.len(), self.catalog.programs.len());
        self.catalog.mirrored = Some(current);
    }

    /// Compiles and runs a library's body. The result must be put in the catalog or discarded.
    pub(super) fn load_library(
        &mut self,
        context: &mut Context,
        source: &[u8],
        time_limit: Duration,
    ) -> Outcome<Library> {
        let (name, body) = parse_library(source)?;
        let mut run =
            Run::new(context, &mut self.scratch, Purpose::Load { functions: Vec::new(), time_limit });
        let outcome = self.vm.enter(&mut run, |lua| {
            lua.compile(body, b"@user_function")
                .map_err(|_| compile_error(lua, "Error compiling function: "))?;
            lua.push_kept(self.sandbox.library_globals);
            lua.set_environment(-2);
            self.sandbox.set_loading(lua, true);
            let outcome = lua.call(0, 0);
            self.sandbox.set_loading(lua, false);
            outcome.map_err(|_| {
                Error::from_bytes([b"ERR Error registering functions: ", &failure(lua).text[..]].concat())
            })
        });
        let Purpose::Load { functions, .. } = &mut run.purpose else { unreachable!("it was made above") };
        let library = Library { name, source: source.into(), functions: std::mem::take(functions) };
        drop(run);
        match outcome {
            Ok(()) if library.functions.is_empty() => Err(Error::new("No functions registered")),
            Ok(()) => Ok(library),
            Err(error) => {
                self.discard(library);
                Err(error)
            }
        }
    }

    pub(super) fn discard(&mut self, library: Library) {
        library.functions.iter().for_each(|function| self.vm.release(function.program.code));
    }
}

/// `redis.register_function`, with a name and a callback or with a table of named arguments.
pub fn register_function(lua: &mut Lua) -> Fallible<Index> {
    let api = format!("{}.register_function", own_name(lua));
    let complain = |before: &str, after: &str| Fault::reply(format_args!("{before}{api}{after}"));
    if !lua.with_run(|run| matches!(run.purpose, Purpose::Load { .. })) {
        return Err(complain("", " can only be called on FUNCTION LOAD command"));
    }
    let (mut name, mut description, mut flags) = (None, None, ScriptFlags::empty());
    let text_at = |lua: &Lua, index, before| {
        let text = lua.as_text(index).ok_or_else(|| complain(before, " must be a string"))?;
        if text.len() > MAX_TEXT_LEN {
            Err(complain(before, " is too long"))
        } else {
            Ok(Box::<[u8]>::from(text))
        }
    };
    match (lua.top(), lua.value(1)) {
        (2, _) => {
            name = Some(text_at(lua, 1, "first argument to ")?);
            if lua.value(2) != Value::Function {
                return Err(complain("second argument to ", " must be a function"));
            }
        }
        (1, Value::Table) => {
            let mut callback_key = None;
            lua.for_each_entry(1, |lua| {
                let Value::Text(key) = lua.value(-2) else {
                    return Err(complain("named argument key given to ", " is not a string"));
                };
                match (&keyword(key)[..], lua.value(-1)) {
                    (b"function_name", _) => {
                        name = Some(text_at(lua, -1, "function_name argument given to ")?)
                    }
                    (b"description", _) => {
                        description = Some(text_at(lua, -1, "description argument given to ")?)
                    }
                    (b"callback", Value::Function) => callback_key = Some(key.to_vec()),
                    (b"callback", _) => {
                        return Err(complain("callback argument given to ", " must be a function"));
                    }
                    (b"flags", Value::Table) => flags = read_flags(lua, lua.top())?,
                    (b"flags", _) => {
                        return Err(complain(
                            "flags argument to ",
                            " must be a table representing function flags",
                        ));
                    }
                    _ => return Err(complain("unknown argument given to ", "")),
                }
                Ok(())
            })?;
            // The callback goes in the second slot, as in the other form.
            if let Some(key) = callback_key {
                lua.push(Value::Text(&key));
                lua.get(1);
            }
        }
        (1, _) => {
            let rest =
                " with a single argument is only applicable to Lua table (representing named arguments).";
            return Err(complain("calling ", rest));
        }
        _ => return Err(complain("wrong number of arguments to ", "")),
    }
    let name = name.ok_or_else(|| complain("", " must get a function name argument"))?;
    if lua.value(2) != Value::Function {
        return Err(complain("", " must get a callback argument"));
    }
    check_name(&name).map_err(Fault::Reply)?;
    lua.thread().with_run(|run| {
        let Purpose::Load { functions, .. } = &mut run.purpose else { unreachable!("it was checked above") };
        if functions.iter().any(|known| known.name.eq_ignore_ascii_case(&name)) {
            return Err(Fault::reply("Function already exists in the library"));
        }
        if functions.len() == MAX_FUNCTIONS_PER_LIBRARY {
            return Err(Fault::reply("too many functions in the library"));
        }
        functions.push(Function { name, description, program: Program { code: lua.keep(), flags } });
        Ok(0)
    })
}

fn read_flags(lua: &mut Lua, table: Index) -> Fallible<ScriptFlags> {
    let mut flags = ScriptFlags::empty();
    for position in 1.. {
        lua.get_item(table, position);
        if lua.is_nil(-1) {
            break;
        }
        let flag = lua.as_text(-1).and_then(|name| ScriptFlags::named(&keyword(name)));
        flags |= flag.ok_or_else(|| Fault::reply("unknown flag given"))?;
        lua.pop(1);
    }
    Ok(flags)
}
