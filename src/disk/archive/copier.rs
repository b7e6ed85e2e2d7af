//! Copies the queue to the archive, and removes from there what has grown old. It is the only one to wait for the archive.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::index::{self, Index};
use super::queue::{self, Queued};
use super::{now, report, times};
use crate::base::fsync::sync_directory;
use crate::base::time::UnixMs;
use crate::config::Config;
use crate::control::ArchiveStatus;
use crate::disk::replay::size_of_file;
use crate::disk::{Naming, Result, directory, manifest};

const STEP: u64 = 1 << 20;
const DAY_MS: i64 = 24 * 60 * 60 * 1000;
const PRUNE_EVERY_MS: i64 = 60 * 1000;

/// What this run has copied of a file. After a start or a fault it trusts none of it, and copies all again.
#[derive(Default)]
struct Copied {
    len: u64,
    checksum: crc32fast::Hasher,
}

#[derive(Default)]
struct VolumeCopy {
    files: HashMap<String, Copied>,
    index: Option<Index>,
}

pub struct Copier {
    queue: PathBuf,
    archive: PathBuf,
    status: Arc<ArchiveStatus>,
    volumes: HashMap<PathBuf, VolumeCopy>,
    pruned_at: UnixMs,
}

impl Copier {
    pub fn new(config: &Config, archive: PathBuf, status: Arc<ArchiveStatus>) -> Copier {
        Copier {
            queue: config.dir.join(queue::DIRECTORY),
            archive,
            status,
            volumes: HashMap::new(),
            pruned_at: UnixMs(0),
        }
    }

    /// `marked_at` is when the queue was last known to have all of the log.
    pub fn catch_up(&mut self, marked_at: UnixMs, kept_days: usize) {
        // First, as that may be what makes room.
        if kept_days > 0 && (now().0 - self.pruned_at.0).abs() >= PRUNE_EVERY_MS {
            self.pruned_at = now();
            self.prune(UnixMs(now().0 - kept_days as i64 * DAY_MS));
        }
        let queued = index::volumes_in(&self.queue).unwrap_or_default();
        self.volumes.retain(|path, _| queued.iter().any(|(_, known)| known == path));
        // One that cannot be read holds up no later one.
        let outcome = queued.iter().map(|(_, path)| self.copy_volume(path)).fold(Ok(()), Result::and);
        if outcome.is_ok() {
            self.status.complete_as_of.fetch_max(marked_at.0, Relaxed);
        }
        report(&self.status.copy_fault, outcome);
    }

    fn copy_volume(&mut self, from: &Path) -> Result<()> {
        // The queue writes the index last, and its marks ahead of the index that ends a volume.
        let Ok(Queued { final_lengths, .. }) = index::read(from) else { return Ok(()) };
        let times_len = size_of_file(&from.join(times::NAME));
        let Queued { contents, .. } = index::read(from)?;
        let to = self.archive.join(from.file_name().expect("a volume has a name"));
        let mut copy = self.volumes.remove(from).unwrap_or_default();
        // Never the archive's own directory, whose file system may not be mounted.
        match DirBuilder::new().mode(0o750).create(&to) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made
                .and_then(|()| sync_directory(&self.archive))
                .map(|()| copy = VolumeCopy::default())
                .cannot("create", &to)?,
        }

        let mut lengths = BTreeMap::new();
        if let Some(name) = contents.base.map(manifest::base_name) {
            let (len, draft) = (size_of_file(&from.join(&name)), to.join("base.tmp"));
            if size_of_file(&to.join(&name)) != len {
                directory::copy(&from.join(&name), &draft).inspect_err(|_| _ = fs::remove_file(&draft))?;
                directory::rename(&draft, &to.join(&name))?;
            }
            lengths.insert(name, len);
        }
        for name in contents.log_names().chain([times::NAME.into()]) {
            let (source, target) = (from.join(&name), to.join(&name));
            let known = final_lengths.as_ref().and_then(|lengths| lengths.get(&name).copied());
            let len =
                if name == times::NAME { times_len } else { known.unwrap_or_else(|| size_of_file(&source)) };
            let copied = copy.files.entry(name.clone()).or_default();
            copied.extend(&source, &target, len).cannot("write", &target)?;
            lengths.insert(name, copied.len);
        }

        let times_checksum = copy.files[times::NAME].checksum.clone().finalize();
        if copy.index.as_ref().is_none_or(|last| (&last.contents, &last.lengths) != (&contents, &lengths)) {
            index::write(
                &to,
                copy.index.insert(Index { contents, lengths, times_checksum, written_at: now().0 }),
            )?;
        }
        match final_lengths {
            Some(_) => fs::remove_dir_all(from).cannot("remove", from),
            None => {
                self.volumes.insert(from.into(), copy);
                Ok(())
            }
        }
    }

    /// Other servers' volumes go too, as those servers may have gone. The last of each group stays, however old.
    fn prune(&self, cutoff: UnixMs) {
        let mut newest = HashMap::<String, (i64, PathBuf)>::new();
        let mut volumes = Vec::new();
        for (begun, path) in index::volumes_in(&self.archive).unwrap_or_default() {
            let index = index::read::<Index>(&path).ok();
            if let Some(Index { contents, written_at, .. }) = &index {
                let latest = newest.entry(contents.group.clone()).or_default();
                *latest = latest.clone().max((*written_at, path.clone()));
            }
            // One whose index is damaged is left for a person to look at.
            if index
                .as_ref()
                .map_or(begun < cutoff && !index::exists(&path), |index| index.written_at < cutoff.0)
            {
                volumes.push(path);
            }
        }
        let is_queued = |path: &Path| path.file_name().is_some_and(|name| self.queue.join(name).exists());
        for path in
            volumes.iter().filter(|path| !is_queued(path) && newest.values().all(|(_, kept)| kept != *path))
        {
            match fs::remove_dir_all(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    tracing::warn!("Cannot remove {}: {error}", path.display())
                }
                _ => {}
            }
        }
    }
}

impl Copied {
    fn extend(&mut self, source: &Path, target: &Path, len: u64) -> io::Result<()> {
        if size_of_file(target) < self.len {
            *self = Copied::default();
        }
        if self.len >= len {
            return Ok(());
        }
        let (source, mut bytes) = (File::open(source)?, Vec::new());
        let target = File::options().write(true).create(true).truncate(false).mode(0o640).open(target)?;
        while self.len < len {
            bytes.resize(STEP.min(len - self.len) as usize, 0);
            source.read_exact_at(&mut bytes, self.len)?;
            target.write_all_at(&bytes, self.len)?;
            self.checksum.update(&bytes);
            self.len += bytes.len() as u64;
        }
        target.sync_data()
    }
}
