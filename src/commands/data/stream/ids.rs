//! The ways in which arguments spell ids.

use crate::commands::{Error, Outcome};
use crate::store::types::stream::StreamId;

const INVALID: Error = Error::coded("ERR Invalid stream ID specified as stream command argument");
const MAX_LEN: usize = 127;

fn number(text: &[u8]) -> Outcome<u64> {
    str::from_utf8(text.trim_ascii_start()).ok().and_then(|text| text.parse().ok()).ok_or(INVALID)
}

fn parse(word: &[u8], default_seq: u64) -> Outcome<StreamId> {
    match memchr::memchr(b'-', word) {
        _ if word.len() > MAX_LEN => Err(INVALID),
        Some(dash) => Ok(StreamId { ms: number(&word[..dash])?, seq: number(&word[dash + 1..])? }),
        None => Ok(StreamId { ms: number(word)?, seq: default_seq }),
    }
}

/// `ms-seq`, or `ms` for `ms-0`.
pub fn exact(word: &[u8]) -> Outcome<StreamId> {
    parse(word, 0)
}

/// Also takes `-` and `+`, for the least and the greatest id.
pub fn bound(word: &[u8], default_seq: u64) -> Outcome<StreamId> {
    match word {
        b"-" => Ok(StreamId::ZERO),
        b"+" => Ok(StreamId::MAX),
        _ => parse(word, default_seq),
    }
}

/// The first id of a range. `(` leaves out the id after it.
pub fn range_start(word: &[u8]) -> Outcome<StreamId> {
    let Some(excluded) = word.strip_prefix(b"(") else { return bound(word, 0) };
    parse(excluded, 0)?.successor().ok_or_else(|| Error::new("invalid start ID for the interval"))
}

pub fn range_end(word: &[u8]) -> Outcome<StreamId> {
    let Some(excluded) = word.strip_prefix(b"(") else { return bound(word, u64::MAX) };
    parse(excluded, u64::MAX)?.predecessor().ok_or_else(|| Error::new("invalid end ID for the interval"))
}

/// The id that `XADD` is asked to use.
#[derive(Clone, Copy, PartialEq)]
pub enum NewId {
    Automatic,
    Within(u64),
    Exact(StreamId),
}

impl NewId {
    pub fn parse(word: &[u8]) -> Outcome<NewId> {
        match word {
            b"*" => Ok(NewId::Automatic),
            [ms @ .., b'-', b'*'] if word.len() <= MAX_LEN => number(ms).map(NewId::Within),
            _ => exact(word).map(NewId::Exact),
        }
    }

    pub fn resolve(self, last: StreamId, now: u64) -> Outcome<StreamId> {
        let exhausted =
            || Error::new("The stream has exhausted the last possible ID, unable to add more items");
        let least = last.successor().ok_or_else(exhausted)?;
        let id = match self {
            NewId::Automatic => least.max(StreamId { ms: now, seq: 0 }),
            NewId::Within(ms) if ms == least.ms => least,
            NewId::Within(ms) => StreamId { ms, seq: 0 },
            NewId::Exact(id) => id,
        };
        if id < least {
            return Err(Error::new(
                "The ID specified in XADD is equal or smaller than the target stream top item",
            ));
        }
        Ok(id)
    }
}
