//! A stall of confirmation loses nothing that was popped, multiplies no write, and shows.

use std::net::Shutdown;
use std::thread::sleep;
use std::time::Duration;

use crate::applications::start_script;
use crate::discarded::{await_file, replay};
use crate::monitoring::http;
use crate::support::*;

/// Longer than the gap by which a client that gives up is told from one that only half-closes.
fn time_out(client: Client) {
    sleep(Duration::from_millis(30));
    drop(client);
}

/// Has each request run on a connection of its own, with its reply held. A stall would keep the later ones
/// from running, so on a slow machine this starts over.
fn hold_all(shards: usize, setup: &[&str], requests: &[&[&str]]) -> (Pair, Vec<Client>) {
    poll(|| {
        let pair = Pair::new(shards, "");
        let mut observer = pair.primary.client();
        observer.pipeline(setup.iter().copied());
        let mut clients: Vec<_> = requests.iter().map(|_| pair.primary.client()).collect();
        pair.stall();
        for (count, (client, pipeline)) in clients.iter_mut().zip(requests).enumerate() {
            client.send_all(pipeline.iter().copied().chain(["CLIENT SETNAME ran"]));
            while observer.call("CLIENT LIST").to_string().matches("name=ran").count() <= count {
                if observer.call("INFO replication").to_string().contains("confirmation_stalled:1") {
                    return Err("the stall came first");
                }
            }
        }
        Ok((pair, clients))
    })
}

/// The first `leaving` clients give up one after another, and then the stall ends.
fn abandon(pair: &Pair, mut clients: Vec<Client>, leaving: usize) {
    for client in clients.drain(..leaving) {
        let held = pair.primary.number("held_clients");
        time_out(client);
        pair.primary.await_info("held_clients", &(held - 1).to_string());
    }
    pair.proxy.resume();
    pair.primary.client().check("SET settled 1", "OK");
    assert_same_data(&pair.primary, &pair.replica);
}

fn scrape(port: u16) -> String {
    http(port, "GET /metrics HTTP/1.1\r\n\r\n")
}

fn stalled(shards: usize, options: &str) -> (Pair, Client) {
    let pair = Pair::new(shards, options);
    pair.primary.check("RPUSH jobs a b", "2");
    pair.stall();
    let first = pair.write(&["SET first 1"]);
    eventually("the stall is logged", || pair.primary.process.output().contains("Confirmation has stalled"));
    (pair, first)
}

#[test]
fn every_kind_of_bare_pop_goes_back_when_its_client_leaves() {
    let setup = [
        "RPUSH list a b c",
        "RPUSH one a",
        "PEXPIREAT one 99999999999999",
        "SADD set a b c",
        "ZADD zset 1.5 a 2 b inf c",
        "SET text v PXAT 99999999999999",
    ];
    let groups: [&[&[&str]]; 4] = [
        &[
            &["LPOP list"],
            &["RPOP list 5"],
            &["BRPOP none one 0"],
            &["SPOP set"],
            &["SPOP set 9"],
            &["GETDEL text"],
        ],
        &[
            &["BLPOP list 0"],
            &["LMPOP 2 none list RIGHT"],
            &["BLMPOP 0 1 list LEFT COUNT 2"],
            &["SPOP set 2"],
        ],
        &[&["ZPOPMIN zset"], &["BZPOPMAX none zset 0"], &["ZMPOP 1 zset MIN COUNT 4"]],
        &[
            &["ZPOPMAX zset 2", "SET settled 1", "LPOP list", "LLEN list", "LPOP list"],
            &["BZMPOP 0 1 zset MAX"],
        ],
    ];
    let expected = Server::start(1);
    expected.client().pipeline(setup.into_iter().chain(["SET settled 1"]));
    for shards in SHARD_COUNTS {
        for pops in groups {
            let (pair, clients) = hold_all(shards, &setup, pops);
            abandon(&pair, clients, pops.len());
            assert_holds(&pair.primary, &dump(&expected));
        }
    }
}

