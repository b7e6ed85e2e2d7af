//! Runs data commands against the slices in view.

use arrayvec::ArrayVec;

use super::batch::Op;
use super::{Batch, Part, Run};
use crate::commands::{DataCall, Handler};
use crate::node::Node;
use crate::protocol::{Args, Output, Reply};
use crate::store::Keyspace;

/// Serves one batch, or one part of it.
pub struct Executor<'a> {
    keys: Keyspace<'a>,
    node: &'a Node,
    rng: &'a mut fastrand::Rng,
    errors: &'a mut u64,
    /// The calls before this one have had their keys prefetched.
    prefetched: usize,
}

impl<'a> Executor<'a> {
    pub fn new(keys: Keyspace<'a>, node: &'a Node, rng: &'a mut fastrand::Rng, errors: &'a mut u64) -> Self {
        Executor { keys, node, rng, errors, prefetched: 0 }
    }

    /// With every slice of the batch in view. Runs must be taken in order.
    pub fn run_whole(&mut self, batch: &Batch, run: &Run, output: &mut Output) {
        for index in run.ops.clone() {
            self.look_ahead(index, (index..batch.len()).map(|index| batch.call(index)));
            self.execute(batch.call(index), output);
        }
    }

    pub fn run_part(&mut self, batch: &Batch, part: &mut Part) {
        for index in 0..part.tasks.len() {
            self.look_ahead(index, part.tasks[index..].iter().map(|task| batch.task_call(task)));
            let (task, before) = (&mut part.tasks[index], part.replies.len());
            task.failed = !self.execute(batch.task_call(task), &mut part.replies);
            task.reply_len = part.replies.len() - before;
        }
    }

    #[inline]
    fn look_ahead<'b>(&mut self, index: usize, mut calls: impl Iterator<Item = (&'b Op, Args<'b>)>) {
        if index < self.prefetched {
            return;
        }
        let mut keys = ArrayVec::<_, { Keyspace::PREFETCH_WINDOW }>::new();
        while !keys.is_full()
            && let Some((op, args)) = calls.next()
        {
            op.keys(args).take(keys.remaining_capacity()).for_each(|key| keys.push((op.db, key)));
            self.prefetched += 1;
        }
        if keys.len() > 1 {
            self.keys.prefetch(keys.iter().copied());
        }
    }

    /// Returns whether the command succeeded.
    #[inline]
    fn execute(&mut self, (op, args): (&Op, Args), output: &mut Output) -> bool {
        if op.muted {
            return self.execute_aloud(op, args, &mut Output::default());
        }
        self.execute_aloud(op, args, output)
    }

    #[inline]
    fn execute_aloud(&mut self, op: &Op, args: Args, output: &mut Output) -> bool {
        let Some(Handler::Data(handler)) = op.command.handler else {
            unreachable!("only data commands are batched")
        };
        self.keys.db = op.db;
        let mut call = DataCall {
            command: op.command,
            args,
            reply: Reply::new(output, op.protocol),
            keys: &mut self.keys,
            config: &self.node.config,
            rng: self.rng,
        };
        let Some(error) = op.command.refusal(self.node).or_else(|| handler(&mut call).err()) else {
            return true;
        };
        call.reply.error(error);
        *self.errors += 1;
        false
    }
}
