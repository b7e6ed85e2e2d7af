//! Turns the input of runnable connections into the next batch.
//!
//! Data commands are collected. Any other command runs only once its connection's earlier commands have
//! finished, which keeps replies in order with no bookkeeping: it ends the connection's run, and is
//! parsed again for the next batch.

use std::mem;
use std::time::Duration;

use super::disk_waits::DiskWaits;
use super::lookups::Lookups;
use super::paused::{Paused, cause_to_wait, pause_of_input, refusal_to_wait};
use crate::base::time::Moment;
use crate::commands::{
    Aim, Awaited, Command, CommandTrace, Error, Flags, Handler, Next, Refusal, Resolver, run_session,
};
use crate::control::Pause;
use crate::net::SocketId;
use crate::protocol::{Args, Output, Reply, check_small};
use crate::shard::batch::{Batch, COPIES_BEFORE_WRITE, Source, may_copy_much};
use crate::shard::clients::{Client, Clients, OUTPUT_HIGH_WATER, State};
use crate::shard::confirmations::Confirmations;
use crate::shard::control::{ControlEvent, ControlQueue};
use crate::shard::env::Env;
use crate::shard::host::Host;
use crate::shard::notices::Notices;
use crate::stats::{CommandStats, LogKind};

/// These bound the time between two looks at the sockets, and one connection's share of it.
const COMMANDS_PER_BATCH: usize = 256;
const COMMANDS_PER_RUN: usize = 128;
const BYTES_PER_BATCH: usize = 1 << 20;
/// Anyone who can reach the port can cause that message.
const LOG_HTTP_EVERY: Duration = Duration::from_secs(60);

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

#[derive(Default)]
pub struct Gatherer {
    resolver: Resolver,
    spare_batch: Batch,
    /// For the commands that need no ticket, or were divided. The executor counts the others.
    stats: CommandStats,
    quiet_about_http_until: Moment,
}

/// The connections, and each place where one may have to wait.
pub struct Sources<'a, H> {
    pub notices: &'a Notices,
    pub clients: &'a mut Clients,
    pub paused: &'a mut Paused,
    pub disk_waits: &'a mut DiskWaits,
    pub lookups: &'a mut Lookups,
    pub confirmations: &'a mut Confirmations,
    pub control: &'a mut ControlQueue,
    pub env: &'a mut Env<H>,
}

/// How far the reading of a batch has come.
struct Progress {
    /// Bytes of the present connection's input.
    used: usize,
    /// Requests of all connections.
    parsed: usize,
}

impl Gatherer {
    pub fn stats(&mut self) -> &mut CommandStats {
        &mut self.stats
    }

    #[inline]
    pub fn recycle(&mut self, mut batch: Batch) {
        batch.clear();
        self.spare_batch = batch;
    }

    /// `busy` is the error for a script that is busy. Then only what needs no ticket runs, and no batch comes of it.
    pub fn gather(&mut self, busy: Option<&Error>, from: &mut Sources<impl Host>) -> Option<Batch> {
        let (mut batch, mut progress) = (mem::take(&mut self.spare_batch), Progress { used: 0, parsed: 0 });
        while progress.parsed < COMMANDS_PER_BATCH
            && batch.bytes < BYTES_PER_BATCH
            && let Some(socket) = from.clients.take_runnable()
        {
            from.clients[socket].note_activity(from.env.now.moment);
            let ops_before = batch.len();
            let stop = self.read_run(socket, &mut batch, &mut progress, busy, from);
            let client = &mut from.clients[socket];
            let input = client.input.take(mem::take(&mut progress.used));
            // The rest of a pipeline has waited as long as its first write.
            if !matches!(stop, Stop::Paused(_))
                && (client.input.is_empty() || from.confirmations.stalled_since().is_none())
            {
                client.paused_since = None;
            }
            if batch.len() > ops_before {
                batch.end_run(socket, input, client.input.len());
                client.state = State::Running;
            } else {
                settle(socket, stop, from);
            }
            from.clients.pace_reading(
                socket,
                !matches!(stop, Stop::NoWholeCommand | Stop::Congested),
                from.env,
            );
            if matches!(stop, Stop::AtBarrier | Stop::NeedsBarrier) {
                break;
            }
        }
        if batch.is_empty() {
            self.recycle(batch);
            return None;
        }
        Some(batch)
    }

