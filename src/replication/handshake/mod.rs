//! The RESP exchanges with which servers meet on the client port.

mod ask;
mod open;

use std::net::IpAddr;
use std::str::FromStr;

use bytes::Bytes;

use super::LocalServer;
use crate::base::{Id, Position};
use crate::net::Endpoint;
use crate::protocol::{Args, encode_request};

pub use ask::{Answer, Ask, PeerRole, Purpose};
pub use open::{CATCHING_UP, Grant, Intent, Join, Open, UPGRADE, WOULD_WIPE};

/// Of the handshake and the messages. A caller offers the newest that it speaks, and is answered in the newest that
/// both do. The effects in the messages have a version of their own.
pub const VERSION: u32 = 1;

fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b' ')
}

fn named<T: Copy>(names: &[(&str, T)], word: &[u8]) -> Option<T> {
    names.iter().find(|(name, _)| name.as_bytes() == word).map(|&(_, value)| value)
}

fn name_of<T: PartialEq>(names: &[(&'static str, T)], value: T) -> &'static str {
    names.iter().find(|(_, known)| *known == value).expect("each has a name").0
}

/// Reads a status line that starts with a version.
fn parse_status<'l, T>(
    line: &'l [u8],
    fields: impl FnOnce(&mut dyn Iterator<Item = &'l [u8]>) -> Option<T>,
) -> Result<T, String> {
    let mut words = words(line);
    if let Some(granted) = words.next().and_then(number::<u32>).filter(|&granted| granted != VERSION) {
        return Err(format!("it speaks replication protocol version {granted}, and this server {VERSION}"));
    }
    fields(&mut words).ok_or_else(|| "its answer to the handshake is malformed".into())
}

/// How each request starts: who asks, and what it holds.
pub struct Caller {
    pub run_id: Id,
    pub(super) host: Option<String>,
    pub(super) port: u16,
    pub position: Position,
}

impl Caller {
    pub fn new(server: &LocalServer, position: Position) -> Caller {
        let host = server.member.map(|(_, address)| address.host.clone()).or(server
            .config
            .failover
            .announced_host
            .clone());
        Caller { run_id: server.run_id, host, port: server.config.port_for_peers(), position }
    }

    /// Where it serves clients, given where its connection comes from.
    pub fn address(&self, from: IpAddr) -> Endpoint {
        Endpoint { host: self.host.clone().unwrap_or_else(|| from.to_string()), port: self.port }
    }

    fn encode(&self, subcommand: &str, rest: &[&str]) -> Bytes {
        let Caller { run_id, host, port, position } = self;
        let fields = [
            VERSION.to_string(),
            run_id.to_string(),
            host.clone().unwrap_or_default(),
            port.to_string(),
            position.to_string(),
        ];
        let words = ["REPLSYNC", subcommand].into_iter().chain(fields.iter().map(String::as_str));
        encode_request(&words.chain(rest.iter().copied()).collect::<Vec<_>>())
    }

    /// Further words are left for later versions.
    fn parse<T>(mut args: Args, rest: impl FnOnce(Caller, Args) -> Option<T>) -> Result<T, String> {
        if args.next().and_then(number::<u32>).is_none_or(|offered| offered < VERSION) {
            return Err(format!(
                "this primary needs replication protocol version {VERSION}: upgrade the replica"
            ));
        }
        let fields = || {
            let run_id = Id::parse(args.next()?)?;
            let host = match str::from_utf8(args.next()?).ok()? {
                "" => None,
                host => Some(Endpoint::new(host, 0).ok()?.host),
            };
            let (port, position) = (number(args.next()?)?, Position::parse(words(args.next()?))?);
            rest(Caller { run_id, host, port, position }, args)
        };
        fields().ok_or_else(|| "syntax error".into())
    }
}
