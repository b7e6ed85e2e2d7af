//! Pub/sub and keyspace notifications.

use std::thread;

use crate::support::*;

fn subscriber(server: &Server, request: &str) -> Client {
    let mut client = server.client();
    client.send(request);
    (1..request.split(' ').count()).for_each(|_| drop(client.read()));
    client
}

#[test]
fn messages_reach_channels_patterns_and_shard_channels_on_replicas_too() {
    for shards in SHARD_COUNTS {
        let primary = Server::start(shards);
        let replica = primary.replica(3);
        let chained = replica.replica(2);
        let requests = ["SUBSCRIBE news", "PSUBSCRIBE n*", "SSUBSCRIBE news"];
        let mut listeners =
            [&primary, &replica, &chained].map(|server| requests.map(|request| subscriber(server, request)));
        primary.check("PUBLISH news one", "2");
        primary.check("SPUBLISH news two", "1");
        for [channel, pattern, sharded] in &mut listeners {
            channel.expect("[message, news, one]");
            pattern.expect("[pmessage, n*, news, one]");
            sharded.expect("[smessage, news, two]");
        }
        replica.check("PUBLISH news local", "2");
        listeners[1][0].expect("[message, news, local]");
        listeners[0][0].expect_silence();
        assert_same_data(&primary, &replica);
    }
}

#[test]
fn all_subscribers_hear_one_order() {
    let server = Server::start(4);
    let mut listeners: Vec<_> = (0..4).map(|_| subscriber(&server, "SUBSCRIBE a b c")).collect();
    thread::scope(|scope| {
        for publisher in 0..4 {
            let mut client = server.client();
            scope.spawn(move || {
                for round in 0..50 {
                    client.pipeline(
                        ["a", "b", "c"]
                            .map(|channel| format!("PUBLISH {channel} {publisher}:{round:02}{channel}")),
                    );
                }
            });
        }
    });
    let heard: Vec<Vec<String>> = listeners
        .iter_mut()
        .map(|listener| (0..600).map(|_| listener.read().items()[2].to_string()).collect())
        .collect();
    assert!(heard.iter().all(|messages| *messages == heard[0]));
    assert!(
        ["0", "1", "2", "3"]
            .iter()
            .all(|publisher| heard[0].iter().filter(|message| message.starts_with(publisher)).is_sorted())
    );
}

#[test]
fn subscriptions_end_with_reset_or_the_connection() {
    let server = Server::start(4);
    let (mut kept, closed) = (subscriber(&server, "SUBSCRIBE a"), subscriber(&server, "SUBSCRIBE a b"));
    server.check("PUBSUB NUMSUB a b", "[a, 2, b, 1]");
    kept.check("PING", "[pong, ]");
    kept.check("GET x", "-ERR Can't execute 'get': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context");
    assert_eq!(server.client().call("CLIENT LIST TYPE pubsub").to_string().matches("flags=P").count(), 2);
    drop(closed);
    server.client().check_eventually("PUBSUB CHANNELS", "[a]");
    kept.check("RESET", "RESET");
    server.check("PUBLISH a m", "0");
    kept.check("GET x", "(nil)");
}

#[test]
fn a_resp3_subscriber_runs_commands_and_hears_itself_after_the_reply() {
    let server = Server::start(4);
    let mut client = server.client();
    client.call("HELLO 3");
    client.send_all(["SUBSCRIBE a", "SET k 1", "PUBLISH a m", "UNSUBSCRIBE", "PUBLISH a m"]);
    for expected in ["[subscribe, a, 1]", "OK", "1", "[message, a, m]", "[unsubscribe, a, 0]", "0"] {
        client.expect(expected);
    }
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped() {
    let server = Server::start_with(2, "--client-output-buffer-limit pubsub 1mb 0 0");
    let (_deaf, mut publisher, message) =
        (subscriber(&server, "SUBSCRIBE a"), server.client(), "m".repeat(100_000));
    publisher.check_eventually(["PUBLISH", "a", &message], "0");
    assert_eq!(server.number("client_output_buffer_limit_disconnections"), 1);
}

const WRITES: &str = "
    SET a 1; SET a 2 EX 100; SETEX a 100 3; GETEX a PERSIST; APPEND a 1; INCR a; DECRBY a 2; INCRBYFLOAT a 1.5; SETRANGE a 1 x
    GETSET a 1; GETDEL a; GET a; MSET a 1 b 2; MSETNX c 1 d 2; SETNX c 2; EXPIRE a 100; PERSIST a; PERSIST a; RENAME a e
    COPY e f; COPY e g DB 1; MOVE e 2; EXPIRE f -1; DEL b c nope; HSET h f 1 g 2; HINCRBY h f 1; HINCRBYFLOAT h f 1
    HSETNX h f 1; HDEL h nope; HDEL h f g; HGET h f; RPUSH l a b c; LPOP l; LMOVE l m LEFT RIGHT; LINSERT l BEFORE c x; LSET l 0 y
    LREM l 0 y; LTRIM l 1 0; SADD s 1 2; SMOVE s t 1; SUNIONSTORE u s t; SREM s 2; SPOP t; SORT u STORE v; ZADD z 1 a 2 b 3 c
    ZINCRBY z 1 a; ZUNIONSTORE y 1 z; ZPOPMIN z; ZREMRANGEBYRANK z 0 -1; XADD x 1-1 f v; XGROUP CREATE x g 0; XDEL x 1-1
    SETBIT bits 3 1; BITOP NOT not bits; PFADD p a; GEOADD geo 1 1 m; MULTI; SET i 1; PUBLISH __between x; DEL i; EXEC; SET short 1 PX 1
";

#[test]
fn keyspace_events_are_those_of_redis() {
    let (redis, primary) = (Server::redis(), Server::start(4));
    let listen = |server: &Server| {
        server.check("CONFIG SET notify-keyspace-events KEAn", "OK");
        subscriber(server, "PSUBSCRIBE __*")
    };
    let listeners = [&redis, &primary].map(listen);
    for server in [&redis, &primary] {
        server.client().pipeline(WRITES.split([';', '\n']).filter(|line| !line.trim().is_empty()));
    }
    let [theirs, ours] = listeners.map(|mut listener| {
        let events = std::iter::repeat_with(|| listener.read().to_string());
        events.take_while(|event| !event.contains(":expired, short")).collect::<Vec<_>>()
    });
    theirs.iter().zip(&ours).for_each(|(theirs, ours)| assert_eq!(ours, theirs));
    assert!(ours.len() == theirs.len() && ours.len() > 150);
}
