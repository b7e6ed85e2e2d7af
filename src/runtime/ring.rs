//! A shard's own io_uring: all sends of a turn go out in one system call, and receives stay armed.
#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, mem};

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;

use super::StartError;
use super::buffers::{self, Buffers, Filled};
use crate::net::SocketId;

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Receive,
    Send,
    Connect,
    Doorbell,
    Cancel,
    /// Its `socket` numbers the log operation instead.
    Log,
}

impl Operation {
    const ALL: [Operation; 6] =
        [Self::Receive, Self::Send, Self::Connect, Self::Doorbell, Self::Cancel, Self::Log];

    fn label(self, socket: SocketId) -> u64 {
        (socket as u64) << u8::BITS | self as u64
    }
}

pub struct Completion {
    pub socket: SocketId,
    pub operation: Operation,
    pub result: io::Result<usize>,
    pub buffer: Option<u16>,
    /// Whether the operation is still armed.
    pub continues: bool,
}

pub struct Ring {
    ring: IoUring,
    has_submissions: bool,
    filled: Option<Filled>,
    /// The log operations under way: the caller's number for each, and the bytes that the kernel is reading.
    log_ios: Slab<(usize, Bytes)>,
}

impl Drop for Ring {
    /// The kernel does not wait for its writes when a ring is closed.
    fn drop(&mut self) {
        mem::take(&mut self.log_ios).into_iter().for_each(mem::forget);
    }
}

/// Completions are worked out only when this thread asks for them, so nothing interrupts a batch.
fn build(submissions: u32, completions: u32) -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder.setup_single_issuer().setup_coop_taskrun().setup_defer_taskrun().setup_taskrun_flag();
    builder.setup_submit_all().setup_cqsize(completions).build(submissions)
}

/// Finds out before glommio does, as it would panic with a misleading message.
pub fn probe() -> Result<(), StartError> {
    let Err(error) = build(1, 2) else { return Ok(()) };
    let cure = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            "set the sysctl kernel.io_uring_disabled to 0, and in a container use a seccomp profile that allows \
             io_uring_setup, io_uring_enter and io_uring_register"
        }
        Some(libc::EINVAL) => "upgrade to Linux 6.1 or later",
        _ => "raise the limits on open files and locked memory (ulimit -n, -l)",
    };
    Err(format!("io_uring is not available: {error}; {cure}"))
}

impl Ring {
    pub fn new() -> io::Result<Ring> {
        let ring = build(SUBMISSIONS, COMPLETIONS)?;
        Ok(Ring { ring, has_submissions: false, filled: None, log_ios: Slab::new() })
    }

    pub fn provide_buffers(&mut self) -> io::Result<Buffers> {
        let (buffers, filled) = Buffers::register(&self.ring.submitter())?;
        self.filled = Some(filled);
        Ok(buffers)
    }

    pub fn has_submissions(&self) -> bool {
        self.has_submissions
    }

