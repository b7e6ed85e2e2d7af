//! What shards say to one another. Each has one job under way at most, which bounds how much is in flight.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::batch::Part;
use super::moves::Traveller;
use super::work::{BatchStamp, Work};
use super::{ControlEvent, Env, Host};
use crate::base::Offset;
use crate::commands::Flags;
use crate::control::{Directive, ServerState};
use crate::order::{Claim, Stamp};
use crate::stats::Report;
use crate::store::{Notice, ShardId, Slice};

pub struct Message(Body);

#[expect(
    clippy::large_enum_variant,
    reason = "the large one is the common one, and a box would cost it an allocation"
)]
enum Body {
    /// From outside the shards.
    ControlEvent(ControlEvent),
    Job(JobMessage),
    Arrival(Claim, Traveller),
}

pub enum JobMessage {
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
        /// From a barrier, with the notices that it has left for the shard.
        change: Option<(Arc<Change>, Vec<Notice>)>,
    },
}

/// What a shard does when a ticket comes up in its line.
#[expect(
    clippy::large_enum_variant,
    reason = "the large one is the common one, and a box would cost it an allocation"
)]
pub enum Step {
    /// `frames` is how many shards send a frame for the batch.
    Run { origin: ShardId, work: Arc<Work>, part: Part, frames: usize, batch_stamp: BatchStamp },
    Lend {
        to: ShardId,
        /// Whether the shard must first have told its connections of all earlier tickets.
        awaits_notices: bool,
    },

    /// Lends, and stands still until the slice is back.
    Barrier {
        to: ShardId,
        /// The flags of its commands, which say what the report must have.
        asked: Flags,
    },
}

/// What a barrier decided. Each shard takes it up before it goes on.
pub struct Change {
    pub server: Arc<ServerState>,
    pub offset: Offset,
    pub directives: Vec<Directive>,
    pub backfill: Option<Backfill>,
}

/// The last frames from before a restart, which are complete after `floor`.
pub struct Backfill {
    pub floor: Offset,
    pub frames: Vec<(Offset, Bytes)>,
}

impl Message {
    pub(super) fn arrival(claim: Claim, traveller: Traveller) -> Message {
        Message(Body::Arrival(claim, traveller))
    }
}

/// What does not wait for a script.
pub enum Urgent {
    ControlEvent(ControlEvent),
    Arrival(Traveller),
}

impl From<ControlEvent> for Message {
    fn from(event: ControlEvent) -> Message {
        Message(Body::ControlEvent(event))
    }
}

/// Messages wait here for the shard's next turn, as they may come in the middle of a script.
#[derive(Default)]
pub struct Inbox(VecDeque<JobMessage>);

impl Inbox {
    pub fn put(&mut self, Message(body): Message) -> Option<Urgent> {
        match body {
            Body::ControlEvent(event) => return Some(Urgent::ControlEvent(event)),
            Body::Arrival(claim, traveller) => {
                self.0.push_back(JobMessage::Turn { claim, turn: None });
                return Some(Urgent::Arrival(traveller));
            }
            Body::Job(message) => self.0.push_back(message),
        }
        None
    }

    #[inline]
    pub fn take(&mut self) -> Option<JobMessage> {
        self.0.pop_front()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn ends_with_change(&self) -> bool {
        matches!(self.0.back(), Some(JobMessage::Return { change: Some(_), .. }))
    }

    /// To any shard, this one too.
    #[inline]
    pub fn send(&mut self, to: ShardId, message: JobMessage, env: &mut Env<impl Host>) {
        if to == env.id {
            return self.0.push_back(message);
        }
        env.stats.shard_messages += 1;
        env.host.post(to, Message(Body::Job(message)));
    }
}
