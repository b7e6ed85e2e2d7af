//! Sockets and addresses, as the state machines see them.

mod endpoint;
mod network;
mod peer;

pub use endpoint::Endpoint;
pub use network::{Network, Sender, SocketId};
pub use peer::{Address, Peer};
