//! Who owns which slots. Each change of owner raises a slot's version, so maps from anywhere can be merged.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SlotSet;
use crate::store::SLOTS;

/// Leaves room to count on.
const MAX_VERSION: u64 = 1 << 53;

pub type GroupName = Arc<str>;

/// The slots from `first` to `last`, both included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: u16,
    pub last: u16,
    pub version: u64,
    pub owner: GroupName,
}

/// In order, and with no overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Span>")]
pub struct SlotMap(Vec<Span>);

impl Span {
    fn rank(&self) -> (u64, &str) {
        (self.version, &self.owner)
    }
}

impl SlotMap {
    pub fn of(slots: &SlotSet, owner: &GroupName, version: u64) -> SlotMap {
        SlotMap(
            slots
                .ranges()
                .into_iter()
                .map(|[first, last]| Span { first, last, version, owner: owner.clone() })
                .collect(),
        )
    }

    /// The newest that any of them says of each slot.
    pub fn merged<'a>(maps: impl IntoIterator<Item = &'a SlotMap>) -> SlotMap {
        let mut newest: Vec<Option<&Span>> = vec![None; SLOTS];
        for span in maps.into_iter().flat_map(SlotMap::spans) {
            for known in &mut newest[span.first.into()..=span.last.into()] {
                *known = known
                    .filter(|known| known.version > span.version || known.rank() >= span.rank())
                    .or(Some(span));
            }
        }
        SlotMap::joined((0..).zip(newest).filter_map(|(slot, span)| Some((slot, span?))))
    }

    fn joined<'a>(slots: impl Iterator<Item = (u16, &'a Span)>) -> SlotMap {
        let (mut spans, mut previous) = (Vec::<Span>::new(), std::ptr::null());
        for (slot, span) in slots {
            match spans.last_mut() {
                Some(open)
                    if open.last + 1 == slot
                        && (std::ptr::eq(previous, span) || open.rank() == span.rank()) =>
                {
                    open.last = slot
                }
                _ => spans.push(Span { first: slot, last: slot, ..span.clone() }),
            }
            previous = span;
        }
        SlotMap(spans)
    }

    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn at(&self, slot: u16) -> Option<&Span> {
        self.0.get(self.0.partition_point(|span| span.last < slot)).filter(|span| span.first <= slot)
    }

    pub fn within(&self, slots: &SlotSet) -> SlotMap {
        SlotMap::joined(slots.iter().filter_map(|slot| Some((slot, self.at(slot)?))))
    }

    /// The slots of which it says something newer than `other` does.
    pub fn ahead_of(&self, other: &SlotMap) -> SlotSet {
        let is_ahead = |span: &Span, slot| Some(span.rank()) > other.at(slot).map(Span::rank);
        self.0
            .iter()
            .flat_map(|span| (span.first..=span.last).filter(move |&slot| is_ahead(span, slot)))
            .collect()
    }

    pub fn slots_where(&self, holds: impl Fn(&Span) -> bool) -> SlotSet {
        self.0.iter().filter(|span| holds(span)).flat_map(|span| span.first..=span.last).collect()
    }

    pub fn slots_of(&self, owner: &str) -> SlotSet {
        self.slots_where(|span| *span.owner == *owner)
    }

    pub fn newest_version(&self) -> u64 {
        self.0.iter().map(|span| span.version).max().unwrap_or(0)
    }
}

impl TryFrom<Vec<Span>> for SlotMap {
    type Error = &'static str;

    fn try_from(spans: Vec<Span>) -> Result<SlotMap, Self::Error> {
        let is_sound = |span: &Span| {
            span.first <= span.last && usize::from(span.last) < SLOTS && span.version < MAX_VERSION
        };
        let is_in_order = spans.is_sorted_by(|one, next| one.last < next.first);
        (is_in_order && spans.iter().all(is_sound)).then_some(SlotMap(spans)).ok_or("not a map of slots")
    }
}
