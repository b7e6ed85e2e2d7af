//! The server's own files that use `base::sync`, compiled against loom, with the little that they import.

// Their unit tests would use loom's atomics outside a model.
#![cfg(not(test))]

#[path = "../../../src/base/history.rs"]
pub mod history;
#[path = "../../../src/order/mod.rs"]
pub mod order;
#[path = "../../../src/store/placement.rs"]
pub mod placement;
#[path = "../../../src/log/progress.rs"]
pub mod progress;
#[path = "../../../src/runtime/sleep_state.rs"]
pub mod sleep_state;
pub mod sync;
#[path = "../../../src/base/time.rs"]
pub mod time;

pub mod base {
    pub use crate::history::Offset;
    pub use crate::{sync, time};
}

pub mod store {
    use crate::order::Ticket;
    pub use crate::placement::{Placement, ShardId, ShardSet};

    /// Loom tracks every atomic in every run, and there is one for each slot.
    pub const SLOTS: usize = 2;

    pub fn slot_of(key: &[u8]) -> u16 {
        key[0].into()
    }

    #[derive(Default)]
    pub struct Slice {
        pub claims_served: u64,
        /// Loom fails a run in which two threads use it with nothing to order them.
        last_ticket: loom::cell::Cell<Option<Ticket>>,
    }

    impl Slice {
        pub fn run(&mut self, ticket: Ticket) {
            assert!(self.last_ticket.replace(Some(ticket)) < Some(ticket), "a batch ran out of ticket order");
        }
    }
}
