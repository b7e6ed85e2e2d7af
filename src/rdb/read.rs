//! Reads values in every encoding. Collections are built through their edits, so none can come out invalid.

use std::borrow::Cow;

use super::item::{Item, Items};
use super::{Error, Reader, Result, ensure, listpack, stream, tags, ziplist};
use crate::store::types::hash::{Hash, HashEdit};
use crate::store::types::list::{End, List, ListEdit};
use crate::store::types::set::{Set, SetEdit};
use crate::store::types::zset::{Zset, ZsetEdit};
use crate::store::{Collection, Stored, Thresholds, Value};

const FIELD_EXPIRY: Error = Error::Unsupported("hash field expiry");

/// The two kinds of node in a list of listpacks.
const PLAIN_NODE: u64 = 1;
const PACKED_NODE: u64 = 2;

pub enum Loaded<'a> {
    Text(Cow<'a, [u8]>),
    Collection(Value),
}

/// `tag` is the byte that came before the value.
pub fn read_value<'a>(input: &mut Reader<'a>, tag: u8, thresholds: &Thresholds) -> Result<Loaded<'a>> {
    let value = match tag {
        tags::STRING => return input.string().map(Loaded::Text),
        tags::LIST | tags::LIST_ZIPLIST | tags::LIST_OF_ZIPLISTS | tags::LIST_OF_LISTPACKS => {
            build(thresholds, |list| read_list(input, tag, list))
        }
        tags::SET | tags::SET_INTSET | tags::SET_LISTPACK => {
            build(thresholds, |set| read_set(input, tag, set))
        }
        tags::ZSET | tags::ZSET_TEXT_SCORES | tags::ZSET_ZIPLIST | tags::ZSET_LISTPACK => {
            build(thresholds, |zset| read_zset(input, tag, zset))
        }
        tags::HASH | tags::HASH_ZIPLIST | tags::HASH_LISTPACK | tags::HASH_EXPIRING_LISTPACK => {
            build(thresholds, |hash| read_hash(input, tag, hash))
        }
        tags::STREAM_1 | tags::STREAM_2 | tags::STREAM_3 | tags::STREAM_4 | tags::STREAM_5 => {
            stream::read(input, tag, thresholds).map(Stored::into_value)
        }
        tags::HASH_EXPIRING..tags::HASH_EXPIRING_LISTPACK => Err(FIELD_EXPIRY),
        tags::MODULE_1 | tags::MODULE_2 => Err(Error::Unsupported("a module's value")),
        tags::HASH_ZIPMAP => Err(Error::Unsupported("a zipmap from before Redis 2.6")),
        tags::ARRAY => Err(Error::Unsupported("an array")),
        _ => Err(Error::Malformed),
    };
    value.map(Loaded::Collection)
}

struct Builder<'t, T> {
    collection: T,
    thresholds: &'t Thresholds,
}

impl<T: Collection> Builder<'_, T> {
    /// Fails unless the collection grows, as for a member that comes twice or a score that is NaN.
    fn add(&mut self, edit: T::Edit<'_>) -> Result<()> {
        let before = self.collection.len();
        self.collection.apply(&edit, self.thresholds);
        ensure(self.collection.len() > before)
    }
}

fn build<T: Collection>(
    thresholds: &Thresholds,
    fill: impl FnOnce(&mut Builder<T>) -> Result<()>,
) -> Result<Value> {
    let mut builder = Builder { collection: T::default(), thresholds };
    fill(&mut builder)?;
    if builder.collection.is_empty() { Err(Error::Empty) } else { Ok(builder.collection.into_value()) }
}

/// Reads a string that holds a ziplist or a listpack, as `tag` says, and calls `take` until that is used up.
fn unpack(input: &mut Reader, tag: u8, mut take: impl FnMut(&mut Items) -> Result<()>) -> Result<()> {
    let bytes = input.string()?;
    let mut items =
        if tag <= tags::LIST_OF_ZIPLISTS { ziplist::items(&bytes) } else { listpack::items(&bytes) }?;
    while items.has_more() {
        take(&mut items)?;
    }
    Ok(())
}

fn read_list(input: &mut Reader, tag: u8, list: &mut Builder<List>) -> Result<()> {
    let mut push = |item: &[u8]| list.add(ListEdit::Push(End::Back, item));
    let nodes = if tag == tags::LIST_ZIPLIST { 1 } else { input.length()? };
    (0..nodes).try_for_each(|_| {
        let node = match tag {
            tags::LIST => PLAIN_NODE,
            tags::LIST_OF_LISTPACKS => input.length()?,
            _ => PACKED_NODE,
        };
        match node {
            PLAIN_NODE => push(&input.string()?),
            PACKED_NODE => unpack(input, tag, |items| push(&items.text()?)),
            _ => Err(Error::Malformed),
        }
    })
}

fn read_set(input: &mut Reader, tag: u8, set: &mut Builder<Set>) -> Result<()> {
    let mut add = |member: &[u8]| set.add(SetEdit::Add(member));
    match tag {
        tags::SET => (0..input.length()?).try_for_each(|_| add(&input.string()?)),
        tags::SET_LISTPACK => unpack(input, tag, |items| add(&items.text()?)),
        _ => {
            let bytes = input.string()?;
            ensure(bytes.len() >= 8)?;
            let mut intset = Reader(&bytes);
            let (width, count) = (intset.signed(4)?, intset.signed(4)?);
            ensure(matches!(width, 2 | 4 | 8) && width * count == intset.0.len() as i64)?;
            (0..count)
                .try_for_each(|_| add(itoa::Buffer::new().format(intset.signed(width as usize)?).as_bytes()))
        }
    }
}

fn read_zset(input: &mut Reader, tag: u8, zset: &mut Builder<Zset>) -> Result<()> {
    let mut add = |member: &[u8], score| zset.add(ZsetEdit::Set { member, score });
    let parse =
        |text: &[u8]| str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Error::Malformed);
    match tag {
        tags::ZSET => {
            (0..input.length()?).try_for_each(|_| add(&input.string()?, f64::from_le_bytes(input.array()?)))
        }
        tags::ZSET_TEXT_SCORES => {
            (0..input.length()?).try_for_each(|_| match (input.string()?, input.byte()?) {
                (_, 253) => Err(Error::Malformed),
                (member, 254) => add(&member, f64::INFINITY),
                (member, 255) => add(&member, f64::NEG_INFINITY),
                (member, len) => add(&member, parse(input.bytes(len.into())?)?),
            })
        }
        _ => unpack(input, tag, |items| match (items.text()?, items.item()?) {
            (member, Item::Integer(score)) => add(&member, score as f64),
            (member, Item::Text(score)) => add(&member, parse(score)?),
        }),
    }
}

fn read_hash(input: &mut Reader, tag: u8, hash: &mut Builder<Hash>) -> Result<()> {
    let mut add = |field: &[u8], value: &[u8]| hash.add(HashEdit::Set { field, value });
    match tag {
        tags::HASH => (0..input.length()?).try_for_each(|_| add(&input.string()?, &input.string()?)),
        // Redis keeps this encoding after the last deadline has been removed.
        tags::HASH_EXPIRING_LISTPACK => {
            let _earliest_deadline = input.signed(8)?;
            unpack(input, tag, |items| match (items.text()?, items.text()?, items.integer()?) {
                (field, value, 0) => add(&field, &value),
                _ => Err(FIELD_EXPIRY),
            })
        }
        _ => unpack(input, tag, |items| add(&items.text()?, &items.text()?)),
    }
}
