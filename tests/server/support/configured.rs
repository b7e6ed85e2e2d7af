//! A server that runs from a config file, which it may rewrite, on a port that it keeps over restarts.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Client, Process, Server, fixed_port, poll};

const FILE: &str = "server.conf";
const DATA: &str = "data";

pub struct Configured {
    server: Server,
    program: fn() -> Command,
    arguments: &'static [&'static str],
    home: TempDir,
}

/// In memory unless `TMPDIR` is set, as a sync on a busy disk outlasts the tests' short Sentinel timers.
fn new_home() -> TempDir {
    let in_memory = || TempDir::new_in("/dev/shm").ok();
    std::env::var_os("TMPDIR").is_none().then(in_memory).flatten().unwrap_or_else(|| TempDir::new().unwrap())
}

impl Configured {
    /// `arguments` follow the file's name.
    pub fn start(program: fn() -> Command, arguments: &'static [&'static str], lines: &str) -> Configured {
        let (home, port) = (new_home(), fixed_port());
        let (path, data) = (home.path().join(FILE), home.path().join(DATA));
        fs::create_dir(&data).unwrap();
        fs::write(&path, format!("bind 127.0.0.1\nport {port}\ndir {data:?}\n{lines}\n")).unwrap();
        let mut command = program();
        command.arg(path).args(arguments);
        let server = Server { port, process: Process::spawn(command) };
        poll(|| Client::try_connect(port));
        Configured { server, program, arguments, home }
    }

    pub fn config_file(&self) -> String {
        fs::read_to_string(self.home.path().join(FILE)).unwrap()
    }

    pub fn data_file(&self, name: &str) -> PathBuf {
        self.home.path().join(DATA).join(name)
    }

    pub fn kill(&mut self) {
        self.server.process.kill();
    }

    #[allow(dead_code, reason = "only tests/partitions calls it")]
    #[track_caller]
    pub fn await_clean_exit(&mut self) {
        assert!(self.server.process.await_exit().success());
    }

    pub fn kill_and_erase_data(&mut self) {
        self.kill();
        fs::remove_dir_all(self.home.path().join(DATA)).unwrap();
        fs::create_dir(self.home.path().join(DATA)).unwrap();
    }

    /// Kills it if it still runs. Returns once it listens, when it may still be loading.
    pub fn start_again(&mut self) {
        let mut command = (self.program)();
        command.arg(self.home.path().join(FILE)).args(self.arguments);
        self.kill();
        // The kernel closes a ring's sockets a moment after its process has gone.
        poll(|| Client::try_connect(self.port).err().ok_or("the port is still open"));
        self.server.process.respawn(command);
        poll(|| Client::try_connect(self.port));
    }
}

impl Deref for Configured {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
