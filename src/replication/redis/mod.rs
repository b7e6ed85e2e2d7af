//! Redis's own replication protocol, at both ends. `docs/migration.md` describes the behaviour.

mod batch;
mod download;
mod feed;
mod fetcher;
mod follower;
mod lines;
mod link;
mod repair;
mod sibling_poller;
mod stream;
mod taint;
mod task;
mod translate;
mod unsynced;

pub use batch::{Cutter, Patch, RedisBatch};
pub use download::Framing;
pub use feed::RedisFeed;
pub use follower::RedisFollower;
pub use lines::take_line;
pub use link::{Buffer, VALKEY_VERSION};
pub use stream::{Import, Imported, RedisStream, ReplicaKind, TOO_OLD};
pub use taint::{Footprint, Touched};
pub use task::{RedisChange, RedisTask};
