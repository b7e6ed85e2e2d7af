//! What everything else stands on: time, memory, offsets and histories.

pub mod fsync;
pub mod glob;
mod history;
pub mod memory;
mod redis_position;
pub mod sync;
pub mod time;

pub use history::{Ancestor, Fork, History, Id, Kinship, Offset, Position};
pub use redis_position::RedisPosition;
