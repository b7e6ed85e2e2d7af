//! Extreme and nonsensical arguments for every data command. `QUORATE_SEED` picks another run.

use std::collections::BTreeSet;

use crate::differential::{generator, seed};
use crate::support::*;

const ROUNDS: usize = 8;
const REQUESTS_PER_PIPELINE: usize = 100;
const FAR_FUTURE: &[u8] = b"9000000000000";

const EXTREMES: &str = "|0|0|1|1|2|3|-1|-2|-0|1.5|nan|inf|-inf|(inf|(0|1e308|-1e308|1e-320|1e4932|90|180|\
    9223372036854775807|9223372036854775806|-9223372036854775808|-9223372036854775807|9223372036854775808|\
    4611686018427387904|-4611686018427387904|9223372036854775|2147483647|-2147483648|4294967295|4294967296|\
    18446744073709551615|18446744073709551615-18446744073709551615|18446744073709551615-*|0-0|1-1|\
    #9223372036854775807|i64|u63|u1|*|-|+|$|>|~|=|#|(|[|[a|\\|*->|*->f|\0|\r\n|g1|m1|km";
const OPTIONS: &str = "NX|XX|GT|LT|CH|INCR|GET|SET|INCRBY|EX|PXAT|KEEPTTL|COUNT|LIMIT|MATCH|BY|STORE|STOREDIST|ALPHA|\
    DESC|REV|BYSCORE|BYLEX|WEIGHTS|AGGREGATE|WITHSCORES|WITHVALUES|MIN|MAX|LEFT|RIGHT|BEFORE|RANK|MAXLEN|MINID|BLOCK|\
    STREAMS|GROUP|IDLE|TIME|RETRYCOUNT|FORCE|JUSTID|ENTRIESREAD|ENTRIESADDED|FULL|BIT|AND|NOT|IDX|LEN|ANY|DB|REPLACE|\
    ABSTTL|IDLETIME|FREQ|SAMPLES|GETREG|DECODE|TODENSE";
/// What the differential test calls its keys, less the last digit.
const KEY_STEMS: &str = "k|hash|list|set|zset|zlex|stream|geo|bitmap|hll";

/// A data command, as `COMMAND` describes it.
struct Row {
    name: Vec<Vec<u8>>,
    arity: i64,
    first_key: usize,
    may_block: bool,
}

fn data_commands(infos: &Reply) -> Vec<Row> {
    let mut rows = Vec::new();
    for info in infos.items().iter().map(Reply::items) {
        rows.extend(data_commands(&info[9]));
        let is_in = |category: &str| info[6].items().contains(&Reply::Status(category.into()));
        if (is_in("@read") || is_in("@write")) && !is_in("@scripting") {
            rows.push(Row {
                name: info[0].bytes().split(|&byte| byte == b'|').map(Vec::from).collect(),
                arity: info[1].integer(),
                first_key: info[3].integer() as usize,
                may_block: is_in("@blocking"),
            });
        }
    }
    rows
}

fn pick(rng: &mut fastrand::Rng, choices: &str) -> Vec<u8> {
    rng.choice(choices.split('|').collect::<Vec<_>>()).unwrap().into()
}

fn any_key(rng: &mut fastrand::Rng) -> Vec<u8> {
    [pick(rng, KEY_STEMS), pick(rng, "0|1|2")].concat()
}

fn any_word(rng: &mut fastrand::Rng) -> Vec<u8> {
    match rng.u8(..8) {
        0 => any_key(rng),
        1 => pick(rng, OPTIONS),
        _ => pick(rng, EXTREMES),
    }
}

fn invent(row: &Row, rng: &mut fastrand::Rng) -> Request {
    let len = row.arity.unsigned_abs() as usize + if row.arity < 0 { rng.usize(..4) } else { 0 };
    let word = |at| if at == row.first_key { any_key(rng) } else { any_word(rng) };
    Request(row.name.iter().cloned().chain((row.name.len()..len).map(word)).collect())
}

/// A request that is nearly right gets past more checks than an invented one.
fn spoil(Request(mut words): Request, rng: &mut fastrand::Rng) -> Request {
    for _ in 0..rng.usize(..3).min(words.len() - 1) {
        let (at, other) = (rng.usize(1..words.len()), rng.usize(1..words.len()));
        match rng.u8(..10) {
            0 => words[at] = words[other].clone(),
            1 => words.swap(at, other),
            2 => words.insert(at, any_word(rng)),
            _ => words[at.max(other)] = any_word(rng),
        }
    }
    Request(words)
}

