//! Offsets, and the histories within which they compare.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How many promotions and restarts back a replica can be and still resync partially.
const MAX_ANCESTORS: usize = 16;

/// The number of a batch of writes, and so the position just after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id([u8; 40]);

impl Id {
    pub const NONE: Id = Id([b'0'; 40]);

    pub fn random(rng: &mut fastrand::Rng) -> Id {
        Id(std::array::from_fn(|_| rng.digit(16) as u8))
    }

    pub fn to_bytes(self) -> [u8; 20] {
        hex::FromHex::from_hex(self.0).expect("it has only hexadecimal digits")
    }

    pub fn parse(text: &[u8]) -> Option<Id> {
        text.try_into().ok().filter(|_| text.iter().all(u8::is_ascii_hexdigit)).map(Id)
    }
}

impl From<Id> for String {
    fn from(id: Id) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Id, Self::Error> {
        Id::parse(text.as_bytes()).ok_or("not forty hexadecimal digits")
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub id: Id,
    /// Newest first.
    pub ancestors: Vec<Ancestor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestor {
    pub id: Id,
    /// The last offset that it has in common with the history that left it.
    pub end: Offset,
    pub left_by: Fork,
}

/// Why a new history began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fork {
    /// Somebody chose this copy, so whatever the others have beyond it may go.
    Promotion,
    /// Nobody chose anything, and the server may have come back with less than it had.
    Restart,
}

/// Where two histories part.
#[derive(Clone, Copy, Debug)]
pub struct Kinship {
    /// They agree up to here.
    pub shared: Offset,
    /// Whether only restarts lie between them.
    pub is_same_primary: bool,
}

impl History {
    pub fn new(id: Id) -> History {
        History { id, ancestors: Vec::new() }
    }

    /// The history that a server starts when it becomes a primary at `offset`.
    pub fn fork(&self, id: Id, offset: Offset, left_by: Fork) -> History {
        // A replica that is still catching up may not have reached an earlier fork.
        let older = self.ancestors.iter().map(|&ancestor| match ancestor.end > offset {
            true => Ancestor { end: offset, left_by, ..ancestor },
            false => ancestor,
        });
        let parent = Ancestor { id: self.id, end: offset, left_by };
        History { id, ancestors: std::iter::once(parent).chain(older).take(MAX_ANCESTORS).collect() }
    }

    /// Takes those that are too far back for it from an earlier history. It is then no longer fit to be sent or stored.
    pub fn recall_ancestors(&mut self, earlier: History) {
        let Some(&oldest) = self.ancestors.last() else { return };
        let older = earlier.ancestors.into_iter().skip_while(|ancestor| ancestor.id != oldest.id).skip(1);
        self.ancestors
            .extend(older.map(|ancestor| Ancestor { end: ancestor.end.min(oldest.end), ..ancestor }));
    }

    /// Itself and then each ancestor, with how it stands to that one.
    fn lineage(&self) -> impl Iterator<Item = (Id, Kinship)> {
        let own = Kinship { shared: Offset::MAX, is_same_primary: true };
        let older = self.ancestors.iter().scan(true, |is_same_primary, ancestor| {
            *is_same_primary &= ancestor.left_by == Fork::Restart;
            Some((ancestor.id, Kinship { shared: ancestor.end, is_same_primary: *is_same_primary }))
        });
        std::iter::once((self.id, own)).chain(older)
    }

    /// The history in which that offset was written, unless it is too far back to tell.
    pub fn writer_of(&self, offset: Offset) -> Option<Id> {
        let mut writer = self.id;
        for ancestor in &self.ancestors {
            if offset > ancestor.end {
                return Some(writer);
            }
            writer = ancestor.id;
        }
        (self.ancestors.len() < MAX_ANCESTORS).then_some(writer)
    }

    pub fn kinship(&self, other: &History) -> Option<Kinship> {
        self.lineage().find_map(|(id, ours)| {
            let (_, theirs) = other.lineage().find(|&(known, _)| known == id)?;
            Some(Kinship {
                shared: ours.shared.min(theirs.shared),
                is_same_primary: ours.is_same_primary && theirs.is_same_primary,
            })
        })
    }

