//! Turns the input of runnable connections into the next batch.
//!
//! Data commands are collected. Any other command runs only once its connection's earlier commands have
//! finished, which keeps replies in order with no bookkeeping: it ends the connection's run, and is
//! parsed again for the next batch.

use std::mem;

use super::batch::{Batch, COPIES_BEFORE_WRITE, may_copy_much};
use super::clients::{OUTPUT_HIGH_WATER, State};
use super::pausing::holds_back;
use super::work::Work;
use super::{ControlEvent, Host, Shard};
use crate::commands::{Awaited, Command, Error, Flags, Handler, Next, Refusal, run_session};
use crate::control::Pause;
use crate::net::SocketId;
use crate::protocol::{Args, Output, Reply, check_small};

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
    Paused(Pause),
    /// Its next command needs a batch to itself.
    NeedsBarrier,
    /// The batch is that one command.
    AtBarrier,
}

impl<H: Host> Shard<H> {
    pub(super) fn gather(&mut self) -> Option<Work> {
        self.gather_unless(None)
    }

    /// While a script is busy, only what needs no ticket can run, so no batch comes of this.
    pub(super) fn refuse_while_busy(&mut self) {
        if let Some(kind) = self.server.script.busy_with() {
            let work = self.gather_unless(Some(&Error::busy(kind)));
            assert!(work.is_none(), "a command that is allowed while busy needs a ticket");
        }
    }

