//! A group: a primary and its replicas that fail over by themselves. `docs/protocol.md` has the rules.
//!
//! etcd holds one [`Record`], changed only by compare-and-swap. A member that finds the primary gone claims the next
//! epoch there, seals enough of the others, takes the best log among them, and publishes itself. Each member stores the
//! newest record that it has seen, so the group outlives an etcd that has been wiped or restored.
//!
//! [`Member`] decides all of this and does no I/O. It runs on a thread of its own, so that a shard which is busy for long
//! misses no heartbeat, and tells the shards their [`Duty`].

mod board;
mod candidacy;
mod duty;
mod leadership;
mod links;
mod member;
mod membership;
mod obstacle;
mod outlook;
mod peers;
mod quorum;
mod record;
mod register;
mod scene;
mod status;
mod succession;
mod takeover;
mod timing;
mod watch;

pub use board::{Board, Order};
pub use duty::{Assignment, Duty, Handover, Instruction, LinkView, ServerView};
pub use links::{LinkEvent, Links};
pub use member::{Identity, Member, Outside};
pub use membership::{Evidence, Membership, Pledge};
pub use obstacle::Obstacle;
pub use outlook::{Heard, MemberOutlook, Outlook};
pub use record::{Claim, Entry, Epoch, GroupId, Rank, Record, Reign, Seat, Terms, is_later_epoch};
pub use register::{EtcdAnswer, EtcdRequest};
pub use status::{Gist, Stance, Status};

/// Every member calls every other.
pub const MAX_MEMBERS: usize = 32;
