//! A thread's sockets on its ring: for a shard, the real `Host`.
//!
//! A socket's record, with the bytes being sent from it, stays until the kernel has finished every
//! operation on it, however early the shard closes it. TLS ends here: the shard sees plain bytes.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{mem, thread};

use bytes::Buf;

use slab::Slab;
use socket2::{SockAddr, Socket};

use super::events::{self, SocketOwner};
use super::group::GroupThread;
use super::limiter::Permit;
use super::log_io::LogIos;
use super::mailbox::{Mail, Mailbox};
use super::ring::{Buffers, Completion, Operation, Ring, SendHeader};
use super::source::Source;
use super::storage::{DiskHandle, StartOutcome};
use super::tls::Session;
use super::{blocking_connection, clock, listener};
use crate::base::time::Moment;
use crate::commands::Dialer;
use crate::control::{DiskJob, ServerState};
use crate::log::LogIo;
use crate::net::{Endpoint, Network, Peer, SocketId};
use crate::protocol::Output;
use crate::replication::Replica;
use crate::shard::{Host, Message, Parcel, ShardIo};
use crate::store::{Garbage, ShardId};

/// What a completion means to the shard.
pub enum Event {
    /// With the host that was dialed.
    Connected(Peer, String),
    Sent,
    Closed(Option<io::Error>),
}

pub struct Driver {
    /// First, so that it is closed before the bytes that it sends from are dropped.
    pub ring: Ring,
    /// Out while events are being handed to the shard.
    pub receiver: Option<(Buffers, Vec<Completion>)>,
    pub is_stopping: bool,
    id: ShardId,
    wiring: Wiring,
    pub log_ios: LogIos,
    sockets: Slab<Connection>,
    /// Where TLS is decrypted to.
    plain: Vec<u8>,
    quiet_about_tls_until: Moment,
}

/// How a thread with a ring reaches the rest of the server.
#[derive(Clone)]
pub struct Wiring {
    /// By shard, and then that of the group's thread.
    pub mailboxes: Arc<[Mailbox]>,
    pub uses_epoll: bool,
    pub disk: DiskHandle,
    pub source: Source,
    pub garbage: mpsc::Sender<Garbage>,
    /// Where a cluster's threads reach this server.
    pub own_address: Option<Endpoint>,
    pub group: Arc<GroupThread>,
}

impl Wiring {
    pub fn group_index(&self) -> usize {
        self.mailboxes.len() - 1
    }
}

/// A connection that no shard has at present.
pub struct DetachedSocket {
    pub permit: Option<Permit>,
    pub socket: Socket,
    pub tls: Option<Box<Session>>,
    /// Records that the TLS session has made and the socket has not taken.
    pub unsent: Output,
}

#[derive(Default)]
struct Connection {
    /// Dropped before the socket, so a peer that has seen the close finds its place free.
    permit: Option<Permit>,
    socket: Option<Socket>,
    tls: Option<Box<Session>>,
    state: SocketState,
    outgoing: Output,
    header: SendHeader,
    dial: Option<Box<Dial>>,
    wants_bytes: bool,
    is_at_end: bool,
    is_receiving: bool,
    is_sending: bool,
}

#[derive(Default)]
enum SocketState {
    #[default]
    Open,
    Closed,
    HandedOver(ShardId, Option<Arc<Replica>>),
}

/// Present while a name is being looked up or an address tried.
#[derive(Default)]
struct Dial {
    host: String,
    trying: Option<SockAddr>,
    untried: std::vec::IntoIter<SocketAddr>,
}

impl Connection {
    fn fd(&self) -> i32 {
        self.socket.as_ref().expect("the socket has been opened").as_raw_fd()
    }
}

impl Driver {
    pub fn new(id: ShardId, wiring: Wiring) -> io::Result<Driver> {
        let (mut ring, buffers) = Ring::new(wiring.uses_epoll)?;
        ring.watch_doorbell(wiring.mailboxes[id].doorbell());
        let receiver = Some((buffers, Vec::new()));
        Ok(Driver {
            ring,
            receiver,
            is_stopping: false,
            id,
            wiring,
            log_ios: LogIos::default(),
            sockets: Slab::new(),
            plain: Vec::new(),
            quiet_about_tls_until: Moment::default(),
        })
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.wiring.mailboxes[self.id]
    }

