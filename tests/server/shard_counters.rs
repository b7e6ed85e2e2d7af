//! The counters in `INFO` that show what crossing shards costs.

use crate::support::{Server, poll};

#[test]
fn one_shard_runs_batches_alone_and_sends_no_messages() {
    let server = Server::start(1);
    let mut client = server.client();
    client.check("CONFIG RESETSTAT", "OK");
    (0..20).for_each(|key| client.check(format!("SET {key} 1"), "OK"));
    assert_eq!(
        ["batches_alone", "batches_divided", "shard_messages"].map(|name| server.number(name)),
        [20, 0, 0]
    );
}

#[test]
fn crossing_shards_is_counted() {
    let server = Server::start(4);
    let mut client = server.client();
    // Too much for one shard to do on borrowed slices.
    let pairs: String = (0..5000).map(|key| format!(" {key} 1")).collect();
    poll(|| {
        client.pipeline((0..1000).map(|key| format!("SET {key} 1")));
        client.check(format!("MSET{pairs}"), "OK");
        let counts = ["batches_divided", "batches_joint", "shard_messages", "shard_wakeups", "shard_sleeps"]
            .map(|name| server.number(name));
        if counts.contains(&0) { Err(format!("{counts:?}")) } else { Ok(()) }
    });
}
