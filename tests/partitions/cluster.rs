//! Three servers on hosts of their own, and what fails them over on a fourth: etcd, or three Sentinels.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use crate::network::{ARBITER, Host, MEMBERS, Network, Way};
use crate::support::server::{field, peer_program};
use crate::support::*;

const POLL_PERIOD: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Quorate,
    Redis,
}

enum Arbiter {
    Etcd(#[allow(dead_code, reason = "it runs until it is dropped")] Box<Etcd>),
    Sentinels(Box<[Sentinel; 3]>),
}

pub struct Cluster {
    pub product: Product,
    /// How long a primary may be silent.
    pub timeout: Duration,
    pub servers: Vec<Configured>,
    arbiter: Arbiter,
    pub network: Box<dyn Network>,
    /// Of the process that each member had before its present one.
    earlier_output: [String; 3],
}

fn chosen_quorate() -> Command {
    let Some(path) = std::env::var_os("PARTITION_PROGRAM") else { return quorate("") };
    Command::new(std::fs::canonicalize(path).expect("PARTITION_PROGRAM names a file"))
}

fn redis() -> Command {
    peer_program("QUORATE_REDIS8_DIR", "redis8", "redis-server")
}

fn start_group(network: &mut Box<dyn Network>, timeout_ms: u128, common: &str) -> (Vec<Configured>, Arbiter) {
    let setup = EtcdSetup { ip: network.ip(ARBITER), ..EtcdSetup::default() };
    let etcd = network.on(ARBITER, || Etcd::start_with(setup));
    let start = |member| {
        let (endpoint, settings) = (network.path_to_arbiter(member, etcd.port(0)), network.settings(member));
        let lines = format!(
            "{settings}\n{common}\nshards 2\netcd http://{endpoint}\ngroup orders\ngroup-timeout {timeout_ms}"
        );
        let server = network.on(member, || Configured::start(chosen_quorate, &[], &lines));
        network.publish(member, server.port);
        server
    };
    (MEMBERS.map(start).into(), Arbiter::Etcd(etcd.into()))
}

fn start_redis(network: &mut Box<dyn Network>, timeout_ms: u128, common: &str) -> (Vec<Configured>, Arbiter) {
    let mut primary = None;
    let start = |member| {
        let mut lines = format!("{}\n{common}\nrepl-diskless-sync-delay 0", network.settings(member));
        lines.extend(primary.as_ref().map(|primary| format!("\nreplicaof {primary}")));
        let server = network.on(member, || Configured::start(redis, &[], &lines));
        let address = network.publish(member, server.port);
        primary.get_or_insert(format!("{} {}", address.ip(), address.port()));
        server
    };
    let servers = MEMBERS.map(start).into();
    let lines = format!(
        "{}\nsentinel monitor main {} 2\nsentinel down-after-milliseconds main {timeout_ms}
         sentinel failover-timeout main 4000",
        network.settings(ARBITER),
        primary.unwrap()
    );
    let sentinels = network.on(ARBITER, || {
        let sentinels = [(); 3].map(|()| Sentinel(Configured::start(redis, &["--sentinel"], &lines)));
        sentinels.iter().for_each(Sentinel::hurry);
        sentinels
    });
    (servers, Arbiter::Sentinels(sentinels.into()))
}

impl Cluster {
    /// The calling thread joins its network for good.
    pub fn start(product: Product, way: Way, timeout: Duration, has_logs: bool) -> Cluster {
        let mut network = way.join();
        let common = format!("save \"\"\nappendonly {}", if has_logs { "yes" } else { "no" });
        let (servers, arbiter) = match product {
            Product::Quorate => start_group(&mut network, timeout.as_millis(), &common),
            Product::Redis => start_redis(&mut network, timeout.as_millis(), &common),
        };
        Cluster { product, timeout, servers, arbiter, network, earlier_output: Default::default() }
    }

    /// For clients.
    pub fn address(&self, member: Host) -> SocketAddr {
        (self.network.ip(member), self.servers[member].port).into()
    }

    pub fn restart(&mut self, member: Host) {
        let server = &mut self.servers[member];
        self.earlier_output[member] = server.process.output();
        self.network.on(member, || server.start_again());
    }

    /// Asks for a planned switch.
    pub fn switch(&self, primary: Host) {
        match &self.arbiter {
            Arbiter::Etcd(_) => assert_eq!(self.ask(primary, "FAILOVER"), Ok(Reply::Status("OK".into()))),
            Arbiter::Sentinels(sentinels) => self.network.on(ARBITER, || sentinels[0].fail_over()),
        }
    }

    /// Waits until it could survive the next fault, and gives the primary.
    pub fn await_whole(&self) -> Host {
        if let Arbiter::Sentinels(sentinels) = &self.arbiter {
            self.network.on(ARBITER, || await_agreement(&sentinels[..], 2, |_| true));
        }
        poll_every(POLL_PERIOD, PATIENCE * 2, || self.primary_if_whole().ok_or_else(|| self.describe()))
    }

    /// Waits until all three hold the same list.
    pub fn common_list(&self, key: &str) -> Vec<u64> {
        poll_every(POLL_PERIOD, PATIENCE, || {
            match MEMBERS.map(|member| self.ask(member, &format!("LRANGE {key} 0 -1"))) {
                [Ok(one @ Reply::Array(_)), Ok(two), Ok(three)] if one == two && two == three => {
                    Ok(one.items().iter().map(|id| id.integer() as u64).collect())
                }
                copies => Err(copies.map(|copy| copy.map(|list| list.to_string()))),
            }
        })
    }

    pub fn latest_output(&self) -> String {
        let of = |member: Host| {
            let output = self.earlier_output[member].clone() + &self.servers[member].process.output();
            let lines: Vec<_> = output.lines().collect();
            format!("--- member {member}\n{}\n", lines[lines.len().saturating_sub(30)..].join("\n"))
        };
        MEMBERS.map(of).concat()
    }

    fn primary_if_whole(&self) -> Option<Host> {
        let infos =
            MEMBERS.map(|member| self.ask(member, "INFO replication group").map(|info| info.to_string()));
        let says = |member: Host, name, value| {
            infos[member].as_ref().is_ok_and(|info| field(info, name) == Some(value))
        };
        let primary = MEMBERS.into_iter().find(|&member| says(member, "role", "master"))?;
        let is_whole = says(primary, "connected_slaves", "2")
            && MEMBERS
                .into_iter()
                .all(|member| member == primary || says(member, "master_link_status", "up"))
            && (self.product == Product::Redis
                || says(primary, "group_voters", "2")
                    && ["group_writable", "group_etcd_up"].into_iter().all(|name| says(primary, name, "1")));
        is_whole.then_some(primary)
    }

    /// What each member says of its place.
    fn describe(&self) -> [Result<String, String>; 3] {
        let request = if self.product == Product::Quorate { "GROUP STATUS" } else { "ROLE" };
        MEMBERS.map(|member| self.ask(member, request).map(|reply| reply.to_string()))
    }

    fn ask(&self, member: Host, request: &str) -> Result<Reply, String> {
        let socket = TcpStream::connect(self.address(member)).map_err(|error| error.to_string())?;
        Ok(Client::over(socket).try_pipeline([request]).ok_or("it hangs up")?.remove(0))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (member, output) in self.earlier_output.iter().enumerate() {
                eprintln!("--- member {member} before its last restart\n{output}");
            }
        }
    }
}
