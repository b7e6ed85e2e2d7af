//! The commands that share a ticket, how they divide among shards, and how their replies come together.

mod meter;
mod runner;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bytes::{Buf, Bytes};

use self::meter::ReplyMeter;
use crate::access::Session;
use crate::base::Offset;
use crate::commands::{Command, Demand, Flags, Handler, Merge, Reach};
use crate::net::SocketId;
use crate::order::BlockedSlots;
use crate::protocol::{Args, Output, Protocol, Reply, Request, Span};
use crate::store::{Placement, Pop, ShardSet, slot_of};

pub use meter::{COPIES_BEFORE_WRITE, may_copy_much};
pub use runner::BatchRunner;

#[derive(Default)]
pub struct Batch {
    /// The parser appends to these two.
    pub spans: Vec<Span>,
    pub unquoted: Vec<u8>,
    ops: Vec<Op>,
    runs: Vec<Run>,
    /// With several shards: the shard of each key, in order.
    homes: Vec<u8>,
    /// How much input its commands came from.
    pub bytes: usize,
    /// What its commands need besides the shards of their keys.
    pub demand: Demand,
}

pub struct Op {
    pub command: &'static Command,
    pub db: usize,
    pub protocol: Protocol,
    pub muted: bool,
    pub touches: bool,
    pub writes: bool,
    /// A data command that cannot block, which any shard can run without its connection.
    pub is_plain: bool,
    /// The run whose input holds its words, unless it is an inline command.
    run: Option<u32>,
    /// Its words after the command's name.
    spans: Range<u32>,
    homes: Range<u32>,
    /// Where the next command starts in the run's input.
    end: usize,
}

/// The commands of one connection.
pub struct Run {
    pub socket: SocketId,
    pub ops: Range<usize>,
    pub writes: bool,
    meter: ReplyMeter,
    input: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub shards: ShardSet,
    /// Whether something needs several slices in one view.
    pub joint: bool,
}

/// One shard's share of a batch, which comes back with the replies.
#[derive(Default)]
pub struct Part {
    pub tasks: Vec<Task>,
    pub replies: Output,
    pub writes: bool,
    merged: usize,
}

pub struct Task {
    pub(super) op: u32,
    /// Where its one key is among the arguments, if the command was divided.
    key: Option<u32>,
    pub reply_len: usize,
    pub failed: bool,
    pub depends_on: Option<Offset>,
    pub pop: Option<Box<Pop>>,
    /// How long it ran, unless it was refused.
    pub nanos: Option<u64>,
}

/// A reply in a connection's output that must not be sent before the write at `offset` is safe.
pub struct Dependent {
    pub start: usize,
    pub len: usize,
    pub offset: Offset,
    /// What goes back if the reply is never sent.
    pub pop: Option<Box<Pop>>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn writes(&self) -> bool {
        self.runs.iter().any(|run| run.writes)
    }

    /// Adds the command whose words are the spans from `first_span` on.
    #[inline]
    pub fn push(
        &mut self,
        command: &'static Command,
        first_span: usize,
        request: Request,
        may_block: bool,
        demand: Demand,
        session: &mut Session,
    ) {
        let is_plain = matches!(command.handler, Some(Handler::Data(_))) && !may_block;
        if !is_plain {
            self.demand.shards |= demand.shards;
            self.demand.flags |= demand.flags | if may_block { Flags::BLOCKING } else { Flags::empty() };
            self.demand.barrier |= demand.barrier;
        }
        self.ops.push(Op {
            command,
            db: session.db,
            protocol: session.protocol,
            muted: session.take_mute() && !command.has(Flags::NEVER_MUTED),
            touches: !session.no_touch,
            writes: demand.writes(),
            is_plain,
            run: (!request.inline).then_some(self.runs.len() as u32),
            spans: (first_span + command.name_words) as u32..self.spans.len() as u32,
            homes: 0..0,
            end: request.end,
        });
    }

    /// Has each command run beside its connection, where it is held against its user's latest rules.
    pub fn check_again(&mut self) {
        self.ops.iter_mut().for_each(|op| op.is_plain = false);
    }

    /// Closes the run of the commands pushed since the last one, which were parsed from `input`. The
    /// connection has `unread` bytes more.
    pub fn end_run(&mut self, socket: SocketId, input: Bytes, unread: usize) {
        let ops = self.runs.last().map_or(0, |run| run.ops.end)..self.ops.len();
        let writes = self.ops[ops.clone()].iter().any(|op| op.writes);
        self.bytes += input.len();
        self.runs.push(Run { socket, ops, writes, meter: ReplyMeter::new(unread), input });
    }

