//! The commands that share a ticket, how they divide among shards, and how their replies come together.

use std::ops::Range;

use bytes::{Buf, Bytes};

use crate::commands::{Command, Merge, Reach};
use crate::node::Session;
use crate::protocol::{Args, Output, Protocol, Reply, Span};
use crate::replication::SocketId;
use crate::store::{Placement, ShardSet};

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
}

pub struct Op {
    pub command: &'static Command,
    pub db: usize,
    pub protocol: Protocol,
    pub muted: bool,
    /// The run whose input holds its words, unless it is an inline command.
    run: Option<u32>,
    /// Its words after the command's name.
    spans: Range<u32>,
    homes: Range<u32>,
}

/// The commands of one connection.
pub struct Run {
    pub socket: SocketId,
    pub ops: Range<usize>,
    pub writes: bool,
    input: Bytes,
}

#[derive(Clone, Copy, Debug)]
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
    op: u32,
    /// Where its one key is among the arguments, if the command was divided.
    key: Option<u32>,
    pub reply_len: usize,
    pub failed: bool,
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
        inline: bool,
        session: &mut Session,
    ) {
        self.ops.push(Op {
            command,
            db: session.db,
            protocol: session.protocol,
            muted: session.take_mute(),
            run: (!inline).then_some(self.runs.len() as u32),
            spans: (first_span + command.name_words()) as u32..self.spans.len() as u32,
            homes: 0..0,
        });
    }

    /// Closes the run of the commands pushed since the last one, which were parsed from `input`.
    pub fn end_run(&mut self, socket: SocketId, input: Bytes) {
        let ops = self.runs.last().map_or(0, |run| run.ops.end)..self.ops.len();
        let writes = self.ops[ops.clone()].iter().any(|op| op.command.writes());
        self.bytes += input.len();
        self.runs.push(Run { socket, ops, writes, input });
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
        self.bytes = 0;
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
        (op, task.key.map_or(args, |key| args.window(key as usize, op.command.keys[0].step)))
    }

    pub fn route(&mut self, placement: Placement) -> Route {
        if placement.shards() == 1 {
            return Route { shards: placement.all(), joint: false };
        }
        let mut route = Route { shards: ShardSet::default(), joint: false };
        let mut homes = std::mem::take(&mut self.homes);
        homes.clear();
        for index in 0..self.ops.len() {
            let ((op, args), first) = (self.call(index), homes.len());
            let mut shards =
                if op.command.reach == Reach::AllShards { placement.all() } else { ShardSet::default() };
            op.keys(args).map(|key| placement.shard_of(key)).for_each(|shard| {
                shards |= ShardSet::of(shard);
                homes.push(shard as u8);
            });
            // A key without its value must fail the whole command, not just its own task.
            let divides = matches!(op.command.reach, Reach::EachKey(_))
                && args.len().is_multiple_of(op.command.keys[0].step);
            route.joint |= shards.len() > 1 && !divides;
            route.shards |= shards;
            if shards.len() == 1 {
                homes.truncate(first + 1);
            }
            self.ops[index].homes = first as u32..homes.len() as u32;
        }
        self.homes = homes;
        route
    }

    fn homes_of(&self, op: &Op) -> &[u8] {
        &self.homes[op.homes.start as usize..op.homes.end as usize]
    }

    /// Deals out a routed batch that is not joint. `parts` has an empty part for each shard.
    pub fn divide(&self, parts: &mut [Part]) {
        for (index, op) in self.ops.iter().enumerate() {
            let homes = self.homes_of(op);
            for (nth, &home) in homes.iter().enumerate() {
                let key = (homes.len() > 1).then(|| (nth * op.command.keys[0].step) as u32);
                let part = &mut parts[usize::from(home)];
                part.tasks.push(Task { op: index as u32, key, reply_len: 0, failed: false });
                part.writes |= op.command.writes();
            }
        }
    }

    /// Moves the replies of `run` from the parts to `output`. Runs must be taken in order.
    pub fn merge(&self, run: &Run, parts: &mut [Part], output: &mut Output) {
        for op in &self.ops[run.ops.clone()] {
            let homes = self.homes_of(op);
            let first = &parts[usize::from(homes[0])];
            // The tasks of a command fail alike or not at all, so the first speaks for the rest.
            let stands_alone = homes.len() == 1 || op.muted || first.tasks[first.merged].failed;
            let merge = match op.command.reach {
                Reach::EachKey(merge) if !stands_alone => merge,
                _ => Merge::AllOk,
            };
            if merge == Merge::Concatenate {
                Reply::new(output, op.protocol).array(homes.len());
            }
            let mut sum = 0;
            for (nth, &home) in homes.iter().enumerate() {
                let part = &mut parts[usize::from(home)];
                let len = part.tasks[part.merged].reply_len;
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
            if merge == Merge::Sum {
                Reply::new(output, op.protocol).count(sum);
            }
        }
    }
}

impl Op {
    #[inline]
    pub fn keys<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.command.key_positions(args.len() + 1).map(move |position| args.at(position - 1))
    }
}

impl Part {
    pub fn clear(&mut self) {
        self.tasks.clear();
        self.tasks.shrink_to(1 << 12);
        (self.writes, self.merged) = (false, 0);
    }
}
