//! Keyspace events on a replica, compared with those of a Redis replica.

use std::collections::BTreeMap;

use crate::differential::{generator, seed};
use crate::support::*;

const ON: &str = "--notify-keyspace-events EAn";

struct Listener(Client);

impl Listener {
    fn on(server: &Server) -> Listener {
        let mut client = server.client();
        client.call("PSUBSCRIBE __key*");
        client.call("SUBSCRIBE end");
        Listener(client)
    }

    /// Those up to the next message on `end`.
    fn events(&mut self) -> Vec<String> {
        let messages = std::iter::repeat_with(|| self.0.read());
        let events = messages.take_while(|message| message.items().len() == 4);
        events
            .map(|event| format!("{} {}", event.items()[2], event.items()[3]).replace("__keyevent@", ""))
            .collect()
    }
}

fn run(writer: &mut Client, script: &str) {
    writer.pipeline(script.split(';').chain(["PUBLISH end 1"]));
}

/// Only its primary can tell a replica that a string was incremented.
fn await_exact_names(writer: &mut Client, listeners: &mut [Listener]) {
    eventually("the primary sends events", || {
        run(writer, "INCR probe; DEL probe");
        let heard: Vec<_> = listeners.iter_mut().map(Listener::events).collect();
        heard.iter().all(|events| events.contains(&"0__:incrby probe".into()))
    });
}

fn redis_replica(primary: &Server, replica: Server) -> Server {
    primary.check("CONFIG SET repl-diskless-sync-delay 0", "OK");
    replica.check("CONFIG SET notify-keyspace-events EAn", "OK");
    replica.follow(primary.port);
    replica.await_info("master_link_status", "up");
    replica
}

fn follower_of(primary: &Server, shards: usize, options: &str) -> Server {
    let replica = Server::start_with(shards, &format!("{options} --replicaof 127.0.0.1 {}", primary.port));
    replica.await_info("master_link_status", "up");
    replica
}

/// Expiry goes at each primary's own pace, and Redis does not pass on a `BITFIELD` that only lengthens a string.
fn is_comparable(request: &Request) -> bool {
    let has = |wanted: &str| request.0.iter().any(|word| word.eq_ignore_ascii_case(wanted.as_bytes()));
    // Redis 7.2 takes a count that later versions refuse.
    let is_lowest_count = request.name() == "LREM" && has(&i64::MIN.to_string());
    !(request.name() == "SET" && has("1") || request.name() == "BITFIELD" && has("fail") || is_lowest_count)
}

#[test]
fn a_replica_raises_the_events_of_a_redis_replica_down_a_chain_and_under_redis() {
    let (redis, primary) = (Server::redis(), Server::start(4));
    let (model, under_redis) = (redis_replica(&redis, Server::redis()), follower_of(&redis, 2, ""));
    let (middle, beyond_redis) = (follower_of(&primary, 2, ""), follower_of(&under_redis, 3, ON));
    let last = follower_of(&middle, 3, ON);
    let mut listeners = [&model, &beyond_redis, &last].map(Listener::on);
    let mut unasked = [&primary, &middle].map(Listener::on);
    let mut writers = [&redis, &primary].map(Server::client);
    await_exact_names(&mut writers[0], &mut listeners[..2]);
    await_exact_names(&mut writers[1], &mut listeners[2..]);
    assert!(unasked.iter_mut().all(|listener| listener.events().is_empty()));
    drop(unasked);

    let (mut generator, mut differences) = (generator(seed()), BTreeMap::new());
    for _ in 0..40 {
        let requests: Vec<_> = (0..500).map(|_| generator.request()).filter(is_comparable).collect();
        for writer in &mut writers {
            writer.pipeline(requests.iter().flat_map(|request| [request.clone(), "PUBLISH end 1".into()]));
        }
        for request in requests {
            let mut heard = listeners.each_mut().map(Listener::events);
            // Redis 7.2 tells its replicas less about consumers and reads than Redis 8, which the next test asks.
            let is_told = |event: &String| !event.contains("consumer") && request.name() != "XREADGROUP";
            heard.iter_mut().for_each(|events| events.retain(is_told));
            if heard[1] != heard[0] || heard[2] != heard[0] {
                differences.entry(request.name()).or_insert(format!("{request}: {heard:?}\n"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.into_values().collect::<String>());
}

#[test]
fn expiry_eviction_and_served_pops_reach_a_replica_as_in_redis() {
    let (redis, primary) = (Server::redis_8(), Server::start(4));
    let replicas = [redis_replica(&redis, Server::redis_8()), follower_of(&primary, 2, ON)];
    let [theirs, ours] = [(&redis, &replicas[0]), (&primary, &replicas[1])].map(|(primary, replica)| {
        let (mut writer, mut waiter, mut listener) =
            (primary.client(), primary.client(), [Listener::on(replica)]);
        await_exact_names(&mut writer, &mut listener);
        for (pop, push) in [("BLMOVE l m LEFT RIGHT 0", "LPUSH l a"), ("BZPOPMAX z 0", "ZADD z 1 a")] {
            waiter.send(pop);
            primary.await_info("blocked_clients", "1");
            writer.check(push, "1");
            waiter.read();
        }
        writer.pipeline([
            "SADD s a",
            "SPOP s",
            "SADD s a b",
            "SPOP s 5",
            "SADD s a b c",
            "SPOP s 2",
            "DEL s",
            "SET a 1 PX 20",
        ]);
        let group =
            "XADD x 1-1 f v; XGROUP CREATE x g 0; XREADGROUP GROUP g c STREAMS x >; XCLAIM x g d 0 1-1";
        primary.await_info("expired_keys", "1");
        writer.pipeline(group.split(';').chain(["XGROUP DELCONSUMER x g c", "DEL x"]));
        writer.check("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1", "OK");
        writer.check_eventually("DBSIZE", "0");
        writer.call("PUBLISH end 1");
        listener[0].events()
    });
    assert_eq!(ours, theirs);
}

#[test]
fn a_replica_raises_events_from_the_moment_that_it_is_told_to_and_only_its_own_classes() {
    let primary = Server::start(2);
    let (replica, proxy) = primary.proxied_replica(3);
    let (mut writer, mut listener) = (primary.client(), Listener::on(&replica));
    primary.await_replica(&replica);
    // These are on their way before the replica wants any events.
    (0..2).for_each(|shard| proxy.stall(shard));
    run(&mut writer, "LPUSH l a b; HSET h f v; RPOP l; RENAME l m; SET s 1 EX 100; SADD t a; DEL m");
    replica.check("CONFIG SET notify-keyspace-events Elg$", "OK");
    (0..2).for_each(|shard| proxy.release(shard));
    let expected = ["lpush l", "rpop l", "rename_from l", "rename_to m", "set s", "expire s", "del m"];
    assert_eq!(listener.events(), expected.map(|event| format!("0__:{event}")));

    replica.check("CONFIG SET notify-keyspace-events K", "OK");
    run(&mut writer, "LPUSH l a");
    assert_eq!(listener.events(), [""; 0]);
}
