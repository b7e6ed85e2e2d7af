//! Commands that Redis passes on to be run again, although their results depend on more than the data.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::*;

const TIED: &str = "BY w_* ALPHA";

/// Stores pages of lists with tied weights, and searches with ties, with `ANY`, and at the edges of the map.
pub fn store_pages_and_places(server: &Server, seed: u64) {
    let (mut rng, mut client) = (fastrand::Rng::with_seed(differential::seed() + seed), server.client());
    let mut requests = vec!["RPUSH l a b c d e f g h i j".into(), format!("SORT l {TIED} LIMIT 0 3 STORE d")];
    requests.extend((0..150).map(|item| format!("SET w_{item} {}", rng.u8(..4))));
    for round in 0..200 {
        let len = rng.usize(2..[12, 50, 200][round % 3]);
        let items: Vec<_> = (0..len).map(|_| rng.u8(..200).to_string()).collect();
        let (start, count, direction) = (rng.usize(..len), rng.usize(..len), ["ASC", "DESC"][rng.usize(..2)]);
        requests.extend([
            format!("RPUSH l{round} {}", items.join(" ")),
            format!("SORT l{round} {TIED} {direction} LIMIT {start} {count} STORE page{round}"),
        ]);
    }
    let edges = [(13.0, 52.0), (179.9, 0.0), (-180.0, -30.0), (20.0, 85.05), (100.0, -84.0), (0.0, 70.0)];
    for (round, (longitude, latitude)) in edges.into_iter().cycle().take(36).enumerate() {
        let degrees = [0.001, 0.3, 5.0, 90.0][rng.usize(..4)];
        let near = |rng: &mut fastrand::Rng| {
            let mut step = || f64::from(rng.i8(-3..=3)) * degrees / 3.0;
            let longitude = (longitude + step() + 180.0).rem_euclid(360.0) - 180.0;
            format!("{longitude} {}", (latitude + step()).clamp(-85.05, 85.05))
        };
        requests
            .extend((0..rng.u8(5..)).map(|member| format!("GEOADD g{round} {} m{member}", near(&mut rng))));
        for search in 0..12 {
            let (centre, size, count) = (near(&mut rng), degrees * rng.f64() * 200.0, rng.u8(1..30));
            let options =
                ["", "ASC", "DESC", "ANY", "ANY DESC"].map(|option| format!("COUNT {count} {option}"));
            let options = options.get(rng.usize(..7)).map_or("", String::as_str);
            let (from, to) = (format!("g{round}"), format!("found{round}:{search}"));
            requests.push(match search % 4 {
                0 => format!("GEOSEARCHSTORE {to} {from} FROMLONLAT {centre} BYRADIUS {size} km {options}"),
                1 => format!(
                    "GEOSEARCHSTORE {to} {from} FROMLONLAT {centre} BYBOX {size} {count}00 km {options}"
                ),
                2 => format!("GEORADIUS {from} {centre} {size} km {options} STOREDIST {to}"),
                _ => format!("GEORADIUSBYMEMBER {from} m1 {size} mi {options} STORE {to}"),
            });
        }
    }
    for requests in requests.chunks(500) {
        assert!(
            !client.pipeline(requests.iter().cloned()).iter().any(|reply| matches!(reply, Reply::Error(_)))
        );
    }
}

/// The order of its members differs from one Redis to the next.
fn add_large_set(server: &Server) {
    server.client().pipeline((0..200).map(|member| format!("SADD set member:{member}")));
}

fn copies(primary: &Server) -> bool {
    primary.client().call("INFO commandstats").to_string().contains("cmdstat_dump:")
}

#[test]
fn pages_of_lists_and_searches_come_out_as_on_the_primary_without_asking_it() {
    for (index, primary) in Server::peers(AT_ONCE).enumerate() {
        let replica = follower_of(primary.port, 2, "");
        store_pages_and_places(&primary, index as u64);
        settle(&primary, 1);
        assert_alike(&primary, &replica);
        assert!(!copies(&primary));
    }
}

#[test]
fn a_hyperloglog_has_the_bytes_that_it_has_on_the_primary() {
    for primary in Server::peers(AT_ONCE) {
        let (replica, mut client) = (follower_of(primary.port, 2, ""), primary.client());
        for (round, elements) in [1, 30, 500, 1500, 3000].into_iter().enumerate() {
            client.pipeline((0..elements).map(|element| format!("PFADD h{round} {round}:{element}")));
            client.pipeline([
                format!("PFMERGE all h{round}"),
                format!("PFCOUNT h{round}"),
                "PFCOUNT all".into(),
            ]);
            settle(&primary, 1);
            assert_holds(&replica, &dump(&primary));
        }
    }
}

