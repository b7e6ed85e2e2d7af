//! What happens to groups and to etcd. A group is modelled by its promises: its old primary's lease ends before a new one
//! serves, and the new one has every confirmed write, and any number of those that followed.

use std::rc::Rc;

use crate::tasks::{MS, SECOND};
use crate::world::{MEMBERS, World};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Crash,
    Partition,
    Pause,
    PlannedSwitch,
    /// Of every member, so that only what was synced is left.
    PowerLoss,
}

pub fn strike_at_a_bad_moment(world: &Rc<World>, groups: [usize; 2]) {
    if world.is_stormy.get() && world.one_in(4) {
        let (world, group) = (world.clone(), groups[world.random(0..2) as usize]);
        world.clone().tasks.spawn(async move {
            world.sleep(if world.one_in(2) { 0..1 } else { 0..6 * MS }).await;
            strike(world, group).await
        });
    }
}

pub async fn strike_groups(world: Rc<World>) {
    while world.is_stormy.get() {
        world.sleep(0..2 * SECOND).await;
        world.tasks.spawn(strike(world.clone(), world.random(0..world.groups().end as u64) as usize));
    }
}

async fn strike(world: Rc<World>, group: usize) {
    if !world.is_stormy.get() || world.is_troubled[group].replace(true) {
        return;
    }
    world.faults.update(|faults| faults + 1);
    let fault = [Fault::Crash, Fault::Partition, Fault::Pause, Fault::PlannedSwitch, Fault::PowerLoss]
        [world.random(0..5) as usize];
    let (old, heir) = (world.primary(group), (group, (world.primaries[group].get() + 1) % MEMBERS));
    {
        let mut server = world.server(old);
        (server.is_cut_off, server.is_paused) = (true, fault == Fault::Pause);
        server.is_up = !matches!(fault, Fault::Crash | Fault::PowerLoss);
    }
    let sent = world.server(old).log.len();
    world.server(heir).is_up = fault != Fault::PowerLoss;
    world.sleep(if fault == Fault::PlannedSwitch { 0..5 * MS } else { 0..600 * MS }).await;
    let (log, synced) = {
        let mut server = world.server(old);
        server.has_lease = false;
        let least = match fault {
            Fault::PlannedSwitch => server.log.len(),
            Fault::PowerLoss => server.synced.min(server.confirmed),
            _ => server.confirmed,
        };
        let kept = if world.one_in(2) {
            least
        } else {
            world.random(least as u64..sent.max(least) as u64 + 1) as usize
        };
        (server.log[..kept].to_vec(), server.synced.min(kept))
    };
    if fault == Fault::PowerLoss {
        restart(&world, heir);
    }
    world.server(heir).take_over(log, synced, &mut world.rng.borrow_mut());
    world.primaries[group].set(heir.1);
    world.check_owners(heir);

    // Until now the old primary's threads may have gone on.
    world.sleep(if fault == Fault::PlannedSwitch { 0..MS } else { 0..SECOND }).await;
    world.server(old).stand_down(world.planted);
    world.server(old).is_paused = false;
    if !world.server(old).is_up {
        restart(&world, old);
    }
    world.is_troubled[group].set(false);
}

fn restart(world: &Rc<World>, place: (usize, usize)) {
    world.server(place).restart(&mut world.rng.borrow_mut());
    world.start_threads(place);
}

pub async fn strike_etcd(world: Rc<World>) {
    let mut backup = world.etcd.borrow().clone();
    while world.is_stormy.get() {
        world.sleep(0..6 * SECOND).await;
        world.faults.update(|faults| faults + 1);
        world.is_etcd_up.set(false);
        world.sleep(0..SECOND).await;
        match world.random(0..4) {
            0 => *world.etcd.borrow_mut() = Rc::default(),
            1 => *world.etcd.borrow_mut() = backup.clone(),
            _ => backup = world.etcd.borrow().clone(),
        }
        world.is_etcd_up.set(true);
    }
}