#[test]
fn items_go_back_in_their_first_order_whoever_leaves_first() {
    for (shards, order) in [(1, [0, 1, 2, 3]), (4, [3, 2, 1, 0]), (4, [1, 3, 0, 2])] {
        for (pop, pop_two) in [("LPOP jobs", "LPOP jobs 2"), ("BRPOP jobs 0", "RPOP jobs 2")] {
            let (pair, clients) =
                hold_all(shards, &["RPUSH jobs a b a d e f"], &[&[pop], &[pop_two], &[pop], &[pop]]);
            let mut clients: Vec<_> = clients.into_iter().map(Some).collect();
            abandon(&pair, order.map(|index| clients[index].take().unwrap()).into(), 4);
            pair.primary.check("LRANGE jobs 0 -1", "[a, b, a, d, e, f]");
            assert_eq!(pair.primary.number("pops_put_back"), 4);
        }
    }
}

#[test]
fn a_pop_overwrites_nothing_and_is_dropped_with_its_key() {
    let read = "LRANGE k 0 -1";
    for (setup, pop, since, read, expected) in [
        ("RPUSH k a", "LPOP k", "RPUSH k b", read, "[a, b]"),
        ("RPUSH k a b", "LPOP k", "LPOP k", read, "[a]"),
        ("RPUSH k a b", "LPOP k", "DEL k", read, "[]"),
        ("RPUSH k a", "LPOP k", "UNLINK k", read, "[]"),
        ("RPUSH k a b", "LPOP k", "RENAME k other", "EXISTS k", "0"),
        ("RPUSH k a b", "LPOP k", "RENAME spare k", read, "[z]"),
        ("RPUSH k a", "LPOP k", "SORT spare ALPHA STORE k", read, "[z]"),
        ("RPUSH k a b", "LPOP k", "SET k text", "GET k", "text"),
        ("RPUSH k a", "LPOP k", "SADD k m", "SMEMBERS k", "[m]"),
        ("RPUSH k a", "LPOP k", "FLUSHALL", read, "[]"),
        ("RPUSH k a b", "LPOP k", "SWAPDB 0 1", read, "[]"),
        ("RPUSH k a b", "LPOP k", "PEXPIRE k 1", read, "[]"),
        ("ZADD k 1 a 2 b", "ZPOPMIN k 2", "ZADD k 7 a", "ZRANGE k 0 -1 WITHSCORES", "[b, 2, a, 7]"),
        ("SET k old", "GETDEL k", "SET k new", "GET k", "new"),
    ] {
        let (pair, clients) = hold_all(2, &[setup, "RPUSH spare z"], &[&[pop], &[since]]);
        abandon(&pair, clients, 1);
        assert_eq!(pair.primary.client().call(read).to_string(), expected, "{pop}, then {since}");
    }
}

#[test]
fn a_pop_that_emptied_its_key_does_not_outlive_the_deadline() {
    let (pair, clients) = hold_all(2, &["RPUSH k a"], &[&["PEXPIRE k 300", "LPOP k"]]);
    sleep(Duration::from_millis(300));
    abandon(&pair, clients, 1);
    pair.primary.check("EXISTS k", "0");
}

#[test]
fn only_a_bare_pop_goes_back() {
    let others: [&[&str]; 4] = [
        &["LMOVE jobs taken LEFT RIGHT"],
        &["MULTI", "LPOP jobs", "EXEC"],
        &["EVAL return(redis.call('LPOP',KEYS[1])) 1 jobs"],
        &["CLIENT REPLY SKIP", "LPOP jobs", "SET after 1"],
    ];
    let (pair, clients) = hold_all(4, &["RPUSH jobs a b c d e"], &others);
    abandon(&pair, clients, 4);
    pair.primary.check("LRANGE jobs 0 -1", "[e]");
    pair.primary.check("LRANGE taken 0 -1", "[a]");
}

#[test]
fn what_a_woken_pop_took_goes_to_the_next_in_line() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "");
        let [first, mut second] = ["1", "2"].map(|blocked| {
            let mut c = pair.primary.client();
            c.send("BRPOP jobs 0");
            pair.primary.await_info("blocked_clients", blocked);
            c
        });
        pair.stall();
        let _pusher = pair.write(&["LPUSH jobs job"]);
        time_out(first);
        pair.primary.await_info("pops_put_back", "1");
        second.expect_silence();
        pair.proxy.resume();
        second.expect("[jobs, job]");
        pair.primary.check("EXISTS jobs", "0");
    }
}

