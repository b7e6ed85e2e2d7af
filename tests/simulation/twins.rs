//! Two living replicas that give the same address, as they do behind NAT, look like one that restarted.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use quorate::config::Config;

use crate::cluster::{self, Machine};
use crate::planted::Saboteur;
use crate::world::{MS, World, advance};

#[test]
fn replicas_that_share_an_address_both_count_on_an_idle_primary() {
    let shared = Rc::new(RefCell::new(World::new(Rng::with_seed(0), Saboteur::default())));
    for (machine, follows) in [None, Some(0), Some(0)].into_iter().enumerate() {
        shared.borrow_mut().machines.push(Machine { follows, ..Machine::default() });
        let mut config = Config::new();
        (config.shards, config.port) = (3, 6379);
        cluster::start(&shared, machine, config);
        advance(&shared, 200 * MS);
    }
    let client = shared.borrow_mut().connect_client(0).unwrap();
    shared.borrow_mut().issue(client, &["WAIT 2 0".into()]);
    advance(&shared, 10 * MS);

    let world = shared.borrow();
    assert!(world.state_on(0).unwrap().replicas.attached()[0].suspected_at().is_some());
    assert!(world.checker.report.violation.is_none(), "{:?}", world.checker.report.violation);
    assert_eq!(world.checker.report.tally.count("wait confirmed"), 1);
}
