//! The contract of `WAIT`.

use std::time::{Duration, Instant};

use crate::support::*;

fn with_replica(test: impl Fn(&Server, &Server)) {
    for shards in SHARD_COUNTS {
        let primary = Server::start(shards);
        test(&primary, &primary.replica(2));
    }
}

fn alone(test: impl Fn(&Server)) {
    SHARD_COUNTS.into_iter().for_each(|shards| test(&Server::start(shards)));
}

#[test]
fn the_reply_is_the_count_whether_more_or_fewer_than_asked() {
    with_replica(|primary, _| {
        let mut c = primary.client();
        c.check("SET foo bar", "OK");
        c.check("WAIT 1 0", "1");
        let asked = Instant::now();
        c.check("WAIT 2 100", "1");
        assert!(asked.elapsed() >= Duration::from_millis(100));
        let _second = primary.replica(1);
        for request in ["WAIT 2 0", "WAIT 1 0", "WAIT 0 0", "WAIT -1 0"] {
            c.check(request, "2");
        }
    });
}

#[test]
fn a_paused_replica_whose_socket_took_the_write_is_not_counted_and_a_timeout_undoes_nothing() {
    with_replica(|primary, replica| {
        let mut c = primary.client();
        replica.process.pause();
        c.check("SET a 1", "OK");
        c.check("WAIT 1 50", "0");
        c.check("GET a", "1");
        c.send("WAIT 1 0");
        c.expect_silence();
        replica.process.resume();
        c.expect("1");
    });
}

#[test]
fn a_connection_that_has_not_written_stands_at_the_servers_position() {
    with_replica(|primary, replica| {
        let mut c = primary.client();
        c.check("WAIT 1 0", "1");
        replica.process.pause();
        primary.check("SET a 1", "OK");
        primary.check("WAIT 1 20", "0");
        c.check("WAIT 1 20", "0");
        replica.process.resume();
        c.check("WAIT 1 0", "1");
    });
}

#[test]
fn a_write_that_changes_nothing_moves_the_position() {
    with_replica(|primary, replica| {
        let idle_writes =
            [("SET a 2 NX", "(nil)"), ("MSETNX a 2 b 2", "0"), ("DEL x y z", "0"), ("PERSIST a", "0")];
        for (write, reply) in idle_writes {
            let mut c = primary.client();
            c.check("SET mine 1", "OK");
            c.check("WAIT 1 0", "1");
            replica.process.pause();
            primary.check("SET a 1", "OK");
            c.check(write, reply);
            c.check("WAIT 1 20", "0");
            replica.process.resume();
            c.check("WAIT 1 0", "1");
        }
    });
}

#[test]
fn a_position_that_a_full_resync_discarded_is_never_confirmed() {
    alone(|server| {
        let (mut c, other) = (server.client(), Server::start(2));
        c.check("SET lost 1", "OK");
        (0..5).for_each(|_| other.check("SET kept 1", "OK"));
        server.follow(other.port);
        other.await_replica(server);
        server.promote();
        let _replica = server.replica(1);
        c.check("WAIT 1 50", "0");
        c.check("RESET", "RESET");
        c.check("WAIT 0 0", "0");
        c.check("SET again 1", "OK");
        c.check("WAIT 1 0", "1");
    });
}

#[test]
fn a_position_outlives_a_partial_resync() {
    with_replica(|first, second| {
        let mut c = first.client();
        c.check("SET a 1", "OK");
        c.check("WAIT 1 0", "1");
        for (old, new) in [(first, second), (second, first)] {
            new.promote();
            old.follow(new.port);
            new.await_replica(old);
        }
        assert_eq!(second.syncs(), (0, 1));
        c.check("WAIT 1 0", "1");
    });
}

#[test]
fn a_confirmed_write_can_be_read_on_the_replica_and_survives_its_promotion() {
    with_replica(|primary, replica| {
        let (mut c, mut reader) = (primary.client(), replica.client());
        for n in 0..200 {
            c.send_all([format!("MSET a {n} b {n} c {n}"), format!("SET d {n}"), "WAIT 1 0".into()]);
            ["OK", "OK", "1"].into_iter().for_each(|reply| c.expect(reply));
            reader.check("MGET a b c d", &format!("[{n}, {n}, {n}, {n}]"));
        }
        replica.promote();
        reader.check("MGET a b c d", "[199, 199, 199, 199]");
    });
}

#[test]
fn only_direct_replicas_count() {
    with_replica(|primary, replica| {
        let (leaf, mut c) = (replica.replica(1), primary.client());
        c.check("SET a 1", "OK");
        leaf.client().check_eventually("GET a", "1");
        c.check("WAIT 1 0", "1");
        c.check("WAIT 2 50", "1");
    });
}

