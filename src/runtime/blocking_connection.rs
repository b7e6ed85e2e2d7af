//! The blocking connection that `MIGRATE` talks over while it holds every slice.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustls::StreamOwned;

use crate::base::time::Moment;
use crate::commands::BlockingConnection;
use crate::config::Tls;
use crate::net::Endpoint;

/// How long the shard leaves its own sockets alone at a time.
const MOMENT: Duration = Duration::from_millis(1);

pub fn dial(
    to: &Endpoint,
    tls: &Tls,
    timeout: Duration,
    service_io: &mut dyn FnMut() -> Moment,
) -> io::Result<Box<dyn BlockingConnection>> {
    let ((sender, connected), Endpoint { host, port }) = (mpsc::channel(), to.clone());
    thread::Builder::new().name("dial".into()).spawn(move || {
        let mut addresses = (host, port).to_socket_addrs().into_iter().flatten();
        addresses
            .find_map(|address| TcpStream::connect_timeout(&address, timeout).ok())
            .map(|socket| sender.send(socket))
    })?;
    let deadline = service_io() + timeout;
    let socket = loop {
        match connected.recv_timeout(MOMENT) {
            Ok(socket) => break socket,
            Err(RecvTimeoutError::Timeout) if service_io() < deadline => {}
            Err(_) => return Err(ErrorKind::NotConnected.into()),
        }
    };
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(MOMENT))?;
    socket.set_write_timeout(Some(MOMENT))?;
    if !tls.for_migration {
        return Ok(Box::new(socket));
    }
    Ok(Box::new(StreamOwned::new(tls.connect(&to.host).map_err(io::Error::other)?, socket)))
}
