//! One seed: a cluster is founded, an operator keeps slots moving through a storm, and then all must come to rest.

use std::rc::Rc;

use quorate::base::time::UnixMs;
use quorate::cluster::{Directory, MoveState, Plan, Wish};
use quorate::store::slots::SlotSet;
use quorate::store::{SLOTS, slot_of};

use crate::clients::{BALLAST, Histories, LISTS, key_of, write_ballast};
use crate::faults;
use crate::planted::Planted;
use crate::tasks::{MS, SECOND};
use crate::world::{World, name_of, read_all};

pub struct Tally {
    pub moves: u64,
    pub faults: u64,
}

pub fn play(seed: u64, planted: Option<Planted>) -> Result<Tally, String> {
    let (world, histories) = (World::start(seed, planted), Histories::new());
    let run_for = |time| world.tasks.run_for(time, || world.violation.borrow().is_some());
    world.server((0, 0)).write(None, write_ballast);
    run_for(SECOND);
    (0..3).for_each(|_| world.tasks.spawn(histories.clone().run_client(world.clone())));
    world.is_stormy.set(true);
    world.tasks.spawn(operate(world.clone()));
    world.tasks.spawn(faults::strike_groups(world.clone()));
    world.tasks.spawn(faults::strike_etcd(world.clone()));
    run_for(20 * SECOND);
    world.is_stormy.set(false);
    run_for(8 * SECOND);
    for _ in 0..30 {
        if unrest(&world).is_some() {
            run_for(SECOND);
        }
    }
    let unrest = unrest(&world);
    world.require(unrest.is_none(), || unrest.unwrap());
    check_keys(&world, &histories);
    world.tasks.end_all();
    world.violation.take().map_or(Ok(Tally { moves: world.moves.get(), faults: world.faults.get() }), Err)
}

fn directory(world: &World) -> Directory {
    read_all(&world.etcd.borrow(), &Directory::default())
}

async fn operate(world: Rc<World>) {
    while world.is_stormy.get() {
        let (group, first) =
            (name_of(world.random(0..world.groups().end as u64) as usize), world.random(0..SLOTS as u64));
        let wish = match world.random(0..10) {
            0 => Wish::Cancel,
            1..4 => Wish::Rebalance,
            4..7 => Wish::Drain(group.into()),
            _ => Wish::Migrate(vec![(
                (first as u16..=world.random(first..SLOTS as u64) as u16).collect(),
                group,
            )]),
        };
        let (directory, now) = (directory(&world), UnixMs((world.tasks.now() / MS) as i64));
        let cluster = directory.oldest_cluster().filter(|_| world.is_etcd_up.get());
        if let Some(Ok(plan)) =
            cluster.map(|cluster| Plan::granting(&wish, cluster, &directory.map(cluster), &directory, now))
        {
            let mut keys = (**world.etcd.borrow()).clone();
            keys.insert(Directory::PLAN_KEY.into(), Directory::encode(&plan));
            *world.etcd.borrow_mut() = Rc::new(keys);
        }
        world.sleep(0..400 * MS).await;
    }
}

/// What has yet to end.
fn unrest(world: &World) -> Option<String> {
    let (directory, mut owned) = (directory(world), SlotSet::default());
    for group in world.groups() {
        let mut server = world.server(world.primary(group));
        let Some(holdings) = server.holdings() else { return Some(format!("group {group} has not joined")) };
        let (map, hidden) = (
            directory.map(holdings.cluster),
            server.with_keys(|keys| keys.count_in(&(&SlotSet::all() - &holdings.owned))),
        );
        let mut moves = directory.plan(holdings.cluster).into_iter().flat_map(|plan| &plan.moves);
        let troubles = [
            (holdings.outgoing.is_some(), "has frozen slots"),
            (hidden > 0, "has keys left behind"),
            (map.slots_of(&holdings.group) != holdings.owned, "is not listed with its slots"),
            (
                moves.any(|order| {
                    order.source == holdings.group && order.state(&map, &directory) == MoveState::Pending
                }),
                "has a move to make",
            ),
        ];
        if let Some((_, trouble)) = troubles.into_iter().find(|(holds, _)| *holds) {
            return Some(format!("group {group} {trouble}"));
        }
        owned = &owned | &holdings.owned;
    }
    (owned.len() < SLOTS).then(|| format!("slots {} have no owner", &SlotSet::all() - &owned))
}

fn check_keys(world: &World, histories: &Histories) {
    let mut ballast = 0;
    for group in world.groups() {
        world.server(world.primary(group)).with_keys(|keys| {
            let Some(holdings) = keys.holdings().cloned() else { return };
            let lists: Vec<_> =
                (0..LISTS).filter(|&list| holdings.owned.has(slot_of(&key_of(list)))).collect();
            lists.iter().for_each(|&list| histories.check_final(world, list, keys));
            ballast += keys.count_shown(0)
                - lists.iter().filter(|&&list| keys.peek(&key_of(list)).is_some()).count();
        });
    }
    world.require(ballast == BALLAST, || format!("{ballast} of {BALLAST} other keys are left"));
}
