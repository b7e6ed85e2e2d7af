//! The volumes that the archive does not have in full yet. They are second names of the log's files, in the data
//! directory, so a compaction or a crash takes nothing from them.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::index::{self, Contents};
use super::times::{self, Mark, TimesWriter, Witness};
use super::{now, report};
use crate::base::time::UnixMs;
use crate::base::{History, Position};
use crate::config::Config;
use crate::control::ArchiveStatus;
use crate::disk::manifest::{FileId, Manifest};
use crate::disk::replay::size_of_file;
use crate::disk::{LOG_DIRECTORY, Naming, Result};

pub(super) const DIRECTORY: &str = "quorate-archiving";
/// An archive that is no further behind is about to have what waits.
const HEALTHY_LAG: Duration = Duration::from_secs(10);
const FILE_CLOCK_TICK: Duration = Duration::from_millis(10);

/// The index of a volume in the queue.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Queued {
    pub contents: Contents,
    /// Set once the log has another base, when some of the files go on growing for that.
    pub final_lengths: Option<BTreeMap<String, u64>>,
    /// The volume's directory. A copy of it belongs to the server that it was copied from.
    home: FileId,
    log_home: FileId,
}

struct OpenVolume {
    path: PathBuf,
    index: Queued,
    times: TimesWriter,
}

pub struct Queue {
    directory: PathBuf,
    log: PathBuf,
    group: String,
    status: Arc<ArchiveStatus>,
    open: Option<OpenVolume>,
    /// By the log's files, before this run has touched them.
    last_run_ended: Option<UnixMs>,
    /// As of the last mark.
    pub witness: Witness,
}

impl Queue {
    pub fn new(config: &Config, status: Arc<ArchiveStatus>) -> Queue {
        let (directory, log) = (config.dir.join(DIRECTORY), config.dir.join(LOG_DIRECTORY));
        Queue {
            last_run_ended: last_change_in(&log),
            directory,
            log,
            group: config.group.name.clone(),
            status,
            open: None,
            witness: Witness::CutOff,
        }
    }

    /// Comes after each change of the manifest, and before any file is removed.
    pub fn take_up(&mut self, manifest: &Manifest) {
        if let Err(fault) = self.link(manifest) {
            report(&self.status.queue_fault, Err(fault));
        }
    }

    /// Notes that the log, while it wrote that generation, had come so far at that time. Returns whether it has.
    pub fn mark(
        &mut self,
        manifest: &Manifest,
        generation: u64,
        time: UnixMs,
        position: &Position,
        witness: Witness,
    ) -> bool {
        self.witness = witness;
        let is_logged = manifest.generations.iter().any(|listed| listed.number == generation);
        let outcome = self
            .link(manifest)
            .and_then(|open| if is_logged { open.times.mark(time, position, witness) } else { Ok(()) });
        let is_marked = is_logged && outcome.is_ok();
        report(&self.status.queue_fault, outcome);
        is_marked
    }

    fn link(&mut self, manifest: &Manifest) -> Result<&mut OpenVolume> {
        let contents = Contents::of(manifest, &self.group);
        if let Some(open) =
            self.open.take_if(|open| open.index.contents == contents && open.index.log_home == manifest.home)
        {
            return Ok(self.open.insert(open));
        }
        self.open = None;
        DirBuilder::new()
            .recursive(true)
            .mode(0o750)
            .create(&self.directory)
            .cannot("create", &self.directory)?;
        let mut continued = None;
        for (_, path) in index::volumes_in(&self.directory)? {
            match index::read::<Queued>(&path) {
                Ok(queued) if queued.home != id_of(&path)? => {
                    fs::remove_dir_all(&path).cannot("remove", &path)?
                }
                Ok(queued) if queued.final_lengths.is_some() => {}
                Ok(Queued { contents: known, log_home, .. })
                    if (known.base, known.start, log_home)
                        == (contents.base, contents.start, manifest.home) =>
                {
                    continued = Some(path)
                }
                Ok(queued) => finish(&path, queued, manifest)?,
                // It was never complete, or `trim` will come to it.
                Err(_) => {}
            }
        }
        let is_new = continued.is_none();
        let path = continued.unwrap_or_else(|| self.directory.join(index::new_volume_name(now())));
        let open = self.fill(path.clone(), contents, manifest, is_new);
        Ok(self.open.insert(open.inspect_err(|_| drop(is_new.then(|| fs::remove_dir_all(&path))))?))
    }

