//! Tells systemd how the service is doing, with datagrams to the socket that it names.

use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use quorate::config::Supervision;

pub struct Systemd {
    socket: OsString,
}

impl Systemd {
    pub fn find(supervision: Supervision) -> Option<Systemd> {
        let socket = std::env::var_os("NOTIFY_SOCKET");
        match (supervision, &socket) {
            (Supervision::Systemd, None) => {
                tracing::warn!(
                    "supervised is systemd, but NOTIFY_SOCKET is not set; give the unit Type=notify"
                );
            }
            (Supervision::No | Supervision::Upstart, _) => return None,
            _ => {}
        }
        socket.map(|socket| Systemd { socket })
    }

    pub fn tell(&self, state: &str) {
        if let Err(error) = self.send(state) {
            tracing::warn!("Cannot tell systemd {state}: {error}");
        }
    }

    fn send(&self, state: &str) -> io::Result<()> {
        let address = match self.socket.as_encoded_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&self.socket)?,
        };
        UnixDatagram::unbound()?.send_to_addr(format!("{state}\n").as_bytes(), &address).map(drop)
    }
}
