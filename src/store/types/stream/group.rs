//! Consumer groups. Their maps are persistent, so a copy shares all but the nodes that change.

use std::sync::{Arc, OnceLock};

use imbl::{OrdMap, OrdSet};

use super::StreamId;

/// For groups and consumers, as the replication stream carries both names with every delivery.
pub const MAX_NAME_LEN: usize = 1024;

pub type Name = Arc<[u8]>;

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub last_delivered: StreamId,
    /// How many entries had ever been added up to `last_delivered`, if that is known.
    pub entries_read: Option<u64>,
    pub pending: OrdMap<StreamId, Pending>,
    pub consumers: OrdMap<Name, Consumer>,
    /// The pending entries that have no consumer, by their place in line, and the other way round.
    released: OrdMap<u64, StreamId>,
    places: OrdMap<StreamId, u64>,
    /// The others, by when they were delivered. Only a group that is read with `CLAIM` pays for it.
    by_age: OnceLock<OrdSet<(i64, StreamId)>>,
}

impl PartialEq for Group {
    fn eq(&self, other: &Group) -> bool {
        (self.last_delivered, self.entries_read, &self.pending, &self.consumers)
            == (other.last_delivered, other.entries_read, &other.pending, &other.consumers)
            && self.released.values().eq(other.released.values())
    }
}

/// An entry that was delivered and is not acknowledged. Times are Unix milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    /// `None` if it has been released. It then counts as delivered at time zero.
    pub consumer: Option<Name>,
    pub delivered_at: i64,
    pub deliveries: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consumer {
    /// When it last tried to read or claim.
    pub seen_at: i64,
    /// When it last got something.
    pub active_at: Option<i64>,
    /// Those of the group's pending entries that name it.
    pub pending: OrdSet<StreamId>,
}

impl Group {
    pub(super) fn new(last_delivered: StreamId, entries_read: Option<u64>) -> Group {
        Group { last_delivered, entries_read, ..Group::default() }
    }

    pub fn released(&self) -> &OrdMap<u64, StreamId> {
        &self.released
    }

    /// The pending entries, each with when it was delivered: the released ones, and then the longest idle.
    pub fn longest_idle(&self) -> impl Iterator<Item = (i64, StreamId)> {
        let by_age = self.by_age.get_or_init(|| {
            let owned = self.pending.iter().filter(|(_, pending)| pending.consumer.is_some());
            owned.map(|(&id, pending)| (pending.delivered_at, id)).collect()
        });
        self.released.values().map(|&id| (0, id)).chain(by_age.iter().copied())
    }

    pub(super) fn release(&mut self, id: StreamId, deliveries: u64) {
        self.remove_pending(id);
        let place = self.released.get_max().map_or(0, |(last, _)| last + 1);
        self.released.insert(place, id);
        self.places.insert(id, place);
        self.pending.insert(id, Pending { consumer: None, delivered_at: 0, deliveries });
    }

    /// Takes a pending entry out of all but `pending`.
    fn unlist(&mut self, id: StreamId, old: Pending) {
        if let Some(name) = old.consumer {
            self.consumers.get_mut(&name).map(|consumer| consumer.pending.remove(&id));
            self.by_age.get_mut().map(|by_age| by_age.remove(&(old.delivered_at, id)));
        } else {
            self.places.remove(&id).map(|place| self.released.remove(&place));
        }
    }

    pub(super) fn set_consumer(&mut self, name: &[u8], seen_at: i64, active_at: Option<i64>) -> bool {
        match self.consumers.get_mut(name) {
            Some(known) if (known.seen_at, known.active_at) == (seen_at, active_at) => return false,
            Some(known) => (known.seen_at, known.active_at) = (seen_at, active_at),
            None => {
                _ = self
                    .consumers
                    .insert(name.into(), Consumer { seen_at, active_at, pending: OrdSet::new() })
            }
        }
        true
    }

    pub(super) fn remove_consumer(&mut self, name: &[u8]) -> bool {
        let Some(consumer) = self.consumers.remove(name) else { return false };
        consumer.pending.iter().for_each(|id| _ = self.remove_pending(*id));
        true
    }

    pub(super) fn set_pending(
        &mut self,
        id: StreamId,
        name: &[u8],
        delivered_at: i64,
        deliveries: u64,
    ) -> bool {
        let Some(consumer) = self.consumers.get_key_value(name).map(|(name, _)| name.clone()) else {
            return false;
        };
        if let Some(old) =
            self.pending.insert(id, Pending { consumer: Some(consumer), delivered_at, deliveries })
        {
            self.unlist(id, old);
        }
        self.by_age.get_mut().map(|by_age| by_age.insert((delivered_at, id)));
        self.consumers[name].pending.insert(id);
        true
    }

    pub(super) fn remove_pending(&mut self, id: StreamId) -> bool {
        self.pending.remove(&id).map(|old| self.unlist(id, old)).is_some()
    }

    pub(super) fn memory_usage(&self) -> usize {
        size_of::<(Name, Group)>()
            + self.pending.len() * size_of::<(StreamId, StreamId, Pending)>()
            + self.consumers.len() * size_of::<(Name, Consumer)>()
    }
}
