//! `maxmemory` and its policies.

use std::ops::Range;
use std::thread;

use crate::support::*;

const MIB: i64 = 1 << 20;
const OOM: &str = "-OOM command not allowed when used memory > 'maxmemory'.";

fn counted(server: &Server) -> i64 {
    let info = server.client().call("INFO memory").to_string();
    let number = |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<i64>().ok()).unwrap();
    number("used_memory:") - number("mem_not_counted_for_evict:")
}

/// Returns the limit.
fn allow_more(server: &Server, bytes: i64) -> i64 {
    let limit = counted(server) + bytes;
    server.check(&format!("CONFIG SET maxmemory {limit}"), "OK");
    limit
}

/// In pipelines of `depth`, each of which must succeed.
#[track_caller]
fn write(client: &mut Client, numbers: Range<usize>, depth: usize, request: impl Fn(usize) -> Request) {
    for first in numbers.clone().step_by(depth) {
        let replies = client.pipeline((first..numbers.end.min(first + depth)).map(&request));
        assert_eq!(replies.iter().find(|reply| matches!(reply, Reply::Error(_))), None);
    }
}

fn set(prefix: &str, len: usize) -> impl Fn(usize) -> Request {
    move |n| ["SET", &format!("{prefix}:{n}"), &"v".repeat(len)].into()
}

fn survivors(client: &mut Client, prefix: &str) -> usize {
    client.call(format!("KEYS {prefix}:*")).items().len()
}

#[test]
fn noeviction_refuses_writes_that_add_data_and_serves_the_rest() {
    let server = Server::start(4);
    let (mut writer, mut other) = (server.client(), server.client());
    let limit = allow_more(&server, 4 * MIB);
    let stored = (0..1000).position(|n| writer.call(set("key", 20_000)(n)).to_string() == OOM).unwrap();
    assert!(stored > 100 && counted(&server) < limit + MIB);
    other.check("STRLEN key:0", "20000");
    other.check("FLUSHALL", "OK");
    writer.check_eventually("SET key again", "OK");
    assert_eq!(server.number("evicted_keys"), 0);
}

/// All of the keys that should go are on one shard, and the writer is not.
#[test]
fn each_policy_takes_the_keys_that_it_names() {
    let tag = key_on("tag", 3, 4);
    for (policy, kept_as, doomed_as, spares_most) in [
        ("allkeys-lru", "0 IDLETIME 0", "0 IDLETIME 9000", true),
        ("volatile-lru", "9000000 IDLETIME 0", "9000000 IDLETIME 9000", true),
        ("allkeys-lfu", "0 FREQ 200", "0 FREQ 1", true),
        ("volatile-lfu", "9000000 FREQ 200", "9000000 FREQ 1", true),
        ("volatile-ttl", "9000000", "1000000", true),
        ("volatile-random", "0", "9000000", true),
        ("allkeys-random", "0", "0", false),
    ] {
        let server = Server::start_with(4, &format!("--maxmemory-policy {policy}"));
        let mut client = server.client_on(0);
        client.call(set("sample", 2000)(0));
        let (payload, doomed) = (client.call("DUMP sample:0"), format!("{{{tag}}}"));
        for (prefix, count, how) in [("kept", 1000, kept_as), (&doomed, 4000, doomed_as)] {
            write(&mut client, 0..count, 20, |n| {
                let mut request = Request::from(format!("RESTORE {prefix}:{n} {how}"));
                request.0.insert(3, payload.bytes().into());
                request
            });
        }
        allow_more(&server, 0);
        write(&mut client, 0..1500, 20, set("new", 2000));
        client.check("CONFIG SET maxmemory 0", "OK");
        let (kept, left) = (survivors(&mut client, "kept"), survivors(&mut client, &doomed));
        assert!(if spares_most { kept > 990 } else { (500..900).contains(&kept) }, "{policy} kept {kept}");
        assert!((2000..3400).contains(&left), "{policy} left {left}");
        assert_eq!(server.number("evicted_keys") + client.call("DBSIZE").integer(), 6501);
    }
}

#[test]
fn a_write_gets_oom_only_while_nothing_can_be_evicted() {
    for shards in SHARD_COUNTS {
        let server = Server::start_with(shards, "--maxmemory-policy volatile-lru");
        let [mut client, mut other] = [(); 2].map(|()| server.client());
        write(&mut client, 0..8, 1, set("key", 1_000_000));
        allow_more(&server, -MIB / 2);
        client.check("SET new 1", OOM);
        let offset = server.number("master_repl_offset");
        (0..50).for_each(|_| other.check("STRLEN key:0", "1000000"));
        assert!(server.number("master_repl_offset") < offset + shards as i64, "a vain search is no write");

        other.check("EXPIRE key:0 1000", "1");
        client.check("SET new 1", "OK");
        allow_more(&server, -MIB / 2);
        client.check("SET new 2", OOM);
        other.check("CONFIG SET maxmemory-policy allkeys-lru", "OK");
        client.check("EVAL return(redis.call('set','new',3)) 0", "OK");
        other.check("CONFIG SET maxmemory 1", "OK");
        client.check("SET new 4", OOM);
        client.check("DBSIZE", "0");
    }
}

