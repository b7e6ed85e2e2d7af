//! Runs futures on one thread in simulated time. The only thing that one can wait for is a moment.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Microseconds.
pub type Time = u64;
pub const MS: Time = 1000;
pub const SECOND: Time = 1000 * MS;

type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Default)]
pub struct Tasks {
    now: Cell<Time>,
    /// Of the task that has just been polled.
    wake_at: Cell<Time>,
    queued: Cell<u64>,
    queue: RefCell<BTreeMap<(Time, u64), Task>>,
}

impl Tasks {
    pub fn now(&self) -> Time {
        self.now.get()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.enqueue(self.now(), Box::pin(task));
    }

    fn enqueue(&self, at: Time, task: Task) {
        self.queue.borrow_mut().insert((at, self.queued.replace(self.queued.get() + 1)), task);
    }

    pub async fn sleep(&self, time: Time) {
        let mut wake_at = Some(self.now() + time);
        poll_fn(|_| {
            wake_at.take().map_or(Poll::Ready(()), |at| {
                self.wake_at.set(at);
                Poll::Pending
            })
        })
        .await
    }

    pub fn run_for(&self, time: Time, is_over: impl Fn() -> bool) {
        let end = self.now() + time;
        while self.now() < end && !is_over() {
            let ((at, _), mut task) = self.queue.borrow_mut().pop_first().expect("some tasks never end");
            self.now.set(at);
            if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                self.enqueue(self.wake_at.get(), task);
            }
        }
    }

    /// The tasks keep the world alive, and it them.
    pub fn end_all(&self) {
        drop(self.queue.take());
    }
}
