//! Commands that read entries, alone or as a consumer of a group.

use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

use super::{
    edit_quietly, elapsed, ids, new_name, no_key_or_group, once_more, reply_entries, reply_entry, reply_id,
    reply_id_and_fields, reply_len, see_consumer,
};
use crate::base::time::UnixMs;
use crate::commands::blocking::{Timeout, timeout_in_millis};
use crate::commands::call::{integer, keyword};
use crate::commands::repeats::limit_repeats;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, Output, Protocol, Reply, Words, parse_integer};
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
            b"block" | b"count" | b"claim" => 2,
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
    /// Pending entries that have been idle this long come first.
    claims_after: Option<i64>,
    keys: Args<'a>,
    ids: Args<'a>,
}

impl<'a> Read<'a> {
    fn parse(call: &DataCall<'a, '_>, is_grouped: bool) -> Outcome<Read<'a>> {
        let (mut args, mut count, mut block, mut group, mut needs_ack) = (call.args, 0, None, None, true);
        let mut claims_after = None;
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
                (b"claim", 1..) if is_grouped => match parse_integer(args.word()) {
                    None => return Err(Error::new("min-idle-time is not an integer or out of range")),
                    Some(..0) => return Err(Error::new("min-idle-time must be a positive integer")),
                    idle => claims_after = idle,
                },
                (b"claim", 1..) => return misplaced("CLAIM"),
                (b"noack", _) if is_grouped => needs_ack = false,
                (b"noack", _) => return misplaced("NOACK"),
                _ => return Err(Error::SYNTAX),
            }
        }
        if !args.len().is_multiple_of(2) {
            let (name, symbol) = (call.command.name, if is_grouped { " or '>'" } else { ", '+', or '$'" });
            return Err(Error::new(format_args!(
                "Unbalanced '{name}' list of streams: for each stream key an ID{symbol} must be specified."
            )));
        }
        let (count, streams) = (if count > 0 { count as usize } else { usize::MAX }, args.len() / 2);
        Ok(Read {
            count,
            block,
            group,
            needs_ack,
            claims_after,
            keys: args.window(0, streams),
            ids: args.after(streams),
        })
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
        &[sign @ (b'$' | b'+')] => Err(Error::new(format_args!(
            "The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer by \
             specifying a proper ID, or use the > ID to get new messages. The {0} ID would just return an empty result set.",
            char::from(sign)
        ))),
        // As in Redis, this is one more spelling of the greatest id.
        b">" => Ok(StreamId::MAX),
        _ => ids::exact(id),
    };
    let positions: Vec<_> = read.keys.zip(read.ids).map(position).collect::<Outcome<_>>()?;

    let delivery = Delivery {
        group,
        consumer,
        count: read.count,
        needs_ack: read.needs_ack,
        claims_after: read.claims_after,
        now: call.keys.now.0,
    };
    limit_repeats(read.keys.zip(read.keys.zip(&positions)), |(key, &position)| {
        let stream = call.keys.peek(key).and_then(|entry| entry.collection().ok());
        let claimed = |stream: &Stream| -> usize {
            let ids = delivery
                .claims_after
                .iter()
                .flat_map(|_| stream.groups[group].pending.keys())
                .take(read.count);
            ids.map(|&id| reply_len(stream.entries.get(id))).sum()
        };
        let from = if read.claims_after.is_some() { StreamId::ZERO } else { position };
        stream.map_or(0, |stream| delivery.most_given_again(stream, from) + claimed(stream))
    })?;
    let (mut output, mut streams) = (Output::default(), 0);
    let reply = &mut Reply::new(&mut output, call.reply.protocol);
    for (key, position) in read.keys.zip(positions) {
        let mut editor = edit_quietly(call.keys, key, "")?;
        let stream = &mut editor;
        let has_news = stream.entries.after(stream.groups[group].last_delivered).next().is_some();
        let wants_news = position == StreamId::MAX;
        let idle = if wants_news { delivery.claimable(stream) } else { Vec::new() };
        let has_news = has_news && idle.len() < read.count;
        see_consumer(
            stream,
            group,
            consumer,
            delivery.now,
            wants_news && has_news && read.needs_ack || !idle.is_empty(),
        );
        if has_news || !idle.is_empty() || !wants_news {
            streams += 1;
            reply_key(reply, key);
            if wants_news {
                delivery.give_new(stream, &idle, reply)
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
        for key in read.keys.take_while(|_| call.can_block()).collect::<Vec<_>>() {
            let next = call.keys.get_quietly(key)?.and_then(|stream| delivery.next_claim(stream));
            next.into_iter().for_each(|at| call.keys.set_alarm(key, at));
        }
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
    claims_after: Option<i64>,
    now: i64,
}

impl Delivery<'_> {
    /// Each with when it was last delivered. Those that have been deleted stay pending, as in Redis.
    fn claimable(&self, stream: &Stream) -> Vec<(i64, StreamId)> {
        let Some(min_idle) = self.claims_after else { return Vec::new() };
        let group = &stream.groups[self.group];
        let has_idled = |&(rank, (since, _)): &(usize, _)| {
            rank < group.released().len() || elapsed(since, self.now) >= min_idle
        };
        let idle = group.longest_idle().enumerate().take_while(has_idled).map(|(_, pending)| pending);
        idle.filter(|&(_, id)| stream.entries.get(id).is_some()).take(self.count).collect()
    }

    /// When there may be one to claim, though nothing is written meanwhile.
    fn next_claim(&self, stream: &Stream) -> Option<UnixMs> {
        let min_idle = self.claims_after?;
        let first =
            stream.groups[self.group].longest_idle().find(|&(_, id)| stream.entries.get(id).is_some());
        Some(UnixMs(first.map_or(self.now, |(since, _)| since).saturating_add(min_idle)))
    }

    fn give_new(&self, stream: &mut Editor<Stream>, idle: &[(i64, StreamId)], reply: &mut Reply) {
        let state = &stream.groups[self.group];
        let entries: Vec<_> =
            stream.entries.after(state.last_delivered).take(self.count - idle.len()).collect();
        let ids: Vec<_> = entries.iter().map(|entry| entry.id).collect();
        let last_delivered = ids.last().copied().unwrap_or(state.last_delivered);
        let entries_read = stream.entries_read_after(state, &ids);
        let claimed: Vec<_> = idle
            .iter()
            .map(|&(since, id)| (id, elapsed(since, self.now), state.pending[&id].deliveries))
            .collect();
        if self.claims_after.is_none() {
            reply_entries(reply, entries);
        } else {
            reply.array(claimed.len() + entries.len());
            let old = claimed
                .iter()
                .filter_map(|&(id, idle, deliveries)| Some((stream.entries.get(id)?, idle, deliveries)));
            for (entry, idle, deliveries) in old.chain(entries.into_iter().map(|entry| (entry, 0, 0))) {
                reply.array(4);
                reply_id_and_fields(reply, entry);
                [idle, deliveries as i64].into_iter().for_each(|number| reply.integer(number));
            }
        }
        claimed.into_iter().for_each(|(id, _, deliveries)| self.record(stream, id, once_more(deliveries)));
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
                let deliveries = stream.groups[self.group].pending[&id].deliveries;
                self.record(stream, id, once_more(deliveries));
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
