//! Sockets and addresses, as the state machines see them.

mod contact;
mod endpoint;
mod network;
mod peer;

pub use contact::Contact;
pub use endpoint::Endpoint;
pub use network::{Network, Sender, SocketId};
pub use peer::{Address, Peer};