    #[inline]
    fn read_run(
        &mut self,
        socket: SocketId,
        batch: &mut Batch,
        progress: &mut Progress,
        busy: Option<&Error>,
        from: &mut Sources<impl Host>,
    ) -> Stop {
        let (ops_before, max_bulk, pause) =
            (batch.len(), from.env.server.config.max_bulk_len, pause_of_input(from.confirmations, from.env));
        let (may_divide, mut copies, mut has_read) = (from.env.placement.shards() > 1, 0, false);
        for _ in 0..COMMANDS_PER_RUN {
            let (client, env, has_ops) =
                (&mut from.clients[socket], &mut *from.env, batch.len() > ops_before);
            if !has_ops && client.sender.queued.len() >= OUTPUT_HIGH_WATER {
                return Stop::Congested;
            }
            if progress.used > BYTES_PER_BATCH {
                break;
            }
            let first_span = batch.spans.len();
            let is_small = if client.is_stranger() {
                check_small(&client.input, progress.used, client.max_stranger_words())
            } else {
                Ok(())
            };
            let request = match is_small.and_then(|()| {
                client.parser.parse(
                    &client.input,
                    progress.used,
                    max_bulk,
                    &mut batch.spans,
                    &mut batch.unquoted,
                )
            }) {
                Ok(Some(request)) => request,
                Ok(None) => return Stop::NoWholeCommand,
                Err(_) if has_ops => break,
                Err(error) => {
                    let error = Error::new(error);
                    self.stats.count_error(error.as_ref());
                    client.reply().error(error);
                    client.leave_after(Next::Close);
                    return Stop::Held;
                }
            };
            progress.parsed += 1;
            let has_hung_up = client.has_hung_up();
            let words = Args::new(
                if request.inline { &batch.unquoted } else { &client.input },
                &batch.spans[first_span..],
            );
            if words.is_empty() {
                progress.used = request.end;
                continue;
            }
            let client_state = client.client_state.as_mut().expect("it is not running");
            let mut aim = Aim::Nothing;
            let resolved =
                self.resolver.resolve(words, &env.server.config.access.renames).and_then(|command| {
                    let command =
                        client_state.screen(command, words, (&env.server, &env.now), busy, !has_ops)?;
                    if env.server.cluster.checks_slots {
                        aim = client_state
                            .route(command, words.after(command.name_words), &env.server, env.now.moment)
                            .map_err(|error| Refusal { command: Some(command), error })?;
                    }
                    Ok(command)
                });
            let pause = if client.refusal.is_some() { pause.max(Pause::Writes) } else { pause };
            if pause != Pause::Nothing
                && busy.is_none()
                && let Ok(command) = resolved
                && let writes = (!client_state.queues(command) && client_state.demand(command).writes())
                && let Some(pause) = cause_to_wait(pause, command, writes, aim, env)
            {
                let refusal =
                    client.refusal.clone().or_else(|| refusal_to_wait(client, from.confirmations, env));
                let Some(error) = refusal.filter(|_| !has_ops) else {
                    batch.spans.truncate(first_span);
                    return if has_ops { Stop::Yielded } else { Stop::Paused(pause) };
                };
                client.refusal = has_hung_up.then(|| error.clone());
                self.run_alone(
                    socket,
                    Err(Refusal { command: Some(command), error }),
                    batch,
                    first_span,
                    request.inline,
                    from,
                );
                batch.spans.truncate(first_span);
                progress.used = request.end;
                continue;
            }
            let is_subscribed = may_divide && client_state.modes.is_listening();
            // A subscriber's `PING` must not overtake a message.
            let awaits_notices = |command: &Command| {
                is_subscribed
                    && command.has(Flags::WHILE_SUBSCRIBED)
                    && busy.is_none()
                    && !from.notices.is_up_to_date(env)
            };
            let needs_ticket = |command: &&Command| {
                (!matches!(command.handler, Some(Handler::Session(_))) || awaits_notices(command))
                    && !client_state.queues(command)
            };
            let Some(command) = resolved.as_ref().ok().copied().filter(needs_ticket) else {
                let goes_on =
                    !has_ops && self.run_alone(socket, resolved, batch, first_span, request.inline, from);
                batch.spans.truncate(first_span);
                if has_ops {
                    break;
                }
                progress.used = request.end;
                if goes_on { continue } else { return Stop::Held }
            };
            let (mut demand, args) = (client_state.demand(command), words.after(command.name_words));
            let is_script = may_divide && command.runs_script();
            // Only a run whose keys are all on one shard can go there.
            demand.is_heavy =
                is_script && client_state.modes.scripts.are_heavy() && env.shared.serving_shards() > 1;
            demand.hears_notices |= is_subscribed;
            demand.is_tracked = client_state.modes.tracking.is_some();
            (demand.aim, demand.checks_slot_again) = (aim, aim != Aim::Nothing && env.server.is_replica());
            let is_alone = demand.barrier
                || demand.is_heavy
                || command.has(Flags::ALONE)
                || matches!(command.handler, Some(Handler::Session(_)));
            let may_block = command.may_block(args);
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
            if may_block && has_hung_up {
                // Whatever it popped would be lost.
                batch.spans.truncate(first_span);
                return Stop::NoWholeCommand;
            }
            if is_script && client_state.modes.scripts.take_whole_run() {
                demand.shards = env.placement.all();
            }
            if may_block && may_divide && command.spans_slots(args) {
                client.slots_guard = Some(env.shared.blocked_slots.declare(command.keys_in(args)));
            }
            env.stats.commands_on_slots += u64::from(aim != Aim::Nothing);
            env.stats.commands += 1;
            client_state.session.last_command = command.name;
            client_state.session.commands += 1;
            if request.end - progress.used > env.server.config.monitoring.large_request {
                CommandTrace::of_client(command, args, env.now, &env.server).log_size(
                    LogKind::LargeRequest,
                    request.end - progress.used,
                    &client_state.session,
                );
            }
            let source = Source {
                first_span,
                start: mem::replace(&mut progress.used, request.end),
                is_inline: request.inline,
            };
            batch.push(command, source, may_block, demand, &mut client_state.session);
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
        from: &mut Sources<impl Host>,
    ) -> bool {
        let (client, env) = (&mut from.clients[socket], &mut *from.env);
        let words =
            Args::new(if inline { &batch.unquoted } else { &client.input }, &batch.spans[first_span..]);
        // A web page can make a browser post to this port, with commands in the body.
        if resolved.is_err()
            && [&b"post"[..], b"host:"].iter().any(|http| http.eq_ignore_ascii_case(words.at(0)))
        {
            self.drop_for_http(client, env.now.moment);
            return false;
        }
        let (client_state, stats) =
            (client.client_state.as_mut().expect("it is not running"), &mut self.stats);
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
            env.stats.commands += 1;
            client_state.session.commands += 1;
            let size = args.map(<[u8]>::len).sum();
            if size > env.server.config.monitoring.large_request {
                CommandTrace::of_client(command, args, env.now, &env.server).log_size(
                    LogKind::LargeRequest,
                    size,
                    &client_state.session,
                );
            }
            if !client_state.queues(command) {
                return Ok(run_session(
                    command,
                    args,
                    reply.reborrow(),
                    client_state,
                    &env.server,
                    env.now,
                    stats,
                ));
            }
            client_state.queue(command, args, &env.server, env.now.moment)?;
            reply.status("QUEUED");
            Ok(Ok(Next::Continue))
        });
        let outcome = outcome.unwrap_or_else(|refusal| {
            refusal.command.inspect(|command| stats.of(command.id).rejected += 1);
            Err(client_state.refuse(refusal))
        });
        match outcome {
            Ok(Next::Continue) => return true,
            Ok(Next::Wait { need, timeout }) => {
                return from.confirmations.wait(socket, client, need, timeout, muted, env);
            }
            Ok(Next::Lookup(lookup)) => from.lookups.add(socket, lookup, muted, from.clients),
            Ok(Next::Stop(Some(request))) => {
                from.control.push(ControlEvent::Stop(request));
                from.disk_waits.add(socket, Awaited::Stop, muted, from.clients);
            }
            Ok(Next::Stop(None)) => {
                from.control.push(ControlEvent::AbortStop);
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

    #[cold]
    fn drop_for_http(&mut self, client: &mut Client, now: Moment) {
        if now >= self.quiet_about_http_until {
            self.quiet_about_http_until = now + LOG_HTTP_EVERY;
            tracing::warn!("Client {} is disconnected: it sent an HTTP request", client.peer.remote);
        }
        client.leave_after(Next::Close);
    }
}

/// For a connection that put nothing in the batch.
fn settle(socket: SocketId, stop: Stop, Sources { clients, paused, env, .. }: &mut Sources<impl Host>) {
    let client = &mut clients[socket];
    match stop {
        Stop::NoWholeCommand if client.has_hung_up() => client.leave_after(Next::Close),
        Stop::Congested if client.is_stranger() => clients.disconnect(socket),
        Stop::Congested => client.state = State::Congested,
        Stop::Yielded => clients.resume(socket),
        Stop::Paused(pause) => paused.add(socket, client, pause, env.now.moment),
        Stop::NeedsBarrier => clients.run_next(socket),
        _ => {}
    }
    clients.mark_dirty(socket);
}
