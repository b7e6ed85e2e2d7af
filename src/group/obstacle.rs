//! What keeps a group or a member from working, in the operator's words.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::leadership::Leadership;
use super::quorum::Verdict;
use super::scene::Scene;
use super::{Seat, Status};

const NAME_TAKEN: &str = "name-taken";
const NO_LEASE: &str = "no-lease";
const FOREIGN_DATA: &str = "foreign-data";
const FORGOTTEN: &str = "forgotten";
const WAIT: &str = "wait";
const FORCE: &str = "GROUP PROMOTE on the member that should lead says what going on without them may lose";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    /// One word, for programs.
    pub kind: String,
    pub cause: String,
    pub cure: String,
}

/// Why a member takes no part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aside {
    AddressTaken,
    /// It has yet to find out whether it is a copy.
    Moved,
    Forgotten,
    Foreign,
}

impl Aside {
    pub fn obstacle(self, own: &Status) -> Obstacle {
        match self {
            Aside::AddressTaken => Obstacle::new(
                "address-taken",
                format!("another server answers at {}, which this one announces", own.seat.address),
                "give each member an address of its own, with bind or replica-announce-ip and replica-announce-port",
            ),
            Aside::Moved => Obstacle::new("starting", "this server is calling its former address", WAIT),
            Aside::Forgotten => Obstacle::new(
                FORGOTTEN,
                "GROUP FORGET has removed this server",
                "stop it, or send it GROUP JOIN FORCE to join as a new member",
            ),
            Aside::Foreign => Obstacle::new(
                FOREIGN_DATA,
                "this server has data that the group is not known to have, and keeps it",
                "send it GROUP JOIN FORCE to move that data to a file and join, or give it another group",
            ),
        }
    }
}

fn listed<'a>(seats: impl Iterator<Item = &'a Seat>) -> String {
    seats.map(|seat| seat.address.to_string()).collect::<Vec<_>>().join(", ")
}

impl Obstacle {
    pub fn new(kind: &str, cause: impl Into<String>, cure: impl Into<String>) -> Obstacle {
        Obstacle { kind: kind.into(), cause: cause.into(), cure: cure.into() }
    }

    /// Whether another member's words can stand in a line of `INFO` or of the log.
    pub fn is_sound(&self) -> bool {
        [&self.kind, &self.cause, &self.cure].iter().all(|text| !text.contains(char::is_control))
    }

    pub fn is_name_taken(&self) -> bool {
        self.kind == NAME_TAKEN
    }

    pub fn is_no_lease(&self) -> bool {
        self.kind == NO_LEASE
    }

    /// Whether it is expected to end by itself.
    pub fn is_passing(&self) -> bool {
        self.cure == WAIT
    }

    pub fn is_cured_by_joining(&self) -> bool {
        [NAME_TAKEN, FOREIGN_DATA, FORGOTTEN].contains(&self.kind.as_str())
    }

    pub(super) fn name_taken(key: &str) -> Obstacle {
        Obstacle::new(
            NAME_TAKEN,
            format!("the name is taken: {key:?} in etcd belongs to another group than this server's data"),
            "give one of the two another group or etcd-prefix, or send GROUP JOIN FORCE to move this server's data to a \
             file and join the other",
        )
    }

    pub(super) fn cannot_store(fault: &str) -> Obstacle {
        Obstacle::new(
            "disk",
            fault.escape_debug().to_string(),
            "make room in dir, and let the server write there",
        )
    }

    pub(super) fn no_record(is_founder: bool) -> Obstacle {
        match is_founder {
            true => Obstacle::new("starting", "this server has not found its group yet", WAIT),
            false => Obstacle::new(
                "not-founded",
                "etcd has no record of the group, and this server founds none, as it has been a replica or a member",
                "start the primary in the group, or send GROUP PROMOTE FORCE here to found it with this server's data",
            ),
        }
    }

    pub(super) fn taking_over(claimant: &Seat) -> Obstacle {
        Obstacle::new("failover", format!("{} is taking over", claimant.address), WAIT)
    }

    pub(super) fn primary_unheard(scene: &Scene) -> Obstacle {
        let primary = listed(scene.record.reign.seat(scene.record.reign.primary).into_iter());
        Obstacle::new("failover", format!("no primary has been heard from yet; the last was {primary}"), WAIT)
    }

