//! Clients cannot tell several shards from one thread.

use std::thread;

use crate::support::*;

const SHARDS: usize = 4;

fn key_on_each_shard(name: &str) -> [String; SHARDS] {
    std::array::from_fn(|shard| key_on(name, shard, SHARDS))
}

/// Runs `work` on that many threads at once, and gives what each returned.
fn concurrently<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let handles: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).collect()
    })
}

/// Four clients write while two read from the primary and two from a replica.
fn race(setup: &str, writes: impl Fn(usize) -> Vec<String> + Sync, read: &str, holds: fn(&[Reply]) -> bool) {
    let primary = Server::start(SHARDS);
    primary.check(setup, "OK");
    let replica = primary.replica(3);
    concurrently(8, |index| {
        let mut c = if index < 6 { primary.client() } else { replica.client() };
        for round in 0..150 {
            if index < 4 {
                c.pipeline(writes(round * 4 + index));
            } else {
                c.pipeline([read; 4]).iter().for_each(|reply| assert!(holds(reply.items()), "{reply}"));
            }
        }
    });
    assert_same_data(&primary, &replica);
}

#[test]
fn mget_never_sees_part_of_an_mset() {
    let keys = key_on_each_shard("key");
    let mset = |n| format!("MSET {} {n}", keys.join(&format!(" {n} ")));
    race(
        &mset(0),
        |n| vec![mset(n); 3],
        &format!("MGET {}", keys.join(" ")),
        |values| values.iter().all(|value| *value == values[0]),
    );
}

#[test]
fn a_renamed_key_is_always_in_exactly_one_place() {
    let keys = key_on_each_shard("key");
    let renames = |n| (0..4).map(|from| format!("RENAME {} {}", keys[from], keys[(from + n) % 4])).collect();
    race(&format!("SET {} token", keys[0]), renames, &format!("MGET {}", keys.join(" ")), |values| {
        values.iter().filter(|value| matches!(value, Reply::Bulk(_))).count() == 1
    });
}

#[test]
fn a_pipeline_takes_effect_in_its_order() {
    let keys = key_on_each_shard("key");
    let increments = |_| keys.iter().map(|key| format!("INCR {key}")).collect();
    race(
        &format!("MSET {} 0", keys.join(" 0 ")),
        increments,
        &format!("MGET {}", keys.join(" ")),
        |values| values.is_sorted_by_key(|value| -value.integer()),
    );
}

#[test]
fn of_overlapping_msetnx_calls_exactly_one_wins() {
    let server = Server::start(SHARDS);
    let rounds: Vec<_> = (0..200).map(|round| key_on_each_shard(&format!("{round}:"))).collect();
    let wins = concurrently(4, |me| {
        let mut c = server.client();
        let claim = |keys: &[String; 4]| {
            (1..4).fold("MSETNX".to_owned(), |line, n| format!("{line} {} {me}", keys[(me + n) % 4]))
        };
        rounds.iter().map(|keys| c.call(claim(keys)).integer()).collect::<Vec<_>>()
    });
    let mut c = server.client();
    for (round, keys) in rounds.iter().enumerate() {
        assert_eq!(wins.iter().map(|wins| wins[round]).sum::<i64>(), 1);
        c.check(format!("EXISTS {}", keys.join(" ")), "3");
    }
}

#[test]
fn a_reply_to_one_client_is_in_the_past_for_every_other() {
    let server = Server::start(SHARDS);
    let mut clients = [(); 5].map(|()| server.client());
    for n in 0..500 {
        clients[n % 5].check(format!("SET key{} {n}", n % 7), "OK");
        clients[(n + 2) % 5].check(format!("GET key{}", n % 7), &n.to_string());
    }
}
