//! Both ends of the replication stream, and the waiters that its acknowledgements release.
//! `docs/replication.md` describes the protocol.

mod greeting;
pub mod handshake;
mod local;
mod primary;
pub mod redis;
mod replica;
mod version;
pub mod wire;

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
pub use replica::follower::{Follower, FollowerTask, Transition};
pub use replica::peer_query::PeerQuery;
pub use replica::plan::{PromotionPlan, Redirection};
pub use version::EffectsVersion;

/// Well under the shortest `repl-timeout`, so the two ends need not agree on anything.
const HEARTBEAT: std::time::Duration = std::time::Duration::from_millis(300);
