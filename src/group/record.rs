//! What etcd holds for a group, and what each member keeps a copy of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::MAX_MEMBERS;
use crate::base::{Id, MemberId, Offset, Position};
use crate::net::Endpoint;

const FORMAT: u32 = 1;
/// Leaves room to count on.
const MAX_COUNT: u64 = 1 << 53;

/// Chosen at the founding, so that another group of the same name is told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupId(#[serde(with = "hex::serde")] pub [u8; 8]);

/// One server's turn as the primary. A restored etcd can give out a number twice, so the nonce orders those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u64,
    pub nonce: u32,
}

/// Orders logs: by the epoch of the last write, and then by length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub epoch: Epoch,
    pub offset: Offset,
}

/// Whether both are histories of one group, and the first is that of a later epoch.
pub fn is_later_epoch(history: Id, other: Id) -> bool {
    let group = GroupId(*other.to_bytes().first_chunk().expect("an id is longer"));
    group.epoch_of(history) > group.epoch_of(other)
}

impl GroupId {
    /// An epoch's history is named after it, so the data itself says who wrote it.
    pub fn history_of(self, epoch: Epoch) -> Id {
        let name = format!("{}{:016x}{:08x}", hex::encode(self.0), epoch.number, epoch.nonce);
        Id::parse(name.as_bytes()).expect("it has forty digits")
    }

    pub fn epoch_of(self, history: Id) -> Option<Epoch> {
        let bytes = history.to_bytes();
        let (number, nonce) = bytes.strip_prefix(&self.0)?.split_first_chunk()?;
        Some(Epoch { number: u64::from_be_bytes(*number), nonce: u32::from_be_bytes(nonce.try_into().ok()?) })
    }

    /// `None` if this group has not made the last write.
    pub fn rank(self, Position { history, offset }: &Position) -> Option<Rank> {
        Some(Rank { epoch: self.epoch_of(history.writer_of(*offset)?)?, offset: *offset })
    }

    pub fn owns(self, position: &Position) -> bool {
        self.epoch_of(position.history.id).is_some() || self.rank(position).is_some()
    }
}

/// The latest epoch that has been given out. Whoever knows of it takes no further part in an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub epoch: Epoch,
    pub member: MemberId,
    /// A restart needs a new epoch, or two logs of one could differ.
    pub run: Id,
}

/// A write is confirmed once `need` of the voters have it. A primary that is alone has none, and needs none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Sorted.
    pub voters: Vec<MemberId>,
    pub need: usize,
}

impl Terms {
    pub fn new(voters: impl IntoIterator<Item = MemberId>, most_needed: usize) -> Terms {
        let mut voters = Vec::from_iter(voters);
        voters.sort_unstable();
        voters.dedup();
        let need = most_needed.min(voters.len());
        if need == 0 { Terms::default() } else { Terms { voters, need } }
    }

    pub fn is_alone(&self) -> bool {
        self.need == 0
    }

    pub fn has(&self, member: MemberId) -> bool {
        self.voters.contains(&member)
    }

    /// How many a reply is held for. The record's need holds until a lower setting has been recorded.
    #[inline]
    pub fn replicas_awaited(&self, sync_replicas: usize, may_degrade: bool) -> usize {
        match sync_replicas {
            0 if self.need <= 1 => 0,
            _ if may_degrade => self.need,
            _ => self.need.max(sync_replicas),
        }
    }

    /// So many voters have every confirmed write between them.
    pub fn witnesses_needed(&self) -> usize {
        self.voters.len() - self.need + 1
    }
}

/// A member's line in the record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub member: MemberId,
    pub address: Endpoint,
    /// A loopback address means something only there.
    pub host: String,
}

/// Who was last published as the primary, and who counts under it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reign {
    pub epoch: Epoch,
    /// Counts the changes within the epoch.
    pub serial: u64,
    pub primary: MemberId,
    pub terms: Terms,
    /// Those before, whose voters may not have heard of this change.
    pub former_terms: Terms,
    pub seats: Vec<Seat>,
    pub forgotten: Vec<MemberId>,
    /// The founder had no data, and nothing has happened since. So it may give way to a group that etcd had lost.
    pub is_blank: bool,
    /// etcd had lost it, and whoever wrote it back could not know that it is the newest.
    pub is_doubted: bool,
}

