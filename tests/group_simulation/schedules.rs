//! Schedules that a storm would seldom hit, each aimed at one rule. The seed still picks every delay.

use quorate::group::Duty;

use self::Schedule::*;
use crate::faults::Ending;
use crate::scenario::{await_whole, mend, serve};
use crate::shards::Shards;
use crate::world::{MS, MachineId, TIMEOUT, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    LaggingVoterIsLeft,
    NonVoterIsAhead,
    OldWritesComeLate,
    NewEpochIsHalfFollowed,
    NewEpochIsNotFollowed,
    PrimaryLosesItsTail,
    OnlyThePrimaryIsAWitness,
    VoterHasNotStoredTheChange,
    PrimaryRestartsInAChange,
}

impl Schedule {
    pub const ALL: [Schedule; 9] = [
        LaggingVoterIsLeft,
        NonVoterIsAhead,
        OldWritesComeLate,
        NewEpochIsHalfFollowed,
        NewEpochIsNotFollowed,
        PrimaryLosesItsTail,
        OnlyThePrimaryIsAWitness,
        VoterHasNotStoredTheChange,
        PrimaryRestartsInAChange,
    ];

    pub fn members(self) -> usize {
        if matches!(self, VoterHasNotStoredTheChange | PrimaryRestartsInAChange) { 4 } else { 3 }
    }

    pub fn play(self, world: &mut World) {
        let primary = world.primary().unwrap_or(0);
        let replicas: Vec<_> = world.members().into_iter().filter(|&member| member != primary).collect();
        let (one, other) = (replicas[0], replicas[1]);
        match self {
            LaggingVoterIsLeft => leave_lagging_voter(primary, one, other, world),
            NonVoterIsAhead => {
                drop_voters(&[other], world);
                world.etcd.is_down = true;
                world.start(other);
                leave_lagging_voter(primary, one, other, world);
                world.etcd.is_down = false;
            }
            OldWritesComeLate => deliver_late(primary, world),
            NewEpochIsHalfFollowed | NewEpochIsNotFollowed => half_follow(primary, one, other, self, world),
            PrimaryLosesItsTail => lose_tail(primary, one, other, world),
            OnlyThePrimaryIsAWitness => {
                drop_voters(&[other], world);
                world.stall_disk(primary, TIMEOUT / 4);
                serve(world, TIMEOUT / 5);
                [one, primary].into_iter().for_each(|machine| world.stop(machine, Ending::Kill));
                [other, primary].into_iter().for_each(|machine| world.start(machine));
            }
            VoterHasNotStoredTheChange | PrimaryRestartsInAChange => restore_old_voters(
                primary,
                [one, other, replicas[2]],
                self == PrimaryRestartsInAChange,
                world,
            ),
        }
        serve(world, 4 * TIMEOUT);
        mend(world);
        await_whole(world);
    }
}

/// In steps fine enough to strike in the middle of a takeover.
fn advance_until(world: &mut World, holds: impl Fn(&World) -> bool) {
    let until = world.now + 2 * TIMEOUT;
    while !holds(world) && world.now < until {
        world.advance(MS / 10);
    }
}

fn shards_of(world: &World, machine: MachineId) -> &Shards {
    &world.machines[machine].process.as_ref().expect("it runs").shards
}

fn drop_voters(machines: &[MachineId], world: &mut World) {
    machines.iter().for_each(|&machine| world.stop(machine, Ending::Kill));
    serve(world, TIMEOUT / 2);
}

/// What the old primary had sent arrives after the voters have been sealed, and before they follow the new one.
fn deliver_late(primary: MachineId, world: &mut World) {
    world.partition(&[primary], true, true);
    serve(world, TIMEOUT / 2);
    let leads = |world: &World, machine| {
        machine != primary && matches!(shards_of(world, machine).duty(), Duty::Lead { .. })
    };
    advance_until(world, |world| world.members().into_iter().any(|machine| leads(world, machine)));
    let heirs: Vec<_> = world.members().into_iter().filter(|&machine| leads(world, machine)).collect();
    world.heal();
    world.partition(&heirs, true, true);
    serve(world, TIMEOUT / 4);
    world.heal();
}

/// One voter has writes that the primary loses in a crash, and is away while that takes others.
fn lose_tail(primary: MachineId, ahead: MachineId, other: MachineId, world: &mut World) {
    world.network.cut(primary, other);
    world.stall_disk(primary, TIMEOUT / 3);
    serve(world, TIMEOUT / 3 - MS);
    world.stop(primary, Ending::Kill);
    world.heal();
    world.partition(&[ahead], true, true);
    world.start(primary);
    serve(world, 400 * MS);
    world.stop(primary, Ending::Kill);
    world.heal();
}

/// The voter that confirmed the last writes is wiped, and the primary dies before the other has them.
fn leave_lagging_voter(primary: MachineId, lagging: MachineId, other: MachineId, world: &mut World) {
    world.keep_busy(lagging, TIMEOUT);
    serve(world, 300 * MS);
    world.stop(other, Ending::Wipe);
    serve(world, 300 * MS);
    world.stop(primary, Ending::Kill);
    world.start(other);
}

/// A voter that lags begins to follow a new primary, which dies before that has sent it everything.
fn half_follow(
    primary: MachineId,
    heir: MachineId,
    lagging: MachineId,
    schedule: Schedule,
    world: &mut World,
) {
    world.network.cut(primary, lagging);
    serve(world, TIMEOUT / 2);
    world.stop(primary, Ending::Kill);
    let (history, duty) = (shards_of(world, lagging).history_id(), shards_of(world, lagging).duty().clone());
    if schedule == NewEpochIsHalfFollowed {
        advance_until(world, |world| shards_of(world, lagging).history_id() != history);
    } else {
        advance_until(world, |world| ![&duty, &Duty::Wait].contains(&shards_of(world, lagging).duty()));
        world.keep_busy(lagging, TIMEOUT / 2);
        serve(world, TIMEOUT / 4);
        world.stop(primary, Ending::Wipe);
    }
    world.stop(heir, Ending::Kill);
    world.heal();
    world.start(primary);
}

/// A new voter takes the place of one that never hears of it. Then etcd goes back to the old, while only those are up.
fn restore_old_voters(
    primary: MachineId,
    [old, new, spare]: [MachineId; 3],
    restarts: bool,
    world: &mut World,
) {
    drop_voters(&[new, spare], world);
    let backup = world.etcd.value.clone();
    world.stall_disk(old, TIMEOUT);
    world.start(new);
    serve(world, 300 * MS);
    world.stop(old, Ending::Kill);
    if restarts {
        world.stop(primary, Ending::Kill);
        world.start(primary);
    }
    serve(world, 2 * TIMEOUT);
    world.partition(&[primary, new], true, true);
    world.etcd.value = backup;
    [old, spare].into_iter().for_each(|machine| world.start(machine));
}
