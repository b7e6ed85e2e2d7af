//! Stream words of the lengths that Redis 8.8 and Valkey 9.1 encode otherwise than the servers before them.

use super::*;

/// Has words of that length as a value and as a name, with pending and deleted entries around them.
fn with_streams(len: usize) -> Server {
    let (server, word) = (Server::start(2), "x".repeat(len));
    let requests = format!(
        "XADD s 1-1 a b; XADD s 2-1 a {word}; XADD s 3-1 {word} b; XADD s 4-1 a b; XADD s 5-1 a b; XADD s 6-1 a b; \
        XGROUP CREATE s g 0; XREADGROUP GROUP g c COUNT 5 STREAMS s >; XDEL s 4-1 6-1; PEXPIREAT s 99999999999999; \
        SELECT 3; XADD first 1-1 {word} {word}; XGROUP CREATE first g 0; XREADGROUP GROUP g c STREAMS first >"
    );
    let mut client = server.client();
    requests.split("; ").for_each(|request| assert!(!matches!(client.call(request), Reply::Error(_))));
    server
}

const AUDIENCES: [&str; 3] = ["old", "redis", "valkey"];

#[test]
fn every_replica_reads_them_after_a_full_sync_and_a_restore() {
    for len in [16_378, 2_097_146] {
        let primary = with_streams(len);
        let replicas: Vec<_> = Server::peers("").inspect(|peer| join(peer, primary.port)).collect();
        let mut client = primary.client();
        let payload = client.call("DUMP s");
        client.check([&b"RESTORE"[..], b"again", b"0", payload.bytes()], "OK");
        client.check("XADD s 7-1 c d", "7-1");
        settle(&primary, 3);
        for replica in &replicas {
            assert_alike(&primary, replica);
            assert_eq!(replica.number("unexpected_error_replies"), 0);
        }
        assert_eq!(primary.syncs(), (3, 0));
    }
}

#[test]
fn migrate_asks_its_target_which_encoding_it_reads() {
    let source = with_streams(16_378);
    for target in Server::peers("") {
        source.check(&format!("MIGRATE 127.0.0.1 {} s 0 20000 COPY", target.port), "OK");
        assert_eq!(target.client().call("XREVRANGE s + -"), source.client().call("XREVRANGE s + -"));
    }
}

#[test]
fn payloads_and_dumps_are_written_for_the_audience_and_read_from_any() {
    for len in [16_378, 2_097_146] {
        let source = with_streams(len);
        let expected = source.client().call("XRANGE s - +");
        for (index, target) in Server::peers("").enumerate().collect::<Vec<_>>().into_iter().rev() {
            // The default suits the newest.
            if AUDIENCES[index] == "old" {
                source.check("CONFIG SET rdb-audience old", "OK");
            }
            for (from, to, key) in [(&source, &target, "s"), (&target, &source, "back")] {
                let payload = from.client().call("DUMP s");
                to.client().check([&b"RESTORE"[..], key.as_bytes(), b"0", payload.bytes(), b"REPLACE"], "OK");
                assert!(to.client().call(["XRANGE", key, "-", "+"]) == expected);
            }
            source.check("SAVE", "OK");
            let options = format!("--dir {}", source.path("").display());
            assert_alike(&source, &peer(index, &options));
        }
    }
}