    /// Takes out the runs that have such a command.
    pub fn split_off(&mut self, is_taken: impl Fn(&Op) -> bool) -> Batch {
        let mut taken = Batch {
            spans: self.spans.clone(),
            unquoted: self.unquoted.clone(),
            demand: self.demand,
            ..Batch::default()
        };
        let mut ops = std::mem::take(&mut self.ops).into_iter();
        for run in std::mem::take(&mut self.runs) {
            let own: Vec<Op> = ops.by_ref().take(run.ops.len()).collect();
            let batch = if own.iter().any(&is_taken) { &mut taken } else { &mut *self };
            let index = batch.runs.len() as u32;
            batch.ops.extend(own.into_iter().map(|op| Op { run: op.run.map(|_| index), ..op }));
            batch.end_run(run.socket, run.input, 0);
        }
        taken
    }

    /// Empties it for the next use. Room that one huge command took is given back.
    pub fn clear(&mut self) {
        if self.spans.capacity() + self.unquoted.capacity() > 1 << 16 {
            *self = Batch::default();
        }
        self.spans.clear();
        self.unquoted.clear();
        self.ops.clear();
        self.runs.clear();
        (self.bytes, self.demand) = (0, Demand::default());
    }

    #[inline]
    pub fn call(&self, index: usize) -> (&Op, Args<'_>) {
        let op = &self.ops[index];
        let bytes = op.run.map_or(&self.unquoted[..], |run| &self.runs[run as usize].input);
        (op, Args::new(bytes, &self.spans[op.spans.start as usize..op.spans.end as usize]))
    }

    #[inline]
    pub fn task_call(&self, task: &Task) -> (&Op, Args<'_>) {
        let (op, args) = self.call(task.op as usize);
        (op, task.key.map_or(args, |key| args.window(key as usize, op.command.args_per_key().unwrap_or(1))))
    }

    /// Counts `len` more bytes of replies, up to that of one command. Returns the commands that must not run now.
    #[cold]
    pub(super) fn meter(&self, index: usize, len: usize, is_divided: bool) -> Option<Range<usize>> {
        let run = &self.runs[self.runs.partition_point(|run| run.ops.end <= index)];
        run.meter.add(len).then(|| {
            let last_write = (index..run.ops.end).rfind(|&later| is_divided && self.ops[later].writes);
            run.meter.cut_at(last_write.unwrap_or(index) + 1)..run.ops.end
        })
    }

