//! Where and how the server listens.

use std::path::PathBuf;
use std::time::Duration;

use super::{MAX_INT, Setting, row};
use crate::config::Config;
use crate::config::values::{self, Parsed};

/// The most that Linux takes.
const MAX_KEEPALIVE_SECONDS: usize = i16::MAX as usize;

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("port", "PORT", "6379", "The port for plain TCP, or any for a free one. 0 is none beside a tls-port or unixsocket, and otherwise any.").at_start()
        .field(|config| show_port(Some(config.port).filter(|&port| port != 0 || config.wants_plain_port)), set_port),
    row("bind", "ADDRESS...", "127.0.0.1 -::1", "The addresses or host names to listen on. One with a leading - may be missing.").at_start().field(
        |config| config.bind.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
        |config, text| text.split_whitespace().map(str::parse).collect::<Parsed<_>>().map(|bind| config.bind = bind),
    ),
    row("unixsocket", "PATH", "", "A Unix socket to listen on as well.").at_start().field(
        |config| config.unix_socket.as_ref().map_or_else(String::new, |path| path.display().to_string()),
        |config, text| {
            config.unix_socket = (!text.is_empty()).then(|| PathBuf::from(text));
            Ok(())
        },
    ),
    row("unixsocketperm", "OCTAL", "0", "Its permissions. 0 leaves them to the umask.").at_start().field(
        |config| format!("{:o}", config.unix_socket_mode),
        |config, text| {
            let mode = u32::from_str_radix(if text.is_empty() { "0" } else { text }, 8).ok().filter(|&mode| mode <= 0o777);
            mode.map(|mode| config.unix_socket_mode = mode).ok_or_else(|| "give an octal mode from 0 to 777".into())
        },
    ),
    row("unixsocketgroup", "GROUP", "", "Its group, by name or number.").at_start().field(
        |config| config.unix_socket_group.clone(),
        |config, text| { config.unix_socket_group = text.into(); Ok(()) },
    ),
    row("tcp-backlog", "N", "4096", "How many connections may wait to be accepted. The sysctl net.core.somaxconn caps it.").at_start().field(
        |config| config.tcp_backlog.to_string(),
        |config, text| values::integer(text, 0..=MAX_INT).map(|len| config.tcp_backlog = len as i32),
    ),
    row("tcp-keepalive", "SECONDS", "300", "The silence after which a new connection's peer is probed. 0 is never.")
        .field(|config| config.stated.keepalive_seconds.to_string(), set_keepalive)
        .caveat(|config| (config.stated.keepalive_seconds > MAX_KEEPALIVE_SECONDS).then(|| format!("more than {MAX_KEEPALIVE_SECONDS} has no effect"))),
    row("bind-source-addr", "ADDRESS", "", "The address or host name from which replication dials other servers.").at_start().field(
        |config| config.source_address.clone(),
        |config, text| { config.source_address = text.into(); Ok(()) },
    ),
    row("socket-mark-id", "N", "0", "The firewall mark of the connections that are accepted. 0 is none.").at_start().field(
        |config| config.socket_mark.to_string(),
        |config, text| values::integer(text, 0..=u32::MAX as usize).map(|mark| config.socket_mark = mark as u32),
    ),
];

/// `None` for no port, and zero for any.
pub(super) fn port(text: &str) -> Parsed<Option<u16>> {
    if text.eq_ignore_ascii_case("any") {
        return Ok(Some(0));
    }
    values::integer(text, 0..=65535).map(|port| Some(port as u16).filter(|&port| port != 0))
}

pub(super) fn show_port(port: Option<u16>) -> String {
    if port == Some(0) { "any".into() } else { port.unwrap_or(0).to_string() }
}

fn set_port(config: &mut Config, text: &str) -> Parsed<()> {
    let port = port(text)?;
    (config.port, config.wants_plain_port) = (port.unwrap_or(0), port.is_some());
    config.requested.port = config.port;
    Ok(())
}

fn set_keepalive(config: &mut Config, text: &str) -> Parsed<()> {
    config.stated.keepalive_seconds = values::integer(text, 0..=MAX_INT)?;
    config.tcp_keepalive =
        Duration::from_secs(config.stated.keepalive_seconds.min(MAX_KEEPALIVE_SECONDS) as u64);
    Ok(())
}

impl Config {
    /// The port to open for plain TCP, with zero for any.
    pub fn plain_port(&self) -> Option<u16> {
        let is_only_way_in = self.tls.port.is_none() && self.unix_socket.is_none();
        (self.port != 0 || self.wants_plain_port || is_only_way_in).then_some(self.port)
    }

    /// The port that peers should dial.
    pub fn port_for_peers(&self) -> u16 {
        Some(self.failover.announced_port).filter(|&port| port != 0).unwrap_or(self.announced_port())
    }

    /// The same, short of `replica-announce-port`.
    pub fn announced_port(&self) -> u16 {
        self.tls.port.filter(|_| self.tls.for_replication || self.port == 0).unwrap_or(self.port)
    }
}
