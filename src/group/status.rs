//! The one message between members. A call has the caller's, and the answer the other's.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Epoch, Obstacle, Record, Seat};
use crate::base::time::UnixMs;
use crate::base::{Id, MemberId, Position};
use crate::net::Contact;

/// A ticket has room for no later time.
const LATEST_TIME: i64 = 1 << 43;

/// What a member does in the epoch that its record has as claimed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stance {
    /// It has yet to store the claim, or to stop what it was doing.
    #[default]
    Unsettled,
    /// It acknowledges nothing more for an earlier epoch, and its position stands still.
    Sealed,
    Following,
    Claiming,
    /// Its calls are heartbeats, as are those of the next.
    Leading,
    Serving,
}

impl Stance {
    pub fn leads(self) -> bool {
        matches!(self, Stance::Leading | Stance::Serving)
    }

    pub fn holds_claim(self) -> bool {
        self == Stance::Claiming || self.leads()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub key: Arc<str>,
    pub seat: Seat,
    pub sentinel_port: u16,
    #[serde(default)]
    pub contact: Contact,
    pub run: Id,
    /// Its incarnation, and then a count of its messages.
    pub serial: (u64, u64),
    /// As it is on its disk.
    pub record: Option<Arc<Record>>,
    pub position: Position,
    pub priority: usize,
    /// No key that has expired by then may be shown again.
    pub time: UnixMs,
    /// In the answer to a heartbeat: for so long no takeover may count on it.
    pub grants: Option<Duration>,
    pub gist: Gist,
}

/// The part whose changes the others are told at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gist {
    pub stance: Stance,
    pub is_whole: bool,
    pub is_free: bool,
    /// It has given up on whoever holds the claim.
    pub suspects: bool,
    /// It takes no part, as its data is foreign, or it has been forgotten, or its address is another's.
    pub stands_aside: bool,
    pub may_lead: bool,
    pub wants_switch: bool,
    /// Clients are not told of it as a replica.
    pub is_hidden: bool,
    /// From a leader: the runs that have caught up with it.
    pub caught_up: Vec<Id>,
    /// From a leader: why it takes no writes, and the cure.
    pub complaint: Option<Obstacle>,
}

impl Status {
    /// A copy to send.
    pub(super) fn next(&mut self) -> Status {
        self.serial.1 += 1;
        self.clone()
    }

    pub fn member(&self) -> MemberId {
        self.seat.member
    }

    pub fn claimed(&self) -> Option<Epoch> {
        Some(self.record.as_ref()?.claim.epoch)
    }

    pub(super) fn takes_part_in(&self, record: &Record) -> bool {
        self.record.as_ref().is_some_and(|own| own.id == record.id)
            && !self.gist.stands_aside
            && !record.reign.forgotten.contains(&self.member())
    }

    pub fn is_sound(&self) -> bool {
        self.seat.address.is_sound()
            && self.contact.is_sound()
            && self.record.as_ref().is_none_or(|record| record.is_sound())
            && self.position.is_sound()
            && (0..LATEST_TIME).contains(&self.time.0)
            && self.gist.complaint.as_ref().is_none_or(Obstacle::is_sound)
    }
}
