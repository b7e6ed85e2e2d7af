//! One shard's end of the log. It only says what to write and sync next, and is told how that went.
//!
//! One write and one sync can be under way at once, so a slow sync delays no write. Whatever arrives
//! meanwhile goes out together in the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use bytes::{Buf, Bytes};

use super::format::{self, BlockHeader, BlockKind, HEAD_LEN, Note};
use super::{LogFile, LogProgress, Stage};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::config::Fsync;
use crate::store::ShardId;

const MAX_BLOCK: usize = 1 << 20;
const MAX_WRITE: usize = 16 << 20;
/// With more than this unwritten, new writes wait for the disk.
const CLOGGED_AT: usize = 32 << 20;
const SYNC_EVERY: Duration = Duration::from_secs(1);
/// A mark costs the next sync one more page, so it is rewritten no more often than this.
const MARK_EVERY: Duration = Duration::from_millis(100);
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// It owns all that the kernel uses until it is done.
pub struct LogIo {
    pub file: Arc<LogFile>,
    pub action: Action,
    progress: Arc<LogProgress>,
}

pub enum Action {
    Append { position: u64, bytes: Bytes },
    Mark { position: u64, bytes: Bytes },
    Sync,
}

/// Bytes of one file, and the lowest offset among them.
struct Stretch {
    file: Arc<LogFile>,
    end: u64,
    first: Option<Offset>,
}

/// What has yet to be written of a block, or of a header whose body follows apart.
struct Queued {
    stretch: Stretch,
    bytes: Bytes,
    ends_block: bool,
}

pub struct LogWriter {
    shard: ShardId,
    progress: Arc<LogProgress>,
    /// Ends where the open block will go.
    tail: Stretch,
    open: Vec<u8>,
    sealed: VecDeque<Queued>,
    sealed_len: usize,
    is_writing: bool,
    /// While writes fail.
    retry_at: Option<Moment>,
    is_clogged: bool,
    unsynced: VecDeque<Stretch>,
    syncing: Option<Stretch>,
    unsynced_since: Moment,
    /// Until a note has been written and its sync begun.
    is_sync_urgent: bool,
    unmarked: Option<Stretch>,
    marks: usize,
    next_mark: Moment,
    owes_less: bool,
    has_news: bool,
}

impl LogWriter {
    pub fn new(shard: ShardId, progress: Arc<LogProgress>, file: Arc<LogFile>) -> LogWriter {
        LogWriter {
            shard,
            progress,
            tail: Stretch { file, end: HEAD_LEN as u64, first: None },
            open: Vec::new(),
            sealed: VecDeque::new(),
            sealed_len: 0,
            is_writing: false,
            retry_at: None,
            is_clogged: false,
            unsynced: VecDeque::new(),
            syncing: None,
            unsynced_since: Moment(0),
            is_sync_urgent: false,
            unmarked: None,
            marks: 0,
            next_mark: Moment(0),
            owes_less: false,
            has_news: false,
        }
    }

    pub fn progress(&self) -> &Arc<LogProgress> {
        &self.progress
    }

    pub fn unwritten(&self) -> usize {
        self.sealed_len + self.open.capacity()
    }

    /// Later frames go to this file.
    pub fn switch_to(&mut self, file: &Arc<LogFile>) {
        if self.tail.file.is_stand_in {
            let waiting = self.sealed.iter_mut().map(|queued| &mut queued.stretch);
            waiting.chain([&mut self.tail]).for_each(|stretch| stretch.file = file.clone());
        } else if !Arc::ptr_eq(file, &self.tail.file) {
            self.seal();
            self.tail = Stretch { file: file.clone(), end: HEAD_LEN as u64, first: None };
        }
    }

    /// Comes before a job's ticket, with an offset no higher than any that it can get, and with `None` once
    /// all its frames have been appended.
    #[inline]
    pub fn set_running(&mut self, from: Option<Offset>) {
        self.owes_less |= self.progress.owe(self.shard, Stage::Running, from);
    }