#[test]
fn memory_stays_near_the_limit_under_a_flood_and_the_replica_stays_equal() {
    let primary = Server::start_with(4, "--maxmemory-policy allkeys-lru");
    let options =
        format!("--maxmemory 1 --maxmemory-policy allkeys-lru --replicaof 127.0.0.1 {}", primary.port);
    let replica = Server::start_with(3, &options);
    primary.await_replica(&replica);
    let limit = allow_more(&primary, 16 * MIB);
    thread::scope(|scope| {
        let flood = |(prefix, len, count)| {
            let mut client = primary.client();
            scope.spawn(move || write(&mut client, 0..count, 500, set(prefix, len)))
        };
        let floods =
            [("a", 20, 100_000), ("b", 300, 60_000), ("c", 300, 60_000), ("d", 3000, 20_000)].map(flood);
        while !floods.iter().all(|flood| flood.is_finished()) {
            let over = counted(&primary) - limit;
            assert!(over < 8 * MIB, "{over} bytes over");
        }
    });
    assert!(primary.number("evicted_keys") > 100_000 && counted(&primary) > limit - 8 * MIB);
    primary.check("CONFIG SET maxmemory 0", "OK");
    assert_same_data(&primary, &replica);
    assert_eq!((primary.syncs(), replica.number("evicted_keys")), ((1, 0), 0));
}

#[test]
fn pipelines_that_are_larger_than_the_limit_do_not_push_the_keys_out() {
    let server = Server::start_with(4, "--maxmemory-policy allkeys-lfu");
    allow_more(&server, 16 * MIB);
    thread::scope(|scope| {
        for writer in 0..20 {
            let mut client = server.client();
            scope.spawn(move || write(&mut client, 0..2000, 2000, set(&writer.to_string(), 2000)));
        }
    });
    let keys = server.client().call("DBSIZE").integer();
    assert!(keys > 4000, "{keys} keys");
}

#[test]
fn the_end_of_a_long_pipeline_does_not_push_the_keys_out() {
    let server = Server::start_with(2, "--maxmemory-policy allkeys-lru --appendonly no");
    allow_more(&server, 5 * MIB);
    write(&mut server.client(), 0..3000, 3000, set("key", 5000));
    let keys = server.client().call("DBSIZE").integer();
    assert!(keys > 600, "{keys} keys");
}

#[test]
fn a_lowered_limit_is_reached_with_no_client_asking_and_without_overshooting() {
    for shards in SHARD_COUNTS {
        let server = Server::start_with(shards, "--maxmemory-policy allkeys-random");
        let mut client = server.client();
        write(&mut client, 0..60_000, 500, set("small", 100));
        // These are freed in the background, which must not be taken for having freed nothing.
        write(&mut client, 0..8, 1, set("large", 2_000_000));
        let limit = allow_more(&server, -12 * MIB);
        // `INFO` counts what it takes itself, which is gone again before a round of eviction could see it.
        eventually("it is under the limit", || counted(&server) <= limit + MIB / 8);
        assert!(counted(&server) > limit - 4 * MIB);
    }
}

#[test]
fn what_waits_for_a_replica_evicts_nothing_more() {
    for is_in_snapshot in [false, true] {
        let primary = Server::start_with(2, "--maxmemory-policy allkeys-random");
        let mut client = primary.client();
        write(&mut client, 0..6000, 50, set("old", 5000));
        let proxy = Proxy::to(&primary);
        if is_in_snapshot {
            proxy.stall_after(100_000);
        }
        allow_more(&primary, MIB);
        let replica = Server::start_with(1, &format!("--replicaof 127.0.0.1 {}", proxy.port));
        if !is_in_snapshot {
            primary.await_replica(&replica);
            proxy.stall_after(100_000);
        }
        primary.await_info("connected_slaves", "1");
        write(&mut client, 0..16_000, 50, set("new", 5000));
        assert!(primary.number("mem_not_counted_for_evict") > 50 * MIB);
        let keys = client.call("DBSIZE").integer();
        assert!((5000..7000).contains(&keys), "{keys} keys");
        proxy.resume();
        primary.await_replica(&replica);
        primary.check("CONFIG SET maxmemory 0", "OK");
        assert_same_data(&primary, &replica);
    }
}

