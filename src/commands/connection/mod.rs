//! The commands about one connection: its greeting, its settings, its transactions and its waits.

pub(super) mod client;
pub(super) mod greeting;
pub(super) mod transaction;
pub(super) mod wait;
