//! What clients have been told, and whether one primary that never fails could have told them that.

use std::collections::BTreeMap;

use quorate::base::Offset;
use quorate::base::time::UnixMs;

use crate::log::{Log, Write};
use crate::world::{MachineId, Micros};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// A write was confirmed on top of data that lacks an earlier confirmed one.
    Lost,
    /// A read lacked what had been confirmed or shown before it.
    Stale,
    Resurrected,
    Late,
    NeedlessFailover,
}

#[derive(Debug)]
#[expect(dead_code, reason = "the message of a failure shows it all")]
pub struct Violation {
    pub broken: Broken,
    at: Micros,
    detail: String,
}

#[derive(Default)]
pub struct Report {
    pub reached: BTreeMap<&'static str, u64>,
    pub violation: Option<Violation>,
}

#[derive(Default)]
pub struct Checker {
    pub report: Report,
    /// All that has been confirmed or shown.
    pub settled: Log,
    /// When the last write that has been confirmed was sent, and to whom.
    pub last_confirmed: (Micros, MachineId),
    /// The key with the latest deadline that a read has found expired.
    pub expired: Option<(Offset, UnixMs)>,
}

impl Checker {
    pub fn reach(&mut self, event: &'static str) {
        *self.report.reached.entry(event).or_default() += 1;
    }

    pub fn require(&mut self, holds: bool, broken: Broken, at: Micros, detail: impl FnOnce() -> String) {
        if !holds {
            self.report.violation.get_or_insert_with(|| Violation { broken, at, detail: detail() });
        }
    }

    /// A reply that was held may come after later ones.
    pub fn confirm(&mut self, log: &Log, now: Micros) {
        let (is_later, settled) = (log.continues(&self.settled), self.settled.offset());
        self.require(is_later || self.settled.continues(log), Broken::Lost, now, || {
            format!("offset {} does not agree with the {settled} before it", log.offset())
        });
        if is_later {
            self.settled = log.clone();
        }
    }

    /// The read has been sent and answered in an instant, which is the strictest case.
    pub fn read(&mut self, log: &Log, time: UnixMs, now: Micros) {
        let settled = self.settled.offset();
        self.require(log.continues(&self.settled), Broken::Stale, now, || {
            format!("a read at offset {} lacks some of the {settled} before it", log.offset())
        });
        self.settled = log.clone();
        if let Some((offset, deadline)) = self.expired {
            let mut later = log.writes().take_while(|&(at, _)| at > offset);
            let deletes =
                |(_, write)| matches!(write, Write::First { deletes_until } if deletes_until > deadline);
            let is_gone = time > deadline || later.any(deletes);
            self.require(is_gone, Broken::Resurrected, now, || format!("the key of offset {offset} is back"));
        }
        let expired = log.writes().take(20).filter_map(|(offset, write)| match write {
            Write::Key { deadline } if time > deadline => Some((offset, deadline)),
            _ => None,
        });
        if let Some(latest) = expired.max_by_key(|&(_, deadline)| deadline) {
            self.reach("expired key read");
            self.expired = Some(latest);
        }
    }

    /// The promise lasts only while some copy does.
    pub fn limit_to(&mut self, copies: impl Iterator<Item = Log>) {
        let survives = copies.map(|copy| copy.shared_with(&self.settled)).max().unwrap_or_default();
        if survives < self.settled.offset() {
            self.reach("every copy lost");
            (self.settled, self.expired) = (self.settled.up_to(survives).clone(), None);
        }
    }
}
