//! Turns the input of runnable connections into the next batch.
//!
//! Data commands are collected. Any other command runs only once its connection's earlier commands have
//! finished, which keeps replies in order with no bookkeeping: it ends the connection's run, and is
//! parsed again for the next batch.

use std::mem;

use super::clients::{OUTPUT_HIGH_WATER, State};
use super::work::Work;
use super::{Host, Shard};
use crate::commands::{Command, Error, Flags, Handler, Next, Outcome, SessionCall};
use crate::order::Batch;
use crate::protocol::{Args, Output, Reply};
use crate::replication::SocketId;

/// These bound the time between two looks at the sockets, and one connection's share of it.
const COMMANDS_PER_BATCH: usize = 256;
const COMMANDS_PER_RUN: usize = 128;
const BYTES_PER_BATCH: usize = 1 << 20;

/// Why a connection's run ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    NoWholeCommand,
    /// It has more to run in a later batch.
    Yielded,
    Congested,
    /// It is blocked or leaving.
    Held,
    /// Its next command needs a batch to itself.
    NeedsBarrier,
    /// The batch is that one command.
    AtBarrier,
}

impl<H: Host> Shard<H> {
    pub(super) fn gather(&mut self) -> Option<Work> {
        if self.runnable.is_empty() {
            return None;
        }
        let (mut batch, mut parsed) = (mem::take(&mut self.spare_batch), 0);
        while parsed < COMMANDS_PER_BATCH
            && batch.bytes < BYTES_PER_BATCH
            && let Some(socket) = self.runnable.pop_front()
        {
            let Some(client) =
                self.clients.get_mut(socket).filter(|client| matches!(client.state, State::Runnable))
            else {
                continue;
            };
            client.state = State::Idle;
            if client.is_leaving() {
                continue;
            }
            client.session.last_active = self.now.moment;
            let (ops_before, mut used) = (batch.len(), 0);
            let stop = self.read_run(socket, &mut batch, &mut used, &mut parsed);
            let client = &mut self.clients[socket];
            let input = client.input.take(used);
            if batch.len() > ops_before {
                batch.end_run(socket, input);
                client.state = State::Running;
            } else {
                self.settle(socket, stop);
            }
            self.pace_reading(socket, !matches!(stop, Stop::NoWholeCommand | Stop::Congested));
            match stop {
                Stop::AtBarrier => return Some(Work::ServerCommand(batch)),
                Stop::NeedsBarrier => break,
                _ => {}
            }
        }
        if batch.is_empty() {
            batch.clear();
            self.spare_batch = batch;
            return None;
        }
        Some(Work::Commands(batch))
    }

    /// For a connection that put nothing in the batch.
    fn settle(&mut self, socket: SocketId, stop: Stop) {
        let client = &mut self.clients[socket];
        match stop {
            Stop::NoWholeCommand if client.hung_up => client.leave_after(Next::Close),
            Stop::Congested => client.state = State::Congested,
            Stop::Yielded => self.resume_client(socket),
            Stop::NeedsBarrier => {
                client.state = State::Runnable;
                self.runnable.push_front(socket);
            }
            _ => {}
        }
        self.clients.mark_dirty(socket);
    }

