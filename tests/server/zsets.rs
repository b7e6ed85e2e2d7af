//! Sorted sets, places and HyperLogLogs, where size, replicas or other connections matter.

use std::thread;

use crate::support::*;

fn fill_board(client: &mut Client, members: usize) {
    let adds = (0..members).map(|number| format!("ZADD board {number} member:{number}"));
    assert!(client.pipeline(adds).iter().all(|added| added.integer() == 1));
}

#[test]
fn a_large_set_reaches_replicas_through_a_sync_under_writes_and_the_stream() {
    let primary = Server::start(2);
    let (mut client, mut rng) = (primary.client(), fastrand::Rng::with_seed(1));
    fill_board(&mut client, 30_000);
    let early = primary.replica(1);
    let mut write_some = || {
        let writes = (0..50).map(|_| {
            let (number, score) = (rng.usize(..40_000), rng.i32(-100..30_000));
            match rng.u8(..30) {
                0 => "ZPOPMIN board 2".into(),
                1 => "ZPOPMAX board".into(),
                2 => format!("ZREMRANGEBYRANK board {number} {}", number + 5),
                3 => format!("ZREM board member:{number}"),
                4 => format!("ZRANGESTORE part board {number} {}", number + 200),
                5 => "ZUNIONSTORE both 2 part other WEIGHTS 0.5 2".into(),
                6 => format!("GEOADD other 13.{number} 52.{number} place:{}", number % 300),
                7..15 => format!("ZINCRBY board 0.1 member:{number}"),
                _ => format!("ZADD board {score} member:{number}"),
            }
        });
        assert!(!client.pipeline(writes).iter().any(|reply| matches!(reply, Reply::Error(_))));
    };
    let late = thread::scope(|scope| {
        let joining = scope.spawn(|| {
            let late = Server::start_with(3, &format!("--replicaof 127.0.0.1 {}", primary.port));
            late.await_info("master_link_status", "up");
            late
        });
        while !joining.is_finished() {
            write_some();
        }
        joining.join().unwrap()
    });
    write_some();
    assert_same_data(&primary, &early);
    assert_same_data(&primary, &late);
}

#[test]
fn a_copy_of_a_large_set_is_independent() {
    let server = Server::start(3);
    let mut client = server.client();
    fill_board(&mut client, 5000);
    client.check("COPY board copy", "1");
    client.check("ZREMRANGEBYSCORE board (10 4000", "3990");
    client.check("ZRANK board member:4001 WITHSCORE", "[11, 4001]");
    client.check("ZRANGE copy (4000 -inf BYSCORE REV LIMIT 999 2", "[member:3000, member:2999]");
    client.check("ZDIFFSTORE gone 2 copy board", "3990");
    client.check("ZINTERCARD 2 copy board", "1010");
    client.check("OBJECT ENCODING gone", "skiplist");
}

#[test]
fn blocked_pops_are_served_in_turn_across_shards_and_replicated() {
    let primary = Server::start(4);
    let replica = primary.replica(2);
    let [a, b] = [0, 3].map(|shard| key_on("queue", shard, 4));
    let mut waiters = Vec::new();
    for request in
        [format!("BZPOPMIN {a} {b} 0"), format!("BZMPOP 0 2 {a} {b} MAX COUNT 2"), format!("BZPOPMAX {b} 0")]
    {
        let mut waiter = primary.client();
        waiter.send(request);
        waiters.push(waiter);
        primary.await_info("blocked_clients", &waiters.len().to_string());
    }
    primary.check(&format!("ZADD {b} 1 one 2 two 3 three 4 four 5 five"), "5");
    waiters[0].expect(&format!("[{b}, one, 1]"));
    waiters[1].expect(&format!("[{b}, [[five, 5], [four, 4]]]"));
    waiters[2].expect(&format!("[{b}, three, 3]"));
    primary.check(&format!("BZPOPMIN {a} 0.01"), "(nil)");
    primary.check(&format!("BZPOPMIN {a} {b} 0"), &format!("[{b}, two, 2]"));
    assert_same_data(&primary, &replica);
}

