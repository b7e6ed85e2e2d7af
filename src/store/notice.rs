//! What a batch has to tell connections that are not its own: messages, invalidations, and the replies of blocked commands.

use std::sync::Arc;

use bytes::Bytes;

use super::{Invalidation, Pop, Publication, ShardId};
use crate::base::{ClientId, Offset};
use crate::protocol::Output;

/// A connection, from any shard. The id tells it from a later one on the same socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recipient {
    pub client: ClientId,
    pub shard: ShardId,
    pub socket: usize,
    /// It is on `sentinel-port`, where no client's message may be heard.
    pub hears_only_sentinel: bool,
}

pub struct Notice {
    pub recipient: Recipient,
    pub news: News,
    /// The write that it gives away, or zero.
    pub depends_on: Offset,
}

pub enum News {
    Message(Arc<Publication>),
    Invalidation(Invalidation),
    /// This shard channel is now another group's.
    SlotMoved(Bytes),
    /// The reply of a blocked command, with the offset at which it wrote and what it popped, if it did.
    Served {
        reply: Box<Output>,
        wrote_at: Option<Offset>,
        pop: Option<Box<Pop>>,
    },
}
