//! The commands. Each is one plain function and one row in `table.rs`, and knows nothing of shards,
//! sockets or the replication stream.

mod call;
mod client;
mod config;
mod connection;
mod error;
mod expiry;
mod extended_float;
mod info;
mod introspection;
mod keys;
mod lcs;
mod replication;
mod scan;
mod server;
mod spec;
mod strings;
mod table;

pub use call::{DataCall, Next, ServerCall, SessionCall};
pub use error::{Error, Outcome};
pub use spec::{Command, Flags, Handler, Merge, Reach, Resolver};
