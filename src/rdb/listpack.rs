//! Listpacks, the compact form since Redis 7 and of all streams. Each item is followed by its own size.

use arrayvec::ArrayVec;
use bytes::BufMut;

use super::item::{END, Item, Items, UNKNOWN_COUNT};
use super::{Audience, Error, Reader, Result, ensure};
use crate::protocol::parse_integer;

const TEXT_6: u8 = 0x80;
const INT_13: u8 = 0xc0;
const TEXT_12: u8 = 0xe0;
const TEXT_32: u8 = 0xf0;
/// The tags of wider integers, with their bytes.
const INTEGERS: [(u8, usize); 4] = [(0xf1, 2), (0xf2, 3), (0xf3, 4), (0xf4, 8)];
const HEADER_LEN: usize = 6;

pub fn items(bytes: &[u8]) -> Result<Items<'_>> {
    Items::new(bytes, 4, read_item)
}

fn read_item<'a>(input: &mut Reader<'a>) -> Result<Item<'a>> {
    let before = input.0.len();
    let item = match input.byte()? {
        small @ ..TEXT_6 => Item::Integer(small.into()),
        tag @ TEXT_6..INT_13 => Item::Text(input.bytes((tag - TEXT_6).into())?),
        tag @ INT_13..TEXT_12 => Item::Integer((i16::from_be_bytes([tag, input.byte()?]) << 3 >> 3).into()),
        tag @ TEXT_12..TEXT_32 => {
            let len = u16::from_be_bytes([tag - TEXT_12, input.byte()?]);
            Item::Text(input.bytes(len.into())?)
        }
        TEXT_32 => {
            let len = u32::from_le_bytes(input.array()?);
            Item::Text(input.bytes(len.into())?)
        }
        tag => {
            let (_, width) = INTEGERS.into_iter().find(|&(known, _)| known == tag).ok_or(Error::Malformed)?;
            Item::Integer(input.signed(width)?)
        }
    };
    let trailer = trailer(before - input.0.len(), input.0.first() == Some(&0));
    ensure(input.bytes(trailer.len() as u64)? == &trailer[..]).map(|()| item)
}

/// An item's size, seven bits to a byte, for reading backward.
///
/// For three sizes (2^14 - 1, 2^21 - 1 and 2^28 - 1) Redis 7.2 puts a zero in front, while Redis 8.8 and
/// Valkey 9.1 do not, and each refuses the other's form. We read both.
fn trailer(size: usize, is_padded: bool) -> ArrayVec<u8, 5> {
    let width = ((size + usize::from(is_padded && size > 127)).ilog2() / 7 + 1).min(5);
    let byte = |place| (size >> (7 * place)) as u8 & 0x7f | if place + 1 < width { 0x80 } else { 0 };
    (0..width).rev().map(byte).collect()
}

/// Whether the item for this text has one of those three sizes.
pub fn has_two_forms(text: &[u8]) -> bool {
    [14, 21, 28].into_iter().any(|bits| 1 + size_of::<u32>() + text.len() == (1 << bits) - 1)
}

pub struct Writer {
    audience: Audience,
    bytes: Vec<u8>,
    count: usize,
}

impl Writer {
    pub fn new(audience: Audience) -> Writer {
        Writer { audience, bytes: vec![0; HEADER_LEN], count: 0 }
    }

    pub fn integer(&mut self, number: i64) {
        let fits = |bits: usize| number << (64 - bits) >> (64 - bits) == number;
        self.item(|out| match number {
            0..128 => out.push(number as u8),
            _ if fits(13) => out.extend([INT_13 | (number >> 8) as u8 & 0x1f, number as u8]),
            _ => {
                let (tag, width) =
                    INTEGERS.into_iter().find(|(_, width)| fits(8 * width)).expect("the last fits all");
                out.push(tag);
                out.put_int_le(number, width);
            }
        });
    }

    pub fn text(&mut self, text: &[u8]) {
        if let Some(number) = parse_integer(text) {
            return self.integer(number);
        }
        self.item(|out| {
            match text.len() {
                len @ ..64 => out.push(TEXT_6 | len as u8),
                len @ 64..4096 => out.extend([TEXT_12 | (len >> 8) as u8, len as u8]),
                len => {
                    out.push(TEXT_32);
                    out.put_u32_le(len as u32);
                }
            }
            out.extend_from_slice(text);
        });
    }

    fn item(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.bytes.extend(trailer(self.bytes.len() - start, self.audience == Audience::Old));
        self.count += 1;
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let (size, mut header) = (self.bytes.len(), &mut self.bytes[..HEADER_LEN]);
        header.put_u32_le(size as u32);
        header.put_u16_le(self.count.try_into().unwrap_or(UNKNOWN_COUNT));
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_round_trip_at_every_boundary() {
        let numbers = (0..64).flat_map(|bits| [i64::MAX >> bits, i64::MIN >> bits, 1 << bits]);
        let lens = [0, 63, 64, 125, 126, 4095, 4096, 16377, 16378, 16379];
        let words: Vec<_> =
            numbers.map(|number| number.to_string()).chain(lens.map(|len| "x".repeat(len))).collect();
        for audience in [Audience::Old, Audience::Redis] {
            let mut writer = Writer::new(audience);
            words.iter().for_each(|word| writer.text(word.as_bytes()));
            let bytes = writer.finish();
            let mut items = items(&bytes).unwrap();
            words.iter().for_each(|word| assert_eq!(items.text().unwrap(), word.as_bytes()));
            assert!(!items.has_more());
        }
    }

    #[test]
    fn the_forms_differ_for_three_lengths_only() {
        let zeros = vec![0; 1 << 28];
        for len in [7, 14, 21, 28].into_iter().flat_map(|bits| (1 << bits) - 8..1 << bits) {
            let differ = trailer(5 + len, true) != trailer(5 + len, false);
            assert_eq!(has_two_forms(&zeros[..len]), differ);
            assert_eq!(differ, [16_378, 2_097_146, 268_435_450].contains(&len));
        }
    }
}
