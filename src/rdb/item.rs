//! What ziplists and listpacks have in common.

use std::borrow::Cow;

use super::{Error, Reader, Result, ensure};

/// In place of a count that does not fit.
pub const UNKNOWN_COUNT: u16 = u16::MAX;
pub const END: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item<'a> {
    Text(&'a [u8]),
    Integer(i64),
}

impl<'a> Item<'a> {
    pub fn text(self) -> Cow<'a, [u8]> {
        match self {
            Item::Text(text) => text.into(),
            Item::Integer(number) => number.to_string().into_bytes().into(),
        }
    }
}

/// The items of a ziplist or a listpack, each checked as it is read.
pub struct Items<'a> {
    input: Reader<'a>,
    remaining: Option<u16>,
    read_item: fn(&mut Reader<'a>) -> Result<Item<'a>>,
}

impl<'a> Items<'a> {
    /// Both start with their size, have their count at `count_at` just before the items, and end with `END`.
    pub fn new(
        bytes: &'a [u8],
        count_at: u64,
        read_item: fn(&mut Reader<'a>) -> Result<Item<'a>>,
    ) -> Result<Self> {
        let mut input = Reader(bytes.strip_suffix(&[END]).ok_or(Error::Malformed)?);
        let header = input.bytes(count_at).and_then(|start| Ok((Reader(start).array()?, input.array()?)));
        let (size, count) = header.map_err(|_| Error::Malformed)?;
        ensure(u32::from_le_bytes(size) as usize == bytes.len())?;
        let remaining = Some(u16::from_le_bytes(count)).filter(|&count| count != UNKNOWN_COUNT);
        Ok(Items { input, remaining, read_item })
    }

    pub fn has_more(&self) -> bool {
        !self.input.is_empty() || self.remaining.is_some_and(|count| count > 0)
    }

    pub fn item(&mut self) -> Result<Item<'a>> {
        self.remaining =
            self.remaining.map(|count| count.checked_sub(1).ok_or(Error::Malformed)).transpose()?;
        // The whole string is here, so more input would not help.
        (self.read_item)(&mut self.input).map_err(|_| Error::Malformed)
    }

    pub fn text(&mut self) -> Result<Cow<'a, [u8]>> {
        self.item().map(Item::text)
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.item()? {
            Item::Integer(number) => Ok(number),
            Item::Text(_) => Err(Error::Malformed),
        }
    }
}
