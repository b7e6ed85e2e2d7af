//! A server's part in its cluster, as the shards have taken it up.

use std::sync::Arc;

use super::ServerState;
use crate::base::time::Moment;
use crate::cluster::{Board, MoveState};
use crate::store::SLOTS;
use crate::store::slots::{Handover, Holdings};

/// In group timeouts. Within that the target of a move has failed over, and has said whether it has the slots.
const FREEZE_PATIENCE: u32 = 3;

#[derive(Clone, Default)]
pub struct ClusterState {
    pub board: Arc<Board>,
    /// As of the last barrier. On a primary they change at no other time.
    pub holdings: Option<Arc<Holdings>>,
    /// Whether commands are held against the slots of their keys.
    pub checks_slots: bool,
    /// Whether it is a new primary that has yet to hold its slots against the map, or has found them out of date.
    pub is_unvetted: bool,
    /// Until then, commands wait for the slots that are being handed over. Afterwards they are refused.
    pub waits_until: Option<Moment>,
}

impl ClusterState {
    #[inline]
    pub fn is_waiting(&self, now: Moment) -> bool {
        self.waits_until.is_some_and(|until| now < until)
    }

    pub fn handover(&self) -> Option<&Handover> {
        self.holdings.as_ref()?.outgoing.as_ref()
    }
}

impl ServerState {
    /// Call at a barrier, with the holdings that the data has.
    pub fn take_up_holdings(&mut self, holdings: Option<&Arc<Holdings>>, now: Moment) {
        let may_be_unvetted = self.cluster.is_unvetted || self.group.terms().is_none();
        self.cluster.is_unvetted = self.config.is_cluster()
            && may_be_unvetted
            && (self.group.terms().is_none() || {
                let directory = self.cluster.board.directory.load();
                !directory.is_known
                    || holdings.is_some_and(|holdings| {
                        *holdings.group != self.config.group.name
                            || !holdings.news_in(&directory.map(holdings.cluster)).is_empty()
                    })
            });
        let (before, config) = (self.cluster.handover().map(|handover| handover.attempt), &self.config);
        let (is_replica, cluster) = (self.is_replica(), &mut self.cluster);
        cluster.holdings = holdings.cloned();
        // A member that is started without the setting must not answer for other groups' slots.
        cluster.checks_slots = config.is_cluster()
            || config.group.is_on()
                && holdings.is_some_and(|holdings| {
                    *holdings.group == config.group.name && holdings.served().len() < SLOTS
                });
        let attempt = cluster.handover().map(|handover| handover.attempt).filter(|_| !is_replica);
        let known = cluster.waits_until.filter(|_| attempt == before);
        cluster.waits_until = attempt.map(|_| known.unwrap_or(now + config.group.timeout * FREEZE_PATIENCE));
    }

    /// How many of the plan's moves have not ended, in the whole cluster.
    pub fn pending_moves(&self) -> usize {
        let directory = self.cluster.board.directory.load();
        let Some((holdings, plan)) =
            self.own_holdings().and_then(|holdings| Some((holdings, directory.plan(holdings.cluster)?)))
        else {
            return 0;
        };
        let map = directory.map_with(holdings);
        plan.moves
            .iter()
            .filter(|order| order.end.is_none() && order.state(&map, &directory) == MoveState::Pending)
            .count()
    }

    /// Those of its own group. Data that was restored from another group's files has that group's.
    pub fn own_holdings(&self) -> Option<&Arc<Holdings>> {
        self.cluster.holdings.as_ref().filter(|holdings| *holdings.group == self.config.group.name)
    }
}
