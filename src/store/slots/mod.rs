//! A cluster's slots as one group knows them: which it owns, and the keys of those on their way in or out.

mod holdings;
mod map;
mod outflow;
mod set;

use std::sync::Arc;

pub use holdings::{ClusterId, Handover, Holdings, Import, SEIZURE};
pub use map::{GroupName, SlotMap, Span};
pub use outflow::{Chunk, Outflow};
pub use set::SlotSet;

use crate::base::time::Moment;

/// One try at a move or an import. It is random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Attempt(pub u64);

/// Keys that are being copied here. It is in no log, so it ends with the primary that has had every piece.
pub struct Arrival {
    pub attempt: Attempt,
    pub source: GroupName,
    pub slots: SlotSet,
}

/// What one slice knows of slots.
#[derive(Default)]
pub struct SliceSlots {
    /// Only the first slice has these two.
    pub(super) holdings: Option<Arc<Holdings>>,
    pub(super) last_piece_at: Moment,
    pub(super) outflow: Option<Box<Outflow>>,
    pub(super) arrival: Option<Arc<Arrival>>,
}

impl SliceSlots {
    pub fn holdings(&self) -> Option<&Arc<Holdings>> {
        self.holdings.as_ref()
    }

    /// For a server whose role or history has changed, as another primary may have written meanwhile.
    pub fn end_transfers(&mut self) {
        (self.outflow, self.arrival) = (None, None);
    }
}
