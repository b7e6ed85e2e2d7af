use super::Connections;
use crate::shard::Env;
use crate::shard::batch::Batch;
use crate::shard::clients::Clients;
use crate::shard::confirmations::Confirmations;
use crate::shard::control::ControlQueue;
use crate::shard::notices::Notices;
use crate::shard::test_host::{TestHost, at_ms, envs, peer};

/// One connection, and no keys.
struct Bench {
    connections: Connections,
    clients: Clients,
    confirmations: Confirmations,
    env: Env<TestHost>,
}

impl Bench {
    fn accept(remote: &str, has_seat: bool, settings: &[(&str, &str)]) -> Bench {
        let ([mut env, _], mut connections, mut clients) =
            (envs(settings), Connections::default(), Clients::default());
        connections.accept(0, peer(remote), has_seat, &mut clients, &mut env);
        Bench { connections, clients, confirmations: Confirmations::new(), env }
    }

    /// Gives the commands that need a ticket.
    fn receive(&mut self, bytes: &[u8]) -> Option<Batch> {
        let Bench { connections, clients, confirmations, env } = self;
        assert!(clients.handle_bytes(0, bytes, env));
        let batch = connections.gather(
            None,
            &Notices::new(1),
            clients,
            confirmations,
            &mut ControlQueue::default(),
            env,
        );
        self.flush();
        batch
    }

    fn flush(&mut self) {
        let Bench { connections, clients, confirmations, env } = self;
        for _ in 0..2 {
            connections.flush(0, clients, confirmations, env);
            if clients.contains(0) {
                clients.handle_sent(0);
            }
        }
    }
}

#[test]
fn protected_mode_turns_other_hosts_away_until_there_is_a_password() {
    for (remote, settings, expected) in [
        ("192.0.2.1:5000", &[][..], "-DENIED Redis is running in protected mode"),
        ("[2001:db8::1]:5000", &[], "-DENIED"),
        ("192.0.2.1:5000", &[("requirepass", "sesame")], "-NOAUTH"),
        ("192.0.2.1:5000", &[("protected-mode", "no")], "+PONG"),
        ("192.0.2.1:5000", &[("sentinel-port", "5000")], "-DENIED"),
        ("192.0.2.1:5000", &[("sentinel-port", "5000"), ("requirepass", "sesame")], "+PONG"),
        ("192.0.2.1:5000", &[("sentinel-port", "5000"), ("sentinel-password", "sesame")], "-NOAUTH"),
        ("192.0.2.1:5000", &[("sentinel-port", "5001"), ("sentinel-password", "sesame")], "-DENIED"),
        ("127.0.0.1:5000", &[], "+PONG"),
        ("[::ffff:127.0.0.1]:5000", &[], "+PONG"),
    ] {
        let mut bench = Bench::accept(remote, true, settings);
        assert!(bench.receive(b"PING\r\n").is_none());
        let TestHost { sent, is_closed, .. } = &bench.env.host;
        assert!(sent.starts_with(expected) && sent.lines().count() == 1, "{remote}: {sent}");
        assert_eq!(*is_closed, expected.starts_with("-DENIED"));
    }
}

#[test]
fn a_connection_with_no_seat_hears_only_that() {
    let mut bench = Bench::accept("192.0.2.1:5000", false, &[]);
    assert!(bench.receive(b"GET k\r\n").is_none());
    assert_eq!(
        (&*bench.env.host.sent, bench.env.host.is_closed),
        ("-ERR max number of clients reached\r\n", true)
    );
    assert_eq!((bench.env.stats.connections, bench.env.stats.rejected_connections), (0, 1));
}

#[test]
fn a_batch_has_the_whole_commands_and_leaves_the_rest() {
    let mut bench = Bench::accept("127.0.0.1:5000", true, &[]);
    let batch = bench.receive(b"GET a\r\nSET b 1\r\nGET").unwrap();
    assert_eq!((batch.len(), batch.writes(), bench.clients[0].input.len()), (2, true, 3));
}

#[test]
fn an_idle_connection_is_closed_after_the_timeout_and_not_before() {
    let mut bench = Bench::accept("127.0.0.1:5000", true, &[("timeout", "2")]);
    for (now, is_closed) in [(1900, false), (3000, true)] {
        bench.env.now.moment = at_ms(now);
        bench.connections.tick(&mut bench.clients, &mut bench.confirmations, &mut bench.env);
        bench.flush();
        assert_eq!(bench.env.host.is_closed, is_closed);
    }
}
