//! The two ends of a connection.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub remote: Address,
    pub local: Address,
    pub fd: i32,
}

impl Peer {
    /// Whether it came over loopback or the Unix socket.
    pub fn is_local(&self) -> bool {
        self.remote.ip().to_canonical().is_loopback()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Ip(SocketAddr),
    /// Both ends go by the path that the server listens on.
    Unix(&'static str),
}

impl Address {
    /// Where the host at this end is reached over TCP.
    pub fn ip(&self) -> IpAddr {
        match self {
            Address::Ip(address) => address.ip(),
            Address::Unix(_) => Ipv4Addr::LOCALHOST.into(),
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Address::Ip(address) => address.port(),
            Address::Unix(_) => 0,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Ip(address) => address.fmt(f),
            Address::Unix(path) => write!(f, "{path}:0"),
        }
    }
}
