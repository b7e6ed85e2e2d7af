//! A ring's operations on epoll. A send goes out at once, and a receive is made when its completion is taken.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use bytes::Buf;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv, sockopt};
use socket2::{SockAddr, Socket};

use super::file_threads::FileThreads;
use super::{Completion, MAX_SLICES, Operation};
use crate::net::SocketId;
use crate::protocol::Output;

/// Together these bound what a shard takes in between two turns.
const MAX_EVENTS: usize = 256;
const INBOX_SIZE: usize = 4 << 20;
const MAX_READ: usize = 256 * 1024;
/// epoll counts in whole milliseconds, which is too coarse for a sleep shorter than this.
const SHORT_SLEEP: Duration = Duration::from_millis(5);
const DOORBELL: u64 = u64::MAX;

/// The bytes of one turn's receives, end to end. What is never touched takes no memory.
pub struct Inbox {
    memory: Vec<u8>,
    starts: Vec<usize>,
}

impl Default for Inbox {
    fn default() -> Inbox {
        Inbox { memory: vec![0; INBOX_SIZE], starts: Vec::new() }
    }
}

impl Inbox {
    pub fn bytes(&self, id: u16, len: usize) -> &[u8] {
        &self.memory[self.starts[usize::from(id)]..][..len]
    }
}

/// The operations under way on a socket. epoll has it only while there are any.
#[derive(Clone, Copy, Default)]
struct Watch {
    fd: RawFd,
    is_receiving: bool,
    /// A send or a connect.
    awaits_room: Option<Operation>,
}

impl Watch {
    fn interest(self) -> EventFlags {
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, self.is_receiving);
        flags.set(EventFlags::OUT, self.awaits_room.is_some());
        flags
    }

    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: a socket stays open while it has an operation under way.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

pub struct Epoll {
    epoll: OwnedFd,
    pub files: FileThreads,
    /// By socket.
    watches: Vec<Watch>,
    events: Vec<libc::epoll_event>,
    done: Vec<Completion>,
}

impl Epoll {
    pub fn new() -> io::Result<Epoll> {
        let (epoll, files) = (epoll::create(CreateFlags::CLOEXEC)?, FileThreads::new()?);
        epoll::add(&epoll, &files.doorbell, EventData::new_u64(DOORBELL), EventFlags::IN | EventFlags::ET)?;
        Ok(Epoll {
            epoll,
            files,
            watches: Vec::new(),
            events: Vec::with_capacity(MAX_EVENTS),
            done: Vec::new(),
        })
    }

    pub fn has_submissions(&self) -> bool {
        !self.done.is_empty()
    }

    fn finish(&mut self, socket: SocketId, operation: Operation, result: io::Result<usize>) {
        self.done.push(Completion { socket, operation, result, buffer: None, continues: false });
    }

    /// After an error nothing has changed.
    fn set_watch(&mut self, socket: SocketId, watch: Watch) -> io::Result<()> {
        let (data, interest) = (EventData::new_u64(socket as u64), watch.interest());
        match self.watches[socket].interest().is_empty() {
            true => epoll::add(&self.epoll, watch.fd(), data, interest)?,
            false if interest.is_empty() => epoll::delete(&self.epoll, watch.fd())?,
            false => epoll::modify(&self.epoll, watch.fd(), data, interest)?,
        }
        self.watches[socket] = watch;
        Ok(())
    }

    fn begin(&mut self, socket: SocketId, fd: RawFd, operation: Operation) {
        self.watches.resize(self.watches.len().max(socket + 1), Watch::default());
        let watch = match operation {
            Operation::Receive => Watch { fd, is_receiving: true, ..self.watches[socket] },
            _ => Watch { fd, awaits_room: Some(operation), ..self.watches[socket] },
        };
        if let Err(error) = self.set_watch(socket, watch) {
            self.finish(socket, operation, Err(error));
        }
    }

    /// Does nothing unless the operation is under way.
    fn end(&mut self, socket: SocketId, operation: Operation, result: io::Result<usize>) {
        let watch = match self.watches.get(socket) {
            Some(&watch) if operation == Operation::Receive && watch.is_receiving => {
                Watch { is_receiving: false, ..watch }
            }
            Some(&watch) if watch.awaits_room == Some(operation) => Watch { awaits_room: None, ..watch },
            _ => return,
        };
        self.set_watch(socket, watch).expect("epoll has the socket");
        self.finish(socket, operation, result);
    }

    pub fn receive(&mut self, socket: SocketId, fd: RawFd) {
        self.begin(socket, fd, Operation::Receive);
    }

