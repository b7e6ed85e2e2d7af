//! A HyperLogLog in the bytes that Redis uses.
//!
//! The header is `HYLL`, a byte for the form, three unused bytes, and a cached count in eight bytes,
//! little-endian, whose top bit marks it as stale. The dense form then has six bits for each register,
//! lowest bits first.

use super::estimate::{Histogram, cardinality};
use super::sparse::{self, Run};

const INDEX_BITS: u32 = 14;
pub const REGISTERS: usize = 1 << INDEX_BITS;
/// The most that an element can raise a register to.
pub const MAX_RANK: usize = (u64::BITS - INDEX_BITS + 1) as usize;
pub const HEADER_LEN: usize = 16;
const DENSE_LEN: usize = HEADER_LEN + REGISTERS * 6 / 8;
const FORM_AT: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
pub const STALE_AT: usize = HEADER_LEN - 1;
pub const STALE: u8 = 0x80;
const HASH_SEED: u64 = 0xadc8_3b19;

pub type Registers = [u8; REGISTERS];

/// The runs of a sparse value do not add up to the registers.
#[derive(Debug)]
pub struct Corrupt;

/// What an element says about one register: that it is at least `rank`.
#[derive(Clone, Copy)]
pub struct Observation {
    register: usize,
    rank: u8,
}

impl Observation {
    pub fn of(element: &[u8]) -> Observation {
        let hash = murmur2::murmur64a(element, HASH_SEED);
        let rank = ((hash >> INDEX_BITS).trailing_zeros() as usize + 1).min(MAX_RANK);
        Observation { register: hash as usize % REGISTERS, rank: rank as u8 }
    }
}

/// Four dense registers fill three bytes.
fn unpack(group: &[u8]) -> [u8; 4] {
    let bits = u32::from_le_bytes([group[0], group[1], group[2], 0]);
    [0, 6, 12, 18].map(|shift| (bits >> shift) as u8 & 0x3f)
}

fn unpack_eight(&[a, b, c, d, e, f]: &[u8; 6]) -> [u8; 8] {
    let halves = u64::from_le_bytes([a, b, c, 0, d, e, f, 0]);
    let pairs = halves & 0x0000_0fff_0000_0fff | (halves & 0x00ff_f000_00ff_f000) << 4;
    (pairs & 0x003f_003f_003f_003f | (pairs & 0x0fc0_0fc0_0fc0_0fc0) << 2).to_le_bytes()
}

fn pack(registers: &[u8]) -> [u8; 3] {
    let [group @ .., _] =
        registers.iter().rfold(0, |bits, &value| bits << 6 | u32::from(value)).to_le_bytes();
    group
}

pub fn count_registers(registers: &Registers) -> i64 {
    count_groups(registers.as_chunks().0.iter().copied())
}

/// Neighbours mostly have the same value, so each of four has its own tally, or each would wait for the last.
fn count_groups(groups: impl Iterator<Item = [u8; 4]>) -> i64 {
    let mut tallies: [Histogram; 4] = [[0; _]; _];
    for group in groups {
        tallies.iter_mut().zip(group).for_each(|(tally, value)| tally[usize::from(value & 0x3f)] += 1);
    }
    cardinality(&std::array::from_fn(|value| tallies.iter().map(|tally| tally[value]).sum()))
}

/// Its header is sound, and so is its length if it is dense.
#[derive(Clone, Copy)]
pub struct Sketch<Bytes>(Bytes);