    /// If the run was cut short: how many commands are left, and their input.
    #[inline]
    pub fn rest_of<'r>(&self, run: &'r Run) -> Option<(usize, &'r [u8])> {
        let cut = run.meter.cut();
        (cut < run.ops.end).then(|| (run.ops.end - cut, &run.input[self.ops[cut - 1].end..]))
    }

    /// `blocked_slots` is given if any connection is blocked.
    pub fn route(&mut self, placement: Placement, blocked_slots: Option<&BlockedSlots>) -> Route {
        let whole = Route { shards: placement.all(), joint: true };
        let may_wake = blocked_slots.is_some() && self.demand.flags.contains(Flags::WRITE);
        if placement.shards() == 1 || self.demand.flags.contains(Flags::BLOCKING) || may_wake {
            return whole;
        }
        let mut route = Route { shards: self.demand.shards, joint: false };
        let mut homes = std::mem::take(&mut self.homes);
        homes.clear();
        for index in 0..self.ops.len() {
            let ((op, args), first) = (self.call(index), homes.len());
            let (mut shards, mut is_whole) = (ShardSet::default(), op.command.reach == Reach::AllShards);
            for slot in op.command.keys_in(args).map(slot_of) {
                let shard = placement.shard_of_slot(slot);
                shards |= ShardSet::of(shard);
                homes.push(shard as u8);
                is_whole |=
                    op.writes && blocked_slots.is_some_and(|blocked_slots| blocked_slots.covers(slot));
            }
            // Keys that cannot be made out are safest with everything in view.
            if is_whole || shards.is_empty() && op.is_plain {
                route = whole;
                break;
            }
            route.joint |= !op.is_plain || shards.len() > 1 && !op.command.divides(args.len());
            route.shards |= shards;
            if shards.len() == 1 {
                homes.truncate(first + 1);
            }
            self.ops[index].homes = first as u32..homes.len() as u32;
        }
        self.homes = homes;
        if route.shards.is_empty() { whole } else { route }
    }

    fn homes_of(&self, op: &Op) -> &[u8] {
        &self.homes[op.homes.start as usize..op.homes.end as usize]
    }

    /// Deals out a routed batch that is not joint. `parts` has an empty part for each shard.
    pub fn divide(&self, parts: &mut [Part]) {
        for (index, op) in self.ops.iter().enumerate() {
            let homes = self.homes_of(op);
            for (nth, &home) in homes.iter().enumerate() {
                let key = (homes.len() > 1).then(|| (nth * op.command.args_per_key().unwrap_or(1)) as u32);
                let part = &mut parts[usize::from(home)];
                part.tasks.push(Task {
                    op: index as u32,
                    key,
                    reply_len: 0,
                    failed: false,
                    depends_on: None,
                    pop: None,
                    nanos: None,
                });
                part.writes |= op.writes;
            }
        }
    }

    /// Moves the replies of `run` from the parts to `output`. Runs must be taken in order.
    /// `timed` is given the index of each command that ran, and the nanoseconds of all its tasks.
    pub fn merge(
        &self,
        run: &Run,
        parts: &mut [Part],
        output: &mut Output,
        dependents: &mut Vec<Dependent>,
        mut timed: impl FnMut(usize, u64),
    ) {
        for (op, index) in self.ops[run.ops.clone()].iter().zip(run.ops.clone()) {
            let homes = self.homes_of(op);
            if index >= run.meter.cut() {
                homes.iter().for_each(|&home| parts[usize::from(home)].discard_reply());
                continue;
            }
            let first = &parts[usize::from(homes[0])];
            // The tasks of a command fail alike or not at all, so the first speaks for the rest.
            let stands_alone = homes.len() == 1 || op.muted || first.tasks[first.merged].failed;
            let merge = match op.command.reach {
                Reach::EachKey(merge) if !stands_alone => merge,
                _ => Merge::AllOk,
            };
            let (start, mut depends_on, mut pop) = (output.len(), None, None);
            if merge == Merge::Concatenate {
                Reply::new(output, op.protocol).array(homes.len());
            }
            let (mut sum, mut nanos) = (0, Some(0));
            for (nth, &home) in homes.iter().enumerate() {
                let part = &mut parts[usize::from(home)];
                let len = part.tasks[part.merged].reply_len;
                nanos = nanos.zip(part.tasks[part.merged].nanos).map(|(so_far, more)| so_far + more);
                depends_on = depends_on.max(part.tasks[part.merged].depends_on);
                pop = part.tasks[part.merged].pop.take();
                part.merged += 1;
                match merge {
                    Merge::AllOk if nth == 0 => part.replies.move_to(output, len),
                    Merge::AllOk => part.replies.advance(len),
                    Merge::Concatenate => {
                        part.replies.advance(b"*1\r\n".len());
                        part.replies.move_to(output, len - b"*1\r\n".len());
                    }
                    Merge::Sum => sum += usize::from(part.replies.get_u32().to_be_bytes() == *b":1\r\n"),
                }
            }
            nanos.inspect(|&nanos| timed(index, nanos));
            if merge == Merge::Sum {
                Reply::new(output, op.protocol).count(sum);
            }
            dependents.extend(depends_on.map(|offset| Dependent {
                start,
                len: output.len() - start,
                offset,
                pop,
            }));
        }
    }
}

impl Run {
    /// Ends with its commands. Any before them were answered without a ticket.
    pub fn input(&self) -> &[u8] {
        &self.input
    }

    /// A witness sees a run before it is known how far that gets. If it is cut short, this comes to hold
    /// the first of its `ops` that is left for a later batch.
    pub fn watch_cut(&self) -> Arc<AtomicUsize> {
        self.meter.watch_cut()
    }
}

impl Task {
    pub fn is_first(&self) -> bool {
        self.key.is_none_or(|key| key == 0)
    }
}

impl Part {
    /// For a read beyond the cut, which this shard may have run before another made that.
    #[cold]
    fn discard_reply(&mut self) {
        self.replies.advance(self.tasks[self.merged].reply_len);
        self.merged += 1;
    }

    pub fn clear(&mut self) {
        self.tasks.clear();
        self.tasks.shrink_to(1 << 12);
        (self.writes, self.merged) = (false, 0);
    }
}
