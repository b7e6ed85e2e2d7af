//! `DUMP` and `RESTORE`, to and from real servers, and with payloads that have been tampered with.

use quorate::rdb;

use crate::support::*;

const BAD_FORMAT: &str = "-ERR Bad data format";

fn payloads(server: &Server) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut client = server.client();
    let keys = client.call("KEYS *").sorted();
    keys.items()
        .iter()
        .map(|key| (key.bytes().into(), client.call([b"DUMP", key.bytes()]).bytes().into()))
        .collect()
}

fn restore(key: &[u8], payload: &[u8]) -> Request {
    [b"RESTORE", key, b"0", payload, b"REPLACE"].into()
}

fn copy_all(from: &Server, to: &Server) {
    let mut client = to.client();
    client.check("FLUSHALL", "OK");
    payloads(from).iter().for_each(|(key, payload)| client.check(restore(key, payload), "OK"));
}

fn sealed(body: &[u8]) -> Vec<u8> {
    let mut payload = body.to_vec();
    rdb::seal(&mut payload);
    payload
}

fn round_trip(peer: Server) {
    let (original, server) = (Server::start(1), Server::start(3));
    let replica = server.replica(2);
    [&peer, &original].into_iter().for_each(|server| populate(server, 700));
    let (theirs, ours) = (dump(&peer), dump(&original));
    copy_all(&peer, &server);
    assert_holds(&server, &ours);
    assert_same_data(&server, &replica);
    copy_all(&original, &peer);
    assert_holds(&peer, &theirs);
    let [forward, backward] =
        ["XRANGE sizes - +", "XREVRANGE sizes + -"].map(|request| peer.client().call(request));
    assert!(forward.items().iter().eq(backward.items().iter().rev()));
    copy_all(&original, &server);
    assert_holds(&server, &ours);
}

#[test]
fn every_type_goes_to_and_from_redis_7() {
    round_trip(Server::redis());
}

#[test]
fn every_type_goes_to_and_from_redis_8() {
    round_trip(Server::redis_8());
}

#[test]
fn every_type_goes_to_and_from_valkey() {
    round_trip(Server::valkey());
}

#[test]
fn the_sizes_that_versions_spell_differently_are_read_from_all_and_can_be_written_for_redis_7() {
    let (redis, server) = (Server::redis(), Server::start_with(1, "--rdb-audience old"));
    for peer in [Server::redis(), Server::redis_8(), Server::valkey()] {
        for value in [16378, 2097146].map(|len| "z".repeat(len)) {
            peer.client()
                .pipeline([format!("XADD stream * a {value} b c"), format!("RPUSH list {value} after")]);
        }
        copy_all(&peer, &server);
        copy_all(&server, &redis);
        for request in ["XREVRANGE stream + -", "LRANGE list 0 -1"] {
            assert!(redis.client().call(request) == peer.client().call(request), "{request}");
        }
    }
}

