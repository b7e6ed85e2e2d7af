//! Real groups in one cluster with their etcd, and a client that follows redirections.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use quorate::store::slot_of;

use super::server::field;
use super::{Client, Etcd, Reply, Request, Server, poll};

pub struct Cluster {
    /// By group. Group `n` is called `g<n>`.
    pub groups: Vec<Vec<Server>>,
    pub etcd: Etcd,
    options: String,
    /// Those that a single member has, by its port.
    own_options: HashMap<u16, String>,
}

impl Cluster {
    /// The first group has every slot, and the first member of each is its primary.
    pub fn start(sizes: &[usize], options: &str) -> Cluster {
        let mut cluster = Cluster::empty(options);
        sizes.iter().for_each(|&size| cluster.add_group(size, |_| String::new()));
        cluster
    }

    /// The same, with the slots shared evenly.
    pub fn balanced(sizes: &[usize], options: &str) -> Cluster {
        let cluster = Cluster::start(sizes, options);
        cluster.order("CLUSTER REBALANCE");
        cluster
    }

    pub fn empty(options: &str) -> Cluster {
        let etcd = Etcd::start();
        let options = format!("{} --group-timeout 1000 --cluster-enabled yes {options}", etcd.options());
        Cluster { groups: Vec::new(), etcd, options, own_options: HashMap::new() }
    }

    /// A group of one confirms alone. `options` is given the port of each member.
    pub fn add_group(&mut self, size: usize, mut options: impl FnMut(u16) -> String) {
        let group = self.groups.len();
        self.groups.push(Vec::new());
        for _ in 0..size {
            let port = super::fixed_port();
            let own = format!(
                "--group g{group} {} {}",
                if size == 1 { "--sync-replicas 0" } else { "" },
                options(port)
            );
            let line = format!("--port {port} --shards 2 --always-spread yes {} {own}", self.options);
            self.own_options.insert(port, own);
            self.groups[group].push(Server::run(super::quorate(&line)));
            self.groups[group][0].await_info("group_primary_up", "1");
        }
        self.await_whole();
    }

    /// Kills it if it still runs.
    pub fn restart(&mut self, group: usize, member: usize, shards: usize) {
        let server = &mut self.groups[group][member];
        server.restart(shards, &format!("{} {}", self.options, self.own_options[&server.port]));
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.groups.iter().flatten()
    }

    /// Waits until the group has one that takes writes. No member may be paused.
    #[track_caller]
    pub fn primary_of(&self, group: usize) -> usize {
        let leads = |server: &Server| {
            let info = Client::try_connect(server.port).ok()?.try_pipeline(["INFO"])?[0].to_string();
            Some((field(&info, "role"), field(&info, "group_writable")) == (Some("master"), Some("1")))
        };
        poll(|| {
            self.groups[group]
                .iter()
                .position(|server| leads(server) == Some(true))
                .ok_or("it has no primary")
        })
    }

    #[track_caller]
    pub fn primary(&self, group: usize) -> &Server {
        &self.groups[group][self.primary_of(group)]
    }

    /// Waits until every group has all its voters, and every server knows all others to be up.
    #[track_caller]
    pub fn await_whole(&self) {
        for (group, members) in self.groups.iter().enumerate() {
            members
                .iter()
                .for_each(|member| member.await_info("group_voters", &(members.len() - 1).to_string()));
            self.primary_of(group);
        }
        for server in self.servers() {
            poll(|| {
                let [nodes, info] =
                    ["NODES", "INFO"].map(|what| server.client().call(format!("CLUSTER {what}")).to_string());
                let is_whole = nodes.matches(" connected").count() == self.servers().count()
                    && info.contains("cluster_state:ok");
                if is_whole { Ok(()) } else { Err(nodes + &info) }
            })
        }
    }

    /// Gives an order, and waits for its moves.
    #[track_caller]
    pub fn order(&self, request: &str) {
        self.primary(0).check(request, "OK");
        self.await_moves();
    }

    /// Until every server knows that they have ended, and has cleared what they left.
    #[track_caller]
    pub fn await_moves(&self) {
        let map = |server: &Server| {
            server
                .client()
                .call("CLUSTER SLOTS")
                .items()
                .iter()
                .map(|range| range.items()[..3].to_vec())
                .collect::<Vec<_>>()
        };
        poll(|| {
            let infos: Vec<_> = self
                .servers()
                .map(|server| server.client().pipeline(["CLUSTER INFO", "INFO cluster"]))
                .map(|infos| format!("{}{}", infos[0], infos[1]))
                .collect();
            let is_calm = |info: &String| {
                ["moves_pending", "hidden_keys", "slots_frozen"]
                    .iter()
                    .all(|name| field(info, &format!("cluster_{name}")) == Some("0"))
            };
            let is_agreed = self.servers().all(|server| map(server) == map(&self.groups[0][0]));
            if infos.iter().all(is_calm) && is_agreed { Ok(()) } else { Err(infos) }
        })
    }

    pub fn router(&self) -> Router {
        Router::new(self.servers().map(|server| server.port).collect())
    }

    /// How many each group shows.
    pub fn key_counts(&self) -> Vec<i64> {
        (0..self.groups.len()).map(|group| self.primary(group).client().call("DBSIZE").integer()).collect()
    }
}

impl Index<(usize, usize)> for Cluster {
    type Output = Server;

    fn index(&self, (group, member): (usize, usize)) -> &Server {
        &self.groups[group][member]
    }
}

impl IndexMut<(usize, usize)> for Cluster {
    fn index_mut(&mut self, (group, member): (usize, usize)) -> &mut Server {
        &mut self.groups[group][member]
    }
}

/// Sends each command where its first argument was last served.
pub struct Router {
    ports: Vec<u16>,
    owners: HashMap<u16, u16>,
    connections: HashMap<u16, Client>,
    pub patience: Duration,
    pub redirections: usize,
}

impl Router {
    pub fn new(ports: Vec<u16>) -> Router {
        Router {
            ports,
            owners: HashMap::new(),
            connections: HashMap::new(),
            patience: super::PATIENCE,
            redirections: 0,
        }
    }

    /// `None` if the connection has failed, so that the command may have run or not.
    pub fn attempt(&mut self, request: &Request) -> Option<Reply> {
        let slot = slot_of(&request.0[1]);
        for _ in 0..8 {
            let port =
                self.owners.remove(&slot).unwrap_or_else(|| self.ports[fastrand::usize(..self.ports.len())]);
            let mut client = self.connections.remove(&port).or_else(|| Client::try_connect(port).ok())?;
            client.socket().set_read_timeout(Some(self.patience)).unwrap();
            let reply = client.try_pipeline([request.clone()])?.remove(0);
            self.connections.insert(port, client);
            match reply.to_string().strip_prefix("-MOVED ") {
                Some(rest) => self.owners.insert(slot, rest.rsplit(':').next().unwrap().parse().unwrap()),
                None if matches!(reply, Reply::Error(_)) => return Some(reply),
                None => {
                    self.owners.insert(slot, port);
                    return Some(reply);
                }
            };
            self.redirections += 1;
        }
        Some(Reply::Error("too many redirections".into()))
    }

    #[track_caller]
    pub fn call(&mut self, request: impl Into<Request>) -> Reply {
        self.attempt(&request.into()).expect("a reply")
    }

    #[track_caller]
    pub fn check(&mut self, request: &str, expected: &str) {
        assert_eq!(self.call(request).to_string(), expected, "{request}");
    }
}
