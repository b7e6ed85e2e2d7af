//! Kills under load, in the middle of snapshots and compactions too.

use std::thread::{scope, sleep};
use std::time::Duration;

use crate::support::*;

const WRITERS: usize = 3;
const KEYS: usize = 8;

/// Each step adds one to all of the writer's counters, which lie on several shards, and pushes its number.
/// Returns the last step that was answered.
fn write_until_killed(mut client: Client, writer: usize, mut step: i64) -> i64 {
    loop {
        let next = step + 1;
        let counters =
            (0..KEYS).map(|key| format!("count:{writer}:{key} {next}")).collect::<Vec<_>>().join(" ");
        let mut requests = vec![format!("MSET {counters}"), format!("RPUSH steps:{writer} {next}")];
        requests.push(format!("SET filler:{} {}", next % 500, "x".repeat(2000)));
        requests.extend((writer == 0).then(|| "WAITAOF 1 0 0".into()));
        requests.extend((writer == 1).then(|| if next % 2 == 0 { "BGSAVE" } else { "BGREWRITEAOF" }.into()));
        let Some(replies) = client.try_pipeline(requests) else { return step };
        assert_eq!(replies[1].integer(), next);
        step = next;
    }
}

/// Returns how many steps are whole, and checks that what is left of the next is a beginning of it.
fn surviving_steps(server: &Server, writer: usize) -> i64 {
    let mut c = server.client();
    let steps = c.call(format!("LRANGE steps:{writer} 0 -1"));
    assert!(
        steps.items().iter().zip(1..).all(|(step, number)| step.to_string() == number.to_string()),
        "{steps}"
    );
    let keys = (0..KEYS).map(|key| format!("count:{writer}:{key}")).collect::<Vec<_>>().join(" ");
    let counters: Vec<i64> = c
        .call(format!("MGET {keys}"))
        .items()
        .iter()
        .map(|count| count.to_string().parse().unwrap_or(0))
        .collect();
    let whole = steps.items().len() as i64;
    assert!(counters == [whole; KEYS] || counters == [whole + 1; KEYS], "{counters:?} after {whole} steps");
    whole
}

/// `QUORATE_KILLS=n` runs longer.
#[test]
fn what_comes_back_after_a_kill_is_a_prefix_with_every_answered_write() {
    let kills = std::env::var("QUORATE_KILLS").map_or(20, |count| count.parse().unwrap());
    let (mut rng, options) = (fastrand::Rng::with_seed(4), "--auto-aof-rewrite-min-size 256kb");
    let (mut server, mut steps) = (Server::start_with(4, options), [0; WRITERS]);
    fill(&server, "ballast", 10_000, 50);
    for _ in 0..kills {
        let answered = scope(|scope| {
            let writers: [_; WRITERS] = std::array::from_fn(|writer| {
                let (client, step) = (server.client(), steps[writer]);
                scope.spawn(move || write_until_killed(client, writer, step))
            });
            sleep(Duration::from_millis(rng.u64(20..300)));
            server.process.kill();
            writers.map(|writer| writer.join().unwrap())
        });
        server.restart(rng.usize(1..6), options);
        steps = std::array::from_fn(|writer| surviving_steps(&server, writer));
        assert!(
            (0..WRITERS).all(|writer| steps[writer] >= answered[writer]),
            "{steps:?} are left of {answered:?}"
        );
        server.check("EXISTS ballast:0 ballast:9999", "2");
    }
    assert!(steps.iter().all(|&steps| steps > 0));
}

#[test]
fn a_replica_confirms_only_what_would_survive_its_kill() {
    for primary in [Server::start(2), Server::redis()] {
        let options = format!("--replicaof 127.0.0.1 {}", primary.port);
        let mut replica = Server::start_with(3, &options);
        let mut c = primary.client();
        assert_eq!(c.pipeline(["SET a 1", "WAIT 1 0"])[1].integer(), 1);
        replica.process.limit_file_size(Some(1));
        c.check("SET a 2", "OK");
        replica.client().check_eventually("GET a", "2");
        c.check("WAIT 1 100", "0");
        replica.process.limit_file_size(None);
        c.check("WAIT 1 0", "1");
        replica.process.kill();
        drop(primary);
        replica.restart(2, &options);
        replica.check("GET a", "2");
    }
}

#[test]
fn a_full_sync_counts_only_once_it_is_in_the_replicas_log() {
    let (primary, mut replica) = (Server::start(2), Server::start(2));
    fill(&primary, "key", 1000, 100);
    replica.process.limit_file_size(Some(50_000));
    replica.follow(primary.port);
    replica.client().check_eventually("DBSIZE", "1000");
    primary.check("WAIT 1 100", "0");
    replica.process.limit_file_size(None);
    primary.check("WAIT 1 0", "1");
    replica.restart(1, "");
    replica.check("DBSIZE", "1000");
}

#[test]
fn a_signal_waits_for_a_busy_script_if_only_the_dump_would_keep_the_data() {
    let mut server = Server::start_with(2, "--appendonly no --busy-reply-threshold 10");
    let (mut script, mut other) = (server.client(), server.client());
    script.check("SET a 1", "OK");
    script.send(["EVAL", "while true do end", "0"]);
    eventually("it is busy", || other.call("PING").to_string().starts_with("-BUSY"));
    server.process.signal(rustix::process::Signal::TERM);
    other.expect_silence();
    other.check("SCRIPT KILL", "OK");
    assert!(server.process.await_exit().success());
    server.restart(1, "--appendonly no");
    server.check("GET a", "1");
}
