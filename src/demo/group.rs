//! `--demo group`: etcd and three members as child processes, and the primary killed under writes.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, IsTerminal, Write};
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

const WRITES_FOR: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(20);

/// It dies with its handle, and with this process.
struct Program(Child);

struct Member {
    address: SocketAddr,
    command: Command,
    program: Program,
}

/// Adds numbers to a set, on whichever member takes them.
struct Writer<'a> {
    addresses: [SocketAddr; 3],
    connection: Option<(SocketAddr, BufReader<TcpStream>)>,
    sent: usize,
    confirmed: Vec<usize>,
    patience: Duration,
    interrupts: &'a mpsc::Receiver<Event>,
}

pub fn run(options: &Options, config: &Config, interrupts: &mpsc::Receiver<Event>) -> Result<(), StartError> {
    check_options(options, &["port", "metrics-port", "sentinel-port"])?;
    let scratch = make_scratch(options, config)?;
    match play(options, config, scratch.path(), interrupts) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(
            "--demo group needs etcd on PATH; install it, from Debian's etcd-server or conda-forge's etcd"
                .into(),
        ),
        Err(error) if error.kind() != ErrorKind::Interrupted => Err(format!("the demo failed: {error}")),
        _ => Ok(()),
    }
}

fn play(
    options: &Options,
    config: &Config,
    scratch: &Path,
    interrupts: &mpsc::Receiver<Event>,
) -> io::Result<()> {
    let listeners = [(); 5].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let addresses: Vec<_> = listeners.iter().flatten().flat_map(TcpListener::local_addr).collect();
    drop(listeners);
    let [clients, peers, first, second, third] = addresses[..] else {
        return Err(io::Error::other("no port is free"));
    };
    let [clients, peers] = [clients, peers].map(|address| format!("http://{address}"));
    let mut etcd = command("etcd".as_ref(), &scratch.join("etcd"))?;
    etcd.args([
        "--listen-client-urls",
        &clients,
        "--advertise-client-urls",
        &clients,
        "--listen-peer-urls",
        &peers,
    ]);
    let _etcd = Program(etcd.args(["--heartbeat-interval", "20", "--election-timeout", "100"]).spawn()?);

    let addresses = [first, second, third];
    let start = |address: SocketAddr| {
        let (port, directory) = (address.port().to_string(), scratch.join(address.port().to_string()));
        let mut command = command(&std::env::current_exe()?, &directory)?;
        command.args(options.setting_words().filter(|word| !word.starts_with("--dir ")));
        command.args(["--etcd", &clients, "--group", "demo", "--port", &port]);
        Ok(Member { address, program: Program(command.spawn()?), command })
    };
    let mut members = addresses.into_iter().map(start).collect::<io::Result<Vec<_>>>()?;
    let patience = PATIENCE + config.group.timeout * 2;
    let mut writer =
        Writer { addresses, connection: None, sent: 0, confirmed: Vec::new(), patience, interrupts };
    let mut out = io::stdout();
    writeln!(out, "etcd is running on {clients}, and three members, each with the same line:\n")?;
    writeln!(out, "    quorate --etcd {clients} --group demo\n")?;

    writer.await_voters()?;
    let old = writer.write_for(WRITES_FOR)?;
    writeln!(
        out,
        "The primary {old} has confirmed {} writes. Killing it with SIGKILL...",
        writer.confirmed.len()
    )?;
    let victim = members.iter_mut().find(|member| member.address == old).expect("it is one of them");
    victim.program.0.kill()?;
    let killed = Instant::now();
    victim.program.0.wait()?;
    let new = writer.write()?;
    let (took, timeout) = (killed.elapsed().as_secs_f64(), config.group.timeout.as_secs_f64());
    writeln!(
        out,
        "{new} took over. Writes were back after {took:.2} s, of which {timeout} s is group-timeout."
    )?;
    victim.program = Program(victim.command.spawn()?);
    writer.write_for(WRITES_FOR)?;
    writer.await_voters()?;
    let lost = writer.count_lost()?;
    writeln!(
        out,
        "{old} is back as a replica. Of {} confirmed writes, {lost} were lost.",
        writer.confirmed.len()
    )?;
    if lost > 0 {
        return Err(io::Error::other("confirmed writes are missing"));
    }
    if out.is_terminal() {
        writeln!(
            out,
            "\nLook at the group:  redis-cli -p {} GROUP STATUS\nPress Ctrl-C to stop it.",
            new.port()
        )?;
        let _ = interrupts.recv();
    }
    Ok(())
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

impl Writer<'_> {
    /// Tries the members in turn until one gives a reply that is accepted, and returns that member.
    fn insist(
        &mut self,
        mut request: impl FnMut() -> String,
        is_good: impl Fn(&str) -> bool,
    ) -> io::Result<SocketAddr> {
        let (began, mut addresses) = (Instant::now(), self.addresses.into_iter().cycle());
        while began.elapsed() < self.patience {
            if self.interrupts.try_recv().is_ok() {
                return Err(ErrorKind::Interrupted.into());
            }
            let dial = |address| Some((address, BufReader::new(TcpStream::connect(address).ok()?)));
            if let Some((address, mut connection)) =
                self.connection.take().or_else(|| addresses.next().and_then(dial))
            {
                connection.get_ref().set_read_timeout(Some(self.patience))?;
                if ask(&mut connection, &request()).is_ok_and(|reply| is_good(&reply)) {
                    return Ok(self.connection.insert((address, connection)).0);
                }
            }
            thread::sleep(Duration::from_millis(2));
        }
        Err(io::Error::other("the group does not take writes"))
    }

    fn await_voters(&mut self) -> io::Result<SocketAddr> {
        self.insist(|| "WAIT 2 100".into(), |reply| reply == "(integer) 2")
    }

    fn write(&mut self) -> io::Result<SocketAddr> {
        let mut number = self.sent;
        let next = || {
            number += 1;
            format!("SADD numbers {number}")
        };
        let primary = self.insist(next, |_| true)?;
        self.sent = number;
        self.confirmed.push(number);
        Ok(primary)
    }

    fn write_for(&mut self, span: Duration) -> io::Result<SocketAddr> {
        let began = Instant::now();
        while began.elapsed() < span {
            self.write()?;
        }
        self.write()
    }

    fn count_lost(&mut self) -> io::Result<usize> {
        let (_, connection) = self.connection.as_mut().expect("it has just written");
        let is_lost = |number| {
            ask(connection, &format!("SISMEMBER numbers {number}"))
                .map(|reply| usize::from(reply != "(integer) 1"))
        };
        self.confirmed.iter().map(is_lost).sum()
    }
}
