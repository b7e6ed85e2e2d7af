//! State that belongs to no key. It travels with the first slice, and only a batch that holds every slice
//! uses it, so it changes in the one order without a lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_queue::SegQueue;

use super::blocked::BlockedClients;
use super::{Blocked, Channels, Pop, Publication, ScriptCache, ShardId, Topic};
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

/// Left in a slice for a connection of its shard, which finds it when the slice is back.
pub enum Notice {
    Message(Arc<Publication>),
    /// The reply of a blocked command, with the offset at which it wrote and what it popped, if it did.
    Served {
        reply: Box<Output>,
        wrote_at: Option<Offset>,
        pop: Option<Box<Pop>>,
    },
}

/// What a connection that has no ticket leaves behind, to be cleared before the global state is next used.
pub enum Departure {
    Subscriber(Recipient, Topic, Bytes),
    Blocked(Arc<Blocked>),
}

pub type Departures = SegQueue<Departure>;

/// The source of each function library, by name. A change makes a new `Arc`, by which a cache can tell.
pub type Libraries = Arc<BTreeMap<Box<[u8]>, Arc<[u8]>>>;

#[derive(Default)]
pub struct GlobalKeyspaceState {
    pub channels: Channels,
    pub blocked: BlockedClients,
    pub scripts: ScriptCache,
    pub(super) libraries: Libraries,
    pub(super) bookmark: Vec<u8>,
}

impl GlobalKeyspaceState {
    /// They change through `Effect::Library` and `Effect::FlushLibraries`.
    pub fn libraries(&self) -> &Libraries {
        &self.libraries
    }

    pub fn clear_departed(&mut self, departures: &Departures) {
        while let Some(departure) = departures.pop() {
            match departure {
                Departure::Subscriber(recipient, topic, name) => {
                    self.channels.unsubscribe(topic, &name, recipient)
                }
                Departure::Blocked(blocked) => self.blocked.remove(&blocked),
            }
        }
    }
}
