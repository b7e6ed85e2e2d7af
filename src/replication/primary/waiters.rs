//! A shard's table of connections blocked in `WAIT` or `WAITAOF`.
//!
//! Waiters are ordered by how many replicas they need and then by position. Those that need `n` are
//! released by the `n`th highest acknowledgement, so an acknowledgement looks only at those it releases.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::base::Offset;
use crate::base::time::Moment;
use crate::net::SocketId;

/// What a waiter is waiting for at present. Each count is of replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Applied(usize),
    Synced(usize),
    SyncedHere { then_replicas: usize },
}

impl Need {
    /// Those that wait for the same thing.
    fn queue(self) -> Need {
        if let Need::SyncedHere { .. } = self { LOCAL } else { self }
    }
}

const LOCAL: Need = Need::SyncedHere { then_replicas: 0 };

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub socket: SocketId,
    pub need: Need,
    pub position: Offset,
    /// It stays so, even if the log is switched off or fails while the replicas are waited for.
    pub is_synced_here: bool,
    pub since: Moment,
    pub deadline: Option<Moment>,
}

#[derive(Default)]
pub struct Waiters {
    by_position: BTreeSet<(Need, Offset, SocketId)>,
    by_deadline: BTreeSet<(Moment, SocketId)>,
    /// No waiter is beyond this, other than those whose position was discarded.
    highest: Offset,
}

impl Waiters {
    pub fn len(&self) -> usize {
        self.by_position.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_position.is_empty()
    }

    pub fn insert(&mut self, waiter: &Waiter) {
        if self.is_empty() {
            self.highest = Offset(0);
        }
        if waiter.position != Offset::DISCARDED {
            self.highest = self.highest.max(waiter.position);
        }
        self.by_position.insert((waiter.need.queue(), waiter.position, waiter.socket));
        self.by_deadline.extend(waiter.deadline.map(|deadline| (deadline, waiter.socket)));
    }

    pub fn remove(&mut self, waiter: &Waiter) {
        self.by_position.remove(&(waiter.need.queue(), waiter.position, waiter.socket));
        if let Some(deadline) = waiter.deadline {
            self.by_deadline.remove(&(deadline, waiter.socket));
        }
    }

    fn up_to(&self, need: Need, offset: Offset) -> impl Iterator<Item = (Offset, SocketId)> {
        let range = (need, Offset(0), 0)..=(need, offset, SocketId::MAX);
        self.by_position.range(range).map(|&(_, position, socket)| (position, socket))
    }

    /// The waiters that `ranked`, the replicas' offsets from the highest down, is enough for.
    pub fn satisfied_by(&self, ranked: &[Offset], need: fn(usize) -> Need) -> impl Iterator<Item = SocketId> {
        let satisfied =
            ranked.iter().zip(1..).flat_map(move |(&offset, replicas)| self.up_to(need(replicas), offset));
        satisfied.map(|(_, socket)| socket)
    }

    pub fn synced_here_by(&self, offset: Offset) -> impl Iterator<Item = SocketId> {
        self.up_to(LOCAL, offset).map(|(_, socket)| socket)
    }

    #[inline]
    pub fn has_any_for_sync(&self) -> bool {
        self.by_position.last().is_some_and(|&(need, ..)| need >= Need::Synced(0))
    }

    pub fn first_for_local_sync(&self) -> Option<Offset> {
        self.up_to(LOCAL, Offset::MAX).next().map(|(position, _)| position)
    }

    /// Covers the position of every waiter that `replicas` replicas could release by applying.
    pub fn positions(&self, replicas: usize) -> Option<RangeInclusive<Offset>> {
        let first_needing = |count| self.up_to(Need::Applied(count), Offset::DISCARDED).next();
        (1..=replicas)
            .filter_map(first_needing)
            .map(|(position, _)| position)
            .min()
            .map(|lowest| lowest..=self.highest)
    }

    pub fn first_deadline(&self) -> Option<(Moment, SocketId)> {
        self.by_deadline.first().copied()
    }

    pub fn any(&self) -> Option<SocketId> {
        self.by_position.first().map(|&(_, _, socket)| socket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_satisfied_waiters_are_found() {
        let mut rng = fastrand::Rng::with_seed(7);
        let waiter = |socket| Waiter {
            is_synced_here: false,
            socket,
            need: [Need::Applied, Need::Synced][rng.usize(..2)](rng.usize(1..5)),
            position: Offset(rng.u64(..50)),
            since: Moment(0),
            deadline: None,
        };
        let all: Vec<_> = (0..300).map(waiter).collect();
        let mut waiters = Waiters::default();
        all.iter().for_each(|waiter| waiters.insert(waiter));
        let confirmed = [Offset(40), Offset(25), Offset(0)];
        let is_satisfied = |waiter: &&Waiter| {
            Need::Applied(confirmed.iter().filter(|&&at| at >= waiter.position).count()) >= waiter.need
        };
        let expected: BTreeSet<_> = all.iter().filter(is_satisfied).map(|waiter| waiter.socket).collect();
        assert_eq!(waiters.satisfied_by(&confirmed, Need::Applied).collect::<BTreeSet<_>>(), expected);
    }
}
