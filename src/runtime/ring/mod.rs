//! A thread's I/O as operations and their completions: on io_uring, or on epoll and plain threads where that is blocked.
#![allow(unsafe_code)]

mod epoll;
mod file_threads;
mod provided;
mod uring;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use socket2::{SockAddr, Socket};

use self::epoll::{Epoll, Inbox};
use self::provided::Provided;
pub use self::uring::SendHeader;
use self::uring::{Uring, probe};
use super::StartError;
use crate::config::process::IoBackend;
use crate::log::LogFile;
use crate::net::SocketId;
use crate::protocol::Output;

/// One send takes no more chunks than this.
const MAX_SLICES: usize = 64;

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

pub struct Completion {
    pub socket: SocketId,
    pub operation: Operation,
    pub result: io::Result<usize>,
    pub buffer: Option<u16>,
    /// Whether the operation is still armed.
    pub continues: bool,
}

/// Whether the server is to run on epoll. With `auto` that comes with why io_uring will not do.
pub fn choose(wanted: IoBackend) -> Result<(bool, Option<String>), StartError> {
    Ok(match wanted {
        IoBackend::Epoll => (true, None),
        IoBackend::IoUring => probe().map(|()| (false, None))?,
        IoBackend::Auto => probe().map_or_else(|obstacle| (true, Some(obstacle)), |()| (false, None)),
    })
}

pub enum Ring {
    Uring(Box<Uring>),
    Epoll(Box<Epoll>),
}

/// What a ring receives into.
pub enum Buffers {
    Provided(Provided),
    Plain(Inbox),
}

macro_rules! either {
    ($ring:expr, $inner:ident => $call:expr) => {
        match $ring {
            Ring::Uring($inner) => $call,
            Ring::Epoll($inner) => $call,
        }
    };
}

impl Ring {
    pub fn new(uses_epoll: bool) -> io::Result<(Ring, Buffers)> {
        if uses_epoll {
            return Ok((Ring::Epoll(Box::new(Epoll::new()?)), Buffers::Plain(Inbox::default())));
        }
        let mut ring = Box::new(Uring::new()?);
        let buffers = Buffers::Provided(ring.provide_buffers()?);
        Ok((Ring::Uring(ring), buffers))
    }

    /// Whether operations have been started that complete at once.
    #[inline]
    pub fn has_submissions(&self) -> bool {
        either!(self, ring => ring.has_submissions())
    }

    /// It stays armed. The socket must stay open until a completion says otherwise, as for every operation.
    pub fn receive(&mut self, socket: SocketId, fd: RawFd) {
        either!(self, ring => ring.receive(socket, fd))
    }

    /// It may send less than all, or nothing.
    ///
    /// # Safety
    /// The bytes of `output` and the `header` must stay alive and unchanged until the completion.
    #[inline]
    pub unsafe fn send(&mut self, id: SocketId, socket: &Socket, output: &Output, header: &mut SendHeader) {
        match self {
            // SAFETY: the caller's promise.
            Ring::Uring(ring) => unsafe { ring.send(id, socket.as_raw_fd(), output, header) },
            Ring::Epoll(ring) => ring.send(id, socket, output),
        }
    }

    /// # Safety
    /// `address` must stay where it is until the completion.
    pub unsafe fn connect(&mut self, id: SocketId, socket: &Socket, address: &SockAddr) {
        match self {
            // SAFETY: the caller's promise.
            Ring::Uring(ring) => unsafe { ring.connect(id, socket.as_raw_fd(), address) },
            Ring::Epoll(ring) => ring.connect(id, socket, address),
        }
    }

    /// The operation completes all the same, unless it has already.
    pub fn cancel(&mut self, socket: SocketId, operation: Operation) {
        either!(self, ring => ring.cancel(socket, operation))
    }

    pub fn write_log(&mut self, number: usize, file: &Arc<LogFile>, position: u64, bytes: Bytes) {
        match self {
            Ring::Uring(ring) => ring.write_log(number, file.file.as_raw_fd(), position, bytes),
            Ring::Epoll(ring) => ring.files.write(number, file.clone(), position, bytes),
        }
    }

