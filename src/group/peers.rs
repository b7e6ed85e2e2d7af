//! What a member has heard of the others, and when it calls each.
//!
//! It has one call under way to an address at most. So a primary that cannot hear sends no further heartbeats.

use std::time::Duration;

use super::timing::Timing;
use super::{MAX_MEMBERS, Record, Seat, Status};
use crate::base::MemberId;
use crate::base::time::Moment;
use crate::net::Endpoint;

/// One that has no seat is no longer called after so many timeouts of silence.
const REMEMBERED_FOR: u32 = 10;

pub struct Peer {
    pub status: Status,
    pub heard_at: Moment,
    /// Until then it lets no other member take over from this one.
    pub leased_until: Moment,
}

struct Line {
    address: Endpoint,
    /// When the call under way was made.
    calling_since: Option<Moment>,
    last_call: Option<Moment>,
    /// Between heartbeats, as its occupant may have a shorter timeout.
    longest_pause: Duration,
    /// The edition of this member's status that was last sent.
    told: u64,
    /// Who answered the last call and when, or why nobody did.
    outcome: Option<Result<(MemberId, Moment), String>>,
}

#[derive(Default)]
pub struct Peers {
    known: Vec<Peer>,
    lines: Vec<Line>,
}

pub enum Dial {
    Call(Endpoint),
    HangUp(Endpoint),
}

impl Peers {
    pub fn get(&self, member: MemberId) -> Option<&Peer> {
        self.known.iter().find(|peer| peer.status.member() == member)
    }

    pub fn all(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.known.iter()
    }

    fn line(&self, address: &Endpoint) -> Option<&Line> {
        self.lines.iter().find(|line| line.address == *address)
    }

    /// A message that has been overtaken changes nothing.
    pub fn hear(&mut self, status: Status, now: Moment) {
        let has_room = self.known.len() < MAX_MEMBERS * 2;
        match self.known.iter_mut().find(|peer| peer.status.member() == status.member()) {
            Some(peer) if peer.status.serial >= status.serial => {}
            Some(peer) => (peer.status, peer.heard_at) = (status, now),
            None if has_room => self.known.push(Peer { status, heard_at: now, leased_until: Moment(0) }),
            None => {}
        }
    }

    /// Returns when the call was made.
    pub fn end_call(
        &mut self,
        address: &Endpoint,
        by: Result<MemberId, String>,
        now: Moment,
    ) -> Option<Moment> {
        let line = self.lines.iter_mut().find(|line| line.address == *address)?;
        let since = line.calling_since.take()?;
        line.outcome = Some(by.map(|member| (member, now)));
        Some(since)
    }

    pub fn extend_lease(&mut self, member: MemberId, until: Moment) {
        for peer in self.known.iter_mut().filter(|peer| peer.status.member() == member) {
            peer.leased_until = peer.leased_until.max(until);
        }
    }

    pub fn limit_pause(&mut self, address: &Endpoint, pause: Duration) {
        self.lines
            .iter_mut()
            .filter(|line| line.address == *address)
            .for_each(|line| line.longest_pause = pause);
    }

    pub fn forget_occupant(&mut self, address: &Endpoint) {
        self.lines.iter_mut().filter(|line| line.address == *address).for_each(|line| line.outcome = None);
    }

    pub fn forget_leases(&mut self) {
        self.known.iter_mut().for_each(|peer| peer.leased_until = Moment(0));
        self.lines.iter_mut().for_each(|line| line.longest_pause = Duration::MAX);
    }

    /// Who answers at the address. `None` until a call to it has ended.
    pub fn occupant(&self, address: &Endpoint) -> Option<Result<MemberId, &str>> {
        Some(
            self.line(address)?.outcome.as_ref()?.as_ref().map(|&(member, _)| member).map_err(String::as_str),
        )
    }

    /// Those that have answered at their own address since then.
    pub fn in_reach(&self, since: Moment) -> impl Iterator<Item = &Status> {
        self.known.iter().map(|peer| &peer.status).filter(move |status| {
            let outcome = self.line(&status.seat.address).and_then(|line| line.outcome.as_ref());
            matches!(outcome, Some(&Ok((member, at))) if member == status.member() && at >= since)
        })
    }

