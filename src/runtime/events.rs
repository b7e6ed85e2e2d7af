//! Hands what a ring has completed, and what other threads have posted, to whoever owns the ring's sockets.

use std::fmt::Display;
use std::io;

use super::clock;
use super::driver::{Driver, Event};
use super::mailbox::Mail;
use super::ring::Operation;
use super::tls::Session;
use crate::base::time::Now;
use crate::config::Config;
use crate::log::LogIo;
use crate::net::{Peer, SocketId};

/// What a ring's events are handed to: a shard, or a group's member.
pub trait SocketOwner {
    fn driver(&mut self) -> &mut Driver;
    fn config(&self) -> &Config;
    fn set_now(&mut self, now: Now);
    fn handle_connected(&mut self, socket: SocketId, peer: Peer);
    fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8]);
    fn handle_sent(&mut self, socket: SocketId);
    fn handle_closed(&mut self, socket: SocketId, error: Option<&dyn Display>);
    /// Returns whether it can take more before its next turn.
    fn handle_mail(&mut self, mail: Mail) -> bool;

    fn handle_log_io(&mut self, _io: LogIo, _result: io::Result<usize>) {
        unreachable!("only a shard has a log");
    }
}

pub fn take_events(owner: &mut impl SocketOwner) {
    let driver = owner.driver();
    let mail = driver.mailbox().wake_up();
    let (mut buffers, mut completions) =
        driver.receiver.take().expect("handing over a completion runs no command");
    driver.ring.take_completions(&mut buffers, &mut completions);
    // After the completions, so that a lease which holds at this time holds for the requests in them.
    owner.set_now(clock::now());
    for completion in completions.drain(..) {
        let socket = completion.socket;
        if completion.operation == Operation::Log {
            let io = owner.driver().log_ios.finish(socket);
            owner.handle_log_io(io, completion.result);
            continue;
        }
        if let Some(buffer) = completion.buffer {
            buffers.consume(buffer, *completion.result.as_ref().unwrap_or(&0), |bytes| {
                Driver::handle_received(owner, socket, bytes)
            });
        }
        #[allow(unsafe_code)]
        // SAFETY: it has just been taken from the driver's ring.
        let event = unsafe { owner.driver().complete(completion) };
        dispatch(owner, socket, event);
    }
    owner.driver().receiver = Some((buffers, completions));
    for _ in 0..mail {
        match owner.driver().mailbox().take() {
            None => break,
            Some(Mail::Stop) => owner.driver().is_stopping = true,
            Some(Mail::Resolved(socket, addresses)) => {
                let event = owner.driver().handle_resolved(socket, addresses);
                dispatch(owner, socket, event);
            }
            Some(mail) => {
                if !owner.handle_mail(mail) {
                    // The turn may leave it at rest, with mail unread.
                    return owner.driver().mailbox().wake();
                }
            }
        }
    }
}

#[inline]
fn dispatch(owner: &mut impl SocketOwner, socket: SocketId, event: Option<Event>) {
    match event {
        None => {}
        Some(Event::Sent) => owner.handle_sent(socket),
        Some(Event::Connected(peer, host)) => match finish_dial(owner, socket, peer, &host) {
            Ok(()) => owner.handle_connected(socket, peer),
            Err(error) => owner.handle_closed(socket, Some(&error)),
        },
        Some(Event::Closed(error)) => {
            owner.handle_closed(socket, error.as_ref().map(|error| error as &dyn Display))
        }
    }
}

/// What is sent meanwhile waits for the handshake, whose failure shows as a closed socket.
fn finish_dial(owner: &mut impl SocketOwner, socket: SocketId, peer: Peer, host: &str) -> io::Result<()> {
    let Config { tls, tcp_keepalive, .. } = owner.config();
    let (session, keepalive) =
        (tls.for_replication.then(|| tls.connect(host).map(Session::new)), *tcp_keepalive);
    owner.driver().configure_dialed(socket, peer, keepalive, session.transpose().map_err(io::Error::other)?)
}
