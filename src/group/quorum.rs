//! Which members are enough to replace a primary.

use super::{Reign, Terms};
use crate::base::MemberId;

/// A member that takes part.
#[derive(Clone, Copy)]
pub struct Voice {
    pub member: MemberId,
    /// It can prove that it still has all that it has acknowledged.
    pub is_whole: bool,
    /// No lease rests on it.
    pub is_free: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// They hold every confirmed write.
    Enough,
    /// They cannot prove that, but there is nobody else to ask.
    AllThereIs,
    /// The primary may still be answering, or a member that has just started may be about to hear of others.
    Leased,
    /// A confirmed write may be only on members that are missing.
    NoWitnesses,
    /// The missing ones could have gone on without them, and an etcd that was restored would not say so.
    TooFew,
}

impl Verdict {
    pub fn has_every_write(self) -> bool {
        self != Verdict::NoWitnesses
    }

    pub fn allows_takeover(self) -> bool {
        matches!(self, Verdict::Enough | Verdict::AllThereIs)
    }
}

/// Those in `gone` will never be back.
pub fn judge(reign: &Reign, voices: &[Voice], gone: &[MemberId]) -> Verdict {
    let (terms, voice_of) = (&reign.terms, |member| voices.iter().find(|voice| voice.member == member));
    let voters_that = |holds: fn(&Voice) -> bool| {
        terms.voters.iter().filter(|&&voter| voice_of(voter).is_some_and(holds)).count()
    };
    let is_missing = |member| voice_of(member).is_none() && !gone.contains(&member);
    let missing = reign.seats.iter().filter(|seat| is_missing(seat.member)).count();
    let is_met =
        |terms: &Terms| terms.voters.iter().filter(|&&voter| voice_of(voter).is_some()).count() >= terms.need;
    let primary = voice_of(reign.primary);
    let has_witnesses = primary.is_some_and(|primary| primary.is_whole)
        || voters_that(|voice| voice.is_whole) >= terms.witnesses_needed();
    let are_all_free = voices.iter().all(|voice| voice.is_free);
    let is_fenced = primary.is_some()
        || voters_that(|voice| voice.is_free) >= terms.witnesses_needed()
        || missing == 0 && are_all_free;
    if !has_witnesses && missing > 0 {
        Verdict::NoWitnesses
    } else if !is_fenced || !has_witnesses && !are_all_free {
        Verdict::Leased
    } else if missing > 1 && !(is_met(terms) && is_met(&reign.former_terms)) {
        Verdict::TooFew
    } else if has_witnesses {
        Verdict::Enough
    } else {
        Verdict::AllThereIs
    }
}

/// Whether any takeover that starts from `before`, as a restored etcd may have it, would meet one of `informed`.
pub fn is_anchored(before: &Reign, informed: impl Iterator<Item = MemberId>, gone: &[MemberId]) -> bool {
    let voices: Vec<_> = informed.map(|member| Voice { member, is_whole: true, is_free: true }).collect();
    // Its own predecessor has been dealt with.
    judge(&Reign { former_terms: Terms::default(), ..before.clone() }, &voices, gone).allows_takeover()
}
