//! etcd and servers as child processes on loopback, and a client that writes to whichever takes it.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use quorate::config::Config;
use quorate::runtime::{Event, StartError};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::{ask, check_options, make_scratch};
use crate::cli::Options;

const PATIENCE: Duration = Duration::from_secs(20);

/// It dies with its handle, and with this process.
struct Program(Child);

pub struct Member {
    pub address: SocketAddr,
    command: Command,
    program: Program,
}

pub struct Site<'a> {
    pub etcd: String,
    options: &'a Options,
    scratch: &'a Path,
    pub interrupts: &'a mpsc::Receiver<Event>,
    patience: Duration,
}

/// Starts etcd, and plays the demo.
pub fn run(
    options: &Options,
    config: &Config,
    interrupts: &mpsc::Receiver<Event>,
    play: fn(&Site, &Config) -> io::Result<()>,
) -> Result<(), StartError> {
    check_options(options, &["port", "metrics-port", "sentinel-port", "cluster-enabled"])?;
    let scratch = make_scratch(options, config)?;
    let outcome = free_addresses().and_then(|addresses| {
        let [clients, peers] = addresses.map(|address| format!("http://{address}"));
        let mut etcd = command("etcd".as_ref(), &scratch.path().join("etcd"))?;
        etcd.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        let _etcd = Program(etcd.args(["--heartbeat-interval", "20", "--election-timeout", "100"]).spawn()?);
        let patience = PATIENCE + config.group.timeout * 2;
        play(&Site { etcd: clients, options, scratch: scratch.path(), interrupts, patience }, config)
    });
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err("this demo needs etcd on PATH; install it, from Debian's etcd-server or conda-forge's etcd"
                .into())
        }
        Err(error) if error.kind() != ErrorKind::Interrupted => Err(format!("the demo failed: {error}")),
        _ => Ok(()),
    }
}

fn free_addresses<const N: usize>() -> io::Result<[SocketAddr; N]> {
    let listeners = [(); N].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let addresses: Vec<_> = listeners.iter().flatten().flat_map(TcpListener::local_addr).collect();
    addresses.try_into().map_err(|_| io::Error::other("no port is free"))
}

/// To run in a new directory, which gets its output too.
fn command(program: &Path, directory: &Path) -> io::Result<Command> {
    fs::create_dir(directory)?;
    let (mut command, output) = (Command::new(program), File::create(directory.join("output"))?);
    // In a process group of its own, so that Ctrl-C does not start a hand-over.
    command
        .current_dir(directory)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output);
    #[allow(unsafe_code)]
    // SAFETY: between the fork and the exec it makes one system call, and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    Ok(command)
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Site<'_> {
    /// Three servers with these further words.
    pub fn start_group(&self, words: &[&str]) -> io::Result<Vec<Member>> {
        let start = |address: SocketAddr| {
            let port = address.port().to_string();
            let mut command = command(&std::env::current_exe()?, &self.scratch.join(&port))?;
            command.args(self.options.setting_words().filter(|word| !word.starts_with("--dir ")));
            command.args(["--etcd", &self.etcd, "--port", &port]).args(words);
            Ok(Member { address, program: Program(command.spawn()?), command })
        };
        free_addresses::<3>()?.into_iter().map(start).collect()
    }

    pub fn client<'m>(&self, members: impl IntoIterator<Item = &'m Member>) -> Client<'_> {
        Client {
            addresses: members.into_iter().map(|member| member.address).collect(),
            connection: None,
            site: self,
        }
    }
}

impl Member {
    pub fn kill(&mut self) -> io::Result<()> {
        self.program.0.kill().and_then(|()| self.program.0.wait()).map(drop)
    }

    pub fn restart(&mut self) -> io::Result<()> {
        self.command.spawn().map(|child| self.program = Program(child))
    }
}

pub struct Client<'a> {
    addresses: Vec<SocketAddr>,
    connection: Option<(SocketAddr, BufReader<TcpStream>)>,
    site: &'a Site<'a>,
}

impl Client<'_> {
    /// Tries the servers in turn until one gives a reply that is accepted. Returns that server and its reply.
    pub fn insist(
        &mut self,
        request: &str,
        is_good: impl Fn(&str) -> bool,
    ) -> io::Result<(SocketAddr, String)> {
        let (began, mut addresses) = (Instant::now(), self.addresses.iter().copied().cycle());
        while began.elapsed() < self.site.patience {
            if self.site.interrupts.try_recv().is_ok() {
                return Err(ErrorKind::Interrupted.into());
            }
            let dial = |address| Some((address, BufReader::new(TcpStream::connect(address).ok()?)));
            if let Some((address, mut connection)) =
                self.connection.take().or_else(|| addresses.next().and_then(dial))
            {
                connection.get_ref().set_read_timeout(Some(self.site.patience))?;
                if let Some(reply) = ask(&mut connection, request).ok().filter(|reply| is_good(reply)) {
                    return Ok((self.connection.insert((address, connection)).0, reply));
                }
            }
            thread::sleep(Duration::from_millis(2));
        }
        Err(io::Error::other(format!("no server takes {request}")))
    }

    pub fn await_voters(&mut self) -> io::Result<SocketAddr> {
        Ok(self.insist("WAIT 2 100", |reply| reply == "(integer) 2")?.0)
    }
}

/// Adds rising numbers to one set.
pub struct Writer<'a> {
    pub client: Client<'a>,
    key: String,
    pub confirmed: usize,
}

impl<'a> Writer<'a> {
    pub fn new(client: Client<'a>, key: String) -> Writer<'a> {
        Writer { client, key, confirmed: 0 }
    }

    /// Returns the server that has confirmed it.
    pub fn write(&mut self) -> io::Result<SocketAddr> {
        let (primary, _) = self.client.insist(&format!("SADD {} {}", self.key, self.confirmed), |_| true)?;
        self.confirmed += 1;
        Ok(primary)
    }

    pub fn count_lost(&mut self) -> io::Result<usize> {
        let (_, count) = self.client.insist(&format!("SCARD {}", self.key), |_| true)?;
        Ok(self.confirmed
            - count.trim_start_matches("(integer) ").parse::<usize>().map_err(io::Error::other)?)
    }
}

/// Each in turn, and at least once.
pub fn write_for(writers: &mut [Writer], span: Duration) -> io::Result<()> {
    let began = Instant::now();
    loop {
        writers.iter_mut().try_for_each(|writer| writer.write().map(drop))?;
        if began.elapsed() >= span {
            return Ok(());
        }
    }
}
