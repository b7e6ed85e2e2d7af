//! The commands. Each is one plain function and one row in a table, and knows nothing of shards,
//! sockets or the replication stream.

#[macro_use]
mod row;

mod admin;
mod blocking;
mod call;
mod client_state;
mod cluster;
mod connection;
mod context;
mod data;
mod error;
mod pubsub;
mod redis_stream;
mod registry;
mod repeats;
mod scripting;
mod spec;
mod table;
mod unsupported;

pub use admin::access::has_revoked_links;
pub use admin::monitoring::CommandTrace;
pub use admin::sentinel::{Lookup, events as sentinel_events};
pub use call::{Awaited, CompoundCall, DataCall, Next, ServerCall, SessionCall};
pub use client_state::{ClientState, Demand};
pub use cluster::Aim;
pub use connection::wait::{NO_LOG, write_confirmations};
pub use context::{Barrier, BatchContext, CommandScratch, Context, Origin, run_session};
pub use data::migrate::{BlockingConnection, Dialer};
pub use error::{Error, Outcome};
pub use pubsub::write_publication;
pub use redis_stream::{FileRunner, Stop, footprint};
pub use registry::{Refusal, Resolver};
pub use scripting::library_name;
pub use spec::{Command, Flags, Handler, Merge, Reach};
pub use unsupported::left_out_feature;
