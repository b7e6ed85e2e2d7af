//! Writes a snapshot as RDB, with the replication state in a field that Redis skips.

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem;
use std::path::Path;
use std::time::SystemTime;

use crossbeam_queue::SegQueue;
use serde::{Deserialize, Serialize};

use super::manifest::FileId;
use super::{Naming, Result, directory};
use crate::control::{ExportReceiver, REDIS_VERSION};
use crate::log::PersistedReplState;
use crate::log::format::VERSION;
use crate::rdb::{self, Dialect, FileWriter, Withheld};
use crate::store::{Entry, Novelties, Slice, Stored};

pub const LABEL_FIELD: &str = "quorate";
/// Syncing as it goes keeps the log's own syncs from waiting behind gigabytes.
const SYNC_EVERY: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub version: u32,
    #[serde(rename = "standing")]
    pub repl_state: PersistedReplState,
    pub is_clean: bool,
    /// The file that it was written to.
    pub file: FileId,
    /// As in the manifest. Only the dump in the data directory has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redis_files: Option<String>,
}

impl Label {
    pub fn new(repl_state: PersistedReplState, is_clean: bool) -> Label {
        Label { version: VERSION, repl_state, is_clean, file: FileId::default(), redis_files: None }
    }
}

pub fn begin<W: Write>(out: W, dialect: Dialect, label: Option<&Label>) -> FileWriter<W> {
    let mut writer = FileWriter::new(out, dialect);
    writer.field("redis-ver", REDIS_VERSION);
    writer.field("ctime", &SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string());
    if let Some(label) = label {
        writer.field(LABEL_FIELD, &serde_json::to_string(label).expect("it is plain data"));
    }
    writer
}

/// Takes the shards' pieces until the snapshot is complete.
pub fn write_snapshot<W: Write>(
    receiver: &mut ExportReceiver,
    mut writer: FileWriter<W>,
    withheld: Option<&SegQueue<Withheld>>,
    wake_shards: impl Fn(),
) -> io::Result<W> {
    writer.set_compression(receiver.compresses);
    while let Some(piece) = receiver.next_piece(&wake_shards) {
        piece.libraries.values().for_each(|source| writer.library(source));
        if receiver.has_only_functions {
            continue;
        }
        writer.records(&piece.records)?;
        for (db, mut entry) in piece.entries {
            if let Some(withheld) = withheld
                && let Ok(stream) = entry.collection()
                && let Some(head) = rdb::portable_head(stream)
            {
                let sent_up_to = head.last_id;
                let head = Entry::of_collection(entry.key(), head.into_value(), entry.deadline());
                withheld.push(Withheld { db, entry: mem::replace(&mut entry, head), sent_up_to });
            }
            writer.entry(db, &entry)?;
        }
        // Where there are fewer cores than busy threads, a shard would otherwise wait out this one's time slice.
        std::thread::yield_now();
    }
    receiver.bytes_saved = writer.bytes_saved();
    if receiver.is_cancelled() { Err(io::Error::other("it is no longer wanted")) } else { writer.finish() }
}

pub fn novelties_of(slices: &[Option<Box<Slice>>]) -> Novelties {
    slices.iter().flatten().map(|slice| slice.novelties()).sum()
}

/// For data that no shard has.
pub fn write_slices<W: Write>(mut writer: FileWriter<W>, slices: &[Option<Box<Slice>>]) -> io::Result<W> {
    let mut outcome = Ok(());
    for slice in slices.iter().flatten() {
        slice.libraries().values().for_each(|source| writer.library(source));
        for (db, table) in slice.tables() {
            table.walk(0, usize::MAX, |entry| {
                if outcome.is_ok() {
                    outcome = writer.entry(db, entry);
                }
            });
        }
    }
    outcome.and_then(|()| writer.finish())
}

pub struct PacedFile {
    file: File,
    unsynced: usize,
}

impl Write for PacedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.write(&bytes[..bytes.len().min(SYNC_EVERY)])?;
        self.unsynced += len;
        if self.unsynced >= SYNC_EVERY {
            self.flush()?;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced = 0;
        self.file.sync_data()
    }
}

/// Returns the size of the file, which has been synced. After an error there is no file.
pub fn write_file(
    path: &Path,
    dialect: Dialect,
    mut label: Option<Label>,
    fill: impl FnOnce(FileWriter<PacedFile>) -> io::Result<PacedFile>,
) -> Result<u64> {
    let file = directory::create(path)?;
    let write = || {
        if let Some(label) = &mut label {
            label.file = FileId::of(&file.metadata()?);
        }
        let PacedFile { file, .. } = fill(begin(PacedFile { file, unsynced: 0 }, dialect, label.as_ref()))?;
        file.sync_all()?;
        io::Result::Ok(file.metadata()?.len())
    };
    write().inspect_err(|_| _ = fs::remove_file(path)).cannot("write", path)
}
