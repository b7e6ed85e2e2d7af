//! Changes to the data directory, each ordered so that a crash at any point leaves a whole state.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::archive::{self, Queue, Witness};
use super::manifest::{self, DumpFingerprint, FileId, Listed, Manifest};
use super::{Naming, Result};
use crate::base::fsync::sync_directory;
use crate::base::time::UnixMs;
use crate::base::{LogId, Position};
use crate::config::Config;
use crate::log::format::{self, Identity};
use crate::log::{Generation, LogFile, PersistedReplState};

pub const LOG_DIRECTORY: &str = "quorate-log";
/// The log's directory has this name before it has a manifest, and while it is being removed.
const LOG_IN_TRANSIT: &str = "quorate-log.tmp";
const DUMP_IN_TRANSIT: &str = "quorate-dump.tmp";

pub struct Directory {
    pub root: PathBuf,
    pub dump: PathBuf,
    lock: Option<File>,
    /// As it is on disk.
    pub manifest: Option<Manifest>,
    pub last_generation: u64,
    /// That of the last generation that the shards have asked for.
    pub log_id: Option<LogId>,
    /// The fingerprint of Redis's append-only files, whose place the log or the dump has taken.
    pub redis_files: String,
    /// What the start has not been able to write yet.
    pub pending_open: Option<PendingOpen>,
    pub archive: Option<Queue>,
    is_closed: bool,
}

/// The changes that let a log which has been read go on.
pub struct PendingOpen {
    /// What has been read but may be only in the page cache.
    pub unsynced: Vec<(PathBuf, Range<u64>)>,
    /// The generations so far, each with its end.
    pub ended: Vec<Listed>,
    pub repl_state: PersistedReplState,
    /// Of the next generation. With the log off there is none.
    pub shards: Option<usize>,
    pub made: Option<Generation>,
}

/// The files hold users' data, so others may not read them.
pub fn create(path: &Path) -> Result<File> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => File::options().write(true).create_new(true).mode(0o640).open(path),
    }
    .cannot("create", path)
}

fn sync(path: &Path) -> Result<()> {
    sync_directory(path).cannot("sync", path)
}

/// Makes sure that bytes which have been read are on the disk. A sync alone would not: after one has failed, the
/// kernel keeps the pages but takes them for written.
fn write_again(path: &Path, range: Range<u64>) -> Result<()> {
    const STEP: u64 = 1 << 20;
    let write = || {
        let (file, mut bytes) = (File::options().read(true).write(true).open(path)?, Vec::new());
        for at in range.clone().step_by(STEP as usize) {
            bytes.resize(STEP.min(range.end - at) as usize, 0);
            file.read_exact_at(&mut bytes, at)?;
            file.write_all_at(&bytes, at)?;
        }
        file.sync_data()
    };
    write().cannot("write", path)
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let (mut source, mut target) = (File::open(from).cannot("read", from)?, create(to)?);
    io::copy(&mut source, &mut target).and_then(|_| target.sync_all()).cannot("write", to)
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).cannot("replace", to)?;
    sync(to.parent().expect("it lies in a directory"))
}

pub fn write_synced(path: &Path, bytes: &[u8]) -> Result<File> {
    let mut file = create(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).cannot("write", path)?;
    Ok(file)
}

impl Directory {
    pub fn new(config: &Config) -> Directory {
        let (root, dump) = (config.dir.clone(), config.dir.join(&config.persistence.dump_name));
        Directory {
            root,
            dump,
            lock: None,
            manifest: None,
            last_generation: 0,
            log_id: None,
            redis_files: String::new(),
            pending_open: None,
            archive: None,
            is_closed: false,
        }
    }

