//! The steps of a change of role that are taken at barriers, and the links that each role needs.

use super::work::Work;
use super::{FOLLOWER_SHARD, Host, Shard};
use crate::base::{Id, Offset};
use crate::control::{Directive, Failover, FailoverKind, LinkState, ServerState};
use crate::replication::{CatchUp, Follower, FollowerTask, Transition};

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
            self.catch_up = server.promotion.as_ref().map(|plan| CatchUp::new(server, plan, offset, now));
            if !server.is_replica() {
                self.greet_siblings();
            }
        }
    }

    pub(super) fn greet_siblings(&mut self) {
        if self.follower.is_some() && self.server.config.replicaof.is_some()
            || self.id == FOLLOWER_SHARD && self.server.redirection.is_some() && !self.server.is_replica()
        {
            self.announcer.poll(&self.server, self.shared.offset(), &mut self.host, self.now.moment);
        }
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
                successor.poll(&self.server, offset, &mut self.follower, &mut self.host, now)
        {
            self.catch_up = None;
            return Some(Work::Transition { transition, generation });
        }
        // Leaving the frames unread slows the primary's stream to the pace of this disk.
        let follower = self.follower.as_mut().filter(|_| !self.server.storage.is_log_clogged())?;
        follower.dial_if_due(&self.server, offset, || self.shared.new_client_id(), &mut self.host, now);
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
        let down_since = server.link.down_since(self.now.moment);
        let is_switching =
            server.failover.as_ref().is_some_and(|failover| failover.kind == FailoverKind::Switching);
        match transition {
            Transition::Lost => server.link = LinkState::Down { since: down_since },
            Transition::Siblings { siblings, has_redis } if server.promotion.is_none() => {
                server.siblings.clone_from(siblings);
                (server.redis.follows_quorate, server.redis.replica_seen) =
                    (true, has_redis.then_some(self.now.moment));
            }
            Transition::Redis(change) => self.run_redis_change(change, server, offset),
            Transition::Refused if is_switching => {
                tracing::warn!("The failover is given up, as the replica would not take over");
                server.resume_leading();
            }
            Transition::SyncReplicas(count) if server.promotion.is_none() => {
                server.config.failover.inherit(Some(*count))
            }
            Transition::Siblings { .. } | Transition::SyncReplicas(_) | Transition::Refused => {}
            Transition::LoadStarted => {
                (server.link, server.failover) = (LinkState::Syncing { down_since }, None)
            }
            Transition::Resumed(history) => {
                server.set_history(history.clone());
                (server.link, server.failover, server.may_wipe) = (LinkState::Up, None, false);
            }
            Transition::Loaded(start) => {
                let own = server.position(*offset);
                // Replicas of Redis each have a history of their own, and copy from one that is further in its stream.
                let is_further = server.promotion.is_some() && server.position_under_redis().is_some();
                self.replace_data(
                    start,
                    is_further || own.offset > Offset(0) && start.continues(&own),
                    server,
                    offset,
                );
            }
            Transition::CaughtUp { unreachable } => {
                let fork = server.promotion.as_ref().expect("its end is a change of primary").fork;
                server.lead(fork, *offset, Id::random(&mut self.exec().scratch.rng), self.now.moment);
                server.unreachable.clone_from(unreachable);
            }
            Transition::Deferred(primary) => {
                tracing::info!("Following {primary}, which is the primary now");
                server.follow(primary.clone());
            }
        }
    }

    /// Steps down once the replica that is to take over has every write. Those are paused meanwhile.
    pub(super) fn advance_failover(&mut self, server: &mut ServerState, offset: Offset) {
        let Some(Failover { target, deadline, kind }) = server.failover.clone() else { return };
        let is_late = deadline.is_some_and(|deadline| self.now.moment >= deadline);
        match kind {
            FailoverKind::Planned { is_forced } => {
                let ready = server.replicas.iter().filter(|replica| replica.confirmed() >= Some(offset));
                let mut ready = ready
                    .map(|replica| &replica.address)
                    .filter(|&ready| target.as_ref().is_none_or(|target| target == ready));
                if let Some(heir) = ready.next().or(target.as_ref().filter(|_| is_late && is_forced)).cloned()
                {
                    if self.awaits_pops(server) {
                        return;
                    }
                    tracing::info!("Failing over to {heir} at offset {offset}");
                    server.hand_over(heir.clone());
                    server.wants_config_rewritten |= !server.config.persistence.is_log_on;
                    server.failover =
                        Some(Failover { target: Some(heir), deadline: None, kind: FailoverKind::Switching });
                } else if is_late {
                    tracing::warn!("The failover is given up, as no replica caught up in time");
                    server.resume_leading();
                }
            }
            FailoverKind::Switching => {}
            FailoverKind::Deposed { successor, has_connected } => {
                let link =
                    server.live_replicas().find(|replica| has_connected && replica.run_id == successor);
                if link.map_or(is_late || has_connected, |link| link.confirmed() >= Some(offset))
                    && !self.awaits_pops(server)
                {
                    let heir = target.expect("the successor gave its address");
                    tracing::info!("Handed over to {heir} at offset {offset}");
                    server
                        .replicas
                        .iter()
                        .for_each(|replica| replica.drop_links("this server has handed over"));
                    server.hand_over(heir);
                    // Sentinel finds nothing left to do here, so these are done in its place.
                    (server.may_wipe, server.wants_config_rewritten) = (true, true);
                    self.exec().barrier.directives.push(Directive::DisconnectClients);
                }
            }
        }
    }

    /// Not before the link is up: the new primary waits for this server until then, and the disk may be slow.
    pub(super) fn rewrite_config_if_wanted(server: &mut ServerState) {
        if (server.link == LinkState::Up || !server.is_replica())
            && std::mem::take(&mut server.wants_config_rewritten)
            && let Err(error) = server.rewrite_config()
        {
            tracing::warn!("The config file still names the old role: {error}");
        }
    }
}
