//! Syncing a directory, which not every file system can do.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::io::Errno;

/// Network and container mounts that make a new name durable by themselves, or never, answer with these.
const UNSUPPORTED: [Errno; 5] = [Errno::INVAL, Errno::OPNOTSUPP, Errno::NOSYS, Errno::BADF, Errno::ISDIR];

/// Makes the names in it durable, as far as its file system allows.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        Err(error) if Errno::from_io_error(&error).is_some_and(|code| UNSUPPORTED.contains(&code)) => Ok(()),
        outcome => outcome,
    }
}
