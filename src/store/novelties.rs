//! A count of the values that Redis 7.2 and the first release cannot hold.

use std::iter::Sum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Novelties {
    /// With fields that expire.
    pub hashes: u32,
    /// With idempotent producers, or that have had entries released by `XNACK`.
    pub streams: u32,
}

impl Novelties {
    #[inline]
    pub fn is_empty(self) -> bool {
        self == Novelties::default()
    }

    #[inline]
    pub(super) fn replace(&mut self, old: Novelties, new: Novelties) {
        self.hashes = self.hashes - old.hashes + new.hashes;
        self.streams = self.streams - old.streams + new.streams;
    }
}

impl Sum for Novelties {
    fn sum<I: Iterator<Item = Novelties>>(counts: I) -> Novelties {
        counts.fold(Novelties::default(), |sum, more| Novelties {
            hashes: sum.hashes.saturating_add(more.hashes),
            streams: sum.streams.saturating_add(more.streams),
        })
    }
}