#[test]
fn an_unsure_result_is_copied_with_all_that_is_derived_from_it() {
    for primary in Server::peers(AT_ONCE) {
        let mut replica = follower_of(primary.port, 2, "");
        let (below, mut client) = (follower_of(replica.port, 3, ""), primary.client());
        add_large_set(&primary);
        let sort = format!("SORT set {TIED} LIMIT 0 20 STORE");
        for requests in [
            format!("{sort} plain"),
            format!("ZUNIONSTORE z 1 set; SORT z {TIED} STORE whole; SORT whole {TIED} DESC STORE again"),
            format!(
                "MULTI; SET part 1; {sort} d; LPOP d; PEXPIREAT d 99999999999999; LMOVE d e LEFT LEFT; EXEC"
            ),
            format!(
                "{sort} gone; RPOPLPUSH gone kept; DEL gone; {sort} over; SET over text; APPEND over more"
            ),
            format!(
                "{sort} a; RENAME a b; COPY b c DB 2; MOVE b 3; {sort} s; SWAPDB 0 1; SELECT 1; LPOP s; SWAPDB 0 1; SELECT 0"
            ),
            format!("{sort} f; MOVE f 4; SELECT 4; FLUSHDB; RPUSH f x; SELECT 0"),
            "ZADD mixed 0 z 1 a 2 m 3 b 4 y; ZRANGESTORE part mixed [b + BYLEX; ZREMRANGEBYLEX mixed [c [x"
                .into(),
            "ZADD other 0 z 1 a 2 m 3 b 4 y; ZREMRANGEBYLEX other [b +".into(),
            // Only Valkey has this.
            "GEOADD g 1 1 in 5 5 out; GEOSEARCHSTORE inside g BYPOLYGON 3 0 0 3 0 0 3".into(),
        ] {
            client.pipeline(requests.split("; "));
            settle(&primary, 1);
            assert_alike(&primary, &replica);
        }
        eventually("the chain catches up", || below.info("batch_offset") == replica.info("batch_offset"));
        assert_alike(&primary, &below);
        replica.restart(1, &format!("--replicaof 127.0.0.1 {}", primary.port));
        settle(&primary, 1);
        assert_alike(&primary, &replica);
        assert_eq!(primary.syncs(), (1, 1));
    }
}

#[test]
fn it_stays_a_prefix_and_keeps_up_under_a_steady_load_of_unsure_results() {
    for (index, primary) in Server::peers(AT_ONCE).enumerate() {
        let (replica, is_over) = (follower_of(primary.port, 2, ""), AtomicBool::new(false));
        add_large_set(&primary);
        // Each transaction moves an item from a new result to a list, and drops an earlier result.
        let load = || {
            let mut client = primary.client();
            for round in (3..200_000).take_while(|_| !is_over.load(Relaxed)) {
                let (new, old) = (if index == 0 { 0 } else { round }, round - 2);
                let requests = format!(
                    "MULTI; SORT set {TIED} LIMIT {} 5 STORE d{new}; LMOVE d{new} taken LEFT RIGHT; INCR n; DEL d{old}; EXEC",
                    round % 100
                );
                client.pipeline(requests.split("; "));
            }
        };
        let mut seen = Vec::new();
        thread::scope(|scope| {
            scope.spawn(load);
            let (mut reader, began) = (replica.client(), std::time::Instant::now());
            while seen.len() < 3 && began.elapsed() < PATIENCE {
                let state = reader.pipeline(["MULTI", "GET n", "LRANGE taken 0 -1", "EXEC"]).remove(3);
                if !state.items()[1].items().is_empty() && seen.last() != Some(&state) {
                    seen.push(state);
                }
                thread::sleep(std::time::Duration::from_millis(10));
            }
            is_over.store(true, Relaxed);
        });
        assert_eq!(seen.len(), 3);
        let taken = primary.client().call("LRANGE taken 0 -1");
        for state in seen {
            assert!(state.items()[1].items() == &taken.items()[..state.items()[0].integer() as usize]);
        }
        settle(&primary, 1);
        assert_alike(&primary, &replica);
        assert_eq!(primary.syncs(), (1, 0));
    }
}

#[test]
fn a_primary_that_refuses_the_copy_is_synced_again_ever_less_often() {
    let primary = peer(0, AT_ONCE);
    primary.check("ACL SETUSER copier on >secret +psync +replconf", "OK");
    let replica = follower_of(primary.port, 2, "--masteruser copier --masterauth secret");
    add_large_set(&primary);
    for seconds in 0..3 {
        primary.check(&format!("SORT set {TIED} LIMIT {seconds} 5 STORE d"), "5");
        settle(&primary, 1);
        assert_alike(&primary, &replica);
        assert!(replica.process.output().contains(&format!("A full sync follows in {seconds} s")));
    }
    primary.check("ACL SETUSER copier ~* +multi +exec +info +select +dump +pexpiretime +client|pause", "OK");
    primary.check(&format!("SORT set {TIED} STORE d"), "200");
    settle(&primary, 1);
    assert_alike(&primary, &replica);
    assert_eq!(primary.syncs(), (4, 0));
}
