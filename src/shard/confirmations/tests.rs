use std::iter;
use std::time::Duration;

use bytes::Buf;

use super::Confirmations;
use crate::base::Offset;
use crate::replication::Need;
use crate::shard::Env;
use crate::shard::batch::Dependent;
use crate::shard::clients::Clients;
use crate::shard::connections::Connections;
use crate::shard::test_host::{TestHost, at_ms, envs, peer};

/// With one client, and no replica.
fn start(settings: &[(&str, &str)]) -> (Confirmations, Clients, Env<TestHost>) {
    let ([mut env, _], mut clients) = (envs(settings), Clients::default());
    Connections::default().accept(0, peer("127.0.0.1:5000"), true, &mut clients, &mut env);
    (Confirmations::new(), clients, env)
}

fn hold_ok(confirmations: &mut Confirmations, clients: &mut Clients, env: &Env<TestHost>) {
    clients[0].sender.queued.put(b"+OK\r\n");
    let reply = Dependent { start: 0, len: 5, offset: Offset(1), pop: None };
    confirmations.hold(0, clients, iter::once(reply), false, env);
}

fn sendable(clients: &Clients) -> &str {
    let output = clients[0].sender.queued.chunk();
    str::from_utf8(&output[..clients[0].holds.sendable().min(output.len())]).unwrap()
}

#[test]
fn wait_answers_with_the_count_so_far_at_its_deadline() {
    let (mut confirmations, mut clients, mut env) = start(&[]);
    assert!(!confirmations.wait(
        0,
        &mut clients[0],
        Need::Applied(1),
        Some(Duration::from_millis(50)),
        false,
        &env
    ));
    assert_eq!(confirmations.next_deadline(), Some(at_ms(50)));
    for (now, expected) in [(49, ""), (50, ":0\r\n")] {
        env.now.moment = at_ms(now);
        confirmations.poll(&mut clients, &mut env);
        assert_eq!(sendable(&clients), expected);
    }
    assert_eq!((confirmations.next_deadline(), env.stats.wait_timeouts), (None, 1));
}

#[test]
fn a_held_reply_becomes_an_error_at_sync_timeout_and_begins_a_stall() {
    let (mut confirmations, mut clients, mut env) = start(&[("sync-replicas", "1"), ("sync-timeout", "200")]);
    hold_ok(&mut confirmations, &mut clients, &env);
    env.now.moment = at_ms(199);
    confirmations.poll(&mut clients, &mut env);
    assert_eq!((sendable(&clients), confirmations.stalled_since()), ("", None));
    env.now.moment = at_ms(200);
    confirmations.poll(&mut clients, &mut env);
    assert!(sendable(&clients).starts_with("-UNCONFIRMED the replicas did not confirm"));
    assert_eq!(env.server.stall.load().as_ref().map(|stall| stall.until), Some(Offset(1)));
}

#[test]
fn a_reply_that_needs_no_replica_is_released_at_once() {
    let (mut confirmations, mut clients, mut env) = start(&[]);
    hold_ok(&mut confirmations, &mut clients, &env);
    confirmations.poll(&mut clients, &mut env);
    assert_eq!(sendable(&clients), "+OK\r\n");
}
