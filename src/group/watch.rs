//! A member's watch on whoever holds the claim: what it has promised that one, and when it gives up on it.

use std::time::Duration;

use super::timing::Timing;
use super::{Epoch, Membership};
use crate::base::time::{Moment, UnixMs};

pub struct Watch {
    /// A primary's lease may rest on it until then.
    bound_until: Moment,
    patient_until: Moment,
    last_heartbeat: Option<(Epoch, UnixMs, Moment)>,
    /// The first and the last of a series of its calls that could not be returned.
    unreturned_calls: Option<(Moment, Moment)>,
    /// Counts the times that heartbeats have come back after a silence, which the links may not have outlived.
    pub attempt: u64,
}

impl Watch {
    /// A start counts as a heartbeat, as the last run may just have answered one.
    pub fn new(membership: &Membership, time: UnixMs, now: Moment) -> Watch {
        let (until, claimed) =
            (now + membership.timeout, membership.record.as_ref().map(|record| record.claim.epoch));
        let last_heartbeat =
            claimed.zip(membership.primary_lead).map(|(epoch, lead)| (epoch, UnixMs(time.0 + lead), now));
        Watch { bound_until: until, patient_until: until, last_heartbeat, unreturned_calls: None, attempt: 0 }
    }

    pub fn is_free(&self, now: Moment) -> bool {
        now >= self.bound_until
    }

    pub fn has_lost_patience(&self, now: Moment) -> bool {
        now >= self.patient_until
    }

    pub fn be_patient(&mut self, until: Moment) {
        self.patient_until = self.patient_until.max(until);
    }

    /// For a call from the holder of the claim. One that can call but cannot be called is of no use, as nobody can follow it.
    pub fn heeds_call(&mut self, is_unreachable: bool, timing: Timing, now: Moment) -> bool {
        let series = self.unreturned_calls.filter(|&(_, last)| now.since(last) < timing.call());
        let first = series.map_or(now, |(first, _)| first);
        self.unreturned_calls = is_unreachable.then_some((first, now));
        !is_unreachable || now.since(first) < timing.timeout
    }

    /// For a call from the leader of `epoch`.
    pub fn hear_heartbeat(&mut self, epoch: Epoch, time: UnixMs, promised: Duration, now: Moment) {
        let is_back =
            self.last_heartbeat.is_some_and(|(last, _, at)| last == epoch && now.since(at) >= promised);
        self.attempt += u64::from(is_back);
        self.bound_until = self.bound_until.max(now + promised);
        self.last_heartbeat = Some((epoch, time, now));
    }

    /// The latest that the clock of a leader since `epoch` can have shown while it still answered.
    pub fn time_of_leader(&self, epoch: Epoch, timing: Timing, now: Moment) -> UnixMs {
        let heartbeat = self.last_heartbeat.filter(|&(heard, ..)| heard >= epoch);
        heartbeat.map_or(UnixMs(0), |(_, time, at)| {
            UnixMs(time.0 + now.since(at).min(timing.timeout).as_millis() as i64)
        })
    }

    pub fn next_deadline(&self, now: Moment) -> Option<Moment> {
        [self.bound_until, self.patient_until].into_iter().filter(|&at| at > now).min()
    }

    /// Whether a takeover may be near.
    pub fn is_uneasy(&self, timing: Timing, now: Moment) -> bool {
        self.patient_until.since(now) < timing.timeout - timing.round()
    }
}
