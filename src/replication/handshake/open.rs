//! `REPLSYNC OPEN` and `JOIN`, with which a replica sets up its links.

use std::fmt;

use bytes::Bytes;

use super::{Caller, VERSION, name_of, named, number, parse_status};
use crate::base::{MemberId, Position, ReplicaToken};
use crate::protocol::{Args, encode_request};
use crate::replication::{EffectsVersion, SyncKind};
use crate::store::MAX_SHARDS;

/// The code of the error with which a server that is about to be a primary puts off a replica.
pub const CATCHING_UP: &str = "CATCHINGUP";
/// The same for a primary that lacks a replica's data.
pub const WOULD_WIPE: &str = "WOULDWIPE";
/// The same for one that has written something which the replica is too old for.
pub const UPGRADE: &str = "UPGRADE";

/// A replica's request on its first link.
pub struct Open {
    pub caller: Caller,
    pub intent: Intent,
    /// Whether a failover has made the other server its primary.
    pub is_assigned: bool,
    /// The newest that the caller knows.
    pub effects: EffectsVersion,
    /// Set if it follows as a member of the group, whose acknowledgements may count.
    pub member: Option<MemberId>,
    /// Whether a snapshot may come compressed.
    pub takes_lz4: bool,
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
const LZ4: &str = "lz4";
const MEMBER: &str = "member=";

impl Open {
    pub fn encode(&self) -> Bytes {
        let effects = format!("{EFFECTS}{}", self.effects);
        let mut words = vec![name_of(&INTENTS, self.intent)];
        words.extend(self.is_assigned.then_some(ASSIGNED));
        words.push(&effects);
        words.extend(self.takes_lz4.then_some(LZ4));
        let member = self.member.map(|member| format!("{MEMBER}{member}"));
        words.extend(member.as_deref());
        self.caller.encode("OPEN", &words)
    }

    pub fn parse(args: Args) -> Result<Open, String> {
        Caller::parse(args, |caller, mut rest| {
            let intent = named(&INTENTS, rest.next()?)?;
            let mut open = Open {
                caller,
                intent,
                is_assigned: false,
                effects: EffectsVersion::FIRST,
                member: None,
                takes_lz4: false,
            };
            for word in rest {
                open.is_assigned |= word == ASSIGNED.as_bytes();
                open.takes_lz4 |= word == LZ4.as_bytes();
                if let Some(version) = word.strip_prefix(EFFECTS.as_bytes()) {
                    open.effects = EffectsVersion(number(version)?);
                }
                if let Some(member) = word.strip_prefix(MEMBER.as_bytes()) {
                    open.member = Some(MemberId::parse(member)?);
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
    pub token: ReplicaToken,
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
                token: ReplicaToken(number(words.next()?)?),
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
    pub token: ReplicaToken,
    pub link: usize,
}

impl Join {
    pub fn encode(&self) -> Bytes {
        encode_request(&["REPLSYNC", "JOIN", &self.token.to_string(), &self.link.to_string()])
    }

    pub fn parse(mut args: Args) -> Option<Join> {
        Some(Join { token: ReplicaToken(number(args.next()?)?), link: number(args.next()?)? })
    }
}
