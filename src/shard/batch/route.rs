//! Which shards a batch needs, and whether each can run its share alone.

use super::{Batch, Run};
use crate::commands::{Flags, Reach};
use crate::order::BlockedSlots;
use crate::store::{Placement, ShardId, ShardSet, slot_of};

/// With fewer commands than this, the runs that divide are not worth a ticket of their own.
const WORTH_A_TICKET: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub shards: ShardSet,
    /// Whether something needs several slices in one view.
    pub joint: bool,
}

/// All that decides a route besides the commands.
pub struct Router<'a> {
    pub placement: Placement,
    pub own: ShardId,
    pub blocked_slots: &'a BlockedSlots,
    /// The shards of those slots.
    pub linked: ShardSet,
    /// Whether every write has messages in its frame.
    pub records_events: bool,
}

/// Where one run goes.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub shards: ShardSet,
    pub way: Way,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Way {
    /// Each command goes to the shards of its keys.
    #[default]
    Divided,
    /// It goes to its one shard whole, with its connection's state.
    Sent,
    Joint,
}

impl Batch {
    pub fn route(&mut self, router: &Router) -> Route {
        let (mut route, mut homes) =
            (Route { shards: ShardSet::default(), joint: false }, std::mem::take(&mut self.homes));
        homes.clear();
        for index in 0..self.runs.len() {
            let place = self.place(index, &mut homes, router);
            route.shards |= place.shards;
            route.joint |= place.way == Way::Joint;
            self.runs[index].place = place;
        }
        self.homes = homes;
        route
    }

    #[inline]
    fn place(&mut self, run: usize, homes: &mut Vec<u8>, router: &Router) -> Place {
        let Run { ref ops, demand, writes, .. } = self.runs[run];
        let Router { placement, linked, .. } = *router;
        let (mut shards, mut is_plain, mut joins_keys) = (demand.shards, true, false);
        let mut wakes_linked = demand.flags.contains(Flags::WRITE) && demand.shards.meets(linked);
        for index in ops.clone() {
            let ((op, args), first, mut own) = (self.call(index), homes.len(), ShardSet::default());
            for slot in op.command.keys_in(args).map(slot_of) {
                let shard = placement.shard_of_slot(slot);
                own |= ShardSet::of(shard);
                homes.push(shard as u8);
                wakes_linked |= op.writes && !linked.is_empty() && router.blocked_slots.covers(slot);
            }
            // Keys that cannot be made out are safest with everything in view. A script that is muted must not be read
            // again, as it would then reply.
            let is_unknown = own.is_empty() && op.command.is_data() || op.muted && op.command.runs_script();
            if op.command.reach == Reach::AllShards || is_unknown {
                return Place { shards: placement.all(), way: Way::Joint };
            }
            is_plain &= op.is_plain;
            shards |= own;
            if own.len() == 1 {
                homes.truncate(first + 1);
            } else {
                joins_keys |= !op.command.divides(args.len());
            }
            self.ops[index].homes = first as u32..homes.len() as u32;
        }
        if wakes_linked {
            shards |= linked;
        }
        // The messages of one connection keep their order on a replica only within one frame.
        let has_events = writes && router.records_events;
        let divides = is_plain && !joins_keys && !wakes_linked && !has_events;
        let shards = if shards.is_empty() { ShardSet::of(router.own) } else { shards };
        let way = match shards.len() {
            _ if demand.hears_notices => Way::Joint,
            _ if divides => Way::Divided,
            1 => Way::Sent,
            _ => Way::Joint,
        };
        Place { shards, way }
    }

    /// Of a routed batch: takes out the runs that would make the others hold their slices for nothing.
    pub fn split_off_joint(&mut self, route: Route) -> Option<Batch> {
        let is_joint = |run: &Run| run.place.way == Way::Joint;
        let held = self
            .runs
            .iter()
            .filter(|run| is_joint(run))
            .fold(ShardSet::default(), |held, run| held | run.place.shards);
        let others = || self.runs.iter().filter(|run| !is_joint(run));
        if held.is_empty() {
            return None;
        }
        let is_worth_it = others().any(|run| run.demand.is_heavy)
            || held != route.shards && others().map(|run| run.ops.len()).sum::<usize>() >= WORTH_A_TICKET;
        is_worth_it.then(|| self.split_off_runs(|run, _| is_joint(run)))
    }

    /// Of a routed batch. A replica publishes the messages of one offset frame by frame, in the order of their slots.
    pub fn sort_by_shard(&mut self) {
        if !self.runs.iter().filter_map(Run::home).is_sorted() {
            let mut runs = self.take_runs();
            runs.sort_by_key(|(run, _)| run.home());
            runs.into_iter().for_each(|(run, ops)| self.add_run(run, ops));
        }
    }
}
