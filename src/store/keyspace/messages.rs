//! Pub/sub messages and keyspace notifications, which reach replicas in the stream like any effect.

use std::sync::Arc;

use bytes::Bytes;

use super::Keyspace;
use super::dependence::unsealed;
use crate::store::events::{Event, add_subkey, subkeys_in};
use crate::store::{Audience, Effect, EventClass, News, Publication, Recipient, Topic};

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
            self.events.borrow_mut().push(Event {
                class,
                name,
                db,
                key: key.into(),
                subkeys: Vec::new(),
                audience,
            });
        }
    }

    #[inline]
    pub fn names_subkeys(&self) -> bool {
        self.announced.contains(EventClass::SUBKEYS)
    }

    #[inline]
    pub(in crate::store) fn notify_with_subkeys(
        &self,
        db: usize,
        class: EventClass,
        name: &'static str,
        key: &[u8],
        subkeys: Vec<u8>,
    ) {
        if self.announced.intersects(class) {
            let audience = Audience::Everyone;
            self.events.borrow_mut().push(Event { class, name, db, key: key.into(), subkeys, audience });
        }
    }

    /// Comes before a write that replaces a whole value, and gives what `notify_overwritten` needs after it.
    #[inline]
    pub fn overwritten_type(&self, db: usize, key: &[u8]) -> Option<&'static str> {
        let old = self.announced.intersects(EventClass::OF_OVERWRITES).then(|| self.stored(db, key))??;
        (!old.is_expired(self.expiry_clock)).then(|| old.type_name())
    }

    #[inline]
    pub fn notify_overwritten(&self, db: usize, key: &[u8], old_type: Option<&'static str>) {
        if let Some(old_type) = old_type {
            self.notify_in(db, EventClass::OVERWRITTEN, "overwritten", key);
            if self.stored(db, key).is_some_and(|entry| entry.type_name() != old_type) {
                self.notify_in(db, EventClass::TYPE_CHANGED, "type_changed", key);
            }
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
            if let Some((class, name)) = event.on_replicas().filter(|_| self.space.journal.takes_events) {
                event.for_each_effect(class, name, |effect| self.space.journal.record(effect));
            }
            if event.audience != Audience::Replicas {
                event.for_each_effect(event.class, event.name, |effect| _ = self.deliver(effect));
            }
        }
    }

    /// Returns how many subscribers of this server get the message.
    pub fn publish(&mut self, channel: &[u8], message: &[u8], sharded: bool) -> usize {
        let effect = Effect::Publish { channel, message, sharded };
        self.space.journal.record(&effect);
        self.deliver(&effect)
    }

    /// The same in a cluster, where the relay takes it to each other primary. A replica hears its own message from its
    /// primary, like any other.
    pub fn publish_in_cluster(&mut self, channel: &[u8], message: &[u8], is_replica: bool) -> usize {
        if let Some(relay) = self.registry().relay {
            let audience =
                if is_replica { Publication::FOR_EVERY_GROUP } else { Publication::FOR_OTHER_GROUPS };
            let [pattern, channel, message] = [audience, channel, message].map(Bytes::copy_from_slice);
            self.leave_notice(
                relay,
                News::Message(Arc::new(Publication { topic: Topic::Pattern, pattern, channel, message })),
            );
        }
        if !is_replica {
            return self.publish(channel, message, false);
        }
        let mut subscribers = 0;
        self.registry().channels.publish(Topic::Channel, channel, b"", |_, _| subscribers += 1);
        subscribers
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
            Effect::Notify { db, key, class: EventClass::SUBKEYS, event }
                if published.contains(EventClass::SUBKEYS) =>
            {
                self.deliver_subkeys(db, key, event)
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

    fn deliver_subkeys(&mut self, db: usize, key: &[u8], event: &[u8]) -> usize {
        let Some(bar) = memchr::memchr(b'|', event) else { return 0 };
        let (name, subkeys, published) = (&event[..bar], &event[bar + 1..], self.rules.events);
        let (mut receivers, mut counted_key) = (0, Vec::new());
        add_subkey(&mut counted_key, key);
        let mut send = |way, prefix: &str, subject: &[&[u8]], message: &[&[u8]]| {
            if published.contains(way) {
                let channel = [format!("__{prefix}@{db}__:").as_bytes(), &subject.concat()].concat();
                receivers += self.fan_out(Topic::Channel, &channel, &message.concat());
            }
        };
        send(EventClass::SUBKEYS_BY_KEY, "subkeyspace", &[key], &[event]);
        send(EventClass::SUBKEYS_BY_EVENT, "subkeyevent", &[name], &[&counted_key, b"|", subkeys]);
        // A line break ends the key in the name of such a channel.
        for subkey in subkeys_in(subkeys).take_while(|_| !key.contains(&b'\n')) {
            send(EventClass::BY_SUBKEY, "subkeyspaceitem", &[key, b"\n", subkey], &[name]);
        }
        send(EventClass::SUBKEYS_BY_BOTH, "subkeyspaceevent", &[name, b"|", key], &[subkeys]);
        receivers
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
