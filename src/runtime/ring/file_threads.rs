//! The log's writes and syncs without io_uring: a thread for each, so that a slow sync delays no write.

use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use bytes::Bytes;
use rustix::event::{EventfdFlags, eventfd};

use crate::log::LogFile;

/// With the position and the bytes, unless it is a sync.
type Job = (usize, Arc<LogFile>, Option<(u64, Bytes)>);
type Done = (usize, io::Result<usize>);

pub struct FileThreads {
    /// Rings after each job.
    pub doorbell: Arc<OwnedFd>,
    pub done: mpsc::Receiver<Done>,
    report: mpsc::Sender<Done>,
    /// The writer and the syncer, once they have been needed.
    threads: [Option<mpsc::Sender<Job>>; 2],
}

impl FileThreads {
    pub fn new() -> io::Result<FileThreads> {
        let (doorbell, (report, done)) =
            (eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?, mpsc::channel());
        Ok(FileThreads { doorbell: Arc::new(doorbell), done, report, threads: [None, None] })
    }

    pub fn write(&mut self, number: usize, file: Arc<LogFile>, position: u64, bytes: Bytes) {
        self.start(0, (number, file, Some((position, bytes))));
    }

    pub fn sync(&mut self, number: usize, file: Arc<LogFile>) {
        self.start(1, (number, file, None));
    }

    fn start(&mut self, thread: usize, job: Job) {
        match self.threads[thread].take().map_or_else(|| self.spawn(), Ok) {
            Ok(jobs) => self.threads[thread].insert(jobs).send(job).expect("the thread outlives its sender"),
            Err(error) => finish((job.0, Err(error)), &self.report, &self.doorbell),
        }
    }

    fn spawn(&self) -> io::Result<mpsc::Sender<Job>> {
        let ((jobs, waiting), report, doorbell) =
            (mpsc::channel::<Job>(), self.report.clone(), self.doorbell.clone());
        let work = move || {
            for (number, log, write) in waiting {
                let result = match write {
                    Some((position, bytes)) => log.file.write_at(&bytes, position),
                    None => log.file.sync_data().map(|()| 0),
                };
                finish((number, result), &report, &doorbell);
            }
        };
        thread::Builder::new().name("log".into()).spawn(work).map(|_| jobs)
    }
}

fn finish(done: Done, report: &mpsc::Sender<Done>, doorbell: &OwnedFd) {
    // Nobody listens once the ring has gone.
    let _ = report.send(done);
    rustix::io::write(doorbell, &1u64.to_ne_bytes()).expect("an eventfd counts to 2^64");
}
