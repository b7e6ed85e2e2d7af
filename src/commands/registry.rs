//! Finds commands by name.

use std::sync::LazyLock;

use ahash::AHashMap;

use super::call::keyword;
use super::spec::FindKeys;
use super::table::FAMILIES;
use super::{Command, Error, Flags};
use crate::access::Renames;
use crate::protocol::Args;

struct Registry {
    by_id: Vec<&'static Command>,
    by_name: AHashMap<&'static [u8], &'static Command>,
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut by_id = Vec::new();
    register(&FAMILIES.concat(), 1, &mut by_id);
    Registry { by_name: by_id.iter().map(|&command| (command.name.as_bytes(), command)).collect(), by_id }
});

/// Fills in what follows from the rest of each row.
fn register(rows: &[Command], name_words: usize, by_id: &mut Vec<&'static Command>) -> &'static [Command] {
    let mut commands = rows.to_vec();
    for command in commands.iter_mut().filter(|command| !command.subcommands.is_empty()) {
        command.subcommands = register(command.subcommands, name_words + 1, by_id);
    }
    for (command, id) in commands.iter_mut().zip(by_id.len()..) {
        (command.id, command.name_words) = (id, name_words);
        command.flags.set(
            Flags::MOVABLEKEYS,
            command.keys.iter().any(|spec| !matches!(spec.find, FindKeys::Range { .. })),
        );
    }
    let commands = &*commands.leak();
    by_id.extend(commands);
    commands
}

impl Command {
    /// Every command and subcommand, in order of id.
    pub fn all() -> impl Iterator<Item = &'static Command> {
        REGISTRY.by_id.iter().copied()
    }

    /// Finds `name` or `parent|child`, in any letter case.
    pub fn named(name: &[u8]) -> Option<&'static Command> {
        REGISTRY.by_name.get(&keyword(name)[..]).copied()
    }

    /// The same, by what clients call it.
    pub fn called(name: &[u8], renames: &Renames) -> Option<&'static Command> {
        if let Some(original) = renames.original(name) {
            return Command::named(original.as_bytes());
        }
        Command::named(name).filter(|command| renames.keeps_name(command.first_word()))
    }

    pub fn is_disabled(&self, renames: &Renames) -> bool {
        renames.is_disabled(self.first_word())
    }

    fn first_word(&self) -> &'static str {
        self.name.split_once('|').map_or(self.name, |(parent, _)| parent)
    }

    pub fn subcommand(&self, child: &[u8]) -> Option<&'static Command> {
        self.subcommands
            .iter()
            .find(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(child))
    }
}

/// A request that is turned away before it runs.
pub struct Refusal {
    /// `None` if there is no such command.
    pub command: Option<&'static Command>,
    pub error: Error,
}

/// Finds the commands that requests name. It remembers the last two, as most traffic repeats itself.
#[derive(Default)]
pub struct Resolver {
    recent: [Option<&'static Command>; 2],
}

impl Resolver {
    /// `words` is not empty. The command that it returns has a handler and enough arguments.
    /// `renames` must be the same at every call.
    #[inline]
    pub fn resolve(&mut self, words: Args, renames: &Renames) -> Result<&'static Command, Refusal> {
        let (name, unknown) = (words.at(0), |error| Refusal { command: None, error });
        let mut command = match self
            .recent
            .into_iter()
            .flatten()
            .find(|known| known.name.as_bytes().eq_ignore_ascii_case(name))
        {
            Some(known) => known,
            None => self
                .look_up(name, renames)
                .ok_or_else(|| unknown(Error::unknown_command(name, words.after(1))))?,
        };
        if !command.subcommands.is_empty() && words.len() > 1 {
            command = command.subcommand(words.at(1)).ok_or_else(|| {
                let hint = format!("'. Try {} HELP.", String::from_utf8_lossy(name).to_ascii_uppercase());
                unknown(Error::quoting("unknown subcommand '", words.at(1), &hint))
            })?;
        }
        if command.takes(words.len()) {
            Ok(command)
        } else {
            Err(Refusal { command: Some(command), error: Error::arity(command.name) })
        }
    }

    fn look_up(&mut self, name: &[u8], renames: &Renames) -> Option<&'static Command> {
        let command = Command::called(name, renames).filter(|command| command.name_words == 1)?;
        // Those are matched by their own names.
        if renames.keeps_name(command.name) {
            self.recent = [Some(command), self.recent[0]];
        }
        Some(command)
    }
}
