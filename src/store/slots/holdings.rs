//! The slots that a group owns. They are data like its keys, so each copy has those that go with its keys.

use serde::{Deserialize, Serialize};

use super::{Attempt, GroupName, SlotMap, SlotSet};

/// A move adds one to a slot's version, and taking it by force adds this, so that nobody takes the second for the first.
pub const SEIZURE: u64 = 1 << 32;

/// When it was founded, in Unix milliseconds, and a random number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterId(pub i64, pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    pub cluster: ClusterId,
    pub group: GroupName,
    /// Of the slots that it owns, or has owned.
    pub map: SlotMap,
    pub owned: SlotSet,
    pub outgoing: Option<Handover>,
    /// Those that it has lost otherwise than by a move. Their keys are hidden, but not deleted.
    pub stranded: SlotSet,
    pub import: Option<Import>,
    /// The last import that has ended here.
    pub last_import: u64,
    pub has_left: bool,
}

/// Slots that the target may have taken. Only the target can say, so they are not served until it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    pub attempt: Attempt,
    pub slots: SlotSet,
    pub target: GroupName,
    pub version: u64,
}

impl Handover {
    /// Those of its slots that an operator has given to some group by force since.
    pub fn seized_in(&self, map: &SlotMap) -> SlotSet {
        &self.slots & &map.slots_where(|span| span.version.saturating_sub(self.version) >= SEIZURE / 2)
    }
}

/// The keys are a copy of those in a Redis Cluster, which decides when they expire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    pub id: u64,
    pub attempt: Attempt,
    pub host: String,
    pub port: u16,
}

impl Holdings {
    pub fn new(cluster: ClusterId, group: GroupName) -> Holdings {
        Holdings {
            cluster,
            group,
            map: SlotMap::default(),
            owned: SlotSet::default(),
            outgoing: None,
            stranded: SlotSet::default(),
            import: None,
            last_import: 0,
            has_left: false,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    pub fn decode(bytes: &[u8]) -> Option<Holdings> {
        serde_json::from_slice(bytes).ok()
    }

    #[inline]
    pub fn is_frozen(&self, slot: u16) -> bool {
        self.outgoing.as_ref().is_some_and(|handover| handover.slots.has(slot))
    }

    /// Those that it owns and is not handing over.
    pub fn served(&self) -> SlotSet {
        self.outgoing.as_ref().map_or_else(|| self.owned.clone(), |handover| &self.owned - &handover.slots)
    }

    pub fn with(&self, news: &SlotMap) -> Holdings {
        let map = SlotMap::merged([&self.map, news]);
        let owned = map.slots_of(&self.group);
        Holdings { stranded: &self.stranded - &owned, map, owned, ..self.clone() }
    }

    /// What the cluster's map says of this group's slots that the group has forgotten, as after a restore.
    pub fn news_in(&self, map: &SlotMap) -> SlotMap {
        let seized = self.outgoing.as_ref().map(|handover| handover.seized_in(map)).unwrap_or_default();
        let concerned = &(&map.slots_of(&self.group) | &self.served()) | &seized;
        map.within(&(&concerned & &map.ahead_of(&self.map)))
    }
}
