//! A member's dealings with etcd: one request at a time, and what the last one showed.

use std::time::Duration;

use super::{Entry, Obstacle};
use crate::base::time::Moment;

#[derive(Clone, Debug)]
pub enum EtcdRequest {
    Read,
    /// Stores `new` if the key still has `expected`. One that gets no answer may have happened, or still happen.
    Swap {
        expected: Option<Entry>,
        new: Entry,
    },
}

/// What the key holds after the request.
pub type EtcdAnswer = Result<Option<Entry>, Obstacle>;

#[derive(Default)]
pub struct Register {
    /// `None` until etcd has answered.
    seen: Option<Option<Entry>>,

    asking_since: Option<Moment>,
    /// When the last request that has ended was made, and when it ended.
    last_asked: Option<Moment>,
    last_ended: Option<Moment>,

    fault: Option<Obstacle>,
}

impl Register {
    /// What the key holds, unless the last request has failed.
    pub fn value(&self) -> Option<Option<&Entry>> {
        self.seen.as_ref().filter(|_| self.fault.is_none()).map(Option::as_ref)
    }

    pub fn last_entry(&self) -> Option<&Entry> {
        self.seen.as_ref()?.as_ref()
    }

    pub fn has_answered_since(&self, moment: Moment) -> bool {
        self.fault.is_none() && self.last_asked >= Some(moment)
    }

    pub fn fault(&self) -> Option<&Obstacle> {
        self.fault.as_ref()
    }

    /// One that was made earlier may have met a fault that is over.
    pub fn has_failed_since(&self, moment: Moment) -> bool {
        self.fault.is_some() && self.last_asked >= Some(moment)
    }

    pub fn handle_answer(&mut self, answer: EtcdAnswer, now: Moment) {
        (self.last_asked, self.last_ended) = (self.asking_since.take(), Some(now));
        match answer {
            Ok(value) => (self.seen, self.fault) = (Some(value), None),
            Err(fault) => self.fault = Some(fault),
        }
    }

    /// The request to make now, or else when to look again. A swap is made only from a value that has just been seen.
    pub fn poll(
        &mut self,
        wanted: Option<Entry>,
        [pace, retry]: [Duration; 2],
        now: Moment,
    ) -> Result<EtcdRequest, Option<Moment>> {
        if self.asking_since.is_some() {
            return Err(None);
        }
        let swap = self
            .value()
            .zip(wanted)
            .map(|(expected, new)| EtcdRequest::Swap { expected: expected.cloned(), new });
        let pause = match self.fault {
            Some(_) => retry,
            None if swap.is_some() => Duration::ZERO,
            None => pace,
        };
        if let Some(due) = self.last_ended.map(|ended| ended + pause).filter(|&due| due > now) {
            return Err(Some(due));
        }
        self.asking_since = Some(now);
        Ok(swap.unwrap_or(EtcdRequest::Read))
    }
}