    /// `write` appends the frame.
    #[inline]
    pub fn append(&mut self, offset: Offset, write: impl FnOnce(&mut Vec<u8>)) {
        if self.open.is_empty() {
            self.begin_block(offset);
            self.open.resize(BlockHeader::LEN, 0);
        }
        write(&mut self.open);
        if self.open.len() >= MAX_BLOCK {
            self.seal();
        }
    }

    /// For a frame that is too large to be worth copying.
    pub fn append_shared(&mut self, offset: Offset, frame: Bytes) {
        self.seal();
        self.begin_block(offset);
        self.queue_block(BlockKind::Frames, frame);
    }

    pub fn append_note(&mut self, note: &Note) {
        self.seal();
        self.queue_block(BlockKind::Note, serde_json::to_vec(note).expect("a note is plain data").into());
        self.is_sync_urgent = true;
    }

    fn begin_block(&mut self, offset: Offset) {
        self.tail.first = Some(offset);
        self.progress.owe(self.shard, Stage::Unwritten, self.first_unwritten());
    }

    fn first_unwritten(&self) -> Option<Offset> {
        self.sealed.iter().find_map(|queued| queued.stretch.first).or(self.tail.first)
    }

    fn first_unsynced(&self) -> Option<Offset> {
        self.syncing.iter().chain(&self.unsynced).find_map(|stretch| stretch.first)
    }

    fn seal(&mut self) {
        if self.open.is_empty() {
            return;
        }
        let room = Vec::with_capacity(self.open.len().min(MAX_BLOCK / 16));
        let mut block = mem::replace(&mut self.open, room);
        let (header, body) = block.split_at_mut(BlockHeader::LEN);
        header.copy_from_slice(BlockHeader::new(BlockKind::Frames, self.tail.end, body).bytes());
        self.queue(block.into(), true);
        self.tail.first = None;
    }

    fn queue_block(&mut self, kind: BlockKind, body: Bytes) {
        self.queue(Bytes::copy_from_slice(BlockHeader::new(kind, self.tail.end, &body).bytes()), false);
        self.queue(body, true);
        self.tail.first = None;
    }

    fn queue(&mut self, bytes: Bytes, ends_block: bool) {
        self.tail.end += bytes.len() as u64;
        self.sealed_len += bytes.len();
        self.progress.add_bytes(bytes.len());
        let stretch = Stretch { file: self.tail.file.clone(), ..self.tail };
        self.sealed.push_back(Queued { stretch, bytes, ends_block });
        self.note_backlog();
    }

    fn note_backlog(&mut self) {
        let is_clogged = self.sealed_len > CLOGGED_AT;
        if mem::replace(&mut self.is_clogged, is_clogged) != is_clogged {
            self.progress.set_clogged(is_clogged);
            self.has_news = true;
        }
    }

    /// The next thing to start. Call it until there is none.
    pub fn poll_io(&mut self, policy: Fsync, now: Moment) -> Option<LogIo> {
        let (file, action) =
            self.next_sync(policy, now).or_else(|| self.next_write(now)).or_else(|| self.next_mark(now))?;
        Some(LogIo { file, action, progress: self.progress.clone() })
    }

    fn next_write(&mut self, now: Moment) -> Option<(Arc<LogFile>, Action)> {
        if self.is_writing || self.tail.file.is_stand_in || self.retry_at.is_some_and(|at| now < at) {
            return None;
        }
        if self.sealed.is_empty() {
            self.seal();
        }
        let Queued { stretch, bytes, .. } = self.sealed.front()?;
        self.is_writing = true;
        let (position, bytes) = (stretch.end - bytes.len() as u64, bytes.slice(..bytes.len().min(MAX_WRITE)));
        Some((stretch.file.clone(), Action::Append { position, bytes }))
    }

