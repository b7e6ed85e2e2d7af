//! The kinds of work that take a ticket, and what running each one means.

use std::sync::Arc;

use super::{Host, Shard};
use crate::order::{Advance, Batch, Executor, Part, Route, Stamp};
use crate::replication::{Delivery, Transition};
use crate::store::{Keyspace, ShardSet, SlotRange};

/// Up to these sizes, running a batch alone is quicker than waking other shards for it.
const SMALL_BATCH_COMMANDS: usize = 256;
const SMALL_BATCH_BYTES: usize = 64 * 1024;

pub(super) enum Work {
    Commands(Batch),
    /// A batch of one command that concerns the whole server.
    ServerCommand(Batch),
    Sweep,
    /// `generation` says which primary these two came from.
    Apply {
        delivery: Delivery,
        generation: u64,
    },
    Transition {
        transition: Transition,
        generation: u64,
    },
}

impl Work {
    pub fn is_small(&self) -> bool {
        match self {
            Work::Commands(batch) => batch.len() <= SMALL_BATCH_COMMANDS && batch.bytes <= SMALL_BATCH_BYTES,
            Work::Apply { delivery, .. } => delivery.len <= SMALL_BATCH_BYTES,
            _ => false,
        }
    }
}

impl<H: Host> Shard<H> {
    /// Decided anew at each try for a ticket, as the role may have changed. `None` if the work has lapsed.
    pub(super) fn plan(&self, work: &mut Work) -> Option<(Route, Advance)> {
        let is_primary = !self.node.is_replica();
        Some(match work {
            Work::Commands(batch) => (
                batch.route(self.placement),
                if is_primary && batch.writes() { Advance::Next } else { Advance::Stay },
            ),
            Work::Sweep if is_primary => {
                (Route { shards: ShardSet::of(self.id), joint: true }, Advance::Next)
            }
            Work::Sweep => return None,
            Work::Apply { generation, .. } | Work::Transition { generation, .. }
                if *generation != self.node.link_generation =>
            {
                return None;
            }
            Work::Apply { delivery, .. } => {
                let mut route = Route { shards: ShardSet::default(), joint: false };
                for frame in &delivery.frames {
                    let shards = self.placement.shards_of(frame.header.slots);
                    route.shards |= shards;
                    route.joint |= frame.joins_keys && shards.len() > 1;
                }
                (route, delivery.reaches.map_or(Advance::Stay, Advance::To))
            }
            Work::ServerCommand(_) | Work::Transition { .. } => {
                (Route { shards: self.placement.all(), joint: true }, Advance::CloseGate)
            }
        })
    }

    /// Runs all of the work here, holding the slices of `shards`.
    pub(super) fn run_whole(&mut self, work: &Work, shards: ShardSet, stamp: Stamp) {
        self.begin_frame();
        let mut keys = Keyspace::new(
            &mut self.slices,
            shards,
            stamp.ticket.time(),
            &mut self.journal,
            &mut self.stats.keys,
        );
        match work {
            Work::Commands(batch) => {
                let mut executor = Executor::new(keys, &self.node, &mut self.rng, &mut self.stats.errors);
                for run in batch.runs() {
                    executor.run_whole(batch, run, &mut self.clients[run.socket].sender.queued);
                }
                if batch.writes() {
                    self.emit_frame(stamp.offset, 1, shards);
                }
            }
            Work::Sweep => {
                self.sweep_due = keys.expire_some(self.id);
                self.emit_frame(stamp.offset, 1, shards);
            }
            Work::Apply { delivery, .. } => {
                apply(&mut keys, delivery, |_| true);
                self.relay(delivery, self.placement.all());
            }
            Work::ServerCommand(_) | Work::Transition { .. } => unreachable!("these run at a barrier"),
        }
    }

    /// Runs this shard's share of the work on its own slice.
    pub(super) fn run_part(&mut self, work: Arc<Work>, part: &mut Part, frames: usize, stamp: Stamp) {
        let (own, placement) = (ShardSet::of(self.id), self.placement);
        self.begin_frame();
        let mut keys = Keyspace::new(
            &mut self.slices,
            own,
            stamp.ticket.time(),
            &mut self.journal,
            &mut self.stats.keys,
        );
        match &*work {
            Work::Commands(batch) => {
                Executor::new(keys, &self.node, &mut self.rng, &mut self.stats.errors).run_part(batch, part);
                if part.writes {
                    self.emit_frame(stamp.offset, frames, own);
                }
            }
            Work::Apply { delivery, .. } => {
                apply(&mut keys, delivery, |slots| placement.shards_of(slots).contains(self.id));
                self.relay(delivery, own);
            }
            _ => unreachable!("no other work is divided"),
        }
    }

    /// A connection's position moves with the ticket, whatever its commands turn out to change.
    pub(super) fn note_ticket(&mut self, work: &Work, advance: Advance, stamp: Stamp) {
        let (Work::Commands(batch) | Work::ServerCommand(batch)) = work else { return };
        self.host.witness(&self.node, stamp, batch.runs());
        for run in batch.runs().iter().filter(|run| run.writes && advance == Advance::Next) {
            self.clients[run.socket].session.last_write = Some((self.node.era, stamp.offset));
        }
    }

    pub(super) fn finish(&mut self, work: Work) {
        match work {
            Work::Commands(mut batch) | Work::ServerCommand(mut batch) => {
                batch.runs().iter().for_each(|run| self.resume_client(run.socket));
                batch.clear();
                self.spare_batch = batch;
            }
            Work::Apply { generation, .. } | Work::Transition { generation, .. } => {
                if let Some(follower) =
                    self.follower.as_mut().filter(|_| generation == self.node.link_generation)
                {
                    follower.handle_task_done();
                }
            }
            Work::Sweep => {}
        }
    }
}

fn apply(keys: &mut Keyspace, delivery: &Delivery, concerns_us: impl Fn(SlotRange) -> bool) {
    for frame in delivery.frames.iter().filter(|frame| concerns_us(frame.header.slots)) {
        match delivery.reaches {
            Some(_) => keys.replay(frame.effects(), frame.header.slots),
            None => keys.stage(frame.effects(), frame.header.slots),
        }
    }
}
