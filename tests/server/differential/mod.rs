//! Random commands go to Quorate and to Redis 8.8, and both must answer alike and end with the same data.
//!
//! To cover a new data type, add a file with its `Family` and list it in `FAMILIES`.
//! `QUORATE_SEED` picks another run.

mod bitmaps;
mod generator;
mod geo;
mod hashes;
mod hyperloglogs;
mod introspection;
mod keys;
mod lists;
mod newer;
mod sets;
mod sort;
mod streams;
mod strings;
mod zsets;

use std::collections::BTreeMap;

use self::generator::Family;
pub use self::generator::Generator;
use crate::support::*;

/// All but the last are those of Redis 7.2.
const FAMILIES: &[Family] = &[
    keys::FAMILY,
    strings::FAMILY,
    bitmaps::FAMILY,
    geo::FAMILY,
    hashes::FAMILY,
    hyperloglogs::FAMILY,
    lists::FAMILY,
    sets::FAMILY,
    sort::FAMILY,
    streams::FAMILY,
    zsets::FAMILY,
    newer::FAMILY,
];
const PIPELINES: usize = 3000;

#[test]
fn random_commands_match_redis_on_one_shard() {
    compare(1, 3);
}

#[test]
fn random_commands_match_redis_on_four_shards() {
    compare(4, 2);
}

pub fn seed() -> u64 {
    std::env::var("QUORATE_SEED").map_or(0, |seed| seed.parse().expect("a number"))
}

/// For the commands that every peer has.
pub fn generator(seed: u64) -> Generator {
    Generator::new(&FAMILIES[..FAMILIES.len() - 1], seed)
}

pub fn generator_of_all(seed: u64) -> Generator {
    Generator::new(FAMILIES, seed)
}

fn compare(shards: usize, replica_shards: usize) {
    let seed = seed();
    let mut generator = generator_of_all(seed * 1000 + shards as u64);
    let (redis, primary) = (Server::redis_8(), Server::start(shards));
    let replica = primary.replica(replica_shards);
    let mut connections = [2, 3].map(|protocol| {
        [&redis, &primary].map(|server| {
            let mut client = server.client();
            assert_eq!(client.call(format!("HELLO {protocol}")).items()[5].integer(), protocol);
            client
        })
    });
    // The first difference for each command, as one fault tends to cause more.
    let mut differences = BTreeMap::new();
    for round in 1..=PIPELINES {
        let requests: Vec<_> = (0..generator.rng.usize(1..60)).map(|_| generator.request()).collect();
        let pair = &mut connections[generator.rng.usize(..2)];
        let [theirs, ours] = pair.each_mut().map(|client| client.pipeline(requests.clone()));
        for ((request, theirs), ours) in requests.iter().zip(theirs).zip(ours) {
            if !agree(request, &theirs, &ours) {
                let difference =
                    format!("round {round}: {request}\n  Redis:   {theirs:?}\n  Quorate: {ours:?}\n");
                differences.entry(request.name()).or_insert(difference);
            }
        }
        if round % 100 == 0 {
            assert!(differences.is_empty(), "seed {seed}\n{}", differences.into_values().collect::<String>());
            assert_alike(dump(&redis), dump(&primary));
            assert_same_data(&primary, &replica);
        }
    }
    let [theirs, ours] = &mut connections[0];
    eventually("DBSIZE agrees once both have swept", || theirs.call("DBSIZE") == ours.call("DBSIZE"));
    assert_eq!(primary.syncs(), (1, 0));
}

fn agree(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    theirs == ours || FAMILIES.iter().any(|family| (family.tolerates)(request, theirs, ours))
}

fn assert_alike(theirs: Dump, ours: Dump) {
    assert_eq!(theirs.keys().collect::<Vec<_>>(), ours.keys().collect::<Vec<_>>());
    for ((place, theirs), ours) in theirs.iter().zip(ours.values()) {
        assert_eq!((&theirs.kind, &theirs.value), (&ours.kind, &ours.value), "{place:?}");
        assert!(newer::is_about(&theirs.field_deadlines, &ours.field_deadlines), "{place:?}");
        let deadlines = [theirs, ours].map(|stored| Reply::Integer(stored.deadline));
        assert!(agree(&"PEXPIRETIME".into(), &deadlines[0], &deadlines[1]), "{place:?}: {deadlines:?}");
    }
}
