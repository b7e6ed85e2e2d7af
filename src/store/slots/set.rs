//! A set of slots.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

use serde::{Deserialize, Serialize};

use crate::store::SLOTS;

/// It is stored as ranges, each with both of its ends.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<[u16; 2]>", try_from = "Vec<[u16; 2]>")]
pub struct SlotSet(Box<[u64; SLOTS / 64]>);

impl Default for SlotSet {
    fn default() -> SlotSet {
        SlotSet(Box::new([0; _]))
    }
}

impl SlotSet {
    pub fn all() -> SlotSet {
        SlotSet(Box::new([u64::MAX; _]))
    }

    #[inline]
    pub fn has(&self, slot: u16) -> bool {
        self.0[usize::from(slot) % SLOTS / 64] >> (slot % 64) & 1 == 1
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u16> {
        let words = (0..SLOTS as u16).step_by(64).filter(|&first| self.0[usize::from(first) / 64] != 0);
        words.flat_map(|first| first..first + 64).filter(|&slot| self.has(slot))
    }

    pub fn ranges(&self) -> Vec<[u16; 2]> {
        let mut ranges = Vec::<[u16; 2]>::new();
        for slot in self.iter() {
            match ranges.last_mut() {
                Some([_, last]) if *last + 1 == slot => *last = slot,
                _ => ranges.push([slot, slot]),
            }
        }
        ranges
    }

    fn combined(&self, other: &SlotSet, combine: impl Fn(u64, u64) -> u64) -> SlotSet {
        SlotSet(Box::new(std::array::from_fn(|index| combine(self.0[index], other.0[index]))))
    }
}

impl FromIterator<u16> for SlotSet {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> SlotSet {
        let mut set = SlotSet::default();
        slots.into_iter().for_each(|slot| set.0[usize::from(slot) / 64] |= 1 << (slot % 64));
        set
    }
}

impl From<SlotSet> for Vec<[u16; 2]> {
    fn from(set: SlotSet) -> Self {
        set.ranges()
    }
}

impl TryFrom<Vec<[u16; 2]>> for SlotSet {
    type Error = &'static str;

    fn try_from(ranges: Vec<[u16; 2]>) -> Result<SlotSet, Self::Error> {
        let ends = ranges.as_flattened();
        let is_sound = ends.is_sorted() && ends.last().is_none_or(|&last| usize::from(last) < SLOTS);
        is_sound
            .then(|| ranges.into_iter().flat_map(|[first, last]| first..=last).collect())
            .ok_or("not ranges of slots")
    }
}

impl BitOr for &SlotSet {
    type Output = SlotSet;

    fn bitor(self, other: &SlotSet) -> SlotSet {
        self.combined(other, |one, other| one | other)
    }
}

impl BitAnd for &SlotSet {
    type Output = SlotSet;

    fn bitand(self, other: &SlotSet) -> SlotSet {
        self.combined(other, |one, other| one & other)
    }
}

impl Sub for &SlotSet {
    type Output = SlotSet;

    fn sub(self, other: &SlotSet) -> SlotSet {
        self.combined(other, |one, other| one & !other)
    }
}

/// As in `CLUSTER NODES`.
impl fmt::Display for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |[first, last]: [u16; 2]| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        f.write_str(&self.ranges().into_iter().map(show).collect::<Vec<_>>().join(" "))
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}
