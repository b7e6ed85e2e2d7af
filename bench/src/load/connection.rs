//! One connection of the generator.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};

use super::PATIENCE;
use super::exchange::Exchange;

/// Where load goes.
pub struct Target {
    pub address: SocketAddr,
    /// The arguments of `AUTH`, if it needs any.
    pub login: Vec<String>,
}

pub struct Connection {
    pub(super) socket: TcpStream,
    exchange: Exchange,
}

impl Connection {
    /// Returns once the server has answered on it, so that accepting it is no part of a measurement.
    pub fn open(target: &Target) -> Result<Connection> {
        let socket = TcpStream::connect_timeout(&target.address, PATIENCE)
            .with_context(|| format!("cannot connect to {}", target.address))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let mut connection = Connection { socket, exchange: Exchange::default() };
        connection.send(|exchange| {
            if !target.login.is_empty() {
                exchange.add(&redis::cmd("AUTH").arg(&target.login).get_packed_command(), b"+OK\r\n");
            }
            exchange.add(b"*1\r\n$4\r\nPING\r\n", b"+PONG\r\n");
        })?;
        connection.await_replies()?;
        Ok(connection)
    }

    pub fn open_many(target: &Target, count: usize) -> Result<Vec<Connection>> {
        (0..count).map(|_| Connection::open(target)).collect()
    }

    #[inline]
    pub fn send<T>(&mut self, build: impl FnOnce(&mut Exchange) -> T) -> Result<T> {
        self.exchange.clear();
        let built = build(&mut self.exchange);
        self.socket.write_all(self.exchange.requests()).context("cannot send to the server")?;
        Ok(built)
    }

    /// Reads once, and returns whether every reply is in.
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> Result<bool> {
        let len = self.socket.read(buffer).context("no reply from the server")?;
        ensure!(len > 0, "the server closed a connection");
        self.exchange.check(&buffer[..len])
    }

    pub fn await_replies(&mut self) -> Result<()> {
        while !self.receive(&mut [0; 512])? {}
        Ok(())
    }
}
