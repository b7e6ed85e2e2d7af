//! How the group stands, as one member sees it, for `GROUP STATUS`, `INFO`, `SENTINEL` and the metrics.

use super::obstacle::Aside;
use super::scene::Scene;
use super::{Obstacle, Seat, Stance, Status};
use crate::base::time::Moment;
use crate::base::{Id, Offset};
use crate::net::Contact;

#[derive(Clone, Debug, Default)]
pub struct Outlook {
    /// False while the member cannot start, and so takes no links.
    pub has_started: bool,
    /// Zero until it has a record.
    pub epoch: u64,
    /// How many voters a write needs.
    pub need: usize,
    /// Those with a seat, and any others that it has heard from lately. Empty until the member has started.
    pub members: Vec<MemberOutlook>,
    /// Whether the primary is heard from, and has its lease.
    pub is_primary_up: bool,
    /// Whether a member has asked for a planned switch, or is taking over.
    pub is_switching: bool,
    /// Why writes are stopped, or why this member cannot tell.
    pub stoppage: Option<Obstacle>,
    /// Why this member takes no part.
    pub exclusion: Option<Obstacle>,
    pub etcd_fault: Option<Obstacle>,
    /// The members that may have confirmed writes which a forced promotion would lose.
    pub at_risk: Vec<Seat>,
}

#[derive(Clone, Debug)]
pub struct MemberOutlook {
    pub seat: Seat,
    pub is_self: bool,
    /// As the record has it, like the next.
    pub is_primary: bool,
    pub is_voter: bool,
    pub is_in_reach: bool,
    /// Why the last call to its address has failed.
    pub failure: Option<String>,
    /// Whether it has caught up with the primary.
    pub is_in_step: bool,
    /// `None` if it has not been heard from lately.
    pub heard: Option<Heard>,
    /// The same.
    pub contact: Option<Contact>,
}

#[derive(Clone, Copy, Debug)]
pub struct Heard {
    pub at: Moment,
    pub run: Id,
    pub offset: Offset,
    pub priority: usize,
    /// Zero if it has none.
    pub sentinel_port: u16,
    pub has_amnesia: bool,
    pub may_lead: bool,
    pub is_hidden: bool,
}

/// What a member knows of itself besides the scene.
pub struct Standing<'a> {
    pub own: &'a Status,
    pub holder: Option<&'a Status>,
    pub aside: Option<Aside>,
    pub store_fault: Option<&'a str>,
    pub is_founder: bool,
    pub etcd_fault: Option<&'a Obstacle>,
}

impl MemberOutlook {
    pub fn role(&self) -> &'static str {
        match (self.is_primary, self.is_voter) {
            (true, _) => "primary",
            (_, true) => "voter",
            _ => "nonvoter",
        }
    }
}

