//! The start: chooses what to load, and writes nothing until all of it has loaded.

use std::mem;

use super::directory::{self, Directory, LOG_DIRECTORY, PendingOpen};
use super::dump::{self, Label};
use super::loader::Loader;
use super::manifest::{self, FileId, Listed, Manifest};
use super::origin::{self, Origin, Source};
use super::replay::{Replay, size_of_file};
use super::{Naming, Result, foreign, preflight};
use crate::base::{History, Id, Position};
use crate::config::Config;
use crate::control::{LastStop, Loading, Recovered};
use crate::log::{Generation, PersistedReplState};
use crate::rdb::Dialect;
use crate::store::Slice;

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
    let mut replay = Replay::new(loader, loading, config.backlog_size);
    let mut origin = Origin::default();
    let (repl_state, last_stop) = if has_log {
        from_log(directory, config, &mut replay)?
    } else {
        from_origin(directory, config, &mut origin, &mut replay, fresh)?
    };
    let slices = replay.loader.into_slices();
    if writes {
        directory.clear_transit();
    }
    let generation = match has_log {
        true => continue_log(directory, config)?,
        false if persistence.is_log_on => begin_log(directory, config, &repl_state, origin.source, &slices)?,
        false => None,
    };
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
        slices,
        repl_state,
        last_stop,
        has_log,
        frames,
        generation,
        generations,
        base_size,
        log_size,
    })
}

type Outcome = (PersistedReplState, LastStop);

fn advise(fault: String) -> String {
    format!(
        "{fault}. Nothing has been changed; see `quorate --inspect` and `quorate --salvage FILE`, with the same --dir"
    )
}

fn from_log(directory: &mut Directory, config: &Config, replay: &mut Replay) -> Result<Outcome> {
    let log = directory.root.join(LOG_DIRECTORY);
    let manifest = directory.manifest.insert(Manifest::read(&log).map_err(advise)?).clone();
    let remark;
    (directory.redis_files, remark) = foreign::check_append_only_files(config, directory, &manifest)?;
    replay.remarks.extend(remark);
    let dump = foreign::check_dump(directory, &manifest)?;
    tracing::info!("Loading {}", log.display());
    replay.read_log(&log, &manifest).map_err(advise)?;
    if !replay.faults.is_empty() {
        return Err(advise(replay.faults.join("; ")));
    }
    replay.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
    let (mut repl_state, last_stop) =
        (replay.repl_state(&manifest), if manifest.is_clean { LastStop::Clean } else { LastStop::Crash });
    if manifest.is_copied_to(&log)? {
        // It may be a restore or a clone, which the settings give its role.
        repl_state.role = None;
        repl_state.member_run = repl_state.member_run.and(Some(Id::NONE));
    }
    let numbers = manifest.generations.iter().map(|listed| listed.number);
    directory.last_generation = numbers.chain(manifest.base).max().unwrap_or(0);
    if !config.persistence.is_log_on {
        tracing::warn!(
            "appendonly is off, but the data came from {}, which stays until the next save",
            log.display()
        );
    }
    directory.manifest = Some(Manifest { dumps: dump.into_iter().collect(), ..manifest });
    directory.pending_open = Some(PendingOpen {
        unsynced: mem::take(&mut replay.unsynced),
        ended: replay.generations.clone(),
        repl_state: repl_state.clone(),
        shards: config.persistence.is_log_on.then_some(config.shards),
        made: None,
    });
    Ok((repl_state, last_stop))
}

/// Data that has been read is served even if nothing can be written.
fn continue_log(directory: &mut Directory, config: &Config) -> Result<Option<Generation>> {
    // A compaction that was cut short may be what has filled the disk.
    directory.remove_unlisted_files();
    match directory.open() {
        Ok(generation) => {
            directory.remove_unlisted_files();
            Ok(generation)
        }
        Err(error) if config.persistence.is_log_on => {
            tracing::error!("The log cannot go on: {error}. Writes are refused until it can");
            directory.stand_in(config.shards).map(Some)
        }
        Err(error) => {
            tracing::warn!("This start has not been recorded yet: {error}");
            Ok(None)
        }
    }
}

fn from_origin(
    directory: &mut Directory,
    config: &Config,
    origin: &mut Origin,
    replay: &mut Replay,
    fresh: History,
) -> Result<Outcome> {
    let dump = directory.dump.clone();
    let outcome = origin.load(config, &dump, replay);
    outcome.map_err(|fault| if origin.source == Source::AppendOnlyFiles { advise(fault) } else { fault })?;
    replay.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
    if origin.must_keep_dump {
        match origin::keep_dump(&dump) {
            Ok(name) => {
                tracing::info!("{} will be saved over, so it is kept as {}", dump.display(), name.display())
            }
            Err(error) => tracing::warn!("The next save will replace {}: {error}", dump.display()),
        }
    }
    let labelled = replay.loader.label.as_ref().and_then(|label| label.redis_files.clone());
    directory.redis_files =
        origin.files.take().map(|files| files.fingerprint).or(labelled).unwrap_or_default();
    let (repl_state, last_stop) = match replay.loader.label.take() {
        Some(label) if dump.metadata().is_ok_and(|metadata| FileId::of(&metadata) == label.file) => {
            (label.repl_state, if label.is_clean { LastStop::ProbablyClean } else { LastStop::Crash })
        }
        // A copy is a restore, which taking the replicas' newer data would undo.
        Some(label) => (PersistedReplState::alone(label.repl_state.position), LastStop::Clean),
        None => (
            PersistedReplState::alone(Position { history: fresh, offset: Default::default() }),
            LastStop::Clean,
        ),
    };
    replay.recent_floor = repl_state.position.offset;
    Ok((repl_state, last_stop))
}

/// Without a generation, the shards write the log from memory as soon as they can.
fn begin_log(
    directory: &mut Directory,
    config: &Config,
    repl_state: &PersistedReplState,
    source: Source,
    slices: &[Option<Box<Slice>>],
) -> Result<Option<Generation>> {
    let has_data = source != Source::Nothing;
    let mut begin = || {
        let generation = directory.make_generation(config.shards)?;
        let base = directory.log().join(manifest::base_name(generation.number));
        match source {
            Source::Nothing => {}
            // Not a link, as somebody may write over the dump in place.
            Source::Dump => directory::copy(&directory.dump, &base)?,
            Source::AppendOnlyFiles => {
                let label = Some(Label::new(repl_state.clone(), false));
                dump::write_file(&base, Dialect::of_base(dump::novelties_of(slices)), label, |writer| {
                    dump::write_slices(writer, slices)
                })?;
            }
        }
        let listed = Listed { number: generation.number, shards: config.shards, end: None };
        directory.rebase(listed, has_data, repl_state.clone()).map(|()| generation)
    };
    match begin() {
        Ok(generation) => Ok(Some(generation)),
        // There is nothing to serve, and no room that anybody could make.
        Err(error) if !has_data && preflight::may_write(&directory.root).is_err() => Err(error),
        Err(error) => {
            tracing::error!("The log cannot be begun: {error}. Writes are refused until it can");
            directory.clear_transit();
            Ok(None)
        }
    }
}
