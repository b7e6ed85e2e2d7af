//! Which shard owns a key: each owns one run of Redis Cluster's slots. A cluster's server owns only some runs of those, so it
//! scatters them first.

use std::ops::{BitOr, BitOrAssign};

use crc::{CRC_16_XMODEM, Crc, Table};

pub const SLOTS: usize = 16384;
static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// Odd, so that no two slots get one place. No term of its continued fraction over `SLOTS` exceeds 2, so any run is spread evenly.
const SCATTERING: u16 = 6229;
pub const MAX_SHARDS: usize = u128::BITS as usize;

pub type ShardId = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(u128);

impl ShardSet {
    pub fn of(shard: ShardId) -> ShardSet {
        ShardSet(1 << shard)
    }

    fn between(first: ShardId, last: ShardId) -> ShardSet {
        ShardSet(u128::MAX >> (MAX_SHARDS - 1 - last) & u128::MAX << first)
    }

    pub fn contains(self, shard: ShardId) -> bool {
        self.0 >> shard & 1 == 1
    }

    #[inline]
    pub fn first(self) -> Option<ShardId> {
        self.iter().next()
    }

    pub fn covers(self, other: ShardSet) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn meets(self, other: ShardSet) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, shard: ShardId) -> ShardSet {
        ShardSet(self.0 & !(1 << shard))
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = ShardId> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let shard = (rest != 0).then(|| rest.trailing_zeros() as ShardId)?;
            rest &= rest - 1;
            Some(shard)
        })
    }
}

impl FromIterator<ShardId> for ShardSet {
    fn from_iter<I: IntoIterator<Item = ShardId>>(shards: I) -> ShardSet {
        shards.into_iter().map(ShardSet::of).fold(ShardSet::default(), BitOr::bitor)
    }
}

impl BitOr for ShardSet {
    type Output = ShardSet;

    fn bitor(self, other: ShardSet) -> ShardSet {
        ShardSet(self.0 | other.0)
    }
}

impl BitOrAssign for ShardSet {
    fn bitor_assign(&mut self, other: ShardSet) {
        self.0 |= other.0;
    }
}

/// Slots from `first` to `last`, both included. Unlike a shard's number, it means the same on every server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotRange {
    pub first: u16,
    pub last: u16,
    /// Whether these count the places of scattered slots.
    pub is_scattered: bool,
}

impl SlotRange {
    pub fn is_valid(self) -> bool {
        self.first <= self.last && usize::from(self.last) < SLOTS
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Placement {
    shards: usize,
    factor: u16,
}

impl Placement {
    pub fn new(shards: usize) -> Placement {
        Placement::of(shards, false)
    }

    #[inline]
    pub fn of(shards: usize, is_scattered: bool) -> Placement {
        assert!((1..=MAX_SHARDS).contains(&shards));
        Placement { shards, factor: if is_scattered { SCATTERING } else { 1 } }
    }

    pub fn is_scattered(self) -> bool {
        self.factor != 1
    }

    pub fn shards(self) -> usize {
        self.shards
    }

    pub fn all(self) -> ShardSet {
        ShardSet::between(0, self.shards - 1)
    }

    #[inline]
    pub fn shard_of(self, key: &[u8]) -> ShardId {
        if self.shards == 1 { 0 } else { self.shard_of_slot(slot_of(key)) }
    }

    #[inline]
    pub fn shard_of_slot(self, slot: u16) -> ShardId {
        self.shard_at(slot.wrapping_mul(self.factor) % SLOTS as u16)
    }

    #[inline]
    fn shard_at(self, place: u16) -> ShardId {
        usize::from(place) * self.shards / SLOTS
    }

    /// The one that sees to a frame's messages, and passes the frame on.
    pub fn first_shard_of(self, slots: SlotRange) -> ShardId {
        self.shards_of(slots).first().expect("a range has a slot")
    }

    pub fn shards_of(self, slots: SlotRange) -> ShardSet {
        match slots.is_scattered == self.is_scattered() {
            true => ShardSet::between(self.shard_at(slots.first), self.shard_at(slots.last)),
            false => self.all(),
        }
    }

    /// The shortest range that covers every slot of `shards`, which is not empty.
    pub fn slots_of(self, shards: ShardSet) -> SlotRange {
        let start = |shard: u32| (shard as usize * SLOTS).div_ceil(self.shards) as u16;
        SlotRange {
            first: start(shards.0.trailing_zeros()),
            last: start(u128::BITS - shards.0.leading_zeros()) - 1,
            is_scattered: self.is_scattered(),
        }
    }
}

#[inline]
pub fn slot_of(key: &[u8]) -> u16 {
    let (mut checksum, mut has_brace) = (0, false);
    if key.len() <= 16 {
        // Each byte has a table for its distance from the end, so no lookup waits for another.
        for (table, &byte) in CRC16.table().iter().zip(key.iter().rev()) {
            (checksum, has_brace) = (checksum ^ table[usize::from(byte)], has_brace | (byte == b'{'));
        }
    }
    (if has_brace || key.len() > 16 { checksum_of_tag(key) } else { checksum }) % SLOTS as u16
}

fn checksum_of_tag(key: &[u8]) -> u16 {
    CRC16.checksum(tag_of(key).unwrap_or(key))
}

/// What stands between the first braces, unless that is nothing.
pub fn tag_of(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_redis_cluster() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"foo"), 12182);
        assert_eq!(slot_of(b"a{foo}{b}"), 12182);
        assert_ne!(slot_of(b"{}{foo}"), 12182);
        for key in (0..40).map(|len| (1..=len).map(|at: u8| at.wrapping_mul(37) & !1).collect::<Vec<_>>()) {
            assert_eq!(slot_of(&key), Crc::<u16>::new(&CRC_16_XMODEM).checksum(&key) % SLOTS as u16);
        }
    }

    #[test]
    fn any_run_of_slots_is_spread_evenly_in_a_cluster() {
        for (shards, first, len) in
            [(2, 0, 32), (3, 5461, 5461), (16, 16000, 384), (64, 100, 2048), (128, 0, 16384)]
        {
            let mut counts = vec![0usize; shards];
            (first..first + len)
                .for_each(|slot| counts[Placement::of(shards, true).shard_of_slot(slot)] += 1);
            assert!(counts.iter().all(|count| count.abs_diff(usize::from(len) / shards) <= 3), "{counts:?}");
        }
    }

    #[test]
    fn shards_tile_the_slots() {
        for shards in 1..=MAX_SHARDS {
            let (placement, mut next) = (Placement::new(shards), 0);
            for shard in placement.all().iter() {
                let slots = placement.slots_of(ShardSet::of(shard));
                assert_eq!((slots.first, placement.shards_of(slots)), (next, ShardSet::of(shard)));
                next = slots.last + 1;
            }
            assert_eq!(usize::from(next), SLOTS);
        }
    }
}
