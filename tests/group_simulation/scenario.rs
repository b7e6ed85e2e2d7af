//! What a seed stands for: a group, the faults that strike it under clients on every member, and its recovery.

use fastrand::Rng;
use quorate::group::{Order, Pledge};

use crate::checker::{Broken, Report};
use crate::faults::Ending;
use crate::network::ETCD;
use crate::planted::Planted;
use crate::process::Input;
use crate::schedules::Schedule;
use crate::world::{MS, MachineId, Micros, TIMEOUT, World};

/// Every storm has partitions, pauses, planned switches and outages of etcd. Each kind adds its own faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Partitions,
    Crashes,
    /// Power losses, wiped disks, and members that store nothing.
    Disks,
    /// Members come, go and move, and `need` changes.
    Changes,
    /// `group-degrade`, with a wiped etcd too.
    Degrading,
    /// etcd is wiped, or restored from any backup.
    EtcdLoss,
    /// One fault of the primary of a healthy group.
    PrimaryLost,
    /// Faults that are no reason for a failover.
    Troubled,
    Aimed(Schedule),
}

impl Kind {
    pub const STORMS: [Kind; 6] =
        [Kind::Partitions, Kind::Crashes, Kind::Disks, Kind::Changes, Kind::Degrading, Kind::EtcdLoss];
}

const FAULTS_IN_A_STORM: usize = 14;
const MOST_MACHINES: usize = 7;

pub fn run(kind: Kind, seed: u64, planted: Option<Planted>) -> Report {
    let mut world = World::new(Rng::with_seed(seed), planted);
    world.is_rough = Kind::STORMS.contains(&kind);
    found(kind, &mut world);
    match kind {
        Kind::PrimaryLost => lose_primary(&mut world),
        Kind::Troubled => trouble(&mut world),
        Kind::Aimed(schedule) => schedule.play(&mut world),
        _ => storm(kind, &mut world),
    }
    world.checker.report
}

fn any_pledge(kind: Kind, world: &mut World) -> Pledge {
    let pledges = [Pledge::Written, Pledge::Written, Pledge::Synced, Pledge::Memory];
    pledges[world.rng.usize(..if kind == Kind::Disks { 4 } else { 3 })]
}

fn found(kind: Kind, world: &mut World) {
    let sizes: &[usize] = match kind {
        Kind::Degrading => &[2, 2, 2, 3],
        Kind::PrimaryLost | Kind::Troubled => &[3, 3, 4, 5],
        Kind::Aimed(schedule) => &[schedule.members()],
        _ => &[2, 3, 3, 3, 3, 4, 5],
    };
    let size = sizes[world.rng.usize(..sizes.len())];
    world.may_degrade = kind == Kind::Degrading;
    world.sync_replicas =
        [1, 1, 1, 0, 2][world.rng.usize(..5)].min(if world.is_rough { size - 1 } else { size - 2 });
    if let Kind::Aimed(_) = kind {
        world.sync_replicas = 1;
    }
    for _ in 0..size {
        let pledge = any_pledge(kind, world);
        world.add_machine(pledge);
    }
    world.tell(|| format!("{kind:?}, sync-replicas {}", world.sync_replicas));
    await_whole(world);
    world.checker.report.reached.clear();
}

/// Lets time pass while a client on each member reads and writes.
pub fn serve(world: &mut World, span: Micros) {
    let until = world.now + span;
    while world.now < until && world.checker.report.violation.is_none() {
        for id in
            world.members().into_iter().filter_map(|machine| world.running_on(machine)).collect::<Vec<_>>()
        {
            if world.machines[id.machine]
                .process
                .as_ref()
                .is_some_and(|process| process.shards.terms().is_some())
            {
                world.hand_in(id, Input::Read);
                world.hand_in(id, Input::Write { sent: world.now });
            }
        }
        let longest = if world.one_in(3) { 2 * MS } else { 120 * MS };
        let step = world.rng.u64(1..longest).min(until - world.now);
        world.advance(step);
    }
}

/// Returns whether it has come to hold within `limit`.
fn serve_until(world: &mut World, limit: Micros, holds: impl Fn(&World) -> bool) -> bool {
    let until = world.now + limit;
    while !holds(world) && world.now < until && world.checker.report.violation.is_none() {
        serve(world, (10 * MS).max(limit / 400));
        world.retire_the_forgotten();
    }
    holds(world)
}

