//! Reads values in every encoding. Collections are built through their edits, so none can come out invalid.

use std::borrow::Cow;

use super::item::{Item, Items};
use super::payload::VALKEY_9;
use super::{Error, Reader, Result, ensure, listpack, stream, tags, ziplist};
use crate::base::time::UnixMs;
use crate::store::types::hash::{Hash, HashEdit};
use crate::store::types::list::{End, List, ListEdit};
use crate::store::types::set::{Set, SetEdit};
use crate::store::types::zset::{Zset, ZsetEdit};
use crate::store::{Collection, Stored, Thresholds, Value};

/// The two kinds of node in a list of listpacks.
const PLAIN_NODE: u64 = 1;
const PACKED_NODE: u64 = 2;

pub enum Loaded<'a> {
    Text(Cow<'a, [u8]>),
    Collection(Value),
}

/// `tag` is the byte that came before the value, and `version` that of the file or the payload.
pub fn read_value<'a>(
    input: &mut Reader<'a>,
    tag: u8,
    version: u16,
    thresholds: &Thresholds,
) -> Result<Loaded<'a>> {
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
        tags::HASH
        | tags::HASH_ZIPMAP
        | tags::HASH_ZIPLIST
        | tags::HASH_LISTPACK
        | tags::HASH_EXPIRING_VALKEY..=tags::HASH_EXPIRING_LISTPACK => {
            build(thresholds, |hash| read_hash(input, tag, version, hash))
        }
        tags::STREAM_1 | tags::STREAM_2 | tags::STREAM_3 | tags::STREAM_4 | tags::STREAM_5 => {
            stream::read(input, tag, thresholds).map(Stored::into_value)
        }

        tags::MODULE_1 | tags::MODULE_2 => Err(Error::Unsupported("a module's value")),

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

fn read_hash(input: &mut Reader, tag: u8, version: u16, hash: &mut Builder<Hash>) -> Result<()> {
    // Zero stands for no deadline in Redis, and -1 in Valkey.
    let mut add = |field: &[u8], value: &[u8], deadline: i64| {
        hash.add(HashEdit::put(field, value, (deadline > 0).then_some(UnixMs(deadline))))
    };
    let first_deadline = if tag >= tags::HASH_EXPIRING { input.signed(8)? } else { 1 };
    match tag {
        tags::HASH => (0..input.length()?).try_for_each(|_| add(&input.string()?, &input.string()?, 0)),
        tags::HASH_ZIPMAP => {
            read_zipmap(&input.string()?, |field, value| add(field, value, 0)).map_err(|_| Error::Malformed)
        }
        tags::HASH_EXPIRING_VALKEY if version == VALKEY_9 => {
            (0..input.length()?).try_for_each(|_| add(&input.string()?, &input.string()?, input.signed(8)?))
        }
        tags::HASH_EXPIRING_VALKEY | tags::HASH_EXPIRING => (0..input.length()?).try_for_each(|_| {
            let later = input.length()?.checked_sub(1);
            add(
                &input.string()?,
                &input.string()?,
                later.map_or(0, |later| first_deadline.saturating_add_unsigned(later)),
            )
        }),
        tags::HASH_EXPIRING_LISTPACK_EARLY | tags::HASH_EXPIRING_LISTPACK => {
            unpack(input, tag, |items| add(&items.text()?, &items.text()?, items.integer()?))
        }
        _ => unpack(input, tag, |items| add(&items.text()?, &items.text()?, 0)),
    }
}

/// From before Redis 2.6: a count, and then each field and value with its length. A value is followed by unused bytes.
fn read_zipmap(bytes: &[u8], mut add: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    let length = |input: &mut Reader| match input.byte()? {
        254 => input.array().map(|bytes| u64::from(u32::from_le_bytes(bytes))),
        short => Ok(short.into()),
    };
    let mut input =
        Reader(bytes.get(1..).and_then(|rest| rest.strip_suffix(&[0xff])).ok_or(Error::Malformed)?);
    while !input.is_empty() {
        let field = length(&mut input).and_then(|len| input.bytes(len))?;
        let (len, unused) = (length(&mut input)?, input.byte()?);
        add(field, input.bytes(len)?)?;
        input.bytes(unused.into())?;
    }
    Ok(())
}

/// Passes over a value that `read_value` has refused for its type.
pub(super) fn skip_value(input: &mut Reader, tag: u8) -> Result<()> {
    match tag {
        tags::MODULE_2 => input.length().and_then(|_| skip_module_data(input)),
        tags::ARRAY => {
            let (count, has_cursor) = (input.length()?, input.length()?);
            (0..has_cursor.min(1)).try_for_each(|_| input.length().map(drop))?;
            (0..count).try_for_each(|_| match (input.length()?, input.length()?) {
                (_, 1 | 2) => input.bytes(8).map(drop),
                _ => input.string().map(drop),
            })
        }
        _ => Err(Error::Malformed),
    }
}

/// Each item says what it is: the end, one of two kinds of integer, a float, a double or a string.
pub(super) fn skip_module_data(input: &mut Reader) -> Result<()> {
    loop {
        match input.length()? {
            0 => return Ok(()),
            1 | 2 => _ = input.length()?,
            3 => _ = input.bytes(4)?,
            4 => _ = input.bytes(8)?,
            5 => _ = input.string()?,
            _ => return Err(Error::Malformed),
        }
    }
}