#[test]
fn extreme_arguments_cost_no_more_than_the_data() {
    let server = Server::start(2);
    let (mut client, max, min) = (server.client(), i64::MAX, i64::MIN);
    client.check("ZADD z -inf a 0 b inf c", "3");
    for (request, expected) in [
        (format!("ZRANGE z {min} {max} REV"), "[c, b, a]"),
        (format!("ZRANGEBYSCORE z -inf inf LIMIT {max} {max}"), "[]"),
        (format!("ZREVRANGEBYSCORE z inf -inf LIMIT {min} {min}"), "[]"),
        (format!("ZREVRANGEBYLEX z + - LIMIT 1 {max}"), "[b, a]"),
        (format!("ZRANDMEMBER z {min}"), "-ERR value is out of range"),
        (format!("ZUNION {max} z"), "-ERR syntax error"),
        (format!("ZMPOP {max} z MIN"), "-ERR syntax error"),
        ("ZINCRBY z -inf c".into(), "-ERR resulting score is not a number (NaN)"),
        ("ZINTER 2 z z WEIGHTS 0 inf WITHSCORES".into(), "[a, -inf, b, 0, c, inf]"),
        (format!("GEOSEARCH z FROMMEMBER c BYBOX inf inf mi COUNT {max}"), "[b]"),
        (format!("ZPOPMAX z {max}"), "[c, inf, b, 0, a, -inf]"),
        ("EXISTS z".into(), "0"),
    ] {
        client.check(request, expected);
    }
}

#[test]
fn a_search_finds_places_across_the_date_line_and_the_pole() {
    let server = Server::start(1);
    let mut client = server.client();
    client.check("GEOADD g 180 0 limit -179.9 0 west 0 85.05112878 top 179 85 beyond", "4");
    client.check("GEOSEARCH g FROMLONLAT -179.99 0 BYRADIUS 20 km ASC", "[limit, west]");
    client.check("GEOSEARCH g FROMLONLAT 0 85 BYRADIUS 1200 km ASC", "[top, beyond]");
}

#[test]
fn a_dense_hyperloglog_replicates_only_what_changes_and_keeps_its_deadline() {
    let primary = Server::start(1);
    let (replica, mut client) = (primary.replica(2), primary.client());
    client.check("PFADD h first", "1");
    client.check("EXPIREAT h 99999999999", "1");
    client.check("PFDEBUG TODENSE h", "1");
    primary.await_replica(&replica);
    let before = primary.number("repl_backlog_histlen");
    client.pipeline((0..20).map(|element| format!("PFADD h {element}")));
    assert_same_data(&primary, &replica);
    assert!((1..12_288).contains(&(primary.number("repl_backlog_histlen") - before)));
    replica.check("PFCOUNT h", "21");
    replica.check("EXPIRETIME h", "99999999999");
}

#[test]
fn a_remembered_count_goes_with_any_change_of_its_key() {
    let primary = Server::start(2);
    let replica = primary.replica(3);
    let mut client = primary.client();
    for (change, expected) in [
        ("PFADD h a b", "2"),
        ("PFADD h c", "3"),
        ("PFADD other x; RENAME other h", "1"),
        ("PFADD other x y; COPY other h REPLACE", "2"),
        ("PFADD more p q; PFMERGE h more", "4"),
        ("PFDEBUG TODENSE h; PFCOUNT h; PFADD h z", "5"),
        ("SELECT 1; PFADD h a; PFCOUNT h; SELECT 0; SWAPDB 0 1", "1"),
        ("FLUSHDB; SWAPDB 0 1", "5"),
        ("PEXPIREAT h 1; PFADD h a b", "2"),
    ] {
        client.pipeline(change.split("; "));
        client.check("WAIT 1 0", "1");
        [&primary, &replica].into_iter().for_each(|server| server.check("PFCOUNT h", expected));
    }
}
