//! The commands that share a ticket.

mod meter;
mod part;
mod route;
mod runner;

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bytes::Bytes;

use self::meter::ReplyMeter;
use self::route::Place;
use crate::access::Session;
use crate::base::Offset;
use crate::commands::{Aim, Command, Demand, Flags};
use crate::net::SocketId;
use crate::protocol::{Args, Protocol, Span};
use crate::store::Pop;

pub use meter::{COPIES_BEFORE_WRITE, may_copy_much};
pub use part::Part;
pub use route::{Route, Router};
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
    /// The same for the run that has not ended yet.
    open_demand: Demand,
}

/// Where a command was read from.
pub struct Source {
    /// Its words are the batch's spans from here on.
    pub first_span: usize,
    /// In its connection's input.
    pub start: usize,
    pub is_inline: bool,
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
    pub aim: Aim,
    /// The run whose input holds its words, unless it is an inline command.
    run: Option<u32>,
    /// Its words after the command's name.
    spans: Range<u32>,
    homes: Range<u32>,
    /// In the run's input.
    start: usize,
}

/// The commands of one connection.
pub struct Run {
    pub socket: SocketId,
    pub ops: Range<usize>,
    pub writes: bool,
    demand: Demand,
    place: Place,
    meter: ReplyMeter,
    input: Bytes,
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

    /// The flags that say what the shards' reports must have.
    pub fn asks_for(&self) -> Flags {
        let (op, mut args) = self.call(0);
        let needless = match op.command.name {
            "info" if Args::is_empty(&args) => Flags::READS_CALLS,
            "client|tracking" if !args.any(|word| word.eq_ignore_ascii_case(b"redirect")) => {
                Flags::LISTS_CLIENTS
            }
            _ => Flags::empty(),
        };
        self.demand.flags - needless
    }

    pub fn writes(&self) -> bool {
        self.runs.iter().any(|run| run.writes)
    }

    #[inline]
    pub fn push(
        &mut self,
        command: &'static Command,
        source: Source,
        may_block: bool,
        demand: Demand,
        session: &mut Session,
    ) {
        let is_plain = command.is_data() && !may_block && !demand.is_tracked && !demand.checks_slot_again;
        if !is_plain {
            self.open_demand.join(demand);
        }
        self.open_demand.hears_notices |= demand.hears_notices;
        self.ops.push(Op {
            command,
            db: session.db,
            protocol: session.protocol,
            muted: session.take_mute() && !command.has(Flags::NEVER_MUTED),
            touches: !session.no_touch,
            writes: demand.writes(),
            is_plain,
            aim: demand.aim,
            run: (!source.is_inline).then_some(self.runs.len() as u32),
            spans: (source.first_span + command.name_words) as u32..self.spans.len() as u32,
            homes: 0..0,
            start: source.start,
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
        let demand = mem::take(&mut self.open_demand);
        self.demand.join(demand);
        self.runs.push(Run {
            socket,
            ops,
            writes,
            demand,
            place: Place::default(),
            meter: ReplyMeter::new(unread),
            input,
        });
    }

    /// Takes out the runs that have such a command.
    pub fn split_off(&mut self, is_taken: impl Fn(&Op) -> bool) -> Batch {
        self.split_off_runs(|_, ops| ops.iter().any(&is_taken))
    }

    fn split_off_runs(&mut self, is_taken: impl Fn(&Run, &[Op]) -> bool) -> Batch {
        let mut taken =
            Batch { spans: self.spans.clone(), unquoted: self.unquoted.clone(), ..Batch::default() };
        for (run, ops) in self.take_runs() {
            if is_taken(&run, &ops) { &mut taken } else { &mut *self }.add_run(run, ops);
        }
        taken
    }

    fn take_runs(&mut self) -> Vec<(Run, Vec<Op>)> {
        (self.bytes, self.demand) = (0, Demand::default());
        let mut ops = self.ops.drain(..);
        self.runs
            .drain(..)
            .map(|run| (run.ops.len(), run))
            .map(|(len, run)| (run, ops.by_ref().take(len).collect()))
            .collect()
    }

    fn add_run(&mut self, run: Run, ops: Vec<Op>) {
        let (index, first) = (self.runs.len() as u32, self.ops.len());
        self.ops.extend(ops.into_iter().map(|op| Op { run: op.run.map(|_| index), ..op }));
        self.bytes += run.input.len();
        self.demand.join(run.demand);
        self.runs.push(Run { ops: first..self.ops.len(), ..run });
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

    fn run_of(&self, op: usize) -> &Run {
        &self.runs[self.runs.partition_point(|run| run.ops.end <= op)]
    }

    /// Counts `len` more bytes of replies, up to that of one command. Returns the commands that must not run now.
    #[cold]
    pub(super) fn meter(&self, index: usize, len: usize, is_divided: bool) -> Option<Range<usize>> {
        let run = self.run_of(index);
        run.meter.add(len).then(|| {
            let last_write = (index..run.ops.end).rfind(|&later| is_divided && self.ops[later].writes);
            run.meter.cut_at(last_write.unwrap_or(index) + 1)..run.ops.end
        })
    }

    /// If the run was cut short: how many commands are left, and their input.
    #[inline]
    pub fn rest_of<'r>(&self, run: &'r Run) -> Option<(usize, &'r [u8])> {
        let cut = run.meter.cut();
        (cut < run.ops.end).then(|| (run.ops.end - cut, &run.input[self.ops[cut].start..]))
    }

    fn homes_of(&self, op: &Op) -> &[u8] {
        &self.homes[op.homes.start as usize..op.homes.end as usize]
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
