//! A shard's own io_uring: all sends of a turn go out in one system call, and receives stay armed.
#![allow(unsafe_code)]

use std::io::IoSlice;
use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, mem};

use bytes::{Buf, Bytes};
use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;
use socket2::SockAddr;

use super::provided::{self, Filled, Provided};
use super::{Completion, MAX_SLICES, Operation};
use crate::net::SocketId;
use crate::protocol::Output;

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 2048;
/// glommio refuses to run with less.
const MIN_LOCKED_BYTES: u64 = 512 * 1024;

impl Operation {
    const ALL: [Operation; 6] =
        [Self::Receive, Self::Send, Self::Connect, Self::Doorbell, Self::Cancel, Self::Log];

    fn label(self, socket: SocketId) -> u64 {
        (socket as u64) << u8::BITS | self as u64
    }
}

struct Vectored {
    header: libc::msghdr,
    slices: [libc::iovec; MAX_SLICES],
}

/// What the kernel reads during a send of several chunks.
#[derive(Default)]
pub struct SendHeader(Option<Box<Vectored>>);

pub struct Uring {
    ring: IoUring,
    has_submissions: bool,
    filled: Option<Filled>,
    /// The log operations under way: the caller's number for each, and the bytes that the kernel is reading.
    log_ios: Slab<(usize, Bytes)>,
}

impl Drop for Uring {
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

/// Finds out before glommio does, as it would panic with a misleading message. Gives the cause and the cure.
pub fn probe() -> Result<(), String> {
    let locked = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
    let error = match build(1, 2) {
        Ok(_) if locked.is_none_or(|bytes| bytes >= MIN_LOCKED_BYTES) => return Ok(()),
        Ok(_) => io::Error::from_raw_os_error(libc::ENOMEM),
        Err(error) => error,
    };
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

impl Uring {
    pub fn new() -> io::Result<Uring> {
        let ring = build(SUBMISSIONS, COMPLETIONS)?;
        Ok(Uring { ring, has_submissions: false, filled: None, log_ios: Slab::new() })
    }

    pub fn provide_buffers(&mut self) -> io::Result<Provided> {
        let (buffers, filled) = Provided::register(&self.ring.submitter())?;
        self.filled = Some(filled);
        Ok(buffers)
    }

    pub fn has_submissions(&self) -> bool {
        self.has_submissions
    }

    /// # Safety
    /// The memory that `entry` points to must stay valid and unchanged until its completion.
    unsafe fn push(&mut self, socket: SocketId, operation: Operation, entry: squeue::Entry) {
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
            self.push(socket, Operation::Receive, opcode::RecvMulti::new(Fd(fd), provided::GROUP).build())
        }
    }

    /// # Safety
    /// As for `Ring::send`.
    #[inline]
    pub unsafe fn send(&mut self, socket: SocketId, fd: RawFd, output: &Output, header: &mut SendHeader) {
        let entry = if output.chunk().len() == output.len() {
            opcode::Send::new(Fd(fd), output.chunk().as_ptr(), output.len() as u32)
                .flags(libc::MSG_NOSIGNAL)
                .build()
        } else {
            let mut chunks = [IoSlice::new(&[]); MAX_SLICES];
            let count = output.chunks_vectored(&mut chunks);
            let slices = chunks.map(|chunk| libc::iovec {
                iov_base: chunk.as_ptr().cast_mut().cast(),
                iov_len: chunk.len(),
            });
            // SAFETY: a header of zeros is a valid, empty one.
            let vectored = header.0.insert(Box::new(Vectored { header: unsafe { mem::zeroed() }, slices }));
            (vectored.header.msg_iov, vectored.header.msg_iovlen) =
                (vectored.slices.as_mut_ptr(), count as _);
            opcode::SendMsg::new(Fd(fd), &vectored.header).flags(libc::MSG_NOSIGNAL as u32).build()
        };
        // SAFETY: the caller's promise.
        unsafe { self.push(socket, Operation::Send, entry) };
    }

    /// # Safety
    /// As for `Ring::connect`.
    pub unsafe fn connect(&mut self, socket: SocketId, fd: RawFd, address: &SockAddr) {
        let entry = opcode::Connect::new(Fd(fd), address.as_ptr().cast(), address.len()).build();
        // SAFETY: the caller's promise.
        unsafe { self.push(socket, Operation::Connect, entry) };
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
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    #[should_panic = "the kernel has not filled this buffer"]
    fn a_buffer_cannot_be_read_once_the_kernel_has_it_back() {
        let (mut ring, (mut sender, receiver)) = (Uring::new().unwrap(), UnixStream::pair().unwrap());
        let (mut buffers, mut completions, mut received) =
            (ring.provide_buffers().unwrap(), Vec::new(), Vec::new());
        sender.write_all(b"bytes").unwrap();
        ring.receive(7, receiver.as_raw_fd());
        while completions.is_empty() {
            ring.enter(Some(Duration::from_secs(1)));
            ring.take_completions(&mut completions);
        }
        let id = completions[0].buffer.unwrap();
        buffers.consume(id, 5, |bytes| received.extend_from_slice(bytes));
        assert_eq!(received, b"bytes");
        buffers.consume(id, 5, |_| {});
    }
}