    /// `used` counts the bytes of input that were consumed, and `parsed` the requests.
    #[inline]
    fn read_run(
        &mut self,
        socket: SocketId,
        batch: &mut Batch,
        used: &mut usize,
        parsed: &mut usize,
    ) -> Stop {
        let (ops_before, max_bulk) = (batch.len(), self.node.config.max_bulk_len);
        for _ in 0..COMMANDS_PER_RUN {
            let (client, has_ops) = (&mut self.clients[socket], batch.len() > ops_before);
            if !has_ops && client.sender.queued.len() >= OUTPUT_HIGH_WATER {
                return Stop::Congested;
            }
            if *used > BYTES_PER_BATCH {
                break;
            }
            let first_span = batch.spans.len();
            let request = match client.parser.parse(
                &client.input,
                *used,
                max_bulk,
                &mut batch.spans,
                &mut batch.unquoted,
            ) {
                Ok(Some(request)) => request,
                Ok(None) => return Stop::NoWholeCommand,
                Err(_) if has_ops => break,
                Err(error) => {
                    Reply::new(&mut client.sender.queued, client.session.protocol).error(Error::new(error));
                    client.leave_after(Next::Close);
                    self.stats.errors += 1;
                    return Stop::Held;
                }
            };
            *parsed += 1;
            let words = Args::new(
                if request.inline { &batch.unquoted } else { &client.input },
                &batch.spans[first_span..],
            );
            if words.is_empty() {
                *used = request.end;
                continue;
            }
            let resolved = self.resolver.resolve(words);
            let handler = resolved.as_ref().ok().and_then(|command| command.handler);
            let must_wait = match handler {
                Some(Handler::Data(_)) => None,
                _ if has_ops => Some(Stop::Yielded),
                Some(Handler::Server(_)) if !batch.is_empty() => Some(Stop::NeedsBarrier),
                _ => None,
            };
            if let Some(stop) = must_wait {
                batch.spans.truncate(first_span);
                return stop;
            }
            *used = request.end;
            if let Ok(command) = resolved {
                client.session.last_command = command.name;
                self.stats.commands += 1;
            }
            match (resolved, handler) {
                (Ok(command), Some(Handler::Data(_))) => {
                    batch.push(command, first_span, request.inline, &mut client.session)
                }
                (Ok(command), Some(Handler::Server(_))) => {
                    batch.push(command, first_span, request.inline, &mut client.session);
                    return Stop::AtBarrier;
                }
                (resolved, _) => {
                    let goes_on = self.run_alone(socket, resolved, batch, first_span, request.inline);
                    batch.spans.truncate(first_span);
                    if !goes_on {
                        return Stop::Held;
                    }
                }
            }
        }
        Stop::Yielded
    }

    /// Runs a command that needs only its connection, or refuses one. Returns whether more may follow.
    fn run_alone(
        &mut self,
        socket: SocketId,
        resolved: Outcome<&'static Command>,
        batch: &Batch,
        first_span: usize,
        inline: bool,
    ) -> bool {
        let client = &mut self.clients[socket];
        let words =
            Args::new(if inline { &batch.unquoted } else { &client.input }, &batch.spans[first_span..]);
        let muted = client.session.take_mute()
            && !resolved.as_ref().is_ok_and(|command| command.flags.contains(Flags::NEVER_MUTED));
        let (mut unheard, mut next, protocol) = (Output::default(), Next::Continue, client.session.protocol);
        let output = if muted { &mut unheard } else { &mut client.sender.queued };
        let outcome = match resolved {
            // A web page can make a browser post to this port, with commands in the body.
            Err(_) if [&b"post"[..], b"host:"].iter().any(|http| http.eq_ignore_ascii_case(words.at(0))) => {
                tracing::warn!(
                    "Client {} is disconnected: it sent an HTTP request",
                    client.session.peer.remote
                );
                next = Next::Close;
                Ok(())
            }
            Err(error) => Err(error),
            Ok(command) => {
                let Some(Handler::Session(handler)) = command.handler else {
                    unreachable!("the others are batched")
                };
                let (args, reply) = (words.after(command.name_words()), Reply::new(output, protocol));
                let (session, node) = (&mut client.session, &*self.node);
                let mut call =
                    SessionCall { command, args, reply, session, node, now: self.now, next: &mut next };
                command.refusal(node).map_or_else(|| handler(&mut call), Err)
            }
        };
        if let Err(error) = outcome {
            Reply::new(output, protocol).error(error);
            self.stats.errors += 1;
        }
        match next {
            Next::Continue => return true,
            Next::Wait { replicas, timeout } => return self.wait(socket, replicas, timeout, muted),
            Next::StopServer => self.host.stop_server(),
            Next::Close | Next::Link { .. } => {}
        }
        client.leave_after(next);
        false
    }
}
