//! The program as a client of a running server, with the login and the TLS of replication.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use quorate::base::time::Moment;
use quorate::commands::BlockingConnection;
use quorate::config::Config;
use quorate::net::Endpoint;
use quorate::protocol::encode_request;
use redis::{FromRedisValue, Parser, Value};

pub type Outcome<T> = Result<T, String>;

/// Waits out the pauses of a connection that gives up after a moment.
struct Patient {
    connection: Box<dyn BlockingConnection>,
    timeout: Duration,
}

impl Patient {
    fn retry(
        &mut self,
        mut step: impl FnMut(&mut dyn BlockingConnection) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let began = Instant::now();
        loop {
            match step(&mut *self.connection) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && began.elapsed() < self.timeout => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|connection| connection.read(buffer))
    }
}

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|connection| connection.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Client {
    connection: Patient,
    parser: Parser,
}

impl Client {
    pub fn send(&mut self, words: &[impl AsRef<[u8]>]) -> Outcome<()> {
        self.send_encoded(&encode_request(words))
    }

    pub fn send_encoded(&mut self, requests: &[u8]) -> Outcome<()> {
        self.connection.write_all(requests).map_err(|error| error.to_string())
    }

    /// The outer error is the connection's, and the inner one the server's.
    pub fn receive<T: FromRedisValue>(&mut self) -> Outcome<Outcome<T>> {
        let value = self.parser.parse_value(&mut self.connection).map_err(|error| error.to_string())?;
        let value = Value::extract_error(value).map_err(|error| error.to_string());
        Ok(value.and_then(|value| redis::from_redis_value(value).map_err(|error| error.to_string())))
    }

    pub fn ask<T: FromRedisValue>(&mut self, words: &[&str]) -> Outcome<Outcome<T>> {
        self.send(words).and_then(|()| self.receive())
    }

    pub fn connect(host: &str, port: u16, config: &Config) -> Outcome<Client> {
        let (began, timeout, mut tls) = (Instant::now(), config.repl_timeout, config.tls.clone());
        // It does not listen, so it needs the files only to dial.
        (tls.for_migration, tls.port) = (tls.for_replication, None);
        std::env::set_current_dir(&config.dir)
            .map_err(|error| format!("cannot enter {}: {error}", config.dir.display()))?;
        tls.load()?;
        let clock = &mut || Moment::default() + began.elapsed();
        let connection = quorate::runtime::dial(&Endpoint::new(host, port)?, &tls, timeout, clock);
        let connection = connection.map_err(|_| "no connection can be made")?;
        let mut client = Client { connection: Patient { connection, timeout }, parser: Parser::new() };
        match (config.failover.user.as_str(), config.failover.password.as_str()) {
            (_, "") => {}
            ("", password) => client.ask::<()>(&["AUTH", password])??,
            (user, password) => client.ask::<()>(&["AUTH", user, password])??,
        }
        Ok(client)
    }
}

/// The databases that `INFO keyspace` lists.
pub fn databases_in(keyspace: &str) -> impl Iterator<Item = usize> {
    keyspace.lines().filter_map(|line| line.strip_prefix("db")?.split_once(':')?.0.parse().ok())
}

/// Takes `HOST:PORT`.
pub fn parse_address(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}
