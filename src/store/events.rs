//! Keyspace notifications: their classes, and the letters of `notify-keyspace-events`.

use std::fmt;
use std::str::FromStr;

use super::Effect;

bitflags::bitflags! {
    /// The numbers up to `KEY_MISS` are part of the replication protocol.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClass: u32 {
        const GENERIC = 1;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const ZSET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        const MODULE = 1 << 9;
        const NEW = 1 << 10;
        /// These two say where events are published.
        const BY_KEY = 1 << 11;
        const BY_EVENT = 1 << 12;
        const KEY_MISS = 1 << 13;
        const ARRAY = 1 << 14;
        const OVERWRITTEN = 1 << 15;
        const TYPE_CHANGED = 1 << 16;
        /// These four say where the fields of a hash's event are published.
        const SUBKEYS_BY_KEY = 1 << 17;
        const SUBKEYS_BY_EVENT = 1 << 18;
        const BY_SUBKEY = 1 << 19;
        const SUBKEYS_BY_BOTH = 1 << 20;
        /// That of such an event, whose name is followed by `|` and the fields.
        const SUBKEYS = 1 << 21;
    }
}

/// Each with the place of its bit, in the order that Redis shows them.
#[rustfmt::skip]
const LETTERS: [(char, u32); 21] = [
    ('g', 0), ('$', 1), ('l', 2), ('s', 3), ('h', 4), ('z', 5), ('x', 6), ('e', 7), ('t', 8), ('d', 9), ('a', 14), ('n', 10),
    ('o', 15), ('c', 16), ('K', 11), ('E', 12), ('m', 13), ('S', 17), ('T', 18), ('I', 19), ('V', 20),
];
const USUAL: EventClass = EventClass::from_bits_retain(EventClass::NEW.bits() - 1).union(EventClass::ARRAY);
const SUBKEY_CHANNELS: EventClass = EventClass::from_bits_retain(0b1111 << 17);

impl EventClass {
    pub(super) const OF_OVERWRITES: EventClass = Self::OVERWRITTEN.union(Self::TYPE_CHANGED);
    pub(super) const OF_WRITES: EventClass = USUAL.union(Self::NEW).union(Self::OF_OVERWRITES);

    /// The classes that are published under this setting.
    #[inline]
    pub fn in_effect(self) -> EventClass {
        if self.intersects(SUBKEY_CHANNELS) && self.contains(Self::HASH) {
            self | Self::SUBKEYS
        } else if self.intersects(Self::BY_KEY | Self::BY_EVENT) {
            self
        } else {
            Self::empty()
        }
    }

    /// A class that the first release lacks travels as zero, which that ignores, and is told by the event's name.
    pub(super) fn on_the_wire(self) -> u16 {
        (self.bits() & (Self::ARRAY.bits() - 1)) as u16
    }

    pub(super) fn from_the_wire(bits: u16, event: &[u8]) -> Option<EventClass> {
        match (bits, event) {
            (0, b"overwritten") => Some(Self::OVERWRITTEN),
            (0, b"type_changed") => Some(Self::TYPE_CHANGED),
            (0, _) => Some(Self::SUBKEYS),
            _ => Self::from_bits(bits.into()).filter(|class| class.on_the_wire() == bits),
        }
    }
}

impl FromStr for EventClass {
    type Err = String;

    fn from_str(letters: &str) -> Result<EventClass, String> {
        let class = |letter| match LETTERS.iter().find(|(known, _)| *known == letter) {
            Some((_, bit)) => Some(EventClass::from_bits_retain(1 << bit)),
            None => (letter == 'A').then_some(USUAL),
        };
        let classes: Option<_> = letters.chars().map(class).collect();
        classes.ok_or_else(|| "Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.".into())
    }
}

impl fmt::Display for EventClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (all, rest) = if self.contains(USUAL) { ("A", *self - USUAL) } else { ("", *self) };
        let letters = LETTERS.iter().filter(|(_, bit)| rest.bits() >> bit & 1 == 1);
        write!(f, "{all}{}", letters.map(|(letter, _)| letter).collect::<String>())
    }
}

/// Appends to a list such as `1:a,2:bb`.
pub(super) fn add_subkey(list: &mut Vec<u8>, subkey: &[u8]) {
    list.extend((!list.is_empty()).then_some(b','));
    list.extend([itoa::Buffer::new().format(subkey.len()).as_bytes(), b":", subkey].into_iter().flatten());
}

pub(super) fn subkeys_in(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let digits = list.split_off(..=memchr::memchr(b':', list)?)?;
        let subkey =
            list.split_off(..str::from_utf8(&digits[..digits.len() - 1]).ok()?.parse::<usize>().ok()?);
        list.split_off_first();
        subkey
    })
}

/// One that has happened and is not published yet.
pub(super) struct Event {
    pub class: EventClass,
    pub name: &'static str,
    pub db: usize,
    pub key: Box<[u8]>,
    /// From `add_subkey`.
    pub subkeys: Vec<u8>,
    pub audience: Audience,
}

/// A Redis primary sends some commands in another form, so that its replicas raise other events than it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    ThisServer,
    Replicas,
}

impl Event {
    pub fn for_each_effect(&self, class: EventClass, name: &str, mut take: impl FnMut(&Effect)) {
        let (db, key) = (self.db, &*self.key);
        take(&Effect::Notify { db, key, class, event: name.as_bytes() });
        if !self.subkeys.is_empty() {
            let event = &[name.as_bytes(), b"|", &self.subkeys].concat();
            take(&Effect::Notify { db, key, class: EventClass::SUBKEYS, event });
        }
    }

    /// Its class and name on a replica, if it has any there.
    pub fn on_replicas(&self) -> Option<(EventClass, &'static str)> {
        Some(match self.name {
            _ if self.audience == Audience::ThisServer || self.class == EventClass::KEY_MISS => return None,
            "expired" | "evicted" => (EventClass::GENERIC, "del"),
            "incrbyfloat" => (self.class, "set"),
            "hincrbyfloat" => (self.class, "hset"),
            "hexpired" => (self.class, "hdel"),
            "spop" => (self.class, "srem"),
            name => (self.class, name),
        })
    }
}
