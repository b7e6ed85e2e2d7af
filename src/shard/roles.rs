//! The steps of a change of role that are taken at barriers, and the links that each role needs.

use std::sync::Arc;

use super::work::Work;
use super::{FOLLOWER_SHARD, Host, Shard};
use crate::base::Offset;
use crate::control::{Role, RoleChange, RoleEvent, ServerState};
use crate::replication::{CatchUp, Follower, FollowerTask, Replica, Transition};

impl<H: Host> Shard<H> {
    /// Starts over with whomever the server state now has to take data from.
    pub(super) fn reconnect(&mut self, offset: Offset) {
        self.follower.take().into_iter().for_each(|mut follower| follower.disconnect(&mut self.host));
        self.catch_up.take().into_iter().for_each(|successor| successor.disconnect(&mut self.host));
        std::mem::take(&mut self.announcer).disconnect(&mut self.host);
        self.leave_redis();
        if self.id == FOLLOWER_SHARD && self.server.storage.loading.is_none() {
            let (server, now) = (&*self.server, self.now.moment);
            self.follower = server.config.replicaof.clone().map(Follower::new);
            self.catch_up =
                server.role().promotion().map(|plan| CatchUp::new(&server.as_local(offset), plan, now));
            if !server.is_replica() {
                self.greet_siblings();
            }
        }
    }

    pub(super) fn greet_siblings(&mut self) {
        if let Some(announcement) = self.server.announcement().filter(|_| {
            self.id == FOLLOWER_SHARD
                && self.server.storage.loading.is_none()
                && self.redis.follower.is_none()
        }) {
            self.announcer.poll(
                announcement,
                &self.server.as_local(self.shared.offset()),
                &mut self.host,
                self.now.moment,
            );
        }
    }

    pub(super) fn change_role(&mut self, event: RoleEvent, server: &mut ServerState, offset: Offset) -> bool {
        let (now, exec) = (self.now.moment, self.exec());
        let at =
            RoleChange { offset, now, rng: &mut exec.scratch.rng, directives: &mut exec.barrier.directives };
        server.change_role(event, at).expect("only a client is refused")
    }

    pub(super) fn follower_work(&mut self) -> Option<Work> {
        if self.redis.follower.is_some() {
            return self.redis_work();
        }
        if self.follower.is_none() && self.catch_up.is_none() || self.server.stopping.is_some() {
            return None;
        }
        let (generation, offset, now) = (self.server.link_generation, self.shared.offset(), self.now.moment);
        if let Some(successor) = &mut self.catch_up
            && let Some(transition) =
                successor.poll(&self.server.as_local(offset), &mut self.follower, &mut self.host, now)
        {
            self.catch_up = None;
            return Some(Work::Transition { transition, generation });
        }
        // Leaving the frames unread slows the primary's stream to the pace of this disk.
        let follower = self.follower.as_mut().filter(|_| !self.server.storage.is_log_clogged())?;
        follower.dial_if_due(
            &self.server.as_local(offset),
            || self.shared.new_client_id(),
            &mut self.host,
            now,
        );
        match follower.poll_task(&mut self.host, now)? {
            FollowerTask::Apply(delivery) => Some(Work::Apply { delivery, generation }),
            FollowerTask::Change(transition) => Some(Work::Transition { transition, generation }),
            FollowerTask::TryRedis => self.follow_redis(),
        }
    }

    pub(super) fn run_transition(
        &mut self,
        transition: &Transition,
        server: &mut ServerState,
        offset: &mut Offset,
    ) {
        let event = match transition {
            Transition::Siblings { .. } | Transition::SyncReplicas(_)
                if server.role().promotion().is_some() =>
            {
                return;
            }
            Transition::Siblings { siblings, has_redis } => {
                server.siblings.clone_from(siblings);
                return (server.redis.follows_quorate, server.redis.replica_seen) =
                    (true, has_redis.then_some(self.now.moment));
            }
            Transition::SyncReplicas(count) => return server.config.failover.inherit(Some(*count)),
            Transition::Redis(change) => return self.run_redis_change(change, server, offset),
            Transition::Loaded(start) => {
                let own = server.position(*offset);
                // Replicas of Redis each have a history of their own, and copy from one that is further in its stream.
                let is_further =
                    server.role().promotion().is_some() && server.position_under_redis().is_some();
                return self.replace_data(
                    start,
                    is_further || own.offset > Offset(0) && start.continues(&own),
                    server,
                    offset,
                );
            }
            Transition::CaughtUp { unreachable } => {
                self.change_role(RoleEvent::CaughtUp, server, *offset);
                return server.unreachable.clone_from(unreachable);
            }
            Transition::Refused => {
                if self.change_role(RoleEvent::LinkRefused, server, *offset) {
                    tracing::warn!("The failover is given up, as the replica would not take over");
                }
                return;
            }
            Transition::Resumed(history) => {
                server.set_history(history.clone());
                RoleEvent::InStep
            }
            Transition::Deferred(primary) => {
                tracing::info!("Following {primary}, which is the primary now");
                RoleEvent::FoundPrimary(primary.clone())
            }
            Transition::Lost => RoleEvent::LinkLost,
            Transition::LoadStarted => RoleEvent::SyncStarted,
        };
        self.change_role(event, server, *offset);
    }

    /// Steps down once the replica that is to take over has every write. Those are paused meanwhile.
    pub(super) fn advance_failover(&mut self, server: &mut ServerState, offset: Offset) {
        let (now, has_all) = (self.now.moment, |replica: &&Arc<Replica>| replica.confirmed() >= Some(offset));
        let (heir, is_late) = match server.role() {
            Role::FailingOver { target, deadline, is_forced, .. } => {
                let is_late = deadline.is_some_and(|deadline| now >= deadline);
                let mut ready = server.replicas.live().filter(has_all).map(|replica| &replica.address);
                let heir = ready.find(|&ready| target.as_ref().is_none_or(|target| target == ready));
                (heir.or(target.as_ref().filter(|_| is_late && *is_forced)).cloned(), is_late)
            }
            Role::Deposed { heir, run_id, has_connected, deadline, .. } => {
                let link = server.replicas.live().find(|replica| *has_connected && replica.run_id == *run_id);
                (
                    link.map_or(now >= *deadline || *has_connected, |link| has_all(&link))
                        .then(|| heir.clone()),
                    false,
                )
            }
            _ => return,
        };
        match heir {
            Some(_) if self.awaits_pops(server) => {}
            Some(heir) => {
                let verb = if matches!(server.role(), Role::Deposed { .. }) { "Handed" } else { "Failing" };
                tracing::info!("{verb} over to {heir} at offset {offset}");
                self.change_role(RoleEvent::HeirReady(heir), server, offset);
            }
            None if is_late => {
                tracing::warn!("The failover is given up, as no replica caught up in time");
                self.change_role(RoleEvent::FailoverTimedOut, server, offset);
            }
            None => {}
        }
    }
}
