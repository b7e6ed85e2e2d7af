//! The ids of entries.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

impl StreamId {
    /// No entry has this id.
    pub const ZERO: StreamId = StreamId { ms: 0, seq: 0 };
    pub const MAX: StreamId = StreamId { ms: u64::MAX, seq: u64::MAX };

    pub fn successor(self) -> Option<StreamId> {
        u128::from(self).checked_add(1).map(StreamId::from)
    }

    pub fn predecessor(self) -> Option<StreamId> {
        u128::from(self).checked_sub(1).map(StreamId::from)
    }
}

impl From<StreamId> for u128 {
    fn from(id: StreamId) -> u128 {
        u128::from(id.ms) << 64 | u128::from(id.seq)
    }
}

impl From<u128> for StreamId {
    fn from(number: u128) -> StreamId {
        StreamId { ms: (number >> 64) as u64, seq: number as u64 }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.seq)
    }
}
