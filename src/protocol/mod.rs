//! RESP on the wire: requests in, replies out.

mod args;
mod inline;
mod input;
mod output;
mod reply;
mod request;

pub use args::{Args, Span, parse_integer};
pub use input::Input;
pub use output::Output;
pub use reply::{Protocol, Reply, encode_request};
pub use request::{Parser, ProtocolError, Request};
