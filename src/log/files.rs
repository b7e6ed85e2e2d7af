//! The log's open files.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use super::LogProgress;

#[derive(Clone)]
pub struct Log {
    pub progress: Arc<LogProgress>,
    pub generation: Generation,
    /// Whether a restart would use it. Until its base is on disk, it does not.
    pub has_base: bool,
}

/// One log file for each shard, begun at the same offset.
#[derive(Clone)]
pub struct Generation {
    pub number: u64,
    pub files: Vec<Arc<LogFile>>,
}

pub struct LogFile {
    pub file: File,
    pub name: PathBuf,
    /// The real file could not be made at the start. What is logged waits for it.
    pub is_stand_in: bool,
}
