//! `--demo`: a primary and a replica in this process, and a short exchange with them over real sockets.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use quorate::config::Config;
use quorate::net::Endpoint;

use quorate::runtime::{Event, Server, StartError};
use tempfile::TempDir;

use super::{ask, check_options, make_scratch};
use crate::cli::Options;

/// The ports are free ones, unless `--port` names the primary's. The data goes with the directories.
pub fn start(
    options: &Options,
    mut config: Config,
    events: &mpsc::Sender<Event>,
) -> Result<(Vec<Server>, [TempDir; 2]), StartError> {
    check_options(options, &[])?;
    if !options.has("port") {
        config.port = 0;
    }
    let scratch = [make_scratch(options, &config)?, make_scratch(options, &config)?];
    config.dir = scratch[0].path().into();
    let primary = Server::start(config.clone(), events)?;
    config.dir = scratch[1].path().into();
    let address = primary.listeners.plain_addresses()[0];
    config.port = 0;
    config.replicaof = Some(Endpoint { host: address.ip().to_string(), port: address.port() });
    let replica = Server::start(config, events)?;
    play(address, replica.listeners.plain_addresses()[0])
        .map_err(|error| format!("the demo failed: {error}"))?;
    Ok((vec![primary, replica], scratch))
}

fn play(primary: SocketAddr, replica: SocketAddr) -> io::Result<()> {
    if ask(&mut BufReader::new(TcpStream::connect(primary)?), "WAIT 1 10000")? != "(integer) 1" {
        return Err(io::Error::other("the replica did not attach within 10 seconds"));
    }
    let mut out = io::stdout();
    writeln!(out, "A primary is running on {primary}, with one replica on {replica}.\n")?;
    let mut connection = BufReader::new(TcpStream::connect(primary)?);
    for command in ["SET foo bar", "WAIT 1 0", "WAIT 2 1000"] {
        writeln!(out, "{primary}> {command}")?;
        let asked = Instant::now();
        writeln!(out, "{}", ask(&mut connection, command)?)?;
        if asked.elapsed() >= Duration::from_millis(500) {
            writeln!(out, "({:.2}s)", asked.elapsed().as_secs_f64())?;
        }
    }
    writeln!(
        out,
        "\nThe replica confirmed the write. There is no second one, so the last WAIT timed out.\n"
    )?;
    writeln!(out, "Connect to the primary:  redis-cli -p {}", primary.port())?;
    writeln!(out, "Read from the replica:   redis-cli -p {} GET foo", replica.port())?;
    writeln!(out, "Press Ctrl-C to stop both.")
}
