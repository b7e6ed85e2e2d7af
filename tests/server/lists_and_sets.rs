//! Lists, sets, `SORT` and bitmaps, where random comparison with Redis cannot reach.

use std::collections::BTreeSet;

use crate::support::*;

fn add_numbers(client: &mut Client, command: &str, count: usize) {
    let hundred = |from| (from..from + 100).fold(command.to_owned(), |line, n| format!("{line} {n}"));
    assert!(client.pipeline((0..count).step_by(100).map(hundred)).iter().all(|reply| reply.integer() > 0));
}

fn numbers(reply: &Reply) -> Vec<i64> {
    reply.items().iter().map(Reply::integer).collect()
}

fn blocked_on(server: &Server, request: String) -> Client {
    let (mut client, before) = (server.client(), server.number("blocked_clients"));
    client.send(request);
    server.await_info("blocked_clients", &(before + 1).to_string());
    client
}

#[test]
fn large_values_reach_a_replica_through_a_full_sync_under_writes_and_through_the_stream() {
    let primary = Server::start(3);
    let (mut client, mut rng) = (primary.client(), fastrand::Rng::with_seed(8));
    add_numbers(&mut client, "RPUSH list", 60_000);
    add_numbers(&mut client, "SADD set", 60_000);
    let mut write_some = || {
        let writes = (0..100).map(|_| match (rng.u8(..12), rng.usize(..50_000)) {
            (0, n) => format!("LPUSH list {n} {n}"),
            (1, n) => format!("LSET list {} {n}", n % 10_000),
            (2, n) => format!("LINSERT list AFTER {} {n}", n % 5000),
            (3, n) => format!("LREM list -1 {n}"),
            (4, _) => "LMOVE list other RIGHT LEFT".into(),
            (5, _) => "LPOP list 2".into(),
            (6, _) => "SPOP set".into(),
            (7, _) => "SPOP set 2".into(),
            (8, n) => format!("SADD set {n} {n}1 {n}2"),
            (9, n) => format!("SMOVE set moved {n}"),
            (10, n) => format!("SETBIT bits {n} 1"),
            (_, n) => format!("BITFIELD bits INCRBY i37 {n} -{n}"),
        });
        assert!(!client.pipeline(writes).iter().any(|reply| matches!(reply, Reply::Error(_))));
    };
    let replica = Server::start_with(2, "--list-max-listpack-size 7 --set-max-intset-entries 3");
    replica.follow(primary.port);
    eventually("the replica has synced", || {
        write_some();
        replica.info("master_link_status") == "up"
    });
    (0..10).for_each(|_| write_some());
    for line in ["SUNIONSTORE both set moved", "SORT set BY nosort STORE sorted", "BITOP NOT inverse bits"] {
        assert!(client.call(line).integer() > 1000);
    }
    assert_same_data(&primary, &replica);
}

#[test]
fn spop_gives_each_member_once_in_every_form() {
    let server = Server::start(2);
    let mut client = server.client();
    for (size, text, form) in [(100, false, "intset"), (100, true, "listpack"), (3000, false, "hashtable")] {
        add_numbers(&mut client, "SADD set", size);
        if text {
            client.pipeline(["SADD set text", "SREM set text"]);
        }
        client.check("OBJECT ENCODING set", form);
        let mut popped = vec![client.call("SPOP set").integer()];
        for count in [0, 5, size / 2] {
            let drawn = numbers(&client.call(format!("SPOP set {count}")));
            assert_eq!(drawn.len(), count);
            popped.extend(drawn);
        }
        popped.extend(numbers(&client.call(format!("SPOP set {}", i64::MAX))));
        popped.sort();
        assert!(popped.into_iter().eq(0..size as i64));
        client.check("EXISTS set", "0");
    }
}

