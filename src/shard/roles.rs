//! The steps of a change of role that are taken at barriers, and the links that each role needs.

use super::work::Work;
use super::{FOLLOWER_SHARD, Host, Shard};

use crate::node::{Directive, Failover, FailoverKind, Id, LinkState, Node, Offset};
use crate::replication::{Follower, FollowerTask, Successor, Transition};

impl<H: Host> Shard<H> {
    /// Starts over with whomever the node now has to take data from.
    pub(super) fn reconnect(&mut self, offset: Offset) {
        self.follower.take().into_iter().for_each(|mut follower| follower.disconnect(&mut self.host));
        self.successor.take().into_iter().for_each(|successor| successor.disconnect(&mut self.host));
        std::mem::take(&mut self.introducer).disconnect(&mut self.host);
        self.leave_redis();
        if self.id == FOLLOWER_SHARD && self.node.storage.loading.is_none() {
            let (node, now) = (&*self.node, self.now.moment);
            self.follower = node.config.replicaof.clone().map(Follower::new);
            self.successor = node.succession.as_ref().map(|plan| Successor::new(node, plan, offset, now));
            if !node.is_replica() {
                self.greet_siblings();
            }
        }
    }

    pub(super) fn greet_siblings(&mut self) {
        if self.follower.is_some() && self.node.config.replicaof.is_some()
            || self.id == FOLLOWER_SHARD && self.node.recruitment.is_some() && !self.node.is_replica()
        {
            self.introducer.poll(&self.node, self.common.offset(), &mut self.host, self.now.moment);
        }
    }

    pub(super) fn follower_work(&mut self) -> Option<Work> {
        if self.redis.follower.is_some() {
            return self.redis_work();
        }
        if self.follower.is_none() && self.successor.is_none() || self.node.stopping.is_some() {
            return None;
        }
        let (generation, offset, now) = (self.node.link_generation, self.common.offset(), self.now.moment);
        if let Some(successor) = &mut self.successor
            && let Some(transition) =
                successor.poll(&self.node, offset, &mut self.follower, &mut self.host, now)
        {
            self.successor = None;
            return Some(Work::Transition { transition, generation });
        }
        // Leaving the frames unread slows the primary's stream to the pace of this disk.
        let follower = self.follower.as_mut().filter(|_| !self.node.storage.is_log_clogged())?;
        follower.dial_if_due(&self.node, offset, || self.common.new_client_id(), &mut self.host, now);
        match follower.poll_task(&mut self.host, now)? {
            FollowerTask::Apply(delivery) => Some(Work::Apply { delivery, generation }),
            FollowerTask::Change(transition) => Some(Work::Transition { transition, generation }),
            FollowerTask::TryRedis => self.follow_redis(),
        }
    }

    pub(super) fn run_transition(&mut self, transition: &Transition, node: &mut Node, offset: &mut Offset) {
        let down_since = node.link.down_since(self.now.moment);
        let is_switching =
            node.failover.as_ref().is_some_and(|failover| failover.kind == FailoverKind::Switching);
        match transition {
            Transition::Lost => node.link = LinkState::Down { since: down_since },
            Transition::Siblings { siblings, has_redis } if node.succession.is_none() => {
                node.siblings.clone_from(siblings);
                (node.redis.follows_quorate, node.redis.replica_seen) =
                    (true, has_redis.then_some(self.now.moment));
            }
            Transition::Redis(change) => self.run_redis_change(change, node, offset),
            Transition::Refused if is_switching => {
                tracing::warn!("The failover is given up, as the replica would not take over");
                node.resume_leading();
            }
            Transition::SyncReplicas(count) if node.succession.is_none() => {
                node.config.failover.inherit(Some(*count))
            }
            Transition::Siblings { .. } | Transition::SyncReplicas(_) | Transition::Refused => {}
            Transition::LoadStarted => (node.link, node.failover) = (LinkState::Syncing { down_since }, None),
            Transition::Resumed(history) => {
                node.set_history(history.clone());
                (node.link, node.failover, node.may_wipe) = (LinkState::Up, None, false);
            }
            Transition::Loaded(start) => {
                let own = node.position(*offset);
                // Replicas of Redis each have a history of their own, and copy from one that is further in its stream.
                let is_further = node.succession.is_some() && node.position_under_redis().is_some();
                self.replace_data(
                    start,
                    is_further || own.offset > Offset(0) && start.continues(&own),
                    node,
                    offset,
                );
            }
            Transition::CaughtUp { unreachable } => {
                let fork = node.succession.as_ref().expect("its end is a change of primary").fork;
                node.lead(fork, *offset, Id::random(&mut self.kit().tools.rng), self.now.moment);
                node.unreachable.clone_from(unreachable);
            }
            Transition::Deferred(primary) => {
                tracing::info!("Following {primary}, which is the primary now");
                node.follow(primary.clone());
            }
        }
    }

    /// Steps down once the replica that is to take over has every write. Those are paused meanwhile.
    pub(super) fn advance_failover(&mut self, node: &mut Node, offset: Offset) {
        let Some(Failover { target, deadline, kind }) = node.failover.clone() else { return };
        let is_late = deadline.is_some_and(|deadline| self.now.moment >= deadline);
        match kind {
            FailoverKind::Planned { is_forced } => {
                let ready = node.replicas.iter().filter(|replica| replica.confirmed() >= Some(offset));
                let mut ready = ready
                    .map(|replica| &replica.address)
                    .filter(|&ready| target.as_ref().is_none_or(|target| target == ready));
                if let Some(heir) = ready.next().or(target.as_ref().filter(|_| is_late && is_forced)).cloned()
                {
                    if self.awaits_pops(node) {
                        return;
                    }
                    tracing::info!("Failing over to {heir} at offset {offset}");
                    node.hand_over(heir.clone());
                    node.wants_config_rewritten |= !node.config.persistence.is_log_on;
                    node.failover =
                        Some(Failover { target: Some(heir), deadline: None, kind: FailoverKind::Switching });
                } else if is_late {
                    tracing::warn!("The failover is given up, as no replica caught up in time");
                    node.resume_leading();
                }
            }
            FailoverKind::Switching => {}
            FailoverKind::Deposed { successor, has_connected } => {
                let link = node.live_replicas().find(|replica| has_connected && replica.run_id == successor);
                if link.map_or(is_late || has_connected, |link| link.confirmed() >= Some(offset))
                    && !self.awaits_pops(node)
                {
                    let heir = target.expect("the successor gave its address");
                    tracing::info!("Handed over to {heir} at offset {offset}");
                    node.replicas
                        .iter()
                        .for_each(|replica| replica.drop_links("this server has handed over"));
                    node.hand_over(heir);
                    // Sentinel finds nothing left to do here, so these are done in its place.
                    (node.may_wipe, node.wants_config_rewritten) = (true, true);
                    self.kit().barrier.directives.push(Directive::DisconnectClients);
                }
            }
        }
    }

    /// Not before the link is up: the new primary waits for this server until then, and the disk may be slow.
    pub(super) fn rewrite_config_if_wanted(node: &mut Node) {
        if (node.link == LinkState::Up || !node.is_replica())
            && std::mem::take(&mut node.wants_config_rewritten)
            && let Err(error) = node.rewrite_config()
        {
            tracing::warn!("The config file still names the old role: {error}");
        }
    }
}