    fn next_sync(&mut self, policy: Fsync, now: Moment) -> Option<(Arc<LogFile>, Action)> {
        let oldest =
            self.unsynced.front().filter(|_| self.syncing.is_none() && !self.progress.has_sync_failed())?;
        let wanted = self.progress.sync_wanted();
        let is_asked_for = |first: Option<Offset>| first.is_some_and(|first| first <= wanted);
        // A sync that began just ahead of the write that a waiter needs would make it wait for two.
        let would_miss = self.is_writing && is_asked_for(self.sealed[0].stretch.first);
        let is_due = policy == Fsync::Always
            || !Arc::ptr_eq(&oldest.file, &self.tail.file)
            || is_asked_for(oldest.first) && !would_miss
            || policy == Fsync::EverySecond && now.since(self.unsynced_since) >= SYNC_EVERY
            || self.is_sync_urgent && self.sealed.is_empty();
        self.syncing = self.unsynced.pop_front_if(|_| is_due);
        let file = self.syncing.as_ref()?.file.clone();
        self.is_sync_urgent &= !self.sealed.is_empty() || !self.unsynced.is_empty();
        Some((file, Action::Sync))
    }

    fn next_mark(&mut self, now: Moment) -> Option<(Arc<LogFile>, Action)> {
        let is_due =
            |synced: &mut Stretch| now >= self.next_mark || !Arc::ptr_eq(&synced.file, &self.tail.file);
        let Stretch { file, end, .. } = self.unmarked.take_if(is_due)?;
        (self.marks, self.next_mark) = (self.marks + 1, now + MARK_EVERY);
        let (position, mark) = format::encode_mark(self.marks, end);
        Some((file, Action::Mark { position, bytes: mark.into() }))
    }

    pub fn handle_done(&mut self, io: LogIo, result: io::Result<usize>, now: Moment) {
        if !Arc::ptr_eq(&io.progress, &self.progress) {
            return;
        }
        let name = io.file.name.display();
        match (io.action, result) {
            // An older mark only says less.
            (Action::Mark { .. }, _) => {}
            (Action::Sync, Ok(_)) => {
                self.unmarked = self.syncing.take();
                self.owes_less |= self.progress.owe(self.shard, Stage::Unsynced, self.first_unsynced());
            }
            (Action::Sync, Err(error)) => {
                tracing::error!(
                    "Cannot sync {name}: {error}. Writes are refused until the log has been rewritten"
                );
                self.progress.fail_sync();
                self.has_news = true;
            }
            (Action::Append { .. }, Ok(len @ 1..)) => {
                if self.retry_at.take().is_some() {
                    tracing::info!("{name} can be written again");
                    self.progress.set_failing(false);
                    self.has_news = true;
                }
                self.handle_written(len, now);
            }
            (Action::Append { .. }, result) => {
                self.is_writing = false;
                if self.retry_at.replace(now + RETRY_EVERY).is_none() {
                    let error = result.err().unwrap_or_else(|| io::ErrorKind::WriteZero.into());
                    tracing::error!(
                        "Cannot write to {name}: {error}. Writes are refused until that works again"
                    );
                    self.progress.set_failing(true);
                    self.has_news = true;
                }
            }
        }
    }

    fn handle_written(&mut self, len: usize, now: Moment) {
        (self.is_writing, self.sealed_len) = (false, self.sealed_len - len);
        self.note_backlog();
        self.sealed[0].bytes.advance(len);
        let done = self.sealed.pop_front_if(|queued| queued.bytes.is_empty());
        // A mark in the middle of a block would make its torn end look like damage.
        let Some(Queued { stretch: written, ends_block: true, .. }) = done else { return };
        match self.unsynced.back_mut() {
            Some(last) if Arc::ptr_eq(&last.file, &written.file) => {
                (last.end, last.first) = (written.end, last.first.or(written.first));
            }
            last => {
                self.unsynced_since = if last.is_none() { now } else { self.unsynced_since };
                self.unsynced.push_back(written);
            }
        }
        self.progress.owe(self.shard, Stage::Unsynced, self.first_unsynced());
        self.owes_less |= self.progress.owe(self.shard, Stage::Unwritten, self.first_unwritten());
    }

    /// Whether `LogProgress::settle` is due.
    #[inline]
    pub fn take_owes_less(&mut self) -> bool {
        mem::take(&mut self.owes_less)
    }

    /// Whether it has begun or ceased to fail or to be clogged, which concerns all shards.
    #[inline]
    pub fn take_news(&mut self) -> bool {
        mem::take(&mut self.has_news)
    }
}
