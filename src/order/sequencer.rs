//! The few atomics through which shards agree on the order.
//!
//! One 128-bit word holds the last ticket, the offset and a gate, so that a batch gets its place, its
//! time and its offset in one step. Before that step it makes a *claim* on each shard that it names.
//! Claims are numbered per shard, so a shard can tell when no earlier ticket is still on its way to it.
//!
//! A shard that goes to sleep parks its slice here. Another may borrow it and run a small batch alone,
//! which saves two wake-ups, provided that the slice has served every claim made on it.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use crate::base::Offset;
use crate::base::sync::{AtomicBool, AtomicCell, AtomicU64, AtomicU128, fence};
use crate::base::time::{Moment, UnixMs};
use crate::store::{ShardId, Slice};

const TICKETS_PER_MS_LOG2: u32 = 20;
const GATE_CLOSED: u64 = 1 << 63;

const _: () = assert!(AtomicCell::<Option<Box<Slice>>>::is_lock_free());

/// A place in the order. Its upper bits are the batch's time, which runs backwards only at a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

impl Ticket {
    pub fn first_at(time: UnixMs) -> Ticket {
        Ticket((time.0 as u64) << TICKETS_PER_MS_LOG2)
    }

    pub fn time(self) -> UnixMs {
        UnixMs((self.0 >> TICKETS_PER_MS_LOG2) as i64)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub ticket: Ticket,
    /// The server's offset once the batch has run.
    pub offset: Offset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim(pub u64);

/// What a ticket does to the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advance {
    Stay,
    Next,
    To(Offset),
    /// No ticket is given out until `open_gate`, as the role or the offset may change meanwhile.
    CloseGate,
}

pub struct Sequencer {
    word: CachePadded<AtomicU128>,
    waiting_shards: CachePadded<AtomicU64>,
    events_wanted_until: CachePadded<AtomicU64>,
    cells: Box<[CachePadded<ShardCell>]>,
}

#[derive(Default)]
struct ShardCell {
    claims: AtomicU64,
    parked: AtomicCell<Option<Box<Slice>>>,
    owner_waits: AtomicBool,
    /// The positions that the shard's waiters stand at, from the first up to but excluding the second.
    awaited: [AtomicU64; 2],
    awaits_syncs: AtomicBool,
    is_pacing: AtomicBool,
}

fn unpack(word: u128) -> (u64, u64) {
    ((word >> u64::BITS) as u64, word as u64)
}

fn pack(ticket: u64, offset_and_gate: u64) -> u128 {
    u128::from(ticket) << u64::BITS | u128::from(offset_and_gate)
}

impl Sequencer {
    pub fn new(shards: usize) -> Sequencer {
        Sequencer {
            word: CachePadded::default(),
            waiting_shards: CachePadded::default(),
            events_wanted_until: CachePadded::default(),
            cells: (0..shards).map(|_| CachePadded::default()).collect(),
        }
    }

    pub fn offset(&self) -> Offset {
        Offset(unpack(self.word.load(SeqCst)).1 & !GATE_CLOSED)
    }

    /// That of the last ticket.
    #[inline]
    pub fn time(&self) -> UnixMs {
        Ticket(unpack(self.word.load(SeqCst)).0).time()
    }

    pub fn claim(&self, shard: ShardId) -> Claim {
        Claim(self.cells[shard].claims.fetch_add(1, SeqCst))
    }

    pub fn claims_made(&self, shard: ShardId) -> u64 {
        self.cells[shard].claims.load(SeqCst)
    }

    /// `None` if the gate is closed, or if `may_proceed` does not hold at the instant of the ticket.
    #[inline]
    pub fn take_ticket(
        &self,
        now: UnixMs,
        advance: Advance,
        may_proceed: impl Fn() -> bool,
    ) -> Option<Stamp> {
        let mut word = self.word.load(SeqCst);
        loop {
            let (last, offset) = unpack(word);
            if offset & GATE_CLOSED != 0 || !may_proceed() {
                return None;
            }
            let ticket = (last + 1).max(Ticket::first_at(now).0);
            let offset = match advance {
                Advance::Stay => offset,
                Advance::Next => offset + 1,
                Advance::To(target) => target.0,
                Advance::CloseGate => offset | GATE_CLOSED,
            };
            match self.word.compare_exchange_weak(word, pack(ticket, offset), SeqCst, SeqCst) {
                Ok(_) => {
                    return Some(Stamp { ticket: Ticket(ticket), offset: Offset(offset & !GATE_CLOSED) });
                }
                Err(current) => word = current,
            }
        }
    }

