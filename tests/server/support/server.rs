//! A running Quorate, Redis or Valkey on a free port. Dropping it kills it.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use super::{Client, Process, Proxy, poll, quorate, redis_program};

pub struct Server {
    pub port: u16,
    pub process: Process,
}

/// Below those that the system gives to connections.
const FIXED_PORTS: Range<u16> = 20_000..32_000;

/// A free port that nothing else in this run will be given.
pub fn fixed_port() -> u16 {
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    let candidate =
        || (std::process::id() as usize * 499 + TAKEN.fetch_add(1, Ordering::Relaxed)) % FIXED_PORTS.len();
    let mut ports = std::iter::repeat_with(|| FIXED_PORTS.start + candidate() as u16);
    // Binding it to find out would let a child that is being started meanwhile hold it for a moment.
    ports.find(|&port| TcpStream::connect(("127.0.0.1", port)).is_err()).unwrap()
}

/// With their contents, at any depth.
pub fn files_in(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                [(path.clone(), std::fs::read(path).unwrap())].into()
            }
        })
        .collect()
}

/// A test's load is light, and would otherwise never cross shards.
const SPREAD: &str = "--always-spread yes";

#[track_caller]
fn await_port(process: &mut Process) -> u16 {
    let rest = process.await_output("Ready to accept connections on 127.0.0.1:").expect("it starts");
    rest.split(' ').next().unwrap().parse().unwrap()
}

impl Server {
    pub fn start(shards: usize) -> Server {
        Server::start_with(shards, "")
    }

    pub fn start_with(shards: usize, options: &str) -> Server {
        Server::run(quorate(&format!("--port 0 --shards {shards} {SPREAD} {options}")))
    }

    /// A Quorate with just the arguments that `command` has.
    pub fn run(command: Command) -> Server {
        let mut process = Process::spawn(command);
        Server { port: await_port(&mut process), process }
    }

    /// On a port that it can take again after a restart.
    pub fn start_at_fixed_port(shards: usize, options: &str) -> Server {
        Server::run(quorate(&format!("--port {} --shards {shards} {SPREAD} {options}", fixed_port())))
    }

    /// Kills it if it still runs, and starts it again on the same files: on the same port if that is a fixed one.
    pub fn restart(&mut self, shards: usize, options: &str) {
        let port = if FIXED_PORTS.contains(&self.port) { self.port } else { 0 };
        self.process.respawn(quorate(&format!("--port {port} --shards {shards} {SPREAD} {options}")));
        self.port = await_port(&mut self.process);
    }

    /// The same, without its files.
    pub fn restart_empty(&mut self, shards: usize, options: &str) {
        self.process.kill();
        std::fs::remove_dir_all(self.path("")).unwrap();
        std::fs::create_dir(self.path("")).unwrap();
        self.restart(shards, options);
    }

