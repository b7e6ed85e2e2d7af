//! One set of permissions: commands, keys, channels and databases. A request must fit within a single selector.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::catalog::{self, CATEGORIES};
use crate::base::glob::Glob;

pub(super) type Applied = Result<(), &'static str>;

pub(super) const SYNTAX: &str = "Syntax error";
const UNKNOWN: &str = "Unknown command or category name in ACL";

bitflags::bitflags! {
    /// A command that needs neither, such as `STRLEN`, is content with either.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct KeyUse: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

/// A command, as rules see it.
#[derive(Clone, Copy)]
pub struct Subject {
    pub command: &'static str,
    pub subcommand: Option<&'static str>,
    /// A bit for each place in `CATEGORIES`.
    pub categories: u32,
}

#[derive(Clone, PartialEq, Eq)]
enum Target {
    Category(usize),
    Command(&'static str),
    Subcommand(&'static str, &'static str),
    FirstArgument(&'static str, Vec<u8>),
    /// Covers no command here. It is kept to be written back.
    Absent(Vec<u8>),
}

#[derive(Clone)]
struct Pattern {
    text: Vec<u8>,
    glob: Arc<Glob>,
}

#[derive(Clone, Default)]
pub struct Selector {
    /// For a command that no rule covers.
    allows_by_default: bool,
    /// Each allows or forbids. The last one that covers a command decides.
    commands: Vec<(Target, bool)>,
    all_keys: bool,
    keys: Vec<(Pattern, KeyUse)>,
    all_channels: bool,
    channels: Vec<Pattern>,
    /// `None` is all of them.
    databases: Option<BTreeSet<usize>>,
}

/// Whether it can be written to a file as one word.
pub(super) fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| byte.is_ascii_whitespace() || matches!(byte, 0 | 0x0b))
}

fn database(text: &[u8]) -> Result<usize, &'static str> {
    let number: i64 = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(SYNTAX)?;
    let is_valid = (0..=i32::MAX.into()).contains(&number);
    is_valid.then_some(number as usize).ok_or("The provided database ID is out of range")
}

impl Pattern {
    fn new(text: &[u8]) -> Result<Pattern, &'static str> {
        let glob = Glob::new(text).map_err(|_| "The pattern has too many wildcards")?;
        Ok(Pattern { text: text.into(), glob: Arc::new(glob) })
    }
}

impl Target {
    fn parse(text: &[u8], allows: bool) -> Result<Target, &'static str> {
        if text.strip_prefix(b"@").is_some_and(catalog::is_empty_category) || catalog::is_of_module(text) {
            return Ok(Target::Absent(text.into()));
        }
        if let Some(name) = text.strip_prefix(b"@") {
            return catalog::category(name).map(Target::Category).ok_or(UNKNOWN);
        }
        let parts: Vec<_> = text.splitn(3, |&byte| byte == b'|').collect();
        let command = catalog::command(parts[0]).ok_or(UNKNOWN)?;
        match parts[1..] {
            [] => Ok(Target::Command(command)),
            [b""] if allows => Err(SYNTAX),
            [child] if catalog::has_subcommands(command) => {
                Ok(Target::Subcommand(command, catalog::subcommand(command, child).ok_or(UNKNOWN)?))
            }
            [argument] if allows => Ok(Target::FirstArgument(command, argument.to_ascii_lowercase())),
            [child, _] if allows && catalog::subcommand(command, child).is_some() => {
                Err("Allowing first-arg of a subcommand is not supported")
            }
            _ => Err(UNKNOWN),
        }
    }

    #[inline]
    fn covers(&self, subject: &Subject, first_argument: Option<&[u8]>) -> bool {
        match self {
            Target::Category(place) => subject.categories >> place & 1 == 1,
            Target::Command(name) => *name == subject.command,
            // `MODULE` has subcommands only in Redis.
            Target::Subcommand(name, child) => {
                *name == subject.command
                    && (subject.subcommand.map(str::as_bytes).or(first_argument))
                        .is_some_and(|word| word.eq_ignore_ascii_case(child.as_bytes()))
            }
            Target::Absent(_) => false,
            Target::FirstArgument(name, wanted) => {
                *name == subject.command
                    && first_argument.is_some_and(|word| word.eq_ignore_ascii_case(wanted))
            }
        }
    }

    fn supersedes(&self, earlier: &Target) -> bool {
        match (self, earlier) {
            (Target::Command(name), Target::Subcommand(parent, _) | Target::FirstArgument(parent, _)) => {
                name == parent
            }
            _ => self == earlier,
        }
    }

    fn text(&self) -> Vec<u8> {
        match self {
            Target::Category(place) => format!("@{}", CATEGORIES[*place]).into(),
            Target::Command(name) => name.as_bytes().into(),
            Target::Subcommand(name, child) => format!("{name}|{child}").into(),
            Target::FirstArgument(name, argument) => [name.as_bytes(), b"|", argument].concat(),
            Target::Absent(text) => text.clone(),
        }
    }
}

impl Selector {
    pub(super) fn new(all_channels: bool) -> Selector {
        Selector { all_channels, ..Selector::default() }
    }

