//! Consumer groups. Their maps are persistent, so a copy shares all but the nodes that change.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::StreamId;

/// For groups and consumers, as the replication stream carries both names with every delivery.
pub const MAX_NAME_LEN: usize = 1024;

pub type Name = Arc<[u8]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub last_delivered: StreamId,
    /// How many entries had ever been added up to `last_delivered`, if that is known.
    pub entries_read: Option<u64>,
    pub pending: OrdMap<StreamId, Pending>,
    pub consumers: OrdMap<Name, Consumer>,
}

/// An entry that was delivered and is not acknowledged. Times are Unix milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    pub consumer: Name,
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
        consumer.pending.iter().for_each(|id| _ = self.pending.remove(id));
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
        if let Some(old) = self.pending.insert(id, Pending { consumer, delivered_at, deliveries }) {
            self.consumers[&*old.consumer].pending.remove(&id);
        }
        self.consumers[name].pending.insert(id);
        true
    }

    pub(super) fn remove_pending(&mut self, id: StreamId) -> bool {
        self.pending.remove(&id).map(|old| self.consumers[&*old.consumer].pending.remove(&id)).is_some()
    }

    pub(super) fn memory_usage(&self) -> usize {
        size_of::<(Name, Group)>()
            + self.pending.len() * size_of::<(StreamId, StreamId, Pending)>()
            + self.consumers.len() * size_of::<(Name, Consumer)>()
    }
}
