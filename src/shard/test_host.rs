//! A host with one connection and no I/O, for tests of a shard's parts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;

use super::{Env, Host, Message, Shared};
use crate::base::time::Moment;
use crate::config::{Config, Setting};
use crate::control::{DiskJob, ServerState};
use crate::log::LogIo;
use crate::net::{Address, Endpoint, Network, Peer, SocketId};
use crate::protocol::Output;
use crate::replication::Replica;
use crate::store::ShardId;

#[derive(Default)]
pub struct TestHost {
    pub sent: String,
    pub is_closed: bool,
    /// Messages stay here until the test passes them on.
    pub posted: Vec<(ShardId, Message)>,
}

impl Network for TestHost {
    fn dial(&mut self, _: &Endpoint) -> SocketId {
        unreachable!("it is a primary")
    }

    fn send(&mut self, _: SocketId, output: &mut Output) {
        self.sent += str::from_utf8(&output.copy_to_bytes(output.len())).unwrap();
    }

    fn set_reading(&mut self, _: SocketId, _: bool) {}

    fn close(&mut self, _: SocketId) {
        self.is_closed = true;
    }
}

impl Host for TestHost {
    fn post(&mut self, to: ShardId, message: Message) {
        self.posted.push((to, message));
    }

    fn stop_server(&mut self) {}

    fn wake(&mut self, _: ShardId) {}
    fn hand_over(&mut self, _: SocketId, _: ShardId, _: Arc<Replica>) {}
    fn start_log_io(&mut self, _: LogIo) {}
    fn start_disk_job(&mut self, _: DiskJob) {}
}

/// Of a primary with two shards and no log.
pub fn envs(settings: &[(&str, &str)]) -> [Env<TestHost>; 2] {
    let mut config = Config::new();
    for (name, value) in [("shards", "2"), ("appendonly", "no")].iter().chain(settings) {
        Setting::named(name).unwrap().set(&mut config, value).unwrap();
    }
    let shared = Arc::new(Shared::new(crate::store::Placement::new(2), [0; 4]));
    let server = Arc::new(ServerState::new(config, Moment(0), &mut fastrand::Rng::with_seed(0)));
    [0, 1].map(|id| Env::new(id, shared.clone(), server.clone(), TestHost::default()))
}

pub fn peer(remote: &str) -> Peer {
    let address = Address::Ip(remote.parse().unwrap());
    Peer { remote: address, local: address, fd: 0 }
}

pub fn at_ms(millis: u64) -> Moment {
    Moment(0) + Duration::from_millis(millis)
}
