//! What is true of the server as a whole: its settings, role, history and replicas.
//!
//! Every shard has its own reference to one immutable [`ServerState`]. A change is made to a copy while all
//! shards stand at the same place in the order, and each takes up the new one before it goes on.

mod archive;
mod cluster;
mod directive;
mod discard;
mod export;
mod group;
mod pause;
mod redis;
mod replicas;
mod role;
mod script_monitor;
mod stall;
mod state;
mod storage;
pub mod storage_schedule;

pub use archive::ArchiveStatus;
pub use cluster::ClusterState;
pub use directive::Directive;
pub use discard::{Discard, Extent, Replaced, Tables, UnsentPops};
pub use export::{Export, ExportReceiver, Piece};
pub use group::{GroupState, view_of};
pub use pause::{ClientPause, Pause, StopPhase, Stopping};
pub use redis::RedisTies;
pub use replicas::{ReplicaStatus, Replicas};
pub use role::{
    Facts, Fitness, Following, Leading, LinkState, Role, RoleAction, RoleEvent, RoleRecord, Start,
};
pub use script_monitor::{KillRefusal, RunningScript, ScriptKind, ScriptMonitor};
pub use stall::Stall;
pub use state::{Admission, REDIS_VERSION, RoleChange, ServerState, SyncCounts};
pub use storage::{
    BackgroundJob, BaseSize, DiskEvent, DiskJob, LastStop, Loading, Pipe, Recovered, Running, Storage,
    StorageFault,
};
