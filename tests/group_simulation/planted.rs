//! Faults that make a sound member act like one that breaks a rule, to show that the checks would notice. They are
//! planted in what it is told, so the server has no switch for any.

use std::sync::Arc;

use quorate::base::{History, Id, Offset};
use quorate::group::{Duty, Entry, Evidence, Membership, Record, ServerView, Stance, Status};

use crate::shards::Shards;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planted {
    /// A replica counts before the record has it, and after it has been dropped.
    CountNonVoters,
    /// A member that says it is sealed goes on following.
    AcknowledgeAfterSeal,
    AnswerWithoutLease,
    /// Members are sealed, and say that they suspect, while a lease rests on them.
    SealDuringLease,
    /// Some clocks run at half the rate of others.
    DriftBeyondMargin,
    /// Sealed members say that they have nothing.
    SkipFetch,
    /// A log bears the epoch that it follows, before it has what that inherited.
    BearEpochEarly,
    /// A new primary is told that its voters have all that it inherited.
    PublishUnreplicated,
    /// A primary is told that the remaining voters have all that a dropped one confirmed.
    DropVoterAtOnce,
    /// A restart goes on in the epoch of the last run.
    LeadOneEpochTwice,
    /// Writes are acknowledged and confirmed before the log has them.
    ConfirmUnlogged,
    HideAmnesia,
    /// A wiped server passes for the member that it was.
    KeepIdentityWhenWiped,
    SwapWithoutComparing,
    /// A record that a member has written back is not doubted.
    TrustRewrittenRecord,
    /// A restart knows only what etcd says.
    StoreNoRecord,
    /// A primary is told that the members have stored a change which they have not.
    ActBeforeStored,
    IgnorePrimaryTime,
    /// A primary that cannot hear goes on sending heartbeats.
    HeartbeatUnanswered,
    /// A member that suspects is told that the others do too.
    SuspectAlone,
}

impl World {
    pub fn tamper_with_status(&self, status: &mut Status) {
        let is_watching = !status.gist.stance.holds_claim();
        match self.planted {
            Some(Planted::SealDuringLease) if is_watching => {
                (status.gist.is_free, status.gist.suspects) = (true, true)
            }

            Some(Planted::LeadOneEpochTwice) if status.gist.stance == Stance::Following => {
                status.gist.stance = Stance::Sealed
            }
            Some(Planted::SuspectAlone) if is_watching => status.gist.suspects = true,
            Some(Planted::SkipFetch) if is_watching => status.position.offset = Offset(0),
            Some(Planted::BearEpochEarly) if status.gist.stance == Stance::Sealed => {
                status.position.history = History::new(status.position.history.id)
            }
            Some(Planted::TrustRewrittenRecord) => status.record.iter_mut().for_each(trust),
            _ => {}
        }
    }

    pub fn tamper_with_answer(&self, status: &mut Status, callers_record: Option<Arc<Record>>) {
        self.tamper_with_status(status);
        if self.planted == Some(Planted::ActBeforeStored) && callers_record.is_some() {
            status.record = callers_record;
        }
    }

    pub fn tamper_with_entry(&self, entry: &mut Entry) {
        if self.planted == Some(Planted::TrustRewrittenRecord) {
            trust(&mut entry.record);
        }
    }

    pub fn tamper_with_view(&self, shards: &Shards, view: &mut ServerView) {
        let lies = match (self.planted, shards.duty()) {
            (Some(Planted::PublishUnreplicated), Duty::Lead { terms, .. }) => terms.is_none(),
            (Some(Planted::DropVoterAtOnce), Duty::Lead { terms, .. }) => terms.is_some(),
            (Some(Planted::BearEpochEarly), Duty::Wait | Duty::Fetch { .. }) => {
                view.position.history = History::new(view.position.history.id);
                false
            }
            _ => false,
        };
        for link in view.links.iter_mut().filter(|_| lies) {
            link.acknowledged = Some(view.position.offset);
        }
    }

    pub fn tamper_with_start(&self, run: &mut Id, stored: &mut Option<Membership>, evidence: &mut Evidence) {
        match (self.planted, stored) {
            (Some(Planted::LeadOneEpochTwice), Some(stored)) => *run = stored.run,
            (Some(Planted::HideAmnesia | Planted::KeepIdentityWhenWiped), Some(stored))
                if evidence.has_log == (self.planted == Some(Planted::HideAmnesia)) =>
            {
                (evidence.run, evidence.is_clean) = (Some(stored.run), true)
            }
            _ => {}
        }
    }
}

/// Under a new serial, so that it replaces the doubted one everywhere.
fn trust(record: &mut Arc<Record>) {
    if record.reign.is_doubted {
        let reign = &mut Arc::make_mut(record).reign;
        (reign.is_doubted, reign.serial) = (false, reign.serial + 1);
    }
}
