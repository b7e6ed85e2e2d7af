//! Runs a batch's commands in order, with their keys fetched ahead.

use std::ops::Range;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;

use super::meter::METER_STEP;
use super::{Batch, Dependent, Op, Part, Run};
use crate::base::Offset;
use crate::base::time::script_clock;
use crate::commands::{ClientState, CommandTrace, Context, Error, Flags, Next, Origin};
use crate::protocol::{Args, Output, Reply};
use crate::stats::LogKind;
use crate::store::Keyspace;

/// Serves one batch, or one part of it.
#[derive(Default)]
pub struct BatchRunner {
    /// The calls before this one have had their keys prefetched.
    prefetched: usize,
    unheard: Output,
    /// How much of the output has been counted.
    metered: usize,
    /// Those of the last run.
    pub dependents: Vec<Dependent>,
    scripts_began: Option<Instant>,
    /// Whether the other runs may have keys that are not in view.
    is_guest: bool,
}

impl BatchRunner {
    /// With every slice of the batch in view. Runs must be taken in order.
    pub fn run_whole(
        &mut self,
        context: &mut Context,
        batch: &Batch,
        run: &Run,
        client_state: &mut ClientState,
        output: &mut Output,
    ) -> Next {
        let mut next = Next::Continue;
        context.keys.touches = !client_state.session.no_touch;
        context.scratch.stats.stopwatch.start();
        self.metered = output.len();
        let ops_in_view = if self.is_guest { run.ops.end } else { batch.len() };
        for index in run.ops.clone() {
            if index > run.ops.start && self.meter(batch, index - 1, output, false).is_some() {
                return next;
            }
            self.look_ahead(&context.keys, index, (index..ops_in_view).map(|index| batch.call(index)));
            let (op, args) = batch.call(index);
            let output = if op.muted { &mut self.unheard } else { &mut *output };
            let start = output.len();
            let reply = Reply::new(output, op.protocol);
            context.keys.db = op.db;
            let outcome = match op.is_plain {
                true => {
                    let (outcome, nanos) = context.run_data(op.command, args, reply, true);
                    let (stats, server) = (&mut context.scratch.stats, &**context.server);
                    if let Some(nanos) = nanos.filter(|&nanos| stats.add_time(op.command, nanos, server)) {
                        let (command, now) = (op.command, context.batch_context.now);
                        CommandTrace { command, args, origin: Origin::Client, server, now }.observe(
                            nanos,
                            client_state,
                            stats,
                        );
                    }
                    outcome
                }
                false => context.run(op.command, args, reply, client_state).map(|after| next = after),
            };
            if let Err(error) = outcome {
                report(context, error, op, output, true);
            }
            if let Next::Again = next {
                context.depends_on = Offset(0);
                run.meter.cut_at(index);
                return next;
            }
            if output.len() - start > context.server.config.monitoring.large_reply {
                let trace =
                    CommandTrace::of_client(op.command, args, context.batch_context.now, context.server);
                trace.log_size(LogKind::LargeReply, output.len() - start, &client_state.session);
            }
            let pop = context.keys.take_pop();
            if let Some(offset) = context.take_dependence().filter(|_| !op.muted) {
                self.dependents.push(Dependent { start, len: output.len() - start, offset, pop });
            }
            if let Some(offset) = context.batch_context.writes_at.filter(|_| op.writes) {
                client_state.session.last_write = Some((context.server.dataset_id, offset));
            }
            if op.muted {
                self.unheard.clear();
            }
            context.serve_blocked();
            if op.command.has(Flags::SCRIPTING) {
                self.service_io_between_scripts(context);
            }
        }
        next
    }

    /// Call after each command. Returns those of its run that must wait, if it has made enough replies.
    #[inline]
    fn meter(
        &mut self,
        batch: &Batch,
        index: usize,
        output: &Output,
        is_divided: bool,
    ) -> Option<Range<usize>> {
        let len = output.len() - self.metered;
        if len < METER_STEP {
            return None;
        }
        self.metered += len;
        batch.meter(index, len, is_divided)
    }

