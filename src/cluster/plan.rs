//! The moves that an operator has asked for. The plan is written once: the map shows which of them are done.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Directory;
use crate::base::time::UnixMs;
use crate::net::Endpoint;
use crate::store::slots::{ClusterId, GroupName, SlotMap, SlotSet};

/// How many moves that have ended are kept, to be shown.
const KEPT_MOVES: usize = 64;
/// Why a move fails that was ordered by an old map.
pub(super) const SLOTS_GONE: &str = "its slots have gone elsewhere";
/// What a group lists once it has the keys of an import, and takes the writes as they come.
pub const FOLLOWING: &str = "following";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub cluster: ClusterId,
    pub moves: Vec<Move>,
    pub import: Option<ImportOrder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// Ids rise. Each is at least the time of its order, in Unix milliseconds.
    pub id: u64,
    pub source: GroupName,
    pub target: GroupName,
    pub slots: SlotSet,
    /// The newest that any of the slots had at that time.
    pub version: u64,
    /// Set when the plan is next written, as the slots may move on.
    pub end: Option<MoveState>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MoveState {
    Pending,
    Done,
    Cancelled,
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportOrder {
    pub id: u64,
    pub source: Endpoint,
    /// A group that joins later has no part in it.
    pub groups: Vec<GroupName>,
    pub phase: ImportPhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImportPhase {
    Following,
    Finishing,
    Cancelled,
}

#[derive(Clone, Debug)]
pub enum Wish {
    Rebalance,
    Drain(GroupName),
    /// Each with the id of a node, or the name of a group.
    Migrate(Vec<(SlotSet, String)>),
    Cancel,
    Import(Endpoint),
    /// With the import that this server's group follows, in case etcd has lost it.
    EndImport(ImportPhase, Option<(u64, Endpoint)>),
}

impl Move {
    pub fn state(&self, map: &SlotMap, directory: &Directory) -> MoveState {
        let present = map.within(&self.slots);
        let failure = || directory.listing(&self.source)?.failures.get(&self.id).cloned();
        let is_done = present.slots_of(&self.target) == self.slots && present.newest_version() > self.version;
        match &self.end {
            // It may have been made before its source heard of that.
            None | Some(MoveState::Cancelled) if is_done && present.newest_version() == self.version + 1 => {
                MoveState::Done
            }
            Some(end) => end.clone(),
            None if is_done => MoveState::Done,
            None if present.newest_version() > self.version => MoveState::Failed(SLOTS_GONE.into()),
            None if directory.listing(&self.target).is_none()
                && directory.listing(&self.source).is_none() =>
            {
                MoveState::Failed("its groups have left the cluster".into())
            }
            None => failure().map_or(MoveState::Pending, MoveState::Failed),
        }
    }
}

impl ImportOrder {
    /// The groups that have yet to end their part.
    pub fn awaited<'a>(&'a self, directory: &'a Directory) -> impl Iterator<Item = &'a GroupName> {
        let is_awaited = |group: &&GroupName| {
            directory.listing(group).is_some_and(|listing| listing.last_import < self.id)
                && self.phase != ImportPhase::Cancelled
        };
        self.groups.iter().filter(is_awaited)
    }
}

impl Plan {
    /// The plan that etcd is to have, or why the wish cannot be met. `map` is at least as new as the directory's.
    pub fn granting(
        wish: &Wish,
        cluster: ClusterId,
        map: &SlotMap,
        directory: &Directory,
        now: UnixMs,
    ) -> Result<Plan, String> {
        let mut plan = directory
            .plan(cluster)
            .map_or(Plan { cluster, moves: Vec::new(), import: None }, |plan| Plan::clone(plan));
        for order in &mut plan.moves {
            order.end = Some(order.state(map, directory)).filter(|state| *state != MoveState::Pending);
        }
        let mut surplus =
            plan.moves.iter().filter(|order| order.end.is_some()).count().saturating_sub(KEPT_MOVES);
        plan.moves.retain(|order| {
            order.end.is_none() || surplus.checked_sub(1).map(|rest| surplus = rest).is_none()
        });
        let known_ids = plan
            .moves
            .iter()
            .map(|order| order.id)
            .chain(directory.listings(cluster).map(|(_, listing)| listing.last_import));
        let first_id = known_ids
            .chain(plan.import.as_ref().map(|import| import.id))
            .fold(now.0 as u64, |id, known| id.max(known + 1));
        let mut shares: Shares =
            directory.listings(cluster).map(|(name, _)| (name.clone(), map.slots_of(name))).collect();
        let is_importing =
            plan.import.as_ref().is_some_and(|import| import.awaited(directory).next().is_some());
        let moving = plan
            .moves
            .iter()
            .filter(|order| order.end.is_none())
            .fold(SlotSet::default(), |all, order| &all | &order.slots);
        let moves = match wish {
            Wish::Cancel if moving.is_empty() => return Err("No migrations ongoing".into()),
            Wish::Cancel => {
                plan.moves.iter_mut().for_each(|order| _ = order.end.get_or_insert(MoveState::Cancelled));
                return Ok(plan);
            }
            Wish::EndImport(phase, followed) => {
                let groups = shares.into_keys().collect();
                let followed =
                    followed.clone().map(|(id, source)| ImportOrder { id, source, groups, phase: *phase });
                let import =
                    plan.import.filter(|_| is_importing).or(followed).ok_or("no import is under way")?;
                // One that pauses the source for the others would keep it paused.
                let is_behind = |group: &&GroupName| {
                    directory.listing(group).is_some_and(|listing| listing.import != FOLLOWING)
                };
                if (import.phase, *phase) == (ImportPhase::Following, ImportPhase::Finishing)
                    && let Some(group) = import.awaited(directory).find(is_behind)
                {
                    return Err(format!("group {group:?} is not following yet; see CLUSTER IMPORT STATUS"));
                }
                return Ok(Plan { import: Some(ImportOrder { phase: *phase, ..import }), ..plan });
            }
            _ if is_importing => return Err("an import is under way; see CLUSTER IMPORT STATUS".into()),
            Wish::Migrate(orders) => chosen(orders, &moving, cluster, map, directory)?,
            _ if !moving.is_empty() => {
                return Err(
                    "slots are being moved; wait for that, or send CLUSTER CANCELSLOTMIGRATIONS".into()
                );
            }
            Wish::Import(source) => {
                let groups = shares.into_keys().collect();
                let import = ImportOrder {
                    id: first_id,
                    source: source.clone(),
                    groups,
                    phase: ImportPhase::Following,
                };
                return Ok(Plan { import: Some(import), ..plan });
            }
            Wish::Rebalance => rebalanced(shares),
            Wish::Drain(group) => {
                let slots =
                    shares.remove(group).ok_or_else(|| format!("the cluster has no group {group:?}"))?;
                if shares.is_empty() {
                    return Err("that is the last group, so its slots have nowhere to go".into());
                }
                drained(group, &slots, &shares)
            }
        };
        plan.moves.extend((first_id..).zip(moves).map(|(id, ((source, target), slots))| Move {
            version: map.within(&slots).newest_version(),
            id,
            source,
            target,
            slots,
            end: None,
        }));
        Ok(plan)
    }
}

type Shares = BTreeMap<GroupName, SlotSet>;
/// By source and target.
type Moves = BTreeMap<(GroupName, GroupName), SlotSet>;

fn chosen(
    orders: &[(SlotSet, String)],
    moving: &SlotSet,
    cluster: ClusterId,
    map: &SlotMap,
    directory: &Directory,
) -> Result<Moves, String> {
    let (mut moves, mut taken) = (BTreeMap::<_, Vec<u16>>::new(), moving.clone());
    for (slots, name) in orders {
        let mut listings = directory.listings(cluster);
        let target = listings.find(|(group, listing)| {
            ***group == **name || listing.nodes.iter().any(|node| node.id() == *name)
        });
        let (target, _) = target.ok_or_else(|| format!("Unknown node name: {}", name.escape_debug()))?;
        for slot in slots.iter() {
            let source = &map.at(slot).ok_or_else(|| format!("slot {slot} has no owner"))?.owner;
            if source == target {
                return Err(format!("slot {slot} belongs to that node already"));
            } else if taken.has(slot) {
                return Err(format!("slot {slot} is in another move"));
            }
            moves.entry((source.clone(), target.clone())).or_default().push(slot);
        }
        taken = &taken | slots;
    }
    Ok(moves.into_iter().map(|(groups, slots)| (groups, slots.into_iter().collect())).collect())
}

/// Those with the most slots keep the odd ones, so no fewer moves would do.
fn rebalanced(shares: Shares) -> Moves {
    let mut shares = Vec::from_iter(shares);
    shares.sort_by_cached_key(|(_, slots)| Reverse(slots.len()));
    let (total, groups) = (shares.iter().map(|(_, slots)| slots.len()).sum::<usize>(), shares.len().max(1));
    let due = |rank: usize| total / groups + usize::from(rank < total % groups);
    let ranked = || shares.iter().enumerate();
    let spare = ranked()
        .flat_map(|(rank, (group, slots))| slots.iter().skip(due(rank)).map(move |slot| (group, slot)));
    dealt(spare, ranked().map(|(rank, (group, slots))| (group, due(rank).saturating_sub(slots.len()))))
}

/// The groups with the fewest slots are filled first.
fn drained(source: &GroupName, slots: &SlotSet, others: &Shares) -> Moves {
    let mut levels: Vec<_> = others.iter().map(|(group, slots)| (group, slots.len(), 0)).collect();
    for _ in slots.iter() {
        levels.iter_mut().min_by_key(|(_, own, more)| *own + *more).expect("there is another group").2 += 1;
    }
    dealt(slots.iter().map(|slot| (source, slot)), levels.into_iter().map(|(group, _, more)| (group, more)))
}

fn dealt<'a>(
    spare: impl Iterator<Item = (&'a GroupName, u16)>,
    wanted: impl Iterator<Item = (&'a GroupName, usize)>,
) -> Moves {
    let mut moves = BTreeMap::<_, Vec<u16>>::new();
    for ((source, slot), target) in
        spare.zip(wanted.flat_map(|(group, count)| std::iter::repeat_n(group, count)))
    {
        moves.entry((source, target)).or_default().push(slot);
    }
    moves
        .into_iter()
        .map(|((source, target), slots)| ((source.clone(), target.clone()), slots.into_iter().collect()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::SLOTS;

    fn after(mut shares: Shares, moves: &Moves) -> Shares {
        for ((source, target), slots) in moves {
            assert!((slots - &shares[source]).is_empty());
            shares.insert(source.clone(), &shares[source] - slots);
            shares.insert(target.clone(), &shares[target] | slots);
        }
        shares
    }

    #[test]
    fn growing_and_shrinking_moves_no_slot_needlessly_and_ends_even() {
        let mut shares = Shares::from([("g0".into(), SlotSet::all())]);
        let spread = |shares: &Shares| {
            let counts = || shares.values().map(SlotSet::len);
            assert_eq!(counts().sum::<usize>(), SLOTS);
            counts().max().unwrap() - counts().min().unwrap()
        };
        for count in 2..=12 {
            shares.insert(format!("g{count}").into(), SlotSet::default());
            let moves = rebalanced(shares.clone());
            assert_eq!(moves.values().map(SlotSet::len).sum::<usize>(), SLOTS / count);
            shares = after(shares, &moves);
            assert!(spread(&shares) <= 1 && rebalanced(shares.clone()).is_empty());
        }
        while shares.len() > 1 {
            let mut others = shares.clone();
            let (group, slots) = others.pop_first().unwrap();
            shares = after(shares, &drained(&group, &slots, &others));
            assert!(shares.remove(&group).unwrap().is_empty() && spread(&shares) <= 1);
        }
    }
}
