//! Copies the queue to the archive. It is the only one to wait for the archive.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::index::{self, Index};
use super::queue::{self, Queued};
use super::retention::Retention;
use super::{now, report, times};
use crate::base::fsync::sync_directory;
use crate::base::time::UnixMs;
use crate::config::Config;
use crate::control::ArchiveStatus;
use crate::disk::replay::size_of_file;
use crate::disk::{Naming, Result, directory, manifest};

const STEP: u64 = 1 << 20;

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
    retention: Retention,
}

impl Copier {
    pub fn new(config: &Config, archive: PathBuf, status: Arc<ArchiveStatus>) -> Copier {
        Copier {
            queue: config.dir.join(queue::DIRECTORY),
            archive,
            status,
            volumes: HashMap::new(),
            retention: Retention::default(),
        }
    }

    /// `marked_at` is when the queue was last known to have all of the log.
    pub fn catch_up(&mut self, marked_at: UnixMs, kept_days: usize) {
        // First, as that may be what makes room.
        self.retention.prune(&self.archive, &self.queue, kept_days);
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