    pub fn adopt(
        &mut self,
        DetachedSocket { permit, socket, tls, unsent: outgoing }: DetachedSocket,
    ) -> SocketId {
        let id = self.sockets.insert(Connection {
            permit,
            socket: Some(socket),
            tls,
            outgoing,
            ..Connection::default()
        });
        self.set_reading(id, true);
        self.send_records(id);
        id
    }

    /// For a socket that has just connected, before the shard hears of it.
    pub fn configure_dialed(
        &mut self,
        id: SocketId,
        peer: Peer,
        keepalive: Duration,
        tls: Option<Box<Session>>,
    ) -> io::Result<()> {
        let connection = &mut self.sockets[id];
        listener::keep_alive(connection.socket.as_ref().expect("it connected"), peer, keepalive)?;
        connection.tls = tls;
        self.send_records(id);
        Ok(())
    }

    #[inline]
    pub fn handle_received(owner: &mut impl SocketOwner, id: SocketId, bytes: &[u8]) {
        match &owner.driver().sockets[id] {
            Connection { tls: Some(_), .. } => Driver::handle_records(owner, id, bytes),
            Connection { state: SocketState::Open, .. } if !bytes.is_empty() => owner.handle_bytes(id, bytes),
            _ => {}
        }
    }

    /// A session that is being handed over must still see every record, or it could read no later one.
    fn handle_records(owner: &mut impl SocketOwner, id: SocketId, bytes: &[u8]) {
        let mut plain = mem::take(&mut owner.driver().plain);
        let end = owner.driver().sockets[id].tls.as_mut().and_then(|tls| tls.decrypt(bytes, &mut plain));
        if owner.driver().is_open(id) && !plain.is_empty() {
            owner.handle_bytes(id, &plain);
        }
        plain.clear();
        owner.driver().plain = plain;
        if !owner.driver().is_open(id) {
            return;
        }
        owner.driver().send_records(id);
        if let Some(error) = end {
            error.iter().for_each(|error| owner.driver().report_tls_failure(id, error));
            owner.handle_closed(id, error.as_ref().map(|error| error as &dyn Display));
        }
    }

    /// Once a second at most, as anyone who can reach the port can cause it. The follower reports its own.
    fn report_tls_failure(&mut self, id: SocketId, error: &io::Error) {
        let (Connection { permit, socket, .. }, now) = (&self.sockets[id], clock::moment());
        let peer = socket.as_ref().and_then(|socket| socket.peer_addr().ok()?.as_socket());
        if let Some(peer) = peer.filter(|_| permit.is_some() && now >= self.quiet_about_tls_until) {
            self.quiet_about_tls_until = now + Duration::from_secs(1);
            tracing::warn!("TLS with {peer} failed: {error}");
        }
    }

    /// Starts sending whatever a TLS session has ready, unless a send is under way.
    fn send_records(&mut self, id: SocketId) {
        if let Connection { tls: Some(tls), is_sending: false, outgoing, .. } = &mut self.sockets[id] {
            tls.encrypt(outgoing);
            if !outgoing.is_empty() {
                self.start_send(id);
            }
        }
    }

    pub fn is_open(&self, id: SocketId) -> bool {
        matches!(self.sockets[id].state, SocketState::Open)
    }

    /// The bytes of a receive must have been passed on first.
    ///
    /// # Safety
    /// `completion` must be as this driver's ring gave it, since the memory of its operation is freed.
    #[inline]
    pub unsafe fn complete(&mut self, completion: Completion) -> Option<Event> {
        let id = completion.socket;
        let event = match completion.operation {
            Operation::Receive if completion.continues => return None,
            Operation::Receive => self.complete_receive(id, completion.result),
            Operation::Send => self.complete_send(id, completion.result),
            Operation::Connect => self.complete_connect(id, completion.result.map(drop)),
            Operation::Doorbell if !completion.continues => {
                self.ring.watch_doorbell(self.mailbox().doorbell());
                return None;
            }
            Operation::Doorbell | Operation::Cancel | Operation::Log => return None,
        };
        self.unless_closed(id, event)
    }

