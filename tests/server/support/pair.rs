//! A primary under `sync-replicas 1`, and a replica whose links can be stalled.

use super::{Client, Proxy, Server, eventually};

pub struct Pair {
    pub primary: Server,
    pub replica: Server,
    pub proxy: Proxy,
    shards: usize,
}

impl Pair {
    pub fn new(shards: usize, options: &str) -> Pair {
        let primary = Server::start_with(shards, &format!("--sync-replicas 1 {options}"));
        let (replica, proxy) = primary.proxied_replica(2);
        Pair { primary, replica, proxy, shards }
    }

    pub fn stall(&self) {
        (0..self.shards).for_each(|link| self.proxy.stall(link));
    }

    /// A new connection that has sent these, of which the last is a write, and has had it run.
    pub fn write(&self, requests: &[&str]) -> Client {
        let (before, mut c) = (self.primary.number("master_repl_offset"), self.primary.client());
        c.send_all(requests.iter().copied());
        eventually("the write has run", || self.primary.number("master_repl_offset") > before);
        c
    }
}
