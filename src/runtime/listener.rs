//! Listening sockets. Each has a plain thread that accepts and deals connections to the serving shards in turn.
//!
//! A ring would keep the port open for a moment after the process dies, and fail a quick restart.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::StartError;
use super::limiter::{ConnectionLimiter, Permit};
use super::mailbox::{Mail, Mailbox};
use super::unix_socket::SocketFile;
use crate::config::{BindAddress, Config};
use crate::net::{Address, Endpoint, Peer};
use crate::shard::Shared;

/// A connection on its way from a listener to its shard.
pub struct AcceptedSocket {
    pub socket: Socket,
    pub peer: Peer,
    pub uses_tls: bool,
    pub permit: Permit,
}

struct Listener {
    socket: Socket,
    address: Address,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Tls,
    Sentinel { uses_tls: bool },
}

/// Shown as the list of places. Dropping it removes the Unix socket's file.
pub struct Listeners {
    all: Vec<Arc<Listener>>,
    limiter: Arc<ConnectionLimiter>,
    _socket_file: Option<SocketFile>,
}

impl Listeners {
    /// Loads the certificates, and leaves in `config` the ports and the number of clients that it settled on.
    pub fn open(config: &mut Config) -> Result<Listeners, StartError> {
        config.tls.load()?;
        let ((limiter, shortage), mut all) = (ConnectionLimiter::fitted(config)?, Vec::new());
        shortage.iter().for_each(|shortage| tracing::warn!("{shortage}"));
        let mut open_port = |port, kind| {
            let bound = bind_all(config, port, kind)?;
            let port = bound.first().map(|first| first.address.port());
            all.extend(bound);
            Ok::<_, StartError>(port)
        };
        let plain_port = config.plain_port().map(|port| open_port(port, Kind::Plain)).transpose()?.flatten();
        let tls_port = config.tls.port.map(|port| open_port(port, Kind::Tls)).transpose()?.flatten();
        (config.port, config.tls.port) = (plain_port.unwrap_or(0), tls_port);
        let mut socket_file = None;
        if let Some(path) = &config.unix_socket {
            let (socket, file) = SocketFile::listen(path, config)?;
            let address = Address::Unix(path.display().to_string().leak());
            all.push(Listener { socket, address, kind: Kind::Plain });
            socket_file = Some(file);
        }
        if all.is_empty() {
            return Err("cannot listen on any address; give --bind an address that this host has".into());
        }
        if config.group.sentinel_port != 0 {
            // As the port to which it sends its clients.
            let kind = Kind::Sentinel { uses_tls: config.tls.port == Some(config.announced_port()) };
            all.extend(bind_all(config, config.group.sentinel_port, kind)?);
        }
        Ok(Listeners { all: all.into_iter().map(Arc::new).collect(), limiter, _socket_file: socket_file })
    }

    pub fn plain_addresses(&self) -> Vec<SocketAddr> {
        let plain = |listener: &Arc<Listener>| match listener.address {
            Address::Ip(address) if listener.kind == Kind::Plain => Some(address),
            _ => None,
        };
        self.all.iter().filter_map(plain).collect()
    }

    /// Where the server reaches itself on that port.
    pub fn own_address(&self, port: u16) -> Option<Endpoint> {
        let on_port = |listener: &Arc<Listener>| match listener.address {
            Address::Ip(address) if address.port() == port => Some(address.ip()),
            _ => None,
        };
        let host = match self.all.iter().find_map(on_port)? {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.to_string(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.to_string(),
            ip => ip.to_string(),
        };
        Some(Endpoint { host, port })
    }

    pub fn accept_all(&self, mailboxes: &Arc<[Mailbox]>, shared: &Arc<Shared>) -> io::Result<()> {
        for listener in &self.all {
            let (listener, limiter, mailboxes) = (listener.clone(), self.limiter.clone(), mailboxes.clone());
            let shared = shared.clone();
            thread::Builder::new()
                .name("accept".into())
                .spawn(move || listener.serve(&limiter, &mailboxes, &shared))?;
        }
        Ok(())
    }
}

impl fmt::Display for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |listener: &Arc<Listener>| match (listener.address, listener.kind) {
            (Address::Unix(path), _) => path.into(),
            (address, Kind::Plain) => address.to_string(),
            (address, Kind::Tls) => format!("{address} (TLS)"),
            (address, Kind::Sentinel { uses_tls: false }) => format!("{address} (Sentinel)"),
            (address, Kind::Sentinel { uses_tls: true }) => format!("{address} (Sentinel, TLS)"),
        };
        f.write_str(&self.all.iter().map(place).collect::<Vec<_>>().join(" and "))
    }
}