/// Each with the commands that make the same value.
fn old_payloads() -> Vec<(String, Vec<u8>)> {
    let lines: Vec<_> =
        include_str!("redis_6_payloads.txt").lines().filter(|line| !line.starts_with('#')).collect();
    let unhex = |hex: &str| {
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    let expand = |script: &str| script.replace("LONG", &"x".repeat(300)).replace("HUGE", &"x".repeat(17000));
    let mut payloads: Vec<_> = lines.chunks(2).map(|pair| (expand(pair[0]), unhex(pair[1]))).collect();
    // Older still: a list in one ziplist, and scores as text.
    payloads.push(("RPUSH k a 1".into(), sealed(b"\x0a\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01a\x03\xf2\xff")));
    payloads.push(("ZADD k 1.5 a inf b -inf c".into(), sealed(b"\x03\x03\x01a\x031.5\x01b\xfe\x01c\xff")));
    payloads
}

#[test]
fn payloads_of_older_versions_are_read_as_redis_reads_them() {
    let (redis, server) = (Server::redis(), Server::start(1));
    for (script, payload) in old_payloads() {
        [&redis, &server]
            .map(Server::client)
            .iter_mut()
            .for_each(|client| client.check(restore(b"k", &payload), "OK"));
        assert_holds(&server, &dump(&redis));
        if !script.starts_with('X') {
            redis.client().pipeline(["DEL k", &script]);
            assert_holds(&server, &dump(&redis));
        }
    }
}

#[test]
fn a_stream_keeps_its_times() {
    let (redis, server) = (Server::redis(), Server::start(1));
    populate(&redis, 10);
    redis
        .client()
        .pipeline(["XGROUP CREATECONSUMER stream g idle", "XCLAIM stream g bob 0 2-0 TIME 5 RETRYCOUNT 9"]);
    copy_all(&redis, &server);
    let state =
        |server: &Server| stream_info::without_layout(server.client().call("XINFO STREAM stream FULL"));
    assert_eq!(state(&server), state(&redis));
}

#[test]
fn what_cannot_be_held_is_refused_by_name() {
    let (redis, valkey, server) = (Server::redis_8(), Server::valkey(), Server::start(1));
    let transfer = |peer: &Server, script: &str| {
        let replies = peer.client().pipeline(format!("DEL k; {script}; DUMP k").split(';'));
        server.client().call(restore(b"k", replies.last().unwrap().bytes())).to_string()
    };
    let refusal = |what| format!("-ERR DUMP payload holds {what}, which is not supported");
    for (peer, value) in [(&redis, "short"), (&redis, &"long".repeat(50)), (&valkey, "short")] {
        let script = format!("HSET k f {value}; HEXPIRE k 1000 FIELDS 1 f");
        assert_eq!(transfer(peer, &script), "OK");
        assert!((990..=1000).contains(&server.client().call("HTTL k FIELDS 1 f").items()[0].integer()));
        assert_eq!(transfer(peer, &format!("{script}; HPERSIST k FIELDS 1 f")), "OK");
        server.check("HGETALL k", &format!("[f, {value}]"));
    }
    assert_eq!(transfer(&redis, "ARSET k 0 x"), refusal("an array"));
    server.client().check(restore(b"k", &sealed(b"\x07\x81moduleid\0")), &refusal("a module's value"));

    assert_eq!(transfer(&redis, "XADD k IDMP producer message * a b"), "OK");
    server.check("XLEN k", "1");
    let released =
        "XADD k 1 a b; XGROUP CREATE k g 0; XREADGROUP GROUP g c STREAMS k >; XNACK k g FAIL IDS 1 1-0";
    assert_eq!(transfer(&redis, released), "OK");
    server.check("XAUTOCLAIM k g c 1000 0 JUSTID", "[0-0, [1-0], []]");
}

#[test]
fn a_node_may_not_repeat_long_names_without_bound_and_ours_never_do() {
    let (redis, server) = (Server::redis(), Server::start(1));
    let [theirs, ours] = [&redis, &server].map(|server| {
        server.check("CONFIG SET stream-node-max-entries 0 stream-node-max-bytes 0", "OK");
        server.client().pipeline((0..250).map(|_| format!("XADD k 1-* {} v", "n".repeat(10_000))));
        restore(b"copy", server.client().call("DUMP k").bytes())
    });
    let refusal =
        "-ERR DUMP payload holds a stream node that expands more than 128 times, which is not supported";
    server.client().check(theirs, refusal);
    server.client().check(ours, "OK");
    server.check("XLEN copy", "250");
}

#[test]
fn options_and_events_follow_redis() {
    const SCRIPT: &str = "RESTORE k 0 GOOD; RESTORE k 0 GOOD; RESTORE k x BAD; RESTORE k x BAD REPLACE; RESTORE k 0 BAD x
        RESTORE k -1 BAD REPLACE; RESTORE k 0 BAD REPLACE; RESTORE k 0 EMPTY REPLACE; RESTORE k 0 GOOD REPLACE IDLETIME
        RESTORE k 0 GOOD IDLETIME -1; RESTORE k 0 GOOD IDLETIME x; RESTORE k 0 GOOD FREQ 256; RESTORE k 0 GOOD FREQ -1
        RESTORE k 0 GOOD FREQ 1 IDLETIME 1; RESTORE k 0 GOOD IDLETIME 1 FREQ 1; RESTORE k 0 GOOD FREQ 5 REPLACE; DUMP k
        RESTORE k 9000000000000 GOOD ABSTTL REPLACE; PEXPIRETIME k; RESTORE k 1000000 GOOD REPLACE; PERSIST k
        RESTORE k 1 GOOD ABSTTL REPLACE; RESTORE k 1 GOOD ABSTTL; EXISTS k; DUMP k";
    let (good, empty) = (sealed(b"\0\x01v"), sealed(b"\x02\0"));
    let servers = [Server::redis(), Server::start(2)];
    let [theirs, ours] = servers.each_ref().map(|server| {
        let (mut client, mut listener) = (server.client(), server.client());
        client.check("CONFIG SET notify-keyspace-events KAn", "OK");
        listener.call("SUBSCRIBE __keyspace@0__:k");
        let observe = |line: &str| {
            let Request(mut words) = line.into();
            for word in &mut words {
                match &word[..] {
                    b"GOOD" => word.clone_from(&good),
                    b"EMPTY" => word.clone_from(&empty),
                    _ => {}
                }
            }
            let reply = client.pipeline([Request(words), "PUBLISH __keyspace@0__:k done".into()])[0].shape();
            let events = std::iter::repeat_with(|| listener.read().items()[2].to_string());
            format!("{line}: {reply}, {:?}", Vec::from_iter(events.take_while(|event| event != "done")))
        };
        SCRIPT.split([';', '\n']).map(observe).collect::<Vec<_>>()
    });
    theirs.iter().zip(&ours).for_each(|(theirs, ours)| assert_eq!(theirs, ours));

    let mut client = servers[1].client();
    for (given, least) in [("1000", 1000), ("9223372036854775807", 24 * 86_400)] {
        client.check([&b"RESTORE"[..], b"k", b"0", &good, b"REPLACE", b"IDLETIME", given.as_bytes()], "OK");
        assert!((least..least + 60).contains(&client.call("OBJECT IDLETIME k").integer()));
    }
}

#[test]
fn empty_repeated_and_overclaiming_payloads_change_nothing() {
    let server = Server::start(1);
    let mut client = server.client();
    client.check("SET k kept", "OK");
    let mut bodies: Vec<Vec<u8>> = [
        &b""[..],
        b"\x02\x02\x01a\x01a",
        b"\x04\x02\x01a\x01b\x01a\x01c",
        b"\x05\x01\x01a\0\0\0\0\0\0\xf8\x7f",
        b"\x14\x07\x07\0\0\0\0\0\xff",
        b"\x0b\x08\x02\0\0\0\xff\xff\xff\x7f",
        b"\0\xc3\x02\x80\x7f\xff\xff\xff\0a",
        b"\0\x01vtrailing",
    ]
    .map(Vec::from)
    .into();
    for tag in [1, 2, 3, 4, 5, 14, 15, 18, 19] {
        bodies.extend([vec![tag, 0], [&[tag, 0x81][..], &[0xff; 8]].concat()]);
    }
    bodies.iter().for_each(|body| client.check(restore(b"k", &sealed(body)), BAD_FORMAT));
    client.check("GET k", "kept");
}

fn mutated(payload: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut body = rdb::unseal(payload).unwrap().to_vec();
    for _ in 0..rng.u8(1..3) {
        let at = rng.usize(..body.len());
        match rng.u8(..8) {
            0 => body.truncate(at + 1),
            1 => body.insert(at, rng.u8(..)),
            2 => _ = body.splice(at..=at, [0x81, 0x7f].into_iter().chain([0xff; 7])),
            3 => body[at] = [0, 1, 0x7f, 0x80, 0xc3, 0xf0, 0xfe, 0xff][rng.usize(..8)],
            4 => body[at] = body[rng.usize(..body.len())],
            5 => body[0] = rng.u8(..30),
            _ => body[at] ^= 1 << rng.u8(..8),
        }
    }
    sealed(&body)
}

#[test]
fn a_mutated_payload_is_refused_or_gives_a_sound_value() {
    let (redis, redis_8, server) = (Server::redis(), Server::redis_8(), Server::start(2));
    let (replica, mut originals) = (server.replica(1), Vec::new());
    populate(&server, 5);
    for peer in [&redis, &redis_8] {
        peer.check("CONFIG SET rdbcompression no", "OK");
        populate(peer, 5);
    }
    originals.extend([&redis, &redis_8, &server].into_iter().flat_map(payloads).map(|(_, payload)| payload));
    originals.extend(old_payloads().into_iter().map(|(_, payload)| payload));
    server.check("FLUSHALL", "OK");

    let (mut client, mut rng, mut accepted) = (server.client(), fastrand::Rng::with_seed(3), 0);
    for (index, original) in originals.iter().enumerate() {
        let attempt = |round| restore(format!("{index}:{round}").as_bytes(), &mutated(original, &mut rng));
        for reply in client.pipeline((0..original.len().min(500)).map(attempt)).iter().map(Reply::to_string) {
            assert!(reply == "OK" || reply == BAD_FORMAT || reply.ends_with("not supported"), "{reply}");
            accepted += usize::from(reply == "OK");
        }
    }
    assert!(accepted > 500, "only {accepted} were sound");
    client.check("DBSIZE", &accepted.to_string());
    assert_same_data(&server, &replica);
    // Redis checks every part of what we made of them, and takes no empty collection.
    copy_all(&server, &redis_8);
}
