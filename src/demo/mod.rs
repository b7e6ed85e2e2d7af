//! `--demo`: servers on loopback with their data in a temporary directory, and a short exchange with them.

pub mod cluster;
pub mod group;
pub mod pair;
pub mod site;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use quorate::config::Config;
use quorate::protocol::encode_request;
use quorate::runtime::StartError;
use tempfile::TempDir;

use crate::cli::Options;

/// Refuses what the demo must choose itself, besides `more`.
fn check_options(options: &Options, more: &[&str]) -> Result<(), StartError> {
    let network = ["bind", "replicaof", "tls-port", "tls-replication", "unixsocket", "group", "etcd"];
    let mut chosen = network.iter().chain(&["daemonize", "supervised", "pidfile", "logfile"]).chain(more);
    match chosen.find(|setting| options.has(setting)) {
        Some(setting) => Err(format!("--demo runs its own servers on loopback; leave out --{setting}")),
        None => Ok(()),
    }
}

fn make_scratch(options: &Options, config: &Config) -> Result<TempDir, StartError> {
    let parent = if options.has("dir") { config.dir.clone() } else { std::env::temp_dir() };
    TempDir::with_prefix_in("quorate-demo-", &parent)
        .map_err(|error| format!("cannot write to {}: {error}", parent.display()))
}

/// Sends a command whose reply is a line, a number or a text, and shows that as redis-cli does.
fn ask(connection: &mut BufReader<TcpStream>, command: &str) -> io::Result<String> {
    connection.get_mut().write_all(&encode_request(&command.split(' ').collect::<Vec<_>>()))?;
    let mut line = String::new();
    connection.read_line(&mut line)?;
    match line.trim_end().split_at_checked(1) {
        Some(("+", status)) => Ok(status.into()),
        Some(("$", len)) => {
            let mut text = vec![0; len.parse::<usize>().map_err(io::Error::other)? + 2];
            connection.read_exact(&mut text).map(|()| String::from_utf8_lossy(&text).into())
        }
        Some((":", number)) => Ok(format!("(integer) {number}")),
        _ => Err(io::Error::other(format!("{command} got the reply {line:?}"))),
    }
}
