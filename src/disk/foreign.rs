//! Files in the data directory that hold other data than the server would start with.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::directory::Directory;
use super::manifest::{DumpPrint, FileId, Manifest};
use super::{Naming, Result};
use crate::config::Config;

/// When a file, or any file in a directory, last changed. Empty ones hold no data, and do not count.
fn last_written(path: &Path) -> Option<SystemTime> {
    let metadata = fs::metadata(path).ok()?;
    if !metadata.is_dir() {
        return metadata.modified().ok().filter(|_| metadata.len() > 0);
    }
    let files = fs::read_dir(path).ok()?.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    files.filter_map(|path| last_written(&path)).max()
}

/// `source` is the log or the dump that would be loaded, which need not exist.
pub fn check_append_only_files(config: &Config, source: &Path) -> Result<()> {
    let names = [&config.persistence.redis_log_directory, &config.persistence.redis_log_name];
    let names = names.into_iter().map(String::as_str).chain(["appendonlydir", "appendonly.aof"]);
    let found = names.map(|name| config.dir.join(name)).filter_map(|path| Some((last_written(&path)?, path)));
    let Some((written, path)): Option<(SystemTime, PathBuf)> = found.max() else { return Ok(()) };
    if last_written(source).is_some_and(|ours| ours >= written) {
        tracing::info!(
            "Redis's append-only file {} is left alone, as {} is newer",
            path.display(),
            source.display()
        );
        return Ok(());
    }
    Err(format!(
        "{} is Redis's append-only file, and has the newest data here, but Quorate does not read that format. To bring \
         the data in, start redis-server on it, run SAVE and stop Redis, so that the dump is newer; or make Quorate a \
         replica of that Redis, in another --dir. To do without the data, move it away",
        path.display()
    ))
}

/// Returns what identifies the dump beside the log, if there is one and it belongs there.
pub fn check_dump(directory: &Directory, manifest: &Manifest) -> Result<Option<DumpPrint>> {
    let (Some(found), log) = (DumpPrint::of(&directory.dump)?, directory.log()) else { return Ok(None) };
    let was_all_copied = manifest.home != FileId::of(&fs::metadata(&log).cannot("read", &log)?);
    if manifest.dumps.iter().any(|known| *known == found || was_all_copied && known.has_same_content(&found))
    {
        return Ok(Some(found));
    }
    let (dump, log) = (directory.dump.display(), log.display());
    Err(format!(
        "{dump} was put beside the log in {log}, and they may hold different data. To start from the dump, move {log} \
         away. To go on with the log, move {dump} away"
    ))
}