    fn gather_unless(&mut self, busy: Option<&Error>) -> Option<Work> {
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
            client.client_state_mut().session.last_active = self.now.moment;
            let (ops_before, mut used) = (batch.len(), 0);
            let stop = self.read_run(socket, &mut batch, &mut used, &mut parsed, busy);
            let client = &mut self.clients[socket];
            let input = client.input.take(used);
            // The rest of a pipeline has waited as long as its first write.
            if !matches!(stop, Stop::Paused(_))
                && (client.input.is_empty() || self.stalling.holds_writes_since.is_none())
            {
                client.paused_since = None;
            }
            if batch.len() > ops_before {
                batch.end_run(socket, input, client.input.len());
                client.state = State::Running;
            } else {
                self.settle(socket, stop);
            }
            self.pace_reading(socket, !matches!(stop, Stop::NoWholeCommand | Stop::Congested));
            match stop {
                Stop::AtBarrier | Stop::NeedsBarrier => break,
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
            Stop::Congested if client.is_stranger() => self.disconnect(socket),
            Stop::Congested => client.state = State::Congested,
            Stop::Yielded => self.resume_client(socket),
            Stop::Paused(pause) => self.pause_client(socket, pause),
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
        busy: Option<&Error>,
    ) -> Stop {
        let (ops_before, max_bulk, pause) =
            (batch.len(), self.server.config.max_bulk_len, self.pause_of_input());
        let (may_divide, mut copies, mut has_read) = (self.placement.shards() > 1, 0, false);
        for _ in 0..COMMANDS_PER_RUN {
            let (client, has_ops) = (&mut self.clients[socket], batch.len() > ops_before);
            if !has_ops && client.sender.queued.len() >= OUTPUT_HIGH_WATER {
                return Stop::Congested;
            }
            if *used > BYTES_PER_BATCH {
                break;
            }
            let first_span = batch.spans.len();
            let is_small = if client.is_stranger() { check_small(&client.input, *used) } else { Ok(()) };
            let request = match is_small.and_then(|()| {
                client.parser.parse(&client.input, *used, max_bulk, &mut batch.spans, &mut batch.unquoted)
            }) {
                Ok(Some(request)) => request,
                Ok(None) => return Stop::NoWholeCommand,
                Err(_) if has_ops => break,
                Err(error) => {
                    let error = Error::new(error);
                    self.command_stats.count_error(error.as_ref());
                    client.reply().error(error);
                    client.leave_after(Next::Close);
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
            let client_state = client.client_state.as_mut().expect("it is not running");
            let resolved =
                self.resolver.resolve(words, &self.server.config.access.renames).and_then(|command| {
                    client_state.screen(command, words, (&self.server, &self.now), busy, !has_ops)
                });
            let pause = if client.refusal.is_some() { pause.max(Pause::Writes) } else { pause };
            if pause != Pause::Nothing
                && busy.is_none()
                && let Ok(command) = resolved
                && holds_back(
                    pause,
                    command,
                    !client_state.queues(command) && client_state.demand(command).writes(),
                )
            {
                let refusal = client.refusal.clone().or_else(|| self.refusal_to_wait(&self.clients[socket]));
                let Some(error) = refusal.filter(|_| !has_ops) else {
                    batch.spans.truncate(first_span);
                    return if has_ops { Stop::Yielded } else { Stop::Paused(pause) };
                };
                let client = &mut self.clients[socket];
                client.refusal = client.hung_up.then(|| error.clone());
                self.run_alone(
                    socket,
                    Err(Refusal { command: Some(command), error }),
                    batch,
                    first_span,
                    request.inline,
                );
                batch.spans.truncate(first_span);
                *used = request.end;
                continue;
            }
            let needs_ticket = |command: &&Command| {
                !matches!(command.handler, Some(Handler::Session(_))) && !client_state.queues(command)
            };
            let Some(command) = resolved.as_ref().ok().copied().filter(needs_ticket) else {
                let goes_on = !has_ops && self.run_alone(socket, resolved, batch, first_span, request.inline);
                batch.spans.truncate(first_span);
                if has_ops {
                    break;
                }
                *used = request.end;
                if goes_on { continue } else { return Stop::Held }
            };

            let (demand, args) = (client_state.demand(command), words.after(command.name_words));
            let (is_alone, may_block) =
                (demand.barrier || command.has(Flags::ALONE), command.may_block(args));
            if is_alone && has_ops || demand.barrier && !batch.is_empty() {
                batch.spans.truncate(first_span);
                return if has_ops { Stop::Yielded } else { Stop::NeedsBarrier };
            }
            if copies > COPIES_BEFORE_WRITE && demand.writes() {
                batch.spans.truncate(first_span);
                return Stop::Yielded;
            }
            copies += usize::from(may_divide && may_copy_much(command, has_read));
            has_read |= !demand.writes();
            if may_block && client.hung_up {
                // Whatever it popped would be lost.
                batch.spans.truncate(first_span);
                return Stop::NoWholeCommand;
            }
            if may_block && self.placement.shards() > 1 {
                client.slots_guard = Some(self.shared.blocked_slots.declare(command.keys_in(args)));
            }
            *used = request.end;
            self.stats.commands += 1;
            client_state.session.last_command = command.name;
            batch.push(command, first_span, request, may_block, demand, &mut client_state.session);
            if is_alone || may_block {
                return if demand.barrier { Stop::AtBarrier } else { Stop::Yielded };
            }
        }
        Stop::Yielded
    }

    /// Runs a command that needs only its connection, or queues or refuses one. Returns whether more may follow.
    fn run_alone(
        &mut self,
        socket: SocketId,
        resolved: Result<&'static Command, Refusal>,
        batch: &Batch,
        first_span: usize,
        inline: bool,
    ) -> bool {
        let client = &mut self.clients[socket];
        let words =
            Args::new(if inline { &batch.unquoted } else { &client.input }, &batch.spans[first_span..]);
        // A web page can make a browser post to this port, with commands in the body.
        if resolved.is_err()
            && [&b"post"[..], b"host:"].iter().any(|http| http.eq_ignore_ascii_case(words.at(0)))
        {
            self.drop_for_http(socket);
            return false;
        }
        let (client_state, stats) =
            (client.client_state.as_mut().expect("it is not running"), &mut self.command_stats);
        let muted = client_state.session.take_mute()
            && !resolved.as_ref().is_ok_and(|command| command.has(Flags::NEVER_MUTED));
        let mut unheard = Output::default();
        let mut reply = Reply::new(
            if muted { &mut unheard } else { &mut client.sender.queued },
            client_state.session.protocol,
        );
        let outcome = resolved.and_then(|command| {
            let args = words.after(command.name_words);
            client_state.session.last_command = command.name;
            self.stats.commands += 1;
            if !client_state.queues(command) {
                return Ok(run_session(
                    command,
                    args,
                    reply.reborrow(),
                    client_state,
                    &self.server,
                    self.now,
                    stats,
                ));
            }
            client_state.queue(command, args, &self.server, self.now.moment)?;
            reply.status("QUEUED");
            Ok(Ok(Next::Continue))
        });
        let outcome = outcome.unwrap_or_else(|refusal| {
            refusal.command.inspect(|command| stats.of(command.id).rejected += 1);
            Err(client_state.refuse(refusal))
        });
        match outcome {
            Ok(Next::Continue) => return true,
            Ok(Next::Wait { need, timeout }) => return self.wait(socket, need, timeout, muted),
            Ok(Next::Stop(Some(request))) => {
                self.control_events.push_back(ControlEvent::Stop(request));
                self.await_disk(socket, Awaited::Stop, muted);
            }
            Ok(Next::Stop(None)) => {
                self.control_events.push_back(ControlEvent::AbortStop);
                return true;
            }
            Ok(next) => client.leave_after(next),
            Err(error) => {
                stats.count_error(error.as_ref());
                reply.error(error);
                return true;
            }
        }
        false
    }
}
