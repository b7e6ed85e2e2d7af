//! Where a shard's slice is: at home, parked while the shard sleeps, or lent to another shard.

use std::sync::Arc;

use super::barrier::Change;
use super::message::Body;
use super::{Host, Shard};
use crate::node::Report;
use crate::order::{Advance, Stamp};
use crate::store::{ShardId, ShardSet, Slice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Custody {
    Home,
    /// On the board, or borrowed from there.
    Parked,
    Lent,
    /// Lent to a job that may change the role, so this shard takes no ticket meanwhile.
    AtBarrier,
}

impl<H: Host> Shard<H> {
    pub(super) fn lend_slice(&mut self, to: ShardId, report: Option<Report>) {
        self.custody = if report.is_some() { Custody::AtBarrier } else { Custody::Lent };
        let slice = self.slices[self.id].take().expect("the slice is at home");
        self.tell(to, Body::Loan { owner: self.id, slice, report: report.map(Box::new) });
    }

    pub(super) fn handle_return(&mut self, slice: Box<Slice>, change: Option<Arc<Change>>) {
        (self.slices[self.id], self.custody) = (Some(slice), Custody::Home);
        if let Some(change) = change {
            self.adopt(&change);
        }
    }

    pub(super) fn park_slice(&mut self) {
        if self.custody == Custody::Home
            && self.placement.shards() > 1
            && let Some(served) = self.line.settled()
        {
            let mut slice = self.slices[self.id].take().expect("the slice is at home");
            slice.claims_served = served;
            self.custody = Custody::Parked;
            self.common.board.park(self.id, slice);
        }
    }

    pub(super) fn reclaim_slice(&mut self) {
        if self.custody == Custody::Parked
            && let Some(slice) = self.common.board.reclaim(self.id)
        {
            (self.slices[self.id], self.custody) = (Some(slice), Custody::Home);
        }
    }

    /// A ticket with nothing ahead of it for this shard or any of `shards`, whose slices are then held.
    pub(super) fn ticket_to_run_alone(
        &mut self,
        shards: ShardSet,
        advance: Advance,
        may_borrow: bool,
    ) -> Option<Stamp> {
        let others = shards.without(self.id);
        if advance == Advance::CloseGate
            || self.custody != Custody::Home
            || !(others.is_empty() || may_borrow)
        {
            return None;
        }
        self.slices[self.id].as_mut()?.claims_served = self.line.settled()?;
        let board = &self.common.board;
        let has_all = others.iter().all(|owner| {
            self.slices[owner] = board.borrow(owner);
            self.slices[owner].is_some()
        });
        let is_current = |owner: ShardId| {
            self.slices[owner].as_ref().map(|slice| slice.claims_served) == Some(board.claims_made(owner))
        };
        let nothing_is_ahead = || is_current(self.id) && others.iter().all(is_current);
        let stamp =
            has_all.then(|| board.take_ticket(self.now.unix_ms(), advance, nothing_is_ahead)).flatten();
        if stamp.is_none() {
            self.give_back(others);
        }
        stamp
    }

    pub(super) fn give_back(&mut self, borrowed: ShardSet) {
        for owner in borrowed.without(self.id).iter() {
            if self.slices[owner].take().is_some_and(|slice| self.common.board.park(owner, slice)) {
                self.host.wake(owner);
            }
        }
    }
}