    pub(super) fn apply(&mut self, rule: &[u8]) -> Applied {
        match &rule.to_ascii_lowercase()[..] {
            _ if !is_one_word(rule) => return Err(SYNTAX),
            b"allkeys" | b"~*" => (self.all_keys, self.keys) = (true, Vec::new()),
            b"resetkeys" => (self.all_keys, self.keys) = (false, Vec::new()),
            b"allchannels" | b"&*" => (self.all_channels, self.channels) = (true, Vec::new()),
            b"resetchannels" => (self.all_channels, self.channels) = (false, Vec::new()),
            b"alldbs" => self.databases = None,
            b"resetdbs" => self.databases = Some(BTreeSet::new()),
            [b'd', b'b', b'=', list @ ..] => {
                self.databases =
                    Some(list.split(|&byte| byte == b',').map(database).collect::<Result<_, _>>()?)
            }
            b"allcommands" | b"+@all" => (self.allows_by_default, self.commands) = (true, Vec::new()),
            b"nocommands" | b"-@all" => (self.allows_by_default, self.commands) = (false, Vec::new()),
            [b'~' | b'%', ..] => return self.add_keys(rule),
            [b'&', ..] => return self.add_channels(&rule[1..]),
            [sign @ (b'+' | b'-'), name @ ..] => {
                let target = Target::parse(name, *sign == b'+')?;
                self.commands.retain(|(earlier, _)| !target.supersedes(earlier));
                self.commands.push((target, *sign == b'+'));
            }
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Applied {
        if self.all_keys {
            return Err(
                "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does \
                        not have any effect. Try 'resetkeys' to start with an empty list of patterns",
            );
        }
        let (prefix, text) =
            memchr::memchr(b'~', rule).map_or((rule, &b""[..]), |tilde| (&rule[..tilde], &rule[tilde + 1..]));
        let granted = match prefix {
            b"" => KeyUse::all(),
            b"%" => return Err(SYNTAX),
            _ => prefix[1..].iter().try_fold(KeyUse::empty(), |granted, letter| match letter {
                b'R' | b'r' => Ok(granted | KeyUse::READ),
                b'W' | b'w' => Ok(granted | KeyUse::WRITE),
                _ => Err(SYNTAX),
            })?,
        };
        match self.keys.iter_mut().find(|(known, _)| known.text == text) {
            Some((_, known)) => *known |= granted,
            None => self.keys.push((Pattern::new(text)?, granted)),
        }
        Ok(())
    }

    fn add_channels(&mut self, text: &[u8]) -> Applied {
        if self.all_channels {
            return Err("Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and \
                        does not have any effect. Try 'resetchannels' to start with an empty list of channels");
        }
        if self.channels.iter().all(|known| known.text != text) {
            self.channels.push(Pattern::new(text)?);
        }
        Ok(())
    }

    pub(super) fn allows_everything(&self) -> bool {
        self.all_keys
            && self.all_channels
            && self.allows_every_database()
            && self.allows_by_default
            && self.commands.iter().all(|(_, allows)| *allows)
    }

    #[inline]
    pub fn allows_command(&self, subject: &Subject, first_argument: Option<&[u8]>) -> bool {
        let last = self.commands.iter().rev().find(|(target, _)| target.covers(subject, first_argument));
        last.map_or(self.allows_by_default, |(_, allows)| *allows)
    }

    #[inline]
    pub fn allows_key(&self, key: &[u8], wanted: KeyUse) -> bool {
        self.all_keys
            || self
                .keys
                .iter()
                .any(|(pattern, granted)| granted.contains(wanted) && pattern.glob.matches(key))
    }

    #[inline]
    pub fn allows_every_database(&self) -> bool {
        self.databases.is_none()
    }

    pub fn allows_database(&self, db: usize) -> bool {
        self.databases.as_ref().is_none_or(|allowed| allowed.contains(&db))
    }

    pub fn reads_every_key(&self) -> bool {
        self.all_keys
            || self
                .keys
                .iter()
                .any(|(pattern, granted)| granted.contains(KeyUse::READ) && pattern.text == b"*")
    }

    /// A pattern to subscribe to must be one of the selector's own, letter for letter.
    pub fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        let admits = |known: &Pattern| if is_pattern { known.text == name } else { known.glob.matches(name) };
        self.all_channels || self.channels.iter().any(admits)
    }

    pub fn command_rules(&self) -> Vec<Vec<u8>> {
        let signed = |allows: bool, name: &[u8]| [if allows { b"+" } else { b"-" }, name].concat();
        let rules = self.commands.iter().map(|(target, allows)| signed(*allows, &target.text()));
        [signed(self.allows_by_default, b"@all")].into_iter().chain(rules).collect()
    }

    pub fn key_rules(&self) -> Vec<Vec<u8>> {
        let rules = self.keys.iter().map(|(pattern, granted)| {
            let prefix = match *granted {
                KeyUse::READ => "%R~",
                KeyUse::WRITE => "%W~",
                _ => "~",
            };
            // Spelled `~*`, it would read back as `allkeys`, which no other pattern may follow.
            let prefix = if prefix == "~" && pattern.text == b"*" { "%RW~" } else { prefix };
            [prefix.as_bytes(), &pattern.text].concat()
        });
        self.all_keys.then(|| b"~*".into()).into_iter().chain(rules).collect()
    }

    pub fn channel_rules(&self) -> Vec<Vec<u8>> {
        let rules = self.channels.iter().map(|pattern| [b"&", &pattern.text[..]].concat());
        self.all_channels.then(|| b"&*".into()).into_iter().chain(rules).collect()
    }

    /// `None` in place of `alldbs`, which Redis could not read.
    pub fn database_rule(&self) -> Option<Vec<u8>> {
        let numbers: Vec<_> = self.databases.as_ref()?.iter().map(usize::to_string).collect();
        Some(if numbers.is_empty() { b"resetdbs".into() } else { format!("db={}", numbers.join(",")).into() })
    }

    /// What makes a new selector into this one.
    pub(super) fn rules(&self) -> Vec<Vec<u8>> {
        let reset = if self.all_channels { Vec::new() } else { vec![b"resetchannels".into()] };
        let databases = Vec::from_iter(self.database_rule());
        [self.key_rules(), reset, self.channel_rules(), databases, self.command_rules()].concat()
    }
}
