//! What the server has on disk, and the messages between the shards and the threads that keep it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_queue::SegQueue;

use super::{ArchiveStatus, Discard, Export, ExportReceiver, UnsentPops};
use crate::base::time::{Moment, UnixMs};
use crate::base::{LogId, Offset};
use crate::log::{Generation, Log, LogProgress, PersistedReplState};
use crate::rdb::{Audience, Withheld};
use crate::replication::LogMarks;
use crate::replication::redis::Import;
use crate::store::{ShardId, Slice};

#[derive(Clone, Copy, Default)]
pub struct BaseSize {
    pub stored: u64,
    /// Without compression, as the log is. After a start it is not known, and the same as `stored`.
    pub plain: u64,
}

#[derive(Clone, Default)]
pub struct Storage {
    /// Set from the start until the server may serve its data.
    pub loading: Option<Arc<Loading>>,
    pub log: Option<Log>,
    /// Counts the breaks in the log, so that work for an earlier one can be told apart.
    pub log_id: LogId,
    /// Set when a sync or the log's first base has failed, until there is a new base, and while the log has stand-ins.
    pub is_broken: bool,
    /// Set when a full sync has replaced the data that the log held, until there is a new base.
    pub lacks_synced_data: bool,
    pub save: BackgroundJob,
    pub rewrite: BackgroundJob,
    /// Snapshots that the shards are to take.
    pub exports: Vec<Arc<Export>>,
    pub wanted_transfers: Vec<Pipe>,
    /// Data that a full sync has replaced, until a copy of it is on disk. No snapshot is stored before that.
    pub discards: Vec<Arc<Discard>>,
    /// How many such copies it has made, and the last.
    pub discarded_files: u64,
    pub last_discarded_file: Option<PathBuf>,
    pub archive: Arc<ArchiveStatus>,
    pub generations: usize,
    /// How many changes all shards have made, as of their last ticks.
    pub changes: Arc<AtomicU64>,
    pub changes_when_saved: u64,
    pub last_saved: UnixMs,
    pub base_size: BaseSize,
    /// The memory in use when the base was taken.
    pub base_memory: usize,
    /// The size of the log's files, less `LogProgress::bytes`.
    pub log_size_bias: i64,
}

#[derive(Clone, Copy, Debug)]
pub enum StorageFault {
    Log,
    Dump,
}

#[derive(Default)]
pub struct Loading {
    pub total_bytes: AtomicU64,
    pub loaded_bytes: AtomicU64,
}

/// Saving or rewriting: each is asked for, runs in the background, and ends well or badly.
#[derive(Clone, Default)]
pub struct BackgroundJob {
    pub is_wanted: bool,
    pub running: Option<Running>,
    /// How many have ended, either way.
    pub ended: u64,
    pub succeeded: u64,
    pub failures_in_a_row: u32,
    pub last_error: Option<Arc<str>>,
    pub last_ended: Moment,
    pub last_took: Option<Duration>,
    /// Whether the running one has been given up, which is no failure.
    pub is_cancelled: bool,
    pub was_last_cancelled: bool,
}

#[derive(Clone)]
pub struct Running {
    pub since: Moment,
    /// `None` while a rewrite's new files are being made.
    pub export: Option<Arc<Export>>,
    /// The count of changes for a save, or of the log's bytes for a rewrite, at its snapshot.
    pub mark: u64,
}

impl BackgroundJob {
    pub fn is_busy(&self) -> bool {
        self.is_wanted || self.running.is_some()
    }

    /// Asks for one whose snapshot is taken from now on. Returns what `ended` will be once it has.
    pub fn ask(&mut self) -> u64 {
        self.is_wanted = true;
        self.ended + 1 + u64::from(self.running.is_some())
    }

    /// Returns whether one has begun now.
    pub fn begin(&mut self, since: Moment) -> bool {
        let begins = self.is_wanted && self.running.is_none();
        if begins {
            (self.is_wanted, self.running) = (false, Some(Running { since, export: None, mark: 0 }));
        }
        begins
    }

    /// Returns whether one was under way.
    pub fn cancel(&mut self) -> bool {
        let export = self.running.as_ref().and_then(|running| running.export.as_ref());
        self.is_cancelled = export.inspect(|export| export.cancel()).is_some();
        self.is_cancelled
    }

    pub fn end(&mut self, error: Option<&str>, now: Moment) -> Option<Running> {
        self.ended += 1;
        self.was_last_cancelled = std::mem::take(&mut self.is_cancelled) && error.is_some();
        if self.was_last_cancelled {
            return self.running.take();
        }
        self.succeeded += u64::from(error.is_none());
        self.failures_in_a_row = if error.is_some() { self.failures_in_a_row.saturating_add(1) } else { 0 };
        (self.last_error, self.last_ended) = (error.map(Arc::from), now);
        self.last_took = self.running.as_ref().map(|running| now.since(running.since));
        self.running.take()
    }

