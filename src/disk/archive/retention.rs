//! Removes the volumes that have grown old. Other servers' go too, as those servers may have gone.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::index::{self, Index};
use super::now;
use super::volume::Volume;
use crate::base::time::UnixMs;

const DAY_MS: i64 = 24 * 60 * 60 * 1000;
const PRUNE_EVERY_MS: i64 = 60 * 1000;

#[derive(Default)]
pub struct Retention {
    pruned_at: UnixMs,
    /// Old volumes that are the last of their data. Finding that out takes reading all others.
    last_ones: HashSet<PathBuf>,
}

impl Retention {
    pub fn prune(&mut self, archive: &Path, queue: &Path, kept_days: usize) {
        if kept_days == 0 || (now().0 - self.pruned_at.0).abs() < PRUNE_EVERY_MS {
            return;
        }
        self.pruned_at = now();
        let (cutoff, mut volumes) = (now().0 - kept_days as i64 * DAY_MS, Vec::new());
        for (begun, path) in index::volumes_in(archive).unwrap_or_default() {
            match index::read::<Index>(&path) {
                Ok(index) => volumes.push((index.written_at, path)),
                // One whose index is damaged is left for a person to look at.
                Err(_) if index::exists(&path) => {}
                Err(_) => volumes.push((begun.0, path)),
            }
        }
        volumes.sort();
        for (place, (_, path)) in volumes.iter().enumerate().take_while(|(_, (time, _))| *time < cutoff) {
            if self.last_ones.contains(path) || path.file_name().is_some_and(|name| queue.join(name).exists())
            {
                continue;
            }
            if is_last(path, volumes[place + 1..].iter().map(|(_, later)| later)) {
                self.last_ones.insert(path.clone());
            } else if let Err(error) = fs::remove_dir_all(path)
                && error.kind() != ErrorKind::NotFound
            {
                tracing::warn!("Cannot remove {}: {error}", path.display());
            }
        }
    }
}

fn is_last<'a>(path: &Path, later: impl Iterator<Item = &'a PathBuf>) -> bool {
    let Ok(volume) = Volume::open(path) else { return index::exists(path) };
    let continues = |other: Volume| {
        !other.is_blank()
            && other.last().offset >= volume.last().offset
            && other.history.kinship(&volume.history).is_some()
    };
    !volume.is_blank() && !later.filter_map(|path| Volume::open(path).ok()).any(continues)
}
