//! Streams: a log of entries with rising ids, and the consumer groups that read it.
//!
//! Where chunks end depends on the thresholds, so no edit speaks of chunks: a trim says how many entries go.

mod chunk;
mod entries;
mod group;
mod id;
mod producers;
mod progress;
mod rebuild;
#[cfg(test)]
mod tests;

use std::ops::Bound;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

pub use self::chunk::{Run, StreamEntry};
pub use self::entries::{Entries, Keep};
pub use self::group::{Consumer, Group, MAX_NAME_LEN, Name, Pending};
pub use self::id::StreamId;
pub use self::producers::{Producers, Retention};
use crate::base::time::UnixMs;
use crate::store::{Collection, EventClass, Thresholds};

#[derive(Clone, Default)]
pub struct Stream {
    pub entries: Entries,
    /// The next entry's id must be greater.
    pub last_id: StreamId,
    pub entries_added: u64,
    /// The greatest id that was removed other than by a trim.
    pub max_deleted: StreamId,
    pub groups: OrdMap<Name, Group>,
    /// From the first use of idempotency on.
    pub producers: Option<Box<Producers>>,
    has_ever_released: bool,
}

/// Times are Unix milliseconds.
#[derive(Serialize, Deserialize)]
pub enum StreamEdit<'a> {
    /// `fields` is names and values in turn.
    Add {
        id: StreamId,
        fields: Run<'a>,
    },
    Remove(StreamId),
    /// Also creates an empty stream.
    SetCounters {
        last_id: StreamId,
        entries_added: u64,
        max_deleted: StreamId,
    },
    /// Creates the group, or moves it.
    SetGroup {
        #[serde(with = "serde_bytes")]
        group: &'a [u8],
        last_delivered: StreamId,
        entries_read: Option<u64>,
    },
    RemoveGroup(#[serde(with = "serde_bytes")] &'a [u8]),
    /// Creates the consumer, or sets its times.
    SetConsumer {
        #[serde(with = "serde_bytes")]
        group: &'a [u8],
        #[serde(with = "serde_bytes")]
        consumer: &'a [u8],
        seen_at: i64,
        active_at: Option<i64>,
    },
    /// Its pending entries go with it.
    RemoveConsumer {
        #[serde(with = "serde_bytes")]
        group: &'a [u8],
        #[serde(with = "serde_bytes")]
        consumer: &'a [u8],
    },
    /// Makes an entry pending for a consumer that exists, taking it from any other.
    SetPending {
        #[serde(with = "serde_bytes")]
        group: &'a [u8],
        id: StreamId,
        #[serde(with = "serde_bytes")]
        consumer: &'a [u8],
        delivered_at: i64,
        deliveries: u64,
    },
    RemovePending {
        #[serde(with = "serde_bytes")]
        group: &'a [u8],
        id: StreamId,
    },
    /// These two say what a Redis replica must be told: how many entries stay, and that the group is new.
    KeepNewest(usize),
    AddGroup {
        #[serde(with = "serde_bytes")]
        group: &'a [u8],
        last_delivered: StreamId,
        entries_read: Option<u64>,
    },
    /// Removes an entry as a trim does, without counting it as deleted.
    Discard(StreamId),
    /// Makes an entry pending for no consumer, as the last in line.
    Release {
        #[serde(with = "serde_bytes")]
        group: &'a [u8],
        id: StreamId,
        deliveries: u64,
    },
    /// Turns idempotency on. A change forgets all messages.
    SetRetention(Retention),
    /// This and the next two need idempotency to be on.
    Remember {
        #[serde(with = "serde_bytes")]
        producer: &'a [u8],
        #[serde(with = "serde_bytes")]
        message: &'a [u8],
        id: StreamId,
    },
    /// Up to `most` of the oldest messages, as far as their time is over.
    Forget {
        now: i64,
        most: usize,
    },
    SetProducerCounts {
        added: u64,
        duplicates: u64,
    },
}

impl Stream {
    /// Zero if there are no entries.
    pub fn first_id(&self) -> StreamId {
        self.entries.first().map_or(StreamId::ZERO, |entry| entry.id)
    }

    /// Whether it has what Redis before 8.6 and Valkey cannot hold.
    pub fn is_novel(&self) -> bool {
        self.producers.is_some()
            || self.has_ever_released && self.groups.values().any(|group| !group.released().is_empty())
    }

    /// Quicker than that, and never wrongly false.
    #[inline]
    pub fn may_be_novel(&self) -> bool {
        self.producers.is_some() || self.has_ever_released
    }

    /// Whether some group has yet to be given the entry, or to have it acknowledged.
    pub fn is_awaited(&self, id: StreamId) -> bool {
        self.groups.values().any(|group| id > group.last_delivered || group.pending.contains_key(&id))
    }

