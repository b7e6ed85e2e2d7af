//! `REPLSYNC ASK`, and its answer.

use std::fmt;

use bytes::Bytes;

use super::{Caller, VERSION, name_of, named, parse_status};
use crate::base::{Position, RedisPosition};
use crate::net::Endpoint;
use crate::protocol::Args;

/// A server that is about to be a primary asks another what it holds.
pub struct Ask {
    pub caller: Caller,
    pub purpose: Purpose,
    /// The primary that the caller had.
    pub former: Option<Endpoint>,
    /// Whether the answer may say that the other server has that primary too. The first release cannot read it.
    pub compares_primaries: bool,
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
const SAME_PRIMARY: &str = "same-primary";

impl Ask {
    pub fn encode(&self) -> Bytes {
        let former = self
            .former
            .as_ref()
            .map_or_else(String::new, |former| format!("{} {}", former.host, former.port));
        match self.purpose {
            Purpose::Redirect => self.caller.encode("ASK", &["recruit", &former, PLANNED]),
            Purpose::Look if self.compares_primaries => {
                self.caller.encode("ASK", &["look", &former, SAME_PRIMARY])
            }
            purpose => self.caller.encode("ASK", &[name_of(&PURPOSES, purpose), &former]),
        }
    }

    pub fn parse(args: Args) -> Result<Ask, String> {
        Caller::parse(args, |caller, mut rest| {
            let purpose = named(&PURPOSES, rest.next()?)?;
            let former = Endpoint::parse_optional(str::from_utf8(rest.next()?).ok()?).ok()?;
            let option = rest.next().unwrap_or_default();
            let is_planned = purpose == Purpose::Recruit && option == PLANNED.as_bytes();
            let purpose = if is_planned { Purpose::Redirect } else { purpose };
            Some(Ask { caller, purpose, former, compares_primaries: option == SAME_PRIMARY.as_bytes() })
        })
    }
}

pub struct Answer {
    pub role: PeerRole,
    /// It follows the primary that the caller had.
    pub has_same_primary: bool,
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
        if self.has_same_primary {
            write!(f, "{SAME_PRIMARY} ")?;
        }
        self.under_redis.iter().try_for_each(|position| write!(f, "{position} "))?;
        write!(f, "{}", self.position)
    }
}

impl Answer {
    pub fn parse(line: &[u8]) -> Result<Answer, String> {
        parse_status(line, |words| {
            let (role, mut words) = (named(&PEER_ROLES, words.next()?)?, words.peekable());
            let has_same_primary = words.next_if(|&word| word == SAME_PRIMARY.as_bytes()).is_some();
            let under_redis = words.next_if(|word| word.contains(&b'@')).and_then(RedisPosition::parse);
            Some(Answer { role, has_same_primary, under_redis, position: Position::parse(words)? })
        })
    }
}
