//! A plain thread for one kind of work that blocks, so that heartbeats never wait for it.

use std::sync::mpsc;
use std::{io, thread};

pub struct Worker<Job, Done> {
    jobs: mpsc::Sender<Job>,
    done: mpsc::Receiver<Done>,
}

impl<Job: Send + 'static, Done: Send + 'static> Worker<Job, Done> {
    /// `wake` is called after each job.
    pub fn spawn(
        name: &str,
        mut work: impl FnMut(Job) -> Done + Send + 'static,
        wake: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let ((jobs, to_do), (report, done)) = (mpsc::channel(), mpsc::channel());
        let run =
            move || to_do.into_iter().try_for_each(|job| report.send(work(job)).map(|()| wake())).is_ok();
        thread::Builder::new().name(name.into()).spawn(run)?;
        Ok(Worker { jobs, done })
    }

    pub fn start(&self, job: Job) {
        self.jobs.send(job).expect("it outlives its sender");
    }

    pub fn take_done(&self) -> Option<Done> {
        self.done.try_recv().ok()
    }
}