impl<Bytes: AsRef<[u8]>> Sketch<Bytes> {
    pub fn new(bytes: Bytes) -> Option<Self> {
        let (header, len) = (bytes.as_ref().get(..HEADER_LEN)?, bytes.as_ref().len());
        let has_form = header[FORM_AT] == SPARSE || header[FORM_AT] == DENSE && len == DENSE_LEN;
        (header.starts_with(b"HYLL") && has_form).then_some(Sketch(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }

    pub fn is_dense(&self) -> bool {
        self.bytes()[FORM_AT] == DENSE
    }

    pub fn is_stale(&self) -> bool {
        self.bytes()[STALE_AT] & STALE != 0
    }

    /// A copy to change, whose cached count is marked as stale.
    pub fn draft(&self) -> Sketch<Vec<u8>> {
        // With room for the codes that a few elements add.
        let mut bytes = Vec::with_capacity(self.bytes().len() + 32);
        bytes.extend_from_slice(self.bytes());
        bytes[STALE_AT] |= STALE;
        Sketch(bytes)
    }

    pub fn merge_into(&self, registers: &mut Registers) -> Result<(), Corrupt> {
        if !self.is_dense() {
            return sparse::for_each_run(self.bytes(), |run, value| {
                if value > 0 {
                    registers[run].iter_mut().for_each(|most| *most = value.max(*most));
                }
            });
        }
        // In blocks, whose greater values are then picked many at a time.
        let blocks = self.bytes()[HEADER_LEN..].as_chunks::<192>().0;
        for (block, merged) in blocks.iter().zip(registers.as_chunks_mut::<256>().0) {
            let mut values = [[0; 8]; 32];
            values
                .iter_mut()
                .zip(block.as_chunks().0)
                .for_each(|(values, bytes)| *values = unpack_eight(bytes));
            merged.iter_mut().zip(values.as_flattened()).for_each(|(most, &value)| *most = value.max(*most));
        }
        Ok(())
    }

    pub fn registers(&self) -> Result<Registers, Corrupt> {
        let mut registers = [0; REGISTERS];
        self.merge_into(&mut registers).map(|()| registers)
    }

    pub fn count(&self) -> Result<i64, Corrupt> {
        if !self.is_stale() {
            return Ok(i64::from_le_bytes(
                *self.bytes()[..HEADER_LEN].last_chunk().expect("it has a header"),
            ));
        }
        if self.is_dense() {
            return Ok(count_groups(self.bytes()[HEADER_LEN..].chunks_exact(3).map(unpack)));
        }
        let mut histogram: Histogram = [0; _];
        sparse::for_each_run(self.bytes(), |run, value| histogram[usize::from(value)] += run.len() as u32)?;
        Ok(cardinality(&histogram))
    }

    /// For the dense form: the offset and the bytes to write, unless the register is that high already.
    pub fn dense_patch(&self, seen: Observation) -> Option<(usize, [u8; 3])> {
        let at = HEADER_LEN + seen.register / 4 * 3;
        let mut group = unpack(&self.bytes()[at..]);
        (std::mem::replace(&mut group[seen.register % 4], seen.rank) < seen.rank).then(|| (at, pack(&group)))
    }
}

impl Sketch<Vec<u8>> {
    pub fn empty() -> Self {
        let mut bytes = b"HYLL".to_vec();
        bytes.resize(HEADER_LEN, 0);
        (bytes[FORM_AT], bytes[STALE_AT]) = (SPARSE, STALE);
        Run { value: 0, len: REGISTERS }.encode(&mut bytes);
        Sketch(bytes)
    }

    fn set_dense(&mut self, registers: &Registers) {
        self.0.truncate(HEADER_LEN);
        self.0[FORM_AT] = DENSE;
        self.0.extend(registers.chunks_exact(4).flat_map(pack));
    }

    pub fn make_dense(&mut self) -> Result<(), Corrupt> {
        self.registers().map(|registers| self.set_dense(&registers))
    }

    /// Takes the sparse form if it has that now and need not grow past `sparse_limit` bytes.
    pub fn set_registers(&mut self, registers: &Registers, sparse_limit: usize) {
        let sparse = (!self.is_dense()).then(|| sparse::encode(registers, self.0[..HEADER_LEN].to_vec()));
        match sparse.flatten().filter(|bytes| bytes.len() <= sparse_limit.max(self.0.len())) {
            Some(bytes) => self.0 = bytes,
            None => self.set_dense(registers),
        }
    }

    /// Returns whether a register rose. It turns dense rather than grow past `sparse_limit` bytes.
    pub fn observe(&mut self, seen: Observation, sparse_limit: usize) -> Result<bool, Corrupt> {
        if !self.is_dense() {
            if seen.rank <= sparse::MAX_VALUE {
                let Some((span, codes)) = sparse::raising(&self.0, seen.register, seen.rank)? else {
                    return Ok(false);
                };
                if self.0.len() - span.len() + codes.len() <= sparse_limit.max(self.0.len()) {
                    self.0.splice(span, codes);
                    return Ok(true);
                }
            }
            self.make_dense()?;
        }
        Ok(self.dense_patch(seen).map(|(at, group)| self.0[at..at + 3].copy_from_slice(&group)).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_agree_with_an_array_of_registers() {
        let mut rng = fastrand::Rng::with_seed(2);
        for (sparse_limit, highest, ends_dense) in
            [(usize::MAX, 3, false), (100, 3, true), (usize::MAX, 51, true)]
        {
            let (mut sketch, mut model) = (Sketch::empty(), [0; REGISTERS]);
            for _ in 0..1500 {
                let register = (rng.usize(..400) + REGISTERS - 200) % REGISTERS;
                let rank = rng.u8(1..=highest);
                let rose = sketch.observe(Observation { register, rank }, sparse_limit).unwrap();
                assert_eq!(rose, model[register] < rank);
                model[register] = model[register].max(rank);
                assert!(sketch.registers().unwrap() == model);
            }
            assert_eq!((sketch.is_dense(), sketch.count().unwrap()), (ends_dense, count_registers(&model)));
            let mut copy = Sketch::empty();
            copy.set_registers(&model, sparse_limit);
            assert!(copy.registers().unwrap() == model && copy.is_dense() == ends_dense);
        }
    }

    #[test]
    fn damaged_bytes_are_refused_or_read_without_a_panic() {
        let (mut rng, mut refused) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..2000 {
            let (mut sketch, limit) = (Sketch::empty(), rng.usize(..400));
            (0..rng.u8(..100)).for_each(|element| _ = sketch.observe(Observation::of(&[element]), limit));
            let Sketch(mut bytes) = sketch;
            bytes.truncate(bytes.len() - rng.usize(..2) * rng.usize(..4));
            for _ in 0..rng.u8(..4) {
                let at = rng.usize(..bytes.len());
                bytes[at] = rng.u8(..);
            }
            let Some(mut sketch) = Sketch::new(bytes).map(|sketch| sketch.draft()) else { continue };
            let is_sound = sketch.registers().is_ok();
            assert_eq!(sketch.count().is_ok(), is_sound);
            assert!(sketch.observe(Observation::of(b"more"), limit).is_ok() || !is_sound);
            refused += usize::from(!is_sound);
        }
        assert!(refused > 100);
    }
}
