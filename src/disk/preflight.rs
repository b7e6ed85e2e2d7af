//! What in the data directory would stop a start, short of damage that only reading the log or the dump shows.

use std::fs::File;
use std::path::Path;

use rustix::fs::{Access, access};

use super::append_only::AppendOnlyFiles;
use super::directory::{Directory, LOG_DIRECTORY};
use super::loader::Loader;
use super::manifest::Manifest;
use super::origin::Origin;
use super::replay::Replay;
use super::{Naming, Result, foreign};
use crate::config::Config;
use crate::control::Loading;

pub fn may_write(path: &Path) -> Result<()> {
    let allowed = access(path, Access::WRITE_OK | Access::EXEC_OK).cannot("write to", path);
    allowed.map_err(|fault| format!("{fault}; give it to this user"))
}

/// Changes nothing.
pub fn try_directory(config: &Config) -> Result<()> {
    let (mut directory, log) = (Directory::new(config), config.dir.join(LOG_DIRECTORY));
    let has_log = log.try_exists().cannot("read", &log)?;
    if has_log || config.persistence.stores_unasked() {
        may_write(&config.dir)?;
        directory.lock()?;
    }
    // Only their contents say whether they are needed.
    if !has_log && !matches!(AppendOnlyFiles::find(config), Ok(None)) {
        let loading = Loading::default();
        let mut replay = Replay::new(Loader::offline(config.rules.thresholds), &loading, 0);
        return Origin::default().load(config, &directory.dump, &mut replay);
    }
    let mut needed = Vec::from_iter(directory.dump.exists().then(|| directory.dump.clone()));
    if has_log {
        may_write(&log)?;
        let manifest = directory.manifest.insert(Manifest::read(&log)?).clone();
        foreign::check_append_only_files(config, &directory, &manifest)?;
        foreign::check_dump(&directory, &manifest)?;
        needed.extend(manifest.names().map(|name| log.join(name)));
    }
    needed.iter().try_for_each(|path| File::open(path).map(drop).cannot("read", path))
}
