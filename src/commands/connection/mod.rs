//! The commands about one connection: its greeting, its settings, its transactions and its waits.

pub(super) mod client;
pub(super) mod client_list;
pub(super) mod greeting;
pub(super) mod tracking;
pub(super) mod transaction;
pub(super) mod wait;
