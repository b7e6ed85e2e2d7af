//! Does the shards' disk jobs, each on a thread of its own, and tells them how it went.

use std::io::{self, BufWriter, Write};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;
use std::{fs, thread};

use bytes::Bytes;

use super::archiver::{Archiver, LatestState};
use super::directory::Directory;
use super::dump::{self, Label};
use super::loader::Loader;
use super::manifest::{self, Listed};
use super::{Result, discarded, recovery};
use crate::base::{History, Id, LogId};
use crate::config::Config;
use crate::control::{
    BaseSize, Discard, DiskEvent, DiskJob, ExportReceiver, Loading, Pipe, Recovered, ServerState,
};
use crate::log::{Generation, PersistedReplState};
use crate::rdb::{Audience, Dialect};
use crate::store::{Novelties, ShardId};

const RETRY_EVERY: Duration = Duration::from_millis(100);

/// How the disk worker reaches the shards.
pub trait Shards: Send + Sync {
    fn tell(&self, event: DiskEvent);
    fn wake(&self, shard: ShardId);
    /// The last job is done, and the process may end.
    fn finish(&self);
}

pub struct DiskWorker {
    /// No shard ever takes this lock.
    directory: Arc<Mutex<Directory>>,
    archiver: OnceLock<Archiver>,
    shards: Box<dyn Shards>,
    shard_count: usize,
}

impl DiskWorker {
    pub fn new(config: &Config, shards: Box<dyn Shards>) -> Arc<DiskWorker> {
        Arc::new(DiskWorker {
            directory: Arc::new(Mutex::new(Directory::new(config))),
            archiver: OnceLock::new(),
            shards,
            shard_count: config.shards,
        })
    }

    fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock().expect("a panic ends the process")
    }

    /// Call it ahead of `recover`.
    pub fn start_archive(&self, server: &ServerState, latest: LatestState) -> io::Result<()> {
        Archiver::start(server, &self.directory, latest)?
            .into_iter()
            .for_each(|archiver| _ = self.archiver.set(archiver));
        Ok(())
    }

    /// Blocks until the data has been read and the log is ready for writes.
    pub fn recover(
        &self,
        config: &Config,
        loader: Loader,
        fresh: History,
        loading: &Loading,
    ) -> Result<Recovered> {
        recovery::recover(&mut self.directory(), config, loader, fresh, loading)
    }

    /// If the start could not write to the directory, a thread goes on trying. Call once the shards have the data.
    pub fn keep_opening(self: &Arc<Self>) -> io::Result<()> {
        if self.directory().pending_open.is_none() {
            return Ok(());
        }
        let disk_worker = self.clone();
        let retry = move || {
            loop {
                thread::sleep(RETRY_EVERY);
                // The lock puts the news ahead of that of any later generation.
                let mut directory = disk_worker.directory();
                if let Ok(generation) = directory.open() {
                    return generation
                        .into_iter()
                        .for_each(|made| disk_worker.shards.tell(DiskEvent::Opened(made)));
                }
            }
        };
        thread::Builder::new().name("disk".into()).spawn(retry).map(drop)
    }

    pub fn start(self: &Arc<Self>, job: DiskJob) {
        let (disk_worker, cannot_start) = (self.clone(), job.failure());
        if let Err(error) = thread::Builder::new().name("disk".into()).spawn(move || disk_worker.run(job)) {
            match cannot_start {
                Some(event) => self.shards.tell(event(format!("cannot start a thread: {error}"))),
                None => tracing::error!("Cannot start a thread: {error}"),
            }
        }
    }

    /// Blocks until the job is done.
    pub fn run(&self, job: DiskJob) {
        match job {
            DiskJob::Prepare { log_id, continues_log } => {
                self.shards
                    .tell(DiskEvent::Prepared { log_id, outcome: self.prepare(log_id, continues_log) });
            }
            DiskJob::Rebase { log_id, generation, receiver } => {
                self.shards.tell(DiskEvent::Rebased { log_id, outcome: self.rebase(generation, receiver) });
            }
            DiskJob::Save { receiver, log_off_in, is_last, audience } => {
                self.shards.tell(DiskEvent::Saved(self.save(receiver, log_off_in, is_last, audience)));
            }
            DiskJob::Transfer { receiver, pipe } => self.transfer(receiver, pipe),
            DiskJob::Import(import) => super::import::run(import, self.shard_count, || self.shards.wake(0)),
            DiskJob::Keep(discard) => {
                if let Err(error) = self.keep(&[discard]) {
                    tracing::error!("After a full sync, {error}");
                }
            }
            DiskJob::KeepPops(pops) => {
                let root = self.directory().root.clone();
                match discarded::keep_pops(&pops, &root) {
                    Ok(path) => self.shards.tell(DiskEvent::Kept(path)),
                    Err(error) => tracing::error!(
                        "{} pops that were never answered are lost: {error}",
                        pops.commands.len()
                    ),
                }
            }
            DiskJob::Close(repl_state) => {
                if let Err(error) = self.directory().close(*repl_state) {
                    tracing::warn!("The next start will treat this stop as a crash: {error}");
                }
                self.archiver.get().inspect(|archiver| archiver.finish());
                self.shards.finish();
            }
        }
    }

    fn keep(&self, discards: &[Arc<Discard>]) -> Result<()> {
        let root = self.directory().root.clone();
        for discard in discards {
            let kept = discarded::keep(discard, &root, || self.wake_all())?;
            kept.into_iter().for_each(|path| self.shards.tell(DiskEvent::Kept(path)));
        }
        Ok(())
    }

    fn wake_all(&self) {
        (0..self.shard_count).for_each(|shard| self.shards.wake(shard));
    }

    fn prepare(&self, log_id: LogId, continues_log: bool) -> Result<Generation> {
        let mut directory = self.directory();
        if continues_log && directory.pending_open.is_some() {
            return Err("the log cannot be written yet".into());
        }
        (directory.log_id, directory.pending_open) = (Some(log_id), None);
        if !continues_log {
            // Each attempt that has failed has left its files.
            directory.remove_unlisted_files();
        }
        let generation = directory.make_generation(self.shard_count)?;
        if continues_log {
            directory.list_generation(generation.number, self.shard_count)?;
        }
        Ok(generation)
    }

    fn rebase(&self, number: u64, mut receiver: ExportReceiver) -> Result<BaseSize> {
        self.keep(&receiver.discards)?;
        let (path, repl_state) = (
            self.directory().log().join(manifest::base_name(number)),
            PersistedReplState::clone(&receiver.repl_state),
        );
        let label = Some(Label::new(repl_state.clone(), false));
        let size = dump::write_file(&path, Dialect::of_base(receiver.novelties), label, |writer| {
            dump::write_snapshot(&mut receiver, writer, None, || self.wake_all())
        })?;
        let mut directory = self.directory();
        if receiver.is_cancelled() {
            let _ = fs::remove_file(path);
            return Err("it is no longer wanted".into());
        }
        directory.rebase(Listed { number, shards: self.shard_count, end: None }, true, repl_state)?;
        let stale = directory.unlisted_files();
        drop(directory);
        stale.iter().for_each(|path| _ = fs::remove_file(path));
        Ok(BaseSize { stored: size, plain: size + receiver.bytes_saved })
    }

    fn save(
        &self,
        mut receiver: ExportReceiver,
        log_off_in: Option<LogId>,
        is_last: bool,
        audience: Audience,
    ) -> Result<()> {
        self.keep(&receiver.discards)?;
        let (draft, redis_files) = {
            let mut directory = self.directory();
            directory.lock()?;
            (directory.dump_in_transit(), Some(directory.redis_files.clone()))
        };
        let label = Some(Label {
            redis_files,
            ..Label::new(PersistedReplState::clone(&receiver.repl_state), is_last)
        });
        dump::write_file(&draft, Dialect::holding(receiver.novelties, audience), label, |mut writer| {
            writer.audience = audience;
            dump::write_snapshot(&mut receiver, writer, None, || self.wake_all())
        })?;
        let mut directory = self.directory();
        directory.install_dump().inspect_err(|_| _ = fs::remove_file(&draft))?;
        // The log may have been switched on since, even before this thread began.
        if directory.log_id < log_off_in {
            directory.remove_log()?;
        }
        Ok(())
    }

    /// In the form that needs no length ahead: the file stands between two copies of a random mark.
    fn transfer(&self, mut receiver: ExportReceiver, pipe: Pipe) {
        let (shard, mark) = (pipe.shard, Id::random(&mut fastrand::Rng::new()));
        let (withheld, audience) = (pipe.withheld.clone(), pipe.audience);
        receiver.has_only_functions = pipe.has_only_functions;
        let novelties = match (pipe.has_only_functions, &withheld) {
            (true, _) => Novelties::default(),
            (false, Some(_)) => Novelties { streams: 0, ..receiver.novelties },
            (false, None) => receiver.novelties,
        };
        let mut send = |out: PipeWriter| {
            let mut out = BufWriter::with_capacity(64 * 1024, out);
            write!(out, "$EOF:{mark}\r\n")?;
            let mut writer = dump::begin(
                out,
                Dialect::holding(novelties, audience),
                Some(&Label::new(PersistedReplState::clone(&receiver.repl_state), false)),
            );
            writer.audience = audience;
            out = dump::write_snapshot(&mut receiver, writer, withheld.as_deref(), || self.wake_all())?;
            write!(out, "{mark}").and_then(|()| out.flush())
        };
        if let Err(error) = send(PipeWriter { pipe, shards: &*self.shards }) {
            tracing::warn!("A snapshot was not sent to the end: {error}");
        }
        self.shards.wake(shard);
    }
}

struct PipeWriter<'a> {
    pipe: Pipe,
    shards: &'a dyn Shards,
}

impl Write for PipeWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(256 * 1024)];
        self.pipe
            .bytes
            .send(Bytes::copy_from_slice(piece))
            .map_err(|_| io::Error::other("the client has gone"))?;
        self.shards.wake(self.pipe.shard);
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DiskJob {
    /// Makes the event that reports this job's failure, if it has one.
    fn failure(&self) -> Option<Box<dyn FnOnce(String) -> DiskEvent>> {
        Some(match *self {
            DiskJob::Prepare { log_id, .. } => {
                Box::new(move |error| DiskEvent::Prepared { log_id, outcome: Err(error) })
            }
            DiskJob::Rebase { log_id, .. } => {
                Box::new(move |error| DiskEvent::Rebased { log_id, outcome: Err(error) })
            }
            DiskJob::Save { .. } => Box::new(|error| DiskEvent::Saved(Err(error))),
            DiskJob::Transfer { .. }
            | DiskJob::Import(_)
            | DiskJob::Keep(_)
            | DiskJob::KeepPops(_)
            | DiskJob::Close(_) => {
                return None;
            }
        })
    }
}