#[test]
fn small_sets_of_integers_list_in_order_and_large_sets_scan_whole() {
    let server = Server::start(1);
    let mut client = server.client();
    client.check("SADD small 10 -5 9223372036854775807 2", "4");
    assert_eq!(numbers(&client.call("SMEMBERS small")), [-5, 2, 10, i64::MAX]);
    add_numbers(&mut client, "SADD large", 5000);
    let (mut cursor, mut seen) = (0, BTreeSet::new());
    while cursor != 0 || seen.is_empty() {
        let page = client.call(format!("SSCAN large {cursor} COUNT 50"));
        assert!(page.items()[1].items().len() < 100);
        seen.extend(numbers(&page.items()[1]));
        cursor = page.items()[0].integer();
    }
    assert!(seen.into_iter().eq(0..5000));
    client.check("SINTERCARD 2 large large LIMIT 700", "700");
    client.check("SDIFFSTORE rest large small small small missing", "4998");
}

#[test]
fn blocked_pops_are_served_in_turn_across_shards_and_replicate() {
    let primary = Server::start(4);
    let replica = primary.replica(3);
    let [a, b, c] = [0, 1, 2].map(|shard| key_on("queue", shard, 4));
    let mut last = blocked_on(&primary, format!("BLMPOP 0 1 {c} LEFT COUNT 5"));
    let mut first = blocked_on(&primary, format!("BRPOP {b} {a} 0"));
    let mut second = blocked_on(&primary, format!("BLMOVE {a} {c} LEFT RIGHT 0"));
    let mut third = blocked_on(&primary, format!("BRPOPLPUSH {a} {b} 0"));
    primary.check(&format!("RPUSH {a} 1 2 3 4"), "4");
    assert_eq!(first.read().items()[1].integer(), 4);
    assert_eq!((second.read().integer(), third.read().integer()), (1, 3));
    assert_eq!(numbers(&last.read().items()[1]), [1]);
    primary.check(&format!("LINDEX {b} 0"), "3");
    assert_same_data(&primary, &replica);
}

#[test]
fn a_blocked_move_onto_another_type_fails_and_leaves_the_item() {
    let server = Server::start(4);
    let mut client = blocked_on(&server, "BLMOVE from to LEFT LEFT 0".into());
    server.check("SET to text", "OK");
    server.check("RPUSH from item", "1");
    assert!(client.read().to_string().starts_with("-WRONGTYPE"));
    server.check("LLEN from", "1");
}

/// `;` or a line break ends a command.
const SCRIPT: &str = "
    CONFIG SET notify-keyspace-events EAn; RPUSH l a b c d e f g; LPUSHX none a; LPOP l 0; RPOP l 2; BLPOP none l 0
    BRPOP l 0; BLMPOP 0 2 none l RIGHT; BLMOVE l m LEFT RIGHT 0; BRPOPLPUSH l m 0; RPOPLPUSH m m; LTRIM m 0 -1
    LSET m 0 x; LINSERT m BEFORE x y; LINSERT m BEFORE z y; LREM m 0 z; LREM m 0 y; LTRIM m 1 0; LTRIM m 1 0
    RPUSH one 1; EXPIREAT one 9000000000; LMOVE one one LEFT RIGHT; EXPIRETIME one; BLPOP none 0.01
    BLMOVE none l LEFT LEFT 0.01; BLMPOP 0.01 1 none LEFT; MULTI; BLPOP none 0; BLMOVE none l LEFT LEFT 0
    BRPOPLPUSH none l 0; BLMPOP 0 1 none LEFT; EXEC; SADD s 1 2 10; SADD s 1; SMOVE s t 1; SMOVE s s 2; SPOP t
    SUNIONSTORE t s; SPOP t 0; SPOP t 2; SPOP t; SPOP t 1; SPOP s -1; SPOP s x; SPOP s 1 1; SPOP one; SPOP one 0
    BLPOP none s 0; SDIFFSTORE t s; SINTERSTORE t s none; SORT s BY nosort STORE l; LRANGE l 0 -1
    SORT none STORE l; SORT s LIMIT 9223372036854775807 9223372036854775807; SORT s LIMIT -9223372036854775808 1
    SORT s DESC STORE l; RPUSH l 1x; SORT l; SORT l STORE t; LSET l -1 nan; SORT l; SET w2 x; SORT s BY w*
    SORT s BY nosort; SETBIT b 9 0; SETBIT b 9 0; SETBIT b 9 1; BITFIELD b SET u2 8 1; BITFIELD b OVERFLOW FAIL INCRBY u2 80 9
    STRLEN b; GETBIT b 4294967295; BITFIELD_RO b GET i64 4294967295; BITOP NOT c b; BITOP OR c none
    COMMAND GETKEYS SORT a BY store GET store STORE b STORE c; COMMAND GETKEYS BLMPOP 0 2 a b LEFT
