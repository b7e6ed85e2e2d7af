//! A primary, two replicas and three Sentinels, which reach the servers only through the network.

use std::process::Command;

use crate::history::Contents;
use crate::network::{Network, Party};
use crate::support::server::{field, peer_program};
use crate::support::*;

#[derive(Clone, Copy)]
pub struct Setup {
    pub title: &'static str,
    pub is_redis: bool,
    /// Lines for each server's config file.
    pub settings: &'static str,
    /// Whether a write is confirmed by `WAIT 1`, and not by its own reply.
    pub sends_wait: bool,
}

pub struct Cluster {
    pub servers: [Configured; 3],
    pub sentinels: [Sentinel; 3],
    pub network: Network,
}

fn redis() -> Command {
    peer_program("QUORATE_REDIS8_DIR", "redis8", "redis-server")
}

impl Cluster {
    pub fn start(setup: Setup) -> Cluster {
        let network = Network::new();
        let users = Party::ALL.map(|party| format!("user {} on >secret ~* &* +@all", party.user()));
        let servers = std::array::from_fn(|index| {
            let mut lines = vec![
                format!("masteruser {}\nmasterauth secret", Party::Server(index).user()),
                format!("replica-announce-port {}", network.ports[index]),
                "appendonly yes\nsave \"\"".into(),
                setup.settings.into(),
                users.join("\n"),
            ];
            lines.extend((index > 0).then(|| format!("replicaof 127.0.0.1 {}", network.ports[0])));
            lines.extend((!setup.is_redis).then(|| format!("shards {}", [3, 2, 1][index])));
            let program: fn() -> Command = if setup.is_redis { redis } else { || quorate("") };
            let server = Configured::start(program, &[], &lines.join("\n"));
            network.attach(index, server.port);
            server
        });
        let login =
            format!("sentinel auth-user main {}\nsentinel auth-pass main secret", Party::Sentinels.user());
        let sentinels = Sentinel::trio(redis, network.ports[0], &login);
        sentinels.iter().for_each(Sentinel::hurry);
        Cluster { servers, sentinels, network }
    }

    /// Tries again if a change of role closes the connection.
    fn ask(&self, server: usize, request: impl Into<Request>) -> Reply {
        let request = request.into();
        poll(|| self.servers[server].client().try_pipeline([request.clone()]).ok_or("it hangs up")).remove(0)
    }

    /// Waits until the Sentinels and the servers agree on the roles, and gives the primary.
    pub fn settle(&self) -> usize {
        let is_in_its_role = |server: usize, primary_port: u16| {
            let info = self.ask(server, "INFO replication").to_string();
            match server == self.network.server_at(primary_port) {
                true => field(&info, "role") == Some("master") && info.matches("state=online").count() == 2,
                false => {
                    field(&info, "master_link_status") == Some("up")
                        && field(&info, "master_port") == Some(&primary_port.to_string())
                }
            }
        };
        let is_borne_out = |port| (0..3).all(|server| is_in_its_role(server, port));
        self.network.server_at(await_agreement(&self.sentinels, 2, is_borne_out))
    }

    /// Makes `heir` the replica that Sentinel will promote.
    pub fn prefer(&self, heir: usize) {
        let priority = |server| if server == heir { "1" } else { "100" };
        for server in 0..3 {
            let reply = self.ask(server, format!("CONFIG SET replica-priority {}", priority(server)));
            assert_eq!(reply.to_string(), "OK");
        }
        poll_slowly(|| {
            let mut views = self.sentinels.iter().flat_map(Sentinel::replicas);
            let stale = views.find(|view| {
                view["slave-priority"] != priority(self.network.server_at(view["port"].parse().unwrap()))
            });
            stale.map_or(Ok(()), Err)
        });
    }

    /// Rises with each failover.
    pub fn epoch(&self) -> u64 {
        self.sentinels.iter().map(|one| one.primary()["config-epoch"].parse().unwrap()).max().unwrap()
    }

    pub fn await_failover(&self, since_epoch: u64) {
        poll_slowly(|| (self.epoch() > since_epoch).then_some(()).ok_or("no replica has been promoted"));
    }

    /// The keys are those of one moment. `None` while it is loading.
    pub fn contents(&self, server: usize) -> Option<Contents> {
        let Reply::Array(keys) = self.ask(server, "KEYS *") else { return None };
        let mut contents = Contents::new();
        for keys in keys.chunks(1000) {
            let words = [&b"MGET"[..]].into_iter().chain(keys.iter().map(Reply::bytes));
            let Reply::Array(values) = self.ask(server, Request(words.map(Vec::from).collect())) else {
                return None;
            };
            contents.extend(keys.iter().map(Reply::to_string).zip(values.iter().map(Reply::to_string)));
        }
        Some(contents)
    }

    /// Waits until all three hold the same.
    pub fn common_contents(&self) -> Contents {
        poll_slowly(|| match [0, 1, 2].map(|server| self.contents(server)) {
            [Some(one), Some(two), Some(three)] if one == two && two == three => Ok(one),
            copies => Err(format!("the copies differ, with {:?} keys", copies.map(|copy| Some(copy?.len())))),
        })
    }
}