impl Reign {
    pub fn version(&self) -> (Epoch, u64) {
        (self.epoch, self.serial)
    }

    pub fn seat(&self, member: MemberId) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.member == member)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub id: GroupId,
    pub claim: Claim,
    pub reign: Reign,
}

impl Record {
    /// The founder holds the first claim, and then goes through a takeover like any other.
    pub fn found(seat: &Seat, run: Id, is_blank: bool, rng: &mut fastrand::Rng) -> Record {
        let claim = Claim { epoch: Epoch { number: 1, nonce: rng.u32(..) }, member: seat.member, run };
        let reign = Reign {
            epoch: Epoch::default(),
            serial: 0,
            primary: seat.member,
            terms: Terms::default(),
            former_terms: Terms::default(),
            seats: vec![seat.clone()],
            forgotten: Vec::new(),
            is_blank,
            is_doubted: false,
        };
        Record { id: GroupId(rng.u64(..).to_be_bytes()), claim, reign }
    }

    pub fn claimed_by(&self, member: MemberId, run: Id, nonce: u32) -> Record {
        let epoch = Epoch { number: self.claim.epoch.number + 1, nonce };
        Record { claim: Claim { epoch, member, run }, ..self.clone() }
    }

    /// The newer of each part of two records of one group, if `other` has any news.
    pub fn updated_by(&self, other: &Record) -> Option<Record> {
        let age = |reign: &Reign| (reign.version(), reign.is_doubted);
        let (has_claim, has_reign) =
            (other.claim.epoch > self.claim.epoch, age(&other.reign) > age(&self.reign));
        (has_claim || has_reign).then(|| Record {
            id: self.id,
            claim: if has_claim { other.claim } else { self.claim },
            reign: if has_reign { &other.reign } else { &self.reign }.clone(),
        })
    }

    pub fn is_sound(&self) -> bool {
        let Reign { epoch, serial, primary, terms, seats, .. } = &self.reign;
        let is_seated = |&member: &MemberId| self.reign.seat(member).is_some();
        self.claim.epoch >= *epoch
            && self.claim.epoch.number.max(*serial) < MAX_COUNT
            && *terms == Terms::new(terms.voters.iter().copied(), terms.need)
            && !terms.has(*primary)
            && terms.voters.iter().chain([primary]).all(is_seated)
            && seats.len() <= MAX_MEMBERS
            && seats.iter().all(|seat| seat.address.is_sound())
    }
}

/// The value of the group's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    format: u32,
    pub record: Arc<Record>,
    /// Where servers are that have found no primary to give them a seat.
    pub callers: Vec<Endpoint>,
}

impl Entry {
    pub fn new(record: Arc<Record>, callers: Vec<Endpoint>) -> Entry {
        Entry { format: FORMAT, record, callers }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    pub fn decode(bytes: &[u8]) -> Result<Entry, String> {
        #[derive(Deserialize)]
        struct Heading {
            format: u32,
        }
        if let Ok(Heading { format: other }) = serde_json::from_slice(bytes)
            && other > FORMAT
        {
            return Err(format!("it has format {other}, and this program reads {FORMAT}"));
        }
        let is_sound = |entry: &Entry| {
            entry.record.is_sound()
                && entry.callers.len() <= MAX_MEMBERS
                && entry.callers.iter().all(Endpoint::is_sound)
        };
        serde_json::from_slice(bytes)
            .ok()
            .filter(is_sound)
            .ok_or_else(|| "it is not the record of a group".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Fork, History};

    #[test]
    fn a_log_bears_an_epoch_only_once_it_has_one_of_its_writes() {
        let (group, [first, second]) = (GroupId([7; 8]), [1, 2].map(|number| Epoch { number, nonce: 9 }));
        let history = History::new(Id::NONE).fork(group.history_of(first), Offset(10), Fork::Restart).fork(
            group.history_of(second),
            Offset(20),
            Fork::Promotion,
        );
        let epoch_at =
            |offset| Some(group.rank(&Position { history: history.clone(), offset: Offset(offset) })?.epoch);
        assert_eq!([10, 11, 20, 21].map(epoch_at), [None, Some(first), Some(first), Some(second)]);
        assert_eq!(GroupId([8; 8]).rank(&Position { history, offset: Offset(21) }), None);
    }
}
