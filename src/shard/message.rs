//! What shards say to one another. Each has one job under way at most, which bounds how much is in flight.

use std::sync::Arc;

use super::barrier::Change;
use super::batch::Part;
use super::running::BatchStamp;
use super::work::Work;
use super::{ControlEvent, Host, Shard};
use crate::order::{Claim, Stamp};
use crate::stats::Report;
use crate::store::{ShardId, Slice};

pub struct Message(pub(super) Body);

pub(super) enum Body {
    /// From outside the shards.
    ControlEvent(ControlEvent),
    /// Follows each claim. There is no turn if the claim was withdrawn.
    Turn {
        claim: Claim,
        turn: Option<(Stamp, Step)>,
    },
    PartDone {
        shard: ShardId,
        part: Part,
    },
    Loan {
        owner: ShardId,
        slice: Box<Slice>,
        report: Option<Box<Report>>,
    },
    Return {
        slice: Box<Slice>,
        change: Option<Arc<Change>>,
    },
}

/// What a shard does when a ticket comes up in its line.
pub(super) enum Step {
    /// `frames` is how many shards send a frame for the batch.
    Run {
        origin: ShardId,
        work: Arc<Work>,
        part: Part,
        frames: usize,
        batch_stamp: BatchStamp,
    },
    Lend {
        to: ShardId,
    },
    /// Lends, and stands still until the slice is back.
    Barrier {
        to: ShardId,
        with_clients: bool,
    },
}

impl<H: Host> Shard<H> {
    pub fn handle_message(&mut self, Message(body): Message) {
        match body {
            Body::ControlEvent(event) => self.control_events.push_back(event),
            Body::Turn { claim, turn } => {
                self.queue.receive(claim, turn, self.shared.sequencer.claims_made(self.id))
            }
            Body::PartDone { shard, part } => self.handle_part_done(shard, part),
            Body::Loan { owner, slice, report } => self.handle_loan(owner, slice, report),
            Body::Return { slice, change } => self.handle_return(slice, change),
        }
    }

    pub fn count_sleep(&mut self, was_called: bool) {
        self.stats.shard_sleeps += 1;
        self.stats.shard_wakeups += u64::from(was_called);
    }

    pub(super) fn tell(&mut self, to: ShardId, body: Body) {
        self.stats.shard_messages += u64::from(to != self.id);
        if to == self.id { self.handle_message(Message(body)) } else { self.host.post(to, Message(body)) }
    }
}
