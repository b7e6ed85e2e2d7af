//! `--restore`: builds the data of one point from the archive. It writes nothing until all of that has been read.

use std::fs::{self, File};

use super::catalog::{Catalog, Point};
use super::show_time;
use super::volume::Volume;
use crate::base::Offset;
use crate::config::Config;
use crate::disk::{Loader, Naming, Result, dump, manifest};
use crate::rdb::Dialect;
use crate::store::Slice;

pub struct Restored {
    /// What is wrong with volumes that it could do without.
    pub faults: Vec<String>,
    /// Which point it is.
    pub summary: String,
    pub slices: Vec<Option<Box<Slice>>>,
}

pub fn restore(config: &Config, point: &Point) -> Result<Restored> {
    let catalog = Catalog::read(config)?;
    let (mut faults, fail) = (catalog.faults.clone(), |faults: Vec<String>| {
        format!("{}. Nothing has been changed", faults.join("; "))
    });
    let (offset, holders) =
        catalog.find(point).map_err(|fault| fail([&faults[..], &catalog.remnants, &[fault]].concat()))?;
    for volume in holders {
        match load(volume, offset, config) {
            Ok(slices) => {
                let keys: usize = slices.iter().flatten().map(|slice| slice.key_count()).sum();
                let summary = format!(
                    "{keys} keys as of offset {offset}, which was written by {}",
                    show_time(volume.time_of(offset))
                );
                return Ok(Restored { faults, summary, slices });
            }
            Err(fault) => faults.push(fault),
        }
    }
    Err(fail(faults))
}

fn load(volume: &Volume, offset: Offset, config: &Config) -> Result<Vec<Option<Box<Slice>>>> {
    let mut loader = Loader::offline(config.rules.thresholds);
    if let Some(base) = volume.index.contents.base {
        let path = volume.path.join(manifest::base_name(base));
        loader.read_rdb(File::open(&path).cannot("read", &path)?).cannot("load", &path)?;
        if loader.label.as_ref().is_some_and(|label| label.repl_state.position.offset != volume.start()) {
            return Err(format!("{} belongs to another volume", path.display()));
        }
    }
    volume.walk(offset, |_, effects| {
        loader.replay(effects);
        Ok(())
    })?;
    Ok(loader.into_slices())
}

pub fn check_restore_directory(config: &Config) -> Result<()> {
    match fs::read_dir(&config.dir)
        .cannot("read", &config.dir)?
        .flatten()
        .any(|entry| entry.file_name() != "lost+found")
    {
        true => Err(format!(
            "{} is not empty; give --dir an empty directory, or --into a running server",
            config.dir.display()
        )),
        false => Ok(()),
    }
}

impl Restored {
    /// With no history, so that a server which starts from it asks nobody for later writes.
    pub fn write_dump(&self, config: &Config) -> Result<()> {
        check_restore_directory(config)?;
        let (path, dialect) = (
            config.dir.join(&config.persistence.dump_name),
            Dialect::of_base(dump::novelties_of(&self.slices)),
        );
        dump::write_file(&path, dialect, None, |writer| dump::write_slices(writer, &self.slices))?;
        crate::base::fsync::sync_directory(&config.dir).cannot("sync", &config.dir)
    }
}
