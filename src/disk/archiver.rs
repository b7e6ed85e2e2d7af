//! The two threads that keep the archive: one notes how far the log has come, and one copies.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{io, thread};

use super::archive::{self, Copier, Queue, Witness};
use super::directory::Directory;
use crate::base::time::UnixMs;
use crate::control::{LinkState, Role, ServerState};

/// A restore to a time is exact to this.
const MARK_EVERY: Duration = Duration::from_millis(100);
const MARKS_PER_TRIM: usize = 10;
const COPY_EVERY: Duration = Duration::from_secs(1);
/// A server that is stopping waits no longer for the archive. The next start copies the rest.
const LAST_COPY_WITHIN: Duration = Duration::from_secs(3);

/// Gives the server's state, once it serves.
pub type LatestState = Arc<dyn Fn() -> Option<Arc<ServerState>> + Send + Sync>;

pub struct Archiver {
    hurry: mpsc::Sender<mpsc::Sender<()>>,
}

impl Archiver {
    /// Comes before the data is loaded. There is none without `archive-dir`.
    pub fn start(
        server: &ServerState,
        directory: &Arc<Mutex<Directory>>,
        latest: LatestState,
    ) -> io::Result<Option<Archiver>> {
        let (config, status) = (&server.config, &server.storage.archive);
        let Some(path) = config.archive() else { return Ok(None) };
        tracing::info!("The log is archived in {}", path.display());
        status.complete_as_of.store(archive::now().0, SeqCst);
        directory.lock().expect("a panic ends the process").archive =
            Some(Queue::new(config, status.clone()));

        let (marked_at, (hurry, hurried)) =
            (Arc::new(AtomicI64::new(0)), mpsc::channel::<mpsc::Sender<()>>());
        let (directory, state, marked) = (directory.clone(), latest.clone(), marked_at.clone());
        thread::Builder::new()
            .name("archive-marks".into())
            .spawn(move || mark_forever(&directory, &state, &marked))?;
        let mut copier = Copier::new(config, path, status.clone());
        let copy_forever = move || loop {
            let waiter = hurried.recv_timeout(COPY_EVERY).ok();
            // Until it has loaded, the directory may be another server's.
            let kept_days = latest()
                .filter(|server| !server.is_loading())
                .map(|server| server.config.persistence.archive_days);
            if kept_days.is_some() || waiter.is_some() {
                copier.catch_up(UnixMs(marked_at.load(SeqCst)), kept_days.unwrap_or(0));
            }
            drop(waiter);
        };
        thread::Builder::new().name("archive".into()).spawn(copy_forever)?;
        Ok(Some(Archiver { hurry }))
    }

    pub fn finish(&self) {
        let (waiter, done) = mpsc::channel();
        if self.hurry.send(waiter).is_ok() {
            let _ = done.recv_timeout(LAST_COPY_WITHIN);
        }
    }
}

fn mark_forever(directory: &Mutex<Directory>, latest: &LatestState, marked_at: &AtomicI64) {
    for round in 0_usize.. {
        thread::sleep(MARK_EVERY);
        let Some(server) = latest() else { continue };
        // Until it has loaded, the directory may be another server's.
        if round % MARKS_PER_TRIM == 0 && server.storage.loading.is_none() {
            directory.lock().expect("a panic ends the process").archive.iter().for_each(Queue::trim);
        }
        let Some(log) = server.storage.log.as_ref().filter(|log| log.has_base) else {
            if !server.config.persistence.is_log_on {
                archive::report(&server.storage.archive.queue_fault, Err("appendonly is off".into()));
            }
            continue;
        };
        // The time comes second, so that no write up to the offset is later.
        let (position, time) = (server.position(log.progress.written()), archive::now());
        let mut directory = directory.lock().expect("a panic ends the process");
        if directory.mark_for_archive(log.generation.number, time, &position, witness(&server)) {
            marked_at.store(time.0, SeqCst);
        }
    }
}

fn witness(server: &ServerState) -> Witness {
    match server.role() {
        Role::Primary(_) | Role::FailingOver { .. } => Witness::Primary,
        role if role.link() == LinkState::Up => Witness::Replica,
        _ => Witness::CutOff,
    }
}
