//! Which keys a command of Redis's stream reads and writes, told from its words alone.

use super::{SEARCHES, ranged_by_name, renamed, resolve};
use crate::commands::Resolver;
use crate::commands::call::{db_index, keyword};
use crate::config::Config;
use crate::protocol::{Args, Words};
use crate::replication::redis::{Footprint, Touched};

/// A command that makes no sense touches nothing, as it fails when it is run.
pub fn footprint(words: Args, db: usize, config: &Config) -> Footprint {
    let renamed = renamed(words, config);
    let words = renamed.as_ref().map_or(words, Words::args);
    let (name, args) = (keyword(words.at(0)), words.after(1));
    let db_at = |index| db_index(args.at(index), config).unwrap_or(db);
    let mut touched = Touched::default();
    match (&name[..], args.len()) {
        (b"select", 1) => return Footprint::Select(db_at(0)),
        (b"swapdb", 2) => return Footprint::Swap(db_at(0), db_at(1)),
        (b"flushdb", _) => return Footprint::Flush(Some(db)),
        (b"flushall", _) => return Footprint::Flush(None),
        (b"del" | b"unlink", _) => return Footprint::Delete(args.map(|key| (db, key.into())).collect()),
        (b"move", 2) => touched.written.extend([db, db_at(1)].map(|db| (db, args.at(0).into()))),
        (b"copy", 2..) => {
            let option = (2..args.len() - 1).rfind(|&index| args.at(index).eq_ignore_ascii_case(b"db"));
            touched.read.push((db, args.at(0).into()));
            touched.written.push((option.map_or(db, |index| db_at(index + 1)), args.at(1).into()));
        }
        _ => add_keys(words, db, &mut touched),
    }
    Footprint::Keys(touched)
}

fn add_keys(words: Args, db: usize, touched: &mut Touched) {
    let Ok(command) = resolve(&mut Resolver::default(), words) else { return };
    let args = words.after(command.name_words);
    touched.is_search |= SEARCHES.contains(&command.name) || ranged_by_name(command, args).is_some();
    for spec in command.keys {
        let is_read = spec.access.starts_with("RO") && command.name != "pfcount";
        let keys = spec.indexes(args, command.name_words).map(|index| (db, args.at(index).into()));
        if is_read { &mut touched.read } else { &mut touched.written }.extend(keys);
    }
}
