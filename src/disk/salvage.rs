//! `--inspect` and `--salvage`: what a start would find, and how to get out what is left. Neither changes
//! the log or the dump.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use super::directory::{Directory, LOG_DIRECTORY};
use super::loader::Loader;
use super::manifest::{self, Listed, Manifest};
use super::replay::{Replay, size_of_file};
use super::{Naming, Result, dump};
use crate::config::Config;
use crate::node::{Loading, Offset};
use crate::rdb::{Dialect, FileWriter};
use crate::store::{KeyHasher, MAX_SHARDS, Slice};
use crate::time::UnixMs;

struct Findings {
    lines: Vec<String>,
    is_sound: bool,
    slice: Box<Slice>,
}

/// The report, and whether the files are sound.
pub fn inspect(config: &Config) -> Result<(String, bool)> {
    examine(config).map(|findings| (findings.lines.join("\n"), findings.is_sound))
}

/// Writes what can be read as an RDB file, and returns the report.
pub fn salvage(config: &Config, target: &Path) -> Result<String> {
    if target.try_exists().cannot("write", target)? {
        return Err(format!("{} exists; name a new file", target.display()));
    }
    let Findings { mut lines, slice, .. } = examine(config)?;
    dump::write_file(target, Dialect::Redis70, None, |writer| write_slice(writer, &slice))?;
    let dump = &config.persistence.dump_name;
    lines.push(format!(
        "That is now in {}. To start from it, put it in an empty --dir as {dump}.",
        target.display()
    ));
    Ok(lines.join("\n"))
}

fn write_slice<W: Write>(mut writer: FileWriter<W>, slice: &Slice) -> io::Result<W> {
    let mut outcome = Ok(());
    slice.libraries().values().for_each(|source| writer.library(source));
    for (db, table) in slice.tables() {
        table.walk(0, usize::MAX, |entry| {
            if outcome.is_ok() {
                outcome = writer.entry(db, entry);
            }
        });
    }
    outcome.and_then(|()| writer.finish())
}

fn examine(config: &Config) -> Result<Findings> {
    let (mut directory, log, loading) =
        (Directory::new(config), config.dir.join(LOG_DIRECTORY), Loading::default());
    directory.lock()?;
    let hasher = KeyHasher::new(std::array::from_fn(|_| fastrand::u64(..)));
    let mut replay = Replay::new(Loader::new(1, &hasher, config.rules.thresholds, UnixMs(0)), &loading, 0);
    let mut lines = Vec::new();
    let outcome = if log.exists() {
        let mut paths: Vec<_> =
            fs::read_dir(&log).cannot("read", &log)?.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        lines.extend(paths.iter().map(|path| format!("{}: {} bytes", path.display(), size_of_file(path))));
        match Manifest::read(&log) {
            Ok(manifest) => replay.read_log(&log, &manifest),
            Err(fault) => {
                replay.faults.push(fault);
                read_by_names(&mut replay, &log, paths.iter().filter_map(|path| path.file_name()?.to_str()))
            }
        }
    } else if directory.dump.exists() {
        replay.read_rdb(&directory.dump)
    } else {
        return Err(format!("there is no log and no dump in {}", config.dir.display()));
    };
    lines.extend(replay.remarks.iter().map(|remark| format!("{remark}.")));
    lines.extend(replay.faults.iter().chain(outcome.as_ref().err()).map(|fault| format!("Fault: {fault}.")));
    let (is_sound, offset) = (outcome.is_ok() && replay.faults.is_empty(), replay.offset);
    let slice = replay.loader.into_slices().pop().flatten().expect("there is one shard");
    let keys = slice.key_count();
    lines.push(match outcome {
        _ if is_sound => format!("The files are sound, and hold {keys} keys."),
        Ok(()) => format!(
            "Every write up to offset {offset} can be read, which gives {keys} keys. Later ones cannot."
        ),
        Err(_) => format!(
            "{keys} keys can be read from the RDB file, unchecked. The rest, and any later write, cannot."
        ),
    });
    Ok(Findings { lines, is_sound, slice })
}

/// Without a manifest, the oldest base and the generations from it on are the best guess.
fn read_by_names<'n>(replay: &mut Replay, log: &Path, names: impl Iterator<Item = &'n str>) -> Result<()> {
    let (mut bases, mut shard_counts) = (Vec::new(), BTreeMap::new());
    for name in names {
        bases.extend(name.strip_suffix(".rdb").and_then(|number| number.parse::<u64>().ok()));
        let parts = name.strip_suffix(".log").and_then(|stem| stem.split_once('-'));
        if let Some((Ok(number), Ok(shard @ ..MAX_SHARDS))) =
            parts.map(|(number, shard)| (number.parse::<u64>(), shard.parse()))
        {
            let count = shard_counts.entry(number).or_default();
            *count = (shard + 1).max(*count);
        }
    }
    let base = bases.into_iter().min();
    if let Some(base) = base {
        replay.read_rdb(&log.join(manifest::base_name(base)))?;
    }
    let start = replay.loader.label.take().map_or(Offset(0), |label| label.standing.position.offset);
    let generations = shard_counts.range(base.unwrap_or(0)..).map(|(&number, &shards)| Listed {
        number,
        shards,
        end: None,
    });
    replay.read_generations(log, start, &generations.collect::<Vec<_>>());
    Ok(())
}