/// Runs each request between two looks at its keys. Their deadlines are kept far off, so that none expires.
fn check_all(client: &mut Client, requests: &[Request], blocking: &BTreeSet<String>) {
    let getkeys = |request: &Request| Request([&Request::from("COMMAND GETKEYS").0, &request.0[..]].concat());
    let (named, mut script, mut plans) = (client.pipeline(requests.iter().map(getkeys)), vec![], vec![]);
    for (request, keys) in requests.iter().zip(&named) {
        let keys = if let Reply::Array(keys) = keys { &keys[..] } else { &[] };
        let keys = || keys.iter().map(Reply::bytes);
        let look = || keys().flat_map(|key| [[b"DUMP", key].into(), [b"PEXPIRETIME", key].into()]);
        script.extend(look());
        let may_block = blocking.contains(&request.name());
        script.extend(may_block.then(|| Request::from("MULTI")));
        script.push(request.clone());
        script.extend(may_block.then(|| "EXEC".into()));
        script.push("ECHO end".into());
        script.extend(look());
        script.extend(keys().map(|key| [b"PEXPIREAT", key, FAR_FUTURE].into()));
        plans.push((request, keys().len(), may_block));
    }
    client.send_all(script);
    for (request, keys, is_wrapped) in plans {
        let mut read = |count| (0..count).map(|_| client.read()).collect::<Vec<_>>();
        let (before, reply) = (read(2 * keys), read(if is_wrapped { 3 } else { 1 }).pop().unwrap());
        assert_eq!(read(1), [Reply::Bulk("end".into())], "{request}has one reply");
        let (after, _) = (read(2 * keys), read(keys));
        if reply.leaves().iter().any(|leaf| matches!(leaf, Reply::Error(_))) {
            assert!(before == after, "{request}changed a key, and gave {reply}");
        }
    }
}

fn drive(protocol: u64, settings: &str) {
    let primary = Server::start_with(4, settings);
    let (replica, mut client) = (primary.replica(2), primary.client());
    let rows = data_commands(&client.call("COMMAND"));
    assert!(rows.len() > 150);
    let blocking =
        rows.iter().filter(|row| row.may_block).map(|row| Request(row.name.clone()).name()).collect();
    client.check("CONFIG SET proto-max-bulk-len 1mb", "OK");
    assert_eq!(client.call(format!("HELLO {protocol}")).items()[5].integer(), protocol as i64);
    let mut generator = generator(seed() * 1000 + protocol);
    let rng = &mut generator.rng.fork();
    for _ in 0..ROUNDS {
        let mut requests: Vec<_> = (0..600).map(|_| spoil(generator.request(), rng)).collect();
        requests.extend(rows.iter().map(|row| invent(row, rng)));
        // MIGRATE would dial whatever address came up.
        requests
            .retain(|request| !["FLUSHALL", "FLUSHDB", "SELECT", "MIGRATE"].contains(&&request.name()[..]));
        requests.chunks(REQUESTS_PER_PIPELINE).for_each(|some| check_all(&mut client, some, &blocking));
    }
    assert_same_data(&primary, &replica);
    assert_same_data(&primary, &primary.replica(3));
    assert_eq!(primary.syncs(), (2, 0));
}

#[test]
fn no_arguments_harm_compact_values() {
    drive(2, "");
}

#[test]
fn no_arguments_harm_values_in_their_large_forms() {
    drive(
        3,
        "--hash-max-listpack-entries 0 --set-max-intset-entries 0 --set-max-listpack-entries 0 \
         --zset-max-listpack-entries 0 --list-max-listpack-size 2 --stream-node-max-entries 2 \
         --hll-sparse-max-bytes 0",
    );
}

