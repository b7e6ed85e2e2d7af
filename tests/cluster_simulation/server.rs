//! One member: a real store, and a model of its log.

use std::rc::Rc;
use std::sync::Arc;

use quorate::base::time::UnixMs;
use quorate::cluster::{Board, Durability};
use quorate::store::slots::{Holdings, SlotSet};
use quorate::store::{KeyHasher, Keyspace, Placement, Rules, Slice, Workspace};

use crate::planted::Planted;

/// The effects of one batch.
pub type Frame = Rc<[u8]>;

pub struct Server {
    space: Workspace,
    pub log: Vec<Frame>,
    /// How many frames its voters have, and its disk.
    pub confirmed: usize,
    pub synced: usize,
    pub board: Arc<Board>,
    /// It counts the starts of its process, and its turns as the primary.
    pub run: u32,
    pub reign: u32,
    pub is_up: bool,
    /// Whether it takes itself for the primary, which it may no longer be.
    pub leads: bool,
    pub has_lease: bool,
    /// Its voters do not hear it.
    pub is_cut_off: bool,
    pub is_paused: bool,
}

fn empty_space(shards: usize, seed: u64) -> Workspace {
    let mut hasher = KeyHasher::new([seed; 4]);
    hasher.is_cluster = true;
    Workspace::new((0..shards).map(|_| Some(Box::new(Slice::new(hasher.clone())))).collect())
}

impl Server {
    pub fn new(rng: &mut fastrand::Rng) -> Server {
        Server {
            space: empty_space(rng.usize(1..4), rng.u64(..)),
            log: Vec::new(),
            confirmed: 0,
            synced: 0,
            board: Arc::default(),
            run: 0,
            reign: 0,
            is_up: true,
            leads: false,
            has_lease: false,
            is_cut_off: false,
            is_paused: false,
        }
    }

    pub fn serves(&self) -> bool {
        self.is_up && self.leads && self.has_lease
    }

    pub fn holdings(&self) -> Option<Arc<Holdings>> {
        self.space.slices[0].as_ref()?.slots.holdings().cloned()
    }

    pub fn served_slots(&self, planted: Option<Planted>) -> SlotSet {
        let served = |holdings: Arc<Holdings>| {
            if planted == Some(Planted::ServeWhileFrozen) {
                holdings.owned.clone()
            } else {
                holdings.served()
            }
        };
        self.holdings().filter(|_| self.serves()).map(served).unwrap_or_default()
    }

    pub fn serves_slot(&self, slot: u16, planted: Option<Planted>) -> bool {
        let is_served = |holdings: Arc<Holdings>| {
            holdings.owned.has(slot)
                && (!holdings.is_frozen(slot) || planted == Some(Planted::ServeWhileFrozen))
        };
        self.serves() && !self.is_paused && self.holdings().is_some_and(is_served)
    }

    pub fn has_reached(&self, len: usize, durability: Durability) -> bool {
        (durability < Durability::Confirmed || self.confirmed >= len)
            && (durability < Durability::Synced || self.synced >= len)
    }

    fn placement(&self) -> Placement {
        Placement::of(self.space.slices.len(), true)
    }

    pub fn with_keys<T>(&mut self, body: impl FnOnce(&mut Keyspace) -> T) -> T {
        let (rules, all) = (Rules { is_cluster: true, ..Rules::default() }, self.placement().all());
        let result = body(&mut Keyspace::new(&mut self.space, all, UnixMs(1), &rules));
        self.space.share_registry();
        self.space.slices.iter_mut().flatten().for_each(|slice| slice.garbage.clear());
        result
    }

    /// Runs one batch, as a primary does.
    pub fn write<T>(&mut self, planted: Option<Planted>, body: impl FnOnce(&mut Keyspace) -> T) -> T {
        let (before, placement) = (self.holdings(), self.placement());
        (self.space.journal.recording, self.space.journal.fed) = (true, 0);
        let result = self.with_keys(body);
        if planted != Some(Planted::DropChanges) {
            self.space.feed_outflows(0, placement);
        }
        self.log.push(std::mem::take(&mut self.space.journal.effects).into());
        if self.holdings() != before {
            self.board.note_change();
        }
        result
    }

    pub fn stand_down(&mut self, planted: Option<Planted>) {
        (self.leads, self.has_lease) = (false, false);
        if planted != Some(Planted::ArrivalOutlivesRole) {
            self.space.slices.iter_mut().flatten().for_each(|slice| slice.slots.end_transfers());
        }
    }

    pub fn restart(&mut self, rng: &mut fastrand::Rng) {
        *self = Server { run: self.run + 1, reign: self.reign + 1, ..Server::new(rng) };
    }

    /// Comes to have that log: by a partial sync if it can.
    pub fn take_over(&mut self, log: Vec<Frame>, synced: usize, rng: &mut fastrand::Rng) {
        if self.log.len() > log.len() || self.log.iter().zip(&log).any(|(own, other)| !Rc::ptr_eq(own, other))
        {
            (self.space, self.log) = (empty_space(self.space.slices.len(), rng.u64(..)), Vec::new());
        }
        let (slots, known) = (self.placement().slots_of(self.placement().all()), self.log.len());
        self.with_keys(|keys| log[known..].iter().for_each(|frame| keys.replay(frame, slots)));
        (self.confirmed, self.synced, self.log) = (log.len(), synced, log);
        (self.leads, self.has_lease, self.is_cut_off, self.reign) = (true, true, false, self.reign + 1);
        self.board.note_change();
    }
}
