//! The list of the files that make up the log. Replacing it is the one step that commits any change to them.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Naming, Result};
use crate::base::Offset;
use crate::log::PersistedReplState;
use crate::log::format::VERSION;
use crate::store::MAX_SHARDS;

pub const NAME: &str = "manifest";
const MAGIC: &str = "quorate-log";

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The generation whose base file holds the data up to `start`. Without one, that is nothing.
    pub base: Option<u64>,
    pub start: Offset,
    pub generations: Vec<Listed>,
    /// Notes in generations that have no end yet are newer.
    #[serde(rename = "standing")]
    pub repl_state: PersistedReplState,
    pub is_clean: bool,
    /// The dump that was there before the log or that this server wrote, and for a moment its successor.
    pub dumps: Vec<DumpFingerprint>,
    /// The log's directory. If that has become another, everything has been copied.
    pub home: FileId,
    /// The fingerprint of Redis's append-only files when the log took their place, which is empty if there were none.
    #[serde(default)]
    pub redis_files: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub number: u64,
    #[serde(deserialize_with = "shard_count")]
    pub shards: usize,
    /// Where its files have been cut. Whatever they hold beyond that is never read.
    pub end: Option<Offset>,
}

pub fn base_name(generation: u64) -> String {
    format!("{generation}.rdb")
}

pub fn log_name(generation: u64, shard: usize) -> String {
    format!("{generation}-{shard}.log")
}

impl Listed {
    pub fn names(self) -> impl Iterator<Item = String> {
        (0..self.shards).map(move |shard| log_name(self.number, shard))
    }
}

impl Manifest {
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.base.map(base_name).into_iter().chain(self.generations.iter().flat_map(|listed| listed.names()))
    }

    /// Whether it was written in another directory than this one, where it has been found.
    pub fn is_copied_to(&self, directory: &Path) -> Result<bool> {
        Ok(self.home != FileId::of(&fs::metadata(directory).cannot("read", directory)?))
    }

    pub fn encode(&self) -> String {
        seal(MAGIC, self)
    }

    pub fn read(directory: &Path) -> Result<Manifest> {
        let path = directory.join(NAME);
        unseal(MAGIC, &fs::read(&path).cannot("read", &path)?).cannot("read", &path)
    }
}

/// A line with the version and a checksum, and then JSON.
pub fn seal(magic: &str, content: &impl Serialize) -> String {
    let body = serde_json::to_string_pretty(content).expect("it is plain data") + "\n";
    format!("{magic} {VERSION} {:08x}\n{body}", crc32fast::hash(body.as_bytes()))
}

pub fn unseal<T: DeserializeOwned>(magic: &str, bytes: &[u8]) -> Result<T> {
    let damaged = || String::from("it is damaged");
    let (first_line, body) = bytes.split_at(memchr::memchr(b'\n', bytes).ok_or_else(damaged)? + 1);
    let first_line = String::from_utf8_lossy(first_line);
    let version = first_line.strip_prefix(magic).ok_or_else(damaged)?.split_whitespace().collect::<Vec<_>>();
    let [version, ref rest @ ..] = version[..] else { return Err(damaged()) };
    match version.parse::<u32>().map_err(|_| damaged())? {
        VERSION => {}
        other => return Err(other_version(other)),
    }
    serde_json::from_slice(body)
        .ok()
        .filter(|_| rest == [format!("{:08x}", crc32fast::hash(body))])
        .ok_or_else(damaged)
}

fn shard_count<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<usize, D::Error> {
    let count = usize::deserialize(input)?;
    if (1..=MAX_SHARDS).contains(&count) {
        Ok(count)
    } else {
        Err(serde::de::Error::custom("no count of shards"))
    }
}

pub fn other_version(version: u32) -> String {
    format!(
        "it has format version {version}, and this program reads {VERSION}; use the newer Quorate that wrote it"
    )
}

/// Tells a file from a copy of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    inode: u64,
    /// In nanoseconds, or zero where the file system does not keep it. Inode numbers are soon used again.
    born: u64,
}

fn nanoseconds(time: io::Result<SystemTime>) -> u64 {
    time.ok()
        .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok())
        .map_or(0, |age| age.as_nanos() as u64)
}

impl FileId {
    pub fn of(metadata: &Metadata) -> FileId {
        FileId { inode: metadata.ino(), born: nanoseconds(metadata.created()) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DumpFingerprint {
    size: u64,
    checksum: u64,
    file: FileId,
    modified: u64,
}

impl DumpFingerprint {
    /// `None` if there is no such file.
    pub fn of(path: &Path) -> Result<Option<DumpFingerprint>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.cannot("read", path)?,
        };
        let (metadata, mut end) = (file.metadata().cannot("read", path)?, [0; 8]);
        file.read_at(&mut end, metadata.len().saturating_sub(8)).cannot("read", path)?;
        let (file, modified) = (FileId::of(&metadata), nanoseconds(metadata.modified()));
        Ok(Some(DumpFingerprint { size: metadata.len(), checksum: u64::from_le_bytes(end), file, modified }))
    }

    pub fn has_same_content(&self, other: &DumpFingerprint) -> bool {
        (self.size, self.checksum) == (other.size, other.checksum)
    }
}
