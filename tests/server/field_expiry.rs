//! Fields of hashes expire like keys do.

use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

#[test]
fn expired_fields_are_swept_unread_and_take_an_emptied_hash_along() {
    let primary = Server::start_with(3, "--notify-keyspace-events Ehg");
    let (replica, mut client, mut listener) = (primary.replica(2), primary.client(), primary.client());
    client.pipeline((0..20_000).map(|field| format!("HSETEX large PX 1500 FIELDS 1 {field} v")));
    client.pipeline((0..2000).map(|key| format!("HSETEX small:{key} PX 1 FIELDS 1 a v")));
    client.check("HSET large stays v", "1");
    primary.await_info("expired_subkeys", "22000");
    primary.check("DBSIZE", "1");
    assert_same_data(&primary, &replica);
    replica.check("HGETALL large", "[stays, v]");
    listener.call("PSUBSCRIBE __keyevent@0__:*");
    client.check("HSETEX last PX 1 FIELDS 2 a 1 b 2", "1");
    for event in ["hset", "hexpire", "hexpired", "del"] {
        listener.expect(&format!("[pmessage, __keyevent@0__:*, __keyevent@0__:{event}, last]"));
    }
}

#[test]
fn no_command_sees_or_builds_on_a_field_that_is_not_swept_yet() {
    let server = Server::start(2);
    let mut client = server.client();
    // A pause of writes stops the sweep, and a transaction leaves it no gap.
    client.pipeline([
        "HSET h stays 1",
        "HSETEX h PX 100 FIELDS 4 a 5 b 5 c 5 d 5",
        "HSETEX gone PX 100 FIELDS 1 a 1",
    ]);
    client.check("CLIENT PAUSE 20000 WRITE", "OK");
    sleep(Duration::from_millis(150));
    for (request, expected) in [
        ("HLEN h", "1"),
        ("HGETALL h", "[stays, 1]"),
        ("HMGET h a stays", "[(nil), 1]"),
        ("HRANDFIELD h -3", "[stays, stays, stays]"),
        ("HSCAN h 0", "[0, [stays, 1]]"),
        ("HTTL h FIELDS 2 a stays", "[-2, -1]"),
        ("EXISTS gone", "0"),
        ("KEYS *", "[h]"),
    ] {
        client.check(request, expected);
    }
    let writes = [
        "CLIENT UNPAUSE",
        "MULTI",
        "HINCRBY h a 1",
        "HSETNX h b 1",
        "HPERSIST h FIELDS 1 c",
        "HDEL h d",
        "SADD gone x",
        "HTTL h FIELDS 1 a",
        "EXEC",
    ];
    assert_eq!(client.pipeline(writes)[8].to_string(), "[1, 1, [-2], 0, 1, [-1]]");
}

#[test]
fn deadlines_outlast_a_crash_a_compaction_a_dump_and_a_failover() {
    let mut server = Server::start(2);
    let mut client = server.client();
    client.pipeline((0..900).map(|field| {
        format!("HSETEX h{} PXAT {} FIELDS 1 {field} v", field % 300 / 299, 4_102_444_800_000i64 + field)
    }));
    client.pipeline(["HPERSIST h0 FIELDS 1 0", "HINCRBY h1 n 1", "HSETEX soon PX 2500 FIELDS 1 a 1"]);
    client.pipeline(["XADD s IDMP p m * f v", "XGROUP CREATE s g 0", "XREADGROUP GROUP g c STREAMS s >"]);
    let id = client.call("XADD s IDMP p m * f v");
    client.check(format!("XNACK s g FATAL IDS 1 {id}"), "1");
    let replica = server.replica(3);
    eventually("the short-lived hash goes", || server.client().call("DBSIZE").integer() == 3);
    let expected = dump(&server);
    assert_same_data(&server, &replica);
    drop(replica);
    server.restart(3, "--catch-up-timeout 0");
    assert_holds(&server, &expected);
    server.compact();
    server.restart(1, "--catch-up-timeout 0");
    assert_holds(&server, &expected);
    server.client().pipeline(["CONFIG SET appendonly no", "SAVE"]);
    server.restart(2, "--appendonly no --catch-up-timeout 0");
    assert_holds(&server, &expected);
    server.check("XADD s IDMP p m * f v", &id.to_string());
}

#[test]
fn events_name_their_fields_as_in_redis_on_a_replica_too() {
    let heard = |primary: Server, replica: Server| {
        let mut listeners = [&primary, &replica].map(|server| {
            server.check("CONFIG SET notify-keyspace-events KEAnocSTIV", "OK");
            let mut listener = server.client();
            listener.call("PSUBSCRIBE *");
            listener
        });
        replica.follow(primary.port);
        replica.await_info("master_link_status", "up");
        sleep(Duration::from_millis(1200));
        primary.client().pipeline([
            "HSET h a 1 bb 2",
            "HEXPIRE h 100 FIELDS 2 bb z",
            "HINCRBY h bb 1",
            "HPERSIST h FIELDS 1 bb",
            "HSETEX h EX 100 FIELDS 1 c 1",
            "HGETDEL h FIELDS 2 a z",
            "SET h text",
            "SET h again",
            "SADD s x",
            "RENAME s h",
            "PUBLISH end now",
        ]);
        listeners.each_mut().map(|listener| {
            let messages = std::iter::repeat_with(|| listener.read().to_string());
            messages.take_while(|message| !message.contains("end, now")).collect::<Vec<_>>()
        })
    };
    let mut redis = Server::peers("--repl-diskless-sync-delay 0");
    assert_eq!(heard(Server::start(3), Server::start(2)), heard(redis.nth(1).unwrap(), Server::redis_8()));
}
