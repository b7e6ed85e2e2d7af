//! Where a shard's slice is: at home, parked while the shard sleeps, or lent to another shard.

use std::sync::Arc;

use super::barrier::Change;
use super::message::Body;
use super::work::Plan;
use super::{Host, Shard, Shared};
use crate::order::{Advance, Stamp};
use crate::stats::Report;
use crate::store::{ShardId, ShardSet, Slice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SliceLocation {
    Home,
    /// On the sequencer, or borrowed from there.
    Parked,
    Lent,
    /// Lent to a job that may change the role, so this shard takes no ticket meanwhile.
    AtBarrier,
}

impl<H: Host> Shard<H> {
    #[inline]
    fn own_slice(&mut self) -> &mut Option<Box<Slice>> {
        let own = self.id;
        &mut self.exec().space.slices[own]
    }

    pub(super) fn lend_slice(&mut self, to: ShardId, report: Option<Report>) {
        // Under a steady load of joint batches, the slice is at home only between two loans.
        self.tend_slice();
        self.consider_sweep();
        self.location = if report.is_some() { SliceLocation::AtBarrier } else { SliceLocation::Lent };
        let slice = self.own_slice().take().expect("the slice is at home");
        self.tell(to, Body::Loan { owner: self.id, slice, report: report.map(Box::new) });
    }

    pub(super) fn handle_return(&mut self, slice: Box<Slice>, change: Option<Arc<Change>>) {
        (*self.own_slice(), self.location) = (Some(slice), SliceLocation::Home);
        self.deliver_notices();
        if let Some(change) = change {
            self.adopt(&change);
        }
    }

    pub(super) fn park_slice(&mut self) {
        if self.location == SliceLocation::Home
            && self.placement.shards() > 1
            && let Some(served) = self.queue.settled()
        {
            let mut slice = self.own_slice().take().expect("the slice is at home");
            slice.claims_served = served;
            self.location = SliceLocation::Parked;
            self.shared.sequencer.park(self.id, slice);
        }
    }

    pub(super) fn reclaim_slice(&mut self) {
        if self.location == SliceLocation::Parked
            && let Some(slice) = self.shared.sequencer.reclaim(self.id)
        {
            self.handle_return(slice, None);
        }
    }

    /// A ticket with nothing ahead of it for this shard or any that the plan names, whose slices are then held.
    pub(super) fn ticket_to_run_alone(
        &mut self,
        Plan { route, advance, version }: Plan,
        may_borrow: bool,
    ) -> Option<Stamp> {
        let others = route.shards.without(self.id);
        if advance == Advance::CloseGate
            || self.location != SliceLocation::Home
            || !(others.is_empty() || may_borrow)
        {
            return None;
        }
        let (Shared { sequencer, blocked_slots, .. }, slices) =
            (&*self.shared, &mut self.exec.as_mut()?.space.slices);
        slices[self.id].as_mut()?.claims_served = self.queue.settled()?;
        let has_all = others.iter().all(|owner| {
            slices[owner] = sequencer.borrow(owner);
            slices[owner].is_some()
        });
        let is_current = |owner: ShardId| {
            slices[owner].as_ref().map(|slice| slice.claims_served) == Some(sequencer.claims_made(owner))
        };
        let may_proceed = || {
            is_current(self.id)
                && others.iter().all(is_current)
                && version.is_none_or(|version| version == blocked_slots.version())
        };
        let stamp =
            has_all.then(|| sequencer.take_ticket(self.now.unix_ms(), advance, may_proceed)).flatten();
        if stamp.is_none() {
            self.give_back(others);
        }
        stamp
    }

    pub(super) fn give_back(&mut self, borrowed: ShardSet) {
        for owner in borrowed.without(self.id).iter() {
            let Some(slice) = self.exec().space.slices[owner].take() else { continue };
            let has_news = !slice.notices.is_empty() || !slice.garbage.is_empty();
            if self.shared.sequencer.park(owner, slice) || has_news {
                self.host.wake(owner);
            }
        }
    }
}
