//! What the server counts, times and reports about itself.

mod incidents;
mod monitor;
mod report;
mod timing;

pub use incidents::{
    Incidents, LogKind, LoggedCommand, Reason, Record, Refused, SPIKE_EVENTS, Spike, SpikeEvent,
};
pub use monitor::{Monitor, MonitorLease};
pub use report::{
    CallCounts, ClientKind, ClientRow, ClientTotals, CommandStats, HeldReport, Latencies, Report, Stats,
    TrackingRow, new_latencies, record_latency,
};
pub use timing::{Mark, Stopwatch, Timings};
