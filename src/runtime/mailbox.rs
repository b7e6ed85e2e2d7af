//! How other threads reach a shard: a lock-free queue, and a doorbell that rings only if it sleeps.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};

use super::driver::DetachedSocket;
use super::listener::AcceptedSocket;
use super::sleep_state::SleepState;
use crate::net::SocketId;
use crate::replication::Replica;
use crate::shard::Message;

pub enum Mail {
    Shard(Message),
    Accepted(AcceptedSocket),
    /// Without a replica, it is another member's.
    Link(DetachedSocket, Option<Arc<Replica>>),
    Resolved(SocketId, io::Result<Vec<SocketAddr>>),
    Stop,
}

pub struct Mailbox {
    queue: SegQueue<Mail>,
    state: CachePadded<SleepState>,
    doorbell: OwnedFd,
}

impl Mailbox {
    pub fn new() -> io::Result<Mailbox> {
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Mailbox { queue: SegQueue::new(), state: CachePadded::default(), doorbell })
    }

    /// Signals each ring anew, so it never needs to be read.
    pub fn doorbell(&self) -> RawFd {
        self.doorbell.as_raw_fd()
    }

    pub fn post(&self, mail: Mail) {
        self.queue.push(mail);
        self.wake();
    }

    pub fn wake(&self) {
        if self.state.call() {
            rustix::io::write(&self.doorbell, &1u64.to_ne_bytes()).expect("an eventfd counts to 2^64");
        }
    }

    pub fn is_called(&self) -> bool {
        self.state.is_called()
    }

    /// Returns false if the shard was called since it last woke, and so must not sleep.
    pub fn fall_asleep(&self) -> bool {
        self.state.fall_asleep()
    }

    /// Returns how much mail is there. Whatever comes later calls the shard again.
    ///
    /// It counts even if nobody has called: a loan can start a long script with mail still behind it.
    pub fn wake_up(&self) -> usize {
        self.state.wake_up();
        self.queue.len()
    }

    pub fn take(&self) -> Option<Mail> {
        self.queue.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mail_that_was_left_unread_is_counted_again() {
        let mailbox = Mailbox::new().unwrap();
        (0..2).for_each(|_| mailbox.post(Mail::Stop));
        assert_eq!(mailbox.wake_up(), 2);
        mailbox.take();
        assert_eq!(mailbox.wake_up(), 1);
    }
}
