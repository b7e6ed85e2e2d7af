//! Sets: sorted numbers while all members are integers and few, a packed run while small, and a table
//! after that.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::protocol::parse_integer;
use crate::store::{Collection, EventClass, Packed, SharedTable, Thresholds};

const MAX_DIGITS: usize = "-9223372036854775808".len();

#[derive(Clone)]
pub enum Set {
    Integers(Vec<i64>),
    Small(Packed),
    Large(Box<SharedTable>),
}

#[derive(Serialize, Deserialize)]
pub enum SetEdit<'a> {
    Add(#[serde(with = "serde_bytes")] &'a [u8]),
    Remove(#[serde(with = "serde_bytes")] &'a [u8]),
}

/// Reads as the member's bytes, which a set of integers does not store.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    Stored(&'a [u8]),
    Spelled { digits: [u8; MAX_DIGITS], len: u8 },
}

impl From<i64> for Member<'_> {
    fn from(number: i64) -> Self {
        let (mut buffer, mut digits) = (itoa::Buffer::new(), [0; MAX_DIGITS]);
        let text = buffer.format(number).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Member::Spelled { digits, len: text.len() as u8 }
    }
}

impl Deref for Member<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Member::Stored(bytes) => bytes,
            Member::Spelled { digits, len } => &digits[..usize::from(*len)],
        }
    }
}

impl AsRef<[u8]> for Member<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Default for Set {
    fn default() -> Set {
        Set::Integers(Vec::new())
    }
}

impl Set {
    #[inline]
    pub fn contains(&self, member: &[u8]) -> bool {
        match self {
            Set::Integers(numbers) => {
                parse_integer(member).is_some_and(|n| numbers.binary_search(&n).is_ok())
            }
            Set::Small(packed) => packed.iter().any(|known| known == member),
            Set::Large(table) => table.get(member).is_some(),
        }
    }

    /// Visits about `count` members, or all of a small set, and returns where to go on.
    pub fn walk<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Member<'a>)) -> Option<u64> {
        match self {
            Set::Integers(numbers) => numbers.iter().for_each(|&number| visit(number.into())),
            Set::Small(packed) => packed.iter().for_each(|member| visit(Member::Stored(member))),
            Set::Large(table) => {
                return table.walk(cursor, count, |entry| visit(Member::Stored(entry.key())));
            }
        }
        None
    }

    pub fn for_each<'a>(&'a self, visit: impl FnMut(Member<'a>)) {
        self.walk(0, usize::MAX, visit);
    }

    /// Slower than `for_each`, but it can stop early.
    pub fn iter(&self) -> impl Iterator<Item = Member<'_>> {
        const PAGE: usize = 64;
        let mut cursor = Some(0);
        let pages = std::iter::from_fn(move || {
            let (from, mut page) = (cursor?, Vec::with_capacity(self.len().min(PAGE)));
            cursor = self.walk(from, PAGE, |member| page.push(member));
            Some(page)
        });
        pages.flatten()
    }

    #[inline]
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<Member<'_>> {
        match self {
            Set::Integers(numbers) => rng.choice(numbers).map(|&number| number.into()),
            Set::Small(packed) => packed.iter().nth(rng.usize(..packed.len().max(1))).map(Member::Stored),
            Set::Large(table) => table.random(rng).map(|entry| Member::Stored(entry.key())),
        }
    }

    #[inline]
    fn add(&mut self, member: &[u8], thresholds: &Thresholds) -> bool {
        let fits_packed = |len, longest| len < thresholds.set_entries && longest <= thresholds.set_value;
        match self {
            Set::Large(table) => {
                let before = table.len();
                table.put(member, b"");
                return table.len() > before;
            }
            Set::Small(packed) if packed.iter().any(|known| known == member) => return false,
            Set::Small(packed) if fits_packed(packed.len(), member.len()) => append(packed, member),
            Set::Small(_) => self.become_table_with(member),
            Set::Integers(numbers) => match parse_integer(member).map(|n| (n, numbers.binary_search(&n))) {
                Some((_, Ok(_))) => return false,
                Some((number, Err(index))) if numbers.len() < thresholds.intset_entries => {
                    if numbers.len() == numbers.capacity() {
                        numbers.reserve_exact(1 + numbers.len() / 8);
                    }
                    numbers.insert(index, number);
                }
                _ => {
                    let longest = self.iter().map(|known| known.len()).fold(member.len(), usize::max);
                    if fits_packed(self.len(), longest) {
                        self.become_packed_with(member);
                    } else {
                        self.become_table_with(member);
                    }
                }
            },
        }
        true
    }

    fn become_packed_with(&mut self, member: &[u8]) {
        let mut packed = Packed::default();
        self.for_each(|known| append(&mut packed, &known));
        append(&mut packed, member);
        *self = Set::Small(packed);
    }

    fn become_table_with(&mut self, member: &[u8]) {
        let mut table = Box::<SharedTable>::default();
        self.for_each(|known| table.put(&known, b""));
        table.put(member, b"");
        *self = Set::Large(table);
    }

    #[inline]
    fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Set::Integers(numbers) => {
                let index = parse_integer(member).and_then(|number| numbers.binary_search(&number).ok());
                let removed = index.map(|index| numbers.remove(index));
                if numbers.len() < numbers.capacity() / 4 {
                    numbers.shrink_to_fit();
                }
                removed.is_some()
            }
            Set::Small(packed) => {
                let range = packed.located().find(|(_, known)| *known == member).map(|(range, _)| range);
                range.map(|range| packed.splice(range, 1, &[])).is_some()
            }
            Set::Large(table) => table.remove(member).is_some(),
        }
    }
}

