//! `XINFO`: the state of a stream, its groups and their consumers.

use super::{elapsed, idempotency, no_group, reply_entries, reply_entry, reply_id};
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::Reply;
use crate::store::Keyspace;
use crate::store::types::stream::{Group, Stream, StreamId};

const DEFAULT_COUNT: usize = 10;

fn find<'k>(keys: &'k Keyspace, key: &[u8]) -> Outcome<&'k Stream> {
    keys.get(key)?.ok_or(Error::NO_SUCH_KEY)
}

pub fn stream(call: &mut DataCall) -> Outcome {
    let (stream, reply) = (find(call.keys, call.args.word())?, &mut call.reply);
    let is = |index, name: &[u8]| &keyword(call.args.at(index))[..] == name;
    let full_count = match call.args.len() {
        0 => None,
        1 if is(0, b"full") => Some(DEFAULT_COUNT),
        3 if is(0, b"full") && is(1, b"count") => Some(match integer(call.args.at(2))? {
            0 => usize::MAX,
            count => count.try_into().unwrap_or(DEFAULT_COUNT),
        }),
        _ => return Err(Error::subcommand_syntax(call.command)),
    };
    reply.map(if full_count.is_some() { 15 } else { 16 });
    reply.field("length").count(stream.entries.len());
    // There is no radix tree: these count the chunks, and the chunks with their index.
    reply.field("radix-tree-keys").count(stream.entries.chunk_count());
    reply.field("radix-tree-nodes").count(stream.entries.chunk_count() + 1);
    reply_id(reply.field("last-generated-id"), stream.last_id);
    reply_id(reply.field("max-deleted-entry-id"), stream.max_deleted);
    reply.field("entries-added").integer(stream.entries_added as i64);
    reply_id(reply.field("recorded-first-entry-id"), stream.first_id());
    idempotency::describe(reply, stream, call.config.stream_retention);
    if let Some(count) = full_count {
        reply_entries(reply.field("entries"), stream.entries.starting_at(StreamId::ZERO).take(count));
        reply.field("groups").array(stream.groups.len());
        stream.groups.iter().for_each(|(name, group)| group_in_full(reply, stream, name, group, count));
        return Ok(());
    }
    reply.field("groups").count(stream.groups.len());
    for (name, entry) in [("first-entry", stream.entries.first()), ("last-entry", stream.entries.last())] {
        match entry {
            Some(entry) => reply_entry(reply.field(name), entry),
            None => reply.field(name).null(),
        }
    }
    Ok(())
}

fn group_in_full(reply: &mut Reply, stream: &Stream, name: &[u8], group: &Group, count: usize) {
    reply.map(8);
    reply.field("name").bulk(name);
    progress(reply, stream, group);
    reply.field("pel-count").count(group.pending.len());
    reply.field("nacked-count").count(group.released().len());
    reply.field("pending").array(group.pending.len().min(count));
    for (&id, pending) in group.pending.iter().take(count) {
        reply.array(4);
        reply_id(reply, id);
        reply.bulk(pending.consumer.as_deref().unwrap_or_default());
        reply.integer(pending.delivered_at);
        reply.integer(pending.deliveries as i64);
    }
    reply.field("consumers").array(group.consumers.len());
    for (name, consumer) in &group.consumers {
        reply.map(5);
        reply.field("name").bulk(name);
        reply.field("seen-time").integer(consumer.seen_at);
        reply.field("active-time").integer(consumer.active_at.unwrap_or(-1));
        reply.field("pel-count").count(consumer.pending.len());
        reply.field("pending").array(consumer.pending.len().min(count));
        for id in consumer.pending.iter().take(count) {
            reply.array(3);
            reply_id(reply, *id);
            reply.integer(group.pending[id].delivered_at);
            reply.integer(group.pending[id].deliveries as i64);
        }
    }
}

/// Writes three fields.
fn progress(reply: &mut Reply, stream: &Stream, group: &Group) {
    reply_id(reply.field("last-delivered-id"), group.last_delivered);
    for (name, count) in [("entries-read", group.entries_read), ("lag", stream.lag(group))] {
        match count {
            Some(count) => reply.field(name).integer(count as i64),
            None => reply.field(name).null(),
        }
    }
}

pub fn groups(call: &mut DataCall) -> Outcome {
    let (stream, reply) = (find(call.keys, call.args.word())?, &mut call.reply);
    reply.array(stream.groups.len());
    for (name, group) in &stream.groups {
        reply.map(6);
        reply.field("name").bulk(name);
        reply.field("consumers").count(group.consumers.len());
        reply.field("pending").count(group.pending.len());
        progress(reply, stream, group);
    }
    Ok(())
}

pub fn consumers(call: &mut DataCall) -> Outcome {
    let (key, group, reply, now) = (call.args.word(), call.args.word(), &mut call.reply, call.keys.now.0);
    let group = find(call.keys, key)?.groups.get(group).ok_or_else(|| no_group(key, group))?;
    reply.array(group.consumers.len());
    for (name, consumer) in &group.consumers {
        reply.map(4);
        reply.field("name").bulk(name);
        reply.field("pending").count(consumer.pending.len());
        reply.field("idle").integer(elapsed(consumer.seen_at, now));
        reply.field("inactive").integer(consumer.active_at.map_or(-1, |active_at| elapsed(active_at, now)));
    }
    Ok(())
}
