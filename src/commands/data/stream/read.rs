//! Commands that read entries, alone or as a consumer of a group.

use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

use super::{
    edit_quietly, ids, new_name, no_key_or_group, reply_entries, reply_entry, reply_id, reply_len,
    see_consumer,
};
use crate::commands::blocking::{Timeout, timeout_in_millis};
use crate::commands::call::{integer, keyword};
use crate::commands::repeats::limit_repeats;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, Output, Protocol, Reply, Words};
use crate::store::types::stream::{Stream, StreamEdit, StreamId};
use crate::store::{Audience, Collection, Editor, EventClass, Kind, WakeOn};

pub fn xlen(call: &mut DataCall) -> Outcome {
    call.reply.count(call.keys.get::<Stream>(call.args.word())?.map_or(0, Stream::len));
    Ok(())
}

pub fn range(call: &mut DataCall, is_backward: bool) -> Outcome {
    let (key, first, second) = (call.args.word(), call.args.word(), call.args.word());
    let (start, end) = if is_backward { (second, first) } else { (first, second) };
    let (start, end, mut count) = (ids::range_start(start)?, ids::range_end(end)?, usize::MAX);
    while let Some(option) = call.args.next() {
        let value =
            call.args.next().filter(|_| option.eq_ignore_ascii_case(b"count")).ok_or(Error::SYNTAX)?;
        count = integer(value)?.max(0) as usize;
    }
    let reply = &mut call.reply;
    match call.keys.get::<Stream>(key)?.map(|stream| &stream.entries) {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(entries) if is_backward => {
            reply_entries(reply, entries.backward_from(end).take_while(|entry| entry.id >= start).take(count))
        }
        Some(entries) => {
            reply_entries(reply, entries.starting_at(start).take_while(|entry| entry.id <= end).take(count))
        }
    }
    Ok(())
}

/// Steps over options as `Read::parse` does, since a group or a consumer may be called "streams".
pub fn find_keys(args: Args) -> Range<usize> {
    let mut at = 0;
    while at < args.len() {
        at += match &keyword(args.at(at))[..] {
            b"streams" => return at + 1..at + 1 + (args.len() - at - 1) / 2,
            b"group" => 3,
            b"block" | b"count" => 2,
            _ => 1,
        };
    }
    0..0
}

/// The arguments of `XREAD` and `XREADGROUP`.
struct Read<'a> {
    count: usize,
    block: Option<Timeout>,
    /// With the consumer.
    group: Option<(&'a [u8], &'a [u8])>,
    needs_ack: bool,
    keys: Args<'a>,
    ids: Args<'a>,
}

impl<'a> Read<'a> {
    fn parse(call: &DataCall<'a, '_>, is_grouped: bool) -> Outcome<Read<'a>> {
        let (mut args, mut count, mut block, mut group, mut needs_ack) = (call.args, 0, None, None, true);
        let misplaced = |option| {
            Err(Error::new(format_args!(
                "The {option} option is only supported by XREADGROUP. You called XREAD instead."
            )))
        };
        loop {
            match (&keyword(args.next().ok_or(Error::SYNTAX)?)[..], args.len()) {
                (b"streams", 1..) => break,
                (b"block", 1..) => block = Some(timeout_in_millis(args.word(), call.keys.now)?),
                (b"count", 1..) => count = integer(args.word())?,
                (b"group", 2..) if is_grouped => group = Some((args.word(), new_name(args.word())?)),
                (b"group", 2..) => return misplaced("GROUP"),
                (b"noack", _) if is_grouped => needs_ack = false,
                (b"noack", _) => return misplaced("NOACK"),
                _ => return Err(Error::SYNTAX),
            }
        }
        if !args.len().is_multiple_of(2) {
            let (name, symbol) = (call.command.name, if is_grouped { '>' } else { '$' });
            return Err(Error::new(format_args!(
                "Unbalanced '{name}' list of streams: for each stream key an ID or '{symbol}' must be specified."
            )));
        }
        let (count, streams) = (if count > 0 { count as usize } else { usize::MAX }, args.len() / 2);
        Ok(Read { count, block, group, needs_ack, keys: args.window(0, streams), ids: args.after(streams) })
    }
}

/// Starts a reply that has an item for each of `streams` streams. Each must start with `reply_key`.
fn reply_streams(reply: &mut Reply, streams: usize) {
    if reply.protocol == Protocol::Resp2 { reply.array(streams) } else { reply.map(streams) }
}

fn reply_key(reply: &mut Reply, key: &[u8]) {
    if reply.protocol == Protocol::Resp2 {
        reply.array(2);
    }
    reply.bulk(key);
}

pub fn xread(call: &mut DataCall) -> Outcome {
    let (read, missing) = (Read::parse(call, false)?, Stream::default());
    let mut positions = Vec::new();
    for (key, id) in read.keys.zip(read.ids) {
        let stream = call.keys.get::<Stream>(key)?.unwrap_or(&missing);
        let position = match id {
            b"$" => stream.last_id,
            b"+" => stream.entries.last().and_then(|last| last.id.predecessor()).unwrap_or(stream.last_id),
            b">" => {
                return Err(Error::new(
                    "The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
                ));
            }
            _ => ids::exact(id)?,
        };
        positions.push((key, (stream, position)));
    }
    limit_repeats(positions.iter().copied(), |(stream, position)| {
        stream.entries.after(position).take(read.count).map(Some).map(reply_len).sum()
    })?;
    let mut found = Vec::new();
    for &(key, (stream, position)) in &positions {
        let entries: Vec<_> = stream.entries.after(position).take(read.count).collect();
        found.extend((!entries.is_empty()).then_some((key, entries)));
    }
    if !found.is_empty() {
        reply_streams(&mut call.reply, found.len());
        for (key, entries) in found {
            reply_key(&mut call.reply, key);
            reply_entries(&mut call.reply, entries);
        }
    } else if let Some(timeout) = read.block {
        // `$` must go on meaning the entry that is last now.
        let mut args: Words = call.args.take(call.args.len() - positions.len()).collect();
        positions.iter().for_each(|(_, (_, position))| args.push(position.to_string().as_bytes()));
        call.block(read.keys, args.args(), WakeOn::Type(Kind::Stream), timeout);
    } else {
        call.reply.null_array();
    }
    Ok(())
}

