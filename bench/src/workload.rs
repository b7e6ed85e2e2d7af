//! The shapes of load, and the requests that make them up.

use std::fmt;
use std::str::FromStr;

pub const KEYS: usize = 1_000_000;
pub const VALUE: &[u8; 64] = &[b'v'; 64];
const WAIT: &[u8] = b"*3\r\n$4\r\nWAIT\r\n$1\r\n1\r\n$4\r\n5000\r\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Set,
    Get,
    /// Four keys each.
    Mset,
    /// The `SET`s, their replies, and only then `WAIT 1`.
    Wait,
    /// The `SET`s and one `WAIT 1`, in one write.
    Batch,
    /// A `WAIT 1` after each `SET`, all in one write.
    Pairs,
}

const MODES: [(&str, Mode); 6] = [
    ("set", Mode::Set),
    ("get", Mode::Get),
    ("mset", Mode::Mset),
    ("wait", Mode::Wait),
    ("batch", Mode::Batch),
    ("pairs", Mode::Pairs),
];

#[derive(Clone, Debug)]
pub struct Workload {
    pub mode: Mode,
    pub connections: usize,
    /// Operations in one round of one connection.
    pub depth: usize,
}

/// Requests, with exactly the replies that they must get.
#[derive(Default)]
pub struct Exchange {
    pub requests: Vec<u8>,
    pub replies: Vec<u8>,
}

impl Exchange {
    pub fn set(&mut self, keys: &[usize]) {
        self.requests.extend_from_slice(if keys.len() == 1 {
            b"*3\r\n$3\r\nSET\r\n"
        } else {
            b"*9\r\n$4\r\nMSET\r\n"
        });
        for &key in keys {
            put_key(&mut self.requests, key);
            put_value(&mut self.requests);
        }
        self.replies.extend_from_slice(b"+OK\r\n");
    }

    fn get(&mut self, key: usize) {
        self.requests.extend_from_slice(b"*2\r\n$3\r\nGET\r\n");
        put_key(&mut self.requests, key);
        put_value(&mut self.replies);
    }

    pub fn wait(&mut self) {
        self.requests.extend_from_slice(WAIT);
        self.replies.extend_from_slice(b":1\r\n");
    }
}

fn put_key(out: &mut Vec<u8>, key: usize) {
    out.extend_from_slice(b"$11\r\nkey:");
    out.extend([1_000_000, 100_000, 10_000, 1000, 100, 10, 1].map(|place| b'0' + (key / place % 10) as u8));
    out.extend_from_slice(b"\r\n");
}

fn put_value(out: &mut Vec<u8>) {
    for part in [&b"$64\r\n"[..], VALUE, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

impl Workload {
    /// Adds the first write of a round.
    pub fn begin_round(&self, exchange: &mut Exchange, rng: &mut fastrand::Rng) {
        let mut key = || rng.usize(..KEYS);
        for done in 1..=self.depth {
            match self.mode {
                Mode::Get => exchange.get(key()),
                Mode::Mset => exchange.set(&[key(), key(), key(), key()]),
                _ => exchange.set(&[key()]),
            }
            if self.mode == Mode::Pairs || self.mode == Mode::Batch && done == self.depth {
                exchange.wait();
            }
        }
    }
}

impl FromStr for Workload {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Workload, Self::Err> {
        let parse = || {
            let (name, size) = text.split_once(':')?;
            let (connections, depth) = size.split_once('x')?;
            Some(Workload {
                mode: MODES.iter().find(|(known, _)| *known == name)?.1,
                connections: connections.parse().ok().filter(|&connections| connections > 0)?,
                depth: depth.parse().ok().filter(|depth| (1..=128).contains(depth))?,
            })
        };
        parse().ok_or("write it like pairs:50x16, with a depth from 1 to 128")
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, _) = MODES.iter().find(|(_, mode)| *mode == self.mode).expect("every mode has a name");
        write!(f, "{name} {}x{}", self.connections, self.depth)
    }
}
