//! Four hosts, between which traffic can be dropped in silence. Clients reach every host whatever is dropped.

mod namespaces;
mod proxies;

use std::net::{Ipv4Addr, SocketAddr};

use namespaces::{Namespace, Namespaces};
use proxies::Proxies;

pub type Host = usize;
pub const MEMBERS: [Host; 3] = [0, 1, 2];
/// Runs etcd, or the Sentinels.
pub const ARBITER: Host = 3;
pub const HOSTS: [Host; 4] = [0, 1, 2, ARBITER];

/// From the first host to the second.
pub type Direction = (Host, Host);

/// Every direction from one of `sources` to a host that is not among them.
pub fn out_of(sources: &[Host]) -> Vec<Direction> {
    let others = || HOSTS.into_iter().filter(|host| !sources.contains(host));
    sources.iter().flat_map(|&from| others().map(move |to| (from, to))).collect()
}

pub fn reversed(directions: &[Direction]) -> Vec<Direction> {
    directions.iter().map(|&(from, to)| (to, from)).collect()
}

pub fn both_ways(directions: &[Direction]) -> Vec<Direction> {
    [directions, &reversed(directions)].concat()
}

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Namespaces,
    Proxies,
}

impl Way {
    pub fn best() -> Way {
        match Namespaces::new() {
            Ok(_) => Way::Namespaces,
            Err(why) => {
                println!("proxies stand in for network namespaces: {why}");
                Way::Proxies
            }
        }
    }

    /// The calling thread, and those that it starts, become the network's clients for good.
    pub fn join(self) -> Box<dyn Network> {
        match self {
            Way::Namespaces => {
                let namespaces = Namespaces::new().unwrap();
                namespaces.hub.enter();
                Box::new(namespaces)
            }
            Way::Proxies => Box::new(Proxies::new()),
        }
    }
}

pub trait Network: Sync {
    /// Where clients find the host.
    fn ip(&self, host: Host) -> Ipv4Addr;

    fn namespace(&self, host: Host) -> Option<&Namespace>;

    /// Lines for the config file of a server or a Sentinel on the host.
    fn settings(&self, host: Host) -> String;

    /// Where other hosts find the member that listens on `port`.
    fn publish(&mut self, member: Host, port: u16) -> SocketAddr;

    /// Where the member finds what listens on the arbiter's `port`.
    fn path_to_arbiter(&mut self, member: Host, port: u16) -> SocketAddr;

    /// Drops these directions, and no others.
    fn drop_only(&mut self, directions: &[Direction]);
}

impl dyn Network {
    /// The processes that `work` starts and the sockets that it opens belong to the host.
    pub fn on<T: Send>(&self, host: Host, work: impl FnOnce() -> T + Send) -> T {
        match self.namespace(host) {
            Some(namespace) => namespace.within(work),
            None => work(),
        }
    }
}
