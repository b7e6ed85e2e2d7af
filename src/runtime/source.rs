//! `bind-source-addr`: where outgoing connections come from.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use super::StartError;
use crate::config::Config;

/// With no address, the system chooses.
#[derive(Clone)]
pub struct Source(Vec<SocketAddr>);

impl Source {
    pub fn find(config: &Config) -> Result<Source, StartError> {
        let host = config.source_address.as_str();
        if host.is_empty() {
            return Ok(Source(Vec::new()));
        }
        let found = (host, 0).to_socket_addrs().map(|addresses| Source(addresses.collect()));
        found.map_err(|error| {
            format!("cannot dial from {host}: {error}; give bind-source-addr an address of this host")
        })
    }

    /// A socket that is ready to connect to `peer`.
    pub fn socket_for(&self, peer: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(peer), Type::STREAM, None)?;
        if !self.0.is_empty() {
            let own =
                self.0.iter().find(|own| own.is_ipv4() == peer.is_ipv4()).ok_or(ErrorKind::AddrNotAvailable);
            (own.map_err(io::Error::from).and_then(|&own| socket.bind(&own.into())))
                .map_err(|error| io::Error::other(format!("cannot dial from bind-source-addr: {error}")))?;
        }
        Ok(socket)
    }
}
