//! A network namespace for each host, on a bridge in one more. A wrong MAC address for a neighbour drops one direction.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Command, Stdio};
use std::{panic, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Direction, HOSTS, Host, Network};

const NOBODYS_MAC: &str = "02:00:00:00:00:ff";
const HUB_IP: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 100);

fn ip_of(host: Host) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, host as u8 + 1)
}

fn mac_of(host: Host) -> String {
    format!("02:00:00:00:00:{:02x}", host + 1)
}

fn neighbour(host: Host, mac: &str) -> String {
    format!("neighbour replace {} lladdr {mac} dev eth0 nud permanent\n", ip_of(host))
}

/// Gives `ip` one command on each line.
fn run_ip(lines: &str) -> Result<(), String> {
    let mut command = Command::new("ip");
    command.args(["-batch", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let output = command.spawn().and_then(|mut child| {
        child.stdin.take().unwrap().write_all(lines.as_bytes())?;
        child.wait_with_output()
    });
    match output {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!("ip: {}", String::from_utf8_lossy(&output.stderr).trim())),
        Err(error) => Err(format!("ip: {error}")),
    }
}

pub struct Namespace(File);

impl Namespace {
    /// Its name is removed at once, so that it goes with its last user however the test ends.
    fn new() -> Result<Namespace, String> {
        let name = format!("quorate-{}-{:x}", process::id(), fastrand::u64(..));
        run_ip(&format!("netns add {name}\n"))?;
        let file = File::open(format!("/var/run/netns/{name}"));
        run_ip(&format!("netns delete {name}\n"))?;
        file.map(Namespace).map_err(|error| format!("{name}: {error}"))
    }

    pub fn enter(&self) {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            self.enter();
            work()
        };
        thread::scope(|scope| scope.spawn(enter_and_work).join())
            .unwrap_or_else(|why| panic::resume_unwind(why))
    }

    fn configure(&self, lines: &str) -> Result<(), String> {
        self.within(|| run_ip(lines))
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }
}

pub struct Namespaces {
    /// Holds the bridge and the clients.
    pub hub: Namespace,
    hosts: Vec<Namespace>,
    dropped: Vec<Direction>,
}

impl Namespaces {
    pub fn new() -> Result<Namespaces, String> {
        let hub = Namespace::new()?;
        // A bridge with no address of its own changes it as ports are added.
        hub.configure(&format!(
            "link add hub address 02:00:00:00:00:64 type bridge
             address add {HUB_IP}/24 dev hub
             link set hub up\n"
        ))?;
        let attach = |host| {
            let namespace = Namespace::new()?;
            let (mac, ip, path) = (mac_of(host), ip_of(host), namespace.path());
            hub.configure(&format!(
                "link add port{host} type veth peer name eth0 address {mac} netns {path}
                 link set port{host} master hub up\n"
            ))?;
            namespace
                .configure(&format!("link set lo up\naddress add {ip}/24 dev eth0\nlink set eth0 up\n"))?;
            Ok(namespace)
        };
        let hosts = HOSTS.into_iter().map(attach).collect::<Result<_, String>>()?;
        Ok(Namespaces { hub, hosts, dropped: Vec::new() })
    }
}

impl Network for Namespaces {
    fn ip(&self, host: Host) -> Ipv4Addr {
        ip_of(host)
    }

    fn namespace(&self, host: Host) -> Option<&Namespace> {
        Some(&self.hosts[host])
    }

    fn settings(&self, host: Host) -> String {
        format!("bind {} 127.0.0.1\nprotected-mode no", ip_of(host))
    }

    fn publish(&mut self, member: Host, port: u16) -> SocketAddr {
        (ip_of(member), port).into()
    }

    fn path_to_arbiter(&mut self, _: Host, port: u16) -> SocketAddr {
        (ip_of(super::ARBITER), port).into()
    }

    fn drop_only(&mut self, directions: &[Direction]) {
        for (from, namespace) in self.hosts.iter().enumerate() {
            let change = |to| match (self.dropped.contains(&(from, to)), directions.contains(&(from, to))) {
                (false, true) => Some(neighbour(to, NOBODYS_MAC)),
                (true, false) => Some(neighbour(to, &mac_of(to))),
                _ => None,
            };
            let changes: String = HOSTS.into_iter().filter_map(change).collect();
            if !changes.is_empty() {
                namespace.configure(&changes).unwrap();
            }
        }
        self.dropped = directions.into();
    }
}
