//! Files that somebody else has written beside the log, and that may hold other data than it does.

use super::Result;
use super::append_only::AppendOnlyFiles;
use super::directory::Directory;
use super::manifest::{DumpFingerprint, Manifest};
use crate::config::Config;

/// Returns the fingerprint of Redis's append-only files if the log has taken their place, and what to remark on.
pub fn check_append_only_files(
    config: &Config,
    directory: &Directory,
    manifest: &Manifest,
) -> Result<(String, Option<String>)> {
    let known = manifest.redis_files.clone();
    let files = match AppendOnlyFiles::find(config) {
        Ok(Some(files)) => files,
        // No Redis could start from them either.
        Err(fault) => {
            return Ok((known.unwrap_or_default(), Some(format!("Redis's files are left alone: {fault}"))));
        }
        Ok(None) => return Ok((known.unwrap_or_default(), None)),
    };
    let (name, log) = (files.name.display(), directory.log());
    let log = log.display();
    match known {
        Some(fingerprint) if fingerprint == files.fingerprint => Ok((fingerprint, None)),
        Some(_) => Err(format!(
            "Redis has written to {name} since the log in {log} was begun, and each may hold writes that the other \
             lacks. To start from Redis's files, move {log} away. To go on with the log, move {name} away"
        )),
        None => {
            let remark = format!(
                "{name} is taken to be older than the log. If Redis has written to it since, stop and move {log} away"
            );
            Ok((files.fingerprint, Some(remark)))
        }
    }
}

/// Returns what identifies the dump beside the log, if there is one and it belongs there.
pub fn check_dump(directory: &Directory, manifest: &Manifest) -> Result<Option<DumpFingerprint>> {
    let (Some(found), log) = (DumpFingerprint::of(&directory.dump)?, directory.log()) else {
        return Ok(None);
    };
    let was_all_copied = manifest.is_copied_to(&log)?;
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
