//! What a shard needs from the world around it.

use std::sync::Arc;

use super::Message;
use crate::node::{Node, Replica};
use crate::order::{Run, Stamp};
use crate::replication::{Network, SocketId};
use crate::store::ShardId;

pub trait Host: Network {
    /// Messages may overtake one another, but none may be lost.
    fn post(&mut self, to: ShardId, message: Message);

    /// Makes another shard take a turn soon.
    fn wake(&mut self, shard: ShardId);

    /// Like `close`, except that the socket lives on and reaches the other shard's `handle_link`.
    fn hand_over(&mut self, socket: SocketId, to: ShardId, replica: Arc<Replica>);

    fn stop_server(&mut self);

    /// Shows the order as it is decided, so that a simulation can hold replies against a serial model.
    fn witness(&mut self, _node: &Node, _stamp: Stamp, _runs: &[Run]) {}
}