impl Outlook {
    pub(super) fn new(standing: Standing, scene: Option<&Scene>) -> Outlook {
        let Standing { own, holder, aside, store_fault, is_founder, etcd_fault } = standing;
        let exclusion = store_fault.map(Obstacle::cannot_store).or(aside.map(|aside| aside.obstacle(own)));
        let etcd_fault = etcd_fault.cloned();
        let Some(scene) = scene else {
            let stoppage = exclusion.clone().or(etcd_fault.clone()).or(Some(Obstacle::no_record(is_founder)));
            return Outlook { has_started: true, stoppage, exclusion, etcd_fault, ..Outlook::default() };
        };
        let leader = Some(own).filter(|own| own.gist.stance.holds_claim());
        let leader =
            leader.or(holder.filter(|holder| holder.gist.stance.holds_claim() && !own.gist.suspects));
        let stoppage = match leader {
            Some(leader) if leader.gist.stance == Stance::Serving => leader.gist.complaint.clone(),
            Some(leader) => Some(Obstacle::taking_over(&leader.seat)),
            None if own.gist.suspects => Some(Obstacle::of_vacancy(own, scene)),
            None => Some(Obstacle::primary_unheard(scene)),
        };
        let reign = &scene.record.reign;
        let heard_of = scene.peers.all().map(|peer| &peer.status).chain([own]);
        let unseated = heard_of.clone().map(|status| &status.seat).filter(|seat| {
            reign.seat(seat.member).is_none()
                && (seat.member == own.member() || scene.fellow(seat.member).is_some())
        });
        let member = |seat: &Seat| {
            let (status, is_self) =
                (heard_of.clone().find(|status| status.member() == seat.member), seat.member == own.member());
            let seat = status.map_or(seat, |status| &status.seat);
            let is_in_step =
                |status: &Status| leader.is_some_and(|leader| leader.gist.caught_up.contains(&status.run));
            MemberOutlook {
                seat: seat.clone(),
                is_self,
                is_primary: seat.member == reign.primary,
                is_voter: reign.terms.has(seat.member),
                is_in_reach: is_self || scene.fellow(seat.member).is_some(),
                failure: scene.peers.occupant(&seat.address).and_then(Result::err).map(String::from),
                is_in_step: status.is_some_and(is_in_step),
                contact: status.map(|status| status.contact.clone()),
                heard: status.map(|status| Heard {
                    at: scene.peers.get(seat.member).map_or(scene.now, |peer| peer.heard_at),
                    run: status.run,
                    offset: status.position.offset,
                    priority: status.priority,
                    sentinel_port: status.sentinel_port,
                    has_amnesia: !status.gist.is_whole,
                    may_lead: status.gist.may_lead,
                    is_hidden: status.gist.is_hidden,
                }),
            }
        };
        let is_serving = leader
            .is_some_and(|leader| leader.gist.stance == Stance::Serving && leader.member() == reign.primary);
        let may_have_more = |seat: &&Seat| seat.member == reign.primary || reign.terms.has(seat.member);
        let at_risk = scene.missing().filter(may_have_more).filter(|_| !scene.prospect().has_every_write());
        Outlook {
            has_started: true,
            epoch: reign.epoch.number,
            need: reign.terms.need,
            members: reign.seats.iter().chain(unseated).map(member).collect(),
            is_primary_up: is_serving && !stoppage.as_ref().is_some_and(Obstacle::is_no_lease),
            is_switching: own.gist.wants_switch
                || scene.fellows.iter().any(|fellow| fellow.gist.wants_switch)
                || leader.is_some_and(|leader| leader.gist.stance != Stance::Serving),
            exclusion: exclusion.or_else(|| Obstacle::of_loopback(scene)),
            at_risk: at_risk.cloned().collect(),
            stoppage,
            etcd_fault,
        }
    }

    pub fn is_writable(&self) -> bool {
        self.is_primary_up && self.stoppage.is_none()
    }

    /// Those that there are, each under the name of its topic.
    pub fn obstacles(&self) -> impl Iterator<Item = (&'static str, &Obstacle)> {
        let all =
            [("stopped", &self.stoppage), ("excluded", &self.exclusion), ("etcd_fault", &self.etcd_fault)];
        all.into_iter().filter_map(|(topic, obstacle)| Some((topic, obstacle.as_ref()?)))
    }

    pub fn own(&self) -> Option<&MemberOutlook> {
        self.members.iter().find(|member| member.is_self)
    }

    /// As the record has it, whether it is up or not.
    pub fn primary(&self) -> Option<&MemberOutlook> {
        self.members.iter().find(|member| member.is_primary)
    }

    pub fn voters(&self) -> impl Iterator<Item = &MemberOutlook> {
        self.members.iter().filter(|member| member.is_voter)
    }

    /// Whether a planned switch has anyone to go to.
    pub fn has_heir(&self) -> bool {
        let is_able =
            |member: &MemberOutlook| member.is_in_step && member.heard.is_some_and(|heard| heard.may_lead);
        self.is_primary_up && self.members.iter().any(is_able)
    }
}