#[test]
fn no_limit_keeps_a_pop_from_going_back() {
    let (pair, mut clients) = hold_all(2, &["RPUSH jobs a b"], &[&["LPOP jobs"], &["RPOP jobs"]]);
    pair.proxy.disconnect();
    pair.primary.await_info("connected_slaves", "0");
    pair.primary.check("CONFIG SET maxmemory 1", "OK");
    let id = pair.primary.client().call("CLIENT LIST").to_string();
    let id = id
        .lines()
        .find(|line| line.contains("flags=h"))
        .unwrap()
        .split([' ', '='])
        .nth(1)
        .unwrap()
        .to_owned();
    pair.primary.check(&format!("CLIENT KILL ID {id}"), "1");
    pair.primary.await_info("pops_put_back", "1");
    clients.drain(..).for_each(time_out);
    pair.primary.await_info("pops_put_back", "2");
    pair.proxy.connect_to(&pair.primary);
    pair.primary.check("LRANGE jobs 0 -1", "[a, b]");
}

#[test]
fn a_pop_that_ends_in_an_error_goes_back() {
    let pair = Pair::new(2, "");
    pair.primary.check("RPUSH jobs a b", "2");
    pair.primary.check("CONFIG SET sync-timeout 100", "OK");
    pair.stall();
    let mut c = pair.primary.client();
    c.check_prefix("LPOP jobs", "-UNCONFIRMED");
    c.send_all(["INCR count", "PING", "INCR count"]);
    ["-NOREPLICAS", "PONG", "-NOREPLICAS"].into_iter().for_each(|reply| c.expect_prefix(reply));
    c.check("CONFIG SET sync-timeout 0", "OK");
    pair.proxy.resume();
    c.check("LRANGE jobs 0 -1", "[a, b]");
    c.check("INCR count", "1");
}

#[test]
fn a_pop_goes_back_when_the_log_cannot_take_it() {
    let server = Server::start(2);
    server.check("RPUSH jobs a b", "2");
    server.process.limit_file_size(Some(1));
    server.client().check_prefix("LPOP jobs", "-UNCONFIRMED");
    server.process.limit_file_size(None);
    server.client().check_eventually("LRANGE jobs 0 -1", "[a, b]");
}

#[test]
fn held_pops_go_back_before_a_shutdown() {
    for (shards, shutdown) in [(1, "SHUTDOWN NOW"), (4, "SHUTDOWN NOW NOSAVE")] {
        let (mut pair, mut clients) =
            hold_all(shards, &["RPUSH jobs a b c"], &[&["BLPOP jobs 0"], &["LPOP jobs"]]);
        pair.primary.client().send(shutdown);
        assert!(pair.primary.process.await_exit().success());
        clients.iter_mut().for_each(|client| client.expect_prefix("-UNCONFIRMED"));
        pair.primary.restart(2, "");
        pair.primary.check("LRANGE jobs 0 -1", "[a, b, c]");
    }
}

#[test]
fn held_pops_go_back_before_a_hand_over() {
    let pair = Pair::new(2, "");
    let heir = pair.primary.replica(2);
    pair.primary.client().pipeline(["RPUSH jobs a b", "CONFIG SET sync-replicas 2"]);
    pair.stall();
    let mut worker = pair.write(&["LPOP jobs"]);
    pair.primary.check(&format!("FAILOVER TO 127.0.0.1 {}", heir.port), "OK");
    worker.expect_prefix("-UNCONFIRMED");
    heir.await_info("role", "master");
    heir.check("LRANGE jobs 0 -1", "[a, b]");
}

#[test]
fn writes_wait_out_a_stall_and_do_not_run_for_a_client_that_has_left() {
    for shards in SHARD_COUNTS {
        let (pair, mut first) = stalled(shards, "");
        let (offset, large) = (pair.primary.info("master_repl_offset"), "x".repeat(3 << 20));
        let pipelines: [&[&str]; 5] = [
            &["RPUSH jobs c"],
            &["BRPOP jobs 0"],
            &["MULTI", "INCR count", "EXEC"],
            &["EVAL return(redis.call('INCR',KEYS[1])) 1 count"],
            &[&format!("SET large {large}"), &format!("SET larger {large}")],
        ];
        for pipeline in pipelines {
            let mut c = pair.primary.client();
            c.send_all(pipeline.iter().copied());
            pair.primary.await_info("held_clients", "2");
            time_out(c);
            pair.primary.await_info("held_clients", "1");
        }
        let mut patient = pair.primary.client();
        patient.send_all(["LLEN jobs", "INCR count", "LLEN jobs"]);
        patient.expect("2");
        patient.expect_silence();
        assert_eq!(pair.primary.info("master_repl_offset"), offset);
        pair.primary.check("PUBLISH channel message", "0");
        pair.proxy.resume();
        first.expect("OK");
        ["1", "2"].into_iter().for_each(|reply| patient.expect(reply));
        patient.check("EXISTS large larger", "0");
    }
}

