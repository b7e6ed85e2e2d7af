//! What everything else stands on: time, memory, offsets, histories and ids.

pub mod fsync;
pub mod glob;
mod history;
mod ids;
pub mod machine;
pub mod memory;
mod redis_position;
pub mod sync;
pub mod time;

pub use history::{Ancestor, Fork, History, Id, Kinship, Offset, Position};
pub use ids::{ClientId, DatasetId, LinkGeneration, LogId, MemberId, ReplicaToken};
pub use redis_position::RedisPosition;
