//! `--inspect` and `--salvage`: what a start would find, and how to get out what is left. Neither changes
//! a file in the data directory.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, mem};

use super::directory::{Directory, LOG_DIRECTORY};
use super::loader::Loader;
use super::manifest::{self, Listed, Manifest};
use super::origin::{Origin, Source};
use super::replay::{Replay, size_of_file};
use super::{Naming, Result, dump, foreign};
use crate::base::Offset;
use crate::config::Config;
use crate::control::Loading;
use crate::rdb::Dialect;
use crate::store::{MAX_SHARDS, Slice};

struct CheckReport {
    lines: Vec<String>,
    is_sound: bool,
    slices: Vec<Option<Box<Slice>>>,
}

/// The report, and whether the files are sound.
pub fn inspect(config: &Config) -> Result<(String, bool)> {
    examine(config).map(|report| (report.lines.join("\n"), report.is_sound))
}

/// Writes what can be read as an RDB file, and returns the report.
pub fn salvage(config: &Config, target: &Path) -> Result<String> {
    if target.try_exists().cannot("write", target)? {
        return Err(format!("{} exists; name a new file", target.display()));
    }
    let CheckReport { mut lines, slices, .. } = examine(config)?;
    dump::write_file(
        target,
        Dialect::holding(dump::novelties_of(&slices), config.persistence.audience),
        None,
        |mut writer| {
            writer.audience = config.persistence.audience;
            dump::write_slices(writer, &slices)
        },
    )?;
    let dump = &config.persistence.dump_name;
    lines.push(format!(
        "That is now in {}. To start from it, put it in an empty --dir as {dump}.",
        target.display()
    ));
    Ok(lines.join("\n"))
}

fn examine(config: &Config) -> Result<CheckReport> {
    let (mut directory, log, loading) =
        (Directory::new(config), config.dir.join(LOG_DIRECTORY), Loading::default());
    directory.lock()?;
    let mut replay = Replay::new(Loader::offline(config.rules.thresholds), &loading, 0);
    let (mut paths, mut origin, mut conflicts) = (Vec::new(), Origin::default(), Vec::new());
    let mut outcome = if log.exists() {
        paths.extend(fs::read_dir(&log).cannot("read", &log)?.flatten().map(|entry| entry.path()));
        paths.sort();
        match Manifest::read(&log) {
            Ok(manifest) => {
                directory.manifest = Some(manifest.clone());
                match foreign::check_append_only_files(config, &directory, &manifest) {
                    Ok((_, remark)) => replay.remarks.extend(remark),
                    Err(conflict) => conflicts.push(conflict),
                }
                conflicts.extend(foreign::check_dump(&directory, &manifest).err());
                replay.read_log(&log, &manifest)
            }
            Err(fault) => {
                replay.faults.push(fault);
                read_by_names(&mut replay, &log, paths.iter().filter_map(|path| path.file_name()?.to_str()))
            }
        }
    } else {
        let outcome = origin.load(config, &directory.dump, &mut replay);
        paths = match origin.source {
            Source::AppendOnlyFiles => origin.files.take().map(|files| files.paths).unwrap_or_default(),
            Source::Dump => vec![directory.dump.clone()],
            Source::Nothing => {
                let none =
                    format!("there is no log, no dump and no append-only file in {}", config.dir.display());
                return Err(outcome
                    .err()
                    .into_iter()
                    .chain([none])
                    .chain(replay.remarks)
                    .collect::<Vec<_>>()
                    .join(". "));
            }
        };
        outcome
    };
    if origin.is_conflict {
        conflicts.extend(mem::replace(&mut outcome, Ok(())).err());
    }
    let mut lines: Vec<_> =
        paths.iter().map(|path| format!("{}: {} bytes", path.display(), size_of_file(path))).collect();
    lines.extend(replay.remarks.iter().map(|remark| format!("{remark}.")));
    let faults = conflicts.iter().chain(&replay.faults).chain(outcome.as_ref().err());
    lines.extend(faults.map(|fault| format!("Fault: {fault}.")));
    let (is_whole, offset) = (outcome.is_ok() && replay.faults.is_empty(), replay.offset);
    let (is_sound, slices) = (is_whole && conflicts.is_empty(), replay.loader.into_slices());
    let keys: usize = slices.iter().flatten().map(|slice| slice.key_count()).sum();
    lines.push(match outcome {
        _ if is_sound => format!("The files are sound, and hold {keys} keys."),
        _ if is_whole => format!("The files listed above hold {keys} keys, but a start would stop."),
        Ok(()) => format!(
            "Every write up to offset {offset} can be read, which gives {keys} keys. Later ones cannot."
        ),
        Err(_) if origin.is_prefix => {
            format!("Every write ahead of the fault can be read, which gives {keys} keys. Later ones cannot.")
        }
        Err(_) => format!(
            "{keys} keys can be read from the RDB file, unchecked. The rest, and any later write, cannot."
        ),
    });
    Ok(CheckReport { lines, is_sound, slices })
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
    let start = replay.loader.label.take().map_or(Offset(0), |label| label.repl_state.position.offset);
    let generations = shard_counts.range(base.unwrap_or(0)..).map(|(&number, &shards)| Listed {
        number,
        shards,
        end: None,
    });
    replay.read_generations(log, start, &generations.collect::<Vec<_>>());
    Ok(())
}
