//! Eviction policies, and the record of its use that each key keeps for them.
//!
//! The record is 21 bits. Under an LFU policy it is a logarithmic count of uses and the minute of the last.
//! Under any other it is the second of the last. A large value also keeps the millisecond: a fast writer replaces a
//! whole cache of those within a second, and evicting them in no order would leave every page partly used.

use std::fmt;
use std::str::FromStr;

use super::Entry;
use crate::base::time::UnixMs;

const COUNT_BITS: u32 = 8;
const SECONDS: u32 = (1 << Entry::USAGE_BITS) - 1;
const MINUTES: u32 = SECONDS >> COUNT_BITS;
/// Idle times this close to wrapping around are taken for uses before the clock stepped back.
const AHEAD_SECONDS: u32 = 6 * 60 * 60;
/// A new key starts here, so that it is not the first to go.
const FIRST_COUNT: u8 = 5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Eviction {
    pub policy: Policy,
    /// How many keys are looked at for each that goes.
    pub samples: usize,
    pub lfu: Lfu,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Lfu {
    pub log_factor: u32,
    /// The idle minutes that take one off a count. Zero is never.
    pub decay_minutes: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// `None` evicts nothing.
    pub(super) order: Option<Order>,
    pub(super) volatile_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    LeastRecent,
    LeastRecentlyModified,
    LeastFrequent,
    Random,
    NearestDeadline,
}

const POLICIES: [(&str, Option<Order>, bool); 10] = [
    ("volatile-lru", Some(Order::LeastRecent), true),
    ("volatile-lfu", Some(Order::LeastFrequent), true),
    ("volatile-random", Some(Order::Random), true),
    ("volatile-ttl", Some(Order::NearestDeadline), true),
    ("volatile-lrm", Some(Order::LeastRecentlyModified), true),
    ("allkeys-lru", Some(Order::LeastRecent), false),
    ("allkeys-lfu", Some(Order::LeastFrequent), false),
    ("allkeys-random", Some(Order::Random), false),
    ("allkeys-lrm", Some(Order::LeastRecentlyModified), false),
    ("noeviction", None, false),
];

impl Policy {
    #[inline]
    pub fn evicts(self) -> bool {
        self.order.is_some()
    }

    #[inline]
    pub fn counts_reads(self) -> bool {
        self.order != Some(Order::LeastRecentlyModified)
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Policy, String> {
        let found = POLICIES.iter().find(|(name, ..)| name.eq_ignore_ascii_case(text));
        found.map(|&(_, order, volatile_only)| Policy { order, volatile_only }).ok_or_else(|| {
            format!(
                "argument(s) must be one of the following: {}",
                POLICIES.map(|(name, ..)| name).join(", ")
            )
        })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found =
            POLICIES.iter().find(|&&(_, order, volatile_only)| Policy { order, volatile_only } == *self);
        f.write_str(found.expect("every policy has a name").0)
    }
}

/// A use of a key: when it happens, and how it is recorded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Use {
    pub now: UnixMs,
    pub lfu: Option<Lfu>,
}

impl Eviction {
    #[inline]
    pub fn use_at(&self, now: UnixMs) -> Use {
        Use { now, lfu: (self.policy.order == Some(Order::LeastFrequent)).then_some(self.lfu) }
    }

    /// The key with the lowest goes first. `chance` stands in for a millisecond that was not kept.
    pub(super) fn worth(&self, entry: &Entry, now: UnixMs, chance: u32) -> i64 {
        match self.policy.order {
            Some(Order::LeastRecent | Order::LeastRecentlyModified) => {
                let idle = entry.idle_seconds(now);
                let span = if idle == 0 { now.0.rem_euclid(1000) as u32 + 1 } else { 1000 };
                i64::from(entry.use_millis().unwrap_or(chance % span)) - i64::from(idle) * 1000
            }
            Some(Order::LeastFrequent) => entry.frequency(now, self.lfu).into(),
            Some(Order::NearestDeadline) => entry.deadline().map_or(i64::MAX, |deadline| deadline.0),
            Some(Order::Random) | None => 0,
        }
    }
}

fn minute(now: UnixMs) -> u32 {
    (now.0 / 60_000) as u32 & MINUTES
}

impl Entry {
    #[inline]
    pub fn touch(&self, Use { now, lfu }: Use) {
        match lfu {
            None => self.set_usage_and_millis((now.0 / 1000) as u32 & SECONDS, (now.0 % 1000) as u32),
            Some(lfu) => self.count_use(now, lfu),
        }
    }

    fn count_use(&self, now: UnixMs, lfu: Lfu) {
        if self.usage() == 0 {
            return self.set_frequency(FIRST_COUNT, now);
        }
        let count = self.frequency(now, lfu);
        let odds = u64::from(count.saturating_sub(FIRST_COUNT)) * u64::from(lfu.log_factor);
        self.set_frequency(count.saturating_add((fastrand::u64(..=odds) == 0).into()), now);
    }

    /// Starts again from zero after 24 days.
    pub fn idle_seconds(&self, now: UnixMs) -> u32 {
        let idle = ((now.0 / 1000) as u32).wrapping_sub(self.usage()) & SECONDS;
        if idle > SECONDS - AHEAD_SECONDS { 0 } else { idle }
    }

    pub fn frequency(&self, now: UnixMs, lfu: Lfu) -> u8 {
        let idle_minutes = minute(now).wrapping_sub(self.usage() >> COUNT_BITS) & MINUTES;
        let idle_minutes = if idle_minutes > MINUTES - AHEAD_SECONDS / 60 { 0 } else { idle_minutes };
        let decay = idle_minutes.checked_div(lfu.decay_minutes).unwrap_or(0);
        (self.usage() as u8).saturating_sub(decay.try_into().unwrap_or(u8::MAX))
    }

    pub fn set_frequency(&self, count: u8, now: UnixMs) {
        self.set_usage(minute(now) << COUNT_BITS | u32::from(count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_grows_ever_more_slowly_outlives_a_new_value_and_decays() {
        let (lfu, now) = (Lfu { log_factor: 10, decay_minutes: 2 }, UnixMs(1_800_000_000_000));
        let mut entry = Entry::new(b"key", b"value", None);
        fastrand::seed(1);
        let [first, thousand, million] = [1, 1000, 1_000_000].map(|uses| {
            (0..uses).for_each(|_| entry.touch(Use { now, lfu: Some(lfu) }));
            entry.frequency(now, lfu)
        });
        assert!(first == FIRST_COUNT && (14..=26).contains(&thousand) && million == u8::MAX, "{thousand}");
        entry.overwrite(&[0; 5000], None);
        let after = |minutes: i64| entry.frequency(UnixMs(now.0 + minutes * 60_000), lfu);
        assert_eq!([0, 1, 21, 1000].map(after), [255, 255, 245, 0]);
    }
}
