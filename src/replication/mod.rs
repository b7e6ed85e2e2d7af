//! Both ends of the replication stream, and the waiters that its acknowledgements release.
//! `docs/protocol.md` describes the protocol.

mod backoff;
mod connection;
mod exchange;
pub mod handshake;
mod heartbeat;
mod local;
mod primary;
pub mod redis;
mod replica;
mod version;
pub mod wire;

pub use exchange::{Exchange, Login, Refusal};
pub use local::{LocalServer, LogMarks, PrimaryNews};
pub use primary::actor::{Actors, LinkEvent};
pub use primary::backlog::{Backlog, first_after};
pub use primary::feed::Feed;
pub use primary::outdated::Outdated;
pub use primary::replica::{Replica, SyncKind};
pub use primary::waiters::{Need, Waiter, Waiters};
pub use replica::announcer::{Announcement, SiblingAnnouncer};
pub use replica::assembler::Delivery;
pub use replica::catch_up::CatchUp;
pub use replica::follower::Follower;
pub use replica::peer_query::PeerQuery;
pub use replica::plan::{PromotionPlan, Redirection};
pub use replica::task::{FollowerTask, Transition};
pub use version::EffectsVersion;
