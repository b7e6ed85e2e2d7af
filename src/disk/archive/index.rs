//! A volume's name, and the file that says what it holds. Replacing that is the one step that adds to the volume.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::Offset;
use crate::base::time::UnixMs;
use crate::disk::directory::{rename, write_synced};
use crate::disk::manifest::{self, Listed, Manifest};
use crate::disk::{Naming, Result};

const NAME: &str = "index";
const MAGIC: &str = "quorate-archive";

/// The part of the log's manifest that a restore needs.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub group: String,
    pub base: Option<u64>,
    pub start: Offset,
    pub generations: Vec<Listed>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub contents: Contents,
    /// Of each file, by name.
    pub lengths: BTreeMap<String, u64>,
    /// The other files have checksums of their own.
    pub times_checksum: u32,
    pub written_at: i64,
}

impl Contents {
    pub fn of(Manifest { base, start, generations, .. }: &Manifest, group: &str) -> Contents {
        Contents { group: group.into(), base: *base, start: *start, generations: generations.clone() }
    }

    pub fn log_names(&self) -> impl Iterator<Item = String> {
        self.generations.iter().flat_map(|listed| listed.names())
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.base.map(manifest::base_name).into_iter().chain(self.log_names())
    }

    pub fn has_generation(&self, number: u64) -> bool {
        self.generations.iter().any(|listed| listed.number == number)
    }
}

pub fn read<T: DeserializeOwned>(volume: &Path) -> Result<T> {
    let path = volume.join(NAME);
    manifest::unseal(MAGIC, &fs::read(&path).cannot("read", &path)?).cannot("read", &path)
}

pub fn exists(volume: &Path) -> bool {
    volume.join(NAME).exists()
}

pub fn write(volume: &Path, index: &impl Serialize) -> Result<()> {
    let draft = volume.join("index.tmp");
    write_synced(&draft, manifest::seal(MAGIC, index).as_bytes())?;
    rename(&draft, &volume.join(NAME))
}

/// Several servers can share an archive, as no two make the same name.
pub fn new_volume_name(now: UnixMs) -> String {
    format!("{:013}-{:08x}", now.0, fastrand::u32(..))
}

/// Oldest first, each with the time at which it was begun. Anything else in the directory is not ours.
pub fn volumes_in(directory: &Path) -> Result<Vec<(UnixMs, PathBuf)>> {
    let begun = |name: &str| {
        let (time, tag) = name.split_once('-').filter(|(time, tag)| (time.len(), tag.len()) == (13, 8))?;
        u32::from_str_radix(tag, 16).and(time.parse()).ok().map(UnixMs)
    };
    let entries: std::io::Result<Vec<_>> = fs::read_dir(directory).and_then(Iterator::collect);
    let entries = entries.cannot("read", directory)?;
    let mut volumes: Vec<_> = entries
        .iter()
        .filter_map(|entry| Some((begun(entry.file_name().to_str()?)?, entry.path())))
        .collect();
    volumes.sort();
    Ok(volumes)
}
