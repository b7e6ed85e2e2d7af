//! `MIGRATE`, to Redis and to Quorate.

use crate::support::*;

#[test]
fn keys_move_only_once_the_target_has_them() {
    for target in [Server::redis(), Server::start(2)] {
        let source = Server::start(4);
        let (replica, mut client, mut there) = (source.replica(3), source.client(), target.client());
        let migrate = |key: &str, rest: &str| {
            let words = ["MIGRATE", "127.0.0.1", &target.port.to_string(), key].map(Vec::from);
            Request([&words[..], &Request::from(rest).0].concat())
        };
        client.pipeline(["SET a 1 EX 1000", "RPUSH b x y", "HSET c f v", "SET taken new"]);
        there.pipeline(["SELECT 2", "SET taken old"]);

        client.check(
            migrate("a", "99 5000"),
            "-ERR Target instance replied with error: ERR DB index is out of range",
        );
        client.check(migrate("nope", "2 5000"), "NOKEY");
        client.check(migrate("a", "2 5000 COPY"), "OK");
        client.check(
            migrate("", "2 5000 KEYS taken b nope c"),
            "-ERR Target instance replied with error: BUSYKEY Target key name already exists.",
        );
        assert_eq!(client.call("KEYS *").sorted().to_string(), "[a, taken]");
        client.check(migrate("taken", "2 5000 REPLACE AUTH2 default any"), "OK");

        assert!((900..=1000).contains(&there.call("TTL a").integer()));
        there.check("LRANGE b 0 -1", "[x, y]");
        there.check("MGET a taken", "[1, new]");
        assert_same_data(&source, &replica);
    }
}

#[test]
fn a_target_that_does_not_answer_loses_no_key() {
    let (source, target) = (Server::start(2), Server::start(1));
    source.check("SET a 1", "OK");
    target.process.pause();
    source.check(
        &format!("MIGRATE 127.0.0.1 {} a 0 50", target.port),
        "-IOERR error or timeout reading to target instance",
    );
    source.check("MIGRATE 127.0.0.1 x a 0 50", "-IOERR error or timeout connecting to the client");
    source.check("GET a", "1");
}
