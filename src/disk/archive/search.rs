//! `--search`: lists the archive's flushes, and its writes to keys that match a pattern.

use std::io::Write;

use super::catalog::Catalog;
use super::show_time;
use crate::base::Offset;
use crate::base::glob::Glob;
use crate::config::Config;
use crate::disk::Result;
use crate::store::{Effect, Effects};

/// Fails if any of the archive cannot be read, after it has listed the rest.
pub fn search(config: &Config, pattern: Option<&str>, out: &mut impl Write) -> Result<()> {
    let glob = pattern
        .map(|pattern| Glob::new(pattern.as_bytes()))
        .transpose()
        .map_err(|_| "the pattern is too complex")?;
    let catalog = Catalog::read(config)?;
    let mut print = |line: String| writeln!(out, "{line}").map_err(|error| format!("cannot print: {error}"));
    catalog.extents().into_iter().try_for_each(|extent| print(format!("The archive has {extent}.")))?;
    let mut faults = catalog.faults.clone();
    for line in catalog.lines.iter().rev() {
        let mut listed = Offset(0);
        for (volume, end) in line.in_order().into_iter().map(|stretch| (&stretch.volume, stretch.end())) {
            let (known, suffix) =
                (listed, if catalog.lines.len() > 1 { format!("@{}", volume.name()) } else { String::new() });
            let mut last = None;
            let visit = |offset: Offset, mut effects: &[u8]| {
                if offset <= known {
                    effects = &[];
                }
                listed = listed.max(offset);
                for what in Effects(effects).filter_map(|effect| describe(&effect, glob.as_ref())) {
                    // A large collection is written in pieces, and each shard flushes its own keys.
                    if last.replace((offset, what.clone())).is_none_or(|last| last != (offset, what.clone()))
                    {
                        let (time, before) = (show_time(volume.time_of(offset)), offset.0 - 1);
                        print(format!("{time}  offset {offset}  {what}  (--restore {before}{suffix})"))?;
                    }
                }
                Ok(())
            };
            faults.extend((end > known).then(|| volume.walk(end, visit).err()).flatten());
        }
    }
    match (faults.is_empty(), catalog.lines.is_empty()) {
        (false, _) => Err(faults.join("; ")),
        (_, true) => Err(format!("{} has no volume with a write in it", catalog.directory.display())),
        _ => Ok(()),
    }
}

fn describe(effect: &Effect, glob: Option<&Glob>) -> Option<String> {
    let verb = match *effect {
        Effect::Flush { db } => return Some(format!("db{db} flushed")),
        Effect::Swap { db, other } => return Some(format!("db{db} swapped with db{other}")),
        Effect::FlushLibraries => return Some("functions flushed".into()),
        Effect::Delete { .. } => "deleted",
        Effect::Put { .. } | Effect::Copy { .. } => "set",
        Effect::SetDeadline { .. } => "expiry changed",
        _ => "changed",
    };
    let (db, key) = effect.target().filter(|(_, key)| glob.is_some_and(|glob| glob.matches(key)))?;
    Some(format!("db{db} \"{}\" {verb}", key.escape_ascii()))
}