pub fn xreadgroup(call: &mut DataCall) -> Outcome {
    let read = Read::parse(call, true)?;
    let (group, consumer) = read.group.ok_or_else(|| Error::new("Missing GROUP option for XREADGROUP"))?;
    let position = |(key, id): (&[u8], &[u8])| match id {
        _ if !call.keys.get::<Stream>(key)?.is_some_and(|stream| stream.groups.contains_key(group)) => {
            Err(no_key_or_group(key, group, " in XREADGROUP with GROUP option"))
        }
        b"$" => Err(Error::new(
            "The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer by \
             specifying a proper ID, or use the > ID to get new messages. The $ ID would just return an empty result set.",
        )),
        // As in Redis, this is one more spelling of the greatest id.
        b">" => Ok(StreamId::MAX),
        _ => ids::exact(id),
    };
    let positions: Vec<_> = read.keys.zip(read.ids).map(position).collect::<Outcome<_>>()?;

    let delivery =
        Delivery { group, consumer, count: read.count, needs_ack: read.needs_ack, now: call.keys.now.0 };
    limit_repeats(read.keys.zip(read.keys.zip(&positions)), |(key, &position)| {
        let stream = call.keys.peek(key).and_then(|entry| entry.collection().ok());
        stream.map_or(0, |stream| delivery.most_given_again(stream, position))
    })?;
    let (mut output, mut streams) = (Output::default(), 0);
    let reply = &mut Reply::new(&mut output, call.reply.protocol);
    for (key, position) in read.keys.zip(positions) {
        let mut editor = edit_quietly(call.keys, key, "")?;
        let stream = &mut editor;
        let has_news = stream.entries.after(stream.groups[group].last_delivered).next().is_some();
        let wants_news = position == StreamId::MAX;
        see_consumer(stream, group, consumer, delivery.now, wants_news && has_news && read.needs_ack);
        if has_news || !wants_news {
            streams += 1;
            reply_key(reply, key);
            if wants_news {
                delivery.give_new(stream, reply)
            } else {
                delivery.give_again(stream, position, reply)
            }
        }
        drop(editor);
        if has_news && wants_news {
            call.keys.notify_only(Audience::Replicas, EventClass::STREAM, "xgroup-setid", key);
        }
    }
    if streams > 0 {
        reply_streams(&mut call.reply, streams);
        call.reply.append(&mut output);
    } else if let Some(timeout) = read.block {
        call.block(read.keys, call.args, WakeOn::AnyChange, timeout);
    } else {
        call.reply.null_array();
    }
    Ok(())
}

struct Delivery<'a> {
    group: &'a [u8],
    consumer: &'a [u8],
    count: usize,
    needs_ack: bool,
    now: i64,
}

impl Delivery<'_> {
    fn give_new(&self, stream: &mut Editor<Stream>, reply: &mut Reply) {
        let state = &stream.groups[self.group];
        let entries: Vec<_> = stream.entries.after(state.last_delivered).take(self.count).collect();
        let ids: Vec<_> = entries.iter().map(|entry| entry.id).collect();
        let last_delivered = ids.last().copied().unwrap_or(state.last_delivered);
        let entries_read = stream.entries_read_after(state, &ids);
        reply_entries(reply, entries);
        stream.apply(StreamEdit::SetGroup { group: self.group, last_delivered, entries_read });
        if self.needs_ack {
            ids.into_iter().for_each(|id| self.record(stream, id, 1));
        }
    }

    /// The consumer's own pending entries. One that has been deleted comes without fields.
    fn give_again(&self, stream: &mut Editor<Stream>, after: StreamId, reply: &mut Reply) {
        let own = &stream.groups[self.group].consumers[self.consumer].pending;
        let ids: Vec<_> = own.range((Excluded(after), Unbounded)).take(self.count).copied().collect();
        reply.array(ids.len());
        for id in ids {
            if let Some(entry) = stream.entries.get(id) {
                reply_entry(reply, entry);
                let deliveries = stream.groups[self.group].pending[&id].deliveries.wrapping_add(1);
                self.record(stream, id, deliveries);
            } else {
                reply.array(2);
                reply_id(reply, id);
                reply.null_array();
            }
        }
    }

    /// Bounds the bytes of `give_again`, with entries that the same request may deliver first.
    fn most_given_again(&self, stream: &Stream, after: StreamId) -> usize {
        let group = &stream.groups[self.group];
        let own = group
            .consumers
            .get(self.consumer)
            .into_iter()
            .flat_map(|known| known.pending.range((Excluded(after), Unbounded)));
        let old = own.take(self.count).map(|&id| stream.entries.get(id));
        let new = stream.entries.after(after.max(group.last_delivered)).take(self.count).map(Some);
        old.chain(new).map(|entry| reply_len(entry) + self.group.len() + self.consumer.len()).sum()
    }

    fn record(&self, stream: &mut Editor<Stream>, id: StreamId, deliveries: u64) {
        let Delivery { group, consumer, now: delivered_at, .. } = *self;
        stream.apply(StreamEdit::SetPending { group, id, consumer, delivered_at, deliveries });
    }
}
