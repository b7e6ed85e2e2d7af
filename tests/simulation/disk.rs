//! A machine's disk. The files are real, and stand for the page cache: a kill leaves them as they are, and a
//! power loss rebuilds each log from what a sync has covered and whatever else got through.
//!
//! The real `DiskWorker` does each job in one step, so its own syncs are taken on trust.

use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::time::SystemTime;
use std::{fs, io};

use bytes::Bytes;
use fastrand::Rng;
use quorate::base::time::UnixMs;
use quorate::control::{DiskEvent, DiskJob, Loading, ServerState};
use quorate::disk::{DiskWorker, LOG_DIRECTORY, Loader, Shards};
use quorate::log::LogFile;
use quorate::log::format::{HEAD_LEN, Identity, encode_head};
use quorate::log::{Action, LogIo};
use quorate::shard::ControlEvent;
use quorate::store::ShardId;
use tempfile::TempDir;

use crate::cluster::{Input, MachineId, ProcessId, WorkerId, unix_ms};
use crate::planted::Planted;
use crate::report::Broken;
use crate::world::{Event, MS, Micros, World};

const SECTOR: usize = 512;

pub struct Disk {
    pub dir: TempDir,
    /// Writes fail until then.
    pub full_until: Micros,
    pub fails_next_sync: bool,
    /// The longest that anything takes.
    pub latency: Micros,
    disk_worker: Option<(Arc<DiskWorker>, mpsc::Receiver<News>)>,
    logs: Vec<CachedLog>,
    /// The generation whose base is being written.
    rebasing: Option<u64>,
}

struct CachedLog {
    file: Arc<LogFile>,
    writes: Vec<(usize, Bytes, Fate)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Dirty,
    Synced,
    /// Its sync failed. As on Linux, it stays in the cache and no later sync takes it.
    Forgotten,
}

pub enum DiskWork {
    /// With how many writes the file had taken when it began.
    Log(LogIo, usize),
    Job(DiskJob),
}

enum News {
    Event(DiskEvent),
    Wake(ShardId),
    Finished,
}

struct Post(mpsc::Sender<News>);

impl Shards for Post {
    fn tell(&self, event: DiskEvent) {
        self.0.send(News::Event(event)).unwrap();
    }

    fn wake(&self, shard: ShardId) {
        self.0.send(News::Wake(shard)).unwrap();
    }

    fn finish(&self) {
        self.0.send(News::Finished).unwrap();
    }
}

impl CachedLog {
    fn seal(&mut self, writes: usize, fate: Fate) {
        self.writes[..writes]
            .iter_mut()
            .filter(|write| write.2 == Fate::Dirty)
            .for_each(|write| write.2 = fate);
    }

    /// Returns whether anything was lost.
    fn lose_power(&self, rng: &mut Rng, loses_all_unsynced: bool) -> bool {
        let mut image = encode_head(Identity { generation: 0, shard: 0, shards: 0 });
        let end = self.writes.iter().map(|(at, bytes, _)| at + bytes.len()).fold(HEAD_LEN, usize::max);
        let (chance, torn_at) =
            ([0.0, 0.5, 0.9, 1.0][rng.usize(..4)], end.saturating_sub(rng.usize(..4) * SECTOR));
        let mut has_lost = false;
        for (mut at, mut rest, fate) in self.writes.iter().cloned() {
            while !rest.is_empty() {
                let piece = rest.split_to(rest.len().min(SECTOR - at % SECTOR));
                if fate == Fate::Synced || !loses_all_unsynced && at < torn_at && rng.f64() < chance {
                    image.resize(image.len().max(at + piece.len()), 0);
                    image[at..][..piece.len()].copy_from_slice(&piece);
                } else {
                    has_lost = true;
                }
                at += piece.len();
            }
        }
        // The new length can reach the disk without the data.
        let len = if rng.bool() { end } else { image.len() };
        self.file.file.set_len(image.len() as u64).and_then(|()| self.file.file.set_len(len as u64)).unwrap();
        self.file.file.write_all_at(&image[SECTOR..], SECTOR as u64).unwrap();
        has_lost
    }
}

impl Disk {
    pub fn new() -> Disk {
        Disk {
            dir: TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap(),
            full_until: 0,
            fails_next_sync: false,
            latency: 60,
            disk_worker: None,
            logs: Vec::new(),
            rebasing: None,
        }
    }