    fn fill(
        &self,
        path: PathBuf,
        contents: Contents,
        manifest: &Manifest,
        is_new: bool,
    ) -> Result<OpenVolume> {
        fs::create_dir_all(&path).cannot("create", &path)?;
        for name in contents.names() {
            match fs::hard_link(self.log.join(&name), path.join(&name)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                outcome => outcome.cannot("link", &path.join(&name))?,
            }
        }
        let mut times = TimesWriter::open(&path)?;
        if is_new {
            times.mark(now(), &manifest.repl_state.position, Witness::Replica)?;
        } else if let Some((time, position)) = self.last_run_ended.zip(unmarked_end(&path, &contents)) {
            times.mark(time, &position, Witness::Replica)?;
        }
        let index = Queued { contents, final_lengths: None, home: id_of(&path)?, log_home: manifest.home };
        index::write(&path, &index)?;
        Ok(OpenVolume { path, index, times })
    }

    /// Drops the oldest volumes while they take more of the data disk than is free.
    pub fn trim(&self) {
        let volumes = index::volumes_in(&self.directory).unwrap_or_default();
        // A full disk can keep it from being opened.
        let current = self.open.as_ref().map(|open| &open.path).or(volumes.last().map(|(_, path)| path));
        let size_of = |path: &Path| {
            fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .map(|file| size_of_file(&file.path()))
                .sum::<u64>()
        };
        let waiting: Vec<_> = volumes
            .iter()
            .filter(|(_, path)| Some(path) != current)
            .map(|(_, path)| (path, size_of(path)))
            .collect();
        let mut backlog: u64 = waiting.iter().map(|(_, size)| size).sum();
        for (path, size) in waiting {
            if self.status.lag(now()) < HEALTHY_LAG
                || crate::disk::free_bytes(&self.directory).is_none_or(|free| backlog <= free)
                || fs::remove_dir_all(path).is_err()
            {
                break;
            }
            tracing::error!(
                "{} is dropped before the archive has all of it, as the data disk is filling up",
                path.display()
            );
            self.status.dropped_volumes.fetch_add(1, Relaxed);
            backlog -= size;
        }
        self.status.backlog_bytes.store(backlog, Relaxed);
    }
}

fn id_of(path: &Path) -> Result<FileId> {
    Ok(FileId::of(&fs::metadata(path).cannot("read", path)?))
}

fn read_times(volume: &Path) -> Option<(History, Vec<Mark>)> {
    times::parse(&fs::read(volume.join(times::NAME)).ok()?)
}

/// The last writes before a crash have no mark.
fn unmarked_end(volume: &Path, contents: &Contents) -> Option<Position> {
    let offset = contents.generations.iter().rev().find_map(|listed| listed.end)?;
    let (history, marks) = read_times(volume)?;
    (marks.last()?.offset < offset).then_some(Position { history, offset })
}

fn last_change_in(directory: &Path) -> Option<UnixMs> {
    let times = fs::read_dir(directory).ok()?.filter_map(|file| file.ok()?.metadata().ok()?.modified().ok());
    Some(UnixMs((times.max()?.duration_since(UNIX_EPOCH).ok()? + FILE_CLOCK_TICK).as_millis() as i64))
}

fn finish(path: &Path, mut queued: Queued, next: &Manifest) -> Result<()> {
    // After a compaction it has every write up to the new base, whatever its last mark says.
    let is_compacted =
        next.base.is_some_and(|base| queued.contents.has_generation(base)) && queued.log_home == next.home;
    let mut times = TimesWriter::open(path)?;
    if is_compacted {
        let marks = read_times(path);
        if marks.is_none_or(|(_, marks)| marks.last().is_none_or(|last| last.offset < next.start)) {
            times.mark(
                now(),
                &Position { offset: next.start, ..next.repl_state.position.clone() },
                Witness::Replica,
            )?;
        }
    }
    let lengths = queued.contents.log_names().map(|name| (size_of_file(&path.join(&name)), name));
    queued.final_lengths = Some(lengths.map(|(len, name)| (name, len)).collect());
    index::write(path, &queued)
}
