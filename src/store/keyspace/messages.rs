//! Pub/sub messages and keyspace notifications, which reach replicas in the stream like any effect.

use super::Keyspace;
use super::dependence::unsealed;
use crate::store::events::Event;
use crate::store::{Audience, Effect, EventClass, News, Recipient, Topic};

impl Keyspace<'_> {
    /// Announces an event about a key, once the command is over.
    #[inline]
    pub fn notify(&self, class: EventClass, name: &'static str, key: &[u8]) {
        self.notify_in(self.db, class, name, key);
    }

    #[inline]
    pub fn notify_in(&self, db: usize, class: EventClass, name: &'static str, key: &[u8]) {
        self.announce(Audience::Everyone, db, class, name, key);
    }

    #[inline]
    pub fn notify_only(&self, audience: Audience, class: EventClass, name: &'static str, key: &[u8]) {
        self.announce(audience, self.db, class, name, key);
    }

    #[inline]
    fn announce(&self, audience: Audience, db: usize, class: EventClass, name: &'static str, key: &[u8]) {
        if self.announced.intersects(class) {
            self.events.borrow_mut().push(Event { class, name, db, key: key.into(), audience });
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
        for event in self.events.take() {
            let (db, key) = (event.db, &event.key);
            let effect =
                |class, name: &'static str| Effect::Notify { db, key, class, event: name.as_bytes() };
            if let Some((class, name)) = event.on_replicas().filter(|_| self.space.journal.takes_events) {
                self.space.journal.record(&effect(class, name));
            }
            if event.audience != Audience::Replicas {
                self.deliver(&effect(event.class, event.name));
            }
        }
    }

    /// Returns how many subscribers of this server get the message.
    pub fn publish(&mut self, channel: &[u8], message: &[u8], sharded: bool) -> usize {
        let effect = Effect::Publish { channel, message, sharded };
        self.space.journal.record(&effect);
        self.deliver(&effect)
    }

    /// The same for one of Sentinel's events, which replicas do not get.
    pub fn publish_as_sentinel(&mut self, channel: &[u8], message: &[u8]) {
        self.fan_out_to(|_| true, Topic::Channel, channel, message);
    }

    pub(super) fn deliver(&mut self, effect: &Effect) -> usize {
        let published = self.rules.events.in_effect();
        match *effect {
            Effect::Publish { channel, message, sharded } => {
                self.fan_out(if sharded { Topic::ShardChannel } else { Topic::Channel }, channel, message)
            }
            Effect::Notify { db, key, class, event } if published.intersects(class) => {
                let ways = [
                    (EventClass::BY_KEY, "keyspace", key, event),
                    (EventClass::BY_EVENT, "keyevent", event, key),
                ];
                let send = |(_, prefix, subject, message): (_, &str, &[u8], &[u8])| {
                    self.fan_out(
                        Topic::Channel,
                        &[format!("__{prefix}@{db}__:").as_bytes(), subject].concat(),
                        message,
                    )
                };
                ways.into_iter().filter(|(way, ..)| published.contains(*way)).map(send).sum()
            }
            _ => 0,
        }
    }

    fn fan_out(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        self.fan_out_to(|recipient| !recipient.hears_only_sentinel, topic, channel, message)
    }

    fn fan_out_to(
        &mut self,
        may_hear: impl Fn(Recipient) -> bool,
        topic: Topic,
        channel: &[u8],
        message: &[u8],
    ) -> usize {
        let (first, space) = (self.shards.first().expect("a view has a slice"), &mut *self.space);
        let (slice, before) = (space.slices[first].as_ref().expect("it is held"), space.notices.len());
        slice.registry().channels.publish(topic, channel, message, |recipient, publication| {
            if may_hear(recipient) {
                space.notices.push(unsealed(recipient, News::Message(publication.clone())));
            }
        });
        space.notices.len() - before
    }
}