/// All on the same port.
fn bind_all(config: &Config, wanted_port: u16, kind: Kind) -> Result<Vec<Listener>, StartError> {
    let mut listeners: Vec<Listener> = Vec::new();
    for bind in &config.bind {
        let (ips, mut has_one) = (resolve(bind)?, false);
        for (nth, mut address) in ips.iter().copied().enumerate() {
            address.set_port(listeners.first().map_or(wanted_port, |first| first.address.port()));
            if listeners.iter().any(|known| known.address == Address::Ip(address)) {
                has_one = true;
                continue;
            }
            // A name needs only one of its addresses, as `localhost` has an IPv6 one on hosts without IPv6.
            let is_optional = bind.optional || has_one || nth + 1 < ips.len();
            match listen(address, config.tcp_backlog) {
                Ok((socket, bound)) => {
                    mark(&socket, config.socket_mark);
                    listeners.push(Listener { socket, address: Address::Ip(bound), kind });
                    has_one = true;
                }
                // A port that the system picked for one address need not be free on another.
                Err(error) if is_optional && (error.kind() != ErrorKind::AddrInUse || wanted_port == 0) => {}
                // Files list `::1` without a `-`, and Redis passes over it where the kernel has no IPv6.
                Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
                    tracing::warn!("Cannot listen on {address}: {error}");
                }
                Err(error) => return Err(cannot_listen(address, &error, kind)),
            }
        }
    }
    Ok(listeners)
}

/// IPv4 comes first.
fn resolve(BindAddress { host, optional }: &BindAddress) -> Result<Vec<SocketAddr>, StartError> {
    let found = match host.as_str() {
        "*" => (IpAddr::from([0u8; 4]), 0).to_socket_addrs().map(Vec::from_iter),
        "::*" => (IpAddr::from([0u8; 16]), 0).to_socket_addrs().map(Vec::from_iter),
        host => (host, 0).to_socket_addrs().map(Vec::from_iter),
    };
    match found {
        Ok(mut addresses) => {
            addresses.sort_by_key(SocketAddr::is_ipv6);
            Ok(addresses)
        }
        Err(_) if *optional => Ok(Vec::new()),
        Err(error) => {
            Err(format!("cannot listen on {host}: {error}; give --bind an address that this host has"))
        }
    }
}

fn cannot_listen(address: SocketAddr, error: &io::Error, kind: Kind) -> StartError {
    let option = match kind {
        Kind::Plain => "--port",
        Kind::Tls => "--tls-port",
        Kind::Sentinel { .. } => "--sentinel-port",
    };
    let cure = match error.kind() {
        ErrorKind::AddrInUse => {
            format!("stop the program that has the port, or choose another with {option}")
        }
        ErrorKind::PermissionDenied => format!("choose a port from 1024 up with {option}"),
        _ => "give --bind an address that this host has".into(),
    };
    format!("cannot listen on {address}: {error}; {cure}")
}

/// The connections that it accepts inherit the mark.
fn mark(listener: &Socket, mark: u32) {
    if mark != 0
        && let Err(error) = listener.set_mark(mark)
    {
        tracing::warn!("socket-mark-id has no effect: {error}; give the server CAP_NET_ADMIN");
    }
}

/// Without `SO_REUSEPORT`, with which a second server would silently share the port.
fn listen(address: SocketAddr, backlog: i32) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}

impl Listener {
    fn serve(&self, limiter: &Arc<ConnectionLimiter>, mailboxes: &[Mailbox], shared: &Shared) {
        let mut is_failing = false;
        for turn in 0_usize.. {
            limiter.await_room();
            match self.socket.accept() {
                Ok((socket, _)) => {
                    is_failing = false;
                    let peer = match self.address {
                        Address::Ip(_) => prepare(&socket),
                        path => Ok(Peer { remote: path, local: path, fd: socket.as_raw_fd() }),
                    };
                    // This fails only for a peer that has already gone.
                    if let Ok(peer) = peer {
                        let uses_tls = matches!(self.kind, Kind::Tls | Kind::Sentinel { uses_tls: true });
                        let permit = limiter.permit();
                        let mailbox = &mailboxes[turn % shared.serving_shards()];
                        mailbox.post(Mail::Accepted(AcceptedSocket { socket, peer, uses_tls, permit }));
                    }
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("Cannot accept connections for now: {error}");
                    }
                    thread::sleep(Duration::from_millis(20));
                }
            }
        }
    }
}

/// Readies a connected TCP socket.
pub fn prepare(socket: &Socket) -> io::Result<Peer> {
    socket.set_tcp_nodelay(true)?;
    let (remote, local) = socket
        .peer_addr()?
        .as_socket()
        .zip(socket.local_addr()?.as_socket())
        .ok_or(ErrorKind::Unsupported)?;
    Ok(Peer { remote: Address::Ip(remote), local: Address::Ip(local), fd: socket.as_raw_fd() })
}

/// Finds a peer whose host has vanished, within twice `silence`.
pub fn keep_alive(socket: &Socket, peer: Peer, silence: Duration) -> io::Result<()> {
    if silence.is_zero() || matches!(peer.remote, Address::Unix(_)) {
        return Ok(());
    }
    let interval = (silence / 3).max(Duration::from_secs(1));
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(silence).with_interval(interval).with_retries(3))
}
