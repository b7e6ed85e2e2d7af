//! The RESP exchange that turns connections on the client port into links.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;

use crate::node::{History, Id, Offset, SyncKind};
use crate::protocol::{Args, encode_request};
use crate::store::MAX_SHARDS;

/// A replica offers the newest version that it speaks, and the primary grants the newest that both do.
pub const VERSION: u32 = 1;

fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// A replica's request on its first link.
pub struct Open {
    pub run_id: Id,
    pub port: u16,
    pub history: Id,
    pub offset: Offset,
}

impl Open {
    pub fn encode(&self) -> Bytes {
        let line =
            format!("REPLSYNC OPEN {VERSION} {} {} {} {}", self.run_id, self.port, self.history, self.offset);
        encode_request(&line.split(' ').collect::<Vec<_>>())
    }

    /// Further words are left for later versions.
    pub fn parse(mut args: Args) -> Result<Open, String> {
        if args.next().and_then(number::<u32>).is_none_or(|offered| offered < VERSION) {
            return Err(format!(
                "this primary needs replication protocol version {VERSION}: upgrade the replica"
            ));
        }
        let mut fields = || {
            Some(Open {
                run_id: Id::parse(args.next()?)?,
                port: number(args.next()?)?,
                history: Id::parse(args.next()?)?,
                offset: Offset::parse(args.next()?)?,
            })
        };
        fields().ok_or_else(|| "syntax error".into())
    }
}

/// The primary's answer to `Open`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub sync: SyncKind,
    pub token: u64,
    pub links: usize,
    /// Which of them this connection has become.
    pub link: usize,
    pub start: Offset,
    pub history: History,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Grant { sync, token, links, link, start, history } = self;
        write!(f, "{VERSION} {sync} {token} {links} {link} {start} {}", history.id)?;
        history.ancestors.iter().try_for_each(|(id, end)| write!(f, " {id} {end}"))
    }
}

impl Grant {
    pub fn parse(line: &[u8]) -> Result<Grant, String> {
        let mut words = line.split(|&byte| byte == b' ');
        if let Some(granted) = words.next().and_then(number::<u32>).filter(|&granted| granted != VERSION) {
            return Err(format!(
                "it speaks replication protocol version {granted}, and this server {VERSION}"
            ));
        }
        let mut fields = || {
            let mut grant = Grant {
                sync: match words.next()? {
                    b"full" => SyncKind::Full,
                    b"partial" => SyncKind::Partial,
                    _ => return None,
                },
                token: number(words.next()?)?,
                links: number(words.next()?)?,
                link: number(words.next()?)?,
                start: Offset::parse(words.next()?)?,
                history: History::new(Id::parse(words.next()?)?),
            };
            while let Some(id) = words.next() {
                grant.history.ancestors.push((Id::parse(id)?, Offset::parse(words.next()?)?));
            }
            Some(grant).filter(|grant| grant.link < grant.links && grant.links <= MAX_SHARDS)
        };
        fields().ok_or_else(|| "its answer to the handshake is malformed".into())
    }
}

/// A replica's request on each further link.
pub struct Join {
    pub token: u64,
    pub link: usize,
}

impl Join {
    pub fn encode(&self) -> Bytes {
        encode_request(&["REPLSYNC", "JOIN", &self.token.to_string(), &self.link.to_string()])
    }

    pub fn parse(mut args: Args) -> Option<Join> {
        Some(Join { token: number(args.next()?)?, link: number(args.next()?)? })
    }
}
