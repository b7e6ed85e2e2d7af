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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopPhase {
    AwaitingReplicas {
        until: Moment,
    },
    /// Until `BackgroundJob::ended` is this.
    Saving(u64),
    Syncing,
    Closing,
}
