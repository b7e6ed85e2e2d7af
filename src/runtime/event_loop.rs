//! A shard's main task: completions and mail in, one turn, sends out, and sleep when there is nothing.

use std::fmt::Display;
use std::io;

use super::busy_poll::BusyPoll;
use super::clock;
use super::driver::{DetachedSocket, Driver};
use super::events::{SocketOwner, take_events};
use super::governor::LoadReporter;
use super::listener::{self, AcceptedSocket};
use super::mailbox::Mail;

use super::tls::Session;
use crate::base::memory::{self, Collector};
use crate::base::time::Now;
use crate::config::Config;
use crate::log::LogIo;
use crate::net::{Peer, SocketId};
use crate::protocol::Output;
use crate::shard::{Shard, ShardIo};

pub async fn run(mut shard: Shard<Driver>, mut load: LoadReporter) {
    memory::tune();
    let (mut busy_poll, mut collector) = (BusyPoll::default(), Collector::default());
    while !shard.io.env.host.is_stopping {
        enter_ring(&mut shard, &mut busy_poll);
        take_events(&mut shard.io);
        shard.turn();
        collector.poll(shard.io.now().moment);
        load.poll(busy_poll.watched, shard.io.server().config.always_spreads, shard.io.now().moment);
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

impl SocketOwner for ShardIo<Driver> {
    #[inline]
    fn driver(&mut self) -> &mut Driver {
        &mut self.env.host
    }

    fn config(&self) -> &Config {
        &self.server().config
    }

    #[inline]
    fn set_now(&mut self, now: Now) {
        ShardIo::set_now(self, now);
    }

    fn handle_connected(&mut self, socket: SocketId, peer: Peer) {
        ShardIo::handle_connected(self, socket, peer);
    }

    #[inline]
    fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8]) {
        ShardIo::handle_bytes(self, socket, bytes);
    }

    #[inline]
    fn handle_sent(&mut self, socket: SocketId) {
        ShardIo::handle_sent(self, socket);
    }

    fn handle_closed(&mut self, socket: SocketId, error: Option<&dyn Display>) {
        ShardIo::handle_closed(self, socket, error);
    }

    #[inline]
    fn handle_log_io(&mut self, io: LogIo, result: io::Result<usize>) {
        ShardIo::handle_log_io(self, io, result);
    }

    #[inline]
    fn handle_mail(&mut self, mail: Mail) -> bool {
        match mail {
            Mail::Shard(message) => self.handle_message(message),
            Mail::Accepted(accepted) => {
                if let Err(error) = set_up_accepted(self, accepted) {
                    tracing::warn!("Cannot set up a new connection: {error}");
                }
            }
            Mail::Link(detached, Some(replica)) => {
                let socket = self.env.host.adopt(detached);
                self.handle_link(socket, replica);
            }
            Mail::Link(_, None) | Mail::Resolved(..) | Mail::Stop => {
                unreachable!("it is for the ring, or the group")
            }
        }
        !self.has_change_to_adopt()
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
