//! A place in a Redis primary's stream, which is stored with the data that it has made.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Id, Offset};

/// A place in a Redis primary's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedisPosition {
    pub id: Id,
    pub bytes: u64,
    /// The database that the stream has selected there.
    pub db: usize,
}

impl RedisPosition {
    /// Says that the data is at this place when the server's own offset is `at`.
    pub fn bookmark(self, at: Offset) -> Vec<u8> {
        postcard::to_stdvec(&(at, self)).expect("it is plain data")
    }

    /// `None` once anything else has been written.
    pub fn from_bookmark(bookmark: &[u8], offset: Offset) -> Option<RedisPosition> {
        let (at, position): (Offset, RedisPosition) = postcard::from_bytes(bookmark).ok()?;
        (at == offset).then_some(position)
    }

    pub fn parse(word: &[u8]) -> Option<RedisPosition> {
        let (id, bytes) = str::from_utf8(word).ok()?.split_once('@')?;
        Some(RedisPosition { id: Id::parse(id.as_bytes())?, bytes: bytes.parse().ok()?, db: 0 })
    }
}

impl fmt::Display for RedisPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.id, self.bytes)
    }
}
