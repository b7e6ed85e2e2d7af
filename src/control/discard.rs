//! Data that a full sync has replaced, on its way to the thread that keeps what the new primary lacks.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;

use super::{Export, ExportReceiver};
use crate::base::time::UnixMs;
use crate::store::{Libraries, Table};

pub struct Discard {
    /// No shard ever takes this lock. It is emptied once the copy is on disk.
    pub replaced: Mutex<Option<Replaced>>,
    pub is_settled: AtomicBool,
    /// That of an `Extent::Unknown`.
    pub export: Option<Arc<Export>>,
}

/// By shard, and then by database.
pub type Tables = Vec<BTreeMap<usize, Arc<Table>>>;

pub struct Replaced {
    pub tables: Tables,
    pub libraries: Libraries,
    pub extent: Extent,
    /// Whose data has taken its place.
    pub source: String,
    pub at: UnixMs,
    pub kept_for: Duration,
    /// Whether the server has files that must stay until the copy is made.
    pub guards_files: bool,
}

/// How to tell what the new data lacks.
pub enum Extent {
    /// The frames after the last offset that the two share.
    Writes(Vec<Bytes>),
    /// They are no longer at hand, so this snapshot of the new data is compared with the old.
    Unknown(ExportReceiver),
    /// The addresses of the old entries which that has found unchanged.
    Compared(HashSet<usize>),
}

pub struct UnsentPops {
    /// Those that put them back, each with its database.
    pub commands: Vec<(usize, Vec<Vec<u8>>)>,
    pub at: UnixMs,
    pub kept_for: Duration,
}

impl Discard {
    pub fn is_settled(&self) -> bool {
        self.is_settled.load(SeqCst)
    }

    /// Whether keeping it could block, which a simulation on one thread must know.
    pub fn awaits_shards(&self) -> bool {
        self.export.as_ref().is_some_and(|export| export.awaits_shards())
    }
}
