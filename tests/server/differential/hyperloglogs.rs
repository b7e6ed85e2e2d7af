//! Commands on HyperLogLogs.

use super::generator::{Family, Generator};
use crate::support::{Client, Reply, Server};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates: |_, _, _| false };

/// `PFCOUNT` is tested below, as Redis's changes the bytes of the value and ours does not.
const TEMPLATES: &[(usize, &str)] = &[
    (12, "PFADD $hll [$hllelement|$hllelement $hllelement]"),
    (3, "PFMERGE $hll [$hll]"),
    (2, "PFDEBUG ENCODING,DECODE,ENCODING,DECODE,TODENSE,NOPE $hll"),
    (3, "GET,DEL $hll"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    match name {
        "hll" => Some(generator.pick("hll0|hll1|hll2|hll0|hll1|hll2|zlex0")),
        "hllelement" => Some(generator.rng.u8(..).to_string().repeat(generator.rng.usize(..7)).into()),
        _ => None,
    }
}

#[track_caller]
fn on_both<const N: usize>(clients: &mut [Client; 2], words: [&[u8]; N]) -> Reply {
    let [theirs, ours] = clients.each_mut().map(|client| client.call(words));
    assert_eq!(theirs, ours, "{}", words[0].escape_ascii());
    ours
}

#[test]
fn estimates_match_redis_and_values_move_both_ways() {
    let servers = [Server::redis(), Server::start(2)];
    let replica = servers[1].replica(3);
    let (mut clients, mut added) = (servers.each_ref().map(Server::client), 0);
    for total in (0..28).map(|step| 1.5f64.powi(step) as usize + 1) {
        let elements: Vec<_> = (added..total).map(|number| format!("element-{number}")).collect();
        let requests = || elements.chunks(total / 20 + 1).map(|chunk| format!("PFADD h {}", chunk.join(" ")));
        let [theirs, ours] = clients.each_mut().map(|client| client.pipeline(requests()));
        assert_eq!(theirs, ours);
        added = total;
        on_both(&mut clients, [b"PFDEBUG", b"ENCODING", b"h"]);
        let count = on_both(&mut clients, [b"PFCOUNT", b"h"]);
        // Redis's value now holds a cached count, which our PFADD must mark as stale.
        let [theirs, ours] = clients.each_mut().map(|client| client.call("GET h"));
        clients[0].check([b"SET", &b"copy"[..], ours.bytes()], "OK");
        clients[1].check([b"SET", &b"copy"[..], theirs.bytes()], "OK");
        assert_eq!(on_both(&mut clients, [b"PFCOUNT", b"copy"]), count);
        for extra in 0..20 {
            on_both(&mut clients, [b"PFADD", b"copy", format!("{total}:{extra}").as_bytes()]);
        }
        on_both(&mut clients, [b"PFCOUNT", b"copy"]);
        on_both(&mut clients, [b"PFMERGE", b"all", b"copy"]);
        on_both(&mut clients, [b"PFCOUNT", b"all", b"h", b"missing"]);
        crate::support::assert_same_data(&servers[1], &replica);
    }
    on_both(&mut clients, [b"PFDEBUG", b"GETREG", b"all"]);
    on_both(&mut clients, [b"PFSELFTEST"]);
}

#[test]
fn damaged_values_get_the_errors_of_redis() {
    let servers = [Server::redis(), Server::start(1)];
    let mut clients = servers.each_ref().map(Server::client);
    let value = |form: u8, codes: &[u8]| [b"HYLL", &[form][..], &[0; 10], &[0x80], codes].concat();
    let damaged = [
        b"HYLL".to_vec(),
        value(0, b"short"),
        value(2, b"\x7f\xff"),
        value(1, b""),
        value(1, b"\x7f\xff\x80"),
    ];
    for bytes in damaged {
        on_both(&mut clients, [b"SET", b"h", &bytes]);
        assert!(matches!(on_both(&mut clients, [b"PFCOUNT", b"h"]), Reply::Error(_)));
        on_both(&mut clients, [b"PFCOUNT", b"h", b"other"]);
        on_both(&mut clients, [b"PFMERGE", b"other", b"h"]);
        on_both(&mut clients, [b"PFADD", b"h", b"element"]);
    }
}
