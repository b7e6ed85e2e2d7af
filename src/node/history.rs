//! Offsets, and the histories within which they compare.

use std::fmt;

/// How many promotions back a replica can be and still resync partially.
const MAX_ANCESTORS: usize = 16;

/// The number of a batch of writes, and so the position just after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub u64);

impl Offset {
    /// The largest that a peer may name, which leaves room to count on.
    pub const MAX: Offset = Offset(1 << 62);
    /// A position that no replica ever reaches.
    pub const DISCARDED: Offset = Offset(i64::MAX as u64);

    pub fn next(self) -> Offset {
        Offset(self.0 + 1)
    }

    pub fn parse(text: &[u8]) -> Option<Offset> {
        str::from_utf8(text).ok()?.parse().ok().map(Offset).filter(|&offset| offset <= Offset::MAX)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Forty hexadecimal digits that name a history or a run of the server.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id([u8; 40]);

impl Id {
    pub const NONE: Id = Id([b'0'; 40]);

    pub fn random(rng: &mut fastrand::Rng) -> Id {
        Id(std::array::from_fn(|_| rng.digit(16) as u8))
    }

    pub fn parse(text: &[u8]) -> Option<Id> {
        text.try_into().ok().filter(|_| text.iter().all(u8::is_ascii_hexdigit)).map(Id)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One primary's line of writes, and the earlier lines that it continues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    pub id: Id,
    /// Newest first, each with the last offset that it has in common with this one.
    pub ancestors: Vec<(Id, Offset)>,
}

impl History {
    pub fn new(id: Id) -> History {
        History { id, ancestors: Vec::new() }
    }

    /// The history that a replica starts when it is promoted at `offset`.
    pub fn fork(&self, id: Id, offset: Offset) -> History {
        // A replica that is still catching up may not have reached an earlier fork.
        let older = self.ancestors.iter().map(|&(ancestor, end)| (ancestor, end.min(offset)));
        History {
            id,
            ancestors: std::iter::once((self.id, offset)).chain(older).take(MAX_ANCESTORS).collect(),
        }
    }

    /// Whether history `id`, up to `offset`, is the beginning of this one.
    pub fn continues(&self, id: Id, offset: Offset) -> bool {
        id == self.id || self.ancestors.iter().any(|&(ancestor, end)| ancestor == id && offset <= end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_shares_only_what_the_promoted_replica_had() {
        let mut rng = fastrand::Rng::with_seed(5);
        let [first, second, third] = std::array::from_fn(|_| Id::random(&mut rng));
        let history = History::new(first).fork(second, Offset(100));
        assert!(history.continues(first, Offset(100)) && !history.continues(first, Offset(101)));
        let history = history.fork(third, Offset(90));
        assert!(history.continues(first, Offset(90)) && !history.continues(first, Offset(91)));
        assert!(!history.continues(Id::NONE, Offset(0)));
    }
}