#[test]
fn naming_one_thing_many_times_is_bounded() {
    let (server, large) = (Server::start(4), "x".repeat(1 << 20));
    let mut c = server.client();
    let members: String = (0..100_000).map(|n| format!(" m{n}")).collect();
    c.pipeline([
        format!("HSET hash f {large}"),
        format!("SET text {large}"),
        format!("XADD stream 1 f {large}"),
        format!("SADD set {members}"),
        "XGROUP CREATE stream g 0".into(),
    ]);
    let [fields, texts, streams, zeros, ones, sets] =
        ["f ", "text ", "stream ", "0 ", "1 ", "set "].map(|word| word.repeat(100_000));
    for request in [
        format!("HMGET hash {fields}"),
        format!("MGET {texts}"),
        format!("BITOP XOR result {texts}"),
        format!("ZUNIONSTORE result 100000 {sets}"),
        format!("ZINTERCARD 100000 {sets}"),
        format!("XREAD STREAMS {streams} {zeros}"),
        format!("XREADGROUP GROUP g c STREAMS stream {streams} > {zeros}"),
        format!("XCLAIM stream g c 0 {ones} FORCE"),
    ] {
        c.check(request, "-ERR the arguments repeat too much data");
    }
    c.check("EXISTS result", "0");
    c.check("XINFO CONSUMERS stream g", "[]");
    assert_eq!(c.call("HMGET hash f f f").items().len(), 3);
    assert_eq!(c.call("XREADGROUP GROUP g c STREAMS stream stream > 0").items().len(), 2);
    c.check(format!("SUNIONSTORE result {sets}"), "100000");
    c.check(format!("SINTERCARD 100000 {sets}"), "100000");
    c.check(format!("SDIFFSTORE result set {}", "missing ".repeat(100_000)), "100000");
    c.check("SDIFF set set", "[]");
}

#[test]
fn names_of_groups_and_consumers_are_bounded() {
    let (server, longest) = (Server::start(1), "n".repeat(1024));
    server.check("XGROUP CREATE s g 0 MKSTREAM", "OK");
    server.check(&format!("XGROUP CREATECONSUMER s g {longest}"), "1");
    for request in [
        "XGROUP CREATE s ? 0",
        "XGROUP CREATECONSUMER s g ?",
        "XREADGROUP GROUP g ? STREAMS s >",
        "XCLAIM s g ? 0 1",
        "XAUTOCLAIM s g ? 0 0",
    ] {
        let request = request.replace('?', &format!("{longest}n"));
        server.check(&request, "-ERR a group or consumer name is longer than 1024 bytes");
    }
    let redis = Server::redis();
    redis.check(&format!("XGROUP CREATE s {longest}n 0 MKSTREAM"), "OK");
    let payload = redis.client().call("DUMP s");
    let refusal = server.client().call([b"RESTORE", &b"copy"[..], b"0", payload.bytes()]).to_string();
    assert!(refusal.starts_with("-ERR") && refusal.contains("longer than 1024 bytes"), "{refusal}");
}

#[test]
fn a_write_after_a_rename_or_a_partial_read_leaves_no_copy_behind() {
    const LEN: i64 = 8 << 20;
    let server = Server::start(1);
    let mut c = server.client();
    c.call(format!("SETRANGE a {LEN} x"));
    for round in [
        "RENAME a b|SETBIT b 0 1|RENAME b a|SETBIT a 0 0",
        "GETRANGE a 0 20000|SETRANGE a 0 x",
        "COPY a c|SETBIT c 0 1|DEL c",
    ] {
        let rounds = std::iter::repeat_n(round.split('|'), 40).flatten();
        let replies = c.pipeline(["MULTI"].into_iter().chain(rounds).chain(["INFO memory", "EXEC"]));
        let info = replies.last().unwrap().items().last().unwrap().to_string();
        let used: i64 =
            info.lines().find_map(|line| line.strip_prefix("used_memory:")?.parse().ok()).unwrap();
        assert!(used < 20 * LEN, "{round} holds {used} bytes");
    }
}

#[test]
fn reads_in_a_transaction_stop_at_a_gibibyte_and_its_writes_go_on() {
    const LEN: usize = 64 << 20;
    let server = Server::start(1);
    let mut c = server.client();
    c.call(format!("SETRANGE a {} x", LEN - 1));
    c.pipeline(["MULTI"].into_iter().chain(["GET a"; 17]).chain(["INCR count"]));
    c.send("EXEC");
    let replies_len = "*18\r\n".len() + 16 * (format!("${LEN}\r\n\r\n").len() + LEN);
    std::io::copy(&mut std::io::Read::take(c.socket(), replies_len as u64), &mut std::io::sink()).unwrap();
    c.expect("-ERR the transaction has read more than 1 GiB");
    c.expect("1");
}

#[test]
fn a_script_that_is_too_slow_to_compile_is_refused() {
    let server = Server::start(1);
    let script = format!("local a return {}a", "a and ".repeat(1_000_000));
    let refusal = server.client().call(["SCRIPT", "LOAD", &script]).to_string();
    assert!(refusal.starts_with("-ERR") && refusal.contains("more than 3 seconds to compile"), "{refusal}");
    server.client().check(["EVAL", "return 1", "0"], "1");
}
