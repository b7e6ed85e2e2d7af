//! Listening sockets. Each has a plain thread that accepts and deals connections to the shards in turn.
//!
//! A ring would keep the port open for a moment after the process dies, and fail a quick restart.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::StartError;
use super::mailbox::{Mail, Mailbox};
use crate::config::Config;
use crate::node::{Address, Peer};

const ACCEPT_QUEUE: i32 = 4096;
/// Finds clients whose host has vanished.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(300))
    .with_interval(Duration::from_secs(100))
    .with_retries(3);

/// At least one listener, all on the same port.
pub fn bind_all(config: &Config) -> Result<Vec<(Socket, SocketAddr)>, StartError> {
    let mut listeners: Vec<(Socket, SocketAddr)> = Vec::new();
    for bind in &config.bind {
        let address =
            SocketAddr::new(bind.ip, listeners.first().map_or(config.port, |(_, first)| first.port()));
        match listen(address) {
            Ok(listener) => listeners.push(listener),
            // A port that the system picked for one address need not be free on another.
            Err(error) if bind.optional && (error.kind() != ErrorKind::AddrInUse || config.port == 0) => {}
            Err(error) => {
                let cure = match error.kind() {
                    ErrorKind::AddrInUse => {
                        "stop the program that has the port, or choose another with --port"
                    }
                    ErrorKind::PermissionDenied => "choose a port from 1024 up with --port",
                    _ => "give --bind an address that this host has",
                };
                return Err(format!("cannot listen on {address}: {error}; {cure}"));
            }
        }
    }
    if listeners.is_empty() {
        return Err("cannot listen on any address; give --bind an address that this host has".into());
    }
    Ok(listeners)
}

/// Without `SO_REUSEPORT`, with which a second server would silently share the port.
fn listen(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(ACCEPT_QUEUE)?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}

pub fn accept_all(listeners: Vec<Socket>, mailboxes: &Arc<[Mailbox]>) -> io::Result<()> {
    for listener in listeners {
        let mailboxes = mailboxes.clone();
        thread::Builder::new().name("accept".into()).spawn(move || accept_forever(&listener, &mailboxes))?;
    }
    Ok(())
}

fn accept_forever(listener: &Socket, mailboxes: &[Mailbox]) {
    let mut is_failing = false;
    for mailbox in mailboxes.iter().cycle() {
        match listener.accept() {
            Ok((socket, _)) => {
                is_failing = false;
                // This fails only for a peer that has already gone.
                if let Ok(peer) = prepare(&socket) {
                    mailbox.post(Mail::Accepted(socket, peer));
                }
            }
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("Cannot accept connections for now: {error}");
                }
                thread::sleep(Duration::from_millis(20));
            }
        }
    }
}

/// Sets a connected socket's options.
pub fn prepare(socket: &Socket) -> io::Result<Peer> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    let (remote, local) = socket
        .peer_addr()?
        .as_socket()
        .zip(socket.local_addr()?.as_socket())
        .ok_or(ErrorKind::Unsupported)?;
    Ok(Peer { remote: Address::Ip(remote), local: Address::Ip(local), fd: socket.as_raw_fd() })
}