    fn log(&mut self, file: &Arc<LogFile>) -> &mut CachedLog {
        let known = self.logs.iter().position(|log| Arc::ptr_eq(&log.file, file));
        let index = known.unwrap_or_else(|| {
            self.logs.push(CachedLog { file: file.clone(), writes: Vec::new() });
            self.logs.len() - 1
        });
        &mut self.logs[index]
    }
}

impl World {
    pub fn disk(&mut self, machine: MachineId) -> &mut Disk {
        self.machines[machine].disk.as_mut().expect("only a server with a disk stores anything")
    }

    /// `None` once its process has gone.
    fn machine_of(&self, worker: WorkerId) -> Option<MachineId> {
        self.machines.iter().position(|machine| machine.process == Some(self.workers[worker].process))
    }

    pub fn recover(&mut self, machine: MachineId, state: &ServerState) {
        let process = &self.processes[self.machines[machine].process.expect("it is starting")];
        let (config, first, (post, news)) = (&state.config, process.workers.start, mpsc::channel());
        let now = UnixMs(unix_ms(self.now));
        let loader = Loader::new(config.shards, process.shared.hasher(), config.rules.thresholds, now);
        let (disk_worker, disk) = (DiskWorker::new(config, Box::new(Post(post))), self.disk(machine));
        disk.logs.iter().for_each(|log| log.file.file.set_modified(SystemTime::UNIX_EPOCH).unwrap());
        let outcome = disk_worker.recover(config, loader, state.history.clone(), &Loading::default());
        // The start syncs what it has read, but that takes a forgotten write only if it has been made again.
        disk.logs.retain_mut(|log| {
            log.seal(log.writes.len(), Fate::Synced);
            let is_untouched =
                log.file.file.metadata().unwrap().modified().unwrap() == SystemTime::UNIX_EPOCH;
            is_untouched && log.writes.iter().any(|write| write.2 == Fate::Forgotten)
        });
        disk.disk_worker = Some((disk_worker, news));
        match outcome {
            Ok(recovered) => {
                self.checker.check_recovery(machine, &recovered.repl_state.position, self.now);
                let event = ControlEvent::Disk(DiskEvent::Recovered(Box::new(recovered)));
                self.schedule_soon(Event::Deliver(first, Input::Message(event.into())));
            }
            Err(refusal) => self.checker.report.require(false, Broken::Start, self.now, || refusal),
        }
    }

    pub fn start_log_io(&mut self, worker: WorkerId, io: LogIo) {
        let writes = self.disk(self.machine_of(worker).expect("it is running")).log(&io.file).writes.len();
        self.queue_disk_work(worker, DiskWork::Log(io, writes));
    }

    pub fn queue_disk_work(&mut self, worker: WorkerId, work: DiskWork) {
        let disk = self.disk(self.machine_of(worker).expect("it is running"));
        if let DiskWork::Job(DiskJob::Rebase { generation, .. }) = work {
            disk.rebasing = Some(generation);
        }
        let longest = disk.latency;
        let delay = if self.is_rough && self.one_in(20) {
            self.rng.u64(1..20 * MS)
        } else {
            self.rng.u64(1..longest)
        };
        self.schedule(self.now + delay, Event::Disk(worker, work));
    }

    pub fn do_disk_work(&mut self, worker: WorkerId, work: DiskWork) {
        let Some(machine) = self.machine_of(worker) else { return };
        match work {
            DiskWork::Log(io, writes) => {
                let result = match &io.action {
                    Action::Sync => self.sync(machine, &io.file, writes),
                    Action::Mark { position, bytes } => {
                        self.write(machine, &io.file, *position, bytes.clone())
                    }
                    Action::Append { position, bytes } => {
                        let is_short = self.is_rough && self.one_in(8);
                        let len = if is_short { self.rng.usize(1..=bytes.len()) } else { bytes.len() };
                        self.checker.report.reach_if(len < bytes.len(), "short write");
                        self.write(machine, &io.file, *position, bytes.slice(..len))
                    }
                };
                self.schedule_soon(Event::Deliver(worker, Input::Log(io, result)));
            }
            // It would block the only thread.
            DiskWork::Job(DiskJob::Rebase { ref receiver, .. } | DiskJob::Save { ref receiver, .. })
                if receiver.awaits_shards() =>
            {
                self.queue_disk_work(worker, work)
            }
            DiskWork::Job(DiskJob::Keep(ref discard)) if discard.awaits_shards() => {
                self.queue_disk_work(worker, work)
            }
            DiskWork::Job(job) => self.run_job(machine, self.workers[worker].process, job),
        }
    }

