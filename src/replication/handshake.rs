//! The RESP exchanges with which servers meet on the client port.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use bytes::Bytes;

use super::{EffectsVersion, LocalServer, SyncKind};
use crate::base::{Id, Position, RedisPosition};
use crate::net::Endpoint;
use crate::protocol::{Args, encode_request};
use crate::store::MAX_SHARDS;

/// Of the handshake and the messages. A caller offers the newest that it speaks, and is answered in the newest that
/// both do. The effects in the messages have a version of their own.
pub const VERSION: u32 = 1;
/// The code of the error with which a server that is about to be a primary puts off a replica.
pub const CATCHING_UP: &str = "CATCHINGUP";
/// The same for a primary that lacks a replica's data.
pub const WOULD_WIPE: &str = "WOULDWIPE";
/// The same for one that has written something which the replica is too old for.
pub const UPGRADE: &str = "UPGRADE";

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
        let settings = &server.config.failover;
        let port = if settings.announced_port == 0 {
            server.config.announced_port()
        } else {
            settings.announced_port
        };
        Caller { run_id: server.run_id, host: settings.announced_host.clone(), port, position }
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

/// A replica's request on its first link.
pub struct Open {
    pub caller: Caller,
    pub intent: Intent,
    /// Whether a failover has made the other server its primary.
    pub is_assigned: bool,
    /// The newest that the caller knows.
    pub effects: EffectsVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// To follow, if that loses none of its data or a promotion has decided against it.
    Guarded,
    /// To follow, whatever that replaces.
    Unguarded,
    /// To take what it lacks and leave, so the other server need not have a primary.
    CatchUp,
    /// The same, as a full sync. The position is the one that the other server has said it holds.
    Copy,
    /// To follow a replica of its own, which is to become the primary first.
    Switch,
}

const INTENTS: [(&str, Intent); 5] = [
    ("guarded", Intent::Guarded),
    ("unguarded", Intent::Unguarded),
    ("catch-up", Intent::CatchUp),
    ("copy", Intent::Copy),
    ("switch", Intent::Switch),
];

const ASSIGNED: &str = "assigned";
const EFFECTS: &str = "effects=";

impl Open {
    pub fn encode(&self) -> Bytes {
        let effects = format!("{EFFECTS}{}", self.effects);
        let mut words = vec![name_of(&INTENTS, self.intent)];
        words.extend(self.is_assigned.then_some(ASSIGNED));
        words.push(&effects);
        self.caller.encode("OPEN", &words)
    }

    pub fn parse(args: Args) -> Result<Open, String> {
        Caller::parse(args, |caller, mut rest| {
            let intent = named(&INTENTS, rest.next()?)?;
            let mut open = Open { caller, intent, is_assigned: false, effects: EffectsVersion::FIRST };
            for word in rest {
                open.is_assigned |= word == ASSIGNED.as_bytes();
                if let Some(version) = word.strip_prefix(EFFECTS.as_bytes()) {
                    open.effects = EffectsVersion(number(version)?);
                }
            }
            Some(open).filter(|open| open.effects >= EffectsVersion::FIRST)
        })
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
    pub start: Position,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Grant { sync, token, links, link, start } = self;
        write!(f, "{VERSION} {sync} {token} {links} {link} {start}")
    }
}

impl Grant {
    pub fn parse(line: &[u8]) -> Result<Grant, String> {
        parse_status(line, |words| {
            let grant = Grant {
                sync: named(&[("full", SyncKind::Full), ("partial", SyncKind::Partial)], words.next()?)?,
                token: number(words.next()?)?,
                links: number(words.next()?)?,
                link: number(words.next()?)?,
                start: Position::parse(words)?,
            };
            Some(grant).filter(|grant| grant.link < grant.links && grant.links <= MAX_SHARDS)
        })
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

/// A server that is about to be a primary asks another what it holds.
pub struct Ask {
    pub caller: Caller,
    pub purpose: Purpose,
    /// The primary that the caller had.
    pub former: Option<Endpoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Look,
    /// The caller is only a replica, and wants to be known as a sibling.
    Greet,
    /// A sibling is to leave the former primary for the caller.
    Recruit,
    /// The same after a planned switch, which the caller repeats until it is answered.
    Redirect,
    /// The other server is that primary, and is to hand over.
    Depose,
}

const PURPOSES: [(&str, Purpose); 4] = [
    ("look", Purpose::Look),
    ("greet", Purpose::Greet),
    ("recruit", Purpose::Recruit),
    ("depose", Purpose::Depose),
];

/// Follows `recruit` as a further word, so that a server which does not know it is recruited all the same.
const PLANNED: &str = "planned";

impl Ask {
    pub fn encode(&self) -> Bytes {
        let former = self
            .former
            .as_ref()
            .map_or_else(String::new, |former| format!("{} {}", former.host, former.port));
        match self.purpose {
            Purpose::Redirect => self.caller.encode("ASK", &["recruit", &former, PLANNED]),
            purpose => self.caller.encode("ASK", &[name_of(&PURPOSES, purpose), &former]),
        }
    }

    pub fn parse(args: Args) -> Result<Ask, String> {
        Caller::parse(args, |caller, mut rest| {
            let purpose = named(&PURPOSES, rest.next()?)?;
            let former = Endpoint::parse_optional(str::from_utf8(rest.next()?).ok()?).ok()?;
            let is_planned = purpose == Purpose::Recruit && rest.next() == Some(PLANNED.as_bytes());
            Some(Ask { caller, purpose: if is_planned { Purpose::Redirect } else { purpose }, former })
        })
    }
}

pub struct Answer {
    pub role: PeerRole,
    pub under_redis: Option<RedisPosition>,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerRole {
    Primary,
    Replica,
    /// A primary that takes no more writes, and will follow the caller once that has the last one.
    Yielding,
}

const PEER_ROLES: [(&str, PeerRole); 3] =
    [("primary", PeerRole::Primary), ("replica", PeerRole::Replica), ("yielding", PeerRole::Yielding)];

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION} {} ", name_of(&PEER_ROLES, self.role))?;
        self.under_redis.iter().try_for_each(|position| write!(f, "{position} "))?;
        write!(f, "{}", self.position)
    }
}

impl Answer {
    pub fn parse(line: &[u8]) -> Result<Answer, String> {
        parse_status(line, |words| {
            let (role, mut words) = (named(&PEER_ROLES, words.next()?)?, words.peekable());
            let under_redis = words.next_if(|word| word.contains(&b'@')).and_then(RedisPosition::parse);
            Some(Answer { role, under_redis, position: Position::parse(words)? })
        })
    }
}
