//! A server's part in its group, as the shards have taken it up.

use std::sync::Arc;

use super::{LinkState, ServerState};
use crate::base::time::{Moment, UnixMs};
use crate::base::{Id, Offset};
use crate::config::Fsync;
use crate::group::{Assignment, Board, Duty, Evidence, Handover, LinkView, Pledge, ServerView, Terms};
use crate::net::Endpoint;
use crate::replication::Replica;

#[derive(Clone, Default)]
pub struct GroupState {
    pub board: Arc<Board>,
    pub evidence: Evidence,
    /// `None` until the member has found its group's record.
    pub assignment: Option<Arc<Assignment>>,
    pub assigned_at: Offset,
    /// Whether its data has ever been a group's. That is stored with the data.
    pub has_been_member: bool,
    /// Its data may have writes that nobody confirmed, so it shows none until it is in step.
    pub hides_data: bool,
    pub handover: Option<Handover>,
}

impl GroupState {
    #[inline]
    pub fn duty(&self) -> Option<&Duty> {
        Some(&self.assignment.as_ref()?.duty)
    }

    /// Those of a primary that has been published.
    #[inline]
    pub fn terms(&self) -> Option<&Terms> {
        if let Duty::Lead { terms, .. } = self.duty()? { terms.as_ref() } else { None }
    }

    pub fn is_unpublished(&self) -> bool {
        matches!(self.duty(), Some(Duty::Lead { terms: None, .. }))
    }

    /// Whether it leads, and yet another server may have taken over.
    #[inline]
    pub fn is_fenced(&self, now: Moment) -> bool {
        matches!(self.duty(), Some(Duty::Lead { terms, .. }) if terms.is_none() || !self.board.has_lease(now))
    }

    /// The history that it is to have or take.
    pub fn history(&self) -> Option<Id> {
        match self.duty()? {
            Duty::Wait => None,
            Duty::Follow { history, .. } | Duty::Lead { history, .. } => Some(*history),
            Duty::Fetch { position, .. } => Some(position.history.id),
        }
    }

    #[inline]
    pub fn pledge(&self) -> Pledge {
        self.assignment.as_ref().map_or(Pledge::Memory, |assignment| assignment.pledge)
    }
}

/// What the member's thread sees of the server at `offset`. `host` stands in for `replica-announce-ip`.
pub fn view_of(server: &ServerState, offset: Offset, time: UnixMs, host: &str) -> ServerView {
    let (config, group) = (&server.config, &server.group);
    let link = |replica: &Arc<Replica>| {
        let (member, run, opened_at) = (replica.member?, replica.run_id, replica.opened_at);
        Some(LinkView { member, run, acknowledged: replica.confirmed(), opened_at })
    };
    ServerView {
        serial: group.assignment.as_ref().map_or(0, |assignment| assignment.serial),
        assigned_at: group.assigned_at,
        position: server.position(offset),
        kept: server.marks().kept,
        holds_data: server.holds_data,
        time,
        is_receiving: !matches!(server.role().link(), LinkState::Down { .. }),
        links: server.replicas.live().filter_map(link).collect(),
        handover: group.handover.clone(),
        is_stopping: server.stopping.is_some(),
        is_disk_failing: server.storage_fault().is_some(),
        is_busy: server.script.is_slow(),
        address: Endpoint {
            host: config.failover.announced_host.as_deref().unwrap_or(host).into(),
            port: config.port_for_peers(),
        },
        timeout: config.group.timeout,
        sync_replicas: config.failover.sync_replicas,
        may_degrade: config.group.may_degrade,
        priority: config.failover.priority,
        is_hidden: !config.failover.is_announced,
        pledge: match config.persistence.fsync {
            // After a failed sync the kernel may have dropped what was written.
            _ if !config.persistence.is_log_on || server.storage.is_broken => Pledge::Memory,
            Fsync::Always => Pledge::Synced,
            _ => Pledge::Written,
        },
        guards_data: config.failover.guards_data,
    }
}