#[test]
fn a_client_with_a_short_timeout_has_its_write_run_twice_at_most() {
    for shards in SHARD_COUNTS {
        let pair = Pair::new(shards, "");
        pair.stall();
        for _ in 0..6 {
            let mut c = pair.primary.client();
            c.send("INCR count");
            pair.primary.await_info("held_clients", "1");
            time_out(c);
            pair.primary.await_info("held_clients", "0");
        }
        pair.proxy.resume();
        pair.primary.check("INCR count", "2");
    }
}

#[test]
fn a_write_that_waits_out_a_pause_does_not_run_for_a_client_that_has_left() {
    let server = Server::start(2);
    server.client().pipeline(["RPUSH jobs a", "CLIENT PAUSE 100000 WRITE"]);
    let mut c = server.client();
    c.send_all(["LPOP jobs", "INCR count"]);
    server.await_info("blocked_clients", "1");
    time_out(c);
    server.await_info("blocked_clients", "0");
    server.check("CLIENT UNPAUSE", "OK");
    server.check("INCR count", "1");
    server.check("LLEN jobs", "1");
}

#[test]
fn a_half_closed_client_gets_its_writes_run_but_not_in_a_stall() {
    let half_closed = |pair: &Pair, requests: &[&str]| {
        let mut c = pair.primary.client();
        c.send_all(requests.iter().copied());
        c.socket().shutdown(Shutdown::Write).unwrap();
        c
    };
    for shards in SHARD_COUNTS {
        let (pair, _first) = stalled(shards, "");
        let mut c = half_closed(&pair, &["INCR count", "LLEN jobs", "LPOP jobs"]);
        ["-NOREPLICAS", "2", "-NOREPLICAS"].into_iter().for_each(|reply| c.expect_prefix(reply));
        c.expect_closed();
        pair.proxy.resume();
        pair.primary.await_info("confirmation_stalled", "0");
        let mut c = half_closed(&pair, &["INCR count", "INCR count", "LLEN jobs"]);
        ["1", "2", "2"].into_iter().for_each(|reply| c.expect(reply));
    }
}

#[test]
fn a_half_closed_client_gets_an_error_for_a_pop_that_went_back_and_its_other_replies() {
    let (pair, mut clients) =
        hold_all(2, &["RPUSH jobs a b"], &[&["INCR count", "LPOP jobs", "INCR count", "RPOP jobs"]]);
    clients[0].socket().shutdown(Shutdown::Write).unwrap();
    pair.primary.await_info("pops_put_back", "2");
    pair.proxy.resume();
    ["1", "-UNCONFIRMED", "2", "-UNCONFIRMED", "OK"]
        .into_iter()
        .for_each(|reply| clients[0].expect_prefix(reply));
    pair.primary.check("LRANGE jobs 0 -1", "[a, b]");
}

#[test]
fn a_stall_shows_with_its_cause() {
    let metrics = fixed_port();
    let (mut pair, mut first) =
        stalled(2, &format!("--metrics-port {metrics} --latency-monitor-threshold 500"));
    let (address, primary) = (format!("127.0.0.1:{}", pair.replica.port), &mut pair.primary);
    let mut second = primary.client();
    second.send("SET second 1");
    primary.await_info("held_clients", "2");
    assert!(primary.process.await_output("Confirmation has stalled").unwrap().contains(&address));
    assert_eq!(primary.info("awaited_replicas"), address);
    assert!(primary.number("oldest_held_write_ms") >= 1000);
    let list = primary.client().call("CLIENT LIST").to_string();
    assert!(list.contains(" flags=h ") && list.contains(" flags=bh "), "{list}");
    let value = |series: &str| {
        let page = scrape(metrics);
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse::<f64>().ok())
    };
    eventually("the metrics show it", || value("quorate_held_clients") == Some(2.0));
    assert!(value("quorate_oldest_held_write_seconds") >= Some(1.0));
    let series_of_replica = || {
        let page = scrape(metrics);
        page.lines()
            .filter(|line| line.contains(&address))
            .map(|line| line.rsplit_once(' ').unwrap().0.to_owned())
            .collect::<Vec<_>>()
    };
    let series = series_of_replica();

    pair.proxy.disconnect();
    second.expect_prefix("-NOREPLICAS");
    eventually("the replica shows as down", || value(&series[0]) == Some(0.0));
    assert!(series[0].starts_with("quorate_replica_online"));
    assert_eq!((series_of_replica(), primary.info("awaited_replicas")), (series, address));

    primary.check("CONFIG SET sync-replicas 0", "OK");
    first.expect("OK");
    assert!(
        primary.process.await_output("sync-replicas is lowered from 1 to 0").unwrap().contains(" 1 clients")
    );
    let slowest = primary.info("latency_percentiles_usec_held");
    assert!(slowest.rsplit('=').next().unwrap().parse::<f64>().unwrap() >= 1e6, "{slowest}");
    assert!(primary.client().call("LATENCY LATEST").to_string().contains("held-reply"));
    eventually("the histogram has it", || value("quorate_held_seconds_sum") >= Some(1.0));
    assert_eq!([primary.number("held_clients"), primary.number("oldest_held_write_ms")], [0, 0]);
}