    /// A server that stores nothing never calls this, so any number of those can share a directory.
    pub fn lock(&mut self) -> Result<()> {
        if self.is_closed {
            return Err("the server is stopping".into());
        }
        if self.lock.is_none() {
            let file = File::open(&self.root).cannot("open", &self.root)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    Err("another server holds it; give each server a --dir of its own")
                }
                Err(TryLockError::Error(error)) => {
                    let root = self.root.display();
                    tracing::warn!("Cannot lock {root}: {error}. See to it that no other server uses it");
                    Ok(())
                }
                Ok(()) => Ok(()),
            }
            .cannot("use", &self.root)?;
            self.lock = Some(file);
        }
        Ok(())
    }

    /// Where the log's files are now.
    pub fn log(&self) -> PathBuf {
        self.root.join(if self.manifest.is_some() { LOG_DIRECTORY } else { LOG_IN_TRANSIT })
    }

    pub fn dump_in_transit(&self) -> PathBuf {
        self.root.join(DUMP_IN_TRANSIT)
    }

    /// Makes the files of a new generation. No restart reads them until a manifest lists them.
    pub fn make_generation(&mut self, shards: usize) -> Result<Generation> {
        self.lock()?;
        let (directory, number) = (self.log(), self.last_generation + 1);
        DirBuilder::new().recursive(true).mode(0o750).create(&directory).cannot("create", &directory)?;
        let make = |shard| {
            let name = manifest::log_name(number, shard);
            let head = format::encode_head(Identity {
                generation: number,
                shard: shard as u16,
                shards: shards as u16,
            });
            let file = write_synced(&directory.join(&name), &head)?;
            Ok(Arc::new(LogFile { file, name: self.root.join(LOG_DIRECTORY).join(name), is_stand_in: false }))
        };
        let files = (0..shards).map(make).collect::<Result<_>>()?;
        sync(&directory)?;
        self.last_generation = number;
        Ok(Generation { number, files })
    }

    /// Takes the place of the next generation until `open` has succeeded.
    pub fn stand_in(&self, shards: usize) -> Result<Generation> {
        let name = self.log();
        let file =
            Arc::new(LogFile { file: File::open(&name).cannot("open", &name)?, name, is_stand_in: true });
        Ok(Generation { number: self.last_generation, files: vec![file; shards] })
    }

    /// Writes the `pending_open`. After an error it can be called again.
    pub fn open(&mut self) -> Result<Option<Generation>> {
        let Some(mut pending_open) = self.pending_open.take() else { return Ok(None) };
        if let Err(error) = self.write_pending_open(&mut pending_open) {
            self.pending_open = Some(pending_open);
            return Err(error);
        }
        Ok(pending_open.made)
    }

    fn write_pending_open(&mut self, pending_open: &mut PendingOpen) -> Result<()> {
        while let Some((path, range)) = pending_open.unsynced.last() {
            write_again(path, range.clone())?;
            pending_open.unsynced.pop();
        }
        if pending_open.made.is_none() {
            pending_open.made = pending_open.shards.map(|shards| self.make_generation(shards)).transpose()?;
        }
        let begun = pending_open.made.iter().map(|made| Listed {
            number: made.number,
            shards: made.files.len(),
            end: None,
        });
        self.amend(|manifest| {
            manifest.generations = pending_open.ended.iter().copied().chain(begun).collect();
            // With the log off too, as it then falls behind and must not pass for the last word.
            (manifest.repl_state, manifest.is_clean) = (pending_open.repl_state.clone(), false);
        })
    }

    pub fn list_generation(&mut self, number: u64, shards: usize) -> Result<()> {
        self.amend(|manifest| manifest.generations.push(Listed { number, shards, end: None }))
    }

    /// Makes the log start anew with that generation, whose base file, if it has one, has been synced.
    pub fn rebase(
        &mut self,
        generation: Listed,
        has_base: bool,
        repl_state: PersistedReplState,
    ) -> Result<()> {
        let dumps = match &self.manifest {
            Some(manifest) => manifest.dumps.clone(),
            None => DumpFingerprint::of(&self.dump)?.into_iter().collect(),
        };
        sync(&self.log())?;
        self.commit(Manifest {
            base: has_base.then_some(generation.number),
            start: repl_state.position.offset,
            generations: vec![generation],
            repl_state,
            is_clean: false,
            dumps,
            home: FileId::default(),
            redis_files: None,
        })
    }

    /// Does nothing if there is no log.
    pub fn amend(&mut self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let Some(mut manifest) = self.manifest.clone() else { return Ok(()) };
        change(&mut manifest);
        self.commit(manifest)
    }

    fn commit(&mut self, mut manifest: Manifest) -> Result<()> {
        self.lock()?;
        let directory = self.log();
        manifest.home = FileId::of(&fs::metadata(&directory).cannot("read", &directory)?);
        manifest.redis_files = Some(self.redis_files.clone());
        let draft = directory.join("manifest.tmp");
        write_synced(&draft, manifest.encode().as_bytes())?;
        fs::rename(&draft, directory.join(manifest::NAME)).cannot("replace", &draft)?;
        if self.manifest.is_none() {
            sync(&directory)?;
            fs::rename(&directory, self.root.join(LOG_DIRECTORY)).cannot("rename", &directory)?;
        }
        self.archive.iter_mut().for_each(|queue| queue.take_up(&manifest));
        // It is in force from here on, even if a sync fails.
        self.manifest = Some(manifest);
        // The root too, in case the sync after the directory got its name has failed or was cut short by a kill.
        sync(&self.log()).and_then(|()| sync(&self.root))
    }

    /// Call only after a commit has succeeded, with no base being written.
    pub fn unlisted_files(&self) -> Vec<PathBuf> {
        let listed: Vec<_> = self.manifest.iter().flat_map(Manifest::names).collect();
        let is_stale = |name: &str| {
            let is_ours = name.starts_with(|first: char| first.is_ascii_digit()) && name.ends_with(".log")
                || name.strip_suffix(".rdb").is_some_and(|stem| stem.parse::<u64>().is_ok());
            is_ours && !listed.iter().any(|known| known == name)
        };
        let entries = fs::read_dir(self.log()).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_stale))
            .map(|entry| entry.path())
            .collect()
    }

    /// Makes room. No base may be being written.
    pub fn remove_unlisted_files(&self) {
        // Until then, a power loss could bring back a manifest that lists them.
        if sync(&self.log()).is_ok() {
            self.unlisted_files().iter().for_each(|path| _ = fs::remove_file(path));
        }
    }

    /// Removes what a crash has left half made.
    pub fn clear_transit(&self) {
        let _ = (fs::remove_dir_all(self.root.join(LOG_IN_TRANSIT)), fs::remove_file(self.dump_in_transit()));
    }

    /// Puts the new dump, which has been synced, in place.
    pub fn install_dump(&mut self) -> Result<()> {
        self.lock()?;
        let draft = self.dump_in_transit();
        let fingerprint = DumpFingerprint::of(&draft)?;
        self.amend(|manifest| manifest.dumps.extend(fingerprint))?;
        rename(&draft, &self.dump)?;
        self.amend(|manifest| manifest.dumps = fingerprint.into_iter().collect())
    }

    pub fn remove_log(&mut self) -> Result<()> {
        if self.manifest.is_some() {
            self.clear_transit();
            let (log, transit) = (self.log(), self.root.join(LOG_IN_TRANSIT));
            fs::rename(&log, transit).cannot("remove", &log)?;
            (self.manifest, self.pending_open) = (None, None);
            sync(&self.root)?;
            self.clear_transit();
            tracing::info!("The log is off and the dump is newer, so {} has been removed", log.display());
        }
        Ok(())
    }

    /// Returns whether the archive's queue now has the log up to there.
    pub(super) fn mark_for_archive(
        &mut self,
        generation: u64,
        time: UnixMs,
        position: &Position,
        witness: Witness,
    ) -> bool {
        let (Some(queue), Some(manifest), false) = (&mut self.archive, &self.manifest, self.is_closed) else {
            return false;
        };
        queue.mark(manifest, generation, time, position, witness)
    }

    /// Records a clean stop. Nothing changes after it.
    pub fn close(&mut self, repl_state: PersistedReplState) -> Result<()> {
        if let Some(witness) = self.archive.as_ref().map(|queue| queue.witness) {
            self.mark_for_archive(self.last_generation, archive::now(), &repl_state.position, witness);
        }
        let outcome = self.amend(|manifest| {
            manifest
                .generations
                .last_mut()
                .into_iter()
                .for_each(|last| last.end = Some(repl_state.position.offset));
            (manifest.repl_state, manifest.is_clean) = (repl_state, true);
        });
        self.is_closed = true;
        outcome
    }
}
