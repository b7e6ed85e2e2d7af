//! `MULTI`, `EXEC` and `WATCH`.

use std::thread;

use crate::support::*;

#[track_caller]
fn exec(client: &mut Client, commands: &[&str]) -> String {
    let lines = std::iter::once("MULTI").chain(commands.iter().copied()).chain(["EXEC"]);
    client.pipeline(lines).pop().unwrap().to_string()
}

const SCRIPT: &str = "
    EXEC; DISCARD; MULTI; MULTI; WATCH a; SET a 1; INCR a; HSET a f v; GET a; EXEC; MULTI; EXEC
    MULTI; SET b 1; NOPE; GET; SET b 2; EXEC; EXISTS b; MULTI; SET b 1; DISCARD; EXISTS b; MULTI; EXEC x; EXEC
    MULTI; SELECT 3; SET c 1; PING; CLIENT SETNAME me; WAIT 0 0; EXEC; GET c; SELECT 0; MULTI; SHUTDOWN; EXEC
    MULTI; SET d 1; RESET; EXEC; MULTI; CONFIG SET repl-timeout 9; CONFIG GET repl-timeout; INCR a; INFO cluster; EXEC
    WATCH a; SET a 5; MULTI; GET a; EXEC; WATCH a; UNWATCH; SET a 6; MULTI; GET a; EXEC; WATCH e; DEL e; FLUSHDB; MULTI; EXEC
    SET e 1; WATCH e; FLUSHALL; MULTI; EXEC; SET e 1; WATCH e; SWAPDB 0 1; MULTI; EXEC; WATCH f; SWAPDB 0 1; MULTI; EXEC
    HSET h f v; WATCH h; HDEL h nope; HSETNX h f w; MULTI; EXEC; WATCH h; EXPIRE h 1000; MULTI; EXEC
    MULTI; PUBLISH x y; SWAPDB 0 99; SWAPDB x 1; UNWATCH; OBJECT REFCOUNT h; OBJECT FREQ nope; MEMORY USAGE nope; EXEC
    CONFIG SET min-replicas-to-write 1; SET g 1; MULTI; GET g; EXEC; MULTI; SET g 1; EXEC; CONFIG SET min-replicas-to-write 0
    CONFIG SET maxmemory 1; SET g 1; DEL g; MULTI; GET g; EXEC; CONFIG SET maxmemory 0; SET g 1
";

#[test]
fn transactions_answer_as_in_redis() {
    for shards in SHARD_COUNTS {
        let (redis, server) = (Server::redis_8(), Server::start(shards));
        let lines = || SCRIPT.split([';', '\n']).map(str::trim).filter(|line| !line.is_empty());
        let [theirs, ours] = [&redis, &server].map(|server| server.client().pipeline(lines()));
        for (step, ((line, theirs), ours)) in lines().zip(theirs).zip(ours).enumerate() {
            assert_eq!(ours, theirs, "step {step}: {line}");
        }
    }
}

#[test]
fn a_transaction_is_one_step_on_a_primary_and_on_its_replica() {
    let primary = Server::start(4);
    let replica = primary.replica(3);
    let accounts: Vec<String> = (0..4).map(|shard| key_on("account", shard, 4)).collect();
    let total = |client: &mut Client| -> i64 {
        let balances = client.call(format!("MGET {}", accounts.join(" ")));
        balances.items().iter().map(|balance| balance.to_string().parse().unwrap_or(0)).sum()
    };
    thread::scope(|scope| {
        for seed in 0..3 {
            let (mut client, mut rng, accounts) =
                (primary.client(), fastrand::Rng::with_seed(seed), &accounts);
            scope.spawn(move || {
                for _ in 0..500 {
                    let [from, to] = [(); 2].map(|()| rng.choice(accounts).unwrap());
                    exec(
                        &mut client,
                        &[&format!("DECRBY {from} 7"), "HINCRBY moves all 1", &format!("INCRBY {to} 7")],
                    );
                }
            });
        }
        for server in [&primary, &replica] {
            let mut client = server.client();
            scope.spawn(move || (0..1000).for_each(|_| assert_eq!(total(&mut client), 0)));
        }
    });
    primary.check("HGET moves all", "1500");
    assert_same_data(&primary, &replica);
}

