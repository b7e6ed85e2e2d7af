//! The one order in which all commands take effect.
//!
//! A shard gathers its connections' commands into a batch and takes a ticket for it from the [`Sequencer`].
//! Each shard that the batch names runs its part when the ticket comes up in its [`TicketQueue`], so all slices
//! pass through the same batches in the same order, with no lock and no further round between shards.

mod blocked_slots;
mod open_tickets;
mod sequencer;
mod ticket_queue;

pub use blocked_slots::{BlockedSlots, BlockedSlotsGuard};
pub use open_tickets::OpenTickets;
pub use sequencer::{Advance, Claim, Sequencer, Stamp, Ticket};
pub use ticket_queue::TicketQueue;
