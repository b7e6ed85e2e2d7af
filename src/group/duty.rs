//! Between a member and its shards: what they are told to do, and what it sees of them.

use std::time::Duration;

use super::{Pledge, Terms};
use crate::base::time::{Moment, UnixMs};
use crate::base::{Fork, Id, MemberId, Offset, Position};
use crate::net::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Take no write from anywhere, and acknowledge nothing.
    Wait,
    /// Follow only if that server has this history. A new `attempt` asks for new links.
    Follow { primary: Endpoint, history: Id, attempt: u64 },
    /// Take this data from another member, without counting for it.
    Fetch { source: Endpoint, position: Position },
    /// Begin the history with a write of its own, and answer once there are terms.
    Lead { history: Id, fork: Fork, not_before: UnixMs, terms: Option<Terms> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// Counts the changes of duty.
    pub serial: u64,
    pub duty: Duty,
    pub member: MemberId,
    pub address: Endpoint,
    pub pledge: Pledge,
    /// The last that is known to have served.
    pub primary: Option<Endpoint>,
}

#[derive(Clone, Debug)]
pub enum Instruction {
    Assign(Assignment),
    /// A client of another member has asked for a planned switch.
    HandOver,
    /// The planned switch cannot be made, for this reason.
    KeepLeading(String),
    /// This primary may have been replaced and cannot find out, so its clients should ask again.
    DropClients,
}

#[derive(Clone, Debug)]
pub struct ServerView {
    /// Of the last assignment that the shards have taken up, and their offset just after that.
    pub serial: u64,
    pub assigned_at: Offset,
    pub position: Position,
    /// As far as its pledge is met.
    pub kept: Option<Offset>,
    pub holds_data: bool,
    pub time: UnixMs,
    /// Whether its own link to another server is syncing or up.
    pub is_receiving: bool,
    pub links: Vec<LinkView>,
    pub handover: Option<Handover>,
    pub is_stopping: bool,
    pub is_disk_failing: bool,
    /// A slow script keeps the shards from taking up a duty.
    pub is_busy: bool,

    pub address: Endpoint,
    pub timeout: Duration,
    pub sync_replicas: usize,
    pub may_degrade: bool,
    pub priority: usize,
    pub is_hidden: bool,
    /// The most that the settings and the disk allow.
    pub pledge: Pledge,
    pub guards_data: bool,
}

impl ServerView {
    /// With no replies held, a write is confirmed by `WAIT 1`.
    pub fn need(&self) -> usize {
        self.sync_replicas.max(1)
    }
}

/// A member's links to this server.
#[derive(Clone, Debug)]
pub struct LinkView {
    pub member: MemberId,
    pub run: Id,
    pub acknowledged: Option<Offset>,
    /// This server's offset when they were opened.
    pub opened_at: Offset,
}

impl LinkView {
    /// Then it has all that it may have acknowledged before.
    pub fn has_caught_up(&self) -> bool {
        self.acknowledged >= Some(self.opened_at)
    }
}

/// A planned switch, for which writes are paused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    pub target: Option<Endpoint>,
    /// It tells one from the next.
    pub deadline: Option<Moment>,
    /// No client waits for a reply any longer.
    pub is_settled: bool,
    /// The target is not waited for any longer.
    pub is_forced: bool,
}
