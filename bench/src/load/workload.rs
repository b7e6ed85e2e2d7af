//! The shapes of load, and the keys that it uses.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::exchange::Exchange;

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
    /// The `SET`s and one `WAITAOF 1 0`, in one write.
    WaitAof,
    /// `Set`, for a server that holds each reply until a replica has the write.
    Sync,
}

const MODES: [(&str, Mode); 8] = [
    ("set", Mode::Set),
    ("get", Mode::Get),
    ("mset", Mode::Mset),
    ("wait", Mode::Wait),
    ("batch", Mode::Batch),
    ("pairs", Mode::Pairs),
    ("waitaof", Mode::WaitAof),
    ("sync", Mode::Sync),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub mode: Mode,
    pub connections: usize,
    /// Operations in one round trip of one connection.
    pub depth: usize,
}

pub enum Keys {
    Random {
        count: usize,
        rng: fastrand::Rng,
    },
    /// The load ends when they are used up.
    Each(Range<usize>),
}

impl Keys {
    pub fn random(count: usize) -> Keys {
        Keys::Random { count, rng: fastrand::Rng::new() }
    }

    pub(super) fn left(&self) -> usize {
        match self {
            Keys::Random { .. } => usize::MAX,
            Keys::Each(range) => range.len(),
        }
    }

    #[inline]
    fn next(&mut self) -> usize {
        match self {
            Keys::Random { count, rng } => rng.usize(..*count),
            Keys::Each(range) => range.next().unwrap_or(range.end - 1),
        }
    }
}

impl Workload {
    pub const fn new(mode: Mode, connections: usize, depth: usize) -> Workload {
        Workload { mode, connections, depth }
    }

    /// Adds the first write of a trip, and returns how many operations it has.
    pub(super) fn begin_trip(&self, exchange: &mut Exchange, keys: &mut Keys, value: &[u8]) -> usize {
        let operations = self.depth.min(keys.left());
        for _ in 0..operations {
            match self.mode {
                Mode::Get => exchange.get(keys.next(), value),
                Mode::Mset => exchange.mset(std::array::from_fn(|_| keys.next()), value),
                _ => exchange.set(keys.next(), value),
            }
            if self.mode == Mode::Pairs {
                exchange.wait();
            }
        }
        match self.mode {
            Mode::Batch => exchange.wait(),
            Mode::WaitAof => exchange.wait_aof(),
            _ => {}
        }
        operations
    }
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(text: &str) -> Result<Workload, String> {
        let parse = || {
            let (name, size) = text.split_once(':')?;
            let (connections, depth) = size.split_once('x')?;
            Some(Workload {
                mode: MODES.iter().find(|(known, _)| *known == name)?.1,
                connections: connections.parse().ok().filter(|count| (1..=20_000).contains(count))?,
                depth: depth.parse().ok().filter(|depth| (1..=128).contains(depth))?,
            })
        };
        parse().ok_or_else(|| {
            let modes = MODES.map(|(name, _)| name).join(", ");
            format!(
                "write it like pairs:50x16: a mode ({modes}), 1 to 20000 connections, a depth of 1 to 128"
            )
        })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, _) = MODES.iter().find(|(_, mode)| *mode == self.mode).expect("every mode has a name");
        write!(f, "{name} {}x{}", self.connections, self.depth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words of a trip's requests, and its number of operations.
    fn trip(workload: &str, keys: Range<usize>) -> (String, usize) {
        let (workload, mut exchange) = (workload.parse::<Workload>().unwrap(), Exchange::default());
        let operations = workload.begin_trip(&mut exchange, &mut Keys::Each(keys), b"$1\r\nv\r\n");
        let lines = str::from_utf8(exchange.requests()).unwrap().lines();
        (lines.filter(|line| !line.starts_with(['*', '$'])).collect::<Vec<_>>().join(" "), operations)
    }

    #[test]
    fn each_mode_sends_its_commands() {
        for (workload, expected) in [
            ("get:1x2", "GET key:0000007 GET key:0000008"),
            ("wait:1x2", "SET key:0000007 v SET key:0000008 v"),
            ("batch:1x2", "SET key:0000007 v SET key:0000008 v WAIT 1 5000"),
            ("pairs:1x2", "SET key:0000007 v WAIT 1 5000 SET key:0000008 v WAIT 1 5000"),
            ("waitaof:1x2", "SET key:0000007 v SET key:0000008 v WAITAOF 1 0 0"),
        ] {
            assert_eq!(trip(workload, 7..100), (expected.into(), 2));
        }
        assert_eq!(trip("mset:1x1", 1..9).0, "MSET key:0000001 v key:0000002 v key:0000003 v key:0000004 v");
    }

    #[test]
    fn the_last_trip_stops_at_the_last_key() {
        assert_eq!(trip("set:1x16", 9_876_543..9_876_544), ("SET key:9876543 v".into(), 1));
    }

    #[test]
    fn malformed_workloads_are_refused() {
        for text in ["", "set", "set:50", "put:1x1", "set:0x1", "set:1x0", "set:1x129", "set:99999x1"] {
            assert!(text.parse::<Workload>().is_err(), "{text}");
        }
    }
}
