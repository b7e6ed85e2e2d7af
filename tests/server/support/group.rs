//! Real members of one group, with their etcd. Each keeps its port and its files across restarts.

use std::ops::{Index, IndexMut};

use super::server::field;
use super::{Client, Etcd, Server, poll};

pub struct Group {
    pub members: Vec<Server>,
    pub etcd: Etcd,
    /// Those of every member.
    pub options: String,
}

impl Group {
    pub const NAME: &str = "orders";
    pub const KEY: &str = "/quorate/groups/orders";
    const SHARDS: usize = 2;

    /// Returns once the first member is the primary, and all others are voters.
    pub fn start(size: usize, options: &str) -> Group {
        Group::start_on(Etcd::start(), size, options)
    }

    pub fn start_on(etcd: Etcd, size: usize, options: &str) -> Group {
        let mut group = Group::unfounded(etcd, options);
        group.add("");
        group[0].await_info("group_primary_up", "1");
        (1..size).for_each(|_| _ = group.add(""));
        group.await_voters(0, size - 1);
        (0..size).for_each(|member| group.await_stored_voters(member, size - 1));
        group
    }

    /// The primary is the first to know of a change of voters. Until others do, they would rightly wait for it if it died.
    #[track_caller]
    pub fn await_stored_voters(&self, member: usize, count: usize) {
        self[member].await_info("group_voters", &count.to_string());
        poll(|| {
            // One that stores nothing has no file.
            let Ok(file) = std::fs::read(self[member].path("quorate-member")) else { return Ok(()) };
            let file: serde_json::Value = serde_json::from_slice(&file).unwrap();
            let voters = file["membership"]["record"]["reign"]["terms"]["voters"].as_array().map(Vec::len);
            if voters == Some(count) { Ok(()) } else { Err(voters) }
        })
    }

    pub fn unfounded(etcd: Etcd, options: &str) -> Group {
        let options = format!("{} --group {} --group-timeout 1000 {options}", etcd.options(), Group::NAME);
        Group { members: Vec::new(), etcd, options }
    }

    /// Starts another server with the group's options and these, and gives its index.
    pub fn add(&mut self, options: &str) -> usize {
        self.members.push(Server::start_at_fixed_port(Group::SHARDS, &format!("{} {options}", self.options)));
        self.members.len() - 1
    }

    /// Kills it if it still runs.
    pub fn restart(&mut self, member: usize) {
        self.members[member].restart(Group::SHARDS, &self.options);
    }

    pub fn restart_empty(&mut self, member: usize) {
        self.members[member].restart_empty(Group::SHARDS, &self.options);
    }

    /// Waits until one of these members takes writes, and gives its index. None of them may be paused.
    #[track_caller]
    pub fn await_primary(&self, among: &[usize]) -> usize {
        poll(|| {
            let infos = among.iter().map(|&member| {
                let replies = Client::try_connect(self[member].port)
                    .ok()
                    .and_then(|mut client| client.try_pipeline(["INFO"]));
                (member, replies.map_or_else(String::new, |replies| replies[0].to_string()))
            });
            let infos: Vec<_> = infos.collect();
            let is_primary = |info: &str| {
                (field(info, "role"), field(info, "group_writable")) == (Some("master"), Some("1"))
            };
            let stoppages = || {
                infos
                    .iter()
                    .map(|(_, info)| field(info, "group_stopped_cause").map(String::from))
                    .collect::<Vec<_>>()
            };
            infos.iter().find(|(_, info)| is_primary(info)).map(|&(member, _)| member).ok_or_else(stoppages)
        })
    }

    /// Waits until that many replicas confirm the primary's writes, and no others are voters.
    #[track_caller]
    pub fn await_voters(&self, primary: usize, count: usize) {
        self[primary].await_info("group_voters", &count.to_string());
        self[primary].client().check_eventually(format!("WAIT {count} 10"), &count.to_string());
    }

    pub fn address(&self, member: usize) -> String {
        format!("127.0.0.1:{}", self[member].port)
    }
}

impl Index<usize> for Group {
    type Output = Server;

    fn index(&self, member: usize) -> &Server {
        &self.members[member]
    }
}

impl IndexMut<usize> for Group {
    fn index_mut(&mut self, member: usize) -> &mut Server {
        &mut self.members[member]
    }
}
