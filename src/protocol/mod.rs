//! RESP on the wire: requests in, replies out.

mod args;
mod double;
mod grisu;
mod inline;
mod input;
mod output;
mod reply;
mod request;

pub use args::{Args, Span, Words, parse_integer};
pub use double::{format_double, parse_double, parse_double_leniently};
pub use inline::split as split_inline;
pub use input::Input;
pub use output::Output;
pub use reply::{Protocol, Reply, encode_request};
pub use request::{Parser, ProtocolError, Request, check_small};
