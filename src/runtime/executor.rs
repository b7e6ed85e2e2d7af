//! The one module that names glommio. Each shard is an executor on a thread of its own.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use glommio::{LocalExecutorBuilder, Placement};

/// glommio locks this much memory per executor, and the usual limit for all of them is 8 MiB.
const IO_MEMORY: usize = 64 * 1024;
/// Sockets go through the shard's own ring, so glommio's rings carry next to nothing.
const RING_DEPTH: usize = 16;
/// Scripts recurse to stated depths, which take about 4 MiB in a debug build. Untouched pages cost nothing.
const STACK_SIZE: usize = 16 << 20;
/// In effect never. If this timer fires just before glommio looks at its task queues, it takes them for
/// empty and sleeps for good. For the same reason the main task must never yield to it.
const PREEMPT_AFTER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Starts an executor, and returns once `prepare` has built its main task or failed.
///
/// Threads are not pinned: that hurts wherever anything else shares the cores, a replica included.
pub fn spawn<Task: Future<Output = ()>>(
    name: String,
    uses_epoll: bool,
    prepare: impl FnOnce() -> io::Result<Task> + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (report, started) = mpsc::channel();
    let thread = thread::Builder::new().name(name).stack_size(STACK_SIZE).spawn(move || {
        // glommio cannot start without io_uring.
        let builder =
            LocalExecutorBuilder::new(Placement::Unbound).io_memory(IO_MEMORY).ring_depth(RING_DEPTH);
        let executor =
            (!uses_epoll).then(|| builder.preempt_timer(PREEMPT_AFTER).make().map_err(io::Error::from));
        match executor.transpose().and_then(|executor| Ok((executor, prepare()?))) {
            Ok((executor, task)) => {
                let _ = report.send(Ok(()));
                match executor {
                    Some(executor) => executor.run(task),
                    None => futures::executor::block_on(task),
                }
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    started.recv().map_err(io::Error::other)?.map(|()| thread)
}
