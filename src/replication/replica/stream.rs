//! A granted sync as the replica goes through it, and what it has to tell the primary. It knows no socket.

use super::assembler::Assembler;
use crate::base::Offset;
use crate::base::time::Moment;
use crate::replication::handshake::Grant;
use crate::replication::wire::{Ack, EVENTS_REQUEST_INTERVAL};
use crate::replication::{FollowerTask, LogMarks, SyncKind, Transition};

pub(super) struct Stream {
    grant: Grant,
    pub assembler: Assembler,
    phase: Phase,
    /// It is acknowledged once the log has it.
    applied: Option<Offset>,
    ack: Ack,
    next_events_request: Moment,
    /// The primary's `sync-replicas`, and the replica's own if it has been compared with that since.
    sync_replicas: Option<(usize, Option<usize>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Joining,
    Loading,
    Following,
}

impl Stream {
    pub fn new(grant: Grant) -> Stream {
        Stream {
            assembler: Assembler::new(grant.links, grant.sync, grant.start.offset),
            grant,
            phase: Phase::Joining,
            applied: None,
            ack: Ack::default(),
            next_events_request: Moment(0),
            sync_replicas: None,
        }
    }

    pub fn sync(&self) -> SyncKind {
        self.grant.sync
    }

    pub fn has_begun(&self) -> bool {
        self.phase != Phase::Joining
    }

    pub fn is_following(&self) -> bool {
        self.phase == Phase::Following
    }

    pub fn ack(&self) -> Ack {
        self.ack
    }

    pub fn sync_wanted(&self) -> Offset {
        if self.is_following() { self.assembler.sync_wanted } else { Offset(0) }
    }

    pub fn awaited_write(&self) -> Option<Offset> {
        self.ack.applied.map(Offset::next).or(self.applied).filter(|_| self.ack.applied < self.applied)
    }

    /// The sync begins once all links are live.
    pub fn poll_task(
        &mut self,
        are_links_live: impl FnOnce() -> bool,
    ) -> Result<Option<FollowerTask>, &'static str> {
        let Stream { grant, assembler, phase, sync_replicas, .. } = self;
        if let Some(count) = assembler.sync_replicas.take() {
            *sync_replicas = Some((count, None));
            return Ok(Some(FollowerTask::Change(Transition::SyncReplicas(count))));
        }
        if let Some(siblings) = assembler.siblings.take() {
            let has_redis = assembler.has_redis_sibling;
            return Ok(Some(FollowerTask::Change(Transition::Siblings { siblings, has_redis })));
        }
        let transition;
        (*phase, transition) = match *phase {
            Phase::Joining if !are_links_live() => return Ok(None),
            Phase::Joining if grant.sync == SyncKind::Full => (Phase::Loading, Transition::LoadStarted),
            Phase::Joining => (Phase::Following, Transition::Resumed(grant.start.history.clone())),
            Phase::Loading if !assembler.is_past_snapshot() => {
                return Ok(assembler.poll_snapshot()?.map(FollowerTask::Apply));
            }
            Phase::Loading => (Phase::Following, Transition::Loaded(grant.start.clone())),
            Phase::Following => return Ok(assembler.poll_batches()?.map(FollowerTask::Apply)),
        };
        Ok(Some(FollowerTask::Change(transition)))
    }

    pub fn handle_task_done(&mut self) {
        if self.is_following() {
            self.applied = Some(self.assembler.delivered());
        }
    }

    /// The acknowledgement that the log allows, if it is a new one.
    #[inline]
    pub fn advance_ack(&mut self, log: LogMarks) -> Option<Ack> {
        let applied = self.applied.min(log.kept).max(self.ack.applied);
        let ack = Ack { applied, synced: log.synced.min(applied) };
        (std::mem::replace(&mut self.ack, ack) != ack).then_some(ack)
    }

    /// The primary's `sync-replicas`, once for each pair of values that differ.
    #[inline]
    pub fn take_differing_sync_replicas(&mut self, own: usize) -> Option<usize> {
        let (count, compared) = self.sync_replicas.as_mut()?;
        (compared.replace(own) != Some(own) && own != *count).then_some(*count)
    }

    /// Whether it is time to ask for keyspace events again.
    pub fn take_events_request(&mut self, now: Moment) -> bool {
        let is_due = now >= self.next_events_request && self.assembler.takes_events_requests;
        if is_due {
            self.next_events_request = now + EVENTS_REQUEST_INTERVAL;
        }
        is_due
    }
}