    /// With no room, it completes with nothing sent once there is some.
    pub fn send(&mut self, id: SocketId, socket: &Socket, output: &Output) {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let result = if output.chunk().len() == output.len() {
            socket.send_with_flags(output.chunk(), flags)
        } else {
            let mut chunks = [IoSlice::new(&[]); MAX_SLICES];
            let count = output.chunks_vectored(&mut chunks);
            socket.send_vectored_with_flags(&chunks[..count], flags)
        };
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.begin(id, socket.as_raw_fd(), Operation::Send)
            }
            result => self.finish(id, Operation::Send, result),
        }
    }

    pub fn connect(&mut self, id: SocketId, socket: &Socket, address: &SockAddr) {
        match socket.set_nonblocking(true).and_then(|()| socket.connect(address)) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {
                self.begin(id, socket.as_raw_fd(), Operation::Connect)
            }
            result => self.finish(id, Operation::Connect, result.map(|()| 0)),
        }
    }

    pub fn cancel(&mut self, socket: SocketId, operation: Operation) {
        self.end(socket, operation, Err(Errno::CANCELED.into()));
    }

    pub fn watch_doorbell(&mut self, fd: RawFd) {
        // SAFETY: a mailbox outlives its ring.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        epoll::add(&self.epoll, fd, EventData::new_u64(DOORBELL), EventFlags::IN | EventFlags::ET)
            .expect("a new epoll has room");
    }

    pub fn enter(&mut self, sleep: Option<Duration>) {
        if !self.events.is_empty() {
            return;
        }
        let mut sleep = sleep.filter(|_| self.done.is_empty()).unwrap_or_default();
        if !sleep.is_zero() && sleep < SHORT_SLEEP {
            let span = Timespec { tv_sec: 0, tv_nsec: std::mem::take(&mut sleep).subsec_nanos().into() };
            // An interruption only ends the sleep early.
            let _ = poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(&span));
        }
        // rustix may call `epoll_pwait2`, which older kernels and containers' profiles lack.
        let millis = sleep.as_millis().try_into().unwrap_or(i32::MAX);
        // SAFETY: the vector has room for that many.
        let count = unsafe {
            libc::epoll_wait(self.epoll.as_raw_fd(), self.events.as_mut_ptr(), MAX_EVENTS as i32, millis)
        };
        match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
            // SAFETY: the kernel has filled them in.
            Ok(count) => unsafe { self.events.set_len(count) },
            Err(error) => assert!(error.kind() == ErrorKind::Interrupted, "epoll failed: {error}"),
        }
    }

    pub fn has_completions(&mut self) -> bool {
        self.enter(None);
        !self.events.is_empty() || !self.done.is_empty()
    }

    pub fn take_completions(&mut self, inbox: &mut Inbox, completions: &mut Vec<Completion>) {
        // Each socket gets its share, so that none can shut the others out.
        let (share, mut filled) = (MAX_READ.min(INBOX_SIZE / self.events.len().max(1)), 0);
        inbox.starts.clear();
        for index in 0..self.events.len() {
            let (flags, socket) =
                (EventFlags::from_bits_retain(self.events[index].events), self.events[index].u64 as SocketId);
            let Some(&watch) = self.watches.get(socket) else { continue };
            let has = |ready| flags.intersects(ready | EventFlags::ERR | EventFlags::HUP);
            match watch.awaits_room.filter(|_| has(EventFlags::OUT)) {
                Some(Operation::Connect) => {
                    let result = sockopt::socket_error(watch.fd()).flatten();
                    self.end(socket, Operation::Connect, result.map(|()| 0).map_err(io::Error::from));
                }
                Some(operation) => self.end(socket, operation, Ok(0)),
                None => {}
            }
            if !watch.is_receiving || !has(EventFlags::IN) {
                continue;
            }
            match recv(watch.fd(), &mut inbox.memory[filled..][..share], RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) => {
                    let buffer = Some(inbox.starts.len() as u16);
                    self.done.push(Completion {
                        socket,
                        operation: Operation::Receive,
                        result: Ok(len),
                        buffer,
                        continues: true,
                    });
                    inbox.starts.push(filled);
                    filled += len;
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                end => self.end(socket, Operation::Receive, end.map(|_| 0).map_err(io::Error::from)),
            }
        }
        self.events.clear();
        while let Ok((number, result)) = self.files.done.try_recv() {
            self.finish(number, Operation::Log, result);
        }
        completions.append(&mut self.done);
    }
}