/// Freezes the replica when the script asks, and thaws it once the clients have timed out twice.
fn run_through_a_stall(script: &str) {
    let primary = Server::start_with(2, "--sync-replicas 1");
    let replica = primary.replica(2);
    let mut process = start_script(script, &[("PORT", primary.port.to_string())]);
    process.await_output("ready").unwrap();
    replica.process.pause();
    process.signal(rustix::process::Signal::USR1);
    primary.await_info("confirmation_stalled", "1");
    sleep(Duration::from_secs(12));
    replica.process.resume();
    assert!(process.await_exit().success() && process.output().lines().any(|line| line == "done"));
    assert_same_data(&primary, &replica);
}

#[test]
fn redis_py_at_its_defaults_pushes_twice_at_most() {
    run_through_a_stall("redis_py_stall.py");
}

#[test]
fn sidekiq_at_its_defaults_runs_every_job_once() {
    run_through_a_stall("sidekiq_stall.rb");
}

#[test]
fn pops_that_a_demotion_keeps_from_going_back_are_kept_in_a_file() {
    let (mut pair, mut clients) = hold_all(
        1,
        &["RPUSH jobs a b c", "ZADD ranks 1.5 m"],
        &[&["LPOP jobs"], &["BLPOP jobs 0"], &["ZPOPMIN ranks"]],
    );
    pair.primary.follow(fixed_port());
    clients.iter_mut().for_each(|client| client.expect_prefix("-UNCONFIRMED"));
    pair.proxy.resume();
    pair.replica.client().check_eventually("EXISTS ranks", "0");
    pair.replica.promote();
    pair.replica.check("CONFIG SET sync-replicas 0", "OK");
    replay(&await_file(&mut pair.primary), &pair.replica);
    pair.replica.check("LRANGE jobs 0 -1", "[a, b, c]");
    pair.replica.check("ZSCORE ranks m", "1.5");
}

#[test]
fn a_write_behind_a_large_held_reply_does_not_run_for_a_client_that_has_left() {
    let pair = Pair::new(2, "");
    pair.stall();
    let _writer = pair.write(&[&format!("SET large {}", "x".repeat(300_000))]);
    pair.primary.await_info("confirmation_stalled", "1");
    let mut c = pair.primary.client();
    c.send_all(["GET large", "INCR count"]);
    pair.primary.await_info("held_clients", "2");
    time_out(c);
    sleep(Duration::from_millis(100));
    pair.proxy.resume();
    pair.primary.await_info("connected_clients", "2");
    pair.primary.check("INCR count", "1");
}

#[test]
fn a_replica_takes_what_its_other_links_still_hold_when_one_closes() {
    let primary = Server::start(2);
    let (replica, proxy) = primary.proxied_replica(1);
    let (mut c, key) = (primary.client_on(1), key_on("key", 1, 2));
    replica.process.pause();
    proxy.refuse_new_links();
    let delivered = proxy.delivered(1);
    c.check(["SET", &key, &"x".repeat(60_000)], "OK");
    eventually("it has been sent", || proxy.delivered(1) > delivered + 60_000);
    proxy.disconnect();
    replica.process.resume();
    replica.await_info("master_link_status", "down");
    replica.check(&format!("STRLEN {key}"), "60000");
}
