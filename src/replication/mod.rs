//! Both ends of the replication stream, and the waiters that its acknowledgements release.
//! `docs/replication.md` describes the protocol.

mod actor;
mod assembler;
mod backlog;
mod canvass;
mod feed;
mod follower;
mod greeting;
pub mod handshake;
mod introducer;
mod network;
pub mod redis;
mod successor;
mod waiters;
pub mod wire;

pub use actor::{Actors, LinkEvent};
pub use assembler::Delivery;
pub use backlog::{Backlog, first_after};
pub use canvass::Canvass;
pub use feed::Feed;
pub use follower::{Follower, FollowerTask, Transition};
pub use introducer::Introducer;
pub use network::{Network, Sender, SocketId};
pub use successor::Successor;
pub use waiters::{Need, Waiter, Waiters};

/// Well under the shortest `repl-timeout`, so the two ends need not agree on anything.
const HEARTBEAT: std::time::Duration = std::time::Duration::from_millis(300);
