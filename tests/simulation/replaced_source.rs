//! A full sync can replace a sibling's data between its answer to a promoted replica and that one's catch-up.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use quorate::config::Config;

use crate::cluster::{self, Machine, MachineId, endpoint_of};
use crate::network::other;
use crate::planted::Saboteur;
use crate::scenario::{Weather, simulate};
use crate::world::{MS, SharedWorld, World, advance};

const HEIR: MachineId = 1;
const SOURCE: MachineId = 2;
const APART: MachineId = 3;

fn tell(shared: &SharedWorld, machine: MachineId, command: &str) {
    let client = shared.borrow_mut().connect_client(machine).unwrap();
    shared.borrow_mut().issue(client, &[command.into()]);
}

fn advance_until(shared: &SharedWorld, what: &str, is_done: impl Fn(&World) -> bool) {
    let deadline = shared.borrow().now + 500 * MS;
    while !is_done(&shared.borrow()) {
        assert!(shared.borrow().now < deadline, "waited in vain for {what}");
        advance(shared, 5);
    }
}

#[test]
fn a_catch_up_ends_although_its_source_no_longer_has_what_it_named() {
    let shared = Rc::new(RefCell::new(World::new(Rng::with_seed(0), Saboteur::default())));
    for machine in 0..=APART {
        shared
            .borrow_mut()
            .machines
            .push(Machine { follows: (machine > 0).then_some(0), ..Machine::default() });
        let mut config = Config::new();
        (config.shards, config.port) = (1, endpoint_of(machine).port);
        cluster::start(&shared, machine, config);
        advance(&shared, 50 * MS);
    }
    for (machine, command) in [(0, "SET key0 shared"), (APART, "REPLICAOF NO ONE"), (APART, "SET key0 apart")]
    {
        tell(&shared, machine, command);
        advance(&shared, 10 * MS);
    }
    // With one shard each, workers are numbered like machines.
    let heirs_link = |world: &World, from| {
        (from..world.ends.len()).step_by(2).find(|&end| world.ends[end].worker == Some(HEIR))
    };
    let link = heirs_link(&shared.borrow(), 0).unwrap();
    shared.borrow_mut().cut(link, [false; 2]);
    tell(&shared, 0, "SET key0 later");
    advance(&shared, 10 * MS);

    tell(&shared, HEIR, "REPLICAOF NO ONE");
    advance_until(&shared, "the questions", |world| {
        world.state_on(HEIR).unwrap().role().promotion().is_some()
    });
    let asked = shared.borrow().ends.len();
    advance_until(&shared, "the dial", |world| heirs_link(world, asked).is_some());
    let link = heirs_link(&shared.borrow(), asked).unwrap();
    shared.borrow_mut().stall_link(other(link), 50 * MS);
    let apart = endpoint_of(APART);
    tell(&shared, SOURCE, &format!("REPLICAOF {} {}", apart.host, apart.port));

    advance_until(&shared, "the promotion", |world| !world.state_on(HEIR).unwrap().is_replica());
    let world = shared.borrow();
    assert_eq!(world.state_on(HEIR).unwrap().unreachable, [endpoint_of(SOURCE)]);
    assert!(world.checker.report.violation.is_none(), "{:?}", world.checker.report.violation);
}

/// In this seed the source copies the heir itself after it has answered, and so goes back within one history.
#[test]
fn a_catch_up_ends_although_its_source_has_gone_back() {
    if let Err(violation) = simulate(370, Weather::Heavy, None) {
        panic!("{violation}");
    }
}
