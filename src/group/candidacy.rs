//! Whether a member that follows nobody should found the group or claim the next epoch, and when.

use super::scene::Scene;
use super::takeover::{Takeover, place_in_line};
use super::{Epoch, Evidence};
use crate::base::time::Moment;

#[derive(Clone, Copy)]
pub struct Candidacy {
    /// A replica's data, or a former member's, may be behind that of a primary which has yet to arrive.
    is_founder: bool,
    founds_from: Moment,
    forced_until: Moment,
    rests_until: Moment,
    /// Since when a takeover could have succeeded, and when this member's turn comes.
    turn: Option<(Moment, Moment)>,
    /// No epoch is led twice.
    last_taken: Epoch,
}

impl Candidacy {
    pub fn new(evidence: Evidence) -> Candidacy {
        Candidacy {
            is_founder: !evidence.was_replica && evidence.run.is_none(),
            founds_from: Moment(0),
            forced_until: Moment(0),
            rests_until: Moment(0),
            turn: None,
            last_taken: Epoch::default(),
        }
    }

    pub fn is_founder(&self) -> bool {
        self.is_founder
    }

    pub fn may_found(&self, now: Moment) -> bool {
        self.is_founder && now >= self.founds_from || now < self.forced_until
    }

    pub fn put_off_founding(&mut self, until: Moment) {
        self.founds_from = until;
    }

    pub fn force(&mut self, until: Moment) {
        self.forced_until = until;
    }

    /// After a takeover that has failed, so that another member has its try.
    pub fn rest(&mut self, until: Moment) {
        self.rests_until = until;
    }

    /// Whether to claim now. It does so only if that would succeed, so that one bad link disturbs nothing.
    pub fn is_due(&mut self, is_willing: bool, scene: &Scene) -> bool {
        let now = scene.now;
        let could_succeed = is_willing
            && now >= self.rests_until
            && scene.fellows.len() >= scene.voters_required()
            && scene.prospect().allows_takeover();
        self.turn = could_succeed.then(|| {
            let since = self.turn.map_or(now, |(since, _)| since);
            (since, since + scene.timing.grace() * place_in_line(scene))
        });
        now < self.forced_until || self.turn.is_some_and(|(_, at)| now >= at)
    }

    /// For a claim that names this run.
    pub fn take_up(&mut self, epoch: Epoch, now: Moment) -> Option<Takeover> {
        (epoch > self.last_taken).then(|| {
            (self.last_taken, self.turn) = (epoch, None);
            Takeover::new(epoch, now < std::mem::take(&mut self.forced_until), now)
        })
    }

    pub fn next_deadline(&self, now: Moment) -> Option<Moment> {
        self.turn.map(|(_, at)| at).filter(|&at| at > now)
    }
}
