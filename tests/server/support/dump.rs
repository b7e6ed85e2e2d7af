//! Reads all of a server's data through ordinary commands, so that any two servers can be compared.

use std::collections::BTreeMap;

use super::{Client, Reply, Request, Server};

/// By database and key.
pub type Dump = BTreeMap<(usize, Vec<u8>), Stored>;

#[derive(Debug, PartialEq)]
pub struct Stored {
    pub kind: String,
    pub value: Reply,
    /// As `PEXPIRETIME` gives it.
    pub deadline: i64,
    /// Of a hash: each field that has one, with it.
    pub field_deadlines: Reply,
}

/// How to read a whole value of one type.
struct Reader {
    kind: &'static str,
    request: fn(&[u8]) -> Request,
    /// Takes out whatever may differ between equal values, such as order.
    canonical: fn(Reply) -> Reply,
}

const READERS: &[Reader] = &[
    Reader { kind: "string", request: |key| [b"GET", key].into(), canonical: |value| value },
    Reader { kind: "hash", request: |key| [b"HGETALL", key].into(), canonical: sorted_pairs },
    Reader { kind: "list", request: |key| [b"LRANGE", key, b"0", b"-1"].into(), canonical: |value| value },
    Reader { kind: "set", request: |key| [b"SMEMBERS", key].into(), canonical: Reply::sorted },
    Reader {
        kind: "zset",
        request: |key| [b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"].into(),
        canonical: |value| value,
    },
    Reader {
        kind: "stream",
        request: |key| [b"XINFO", &b"STREAM"[..], key, b"FULL", b"COUNT", b"0"].into(),
        canonical: super::stream_info::canonical,
    },
];

fn sorted_pairs(flat: Reply) -> Reply {
    Reply::Array(flat.items().chunks(2).map(|pair| Reply::Array(pair.to_vec())).collect()).sorted()
}

/// A server that lacks the command has none.
fn field_deadlines(client: &mut Client, key: &[u8], pairs: &Reply) -> Vec<Reply> {
    let fields: Vec<_> = pairs.items().iter().map(|pair| pair.items()[0].clone()).collect();
    let start = ["HPEXPIRETIME".into(), key.into(), "FIELDS".into(), fields.len().to_string().into()];
    let request = Request(start.into_iter().chain(fields.iter().map(|field| field.bytes().into())).collect());
    let Reply::Array(deadlines) = client.call(request) else { return Vec::new() };
    let timed = fields.into_iter().zip(deadlines).filter(|(_, deadline)| deadline.integer() > 0);
    timed.flat_map(<[Reply; 2]>::from).collect()
}

/// The data must not change meanwhile.
pub fn dump(server: &Server) -> Dump {
    let (mut client, mut dump) = (server.client(), Dump::new());
    let is_cluster = client.call("HELLO").to_string().contains("mode, cluster");
    client.call("READONLY");
    for db in 0..if is_cluster { 1 } else { 16 } {
        client.check(format!("SELECT {db}"), "OK");
        let listed = client.call("KEYS *");
        let keys = || listed.items().iter().map(Reply::bytes);
        let reader_of = |kind: &Reply| {
            let reader = READERS.iter().find(|reader| reader.kind == kind.to_string());
            reader.unwrap_or_else(|| panic!("add a reader for the type {kind}"))
        };
        let readers: Vec<_> =
            client.pipeline(keys().map(|key| [b"TYPE", key])).iter().map(reader_of).collect();
        let values = client.pipeline(keys().zip(&readers).map(|(key, reader)| (reader.request)(key)));
        let deadlines = client.pipeline(keys().map(|key| [b"PEXPIRETIME", key]));
        for (((key, reader), value), deadline) in keys().zip(readers).zip(values).zip(deadlines) {
            let (kind, value, deadline) = (reader.kind.into(), (reader.canonical)(value), deadline.integer());
            let field_deadlines = Reply::Array(if reader.kind == "hash" {
                field_deadlines(&mut client, key, &value)
            } else {
                Vec::new()
            });
            assert!(
                dump.insert((db, key.to_vec()), Stored { kind, value, deadline, field_deadlines }).is_none(),
                "a key twice"
            );
        }
    }
    dump
}

/// Waits for `replica` to catch up, and compares everything that the two hold.
#[track_caller]
pub fn assert_same_data(primary: &Server, replica: &Server) {
    primary.await_replica(replica);
    let (original, copy) = (dump(primary), dump(replica));
    for place @ (db, key) in original.keys().chain(copy.keys()) {
        assert_eq!(original.get(place), copy.get(place), "key {} of database {db}", key.escape_ascii());
    }
}

#[track_caller]
pub fn assert_holds(server: &Server, expected: &Dump) {
    let held = dump(server);
    assert!(held.keys().eq(expected.keys()));
    for (((_, key), held), expected) in held.iter().zip(expected.values()) {
        let [one, other] = [held, expected].map(|stored| stored.value.to_string());
        assert!(held == expected, "{} is {one:.1000}, not {other:.1000}", key.escape_ascii());
    }
}
