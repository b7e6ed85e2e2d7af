//! What makes commands wait: `CLIENT PAUSE`, a change of role, a shutdown.

use crate::base::time::Moment;
use crate::config::StopRequest;

/// `CLIENT PAUSE`.
#[derive(Clone, Copy, Debug)]
pub struct ClientPause {
    pub until: Moment,
    pub of_reads_too: bool,
}

/// Which commands have to wait, from the fewest to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pause {
    #[default]
    Nothing,
    /// Those for the slots that are being handed over. The wider pauses hold these too.
    Slots,
    Writes,
    /// Writes and waits, which a replica would refuse.
    CatchUp,
    /// Anything that takes an offset, which includes `PUBLISH`.
    Stream,
    Everything,
}

/// A shutdown under way. Writes are paused meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct Stopping {
    pub request: StopRequest,
    pub phase: StopPhase,
}

impl Stopping {
    pub fn is_handing_over(self) -> bool {
        matches!(self.phase, StopPhase::HandingOver { .. })
    }

    /// Whether the files are being written, so that the data must not change.
    pub fn is_final(self) -> bool {
        !matches!(self.phase, StopPhase::HandingOver { .. } | StopPhase::AwaitingReplicas { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopPhase {
    /// A group's primary stays until another member serves.
    HandingOver {
        until: Moment,
    },
    AwaitingReplicas {
        until: Moment,
    },
    /// Until `BackgroundJob::ended` is this.
    Saving(u64),
    Syncing,
    Closing,
}
