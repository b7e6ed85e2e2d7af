//! The changes of role, each made to a copy of the server state at a barrier.

use std::time::Duration;

use super::{KnownReplica, LinkState, ServerState};
use crate::base::time::Moment;
use crate::base::{Fork, History, Id, Offset};
use crate::config;
use crate::log::AssignedRole;
use crate::net::Endpoint;
use crate::replication::{PromotionPlan, Redirection};

/// A replica that has been gone for this long is no longer asked for writes.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const MAX_ABSENT: usize = 16;
/// Replicas try again each second, so those of an earlier run have shown up by then.
const NEWLY_STARTED_FOR: Duration = Duration::from_secs(10);

impl ServerState {
    fn reset_link(&mut self, primary: Option<Endpoint>) {
        self.config.replicaof = primary;
        self.link = LinkState::Down { since: None };
        self.link_generation += 1;
        (self.promotion, self.failover, self.may_wipe, self.has_handed_over) = (None, None, false, false);
        self.go_on();
    }

    pub fn follow(&mut self, primary: Endpoint) {
        (self.recording, self.redirection) = (true, None);
        self.reset_link(Some(primary));
    }

    /// Follows the replica that has taken its place.
    pub fn hand_over(&mut self, heir: Endpoint) {
        self.follow(heir);
        self.has_handed_over = true;
        self.assign_role();
    }

    /// Makes the role outlive a restart, and any later change of it too. Without a log, a stored dump may be older.
    pub fn assign_role(&mut self) {
        self.is_role_assigned = true;
        let persistence = &self.config.persistence;
        self.storage.save.is_wanted |= !persistence.is_log_on && !persistence.save_rules.is_empty();
    }

    /// At a start. Returns the primary that the settings name, if the stored role has it be a primary itself.
    pub fn resume_role(&mut self, role: AssignedRole) -> Option<Endpoint> {
        let stated = self.config.replicaof.clone();
        if !role.overrides.contains(&stated) {
            return None;
        }
        match &role.primary {
            _ if role.primary == stated => {}
            Some(primary) => tracing::warn!(
                "Following {primary}, as a failover has made it the primary. The settings do not say so"
            ),
            None => tracing::warn!(
                "Going on as the primary that a failover has made it, although replicaof is still set"
            ),
        }
        self.recording |= role.primary.is_some();
        (self.config.replicaof, self.has_handed_over, self.is_role_assigned) =
            (role.primary, role.has_handed_over, true);
        stated.filter(|_| self.config.replicaof.is_none())
    }

    /// Call before it leaves its primary in a planned switch.
    pub fn redirect_siblings(&mut self, now: Moment) {
        self.inherit_siblings(now);
        self.redirection =
            Some(Redirection { former: self.config.replicaof.clone(), peers: self.siblings.clone() });
        self.wants_config_rewritten |= !self.config.persistence.is_log_on;
    }

    pub fn rewrite_config(&mut self) -> Result<(), String> {
        let mut config = self.config.clone();
        if config.replicaof.is_some() {
            // In the file it would be this replica's own, and no longer follow the primary's.
            config.failover.inherit(None);
        }
        config::rewrite(&config)?;
        if self.config.file.is_some() {
            self.stated_primaries[1] = self.config.replicaof.clone();
        }
        Ok(())
    }

    /// Ends a stand-down, and any chance of one.
    pub fn go_on(&mut self) {
        (self.has_stood_down, self.may_stand_down_until) = (false, Moment(0));
    }

    /// Becomes a primary: at once if there is nobody to ask, and otherwise after catching up.
    pub fn succeed(&mut self, plan: PromotionPlan, offset: Offset, id: Id, now: Moment) {
        let has_peers = !plan.peers.is_empty() || plan.deposes;
        if has_peers && !plan.patience.is_zero() {
            self.reset_link(None);
            (self.promotion, self.recording) = (Some(plan), true);
        } else {
            self.lead(plan.fork, offset, id, now);
        }
    }

    pub fn lead(&mut self, fork: Fork, offset: Offset, id: Id, now: Moment) {
        self.reset_link(None);
        self.siblings.clear();
        self.unreachable.clear();
        self.set_history(self.history.fork(id, offset, fork));
        match fork {
            Fork::Restart => self.start_as_primary(now),
            Fork::Promotion => {
                tracing::info!("Promoted to primary at offset {offset}");
                self.assign_role();
            }
        }
    }

    pub fn start_as_primary(&mut self, now: Moment) {
        self.may_stand_down_until = now + NEWLY_STARTED_FOR;
    }

    /// Undoes a `FAILOVER`, in which this server has taken nothing from anyone.
    pub fn resume_leading(&mut self) {
        if self.is_replica() {
            self.reset_link(None);
        }
        self.failover = None;
    }

    /// Replicas learn a history's name in the handshake, so they must reconnect when it changes.
    pub fn set_history(&mut self, history: History) {
        if history.id != self.history.id {
            self.drop_replicas("the replication history has changed");
        }
        self.history = history;
    }

    pub fn drop_replicas(&mut self, why: &str) {
        self.replicas.drain(..).for_each(|replica| replica.drop_links(why));
    }

    pub fn remember(&mut self, address: &Endpoint, last_heard: Moment) {
        match self.known_replicas.iter_mut().find(|known| known.address == *address) {
            Some(known) => known.last_heard = known.last_heard.max(last_heard),
            None => self.known_replicas.push(KnownReplica {
                address: address.clone(),
                last_heard,
                client: None,
                acknowledged: Offset(0),
            }),
        }
    }

    /// The other copies that it knows as a replica are about to become its own.
    pub fn inherit_siblings(&mut self, now: Moment) {
        let others: Vec<_> = self.siblings.iter().chain(&self.config.replicaof).cloned().collect();
        self.known_replicas
            .iter_mut()
            .filter(|known| others.contains(&known.address))
            .for_each(|known| known.client = None);
        others.iter().for_each(|address| self.remember(address, now));
    }

    /// Forgets the links of replicas that have gone, and in time their addresses.
    pub fn forget_the_departed(&mut self, now: Moment) {
        self.known_replicas.iter_mut().for_each(|known| known.note_links(&self.replicas));
        self.replicas.retain(|replica| !replica.is_dropped());
        self.known_replicas.retain(|known| now.since(known.last_heard) < REMEMBERED_FOR);
        if let Some(redirection) = &mut self.redirection {
            let is_awaited = |peer: &Endpoint| {
                self.known_replicas.iter().any(|known| known.address == *peer && known.client.is_none())
            };
            redirection.peers.retain(is_awaited);
        }
        if self.known_replicas.len() > self.replicas.len() + MAX_ABSENT {
            self.known_replicas.sort_by_key(|known| std::cmp::Reverse(known.last_heard));
            self.known_replicas.truncate(self.replicas.len() + MAX_ABSENT);
        }
    }

    /// What was confirmed by another number of replicas, or under another primary, says nothing now.
    pub fn restart_confirmations(&mut self) {
        (self.confirmed, self.stall) = Default::default();
    }
}