    /// The members at whose address another now answers, and which have not been heard from since then.
    pub fn replaced(&self, record: &Record, own: &Seat, since: Moment) -> Vec<MemberId> {
        // A stranger may only have been given the address.
        let reign = &record.reign;
        let takes_part = |other| {
            other == own.member || self.get(other).is_some_and(|peer| peer.status.takes_part_in(record))
        };
        // One that has a seat elsewhere has only moved, and so may the other have.
        let is_newcomer = |other, seat: &Seat| {
            other != seat.member
                && takes_part(other)
                && reign.seat(other).is_none_or(|own| own.address == seat.address)
        };
        let is_replaced = |seat: &&Seat| {
            let outcome = self.line(&seat.address).and_then(|line| line.outcome.as_ref());
            matches!(outcome, Some(&Ok((other, at))) if is_newcomer(other, seat) && at >= since)
                && (!seat.address.is_loopback() || seat.host == own.host)
                && seat.member != own.member
                && self
                    .get(seat.member)
                    .is_none_or(|peer| peer.status.seat.address == seat.address || peer.heard_at < since)
        };
        reign.seats.iter().filter(is_replaced).map(|seat| seat.member).collect()
    }

    /// Keeps a line to each of `wanted`, and to whoever has called lately.
    pub fn keep_lines<'a>(
        &mut self,
        wanted: impl Iterator<Item = &'a Endpoint> + Clone,
        timing: Timing,
        now: Moment,
        mut dial: impl FnMut(Dial),
    ) {
        let Peers { known, lines } = self;
        let is_named = |address: &Endpoint| wanted.clone().any(|wanted| wanted == address);
        known.retain(|peer| now.since(peer.heard_at) < timing.timeout * REMEMBERED_FOR);
        let is_wanted = |address: &Endpoint| {
            is_named(address) || known.iter().any(|peer| peer.status.seat.address == *address)
        };
        lines
            .extract_if(.., |line| !is_wanted(&line.address))
            .for_each(|line| dial(Dial::HangUp(line.address)));
        let mut open = |address: &Endpoint| {
            if lines.iter().all(|line| line.address != *address) {
                let address = address.clone();
                lines.push(Line {
                    address,
                    calling_since: None,
                    last_call: None,
                    longest_pause: Duration::MAX,
                    told: 0,
                    outcome: None,
                });
            }
        };
        wanted.clone().for_each(&mut open);
        known.iter().for_each(|peer| open(&peer.status.seat.address));
    }

    /// Makes the calls that are due, which a new `edition` of the status is at once. Returns when the next is.
    /// An address that has no pace is not called.
    pub fn call(
        &mut self,
        edition: u64,
        pace: impl Fn(&Endpoint) -> Option<Duration>,
        timing: Timing,
        now: Moment,
        mut dial: impl FnMut(Dial),
    ) -> Moment {
        let mut next = now + timing.round();
        for line in &mut self.lines {
            if line.calling_since.take_if(|since| now.since(*since) >= timing.call()).is_some() {
                line.outcome = Some(Err("it does not answer".into()));
                dial(Dial::HangUp(line.address.clone()));
            }
            let Some(pace) = pace(&line.address) else { continue };
            let pause = match line.outcome {
                Some(Err(_)) => timing.heartbeat(),
                _ if line.told < edition => Duration::ZERO,
                _ => pace.min(line.longest_pause),
            };
            let due = line.last_call.map_or(now, |last| last + pause);
            if line.calling_since.is_none() && due <= now {
                (line.calling_since, line.last_call, line.told) = (Some(now), Some(now), edition);
                dial(Dial::Call(line.address.clone()));
            }
            next = next.min(line.calling_since.map_or(due, |since| since + timing.call()));
        }
        next
    }

    /// Someone that was out of reach has called, so it is worth calling back at once.
    pub fn call_back(&mut self, address: &Endpoint) {
        for line in self.lines.iter_mut().filter(|line| line.address == *address) {
            line.last_call.take_if(|_| matches!(line.outcome, Some(Err(_))));
        }
    }
}
