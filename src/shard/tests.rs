use std::mem;

use super::Shard;
use super::test_host::{TestHost, envs, peer};

/// Two shards, each with a connection.
fn start(settings: &[(&str, &str)]) -> [Shard<TestHost>; 2] {
    envs(settings).map(|env| {
        let mut shard = Shard::new(env.id, env.shared, env.server, env.host, 0);
        shard.io.handle_accepted(0, peer("127.0.0.1:5000"), true);
        shard
    })
}

fn settle(shards: &mut [Shard<TestHost>; 2]) {
    for id in [0, 1].repeat(20) {
        shards[id].turn();
        if !shards[id].io.env.host.is_closed {
            shards[id].io.handle_sent(0);
        }
        for (to, message) in mem::take(&mut shards[id].io.env.host.posted) {
            shards[to].io.handle_message(message);
        }
    }
}

#[test]
fn a_command_read_before_a_change_of_rules_and_run_after_it_meets_the_new_ones() {
    let mut shards = start(&[]);
    shards[0].io.handle_bytes(0, b"MULTI\r\nACL SETUSER default -get\r\nSET k secret\r\nEXEC\r\n");
    shards[0].turn();
    shards[1].io.handle_bytes(0, b"GET k\r\nSTRLEN k\r\n");
    shards[1].turn();
    assert!(shards[1].scheduler.postponed_batch().is_some());
    settle(&mut shards);
    assert_eq!(
        shards[1].io.env.host.sent,
        "-NOPERM User default has no permissions to run the 'get' command\r\n:6\r\n"
    );
}

#[test]
fn a_shard_with_an_unread_message_does_not_rest() {
    let mut shards = start(&[]);
    shards[0].io.handle_bytes(0, b"INFO\r\n");
    shards[0].turn();
    let (to, message) = shards[0].io.env.host.posted.pop().expect("a barrier needs the other shard");
    shards[to].io.handle_message(message);
    assert_eq!(shards[to].rest(), None);
    settle(&mut shards);
    assert!(shards.iter_mut().all(|shard| shard.rest().is_some()));
}

#[test]
fn a_blocked_client_that_has_just_passed_a_limit_is_not_served() {
    let mut shards = start(&[("client-query-buffer-limit", "1mb")]);
    shards[0].io.handle_bytes(0, b"BLMOVE jobs taken LEFT LEFT 0\r\n");
    settle(&mut shards);
    shards[0].rest();
    shards[0].io.handle_bytes(0, &vec![b'x'; 2 << 20]);
    shards[1].io.handle_bytes(0, b"LPUSH jobs one\r\nLLEN jobs\r\n");
    shards[1].turn();
    settle(&mut shards);
    assert_eq!((&*shards[1].io.env.host.sent, shards[0].io.env.host.is_closed), (":1\r\n:1\r\n", true));
}
