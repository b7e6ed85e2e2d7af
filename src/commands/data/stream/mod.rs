//! Commands on streams and their consumer groups.

mod delete;
mod groups;
mod idempotency;
mod ids;
mod info;
mod pending;
mod read;
mod write;

use crate::commands::repeats::ITEM_BYTES;
use crate::commands::row::*;
use crate::commands::spec::KeySpec;
use crate::commands::{Error, Outcome};
use crate::protocol::Reply;
use crate::store::types::stream::{MAX_NAME_LEN, Stream, StreamEdit, StreamEntry, StreamId};
use crate::store::{Editor, Keyspace};

const QUICK_WRITE: Flags = flags!(WRITE FAST STREAM);
const GROWING: Flags = flags!(WRITE DENYOOM STREAM);
const WRITING: Flags = flags!(WRITE STREAM);
const READING: Flags = flags!(READONLY STREAM);
const HELPING: Flags = flags!(LOADING STALE STREAM);
const STREAMS: &[KeySpec] = &[searched_keys(read::find_keys, "RO access")];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("xadd", -5, write::xadd, GROWING.union(QUICK_WRITE), UPDATES, "Appends an entry, and may trim the stream."),
    data("xtrim", -4, write::xtrim, WRITING, DELETES, "Deletes the oldest entries."),
    data("xdel", -3, write::xdel, QUICK_WRITE, DELETES, "Deletes entries by id."),
    data("xdelex", -5, delete::xdelex, QUICK_WRITE, DELETES, "Deletes entries by id, with a rule for those that groups refer to."),
    data("xackdel", -6, delete::xackdel, QUICK_WRITE, &[key(1, "RW update delete")], "Acknowledges pending entries and deletes them."),
    data("xcfgset", -2, idempotency::xcfgset, QUICK_WRITE, UPDATES, "Sets how long and how many of producers' messages a stream remembers."),
    data("xidmprecord", 5, idempotency::xidmprecord, GROWING.union(QUICK_WRITE), UPDATES, "Records which producer's message an entry is."),
    data("xsetid", -3, write::xsetid, GROWING.union(QUICK_WRITE), UPDATES, "Sets a stream's last id and counters."),
    data("xlen", 2, read::xlen, flags!(READONLY FAST STREAM), INSPECTS, "Counts the entries."),
    data("xrange", -4, |call| read::range(call, false), READING, READS, "Gives the entries between two ids."),
    data("xrevrange", -4, |call| read::range(call, true), READING, READS, "Gives the entries between two ids, newest first."),
    data("xread", -4, read::xread, flags!(READONLY BLOCKING STREAM), STREAMS, "Gives the entries after an id, and may wait for some."),
    data("xreadgroup", -7, read::xreadgroup, flags!(WRITE BLOCKING STREAM), STREAMS, "Gives a consumer its group's new entries, or its own pending ones."),
    data("xack", -4, pending::xack, QUICK_WRITE, UPDATES, "Acknowledges pending entries."),
    data("xnack", -7, pending::xnack, QUICK_WRITE, UPDATES, "Releases pending entries for any consumer to claim at once."),
    data("xpending", -3, pending::xpending, READING, READS, "Sums up or lists a group's pending entries."),
    data("xclaim", -6, pending::xclaim, QUICK_WRITE, UPDATES, "Gives these pending entries to a consumer."),
    data("xautoclaim", -6, pending::xautoclaim, QUICK_WRITE, DELETES, "Gives the next idle pending entries to a consumer."),
    family("xgroup", &[
        data("xgroup|create", -5, groups::create, GROWING, &[key(2, "RW insert")], "Creates a group that reads after an id."),
        data("xgroup|setid", -5, groups::setid, WRITING, &[key(2, "RW update")], "Sets the id that a group reads after."),
        data("xgroup|destroy", 4, groups::destroy, WRITING, &[key(2, "RW delete")], "Deletes a group."),
        data("xgroup|createconsumer", 5, groups::createconsumer, GROWING, &[key(2, "RW insert")], "Creates a consumer."),
        data("xgroup|delconsumer", 5, groups::delconsumer, WRITING, &[key(2, "RW delete")], "Deletes a consumer and its pending entries."),
        Command { flags: HELPING, ..help("xgroup|help") },
    ], "Manages consumer groups."),
    family("xinfo", &[
        data("xinfo|stream", -3, info::stream, READING, &[key(2, "RO access")], "Describes a stream, in FULL if asked."),
        data("xinfo|groups", 3, info::groups, READING, &[key(2, "RO access")], "Describes a stream's groups."),
        data("xinfo|consumers", 4, info::consumers, READING, &[key(2, "RO access")], "Describes a group's consumers."),
        Command { flags: HELPING, ..help("xinfo|help") },
    ], "Inspects streams and their groups."),
];

