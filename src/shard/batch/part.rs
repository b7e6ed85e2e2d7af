//! How a batch divides among shards, and how its replies come together.

use std::collections::VecDeque;

use bytes::Buf;

use super::route::Way;
use super::{Batch, Dependent, Op, Run};
use crate::base::Offset;
use crate::commands::{ClientState, Merge, Next, Reach};
use crate::protocol::{Args, Output, Reply};
use crate::store::{Notice, Pop};

/// One shard's share of a batch, which comes back with the replies.
#[derive(Default)]
pub struct Part {
    pub tasks: Vec<Task>,
    pub guests: VecDeque<Guest>,
    pub replies: Output,
    /// Each with its place: the command and which of its keys, or the frame.
    pub notices: Vec<((u32, u32), Notice)>,
    pub writes: bool,
    merged: usize,
}

pub struct Task {
    pub(super) op: u32,
    /// Where its one key is among the arguments, if the command was divided.
    pub(super) key: Option<u32>,
    pub reply_len: usize,
    pub failed: bool,
    pub depends_on: Option<Offset>,
    pub pop: Option<Box<Pop>>,
    /// How long it ran, unless it was refused.
    pub nanos: Option<u64>,
}

/// A run that has been sent whole.
pub struct Guest {
    pub run: usize,
    /// From the ticket on.
    pub client_state: Option<Box<ClientState>>,
    pub reply_len: usize,
    /// Their starts count from the run's first reply.
    pub dependents: Vec<Dependent>,
    pub next: Next,
}

impl Batch {
    #[inline]
    pub fn task_call(&self, task: &Task) -> (&Op, Args<'_>) {
        let (op, args) = self.call(task.op as usize);
        (op, task.key.map_or(args, |key| args.window(key as usize, op.command.args_per_key().unwrap_or(1))))
    }

    /// Deals out a routed batch that is not joint. `parts` has an empty part for each shard.
    pub fn divide(&self, parts: &mut [Part]) {
        for (index, run) in self.runs.iter().enumerate() {
            match run.home() {
                None => run.ops.clone().for_each(|op| self.divide_op(op, parts)),
                Some(home) => {
                    let guest = Guest {
                        run: index,
                        client_state: None,
                        reply_len: 0,
                        dependents: Vec::new(),
                        next: Next::Continue,
                    };
                    parts[home].guests.push_back(guest);
                    parts[home].writes |= run.writes;
                }
            }
        }
    }

    #[inline]
    fn divide_op(&self, index: usize, parts: &mut [Part]) {
        let op = &self.ops[index];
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

    /// Whether the command has taken effect, and is not left for a later batch.
    pub fn has_run(&self, op: usize) -> bool {
        op < self.run_of(op).meter.cut()
    }

    /// Moves the replies of a divided run from the parts to `output`. Runs must be taken in order.
    /// `timed` is given the index of each command that ran, the nanoseconds of all its tasks, and the length of its reply.
    pub fn merge(
        &self,
        run: &Run,
        parts: &mut [Part],
        output: &mut Output,
        dependents: &mut Vec<Dependent>,
        mut timed: impl FnMut(usize, u64, usize),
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
            nanos.inspect(|&nanos| timed(index, nanos, output.len() - start));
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
    /// The shard that it is sent to whole, if its batch is divided.
    #[inline]
    pub fn home(&self) -> Option<usize> {
        self.place.shards.first().filter(|_| self.place.way == Way::Sent)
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

    /// Moves the replies of its next guest to `output`.
    pub fn take_guest(&mut self, output: &mut Output) -> Guest {
        let mut guest = self.guests.pop_front().expect("it was sent here");
        guest.dependents.iter_mut().for_each(|dependent| dependent.start += output.len());
        self.replies.move_to(output, guest.reply_len);
        guest
    }

    pub fn clear(&mut self) {
        self.guests.clear();
        self.tasks.clear();
        self.tasks.shrink_to(1 << 12);
        (self.writes, self.merged) = (false, 0);
    }
}