    /// Sends SIGTERM, and waits for a clean exit.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.await_exit().success());
    }

    /// Starts it again, expects that to fail without changing a file, and gives the message.
    #[track_caller]
    pub fn fail_to_restart(&mut self, options: &str) -> String {
        self.process.kill();
        let before = files_in(&self.path(""));
        self.process.respawn(quorate(&format!("--port 0 {options}")));
        assert_eq!(self.process.await_exit().code(), Some(1));
        assert!(files_in(&self.path("")) == before, "the files have changed");
        self.process.output().lines().last().unwrap().into()
    }

    /// Runs BGREWRITEAOF to its end.
    pub fn compact(&self) {
        // It is refused during an automatic compaction, which may begin at any moment.
        self.client().check_eventually("BGREWRITEAOF", "Background append only file rewriting started");
        self.await_info("aof_rewrite_in_progress", "0");
        assert_eq!(self.info("aof_last_bgrewrite_status"), "ok");
    }

    /// A file in its data directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.process.dir.path().join(name)
    }

    /// Redis 7.2, the oldest that we test with.
    pub fn redis() -> Server {
        let redis = Server::peer(|| redis_program("redis-server", ""));
        assert!(redis.info("redis_version").starts_with("7.2."), "QUORATE_REDIS_DIR must hold Redis 7.2");
        redis
    }

    pub fn redis_8() -> Server {
        let redis = Server::peer(|| peer_program("QUORATE_REDIS8_DIR", "redis8", "redis-server"));
        assert!(redis.info("redis_version").starts_with("8.8."), "QUORATE_REDIS8_DIR must hold Redis 8.8");
        redis
    }

    pub fn valkey() -> Server {
        let valkey = Server::peer(|| peer_program("QUORATE_VALKEY_DIR", "valkey", "valkey-server"));
        assert!(valkey.info("valkey_version").starts_with("9.1."), "QUORATE_VALKEY_DIR must hold Valkey 9.1");
        valkey
    }

    /// Redis 7.2, Redis 8.8 and Valkey, each started with these options.
    pub fn peers(options: &str) -> impl Iterator<Item = Server> {
        let programs = [
            ("QUORATE_REDIS_DIR", "redis", "redis-server"),
            ("QUORATE_REDIS8_DIR", "redis8", "redis-server"),
            ("QUORATE_VALKEY_DIR", "valkey", "valkey-server"),
        ];
        programs.into_iter().map(move |(variable, peer, name)| {
            Server::peer(|| {
                let mut command = peer_program(variable, peer, name);
                command.args(options.split_whitespace());
                command
            })
        })
    }

    pub fn peer(program: impl Fn() -> Command) -> Server {
        // It cannot pick a port itself, and a free one may be taken before it binds.
        let attempt = |_| {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let mut command = program();
            command.args(["--port", &port.to_string(), "--bind", "127.0.0.1", "--save", ""]);
            // So that it checks all of a payload, and not only what it needs at once.
            command.args(["--sanitize-dump-payload", "yes"]);
            let mut process = Process::spawn(command);
            process.await_output("Ready to accept connections").map(|_| Server { port, process })
        };
        (0..5).find_map(attempt).expect("the peer starts")
    }

    /// A new replica of this server that has finished its sync.
    pub fn replica(&self, shards: usize) -> Server {
        self.replica_at(self.port, shards)
    }

    /// The same, with its links through a proxy.
    pub fn proxied_replica(&self, shards: usize) -> (Server, Proxy) {
        let proxy = Proxy::to(self);
        (self.replica_at(proxy.port, shards), proxy)
    }

    fn replica_at(&self, port: u16, shards: usize) -> Server {
        let replica = Server::start_with(shards, &format!("--replicaof 127.0.0.1 {port}"));
        self.await_replica(&replica);
        replica
    }

    /// Waits until `replica` is online here and has acknowledged everything.
    #[track_caller]
    pub fn await_replica(&self, replica: &Server) {
        let mut client = self.client();
        poll(|| {
            let info = client.call("INFO replication").to_string();
            let offset = field(&info, "master_repl_offset").unwrap();
            let line = format!("port={},state=online,offset={offset},", replica.port);
            if info.contains(&line) { Ok(()) } else { Err(info) }
        });
        replica.await_info("master_link_status", "up");
    }

    pub fn follow(&self, port: u16) {
        self.check(&format!("REPLICAOF 127.0.0.1 {port}"), "OK");
    }

    pub fn promote(&self) {
        self.check("REPLICAOF NO ONE", "OK");
        self.await_info("role", "master");
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port)
    }

    /// A connection that `shard` serves. Its writes to that shard's keys are sure to take that shard's link.
    ///
    /// Connections are dealt to the shards in turn, so nobody else may connect meanwhile.
    pub fn client_on(&self, shard: usize) -> Client {
        loop {
            let mut client = self.client();
            let info = client.call("INFO server stats").to_string();
            let number = |name| field(&info, name).unwrap().parse::<usize>().unwrap();
            assert!(shard < number("shards"));
            if (number("total_connections_received") - 1) % number("shards") == shard {
                return client;
            }
        }
    }

    /// On a new connection.
    #[track_caller]
    pub fn check(&self, request: &str, expected: &str) {
        self.client().check(request, expected);
    }

    #[track_caller]
    pub fn info(&self, name: &str) -> String {
        let info = self.client().call("INFO ALL").to_string();
        field(&info, name).unwrap_or_else(|| panic!("no {name} in {info}")).to_owned()
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> i64 {
        self.info(name).parse().expect("a number")
    }

    #[track_caller]
    pub fn await_info(&self, name: &str, expected: &str) {
        let mut client = self.client();
        // A change of role closes connections.
        let mut info = || {
            let replies = client.try_pipeline(["INFO"]);
            replies.map_or_else(
                || {
                    client = self.client();
                    String::new()
                },
                |replies| replies[0].to_string(),
            )
        };
        poll(|| match field(&info(), name) {
            Some(value) if value == expected => Ok(()),
            value => Err(format!("{name} is {value:?}, not {expected}")),
        });
    }

    /// How many full and partial syncs it has granted.
    pub fn syncs(&self) -> (i64, i64) {
        (self.number("sync_full"), self.number("sync_partial_ok"))
    }
}

/// From the directory that `variable` names, or else from where tests/run installs the peer.
pub fn peer_program(variable: &str, peer: &str, name: &str) -> Command {
    let installed = || Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("target/peers/{peer}/bin"));
    let path = std::env::var_os(variable).map_or_else(installed, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing: use tests/run, or set {variable}", path.display());
    Command::new(path)
}

pub fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}
