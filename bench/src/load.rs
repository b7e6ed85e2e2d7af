//! Closed-loop load from one thread: each connection starts a new round when its last one has been answered.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use crate::table::Sample;
use crate::workload::{Exchange, KEYS, Mode, Workload};

struct Connection {
    socket: TcpStream,
    exchange: Exchange,
    received: usize,
    round_began: Instant,
    owes_wait: bool,
}

impl Connection {
    fn open(address: SocketAddr) -> Result<Connection> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        Ok(Connection {
            socket,
            exchange: Exchange::default(),
            received: 0,
            round_began: Instant::now(),
            owes_wait: false,
        })
    }

    fn send(&mut self, build: impl FnOnce(&mut Exchange)) -> Result<()> {
        self.exchange.requests.clear();
        self.exchange.replies.clear();
        self.received = 0;
        build(&mut self.exchange);
        Ok(self.socket.write_all(&self.exchange.requests)?)
    }

    fn begin_round(&mut self, workload: &Workload, rng: &mut fastrand::Rng) -> Result<()> {
        (self.round_began, self.owes_wait) = (Instant::now(), workload.mode == Mode::Wait);
        self.send(|exchange| workload.begin_round(exchange, rng))
    }

    /// Returns whether every reply is in.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<bool> {
        let len = self.socket.read(buffer)?;
        ensure!(len > 0, "the server closed a connection");
        let is_right = self.exchange.replies[self.received..].starts_with(&buffer[..len]);
        ensure!(is_right, "a wrong reply: {}", buffer[..len.min(200)].escape_ascii());
        self.received += len;
        Ok(self.received == self.exchange.replies.len())
    }
}

/// Sets every key.
pub fn fill(address: SocketAddr) -> Result<()> {
    let (mut connection, mut buffer) = (Connection::open(address)?, [0; 1 << 16]);
    for first in (0..KEYS).step_by(1000) {
        connection.send(|exchange| (first..first + 1000).for_each(|key| exchange.set(&[key])))?;
        while !connection.receive(&mut buffer)? {}
    }
    Ok(())
}

/// The latency is that of a whole round.
pub fn run(address: SocketAddr, workload: &Workload, length: Duration) -> Result<Sample> {
    let mut connections =
        (0..workload.connections).map(|_| Connection::open(address)).collect::<Result<Vec<_>>>()?;
    let (poller, mut rng, began) =
        (epoll::create(epoll::CreateFlags::CLOEXEC)?, fastrand::Rng::with_seed(1), Instant::now());
    for (index, connection) in connections.iter_mut().enumerate() {
        epoll::add(
            &poller,
            &connection.socket,
            epoll::EventData::new_u64(index as u64),
            epoll::EventFlags::IN,
        )?;
        connection.begin_round(workload, &mut rng)?;
    }
    let (mut latencies, mut events, mut buffer) =
        (Histogram::<u64>::new(3)?, Vec::with_capacity(256), [0; 1 << 16]);
    while began.elapsed() < length {
        epoll::wait(
            &poller,
            spare_capacity(&mut events),
            Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 }),
        )?;
        for event in events.drain(..) {
            let connection = &mut connections[event.data.u64() as usize];
            if !connection.receive(&mut buffer)? {
                continue;
            }
            if std::mem::take(&mut connection.owes_wait) {
                connection.send(Exchange::wait)?;
            } else {
                latencies.record(connection.round_began.elapsed().as_micros() as u64)?;
                connection.begin_round(workload, &mut rng)?;
            }
        }
    }
    let rate = (latencies.len() as usize * workload.depth) as f64 / began.elapsed().as_secs_f64();
    Ok(Sample { rate, p99_micros: latencies.value_at_percentile(99.0) as f64 })
}