";

#[test]
fn pops_and_keyspace_events_are_those_of_redis() {
    let lines = || SCRIPT.split([';', '\n']).map(str::trim).filter(|line| !line.is_empty());
    for protocol in [2, 3] {
        let [theirs, ours] = [Server::redis(), Server::start(4)].map(|server| {
            let (mut client, mut listener) = (server.client(), server.client());
            client.call(format!("HELLO {protocol}"));
            listener.call("PSUBSCRIBE *");
            let replies: Vec<_> = lines().map(|line| format!("{line}: {:?}", client.call(line))).collect();
            client.check("PUBLISH end end", "1");
            let events = std::iter::repeat_with(|| listener.read().to_string());
            replies.into_iter().chain(events.take_while(|event| !event.contains("end"))).collect::<Vec<_>>()
        });
        theirs.iter().zip(&ours).for_each(|(theirs, ours)| assert_eq!(theirs, ours));
        assert_eq!(theirs.len(), ours.len());
    }
}

#[test]
fn extreme_arguments_are_refused_or_clamped() {
    let server = Server::start(2);
    let (mut client, least, most) = (server.client(), i64::MIN, i64::MAX);
    client.check("SADD set a", "1");
    client.check(format!("SRANDMEMBER set {least}"), "-ERR value is out of range");
    for offset in [format!("#{most}"), format!("#{}", 1i64 << 58), "4294967296".into()] {
        client.check(
            format!("BITFIELD bits SET i64 {offset} 1"),
            "-ERR bit offset is not an integer or out of range",
        );
    }
    let saturated = client.call(format!("BITFIELD bits OVERFLOW SAT SET i8 0 {least} GET i8 0"));
    assert_eq!(numbers(&saturated), [0, -128]);
    client.check("RPUSH list large", "1");
    client.check("SETBIT large 80000000 1", "0");
    client.check(
        format!("SORT list BY nosort{} STORE list", " GET *".repeat(200)),
        "-ERR SORT result is too large",
    );
    client.check("LLEN list", "1");
}

#[test]
fn a_change_to_a_large_bitmap_replicates_as_a_few_bytes() {
    let primary = Server::start(1);
    let (replica, proxy) = primary.proxied_replica(1);
    primary.check("SETBIT bits 16000000 1", "0");
    assert_eq!(numbers(&primary.client().call("BITFIELD bits SET u9 5 300 INCRBY u8 #1000000 7")), [0, 7]);
    assert_same_data(&primary, &replica);
    assert!(proxy.delivered(0) < 100_000);
}

#[test]
fn each_write_of_one_item_counts_as_one_change() {
    let server = Server::start(2);
    let lines =
        ["LPUSH a 1", "LMOVE a b LEFT LEFT", "LPOP b", "BITFIELD c INCRBY i5 0 1", "BITFIELD c SET i5 90 0"];
    for (line, changes) in lines.into_iter().zip(1..) {
        server.client().call(line);
        assert_eq!(server.number("rdb_changes_since_last_save"), changes, "{line}");
    }
}