    /// The edits that `without_novelties` has left out.
    pub fn novel_edits(&self, emit: &mut impl FnMut(StreamEdit)) {
        let mut cursor = Some(rebuild::Cursor::ReleasedOf(Bound::Unbounded, 0));
        while let Some(from) = cursor {
            cursor = rebuild::step(self, from, emit);
        }
    }

    pub fn without_novelties(&self) -> Stream {
        let mut plain = Stream { producers: None, has_ever_released: false, ..self.clone() };
        for (name, group) in &self.groups {
            group
                .released()
                .values()
                .for_each(|&id| _ = plain.in_group(name, |group| group.remove_pending(id)));
        }
        plain
    }

    fn in_producers(&mut self, change: impl FnOnce(&mut Producers)) -> bool {
        self.producers.as_deref_mut().map(change).is_some()
    }

    fn in_group(&mut self, name: &[u8], change: impl FnOnce(&mut Group) -> bool) -> bool {
        self.groups.get_mut(name).is_some_and(change)
    }
}

impl Collection for Stream {
    const TYPE_NAME: &'static str = "stream";
    const EVENT_CLASS: EventClass = EventClass::STREAM;
    const MAY_BE_EMPTY: bool = true;

    type Edit<'a> = StreamEdit<'a>;
    type Cursor = rebuild::Cursor;

    fn apply(&mut self, edit: &StreamEdit, thresholds: &Thresholds) -> bool {
        match *edit {
            StreamEdit::Add { id, fields } => {
                let is_sound = id > self.last_id && fields.is_pairs();
                if is_sound {
                    self.entries.push(id, fields, thresholds);
                    (self.last_id, self.entries_added) = (id, self.entries_added.wrapping_add(1));
                }
                is_sound
            }
            StreamEdit::Remove(id) => {
                let existed = self.entries.remove(id);
                if existed {
                    self.max_deleted = self.max_deleted.max(id);
                }
                existed
            }
            StreamEdit::KeepNewest(count) => {
                self.entries.remove_oldest(self.entries.excess(Keep::Newest(count)))
            }
            StreamEdit::SetCounters { last_id, entries_added, max_deleted } => {
                let is_sound = self.entries.after(last_id).next().is_none();
                if is_sound {
                    self.entries.rewind(last_id);
                    (self.last_id, self.entries_added, self.max_deleted) =
                        (last_id, entries_added, max_deleted);
                }
                is_sound
            }
            StreamEdit::SetGroup { group, last_delivered, entries_read }
            | StreamEdit::AddGroup { group, last_delivered, entries_read } => {
                match self.groups.get_mut(group) {
                    Some(known) => {
                        (known.last_delivered, known.entries_read) = (last_delivered, entries_read)
                    }
                    None => _ = self.groups.insert(group.into(), Group::new(last_delivered, entries_read)),
                }
                true
            }
            StreamEdit::RemoveGroup(group) => self.groups.remove(group).is_some(),
            StreamEdit::SetConsumer { group, consumer, seen_at, active_at } => {
                self.in_group(group, |group| group.set_consumer(consumer, seen_at, active_at))
            }
            StreamEdit::RemoveConsumer { group, consumer } => {
                self.in_group(group, |group| group.remove_consumer(consumer))
            }
            StreamEdit::SetPending { group, id, consumer, delivered_at, deliveries } => {
                self.in_group(group, |group| group.set_pending(id, consumer, delivered_at, deliveries))
            }
            StreamEdit::RemovePending { group, id } => self.in_group(group, |group| group.remove_pending(id)),
            StreamEdit::Discard(id) => self.entries.remove(id),
            StreamEdit::Release { group, id, deliveries } => {
                self.has_ever_released = true;
                self.groups.get_mut(group).map(|group| group.release(id, deliveries)).is_some()
            }
            StreamEdit::SetRetention(retention) => {
                self.producers.get_or_insert_default().set_retention(retention);
                true
            }
            StreamEdit::Remember { producer, message, id } => {
                self.in_producers(|all| all.remember(producer, message, id))
            }
            StreamEdit::Forget { now, most } => {
                self.producers.as_mut().is_some_and(|all| all.forget(UnixMs(now), most))
            }
            StreamEdit::SetProducerCounts { added, duplicates } => {
                self.in_producers(|all| (all.added, all.duplicates) = (added, duplicates))
            }
        }
    }

    fn rebuild(&self, cursor: Self::Cursor, emit: &mut impl FnMut(StreamEdit)) -> Option<Self::Cursor> {
        rebuild::step(self, cursor, emit)
    }

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }

    fn memory_usage(&self, samples: usize) -> usize {
        self.entries.memory_usage(samples)
            + self.producers.as_deref().map_or(0, Producers::memory_usage)
            + self.groups.values().map(Group::memory_usage).sum::<usize>()
    }
}
