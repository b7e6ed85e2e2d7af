//! Who subscribes to what.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use super::Recipient;
use crate::base::glob::Glob;

/// The three separate name spaces of pub/sub.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

/// One message, shared by all who get it through the same channel or pattern.
pub struct Publication {
    pub topic: Topic,
    pub pattern: Bytes,
    pub channel: Bytes,
    pub message: Bytes,
}

impl Publication {
    /// A cluster's relay gets one of these in place of a pattern.
    pub const FOR_EVERY_GROUP: &[u8] = b"every";
    pub const FOR_OTHER_GROUPS: &[u8] = b"others";
}

#[derive(Default)]
pub struct Channels([HashMap<Bytes, Audience>; 3]);

struct Audience {
    pattern: Option<Glob>,
    recipients: BTreeSet<Recipient>,
}

impl Channels {
    /// A pattern must have been found valid.
    pub fn subscribe(&mut self, topic: Topic, name: Bytes, recipient: Recipient) {
        let audience = self.0[topic as usize].entry(name).or_insert_with_key(|name| Audience {
            pattern: (topic == Topic::Pattern).then(|| Glob::new(name).ok()).flatten(),
            recipients: BTreeSet::new(),
        });
        audience.recipients.insert(recipient);
    }

    pub fn unsubscribe(&mut self, topic: Topic, name: &[u8], recipient: Recipient) {
        let names = &mut self.0[topic as usize];
        if names
            .get_mut(name)
            .is_some_and(|Audience { recipients, .. }| recipients.remove(&recipient) && recipients.is_empty())
        {
            names.remove(name);
        }
    }

    /// Returns those that were subscribed.
    pub(super) fn close(&mut self, topic: Topic, name: &[u8]) -> BTreeSet<Recipient> {
        self.0[topic as usize].remove(name).map(|audience| audience.recipients).unwrap_or_default()
    }

    pub fn names(&self, topic: Topic) -> impl ExactSizeIterator<Item = &Bytes> {
        self.0[topic as usize].keys()
    }

    pub fn subscribers(&self, topic: Topic, name: &[u8]) -> usize {
        self.0[topic as usize].get(name).map_or(0, |audience| audience.recipients.len())
    }

    pub(super) fn publish(
        &self,
        topic: Topic,
        channel: &[u8],
        message: &[u8],
        mut deliver: impl FnMut(Recipient, &Arc<Publication>),
    ) {
        let direct = self.0[topic as usize].get_key_value(channel).map(|found| (topic, found));
        let patterns = self.0[Topic::Pattern as usize].iter().filter(|(_, audience)| {
            topic == Topic::Channel
                && audience.pattern.as_ref().is_some_and(|pattern| pattern.matches(channel))
        });
        let mut copies = None;
        for (topic, (pattern, Audience { recipients, .. })) in
            direct.into_iter().chain(patterns.map(|found| (Topic::Pattern, found)))
        {
            let [channel, message] =
                copies.get_or_insert_with(|| [channel, message].map(Bytes::copy_from_slice)).clone();
            let publication = Arc::new(Publication { topic, pattern: pattern.clone(), channel, message });
            recipients.iter().for_each(|&recipient| deliver(recipient, &publication));
        }
    }
}