/// For changes to anything but entries, which abort no transaction and give no reader anything new.
fn edit_quietly<'e, 'k>(
    keys: &'e mut Keyspace<'k>,
    key: &'e [u8],
    event: &'static str,
) -> Outcome<Editor<'e, 'k, Stream>> {
    let mut stream = keys.edit(key, event)?;
    (stream.breaks_watches, stream.wakes_blocked) = (false, false);
    Ok(stream)
}

/// Notes that a consumer has asked for entries, and creates it if need be.
fn see_consumer(stream: &mut Editor<Stream>, group: &[u8], consumer: &[u8], now: i64, is_active: bool) {
    let known = stream.groups[group].consumers.get(consumer).map(|known| known.active_at);
    let active_at = is_active.then_some(now).or(known.flatten());
    stream.apply(StreamEdit::SetConsumer { group, consumer, seen_at: now, active_at });
    if known.is_none() {
        stream.notify("xgroup-createconsumer");
    }
}

/// For a group or a consumer that the command may create.
fn new_name(word: &[u8]) -> Outcome<&[u8]> {
    if word.len() > MAX_NAME_LEN {
        return Err(Error::new(format_args!("a group or consumer name is longer than {MAX_NAME_LEN} bytes")));
    }
    Ok(word)
}

/// Roughly what an entry takes in a reply, even if it has been deleted.
fn reply_len(entry: Option<StreamEntry>) -> usize {
    4 * ITEM_BYTES + entry.map_or(0, |entry| entry.words().map(|word| ITEM_BYTES + word.len()).sum())
}

fn no_key_or_group(key: &[u8], group: &[u8], ending: &str) -> Error {
    let parts = [b"NOGROUP No such key '", key, b"' or consumer group '", group, b"'", ending.as_bytes()];
    Error::from_bytes(parts.map(up_to_zero).concat())
}

fn no_group(key: &[u8], group: &[u8]) -> Error {
    let parts = [b"NOGROUP No such consumer group '", group, b"' for key name '", key, b"'"];
    Error::from_bytes(parts.map(up_to_zero).concat())
}

/// As in Redis, a name in an error ends at a zero byte.
fn up_to_zero(word: &[u8]) -> &[u8] {
    &word[..memchr::memchr(0, word).unwrap_or(word.len())]
}

/// A count of deliveries stays at its greatest, which marks an entry as hopeless.
fn once_more(deliveries: u64) -> u64 {
    deliveries.saturating_add(1).min(i64::MAX as u64)
}

/// Zero if the clock has stepped back.
fn elapsed(since: i64, now: i64) -> i64 {
    now.saturating_sub(since).max(0)
}

fn reply_id(reply: &mut Reply, id: StreamId) {
    let mut text = arrayvec::ArrayString::<41>::new();
    text.push_str(itoa::Buffer::new().format(id.ms));
    text.push('-');
    text.push_str(itoa::Buffer::new().format(id.seq));
    reply.bulk(text.as_bytes());
}

fn reply_entry(reply: &mut Reply, entry: StreamEntry) {
    reply.array(2);
    reply_id_and_fields(reply, entry);
}

fn reply_id_and_fields(reply: &mut Reply, entry: StreamEntry) {
    reply_id(reply, entry.id);
    reply.array(entry.words().count());
    entry.words().for_each(|word| reply.bulk(word));
}

fn reply_entries<'a>(reply: &mut Reply, entries: impl IntoIterator<Item = StreamEntry<'a>>) {
    let entries = Vec::from_iter(entries);
    reply.array(entries.len());
    entries.into_iter().for_each(|entry| reply_entry(reply, entry));
}
