//! The changes of role, each made to a copy of the node at a barrier.

use std::time::Duration;

use super::{Acquaintance, Fork, History, Id, LinkState, Node, Offset, Succession};
use crate::config::Endpoint;
use crate::time::Moment;

/// A replica that has been gone for this long is no longer asked for writes.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const MAX_ABSENT: usize = 16;
/// Replicas try again each second, so those of an earlier run have shown up by then.
const NEWLY_STARTED_FOR: Duration = Duration::from_secs(10);

impl Node {
    fn reset_link(&mut self, primary: Option<Endpoint>) {
        self.config.replicaof = primary;
        self.link = LinkState::Down { since: None };
        self.link_generation += 1;
        (self.succession, self.failover, self.may_wipe) = (None, None, false);
        self.go_on();
    }

    pub fn follow(&mut self, primary: Endpoint) {
        self.recording = true;
        self.reset_link(Some(primary));
    }

    /// Ends a stand-down, and any chance of one.
    pub fn go_on(&mut self) {
        (self.has_stood_down, self.may_stand_down_until) = (false, Moment(0));
    }

    /// Becomes a primary: at once if there is nobody to ask, and otherwise after catching up.
    pub fn succeed(&mut self, plan: Succession, offset: Offset, id: Id, now: Moment) {
        let has_peers = !plan.peers.is_empty() || plan.deposes;
        if has_peers && !plan.patience.is_zero() {
            self.reset_link(None);
            (self.succession, self.recording) = (Some(plan), true);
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
            Fork::Promotion => tracing::info!("Promoted to primary at offset {offset}"),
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
        match self.acquaintances.iter_mut().find(|known| known.address == *address) {
            Some(known) => known.last_heard = known.last_heard.max(last_heard),
            None => self.acquaintances.push(Acquaintance {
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
        others.iter().for_each(|address| self.remember(address, now));
    }

    /// Forgets the links of replicas that have gone, and in time their addresses.
    pub fn forget_the_departed(&mut self, now: Moment) {
        self.acquaintances.iter_mut().for_each(|known| known.note_links(&self.replicas));
        self.replicas.retain(|replica| !replica.is_dropped());
        self.acquaintances.retain(|known| now.since(known.last_heard) < REMEMBERED_FOR);
        if self.acquaintances.len() > self.replicas.len() + MAX_ABSENT {
            self.acquaintances.sort_by_key(|known| std::cmp::Reverse(known.last_heard));
            self.acquaintances.truncate(self.replicas.len() + MAX_ABSENT);
        }
    }

    /// What was confirmed by another number of replicas, or under another primary, says nothing now.
    pub fn restart_confirmations(&mut self) {
        (self.confirmed, self.stall) = Default::default();
    }
}
