//! The data: keys and values, the table that holds them, and the effects that change them.

mod effect;
mod entry;
mod keyspace;
mod placement;
mod segment;
mod slice;
mod snapshot;
mod table;

pub use effect::{Effect, Effects, Journal, MalformedEffect};
pub use entry::Entry;
pub use keyspace::{HeldSlices, KeyStats, Keyspace};
pub use placement::{MAX_SHARDS, Placement, ShardId, ShardSet, SlotRange};
pub use slice::Slice;
pub use snapshot::SnapshotId;
pub use table::{KeyHasher, Table};

pub const DATABASES: usize = 16;

/// The ceiling of `proto-max-bulk-len`, and so of any value.
pub const MAX_VALUE_LEN: usize = i32::MAX as usize;
