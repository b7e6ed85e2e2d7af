//! Keyspace notifications: their classes, and the letters of `notify-keyspace-events`.

use std::fmt;
use std::str::FromStr;

bitflags::bitflags! {
    /// The numbers are part of the replication protocol.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClass: u16 {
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
    }
}

/// In the order of the bits.
const LETTERS: &str = "g$lshzxetdnKEm";
const USUAL: EventClass = EventClass::from_bits_retain(EventClass::NEW.bits() - 1);

impl EventClass {
    pub(super) const OF_WRITES: EventClass = USUAL.union(Self::NEW);

    /// The classes that are published under this setting.
    pub fn in_effect(self) -> EventClass {
        if self.intersects(Self::BY_KEY | Self::BY_EVENT) { self } else { Self::empty() }
    }
}

impl FromStr for EventClass {
    type Err = String;

    fn from_str(letters: &str) -> Result<EventClass, String> {
        let class = |letter| match letter {
            'A' => Some(USUAL),
            _ => LETTERS.find(letter).map(|bit| EventClass::from_bits_retain(1 << bit)),
        };
        let classes: Option<_> = letters.chars().map(class).collect();
        classes.ok_or_else(|| "Invalid event class character. Use 'Ag$lshzxeKEtmdn'.".into())
    }
}

impl fmt::Display for EventClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (all, rest) = if self.contains(USUAL) { ("A", *self - USUAL) } else { ("", *self) };
        let letters = LETTERS.chars().enumerate().filter(|(bit, _)| rest.bits() >> bit & 1 == 1);
        write!(f, "{all}{}", letters.map(|(_, letter)| letter).collect::<String>())
    }
}

/// One that has happened and is not published yet.
pub(super) struct Event {
    pub class: EventClass,
    pub name: &'static str,
    pub db: usize,
    pub key: Box<[u8]>,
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
    /// Its class and name on a replica, if it has any there.
    pub fn on_replicas(&self) -> Option<(EventClass, &'static str)> {
        Some(match self.name {
            _ if self.audience == Audience::ThisServer || self.class == EventClass::KEY_MISS => return None,
            "expired" | "evicted" => (EventClass::GENERIC, "del"),
            "incrbyfloat" => (self.class, "set"),
            "hincrbyfloat" => (self.class, "hset"),
            "spop" => (self.class, "srem"),
            name => (self.class, name),
        })
    }
}
