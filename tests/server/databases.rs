//! More databases than the usual sixteen.

use crate::support::*;

const MANY: &str = "--databases 100000";
/// On both sides of each size that a database's number may take in a file or on a link.
const USED: [usize; 9] = [0, 15, 16, 63, 254, 255, 256, 65_536, 99_999];

fn write_everywhere(server: &Server) {
    let mut client = server.client();
    for (db, next) in USED.into_iter().zip(USED.into_iter().cycle().skip(1)) {
        let requests = format!(
            "SELECT {db}; SET text{db} {db} PXAT 9000000000000; SET moved{db} {db}; MOVE moved{db} {next}; \
             COPY text{db} copy{db} DB {next} REPLACE; SWAPDB {db} {next}; SET last{db} {db}; SADD set {db}"
        );
        let replies = client.pipeline(requests.split(';'));
        assert!(!replies.iter().any(|reply| matches!(reply, Reply::Error(_))), "{replies:?}");
    }
}

fn contents(server: &Server) -> Vec<Reply> {
    let read = |db| [format!("SELECT {db}"), "KEYS *".into(), "SMEMBERS set".into(), format!("GET last{db}")];
    server
        .client()
        .pipeline(USED.into_iter().flat_map(read))
        .into_iter()
        .map(|reply| match reply {
            Reply::Array(_) => reply.sorted(),
            _ => reply,
        })
        .collect()
}

#[track_caller]
fn await_same(original: &Server, copy: &Server) {
    let expected = contents(original);
    poll(|| Some(contents(copy)).filter(|found| *found != expected).map_or(Ok(()), Err));
}

#[test]
fn any_database_works_as_in_redis_and_outlives_a_restart() {
    let redis = Server::peers(MANY).next().unwrap();
    write_everywhere(&redis);
    for shards in SHARD_COUNTS {
        let mut server = Server::start_with(shards, MANY);
        write_everywhere(&server);
        assert_eq!(contents(&server), contents(&redis));
        for request in ["SELECT 100000", "SWAPDB 0 100000", "MOVE a 100000", "COPY a b DB 100000"] {
            server.check(request, "-ERR DB index is out of range");
        }
        assert!(server.info("db99999").starts_with("keys="));
        server.restart(3, MANY);
        assert_eq!(contents(&server), contents(&redis));
        server.compact();
        server.restart(2, MANY);
        assert_eq!(contents(&server), contents(&redis));
        server.check("FLUSHALL", "OK");
        server.restart(2, MANY);
        assert!(!server.client().call("INFO keyspace").to_string().contains("keys="));
    }
}

#[test]
fn any_database_passes_between_redis_and_quorate_both_ways() {
    let redis = Server::peers(MANY).nth(1).unwrap();
    redis.check("CONFIG SET repl-diskless-sync-delay 0", "OK");
    let (first, second, last) =
        (Server::start_with(3, MANY), Server::start_with(2, MANY), Server::peers(MANY).next().unwrap());
    write_everywhere(&redis);
    first.follow(redis.port);
    await_same(&redis, &first);
    second.follow(first.port);
    await_same(&redis, &second);
    write_everywhere(&redis);
    await_same(&redis, &second);

    second.promote();
    last.follow(second.port);
    await_same(&second, &last);
    write_everywhere(&second);
    await_same(&second, &last);
    second.check("FLUSHALL", "OK");
    await_same(&second, &last);
}

#[test]
fn a_server_with_fewer_databases_keeps_the_keys_of_the_others_and_says_so() {
    let redis = Server::peers(MANY).next().unwrap();
    redis.check("CONFIG SET repl-diskless-sync-delay 0", "OK");
    for primary in [Server::start_with(2, MANY), redis] {
        let mut replica = Server::start(3);
        write_everywhere(&primary);
        replica.follow(primary.port);
        replica.await_info("master_link_status", "up");
        write_everywhere(&primary);
        primary.check("SET done 1", "OK");
        replica.client().check_eventually("GET done", "1");
        replica.check("SELECT 16", "-ERR DB index is out of range");
        replica.process.await_output("has keys, but databases is 16").unwrap();
        replica.promote();
        replica.restart(2, MANY);
        assert_eq!(contents(&replica), contents(&primary));
    }
}

#[test]
fn keys_expire_are_evicted_and_are_awaited_in_any_database() {
    let server = Server::start_with(2, "--databases 2147483647 --maxmemory-policy allkeys-lru");
    let (mut client, mut waiter) = (server.client(), server.client());
    client.pipeline((0..3000).flat_map(|db| [format!("SELECT {}", db * 1000), "SET a 1 PX 1".into()]));
    server.await_info("expired_keys", "3000");

    [&mut client, &mut waiter].into_iter().for_each(|client| client.check("SELECT 2147483646", "OK"));
    waiter.send("BLPOP jobs 0");
    server.await_info("blocked_clients", "1");
    client.check("RPUSH jobs a b", "2");
    waiter.expect("[jobs, a]");
    server.check("CONFIG SET maxmemory 1", "OK");
    client.check_eventually("DBSIZE", "0");
}

#[test]
fn unused_databases_take_no_memory() {
    let [few, many] = ["", "--databases 2147483647"].map(|options| Server::start_with(4, options));
    assert!(many.number("used_memory") < few.number("used_memory") + (1 << 20));
}