    /// Scripts that are each too quick to service the sockets could together hold up the shard's timeouts.
    fn service_io_between_scripts(&mut self, context: &mut Context) {
        let now = script_clock();
        if now - *self.scripts_began.get_or_insert(now) >= Duration::from_millis(1) {
            (context.service_io)();
            context.scratch.stats.stopwatch.start();
            self.scripts_began = Some(now);
        }
    }

    pub fn run_part(&mut self, context: &mut Context, batch: &Batch, part: &mut Part) {
        context.scratch.stats.stopwatch.start();
        let (mut put_off, mut guests_run) = (0..0, 0);
        let mut host = BatchRunner { is_guest: true, ..BatchRunner::default() };
        for index in 0..part.tasks.len() {
            while part
                .guests
                .get(guests_run)
                .is_some_and(|guest| batch.runs[guest.run].ops.start < part.tasks[index].op as usize)
            {
                host.run_guest(context, batch, part, guests_run);
                (guests_run, self.metered) = (guests_run + 1, part.replies.len());
            }
            self.look_ahead(
                &context.keys,
                index,
                part.tasks[index..].iter().map(|task| batch.task_call(task)),
            );
            let (task, before) = (&mut part.tasks[index], part.replies.len());
            let (op, args) = batch.task_call(task);
            if put_off.contains(&(task.op as usize)) {
                continue;
            }
            let output = if op.muted { &mut self.unheard } else { &mut part.replies };
            (context.keys.db, context.keys.touches) = (op.db, op.touches);
            let outcome;
            (outcome, task.nanos) =
                context.run_data(op.command, args, Reply::new(output, op.protocol), task.is_first());
            if let Err(error) = outcome {
                report(context, error, op, output, task.is_first());
                task.failed = true;
            }
            (task.reply_len, task.depends_on) = (part.replies.len() - before, context.take_dependence());
            task.pop = context.keys.take_pop().filter(|_| !op.muted);
            if op.muted {
                self.unheard.clear();
            }
            let place = (task.op, task.key.unwrap_or(0));
            context.keys.take_notices(|notice| part.notices.push((place, notice)));
            if context.keys.has_ready_keys()
                && part.tasks.get(index + 1).is_none_or(|next| next.op != place.0)
            {
                context.serve_blocked();
                context.keys.take_notices(|notice| part.notices.push(((place.0, u32::MAX), notice)));
            }

            if let Some(rest) = self.meter(batch, place.0 as usize, &part.replies, true) {
                put_off = rest;
            }
        }
        (guests_run..part.guests.len()).for_each(|guest| host.run_guest(context, batch, part, guest));
    }

    fn run_guest(&mut self, context: &mut Context, batch: &Batch, part: &mut Part, index: usize) {
        let (guest, before) = (&mut part.guests[index], part.replies.len());
        let (run, client_state) =
            (&batch.runs[guest.run], guest.client_state.as_mut().expect("it came with the ticket"));
        self.prefetched = 0;
        guest.next = self.run_whole(context, batch, run, client_state, &mut part.replies);
        guest.reply_len = part.replies.len() - before;
        guest.dependents.extend(
            self.dependents
                .drain(..)
                .map(|dependent| Dependent { start: dependent.start - before, ..dependent }),
        );
        context.seal_notices();
        context.keys.take_notices(|notice| part.notices.push(((run.ops.start as u32, 0), notice)));
    }

    #[inline]
    fn look_ahead<'b>(
        &mut self,
        view: &Keyspace,
        index: usize,
        mut calls: impl Iterator<Item = (&'b Op, Args<'b>)>,
    ) {
        if index < self.prefetched {
            return;
        }
        let mut keys = ArrayVec::<_, { Keyspace::PREFETCH_WINDOW }>::new();
        while !keys.is_full()
            && let Some((op, args)) = calls.next()
        {
            op.command.keys_in(args).take(keys.remaining_capacity()).for_each(|key| keys.push((op.db, key)));
            self.prefetched += 1;
        }
        if keys.len() > 1 {
            view.prefetch(keys.iter().copied());
        }
    }
}

#[cold]
fn report(context: &mut Context, error: Error, op: &Op, output: &mut Output, is_counted: bool) {
    if is_counted {
        context.scratch.stats.count_error(error.as_ref());
    }
    Reply::new(output, op.protocol).error(error);
}
