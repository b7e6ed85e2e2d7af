//! The data: keys and values, the table that holds them, and the effects that change them.

mod blocked;
mod change;
mod channels;
mod collection;
mod databases;
mod editor;
mod effect;
mod entry;
mod events;
mod eviction;
mod keyspace;
mod memos;
mod notice;
mod novelties;
mod packed;
mod pieces;
mod placement;
mod pops;
mod registry;
mod scripts;
mod segment;
mod slice;
pub mod slots;
mod snapshot;
mod table;
mod tracking;
pub mod types;
mod unconfirmed;
mod undo;
mod watches;

pub use blocked::{Attempt, Blocked, Retry, WakeOn};
pub use channels::{Channels, Publication, Topic};
pub use collection::{Collection, Stored, Thresholds, WrongType, decode as decode_edits};
pub use editor::Editor;
pub use effect::{Effect, Effects, Journal, MalformedEffect, Scope};
pub use entry::Entry;
pub use events::{Audience, EventClass};
pub use eviction::{Eviction, Lfu, Policy, Use};
pub use keyspace::{KeyStats, Keyspace, Rules, Workspace};
pub use notice::{News, Notice, Recipient};
pub use novelties::Novelties;
pub use packed::Packed;
pub use pieces::Pieces;
pub use placement::{MAX_SHARDS, Placement, SLOTS, ShardId, ShardSet, SlotRange, slot_of, tag_of};
pub use pops::{Item, Pop, Taken};
pub use registry::{Departures, Libraries, Registry};
pub use scripts::{ScriptCache, Sha};
pub use slice::{Garbage, Slice};
pub use snapshot::SnapshotId;
pub use table::{KeyHasher, SharedTable, Table};
pub use tracking::{Invalidation, Tracker, TrackingCounts, TrackingTerms};
pub use types::{Kind, Value};
pub use undo::Checkpoint;
pub use watches::Watch;

/// The ceiling of `databases`. Only those in use exist, so never count up to it.
pub const MAX_DATABASES: usize = i32::MAX as usize;

/// The ceiling of `proto-max-bulk-len`, and so of any value.
pub const MAX_VALUE_LEN: usize = i32::MAX as usize;