fn require_soon(world: &mut World, limit: Micros, what: &str, holds: impl Fn(&World) -> bool) {
    let has_come = serve_until(world, limit, holds);
    let stoppages = if has_come { String::new() } else { world.stoppages() };
    world.checker.require(has_come, Broken::Late, world.now, || format!("{what}: {stoppages}"));
}

fn require_writes(world: &mut World, limit: Micros) {
    let since = world.now;
    require_soon(world, limit, "no write is confirmed", |world| world.checker.last_confirmed.0 >= since);
}

pub fn await_whole(world: &mut World) {
    require_soon(world, 12 * TIMEOUT, "not every member is a voter", |world| {
        let terms =
            world.primary().and_then(|primary| world.machines[primary].process.as_ref()?.shards.terms());
        let is_voter = |machine: &MachineId| {
            let own = world.machines[*machine]
                .process
                .as_ref()
                .and_then(|process| process.shards.assignment.as_ref());
            own.zip(terms).is_some_and(|(own, terms)| terms.has(own.member))
        };
        world.members().iter().filter(|machine| !is_voter(machine)).count() == 1
    });
    require_writes(world, 12 * TIMEOUT);
}

fn lose_primary(world: &mut World) {
    let (primary, lead_in) = (world.primary().unwrap_or(0), world.rng.u64(..TIMEOUT));
    serve(world, lead_in);
    let mut limit = TIMEOUT + 500 * MS;
    match world.rng.usize(..7) {
        0 => world.stop(primary, Ending::Kill),
        1 => world.stop(primary, Ending::PowerLoss),
        2 => world.pause(primary, 10 * TIMEOUT),
        3 => world.partition(&[primary], true, true),
        4 => world.partition(&[primary], true, false),
        5 => world.partition(&[primary], false, true),
        _ => {
            let asked = world.rng.usize(..world.machines.len());
            world.order(asked, Order::Switch);
            limit = 200 * MS;
        }
    }
    require_soon(world, limit, "writes are not back", |world| world.checker.last_confirmed.1 != primary);
}

fn trouble(world: &mut World) {
    let primary = world.primary().unwrap_or(0);
    let replica = (primary + world.rng.usize(1..world.machines.len())) % world.machines.len();
    for _ in 0..3 {
        let (span, is_busy) = (world.rng.u64(TIMEOUT..3 * TIMEOUT), world.one_in(6));
        match world.rng.usize(..7) {
            _ if is_busy => world.keep_busy(primary, span),
            0 => world.network.cut(primary, replica),
            1 => world.network.block(primary, replica),
            2 => world.network.block(replica, primary),
            3 => world.pause(replica, span),
            4 => world.network.cut(primary, ETCD),
            5 => {
                world.wipe_etcd();
                require_soon(world, TIMEOUT, "the record is not back", |world| world.etcd.value.is_some());
            }
            _ => {
                world.etcd.is_down = true;
                world.stop(replica, Ending::Kill);
            }
        }
        serve(world, span);
        require_writes(world, 300 * MS);
        mend(world);
        await_whole(world);
    }
    let claims = world.etcd.backups.last().map(|entry| entry.record.claim.epoch.number);
    world
        .checker
        .require(claims == Some(1), Broken::NeedlessFailover, world.now, || format!("epoch {claims:?}"));
}

pub fn mend(world: &mut World) {
    world.heal();
    world.etcd.is_down = false;
    world.members().into_iter().for_each(|machine| world.start_if_down(machine));
}

fn storm(kind: Kind, world: &mut World) {
    let moves = world.rng.bool();
    for _ in 0..FAULTS_IN_A_STORM {
        strike(kind, moves, world);
        world.retire_the_forgotten();
        // The next fault comes at once, in the middle of the next step that etcd sees, or after things have settled.
        let swaps = world.etcd.backups.len();
        let longest = match world.rng.usize(..5) {
            0 => 5 * MS,
            1 => 300 * MS,
            2 | 3 => {
                let until = world.now + TIMEOUT * 5 / 4;
                while world.etcd.backups.len() == swaps
                    && world.now < until
                    && world.checker.report.violation.is_none()
                {
                    serve_to_next_swap(world);
                }
                [2 * MS, 15 * MS, 150 * MS][world.rng.usize(..3)]
            }
            _ => TIMEOUT * 3 / 2,
        };
        let pause = world.rng.u64(1..longest);
        serve(world, pause);
    }
    world.is_rough = false;
    mend(world);
    await_whole(world);
}

