//! A real etcd of one or several members, at ports that they keep across restarts. Dropping it kills it.

use std::net::Ipv4Addr;
use std::process::Command;

use rcgen::{CertificateParams, DistinguishedName, DnType, SanType};
use tempfile::TempDir;

use super::server::peer_program;
use super::{Authority, Process, fixed_port, poll};

#[derive(Clone, Copy)]
pub struct EtcdSetup {
    pub members: usize,
    pub ip: Ipv4Addr,
    pub quota: usize,
    pub has_tls: bool,
    /// Needs `has_tls`.
    pub wants_client_certificate: bool,
    /// That of the one user, `root`.
    pub password: Option<&'static str>,
}

impl Default for EtcdSetup {
    fn default() -> EtcdSetup {
        let ip = Ipv4Addr::LOCALHOST;
        EtcdSetup {
            members: 1,
            ip,
            quota: 1 << 30,
            has_tls: false,
            wants_client_certificate: false,
            password: None,
        }
    }
}

pub struct Etcd {
    /// To kill, pause or resume one of them.
    pub members: Vec<Process>,
    /// With TLS. It has issued `etcd` and `etcd-client`.
    pub authority: Option<Authority>,
    setup: EtcdSetup,
    ports: Vec<Ports>,
}

struct Ports {
    client: u16,
    peer: u16,
}

pub struct EtcdSnapshot(TempDir);

impl EtcdSnapshot {
    fn path(&self) -> String {
        self.0.path().join("snapshot.db").to_str().unwrap().into()
    }
}

const DATA_DIR: &str = "data";

fn program(name: &str, options: &str) -> Command {
    let mut command = peer_program("QUORATE_ETCD_DIR", "etcd", name);
    command.args(options.split_whitespace());
    command
}

fn stdout_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().expect("the program starts");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn authority_for(ip: Ipv4Addr) -> Authority {
    let authority = Authority::new();
    let adjust = |params: &mut CertificateParams| {
        params.subject_alt_names.push(SanType::IpAddress(ip.into()));
        // Once logins are on, the gateway turns away a certificate that has a common name.
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "tests");
    };
    ["etcd", "etcd-client"].into_iter().for_each(|name| authority.issue(name, adjust));
    authority
}

impl Etcd {
    pub fn start() -> Etcd {
        Etcd::start_with(EtcdSetup::default())
    }

    pub fn trio() -> Etcd {
        Etcd::start_with(EtcdSetup { members: 3, ..EtcdSetup::default() })
    }

    pub fn start_with(setup: EtcdSetup) -> Etcd {
        let ports = (0..setup.members).map(|_| Ports { client: fixed_port(), peer: fixed_port() }).collect();
        let authority = setup.has_tls.then(|| authority_for(setup.ip));
        let mut etcd = Etcd { members: Vec::new(), authority, setup, ports };
        etcd.members = (0..setup.members).map(|member| Process::spawn(etcd.command(member))).collect();
        etcd.await_service();
        etcd.require_login();
        etcd
    }

    pub fn port(&self, member: usize) -> u16 {
        self.ports[member].client
    }

    pub fn endpoint(&self, member: usize) -> String {
        let scheme = if self.setup.has_tls { "https" } else { "http" };
        format!("{scheme}://{}:{}", self.setup.ip, self.port(member))
    }

    /// With commas between them.
    pub fn endpoints(&self) -> String {
        (0..self.setup.members).map(|member| self.endpoint(member)).collect::<Vec<_>>().join(",")
    }

    /// All that a Quorate needs to reach it and log in.
    pub fn options(&self) -> String {
        let mut options = format!("--etcd {}", self.endpoints());
        options += &self.client_files(["etcd-ca-cert-file", "etcd-cert-file", "etcd-key-file"]);
        if let Some(password) = self.setup.password {
            options += &format!(" --etcd-user root --etcd-password {password}");
        }
        options
    }

    pub fn kill(&mut self) {
        self.members.iter_mut().for_each(Process::kill);
    }

    pub fn freeze(&self) {
        self.members.iter().for_each(Process::pause);
    }

    pub fn thaw(&self) {
        self.members.iter().for_each(Process::resume);
    }

    /// Kills it if it still runs. It does not wait for service, as there may be no quorum.
    pub fn restart_member(&mut self, member: usize) {
        let command = self.command(member);
        self.members[member].respawn(command);
    }

    pub fn restart(&mut self) {
        (0..self.setup.members).for_each(|member| self.restart_member(member));
        self.await_service();
    }

    /// Restarts it with no keys and with its revisions counted afresh.
    pub fn wipe(&mut self) {
        self.remove_data();
        self.restart();
        self.require_login();
    }

