//! A shard's main task: completions and mail in, one turn, sends out, and sleep when there is nothing.

use std::fmt::Display;
use std::io;

use super::busy_poll::BusyPoll;
use super::clock;
use super::driver::{DetachedSocket, Driver, Event};
use super::listener::{self, AcceptedSocket};
use super::mailbox::Mail;
use super::ring::{Completion, Operation};
use super::tls::Session;
use crate::base::memory::{self, Collector};
use crate::config::Config;
use crate::net::{Peer, SocketId};
use crate::protocol::Output;
use crate::shard::{Shard, ShardIo};

pub async fn run(mut shard: Shard<Driver>) {
    memory::tune();
    let (mut busy_poll, mut collector) = (BusyPoll::default(), Collector::default());
    while !shard.io.env.host.is_stopping {
        enter_ring(&mut shard, &mut busy_poll);
        take_events(&mut shard.io);
        shard.turn();
        collector.poll(shard.io.now().moment);
    }
    shard.io.env.host.ring.enter(None);
    // The kernel may still be sending from its buffers, and freeing the keys would only delay the exit.
    std::mem::forget(shard);
}

fn enter_ring(shard: &mut Shard<Driver>, busy_poll: &mut BusyPoll) {
    let rests_until = shard.rest();
    let is_in_snapshot = shard.can_feed_snapshot();
    let driver = &mut shard.io.env.host;
    // A snapshot never runs out of work, and would keep the core from a shard that this one waits for.
    if is_in_snapshot {
        driver.ring.enter(None);
        if !driver.ring.has_completions() && !driver.mailbox().is_called() {
            std::thread::yield_now();
        }
        return;
    }
    // Sends complete at once, so with any to submit there would be no sleep to announce.
    let Some(until) = rests_until.filter(|_| !driver.ring.has_submissions()) else {
        return driver.ring.enter(None);
    };
    let idle_since = clock::moment();
    let has_work = || driver.ring.has_completions() || driver.mailbox().is_called();
    if busy_poll.watch(idle_since, until, has_work) || !driver.mailbox().fall_asleep() {
        return driver.ring.enter(None);
    }
    driver.ring.enter(Some(until.since(clock::moment())));
    busy_poll.note_sleep(idle_since);
    shard.io.count_sleep(shard.io.env.host.mailbox().is_called());
}

pub fn take_events(shard: &mut ShardIo<Driver>) {
    let mail = shard.env.host.mailbox().wake_up();
    let (mut buffers, mut completions) =
        shard.env.host.receiver.take().expect("handing over a completion runs no command");
    shard.env.host.ring.take_completions(&mut completions);
    shard.set_now(clock::now());
    let is_starved = |completion: &&Completion| {
        completion.result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENOBUFS))
    };
    buffers.meet_demand(completions.iter().filter(is_starved).count());
    for completion in completions.drain(..) {
        let socket = completion.socket;
        if completion.operation == Operation::Log {
            let io = shard.env.host.log_ios.finish(socket);
            shard.handle_log_io(io, completion.result);
            continue;
        }
        if let Some(buffer) = completion.buffer {
            buffers.consume(buffer, *completion.result.as_ref().unwrap_or(&0), |bytes| {
                Driver::handle_received(shard, socket, bytes)
            });
        }
        #[allow(unsafe_code)]
        // SAFETY: it has just been taken from the driver's ring.
        let event = unsafe { shard.env.host.complete(completion) };
        dispatch(shard, socket, event);
    }
    shard.env.host.receiver = Some((buffers, completions));
    for _ in 0..mail {
        let Some(mail) = shard.env.host.mailbox().take() else { break };
        open(shard, mail);
        if shard.has_change_to_adopt() {
            // The turn may leave it at rest, with mail unread.
            return shard.env.host.mailbox().wake();
        }
    }
}

#[inline]
fn dispatch(shard: &mut ShardIo<Driver>, socket: SocketId, event: Option<Event>) {
    match event {
        None => {}
        Some(Event::Sent) => shard.handle_sent(socket),
        Some(Event::Connected(peer, host)) => match finish_dial(shard, socket, peer, &host) {
            Ok(()) => shard.handle_connected(socket, peer),
            Err(error) => shard.handle_closed(socket, Some(&error)),
        },
        Some(Event::Closed(error)) => {
            shard.handle_closed(socket, error.as_ref().map(|error| error as &dyn Display))
        }
    }
}

fn open(shard: &mut ShardIo<Driver>, mail: Mail) {
    match mail {
        Mail::Shard(message) => shard.handle_message(message),
        Mail::Accepted(accepted) => {
            if let Err(error) = set_up_accepted(shard, accepted) {
                tracing::warn!("Cannot set up a new connection: {error}");
            }
        }
        Mail::Link(detached, replica) => {
            let socket = shard.env.host.adopt(detached);
            shard.handle_link(socket, replica);
        }
        Mail::Resolved(socket, addresses) => {
            let event = shard.env.host.handle_resolved(socket, addresses);
            dispatch(shard, socket, event);
        }
        Mail::Stop => shard.env.host.is_stopping = true,
    }
}

fn set_up_accepted(
    shard: &mut ShardIo<Driver>,
    AcceptedSocket { socket, peer, uses_tls, mut permit }: AcceptedSocket,
) -> io::Result<()> {
    let config = &shard.server().config;
    listener::keep_alive(&socket, peer, config.tcp_keepalive)?;
    let tls =
        uses_tls.then(|| config.tls.accept().map(Session::new)).transpose().map_err(io::Error::other)?;
    let is_client = permit.admit_client(config.max_clients);
    let socket =
        shard.env.host.adopt(DetachedSocket { permit: Some(permit), socket, tls, unsent: Output::default() });
    shard.handle_accepted(socket, peer, is_client);
    Ok(())
}

/// What the shard sends meanwhile waits for the handshake, whose failure it hears as a closed socket.
fn finish_dial(shard: &mut ShardIo<Driver>, socket: SocketId, peer: Peer, host: &str) -> io::Result<()> {
    let Config { tls, tcp_keepalive, .. } = &shard.server().config;
    let (session, keepalive) =
        (tls.for_replication.then(|| tls.connect(host).map(Session::new)), *tcp_keepalive);
    shard.env.host.configure_dialed(socket, peer, keepalive, session.transpose().map_err(io::Error::other)?)
}