    fn complete_receive(&mut self, id: SocketId, result: io::Result<usize>) -> Option<Event> {
        let connection = &mut self.sockets[id];
        let event = match result {
            Ok(0) => Some(Event::Closed(None)),
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::ECANCELED)) => {
                Some(Event::Closed(Some(error)))
            }
            _ => None,
        };
        (connection.is_receiving, connection.is_at_end) = (false, event.is_some());
        self.arm_receive(id);
        event
    }

    fn arm_receive(&mut self, id: SocketId) {
        let connection = &mut self.sockets[id];
        if connection.wants_bytes && !connection.is_receiving && !connection.is_at_end {
            connection.is_receiving = true;
            self.ring.receive(id, connection.fd());
        }
    }

    #[inline]
    fn complete_send(&mut self, id: SocketId, result: io::Result<usize>) -> Option<Event> {
        let connection = &mut self.sockets[id];
        connection.is_sending = false;
        match result {
            Ok(sent) => connection.outgoing.advance(sent),
            // What is left goes along with a socket that is handed over.
            Err(error) if error.raw_os_error() == Some(libc::ECANCELED) => return None,
            Err(error) => {
                connection.outgoing.clear();
                return Some(Event::Closed(Some(error)));
            }
        }
        if connection.outgoing.is_empty() {
            let Some(tls) = &mut connection.tls else { return Some(Event::Sent) };
            let event = tls.has_sent_output().then_some(Event::Sent);
            if self.is_open(id) {
                self.send_records(id);
            }
            return event;
        }
        if self.is_open(id) {
            self.start_send(id);
        }
        None
    }

    #[inline]
    fn start_send(&mut self, id: SocketId) {
        let connection = &mut self.sockets[id];
        let socket = connection.socket.as_ref().expect("the socket has been opened");
        connection.is_sending = true;
        // SAFETY: the bytes and the header are on the heap, and untouched while `is_sending` is set.
        unsafe { self.ring.send(id, socket, &connection.outgoing, &mut connection.header) };
    }

    pub fn handle_resolved(&mut self, id: SocketId, addresses: io::Result<Vec<SocketAddr>>) -> Option<Event> {
        // The kernel may still read an address that is being tried.
        let dial = self.sockets[id].dial.as_mut().filter(|dial| dial.trying.is_none());
        let dial = dial.expect("it is being looked up");
        let failure = addresses.map_or_else(
            |error| error,
            |addresses| {
                dial.untried = addresses.into_iter();
                io::Error::other("the name has no address")
            },
        );
        let event = self.complete_connect(id, Err(failure));
        self.unless_closed(id, event)
    }

    /// After a failure it tries the next address, if there is one.
    fn complete_connect(&mut self, id: SocketId, result: io::Result<()>) -> Option<Event> {
        let is_open = self.is_open(id);
        let connection = &mut self.sockets[id];
        let mut dial = connection.dial.take().filter(|_| is_open)?;
        let mut failure = match result
            .and_then(|()| listener::prepare(connection.socket.as_ref().expect("it connected")))
        {
            Ok(peer) => {
                self.set_reading(id, true);
                return Some(Event::Connected(peer, dial.host));
            }
            Err(error) => error,
        };
        while let Some(address) = dial.untried.next() {
            match self.wiring.source.socket_for(address) {
                Ok(socket) => {
                    let socket = connection.socket.insert(socket);
                    let address = connection.dial.insert(dial).trying.insert(address.into());

                    // SAFETY: the address is on the heap, and stays until this completes.
                    unsafe { self.ring.connect(id, socket, address) };
                    return None;
                }
                Err(error) => failure = error,
            }
        }
        Some(Event::Closed(Some(failure)))
    }

    #[inline]
    fn unless_closed(&mut self, id: SocketId, event: Option<Event>) -> Option<Event> {
        if self.is_open(id) {
            return event;
        }
        self.release_if_quiet(id);
        None
    }

    fn retire(&mut self, id: SocketId, state: SocketState) {
        self.set_reading(id, false);
        let connection = &mut self.sockets[id];
        connection.state = state;
        for (operation, is_under_way) in
            [(Operation::Send, connection.is_sending), (Operation::Connect, connection.dial.is_some())]
        {
            if is_under_way {
                self.ring.cancel(id, operation);
            }
        }
        self.release_if_quiet(id);
    }

    fn release_if_quiet(&mut self, id: SocketId) {
        let connection = &self.sockets[id];
        if connection.is_receiving || connection.is_sending || connection.dial.is_some() {
            return;
        }
        match self.sockets.remove(id) {
            Connection {
                state: SocketState::HandedOver(to, replica),
                socket: Some(socket),
                mut permit,
                tls,
                outgoing,
                ..
            } => {
                permit.iter_mut().for_each(Permit::release_client);
                self.wiring.mailboxes[to]
                    .post(Mail::Link(DetachedSocket { permit, socket, tls, unsent: outgoing }, replica));
            }
            Connection { socket: Some(socket), tls: Some(mut tls), permit, mut outgoing, .. } => {
                drop(permit);
                tls.close(&mut outgoing);
                // A courtesy to a peer that is reading. Nothing waits for one that is not.
                let _ = socket.send_with_flags(outgoing.chunk(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
            }
            _ => {}
        }
    }
}

impl Network for Driver {
    fn dial(&mut self, to: &Endpoint) -> SocketId {
        let dial = Some(Box::new(Dial { host: to.host.clone(), ..Dial::default() }));
        let id = self.sockets.insert(Connection { dial, ..Connection::default() });
        let (mailboxes, own, Endpoint { host, port }) = (self.wiring.mailboxes.clone(), self.id, to.clone());
        let deliver = move |addresses| mailboxes[own].post(Mail::Resolved(id, addresses));
        match host.parse::<IpAddr>() {
            Ok(ip) => deliver(Ok(vec![SocketAddr::new(ip, port)])),
            Err(_) => {
                let look_up = move || deliver((host, port).to_socket_addrs().map(Vec::from_iter));
                if let Err(error) = thread::Builder::new().name("lookup".into()).spawn(look_up) {
                    self.mailbox().post(Mail::Resolved(id, Err(error)));
                }
            }
        }
        id
    }

    #[inline]
    fn send(&mut self, id: SocketId, output: &mut Output) {
        let connection = &mut self.sockets[id];
        if let Some(tls) = &mut connection.tls {
            tls.take_output(output);
            return self.send_records(id);
        }
        assert!(!connection.is_sending, "the last send has not completed");
        mem::swap(&mut connection.outgoing, output);
        self.start_send(id);
    }

    fn set_reading(&mut self, id: SocketId, reading: bool) {
        let connection = &mut self.sockets[id];
        if mem::replace(&mut connection.wants_bytes, reading) && !reading && connection.is_receiving {
            self.ring.cancel(id, Operation::Receive);
        }
        self.arm_receive(id);
    }

    fn close(&mut self, id: SocketId) {
        self.retire(id, SocketState::Closed);
    }
}

impl Host for Driver {
    const DIALER: Dialer = blocking_connection::dial;

    fn post(&mut self, to: ShardId, message: Message) {
        self.wiring.mailboxes[to].post(Mail::Shard(message));
    }

    fn wake(&mut self, shard: ShardId) {
        self.wiring.mailboxes[shard].wake();
    }

    fn hand_over(&mut self, id: SocketId, to: ShardId, replica: Arc<Replica>) {
        self.retire(id, SocketState::HandedOver(to, Some(replica)));
    }

    fn hand_to_group(&mut self, id: SocketId) {
        self.retire(id, SocketState::HandedOver(self.wiring.group_index(), None));
    }

    fn is_quiet(&self, id: SocketId) -> bool {
        let Connection { is_receiving, is_sending, is_at_end, outgoing, .. } = &self.sockets[id];
        !(is_receiving | is_sending | is_at_end) && outgoing.is_empty()
    }

    fn detach(&mut self, id: SocketId) -> Parcel {
        assert!(self.is_quiet(id), "the kernel may still use its record");
        let Connection { permit, socket, tls, outgoing, .. } = self.sockets.remove(id);
        Box::new(DetachedSocket { permit, socket: socket.expect("it was accepted"), tls, unsent: outgoing })
    }

    fn attach(&mut self, socket: Parcel) -> SocketId {
        self.adopt(*socket.downcast().expect("a driver has detached it"))
    }

    fn show_group(&mut self, server: &Arc<ServerState>, is_urgent: bool) {
        self.wiring.group.show(server, is_urgent, &self.wiring);
    }

    fn dispose(&mut self, garbage: Garbage) {
        crate::base::memory::PENDING_FREES.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.wiring.garbage.send(garbage).expect("the thread that frees it never ends");
    }

    fn take_events(shard: &mut ShardIo<Driver>) {
        shard.env.host.ring.enter(None);
        events::take_events(shard);
    }

    fn cpu_time(&self) -> std::time::Duration {
        super::clock::thread_cpu_time()
    }

    fn stop_server(&mut self) {
        self.wiring.disk.announce_stopped();
    }

    fn begin_serving(&mut self) {
        self.wiring.disk.announce_started(StartOutcome::Serving);
    }

    fn start_log_io(&mut self, io: LogIo) {
        self.log_ios.start(io, &mut self.ring);
    }

    fn start_disk_job(&mut self, job: DiskJob) {
        self.wiring.disk.disk_worker.start(job);
    }
}
