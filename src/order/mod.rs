//! The one order in which all commands take effect.
//!
//! A shard gathers its connections' commands into a batch and takes a ticket for it from the [`Board`].
//! Each shard that the batch names runs its part when the ticket comes up in its [`Line`], so all slices
//! pass through the same batches in the same order, with no lock and no further round between shards.

mod batch;
mod board;
mod execute;
mod interest;
mod line;
mod meter;

pub use batch::{Batch, Dependent, Part, Route, Run};
pub use board::{Advance, Board, Claim, Stamp, Ticket};
pub use execute::Executor;
pub use interest::{Interest, Interests};
pub use line::Line;
pub use meter::{COPIES_BEFORE_WRITE, may_copy_much};
