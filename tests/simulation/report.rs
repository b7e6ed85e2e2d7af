//! What a run comes to: the events that it reached, or the first thing that went wrong.

use std::collections::BTreeMap;
use std::fmt;

use crate::world::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    Order,
    Reply,
    WaitCount,
    WaitEndedEarly,
    Promptness,
    Progress,
    Durability,
    Start,
    Messages,
    /// A failover has lost a confirmed write.
    Survival,
}

#[derive(Debug)]
pub struct Violation {
    pub broken: Broken,
    at: Micros,
    detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken at {} µs: {}", self.broken, self.at, self.detail)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, event: &'static str, times: u64) {
        *self.0.entry(event).or_default() += times;
    }

    pub fn absorb(&mut self, other: &Tally) {
        other.0.iter().for_each(|(event, times)| self.add(event, *times));
    }

    pub fn count(&self, event: &str) -> u64 {
        self.0.get(event).copied().unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Report {
    pub tally: Tally,
    pub violation: Option<Violation>,
}

impl Report {
    pub fn reach(&mut self, event: &'static str) {
        self.tally.add(event, 1);
    }

    pub fn reach_if(&mut self, happened: bool, event: &'static str) {
        if happened {
            self.reach(event);
        }
    }

    pub fn require(&mut self, holds: bool, broken: Broken, at: Micros, detail: impl FnOnce() -> String) {
        if !holds {
            self.violation.get_or_insert_with(|| Violation { broken, at, detail: detail() });
        }
    }
}