    /// Only the holder of the ticket that closed the gate may call this. No shard has a step in line then, so
    /// `last` may be an earlier ticket than that.
    pub fn open_gate(&self, last: Ticket, offset: Offset) {
        self.word.store(pack(last.0, offset.0), SeqCst);
    }

    /// Returns whether the owner must be woken to take it.
    pub fn park(&self, owner: ShardId, slice: Box<Slice>) -> bool {
        let cell = &self.cells[owner];
        cell.parked.store(Some(slice));
        fence(SeqCst);
        cell.owner_waits.load(Relaxed)
    }

    pub fn borrow(&self, owner: ShardId) -> Option<Box<Slice>> {
        let cell = &self.cells[owner];
        if cell.owner_waits.load(Relaxed) { None } else { cell.parked.take() }
    }

    /// `None` if it is borrowed; the borrower then wakes the owner, and nobody borrows it again first.
    pub fn reclaim(&self, owner: ShardId) -> Option<Box<Slice>> {
        let cell = &self.cells[owner];
        let slice = cell.parked.take().or_else(|| {
            cell.owner_waits.store(true, Relaxed);
            fence(SeqCst);
            cell.parked.take()
        })?;
        cell.owner_waits.store(false, Relaxed);
        Some(slice)
    }

    /// The shard must look at the acknowledgements again after this, in case one has just passed it by.
    pub fn announce_waiters(&self, shard: ShardId, positions: Option<&RangeInclusive<Offset>>) {
        let [from, until] = &self.cells[shard].awaited;
        from.store(positions.map_or(0, |range| range.start().0), SeqCst);
        until.store(positions.map_or(0, |range| range.end().next().0), SeqCst);
    }

    /// The same for waiters that need a replica's disk, which are woken for by every sync that one reports.
    pub fn announce_sync_waiters(&self, shard: ShardId, has_any: bool) {
        if self.awaits_syncs(shard) != has_any {
            self.cells[shard].awaits_syncs.store(has_any, SeqCst);
        }
    }

    pub fn awaits_syncs(&self, shard: ShardId) -> bool {
        self.cells[shard].awaits_syncs.load(SeqCst)
    }

    pub fn count_waiting_shard(&self, has_begun: bool) {
        self.waiting_shards.fetch_add(if has_begun { 1 } else { u64::MAX }, SeqCst);
    }

    pub fn has_waiting_shard(&self) -> bool {
        self.waiting_shards.load(SeqCst) > 0
    }

    /// A replica has asked for keyspace events in the stream.
    pub fn want_events(&self, until: Moment) {
        self.events_wanted_until.fetch_max(until.0, Relaxed);
    }

    #[inline]
    pub fn are_events_wanted(&self, now: Moment) -> bool {
        now.0 < self.events_wanted_until.load(Relaxed)
    }

    pub fn announce_pacing(&self, shard: ShardId, is_pacing: bool) {
        if self.is_pacing(shard) != is_pacing {
            self.cells[shard].is_pacing.store(is_pacing, SeqCst);
        }
    }

    /// Whether the shard may be keeping frames back.
    pub fn is_pacing(&self, shard: ShardId) -> bool {
        self.cells[shard].is_pacing.load(SeqCst)
    }

    /// Whether a replica that moves from `before` to `after` may release one of the shard's waiters.
    pub fn may_release(&self, shard: ShardId, before: Option<Offset>, after: Offset) -> bool {
        let [from, until] = &self.cells[shard].awaited;
        before.map_or(0, |before| before.next().0) < until.load(SeqCst) && from.load(SeqCst) <= after.0
    }
}
