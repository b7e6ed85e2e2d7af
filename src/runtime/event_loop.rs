//! A shard's main task: completions and mail in, one turn, sends out, and sleep when there is nothing.

use std::fmt::Display;
use std::io;

use super::buffers::Buffers;
use super::clock;
use super::driver::{Driver, Event};
use super::mailbox::Mail;
use super::ring::Completion;
use crate::replication::SocketId;
use crate::shard::Shard;

pub struct EventLoop {
    shard: Shard<Driver>,
    buffers: Buffers,
    completions: Vec<Completion>,
    is_stopping: bool,
}

impl EventLoop {
    pub fn new(mut shard: Shard<Driver>) -> io::Result<EventLoop> {
        Ok(EventLoop {
            buffers: shard.host.ring.provide_buffers()?,
            shard,
            completions: Vec::new(),
            is_stopping: false,
        })
    }

    pub async fn run(mut self) {
        while !self.is_stopping {
            self.enter_ring();
            self.take_events();
            self.shard.turn();
        }
        self.shard.host.ring.enter(None);
        // The kernel may still be sending from its buffers, and freeing the keys would only delay the exit.
        std::mem::forget(self);
    }

    fn enter_ring(&mut self) {
        let rests_until = self.shard.rest();
        let driver = &mut self.shard.host;
        // Sends complete at once, so with any to submit there would be no sleep to announce.
        let sleep = rests_until
            .filter(|_| !driver.ring.has_submissions() && driver.mailbox().fall_asleep())
            .map(|until| until.since(clock::moment()));
        driver.ring.enter(sleep);
    }

    fn take_events(&mut self) {
        let mail = self.shard.host.mailbox().wake_up();
        let mut completions = std::mem::take(&mut self.completions);
        self.shard.host.ring.take_completions(&mut completions);
        self.shard.set_now(clock::now());
        for completion in completions.drain(..) {
            let socket = completion.socket;
            if let Some(buffer) = completion.buffer {
                self.buffers.consume(buffer, *completion.result.as_ref().unwrap_or(&0), |bytes| {
                    if self.shard.host.is_open(socket) && !bytes.is_empty() {
                        self.shard.handle_bytes(socket, bytes);
                    }
                });
            }
            let event = self.shard.host.complete(completion);
            self.pass_on(socket, event);
        }
        self.completions = completions;
        for _ in 0..mail {
            let Some(mail) = self.shard.host.mailbox().take() else { break };
            self.open(mail);
        }
    }

    #[inline]
    fn pass_on(&mut self, socket: SocketId, event: Option<Event>) {
        match event {
            None => {}
            Some(Event::Sent) => self.shard.handle_sent(socket),
            Some(Event::Connected(peer)) => self.shard.handle_connected(socket, peer),
            Some(Event::Closed(error)) => {
                self.shard.handle_closed(socket, error.as_ref().map(|error| error as &dyn Display))
            }
        }
    }

    fn open(&mut self, mail: Mail) {
        match mail {
            Mail::Shard(message) => self.shard.handle_message(message),
            Mail::Accepted(socket, peer) => {
                let socket = self.shard.host.adopt(socket);
                self.shard.handle_accepted(socket, peer);
            }
            Mail::Link(socket, replica) => {
                let socket = self.shard.host.adopt(socket);
                self.shard.handle_link(socket, replica);
            }
            Mail::Resolved(socket, addresses) => {
                let event = self.shard.host.handle_resolved(socket, addresses);
                self.pass_on(socket, event);
            }
            Mail::Stop => self.is_stopping = true,
        }
    }
}
