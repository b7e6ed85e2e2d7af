//! What the tests share: processes, a client, a proxy for replication links, and ways to compare data.

mod certificates;
mod client;
mod cluster;
mod configured;
mod dump;
mod etcd;
mod group;
mod load;
mod pair;
mod process;
mod proxy;
mod reply;
pub mod seccomp;
mod sentinel;
pub mod server;
pub mod stream_info;

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

use quorate::store::Placement;

pub use certificates::Authority;
pub use client::{Client, Request};
pub use cluster::{Cluster, Router};
pub use configured::Configured;
pub use dump::{Dump, Stored, assert_holds, assert_same_data, dump};
pub use etcd::{Etcd, EtcdSetup};
pub use group::Group;
pub use load::{fill, populate, while_writing};
pub use pair::Pair;
pub use process::{Process, output_of, quorate, redis_program};
pub use proxy::Proxy;
pub use reply::Reply;
pub use sentinel::{Sentinel, View, await_agreement};
pub use server::{Server, files_in, fixed_port};

/// How long anything that must happen is given, on a machine however loaded.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// One shard takes paths of its own, so most behaviour is tested both ways.
pub const SHARD_COUNTS: [usize; 2] = [1, 4];

/// Polls until `probe` gives a value.
#[track_caller]
pub fn poll<T, E: Debug>(probe: impl FnMut() -> Result<T, E>) -> T {
    poll_every(Duration::from_millis(5), PATIENCE, probe)
}

/// The same for what waits on Sentinel, whose elections can fail and be held again.
#[track_caller]
pub fn poll_slowly<T, E: Debug>(probe: impl FnMut() -> Result<T, E>) -> T {
    poll_every(Duration::from_millis(200), PATIENCE * 3, probe)
}

#[track_caller]
pub fn poll_every<T, E: Debug>(
    pause: Duration,
    patience: Duration,
    mut probe: impl FnMut() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + patience;
    loop {
        match probe() {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "gave up waiting: {last:?}"),
        }
        sleep(pause);
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    poll(|| holds().then_some(()).ok_or(what));
}

/// A key that starts with `name` and that a server with `shards` shards keeps on `shard`.
pub fn key_on(name: &str, shard: usize, shards: usize) -> String {
    let mut keys = (0..).map(|number| format!("{name}{number}"));
    keys.find(|key| Placement::new(shards).shard_of(key.as_bytes()) == shard).unwrap()
}