    /// Members on several hosts that announce loopback find only themselves.
    pub(super) fn of_loopback(scene: &Scene) -> Option<Obstacle> {
        let is_apart = |seat: &&Seat| {
            seat.host != scene.own.host && (seat.address.is_loopback() || scene.own.address.is_loopback())
        };
        let other = scene.missing().find(is_apart).filter(|_| scene.fellows.is_empty())?;
        Some(Obstacle::new(
            "loopback",
            format!(
                "this server announces {}, and a member on the host {:?} announces {}",
                scene.own.address, other.host, other.address
            ),
            "set bind on every member to an address that the others can reach",
        ))
    }

    /// Why a primary that has been published takes no writes.
    pub(super) fn of_leader(leadership: &Leadership, scene: &Scene) -> Option<Obstacle> {
        let (terms, view, followers) = (leadership.terms()?, scene.view, leadership.followers(scene));
        let needed = terms.replicas_awaited(view.sync_replicas, view.may_degrade);
        let counted = followers.iter().filter(|(_, link)| terms.has(link.member)).count();
        let has_lease = leadership.lease(scene) > scene.now;
        if has_lease && counted >= needed {
            return view.is_disk_failing.then(|| {
                Obstacle::new(
                    "disk",
                    "the primary cannot store writes",
                    "see its log, and make room on its disk",
                )
            });
        }
        let needed = needed.max(terms.need);
        let (cause, cure) = match (scene.register.fault(), listed(scene.missing())) {
            (Some(fault), _) if followers.len() >= needed || view.may_degrade => {
                (format!("the voters cannot be changed, as {}", fault.cause), fault.cure.clone())
            }
            (_, missing) if followers.len() >= needed && leadership.awaits_members() => (
                format!("the voters cannot be changed while {missing} are all out of reach"),
                "bring one of them back, or remove them with GROUP FORGET".into(),
            ),
            (_, missing) if missing.is_empty() => {
                ("no more have caught up".into(), "add a member, or wait for one that is syncing".into())
            }
            (_, missing) => (format!("out of reach: {missing}"), "bring one back, or add a member".into()),
        };
        let cause = format!("the primary needs {needed} of its voters and has {counted}; {cause}");
        Some(Obstacle::new(if has_lease { "too-few-voters" } else { NO_LEASE }, cause, cure))
    }

    /// Why a member that has given up on the primary does not replace it.
    pub(super) fn of_vacancy(own: &Status, scene: &Scene) -> Obstacle {
        let (missing, verdict) = (listed(scene.missing()), scene.prospect());
        let hears_primary = |fellow: &&Status| !fellow.gist.suspects;
        let bring_back = format!("bring one of them back. {FORCE}");
        if verdict == Verdict::Leased || !verdict.allows_takeover() && scene.fellows.iter().any(hears_primary)
        {
            Obstacle::new(
                "cut-off",
                "this server does not hear the primary, and another member has not given up on it",
                "if this lasts, mend the network",
            )
        } else if verdict == Verdict::NoWitnesses {
            Obstacle::new(
                "no-witness",
                format!("there is no primary, and confirmed writes may be only on {missing}"),
                bring_back,
            )
        } else if verdict == Verdict::TooFew {
            Obstacle::new(
                "too-few-voters",
                format!("there is no primary, and too many are out of reach: {missing}"),
                bring_back,
            )
        } else if scene.fellows.len() < scene.voters_required() {
            let cause = format!(
                "there is no primary, and a new one would need {} voters and have {}",
                scene.voters_required(),
                scene.fellows.len()
            );
            Obstacle::new("too-few-voters", cause, "bring a member back, or add one")
        } else if own.gist.may_lead || scene.fellows.iter().any(|fellow| fellow.gist.may_lead) {
            Obstacle::new("failover", "the primary is gone, and another member is about to take over", WAIT)
        } else if let Some(fault) = scene.register.fault() {
            Obstacle::new(&fault.kind, format!("there is no primary, and {}", fault.cause), &fault.cure)
        } else {
            let cause = "there is no primary, and every member has replica-priority 0, a failing disk or a script that does not end";
            Obstacle::new("no-candidate", cause, "raise replica-priority on one of them")
        }
    }
}

impl Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Cure: {}", self.cause, self.cure)
    }
}
