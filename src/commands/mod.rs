//! The commands. Each is one plain function and one row in a table, and knows nothing of shards,
//! sockets or the replication stream.

#[macro_use]
mod row;

mod access;
mod bitmap;
mod blocking;
mod call;
mod client;
mod config;
mod connection;
mod context;
mod conversation;
mod dump;
mod error;
mod expiry;
mod extended_float;
mod geo;
mod hash;
mod hyperloglog;
mod info;
mod introspection;
mod keys;
mod lcs;
mod list;
mod memory;
mod migrate;
mod monitoring;
mod object;
mod persistence;
mod psync;
mod pubsub;
mod redis_stream;
mod registry;
mod repeats;
mod replsync;
mod role;
mod sampling;
mod scan;
mod scripting;
mod server;
mod set;
mod sort;
mod spec;
mod stream;
mod strings;
mod table;
mod transaction;
mod unsupported;
mod wait;
mod zset;

pub use call::{Awaited, CompoundCall, DataCall, Next, ServerCall, SessionCall};
pub use context::{Barrier, Context, Origin, Place, Tools, run_session};
pub use conversation::{Conversation, Demand};
pub use error::{Error, Outcome};
pub use migrate::{Conduit, Dialer};
pub use monitoring::Sighting;
pub use pubsub::write_publication;
pub use redis_stream::{FileRunner, Stop, footprint};
pub use registry::{Refusal, Resolver};
pub use scripting::library_name;
pub use spec::{Command, Flags, Handler, Merge, Reach};
pub use wait::{NO_LOG, write_confirmations};
