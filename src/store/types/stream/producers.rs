//! What a stream remembers of the messages of idempotent producers, so that one which is sent again is not added again.

use imbl::{OrdMap, OrdSet};

use super::{Name, StreamId};
use crate::base::time::UnixMs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Retention {
    /// From the time in an entry's id.
    pub seconds: u32,
    /// For each producer.
    pub messages: u32,
}

impl Retention {
    /// Redis's default, which an RDB file states for a stream that has no producers.
    pub const USUAL: Retention = Retention { seconds: 100, messages: 100 };
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Producers {
    pub retention: Retention,
    pub added: u64,
    pub duplicates: u64,
    by_name: OrdMap<Name, Producer>,
    /// The oldest entry of each.
    by_age: OrdSet<(StreamId, Name)>,
    remembered: usize,
}

/// It has at least one message.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Producer {
    entries: OrdMap<Name, StreamId>,
    /// Each entry with the producer's own id for its message.
    pub by_age: OrdSet<(StreamId, Name)>,
}

impl Producers {
    pub fn all(&self) -> &OrdMap<Name, Producer> {
        &self.by_name
    }

    pub fn remembered(&self) -> usize {
        self.remembered
    }

    pub fn entry_of(&self, producer: &[u8], message: &[u8]) -> Option<StreamId> {
        self.by_name.get(producer)?.entries.get(message).copied()
    }

    pub fn first_deadline(&self) -> Option<UnixMs> {
        let millis = self.by_age.get_min()?.0.ms.saturating_add(1000 * u64::from(self.retention.seconds));
        Some(UnixMs(millis.try_into().unwrap_or(i64::MAX)))
    }

    pub(super) fn set_retention(&mut self, retention: Retention) {
        if retention != self.retention {
            *self = Producers {
                retention,
                added: self.added,
                duplicates: self.duplicates,
                ..Producers::default()
            };
        }
    }

    pub(super) fn remember(&mut self, name: &[u8], message: &[u8], id: StreamId) {
        let (most, message) = (self.retention.messages as usize, Name::from(message));
        self.added = self.added.wrapping_add(1);
        self.change(name.into(), |producer| {
            if let Some(earlier) = producer.entries.insert(message.clone(), id) {
                producer.by_age.remove(&(earlier, message.clone()));
            }
            producer.by_age.insert((id, message));
            if producer.entries.len() > most {
                producer.forget_oldest();
            }
        });
    }

    /// Up to `most` of the messages whose time is over. Returns whether there were any.
    pub(super) fn forget(&mut self, now: UnixMs, most: usize) -> bool {
        let before = self.remembered;
        while before - self.remembered < most && self.first_deadline().is_some_and(|deadline| now > deadline)
        {
            let (_, name) = self.by_age.get_min().expect("it has a deadline").clone();
            self.change(name, Producer::forget_oldest);
        }
        self.remembered < before
    }

    fn change(&mut self, name: Name, edit: impl FnOnce(&mut Producer)) {
        let oldest = |producer: &Producer| producer.by_age.get_min().map(|(id, _)| (*id, name.clone()));
        let mut producer = self.by_name.remove(&name).unwrap_or_default();
        oldest(&producer).inspect(|oldest| _ = self.by_age.remove(oldest));
        self.remembered -= producer.entries.len();
        edit(&mut producer);
        self.remembered += producer.entries.len();
        if let Some(oldest) = oldest(&producer) {
            self.by_age.insert(oldest);
            self.by_name.insert(name, producer);
        }
    }

    pub(super) fn memory_usage(&self) -> usize {
        size_of::<Producers>() + (self.remembered + self.by_name.len()) * 3 * size_of::<(StreamId, Name)>()
    }
}

impl Producer {
    fn forget_oldest(&mut self) {
        self.by_age.remove_min().inspect(|(_, message)| _ = self.entries.remove(message));
    }
}