#[test]
fn a_replica_that_attaches_during_the_wait_counts_once_its_sync_is_over() {
    alone(|primary| {
        fill(primary, "key", 1000, 1000);
        let (mut c, proxy, replica) = (primary.client(), Proxy::to(primary), Server::start(2));
        c.send("WAIT 1 0");
        primary.await_info("blocked_clients", "1");
        proxy.stall_after(50_000);
        replica.follow(proxy.port);
        proxy.await_stall();
        c.expect_silence();
        primary.check("WAIT 0 0", "0");
        proxy.resume();
        c.expect("1");
        replica.check("DBSIZE", "1000");
    });
}

#[test]
fn a_replica_that_reconnects_while_its_old_links_linger_counts_once() {
    alone(|primary| {
        let ((replica, proxy), mut c) = (primary.proxied_replica(2), primary.client());
        c.check("SET a 1", "OK");
        c.check("WAIT 1 0", "1");
        proxy.abandon_links();
        primary.await_info("sync_partial_ok", "1");
        primary.await_replica(&replica);
        c.check("WAIT 2 50", "1");
        assert_eq!(primary.number("connected_slaves"), 1);
    });
}

#[test]
fn later_writes_of_other_clients_are_not_waited_for() {
    with_replica(|primary, replica| {
        let mut c = primary.client();
        c.check("SET a 1", "OK");
        c.check("WAIT 1 0", "1");
        replica.process.pause();
        primary.check("MSET a 2 b 2 c 2", "OK");
        c.check("GET a", "2");
        c.check("WAIT 1 0", "1");
    });
}

#[test]
fn commands_behind_a_blocked_wait_do_not_run_and_replies_ahead_are_sent() {
    with_replica(|primary, replica| {
        let mut c = primary.client();
        replica.process.pause();
        c.send_all(["SET a 1", "GET a", "WAIT 1 0", "SET b 2"]);
        c.expect("OK");
        c.expect("1");
        c.send("SET c 3");
        c.expect_silence();
        primary.check("EXISTS b c", "0");
        replica.process.resume();
        ["1", "OK", "OK"].into_iter().for_each(|reply| c.expect(reply));
    });
}

/// Load can delay most tries, but a wait for the server's tick would delay them all.
#[test]
fn neither_a_timeout_nor_a_confirmation_waits_for_a_tick() {
    with_replica(|primary, _| {
        let mut c = primary.client();
        for (wait, at_least) in [("WAIT 1 0", 0), ("WAIT 2 2", 2)] {
            eventually("three waits in a row end promptly", || {
                (0..3).all(|_| {
                    let asked = Instant::now();
                    c.pipeline(["SET a 1", wait]);
                    assert!(asked.elapsed() >= Duration::from_millis(at_least));
                    asked.elapsed() < Duration::from_millis(at_least + 10)
                })
            });
        }
    });
}

#[test]
fn a_waiter_is_listed_can_be_unblocked_and_is_forgotten_when_it_leaves() {
    alone(|server| {
        let mut c = server.client();
        let id = c.call("CLIENT ID");
        server.check(&format!("CLIENT UNBLOCK {id}"), "0");
        for (how, reply) in
            [("", "0"), ("TIMEOUT", "0"), ("ERROR", "-UNBLOCKED client unblocked via CLIENT UNBLOCK")]
        {
            c.send("WAIT 1 0");
            server.await_info("blocked_clients", "1");
            assert!(server.client().call(format!("CLIENT LIST ID {id}")).to_string().contains(" flags=b "));
            server.check(&format!("CLIENT UNBLOCK {id} {how}"), "1");
            c.expect(reply);
        }
        c.send_all(["WAIT 1 0", "SET behind 1"]);
        server.await_info("blocked_clients", "1");
        drop(c);
        server.await_info("blocked_clients", "0");
        server.await_info("connected_clients", "1");
        server.check("EXISTS behind", "0");
    });
}

#[test]
fn bad_calls_are_refused() {
    with_replica(|primary, replica| {
        replica.check("WAIT 0 0", "-ERR WAIT cannot be used with replica instances.");
        primary.check("WAIT 1 -1", "-ERR timeout is negative");
        primary.check("WAIT 1 0.5", "-ERR timeout is not an integer or out of range");
        primary.check("WAIT 1 9223372036854775807", "-ERR timeout is out of range");
        primary.check("WAIT one 0", "-ERR value is not an integer or out of range");
    });
}

#[test]
fn a_timeout_of_many_centuries_does_not_wrap_around() {
    alone(|server| {
        for timeout in [18_446_744_073_710_u64, 9_000_000_000_000_000_000] {
            let mut c = server.client();
            c.send(format!("WAIT 1 {timeout}"));
            c.expect_silence();
        }
        server.check("PING", "PONG");
    });
}

#[test]
fn waiters_are_told_and_disconnected_when_the_server_becomes_a_replica() {
    alone(|server| {
        let (other, mut waiters) = (Server::start(1), [(); 4].map(|()| server.client()));
        waiters.iter_mut().for_each(|c| c.send_bytes("WAIT 1 0\r\nPING\r\n"));
        server.await_info("blocked_clients", "4");
        server.follow(other.port);
        for c in &mut waiters {
            c.expect("-UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)");
            c.expect_closed();
        }
    });
}
