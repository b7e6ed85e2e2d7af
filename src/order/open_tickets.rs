//! The ticket of each shard's job, until that has ended. So a shard can tell when all tickets before some other are done.

use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;

use super::Ticket;
use crate::base::sync::{AtomicBool, AtomicU64};
use crate::store::{ShardId, ShardSet};

const ABOUT_TO_TAKE: u64 = 0;
const NO_JOB: u64 = u64::MAX;

pub struct OpenTickets(Box<[CachePadded<Cell>]>);

struct Cell {
    ticket: AtomicU64,
    is_watched: AtomicBool,
    /// Whether this shard waits for the job of another.
    is_watching: AtomicBool,
}

impl OpenTickets {
    pub fn new(shards: usize) -> OpenTickets {
        let cell = |_| Cell {
            ticket: AtomicU64::new(NO_JOB),
            is_watched: AtomicBool::new(false),
            is_watching: AtomicBool::new(false),
        };
        OpenTickets((0..shards).map(cell).map(CachePadded::new).collect())
    }

    /// Comes before the shard tries for a ticket. Until `set`, it counts as having the earliest.
    #[inline]
    pub fn prepare(&self, shard: ShardId) {
        self.0[shard].ticket.store(ABOUT_TO_TAKE, SeqCst);
    }

    /// `None` ends the job. Returns the shards to wake.
    #[inline]
    pub fn set(&self, shard: ShardId, ticket: Option<Ticket>) -> ShardSet {
        let cell = &self.0[shard];
        cell.ticket.store(ticket.map_or(NO_JOB, |ticket| ticket.0), SeqCst);
        if !cell.is_watched.load(SeqCst) {
            return ShardSet::default();
        }
        cell.is_watched.store(false, SeqCst);
        let stops_watching =
            |other: &Cell| other.is_watching.load(SeqCst) && other.is_watching.swap(false, SeqCst);
        (0..self.0.len()).filter(|&other| stops_watching(&self.0[other])).collect()
    }

    pub fn has_any_besides(&self, shard: ShardId) -> bool {
        (0..self.0.len()).any(|other| other != shard && self.0[other].ticket.load(SeqCst) != NO_JOB)
    }

    /// Whether every job before `ticket`, which has been given out, has ended. If not, `watcher` is woken once that may
    /// have changed.
    pub fn are_done_before(&self, ticket: Ticket, watcher: ShardId) -> bool {
        let is_earlier = |cell: &Cell| cell.ticket.load(SeqCst) < ticket.0;
        !self.0.iter().any(|cell| {
            is_earlier(cell) && {
                self.0[watcher].is_watching.store(true, SeqCst);
                cell.is_watched.store(true, SeqCst);
                is_earlier(cell)
            }
        })
    }
}
