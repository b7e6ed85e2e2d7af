//! What all blocking commands have in common.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use crate::support::*;

/// A new connection that has sent `request` and is blocked in it.
fn blocked(server: &Server, request: &str) -> Client {
    let (before, mut client) = (server.number("blocked_clients"), server.client());
    client.send(request);
    server.await_info("blocked_clients", &(before + 1).to_string());
    client
}

#[test]
fn connections_on_all_shards_are_served_in_the_order_they_came() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        let mut waiting: Vec<_> =
            (0..6).map(|nth| blocked(&server, &format!("BLPOP other{nth} queue 0"))).collect();
        let replies = server.client().pipeline(["RPUSH queue 0 1 2 3 4 5 6", "LPOP queue"]);
        assert_eq!(replies[1].to_string(), "6", "the next command must not overtake them");
        waiting.iter_mut().enumerate().for_each(|(nth, client)| client.expect(&format!("[queue, {nth}]")));
    }
}

#[test]
fn a_connection_waiting_on_several_shards_takes_from_the_first_write_only() {
    let server = Server::start(4);
    let [first, second] = [3, 1].map(|shard| key_on("list", shard, 4));
    let mut client = blocked(&server, &format!("BLPOP {second} {first} 0"));
    server.client().pipeline([format!("RPUSH {first} a"), format!("RPUSH {second} b")]);
    client.expect(&format!("[{first}, a]"));
    server.check(&format!("LRANGE {second} 0 -1"), "[b]");
}

#[test]
fn nobody_is_woken_in_the_middle_of_a_transaction_and_one_move_wakes_the_next() {
    let server = Server::start(4);
    let (mut mover, mut popper) = (blocked(&server, "BLMOVE a b LEFT LEFT 0"), blocked(&server, "BLPOP b 0"));
    server.client().pipeline(["MULTI", "RPUSH a gone", "DEL a", "EXEC", "SET a text", "DEL a"]);
    mover.expect_silence();
    server.client().pipeline(["SELECT 1", "RPUSH a kept", "SWAPDB 0 1"]);
    mover.expect("kept");
    popper.expect("[b, kept]");
}

#[test]
fn nothing_is_popped_for_a_connection_that_has_gone() {
    for shards in SHARD_COUNTS {
        let server = Server::start(shards);
        drop(blocked(&server, "BLPOP queue 0"));
        server.await_info("blocked_clients", "0");
        server.check("RPUSH queue job", "1");
        server.check("LLEN queue", "1");
    }
}

#[test]
fn a_wait_ends_by_timeout_by_order_or_by_demotion() {
    let (server, other) = (Server::start(4), Server::start(1));
    let (mut client, asked) = (server.client(), Instant::now());
    client.send_all(["BLPOP queue 0.05", "PING"]);
    assert_eq!(client.read(), Reply::Null('*'));
    assert!(asked.elapsed() >= Duration::from_millis(50));
    client.expect("PONG");

    let id = client.call("CLIENT ID");
    client.send("BZPOPMIN queue 0");
    server.client().check_eventually(format!("CLIENT UNBLOCK {id} ERROR"), "1");
    client.expect("-UNBLOCKED client unblocked via CLIENT UNBLOCK");

    let mut client = blocked(&server, "BLPOP queue 0");
    server.follow(other.port);
    assert!(client.read().to_string().starts_with("-UNBLOCKED force unblock"));
    client.expect_closed();
}

#[test]
fn wait_covers_a_pop_that_another_connection_caused() {
    for shards in SHARD_COUNTS {
        let primary = Server::start(shards);
        let replica = primary.replica(2);
        let mut client = blocked(&primary, "BLMOVE queue working LEFT LEFT 0");
        primary.await_replica(&replica);
        replica.process.pause();
        primary.check("RPUSH queue job", "1");
        client.expect("job");
        client.check("WAIT 1 50", "0");
        replica.process.resume();
        client.check("WAIT 1 0", "1");
        replica.check("LRANGE working 0 -1", "[job]");
    }
}

#[test]
fn a_reader_blocked_on_a_replica_is_woken_by_the_stream() {
    let primary = Server::start(2);
    let replica = primary.replica(4);
    let mut reader = blocked(&replica, "XREAD BLOCK 0 STREAMS log $");
    primary.check("XADD log 1-1 f v", "1-1");
    reader.expect("[[log, [[1-1, [f, v]]]]]");
}

#[test]
fn racing_timeouts_and_pushes_lose_and_repeat_nothing() {
    const JOBS: usize = 3000;
    let primary = Server::start(4);
    let replica = primary.replica(3);
    let taken: Vec<String> = thread::scope(|scope| {
        let consume = |timeout: &'static str| {
            let mut client = primary.client();
            scope.spawn(move || {
                let pops = std::iter::repeat_with(|| client.call(format!("BLPOP q0 q1 q2 stop {timeout}")));
                let jobs =
                    pops.filter(|reply| *reply != Reply::Null('*')).map(|reply| reply.items()[1].to_string());
                jobs.take_while(|job| job != "stop").collect::<Vec<_>>()
            })
        };
        let consumers = ["0.001", "0.001", "0.002", "0"].map(consume);
        let mut producer = primary.client();
        for job in 0..JOBS {
            producer.call(format!("RPUSH q{} {job}", job % 3));
            thread::sleep(Duration::from_micros(if job % 10 == 0 { 1000 } else { 0 }));
        }
        producer.call("RPUSH stop stop stop stop stop");
        consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()).collect()
    });
    assert_eq!((taken.len(), taken.iter().collect::<HashSet<_>>().len()), (JOBS, JOBS));
    assert_same_data(&primary, &replica);
}
