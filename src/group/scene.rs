//! What a member that has a record knows at one moment. Its parts decide from this.

use std::time::Duration;

use super::peers::Peers;
use super::quorum::{Verdict, Voice, judge};
use super::register::Register;
use super::timing::Timing;
use super::{Record, Seat, ServerView, Status};
use crate::base::MemberId;
use crate::base::time::Moment;

pub struct Scene<'a> {
    pub own: &'a Seat,
    pub is_whole: bool,
    pub record: &'a Record,
    /// What its own disk has.
    pub stored: Option<&'a Record>,
    pub peers: &'a Peers,
    /// The other members that are in reach and take part.
    pub fellows: Vec<&'a Status>,
    /// Those that have been replaced or forgotten.
    pub gone: Vec<MemberId>,
    pub register: &'a Register,
    pub view: &'a ServerView,
    /// Whether the shards have taken up the last duty.
    pub is_taken_up: bool,
    /// Since this process last stood still. It cannot blame others for a longer silence.
    pub awake_for: Duration,
    pub timing: Timing,
    pub now: Moment,
}

impl Scene<'_> {
    pub fn fellow(&self, member: MemberId) -> Option<&Status> {
        self.fellows.iter().copied().find(|fellow| fellow.member() == member)
    }

    /// What a takeover would find now. Only those that have given up on the primary count as witnesses.
    pub fn prospect(&self) -> Verdict {
        let own = Voice { member: self.own.member, is_whole: self.is_whole, is_free: true };
        let voices =
            self.fellows.iter().filter(|fellow| !fellow.gist.stance.holds_claim()).map(|fellow| Voice {
                member: fellow.member(),
                is_whole: fellow.gist.is_whole && fellow.gist.suspects,
                is_free: fellow.gist.suspects,
            });
        judge(&self.record.reign, &Vec::from_iter(voices.chain([own])), &self.gone)
    }

    /// A record that etcd has lost may not be the newest, and then only voters can show that this is the one primary.
    pub fn may_degrade(&self) -> bool {
        self.view.may_degrade && !self.record.reign.is_doubted
    }

    /// How many voters a new primary must have before it answers.
    pub fn voters_required(&self) -> usize {
        if self.may_degrade() || self.record.reign.terms.is_alone() { 0 } else { self.view.need() }
    }

    /// The seats of those that are neither here nor gone.
    pub fn missing(&self) -> impl Iterator<Item = &Seat> {
        self.record.reign.seats.iter().filter(|seat| {
            seat.member != self.own.member
                && self.fellow(seat.member).is_none()
                && !self.gone.contains(&seat.member)
        })
    }
}
