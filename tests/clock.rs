//! Two shards that are told the time, by a wall clock that steps.

use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use quorate::base::time::{Moment, Now};
use quorate::config::{Config, Setting};
use quorate::control::{DiskJob, ServerState};
use quorate::log::LogIo;
use quorate::net::Endpoint;
use quorate::net::{Address, Peer};
use quorate::net::{Network, SocketId};
use quorate::protocol::Output;
use quorate::replication::Replica;
use quorate::shard::{Host, Message, Shard, Shared};
use quorate::store::ShardId;

const START: i64 = 1_800_000_000_000;
const HOUR: i64 = 3_600_000;

#[derive(Default)]
struct Bench {
    sent: String,
    posted: Vec<(ShardId, Message)>,
}

impl Network for Bench {
    fn dial(&mut self, _: &Endpoint) -> SocketId {
        unreachable!("it is a primary")
    }

    fn send(&mut self, _: SocketId, output: &mut Output) {
        self.sent += str::from_utf8(&output.copy_to_bytes(output.len())).unwrap();
    }

    fn set_reading(&mut self, _: SocketId, _: bool) {}
    fn close(&mut self, _: SocketId) {}
}

impl Host for Bench {
    fn post(&mut self, to: ShardId, message: Message) {
        self.posted.push((to, message));
    }

    fn wake(&mut self, _: ShardId) {}
    fn hand_over(&mut self, _: SocketId, _: ShardId, _: Arc<Replica>) {}
    fn start_log_io(&mut self, _: LogIo) {}
    fn start_disk_job(&mut self, _: DiskJob) {}
    fn stop_server(&mut self) {}
}

/// Each shard has one connection.
struct Server {
    shards: Vec<Shard<Bench>>,
    moment: Moment,
    wall: i64,
}

impl Server {
    fn start(shards: usize) -> Server {
        let mut config = Config::new();
        for (name, value) in [("shards", &*shards.to_string()), ("appendonly", "no"), ("save", "")] {
            Setting::named(name).unwrap().set(&mut config, value).unwrap();
        }
        let shared = Arc::new(Shared::new(quorate::store::Placement::new(shards), [0; 4]));
        let state = Arc::new(ServerState::new(config, Moment(0), &mut fastrand::Rng::with_seed(0)));
        let address = Address::Ip("127.0.0.1:5000".parse().unwrap());
        let shards = (0..shards).map(|id| {
            let mut shard = Shard::new(id, shared.clone(), state.clone(), Bench::default(), 0);
            shard.io.handle_accepted(0, Peer { remote: address, local: address, fd: 0 }, true);
            shard
        });
        Server { shards: shards.collect(), moment: Moment(0), wall: START }
    }

    fn pass(&mut self, millis: i64) {
        self.moment = self.moment + Duration::from_millis(millis as u64);
        self.wall += millis;
    }

    fn settle(&mut self) {
        let now = Now { moment: self.moment, since_epoch: Duration::from_millis(self.wall as u64) };
        self.shards.iter_mut().for_each(|shard| shard.io.set_now(now));
        for id in (0..self.shards.len()).cycle().take(100) {
            self.shards[id].turn();
            self.shards[id].io.handle_sent(0);
            for (to, message) in std::mem::take(&mut self.shards[id].io.env.host.posted) {
                self.shards[to].io.handle_message(message);
            }
        }
    }

    /// Requests have `;` between them, and replies a space.
    #[track_caller]
    fn check(&mut self, requests: &str, expected: &str) {
        self.shards[0]
            .io
            .handle_bytes(0, format!("{}\r\n", requests.replace(';', "\r\n")).trim_start().as_bytes());
        self.settle();
        assert_eq!(
            std::mem::take(&mut self.shards[0].io.env.host.sent).replace("\r\n", " ").trim(),
            expected,
            "{requests}"
        );
    }
}

#[test]
fn a_lifetime_set_after_a_step_back_ends_when_it_should() {
    for mut server in [1, 2].map(Server::start) {
        server.check("SET old 1 EX 100; XADD s * f v", &format!("+OK $15 {START}-0"));
        server.wall -= HOUR;
        let (deadline, soon) = (server.wall + 10_000, server.wall / 1000 + 5);
        server.check("SET lock 1 NX EX 10; TTL lock; PEXPIRETIME lock", &format!("+OK :10 :{deadline}"));
        server.check(&format!("SET a 1; EXPIREAT a {soon}; TTL a"), "+OK :1 :5");
        server.check("TTL old; OBJECT IDLETIME old; XADD s * f v", &format!(":3700 :0 $15 {START}-1"));
        server.pass(9_999);
        server.check("EXISTS a; SET lock 2 NX", ":0 $-1");
        server.pass(200);
        server.check("PING", "+PONG");
        server.check("DBSIZE; SET lock 2 NX", ":2 +OK");
    }
}

#[test]
fn a_key_that_was_seen_expired_does_not_come_back() {
    for mut server in [1, 2].map(Server::start) {
        server.check("SET a 1 PX 5; SET b 1 PX 5; SET c 1 PX 50; WATCH a", "+OK +OK +OK +OK");
        server.pass(10);
        server.check("EXISTS a b; DBSIZE", ":0 :3");
        server.wall -= HOUR;
        server.check("EXISTS a b; EXISTS c; MULTI; EXEC", ":0 :1 +OK *-1");
    }
}

#[test]
fn a_jump_forward_and_back_does_not_freeze_expiry() {
    for mut server in [1, 2].map(Server::start) {
        server.wall += 24 * 365 * HOUR;
        server.check("SET far 1", "+OK");
        server.wall = START;
        server.check("SET lock 1 EX 10", "+OK");
        server.pass(10_001);
        server.check("EXISTS lock far", ":1");
    }
}

#[test]
fn a_blocking_timeout_ignores_steps() {
    for (mut server, step) in [(Server::start(2), -HOUR), (Server::start(2), HOUR)] {
        server.check("BLPOP l 2", "");
        server.wall += step;
        server.pass(1900);
        server.check("", "");
        server.pass(200);
        server.check("", "*-1");
    }
}

#[test]
fn a_paused_server_follows_the_clock_once_it_may_delete_again() {
    let mut server = Server::start(2);
    server.check("SET a 1 PX 5; CLIENT PAUSE 1000 WRITE", "+OK +OK");
    server.pass(10);
    server.check("EXISTS a", ":0");
    server.wall -= HOUR;
    server.check("EXISTS a", ":0");
    server.pass(1000);
    server
        .check("SET lock 1 EX 10; PEXPIRETIME lock; EXISTS a", &format!("+OK :{} :0", server.wall + 10_000));
}
