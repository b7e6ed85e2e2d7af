//! The start: chooses what to load, and writes nothing until all of it has loaded.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::directory::{self, Directory, LOG_DIRECTORY};
use super::loader::Loader;
use super::manifest::{self, FileId, Listed, Manifest};
use super::replay::{Replay, size_of_file};
use super::{Naming, Result, foreign};
use crate::config::Config;
use crate::node::{Generation, History, LastStop, Loading, Position, Recovered, Standing};

/// `fresh` is the history for data that brings none.
pub fn recover(
    directory: &mut Directory,
    config: &Config,
    loader: Loader,
    fresh: History,
    loading: &Loading,
) -> Result<Recovered> {
    let (log, persistence) = (directory.root.join(LOG_DIRECTORY), &config.persistence);
    let has_log = log.try_exists().cannot("read", &log)?;
    let writes = has_log || persistence.stores_unasked();
    if writes {
        directory.lock()?;
    }
    foreign::check_append_only_files(config, if has_log { &log } else { &directory.dump })?;
    let mut replay = Replay::new(loader, loading, config.backlog_size);
    let (standing, last_stop, generation) = if has_log {
        from_log(directory, config, &mut replay)?
    } else {
        from_dump(directory, config, &mut replay, fresh)?
    };
    if writes {
        directory.clear_transit();
    }
    if generation.is_some() {
        directory.unlisted_files().iter().for_each(|path| _ = fs::remove_file(path));
    }
    let size_of = |name| size_of_file(&log.join(name));
    let base_size = directory
        .manifest
        .iter()
        .flat_map(|manifest| manifest.base)
        .map(manifest::base_name)
        .map(size_of)
        .sum();
    let log_size = directory.manifest.iter().flat_map(Manifest::names).map(size_of).sum::<u64>() - base_size;
    let generations = directory.manifest.as_ref().map_or(0, |manifest| manifest.generations.len());
    let frames = (replay.recent_floor, replay.recent.into());
    Ok(Recovered {
        slices: replay.loader.into_slices(),
        standing,
        last_stop,
        frames,
        generation,
        generations,
        base_size,
        log_size,
    })
}

type Outcome = (Standing, LastStop, Option<Generation>);

fn from_log(directory: &mut Directory, config: &Config, replay: &mut Replay) -> Result<Outcome> {
    let advise = |fault| {
        format!(
            "{fault}. Nothing has been changed; see `quorate --inspect` and `quorate --salvage FILE`, with the same --dir"
        )
    };
    let log = directory.root.join(LOG_DIRECTORY);
    let manifest = directory.manifest.insert(Manifest::read(&log).map_err(advise)?).clone();
    let dump = foreign::check_dump(directory, &manifest)?;
    tracing::info!("Loading {}", log.display());
    replay.read_log(&log, &manifest).map_err(advise)?;
    if !replay.faults.is_empty() {
        return Err(advise(replay.faults.join("; ")));
    }
    replay.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
    let (standing, last_stop) =
        (replay.standing(&manifest), if manifest.is_clean { LastStop::Clean } else { LastStop::Crash });
    let numbers = manifest.generations.iter().map(|listed| listed.number);
    directory.last_generation = numbers.chain(manifest.base).max().unwrap_or(0);
    replay.unsynced.drain(..).try_for_each(|(path, range)| directory::write_again(&path, range))?;
    let generation =
        config.persistence.is_log_on.then(|| directory.make_generation(config.shards)).transpose()?;
    if generation.is_none() {
        tracing::warn!(
            "appendonly is off, but the data came from {}, which stays until the next save",
            log.display()
        );
    }
    directory.amend(|manifest| {
        let begun =
            generation.iter().map(|begun| Listed { number: begun.number, shards: config.shards, end: None });
        manifest.generations = replay.generations.iter().copied().chain(begun).collect();
        // With the log off too, as it then falls behind and must not pass for the last word.
        (manifest.standing, manifest.is_clean, manifest.dumps) =
            (standing.clone(), false, dump.into_iter().collect());
    })?;
    Ok((standing, last_stop, generation))
}

fn from_dump(
    directory: &mut Directory,
    config: &Config,
    replay: &mut Replay,
    fresh: History,
) -> Result<Outcome> {
    let dump = directory.dump.clone();
    let has_dump = dump.try_exists().cannot("read", &dump)?;
    if has_dump {
        tracing::info!("Loading {}", dump.display());
        replay.read_rdb(&dump)?;
    }
    let (standing, last_stop) = match replay.loader.label.take() {
        Some(label) if dump.metadata().is_ok_and(|metadata| FileId::of(&metadata) == label.file) => {
            (label.standing, if label.is_clean { LastStop::ProbablyClean } else { LastStop::Crash })
        }
        // A copy is a restore, which taking the replicas' newer data would undo.
        Some(label) => (Standing::alone(label.standing.position), LastStop::Clean),
        None => (Standing::alone(Position { history: fresh, offset: Default::default() }), LastStop::Clean),
    };
    replay.recent_floor = standing.position.offset;
    if !config.persistence.is_log_on {
        return Ok((standing, last_stop, None));
    }
    directory.clear_transit();
    let generation = directory.make_generation(config.shards)?;
    if has_dump {
        copy(&dump, &directory.log().join(manifest::base_name(generation.number)))?;
    }
    directory.rebase(
        Listed { number: generation.number, shards: config.shards, end: None },
        has_dump,
        standing.clone(),
    )?;
    Ok((standing, last_stop, Some(generation)))
}

/// Not a link, as somebody may write over the dump in place.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let (mut source, mut target) = (File::open(from).cannot("read", from)?, directory::create(to)?);
    io::copy(&mut source, &mut target).and_then(|_| target.sync_all()).cannot("write", to)
}
