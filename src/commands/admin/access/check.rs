//! Holds a command against the rules of a user.

use std::sync::LazyLock;

use crate::access::{self, KeyUse, Selector, Subject, User};
use crate::commands::admin::introspection;
use crate::commands::admin::key_options::{bitfield_writes, is_placeholder, set_returns_old_value};
use crate::commands::data::sort;
use crate::commands::{Command, Flags};
use crate::protocol::{Args, parse_integer};

#[derive(Clone, Copy)]
pub enum Denial<'a> {
    /// By the name that would allow it.
    Command(&'static str),
    Key(&'a [u8]),
    Channel(&'a [u8]),
    /// By its number where the request gives one, and otherwise by the command's name.
    Database(&'a [u8]),
    /// The option of `SORT` that could read any key, and its pattern.
    Pattern(&'static str, &'a [u8]),
}

/// What is worked out once for each command.
struct Requirements {
    name: &'static str,
    subject: Subject,
    /// For each of its runs of keys. `None` if those are really channels.
    keys: Vec<Option<KeyUse>>,
    special_case: Option<SpecialCase>,
    databases: Databases,
}

/// Which databases a command reaches.
#[derive(Clone, Copy)]
enum Databases {
    None,
    Selected,
    /// Those that its arguments number.
    Given,
    /// The selected one, and that of the second argument.
    Move,
    /// The selected one, and any that follows `DB`.
    Copy,
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SpecialCase {
    Set,
    Bitfield,
    Sort,
    Publish,
    Subscribe,
    SubscribeToPatterns,
}

static REQUIREMENTS: LazyLock<Vec<Requirements>> =
    LazyLock::new(|| Command::all().map(Requirements::of).collect());

impl Requirements {
    fn of(command: &Command) -> Requirements {
        // A user that is set up for Redis's replicas serves ours too.
        let is_sync = command.name.starts_with("replsync");
        let command =
            if is_sync { &Command { name: "psync", flags: Flags::ADMIN, ..*command } } else { command };
        let (parent, subcommand) = command
            .name
            .split_once('|')
            .map_or((command.name, None), |(parent, child)| (parent, Some(child)));
        let places = introspection::categories(command).filter_map(|name| access::category(name.as_bytes()));
        let key_use = |access: &str| {
            access.split(' ').try_fold(KeyUse::empty(), |wanted, word| match word {
                "not_key" => None,
                "access" => Some(wanted | KeyUse::READ),
                "insert" | "update" | "delete" => Some(wanted | KeyUse::WRITE),
                _ => Some(wanted),
            })
        };
        let has_keys = command.keys.iter().any(|spec| key_use(spec.access).is_some());
        Requirements {
            name: command.name,
            databases: match command.name {
                "select" | "swapdb" => Databases::Given,
                "move" => Databases::Move,
                "copy" => Databases::Copy,
                // A copy of the data holds every database.
                "flushall" | "psync" | "sync" => Databases::All,
                _ if has_keys || command.has(Flags::KEYSPACE) => Databases::Selected,
                _ => Databases::None,
            },
            subject: Subject {
                command: parent,
                subcommand,
                categories: places.map(|place| 1 << place).sum(),
            },
            keys: command.keys.iter().map(|spec| key_use(spec.access)).collect(),
            special_case: match command.name {
                "set" => Some(SpecialCase::Set),
                "bitfield" => Some(SpecialCase::Bitfield),
                "sort" | "sort_ro" => Some(SpecialCase::Sort),
                "publish" | "spublish" => Some(SpecialCase::Publish),
                "subscribe" | "ssubscribe" => Some(SpecialCase::Subscribe),
                "psubscribe" => Some(SpecialCase::SubscribeToPatterns),
                _ => None,
            },
        }
    }

    fn denied_database<'a>(
        &self,
        selector: &Selector,
        args: Args<'a>,
        db: Option<usize>,
    ) -> Option<&'a [u8]> {
        // What is no number of a database fails later.
        let is_denied = |word: &&[u8]| {
            let db = parse_integer(word).and_then(|db| usize::try_from(db).ok());
            db.is_some_and(|db| !selector.allows_database(db))
        };
        let selected = db.filter(|&db| !selector.allows_database(db)).map(|_| self.name.as_bytes());
        match self.databases {
            Databases::None => None,
            Databases::Selected => selected,
            Databases::Given => args.clone().find(is_denied),
            Databases::Move => selected.or(args.after(1).find(is_denied)),
            Databases::Copy => selected.or(args.after(2).find(is_denied)),
            Databases::All => Some(self.name.as_bytes()),
        }
    }

    /// With a denial comes how far the selector got.
    fn against<'a>(
        &self,
        selector: &Selector,
        command: &Command,
        args: Args<'a>,
        db: Option<usize>,
    ) -> Result<(), (usize, Denial<'a>)> {
        if !command.has(Flags::NO_AUTH) && !selector.allows_command(&self.subject, args.clone().next()) {
            return Err((1, Denial::Command(self.name)));
        }
        if !selector.allows_every_database()
            && let Some(denied) = self.denied_database(selector, args, db)
        {
            return Err((0, Denial::Database(denied)));
        }
        for (spec, wanted) in command.keys.iter().zip(&self.keys) {
            let wanted = match (self.special_case, wanted) {
                (_, None) => continue,
                (Some(SpecialCase::Set), _) if !set_returns_old_value(args) => KeyUse::WRITE,
                (Some(SpecialCase::Bitfield), _) if !bitfield_writes(args) => KeyUse::READ,
                (_, Some(wanted)) => *wanted,
            };
            for index in spec.indexes(args, command.name_words) {
                if !selector.allows_key(args.at(index), wanted) && !is_placeholder(command, args, index) {
                    return Err((2 + index, Denial::Key(args.at(index))));
                }
            }
        }
        let (channels, are_patterns) = match self.special_case {
            Some(SpecialCase::Publish) => (args.window(0, 1), false),
            Some(SpecialCase::Subscribe) => (args, false),
            Some(SpecialCase::SubscribeToPatterns) => (args, true),
            _ => return Ok(()),
        };
        let denied = channels.enumerate().find(|(_, name)| !selector.allows_channel(name, are_patterns));
        denied.map_or(Ok(()), |(index, name)| Err((2 + index, Denial::Channel(name))))
    }
}

/// `args` suits the command's arity. The denial is that of the selector that came closest.
/// `db` is the database that it will run in, if that is known yet.
pub fn check<'a>(
    user: &User,
    command: &Command,
    args: Args<'a>,
    db: Option<usize>,
) -> Result<(), Denial<'a>> {
    let requirements = &REQUIREMENTS[command.id];
    let pattern = requirements
        .special_case
        .filter(|&kind| kind == SpecialCase::Sort)
        .and_then(|_| sort::patterns(args).next());
    let mut closest: Option<(usize, Denial)> = None;
    for selector in user.selectors() {
        let denied = match (requirements.against(selector, command, args, db), pattern) {
            (Err(denied), _) => denied,
            (Ok(()), Some((option, text))) if !selector.reads_every_key() => {
                (usize::MAX, Denial::Pattern(option, text))
            }
            (Ok(()), _) => return Ok(()),
        };
        closest = closest.filter(|closest| closest.0 >= denied.0).or(Some(denied));
    }
    Err(closest.map_or(Denial::Command(requirements.name), |(_, denial)| denial))
}