    fn fail(&mut self, machine: MachineId, event: &'static str) {
        self.checker.report.reach(event);
        self.checker.servers[self.machines[machine].process.expect("it is running")].has_disk_failed = true;
    }

    fn write(&mut self, machine: MachineId, file: &Arc<LogFile>, at: u64, bytes: Bytes) -> io::Result<usize> {
        if self.now < self.disk(machine).full_until {
            self.fail(machine, "failed write");
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.file.write_all_at(&bytes, at).unwrap();
        self.disk(machine).log(file).writes.push((at as usize, bytes.clone(), Fate::Dirty));
        Ok(bytes.len())
    }

    fn sync(&mut self, machine: MachineId, file: &Arc<LogFile>, writes: usize) -> io::Result<usize> {
        let (fault, disk) = (self.saboteur.fault, self.disk(machine));
        if std::mem::take(&mut disk.fails_next_sync) {
            disk.log(file).seal(writes, Fate::Forgotten);
            self.fail(machine, "failed sync");
            return if fault == Some(Planted::HideFailedSync) {
                Ok(0)
            } else {
                Err(io::Error::other("I/O error"))
            };
        }
        if fault != Some(Planted::SyncNothing) {
            disk.log(file).seal(writes, Fate::Synced);
        }
        Ok(0)
    }

    fn run_job(&mut self, machine: MachineId, process: ProcessId, job: DiskJob) {
        let is_full = self.now < self.disk(machine).full_until;
        let disk = self.disk(machine);
        disk.rebasing.take_if(|_| matches!(job, DiskJob::Rebase { .. }));
        let (disk_worker, news) = disk.disk_worker.as_ref().expect("it has recovered");
        let news: Vec<_> = match job {
            DiskJob::Prepare { log_id, .. } if is_full => {
                vec![News::Event(DiskEvent::Prepared { log_id, outcome: Err("no room".into()) })]
            }
            DiskJob::Rebase { log_id, .. } if is_full => {
                vec![News::Event(DiskEvent::Rebased { log_id, outcome: Err("no room".into()) })]
            }
            job => {
                disk_worker.run(job);
                news.try_iter().collect()
            }
        };
        let first = self.processes[process].workers.start;
        for news in news {
            match news {
                News::Wake(shard) => self.wake(first + shard),
                News::Finished => self.processes[process].has_stopped = true,
                News::Event(event) => {
                    match &event {
                        DiskEvent::Rebased { outcome: Ok(_), .. } => self.checker.report.reach("new base"),
                        DiskEvent::Prepared { outcome: Err(_), .. } | DiskEvent::Rebased { .. }
                            if is_full =>
                        {
                            self.fail(machine, "failed compaction")
                        }
                        _ => {}
                    }
                    self.schedule_soon(Event::Deliver(
                        first,
                        Input::Message(ControlEvent::Disk(event).into()),
                    ));
                }
            }
        }
    }

    /// Kills the server, and may take the machine's power too.
    pub fn bring_down(&mut self, machine: MachineId, loses_power: bool) {
        let (mut rng, state) = (self.rng.fork(), self.state_on(machine).expect("it is running").clone());
        let (report, storage) = (&mut self.checker.report, &state.storage);
        report.reach(if loses_power { "power loss" } else { "kill" });
        report.reach_if(state.is_loading(), "crash right after a recovery");
        report.reach_if(storage.is_log_failing(), "crash while the log fails");
        if storage.rewrite.running.is_some() {
            let has_base = storage.usable_log().is_some();
            report.reach(if has_base { "crash during a compaction" } else { "crash before the first base" });
        }
        self.crash(machine);
        let is_log_in_memory = self.saboteur.fault == Some(Planted::ConfirmUnwritten) && state.is_replica();
        let disk = self.disk(machine);
        (disk.disk_worker, disk.full_until) = (None, 0);
        let log = disk.dir.path().join(LOG_DIRECTORY);
        if let Some(generation) = disk.rebasing.take().filter(|_| log.exists()) {
            fs::write(log.join(format!("{generation}.rdb")), "REDIS0011 and no more").unwrap();
        }
        if loses_power || is_log_in_memory {
            let losses = disk.logs.drain(..).filter(|log| log.lose_power(&mut rng, is_log_in_memory)).count();
            self.checker.report.reach_if(losses > 0, "unsynced writes lost");
        }
        if loses_power {
            self.checker.promises[machine].note_power_loss();
        }
    }
}