    pub fn parse<'w>(mut words: impl Iterator<Item = &'w [u8]>) -> Option<History> {
        let mut history = History::new(Id::parse(words.next()?)?);
        while let Some(id) = words.next().filter(|_| history.ancestors.len() < MAX_ANCESTORS) {
            let (id, end) = (Id::parse(id)?, Offset::parse(words.next()?)?);
            let left_by = match words.next()? {
                b"promotion" => Fork::Promotion,
                b"restart" => Fork::Restart,
                _ => return None,
            };
            history.ancestors.push(Ancestor { id, end, left_by });
        }
        Some(history)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.ancestors.iter().try_for_each(|Ancestor { id, end, left_by }| {
            write!(f, " {id} {end} {}", if *left_by == Fork::Promotion { "promotion" } else { "restart" })
        })
    }
}

/// Names the data that a server holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub history: History,
    pub offset: Offset,
}

impl Position {
    /// For one that has come from another server.
    pub fn is_sound(&self) -> bool {
        self.offset <= Offset::MAX && self.history.ancestors.len() <= MAX_ANCESTORS
    }

    /// Whether the writes up to `earlier` are a beginning of these.
    pub fn continues(&self, earlier: &Position) -> bool {
        let kinship = self.history.kinship(&earlier.history);
        kinship.is_some_and(|kinship| earlier.offset <= kinship.shared.min(self.offset))
    }

    /// Whether the primary of `other` has restarted, and has taken these further writes since.
    pub fn is_later_run_than(&self, other: &Position) -> bool {
        let mut ancestors = self.history.lineage().skip(1);
        ancestors.any(|(id, kin)| id == other.history.id && kin.is_same_primary && self.offset > kin.shared)
    }

    /// Whether a replica at `other` may give up its data for this without being told to.
    pub fn supersedes(&self, other: &Position) -> bool {
        let left_by_choice =
            |ancestor: &Ancestor| ancestor.id == other.history.id && ancestor.left_by == Fork::Promotion;
        self.continues(other) || self.history.ancestors.iter().any(left_by_choice)
    }

    pub fn parse<'w>(mut words: impl Iterator<Item = &'w [u8]>) -> Option<Position> {
        Some(Position { offset: Offset::parse(words.next()?)?, history: History::parse(words)? })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.offset, self.history)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids() -> [Id; 3] {
        let mut rng = fastrand::Rng::with_seed(5);
        std::array::from_fn(|_| Id::random(&mut rng))
    }

    fn at(history: &History, offset: u64) -> Position {
        Position { history: history.clone(), offset: Offset(offset) }
    }

    #[test]
    fn a_fork_shares_only_what_the_promoted_replica_had() {
        let [first, second, third] = ids();
        let first = History::new(first);
        let second = first.fork(second, Offset(100), Fork::Promotion);
        assert!(
            at(&second, 200).continues(&at(&first, 100)) && !at(&second, 200).continues(&at(&first, 101))
        );
        let third = second.fork(third, Offset(90), Fork::Promotion);
        assert!(at(&third, 200).continues(&at(&first, 90)) && !at(&third, 200).continues(&at(&first, 91)));
        assert!(!at(&third, 200).continues(&at(&History::new(Id::NONE), 0)));
        assert_eq!(
            Position::parse(at(&third, 7).to_string().split(' ').map(str::as_bytes)),
            Some(at(&third, 7))
        );
    }

    #[test]
    fn only_a_promotion_may_take_writes_from_a_replica() {
        let [first, restarted, promoted] = ids();
        let first = History::new(first);
        let restarted = first.fork(restarted, Offset(100), Fork::Restart);
        let promoted = first.fork(promoted, Offset(100), Fork::Promotion);
        assert!(at(&restarted, 500).supersedes(&at(&first, 100)));
        assert!(!at(&restarted, 500).supersedes(&at(&first, 101)));
        assert!(at(&promoted, 100).supersedes(&at(&first, 101)));
        assert!(!at(&first, 100).supersedes(&at(&first, 101)));
        assert!(at(&promoted, 100).supersedes(&at(&restarted, 100)), "nothing was written after the restart");
        assert!(!at(&promoted, 500).supersedes(&at(&restarted, 101)));
        assert!(at(&restarted, 101).is_later_run_than(&at(&first, 500)));
        for other in [at(&restarted, 100), at(&promoted, 101), at(&first, 600)] {
            assert!(!other.is_later_run_than(&at(&first, 500)));
        }
        assert!(restarted.kinship(&first).unwrap().is_same_primary);
        assert!(!restarted.kinship(&promoted).unwrap().is_same_primary);
    }
}
