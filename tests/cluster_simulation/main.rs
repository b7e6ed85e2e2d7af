//! Real movers, stewards and stores of several groups in simulated time, over models of each group's replication, the
//! network and etcd. docs/testing.md says what is checked.

mod clients;
mod faults;
mod network;
mod planted;
mod scenario;
mod server;
mod tasks;
mod world;

use planted::Planted;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

#[test]
fn slots_keep_one_owner_and_keys_their_history_through_moves_and_faults() {
    let seeds =
        setting("SIM_SEED").map_or_else(|| 0..setting("SIM_SEEDS").unwrap_or(40), |seed| seed..seed + 1);
    let (mut moves, mut faults) = (0, 0);
    for seed in seeds.clone() {
        let tally =
            scenario::play(seed, None).unwrap_or_else(|violation| panic!("SIM_SEED={seed}: {violation}"));
        (moves, faults) = (moves + tally.moves, faults + tally.faults);
    }
    println!("{moves} moves and {faults} faults");
    assert!(moves >= 3 * (seeds.end - seeds.start), "only {moves} moves were made");
}

#[test]
fn a_move_ends_if_it_was_ordered_for_slots_that_had_already_gone() {
    assert_eq!(scenario::play(258, None).err(), None);
}

#[test]
fn each_planted_fault_is_found() {
    for planted in Planted::ALL {
        let found = (0..400).find_map(|seed| Some((seed, scenario::play(seed, Some(planted)).err()?)));
        println!("{planted:?}: {:?}", found.unwrap_or_else(|| panic!("{planted:?} goes unnoticed")));
    }
}
