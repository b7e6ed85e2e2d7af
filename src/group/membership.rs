//! What a member keeps on its own disk, and what that proves after a restart.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Record, ServerView};
use crate::base::time::Moment;
use crate::base::{Id, MemberId};

/// These keep the jitter of two clocks from causing writes.
const LEAD_MARGIN_MS: i64 = 50;
const LEAD_TOLERANCE_MS: i64 = 1000;

/// Where a write is before this member acknowledges or confirms it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pledge {
    #[default]
    Memory,
    Written,
    Synced,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// The group's key in etcd.
    pub key: String,
    pub member: MemberId,
    /// Counts its starts.
    pub incarnation: u64,
    pub run: Id,
    /// The kernel's boot id.
    pub boot: String,
    pub pledge: Pledge,
    /// The longest that it may have promised a primary.
    pub timeout: Duration,
    /// The most that its primary's clock is ahead of its own, in milliseconds.
    pub primary_lead: Option<i64>,
    /// It may have lost what it had acknowledged. Only catching up clears this.
    pub has_amnesia: bool,
    pub record: Option<Arc<Record>>,
}

/// What the data files showed at the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// The run that wrote them, if they have ever been a member's.
    pub run: Option<Id>,
    /// That run saved all that it had, and stopped.
    pub is_clean: bool,
    pub has_log: bool,
    pub was_replica: bool,
}

impl Membership {
    /// Whether the files still have all that the last run has acknowledged.
    pub fn is_whole(&self, evidence: Evidence, boot: &str) -> bool {
        let has_log_survived = match self.pledge {
            Pledge::Memory => false,
            Pledge::Written => !boot.is_empty() && self.boot == boot,
            Pledge::Synced => true,
        };
        !self.has_amnesia
            && evidence.run == Some(self.run)
            && (evidence.is_clean || evidence.has_log && has_log_survived)
    }
}

/// The membership in memory, and how much of it the disk has.
pub(super) struct Keeper {
    pub current: Membership,
    /// `None` until this run has stored any.
    stored: Option<Membership>,
    storing: Option<Membership>,
    /// With when to try again.
    fault: Option<(String, Moment)>,
    /// When the setting was last as long as the timeout here.
    timeout_held_at: Moment,
}

impl Keeper {
    pub fn new(current: Membership, now: Moment) -> Keeper {
        Keeper { current, stored: None, storing: None, fault: None, timeout_held_at: now }
    }

    /// A pledge only ever weakens within a run, and a timeout shortens once its promises have run out.
    pub fn follow_settings(&mut self, view: &ServerView, now: Moment) {
        self.current.pledge = self.current.pledge.min(view.pledge);
        if view.timeout >= self.current.timeout || now.since(self.timeout_held_at) > self.current.timeout {
            (self.current.timeout, self.timeout_held_at) = (view.timeout, now);
        }
    }

    /// Returns whether the disk has as much, so that a restart would not forget how late it is for the primary.
    pub fn note_primary_lead(&mut self, lead: i64) -> bool {
        if self.current.primary_lead.is_none_or(|known| !(known - LEAD_TOLERANCE_MS..=known).contains(&lead))
        {
            self.current.primary_lead = Some(lead + LEAD_MARGIN_MS);
        }
        let covers = |membership: &Membership| membership.primary_lead >= Some(lead);
        self.stored.as_ref().is_some_and(covers) && self.storing.as_ref().is_none_or(covers)
    }

    /// What the shards must keep to, as the next start will count on it.
    pub fn pledge(&self) -> Pledge {
        self.stored.as_ref().unwrap_or(&self.current).pledge
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.as_ref().map(|(fault, _)| fault.as_str())
    }

    /// All that others may be told.
    pub fn stored(&self) -> Option<&Membership> {
        self.stored.as_ref().filter(|stored| stored.member == self.current.member)
    }

    pub fn stored_record(&self) -> Option<&Arc<Record>> {
        self.stored()?.record.as_ref()
    }

    /// What is to be written now.
    pub fn begin(&mut self, now: Moment) -> Option<Membership> {
        let is_due = self.storing.is_none()
            && self.stored.as_ref() != Some(&self.current)
            && self.fault.as_ref().is_none_or(|&(_, retry_at)| now >= retry_at);
        is_due.then(|| self.storing.insert(self.current.clone()).clone())
    }

    pub fn end(&mut self, outcome: Result<(), String>, retry_at: Moment) {
        let written = self.storing.take();
        self.fault = outcome.map(|()| self.stored = written).err().map(|fault| (fault, retry_at));
    }
}
