//! The files under `dir`. Everything here may block, so none of it runs on a shard's thread.
//! `docs/persistence.md` describes the behaviour, and `docs/formats.md` the files.

mod append_only;
pub mod archive;
mod archiver;
mod directory;
mod discarded;
mod dump;
mod foreign;
mod import;
mod listing;
mod loader;
mod log_reader;
mod manifest;
mod membership;
mod origin;
mod preflight;
mod recovery;
mod replay;
mod salvage;
mod worker;

use std::fmt::Display;
use std::path::Path;

pub use directory::LOG_DIRECTORY;
pub use listing::{command_to_store, list_keys, print_commands};
pub use loader::Loader;
pub use membership::{read_membership, write_membership};
pub use preflight::try_directory;
pub use salvage::{inspect, salvage};
pub use worker::{DiskWorker, Shards};

/// An error names the file and the cause.
type Result<T> = std::result::Result<T, String>;

/// On the file system of that path, for this user.
pub fn free_bytes(path: &Path) -> Option<u64> {
    rustix::fs::statvfs(path).ok().map(|space| space.f_bavail * space.f_frsize)
}

trait Naming<T> {
    /// `verb` is what could not be done to the file.
    fn cannot(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Display> Naming<T> for std::result::Result<T, E> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| format!("cannot {verb} {}: {error}", path.display()))
    }
}