    pub fn sync_log(&mut self, number: usize, file: &Arc<LogFile>) {
        match self {
            Ring::Uring(ring) => ring.sync_log(number, file.file.as_raw_fd()),
            Ring::Epoll(ring) => ring.files.sync(number, file.clone()),
        }
    }

    /// Each write to that eventfd ends a sleep.
    pub fn watch_doorbell(&mut self, fd: RawFd) {
        either!(self, ring => ring.watch_doorbell(fd))
    }

    /// Submits what is queued and collects what is ready, waiting up to `sleep` for something to be.
    #[inline]
    pub fn enter(&mut self, sleep: Option<Duration>) {
        either!(self, ring => ring.enter(sleep))
    }

    /// Whether `enter` would find any.
    #[inline]
    pub fn has_completions(&mut self) -> bool {
        either!(self, ring => ring.has_completions())
    }

    /// The buffers of the last call must all have been consumed.
    #[inline]
    pub fn take_completions(&mut self, buffers: &mut Buffers, completions: &mut Vec<Completion>) {
        match (self, buffers) {
            (Ring::Uring(ring), Buffers::Provided(buffers)) => {
                ring.take_completions(completions);
                let is_starved = |completion: &&Completion| {
                    completion.result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENOBUFS))
                };
                buffers.meet_demand(completions.iter().filter(is_starved).count());
            }
            (Ring::Epoll(ring), Buffers::Plain(inbox)) => ring.take_completions(inbox, completions),
            _ => unreachable!("a ring comes with its own buffers"),
        }
    }
}

impl Buffers {
    /// Shows `read` the `len` bytes that a completion has put in buffer `id`.
    #[inline]
    pub fn consume(&mut self, id: u16, len: usize, read: impl FnOnce(&[u8])) {
        match self {
            Buffers::Provided(buffers) => buffers.consume(id, len, read),
            Buffers::Plain(inbox) => read(inbox.bytes(id, len)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use socket2::{Domain, Type};

    use super::*;

    fn on_both(test: impl Fn(&mut Ring, &mut dyn FnMut(&mut Ring) -> (Completion, Vec<u8>))) {
        for uses_epoll in [false, true] {
            let (mut ring, mut buffers) = Ring::new(uses_epoll).unwrap();
            test(&mut ring, &mut |ring| loop {
                let (mut completions, mut received) = (Vec::new(), Vec::new());
                ring.enter(Some(Duration::from_secs(1)));
                ring.take_completions(&mut buffers, &mut completions);
                if let Some(done) = completions.into_iter().find(|done| done.operation != Operation::Cancel) {
                    let len = *done.result.as_ref().unwrap_or(&0);
                    done.buffer
                        .inspect(|&id| buffers.consume(id, len, |bytes| received.extend_from_slice(bytes)));
                    return (done, received);
                }
            });
        }
    }

    #[test]
    fn a_receive_stays_armed_until_it_is_cancelled() {
        on_both(|ring, next| {
            let (mut sender, receiver) = Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
            ring.receive(7, receiver.as_raw_fd());
            for text in ["first", "second"] {
                sender.write_all(text.as_bytes()).unwrap();
                let (done, received) = next(ring);
                assert_eq!((done.socket, done.continues, &received[..]), (7, true, text.as_bytes()));
            }
            ring.cancel(7, Operation::Receive);
            let (done, _) = next(ring);
            assert_eq!(
                (done.continues, done.result.unwrap_err().raw_os_error()),
                (false, Some(libc::ECANCELED))
            );
        });
    }

    #[test]
    fn the_ring_holds_a_writes_bytes_until_it_completes() {
        on_both(|ring, next| {
            let log = Arc::new(LogFile {
                file: tempfile::tempfile().unwrap(),
                name: "log".into(),
                is_stand_in: false,
            });
            let (bytes, mut written) = (Bytes::from(b"block".to_vec()), String::new());
            ring.write_log(7, &log, 0, bytes.clone());
            let (done, _) = next(ring);
            assert_eq!((done.socket, done.result.unwrap(), bytes.is_unique()), (7, 5, true));
            (&log.file).read_to_string(&mut written).unwrap();
            assert_eq!(written, "block");
        });
    }
}