    /// Whether one may start unasked. The pause after a failure doubles, up to `longest`.
    pub fn may_start(&self, now: Moment, longest: Duration) -> bool {
        let pause = Duration::from_millis(250 << self.failures_in_a_row.min(20)).min(longest);
        !self.is_busy() && (self.failures_in_a_row == 0 || now.since(self.last_ended) >= pause)
    }
}

impl Storage {
    /// The log, if a restart would use it.
    #[inline]
    pub fn usable_log(&self) -> Option<&LogProgress> {
        self.log.as_ref().filter(|log| log.has_base).map(|log| &*log.progress)
    }

    #[inline]
    pub fn marks(&self) -> LogMarks {
        let kept = match self.usable_log() {
            Some(log) => Some(log.written()),
            None => (!self.is_broken && !self.lacks_synced_data).then_some(Offset::MAX),
        };
        LogMarks { kept, synced: self.synced() }
    }

    pub fn synced(&self) -> Option<Offset> {
        self.usable_log().map(LogProgress::synced)
    }

    #[inline]
    pub fn is_log_failing(&self) -> bool {
        self.is_broken || self.log.as_ref().is_some_and(|log| log.progress.is_failing())
    }

    #[inline]
    pub fn is_log_clogged(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.progress.is_clogged())
    }

    /// Stops logging, because what comes next would not follow from what the files hold.
    pub fn break_log(&mut self) {
        self.log.take().inspect(|log| log.progress.abandon());
        self.log_id.advance();
        self.rewrite.running.iter().flat_map(|running| &running.export).for_each(|export| export.cancel());
    }

    pub fn unsaved_changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed) - self.changes_when_saved
    }

    /// Of the base and the log together.
    pub fn size(&self) -> u64 {
        let logged =
            self.log.as_ref().map_or(0, |log| log.progress.bytes().saturating_add_signed(self.log_size_bias));
        self.base_size.stored + logged
    }
}

/// Work that may block, and so is done by a thread of its own.
pub enum DiskJob {
    /// Makes the files of the next generation. A restart reads them only if it `continues_log`.
    Prepare {
        log_id: LogId,
        continues_log: bool,
    },
    /// Writes the base that the generation starts from, and removes everything older.
    Rebase {
        log_id: LogId,
        generation: u64,
        receiver: ExportReceiver,
    },
    /// With the log off, the new dump takes the place of any that is left from before that `log_id`.
    Save {
        receiver: ExportReceiver,
        log_off_in: Option<LogId>,
        is_last: bool,
        audience: Audience,
    },
    Transfer {
        receiver: ExportReceiver,
        pipe: Pipe,
    },
    Import(Import),
    Keep(Arc<Discard>),
    KeepPops(UnsentPops),
    /// Records that the log, which has been synced, ends here.
    Close(Box<PersistedReplState>),
}

/// Carries an RDB file to a connection of that shard.
#[derive(Clone)]
pub struct Pipe {
    pub shard: ShardId,
    pub bytes: mpsc::SyncSender<Bytes>,
    /// Where commands follow the file, it leaves to them what not every Redis can read.
    pub withheld: Option<Arc<SegQueue<Withheld>>>,
    pub audience: Audience,
    pub has_only_functions: bool,
}

/// An error names the file and the cause.
pub enum DiskEvent {
    Recovered(Box<Recovered>),
    /// Takes the place of the stand-ins.
    Opened(Generation),
    Prepared {
        log_id: LogId,
        outcome: Result<Generation, String>,
    },
    /// With the size of the base.
    Rebased {
        log_id: LogId,
        outcome: Result<BaseSize, String>,
    },
    Saved(Result<(), String>),
    /// What a full sync has discarded is in this file.
    Kept(PathBuf),
}

/// What the files held at the start.
pub struct Recovered {
    pub slices: Vec<Option<Box<Slice>>>,
    pub repl_state: PersistedReplState,
    pub last_stop: LastStop,
    /// Whether it came from a log.
    pub has_log: bool,
    /// The last frames, for the backlog, and the offset after which they are complete.
    pub frames: (Offset, Vec<(Offset, Bytes)>),
    pub generation: Option<Generation>,
    pub generations: usize,
    pub base_size: u64,
    pub log_size: u64,
}

/// How sure it is that no replica has more than the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastStop {
    Clean,
    /// A dump was saved at a clean stop, but the server may have run again since.
    ProbablyClean,
    Crash,
}