fn append(packed: &mut Packed, member: &[u8]) {
    packed.splice(packed.end()..packed.end(), 0, &[member]);
}

impl Collection for Set {
    const TYPE_NAME: &'static str = "set";
    const EVENT_CLASS: EventClass = EventClass::SET;

    type Edit<'a> = SetEdit<'a>;
    type Cursor = u64;

    #[inline]
    fn apply(&mut self, edit: &SetEdit, thresholds: &Thresholds) -> bool {
        match *edit {
            SetEdit::Add(member) => self.add(member, thresholds),
            SetEdit::Remove(member) => self.remove(member),
        }
    }

    fn reverse(&self, edit: &SetEdit, emit: &mut impl FnMut(SetEdit)) -> bool {
        let (Set::Large(_), &(SetEdit::Add(member) | SetEdit::Remove(member))) = (self, edit) else {
            return false;
        };
        emit(if self.contains(member) { SetEdit::Add(member) } else { SetEdit::Remove(member) });
        true
    }

    fn rebuild(&self, cursor: u64, emit: &mut impl FnMut(SetEdit)) -> Option<u64> {
        self.walk(cursor, 100, |member| emit(SetEdit::Add(&member)))
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Set::Integers(numbers) => numbers.len(),
            Set::Small(packed) => packed.len(),
            Set::Large(table) => table.len(),
        }
    }

    fn encoding(&self) -> &'static str {
        match self {
            Set::Integers(_) => "intset",
            Set::Small(_) => "listpack",
            Set::Large(_) => "hashtable",
        }
    }

    fn memory_usage(&self, samples: usize) -> usize {
        match self {
            Set::Integers(numbers) => numbers.capacity() * size_of::<i64>(),
            Set::Small(packed) => packed.memory_usage(),
            Set::Large(table) => table.memory_usage(samples),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn sorted(set: &Set) -> Vec<Vec<u8>> {
        let mut members: Vec<_> = set.iter().map(|member| member.to_vec()).collect();
        members.sort();
        members
    }

    #[test]
    fn agrees_with_a_tree_in_every_form_and_leaves_its_clones_alone() {
        let thresholds =
            Thresholds { intset_entries: 40, set_entries: 20, set_value: 8, ..Thresholds::default() };
        let (mut rng, mut forms) = (fastrand::Rng::with_seed(6), BTreeSet::new());
        for _ in 0..100 {
            let (mut set, mut model) = (Set::default(), BTreeSet::new());
            let (span, mut earlier) = (rng.choice([5, 15, 500]).unwrap(), (set.clone(), Vec::new()));
            for round in 0..400 {
                let odd = ["", "-0", "01", "+1", "text", "rather long text", "-9223372036854775808"];
                let member = match rng.u8(..100) {
                    0 => rng.choice(odd).unwrap().into(),
                    _ => rng.i64(-span..span).to_string().into_bytes(),
                };
                assert_eq!(set.contains(&member), model.contains(&member));
                if rng.u8(..3) > 0 {
                    assert_eq!(set.apply(&SetEdit::Add(&member), &thresholds), model.insert(member));
                } else {
                    assert_eq!(set.apply(&SetEdit::Remove(&member), &thresholds), model.remove(&member));
                }
                assert_eq!(set.len(), model.len());
                assert!(set.random(&mut rng).map_or(model.is_empty(), |member| model.contains(&*member)));
                forms.insert(set.encoding());
                if round % 50 == 49 {
                    assert!(sorted(&set).iter().eq(&model));
                    assert_eq!(sorted(&earlier.0), earlier.1);
                    earlier = (set.clone(), sorted(&set));
                }
            }
        }
        assert_eq!(forms.len(), 3);
    }
}
