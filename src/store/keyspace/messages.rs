//! Pub/sub messages and keyspace notifications, which reach replicas in the stream like any effect.

use super::Keyspace;
use crate::store::events::Event;
use crate::store::{Effect, EventClass, Notice, Topic};

impl Keyspace<'_> {
    /// Announces an event about a key, once the command is over.
    #[inline]
    pub fn notify(&self, class: EventClass, name: &'static str, key: &[u8]) {
        self.notify_in(self.db, class, name, key);
    }

    #[inline]
    pub fn notify_in(&self, db: usize, class: EventClass, name: &'static str, key: &[u8]) {
        if self.announced.intersects(class) {
            self.events.borrow_mut().push(Event { class, name, db, key: key.into() });
        }
    }

    /// Whether a write to this key is to be announced as creating it.
    #[inline]
    pub(in crate::store) fn is_new(&self, db: usize, key: &[u8]) -> bool {
        self.announced.contains(EventClass::NEW)
            && self.stored(db, key).is_none_or(|entry| entry.is_expired(self.expiry_clock))
    }

    #[inline]
    pub fn publish_events(&mut self) {
        if self.events.get_mut().is_empty() {
            return;
        }
        for Event { class, name, db, key } in self.events.take() {
            let effect = Effect::Notify { db, key: &key, class, event: name.as_bytes() };
            if class != EventClass::KEY_MISS {
                self.space.journal.record(&effect);
            }
            self.deliver(&effect);
        }
    }

    /// Returns how many subscribers of this server get the message.
    pub fn publish(&mut self, channel: &[u8], message: &[u8], sharded: bool) -> usize {
        let effect = Effect::Publish { channel, message, sharded };
        self.space.journal.record(&effect);
        self.deliver(&effect)
    }

    pub(super) fn deliver(&mut self, effect: &Effect) -> usize {
        match *effect {
            Effect::Publish { channel, message, sharded } => {
                self.fan_out(if sharded { Topic::ShardChannel } else { Topic::Channel }, channel, message)
            }
            Effect::Notify { db, key, class, event } if self.announced.intersects(class) => {
                let ways = [
                    (EventClass::BY_KEY, "keyspace", key, event),
                    (EventClass::BY_EVENT, "keyevent", event, key),
                ];
                let announced = self.announced;
                let send = |(_, prefix, subject, message): (_, &str, &[u8], &[u8])| {
                    self.fan_out(
                        Topic::Channel,
                        &[format!("__{prefix}@{db}__:").as_bytes(), subject].concat(),
                        message,
                    )
                };
                ways.into_iter().filter(|(way, ..)| announced.contains(*way)).map(send).sum()
            }
            _ => 0,
        }
    }

    fn fan_out(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        let (channels, mut receivers) = (std::mem::take(&mut self.commons_mut().channels), 0);
        channels.publish(topic, channel, message, |recipient, publication| {
            self.leave_notice(recipient, Notice::Message(publication.clone()));
            receivers += 1;
        });
        self.commons_mut().channels = channels;
        receivers
    }
}