fn serve_to_next_swap(world: &mut World) {
    let swaps = world.etcd.backups.len();
    serve(world, 1);
    for _ in 0..30 {
        if world.etcd.backups.len() == swaps {
            world.advance(2 * MS);
        }
    }
}

fn strike(kind: Kind, moves: bool, world: &mut World) {
    let members = world.members();
    let any = members[world.rng.usize(..members.len())];
    let claimant = world
        .etcd
        .value
        .as_ref()
        .and_then(|entry| world.machine_at(&entry.record.reign.seat(entry.record.claim.member)?.address));
    let victim = claimant.filter(|claimant| members.contains(claimant) && world.rng.bool()).unwrap_or(any);
    let span = world.rng.u64(..2 * TIMEOUT);
    match (world.rng.usize(..20), kind) {
        (0..3, _) => world.heal(),
        (3, _) => mend(world),
        (4, _) => world.partition(&[victim], true, true),
        (5, _) => {
            let side: Vec<_> = world.nodes().into_iter().filter(|_| world.rng.bool()).collect();
            let (is_mute, is_deaf) = [(true, true), (true, true), (true, false)][world.rng.usize(..3)];
            world.partition(&side, is_mute, is_deaf);
        }
        (6, _) => {
            let (other, is_two_way) = (if world.one_in(3) { ETCD } else { any }, world.rng.bool());
            let [from, to] = if world.rng.bool() { [victim, other] } else { [other, victim] };
            world.tell(|| format!("{from} does not reach {to}; both ways: {is_two_way}"));
            if is_two_way { world.network.cut(from, to) } else { world.network.block(from, to) }
        }
        (7, _) => world.pause(victim, span),
        (8, _) if world.one_in(3) => world.stall_disk(any, span),
        (8, _) => world.keep_busy(victim, span),
        (9, _) if world.one_in(2) => world.etcd.is_down ^= true,
        (9 | 10, _) => world.order(any, Order::Switch),
        (11..16, Kind::Partitions) => {
            world.heal();
            world.partition(&[victim, if span < TIMEOUT { any } else { victim }], true, true);
        }
        (_, Kind::Partitions) => world.keep_busy(any, span),
        (11 | 12, _) => world.members().into_iter().for_each(|machine| world.start_if_down(machine)),
        (13..16, _) | (_, Kind::Crashes) => {
            let endings = [Ending::Kill, Ending::Kill, Ending::Kill, Ending::Clean];
            let ending = endings[world.rng.usize(..endings.len())];
            bring_down(&[victim], ending, world);
        }
        (16, Kind::Disks) => bring_down(&[victim], Ending::Wipe, world),
        (17, Kind::Disks) => bring_down(&members, Ending::PowerLoss, world),
        (_, Kind::Disks) | (16, Kind::Degrading | Kind::EtcdLoss) => {
            bring_down(&[victim], Ending::PowerLoss, world)
        }
        (16, Kind::Changes) if world.machines.len() < MOST_MACHINES => {
            world.checker.reach("member added");
            world.add_machine(Pledge::Written);
        }
        (17, Kind::Changes)
            if members.len() > 2 && !world.checker.report.reached.contains_key("forgetting") =>
        {
            let member = world.machines[any].disk.membership.as_ref().map(|stored| stored.member);
            if let Some((primary, member)) =
                world.primary().filter(|&primary| primary != any && any > 0).zip(member)
            {
                world.checker.reach("forgetting");
                world.order(primary, Order::Forget(member));
            }
        }
        (18, Kind::Changes) if moves => world.relocate(victim),
        (18, Kind::Changes) => bring_down(&[victim], Ending::Wipe, world),
        (_, Kind::Changes) => {
            world.sync_replicas = world.rng.usize(..members.len().min(4));
            world.tell(|| format!("sync-replicas is {}", world.sync_replicas));
        }
        (17, Kind::EtcdLoss) | (_, Kind::Degrading) => world.wipe_etcd(),
        (_, Kind::EtcdLoss) => world.restore_etcd(),
        (_, Kind::PrimaryLost | Kind::Troubled | Kind::Aimed(_)) => unreachable!("it is no storm"),
    }
}

/// Each may be back at once.
fn bring_down(machines: &[MachineId], ending: Ending, world: &mut World) {
    machines.iter().for_each(|&machine| world.stop(machine, ending));
    for &machine in machines {
        if world.rng.bool() {
            world.start(machine);
        }
    }
}