    /// # Safety
    /// The memory that `entry` points to must stay valid and unchanged until its completion. `Operation::Log`
    /// is for this file alone.
    pub unsafe fn push(&mut self, socket: SocketId, operation: Operation, entry: squeue::Entry) {
        let entry = entry.user_data(operation.label(socket));
        // SAFETY: the caller's promise.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.enter(None);
        }
        self.has_submissions = true;
    }

    pub fn receive(&mut self, socket: SocketId, fd: RawFd) {
        // SAFETY: it names no memory but the provided buffers, which are never freed.
        unsafe {
            self.push(socket, Operation::Receive, opcode::RecvMulti::new(Fd(fd), buffers::GROUP).build())
        }
    }

    pub fn write_log(&mut self, number: usize, fd: RawFd, position: u64, bytes: Bytes) {
        let entry = opcode::Write::new(Fd(fd), bytes.as_ptr(), bytes.len() as u32).offset(position).build();
        let key = self.log_ios.insert((number, bytes));
        // SAFETY: the bytes neither move nor change, and the slab holds them until the completion.
        unsafe { self.push(key, Operation::Log, entry) }
    }

    pub fn sync_log(&mut self, number: usize, fd: RawFd) {
        let key = self.log_ios.insert((number, Bytes::new()));
        // SAFETY: it names no memory.
        unsafe {
            self.push(key, Operation::Log, opcode::Fsync::new(Fd(fd)).flags(FsyncFlags::DATASYNC).build())
        }
    }

    pub fn watch_doorbell(&mut self, fd: RawFd) {
        // SAFETY: it names no memory.
        unsafe {
            self.push(
                0,
                Operation::Doorbell,
                opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).multi(true).build(),
            )
        }
    }

    pub fn cancel(&mut self, socket: SocketId, operation: Operation) {
        // SAFETY: it names no memory.
        unsafe {
            self.push(socket, Operation::Cancel, opcode::AsyncCancel::new(operation.label(socket)).build())
        }
    }

    /// Submits what is queued and collects what is ready, waiting up to `sleep` for something to be.
    pub fn enter(&mut self, sleep: Option<Duration>) {
        let has_deferred_work = self.ring.submission().taskrun() || self.ring.submission().cq_overflow();
        let entered = match sleep {
            Some(span) => {
                self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&Timespec::from(span)))
            }
            None if self.has_submissions || has_deferred_work => self.ring.submit(),
            None => return,
        };
        self.has_submissions = !self.ring.submission().is_empty();
        if let Err(error) = entered {
            let is_passing =
                matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EAGAIN | libc::EBUSY));
            assert!(is_passing, "io_uring failed: {error}");
        }
    }

    /// Tells without a system call whether `enter` would find any.
    pub fn has_completions(&mut self) -> bool {
        let has_deferred_work = self.ring.submission().taskrun();
        has_deferred_work || !self.ring.completion().is_empty()
    }

    pub fn take_completions(&mut self, completions: &mut Vec<Completion>) {
        completions.extend(self.ring.completion().map(|entry| {
            let (key, operation) = (
                (entry.user_data() >> u8::BITS) as usize,
                Operation::ALL[usize::from(entry.user_data() as u8)],
            );
            let buffer = cqueue::buffer_select(entry.flags());
            if let (Some(id), Some(filled)) = (buffer, &self.filled) {
                // SAFETY: this ring has just named it.
                unsafe { filled.mark(id) };
            }
            Completion {
                socket: if operation == Operation::Log { self.log_ios.remove(key).0 } else { key },
                operation,
                result: usize::try_from(entry.result())
                    .map_err(|_| io::Error::from_raw_os_error(-entry.result())),
                buffer,
                continues: cqueue::more(entry.flags()),
            }
        }));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn next_completion(ring: &mut Ring) -> Completion {
        let mut completions = Vec::new();
        while completions.is_empty() {
            ring.enter(Some(Duration::from_secs(1)));
            ring.take_completions(&mut completions);
        }
        completions.remove(0)
    }

    #[test]
    #[should_panic = "the kernel has not filled this buffer"]
    fn a_buffer_cannot_be_read_once_the_kernel_has_it_back() {
        let (mut ring, (mut sender, receiver)) = (Ring::new().unwrap(), UnixStream::pair().unwrap());
        let mut buffers = ring.provide_buffers().unwrap();
        sender.write_all(b"bytes").unwrap();
        ring.receive(7, receiver.as_raw_fd());
        let (id, mut received) = (next_completion(&mut ring).buffer.unwrap(), Vec::new());
        buffers.consume(id, 5, |bytes| received.extend_from_slice(bytes));
        assert_eq!(received, b"bytes");
        buffers.consume(id, 5, |_| {});
    }

    #[test]
    fn the_ring_holds_a_writes_bytes_until_it_completes() {
        let (mut ring, mut file) = (Ring::new().unwrap(), tempfile::tempfile().unwrap());
        let bytes = Bytes::from(b"block".to_vec());
        ring.write_log(7, file.as_raw_fd(), 0, bytes.clone());
        assert!(!bytes.is_unique());
        let completion = next_completion(&mut ring);
        assert_eq!((completion.socket, completion.result.unwrap(), bytes.is_unique()), (7, 5, true));
        let mut written = String::new();
        file.read_to_string(&mut written).unwrap();
        assert_eq!(written, "block");
    }
}