    pub fn snapshot(&self) -> EtcdSnapshot {
        let snapshot = EtcdSnapshot(TempDir::new().unwrap());
        self.control(&["snapshot", "save", &snapshot.path()]);
        snapshot
    }

    /// Restarts it with the keys and the revision of the snapshot.
    pub fn restore(&mut self, snapshot: &EtcdSnapshot) {
        self.remove_data();
        for (member, process) in self.members.iter().enumerate() {
            let options = format!("snapshot restore {} {}", snapshot.path(), self.identity(member));
            stdout_of(program("etcdctl", &options).current_dir(&process.dir)).unwrap();
        }
        self.restart();
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Option<String> {
        let listing = self.control(&["get", key]);
        Some(listing.strip_prefix(key)?.strip_prefix('\n')?.strip_suffix('\n')?.into())
    }

    #[track_caller]
    pub fn put(&self, key: &str, value: &str) {
        self.control(&["put", "--", key, value]);
    }

    /// Writes to it until it raises the alarm of a full quota.
    pub fn fill(&self) {
        let mut put = program(
            "etcdctl",
            &format!("--endpoints {} put filler {}", self.endpoint(0), "x".repeat(100_000)),
        );
        poll(|| {
            stdout_of(&mut put).err().filter(|error| error.contains("space exceeded")).ok_or("it has room")
        });
    }

    #[track_caller]
    pub fn delete(&self, key: &str) {
        self.control(&["del", key]);
    }

    #[track_caller]
    pub fn await_service(&self) {
        self.get("any");
    }

    /// Runs `etcdctl` against each member in turn until one serves it, and gives what it printed.
    #[track_caller]
    pub fn control(&self, words: &[&str]) -> String {
        let mut options = self.client_files(["cacert", "cert", "key"]);
        options.extend(self.setup.password.map(|password| format!(" --user root:{password}")));
        // A login takes etcd long on purpose, and on a busy machine would never end within a short wait.
        let (dial, command) = if self.setup.password.is_some() { (20, 20) } else { (1, 2) };
        options += &format!(" --dial-timeout {dial}s --command-timeout {command}s");
        let mut members = (0..self.setup.members).cycle();
        poll(|| {
            let endpoint = self.endpoint(members.next().unwrap());
            let options = format!("--endpoints {endpoint} {options}");
            stdout_of(program("etcdctl", &options).args(words))
        })
    }

    /// The files that a client needs for TLS, as options of these names.
    fn client_files(&self, names: [&str; 3]) -> String {
        let Some(authority) = &self.authority else { return String::new() };
        let files = names.into_iter().zip(["ca.crt", "etcd-client.crt", "etcd-client.key"]);
        let files = files.take(if self.setup.wants_client_certificate { 3 } else { 1 });
        files.map(|(name, file)| format!(" --{name} {}", authority.path(file))).collect()
    }

    fn require_login(&self) {
        let Some(password) = self.setup.password else { return };
        self.control(&["user", "add", &format!("root:{password}")]);
        self.control(&["auth", "enable"]);
    }

    fn remove_data(&mut self) {
        self.kill();
        for member in &self.members {
            std::fs::remove_dir_all(member.dir.path().join(DATA_DIR)).unwrap();
        }
    }

    fn peer_url(&self, member: usize) -> String {
        format!("http://{}:{}", self.setup.ip, self.ports[member].peer)
    }

    /// The options that a start and a restore have in common.
    fn identity(&self, member: usize) -> String {
        let all: Vec<_> =
            (0..self.setup.members).map(|one| format!("m{one}={}", self.peer_url(one))).collect();
        format!(
            "--name m{member} --data-dir {DATA_DIR} --initial-advertise-peer-urls {} --initial-cluster {}",
            self.peer_url(member),
            all.join(",")
        )
    }

    fn command(&self, member: usize) -> Command {
        let (identity, client, peer) = (self.identity(member), self.endpoint(member), self.peer_url(member));
        // A lone member starts to serve only after an election, which it cannot lose.
        let election_ms = if self.setup.members == 1 { 100 } else { 500 };
        let mut options = format!(
            "{identity} --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer}
             --election-timeout {election_ms} --heartbeat-interval {} --unsafe-no-fsync --bcrypt-cost 4
             --quota-backend-bytes {}",
            election_ms / 5, self.setup.quota
        );
        if let Some(authority) = &self.authority {
            let [cert, key, ca] = ["etcd.crt", "etcd.key", "ca.crt"].map(|file| authority.path(file));
            options += &format!(" --cert-file {cert} --key-file {key}");
            if self.setup.wants_client_certificate {
                options += &format!(" --client-cert-auth --trusted-ca-file {ca}");
            }
        }
        program("etcd", &options)
    }
}