#[test]
fn watch_loses_no_update_across_shards() {
    let server = Server::start(4);
    let (version, copy) = (key_on("version", 1, 4), key_on("copy", 2, 4));
    thread::scope(|scope| {
        for _ in 0..4 {
            let (mut client, version, copy) = (server.client(), &version, &copy);
            scope.spawn(move || {
                let mut done = 0;
                while done < 100 {
                    let read = client.pipeline([format!("WATCH {version}"), format!("GET {copy}")]);
                    let next = read[1].to_string().parse().unwrap_or(0) + 1;
                    done += usize::from(
                        exec(&mut client, &[&format!("SET {copy} {next}"), &format!("INCR {version}")])
                            != "(nil)",
                    );
                }
            });
        }
    });
    server.check(&format!("MGET {version} {copy}"), "[400, 400]");
}

#[test]
fn a_watched_key_that_expires_fails_the_transaction() {
    let server = Server::start(2);
    let mut client = server.client();
    assert_eq!(client.pipeline(["SET a 1 PX 200", "WATCH a", "EXISTS a"])[2].to_string(), "1");
    client.check_eventually("EXISTS a", "0");
    assert_eq!(exec(&mut client, &["PING"]), "(nil)");
}

#[test]
fn wait_inside_a_transaction_returns_at_once_and_a_later_one_covers_it() {
    for shards in SHARD_COUNTS {
        let primary = Server::start(shards);
        let (replica, mut client) = (primary.replica(2), primary.client());
        client.pipeline(["SET before 1", "WAIT 1 0"]);
        replica.process.pause();
        assert_eq!(exec(&mut client, &["SET a 1", "SET b 2", "WAIT 1 0"]), "[OK, OK, 1]");
        assert_eq!(exec(&mut client, &["WAIT 1 0"]), "[0]");
        client.check("WAIT 1 50", "0");
        replica.process.resume();
        client.check("WAIT 1 0", "1");
        replica.check("MGET a b", "[1, 2]");
    }
}

#[test]
fn a_transaction_may_change_the_role_beside_its_writes() {
    let primary = Server::start(3);
    let (replica, mut client) = (primary.replica(2), primary.client());
    assert_eq!(exec(&mut client, &["SET a 1", "CONFIG SET repl-timeout 50", "INCR a"]), "[OK, OK, 2]");
    client.check("WAIT 1 0", "1");
    replica.check("GET a", "2");

    let (mut queued, mut bystander) = (client, replica.client());
    bystander.check("PING", "PONG");
    assert_eq!(
        exec(&mut replica.client(), &["SLAVEOF NO ONE", "CLIENT KILL ID 99999", "CLIENT KILL TYPE pubsub"]),
        "[OK, 0, 0]"
    );
    queued.pipeline(["MULTI", "SET a 3"]);
    primary.follow(replica.port);
    queued.check(
        "EXEC",
        "-EXECABORT Transaction discarded because of: READONLY You can't write against a read only replica.",
    );
    assert_same_data(&replica, &primary);
    assert_eq!(replica.syncs(), (0, 1));
}

#[test]
fn swapped_databases_and_large_hashes_survive_a_full_sync_under_writes() {
    let primary = Server::start(3);
    let mut client = primary.client();
    client.pipeline((0..60_000).map(|field| format!("HSET big{} field:{field} {field}", field % 3)));
    client.check("EXPIRE big1 100000", "1");
    let replica = Server::start_with(2, &format!("--replicaof 127.0.0.1 {}", primary.port));
    for round in 0.. {
        client.pipeline(
            (0..200).map(|field| format!("HINCRBY big{} field:{} 1", field % 3, round * 200 + field)),
        );
        client.check(format!("SWAPDB 0 {}", round % 3), "OK");
        if round > 10 && replica.info("master_link_status") == "up" {
            break;
        }
    }
    assert_same_data(&primary, &replica);
    assert_eq!(primary.syncs(), (1, 0));
}