#[test]
fn an_eviction_is_announced_and_breaks_a_watch() {
    let primary = Server::start_with(4, "--maxmemory-policy allkeys-lru --notify-keyspace-events Ee");
    let replica = primary.replica(2);
    // To a replica, as in Redis, it is a deletion like any other.
    replica.check("CONFIG SET notify-keyspace-events Eeg", "OK");
    let mut listeners = [&primary, &replica].map(Server::client);
    listeners.iter_mut().for_each(|listener| _ = listener.call("PSUBSCRIBE *"));
    let mut client = primary.client();
    client.pipeline(["SELECT 3", "RPUSH doomed a", "WATCH doomed", "CONFIG SET maxmemory 1"]);
    listeners[0].expect("[pmessage, *, __keyevent@3__:evicted, doomed]");
    listeners[1].expect("[pmessage, *, __keyevent@3__:del, doomed]");
    assert_eq!(client.pipeline(["MULTI", "PING", "EXEC"])[2].to_string(), "(nil)");
}

#[test]
fn object_and_restore_follow_the_policy_as_in_redis() {
    let requests = "
        SET a x; OBJECT FREQ a; OBJECT FREQ none; CONFIG SET maxmemory-policy sometimes
        CONFIG SET maxmemory-policy ALLKEYS-LFU lfu-log-factor 0 lfu-decay-time 0; CONFIG GET maxmemory-policy
        SET b x; OBJECT FREQ b; OBJECT IDLETIME b; GET b; TOUCH b; EXISTS b; OBJECT FREQ b; SET b longer; EXPIRE b 100
        OBJECT FREQ b; RPUSH l a; RPUSH l b c; LLEN l; OBJECT FREQ l; CLIENT NO-TOUCH on; GET b; OBJECT FREQ b
        RESTORE c 0 PAYLOAD FREQ 100; OBJECT FREQ c; RESTORE d 0 PAYLOAD IDLETIME 100; OBJECT FREQ d";
    let [theirs, ours] = [Server::redis_8(), Server::start(4)].map(|server| {
        let mut client = server.client();
        let payload = client.pipeline(["SET payload x", "DUMP payload"]).remove(1);
        let lines = requests.split([';', '\n']).filter(|line| !line.trim().is_empty());
        let fill_in = |word: Vec<u8>| if word == b"PAYLOAD" { payload.bytes().into() } else { word };
        let replies = lines.map(|line| {
            (line, client.call(Request(Request::from(line).0.into_iter().map(fill_in).collect())))
        });
        replies.collect::<Vec<_>>()
    });
    theirs.iter().zip(&ours).for_each(|(theirs, ours)| assert_eq!(ours, theirs));
}

#[test]
fn most_freed_memory_goes_back_to_the_system_however_it_was_freed() {
    let server = Server::start_with(4, "--appendonly no");
    let (mut client, empty) = (server.client(), server.number("used_memory_rss"));
    let sizes = [(20_000, 1000), (4000, 5000), (1000, 20_000), (200, 100_000), (40, 500_000)];
    for way in ["FLUSHALL", "DEL {}", "PEXPIRE {} 1"] {
        let keys = || sizes.into_iter().flat_map(|(keys, len)| (0..keys).map(move |key| (key, len)));
        // Each size is written twice in no order, which leaves pages partly used.
        let mut order: Vec<_> = keys().chain(keys()).collect();
        fastrand::shuffle(&mut order);
        for some in order.chunks(500) {
            client.pipeline(
                some.iter().map(|(key, len)| ["SET".into(), format!("{len}:{key}"), "x".repeat(*len)]),
            );
        }
        let full = server.number("used_memory_rss");
        client.pipeline(keys().map(|(key, len)| way.replace("{}", &format!("{len}:{key}"))));
        poll(|| match server.number("used_memory_rss") {
            held if held - empty < (full - empty) / 4 => Ok(()),
            held => Err(format!("after {way}, {held} bytes of {full} are held")),
        });
    }
}

/// One shard evicts what another has allocated, and then none allocates that size again.
#[test]
fn a_cache_whose_values_grew_gives_most_of_its_memory_back_after_a_flush() {
    let server = Server::start_with(4, "--appendonly no --maxmemory 100mb --maxmemory-policy allkeys-lru");
    let (mut client, empty) = (server.client(), server.number("used_memory_rss"));
    for len in [1000, 5000, 20_000, 100_000, 500_000, 2_000_000] {
        let (value, keys) = ("x".repeat(len), Vec::from_iter(0..150_000_000 / len));
        for trip in keys.chunks((1_000_000 / len).clamp(1, 100)) {
            client.pipeline(trip.iter().map(|key| Request::from(["SET", &format!("{len}:{key}"), &value])));
        }
    }
    client.check("FLUSHALL", "OK");
    poll(|| {
        Some(server.number("used_memory_rss")).filter(|held| held - empty > 50 << 20).map_or(Ok(()), Err)
    });
}
