//! From a claim to the start of a reign: wait until enough members are sealed, and take the best log among them.

use std::cmp::Reverse;

use super::leadership::Leadership;
use super::quorum::{Verdict, Voice, judge};
use super::scene::Scene;
use super::{Duty, Epoch, Stance, Status};
use crate::base::time::{Moment, UnixMs};
use crate::base::{Id, MemberId, Position};

pub struct Takeover {
    pub epoch: Epoch,
    is_forced: bool,
    since: Moment,
    progressed_at: Moment,
    /// Whether this member itself has been sealed.
    has_begun: bool,
    /// The run that it has last fetched from.
    source: Option<Id>,
    pub duty: Duty,
}

pub enum Outcome {
    Lead(Box<Leadership>),
    GiveUp(&'static str),
}

impl Takeover {
    pub fn new(epoch: Epoch, is_forced: bool, now: Moment) -> Takeover {
        Takeover {
            epoch,
            is_forced,
            since: now,
            progressed_at: now,
            has_begun: false,
            source: None,
            duty: Duty::Wait,
        }
    }

    pub fn since(&self) -> Moment {
        self.since
    }

    /// `is_sealed`, `is_free` and `time` are this member's own.
    pub fn poll(&mut self, scene: &Scene, is_sealed: bool, is_free: bool, time: UnixMs) -> Option<Outcome> {
        let Scene { record, view, timing, now, .. } = *scene;
        self.has_begun |= is_sealed;
        if view.is_receiving && scene.is_taken_up {
            self.progressed_at = now;
        }
        if now.since(self.progressed_at) >= timing.attempt() {
            return Some(Outcome::GiveUp(match self.duty {
                Duty::Wait => "too few members have answered",
                _ => "the newest data could not be fetched",
            }));
        }
        let is_sealed =
            |fellow: &&Status| fellow.gist.stance == Stance::Sealed && fellow.claimed() == Some(self.epoch);
        let sealed: Vec<_> = scene.fellows.iter().copied().filter(is_sealed).collect();
        let voices = sealed.iter().map(|status| Voice {
            member: status.member(),
            is_whole: status.gist.is_whole,
            is_free: status.gist.is_free,
        });
        let voices: Vec<_> =
            voices.chain([Voice { member: scene.own.member, is_whole: scene.is_whole, is_free }]).collect();
        let verdict = judge(&record.reign, &voices, &scene.gone);
        // One that is left out may be ahead, and would then need a full sync.
        let has_waited = sealed.len() == scene.fellows.len() || now.since(self.since) >= timing.grace();
        let may_go_on =
            verdict.allows_takeover() || self.is_forced && voices.iter().all(|voice| voice.is_free);
        if !(self.has_begun && has_waited && may_go_on) {
            self.duty = Duty::Wait;
            return None;
        }
        let rank = |position: &Position| record.id.rank(position);
        let best = sealed.iter().max_by_key(|status| (rank(&status.position), status.member()));
        if let Some(best) = best.filter(|best| rank(&best.position) > rank(&view.position)) {
            // A link to a host that has lost power can look alive for long, so it starts again with a new one.
            self.duty = match self.source.replace(best.run).is_some_and(|run| run != best.run) {
                true => Duty::Wait,
                false => Duty::Fetch { source: best.seat.address.clone(), position: best.position.clone() },
            };
            return None;
        }
        match verdict {
            Verdict::Enough => {}
            Verdict::AllThereIs => tracing::warn!(
                "No member can prove that it has every confirmed write, so the group goes on from the newest data that \
                 any has. Writes which no disk had synced may be lost"
            ),
            _ => tracing::warn!("Taking over by force. Writes which only the missing members have are lost"),
        }
        let not_before = sealed.iter().map(|status| status.time).fold(time, UnixMs::max);
        Some(Outcome::Lead(Box::new(Leadership::new(self.epoch, self.is_forced, not_before, scene))))
    }
}

/// How many members should have their try before this one.
pub fn place_in_line(scene: &Scene) -> u32 {
    let (record, reign) = (scene.record, &scene.record.reign);
    let key = |member: MemberId, priority: usize, position: &Position| {
        let is_primary = member == reign.primary;
        let is_current = is_primary || reign.terms.has(member);
        (!is_current, priority.wrapping_sub(1), Reverse(record.id.rank(position)), !is_primary, member)
    };
    let own = key(scene.own.member, scene.view.priority, &scene.view.position);
    let rivals = scene.fellows.iter().filter(|fellow| fellow.gist.may_lead && fellow.gist.suspects);
    rivals.filter(|rival| key(rival.member(), rival.priority, &rival.position) < own).count() as u32
}
