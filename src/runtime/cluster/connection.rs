//! A blocking connection to a server, with the login and the TLS of replication.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use redis::{FromRedisValue, Parser, Value};
use rustls::StreamOwned;

use crate::commands::BlockingConnection;
use crate::config::Config;
use crate::net::Endpoint;
use crate::protocol::encode_request;
use crate::replication::Login;
use crate::runtime::source::Source;

/// How often a wait looks whether it is still of use.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The outer error is the connection's, and the inner one the server's.
pub type Replied<T> = io::Result<Result<T, String>>;

/// Its reads and writes fail after `patience` with no progress, or once `is_wanted` says no.
pub struct Stream {
    socket: Box<dyn BlockingConnection + Send>,
    pub patience: Duration,
    pub is_wanted: Box<dyn Fn() -> bool + Send>,
}

impl Stream {
    fn persist<T>(
        &mut self,
        mut step: impl FnMut(&mut dyn BlockingConnection) -> io::Result<T>,
    ) -> io::Result<T> {
        let began = Instant::now();
        loop {
            match step(&mut *self.socket) {
                Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return Err(error);
                }
                Err(_) if began.elapsed() >= self.patience => {
                    return Err(io::Error::new(ErrorKind::TimedOut, "it has not answered in time"));
                }
                Err(_) if !(self.is_wanted)() => return Err(io::Error::other("it has been replaced")),
                Err(_) => {}
                Ok(done) => return Ok(done),
            }
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.persist(|socket| socket.read(buffer))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.persist(|socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.persist(|socket| socket.flush())
    }
}

pub struct Connection {
    pub stream: Stream,
    parser: Parser,
}

impl Connection {
    pub fn open(to: &Endpoint, config: &Config, source: &Source) -> io::Result<Connection> {
        let (patience, mut socket) =
            (config.group.timeout.max(Duration::from_secs(1)), Err(ErrorKind::NotFound.into()));
        for address in (to.host.as_str(), to.port).to_socket_addrs()? {
            socket = socket.or_else(|_: io::Error| {
                let socket = source.socket_for(address)?;
                socket.connect_timeout(&address.into(), patience).map(|()| TcpStream::from(socket))
            });
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(LOOK_EVERY))?;
        socket.set_write_timeout(Some(LOOK_EVERY))?;
        let socket: Box<dyn BlockingConnection + Send> = match config.tls.for_replication {
            true => {
                Box::new(StreamOwned::new(config.tls.connect(&to.host).map_err(io::Error::other)?, socket))
            }
            false => Box::new(socket),
        };
        let mut connection = Connection {
            stream: Stream { socket, patience, is_wanted: Box::new(|| true) },
            parser: Parser::new(),
        };
        let login = Login::new(config);
        if !login.request().is_empty() {
            connection.send(login.request())?;
            // A server that needs none refuses it. One that does will refuse what follows.
            let _ = connection.receive::<Value>()?;
        }
        Ok(connection)
    }

    pub fn send(&mut self, requests: &[u8]) -> io::Result<()> {
        self.stream.write_all(requests).and_then(|()| self.stream.flush())
    }

    pub fn receive<T: FromRedisValue>(&mut self) -> Replied<T> {
        let value = self.parser.parse_value(&mut self.stream).map_err(io::Error::other)?;
        let value = Value::extract_error(value).map_err(|error| {
            format!("{} {}", error.code().unwrap_or_default(), error.detail().unwrap_or_default())
        });
        Ok(value.and_then(|value| redis::from_redis_value(value).map_err(|error| error.to_string())))
    }

    /// Either kind of error is given as text that is fit for a log line.
    pub fn ask<T: FromRedisValue>(&mut self, words: &[&str]) -> Result<T, String> {
        let replied = self.send(&encode_request(words)).and_then(|()| self.receive());
        replied.unwrap_or_else(|error| Err(error.to_string())).map_err(|error| printable(&error))
    }
}

pub fn printable(text: &str) -> String {
    text.chars().take(400).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}
