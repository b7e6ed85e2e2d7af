//! Ziplists, the compact form up to Redis 6. Each item follows the size of the one before it.

use super::item::{END, Item, Items};
use super::{Error, Reader, Result};

const LONG_SIZE: u8 = 0xfe;

pub fn items(bytes: &[u8]) -> Result<Items<'_>> {
    Items::new(bytes, 8, read_item)
}

fn read_item<'a>(input: &mut Reader<'a>) -> Result<Item<'a>> {
    match input.byte()? {
        END => return Err(Error::Malformed),
        LONG_SIZE => _ = input.bytes(4)?,
        _ => {}
    }
    let mut with_tag = *input;
    let width = match input.byte()? {
        // A string's length is spelled as in RDB itself.
        ..=0x80 => {
            let len = with_tag.length()?;
            *input = with_tag;
            return input.bytes(len).map(Item::Text);
        }
        tag @ 0xf1..=0xfd => return Ok(Item::Integer((tag - 0xf1).into())),
        0xfe => 1,
        0xc0 => 2,
        0xf0 => 3,
        0xd0 => 4,
        0xe0 => 8,
        _ => return Err(Error::Malformed),
    };
    input.signed(width).map(Item::Integer)
}
